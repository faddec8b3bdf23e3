//! Collectives that run while a program's own messages are under way.

use std::sync::mpsc;
use std::time::Duration;

use cclkit::{Call, Communicator, Direction, Result, Stream};

use super::{COUNTS, LARGE_COUNT, Scene, pause};
use crate::protocol::{State, Verdict};
use crate::rank::memory::{Arena, Staged};

/// After this, calls that are allowed to deadlock are taken to have done so.
const DEADLOCK: Duration = Duration::from_millis(300);

/// Makes this rank's sends of `ring`, or its receives.
fn half(
    ring: &Staged<'_>,
    direction: Direction,
    comm: &Communicator,
    stream: &Stream,
) -> Result<()> {
    let mut transfers = ring.image.transfers.iter().filter(|placed| placed.direction == direction);
    transfers.try_for_each(|placed| ring.transfer(placed, comm, stream))
}

impl Scene<'_> {
    /// The `early` half of `ring` waits on a thread of its own, and the other half starts only
    /// after `collective` has finished.
    pub(super) fn around_ring(
        &self,
        ring: &Staged<'_>,
        early: Direction,
        side: &Stream,
        collective: impl FnOnce(),
    ) {
        let rig = self.rig;
        let late = if early == Direction::Send { Direction::Recv } else { Direction::Send };
        let transfer = |direction, stream| {
            rig.link.must(half(ring, direction, &rig.world, stream));
            rig.sync(stream);
        };
        std::thread::scope(|scope| {
            rig.spawn(scope, || transfer(early, side));
            pause(5);
            collective();
            rig.sync(&rig.stream);
            rig.link.doing("in the second half of", Some(ring.image.operation));
            transfer(late, &rig.stream);
        });
    }

    /// Sends, then receives, are pending across the call. They are as long as its blocks, so that
    /// a library which confuses the two does not notice.
    pub(super) fn pending_messages(&self, arena: &mut Arena) {
        let rig = self.rig;
        let is_barrier = self.call == Call::Barrier;
        let side = rig.new_stream();
        let counts = COUNTS.into_iter().chain((rig.ranks == 2).then_some(LARGE_COUNT));
        let rounds = counts.flat_map(|count| [(Direction::Send, count), (Direction::Recv, count)]);
        for (round, (early, count)) in rounds.enumerate() {
            let calls = [Call::Send, self.call].into_iter().take(if is_barrier { 1 } else { 2 });
            let images =
                calls.zip(2 * round..).map(|(call, number)| self.image(call, count, number));
            let staged = rig.place(arena, images.collect());
            rig.load(&staged);
            self.around_ring(&staged[0], early, &side, || match staged.get(1) {
                Some(collective) => rig.call(collective, &rig.world, &rig.stream),
                None => {
                    rig.link.doing("in a barrier", None);
                    rig.link.must(rig.world.barrier(&rig.stream));
                }
            });
            rig.fetch_and_verify(&staged);
        }
    }

    /// One of two ranks sends before the call, and the other receives after it. That may fail, or
    /// deadlock until it is aborted. Where it ends well, every result must be right.
    pub(super) fn crossed_message(&self, arena: &mut Arena) {
        let (rig, link) = (self.rig, self.rig.link);
        let (comm, stream) = (rig.new_world(), rig.new_stream());
        // The root is rank 0, and the message goes the same way as the call's own data.
        let sender = usize::from(!matches!(self.call, Call::Broadcast | Call::Scatter));
        let images = [self.image(Call::Send, COUNTS[1], 1), self.image(self.call, COUNTS[1], 0)];
        let staged = rig.place_each(arena, images);
        let [ring, collective] = &staged;
        // Once in a safe order, so that every connection is made.
        rig.load(&staged);
        staged.iter().for_each(|staged| rig.call(staged, &comm, &stream));
        rig.sync(&stream);
        rig.load(&staged);
        link.barrier();

        link.doing(
            "in a send and recv that the ranks order differently around",
            Some(collective.image.operation),
        );
        let crossed = || {
            let send = || half(ring, Direction::Send, &comm, &stream);
            let rest = || {
                collective.call(&comm, &stream)?;
                half(ring, Direction::Recv, &comm, &stream)
            };
            if rig.rank == sender {
                send().and_then(|()| rest())
            } else {
                rest().and_then(|()| send())
            }?;
            stream.sync()
        };
        let ended_well = std::thread::scope(|scope| {
            let (done, outcome) = mpsc::channel();
            rig.spawn(scope, move || done.send(crossed().is_ok()));
            let ended_well = outcome.recv_timeout(DEADLOCK) == Ok(true);
            if link.share(&[u8::from(ended_well)]).iter().any(|theirs| theirs == &[0]) {
                link.doing(
                    "aborting a send and recv that the ranks order differently around",
                    Some(collective.image.operation),
                );
                link.must(comm.abort());
            }
            ended_well
        });
        if ended_well {
            rig.fetch_and_verify(&staged);
        }
        link.barrier();
        link.retire(Verdict::Passed, State::Spent);
    }
}
