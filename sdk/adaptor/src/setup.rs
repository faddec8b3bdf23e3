//! What passes between host and adaptor before the first collective.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use crate::{Error, ErrorKind, Options, Result};

/// The arguments of [`Adaptor::open`](crate::Adaptor::open).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Open {
    /// The number of the device, among those that this process can see. It can differ from the
    /// rank.
    pub index: usize,
    /// The user's options. Their keys are among [`Adaptor::OPTIONS`](crate::Adaptor::OPTIONS).
    pub options: Options,
    /// The caller's rank in its job, if the host knows it. Only an adaptor that gives different
    /// ranks different kinds of device needs it.
    pub job_rank: Option<usize>,
}

impl Open {
    /// Device `index`, with no options.
    pub fn new(index: usize) -> Self {
        Self { index, ..Self::default() }
    }
}

/// The arguments of [`Adaptor::init`](crate::Adaptor::init).
#[non_exhaustive]
pub struct Init<'a> {
    /// This rank.
    pub rank: usize,
    /// The number of ranks.
    pub world_size: usize,
    /// The communicator's name, for logs.
    pub name: &'a str,
    /// The user's options.
    pub options: &'a Options,
    /// How long the host waits before it sets `cancel`. The library's own time-outs must be at
    /// least as long.
    pub timeout: Duration,
    /// A flag that the host sets after a time-out, the death of a peer or an abort, and never
    /// clears. Keep it with the communicator, and check it in every wait.
    pub cancel: Cancel,
    /// Carries the vendor's unique id, or any other bytes, between the ranks. It is valid only
    /// during `init`.
    pub bootstrap: &'a dyn Bootstrap,
}

/// Exchanges bytes between the ranks during `init`. Every rank must make the same calls in the same
/// order.
pub trait Bootstrap {
    /// Gives every rank the bytes of all ranks, in rank order.
    ///
    /// In Rust, their lengths may differ.
    fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// Overwrites the bytes with those of `root`. The length must be the same on every rank.
    fn broadcast(&self, root: usize, bytes: &mut [u8]) -> Result<()>;
}

/// A flag that the host raises, for good, on a time-out, a dead peer or an abort.
#[derive(Clone, Copy, Debug)]
pub struct Cancel(&'static AtomicU32);

impl Cancel {
    /// A view of `flag`, which counts as raised when it is not zero. No part of the stable API.
    #[doc(hidden)]
    pub const fn new(flag: &'static AtomicU32) -> Self {
        Self(flag)
    }

    /// Whether the flag is raised.
    #[inline]
    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Acquire) != 0
    }

    /// An [`ErrorKind::Cancelled`] once the flag is raised. The host replaces it with the cause.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.is_raised() {
            return Err(Error::new(
                ErrorKind::Cancelled,
                "the communicator was cancelled, because it failed or was aborted",
            ));
        }
        Ok(())
    }
}

/// The vendor's library, as [`Adaptor::probe`](crate::Adaptor::probe) found it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Library {
    /// The file that was loaded.
    pub path: Option<PathBuf>,
    /// The version that it reports.
    pub version: Option<String>,
    /// It only imitates the vendor's library. Reports and recordings say so.
    pub stand_in: bool,
    /// Anything else that reports should state, by name: a driver's or a firmware's version.
    pub facts: Vec<(String, String)>,
}

/// What a rank's process needs in its environment before it starts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RankEnvironment {
    /// Names and values. A variable that the user has set is left alone.
    pub variables: Vec<(String, String)>,
    /// What the user should know about them.
    pub note: Option<String>,
}
