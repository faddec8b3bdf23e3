//! The adaptor on the stand-in for HCCL. No test here touches an NPU.

use std::ffi::{c_char, c_void};
use std::time::Duration;

use cclkit::{
    Adaptor, Call, Communicator, Config, DType, Error, ErrorKind, Feature, Op, Open, UniqueId,
};
use cclkit_hccl as _;
use cclkit_nccl_like::{Search, functions};
use stand_in_common::testing::{assert_fails, each_rank, isolated, library};

const VARIABLE: &str = "CCLKIT_HCCL_LIBRARY";

fn on(variables: &[(&str, &str)], body: impl FnOnce(Adaptor)) {
    let file = library("hccl");
    let variables = [&[(VARIABLE, file.as_str())], variables].concat();
    isolated(&variables, || body(Adaptor::find("hccl").unwrap()));
}

/// Sums on the default stream of NPU 0, which HCCL does not take as a null handle.
fn sum(adaptor: &Adaptor) -> Result<f32, Error> {
    let device = adaptor.open(&Open::new(0))?;
    // SAFETY: the default stream is always there.
    let stream = unsafe { device.adopt_stream(0) }?;
    let comms = Communicator::init_all(&[device], &Config::default())?;
    let mut values = stream.upload(&[1.0f32])?;
    comms[0].all_reduce(&mut values, Op::Sum, &stream)?;
    Ok(stream.download(&values)?[0])
}

#[test]
fn a_call_on_a_stream_that_is_being_captured_is_refused_by_name() {
    functions! {
        struct Capture {
            fn aclmdlRICaptureBegin(stream: usize, mode: i32) -> i32;
            fn aclmdlRICaptureEnd(stream: usize, model: *mut usize) -> i32;
        }
    }
    on(&[], |adaptor| {
        let device = adaptor.open(&Open::new(3)).unwrap();
        assert_eq!(adaptor.current_device().unwrap(), None, "the program has selected none");
        let stream = device.create_stream().unwrap();
        let comm = Communicator::init_all(&[device], &Config::default()).unwrap().remove(0);
        let handle = stream.native_handle().unwrap();
        // SAFETY: the stand-in has these prototypes, and the stream is alive.
        unsafe {
            let acl = Capture::load(&Search::new(&[]).variable(VARIABLE).load().unwrap()).unwrap();
            assert_eq!((acl.aclmdlRICaptureBegin)(handle, 0), 0);
            assert_fails(comm.barrier(&stream), ErrorKind::Unsupported, &["barrier", "captured"]);
            assert_eq!((acl.aclmdlRICaptureEnd)(handle, &mut 0), 0);
        }
        comm.barrier(&stream).and_then(|()| stream.sync()).unwrap();
    });
}

/// Sum of bf16, sum of f64, async errors and three ranks.
fn assert_chip_has(soc: &str, expected: [bool; 4]) {
    on(&[("STAND_IN_SOC", soc)], |adaptor| {
        let device = adaptor.open(&Open::new(0)).unwrap();
        let has = device.capabilities();
        let [bf16, f64] =
            [DType::BF16, DType::F64].map(|dtype| has.supports(Call::AllReduce, dtype, Op::Sum));
        assert_eq!([bf16, f64, has.has(Feature::AsyncError), has.supports_world_size(3)], expected);
        assert_eq!(device.name().unwrap().as_deref(), Some(soc));
    });
}

#[test]
fn a_plain_910b_is_a_910() {
    assert_chip_has("Ascend910B", [false, false, true, false]);
}

#[test]
fn a_910b_with_a_number_is_an_a2() {
    assert_chip_has("Ascend910B4-1", [true, false, true, true]);
}

#[test]
fn an_a3_is_like_an_a2() {
    assert_chip_has("Ascend910_9391", [true, false, true, true]);
}

#[test]
fn a_950_reduces_f64_and_has_no_async_errors() {
    assert_chip_has("Ascend950PR_958b", [true, true, false, true]);
}

#[test]
fn a_chip_with_no_send_is_refused_by_name() {
    on(&[("STAND_IN_SOC", "Ascend310P3")], |adaptor| {
        assert_fails(sum(&adaptor), ErrorKind::Unavailable, &["Ascend310P3", "send"]);
    });
}

#[test]
fn a_missing_library_is_reported_with_the_files_that_were_tried() {
    on(&[(VARIABLE, "/nowhere/libhccl.so")], |adaptor| {
        assert_fails(
            adaptor.probe(),
            ErrorKind::Unavailable,
            &["/nowhere/libhccl.so", "set_env.sh"],
        );
    });
}

#[test]
fn canns_own_variable_finds_the_library() {
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join("lib64")).unwrap();
    std::os::unix::fs::symlink(library("hccl"), home.path().join("lib64/libhccl.so")).unwrap();
    on(&[(VARIABLE, ""), ("ASCEND_HOME_PATH", home.path().to_str().unwrap())], |adaptor| {
        assert!(adaptor.probe().unwrap().path.unwrap().ends_with("lib64/libhccl.so"));
    });
}

#[test]
fn another_library_is_refused_by_the_function_that_it_lacks() {
    let other = Search::new(&["libc.so.6"]).load().unwrap();
    on(&[(VARIABLE, other.path().to_str().unwrap())], |adaptor| {
        assert_fails(adaptor.probe(), ErrorKind::Unavailable, &["libc.so.6", "Hccl", "too old"]);
    });
}

#[test]
fn a_machine_with_no_npu_still_shows_its_library() {
    on(&[("STAND_IN_DEVICES", "0")], |adaptor| {
        assert!(adaptor.probe().unwrap().stand_in);
        assert_fails(adaptor.device_count(), ErrorKind::Unavailable, &["no NPU", "npu-smi"]);
    });
}

