//! Calls on registered buffers. They run on every adaptor, since a program may always register.

use std::ops::Range;

use cclkit::{Call, Registration};

use super::{COUNTS, LARGE_COUNT, Scene};
use crate::rank::memory::{Arena, Staged};

impl Scene<'_> {
    pub(super) fn registered_buffers(&self, arena: &mut Arena) {
        let rig = self.rig;
        for (round, count) in COUNTS.into_iter().chain([LARGE_COUNT]).enumerate() {
            let [staged] = rig.place_each(arena, [self.image(self.call, count, round)]);
            let (whole, buffers) = (0..staged.image.bytes, staged.image.buffers());
            let register_each = |parts: &[Range<usize>]| -> Vec<_> {
                parts.iter().map(|part| self.register(&staged, part.clone())).collect()
            };

            // One rank alone registers, and the buffers lie inside the range.
            let outer =
                (rig.rank == round % rig.ranks).then(|| self.register(&staged, whole.clone()));
            self.call_and_verify(&staged);

            // Ranges nest and repeat, come from another thread, and end in another order.
            let first = self.register(&staged, whole.clone());
            let inner =
                std::thread::scope(|scope| rig.spawn(scope, || register_each(&buffers)).join());
            self.call_and_verify(&staged);
            drop((outer, first));
            self.call_and_verify(&staged);
            let last = self.register(&staged, whole);
            std::thread::scope(|scope| drop(rig.spawn(scope, || drop(inner))));
            self.call_and_verify(&staged);
            drop(last);

            // Each buffer reaches beyond its range.
            let halves = buffers.iter().map(|it| it.start..it.start + it.len() / 2);
            let _halves = register_each(&halves.collect::<Vec<_>>());
            self.call_and_verify(&staged);
        }
    }

    /// Allocators tend to give the address that was freed last. Every second use is not registered.
    pub(super) fn same_address_again(&self) {
        for round in 0..6 {
            let mut arena = Arena::default();
            let images =
                [Call::AllReduce, Call::Send].map(|call| self.image(call, COUNTS[2], round));
            let staged = self.rig.place_each(&mut arena, images);
            let register = |it: &Staged<'_>| self.register(it, 0..it.image.bytes);
            let _registered = (round % 2 == 0).then(|| staged.each_ref().map(register));
            staged.iter().for_each(|staged| self.call_and_verify(staged));
        }
    }

    fn register(&self, staged: &Staged<'_>, part: Range<usize>) -> Registration {
        self.rig.link.doing("registering the buffers of", Some(staged.image.operation));
        self.rig.link.must(staged.register(part, &self.rig.world))
    }

    fn call_and_verify(&self, staged: &Staged<'_>) {
        let rig = self.rig;
        rig.load([staged]);
        rig.call(staged, &rig.world, &rig.stream);
        rig.fetch_and_verify([staged]);
    }
}
