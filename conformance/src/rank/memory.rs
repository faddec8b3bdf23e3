//! Images in real memory, and the calls on them. All of the calls' raw pointers are here.
//!
//! Callers keep to one discipline: they sync every stream that they used before they fill, check
//! or drop what it touches. A failed call or sync ends the rank without dropping anything.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Range;

use cclkit::{
    AllToAllV, Call, Collective, Communicator, CopyKind, DType, Device, Direction, Graph, Memcpy,
    Memory, Registration, Result, Scalar, Stream, Transfer,
};

use parking_lot::Mutex;

use super::fenced::{FENCED_BYTES, Fenced};
use crate::cases::Traffic;
use crate::image::{ALIGNMENT, Checked, Image, Placed};
use crate::key::Key;

/// Fresh pages are slow, so an arena grows in a few large steps.
const CAPACITIES: [usize; 4] = [4 << 20, 20 << 20, 80 << 20, 257 << 20];

/// Device memory that lasts from case to case, and its mirror on the host.
#[derive(Default)]
pub(super) struct Arena {
    device: Option<Memory>,
    host: Vec<u8>,
}

impl Arena {
    /// Gives each image a place of its own.
    pub(super) fn place(&mut self, device: &Device, images: Vec<Image>) -> Result<Vec<Staged<'_>>> {
        let needed = ALIGNMENT + images.iter().map(|image| image.bytes).sum::<usize>();
        let memory = match self.device.take().filter(|memory| memory.bytes() >= needed) {
            Some(memory) => memory,
            None => {
                let capacity =
                    CAPACITIES.into_iter().find(|&bytes| bytes >= needed).unwrap_or(needed);
                let memory = device.alloc(capacity)?;
                self.host = vec![0; capacity];
                memory
            }
        };
        let aligned = |start: *mut u8| start.wrapping_add(start.addr().wrapping_neg() % ALIGNMENT);
        let mut on_device = aligned(self.device.insert(memory).as_ptr().cast());
        let mut on_host = aligned(self.host.as_mut_ptr());
        let place = |image: Image| {
            let (device, host) = (on_device, on_host);
            (on_device, on_host) =
                (device.wrapping_add(image.bytes), host.wrapping_add(image.bytes));
            Staged { image, device, host, moved: Mutex::default(), arena: PhantomData }
        };
        Ok(images.into_iter().map(place).collect())
    }
}

/// An image's place on the device and on the host.
pub(super) struct Staged<'arena> {
    pub(super) image: Image,
    device: *mut u8,
    host: *mut u8,
    /// During a call, the buffers that lie elsewhere.
    moved: Mutex<Vec<Moved>>,
    arena: PhantomData<&'arena mut Arena>,
}

#[derive(Clone)]
struct Moved {
    buffer: Range<usize>,
    away: *mut u8,
    /// How many bytes before it `all_to_all_v` counts its offsets from.
    lead: usize,
}

/// Images that lie one after the other, so that one copy moves them all.
pub(super) struct Run<'a>(&'a Staged<'a>, usize);

impl<'a> Run<'a> {
    /// `staged` are neighbours in an arena, and none has been moved.
    pub(super) fn of(staged: &'a [Staged<'a>]) -> Self {
        let (first, bytes) = (&staged[0], staged.iter().map(|it| it.image.bytes).sum());
        let is_last = |it: &Staged<'_>| {
            it.host.wrapping_add(it.image.bytes) == first.host.wrapping_add(bytes)
                && it.device.wrapping_add(it.image.bytes) == first.device.wrapping_add(bytes)
        };
        assert!(staged.last().is_some_and(is_last), "the images are adjacent");
        Self(first, bytes)
    }

    pub(super) fn contents(&self) -> &'a [u8] {
        // SAFETY: the arena holds these bytes, and by the module's discipline nothing else uses them.
        unsafe { std::slice::from_raw_parts(self.0.host, self.1) }
    }

    /// Keep `contents` until the stream has been synced.
    pub(super) fn upload(&self, contents: &[u8], stream: &Stream) -> Result<()> {
        assert!(contents.len() == self.1, "the contents are those of the images");
        copy(CopyKind::ToDevice, self.0.device, contents.as_ptr(), self.1, stream)
    }

    pub(super) fn download(&self, stream: &Stream) -> Result<()> {
        copy(CopyKind::ToHost, self.0.host, self.0.device, self.1, stream)
    }
}

