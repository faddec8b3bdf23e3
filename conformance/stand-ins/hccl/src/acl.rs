//! ACL, the runtime.

use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cclkit_adaptor::{CopyKind, Error, Memcpy, Progress};
use cclkit_sim_machine::{CaptureMode, Event, Stream, Work};
use parking_lot::Mutex;
use stand_in_common::{
    Board, Failure, Handles, Outcome, board, current, exports, last_error, require, set_current,
    write,
};

use crate::types::*;
use crate::{chip, failure};

struct Marker {
    flags: u32,
    point: Mutex<Option<Event>>,
}

static INITIALISED: AtomicBool = AtomicBool::new(false);
static STREAMS: Handles<Stream> = Handles::new("stream", ACL_ERROR_RT_PARAM_INVALID);
static EVENTS: Handles<Marker> = Handles::new("event", ACL_ERROR_RT_PARAM_INVALID);

pub(crate) fn context() -> Outcome<&'static Board> {
    current().ok_or_else(|| Failure(ACL_ERROR_RT_CONTEXT_NULL, "this thread has no context".into()))
}

pub(crate) fn own_stream(handle: aclrtStream) -> Outcome<Stream> {
    let board = context()?;
    // The default stream's handle is that of its context.
    if handle.is_null() || handle == board.context() {
        return Ok(board.default_stream().clone());
    }
    let stream = Stream::clone(&*STREAMS.get(handle)?);
    let is_ours = stream.device() == board.device.index();
    require(is_ours, ACL_ERROR_RT_STREAM_CONTEXT, "the stream is another context's")
        .map(|()| stream)
}

fn invalid(cause: Error) -> Failure {
    Failure(ACL_ERROR_RT_PARAM_INVALID, cause.to_string())
}

fn failed(cause: Error) -> Failure {
    Failure(ACL_ERROR_RT_INTERNAL_ERROR, cause.to_string())
}

fn check_running() -> Outcome {
    failure::check_running(context()?.device.index()).map_err(failed)
}

/// Leaves a failed task for `aclrtSynchronizeStream` to report.
pub(crate) fn is_reached(point: &Event) -> bool {
    !matches!(point.sync(Duration::ZERO), Ok(Progress::Pending))
}

/// # Safety
/// A host range stays valid until the copy has run.
unsafe fn copy(
    dst: *mut c_void,
    room: usize,
    src: *const c_void,
    bytes: usize,
    kind: aclrtMemcpyKind,
) -> Outcome<Work> {
    let kind = match kind {
        ACL_MEMCPY_HOST_TO_DEVICE => CopyKind::ToDevice,
        ACL_MEMCPY_DEVICE_TO_HOST => CopyKind::ToHost,
        ACL_MEMCPY_DEVICE_TO_DEVICE => CopyKind::OnDevice,
        _ => {
            return Err(Failure(
                ACL_ERROR_INVALID_PARAM,
                format!("the stand-in has no copy {kind}"),
            ));
        }
    };
    require(bytes <= room, ACL_ERROR_INVALID_PARAM, "the copy is longer than its destination")?;
    // SAFETY: the caller vouches for it.
    unsafe { context()?.device.copy(Memcpy::new(kind, dst, src, bytes)) }.map_err(invalid)
}

/// As in `acl_rt.h`.
#[unsafe(no_mangle)]
pub extern "C" fn aclGetRecentErrMsg() -> *const c_char {
    last_error()
}

/// As in `acl_base_rt.h`.
#[unsafe(no_mangle)]
pub extern "C" fn aclrtGetSocName() -> *const c_char {
    chip::name().as_ptr()
}

