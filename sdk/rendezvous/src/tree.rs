//! The shape of the ranks' connections: a wide heap, with rank 0 at its top.

use std::ops::Range;

/// Up to this many ranks besides rank 0 form a star. It is small, since a process may hold dozens
/// of communicators within its descriptors.
const FAN_OUT: usize = 16;
/// Every rank is told of this many, so that they can serve as parents before it knows all addresses.
const LOWEST: usize = 64;

pub(crate) fn parent(rank: usize) -> Option<usize> {
    rank.checked_sub(1).map(|before| before / FAN_OUT)
}

pub(crate) fn children(rank: usize, world_size: usize) -> Range<usize> {
    let first = rank * FAN_OUT + 1;
    first.min(world_size)..(first + FAN_OUT).min(world_size)
}

/// The parent of `rank`, then those that it turns to as each finishes. All are lower than `rank`,
/// so no cycle can form.
///
/// The lowest child takes a parent's place, and the others attach to it. So connections do not
/// pile up at the top.
pub(crate) fn parents(rank: usize) -> Vec<usize> {
    let line = std::iter::successors(Some(rank), |&below| parent(below));
    let above = line.filter_map(|below| Some((parent(below)?, below)));
    let mut ranks: Vec<usize> = above
        .flat_map(|(parent, below)| std::iter::once(parent).chain(children(parent, below)))
        .collect();
    let rest: Vec<usize> = (0..rank.min(LOWEST)).filter(|other| !ranks.contains(other)).collect();
    ranks.extend(rest);
    ranks
}

/// Those that `rank` turns to when all of its [`parents`] have finished: every other lower rank, the
/// nearest first. So the ranks that still run always form one tree.
pub(crate) fn last_resorts(rank: usize) -> impl Iterator<Item = usize> {
    let parents = parents(rank);
    (LOWEST..rank).rev().filter(move |other| !parents.contains(other))
}

/// The rank that `rank` is attached to, once the ranks that have finished are gone.
pub(crate) fn parent_now(rank: usize, has_finished: impl Fn(usize) -> bool) -> Option<usize> {
    let first = parent(rank).filter(|&first| !has_finished(first));
    first.or_else(|| {
        parents(rank).into_iter().chain(last_resorts(rank)).find(|&other| !has_finished(other))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rank_but_the_first_is_the_child_of_its_parent() {
        let world_size = 5000;
        let all: Vec<usize> = (0..world_size).flat_map(|rank| children(rank, world_size)).collect();
        assert_eq!(all, (1..world_size).collect::<Vec<_>>());
        for rank in 1..world_size {
            assert!(children(parents(rank)[0], world_size).contains(&rank));
            assert!(parents(rank).iter().all(|&other| other < rank));
        }
    }

    #[test]
    fn connections_do_not_pile_up_when_the_ranks_between_finish() {
        let (world_size, finished) = (5000, 1..=300);
        let mut attached = vec![0; world_size];
        for rank in finished.end() + 1..world_size {
            attached[parents(rank).into_iter().find(|rank| !finished.contains(rank)).unwrap()] += 1;
        }
        let most = attached.into_iter().max().unwrap();
        assert!(most <= 20 * FAN_OUT, "{most}");
    }
}
