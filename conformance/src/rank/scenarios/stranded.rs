//! Calls that wait for a rank which never comes, each on a communicator of its own.

use std::thread::Scope;

use cclkit::{Call, Communicator, DType, Feature, Op, Stream};

use super::{COUNTS, LARGE_COUNT, Scene, pause};
use crate::cases::{CALLS, NEED_EVERY_RANK, Operation, Traffic};
use crate::fault::{Fault, Symptom};
use crate::rank::memory::{Arena, Staged};
use crate::rule::Rule;

/// Communicators and streams that a scenario needs for itself, under a declared limit.
const RESERVED: usize = 8;

/// One way to wait for a peer.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    /// The operation's, or a barrier.
    call: Call,
    operation: Operation,
    /// Whether it is its communicator's first call, and so may have to connect.
    is_first: bool,
    /// Whether nothing is queued behind it. A later call that the host refuses would hide its answer.
    is_last: bool,
}

pub(super) struct Stranded<'a> {
    wait: Wait,
    /// Before the stream, so that it is dropped first.
    pub(super) comm: Communicator,
    stream: Stream,
    staged: Staged<'a>,
}

impl Scene<'_> {
    /// `call` with rank 0 and with rank 1 as its root or its receiver, in the smallest and the
    /// largest size, once as a first call, and once as a last one.
    pub(super) fn waits_of(&self, call: Call) -> Vec<Wait> {
        let wait = |count, root, is_first, is_last| {
            let carrier = if call == Call::Barrier { Call::AllReduce } else { call };
            let plain = Operation::new(carrier, DType::F32, self.rig.ranks, count);
            let traffic = [Traffic::AllToFirst, Traffic::ToLast][root];
            Wait {
                call,
                operation: Operation { root, traffic, ..plain }.legal(),
                is_first,
                is_last,
            }
        };
        let has_sides = call.has_root() || matches!(call, Call::Send | Call::Batch);
        let forms = [
            (COUNTS[0], false, false),
            (LARGE_COUNT, false, false),
            (COUNTS[1], true, false),
            (COUNTS[1], false, true),
        ];
        let sides = (0..1 + usize::from(has_sides)).flat_map(|root| forms.map(|it| (root, it)));
        sides
            .map(|(root, (count, is_first, is_last))| wait(count, root, is_first, is_last))
            .collect()
    }

    /// Two waits for each kind of call. `turn` decides which.
    pub(super) fn waits_of_every_call(&self, turn: usize) -> Vec<Wait> {
        let some = |(index, &call): (usize, &Call)| {
            let all = Vec::from_iter(self.waits_of(call).into_iter().filter(|it| !it.is_last));
            [0, 4].map(|step| all[(turn + index + step) % all.len()])
        };
        CALLS.iter().chain(&[Call::Barrier]).enumerate().flat_map(some).collect()
    }

    /// A rank that passes data on must not do so after its own receive has failed.
    pub(super) fn last_waits_of_rooted_calls(&self) -> impl Iterator<Item = Wait> {
        let rooted = CALLS.iter().filter(|call| call.has_root());
        rooted.flat_map(|&call| self.waits_of(call)).filter(|wait| wait.is_last)
    }

    /// Gets as many of `waits` ready as the adaptor can have at once. It needs `threads` for any.
    pub(super) fn prepare<'a>(
        &self,
        arena: &'a mut Arena,
        mut waits: Vec<Wait>,
    ) -> Vec<Stranded<'a>> {
        let (rig, can) = (self.rig, self.rig.world.capabilities());
        let limit = can.max_communicators().into_iter().chain(can.max_streams()).min();
        waits.retain(|wait| {
            rig.has(Feature::Threads) && rig.is_taken(wait.call, DType::F32, Op::Sum).is_ok()
        });
        // Each may need a second communicator, for derived collectives.
        waits.truncate(limit.map_or(usize::MAX, |most| most.saturating_sub(RESERVED) / 2));
        let images = waits.iter().enumerate().map(|(round, it)| self.image_of(it.operation, round));
        let staged = rig.place_sparing_copies(arena, images.collect());
        let ready = |(wait, staged)| {
            let it = Stranded { wait, comm: rig.new_world(), stream: rig.new_stream(), staged };
            rig.load([&it.staged]);
            if !wait.is_first {
                rig.link.must(it.start());
                rig.sync(&it.stream);
                rig.load([&it.staged]);
            }
            it
        };
        waits.into_iter().zip(staged).map(ready).collect()
    }

    /// Starts each of `calls` on a thread that ends when the call has, and expects errors.
    pub(super) fn strand<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        calls: &'scope [Stranded<'_>],
    ) {
        for call in calls {
            self.rig.spawn(scope, move || {
                let Stranded { comm, stream, staged, .. } = call;
                // The calls that are queued behind the first must end too. The failure must not be
                // forgotten because the copy after them went well.
                let later =
                    || (0..2).try_for_each(|_| call.start()).and_then(|()| staged.download(stream));
                let is_taken = call.start().is_ok() && (call.wait.is_last || later().is_ok());
                if call.needs(self.number) && is_taken && comm.adaptor_reports_success(stream) {
                    self.note_false_success(&call.name());
                }
                self.await_failed_work(stream);
            });
        }
    }

    /// Where the adaptor allows it, a send and a recv wait on `comm` too, beside an all_reduce.
    pub(super) fn strand_transfers<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        ring: &'scope Staged<'_>,
        comm: &'scope Communicator,
    ) {
        let rig = self.rig;
        if rig.ranks != 2 || self.call != Call::AllReduce || !rig.has(Feature::IndependentTransfers)
        {
            return;
        }
        for placed in &ring.image.transfers {
            rig.spawn(scope, move || {
                let stream = rig.new_stream();
                // It only has to end.
                drop(ring.transfer(placed, comm, &stream));
                self.await_failed_work(&stream);
            });
        }
    }

    pub(super) fn note_false_success(&self, call: &str) {
        let message = format!(
            "{call} could not finish without rank {}, yet the call, stream_sync and async_error \
             all reported success",
            self.number
        );
        self.rig.link.note_fault(Fault::new(Symptom::Breach, message).under(Rule::ErrorsSurface));
    }

    /// The host reports a failure as soon as it knows of it, even if the device never gives up.
    pub(super) fn await_failed_work(&self, stream: &Stream) {
        while stream.adaptor_reports_pending() {
            pause(1);
        }
    }
}

