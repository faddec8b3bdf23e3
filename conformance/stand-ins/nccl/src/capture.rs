//! Stream capture and graphs. The machine holds the rules; this gives them CUDA's names and codes.

use std::ffi::c_ulonglong;

use cclkit_adaptor::Error;
use cclkit_sim_machine::{CaptureMode, Graph, Stream};
use stand_in_common::{Failure, Handles, Outcome, exports, require, write};

use crate::cuda::{context, invalid, stream_on};
use crate::types::*;

static GRAPHS: Handles<Graph> = Handles::new("graph", CUDA_ERROR_INVALID_VALUE);
static EXECUTABLES: Handles<Graph> = Handles::new("executable graph", CUDA_ERROR_INVALID_VALUE);

const MODES: [(CUstreamCaptureMode, CaptureMode); 3] = [
    (CU_STREAM_CAPTURE_MODE_GLOBAL, CaptureMode::Global),
    (CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, CaptureMode::ThreadLocal),
    (CU_STREAM_CAPTURE_MODE_RELAXED, CaptureMode::Relaxed),
];

fn mode(number: CUstreamCaptureMode) -> Outcome<CaptureMode> {
    let found = MODES.iter().find(|(known, _)| *known == number).map(|&(_, mode)| mode);
    found.ok_or_else(|| Failure(CUDA_ERROR_INVALID_VALUE, "there is no such capture mode".into()))
}

pub(crate) fn status(stream: &Stream) -> CUstreamCaptureStatus {
    match (stream.is_capturing(), stream.check_capture()) {
        (false, _) => CU_STREAM_CAPTURE_STATUS_NONE,
        (true, Ok(())) => CU_STREAM_CAPTURE_STATUS_ACTIVE,
        (true, Err(_)) => CU_STREAM_CAPTURE_STATUS_INVALIDATED,
    }
}

exports! {
    fn cuStreamBeginCapture_v2(stream: CUstream, number: CUstreamCaptureMode) -> CUresult {
        let rule = "the default stream cannot be captured";
        require(!stream.is_null(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, rule)?;
        let refused = |cause: Error| Failure(CUDA_ERROR_ILLEGAL_STATE, cause.to_string());
        stream_on(context()?, stream)?.begin_capture(mode(number)?).map_err(refused)
    }

    fn cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph) -> CUresult {
        let ended = stream_on(context()?, stream)?.end_capture();
        let refused = |cause| Failure(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, invalid(cause).1);
        write(graph, GRAPHS.insert(ended.map_err(refused)?))
    }

    fn cuStreamIsCapturing(stream: CUstream, found: *mut CUstreamCaptureStatus) -> CUresult {
        write(found, status(&stream_on(context()?, stream)?))
    }

    fn cuThreadExchangeStreamCaptureMode(number: *mut CUstreamCaptureMode) -> CUresult {
        let before = mode(*number)?.exchange();
        MODES.iter().filter(|(_, mode)| *mode == before).try_for_each(|&(known, _)| write(number, known))
    }

    fn cuGraphDestroy(graph: CUgraph) -> CUresult {
        GRAPHS.remove(graph).map(drop)
    }

    fn cuGraphInstantiateWithFlags(made: *mut CUgraphExec, graph: CUgraph, flags: c_ulonglong) -> CUresult {
        require(flags == 0, CUDA_ERROR_INVALID_VALUE, "the stand-in has no flags for a graph")?;
        write(made, EXECUTABLES.insert(GRAPHS.get(graph)?))
    }

    fn cuGraphLaunch(graph: CUgraphExec, stream: CUstream) -> CUresult {
        EXECUTABLES.get(graph)?.launch(&stream_on(context()?, stream)?).map_err(invalid)
    }

    fn cuGraphExecDestroy(graph: CUgraphExec) -> CUresult {
        EXECUTABLES.remove(graph).map(drop)
    }
}
