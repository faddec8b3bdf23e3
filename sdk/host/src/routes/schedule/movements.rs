//! The collectives that only move data, from sends and receives.

use std::ffi::c_void;

use super::{Chunk, Schedule};
use crate::{AllToAllV, Collective, Result, Transfer};

/// A chain's chunks are this share of a region: small, so that its later links start soon.
pub(super) const CHAIN_PARTS: usize = 4;

impl Schedule<'_> {
    /// all_gather, all_to_all, gather or scatter: each block goes straight to where it belongs.
    pub(super) fn direct(&mut self, call: &Collective) -> Result<()> {
        let (rank, ranks) = (self.rank, self.ranks());
        let [send, recv] = call.transfers_with(rank, rank, ranks);
        self.copy(recv.buffer, send.buffer, send.bytes())?;
        self.exchange_with_peers(|peer| call.transfers_with(peer, rank, ranks))
    }

    pub(super) fn direct_all_to_all_v(&mut self, call: &AllToAllV<'_>) -> Result<()> {
        self.copy_to_self(&[call.send_to(self.rank), call.recv_from(self.rank)])?;
        self.exchange_with_peers(|peer| [call.send_to(peer), call.recv_from(peer)])
    }

    /// Exchanges a send and a receive, either of which may be empty, with every other rank.
    pub(super) fn exchange_with_peers(
        &mut self,
        with: impl Fn(usize) -> [Transfer; 2],
    ) -> Result<()> {
        self.exchange(&self.peers().flat_map(with).collect::<Vec<_>>())
    }

    pub(super) fn broadcast(&mut self, call: &Collective) -> Result<()> {
        let is_root = self.rank == call.root;
        let data = if is_root { call.send.cast_mut() } else { call.recv };
        // With one chunk, a chain's links would run one after another.
        if self.ranks() == 2 || call.block_bytes() <= self.scratch.share(CHAIN_PARTS) {
            self.broadcast_down_tree(call, data)?;
        } else {
            self.broadcast_along_chain(call, data)?;
        }
        self.copy(call.recv, data, call.block_bytes())
    }

    /// A binomial tree: the ranks that have the data double at each step.
    fn broadcast_down_tree(&mut self, call: &Collective, data: *mut c_void) -> Result<()> {
        let (ranks, place) = (self.ranks(), self.place_after(call.root));
        for reach in (0..).map(|step| 1 << step).take_while(|&reach| reach < ranks) {
            if place < reach && place + reach < ranks {
                self.exchange(&[Transfer::send(data, call.count, call.dtype, self.ahead(reach))])?;
            } else if (reach..2 * reach).contains(&place) {
                self.exchange(&[Transfer::recv(data, call.count, call.dtype, self.behind(reach))])?;
            }
        }
        Ok(())
    }

    /// Each rank passes each chunk on to the next, so none sends more than the data.
    fn broadcast_along_chain(&mut self, call: &Collective, data: *mut c_void) -> Result<()> {
        let place = self.place_after(call.root);
        let (has_previous, has_next) = (place > 0, place + 1 < self.ranks());
        let (previous, next) = (self.behind(1), self.ahead(1));
        let overlaps = self.planner.wire(call.dtype).is_some_and(|wire| self.planner.batches(wire));
        let mut round = Vec::new();
        for chunk @ Chunk { count, .. } in self.chunks(call.count, call.dtype, CHAIN_PARTS) {
            round.extend(
                has_previous
                    .then(|| Transfer::recv(chunk.within(data), count, call.dtype, previous)),
            );
            self.exchange(&std::mem::take(&mut round))?;
            round.extend(
                has_next.then(|| Transfer::send(chunk.within(data), count, call.dtype, next)),
            );
            // With a native batch, the send goes together with the next chunk's receive.
            if !overlaps {
                self.exchange(&std::mem::take(&mut round))?;
            }
        }
        self.exchange(&round)
    }

    /// How far round the ring this rank is from `first`.
    pub(super) fn place_after(&self, first: usize) -> usize {
        (self.rank + self.ranks() - first) % self.ranks()
    }

    pub(super) fn ahead(&self, distance: usize) -> usize {
        (self.rank + distance) % self.ranks()
    }

    pub(super) fn behind(&self, distance: usize) -> usize {
        self.ahead(self.ranks() - distance)
    }
}
