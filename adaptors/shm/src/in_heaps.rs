//! Large all_reduce, reduce and broadcast, where every rank's buffers are `alloc` memory. Each rank
//! works out one slice from the inputs where they lie, and writes it to every output.
//!
//! Only that rank touches that slice of any buffer, so the call may be in place.

use cclkit_adaptor::{Call, Collective, Result};

use crate::copy::deliver;
use crate::steps::Steps;
use crate::tuning::{HOT_PIECE, STREAM_SLICES_FROM};

/// Where a rank's buffers lie in its heap.
#[derive(Clone, Copy)]
struct Offsets {
    send: usize,
    recv: usize,
    /// Their size, which is zero if either lies elsewhere.
    bytes: usize,
}

/// Does the call and returns true, or returns false on every rank.
///
/// # Safety
/// The host has checked the call, and its buffers stay valid until this returns.
pub(crate) unsafe fn try_call(steps: &mut Steps<'_>, call: &Collective) -> Result<bool> {
    let shared = steps.shared;
    let outcome = match find_buffers(steps, call) {
        // SAFETY: the caller's promise.
        Ok(true) => unsafe { share_out(steps, call) }.map(|()| true),
        other => other,
    };
    outcome.inspect_err(|_| shared.take_back(call.recv.cast(), call.block_bytes()))
}

/// # Safety
/// As for [`try_call`], once the buffers are found.
unsafe fn share_out(steps: &mut Steps<'_>, call: &Collective) -> Result<()> {
    let shared = steps.shared;
    let bytes = call.block_bytes();
    let slice = bytes.div_ceil(steps.ranks).next_multiple_of(64);
    let end = bytes.min((steps.rank + 1) * slice);
    let (first, receivers) = match call.call {
        Call::Reduce => (call.root, call.root..call.root + 1),
        _ => (steps.rank, 0..steps.ranks),
    };
    let (input, output) = (steps.state.inputs[first], steps.state.outputs[first]);
    // A line that has just been read is in the cache already.
    let streams = bytes >= STREAM_SLICES_FROM && (call.call == Call::Broadcast || input != output);
    let start = steps.rank * slice;
    steps.state.inputs.iter_mut().for_each(|input| *input = input.wrapping_add(start));
    shared.write_to_peers((start..end).step_by(HOT_PIECE), |at| {
        let length = HOT_PIECE.min(end - at);
        // SAFETY: the piece lies in every buffer, and the draft holds a piece.
        unsafe {
            let result = if call.call == Call::Broadcast {
                steps.state.inputs[call.root]
            } else {
                let result = if streams { steps.state.draft.as_mut_ptr() } else { output.add(at) };
                steps.fold(call, result, length);
                result
            };
            for output in &steps.state.outputs[receivers.clone()] {
                deliver(output.add(at), result, length, streams);
            }
        }
        steps.state.inputs.iter_mut().for_each(|input| *input = input.wrapping_add(length));
    })?;
    steps.barrier()?;
    shared.heap.confirm_shared(call.recv.cast(), bytes)
}

/// Sets the state's inputs and outputs, if all lie in heaps.
fn find_buffers(steps: &mut Steps<'_>, call: &Collective) -> Result<bool> {
    const BYTES: usize = size_of::<Offsets>();
    let (shared, bytes) = (steps.shared, call.block_bytes());
    // A buffer that this rank does not use is null, and the other stands in for it.
    let send = if call.send.is_null() { call.recv.cast_const() } else { call.send };
    let recv = if call.recv.is_null() { call.send } else { call.recv.cast_const() };
    let own = match [send, recv].map(|start| shared.heap.offset_of(start.cast(), bytes)) {
        [Some(send), Some(recv)] => Offsets { send, recv, bytes },
        _ => Offsets { send: 0, recv: 0, bytes: 0 },
    };
    steps.state.inputs[steps.rank] = send.cast();
    steps.state.outputs[steps.rank] = call.recv.cast();
    steps.begin(true);
    // SAFETY: the payload is reserved, and aligned.
    unsafe { steps.reserve(BYTES)?.cast::<Offsets>().write(own) };
    steps.post(BYTES);
    let mut all_found = own.bytes == bytes;
    for peer in steps.all_ranks().skip(1) {
        // SAFETY: the peer has posted it.
        let theirs = unsafe { steps.read(peer, BYTES)?.cast::<Offsets>().read() };
        all_found &= theirs.bytes == bytes;
        if all_found {
            let end = theirs.send.max(theirs.recv) + bytes;
            let heap = steps.state.views[peer].of(&shared.heaps[peer], 0, end)?;
            steps.state.inputs[peer] = heap.wrapping_add(theirs.send);
            steps.state.outputs[peer] = heap.wrapping_add(theirs.recv);
        }
    }
    steps.finish()?;
    if !all_found {
        steps.keep_swap_order();
    }
    Ok(all_found)
}
