//! Asking the adaptor whether a stream's work has ended, whatever errors it reports on the way.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cclkit_rendezvous::health::{Health, SLICE};

use crate::driver::StreamHandle;
use crate::{Device, Progress};

/// A stream may report each failed call once, or go on reporting the first for ever.
const MOST_ERRORS: usize = 16;

pub(super) fn is_unused(
    device: &Device,
    handle: &StreamHandle,
    users: &[(Arc<Health>, u64)],
) -> bool {
    !device.handle().is_inherited()
        && users.iter().all(|(health, _)| health.failure().is_none() || health.is_released())
        && ends_by(device, handle, Instant::now())
}

pub(super) fn ends_by(device: &Device, handle: &StreamHandle, deadline: Instant) -> bool {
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
