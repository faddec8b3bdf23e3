//! Keeps UCC moving between calls.
//!
//! A peer may wait for a fragment that UCX has yet to send, or for its answer to a connection that
//! opens or closes. UCX sends those only when it is called.

use std::sync::{Arc, Weak};
use std::time::Duration;

use cclkit_adaptor::{Error, Result, thread_builder};
use parking_lot::Mutex;

use crate::shared_team::SharedTeam;
use crate::team::Team;

const PERIOD: Duration = Duration::from_millis(10);

/// The teams that the thread serves, or `None` until it has started.
static TEAMS: Mutex<Option<Vec<Weak<SharedTeam>>>> = Mutex::new(None);

/// Serves `team` for as long as it lives.
pub(crate) fn serve(team: &Arc<SharedTeam>) -> Result<()> {
    let mut teams = TEAMS.lock();
    if teams.is_none() {
        let thread = thread_builder("cclkit-ucc-poll").spawn(poll);
        thread.map_err(|cause| Error::system("starting a thread for UCC's progress", cause))?;
        // SAFETY: it takes any function.
        unsafe { libc::atexit(stop) };
    }
    teams.get_or_insert_default().push(Arc::downgrade(team));
    Ok(())
}

/// UCX cleans up when the process exits, and must not be called meanwhile.
extern "C" fn stop() {
    // In a forked child, the lock may be held by a thread that is not there.
    if let Some(Some(teams)) = TEAMS.try_lock_for(10 * PERIOD).as_deref_mut() {
        teams.clear();
    }
}

fn poll() {
    loop {
        std::thread::sleep(PERIOD);
        // A team that fails keeps its error for its next call.
        TEAMS
            .lock()
            .get_or_insert_default()
            .retain(|team| team.upgrade().is_some_and(|team| team.with(Team::progress).is_ok()));
    }
}
