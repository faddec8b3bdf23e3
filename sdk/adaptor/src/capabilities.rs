//! What a device can do, as data.

use std::ffi::c_char;
use std::ops::{BitAnd, BitOr};

use crate::abi::{self, CCLKIT_OP_SLOTS, Extensible, cclkit_adaptor, cclkit_capabilities};
use crate::named::named_enum;
use crate::{Call, DType, Op};

named_enum! {
    /// A feature that an adaptor may declare. The host assumes none.
    #[non_exhaustive]
    pub enum Feature as "feature" {
        /// Calls accept ordinary host memory, and the CPU can read the memory that `alloc` returns.
        HostMemory = (CCLKIT_FEATURE_HOST_MEMORY, "host_memory"),
        /// The same call on the same inputs gives the same bits every time.
        Deterministic = (CCLKIT_FEATURE_DETERMINISTIC, "deterministic"),
        /// Calls only enqueue their work. None waits for a peer before it returns.
        NeverBlocks = (CCLKIT_FEATURE_NEVER_BLOCKS, "never_blocks"),
        /// Several threads may be inside calls at the same time, on different communicators of one
        /// device.
        Threads = (CCLKIT_FEATURE_THREADS, "threads"),
        /// Sends and receives that differ in peer or direction may be made at the same time, from
        /// different threads and on different streams, and also during a collective. None of them
        /// delays another.
        IndependentTransfers = (CCLKIT_FEATURE_INDEPENDENT_TRANSFERS, "independent_transfers"),
        /// `batch` accepts matching pairs of a send to and a receive from the rank itself.
        SelfSend = (CCLKIT_FEATURE_SELF_SEND, "self_send"),
        /// Several ranks of one communicator may use the same device.
        SharedDevice = (CCLKIT_FEATURE_SHARED_DEVICE, "shared_device"),
        /// `record_event` is implemented, with the functions of its events.
        Events = (CCLKIT_FEATURE_EVENTS, "events"),
        /// `adopt_stream` and `stream_handle` are implemented.
        AdoptStream = (CCLKIT_FEATURE_ADOPT_STREAM, "adopt_stream"),
        /// `abort` is implemented.
        Abort = (CCLKIT_FEATURE_ABORT, "abort"),
        /// `async_error` is implemented.
        AsyncError = (CCLKIT_FEATURE_ASYNC_ERROR, "async_error"),
        /// The ranks of one communicator may be on different machines.
        SpansHosts = (CCLKIT_FEATURE_SPANS_HOSTS, "spans_hosts"),
        /// Calls only enqueue their work, except those that may have to connect. These are a
        /// communicator's first collective of each kind in each power of two of a block's bytes,
        /// and its first transfer with each peer in each direction. This applies only to buffers
        /// that are aligned to 64 bytes.
        BlocksOnlyOnFirstUse = (CCLKIT_FEATURE_BLOCKS_ONLY_ON_FIRST_USE, "blocks_only_on_first_use"),
        /// Unlike in IEEE 754, a sum that overflows may give a finite number.
        SaturatesFloats = (CCLKIT_FEATURE_SATURATES_FLOATS, "saturates_floats"),
        /// Unlike in IEEE 754, a reduction may treat a subnormal number as zero.
        FlushesSubnormals = (CCLKIT_FEATURE_FLUSHES_SUBNORMALS, "flushes_subnormals"),
        /// [`Adaptor::is_capturing`](crate::Adaptor::is_capturing) is implemented, so the host can
        /// refuse a call that would break a capture.
        CaptureStatus = (CCLKIT_FEATURE_CAPTURE_STATUS, "capture_status"),
        /// Calls can be captured in a graph.
        /// [`Adaptor::is_capturing`](crate::Adaptor::is_capturing), `begin_capture` and
        /// `end_capture` are implemented, with the functions of their graphs.
        Capture = (CCLKIT_FEATURE_CAPTURE, "capture"),
        /// `register_buffer` and `deregister_buffer` are implemented.
        Registration = (CCLKIT_FEATURE_REGISTRATION, "registration"),
    }
}

impl Feature {
    /// Those that admit a difference from the contract. A communicator has one if any rank does.
    #[doc(hidden)]
    pub const DIFFERENCES: [Self; 2] = [Self::SaturatesFloats, Self::FlushesSubnormals];
}

