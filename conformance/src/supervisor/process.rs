//! A rank's process as the supervisor sees it: its own child, or one that a proxy holds.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use cclkit_adaptor::backoff::Backoff;
use rustix::event::PollFd;

use crate::protocol::{Order, Reply};

pub(crate) trait Process {
    fn tell(&mut self, order: &Order);

    /// Ready when [`replies`](Self::replies) would not block.
    fn replies_fd(&self) -> PollFd<'_>;

    /// Those that have come. An error means that no more will.
    fn replies(&mut self) -> io::Result<Vec<Reply>>;

    /// Ready when it has printed, unless that comes with its replies.
    fn output_fd(&self) -> Option<PollFd<'_>>;

    /// Reads what it has printed, without blocking.
    fn output(&mut self) -> &mut Tail;

    fn forget_output(&mut self);

    /// How it ended, if it has.
    fn exit_reason(&self) -> Option<String>;

    fn await_exit(&mut self, deadline: Instant) -> Option<String> {
        let backoff = Backoff::sleeping(1, Duration::from_micros(200), Duration::from_millis(10));
        let started = Instant::now();
        while self.exit_reason().is_none() && Instant::now() < deadline {
            self.output();
            backoff.pause(started.elapsed());
        }
        self.exit_reason()
    }

    /// Why [`replies`](Self::replies) has failed.
    fn cause_of_silence(&mut self) -> String {
        let exit_reason = self.await_exit(Instant::now() + Duration::from_secs(5));
        exit_reason
            .unwrap_or_else(|| "closed its connection to the suite's main process".to_owned())
    }

    /// Tells it that there are no more orders.
    fn dismiss(&mut self);

    fn kill(&mut self);

    /// Whether the launcher's signal to end the job has reached its host.
    fn is_interrupted(&self) -> bool {
        false
    }
}

/// The end of what a rank has printed.
#[derive(Default)]
pub(crate) struct Tail(VecDeque<u8>);

impl Tail {
    const BYTES: usize = 4096;
    const LINES: usize = 12;

    pub(crate) fn add(&mut self, bytes: &[u8]) {
        self.0.extend(&bytes[bytes.len().saturating_sub(Self::BYTES)..]);
        self.0.drain(..self.0.len().saturating_sub(Self::BYTES));
    }

    pub(crate) fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.0).into()
    }

    /// Its last lines under a heading, to follow a message; or nothing.
    pub(crate) fn quote(&mut self, rank: usize) -> String {
        let text = String::from_utf8_lossy(self.0.make_contiguous());
        let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        match &lines[lines.len().saturating_sub(Self::LINES)..] {
            [] => String::new(),
            last => format!("\nlast output of rank {rank}:\n  {}", last.join("\n  ")),
        }
    }
}
