//! A batch on an adaptor whose transfers are independent: each peer and direction gets a stream of
//! its own, and a thread too where calls may block, so that none waits for another.

use std::thread;

use parking_lot::Mutex;

use super::Native;
use crate::{Error, ErrorKind, Feature, Result, Stream, Transfer};

/// Made as batches need them, and kept: at most two for each peer.
#[derive(Default)]
pub(super) struct SideStreams(Mutex<Vec<Stream>>);

impl SideStreams {
    /// Calls `issue` for each transfer, after the work on `stream` and before its later work.
    pub(super) fn fan_out(
        &self,
        native: &Native,
        mut transfers: Vec<Transfer>,
        stream: &Stream,
        issue: impl Fn(&Transfer, &Stream) -> Result<()> + Sync,
    ) -> Result<()> {
        let way = |transfer: &Transfer| (transfer.peer, transfer.direction);
        transfers.sort_by_key(way);
        let ways: Vec<_> = transfers.chunk_by(|a, b| way(a) == way(b)).collect();
        if ways.len() <= 1 {
            return transfers.iter().try_for_each(|transfer| issue(transfer, stream));
        }
        let mut sides = self.0.lock();
        while sides.len() < ways.len() {
            sides.push_mut(native.device.create_stream()?).users().enter(&native.health);
        }
        let (sides, start) = (&sides[..ways.len()], stream.record()?);
        sides.iter().try_for_each(|side| side.wait_event(&start))?;

        // Failing at once cancels the other ways, which the caller is about to wait for.
        let fail = |error| native.health.fail(error);
        let run = |index: usize| {
            ways[index].iter().try_for_each(|transfer| issue(transfer, &sides[index])).map_err(fail)
        };
        if native.device.capabilities().has(Feature::NeverBlocks) {
            (0..ways.len()).try_for_each(run)?;
        } else {
            thread::scope(|scope| {
                let spawn = |index| {
                    crate::thread_builder("cclkit-transfer").spawn_scoped(scope, move || run(index))
                };
                let others = (1..ways.len()).map(spawn).collect::<Result<Vec<_>, _>>();
                let others =
                    others.map_err(|cause| fail(Error::system("starting a thread", cause)))?;
                run(0)?;
                let panicked = |_| {
                    fail(
                        Error::new(ErrorKind::Internal, "a send or recv crashed (a Rust panic)")
                            .with_help("this is a bug in cclkit; please report it"),
                    )
                };
                others.into_iter().try_for_each(|other| other.join().map_err(panicked)?)
            })?;
        }
        sides.iter().try_for_each(|side| stream.wait_event(&side.record()?))
    }

    pub(super) fn take(&mut self) -> Vec<Stream> {
        std::mem::take(self.0.get_mut())
    }
}