/// The calls, dtypes and ops that a device supports natively, with its limits and its features.
/// The host supplies the calls that are not declared here.
///
/// ```
/// use cclkit_adaptor::{Call, Capabilities, DType, Feature, Op};
///
/// let capabilities = Capabilities::default()
///     .reduces(&[Call::AllReduce], &[DType::F32, DType::BF16], &[Op::Sum, Op::Max])
///     .moves(&[Call::Broadcast], DType::ALL)
///     .with(Feature::NeverBlocks);
/// assert!(capabilities.supports(Call::AllReduce, DType::BF16, Op::Max));
/// assert!(!capabilities.supports(Call::AllReduce, DType::BF16, Op::Avg));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capabilities(pub(crate) cclkit_capabilities);

/// What the required methods must do at least: sum f32 in `all_reduce`, and move u8.
impl Default for Capabilities {
    fn default() -> Self {
        Self::none()
            .reduces(&[Call::AllReduce], &[DType::F32], &[Op::Sum])
            .moves(&[Call::Send, Call::Recv], &[DType::U8])
    }
}

// The ABI's tables have no room beyond these.
const _: () = assert!(
    DType::KNOWN.len() <= u32::BITS as usize
        && Feature::KNOWN.len() <= u64::BITS as usize
        && Op::KNOWN.len() <= 2 * CCLKIT_OP_SLOTS
        && Call::KNOWN.len() <= abi::CCLKIT_CALL_SLOTS
);

fn mask(dtypes: &[DType]) -> u32 {
    dtypes.iter().fold(0, |mask, dtype| mask | 1 << dtype.code())
}

fn holds(mask: u32, dtype: DType) -> bool {
    mask >> dtype.code() & 1 == 1
}

fn any(masks: &[u32]) -> bool {
    masks.iter().any(|&mask| mask != 0)
}

/// An op's entry in a table of ABI 1.0, or in the one that continues it.
#[inline]
fn by_op<T: IntoIterator>(first: T, more: T, op: Op) -> T::Item {
    let table = if (op as usize) < CCLKIT_OP_SLOTS { first } else { more };
    table.into_iter().nth(op as usize % CCLKIT_OP_SLOTS).expect("every op has a slot")
}

/// Declaring.
impl Capabilities {
    /// Nothing at all, for a device that lacks even the [default](Self::default).
    pub fn none() -> Self {
        Self(cclkit_capabilities::empty())
    }

    /// Declares the dtypes and ops that a reducing call supports natively.
    #[must_use]
    pub fn reduces(mut self, calls: &[Call], dtypes: &[DType], ops: &[Op]) -> Self {
        for &call in calls {
            for &op in ops {
                *by_op(
                    &mut self.0.dtypes[call as usize],
                    &mut self.0.more_dtypes[call as usize],
                    op,
                ) |= mask(dtypes);
            }
        }
        self
    }

    /// Declares the dtypes of a call that does not reduce. If u8 or i8 is among them, the host
    /// passes every other dtype as bytes. Any dtype declares [`Call::Barrier`].
    #[must_use]
    pub fn moves(self, calls: &[Call], dtypes: &[DType]) -> Self {
        self.reduces(calls, dtypes, &[Op::Sum])
    }

    /// Declares the dtypes that `scale` supports.
    #[must_use]
    pub fn scales(mut self, dtypes: &[DType]) -> Self {
        self.0.scale_dtypes |= mask(dtypes);
        self
    }

    /// Declares the dtypes and ops that `reduce_local` supports.
    #[must_use]
    pub fn reduces_locally(mut self, dtypes: &[DType], ops: &[Op]) -> Self {
        for &op in ops {
            *by_op(&mut self.0.reduce_local_dtypes, &mut self.0.more_reduce_local_dtypes, op) |=
                mask(dtypes);
        }
        self
    }

    /// Declares a feature.
    #[must_use]
    pub fn with(mut self, feature: Feature) -> Self {
        self.0.features |= 1 << feature.code();
        self
    }

    /// The name that frameworks give the device, such as `cuda`, `npu` or `cpu`.
    ///
    /// # Panics
    /// If it is longer than 31 bytes.
    #[must_use]
    pub fn with_device_type(mut self, name: &str) -> Self {
        assert!(
            name.len() < abi::CCLKIT_DEVICE_TYPE_BYTES,
            "device type {name:?} is over 31 bytes"
        );
        self.0.device_type =
            std::array::from_fn(|i| *name.as_bytes().get(i).unwrap_or(&0) as c_char);
        self
    }