#[test]
fn more_ranks_than_npus_are_refused() {
    on(&[("STAND_IN_DEVICES", "2")], |adaptor| {
        assert_fails(
            adaptor.rank_environment(0, 3),
            ErrorKind::Unsupported,
            &["3 ranks", "2 NPUs"],
        );
    });
}

#[test]
fn an_unknown_result_code_arrives_with_the_librarys_text() {
    on(&[("STAND_IN_FAIL", "HcclAllReduce:4711")], |adaptor| {
        let said = ["HcclAllReduce", "unknown error", "as was asked", "4711"];
        assert_fails(sum(&adaptor), ErrorKind::Vendor, &said);
    });
}

functions! {
    struct Framework {
        fn aclInit(config: *const c_char) -> i32;
        fn aclrtSetDevice(index: i32) -> i32;
        fn aclrtGetCurrentContext(context: *mut *mut c_void) -> i32;
    }
}

#[test]
fn a_framework_that_came_first_keeps_its_current_device() {
    // SAFETY: these are ACL's prototypes, and the last writes one handle.
    on(&[], |adaptor| unsafe {
        let acl = Framework::load(&Search::new(&[]).variable(VARIABLE).load().unwrap()).unwrap();
        let [mut before, mut after] = [std::ptr::null_mut(); 2];
        assert_eq!([(acl.aclInit)(std::ptr::null()), (acl.aclrtSetDevice)(1)], [0, 0]);
        assert_eq!((acl.aclrtGetCurrentContext)(&mut before), 0);
        assert_eq!(sum(&adaptor).unwrap(), 1.0);
        assert_eq!(((acl.aclrtGetCurrentContext)(&mut after), after), (0, before));
    });
}

fn pair(adaptor: &Adaptor, seconds: u64) -> &'static [Communicator] {
    let mut config = Config::default();
    config.timeout = Duration::from_secs(seconds);
    let devices = [0, 1].map(|index| adaptor.open(&Open::new(index)).unwrap());
    Communicator::init_all(&devices, &config).unwrap().leak()
}

#[test]
fn an_event_behind_a_failed_task_is_an_error_even_on_an_adopted_stream() {
    on(&[], |adaptor| {
        let comms = pair(&adaptor, 300);
        each_rank(2, |rank| {
            // SAFETY: the default stream is always there.
            let stream = unsafe { comms[rank].device().adopt_stream(0) }.unwrap();
            // The task fails, since the ranks disagree on its count.
            let mut values = stream.upload(&vec![1.0f32; 1 + rank]).unwrap();
            let called = comms[rank].all_reduce(&mut values, Op::Sum, &stream);
            let error = called.and_then(|()| stream.record()?.sync()).unwrap_err();
            assert!(error.to_string().contains("disagree"), "{error}");
        });
    });
}

/// Rank 1 is 300 of HCCL's seconds late for the first all_reduce, and for the first transfer.
fn calls_with_a_late_rank(comm: &Communicator) -> Result<f32, Error> {
    let stream = comm.device().create_stream()?;
    let mut values = stream.upload(&[1.0f32])?;
    let dawdle = || std::thread::sleep(Duration::from_millis(3000) * comm.rank() as u32);
    dawdle();
    comm.all_reduce(&mut values, Op::Sum, &stream)?;
    dawdle();
    match comm.rank() {
        0 => comm.recv(&mut values, 1, &stream)?,
        _ => comm.send(&values, 0, &stream)?,
    }
    Ok(stream.download(&values)?[0])
}

#[test]
fn a_rank_may_be_late_for_a_first_call_by_more_than_hccls_own_limit() {
    on(&[("STAND_IN_SECOND_MS", "10")], |adaptor| {
        let comms = pair(&adaptor, 300);
        each_rank(2, |rank| assert_eq!(calls_with_a_late_rank(&comms[rank]).unwrap(), 2.0));
    });
}

#[test]
fn a_users_own_connect_limit_stands_and_is_named() {
    on(&[("STAND_IN_SECOND_MS", "25"), ("HCCL_CONNECT_TIMEOUT", "120")], |adaptor| {
        let outcome = calls_with_a_late_rank(&pair(&adaptor, 300)[0]);
        assert_fails(outcome, ErrorKind::Vendor, &["HcclAllReduce", "HCCL_CONNECT_TIMEOUT"]);
    });
}

#[test]
fn the_groups_limit_ends_a_first_call_that_hccl_would_go_on_with() {
    on(&[], |adaptor| {
        let error = calls_with_a_late_rank(&pair(&adaptor, 4)[0]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout, "{error}");
    });
}

#[test]
fn threads_make_many_communicators_on_the_same_npus_at_once() {
    on(&[], |adaptor| {
        let mut config = Config::default();
        config.timeout = Duration::from_secs(60);
        let devices = [0, 1, 2].map(|index| adaptor.open(&Open::new(index)).unwrap());
        let ids = [(); 8].map(|()| UniqueId::new().unwrap());
        each_rank(3 * ids.len(), |thread| {
            let (id, rank) = (&ids[thread / 3], thread % 3);
            let comm = Communicator::init(&devices[rank], id, rank, 3, &config).unwrap();
            assert_eq!(comm.rank(), rank);
        });
    });
}

#[test]
fn two_ranks_of_one_process_on_one_npu_are_refused() {
    on(&[], |adaptor| {
        let devices = [0, 0].map(|index| adaptor.open(&Open::new(index)).unwrap());
        let error = Communicator::init_all(&devices, &Config::default()).err().unwrap();
        assert!(error.to_string().contains("share"), "{error}");
    });
}
