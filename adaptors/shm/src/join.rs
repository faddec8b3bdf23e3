//! Init: the ranks check that they can share memory, and hand each other their files.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use cclkit_adaptor::cgroup::{self, Cgroups, Quota};
use cclkit_adaptor::{Bootstrap, Cancel, Error, Result, tracing};
use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

use crate::comm::Comm;
use crate::fd_passing::Socket;
use crate::memory::{self, Heap, PeerHeap, file_id};
use crate::segment::Segment;
use crate::shared::Shared;
use crate::tuning::{MAX_WORLD_SIZE, PROTOCOL};
use crate::wait::Waiter;

/// How many more messages a rank may have sent than received. The kernel limits the descriptors
/// that are on their way.
const SEND_AHEAD: usize = 4;

/// What a rank tells the others through the bootstrap.
#[derive(Serialize, Deserialize)]
struct PeerInfo {
    /// First, so that every version can read it.
    protocol: u32,
    place: Place,
    cores: Vec<usize>,
    quotas: Vec<Quota>,
    socket: Vec<u8>,
    heap: (u64, u64),
    /// Rank 0 makes the segment.
    segment: Option<(u64, u64)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Place {
    host_name: String,
    boot_id: Option<Vec<u8>>,
    network: Option<(u64, u64)>,
}

pub(crate) fn join(
    rank: usize,
    ranks: usize,
    cancel: Cancel,
    bootstrap: &dyn Bootstrap,
) -> Result<Comm> {
    if ranks > MAX_WORLD_SIZE as usize {
        return Err(Error::unsupported(format!(
            "the adaptor shm supports at most {MAX_WORLD_SIZE} ranks, not {ranks}"
        )));
    }
    let (heap, socket) = (memory::own_heap()?, Socket::bind()?);
    let segment = (rank == 0).then(|| Segment::create(ranks)).transpose()?;
    let info = PeerInfo {
        protocol: PROTOCOL,
        place: Place::here(),
        cores: allowed_cores(),
        quotas: Cgroups::of_this_process().cpu_quotas(),
        socket: socket.name.clone(),
        heap: file_id(heap.file())?,
        segment: segment.as_ref().map(file_id).transpose()?,
    };
    let info = postcard::to_stdvec(&info).expect("it is plain data");
    let infos = bootstrap.all_gather(&info)?;
    let infos = infos.iter().enumerate().map(read_info).collect::<Result<Vec<_>>>()?;
    for (rank, info) in infos.iter().enumerate() {
        info.place.check_beside_rank_zero(rank, &infos[0].place)?;
    }

    let (segment, heaps) = exchange_files(rank, cancel, &infos, &socket, heap, segment)?;
    let cores = infos.iter().flat_map(|info| &info.cores).collect::<BTreeSet<_>>().len();
    let quotas = infos.iter().flat_map(|info| &info.quotas);
    let over_quota =
        infos[rank].quotas.iter().any(|own| cgroup::is_exceeded(own, quotas.clone(), cores));
    tracing::debug!(rank, ranks, cores, over_quota, "joined over shared memory");
    let waiter = Waiter::new(cancel, ranks > cores, over_quota);
    Ok(Comm::new(Shared { rank, ranks, segment, heap, heaps, waiter }))
}

fn read_info((rank, bytes): (usize, &Vec<u8>)) -> Result<PeerInfo> {
    let info = postcard::from_bytes::<PeerInfo>(bytes).ok();
    info.filter(|info| info.protocol == PROTOCOL).ok_or_else(|| {
        Error::unsupported(format!("rank {rank} runs another version of shm"))
            .with_help("give every rank the same build of the adaptor")
    })
}

/// Every rank sends its files to every rank, itself too.
fn exchange_files(
    rank: usize,
    cancel: Cancel,
    infos: &[PeerInfo],
    socket: &Socket,
    heap: &Heap,
    segment: Option<OwnedFd>,
) -> Result<(Segment, Vec<Arc<PeerHeap>>)> {
    let ranks = infos.len();
    let ours: Vec<_> = segment.iter().map(AsFd::as_fd).chain([heap.file()]).collect();
    let (mut sent, mut mapped, mut heaps) = (0, None, vec![None; ranks]);
    loop {
        cancel.check()?;
        let received = heaps.iter().flatten().count();
        while sent < ranks.min(received + SEND_AHEAD) {
            let peer = (rank + sent) % ranks;
            match socket.try_send(&infos[peer].socket, &ours) {
                Ok(true) => sent += 1,
                Ok(false) => break,
                Err(cause) => {
                    return Err(Error::system(format!("sharing memory with rank {peer}"), cause));
                }
            }
        }
        if (sent, received) == (ranks, ranks)
            && let Some(segment) = mapped
        {
            return Ok((segment, heaps.into_iter().flatten().collect()));
        }
        // Only a file that a rank has named is taken. Threads of one process name the same heap.
        for file in socket.receive()? {
            let id = file_id(&file)?;
            if infos[0].segment == Some(id) {
                mapped = Some(Segment::map(file.as_fd(), rank, ranks)?);
            } else if let Some(owner) =
                (0..ranks).find(|&r| infos[r].heap == id && heaps[r].is_none())
            {
                heaps[owner] = Some(PeerHeap::of(file)?);
            }
        }
    }
}

/// None, if the machine has too many to list.
fn allowed_cores() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect()
}

impl Place {
    fn here() -> Self {
        let network = std::fs::File::open("/proc/thread-self/ns/net").ok();
        Self {
            host_name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            boot_id: std::fs::read("/proc/sys/kernel/random/boot_id").ok(),
            network: network.and_then(|file| file_id(file).ok()),
        }
    }

    fn check_beside_rank_zero(&self, rank: usize, zero: &Self) -> Result<()> {
        fn differ<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
            a.is_some() && b.is_some() && a != b
        }
        let places = if differ(&self.boot_id, &zero.boot_id) {
            "on different machines"
        } else if differ(&self.network, &zero.network) {
            "on different machines, or in different network namespaces"
        } else {
            return Ok(());
        };
        Err(Error::unsupported(format!(
            "shm connects only the ranks of one machine, but rank 0 ({:?}) \
             and rank {rank} ({:?}) are {places}",
            zero.host_name, self.host_name
        ))
        .with_help(
            "start all ranks on one machine and in one container, or connect \
             the machines with the adaptor `mixed`",
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_on_different_machines_are_refused_by_name() {
        let here = Place { boot_id: Some(vec![1]), network: Some((4, 1)), ..Place::here() };
        let renamed = Place { host_name: "far".into(), ..here.clone() };
        renamed.check_beside_rank_zero(3, &here).unwrap();
        for far in [
            Place { boot_id: Some(vec![2]), ..renamed.clone() },
            Place { network: Some((4, 2)), ..renamed },
        ] {
            let error = far.check_beside_rank_zero(3, &here).unwrap_err().to_string();
            assert!(error.contains("rank 3 (\"far\") are on different machines"), "{error}");
        }
    }
}
