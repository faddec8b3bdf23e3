//! Calls that receive into the memory that they send from.
//!
//! NCCL leaves their result undefined, but accepts them, and nccl-tests makes them. Here the data is
//! sent from a copy, so the result is right.

use std::ffi::c_void;

use cclkit::{
    Call, Communicator, CopyKind, Direction, Error, Memcpy, Memory, Result, Stream, Transfer,
};
use parking_lot::Mutex;

use crate::operation::Operation;

/// Where each copy starts, so that any adaptor takes it as it is.
const ALIGNMENT: usize = 256;

/// The memory for the copies, which one call uses at a time.
pub(crate) struct SendCopies {
    /// Holds the calls that use the memory.
    stream: Stream,
    /// The last is the largest. Unfinished calls and graphs may still use the others.
    memory: Mutex<Vec<Memory>>,
}

impl SendCopies {
    pub(crate) fn new(stream: Stream) -> Self {
        Self { stream, memory: Mutex::default() }
    }

    /// An all_to_all whose buffers overlap.
    #[inline]
    pub(crate) fn is_needed_for(operation: &Operation, comm: &Communicator) -> bool {
        let Operation::Collective(call) = operation else { return false };
        let bytes = || call.count.saturating_mul(call.dtype.size() * comm.world_size());
        call.call == Call::AllToAll
            && !call.send.is_null()
            && call.send.addr().abs_diff(call.recv.addr()) < bytes()
    }

    /// Points such a call at a copy of its input, and returns the copy to make right before it.
    pub(crate) fn redirect(
        &self,
        operation: &mut Operation,
        comm: &Communicator,
        stream: Option<&Stream>,
    ) -> Result<Option<Memcpy>> {
        let is_needed = Self::is_needed_for(operation, comm);
        let (Operation::Collective(call), true) = (operation, is_needed) else { return Ok(None) };
        let bytes = call.count.saturating_mul(call.dtype.size() * comm.world_size());
        let copy = Memcpy::new(CopyKind::OnDevice, self.reserve(bytes, stream)?, call.send, bytes);
        call.send = copy.dst;
        Ok(Some(copy))
    }

    /// The same for each send of a batch that a receive overlaps.
    pub(crate) fn redirect_sends(
        &self,
        transfers: &mut [Transfer],
        stream: Option<&Stream>,
    ) -> Result<Vec<Memcpy>> {
        let bytes = |one: &Transfer| one.count.saturating_mul(one.dtype.size());
        let range =
            |one: &Transfer| one.buffer.addr()..one.buffer.addr().saturating_add(bytes(one));
        let (mut sends, recvs): (Vec<_>, Vec<_>) = transfers
            .iter_mut()
            .filter(|one| one.count > 0 && !one.buffer.is_null())
            .partition(|one| one.direction == Direction::Send);
        sends.retain(|send| {
            let ours = range(send);
            recvs
                .iter()
                .map(|recv| range(recv))
                .any(|it| it.start < ours.end && ours.start < it.end)
        });
        let room = |send: &Transfer| bytes(send).saturating_add(ALIGNMENT - 1) & !(ALIGNMENT - 1);
        let total = sends.iter().fold(0_usize, |total, send| total.saturating_add(room(send)));
        if total == 0 {
            return Ok(Vec::new());
        }
        let mut next = self.reserve(total, stream)?;
        let redirect = |send: &mut Transfer| {
            let copy = Memcpy::new(CopyKind::OnDevice, next, send.buffer, bytes(send));
            (send.buffer, next) = (next, next.wrapping_byte_add(room(send)));
            copy
        };
        Ok(sends.into_iter().map(redirect).collect())
    }

    fn reserve(&self, bytes: usize, stream: Option<&Stream>) -> Result<*mut c_void> {
        let mut all = self.memory.lock();
        let present = all.last().map_or(0, Memory::bytes);
        if present < bytes {
            if stream.map_or(Ok(false), Stream::is_capturing)? {
                let cause = "a call that receives into its own input needs memory for a copy, which cannot be allocated during a capture";
                return Err(Error::unsupported(cause)
                    .with_help("make the call once before the capture, or use two buffers"));
            }
            all.push(self.stream.device().alloc(bytes.max(2 * present))?);
        }
        Ok(all.last().map_or(std::ptr::null_mut(), Memory::as_ptr))
    }
}

impl Drop for SendCopies {
    fn drop(&mut self) {
        let memory = std::mem::take(self.memory.get_mut());
        if !memory.is_empty() && self.stream.sync().is_err() {
            // SAFETY: the stream is the member's own.
            unsafe { self.stream.release_after_work(memory) };
        }
    }
}
