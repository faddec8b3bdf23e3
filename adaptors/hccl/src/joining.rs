//! An NPU joins one communicator at a time, so ranks that join several must pick the same first.
//!
//! Each init has a ticket that all its ranks share, and goes ahead only once it holds the lock of
//! every rank's NPU. It holds none while it waits, and the oldest ticket wins, so one always does.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use cclkit_adaptor::backoff::Backoff;
use cclkit_adaptor::{Error, Init, Result};

const BACKOFF: Backoff = Backoff::sleeping(1, Duration::from_millis(1), Duration::from_millis(100));

const WAIT: u8 = 0;
const READY: u8 = 1;
const SHARED_NPU: u8 = 2;

struct Queue {
    /// The NPU and the ticket of each init in this process.
    inits: BTreeSet<(usize, u128)>,
    /// Those that hold their NPU's lock.
    holders: BTreeSet<(usize, u128)>,
}

fn queue() -> MutexGuard<'static, Queue> {
    static QUEUE: Mutex<Queue> =
        Mutex::new(Queue { inits: BTreeSet::new(), holders: BTreeSet::new() });
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An init's place in its NPU's queue.
pub(crate) struct InitLock((usize, u128));

impl InitLock {
    /// Reholders on all ranks together, so none is late for HCCL's own init.
    pub(crate) fn take(npu: usize, init: &Init<'_>) -> Result<Self> {
        let mut ticket = new_ticket().to_le_bytes();
        init.bootstrap.broadcast(0, &mut ticket)?;
        let place = (npu, u128::from_le_bytes(ticket));
        let is_alone = queue().inits.insert(place);
        let (lock, started) = (Self(place), Instant::now());
        loop {
            let own = if is_alone { lock.try_take() } else { SHARED_NPU };
            let all = init.bootstrap.all_gather(&[own])?.concat();
            if let Some(rank) = all.iter().position(|&answer| answer == SHARED_NPU) {
                return Err(Error::unsupported(format!(
                    "rank {rank} shares its NPU with another rank"
                ))
                .with_help("give each rank an NPU of its own"));
            } else if !all.contains(&WAIT) {
                return Ok(lock);
            }
            queue().holders.remove(&place);
            init.cancel.check()?;
            BACKOFF.pause(started.elapsed());
        }
    }

    fn try_take(&self) -> u8 {
        let (mut queue, (npu, _)) = (queue(), self.0);
        let on_npu = (npu, 0)..=(npu, u128::MAX);
        let is_oldest = queue.inits.range(on_npu.clone()).next() == Some(&self.0);
        if !is_oldest || queue.holders.range(on_npu).next().is_some() {
            return WAIT;
        }
        queue.holders.insert(self.0);
        READY
    }
}

impl Drop for InitLock {
    fn drop(&mut self) {
        let mut queue = queue();
        queue.inits.remove(&self.0);
        queue.holders.remove(&self.0);
    }
}

fn new_ticket() -> u128 {
    static MADE: AtomicU32 = AtomicU32::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    now << 64
        | u128::from(std::process::id()) << 32
        | u128::from(MADE.fetch_add(1, Ordering::Relaxed))
}
