//! The shape of the ranks' connections: a wide heap, with rank 0 at its top.

use std::ops::Range;

/// Up to this many ranks besides rank 0 form a star, and no rank holds many more connections.
const FAN_OUT: usize = 64;

pub(super) fn parent(rank: usize) -> Option<usize> {
    rank.checked_sub(1).map(|before| before / FAN_OUT)
}

pub(super) fn children(rank: usize, world_size: usize) -> Range<usize> {
    let first = rank * FAN_OUT + 1;
    first.min(world_size)..(first + FAN_OUT).min(world_size)
}

/// The parent of `rank`, then those that it turns to as each finishes. All are lower than `rank`,
/// so no cycle can form.
pub(super) fn parents(rank: usize) -> Vec<usize> {
    let mut ranks: Vec<usize> =
        std::iter::successors(parent(rank), |&above| parent(above)).collect();
    let substitutes: Vec<usize> =
        children(0, rank).filter(|other| !ranks.contains(other)).collect();
    ranks.extend(substitutes);
    ranks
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
}
