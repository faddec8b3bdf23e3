//! Who sends how much to whom, in the calls that are made of messages.

use cclkit_adaptor::Call;

use crate::key::Key;

worded! {
    /// A pattern of messages.
    Traffic {
        /// Each rank sends to the next.
        Ring = "ring",
        /// Three messages to the next rank and two to the one before, all of different sizes.
        Several = "several",
        /// Each rank sends to every other.
        AllPairs = "all-pairs",
        /// A ring, and two messages to the rank itself.
        ToSelf = "to-self",
        /// A ring with empty messages around each real one.
        WithEmpty = "with-empty",
        /// Only the first and the last rank take part.
        OnePair = "one-pair",
        /// Only the first rank sends, to the last.
        ToLast = "to-last",
        /// Only the last rank sends, to the first.
        ToFirst = "to-first",
        /// As `Several`, with the receives listed before the sends.
        ReceivesFirst = "receives-first",
        /// As `Several`, with every other message passed as bytes.
        MixedDtypes = "mixed-dtypes",
        /// Hundreds of short messages, to all other ranks in turn.
        Many = "many",
        /// Every other rank sends to the first.
        AllToFirst = "all-to-first",
        /// The first rank sends to every other.
        FirstToAll = "first-to-all",
        /// Messages of any size to any rank, the sender too. Each rank lists its own in another order.
        Random = "random",
        /// Blocks of any size up to the count, one after the other.
        Packed = "packed",
        /// Such blocks in reverse order, with gaps.
        Scattered = "scattered",
        /// Such blocks, but rank 0 sends nothing and the last rank receives nothing.
        Idle = "idle-ranks",
        /// Such blocks, but the last rank neither sends nor receives.
        OneSilent = "one-silent",
        /// Such blocks, but all that rank 0 sends and receives are of one size.
        OneEven = "one-even",
        /// Blocks of one size in reverse order, with gaps.
        EvenScattered = "even-scattered",
        /// One block has the count, and the others a few elements.
        OneLarge = "one-large",
        /// Blocks of any size in rank order, with gaps.
        Gapped = "gapped",
        /// Blocks of one size in rank order, with gaps.
        EvenGapped = "even-gapped",
        /// Blocks of any size with no gaps, in an order that differs by rank and by buffer.
        Shuffled = "shuffled",
    }
}

/// With [`Traffic::Many`], each of two ranks posts more than the 2,048 that NCCL's groups once held.
const MANY_MESSAGES: usize = 2100;
const LONGEST_OF_MANY: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Message {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) count: usize,
}

impl Traffic {
    /// The patterns that `call` takes, its usual one first.
    pub(crate) fn of(call: Call) -> &'static [Self] {
        use Traffic::*;
        match call {
            Call::Send => &[
                Ring,
                Several,
                AllPairs,
                WithEmpty,
                ToLast,
                MixedDtypes,
                Many,
                AllToFirst,
                FirstToAll,
            ],
            Call::Batch => &[
                Ring,
                Several,
                AllPairs,
                WithEmpty,
                ToSelf,
                OnePair,
                ToLast,
                ToFirst,
                ReceivesFirst,
                MixedDtypes,
                Many,
                AllToFirst,
                FirstToAll,
                Random,
            ],
            Call::AllToAllV => &[
                Packed,
                Scattered,
                Idle,
                OneSilent,
                OneEven,
                EvenScattered,
                OneLarge,
                Gapped,
                EvenGapped,
                Shuffled,
            ],
            _ => &[Ring],
        }
    }

    pub(crate) fn is_scattered(self) -> bool {
        matches!(self, Self::Scattered | Self::EvenScattered)
    }

    pub(crate) fn has_gaps(self) -> bool {
        self.is_scattered() || matches!(self, Self::Gapped | Self::EvenGapped)
    }

    /// All ranks' messages in one order. Ranks that follow it cannot deadlock, even if each send
    /// waits for its receive.
    pub(crate) fn messages(self, ranks: usize, count: usize, key: Key) -> Vec<Message> {
        let sent_by = |from: usize| -> Vec<(usize, usize)> {
            let (next, previous, last) =
                ((from + 1) % ranks, (from + ranks - 1) % ranks, ranks - 1);
            let uneven = |to: usize| match key.at(from).at(to) {
                _ if self == Self::Idle && (from == 0 || to == last) => 0,
                _ if self == Self::OneSilent && (from == last || to == last) => 0,
                _ if self == Self::OneEven && (from == 0 || to == 0) => count,
                _ if matches!(self, Self::EvenScattered | Self::EvenGapped) => count,
                _ if self == Self::OneLarge && (from, to) == (0, 1 % ranks) => count,
                key if self == Self::OneLarge => key.below(count.min(3) + 1),
                _ if to == next => count,
                key if key.at(0).below(4) == 0 => 0,
                key => key.below(count + 1),
            };
            match self {
                Self::Ring => vec![(next, count)],
                Self::Several | Self::ReceivesFirst | Self::MixedDtypes => vec![
                    (next, count),
                    (previous, count / 2),
                    (next, 1),
                    (previous, count),
                    (next, count / 3),
                ],
                Self::AllPairs => (1..ranks).map(|step| ((from + step) % ranks, count)).collect(),
                Self::ToSelf => vec![(from, count), (next, count), (from, count / 2)],
                Self::WithEmpty => vec![(next, 0), (next, count), (previous, 0)],
                Self::OnePair if from == 0 || from == last => vec![(last - from, count)],
                Self::ToLast if from == 0 => vec![(last, count)],
                Self::ToFirst if from == last => vec![(0, count)],
                Self::AllToFirst if from > 0 || last == 0 => vec![(0, count)],
                Self::FirstToAll if from == 0 => (1..ranks).map(|to| (to, count)).collect(),
                Self::OnePair | Self::ToLast | Self::ToFirst => Vec::new(),
                Self::AllToFirst | Self::FirstToAll => Vec::new(),
                // In each round all shift by as much, so that no rank receives more than five.
                Self::Random => (0..5)
                    .map(|round| {
                        let (shift, size) = (key.at(ranks + round), key.at(from).at(round));
                        let sizes = [count, count, size.at(0).below(count + 1), count.min(2), 0];
                        ((from + shift.below(ranks)) % ranks, size.pick(&sizes))
                    })
                    .collect(),
                Self::Many => (0..MANY_MESSAGES / ranks.max(2))
                    .map(|index| {
                        let to = (next + index % last.max(1)) % ranks;
                        (to, count.min(1 + index % LONGEST_OF_MANY))
                    })
                    .collect(),
                Self::Packed
                | Self::Scattered
                | Self::Idle
                | Self::OneSilent
                | Self::OneEven
                | Self::EvenScattered
                | Self::Gapped
                | Self::EvenGapped
                | Self::Shuffled
                | Self::OneLarge => (0..ranks).map(|to| (to, uneven(to))).collect(),
            }
        };
        (0..ranks)
            .flat_map(|from| {
                sent_by(from).into_iter().map(move |(to, count)| Message { from, to, count })
            })
            .collect()
    }
}
