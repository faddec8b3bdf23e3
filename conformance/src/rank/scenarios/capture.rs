//! Calls that are captured in graphs.

use cclkit::{Communicator, DType, Op, Stream};

use super::{COUNTS, LARGE_COUNT, Scene, pause};
use crate::cases::{Offset, Operation};
use crate::rank::memory::{Arena, Captured, Staged};
use crate::rank::rig::Skip;

impl Scene<'_> {
    /// Also a call that is done on the side, while the stream is captured, has had time to show.
    pub(super) fn nothing_runs_at_capture(&self, arena: &mut Arena) -> Result<(), Skip> {
        let rig = self.require_capture().map(|()| self.rig)?;
        for (round, count) in COUNTS.into_iter().enumerate() {
            let [staged] = rig.place_each(arena, [self.image(self.call, count, round)]);
            rig.load([&staged]);
            let before = staged.contents();
            let _graph = self.capture(&staged, &rig.world);
            rig.link.barrier();
            pause(2);
            rig.fetch([&staged]);
            if staged.contents() != before {
                let operation = staged.image.operation;
                rig.link.breach(format!(
                    "capturing {operation} changed its buffers before the graph was launched"
                ));
            }
        }
        Ok(())
    }

    /// The buffers hold other data during the capture, and at every second launch.
    pub(super) fn replay_reads_new_data(&self, arena: &mut Arena) -> Result<(), Skip> {
        let (rig, stream) = self.require_capture().map(|()| (self.rig, &self.rig.stream))?;
        let plain = |count| Operation::new(self.call, DType::F32, rig.ranks, count);
        let mut operations = Vec::from(COUNTS.map(plain));
        operations.push(Operation { in_place: true, ..plain(COUNTS[1]) });
        operations.extend((rig.ranks == 2).then(|| plain(LARGE_COUNT)));
        operations.push(Operation {
            dtype: DType::BF16,
            offset: Offset::Mixed,
            ..plain(COUNTS[1])
        });
        if self.call.reduces() {
            operations
                .extend([Op::Avg, Op::PreMulSum].map(|op| Operation { op, ..plain(COUNTS[1]) }));
        }
        operations.retain(|it| {
            self.can_run(it) && rig.world.check_capture(it.call, it.dtype, it.op).is_ok()
        });
        for (round, operation) in operations.into_iter().enumerate() {
            let image = || self.image_of(Operation { root: round, ..operation }, round);
            let [work, inputs, decoy] =
                rig.place_each(arena, [image(), image(), self.decoy(&image(), round)]);
            rig.load([&inputs, &decoy]);
            rig.link.must(work.copy_from(&decoy, stream));
            rig.sync(stream);
            let graph = self.capture(&work, &rig.world);
            for _ in 0..2 {
                for data in [&decoy, &inputs] {
                    rig.link.must(work.copy_from(data, stream));
                    self.launch(&graph, stream);
                }
                rig.fetch_and_verify([&work]);
            }
        }
        Ok(())
    }

    /// Of three calls of one shape, the first waits for a late peer, and holds up the second on its
    /// stream. If the third, on another stream, gets ahead, it meets the late rank's second.
    pub(super) fn launches_keep_their_order(&self, arena: &mut Arena) -> Result<(), Skip> {
        let rig = self.require_capture().map(|()| self.rig)?;
        let (other, ranks) = (rig.new_stream(), rig.ranks);
        let operation = Operation::new(self.call, DType::F32, ranks, COUNTS[1]);
        let calls = rig.place_each(arena, [0, 1, 2].map(|round| self.image_of(operation, round)));
        let graphs = calls.each_ref().map(|call| self.capture(call, &rig.world));
        let captured = [[true, true, false], [true, false, true], [true, true, true]];
        for (round, is_captured) in captured.into_iter().cycle().take(6).enumerate() {
            rig.load(&calls);
            self.start_with_one_late(round);
            for (index, stream) in [&rig.stream, &rig.stream, &other].into_iter().enumerate() {
                match is_captured[index] {
                    true => self.launch(&graphs[index], stream),
                    false => rig.call(&calls[index], &rig.world, stream),
                }
                if rig.rank == round % ranks {
                    rig.sync(stream);
                }
            }
            rig.sync(&other);
            rig.fetch_and_verify(&calls);
        }
        Ok(())
    }

    /// Two graphs are launched in the other order, and then the second outlives the first.
    pub(super) fn two_graphs(&self, arena: &mut Arena) -> Result<(), Skip> {
        let (rig, stream) = self.require_capture().map(|()| (self.rig, &self.rig.stream))?;
        for counts in [[COUNTS[1]; 2], [COUNTS[0], COUNTS[2]]] {
            let images = [0, 1].map(|round| self.image(self.call, counts[round], round));
            let staged = rig.place_each(arena, images);
            let [first, second] = staged.each_ref().map(|it| self.capture(it, &rig.world));
            rig.load(&staged);
            self.launch(&second, stream);
            self.launch(&first, stream);
            rig.fetch_and_verify(&staged);

            drop(first);
            rig.load([second.staged]);
            self.launch(&second, stream);
            rig.fetch_and_verify([second.staged]);
        }
        Ok(())
    }

    /// The communicator has made no connection when its call is captured.
    pub(super) fn first_call_captured(&self, arena: &mut Arena) -> Result<(), Skip> {
        let rig = self.require_capture().map(|()| self.rig)?;
        let comm = rig.new_world();
        let staged = rig.place_each(arena, [0, 1].map(|it| self.image(self.call, COUNTS[1], it)));
        rig.load(&staged);
        self.start_with_one_late(1);
        let graph = self.capture(&staged[0], &comm);
        self.launch(&graph, &rig.stream);
        rig.call(&staged[1], &comm, &rig.stream);
        rig.fetch_and_verify(&staged);
        drop(graph);
        rig.release(comm);
        Ok(())
    }

    fn require_capture(&self) -> Result<(), Skip> {
        let checked = self.rig.world.check_capture(self.call, DType::F32, Op::Sum);
        checked.map_err(|error| Skip(error.message().to_owned()))
    }

    fn capture<'a>(&self, staged: &'a Staged<'_>, comm: &Communicator) -> Captured<'a> {
        self.rig.link.doing("capturing", Some(staged.image.operation));
        self.rig.link.must(staged.capture(comm, &self.rig.stream))
    }

    fn launch(&self, graph: &Captured<'_>, stream: &Stream) {
        self.rig.link.doing("launching a graph with", Some(graph.staged.image.operation));
        self.rig.link.must(graph.launch(stream));
    }
}
