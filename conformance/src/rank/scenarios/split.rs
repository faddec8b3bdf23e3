//! `split` with every kind of colour and key.

use cclkit::Communicator;

use super::Scene;
use crate::cases::Kind;
use crate::rank::memory::Arena;
use crate::rank::rig::Skip;

fn colour_and_key(kind: Kind, rank: usize, ranks: usize) -> (Option<u32>, i64) {
    let (number, place) = (rank as u32, rank as i64);
    match kind {
        Kind::SplitReversed | Kind::SplitTwice => (Some(0), -place),
        Kind::SplitUneven => (Some(u32::from(rank % 3 == 1)), 100 - 7 * place),
        Kind::SplitTies => (Some(5), i64::from(rank < ranks / 2)),
        Kind::SplitWide => (Some(u32::MAX), [i64::MAX, i64::MIN, 1 << 32, -1][rank % 4]),
        Kind::SplitLeftOut => ((rank != 0).then_some(1), place),
        Kind::SplitAlone => (Some(1000 - number), 0),
        _ => (Some(0), place),
    }
}

impl Scene<'_> {
    /// This rank's part of `parent`, and the first of the parent's ranks in it.
    pub(super) fn split(
        &self,
        parent: &Communicator,
        kind: Kind,
    ) -> Result<Option<(Communicator, usize)>, Skip> {
        let (link, ranks) = (self.rig.link, parent.world_size());
        let choice = |rank| colour_and_key(kind, rank, ranks);
        let part_of = |rank| {
            let mut members: Vec<_> =
                (0..ranks).filter(|&other| choice(other).0 == choice(rank).0).collect();
            members.sort_by_key(|&member| choice(member).1);
            choice(rank).0.map(|_| members)
        };
        let mut sizes = (0..ranks).filter_map(part_of).map(|members| members.len());
        if let Some(size) = sizes.find(|&size| !parent.capabilities().supports_world_size(size)) {
            return Err(Skip(format!(
                "the adaptor does not support communicators of {size} ranks"
            )));
        }
        link.doing("in split", None);
        let (colour, key) = choice(parent.rank());
        let part = link.must(parent.split(colour, key, parent.config()));
        let members = part_of(parent.rank());
        let actual = part.as_ref().map(|part| (Some(part.rank()), part.world_size()));
        let expected =
            members.as_ref().map(|all| (all.iter().position(|&it| it == parent.rank()), all.len()));
        if actual != expected {
            link.breach(format!("split gave the rank and size {actual:?}, not {expected:?}"));
        }
        Ok(part.zip(members.map(|members| members[0])))
    }

    pub(super) fn split_and_call(&self, arena: &mut Arena, kind: Kind) -> Result<(), Skip> {
        let rig = self.rig;
        let mut part = self.split(&rig.world, kind)?;
        if let Some((parent, _)) = part.take_if(|_| kind == Kind::SplitTwice) {
            part = self.split(&parent, Kind::SplitUneven)?;
            // A communicator outlives the one that it came from.
            rig.release(parent);
        }
        if let Some((comm, group)) = part {
            self.every_call(arena, &comm, self.key.at(group));
            rig.release(comm);
        }
        Ok(())
    }
}
