//! The structs of the C ABI.

use std::ffi::{c_char, c_void};

use super::{CCLKIT_CALL_SLOTS, CCLKIT_DEVICE_TYPE_BYTES, CCLKIT_OP_SLOTS};
use crate::Call;

/// `CCLKIT_OK`, or a `CCLKIT_ERROR_*` kind.
pub type cclkit_status = u32;

/// Where a slot says why it failed, before it returns a status other than `CCLKIT_OK`.
#[repr(C)]
pub struct cclkit_error {
    pub size: usize,
    /// The host copies both texts. `vendor_code` may be zero, and `help` null.
    pub report: Option<
        unsafe extern "C" fn(
            error: *mut cclkit_error,
            vendor_code: i64,
            text: *const c_char,
            help: *const c_char,
        ),
    >,
}

/// Where a slot puts named texts. The host copies them, and passes over keys it does not know.
#[repr(C)]
pub struct cclkit_facts {
    pub size: usize,
    pub put: Option<
        unsafe extern "C" fn(facts: *mut cclkit_facts, key: *const c_char, value: *const c_char),
    >,
}

/// The user's options, as two arrays of `count` texts.
#[repr(C)]
pub struct cclkit_options {
    pub size: usize,
    pub count: usize,
    pub keys: *const *const c_char,
    pub values: *const *const c_char,
}

/// The arguments of `open`.
#[repr(C)]
pub struct cclkit_open {
    pub size: usize,
    pub options: *const cclkit_options,
    /// Which device. It need not be the rank.
    pub index: u32,
    /// The opener's rank in its job, or `CCLKIT_UNKNOWN`.
    pub job_rank: u32,
}

/// Moves bytes between the ranks during `init`. Every rank makes the same calls, with the same
/// `bytes`. After a failure, return its status from `init`: the host knows the cause.
#[repr(C)]
pub struct cclkit_bootstrap {
    pub size: usize,
    /// Overwrites `data` with that of `root`.
    pub broadcast: Option<
        unsafe extern "C" fn(
            bootstrap: *const cclkit_bootstrap,
            root: u32,
            data: *mut c_void,
            bytes: usize,
        ) -> cclkit_status,
    >,
    /// Fills `all`, of `bytes` per rank, with every rank's `own` in rank order.
    pub all_gather: Option<
        unsafe extern "C" fn(
            bootstrap: *const cclkit_bootstrap,
            own: *const c_void,
            all: *mut c_void,
            bytes: usize,
        ) -> cclkit_status,
    >,
}

/// The arguments of `init`.
#[repr(C)]
pub struct cclkit_init {
    pub size: usize,
    pub rank: u32,
    pub world_size: u32,
    /// The communicator's name, for logs.
    pub name: *const c_char,
    pub options: *const cclkit_options,
    /// How long the host waits before it raises `cancel`.
    pub timeout_ns: u64,
    /// Not zero once the communicator has failed. Read it atomically in every wait. The memory
    /// lasts as long as the process, and means something as long as the communicator.
    pub cancel: *const u32,
    pub bootstrap: *const cclkit_bootstrap,
}

/// What a device can do. A set of dtypes has bit `1 << CCLKIT_DTYPE_*` for each.
///
/// The host fills in the defaults first: `all_reduce` sums f32, and `send` and `recv` move u8.
#[repr(C)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct cclkit_capabilities {
    pub size: usize,
    /// Bit `1 << CCLKIT_FEATURE_*` for each promise.
    pub features: u64,
    /// Bit `n - 1` refuses communicators of `n` ranks.
    pub refused_world_sizes: u64,
    /// Zero for no limit.
    pub max_world_size: u32,
    /// A power of two, in bytes, that buffers need in every call but `copy`; zero for none.
    pub alignment: u32,
    /// Per direction in one `batch`; zero for no limit.
    pub max_messages_per_peer: u32,
    /// The dtypes of `scale`.
    pub scale_dtypes: u32,
    /// The dtypes of `reduce_local`, by op.
    pub reduce_local_dtypes: [u32; CCLKIT_OP_SLOTS],
    /// The native dtypes, by call and op. A call that does not reduce uses `CCLKIT_OP_SUM`.
    pub dtypes: [[u32; CCLKIT_OP_SLOTS]; CCLKIT_CALL_SLOTS],
    /// The name that frameworks give the device, such as "cuda".
    pub device_type: [c_char; CCLKIT_DEVICE_TYPE_BYTES],
    /// Since 1.1: `reduce_local_dtypes` for later ops, at `op - CCLKIT_OP_SLOTS`.
    pub more_reduce_local_dtypes: [u32; CCLKIT_OP_SLOTS],
    /// Since 1.1: `dtypes` for later ops, at `op - CCLKIT_OP_SLOTS`.
    pub more_dtypes: [[u32; CCLKIT_OP_SLOTS]; CCLKIT_CALL_SLOTS],
    /// Since 1.1: how many communicators an open device holds at once; zero for no limit.
    pub max_communicators: u32,
    /// Since 1.1: the same for streams from `create_stream`.
    pub max_streams: u32,
}