    /// The largest number of ranks in a communicator. Zero, the default, means no limit.
    #[must_use]
    pub fn with_max_world_size(mut self, ranks: u32) -> Self {
        self.0.max_world_size = ranks;
        self
    }

    /// The world sizes, from 1 to 64, that the library does not support.
    ///
    /// # Panics
    /// If one is not in `1..=64`.
    #[must_use]
    pub fn without_world_sizes(mut self, sizes: &[u32]) -> Self {
        for size in sizes {
            assert!(
                (1..=64).contains(size),
                "only world sizes from 1 to 64 can be refused individually"
            );
            self.0.refused_world_sizes |= 1 << (size - 1);
        }
        self
    }

    /// The alignment, in bytes, that every call except `copy` needs for its buffers. It is a power
    /// of two, and `alloc` must meet it too. The host copies the buffers that do not. Zero, the
    /// default, means none.
    #[must_use]
    pub fn with_alignment(mut self, bytes: u32) -> Self {
        self.0.alignment = bytes;
        self
    }

    /// The largest number of messages for each peer and direction in one `batch`. Zero, the
    /// default, means no limit.
    #[must_use]
    pub fn with_max_messages_per_peer(mut self, messages: u32) -> Self {
        self.0.max_messages_per_peer = messages;
        self
    }

    /// The largest number of communicators that an open device holds at the same time. The host
    /// refuses to create more. Zero, the default, means no limit.
    #[must_use]
    pub fn with_max_communicators(mut self, communicators: u32) -> Self {
        self.0.max_communicators = communicators;
        self
    }

    /// The largest number of streams from `create_stream` that an open device holds at the same
    /// time. The host refuses to create more. Zero, the default, means no limit.
    #[must_use]
    pub fn with_max_streams(mut self, streams: u32) -> Self {
        self.0.max_streams = streams;
        self
    }
}

/// Asking.
impl Capabilities {
    /// Whether `call` is native for `dtype` and, if it reduces, `op`.
    #[inline]
    pub fn supports(&self, call: Call, dtype: DType, op: Op) -> bool {
        let op = if call.reduces() { op } else { Op::Sum };
        holds(*by_op(&self.0.dtypes[call as usize], &self.0.more_dtypes[call as usize], op), dtype)
    }

    /// Whether `call` is native for anything.
    pub fn has_call(&self, call: Call) -> bool {
        any(&self.0.dtypes[call as usize]) || any(&self.0.more_dtypes[call as usize])
    }

    /// Whether `scale` takes `dtype`.
    pub fn supports_scale(&self, dtype: DType) -> bool {
        holds(self.0.scale_dtypes, dtype)
    }

    /// Whether `reduce_local` takes `dtype` with `op`.
    pub fn supports_reduce_local(&self, dtype: DType, op: Op) -> bool {
        holds(*by_op(&self.0.reduce_local_dtypes, &self.0.more_reduce_local_dtypes, op), dtype)
    }

    /// Whether a communicator may have this many ranks.
    pub fn supports_world_size(&self, ranks: usize) -> bool {
        let refused =
            (1..=64).contains(&ranks) && self.0.refused_world_sizes >> (ranks - 1) & 1 == 1;
        ranks > 0 && !refused && self.max_world_size().is_none_or(|most| ranks <= most)
    }

    /// Whether the adaptor makes this promise.
    #[inline]
    pub fn has(&self, feature: Feature) -> bool {
        self.0.features >> feature.code() & 1 == 1
    }

    /// Whether the adaptor can tell that a stream is being captured.
    #[inline]
    pub fn detects_capture(&self) -> bool {
        self.has(Feature::CaptureStatus) || self.has(Feature::Capture)
    }

