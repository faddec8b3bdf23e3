//! The part of ACL, the device's runtime, that the adaptor uses.

use std::ffi::{c_char, c_void};

pub type aclError = i32;
pub type aclrtEventRecordedStatus = i32;
pub type aclrtMemcpyKind = i32;
pub type aclrtMemMallocPolicy = i32;
pub type aclrtStreamStatus = i32;
pub type aclmdlRICaptureStatus = i32;
pub type aclmdlRI = *mut c_void;
pub type aclrtContext = *mut c_void;
pub type aclrtEvent = *mut c_void;
pub type aclrtStream = *mut c_void;

pub const ACL_ERROR_REPEAT_INITIALIZE: aclError = 100002;
pub const ACL_ERROR_RT_MEMORY_ALLOCATION: aclError = 207001;
pub const ACL_EVENT_RECORDED_STATUS_COMPLETE: aclrtEventRecordedStatus = 1;
pub const ACL_MEMCPY_HOST_TO_DEVICE: aclrtMemcpyKind = 1;
pub const ACL_MEMCPY_DEVICE_TO_HOST: aclrtMemcpyKind = 2;
pub const ACL_MEMCPY_DEVICE_TO_DEVICE: aclrtMemcpyKind = 3;
pub const ACL_MEM_MALLOC_HUGE_FIRST: aclrtMemMallocPolicy = 0;
pub const ACL_STREAM_STATUS_COMPLETE: aclrtStreamStatus = 0;
pub const ACL_EVENT_SYNC: u32 = 1;
pub const ACL_MODEL_RI_CAPTURE_STATUS_NONE: aclmdlRICaptureStatus = 0;
pub const ACL_STOP_ON_FAILURE: u64 = 1;

cclkit_nccl_like::functions! {
    pub struct Acl {
        fn aclInit(config: *const c_char) -> aclError;
        fn aclGetRecentErrMsg() -> *const c_char;
        fn aclrtGetSocName() -> *const c_char;
        fn aclrtGetVersion(major: *mut i32, minor: *mut i32, patch: *mut i32) -> aclError;
        fn aclrtGetDeviceCount(count: *mut u32) -> aclError;
        fn aclrtSetDevice(index: i32) -> aclError;
        fn aclrtGetDevice(index: *mut i32) -> aclError;
        fn aclrtGetCurrentContext(context: *mut aclrtContext) -> aclError;
        fn aclrtSetCurrentContext(context: aclrtContext) -> aclError;
        fn aclrtMalloc(
            memory: *mut *mut c_void, bytes: usize, policy: aclrtMemMallocPolicy,
        ) -> aclError;
        fn aclrtFree(memory: *mut c_void) -> aclError;
        fn aclrtMemcpy(
            dst: *mut c_void, room: usize, src: *const c_void, bytes: usize, kind: aclrtMemcpyKind,
        ) -> aclError;
        fn aclrtMemcpyAsync(
            dst: *mut c_void, room: usize, src: *const c_void, bytes: usize, kind: aclrtMemcpyKind,
            stream: aclrtStream,
        ) -> aclError;
        fn aclrtCreateStream(stream: *mut aclrtStream) -> aclError;
        fn aclrtSetStreamFailureMode(stream: aclrtStream, mode: u64) -> aclError;
        fn aclrtCtxGetCurrentDefaultStream(stream: *mut aclrtStream) -> aclError;
        fn aclrtDestroyStream(stream: aclrtStream) -> aclError;
        fn aclrtStreamQuery(stream: aclrtStream, status: *mut aclrtStreamStatus) -> aclError;
        fn aclrtSynchronizeStream(stream: aclrtStream) -> aclError;
        fn aclrtStreamWaitEvent(stream: aclrtStream, event: aclrtEvent) -> aclError;
        fn aclrtCreateEventExWithFlag(event: *mut aclrtEvent, flags: u32) -> aclError;
        fn aclrtRecordEvent(event: aclrtEvent, stream: aclrtStream) -> aclError;
        fn aclrtQueryEventStatus(
            event: aclrtEvent, status: *mut aclrtEventRecordedStatus,
        ) -> aclError;
        fn aclrtDestroyEvent(event: aclrtEvent) -> aclError;
    }
}

cclkit_nccl_like::functions! {
    /// Only the releases that can capture a stream have this.
    pub struct Capture {
        fn aclmdlRICaptureGetInfo(
            stream: aclrtStream, status: *mut aclmdlRICaptureStatus, model: *mut aclmdlRI,
        ) -> aclError;
    }
}
