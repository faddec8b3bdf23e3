//! Lays out an operation's buffers between guards.

use cclkit_adaptor::tables::KnownCall;
use cclkit_adaptor::{Call, Direction};

use super::{ALIGNMENT, Image, Origin, Output, Placed, Role, Segment};
use crate::cases::{Offset, Operation, Traffic, Values};
use crate::key::Key;
use crate::oracle::{Inputs, pack};

/// An output starts as its right answer with these bits flipped in every byte: so no element is
/// right by chance, and the sign and the magnitude are both far off.
const POISON: u8 = 0xc5;

/// The branches of an image's key.
const REDUCED: usize = 0;
const MOVED: usize = 1;
const GUARDS: usize = 2;
const TRAFFIC: usize = 3;
const PLACES: usize = 4;

/// The elements in a tile: a prime, so that no chunk of a round size can stand in for another.
fn period(count: usize) -> usize {
    match count {
        ..=2048 => count.min(61),
        2049..=131_072 => 251,
        _ => 2039,
    }
}

/// Words that a protocol may take for "not yet written", for a flag or for a step's number, and
/// that a float unit would change. Some blocks hold only one of them, or long runs.
fn sentinels(key: Key, bytes: usize) -> Vec<u8> {
    const WORDS: [u32; 9] =
        [0, u32::MAX, 0x8000_0000, 0x8000_8000, 0x7fc0_0000, 0x7f80_0001, 0xdead_beef, 1, 2];
    const LONG_WORDS: [u64; 4] = [1 << 63, 0x7ff0_0000_0000_0001, 0x7c01_7f81_7c01_7f81, 1];
    let run = key.at(0).pick(&[1, 1, 2, 4, 32, 256, usize::MAX]);
    let word = |index: usize| u64::from(key.at(1).at(index / run).pick(&WORDS));
    let long_word = |index: usize| match key.at(2).at(2 * index / run) {
        key if key.at(0).below(4) == 0 => 0,
        key if key.at(0).below(4) == 1 => key.pick(&LONG_WORDS),
        _ => word(2 * index) | word(2 * index + 1) << 32,
    };
    (0..).flat_map(|index| long_word(index).to_le_bytes()).take(bytes).collect()
}

/// How many blocks `rank` gives to a collective, and where each that it gets comes from.
///
/// It does not read the SDK's table of shapes, so that the suite tests that too.
fn blocks_of(operation: Operation, rank: usize) -> Option<(usize, Vec<Origin>)> {
    use KnownCall::*;
    let Operation { call, ranks, root, .. } = operation;
    let from_each = |block| (0..ranks).map(|from| Origin::Moved { from, block }).collect();
    let on_root = |blocks| if rank == root { blocks } else { 0 };
    Some(match call.known() {
        Reduce | Gather if rank != root => (1, Vec::new()),
        AllReduce | Reduce => (1, vec![Origin::Reduced { block: 0 }]),
        ReduceScatter => (ranks, vec![Origin::Reduced { block: rank }]),
        Broadcast => (on_root(1), vec![Origin::Moved { from: root, block: 0 }]),
        Scatter => (on_root(ranks), vec![Origin::Moved { from: root, block: rank }]),
        AllGather | Gather => (1, from_each(0)),
        AllToAll => (ranks, from_each(rank)),
        AllToAllV | Send | Recv | Batch | Barrier | Split => return None,
    })
}

impl Image {
    pub(crate) fn new(operation: Operation, rank: usize, key: Key) -> Self {
        let mut image = Self {
            operation,
            rank,
            bytes: 0,
            send: None,
            recv: None,
            transfers: Vec::new(),
            key,
            inputs: operation.call.reduces().then(|| Inputs::new(operation, key.at(REDUCED))),
            segments: Vec::new(),
        };
        if let Some((sends, outputs)) = blocks_of(operation, rank) {
            image.lay_out_collective(sends, &outputs);
        } else {
            image.send = Some(image.lay_out_messages(Direction::Send));
            image.recv = Some(image.lay_out_messages(Direction::Recv));
        }
        image.guard_up_to(image.next_boundary());
        image
    }