    /// The name that frameworks give the device, if the adaptor gives one.
    pub fn device_type(&self) -> Option<String> {
        let bytes: Vec<u8> = self
            .0
            .device_type
            .iter()
            .map(|c| c.to_ne_bytes()[0])
            .take_while(|&byte| byte != 0)
            .collect();
        (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The most ranks in a communicator, if there is a limit.
    pub fn max_world_size(&self) -> Option<usize> {
        limit(self.0.max_world_size)
    }

    /// The alignment that buffers need beyond their element's, in bytes; 1 for none.
    #[inline]
    pub fn alignment(&self) -> usize {
        self.0.alignment.max(1) as usize
    }

    /// The most messages per peer and direction in one `batch`, if there is a limit.
    pub fn max_messages_per_peer(&self) -> Option<usize> {
        limit(self.0.max_messages_per_peer)
    }

    /// The most communicators that an open device holds at once, if there is a limit.
    pub fn max_communicators(&self) -> Option<usize> {
        limit(self.0.max_communicators)
    }

    /// The most streams that an open device holds at once, if there is a limit.
    pub fn max_streams(&self) -> Option<usize> {
        limit(self.0.max_streams)
    }

    /// What both can do, under the stricter of each limit. The device type is this one's.
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        let mut both = self.clone();
        for (ours, theirs) in both.table().into_iter().zip(other.clone().table()) {
            for (word, &mut theirs) in ours.words.iter_mut().zip(theirs.words) {
                *word = (ours.agree)(*word, theirs);
            }
        }
        let differences = Feature::DIFFERENCES.into_iter();
        differences.filter(|&it| self.has(it) || other.has(it)).fold(both, Self::with)
    }
}

/// A field that the ranks of a communicator agree on.
struct Field<'a> {
    words: &'a mut [u32],
    /// What two devices' words come to.
    agree: fn(u32, u32) -> u32,
    /// For a limit that reports show: its key, its value when it is zero, and its text.
    report: Option<(&'static str, Option<u32>, &'static str)>,
}

/// A limit, as reports show it.
#[doc(hidden)]
#[derive(Debug)]
pub struct Limit {
    pub key: &'static str,
    pub value: Option<u32>,
    /// `None` where it restricts nothing.
    pub text: Option<String>,
}

/// For the host and its tools; no part of the stable API.
#[doc(hidden)]
impl Capabilities {
    /// The one table of capabilities, which intersections, the ranks' exchange and reports read.
    #[rustfmt::skip]
    fn table(&mut self) -> [Field<'_>; 12] {
        // With no `..`, the compiler asks for a new field here.
        let cclkit_capabilities {
            size: _, device_type: _, features, refused_world_sizes, max_world_size, alignment,
            max_messages_per_peer, scale_dtypes, reduce_local_dtypes, dtypes,
            more_reduce_local_dtypes, more_dtypes, max_communicators, max_streams,
        } = &mut self.0;
        let lower = |a: u32, b: u32| if a == 0 || b == 0 { a.max(b) } else { a.min(b) };
        let set = |words, agree| Field { words, agree, report: None };
        let limit = |word, agree, report| Field { words: std::slice::from_mut(word), agree, report: Some(report) };
        [
            set(halves(features), u32::bitand),
            set(halves(refused_world_sizes), u32::bitor),
            limit(max_world_size, lower, ("max_world_size", None, "{} ranks")),
            limit(alignment, u32::max, ("alignment", Some(1), "buffers aligned to {} bytes")),
            limit(max_messages_per_peer, lower, ("max_messages_per_peer", None, "{} messages per peer in a batch")),
            set(std::slice::from_mut(scale_dtypes), u32::bitand),
            set(reduce_local_dtypes, u32::bitand),
            set(dtypes.as_flattened_mut(), u32::bitand),
            set(more_reduce_local_dtypes, u32::bitand),
            set(more_dtypes.as_flattened_mut(), u32::bitand),
            limit(max_communicators, lower, ("max_communicators", None, "{} communicators")),
            limit(max_streams, lower, ("max_streams", None, "{} streams")),
        ]
    }

    /// All that ranks agree on, to send to another.
    pub fn to_words(&self) -> Vec<u32> {
        self.clone().table().iter().flat_map(|field| field.words.iter().copied()).collect()
    }

    pub fn from_words(words: &[u32]) -> Self {
        let mut read = Self::none();
        let places = read.table().into_iter().flat_map(|field| field.words);
        places.zip(words).for_each(|(place, &word)| *place = word);
        read
    }

