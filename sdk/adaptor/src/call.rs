//! The arguments of calls. Counts and offsets are in elements, unless a field says bytes.

use std::ffi::c_void;
use std::ops::Range;

use crate::named::named_enum;
use crate::{DType, Op, Scalar};

named_enum! {
    /// A kind of call on a communicator.
    #[non_exhaustive]
    pub enum Call as "call", exhaustive as KnownCall {
        /// Every rank gets the reduction of all inputs.
        AllReduce = (CCLKIT_CALL_ALL_REDUCE, "all_reduce"),
        /// The root gets the reduction of all inputs.
        Reduce = (CCLKIT_CALL_REDUCE, "reduce"),
        /// Every rank gets the root's input.
        Broadcast = (CCLKIT_CALL_BROADCAST, "broadcast"),
        /// Every rank gets all inputs, in rank order.
        AllGather = (CCLKIT_CALL_ALL_GATHER, "all_gather"),
        /// Rank `r` gets block `r` of the reduction of all inputs.
        ReduceScatter = (CCLKIT_CALL_REDUCE_SCATTER, "reduce_scatter"),
        /// Rank `r` gets block `r` of each input, in rank order.
        AllToAll = (CCLKIT_CALL_ALL_TO_ALL, "all_to_all"),
        /// Like all_to_all, with a count and an offset for each block.
        AllToAllV = (CCLKIT_CALL_ALL_TO_ALL_V, "all_to_all_v"),
        /// The root gets all inputs, in rank order.
        Gather = (CCLKIT_CALL_GATHER, "gather"),
        /// Rank `r` gets block `r` of the root's input.
        Scatter = (CCLKIT_CALL_SCATTER, "scatter"),
        /// One message to a peer.
        Send = (CCLKIT_CALL_SEND, "send"),
        /// One message from a peer.
        Recv = (CCLKIT_CALL_RECV, "recv"),
        /// Sends and receives that progress together.
        Batch = (CCLKIT_CALL_BATCH, "batch"),
        /// No rank's stream continues until every rank's stream has reached the barrier.
        Barrier = (CCLKIT_CALL_BARRIER, "barrier"),
        /// New communicators for parts of this one. The host creates them with `init`.
        Split = (CCLKIT_CALL_SPLIT, "split"),
    }
}

/// What a [`Collective`] reads and writes. Its in-place form follows: the smaller buffer is this
/// rank's block of the larger, and there is none where both have a block per rank.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Whose inputs reach whom.
    pub flow: Flow,
    /// Whether the input has a block for each receiver. Otherwise all get its one block.
    pub splits_input: bool,
    /// What a receiver makes of the blocks that reach it.
    pub output: Output,
}

/// Whose inputs reach whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// Every rank's reaches every rank.
    AllRanks,
    /// Every rank's reaches the root.
    ToRoot,
    /// The root's reaches every rank.
    FromRoot,
}

/// What a receiver makes of the blocks that reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// One block, combined by an [`Op`].
    Reduced,
    /// The only one.
    Copied,
    /// A block per rank, in rank order.
    Gathered,
}