    fn lay_out_collective(&mut self, sends: usize, outputs: &[Origin]) {
        let Operation { call, dtype, count, in_place, offset, .. } = self.operation;
        let (rank, recvs, origin) = (self.rank, outputs.len(), |block: usize| outputs[block]);
        let is_odd = rank % 2 == 1;
        if !in_place || is_odd && self.operation.apart_on_odd_ranks {
            let mut sides = [Direction::Send, Direction::Recv];
            if is_odd && offset == Offset::Adjacent {
                sides.reverse();
            }
            for side in sides {
                if side == Direction::Send {
                    self.send = (sends > 0).then(|| self.begin_buffer(side));
                    (0..sends).for_each(|block| self.push(count, Some(block), None));
                } else {
                    self.recv = (recvs > 0).then(|| self.begin_buffer(side));
                    (0..recvs).for_each(|block| self.push(count, None, Some(origin(block))));
                }
            }
            return;
        }
        let blocks = sends.max(recvs);
        let is_input = sends >= recvs && self.operation.offset != Offset::Output;
        let start = self.begin_buffer(if is_input { Direction::Send } else { Direction::Recv });
        let first = |length: usize| if length == 1 && blocks > 1 { rank } else { 0 };
        let within =
            |block: usize, length| block.checked_sub(first(length)).filter(|&at| at < length);
        for block in 0..blocks {
            self.push(count, within(block, sends), within(block, recvs).map(origin));
        }
        // Programs pass an in-place broadcast or reduce the same pointer twice on every rank.
        let always = matches!(call, Call::Broadcast | Call::Reduce);
        let place =
            |length| (length > 0 || always).then(|| start + first(length) * count * dtype.size());
        (self.send, self.recv) = (place(sends), place(recvs));
    }

    /// Lays out the messages in one direction, and returns where their buffer starts.
    fn lay_out_messages(&mut self, direction: Direction) -> usize {
        let Operation { call, dtype, count, ranks, traffic, .. } = self.operation;
        let mut messages: Vec<_> =
            traffic.messages(ranks, count, self.key.at(TRAFFIC)).into_iter().enumerate().collect();
        if traffic.is_scattered() {
            messages.reverse();
        } else if traffic == Traffic::Shuffled {
            let key = self.key.at(PLACES).at(self.rank).at(direction as usize);
            messages.sort_by_key(|&(order, _)| key.at(order).bits());
        }
        let start = self.begin_buffer(direction);
        for (order, message) in messages {
            let (own, peer) = match direction {
                Direction::Send => (message.from, message.to),
                Direction::Recv => (message.to, message.from),
            };
            if own != self.rank {
                continue;
            }
            if traffic.has_gaps() {
                self.guard_up_to(self.bytes + (1 + peer % 3) * dtype.size());
            } else if call != Call::AllToAllV && self.bytes > start {
                self.begin_buffer(direction);
            }
            let placed = Placed { direction, peer, start: self.bytes, count: message.count, order };
            self.transfers.push(placed);
            let origin = Origin::Moved { from: peer, block: order };
            match direction {
                Direction::Send => self.push(message.count, Some(order), None),
                Direction::Recv => self.push(message.count, None, Some(origin)),
            }
        }
        start
    }

    fn next_boundary(&self) -> usize {
        let guard = if self.operation.block_bytes() > 16 << 10 { 4096 } else { ALIGNMENT };
        (self.bytes + guard).next_multiple_of(ALIGNMENT)
    }

