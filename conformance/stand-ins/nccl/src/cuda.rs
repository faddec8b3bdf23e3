//! The CUDA driver.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cclkit_adaptor::{CopyKind, Error, Memcpy, Progress};
use cclkit_sim_machine::{Event, Stream, Work, check_unsafe_call};
use parking_lot::Mutex;
use stand_in_common::{
    Board, Failure, Handles, Outcome, board, current, exports, require, set_current, setting, write,
};

use crate::types::*;

static INITIALISED: AtomicBool = AtomicBool::new(false);
/// A fault on the device fails every later call.
static FAULTED: AtomicBool = AtomicBool::new(false);
static STREAMS: Handles<Stream> = Handles::new("stream", CUDA_ERROR_INVALID_HANDLE);
static EVENTS: Handles<Mutex<Option<Event>>> = Handles::new("event", CUDA_ERROR_INVALID_HANDLE);

fn device(index: CUdevice) -> Outcome<&'static Board> {
    initialised()?;
    board(index as usize).ok_or_else(|| Failure(CUDA_ERROR_INVALID_DEVICE, "no such device".into()))
}

fn initialised() -> Outcome {
    require(INITIALISED.load(Ordering::Acquire), CUDA_ERROR_NOT_INITIALIZED, "cuInit comes first")
}

pub(crate) fn context() -> Outcome<&'static Board> {
    initialised()?;
    require(
        !FAULTED.load(Ordering::Acquire),
        CUDA_ERROR_ILLEGAL_ADDRESS,
        "the device has faulted",
    )?;
    current()
        .ok_or_else(|| Failure(CUDA_ERROR_INVALID_CONTEXT, "this thread has no context".into()))
}

pub(crate) fn stream_on(board: &Board, handle: CUstream) -> Outcome<Stream> {
    if handle.is_null() {
        return Ok(board.default_stream().clone());
    }
    let stream = Stream::clone(&*STREAMS.get(handle)?);
    let is_ours = stream.device() == board.device.index();
    require(is_ours, CUDA_ERROR_INVALID_HANDLE, "the stream is another context's").map(|()| stream)
}

/// A driver says no more than "illegal address", so the cause goes to the terminal.
pub(crate) fn fault(cause: &Error) -> Failure {
    eprintln!("the CUDA stand-in faults: {cause}");
    FAULTED.store(true, Ordering::Release);
    Failure(CUDA_ERROR_ILLEGAL_ADDRESS, cause.to_string())
}

/// Waits for all the work that is queued on the device, as freeing memory does.
pub(crate) fn wait_for_device(board: &Board) {
    let streams = STREAMS.all();
    let ours = streams.iter().filter(|stream| stream.device() == board.device.index());
    let ends: Vec<_> = ours
        .map(|stream| &**stream)
        .chain(board.used_default_stream())
        .map(Stream::end_of_queue)
        .collect();
    drop(streams);
    ends.iter().for_each(|end| drop(end.sync(Duration::MAX)));
}

pub(crate) fn generation() -> c_int {
    setting("STAND_IN_SM", 90) / 10
}

pub(crate) fn invalid(cause: Error) -> Failure {
    eprintln!("the CUDA stand-in refuses: {cause}");
    Failure(CUDA_ERROR_INVALID_VALUE, cause.to_string())
}

fn unsupported_in_capture(cause: Error) -> Failure {
    Failure(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, invalid(cause).1)
}

/// The stream, for a call that asks about its work or waits for it.
fn stream_to_wait_for(handle: CUstream) -> Outcome<Stream> {
    let stream = stream_on(context()?, handle)?;
    if stream.is_capturing() {
        stream.wait().map_err(unsupported_in_capture)?;
    }
    check_unsafe_call("a query or a wait").map_err(unsupported_in_capture).map(|()| stream)
}

fn ready(progress: cclkit_adaptor::Result<Progress>) -> Outcome {
    let progress = progress.map_err(|cause| fault(&cause))?;
    context()?;
    require(progress == Progress::Done, CUDA_ERROR_NOT_READY, "")
}

/// # Safety
/// A host range stays valid until the copy has run.
unsafe fn copy(copy: Memcpy, stream: CUstream) -> Outcome<(Work, Stream)> {
    let board = context()?;
    // SAFETY: the caller vouches for it.
    Ok((unsafe { board.device.copy(copy) }.map_err(invalid)?, stream_on(board, stream)?))
}

