//! Waits with a time limit, on libraries that offer none.

use std::cell::Cell;
use std::thread;
use std::time::{Duration, Instant};

use cclkit_adaptor::{Progress, Result};

/// What takes less than giving up the core is waited for on it.
const SPIN: Duration = Duration::from_micros(2);
/// Short work is seen at once; a sleep could overshoot it many times over.
const EAGER: Duration = Duration::from_micros(200);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);
/// On busy cores a yield gives away a whole time slice, while a sleeper is woken on time. After
/// such a yield, a thread makes none for this long.
const SHUN_YIELD_FOR: Duration = Duration::from_millis(100);

thread_local! {
    static LAST_SLOW_YIELD: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Repeats `query` until it is done or `limit` has passed. A zero limit asks once.
pub fn poll(limit: Duration, mut query: impl FnMut() -> Result<Progress>) -> Result<Progress> {
    let mut started = None;
    while query()? == Progress::Pending {
        let now = Instant::now();
        let waited = now - *started.get_or_insert(now);
        if waited >= limit {
            return Ok(Progress::Pending);
        } else if waited < SPIN {
            std::hint::spin_loop();
        } else if waited < EAGER && LAST_SLOW_YIELD.get().is_none_or(|at| now - at > SHUN_YIELD_FOR)
        {
            thread::yield_now();
            if now.elapsed() > LONGEST_SLEEP {
                LAST_SLOW_YIELD.set(Some(Instant::now()));
            }
        } else {
            thread::sleep((waited / 16).min(LONGEST_SLEEP));
        }
    }
    Ok(Progress::Done)
}