fn copy(kind: CopyKind, to: *mut u8, from: *const u8, bytes: usize, stream: &Stream) -> Result<()> {
    if to.cast_const() == from {
        return Ok(());
    }
    // SAFETY: the callers in this module pass ranges that hold so many bytes, and that stay until
    // the stream has been synced.
    unsafe { stream.copy(Memcpy::new(kind, to.cast(), from.cast(), bytes)) }
}

/// A graph that holds one image's operation.
pub(super) struct Captured<'a> {
    graph: Graph,
    pub(super) staged: &'a Staged<'a>,
}

impl Captured<'_> {
    pub(super) fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the image holds the graph's buffers.
        unsafe { self.graph.launch(stream) }
    }
}

/// Where in its memory a buffer lies.
#[derive(Clone, Copy)]
pub(super) enum Edge {
    Start,
    End,
}

impl Edge {
    pub(super) fn activity(self) -> &'static str {
        match self {
            Self::Start => "with each buffer at the start of its memory, in",
            Self::End => "with each buffer at the end of its memory, in",
        }
    }
}

// SAFETY: the pointers are into an arena, which any thread may use under the module's discipline.
unsafe impl Sync for Staged<'_> {}
// SAFETY: as above.
unsafe impl Send for Staged<'_> {}

impl Staged<'_> {
    /// Does without the mirror. Only for a device that declares `HostMemory`.
    pub(super) fn keep_on_device(&mut self) {
        self.host = self.device;
    }

    /// Does without device memory. Only for a device that declares `HostMemory`.
    pub(super) fn keep_on_host(&mut self) {
        self.device = self.host;
    }

    /// Moves all of `staged`, which are one arena's, to the same place on the device.
    pub(super) fn overlay(staged: &mut [Self]) {
        let Some(first) = staged.first().map(|first| first.device) else { return };
        staged.iter_mut().for_each(|staged| staged.device = first);
    }

    /// Moves to the place on the device of `other`, which is of the same arena.
    pub(super) fn take_place_of(&mut self, other: &Self) {
        assert!(other.image.bytes >= self.image.bytes, "the place holds the image");
        self.device = other.device;
    }

    pub(super) fn fill(&self) {
        // SAFETY: the arena holds these bytes, and by the module's discipline nothing else uses them.
        self.image.fill(unsafe { std::slice::from_raw_parts_mut(self.host, self.image.bytes) });
    }

    pub(super) fn check(&self) -> Checked {
        // SAFETY: as in `fill`.
        self.image.check(unsafe { std::slice::from_raw_parts(self.host, self.image.bytes) })
    }

    /// Makes the mirror differ from the image, so that a copy which leaves bytes out shows.
    pub(super) fn wipe_mirror(&self) {
        if self.host != self.device {
            // SAFETY: as in `fill`.
            unsafe { self.host.write_bytes(0, self.image.bytes) };
        }
    }

    /// All of the image, as it is on the host.
    pub(super) fn contents(&self) -> Vec<u8> {
        // SAFETY: as in `fill`.
        unsafe { std::slice::from_raw_parts(self.host, self.image.bytes) }.to_vec()
    }

    /// Registers a part of the image. Drop the result before the arena.
    pub(super) fn register(&self, part: Range<usize>, comm: &Communicator) -> Result<Registration> {
        assert!(part.end <= self.image.bytes, "the part lies in the image");
        // SAFETY: the arena holds these bytes.
        unsafe { comm.register(self.device.wrapping_add(part.start).cast(), part.len()) }
    }

    /// Captures the operation in a graph. Drop that before `comm`.
    pub(super) fn capture(&self, comm: &Communicator, stream: &Stream) -> Result<Captured<'_>> {
        stream.begin_capture()?;
        let (outcome, graph) = (self.call(comm, stream), stream.end_capture());
        outcome.and(graph).map(|graph| Captured { graph, staged: self })
    }

    /// The first `count` elements of the output, if the rank has one.
    pub(super) fn first_outputs(&self, count: usize) -> Vec<u8> {
        // SAFETY: as in `fill`.
        let memory = unsafe { std::slice::from_raw_parts(self.host, self.image.bytes) };
        let bytes = count * self.image.operation.dtype.size();
        self.image.recv.map_or(Vec::new(), |start| memory[start..][..bytes].to_vec())
    }

    pub(super) fn upload(&self, stream: &Stream) -> Result<()> {
        self.upload_from(self, stream)
    }

    /// Overwrites this with the mirror of `source`.
    pub(super) fn upload_from(&self, source: &Self, stream: &Stream) -> Result<()> {
        assert!(source.image.bytes >= self.image.bytes, "the source covers the image");
        copy(CopyKind::ToDevice, self.device, source.host, self.image.bytes, stream)
    }

    pub(super) fn download(&self, stream: &Stream) -> Result<()> {
        copy(CopyKind::ToHost, self.host, self.device, self.image.bytes, stream)
    }

    /// Overwrites this with `source`, on the device.
    pub(super) fn copy_from(&self, source: &Self, stream: &Stream) -> Result<()> {
        assert!(source.image.bytes >= self.image.bytes, "the source covers the image");
        copy(CopyKind::OnDevice, self.device, source.device, self.image.bytes, stream)
    }

    /// As [`copy_from`](Self::copy_from), but leaves the buffers alone.
    pub(super) fn copy_guards_from(&self, source: &Self, stream: &Stream) -> Result<()> {
        assert!(source.image.bytes >= self.image.bytes, "the source covers the image");
        self.image.guards().try_for_each(|guard| {
            let [to, from] = [self, source].map(|it| it.device.wrapping_add(guard.start));
            copy(CopyKind::OnDevice, to, from, guard.len(), stream)
        })
    }

    /// Makes this rank's part of the operation.
    pub(super) fn call(&self, comm: &Communicator, stream: &Stream) -> Result<()> {
        let operation = &self.image.operation;
        match operation.call {
            Call::Send => self.transfer_singly(comm, stream),
            Call::Batch => {
                let mut listed = Vec::from_iter(&self.image.transfers);
                match operation.traffic {
                    Traffic::ReceivesFirst => {
                        listed.sort_by_key(|it| it.direction == Direction::Send)
                    }
                    Traffic::MixedDtypes => listed = self.in_order(),
                    Traffic::Random => listed = self.interleaved(),
                    _ => {}
                }
                let transfers: Vec<_> = listed.into_iter().map(|it| self.whole(it)).collect();
                // SAFETY: the image holds each message.
                unsafe { comm.raw().batch(&transfers, stream) }
            }
            Call::AllToAllV => self.all_to_all_v(comm, stream),
            _ => self.collective(0..operation.count, comm, stream),
        }
    }

    /// Makes the call with each buffer moved to the `edge` of one of `fences`, and moves them back.
    pub(super) fn call_at_edge(
        &self,
        fences: &[Fenced],
        edge: Edge,
        comm: &Communicator,
        stream: &Stream,
    ) -> Result<()> {
        let buffers = self.image.buffers();
        assert!(buffers.len() <= fences.len() && buffers.iter().all(|it| it.len() <= FENCED_BYTES));
        let place = |(buffer, fenced): (Range<usize>, &Fenced)| {
            let skipped = if matches!(edge, Edge::End) { FENCED_BYTES - buffer.len() } else { 0 };
            Moved { buffer, away: fenced.start().wrapping_add(skipped), lead: 0 }
        };
        self.call_moved(buffers.into_iter().zip(fences).map(place).collect(), comm, stream)
    }

    /// Makes the call with one buffer moved `lead` bytes into `memory`, and moves it back.
    pub(super) fn call_far(
        &self,
        buffer: Range<usize>,
        (memory, lead): (&Memory, usize),
        comm: &Communicator,
        stream: &Stream,
    ) -> Result<()> {
        assert!(buffer.end <= self.image.bytes && lead + buffer.len() <= memory.bytes());
        let away = memory.as_ptr().cast::<u8>().wrapping_add(lead);
        self.call_moved(vec![Moved { buffer, away, lead }], comm, stream)
    }

    fn call_moved(&self, moved: Vec<Moved>, comm: &Communicator, stream: &Stream) -> Result<()> {
        let home = |it: &Moved| self.device.wrapping_add(it.buffer.start);
        let copy = |to, from: *mut u8, bytes| copy(CopyKind::OnDevice, to, from, bytes, stream);
        moved.iter().try_for_each(|it| copy(it.away, home(it), it.buffer.len()))?;
        self.moved.lock().clone_from(&moved);
        let outcome = self.call(comm, stream);
        self.moved.lock().clear();
        outcome?;
        moved.iter().try_for_each(|it| copy(home(it), it.away, it.buffer.len()))
    }

    /// Makes one call on `elements` of a ring's messages, or of a collective's first block.
    pub(super) fn call_part(
        &self,
        elements: Range<usize>,
        comm: &Communicator,
        stream: &Stream,
    ) -> Result<()> {
        let Image { operation, transfers, .. } = &self.image;
        assert!(
            elements.end <= operation.count
                && transfers.iter().all(|it| it.count == operation.count)
                && operation.call != Call::AllToAllV
        );
        let skipped = elements.start * operation.dtype.size();
        let part = |placed: &Placed| Placed {
            start: placed.start + skipped,
            count: elements.len(),
            ..*placed
        };
        match operation.call {
            Call::Send => self
                .in_order()
                .into_iter()
                .try_for_each(|it| self.transfer(&part(it), comm, stream)),
            Call::Batch => {
                let parts: Vec<_> = transfers.iter().map(|it| self.whole(&part(it))).collect();
                // SAFETY: the image holds each message, and a part lies within one.
                unsafe { comm.raw().batch(&parts, stream) }
            }
            _ => self.collective(elements, comm, stream),
        }
    }

    /// Makes one batch of two rings, whose sends both read this one's buffer.
    pub(super) fn batch_after(
        &self,
        shorter: &Self,
        comm: &Communicator,
        stream: &Stream,
    ) -> Result<()> {
        let (theirs, own) = (&shorter.image.transfers, &self.image.transfers);
        let mut batch = Vec::new();
        for (first, second) in theirs.iter().zip(own) {
            assert!(first.direction == second.direction && first.count <= second.count);
            batch.push(match first.direction {
                Direction::Send => self.whole(&Placed { count: first.count, ..*second }),
                Direction::Recv => shorter.whole(first),
            });
            batch.push(self.whole(second));
        }
        // SAFETY: the images hold each message.
        unsafe { comm.raw().batch(&batch, stream) }
    }

    /// Makes plain sends and receives, in the order that cannot deadlock.
    pub(super) fn transfer_singly(&self, comm: &Communicator, stream: &Stream) -> Result<()> {
        self.in_order().into_iter().try_for_each(|placed| self.transfer(placed, comm, stream))
    }

    /// Makes one of the image's own transfers.
    pub(super) fn transfer(
        &self,
        placed: &Placed,
        comm: &Communicator,
        stream: &Stream,
    ) -> Result<()> {
        // SAFETY: the image holds each of its messages.
        unsafe { comm.raw().transfer(&self.whole(placed), stream) }
    }

    fn in_order(&self) -> Vec<&Placed> {
        let mut transfers: Vec<_> = self.image.transfers.iter().collect();
        transfers.sort_by_key(|placed| placed.order);
        transfers
    }

    /// In an order of the rank's own, which keeps that of each peer and direction.
    fn interleaved(&self) -> Vec<&Placed> {
        let transfers = &self.image.transfers;
        let key = Key::of(self.image.rank as u64, "listing").at(self.image.operation.count);
        let line = |it: &Placed| (it.peer, it.direction as usize);
        let mut listed = Vec::from_iter(transfers);
        listed.sort_by_cached_key(|placed| {
            let before = transfers.iter().filter(|it| line(it) == line(placed));
            let before = before.filter(|it| it.order <= placed.order);
            before.map(|it| 1 + key.at(it.order).at(line(it).1).below(100)).sum::<usize>()
        });
        listed
    }

    fn whole(&self, placed: &Placed) -> Transfer {
        let (buffer, operation) = (self.at(Some(placed.start)), &self.image.operation);
        let (count, dtype) = match operation.traffic {
            Traffic::MixedDtypes if placed.order % 2 == 1 => {
                (placed.count * operation.dtype.size(), DType::U8)
            }
            _ => (placed.count, operation.dtype),
        };
        match placed.direction {
            Direction::Send => Transfer::send(buffer, count, dtype, placed.peer),
            Direction::Recv => Transfer::recv(buffer, count, dtype, placed.peer),
        }
    }

    fn at(&self, start: Option<usize>) -> *mut c_void {
        let Some(start) = start else { return std::ptr::null_mut() };
        match self.moved.lock().iter().find(|it| it.buffer.contains(&start)) {
            Some(Moved { buffer, away, .. }) => away.wrapping_add(start - buffer.start).cast(),
            None => self.device.wrapping_add(start).cast(),
        }
    }

    fn collective(
        &self,
        elements: Range<usize>,
        comm: &Communicator,
        stream: &Stream,
    ) -> Result<()> {
        let Image { operation, send, recv, .. } = &self.image;
        let skipped = elements.start * operation.dtype.size();
        let [send, recv] = [send, recv].map(|start| self.at(start.map(|start| start + skipped)));
        let mut call = Collective::new(operation.call, send, recv, elements.len(), operation.dtype);
        (call.op, call.factor) = (operation.op, Scalar::from_bits(self.image.factor()));
        // SAFETY: the image holds both buffers, and `elements` lies within their count.
        unsafe { comm.raw().collective(&call.with_root(operation.root), stream) }
    }

    fn all_to_all_v(&self, comm: &Communicator, stream: &Stream) -> Result<()> {
        let Image { operation, send, recv, transfers, .. } = &self.image;
        let side = |direction, buffer: Option<usize>| {
            let (mut counts, mut offsets) = (vec![0; operation.ranks], vec![0; operation.ranks]);
            let is_this = |it: &&Moved| Some(it.buffer.start) == buffer;
            let lead = self.moved.lock().iter().find(is_this).map_or(0, |it| it.lead);
            for placed in transfers.iter().filter(|placed| placed.direction == direction) {
                counts[placed.peer] = placed.count;
                offsets[placed.peer] =
                    (lead + placed.start - buffer.unwrap_or(0)) / operation.dtype.size();
            }
            (self.at(buffer).wrapping_byte_sub(lead), counts, offsets)
        };
        let (mut out, mut back) = (side(Direction::Send, *send), side(Direction::Recv, *recv));
        let call =
            AllToAllV::new((out.0, &out.1, &out.2), (back.0, &back.1, &back.2), operation.dtype);
        // SAFETY: the image holds each block.
        let outcome = unsafe { comm.raw().all_to_all_v(&call, stream) };
        // The arrays are the caller's again once the call returns.
        for array in [&mut out.1, &mut out.2, &mut back.1, &mut back.2] {
            array.fill(0);
            std::hint::black_box(array);
        }
        outcome
    }
}