fn meaning(code: CUresult) -> Option<&'static CStr> {
    Some(match code {
        0 => c"no error",
        CUDA_ERROR_INVALID_VALUE => c"invalid argument",
        CUDA_ERROR_OUT_OF_MEMORY => c"out of memory",
        CUDA_ERROR_NOT_INITIALIZED => c"initialization error",
        CUDA_ERROR_NO_DEVICE => c"no CUDA-capable device is detected",
        CUDA_ERROR_INVALID_DEVICE => c"invalid device ordinal",
        CUDA_ERROR_INVALID_CONTEXT => c"invalid device context",
        CUDA_ERROR_INVALID_HANDLE => c"invalid resource handle",
        CUDA_ERROR_NOT_READY => c"device not ready",
        CUDA_ERROR_ILLEGAL_ADDRESS => c"an illegal memory access was encountered",
        CUDA_ERROR_ILLEGAL_STATE => c"the operation cannot be performed in the present state",
        CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED => {
            c"operation not permitted when stream is capturing"
        }
        CUDA_ERROR_STREAM_CAPTURE_INVALIDATED => {
            c"operation failed due to a previous error during capture"
        }
        CUDA_ERROR_STREAM_CAPTURE_ISOLATION => {
            c"dependency created on uncaptured work in another stream"
        }
        CUDA_ERROR_CAPTURED_EVENT => {
            c"operation not permitted on an event last recorded in a capturing stream"
        }
        _ => return None,
    })
}