    fn begin_buffer(&mut self, side: Direction) -> usize {
        let Operation { dtype, ranks, offset, .. } = self.operation;
        let is_output = side == Direction::Recv;
        // Messages touch on only one of two neighbours, so that joining them shows.
        let may_touch =
            self.bytes > 0 && (self.transfers.is_empty() || self.rank.is_multiple_of(2));
        let elements = match offset {
            Offset::Adjacent if may_touch => return self.bytes,
            Offset::Aligned | Offset::Adjacent => 0,
            Offset::Even => 2 + 2 * ((self.rank + usize::from(is_output)) % 4),
            Offset::Mixed => 1 + 2 * ((self.rank + usize::from(is_output)) % 4),
            Offset::Input => usize::from(!is_output),
            Offset::Output => usize::from(is_output),
            Offset::Both => 1,
            Offset::LastRank => 3 * usize::from(self.rank == ranks - 1),
            Offset::Vector => 16 / dtype.size(),
        };
        self.guard_up_to(self.next_boundary() + elements * dtype.size());
        self.bytes
    }

    /// Guards differ by rank and by place, so that a copy of one over another shows.
    fn guard_up_to(&mut self, end: usize) {
        let (start, bytes) = (self.bytes, end - self.bytes);
        let mut before = self.key.at(GUARDS).at(self.rank).at(start).bytes(bytes.min(ALIGNMENT));
        for byte in &mut before {
            // Never 0x00 or 0xff, the likeliest strays.
            *byte = *byte & 0x7f | 0x10;
        }
        self.segments.push(Segment { start, bytes, before, role: Role::Guard });
        self.bytes = end;
    }

    /// Adds a block that is this rank's `input` of that number, an `output`, or both.
    fn push(&mut self, count: usize, input: Option<usize>, output: Option<Origin>) {
        if count == 0 {
            return;
        }
        let output = output.map(|origin| self.output(origin, count));
        let before = match (input, &output) {
            (Some(block), _) => self.input_tile(self.rank, block, count),
            // These bits are NaN in every format, which spoils an output that is multiplied by zero.
            (None, Some(output)) if self.starts_as_nan() => vec![0xff; output.after.len()],
            (None, Some(output)) => output.after.iter().map(|byte| byte ^ POISON).collect(),
            (None, None) => unreachable!("every block is an input or an output"),
        };
        let (start, bytes) = (self.bytes, count * self.operation.dtype.size());
        let role = output.map_or(Role::Input, Role::Output);
        self.segments.push(Segment { start, bytes, before, role });
        self.bytes += bytes;
    }

    fn starts_as_nan(&self) -> bool {
        let Operation { call, dtype, values, .. } = self.operation;
        call.reduces() && dtype.is_float() && values == Values::Sentinels
    }

    pub(super) fn input_tile(&self, rank: usize, block: usize, count: usize) -> Vec<u8> {
        let (dtype, length) = (self.operation.dtype, period(count));
        match &self.inputs {
            Some(inputs) => {
                pack(dtype, (0..length).map(|index| inputs.element(block, index, rank)))
            }
            None if self.operation.values == Values::Sentinels => {
                sentinels(self.key.at(MOVED).at(rank).at(block), length * dtype.size())
            }
            None => self.key.at(MOVED).at(rank).at(block).bytes(length * dtype.size()),
        }
    }

    fn output(&self, origin: Origin, count: usize) -> Output {
        let (block, inputs) = match (origin, &self.inputs) {
            (Origin::Reduced { block }, Some(inputs)) => (block, inputs),
            (Origin::Moved { from, block }, _) => {
                let after = self.input_tile(from, block, count);
                return Output { origin, after, answers: Vec::new() };
            }
            (Origin::Reduced { .. }, None) => unreachable!("a call that reduces has inputs"),
        };
        let mut column = Vec::new();
        let answer = |index| {
            column.clear();
            column.extend(inputs.column(block, index));
            inputs.reduction.of(&column)
        };
        let mut answers: Vec<_> = (0..period(count)).map(answer).collect();
        let dtype = self.operation.dtype;
        let after = pack(dtype, answers.iter().map(|answer| answer.nominal(dtype)));
        if self.operation.is_exact() {
            answers.clear();
        }
        Output { origin, after, answers }
    }
}
