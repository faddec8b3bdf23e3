//! Reductions, in pieces that bound both MPI's temporary memory and ours.
//!
//! MPI wants every rank in place or none, and here each may choose. So MPI always works out of
//! place, and a rank that is in place copies its input aside first.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use cclkit_adaptor::{Collective, Result, Transfer};
use cclkit_mpi_runtime::sys::Abi;
use cclkit_mpi_runtime::{Work, call, post};

use crate::arithmetic::handles;
use crate::comm::{Comm, pieces};
use crate::movements::copy_unless_same;

const PIECE_BYTES: usize = 16 << 20;
/// From this many bytes a rank, bandwidth matters more than the number of messages.
const LARGE_SHARE: usize = 64 << 10;

/// # Safety
/// Each method's call is checked, and its buffers are valid until it returns: for good if it fails.
impl Comm {
    pub(crate) unsafe fn all_reduce(&self, work: &mut Work, call: Collective) -> Result<()> {
        let (size, (datatype, op)) =
            (call.dtype.size(), handles(self.mpi.constants(), call.dtype, call.op)?);
        if self.prefers_shares(call.block_bytes() / self.ranks) {
            let share =
                |rank: usize| call.count * rank / self.ranks..call.count * (rank + 1) / self.ranks;
            let output = |rank: usize| call.recv.wrapping_byte_add(share(rank).start * size);
            let with = |peer: usize| {
                let recv = Transfer::recv(output(peer), share(peer).len(), call.dtype, peer);
                [recv, Transfer::send(output(self.rank), share(self.rank).len(), call.dtype, peer)]
            };
            // SAFETY: the shares divide both buffers.
            return unsafe {
                self.reduce_share(work, &call, share, output(self.rank))?;
                self.exchange(work, with)
            };
        }
        pieces(call.count, self.step(&call, 1)).try_for_each(|piece| {
            let (recv, count) =
                (call.recv.wrapping_byte_add(piece.start * size), piece.len() as c_int);
            // SAFETY: the piece lies in both buffers.
            unsafe {
                let send = self.input(&call, piece, 1);
                post!(work, MPI_Iallreduce(send, recv, count, datatype, op, self.raw))?;
            }
            self.wait(work)
        })
    }

    pub(crate) unsafe fn reduce(&self, work: &mut Work, call: Collective) -> Result<()> {
        let (datatype, op) = handles(self.mpi.constants(), call.dtype, call.op)?;
        // Between two ranks, Open MPI waits for the peer after every 8 KiB.
        if self.ranks == 2 && call.block_bytes() >= LARGE_SHARE {
            let share = |rank: usize| 0..if rank == call.root { call.count } else { 0 };
            // SAFETY: the root's share is the whole input, and the other rank writes nothing.
            return unsafe { self.reduce_share(work, &call, share, call.recv) };
        }
        pieces(call.count, self.step(&call, 1)).try_for_each(|piece| {
            let start = if self.rank == call.root { piece.start * call.dtype.size() } else { 0 };
            let (recv, count) = (call.recv.wrapping_byte_add(start), piece.len() as c_int);
            // SAFETY: the piece lies in the input, and in the root's output.
            unsafe {
                let send = self.input(&call, piece, 1);
                post!(
                    work,
                    MPI_Ireduce(send, recv, count, datatype, op, call.root as c_int, self.raw)
                )?;
            }
            self.wait(work)
        })
    }

    pub(crate) unsafe fn reduce_scatter(&self, work: &mut Work, call: Collective) -> Result<()> {
        let (datatype, op) = handles(self.mpi.constants(), call.dtype, call.op)?;
        if self.prefers_shares(call.block_bytes()) {
            let share = |rank: usize| call.count * rank..call.count * (rank + 1);
            // SAFETY: the shares are the input's blocks.
            return unsafe { self.reduce_share(work, &call, share, call.recv) };
        }
        pieces(call.count, self.step(&call, self.ranks)).try_for_each(|piece| {
            let (recv, count) = (
                call.recv.wrapping_byte_add(piece.start * call.dtype.size()),
                piece.len() as c_int,
            );
            // SAFETY: the piece lies in the output and in each block of the input.
            unsafe {
                let send = self.input(&call, piece, self.ranks);
                post!(work, MPI_Ireduce_scatter_block(send, recv, count, datatype, op, self.raw))?;
            }
            self.wait(work)
        })
    }