exports! {
    fn cuGetErrorString(code: CUresult, text: *mut *const c_char) -> CUresult {
        text.write(meaning(code).map_or(std::ptr::null(), CStr::as_ptr));
        require(meaning(code).is_some(), CUDA_ERROR_INVALID_VALUE, "")
    }

    fn cuInit(flags: c_uint) -> CUresult {
        require(flags == 0, CUDA_ERROR_INVALID_VALUE, "there are no flags")?;
        require(!Board::all().is_empty(), CUDA_ERROR_NO_DEVICE, "there is no device")?;
        INITIALISED.store(true, Ordering::Release);
        Ok(())
    }

    fn cuDeviceGetCount(count: *mut c_int) -> CUresult {
        initialised()?;
        write(count, Board::all().len() as c_int)
    }

    fn cuDeviceGet(found: *mut CUdevice, index: c_int) -> CUresult {
        device(index)?;
        write(found, index)
    }

    fn cuDeviceGetName(name: *mut c_char, room: c_int, index: CUdevice) -> CUresult {
        device(index)?;
        let text = c"stand-in for a GPU".to_bytes_with_nul();
        require(room >= text.len() as c_int, CUDA_ERROR_INVALID_VALUE, "the name does not fit")?;
        name.copy_from(text.as_ptr().cast(), text.len());
        Ok(())
    }

    fn cuDeviceGetAttribute(value: *mut c_int, which: CUdevice_attribute, index: CUdevice) -> CUresult {
        device(index)?;
        let known = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
        require(known, CUDA_ERROR_INVALID_VALUE, "the stand-in lacks this attribute")?;
        write(value, generation())
    }

    fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, index: CUdevice) -> CUresult {
        write(context, device(index)?.context())
    }

    fn cuCtxGetCurrent(context: *mut CUcontext) -> CUresult {
        initialised()?;
        write(context, current().map_or(std::ptr::null_mut(), Board::context))
    }

    fn cuCtxSetCurrent(context: CUcontext) -> CUresult {
        initialised()?;
        let board = Board::of_context(context);
        require(board.is_some() || context.is_null(), CUDA_ERROR_INVALID_CONTEXT, "no such context")?;
        set_current(board);
        Ok(())
    }

    fn cuCtxGetDevice(found: *mut CUdevice) -> CUresult {
        write(found, context()?.device.index() as CUdevice)
    }

    fn cuMemAlloc_v2(memory: *mut CUdeviceptr, bytes: usize) -> CUresult {
        let board = context()?;
        check_unsafe_call("allocating").map_err(unsupported_in_capture)?;
        require(bytes > 0, CUDA_ERROR_INVALID_VALUE, "an allocation is not empty")?;
        let exhausted = |cause: Error| Failure(CUDA_ERROR_OUT_OF_MEMORY, cause.to_string());
        write(memory, board.device.alloc(bytes).map_err(exhausted)? as _)
    }

    fn cuMemFree_v2(memory: CUdeviceptr) -> CUresult {
        let board = context()?;
        check_unsafe_call("freeing").map_err(unsupported_in_capture)?;
        wait_for_device(board);
        board.device.free(memory as _).map_err(invalid)
    }

    /// All host memory is pageable: it is read at once, whatever the stream still has to do.
    fn cuMemcpyHtoDAsync_v2(dst: CUdeviceptr, src: *const c_void, bytes: usize, stream: CUstream) -> CUresult {
        cclkit_sim_machine::Span::host(src, bytes).map_err(invalid)?;
        let staged = std::slice::from_raw_parts(src.cast::<u8>(), bytes).to_vec();
        let (work, stream) = copy(Memcpy::new(CopyKind::ToDevice, dst as _, staged.as_ptr().cast(), bytes), stream)?;
        let work = work.map_outcome(move |outcome| {
            drop(staged);
            outcome
        });
        stream.submit(work).map_err(invalid)
    }

    /// All host memory is pageable: the call returns once the copy is over.
    fn cuMemcpyDtoHAsync_v2(dst: *mut c_void, src: CUdeviceptr, bytes: usize, stream: CUstream) -> CUresult {
        let (work, stream) = copy(Memcpy::new(CopyKind::ToHost, dst, src as _, bytes), stream)?;
        stream.submit(work).map_err(invalid)?;
        ready(stream.sync(Duration::MAX))
    }

    fn cuMemcpyDtoDAsync_v2(dst: CUdeviceptr, src: CUdeviceptr, bytes: usize, stream: CUstream) -> CUresult {
        let (board, copy) = (context()?, Memcpy::new(CopyKind::OnDevice, dst as _, src as _, bytes));
        stream_on(board, stream)?.enqueue(move || board.device.copy(copy)).map_err(invalid)
    }

    fn cuStreamCreate(stream: *mut CUstream, flags: c_uint) -> CUresult {
        let board = context()?;
        let rule = "the stand-in has only non-blocking streams";
        require(flags == CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, rule)?;
        write(stream, STREAMS.insert(board.create_stream()))
    }

    fn cuStreamDestroy_v2(stream: CUstream) -> CUresult {
        stream_on(context()?, stream)?;
        STREAMS.remove(stream).map(drop)
    }

    fn cuStreamQuery(stream: CUstream) -> CUresult {
        ready(stream_to_wait_for(stream)?.sync(Duration::ZERO))
    }

    fn cuStreamSynchronize(stream: CUstream) -> CUresult {
        ready(stream_to_wait_for(stream)?.sync(Duration::MAX))
    }

    fn cuStreamWaitEvent(stream: CUstream, event: CUevent, _flags: c_uint) -> CUresult {
        let stream = stream_on(context()?, stream)?;
        EVENTS.get(event)?.lock().iter().for_each(|point| stream.hold(point));
        stream.check_capture().map_err(|cause| Failure(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, invalid(cause).1))
    }

    fn cuEventCreate(event: *mut CUevent, _flags: c_uint) -> CUresult {
        context()?;
        write(event, EVENTS.insert(Mutex::new(None)))
    }

    fn cuEventRecord(event: CUevent, stream: CUstream) -> CUresult {
        *EVENTS.get(event)?.lock() = Some(stream_on(context()?, stream)?.record());
        Ok(())
    }

    fn cuEventQuery(event: CUevent) -> CUresult {
        check_unsafe_call("a query").map_err(unsupported_in_capture)?;
        let Some(point) = EVENTS.get(event)?.lock().clone() else { return ready(Ok(Progress::Done)) };
        match point.sync(Duration::ZERO) {
            Err(cause) if point.is_captured() => Err(Failure(CUDA_ERROR_CAPTURED_EVENT, invalid(cause).1)),
            progress => ready(progress),
        }
    }

    fn cuEventDestroy_v2(event: CUevent) -> CUresult {
        context()?;
        EVENTS.remove(event).map(drop)
    }
}
