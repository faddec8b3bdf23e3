//! Messages between two ranks. Those that leave the island cross the link with no leader between.

use std::ops::Range;

use cclkit::CopyKind::{ToDevice, ToHost};
use cclkit::{Collective, DType, Direction, Result, Transfer};

use crate::collectives::{Across, at};
use crate::crossing::Crossing;
use crate::pipeline::Slot;

impl Across<'_> {
    pub(crate) unsafe fn transfer(&self, transfer: Transfer) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.within_island(transfer) {
                Some(near) => self.island.raw().transfer(&near, self.stream),
                None => self.exchange(&[], &[transfer], 1),
            }
        }
    }

    pub(crate) unsafe fn all_to_all(&self, call: &Collective) -> Result<()> {
        let with = |peer| {
            let recv = Transfer::recv(call.recv_block(peer), call.count, call.dtype, peer);
            [Transfer::send(call.send_block(peer), call.count, call.dtype, peer), recv]
        };
        // SAFETY: the caller's promise.
        unsafe { self.trade(with) }
    }

    /// A send and a receive for every rank, each of which makes this call too.
    pub(crate) unsafe fn trade(&self, with: impl Fn(usize) -> [Transfer; 2]) -> Result<()> {
        let ranks = self.beyond.layout.places.len();
        let (mut near, mut far) = (Vec::new(), Vec::new());
        for transfer in (0..ranks).flat_map(with).filter(|transfer| transfer.count > 0) {
            match self.within_island(transfer) {
                Some(transfer) => near.push(transfer),
                None => far.push(transfer),
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.exchange(&near, &far, ranks) }
    }

    fn within_island(&self, mut transfer: Transfer) -> Option<Transfer> {
        let place = self.beyond.layout.places[transfer.peer];
        transfer.peer = place.member;
        (place.island == self.place().island).then_some(transfer)
    }

    /// `far` holds one transfer per peer and direction, and `peers` is the same at both its ends.
    unsafe fn exchange(&self, near: &[Transfer], far: &[Transfer], peers: usize) -> Result<()> {
        let (link, pipeline) = (&self.beyond.link, &self.beyond.pipeline);
        // Even with no transfer: the island then lets go of its last stream, which may be gone soon.
        // SAFETY: the caller's promise.
        unsafe { self.island.raw().batch(near, self.stream) }.and_then(|()| self.settle())?;

        // Each unfinished transfer's piece, as it lies on the device and in the slot.
        let pieces = |piece: Range<usize>, slot: Slot| {
            far.iter().filter(move |far| far.bytes() > piece.start).map(move |far| {
                let half = if far.direction == Direction::Send { slot.data } else { slot.inbox };
                let mut staged = *far;
                staged.buffer =
                    half.wrapping_byte_add(far.peer % peers * pipeline.piece_bytes(peers));
                (staged.count, staged.dtype) =
                    (far.bytes().min(piece.end) - piece.start, DType::U8);
                (at(far.buffer, &piece), staged)
            })
        };
        let collect = |piece: Range<usize>, slot| {
            let stage = |(on_device, staged): (_, Transfer)| match staged.direction {
                // SAFETY: the piece lies in the buffer and in the slot.
                Direction::Send => unsafe {
                    self.copy(ToHost, staged.buffer, on_device, staged.count).map(|()| staged)
                },
                Direction::Recv => Ok(staged),
            };
            pieces(piece, slot).map(stage).collect::<Result<_>>().map(Crossing::Transfers)
        };
        let deliver = |piece, slot| {
            let mut come = pieces(piece, slot).filter(|(_, it)| it.direction == Direction::Recv);
            // SAFETY: as above.
            come.try_for_each(|(to, it)| unsafe { self.copy(ToDevice, to, it.buffer, it.count) })
        };
        let longest = far.iter().map(Transfer::bytes).max().unwrap_or(0);
        // SAFETY: the crossing is of a piece for each peer in each half of the slot.
        unsafe { pipeline.run(Some(link), self.stream, (longest, peers), collect, deliver) }
    }
}