impl Call {
    /// The table of shapes. A call with none has arguments of its own.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn shape(self) -> Option<Shape> {
        let (flow, splits_input, output) = match self {
            Self::AllReduce => (Flow::AllRanks, false, Output::Reduced),
            Self::Reduce => (Flow::ToRoot, false, Output::Reduced),
            Self::Broadcast => (Flow::FromRoot, false, Output::Copied),
            Self::AllGather => (Flow::AllRanks, false, Output::Gathered),
            Self::ReduceScatter => (Flow::AllRanks, true, Output::Reduced),
            Self::AllToAll => (Flow::AllRanks, true, Output::Gathered),
            Self::Gather => (Flow::ToRoot, false, Output::Gathered),
            Self::Scatter => (Flow::FromRoot, true, Output::Copied),
            Self::AllToAllV | Self::Send | Self::Recv | Self::Batch => return None,
            Self::Barrier | Self::Split => return None,
        };
        Some(Shape { flow, splits_input, output })
    }

    /// The calls that a [`Collective`] describes. Unlike [`COLLECTIVES`](Self::COLLECTIVES), it grows.
    pub const KNOWN_COLLECTIVES: &'static [Self] = {
        const FOUND: &([Call; Call::KNOWN.len()], usize) = &{
            let (mut found, mut count, mut index) = ([Call::AllReduce; _], 0, 0);
            while index < Call::KNOWN.len() {
                found[count] = Call::KNOWN[index];
                count += found[count].shape().is_some() as usize;
                index += 1;
            }
            (found, count)
        };
        FOUND.0.split_at(FOUND.1).0
    };

    /// Whether it takes an [`Op`].
    #[inline(always)]
    pub const fn reduces(self) -> bool {
        matches!(self.shape(), Some(Shape { output: Output::Reduced, .. }))
    }

    /// Whether it takes a root.
    #[inline(always)]
    pub const fn has_root(self) -> bool {
        matches!(self.shape(), Some(Shape { flow: Flow::ToRoot | Flow::FromRoot, .. }))
    }

    #[doc(hidden)]
    #[inline(always)]
    pub const fn splits_input(self) -> bool {
        matches!(self.shape(), Some(Shape { splits_input: true, .. }))
    }

    #[doc(hidden)]
    #[inline(always)]
    pub const fn gathers(self) -> bool {
        matches!(self.shape(), Some(Shape { output: Output::Gathered, .. }))
    }

    /// Whether its larger buffer has a block per rank.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn has_block_per_rank(self) -> bool {
        self.splits_input() || self.gathers()
    }

    #[doc(hidden)]
    #[inline(always)]
    pub const fn has_in_place_form(self) -> bool {
        self.shape().is_some() && !(self.splits_input() && self.gathers())
    }

    /// The ranks whose inputs make the output of `rank`.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn sources(self, rank: usize, root: usize, world_size: usize) -> Range<usize> {
        let Some(shape) = self.shape() else { return 0..world_size };
        match shape.flow {
            Flow::ToRoot if rank != root => 0..0,
            Flow::AllRanks | Flow::ToRoot => 0..world_size,
            Flow::FromRoot => root..root + 1,
        }
    }

    /// The block of an input that goes to `receiver`.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn block_for(self, receiver: usize) -> usize {
        if self.splits_input() { receiver } else { 0 }
    }

    /// The block of an output that comes from `sender`.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn block_from(self, sender: usize) -> usize {
        if self.gathers() { sender } else { 0 }
    }
}

/// The arguments of a collective. Each has the same meaning as in NCCL.
///
/// Each buffer consists of blocks of `count` elements, and is null on a rank where it has none:
///
/// | Call | Blocks in `send` | Blocks in `recv` | When it is in place |
/// |---|---|---|---|
/// | all_reduce | 1 | 1 | `send == recv` |
/// | reduce | 1 | 1 on the root | `send == recv` |
/// | broadcast | 1 on the root | 1 | `send == recv` |
/// | all_gather | 1 | one per rank | `send` is this rank's block of `recv` |
/// | reduce_scatter | one per rank | 1 | `recv` is this rank's block of `send` |
/// | all_to_all | one per rank | one per rank | never |
/// | gather | 1 | one per rank, on the root | `send` is the root's block of `recv` |
/// | scatter | one per rank, on the root | 1 | `recv` is the root's block of `send` |
///
/// `count` is never zero, and the two buffers never overlap in any other way.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Collective {
    /// Which collective this is, so that one function can serve several.
    pub call: Call,
    /// The input, in device memory.
    pub send: *const c_void,
    /// The output, in device memory.
    pub recv: *mut c_void,
    /// Elements per block.
    pub count: usize,
    /// The type of the elements.
    pub dtype: DType,
    /// How the elements are combined. It is [`Op::Sum`] if the call does not reduce.
    pub op: Op,
    /// This rank's factor, for [`Op::PreMulSum`].
    pub factor: Scalar,
    /// The root's rank, or zero if the call has no root.
    pub root: usize,
}

impl Collective {
    /// A call with [`Op::Sum`] and root zero.
    #[inline]
    pub const fn new(
        call: Call,
        send: *const c_void,
        recv: *mut c_void,
        count: usize,
        dtype: DType,
    ) -> Self {
        Self { call, send, recv, count, dtype, op: Op::Sum, factor: Scalar::from_bits(0), root: 0 }
    }

    /// The same call with another op.
    #[inline]
    #[must_use]
    pub const fn with_op(self, op: Op) -> Self {
        Self { op, ..self }
    }

    /// The same call as an [`Op::PreMulSum`] with this rank's `factor`.
    #[inline]
    #[must_use]
    pub const fn with_factor(self, factor: Scalar) -> Self {
        Self { op: Op::PreMulSum, factor, ..self }
    }

