//! Replays a framework's calls, on its communicators and streams, and with its reuse of memory.

use cclkit::{Communicator, Stream};

use super::Scene;
use crate::cases::{TracedCall, Workload};
use crate::image::Image;
use crate::rank::memory::{Arena, Staged};
use crate::rank::rig::Skip;

impl Scene<'_> {
    /// Every rank plays rank 0's part. The second pass has the first one's addresses, and the third
    /// comes after that memory was freed, as by `empty_cache`.
    pub(super) fn replay(&self, workload: &Workload) -> Result<(), Skip> {
        let rig = self.rig;
        let (can, groups) = (rig.world.capabilities(), &workload.groups);
        // Each may need a second one, for derived collectives.
        if can.max_communicators().is_some_and(|most| most < 2 * groups.len() + 2) {
            return Err(Skip(format!(
                "the adaptor's max_communicators is too low for {} groups",
                groups.len()
            )));
        }
        if let Some(group) = groups.iter().find(|group| !can.supports_world_size(group.size)) {
            return Err(Skip(format!(
                "the adaptor does not support communicators of {} ranks",
                group.size
            )));
        }
        for TracedCall { operation, .. } in &workload.calls {
            rig.require(operation.call, operation.dtype, operation.op)?;
        }
        let mut comms = Vec::new();
        for group in groups {
            rig.link.doing("in split", None);
            let colour = Some(group.first_member(rig.rank) as u32);
            comms.extend(rig.link.must(rig.world.split(colour, 0, rig.world.config())));
        }
        let last_stream = workload.calls.iter().map(|call| call.stream).max().unwrap_or(0);
        let streams: Vec<_> = (0..=last_stream).map(|_| rig.new_stream()).collect();

        let mut arena = Arena::default();
        self.play_pass(&mut arena, workload, &comms, &streams, 0);
        self.play_pass(&mut arena, workload, &comms, &streams, 1);
        drop(arena);
        self.play_pass(&mut Arena::default(), workload, &comms, &streams, 2);
        comms.into_iter().for_each(|comm| rig.release(comm));
        Ok(())
    }

    fn play_pass(
        &self,
        arena: &mut Arena,
        Workload { groups, calls }: &Workload,
        comms: &[Communicator],
        streams: &[Stream],
        pass: usize,
    ) {
        let rig = self.rig;
        let image = |(index, call): (usize, &TracedCall)| {
            let key = self.key.at(pass).at(index).at(groups[call.group].first_member(rig.rank));
            Image::new(call.operation, comms[call.group].rank(), key)
        };
        let mut staged = rig.place(arena, calls.iter().enumerate().map(image).collect());
        // A caching allocator gives a freed block to the next request on the same stream at once.
        for index in 0..staged.len() {
            let (earlier, [this, ..]) = staged.split_at_mut(index) else { continue };
            let fits = |&(other, block): &(usize, &Staged<'_>)| {
                calls[other].stream == calls[index].stream && block.image.bytes >= this.image.bytes
            };
            if let Some((_, block)) = earlier.iter().enumerate().find(fits) {
                this.take_place_of(block);
            }
        }
        staged.iter().for_each(Staged::fill);
        self.start_with_one_late(pass);
        for (staged, call) in staged.iter().zip(calls) {
            let stream = &streams[call.stream];
            rig.link.must(staged.upload(stream));
            rig.call(staged, &comms[call.group], stream);
            rig.link.must(staged.download(stream));
        }
        streams.iter().for_each(|stream| rig.sync(stream));
        rig.verify(&staged);
    }
}
