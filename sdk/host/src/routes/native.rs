//! The adaptor's own calls: all that a route can be built from.
//!
//! Every unsafe method here needs what the trait's method of the same name needs.

use std::sync::Arc;

use cclkit_adaptor::{ReduceLocal, Scale};

use crate::driver::CommHandle;
use crate::{AllToAllV, Capabilities, Collective, Device, Result, Stream, Transfer};

/// One rank's communicator as the adaptor offers it.
pub(crate) struct Native {
    pub(crate) handle: Arc<CommHandle>,
    pub(crate) device: Device,
    /// What every rank's device can do.
    pub(crate) agreed: Capabilities,
    #[expect(dead_code, reason = "for derived routes")]
    pub(crate) rank: usize,
    pub(crate) world_size: usize,
}

macro_rules! communicator_calls {
    ($($method:ident($($argument:ident: $type:ty)?)),+) => {$(
        #[inline]
        pub(super) unsafe fn $method(&self, $($argument: $type,)? stream: &Stream) -> Result<()> {
            let _one_call = self.device.one_call();
            // SAFETY: the caller's promise.
            unsafe { self.handle.$method($($argument,)? stream.handle()) }
        }
    )+};
}

impl Native {
    communicator_calls!(
        collective(call: &Collective),
        all_to_all_v(call: &AllToAllV<'_>),
        transfer(call: &Transfer),
        batch(transfers: &[Transfer]),
        barrier()
    );

    #[expect(dead_code, reason = "for derived routes")]
    pub(super) unsafe fn scale(&self, call: &Scale, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { stream.handle().scale(call) }
    }

    #[expect(dead_code, reason = "for derived routes")]
    pub(super) unsafe fn reduce_local(&self, call: &ReduceLocal, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { stream.handle().reduce_local(call) }
    }
}
