//! One rank's memory for one operation: what each byte holds before the call, and after it.
//!
//! Every stretch repeats a short tile whose length is a prime number of elements. So filling and
//! checking run at the speed of `memcpy`, and the oracle's work does not grow with the count.

mod check;
mod layout;

use std::ops::Range;

use cclkit_adaptor::Direction;

use crate::cases::Operation;
use crate::key::Key;
use crate::oracle::{Expect, Inputs};

pub(crate) use check::Checked;

/// Images start, and aligned buffers lie, on a multiple of this many bytes.
pub(crate) const ALIGNMENT: usize = 256;

pub(crate) struct Image {
    pub(crate) operation: Operation,
    pub(crate) rank: usize,
    /// Its length, a multiple of [`ALIGNMENT`].
    pub(crate) bytes: usize,
    /// Where the input starts, if the rank has one.
    pub(crate) send: Option<usize>,
    /// Where the output starts, if the rank has one.
    pub(crate) recv: Option<usize>,
    /// The rank's messages, for the calls that are made of them.
    pub(crate) transfers: Vec<Placed>,
    key: Key,
    inputs: Option<Inputs>,
    segments: Vec<Segment>,
}

/// A message, and where it lies in the image.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placed {
    pub(crate) direction: Direction,
    pub(crate) peer: usize,
    pub(crate) start: usize,
    /// Its place in the one order of all ranks' messages.
    pub(crate) order: usize,
    pub(crate) count: usize,
}

struct Segment {
    start: usize,
    bytes: usize,
    /// The tile that it repeats before the call.
    before: Vec<u8>,
    role: Role,
}

enum Role {
    Guard,
    Input,
    Output(Output),
}

struct Output {
    origin: Origin,
    /// The tile that it repeats after the call.
    after: Vec<u8>,
    /// Each element's right answers, where there are several; otherwise empty.
    answers: Vec<Expect>,
}

#[derive(Clone, Copy)]
enum Origin {
    Reduced { block: usize },
    Moved { from: usize, block: usize },
}

impl Image {
    /// This rank's factor for premulsum.
    pub(crate) fn factor(&self) -> u64 {
        self.inputs.as_ref().map_or(0, |inputs| inputs.reduction.factors[self.rank])
    }

    /// Whether one of its messages brings data from `peer`.
    pub(crate) fn receives_from(&self, peer: usize) -> bool {
        let brings =
            |it: &Placed| it.direction == Direction::Recv && it.peer == peer && it.count > 0;
        self.transfers.iter().any(brings)
    }

    /// The stretches between the guards.
    pub(crate) fn buffers(&self) -> Vec<Range<usize>> {
        let runs = self.segments.split(|segment| matches!(segment.role, Role::Guard));
        let range =
            |run: &[Segment]| Some(run.first()?.start..run.last().map(|it| it.start + it.bytes)?);
        runs.filter_map(range).collect()
    }

    /// The stretches that are no part of any buffer.
    pub(crate) fn guards(&self) -> impl Iterator<Item = Range<usize>> {
        let guards = self.segments.iter().filter(|segment| matches!(segment.role, Role::Guard));
        guards.map(|guard| guard.start..guard.start + guard.bytes)
    }

    /// Writes the inputs, the guards and the poison that outputs start with.
    pub(crate) fn fill(&self, memory: &mut [u8]) {
        for segment in &self.segments {
            let memory = &mut memory[segment.start..][..segment.bytes];
            let mut filled = segment.before.len().min(memory.len());
            memory[..filled].copy_from_slice(&segment.before[..filled]);
            let mut source = filled;
            while filled < memory.len() {
                let step = source.min(memory.len() - filled);
                memory.copy_within(..step, filled);
                filled += step;
                // Copies grow while their source still fits in the nearest cache.
                if filled <= 32 << 10 {
                    source = filled;
                }
            }
        }
    }

    /// A digest of all that the call is given.
    pub(crate) fn input_digest(&self) -> u64 {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&self.factor().to_le_bytes());
        for segment in self.segments.iter().filter(|segment| !matches!(segment.role, Role::Guard)) {
            hasher.update(&(segment.bytes as u64).to_le_bytes()).update(&segment.before);
        }
        short_digest(&hasher)
    }
}

pub(crate) fn short_digest(hasher: &blake3::Hasher) -> u64 {
    crate::oracle::element(cclkit_adaptor::DType::U64, hasher.finalize().as_bytes(), 0)
}
