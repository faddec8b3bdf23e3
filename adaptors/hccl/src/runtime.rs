//! One NPU's context, and the handles that live in it.

use std::{cell::Cell, ffi::c_void, ptr, sync::Arc, time::Duration};

use cclkit_adaptor::{Event, Progress, Result, tracing};
use cclkit_nccl_like::{out, poll};

use crate::{cann::Cann, sys::*};

/// Calls a function of `acl` or `hccl` in the NPU's context. Pass only living handles, places for
/// its results, and buffers that the host vouches for.
macro_rules! call {
    ($npu:expr, $library:ident.$name:ident($($argument:expr),*)) => {
        // SAFETY: the macro's contract.
        $npu.enter(stringify!($name), |cann| unsafe { (cann.$library.$name)($($argument),*) })
    };
    ($name:ident($($argument:expr),*), $comm:expr, $stream:expr) => {
        call!($comm.npu, hccl.$name($($argument,)* $comm.raw, $stream.raw))
    };
}
pub(crate) use call;

thread_local! {
    /// The context that a call of ours left on a thread that had none, since ACL cannot take one
    /// away again. It is not the program's choice.
    static LEFT_CURRENT: Cell<usize> = const { Cell::new(0) };
}

/// The device that the program has selected on this thread.
pub(crate) fn current_device(Cann { acl, .. }: &Cann) -> Option<usize> {
    let (mut context, mut index) = (ptr::null_mut(), 0);
    // SAFETY: each writes one value, or fails on a thread that has no context.
    let has_one = unsafe {
        (acl.aclrtGetCurrentContext)(&mut context) == 0 && (acl.aclrtGetDevice)(&mut index) == 0
    };
    (has_one && LEFT_CURRENT.get() != context as usize).then_some(index as usize)
}

pub(crate) fn select_device(cann: &Cann, index: usize) -> Result<()> {
    cann.start()?;
    LEFT_CURRENT.set(0);
    // SAFETY: it takes an index.
    cann.check("aclrtSetDevice", unsafe { (cann.acl.aclrtSetDevice)(index as i32) })
}

/// The device is never reset, nor ACL finalised: that would end a framework's work too.
pub(crate) struct Npu {
    pub(crate) cann: Cann,
    context: usize,
}

impl Npu {
    pub(crate) fn open(cann: Cann, index: usize) -> Result<Self> {
        cann.start()?;
        let (npu, mut context) = (Self { cann, context: 0 }, ptr::null_mut());
        // SAFETY: the second writes one handle.
        npu.enter("aclrtSetDevice", |Cann { acl, .. }| unsafe {
            let code = (acl.aclrtSetDevice)(index as i32);
            if code == 0 { (acl.aclrtGetCurrentContext)(&mut context) } else { code }
        })?;
        Ok(Self { context: context as usize, ..npu })
    }

    /// Puts the thread's own context back, so that a framework's current device does not change.
    pub(crate) fn enter(&self, name: &str, call: impl FnOnce(&Cann) -> i32) -> Result<()> {
        let (cann, mut theirs) = (&self.cann, ptr::null_mut());
        // SAFETY: it writes one handle, or fails on a thread that has none.
        unsafe { (cann.acl.aclrtGetCurrentContext)(&mut theirs) };
        let differs = theirs as usize != self.context;
        let switch = |context: aclrtContext| match differs {
            // SAFETY: our context is never destroyed, and theirs was current just now.
            true if !context.is_null() => unsafe { (cann.acl.aclrtSetCurrentContext)(context) },
            _ => 0,
        };
        cann.check("aclrtSetCurrentContext", switch(self.context as _))?;
        let outcome = cann.check(name, call(cann));
        if theirs.is_null() {
            // SAFETY: as above.
            unsafe { (cann.acl.aclrtGetCurrentContext)(&mut theirs) };
            LEFT_CURRENT.set(theirs as usize);
            return outcome;
        }
        outcome.and(cann.check("aclrtSetCurrentContext", switch(theirs)))
    }

    /// A stream that stops at a failed task. Otherwise an event behind that task reads as complete.
    pub(crate) fn create_stream(self: &Arc<Self>) -> Result<Handle> {
        let raw = out(|stream| call!(self, acl.aclrtCreateStream(stream)))?;
        let stream = self.own(raw, |npu, raw| call!(npu, acl.aclrtDestroyStream(raw)));
        call!(self, acl.aclrtSetStreamFailureMode(raw, ACL_STOP_ON_FAILURE)).map(|()| stream)
    }

    pub(crate) fn own(self: &Arc<Self>, raw: *mut c_void, release: Release) -> Handle {
        Handle { npu: Arc::clone(self), raw, release }
    }
}

type Ask<'a> = dyn Fn(*mut i32) -> Result<()> + 'a;
type Release = fn(&Npu, *mut c_void) -> Result<()>;

/// A stream, an event or a communicator.
pub(crate) struct Handle {
    pub(crate) npu: Arc<Npu>,
    pub(crate) raw: *mut c_void,
    release: Release,
}

// SAFETY: any thread may use a handle, in its NPU's context.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        (self.release)(&self.npu, self.raw).unwrap_or_else(|error| tracing::warn!("{error}"));
    }
}

/// Asks for a status until it is `done`, or `limit` has passed.
pub(crate) fn wait(limit: Duration, done: i32, ask: &Ask<'_>) -> Result<Progress> {
    poll(limit, || Ok(if out(ask)? == done { Progress::Done } else { Progress::Pending }))
}

impl Event<Handle> for Handle {
    fn sync(&self, limit: Duration) -> Result<Progress> {
        let ask = |status| call!(self.npu, acl.aclrtQueryEventStatus(self.raw, status));
        wait(limit, ACL_EVENT_RECORDED_STATUS_COMPLETE, &ask)
    }

    fn hold(&self, stream: &Handle) -> Result<()> {
        call!(stream.npu, acl.aclrtStreamWaitEvent(stream.raw, self.raw))
    }
}
