//! An MPI communicator over any of the job's processes, in any order.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ops::Range;

use cclkit_adaptor::{Cancel, Error, Init, Options, Result, tracing};
use cclkit_mpi_runtime::sys::Handle;
use cclkit_mpi_runtime::{Mpi, Work, call};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::parent::{Claim, Standing};

/// The option for the most bytes that one MPI call is given.
pub(crate) const MAX_BYTES: &str = "max_bytes";
/// MPI counts in `int`s, and some releases work out offsets in them too.
const MOST_BYTES: usize = 1 << 30;
/// One element of any dtype.
const FEWEST_BYTES: usize = 8;
/// Every MPI has this many tags.
const TAGS: u32 = 32768;

pub(crate) struct Comm {
    pub(crate) mpi: &'static Mpi,
    pub(crate) raw: Handle,
    pub(crate) rank: usize,
    pub(crate) ranks: usize,
    pub(crate) max_bytes: usize,
    /// For reductions. It only grows, and the host never drops a failed communicator of ours.
    pub(crate) scratch: Mutex<Vec<u64>>,
    cancel: Cancel,
}

/// What each rank tells the others.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Member {
    #[serde(with = "postcard::fixint::le")]
    process: c_int,
    #[serde(with = "postcard::fixint::le")]
    processes: c_int,
    #[serde(with = "postcard::fixint::le")]
    max_bytes: u32,
    /// Rank 0's tells this communicator from others that are made at the same time.
    #[serde(with = "postcard::fixint::le")]
    tag: u32,
    standing: Standing,
}

pub(crate) fn max_bytes(options: &Options) -> Result<usize> {
    match options.value(MAX_BYTES)?.unwrap_or(MOST_BYTES) {
        bytes @ FEWEST_BYTES..=MOST_BYTES => Ok(bytes),
        bytes => Err(Error::invalid_argument(format!(
            "option {MAX_BYTES}={bytes} must be from {FEWEST_BYTES} to {MOST_BYTES}"
        ))),
    }
}

/// Each rank's number in `MPI_COMM_WORLD`.
fn processes(members: &[Member]) -> Result<Vec<c_int>> {
    let mut ranks = BTreeMap::new();
    for (rank, member) in members.iter().enumerate() {
        let clash = match ranks.insert(member.process, rank) {
            Some(other) => {
                format!("ranks {other} and {rank} are both MPI's process {}", member.process)
            }
            None if member.processes != members[0].processes => {
                format!("ranks 0 and {rank} are in different MPI jobs")
            }
            None => continue,
        };
        return Err(Error::invalid_argument(clash)
            .with_help("give each rank a process of its own, all started by one mpirun"));
    }
    Ok(members.iter().map(|member| member.process).collect())
}

/// `0..count` in runs of `step`.
pub(crate) fn pieces(count: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(step).map(move |start| start..count.min(start + step))
}

impl Comm {
    pub(crate) fn join(mpi: &'static Mpi, init: &Init<'_>) -> Result<Self> {
        let (work, claim) = (mpi.begin()?, Claim::new());
        let own = Member {
            process: mpi.rank,
            processes: mpi.size,
            max_bytes: max_bytes(init.options)? as u32,
            tag: getrandom::u32()
                .map_err(|cause| Error::system("generating a random tag", cause))?
                % TAGS,
            standing: claim.0,
        };
        // MPI's own wait below cannot be ended, so all ranks meet here first.
        let members = init.bootstrap.all_gather(&postcard::to_stdvec(&own).expect("plain data"))?;
        let members = members.iter().map(|bytes| postcard::from_bytes(bytes));
        let members: Vec<Member> = members.collect::<Result<_, _>>().map_err(|cause| {
            Error::system("reading another rank's position in MPI_COMM_WORLD", cause)
        })?;
        let (processes, tag) = (processes(&members)?, members[0].tag as c_int);
        let max_bytes =
            members.iter().fold(own.max_bytes, |most, member| most.min(member.max_bytes));

        let standings: Vec<_> = members.iter().map(|member| member.standing).collect();
        let parent = claim.parent(mpi, &work, &standings)?;
        let errors_return = mpi.constants().MPI_ERRORS_RETURN;
        let (mut everyone, mut group, mut raw) = (0, 0, 0);
        // SAFETY: the processes are distinct members of the world, and each handle is MPI's.
        unsafe {
            call!(work, MPI_Comm_group(parent, &mut everyone))?;
            call!(
                work,
                MPI_Group_incl(everyone, processes.len() as c_int, processes.as_ptr(), &mut group)
            )?;
            call!(work, MPI_Comm_create_group(parent, group, tag, &mut raw))?;
            call!(work, MPI_Comm_set_errhandler(raw, errors_return))?;
            call!(work, MPI_Group_free(&mut group))?;
            call!(work, MPI_Group_free(&mut everyone))?;
        }
        Ok(Self {
            mpi,
            raw,
            rank: init.rank,
            ranks: init.world_size,
            max_bytes: max_bytes as usize,
            scratch: Mutex::default(),
            cancel: init.cancel,
        })
    }

    pub(crate) fn wait(&self, work: &mut Work) -> Result<()> {
        work.wait(|| self.cancel.check())
    }

    pub(crate) fn byte(&self) -> Handle {
        self.mpi.constants().MPI_BYTE
    }

    pub(crate) fn in_place(&self) -> *mut c_void {
        self.mpi.constants().MPI_IN_PLACE as *mut c_void
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        // SAFETY: no call is under way on it, and it is not used again.
        let free = |work: Work| unsafe { call!(work, MPI_Comm_free(&mut self.raw)) };
        if let Err(error) = self.mpi.begin().and_then(free) {
            tracing::debug!("leaking an MPI communicator: {error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_ranks_in_one_process_or_in_two_jobs_are_named() {
        let member = |(process, processes)| Member {
            process,
            processes,
            max_bytes: 8,
            tag: 0,
            standing: Standing::Busy,
        };
        assert_eq!(processes(&[(3, 4), (1, 4)].map(member)).unwrap(), [3, 1]);
        for (members, words) in [
            ([(3, 4), (1, 4), (3, 4)], "ranks 0 and 2 are both MPI's process 3"),
            ([(0, 4), (1, 2), (2, 4)], "ranks 0 and 1 are in different MPI jobs"),
        ] {
            assert_eq!(processes(&members.map(member)).unwrap_err().message(), words);
        }
    }
}