    /// Open MPI's non-blocking reductions pass whole buffers up a tree and down again, which uses
    /// a link in one direction at a time. MPICH's do little better between two ranks.
    fn prefers_shares(&self, share_bytes: usize) -> bool {
        let is_slow = self.ranks == 2 || self.ranks > 2 && self.mpi.library.abi == Abi::OpenMpi;
        is_slow && share_bytes >= LARGE_SHARE
    }

    /// Sends each rank its share of the input, and folds what comes into `output` with MPI's op.
    unsafe fn reduce_share(
        &self,
        work: &mut Work,
        call: &Collective,
        share: impl Fn(usize) -> Range<usize>,
        output: *mut c_void,
    ) -> Result<()> {
        let (dtype, size) = (call.dtype, call.dtype.size());
        let (datatype, op) = handles(self.mpi.constants(), dtype, call.op)?;
        let longest = (0..self.ranks).map(|rank| share(rank).len()).max().unwrap_or_default();
        let step = self.step(call, self.ranks).min(longest);
        let scratch = self.scratch(self.ranks * step * size);
        let slot = |peer: usize| scratch.wrapping_byte_add(peer * step * size);
        for piece in pieces(longest, step) {
            let input =
                |rank| call.send.wrapping_byte_add((share(rank).start + piece.start) * size);
            let count = |rank| share(rank).len().min(piece.end).saturating_sub(piece.start);
            let (own, output) = (count(self.rank), output.wrapping_byte_add(piece.start * size));
            let with = |peer: usize| {
                let recv = Transfer::recv(slot(peer), own, dtype, peer);
                [recv, Transfer::send(input(peer), count(peer), dtype, peer)]
            };
            // SAFETY: each piece lies in its share and fits in its slot. In place, `output` is this
            // rank's own share, which it sends to nobody.
            unsafe {
                self.exchange(work, with)?;
                copy_unless_same(output, input(self.rank), own * size);
                for peer in (0..self.ranks).filter(|&peer| peer != self.rank && own > 0) {
                    call!(work, MPI_Reduce_local(slot(peer), output, own as c_int, datatype, op))?;
                }
            }
        }
        Ok(())
    }

    /// Elements in a piece, where a call takes one from each of `blocks`.
    fn step(&self, call: &Collective, blocks: usize) -> usize {
        (PIECE_BYTES.min(self.max_bytes) / blocks / call.dtype.size()).max(1)
    }

    /// That piece of each of the input's `blocks`, side by side and apart from the output.
    unsafe fn input(&self, call: &Collective, piece: Range<usize>, blocks: usize) -> *const c_void {
        let (start, bytes) = (piece.start * call.dtype.size(), piece.len() * call.dtype.size());
        if !call.is_in_place(self.rank) && (blocks == 1 || piece.len() == call.count) {
            return call.send.wrapping_byte_add(start);
        }
        let scratch = self.scratch(blocks * bytes);
        for block in 0..blocks {
            let from = call.send_block(block).wrapping_byte_add(start);
            // SAFETY: the piece lies in the block, and the scratch holds one for each.
            unsafe { scratch.byte_add(block * bytes).copy_from_nonoverlapping(from, bytes) };
        }
        scratch
    }

    /// It is valid until the next call of this; collectives come one at a time.
    fn scratch(&self, bytes: usize) -> *mut c_void {
        let mut scratch = self.scratch.lock();
        if scratch.len() * 8 < bytes {
            *scratch = vec![0; bytes.div_ceil(8)];
        }
        scratch.as_mut_ptr().cast()
    }
}
