//! What the options declare, and that sim keeps to it.
#![allow(clippy::undocumented_unsafe_blocks, reason = "host buffers outlive the waits below")]

use std::time::Duration;

use cclkit_adaptor::{
    Adaptor, Call, CopyKind, DType, Feature, Memcpy, Op, Open, Progress, Result, Scale,
};

use crate::adaptor::Sim;

fn open(index: usize, options: &str) -> Result<Sim> {
    let mut request = Open::new(index);
    request.options = options.parse()?;
    Sim::open(&request)
}

fn native_calls(index: usize, options: &str) -> Vec<Call> {
    let capabilities = open(index, options).unwrap().capabilities();
    Call::KNOWN.iter().copied().filter(|&call| capabilities.has_call(call)).collect()
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, words: &str) {
    let error = outcome.err().expect("an error").to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn by_default_only_the_required_methods_exist() {
    assert_eq!(native_calls(0, ""), [Call::AllReduce, Call::Send, Call::Recv]);
    let sim = open(0, "").unwrap();
    assert!(!sim.capabilities().supports(Call::AllReduce, DType::F32, Op::Avg));
    assert!(!sim.capabilities().supports(Call::AllReduce, DType::F64, Op::Sum));
    assert_refused(sim.record_event(&sim.create_stream().unwrap()), "not declared events");
}

#[test]
fn lists_read_as_people_type_them() {
    let clean = native_calls(0, "methods=batch+all_gather");
    assert_eq!(clean.len(), 5);
    assert_eq!(native_calls(0, "Methods = Batch + All-Gather +\r\n"), clean);
}

#[test]
fn all_turns_on_everything_but_host_memory_and_what_is_left_out() {
    let options = "methods=all,features=all,without=gather+threads";
    let (calls, capabilities) =
        (native_calls(0, options), open(0, options).unwrap().capabilities());
    let missing = Call::ALL.iter().filter(|call| !calls.contains(call));
    assert!(missing.eq(&[Call::Gather, Call::Split]));
    let missing = Feature::KNOWN.iter().filter(|&&feature| !capabilities.has(feature));
    assert!(missing.eq(&[
        Feature::HostMemory,
        Feature::Threads,
        Feature::SpansHosts,
        Feature::BlocksOnlyOnFirstUse,
        Feature::SaturatesFloats,
        Feature::FlushesSubnormals
    ]));
}

#[test]
fn odd_ranks_can_differ() {
    let options = "methods=batch,odd_methods=barrier";
    assert_eq!(native_calls(2, options).last(), Some(&Call::Batch));
    assert_eq!(native_calls(3, options)[3..], [Call::Barrier]);
}

#[test]
fn a_wrong_option_is_named() {
    assert_refused(open(0, "methods=batch+bach"), "option methods: \"bach\"");
    assert_refused(open(0, "odd_alignment=24"), "odd_alignment=24: use a power of two");
    assert_refused(open(0, "devices=0"), "devices=0");
    assert_refused(open(0, "blocking=Yes,features=all"), "without=never_blocks");
    assert_refused(open(8, ""), "no device 8");
}

#[test]
fn a_declared_alignment_is_enforced() {
    let sim = open(0, "methods=scale,alignment=64").unwrap();
    let inside = sim.alloc(64).unwrap().wrapping_byte_add(4);
    let call = Scale::new(inside, inside, 1, DType::F32, 2.0);
    assert_refused(unsafe { sim.scale(call, &sim.create_stream().unwrap()) }, "not aligned to 64");
}

#[test]
fn another_opening_of_a_device_shares_its_streams_and_memory() {
    let options = "methods=adopt_stream+scale,delay_one_in=1,delay_us=2000";
    let [owner, guest, stranger] = [1, 1, 2].map(|index| open(index, options).unwrap());
    let (stream, memory) = (owner.create_stream().unwrap(), owner.alloc(4).unwrap());
    let handle = owner.stream_handle(&stream).unwrap();
    let (input, mut output) = (1.5_f32, 0.0_f32);
    let upload = Memcpy::new(CopyKind::ToDevice, memory, (&raw const input).cast(), 4);
    let download = Memcpy::new(CopyKind::ToHost, (&raw mut output).cast(), memory, 4);
    unsafe {
        assert_refused(stranger.adopt_stream(handle), "belongs to device 1");
        let adopted = guest.adopt_stream(handle).unwrap();
        owner.copy(upload, &stream).unwrap();
        guest.scale(Scale::new(memory, memory, 1, DType::F32, 2.0), &adopted).unwrap();
        drop(adopted);
        owner.copy(download, &stream).unwrap();
    }
    assert_eq!(owner.stream_sync(&stream, Duration::from_secs(60)).unwrap(), Progress::Done);
    assert_eq!(output, 3.0);
}
