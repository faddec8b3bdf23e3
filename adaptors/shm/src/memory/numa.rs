//! Puts a rank's shared memory on its own NUMA node. Linux would put each page beside whoever
//! touches it first, which may be a peer.

use std::ffi::{c_int, c_ulong};
use std::io;
use std::ptr::null;
use std::sync::LazyLock;

use cclkit_adaptor::tracing;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::Mapping;

const MPOL_DEFAULT: c_int = 0;
const MPOL_PREFERRED: c_int = 1;

/// A bit for each node that Linux can have.
type Nodes = [c_ulong; 1024 / c_ulong::BITS as usize];

/// Each node's number, and its cores.
static NODES: LazyLock<Vec<(usize, CpuSet)>> = LazyLock::new(|| {
    let numbered = |folder: &str, prefix: &str| -> Vec<usize> {
        let entries = std::fs::read_dir(format!("/sys/devices/system/node/{folder}"));
        let names = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| name.to_str()?.strip_prefix(prefix)?.parse().ok()).collect()
    };
    let with_cores = |node| {
        let (mut cores, numbers) = (CpuSet::new(), numbered(&format!("node{node}"), "cpu"));
        numbers.into_iter().filter(|&core| core < CpuSet::MAX_CPU).for_each(|core| cores.set(core));
        (node, cores)
    };
    numbered("", "node").into_iter().map(with_cores).collect()
});

/// Pages of the file that are touched from now on come from this thread's node, while that has room.
///
/// A thread that may run on several nodes has none, and one with a policy, as from `numactl`,
/// keeps that. Containers often forbid policies, which costs only speed.
pub(crate) fn prefer_own_node(mapping: &Mapping) {
    let Some(node) = own_node() else { return };
    let apply = || match policy(None)? {
        (MPOL_DEFAULT, _) => prefer(mapping, node),
        _ => Ok(()),
    };
    if let Err(cause) = apply() {
        tracing::debug!("cannot place {} bytes on NUMA node {node}: {cause}", mapping.bytes());
    }
}

fn own_node() -> Option<usize> {
    node_with_all(&sched_getaffinity(None).ok()?, &NODES)
}

fn node_with_all(allowed: &CpuSet, nodes: &[(usize, CpuSet)]) -> Option<usize> {
    let has_all = |cores: &CpuSet| {
        (0..CpuSet::MAX_CPU).all(|core| cores.is_set(core) || !allowed.is_set(core))
    };
    nodes.iter().find(|(_, cores)| has_all(cores)).map(|&(node, _)| node)
}

/// The policy of the memory at `address`, or else this thread's.
fn policy(address: Option<*const u8>) -> io::Result<(c_int, Nodes)> {
    const MPOL_F_ADDR: c_ulong = 2;
    let (mut mode, mut nodes) = (MPOL_DEFAULT, Nodes::default());
    let (address, flags) = address.map_or((null(), 0), |address| (address, MPOL_F_ADDR));
    let bits = 8 * size_of::<Nodes>();
    // SAFETY: it writes one number, and at most `bits` bits.
    let status = unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &raw mut mode, &raw mut nodes, bits, address, flags)
    };
    if status == 0 { Ok((mode, nodes)) } else { Err(io::Error::last_os_error()) }
}

fn prefer(mapping: &Mapping, node: usize) -> io::Result<()> {
    let (nodes, bits) = (only(node), 8 * size_of::<Nodes>());
    let (start, bytes, mode) = (mapping.start(), mapping.bytes(), MPOL_PREFERRED as c_ulong);
    // SAFETY: it reads at most `bits` bits, and changes no byte of the mapping.
    let status = unsafe {
        libc::syscall(libc::SYS_mbind, start, bytes, mode, &raw const nodes, bits, 0_usize)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn only(node: usize) -> Nodes {
    let bits = c_ulong::BITS as usize;
    std::array::from_fn(|word| c_ulong::from(word == node / bits) << (node % bits))
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;
    use crate::memory::{create_file, grow_file};

    fn set_of(cores: &[usize]) -> CpuSet {
        let mut set = CpuSet::new();
        cores.iter().for_each(|&core| set.set(core));
        set
    }

    #[test]
    fn a_rank_has_a_node_only_if_all_its_cores_are_there() {
        let nodes = [(0, set_of(&[0, 1, 4])), (2, set_of(&[2, 3, 700]))];
        let found = [&[1, 4][..], &[700], &[1, 2]].map(|own| node_with_all(&set_of(own), &nodes));
        assert_eq!(found, [Some(0), Some(2), None]);
    }

    #[test]
    fn the_choice_holds_for_a_peers_mapping_of_the_same_pages() {
        rustix::thread::sched_setaffinity(None, &set_of(&[rustix::thread::sched_getcpu()]))
            .unwrap();
        let (file, page) = (create_file("test").unwrap(), rustix::param::page_size());
        grow_file(&file, 2 * page).unwrap();
        prefer_own_node(&Mapping::new(file.as_fd(), page, page).unwrap());

        let peers = Mapping::new(file.as_fd(), 0, 2 * page).unwrap();
        let seen = [0, page].map(|at| policy(Some(peers.start().wrapping_add(at))).ok());
        let unset = policy(None).ok().map(|_| (MPOL_DEFAULT, Nodes::default()));
        let node = own_node().filter(|_| matches!(policy(None), Ok((MPOL_DEFAULT, _))));
        assert_eq!(seen, [unset, node.map(|node| (MPOL_PREFERRED, only(node))).or(unset)]);
    }
}
