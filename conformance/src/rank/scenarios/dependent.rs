//! Calls that each read what the call before them wrote, with no other work in between.

use cclkit::{Call, Collective, CopyKind, DType, Memcpy, Op, Transfer};

use super::{COUNTS, Scene, every_pair};
use crate::cases::{CALLS, Operation, call_name};
use crate::rank::rig::Rig;
use crate::report::Route;

/// One rank's buffers, of a block for each rank. Step `n` reads buffer `n` and writes the next.
type Buffers = Vec<Vec<u32>>;

const DTYPE: DType = DType::I32;

#[derive(Clone, Copy)]
struct Step {
    call: Call,
    root: usize,
}

impl Step {
    /// What `rank` gets, if each rank has one of `inputs`.
    fn output(self, inputs: &[&[u32]], rank: usize) -> Vec<u32> {
        let (ranks, count) = (inputs.len(), inputs[0].len() / inputs.len());
        let block = |from: usize, block: usize| &inputs[from][block * count..][..count];
        let from_each = |which| (0..ranks).flat_map(|from| block(from, which)).copied().collect();
        let sum = |which| {
            let column = |index: usize| (0..ranks).map(move |from| block(from, which)[index]);
            (0..count).map(|index| column(index).fold(0, u32::wrapping_add)).collect()
        };
        match self.call {
            Call::Reduce | Call::Gather if rank != self.root => Vec::new(),
            Call::AllReduce | Call::Reduce => sum(0),
            Call::ReduceScatter => sum(rank),
            Call::AllGather | Call::Gather => from_each(0),
            Call::AllToAll => from_each(rank),
            Call::Broadcast => block(self.root, 0).to_vec(),
            Call::Scatter => block(self.root, rank).to_vec(),
            Call::Send | Call::Batch => block((rank + ranks - 1) % ranks, 0).to_vec(),
            other => unreachable!("no step is a {other}"),
        }
    }
}

impl Scene<'_> {
    /// The first call waits for a late peer, so that all of them are queued before any runs.
    pub(super) fn dependent_calls(&self) {
        let rig = self.rig;
        let is_queued = |&call: &Call| {
            call != Call::AllToAllV
                && self.can_run(&Operation::new(call, DTYPE, rig.ranks, 1))
                && Rig::route(&rig.world, call, DTYPE, Op::Sum)
                    .is_ok_and(|it| it != Route::Emulated)
        };
        let calls = Vec::from_iter(CALLS.iter().copied().filter(is_queued));
        let counts = if rig.ranks == 2 { &COUNTS[..] } else { &COUNTS[..2] };
        for (round, count) in counts.iter().flat_map(|&count| [count; 2]).enumerate() {
            let key = self.key.at(round);
            let mut calls = if count < COUNTS[2] { every_pair(&calls) } else { calls.clone() };
            calls.insert(0, Call::AllReduce);
            calls.retain(is_queued);
            let step = |(index, call)| Step { call, root: key.at(index).below(rig.ranks) };
            self.run_steps(&Vec::from_iter(calls.into_iter().enumerate().map(step)), count, round);
        }
    }

    fn run_steps(&self, steps: &[Step], count: usize, round: usize) {
        let (rig, link) = (self.rig, self.rig.link);
        let length = rig.ranks * count;
        let first_contents = |rank: usize| -> Buffers {
            let buffer = |index| {
                let start = self.key.at(round).at(rank).at(index).bits() as u32;
                (0..length as u32).map(|it| (start ^ it).wrapping_mul(0x9e37_79b1)).collect()
            };
            (0..=steps.len()).map(buffer).collect()
        };
        let mut all: Vec<Buffers> = (0..rig.ranks).map(first_contents).collect();
        let mut contents = all[rig.rank].concat();
        for (index, step) in steps.iter().enumerate() {
            let inputs = Vec::from_iter(all.iter().map(|buffers| &buffers[index][..]));
            let outputs = Vec::from_iter((0..rig.ranks).map(|rank| step.output(&inputs, rank)));
            for (buffers, output) in all.iter_mut().zip(outputs) {
                buffers[index + 1][..output.len()].copy_from_slice(&output);
            }
        }

        link.doing("allocating memory", None);
        let bytes = size_of_val(&contents[..]);
        let memory = link.must(rig.world.device().alloc(bytes));
        let copy = |kind, to, from| {
            // SAFETY: both hold so many bytes, and outlive the sync.
            link.must(unsafe { rig.stream.copy(Memcpy::new(kind, to, from, bytes)) });
            rig.sync(&rig.stream);
        };
        copy(CopyKind::ToDevice, memory.as_ptr(), contents.as_ptr().cast());
        self.start_with_one_late_by(round, 8);
        link.doing("in calls that each read the output of the one before", None);
        let (raw, stream) = (rig.world.raw(), &rig.stream);
        let (next, previous) = ((rig.rank + 1) % rig.ranks, (rig.rank + rig.ranks - 1) % rig.ranks);
        for (index, &Step { call, root }) in steps.iter().enumerate() {
            let buffer = |index: usize| memory.as_ptr().wrapping_byte_add(4 * length * index);
            let (send, recv) = (buffer(index), buffer(index + 1));
            let mut ring = [
                Transfer::send(send, count, DTYPE, next),
                Transfer::recv(recv, count, DTYPE, previous),
            ];
            ring.rotate_left(usize::from(rig.rank > 0));
            // SAFETY: each buffer has a block for every rank, and the memory outlives the sync.
            link.must(unsafe {
                match call {
                    Call::Send => ring.iter().try_for_each(|it| raw.transfer(it, stream)),
                    Call::Batch => raw.batch(&ring, stream),
                    _ => {
                        let call = Collective::new(call, send, recv, count, DTYPE);
                        raw.collective(&call.with_root(root), stream)
                    }
                }
            });
        }
        rig.sync(stream);
        copy(CopyKind::ToHost, contents.as_mut_ptr().cast(), memory.as_ptr().cast_const());

        let mut outputs = contents.chunks(length).zip(&all[rig.rank]).skip(1);
        if let Some(index) = outputs.position(|(actual, expected)| actual != expected) {
            let [before, wrong] =
                [index.saturating_sub(1), index].map(|it| call_name(steps[it].call));
            link.breach(format!(
                "call {index} ({wrong}, {count} elements) gave a wrong result from the output \
                 of the {before} before it"
            ));
        }
    }
}
