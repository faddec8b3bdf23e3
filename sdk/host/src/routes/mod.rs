//! How each call is done: by the adaptor itself, or from the calls that it has.

mod native;

use std::fmt;

pub(crate) use native::Native;

use crate::{
    AllToAllV, Call, Capabilities, Collective, DType, Error, Feature, Op, Result, Stream, Transfer,
};

/// Ranks whose versions differ would not meet in their schedules, and are refused at init.
pub(crate) const SCHEDULE_VERSION: u32 = 1;

/// How a call is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Route {
    /// By the adaptor's method of that name.
    Native,
    /// On the device, from the adaptor's other methods.
    Derived,
    /// Through host memory, for arithmetic that the device lacks.
    Emulated,
}

impl Route {
    /// The route of a call among `world_size` ranks that have these capabilities, or why there
    /// is none. `op` counts only where the call reduces.
    pub fn of(
        capabilities: &Capabilities,
        _world_size: usize,
        call: Call,
        dtype: DType,
        op: Op,
    ) -> Result<Self> {
        match call {
            Call::Split => Ok(Self::Derived),
            Call::Barrier if capabilities.has_call(call) => Ok(Self::Native),
            _ if capabilities.supports(call, dtype, op) => Ok(Self::Native),
            _ => Err(Error::unsupported(format!("the adaptor has no {call} of {dtype}"))),
        }
    }

    /// The name in reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Derived => "derived",
            Self::Emulated => "emulated",
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// One communicator's routes.
///
/// The unsafe methods take checked arguments whose [`route`](Self::route) exists, with null for
/// unused buffers, no empty collective or transfer, and messages to self only as matched pairs in
/// a batch. They come one at a time, each on a stream that is ordered after the last one's, except
/// `transfer` where [`transfers_are_independent`](Self::transfers_are_independent). An error from
/// one ends the communicator, and `self` is then dropped only if its stream has drained.
pub(crate) struct Routes {
    native: Native,
    strict: bool,
}

impl Routes {
    pub(crate) fn new(native: Native, strict: bool) -> Result<Self> {
        Ok(Self { native, strict })
    }

    pub(crate) fn native(&self) -> &Native {
        &self.native
    }

    #[inline]
    pub(crate) fn route(&self, call: Call, dtype: DType, op: Op) -> Result<Route> {
        match Route::of(&self.native.agreed, self.native.world_size, call, dtype, op)? {
            Route::Emulated if self.strict => Err(Error::unsupported(format!(
                "{call} of {dtype} with {op} would be emulated through host memory, which strict mode refuses"
            ))),
            route => Ok(route),
        }
    }

    /// Whether a user's transfers may run beside each other and beside collectives.
    pub(crate) fn transfers_are_independent(&self) -> bool {
        self.native.agreed.has(Feature::IndependentTransfers)
    }

    #[inline]
    pub(crate) unsafe fn collective(&self, call: &Collective, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.native.collective(call, stream) }
    }

    pub(crate) unsafe fn all_to_all_v(&self, call: &AllToAllV<'_>, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.native.all_to_all_v(call, stream) }
    }

    #[inline]
    pub(crate) unsafe fn transfer(&self, call: &Transfer, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.native.transfer(call, stream) }
    }

    pub(crate) unsafe fn batch(&self, transfers: &[Transfer], stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.native.batch(transfers, stream) }
    }

    pub(crate) unsafe fn barrier(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.native.barrier(stream) }
    }
}
