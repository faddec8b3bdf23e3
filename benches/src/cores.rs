//! Which cores each rank is bound to.

use std::collections::BTreeMap;

use rustix::thread::{CpuSet, sched_getaffinity};

/// The CPU numbers of each rank, or none if there are more ranks than hardware threads.
pub(crate) fn share_among(ranks: usize) -> Vec<Vec<usize>> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    let mut cores = BTreeMap::<_, Vec<_>>::new();
    for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)) {
        let first_of = |list: &str| {
            let text = std::fs::read_to_string(format!(
                "/sys/devices/system/cpu/cpu{cpu}/topology/{list}"
            ));
            text.ok()?.trim().split([',', '-']).next()?.parse::<usize>().ok()
        };
        let core = first_of("thread_siblings_list").unwrap_or(cpu);
        cores.entry((first_of("physical_package_id"), core)).or_default().push(cpu);
    }
    shares(&Vec::from_iter(cores.into_values()), ranks)
}

/// `cores` has the hardware threads of each core, socket by socket. Every rank gets equally many
/// neighbouring cores, and ranks share a core only if they must.
fn shares(cores: &[Vec<usize>], ranks: usize) -> Vec<Vec<usize>> {
    if let each @ 1.. = cores.len() / ranks {
        return cores.chunks(each).take(ranks).map(<[_]>::concat).collect();
    }
    let nth_of_each = |nth| cores.iter().filter_map(move |threads| threads.get(nth));
    let most = cores.iter().map(Vec::len).max().unwrap_or(0);
    let threads = Vec::from_iter((0..most).flat_map(nth_of_each).map(|&cpu| vec![cpu]));
    threads.get(..ranks).unwrap_or_default().to_vec()
}

#[test]
fn each_rank_gets_its_share_of_whole_cores() {
    let cores = [0, 1, 2, 3].map(|core| vec![core, core + 4]);
    assert_eq!(shares(&cores, 1), [[0, 4, 1, 5, 2, 6, 3, 7]]);
    assert_eq!(shares(&cores, 2), [[0, 4, 1, 5], [2, 6, 3, 7]]);
    assert_eq!(shares(&cores, 3), [[0, 4], [1, 5], [2, 6]]);
    assert_eq!(shares(&cores, 5), [[0], [1], [2], [3], [4]]);
    assert!(shares(&cores, 9).is_empty());
}
