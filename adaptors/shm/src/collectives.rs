//! The algorithms. Each element is folded in rank order, whichever rank does it, so the bits
//! depend on the inputs alone.
//!
//! The `unsafe` functions need a call that the host has checked, whose buffers stay valid until
//! they return. The parts that they read and write then lie within those buffers or a payload.

use cclkit_adaptor::{Call, Collective, Op, Result, Scalar};

use crate::copy::deliver;
use crate::in_heaps;
use crate::signal::Note;
use crate::steps::{Input, Piece, Steps};
use crate::tuning::{self, STREAM_FROM};

pub(crate) fn barrier(steps: &mut Steps<'_>) -> Result<()> {
    steps.note = Note::of_call(Call::Barrier, 0, 0, 0, 0);
    steps.barrier()
}

/// broadcast and scatter: every rank copies from the root.
pub(crate) unsafe fn distribute(steps: &mut Steps<'_>, call: &Collective) -> Result<()> {
    let input = start(steps, call);
    // SAFETY: the module's contract.
    if writes_to_peers(steps, call) && unsafe { in_heaps::try_call(steps, call)? } {
        return Ok(());
    }
    for piece in steps.pieces(&input) {
        steps.begin(false);
        // SAFETY: the module's contract.
        unsafe {
            if steps.rank == call.root {
                steps.offer(&input, piece)?;
            }
            let from = steps.take(call.root, &input, piece)?;
            deliver(
                call.recv.cast::<u8>().add(piece.at),
                from,
                piece.bytes,
                input.block_bytes >= STREAM_FROM,
            );
        }
        steps.finish()?;
    }
    steps.end()
}

/// gather, all_gather and all_to_all: the root, or every rank, copies from every rank.
pub(crate) unsafe fn collect(steps: &mut Steps<'_>, call: &Collective) -> Result<()> {
    let input = start(steps, call);
    let streams = steps.ranks * input.block_bytes >= STREAM_FROM;
    for piece in steps.pieces(&input) {
        steps.begin(!call.call.has_root());
        // SAFETY: the module's contract.
        unsafe {
            if has_readers(steps, call) {
                steps.offer(&input, piece)?;
            }
            if has_output(steps, call) {
                for owner in steps.all_ranks() {
                    let from = steps.take(owner, &input, piece)?;
                    let to = call.recv_block(owner).cast::<u8>().add(piece.at);
                    deliver(to, from, piece.bytes, streams);
                }
            }
        }
        steps.finish()?;
    }
    steps.end()
}

#[inline(always)]
pub(crate) unsafe fn all_reduce(steps: &mut Steps<'_>, call: &Collective) -> Result<()> {
    let bytes = call.block_bytes();
    if steps.ranks != 2 || bytes > tuning::piece(2, 0) || call.op == Op::PreMulSum {
        // SAFETY: the module's contract.
        return unsafe { reduce(steps, call) };
    }
    let input = Input { lendable: call.send != call.recv, ..start(steps, call) };
    // SAFETY: the module's contract.
    unsafe {
        let (ours, theirs) = (input.start, steps.swap(&input)?);
        let inputs = if steps.rank == 0 { [ours, theirs] } else { [theirs, ours] };
        cclkit_reduce::reduce_raw(call.recv.cast(), &inputs, call.count, call.dtype, call.op, &[]);
    }
    steps.finish()?;
    steps.end()
}

/// reduce, all_reduce and reduce_scatter.
pub(crate) unsafe fn reduce(steps: &mut Steps<'_>, call: &Collective) -> Result<()> {
    let input = start(steps, call);
    if call.op == Op::PreMulSum {
        share_factors(steps, call.factor)?;
    }
    // SAFETY: the module's contract.
    unsafe {
        if writes_to_peers(steps, call) && in_heaps::try_call(steps, call)? {
            Ok(())
        } else if input.dealt || input.bytes < tuning::slice_from(steps.ranks) {
            reduce_directly(steps, call, input)
        } else {
            reduce_in_slices(steps, call, input)
        }
    }
}

/// Each rank folds all of its own output.
unsafe fn reduce_directly(steps: &mut Steps<'_>, call: &Collective, input: Input) -> Result<()> {
    let input = Input { lendable: input.dealt || call.send != call.recv, ..input };
    for piece in steps.pieces(&input) {
        steps.begin(!call.call.has_root());
        // SAFETY: the module's contract.
        unsafe {
            if has_readers(steps, call) {
                steps.offer(&input, piece)?;
            }
            if has_output(steps, call) {
                take_operands(steps, &input, piece)?;
                steps.fold(call, call.recv.cast::<u8>().add(piece.at), piece.bytes);
            }
        }
        steps.finish()?;
    }
    steps.end()
}

