//! Waits with a time limit, on libraries that offer none.

use std::thread;
use std::time::{Duration, Instant};

use cclkit_adaptor::{Progress, Result};

/// Short work is seen at once; a sleep could overshoot it many times over.
const EAGER: Duration = Duration::from_micros(200);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// Repeats `query` until it is done or `limit` has passed. A zero limit asks once.
pub fn poll(limit: Duration, mut query: impl FnMut() -> Result<Progress>) -> Result<Progress> {
    let mut started = None;
    while query()? == Progress::Pending {
        let waited = started.get_or_insert_with(Instant::now).elapsed();
        if waited >= limit {
            return Ok(Progress::Pending);
        } else if waited < EAGER {
            thread::yield_now();
        } else {
            thread::sleep((waited / 16).min(LONGEST_SLEEP));
        }
    }
    Ok(Progress::Done)
}
