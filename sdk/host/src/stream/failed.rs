//! Finding out that failed work has ended, so that what it used can be released.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cclkit_rendezvous::health::{Health, SLICE};

use super::Stream;
use crate::driver::StreamHandle;
use crate::{Device, Progress, deferred};

/// A stream may report each failed call once, or go on reporting the first for ever.
const MOST_ERRORS: usize = 16;

impl Stream {
    /// For the bridges: drops `held` once the failed work on this stream has ended, and the
    /// communicators that failed have been released.
    ///
    /// # Safety
    /// If the stream is adopted, its owner never destroys it.
    #[doc(hidden)]
    #[cold]
    pub unsafe fn release_after_work(&self, held: impl Send + 'static) {
        deferred::release_when((held, self.clone()), |(_, stream)| stream.is_unused());
    }

    /// For an adaptor that is built from communicators: once a wait has given an error, whether the
    /// work has ended by now.
    #[doc(hidden)]
    pub fn progress_after_failure(&self) -> Option<Progress> {
        self.check().err()?;
        Some(if self.ends_by(Instant::now()) { Progress::Done } else { Progress::Pending })
    }

    /// Whether nothing on it can touch memory any more.
    pub(crate) fn is_unused(&self) -> bool {
        is_unused(self.device(), self.handle(), &self.users().unsettled())
    }

    /// Whether the adaptor finds it empty by `deadline`, whatever errors it reports before that.
    pub(crate) fn ends_by(&self, deadline: Instant) -> bool {
        ends_by(self.device(), self.handle(), deadline)
    }
}

pub(super) fn is_unused(
    device: &Device,
    handle: &StreamHandle,
    users: &[(Arc<Health>, u64)],
) -> bool {
    !device.handle().is_inherited()
        && users.iter().all(|(health, _)| health.failure().is_none() || health.is_released())
        && ends_by(device, handle, Instant::now())
}

fn ends_by(device: &Device, handle: &StreamHandle, deadline: Instant) -> bool {
    // Asking would break the capture.
    if device.capabilities().detects_capture() && matches!(handle.is_capturing(), Ok(true)) {
        return false;
    }
    let mut errors = 0;
    while errors < MOST_ERRORS {
        let left = deadline.saturating_duration_since(Instant::now());
        match handle.sync(left.min(SLICE)) {
            Ok(Progress::Done) => return true,
            Ok(Progress::Pending) if left.is_zero() => break,
            Ok(Progress::Pending) => std::thread::sleep(Duration::from_millis(1)),
            Err(_) => errors += 1,
        }
    }
    false
}