/// Each rank folds one slice into its mailbox, and the outputs are copied together from those.
///
/// An input may be lent even in place: a part of it is overwritten only after the one rank that
/// reads it has posted the result.
unsafe fn reduce_in_slices(steps: &mut Steps<'_>, call: &Collective, input: Input) -> Result<()> {
    let block_bytes = input.bytes.div_ceil(steps.ranks).next_multiple_of(64).min(input.bytes);
    // With fewer cache lines than ranks, only the first ranks fold, and only they are read.
    let readers = if block_bytes <= 64 { input.bytes.div_ceil(64) } else { steps.ranks };
    let (input, folds) =
        (Input { dealt: true, readers, block_bytes, ..input }, steps.rank < readers);
    // In place, the output's lines have just been read, and so are in the cache already.
    let streams = input.bytes >= STREAM_FROM && call.send != call.recv;
    for piece in steps.pieces(&input) {
        // SAFETY: the module's contract.
        unsafe {
            if piece.at == 0 || !steps.all_lend() {
                steps.begin(true);
            }
            steps.offer(&input, piece)?;
            if folds {
                take_operands(steps, &input, piece)?;
            } else {
                steps.confirm_first_agrees()?;
            }

            steps.begin(!call.call.has_root());
            let deliver_part = |owner, from| {
                let (at, bytes) = input.part(piece, owner);
                deliver(call.recv.cast::<u8>().wrapping_add(at), from, bytes, streams);
            };
            if folds {
                let (result, bytes) = (steps.draft(piece.bytes)?, input.part(piece, steps.rank).1);
                steps.fold(call, result, bytes);
                if has_output(steps, call) {
                    deliver_part(steps.rank, result);
                }
                steps.post_draft(piece.bytes)?;
            }
            if has_output(steps, call) {
                for owner in steps.all_ranks().skip(1).filter(|&owner| owner < readers) {
                    deliver_part(owner, steps.read(owner, piece.bytes)?);
                }
            }
        }
        steps.finish()?;
    }
    // A rank that has seen every result knows that its input has been read.
    if has_output(steps, call) { Ok(()) } else { steps.end() }
}

fn share_factors(steps: &mut Steps<'_>, factor: Scalar) -> Result<()> {
    const BYTES: usize = size_of::<Scalar>();
    steps.begin(true);
    steps.state.factors[steps.rank] = factor;
    // SAFETY: payloads are aligned, and each is written before its post and read after it.
    unsafe {
        steps.reserve(BYTES)?.cast::<Scalar>().write(factor);
        steps.post(BYTES);
        for rank in steps.all_ranks().skip(1) {
            steps.state.factors[rank] = steps.read(rank, BYTES)?.cast::<Scalar>().read();
        }
    }
    steps.finish()
}

#[inline]
fn take_operands(steps: &mut Steps<'_>, input: &Input, piece: Piece) -> Result<()> {
    for owner in 0..steps.ranks {
        steps.state.inputs[owner] = steps.take(owner, input, piece)?;
    }
    Ok(())
}

/// Notes what the ranks must agree on, and describes the input.
#[inline(always)]
fn start(steps: &mut Steps<'_>, call: &Collective) -> Input {
    let block_bytes = call.block_bytes();
    let dtype = if call.call.reduces() { call.dtype.code() } else { 0 };
    steps.note = Note::of_call(call.call, call.op.code(), dtype, call.root, block_bytes);
    let dealt = call.call.splits_input();
    let bytes = if dealt { steps.ranks * block_bytes } else { block_bytes };
    Input {
        start: call.send.cast(),
        bytes,
        dealt,
        readers: steps.ranks,
        block_bytes,
        lendable: true,
    }
}

#[inline]
fn writes_to_peers(steps: &Steps<'_>, call: &Collective) -> bool {
    matches!(call.call, Call::AllReduce | Call::Reduce | Call::Broadcast)
        && call.block_bytes() >= tuning::write_to_peers_from(steps.ranks)
}

#[inline]
fn has_output(steps: &Steps<'_>, call: &Collective) -> bool {
    !call.call.has_root() || steps.rank == call.root
}

#[inline]
fn has_readers(steps: &Steps<'_>, call: &Collective) -> bool {
    !call.call.has_root() || steps.rank != call.root
}
