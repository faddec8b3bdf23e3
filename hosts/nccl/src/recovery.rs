//! Going on after a failure: revoking a communicator, and shrinking it.

use std::ffi::c_int;
use std::sync::Arc;

use cclkit::{Error, Progress, Result};
use cclkit_bridge::array;

use crate::comm::{COMMS, Comm, natural};
use crate::config::{RawConfig, Settings};
use crate::init::submit;
use crate::task::Task;

const SHRINK_ABORT: c_int = 1;

/// `None` leaves it to the ranks to find out who is lost, which NCCL cannot do.
///
/// # Safety
/// `list` is null, or holds `count` ranks.
unsafe fn excluded(list: *const c_int, count: c_int, aborts: bool) -> Result<Option<Vec<usize>>> {
    match natural(count, "excludeRanksCount")? {
        0 if aborts => Ok(None),
        0 => Err(Error::invalid_argument("ncclCommShrink has nothing to do: no rank is excluded")
            .with_help(
                "list the ranks, or pass NCCL_SHRINK_ABORT to leave out those that are lost",
            )),
        count => {
            // SAFETY: the caller's promise.
            let ranks = unsafe { array(list, count, "excludeRanksList") }?;
            ranks.iter().map(|&rank| natural(rank, "the excluded rank").map(Some)).collect()
        }
    }
}

exports!(
    fn ncclCommRevoke(comm: usize, flags: c_int) -> Result<()> {
        if comm == 0 {
            return Ok(());
        }
        if flags != 0 {
            let text = format!("revokeFlags is {flags}, not NCCL_REVOKE_DEFAULT");
            return Err(Error::invalid_argument(text));
        }
        COMMS.get(comm)?.revoke()
    }

    fn ncclCommShrink(
        parent: usize,
        list: *const c_int,
        count: c_int,
        child: Option<&mut usize>,
        config: *const RawConfig,
        flags: c_int,
    ) -> Result<Progress> {
        submit(child, || {
            let member = Arc::clone(&COMMS.get(parent)?.ready()?.member);
            let aborts = flags & SHRINK_ABORT != 0;
            // SAFETY: the caller's promise.
            let (excluded, mut settings) = unsafe {
                (
                    excluded(list, count, aborts)?,
                    Settings::read(config, member.comm().config().clone())?,
                )
            };
            if let Some(ranks) = &excluded {
                member.comm().check_excluded(ranks)?;
            }
            let (comm, device) = (Comm::new(&mut settings.config), member.comm().device().clone());
            let (handle, blocking) = (COMMS.insert(Arc::clone(&comm)), settings.blocking);
            let join = Box::new(move || {
                if aborts {
                    member.comm().abort()?;
                }
                member.shrink(excluded.as_deref(), &settings.config).map(Some)
            });
            Ok((Task { comm, device, queue: parent, blocking, join }, handle))
        })
    }
);