/// The arguments of `copy`: two ranges that are not empty and do not overlap.
#[repr(C)]
pub struct cclkit_memcpy {
    pub size: usize,
    pub dst: *mut c_void,
    pub src: *const c_void,
    pub bytes: usize,
    /// A `CCLKIT_COPY_*`.
    pub kind: u32,
}

/// The arguments of `scale`: `dst[i] = src[i] * factor`. `dst` may be `src`.
#[repr(C)]
pub struct cclkit_scale {
    pub size: usize,
    pub dst: *mut c_void,
    pub src: *const c_void,
    pub count: usize,
    pub factor: f64,
    pub dtype: u32,
}

/// The arguments of `reduce_local`: `dst[i] = dst[i] op src[i]`.
#[repr(C)]
pub struct cclkit_reduce_local {
    pub size: usize,
    pub dst: *mut c_void,
    pub src: *const c_void,
    pub count: usize,
    pub dtype: u32,
    pub op: u32,
}

/// The arguments of a collective, with NCCL's meanings and in-place forms. A buffer that this
/// rank does not use is null, and `count` is never zero.
#[repr(C)]
pub struct cclkit_collective {
    pub size: usize,
    pub send: *const c_void,
    pub recv: *mut c_void,
    /// Elements per rank's block.
    pub count: usize,
    /// For `CCLKIT_OP_PREMULSUM`: one element of `dtype`, at this field's address.
    pub factor: u64,
    /// The `CCLKIT_CALL_*` of the slot, so that one function can fill several.
    pub call: u32,
    pub dtype: u32,
    pub op: u32,
    pub root: u32,
}

/// The arguments of `all_to_all_v`. Each array has `world_size` entries, in elements.
#[repr(C)]
pub struct cclkit_all_to_all_v {
    pub size: usize,
    pub send: *const c_void,
    pub send_counts: *const usize,
    pub send_offsets: *const usize,
    pub recv: *mut c_void,
    pub recv_counts: *const usize,
    pub recv_offsets: *const usize,
    pub world_size: u32,
    pub dtype: u32,
}

/// One message. `count` is never zero.
#[repr(C)]
pub struct cclkit_transfer {
    pub size: usize,
    pub buffer: *mut c_void,
    pub count: usize,
    /// A `CCLKIT_DIRECTION_*`.
    pub direction: u32,
    pub dtype: u32,
    pub peer: u32,
}

/// The arguments of `batch`.
#[repr(C)]
pub struct cclkit_batch {
    pub size: usize,
    pub count: usize,
    /// Pointers, so that `cclkit_transfer` can grow.
    pub transfers: *const *const cclkit_transfer,
}

/// The argument of `current_device`, which fills it in, and of `select_device`.
#[repr(C)]
pub struct cclkit_current_device {
    pub size: usize,
    /// `CCLKIT_UNKNOWN` if the thread has selected no device.
    pub index: u32,
}

/// The argument of the slots that capture and launch a graph.
#[repr(C)]
pub struct cclkit_capture {
    pub size: usize,
    /// `end_capture` sets it, and `launch_graph` and `destroy_graph` read it.
    pub graph: *mut c_void,
    /// `capture_status` sets it to 1 if the stream is being captured.
    pub is_capturing: u32,
}

/// The argument of `retain_in_graph`.
#[repr(C)]
pub struct cclkit_retain {
    pub size: usize,
    /// The plugin calls it exactly once, from any thread, also if the slot fails. It does not block,
    /// and makes no call to the plugin on that thread.
    pub release: Option<unsafe extern "C" fn(context: *mut c_void)>,
    pub context: *mut c_void,
}