    pub fn limits(&self) -> Vec<Limit> {
        let limit = |field: Field<'_>| {
            let ((key, least, text), word) = (field.report?, field.words[0]);
            let value = Some(word).filter(|&word| word > least.unwrap_or(0));
            let text = value.map(|value| text.replace("{}", &value.to_string()));
            Some(Limit { key, value: value.or(least), text })
        };
        self.clone().table().into_iter().filter_map(limit).collect()
    }

    /// The slots that these capabilities need, and that are null in `slots`.
    pub fn null_slots(&self, slots: &cclkit_adaptor) -> Vec<&'static str> {
        let null =
            self.slots(slots).filter(|&(_, is_declared, is_filled)| is_declared && !is_filled);
        null.map(|(name, ..)| name).collect()
    }

    /// The slots that are filled, and that the host will not call. A table with no null slot tells
    /// nothing, since every Rust plugin has one.
    pub fn undeclared_slots(&self, slots: &cclkit_adaptor) -> Vec<&'static str> {
        let tells = self.slots(slots).any(|(.., is_filled)| !is_filled);
        let idle =
            self.slots(slots).filter(|&(_, is_declared, is_filled)| is_filled && !is_declared);
        idle.filter(|_| tells).map(|(name, ..)| name).collect()
    }

    /// Each slot that depends on the capabilities, whether they declare it, and whether it is filled.
    fn slots(&self, slots: &cclkit_adaptor) -> impl Iterator<Item = (&'static str, bool, bool)> {
        macro_rules! needed {
            ($($is_declared:expr => $($slot:ident)+),+) => {
                [$($((stringify!($slot), $is_declared, slots.$slot.is_some())),+),+]
            };
        }
        let others = needed! {
            self.0.scale_dtypes != 0 => scale,
            any(&self.0.reduce_local_dtypes) || any(&self.0.more_reduce_local_dtypes) => reduce_local,
            self.has(Feature::Events) => record_event event_sync event_hold destroy_event,
            self.has(Feature::AdoptStream) => adopt_stream stream_handle,
            self.has(Feature::Abort) => abort,
            self.has(Feature::AsyncError) => async_error,
            self.detects_capture() => capture_status,
            self.has(Feature::Capture) => begin_capture end_capture launch_graph destroy_graph,
            self.has(Feature::Registration) => register_buffer deregister_buffer,
            self.has_call(Call::Batch) => batch,
            self.has_call(Call::AllToAllV) => all_to_all_v,
            self.has_call(Call::Barrier) => barrier
        };
        let collectives = Call::KNOWN_COLLECTIVES
            .iter()
            .map(|&call| (call.name(), self.has_call(call), slots.collective(call).is_some()));
        others.into_iter().chain(collectives)
    }

    /// For a plugin's `capabilities` slot to fill.
    pub fn raw_mut(&mut self) -> &mut cclkit_capabilities {
        &mut self.0
    }
}

fn halves(bits: &mut u64) -> &mut [u32] {
    // SAFETY: the same bytes, which are aligned well enough, and valid with any bits.
    unsafe { &mut *std::ptr::from_mut(bits).cast::<[u32; 2]>() }
}

fn limit(value: u32) -> Option<usize> {
    (value != 0).then_some(value as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_intersection_keeps_shared_calls_and_the_stricter_limits() {
        let ours = Capabilities::default()
            .reduces(&[Call::Reduce], &[DType::F32, DType::I8], &[Op::Max])
            .with(Feature::Events)
            .with(Feature::Abort)
            .with_max_world_size(8);
        let theirs = Capabilities::default()
            .reduces(&[Call::Reduce], &[DType::I8], &[Op::Max, Op::Min])
            .with(Feature::Abort)
            .without_world_sizes(&[3])
            .with_alignment(64);
        let both = ours.intersection(&Capabilities::from_words(&theirs.to_words()));
        assert!(both.supports(Call::Reduce, DType::I8, Op::Max));
        assert!(!both.supports(Call::Reduce, DType::F32, Op::Max));
        assert!(!both.supports(Call::Reduce, DType::I8, Op::Min));
        assert!(both.has(Feature::Abort) && !both.has(Feature::Events));
        assert_eq!(both.alignment(), 64);
        let sizes: Vec<_> = (0..10).filter(|&ranks| both.supports_world_size(ranks)).collect();
        assert_eq!(sizes, [1, 2, 4, 5, 6, 7, 8]);
        let texts = both.limits().into_iter().filter_map(|limit| limit.text);
        assert!(texts.eq(["8 ranks", "buffers aligned to 64 bytes"]));
    }
}