    /// The same call with another root.
    #[inline]
    #[must_use]
    pub const fn with_root(self, root: usize) -> Self {
        Self { root, ..self }
    }

    /// Bytes per block.
    #[inline]
    pub const fn block_bytes(&self) -> usize {
        self.count * self.dtype.size()
    }

    /// How many blocks `send` holds on `rank`.
    #[inline]
    pub const fn send_blocks(&self, rank: usize, world_size: usize) -> usize {
        match self.call.shape() {
            Some(Shape { flow: Flow::FromRoot, .. }) if rank != self.root => 0,
            Some(Shape { splits_input: true, .. }) => world_size,
            _ => 1,
        }
    }

    /// How many blocks `recv` holds on `rank`.
    #[inline]
    pub const fn recv_blocks(&self, rank: usize, world_size: usize) -> usize {
        match self.call.shape() {
            Some(Shape { flow: Flow::ToRoot, .. }) if rank != self.root => 0,
            Some(Shape { output: Output::Gathered, .. }) => world_size,
            _ => 1,
        }
    }

    /// Where block `index` of `send` starts.
    #[inline]
    pub const fn send_block(&self, index: usize) -> *const c_void {
        self.send.wrapping_byte_add(index * self.block_bytes())
    }

    /// Where block `index` of `recv` starts.
    #[inline]
    pub const fn recv_block(&self, index: usize) -> *mut c_void {
        self.recv.wrapping_byte_add(index * self.block_bytes())
    }

    /// Whether the buffers of `rank` lie in the call's in-place form.
    #[inline]
    pub fn is_in_place(&self, rank: usize) -> bool {
        self.call.has_in_place_form()
            && self.send_block(self.call.block_for(rank))
                == self.recv_block(self.call.block_from(rank))
    }

    /// The send and the receive between `rank` and `peer`, in a call that only moves data. Either
    /// may be empty.
    #[doc(hidden)]
    #[inline]
    pub fn transfers_with(&self, peer: usize, rank: usize, world_size: usize) -> [Transfer; 2] {
        let Self { call, count, dtype, root, .. } = *self;
        let count =
            |from, to| count * usize::from(call.sources(to, root, world_size).contains(&from));
        [
            Transfer::send(self.send_block(call.block_for(peer)), count(rank, peer), dtype, peer),
            Transfer::recv(self.recv_block(call.block_from(peer)), count(peer, rank), dtype, peer),
        ]
    }
}

/// The arguments of an all-to-all whose blocks differ in size. Each array has one entry for each
/// rank, in elements. Any count may be zero, and a buffer whose counts are all zero may be null.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AllToAllV<'a> {
    /// The input, in device memory.
    pub send: *const c_void,
    /// Elements that go to each rank.
    pub send_counts: &'a [usize],
    /// Where each rank's block starts in `send`.
    pub send_offsets: &'a [usize],
    /// The output, in device memory.
    pub recv: *mut c_void,
    /// Elements that come from each rank.
    pub recv_counts: &'a [usize],
    /// Where each rank's block starts in `recv`.
    pub recv_offsets: &'a [usize],
    /// The type of the elements.
    pub dtype: DType,
}

impl<'a> AllToAllV<'a> {
    /// From each side's buffer, counts and offsets.
    pub const fn new(
        (send, send_counts, send_offsets): (*const c_void, &'a [usize], &'a [usize]),
        (recv, recv_counts, recv_offsets): (*mut c_void, &'a [usize], &'a [usize]),
        dtype: DType,
    ) -> Self {
        Self { send, send_counts, send_offsets, recv, recv_counts, recv_offsets, dtype }
    }

    /// The block that goes to `peer`.
    pub const fn send_to(&self, peer: usize) -> Transfer {
        let start = self.send.wrapping_byte_add(self.send_offsets[peer] * self.dtype.size());
        Transfer::send(start, self.send_counts[peer], self.dtype, peer)
    }

    /// The block that comes from `peer`.
    pub const fn recv_from(&self, peer: usize) -> Transfer {
        let start = self.recv.wrapping_byte_add(self.recv_offsets[peer] * self.dtype.size());
        Transfer::recv(start, self.recv_counts[peer], self.dtype, peer)
    }
}

named_enum! {
    /// Which way a [`Transfer`] goes.
    pub enum Direction as "direction" {
        /// To the peer.
        Send = (CCLKIT_DIRECTION_SEND, "send"),
        /// From the peer.
        Recv = (CCLKIT_DIRECTION_RECV, "recv"),
    }
}