/// The argument of `register_buffer` and `deregister_buffer`: a range that is not empty.
#[repr(C)]
pub struct cclkit_registration {
    pub size: usize,
    pub start: *mut c_void,
    pub bytes: usize,
    /// `register_buffer` may set it, and `deregister_buffer` gets it back.
    pub handle: usize,
}

pub type cclkit_collective_slot = Option<
    unsafe extern "C" fn(
        device: *mut c_void,
        comm: *mut c_void,
        call: *const cclkit_collective,
        stream: *mut c_void,
        error: *mut cclkit_error,
    ) -> cclkit_status,
>;

pub type cclkit_transfer_slot = Option<
    unsafe extern "C" fn(
        device: *mut c_void,
        comm: *mut c_void,
        call: *const cclkit_transfer,
        stream: *mut c_void,
        error: *mut cclkit_error,
    ) -> cclkit_status,
>;

/// Waits up to `limit_ns` for a stream or an event, and sets `done` to 1 if its work has finished.
pub type cclkit_sync_slot = Option<
    unsafe extern "C" fn(
        device: *mut c_void,
        handle: *mut c_void,
        limit_ns: u64,
        done: *mut u32,
        error: *mut cclkit_error,
    ) -> cclkit_status,
>;

pub type cclkit_comm_slot = Option<
    unsafe extern "C" fn(
        device: *mut c_void,
        comm: *mut c_void,
        error: *mut cclkit_error,
    ) -> cclkit_status,
>;

pub type cclkit_current_device_slot = Option<
    unsafe extern "C" fn(
        current: *mut cclkit_current_device,
        error: *mut cclkit_error,
    ) -> cclkit_status,
>;

pub type cclkit_capture_slot = Option<
    unsafe extern "C" fn(
        device: *mut c_void,
        stream: *mut c_void,
        capture: *mut cclkit_capture,
        error: *mut cclkit_error,
    ) -> cclkit_status,
>;

pub type cclkit_registration_slot = Option<
    unsafe extern "C" fn(
        device: *mut c_void,
        comm: *mut c_void,
        registration: *mut cclkit_registration,
        error: *mut cclkit_error,
    ) -> cclkit_status,
>;

pub type cclkit_destroy_slot =
    Option<unsafe extern "C" fn(device: *mut c_void, handle: *mut c_void)>;

