//! Which ranks of a communicator form an island.

use std::collections::BTreeMap;
use std::fs;

use cclkit::{Capabilities, Feature};

/// What the ranks of one island have in common: their entry of `islands`, and their host unless
/// the adaptor reaches beyond it.
pub(crate) fn kind(entry: usize, adaptor: &str, can: &Capabilities) -> Vec<u8> {
    let host = (!can.has(Feature::SpansHosts)).then(|| {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
        (boot, fs::read_link("/proc/thread-self/ns/net").ok())
    });
    format!("{entry} {adaptor} {host:?}").into()
}

/// The first rank of `rank`'s island. Ranks of a kind that are too many or too few for the
/// adaptor become several islands, the largest first.
pub(crate) fn leader_of(rank: usize, kinds: &[Vec<u8>], can: &Capabilities) -> usize {
    let alike: Vec<usize> = (0..kinds.len()).filter(|&other| kinds[other] == kinds[rank]).collect();
    let mut left = &alike[..];
    loop {
        let size = (1..=left.len()).rfind(|&size| can.supports_world_size(size)).unwrap_or(1);
        if rank <= left[size - 1] {
            return left[0];
        }
        left = &left[size..];
    }
}

/// Where a rank is: its island, and its rank in that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) island: usize,
    pub(crate) member: usize,
}

pub(crate) struct Layout {
    /// The ranks of each island, in the order of their leaders.
    pub(crate) islands: Vec<Vec<usize>>,
    /// By rank.
    pub(crate) places: Vec<Place>,
}

impl Layout {
    pub(crate) fn new(leader_by_rank: impl Iterator<Item = usize>) -> Self {
        let mut by_leader = BTreeMap::<usize, Vec<usize>>::new();
        for (rank, leader) in leader_by_rank.enumerate() {
            by_leader.entry(leader).or_default().push(rank);
        }
        let islands: Vec<_> = by_leader.into_values().collect();
        let mut places = vec![Place::default(); islands.iter().map(Vec::len).sum()];
        for (island, ranks) in islands.iter().enumerate() {
            for (member, &rank) in ranks.iter().enumerate() {
                places[rank] = Place { island, member };
            }
        }
        Self { islands, places }
    }

    /// Every rank, island after island.
    pub(crate) fn by_island(&self) -> impl Iterator<Item = usize> {
        self.islands.iter().flatten().copied()
    }

    /// Where each island starts, and the last ends, when each rank has `bytes` in that order.
    pub(crate) fn edges(&self, bytes: usize) -> Vec<usize> {
        let ends = self.islands.iter().scan(0, |end, ranks| {
            *end += ranks.len() * bytes;
            Some(*end)
        });
        std::iter::once(0).chain(ends).collect()
    }

    /// The number of ranks, were every island as large as the largest.
    pub(crate) fn padded_ranks(&self) -> usize {
        self.islands.len() * self.islands.iter().map(Vec::len).max().unwrap_or(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn islands(kinds: &str, can: &Capabilities) -> Vec<Vec<usize>> {
        let kinds: Vec<_> = kinds.bytes().map(|kind| vec![kind]).collect();
        Layout::new((0..kinds.len()).map(|rank| leader_of(rank, &kinds, can))).islands
    }

    #[test]
    fn ranks_of_a_kind_form_an_island_wherever_they_stand() {
        assert_eq!(islands("babba", &Capabilities::default()), [vec![0, 2, 3], vec![1, 4]]);
    }

    #[test]
    fn an_island_is_cut_to_sizes_that_its_adaptor_takes() {
        let can = Capabilities::default().without_world_sizes(&[3, 5, 6, 7]);
        assert_eq!(islands("aaaaaaa", &can), [vec![0, 1, 2, 3], vec![4, 5], vec![6]]);
    }

    #[test]
    fn the_host_counts_only_where_the_adaptor_ends_there() {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
        let names_host = |can| String::from_utf8(kind(0, "a", &can)).unwrap().contains(boot.trim());
        assert!(names_host(Capabilities::default()));
        assert!(!names_host(Capabilities::default().with(Feature::SpansHosts)));
    }
}
