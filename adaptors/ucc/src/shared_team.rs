//! A team that several threads take turns on.

use cclkit_adaptor::{Error, Result};
use parking_lot::Mutex;

use crate::team::Team;

/// A team, or why it is no longer used.
pub(crate) struct SharedTeam(Mutex<Result<Team>>);

impl SharedTeam {
    pub(crate) fn new(team: Team) -> Self {
        Self(Mutex::new(Ok(team)))
    }

    /// The team, for closing, unless it has failed.
    pub(crate) fn take(&self) -> Option<Team> {
        let closed = Err(Error::invalid_argument("the communicator is closed"));
        std::mem::replace(&mut *self.0.lock(), closed).ok()
    }

    /// UCC cannot take a request back. So after an error the team is leaked and never called
    /// again, which keeps UCC from working on the buffers of a call that has returned.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut Team) -> Result<T>) -> Result<T> {
        let mut team = self.0.lock();
        work(team.as_mut().map_err(|error| error.clone())?).inspect_err(|error| {
            std::mem::forget(std::mem::replace(&mut *team, Err(error.clone())))
        })
    }
}
