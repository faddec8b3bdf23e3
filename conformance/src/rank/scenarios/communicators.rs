//! Communicators that live beside each other.

use cclkit::{Call, Communicator, DType, Op};

use super::{COUNTS, LARGE_COUNT, Scene, pause};
use crate::cases::{CALLS, Kind, Operation};
use crate::image::Image;
use crate::rank::memory::Arena;

impl Scene<'_> {
    /// Communicators of several shapes are made and dropped, the older ones too. After each change
    /// all make the same calls on the same memory, which state that is shared or left over spoils.
    pub(super) fn come_and_go(&self, arena: &mut Arena) {
        const SHAPES: [Kind; 4] =
            [Kind::SplitSame, Kind::SplitReversed, Kind::SplitUneven, Kind::SplitAlone];
        let rig = self.rig;
        let mut alive: Vec<(Communicator, usize)> = Vec::new();
        let mut shapes = SHAPES.into_iter().cycle();
        for (round, change) in "+-++-+<+-<".chars().enumerate() {
            let comms = alive.iter().map(|(comm, group)| (comm, *group));
            for (call, count, op) in self.calls_to_repeat(round) {
                for (index, (comm, group)) in comms.clone().chain([(&rig.world, 0)]).enumerate() {
                    let plain = Operation::new(call, DType::F32, comm.world_size(), count);
                    let operation = Operation { op, root: round, ..plain }.legal();
                    if operation.is_possible() {
                        let key = self.key.at(round).at(index).at(group);
                        self.run_on(arena, Image::new(operation, comm.rank(), key), comm);
                    }
                }
            }
            match change {
                // An adaptor may refuse the sizes of the parts.
                '+' => alive.extend(shapes.next().and_then(|it| self.split(&rig.world, it).ok()?)),
                '-' => alive.pop().into_iter().for_each(|(comm, _)| rig.release(comm)),
                _ => alive.drain(..alive.len().min(1)).for_each(|(comm, _)| rig.release(comm)),
            }
        }
        self.every_call(arena, &rig.world, self.key);
        alive.into_iter().for_each(|(comm, _)| rig.release(comm));
    }

    fn calls_to_repeat(&self, round: usize) -> Vec<(Call, usize, Op)> {
        let counts = [COUNTS[0], COUNTS[1 + usize::from(self.rig.ranks == 2 && round < 5)]];
        let sums = CALLS.iter().flat_map(|&call| counts.map(|count| (call, count, Op::Sum)));
        let averages =
            CALLS.iter().filter(|call| call.reduces()).map(|&it| (it, COUNTS[1], Op::Avg));
        let can_run = |&(call, count, op): &(Call, usize, Op)| {
            self.can_run(&Operation {
                op,
                ..Operation::new(call, DType::F32, self.rig.ranks, count)
            })
        };
        sums.chain(averages).filter(can_run).collect()
    }

    /// One rank's call waits for its peer, which first makes a like call on another communicator.
    pub(super) fn beside_a_waiting_call(&self, arena: &mut Arena) {
        let (rig, link) = (self.rig, self.rig.link);
        let (other, stream) = (rig.new_world(), rig.new_stream());
        for (round, count) in COUNTS.into_iter().chain([LARGE_COUNT]).enumerate() {
            let staged =
                rig.place_each(arena, [0, 2].map(|it| self.image(self.call, count, round + it)));
            let wait = || {
                rig.call(&staged[0], &other, &stream);
                rig.sync(&stream);
            };
            // The first time only makes the connections, for which a library may stop the device.
            for early in [None, Some(0), Some(1)] {
                rig.load(&staged);
                let is_early = early == Some(rig.rank);
                std::thread::scope(|scope| {
                    if is_early {
                        rig.spawn(scope, wait);
                        pause(2);
                    }
                    rig.call(&staged[1], &rig.world, &rig.stream);
                    rig.sync(&rig.stream);
                    link.barrier();
                    if !is_early {
                        wait();
                    }
                });
                rig.fetch_and_verify(&staged);
            }
        }
        rig.release(other);
    }
}
