//! One rank's process.

use std::collections::VecDeque;
use std::io::{self, PipeReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use crate::protocol::{self, Inbox, Order};

/// How much of a rank's output is kept.
const TAIL_BYTES: usize = 4096;
const TAIL_LINES: usize = 12;

/// A child in a process group of its own, which `Drop` ends whole.
pub(super) struct Process {
    child: Child,
    pub(super) socket: UnixStream,
    pub(super) inbox: Inbox,
    /// Its standard output and error, until they are closed.
    pub(super) output: Option<PipeReader>,
    tail: VecDeque<u8>,
    /// Whether to pass its output on, for a user who asked for logs.
    echoes: bool,
}

impl Process {
    pub(super) fn start(mut command: Command) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let (output, sink) = io::pipe()?;
        rustix::io::ioctl_fionbio(&output, true)?;
        command.env(protocol::RANK_VARIABLE, "1").process_group(0);
        let child =
            command.stdin(OwnedFd::from(theirs)).stdout(sink.try_clone()?).stderr(sink).spawn()?;
        let echoes = std::env::var_os("CCLKIT_LOG").is_some_and(|filter| !filter.is_empty());
        let (inbox, tail) = Default::default();
        Ok(Self { child, socket, inbox, output: Some(output), tail, echoes })
    }

    pub(super) fn tell(&self, order: &Order) {
        // A rank that has died is found when its answer is awaited.
        let _ = protocol::send(&self.socket, order);
    }

    /// Reads what it has printed, up to a pipe's fill, and keeps the end of that.
    pub(super) fn read_output(&mut self) {
        let Some(output) = &mut self.output else { return };
        let mut bytes = vec![0; 64 << 10];
        match output.read(&mut bytes) {
            Ok(0) => self.output = None,
            Ok(length) => {
                if self.echoes {
                    let _ = io::stderr().write_all(&bytes[..length]);
                }
                self.tail.extend(&bytes[length.saturating_sub(TAIL_BYTES)..length]);
                self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
            }
            Err(_) => {}
        }
    }

    pub(super) fn forget_output(&mut self) {
        self.tail.clear();
    }

    /// Its last lines under a heading, to follow a message; or nothing.
    pub(super) fn last_output(&mut self, rank: usize) -> String {
        self.read_output();
        let text = String::from_utf8_lossy(self.tail.make_contiguous());
        let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        match &lines[lines.len().saturating_sub(TAIL_LINES)..] {
            [] => String::new(),
            last => format!("\nlast output of rank {rank}:\n  {}", last.join("\n  ")),
        }
    }

    /// How it ended, if it has. It is not reaped, so that its group's number stays its own.
    pub(super) fn fate(&self) -> Option<String> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = waitid(WaitId::Pid(Pid::from_child(&self.child)), options).ok()??;
        Some(match status.terminating_signal() {
            Some(signal) => {
                let name = signal_hook::low_level::signal_name(signal).unwrap_or("a signal");
                format!("was killed by {name} ({signal})")
            }
            None => format!("exited with status {}", status.exit_status().unwrap_or_default()),
        })
    }

    pub(super) fn await_fate(&mut self, deadline: Instant) -> Option<String> {
        let mut pause = Duration::from_micros(200);
        while self.fate().is_none() && Instant::now() < deadline {
            self.read_output();
            std::thread::sleep(pause);
            pause = (2 * pause).min(Duration::from_millis(10));
        }
        self.fate()
    }

    /// Tells it that there are no more orders.
    pub(super) fn dismiss(&self) {
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    pub(super) fn kill(&mut self) {
        // Either fails only if there is nothing left to end.
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.kill();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        // One that is stuck inside a driver cannot be killed, and must not hold up the run.
        self.await_fate(Instant::now() + Duration::from_secs(10));
        let _ = self.child.try_wait();
    }
}