exports! {
    fn aclInit(_config: *const c_char) -> aclError {
        require(!INITIALISED.swap(true, Ordering::AcqRel), ACL_ERROR_REPEAT_INITIALIZE, "")
    }

    fn aclrtGetVersion(major: *mut i32, minor: *mut i32, patch: *mut i32) -> aclError {
        write(major, 1).and(write(minor, 0)).and(write(patch, 0))
    }

    fn aclrtGetDeviceCount(count: *mut u32) -> aclError {
        write(count, Board::all().len() as u32)
    }

    fn aclrtSetDevice(index: i32) -> aclError {
        require(INITIALISED.load(Ordering::Acquire), ACL_ERROR_UNINITIALIZE, "aclInit comes first")?;
        require(board(index as usize).is_some(), ACL_ERROR_RT_INVALID_DEVICEID, "no such device")?;
        set_current(board(index as usize));
        Ok(())
    }

    fn aclrtGetDevice(index: *mut i32) -> aclError {
        write(index, context()?.device.index() as i32)
    }

    /// Any work on the stream then invalidates the capture: the stand-in records none.
    fn aclmdlRICaptureBegin(stream: aclrtStream, _mode: aclmdlRICaptureMode) -> aclError {
        own_stream(stream)?.begin_capture(CaptureMode::ThreadLocal).map_err(invalid)
    }

    fn aclmdlRICaptureGetInfo(stream: aclrtStream, status: *mut aclmdlRICaptureStatus, _model: *mut aclmdlRI) -> aclError {
        write(status, own_stream(stream)?.is_capturing().into())
    }

    fn aclmdlRICaptureEnd(stream: aclrtStream, _model: *mut aclmdlRI) -> aclError {
        own_stream(stream)?.end_capture().map(drop).map_err(invalid)
    }

    fn aclrtGetCurrentContext(found: *mut aclrtContext) -> aclError {
        write(found, context()?.context())
    }

    fn aclrtSetCurrentContext(context: aclrtContext) -> aclError {
        let board = Board::of_context(context);
        require(board.is_some(), ACL_ERROR_INVALID_PARAM, "no such context")?;
        set_current(board);
        Ok(())
    }

    fn aclrtCtxGetCurrentDefaultStream(stream: *mut aclrtStream) -> aclError {
        write(stream, context()?.context())
    }

    fn aclrtMalloc(memory: *mut *mut c_void, bytes: usize, _policy: aclrtMemMallocPolicy) -> aclError {
        require(bytes > 0, ACL_ERROR_INVALID_PARAM, "an allocation is not empty")?;
        let exhausted = |cause: Error| Failure(ACL_ERROR_RT_MEMORY_ALLOCATION, cause.to_string());
        write(memory, context()?.device.alloc(bytes).map_err(exhausted)?)
    }

    fn aclrtFree(memory: *mut c_void) -> aclError {
        context()?.device.free(memory).map_err(invalid)
    }

    /// Waits for no stream.
    fn aclrtMemcpy(dst: *mut c_void, room: usize, src: *const c_void, bytes: usize, kind: aclrtMemcpyKind) -> aclError {
        copy(dst, room, src, bytes, kind)?.run_now().map_err(invalid)
    }

    fn aclrtMemcpyAsync(
        dst: *mut c_void, room: usize, src: *const c_void, bytes: usize, kind: aclrtMemcpyKind,
        stream: aclrtStream,
    ) -> aclError {
        let on_device = kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
        require(on_device, ACL_ERROR_RT_PARAM_INVALID, "the host memory is pageable")?;
        let is_aligned = (dst.addr() | src.addr()).is_multiple_of(64);
        require(is_aligned, ACL_ERROR_RT_PARAM_INVALID, "both addresses are multiples of 64")?;
        failure::submit(&own_stream(stream)?, copy(dst, room, src, bytes, kind)?).map_err(invalid)
    }

    fn aclrtCreateStream(stream: *mut aclrtStream) -> aclError {
        write(stream, STREAMS.insert(context()?.create_stream()))
    }

    fn aclrtSetStreamFailureMode(stream: aclrtStream, mode: u64) -> aclError {
        require(mode == ACL_STOP_ON_FAILURE, ACL_ERROR_RT_PARAM_INVALID, "a stream does not go back to continuing")?;
        // Not every chip takes the default stream.
        failure::stop_on_failure(STREAMS.get(stream).and(own_stream(stream))?.device());
        Ok(())
    }

    fn aclrtDestroyStream(stream: aclrtStream) -> aclError {
        let is_idle = is_reached(&own_stream(stream)?.record());
        require(is_idle, ACL_ERROR_RT_PARAM_INVALID, "a stream is synchronised before it is destroyed")?;
        STREAMS.remove(stream).map(drop)
    }

    fn aclrtStreamQuery(stream: aclrtStream, status: *mut aclrtStreamStatus) -> aclError {
        let is_idle = is_reached(&own_stream(stream)?.record());
        check_running()?;
        write(status, if is_idle { ACL_STREAM_STATUS_COMPLETE } else { ACL_STREAM_STATUS_NOT_READY })
    }

    fn aclrtSynchronizeStream(stream: aclrtStream) -> aclError {
        own_stream(stream)?.wait().map_err(failed).and(check_running())
    }

    fn aclrtStreamWaitEvent(stream: aclrtStream, event: aclrtEvent) -> aclError {
        let (stream, event) = (own_stream(stream)?, EVENTS.get(event)?);
        let syncs = event.flags & ACL_EVENT_SYNC != 0;
        require(syncs, ACL_ERROR_RT_PARAM_INVALID, "only an event with ACL_EVENT_SYNC holds a stream")?;
        event.point.lock().iter().for_each(|point| stream.hold(point));
        Ok(())
    }

    fn aclrtCreateEventExWithFlag(event: *mut aclrtEvent, flags: u32) -> aclError {
        context()?;
        write(event, EVENTS.insert(Marker { flags, point: Mutex::new(None) }))
    }

    fn aclrtRecordEvent(event: aclrtEvent, stream: aclrtStream) -> aclError {
        *EVENTS.get(event)?.point.lock() = Some(own_stream(stream)?.record());
        Ok(())
    }

    fn aclrtQueryEventStatus(event: aclrtEvent, status: *mut aclrtEventRecordedStatus) -> aclError {
        let is_complete = EVENTS.get(event)?.point.lock().as_ref().is_none_or(is_reached);
        check_running()?;
        match is_complete {
            true => write(status, ACL_EVENT_RECORDED_STATUS_COMPLETE),
            false => write(status, ACL_EVENT_RECORDED_STATUS_NOT_READY),
        }
    }

    fn aclrtDestroyEvent(event: aclrtEvent) -> aclError {
        context()?;
        EVENTS.remove(event).map(drop)
    }
}
