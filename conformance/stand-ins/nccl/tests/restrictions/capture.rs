use std::ptr::null_mut;

use stand_in_common::testing::blocks;
use stand_in_nccl::*;

use crate::rig::*;

/// What `step` returns during a capture in `mode`, and what the capture's end returns.
fn during(rank: Rank, mode: CUstreamCaptureMode, step: impl FnOnce() -> CUresult) -> [CUresult; 2] {
    assert_eq!(unsafe { cuStreamBeginCapture_v2(rank.stream, mode) }, 0);
    [step(), unsafe { cuStreamEndCapture(rank.stream, &mut null_mut()) }]
}

const INVALIDATES: [CUresult; 2] =
    [CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED];

#[test]
fn waiting_for_a_captured_stream_invalidates_the_capture_in_any_mode() {
    test_ranks(1, |rank| {
        assert_eq!(during(rank, CU_STREAM_CAPTURE_MODE_RELAXED, || rank.sync()), INVALIDATES);
        assert_eq!(rank.sync(), 0);
    });
}

#[test]
fn another_threads_query_invalidates_a_global_capture_unless_that_thread_is_relaxed() {
    let query_in = |mut mode: CUstreamCaptureMode| {
        let query = move || unsafe {
            use_device(0);
            assert_eq!(cuThreadExchangeStreamCaptureMode(&mut mode), 0);
            cuEventQuery(out(|event| cuEventCreate(event, 0)))
        };
        move || std::thread::spawn(query).join().unwrap()
    };
    test_ranks(1, |rank| {
        let (global, relaxed) = (CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_RELAXED);
        assert_eq!(during(rank, global, query_in(global)), INVALIDATES);
        assert_eq!(during(rank, global, query_in(relaxed)), [0, 0]);
        assert_eq!(during(rank, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, query_in(global)), [0, 0]);
    });
}

#[test]
fn destroying_a_communicator_waits_for_its_graphs() {
    test_ranks(1, |rank| {
        assert_eq!(during(rank, CU_STREAM_CAPTURE_MODE_GLOBAL, || rank.sum()), [0, 0]);
        let comm = rank.comm as usize;
        blocks(move || unsafe { ncclCommDestroy(comm as _) });
    });
}