/// One message to or from a peer. Messages between two ranks match in order.
///
/// `count` is never zero. `peer` is the rank itself only in a batch, and only if the adaptor
/// declares [`Feature::SelfSend`](crate::Feature::SelfSend).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Transfer {
    /// Whether this is a send or a receive.
    pub direction: Direction,
    /// Device memory, which a send only reads.
    pub buffer: *mut c_void,
    /// Elements in the message.
    pub count: usize,
    /// The type of the elements.
    pub dtype: DType,
    /// The other rank.
    pub peer: usize,
}

impl Transfer {
    /// A message to `peer`.
    #[inline]
    pub const fn send(buffer: *const c_void, count: usize, dtype: DType, peer: usize) -> Self {
        Self { direction: Direction::Send, buffer: buffer.cast_mut(), count, dtype, peer }
    }

    /// A message from `peer`.
    #[inline]
    pub const fn recv(buffer: *mut c_void, count: usize, dtype: DType, peer: usize) -> Self {
        Self { direction: Direction::Recv, buffer, count, dtype, peer }
    }

    /// [`Call::Send`] or [`Call::Recv`].
    #[inline]
    pub const fn call(&self) -> Call {
        match self.direction {
            Direction::Send => Call::Send,
            Direction::Recv => Call::Recv,
        }
    }

    /// Bytes in the message.
    #[inline]
    pub const fn bytes(&self) -> usize {
        self.count * self.dtype.size()
    }
}

named_enum! {
    /// The direction of a [`Memcpy`].
    pub enum CopyKind as "kind of copy" {
        /// From ordinary host memory to the device.
        ToDevice = (CCLKIT_COPY_TO_DEVICE, "to_device"),
        /// From the device to ordinary host memory.
        ToHost = (CCLKIT_COPY_TO_HOST, "to_host"),
        /// Within the device.
        OnDevice = (CCLKIT_COPY_ON_DEVICE, "on_device"),
    }
}

/// The arguments of a copy. The two ranges are not empty, do not overlap, and may have any
/// alignment.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Memcpy {
    /// The direction of the copy.
    pub kind: CopyKind,
    /// The destination.
    pub dst: *mut c_void,
    /// The source.
    pub src: *const c_void,
    /// The number of bytes.
    pub bytes: usize,
}

impl Memcpy {
    /// Copies `bytes` from `src` to `dst`.
    #[inline]
    pub const fn new(kind: CopyKind, dst: *mut c_void, src: *const c_void, bytes: usize) -> Self {
        Self { kind, dst, src, bytes }
    }
}

/// The arguments of `dst[i] = src[i] * factor`, on floats in device memory. `dst` is either the
/// same as `src`, or does not overlap it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Scale {
    /// The output.
    pub dst: *mut c_void,
    /// The input.
    pub src: *const c_void,
    /// Elements in each.
    pub count: usize,
    /// The type of the elements.
    pub dtype: DType,
    /// The factor, which the adaptor may round to `dtype` first.
    pub factor: f64,
}

impl Scale {
    /// Scales `count` elements from `src` into `dst`.
    pub const fn new(
        dst: *mut c_void,
        src: *const c_void,
        count: usize,
        dtype: DType,
        factor: f64,
    ) -> Self {
        Self { dst, src, count, dtype, factor }
    }
}

/// The arguments of `dst[i] = dst[i] op src[i]`, in device memory, for sum, prod, max or min. The
/// two buffers do not overlap.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ReduceLocal {
    /// One input, and the output.
    pub dst: *mut c_void,
    /// The other input.
    pub src: *const c_void,
    /// Elements in each.
    pub count: usize,
    /// The type of the elements.
    pub dtype: DType,
    /// How elements combine.
    pub op: Op,
}

impl ReduceLocal {
    /// Folds `count` elements of `src` into `dst`.
    pub const fn new(
        dst: *mut c_void,
        src: *const c_void,
        count: usize,
        dtype: DType,
        op: Op,
    ) -> Self {
        Self { dst, src, count, dtype, op }
    }
}

macro_rules! plain_addresses {
    ($($type:ty),+) => {$(
        // SAFETY: the pointers are only addresses here; using them takes an unsafe call.
        unsafe impl Send for $type {}
        // SAFETY: as above.
        unsafe impl Sync for $type {}
    )+};
}
plain_addresses!(Collective, AllToAllV<'_>, Transfer, Memcpy, Scale, ReduceLocal);
