//! Messages of any length.

use std::ffi::c_int;

use cclkit_adaptor::{Direction, Result, Transfer};
use cclkit_mpi_runtime::{Work, post};

use crate::comm::{Comm, pieces};

/// A user's waiting `recv` must not take a collective's message.
const USER_TAG: c_int = 0;
const COLLECTIVE_TAG: c_int = 1;

/// # Safety
/// Each method's buffers are valid until it returns, and for good if it fails.
impl Comm {
    pub(crate) unsafe fn send(&self, work: &mut Work, call: Transfer) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run(work, [call], USER_TAG) }
    }

    pub(crate) unsafe fn recv(&self, work: &mut Work, call: Transfer) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run(work, [call], USER_TAG) }
    }

    pub(crate) unsafe fn batch(&self, work: &mut Work, calls: &[Transfer]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run(work, calls.iter().copied(), USER_TAG) }
    }

    /// A step of a collective: what `with` gives for each other rank.
    pub(crate) unsafe fn exchange<I: IntoIterator<Item = Transfer>>(
        &self,
        work: &mut Work,
        with: impl Fn(usize) -> I,
    ) -> Result<()> {
        // Each rank starts with the next, so that they do not all send to one.
        let peers = (1..self.ranks).map(|distance| (self.rank + distance) % self.ranks);
        // SAFETY: the caller's promise.
        unsafe { self.run(work, peers.flat_map(with), COLLECTIVE_TAG) }
    }

    unsafe fn run(
        &self,
        work: &mut Work,
        transfers: impl IntoIterator<Item = Transfer>,
        tag: c_int,
    ) -> Result<()> {
        let (byte, comm) = (self.byte(), self.raw);
        // A recv answers the peer's offer at once, and the peer's data then fills the link. Our own
        // offer must be out by then, or the two directions take turns.
        let mut transfers = Vec::from_iter(transfers);
        transfers.sort_by_key(|transfer| transfer.direction == Direction::Recv);
        for transfer in transfers {
            for piece in pieces(transfer.bytes(), self.max_bytes) {
                let start = transfer.buffer.wrapping_byte_add(piece.start);
                let (bytes, peer) = (piece.len() as c_int, transfer.peer as c_int);
                // SAFETY: the piece lies in the transfer's buffer.
                unsafe {
                    match transfer.direction {
                        Direction::Send => {
                            post!(work, MPI_Isend(start, bytes, byte, peer, tag, comm))
                        }
                        Direction::Recv => {
                            post!(work, MPI_Irecv(start, bytes, byte, peer, tag, comm))
                        }
                    }?;
                }
            }
        }
        self.wait(work)
    }
}