impl Stranded<'_> {
    pub(super) fn start(&self) -> cclkit::Result<()> {
        match self.wait.call {
            Call::Barrier => self.comm.barrier(&self.stream),
            _ => self.staged.call(&self.comm, &self.stream),
        }
    }

    pub(super) fn finish(&self) -> cclkit::Result<()> {
        self.start().and_then(|()| self.stream.sync())
    }

    pub(super) fn name(&self) -> String {
        match self.wait.call {
            Call::Barrier => "a barrier".to_owned(),
            _ => self.wait.operation.to_string(),
        }
    }

    /// Its buffers, if the call has any.
    pub(super) fn staged(&self) -> Option<&Staged<'_>> {
        (self.wait.call != Call::Barrier).then_some(&self.staged)
    }

    /// Of two ranks, the one whose lateness holds up the other.
    pub(super) fn awaited_rank(&self) -> usize {
        let Operation { call, root, count, traffic, .. } = self.wait.operation;
        // A large message holds up its sender too.
        let receiver = usize::from(traffic == Traffic::ToLast);
        match call {
            Call::Broadcast | Call::Scatter => root,
            Call::Reduce | Call::Gather => 1 - root,
            Call::Send | Call::Batch if count == LARGE_COUNT => receiver,
            Call::Send | Call::Batch => 1 - receiver,
            _ => usize::from(self.wait.is_first),
        }
    }

    /// Whether this rank's part cannot finish without `peer`.
    pub(super) fn needs(&self, peer: usize) -> bool {
        let (Operation { call, root, .. }, image) = (self.wait.operation, &self.staged.image);
        match call {
            Call::Broadcast | Call::Scatter => peer == root,
            Call::Reduce | Call::Gather => image.rank == root,
            _ => NEED_EVERY_RANK.contains(&call) || image.receives_from(peer),
        }
    }
}