/// One adaptor. Devices, streams, events and communicators are the plugin's own pointers.
///
/// The ten slots from `open` to `recv` are required. The host calls an optional slot only where
/// `capabilities` declares it. Each means what the Rust trait's method of the same name does.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct cclkit_adaptor {
    pub size: usize,
    /// Lower-case letters, digits and `_`.
    pub name: *const c_char,
    pub version: *const c_char,
    /// The option keys that it reads, parted by commas; "*" for any, null for none.
    pub option_keys: *const c_char,

    pub open: Option<
        unsafe extern "C" fn(
            request: *const cclkit_open,
            device: *mut *mut c_void,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,
    pub alloc: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            bytes: usize,
            memory: *mut *mut c_void,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,
    pub free: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            memory: *mut c_void,
            bytes: usize,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,
    pub copy: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            copy: *const cclkit_memcpy,
            stream: *mut c_void,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,
    pub create_stream: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            stream: *mut *mut c_void,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,
    pub stream_sync: cclkit_sync_slot,
    pub init: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            init: *const cclkit_init,
            comm: *mut *mut c_void,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,
    pub all_reduce: cclkit_collective_slot,
    pub send: cclkit_transfer_slot,
    pub recv: cclkit_transfer_slot,

    /// These three may be null where there is nothing to release.
    pub close: Option<unsafe extern "C" fn(device: *mut c_void)>,
    pub destroy_stream: cclkit_destroy_slot,
    pub destroy_comm: cclkit_destroy_slot,

    pub capabilities: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            capabilities: *mut cclkit_capabilities,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,
    /// Puts "path", "version" and, with any value, "stand_in". Reports show any other key.
    pub probe: Option<
        unsafe extern "C" fn(library: *mut cclkit_facts, error: *mut cclkit_error) -> cclkit_status,
    >,
    pub device_count:
        Option<unsafe extern "C" fn(count: *mut u32, error: *mut cclkit_error) -> cclkit_status>,
    /// Puts each variable under its name, and a note for the user under the empty key.
    pub rank_environment: Option<
        unsafe extern "C" fn(
            local_rank: u32,
            local_ranks: u32,
            variables: *mut cclkit_facts,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,
    /// Puts "name". Reports show any other key.
    pub describe_device: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            facts: *mut cclkit_facts,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,

    pub scale: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            call: *const cclkit_scale,
            stream: *mut c_void,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,
    pub reduce_local: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            call: *const cclkit_reduce_local,
            stream: *mut c_void,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,

    pub record_event: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            stream: *mut c_void,
            event: *mut *mut c_void,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,
    pub event_sync: cclkit_sync_slot,
    /// Holds back later work on `stream` until `event` is reached.
    pub event_hold: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            event: *mut c_void,
            stream: *mut c_void,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,
    pub destroy_event: cclkit_destroy_slot,
    /// The result goes to `destroy_stream` too, which must leave the framework's stream alone.
    pub adopt_stream: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            handle: usize,
            stream: *mut *mut c_void,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,
    pub stream_handle: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            stream: *mut c_void,
            handle: *mut usize,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,

    pub batch: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            comm: *mut c_void,
            call: *const cclkit_batch,
            stream: *mut c_void,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,
    pub reduce: cclkit_collective_slot,
    pub broadcast: cclkit_collective_slot,
    pub all_gather: cclkit_collective_slot,
    pub reduce_scatter: cclkit_collective_slot,
    pub all_to_all: cclkit_collective_slot,
    pub all_to_all_v: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            comm: *mut c_void,
            call: *const cclkit_all_to_all_v,
            stream: *mut c_void,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,
    pub gather: cclkit_collective_slot,
    pub scatter: cclkit_collective_slot,
    pub barrier: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            comm: *mut c_void,
            stream: *mut c_void,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,
    pub abort: cclkit_comm_slot,
    pub async_error: cclkit_comm_slot,

    /// Since 1.1, as are all that follow. These two need no declaration, and may be null.
    pub current_device: cclkit_current_device_slot,
    pub select_device: cclkit_current_device_slot,

    /// The trait's `is_capturing`.
    pub capture_status: cclkit_capture_slot,
    pub begin_capture: cclkit_capture_slot,
    pub end_capture: cclkit_capture_slot,
    pub launch_graph: cclkit_capture_slot,
    /// The graph's launches may be unfinished.
    pub destroy_graph: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            capture: *const cclkit_capture,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,
    /// It may be null. A program must then destroy its graphs before their communicators.
    pub retain_in_graph: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            stream: *mut c_void,
            retain: *const cclkit_retain,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,

    pub register_buffer: cclkit_registration_slot,
    pub deregister_buffer: cclkit_registration_slot,
}

impl cclkit_adaptor {
    /// The slot of `call`, if it takes a `cclkit_collective`.
    #[inline(always)]
    pub fn collective(&self, call: Call) -> cclkit_collective_slot {
        match call {
            Call::AllReduce => self.all_reduce,
            Call::Reduce => self.reduce,
            Call::Broadcast => self.broadcast,
            Call::AllGather => self.all_gather,
            Call::ReduceScatter => self.reduce_scatter,
            Call::AllToAll => self.all_to_all,
            Call::Gather => self.gather,
            Call::Scatter => self.scatter,
            Call::AllToAllV
            | Call::Send
            | Call::Recv
            | Call::Batch
            | Call::Barrier
            | Call::Split => None,
        }
    }
}

/// What a host offers a plugin, for as long as the process lives.
#[repr(C)]
pub struct cclkit_host {
    pub size: usize,
    pub abi_major: u32,
    pub abi_minor: u32,
    /// Logs at a `CCLKIT_LOG_*` level, from any thread. `target` names the code that speaks.
    pub log:
        Option<unsafe extern "C" fn(level: u32, target: *const c_char, message: *const c_char)>,
    /// The most detailed level that anyone listens to.
    pub log_level: u32,
}

/// What `cclkit_plugin_entry` returns, valid for as long as the process lives. The first three
/// fields are the same in every major version.
#[repr(C)]
pub struct cclkit_plugin {
    pub size: usize,
    pub abi_major: u32,
    pub abi_minor: u32,
    pub count: usize,
    pub adaptors: *const *const cclkit_adaptor,
}
