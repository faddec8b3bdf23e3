//! The structs of the C ABI.
//!
//! The comments here say only what is particular to C. In the header, each struct, field and slot
//! also gets the documentation of its Rust counterpart, as `tests/header` pairs them.

use std::ffi::{c_char, c_void};

use super::{CCLKIT_CALL_SLOTS, CCLKIT_DEVICE_TYPE_BYTES, CCLKIT_OP_SLOTS};
use crate::Call;

/// `CCLKIT_OK`, or a `CCLKIT_ERROR_*` kind.
pub type cclkit_status = u32;

/// A slot that fails calls `report` to say why, and then returns one of the `CCLKIT_ERROR_*` kinds.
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

/// A slot gives named texts to the host through `put`. The host copies them.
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

#[repr(C)]
pub struct cclkit_open {
    pub size: usize,
    pub options: *const cclkit_options,
    pub index: u32,
    /// In C, it is `CCLKIT_UNKNOWN` otherwise.
    pub job_rank: u32,
}

/// In C, if one of these calls fails, return its status from `init`. The host knows the cause.
#[repr(C)]
pub struct cclkit_bootstrap {
    pub size: usize,
    pub broadcast: Option<
        unsafe extern "C" fn(
            bootstrap: *const cclkit_bootstrap,
            root: u32,
            data: *mut c_void,
            bytes: usize,
        ) -> cclkit_status,
    >,
    /// In C, `bytes` must be the same on every rank, and `all` holds that many for each rank.
    pub all_gather: Option<
        unsafe extern "C" fn(
            bootstrap: *const cclkit_bootstrap,
            own: *const c_void,
            all: *mut c_void,
            bytes: usize,
        ) -> cclkit_status,
    >,
}

#[repr(C)]
pub struct cclkit_init {
    pub size: usize,
    pub rank: u32,
    pub world_size: u32,
    pub name: *const c_char,
    pub options: *const cclkit_options,
    pub timeout_ns: u64,
    /// In C, the flag is set when it is not zero. Read it atomically. Its memory stays valid as
    /// long as the process, and its value has a meaning as long as the communicator exists.
    pub cancel: *const u32,
    pub bootstrap: *const cclkit_bootstrap,
}

/// In C, the host fills in the defaults before it calls the slot. Never assign or clear the whole
/// struct. A set of dtypes has the bit `1 << CCLKIT_DTYPE_*` for each dtype.
#[repr(C)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct cclkit_capabilities {
    pub size: usize,
    /// In C, set the bit `1 << CCLKIT_FEATURE_*`.
    pub features: u64,
    /// In C, set the bit `1 << (n - 1)` for the size `n`.
    pub refused_world_sizes: u64,
    pub max_world_size: u32,
    pub alignment: u32,
    pub max_messages_per_peer: u32,
    pub scale_dtypes: u32,
    /// In C, the index is the op.
    pub reduce_local_dtypes: [u32; CCLKIT_OP_SLOTS],
    /// In C, the indices are the call and the op. A call that does not reduce uses `CCLKIT_OP_SUM`.
    pub dtypes: [[u32; CCLKIT_OP_SLOTS]; CCLKIT_CALL_SLOTS],
    pub device_type: [c_char; CCLKIT_DEVICE_TYPE_BYTES],
    /// Since 1.1. It continues `reduce_local_dtypes` for later ops, at `op - CCLKIT_OP_SLOTS`.
    pub more_reduce_local_dtypes: [u32; CCLKIT_OP_SLOTS],
    /// Since 1.1. It continues `dtypes` for later ops, at `op - CCLKIT_OP_SLOTS`.
    pub more_dtypes: [[u32; CCLKIT_OP_SLOTS]; CCLKIT_CALL_SLOTS],
    /// Since 1.1.
    pub max_communicators: u32,
    /// Since 1.1.
    pub max_streams: u32,
}

#[repr(C)]
pub struct cclkit_memcpy {
    pub size: usize,
    pub dst: *mut c_void,
    pub src: *const c_void,
    pub bytes: usize,
    /// In C, it is a `CCLKIT_COPY_*` value.
    pub kind: u32,
}

#[repr(C)]
pub struct cclkit_scale {
    pub size: usize,
    pub dst: *mut c_void,
    pub src: *const c_void,
    pub count: usize,
    pub factor: f64,
    pub dtype: u32,
}

#[repr(C)]
pub struct cclkit_reduce_local {
    pub size: usize,
    pub dst: *mut c_void,
    pub src: *const c_void,
    pub count: usize,
    pub dtype: u32,
    pub op: u32,
}

#[repr(C)]
pub struct cclkit_collective {
    pub size: usize,
    pub send: *const c_void,
    pub recv: *mut c_void,
    pub count: usize,
    /// In C, the address of this field is that of one element of `dtype`.
    pub factor: u64,
    /// In C, it is a `CCLKIT_CALL_*` value.
    pub call: u32,
    pub dtype: u32,
    pub op: u32,
    pub root: u32,
}

#[repr(C)]
pub struct cclkit_all_to_all_v {
    pub size: usize,
    pub send: *const c_void,
    pub send_counts: *const usize,
    pub send_offsets: *const usize,
    pub recv: *mut c_void,
    pub recv_counts: *const usize,
    pub recv_offsets: *const usize,
    /// The number of entries in each array.
    pub world_size: u32,
    pub dtype: u32,
}

#[repr(C)]
pub struct cclkit_transfer {
    pub size: usize,
    pub buffer: *mut c_void,
    pub count: usize,
    /// In C, it is a `CCLKIT_DIRECTION_*` value.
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

/// It sets `done` to 1 if the work has finished, and to 0 if it is pending.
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

/// In C, an adaptor is this table of function pointers, which are called slots. Devices, streams,
/// events and communicators are pointers that the plugin chooses. Leave an optional slot null if
/// you do not implement it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct cclkit_adaptor {
    pub size: usize,
    pub name: *const c_char,
    /// The adaptor's version, for reports.
    pub version: *const c_char,
    /// In C, separate the keys with commas. Null means no keys.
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
    /// In C, set `*done` to 1 if the work has finished, and to 0 if it is pending.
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

    /// Closes a device. It may be null if there is nothing to release.
    pub close: Option<unsafe extern "C" fn(device: *mut c_void)>,
    /// In C, this slot destroys it, and may be null if there is nothing to release.
    pub destroy_stream: cclkit_destroy_slot,
    /// In C, this slot destroys it, and may be null if there is nothing to release.
    pub destroy_comm: cclkit_destroy_slot,

    pub capabilities: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            capabilities: *mut cclkit_capabilities,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,
    /// In C, put the keys `path` and `version`. If the library only imitates the real one, also put
    /// `stand_in`, with any value. Reports show all other keys as well.
    pub probe: Option<
        unsafe extern "C" fn(library: *mut cclkit_facts, error: *mut cclkit_error) -> cclkit_status,
    >,
    /// In C, `CCLKIT_UNKNOWN` means unknown.
    pub device_count:
        Option<unsafe extern "C" fn(count: *mut u32, error: *mut cclkit_error) -> cclkit_status>,
    /// In C, put each variable under its name. A text under the empty key is a note for the user.
    pub rank_environment: Option<
        unsafe extern "C" fn(
            local_rank: u32,
            local_ranks: u32,
            variables: *mut cclkit_facts,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,
    /// In C, put it under the key `name`. Reports show all other keys as well.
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
    /// In C, set `*done` to 1 if the event is reached, and to 0 if it is not.
    pub event_sync: cclkit_sync_slot,
    pub event_hold: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            event: *mut c_void,
            stream: *mut c_void,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,
    /// In C, this slot destroys it.
    pub destroy_event: cclkit_destroy_slot,
    /// In C, the host passes the wrapper to `destroy_stream`, like any other stream.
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

    /// Since 1.1. In C, set `current->index`, where `CCLKIT_UNKNOWN` means unknown.
    pub current_device: cclkit_current_device_slot,
    /// Since 1.1. In C, the device is `current->index`.
    pub select_device: cclkit_current_device_slot,

    /// Since 1.1. In C, set `capture->is_capturing` to 1 if it is.
    pub capture_status: cclkit_capture_slot,
    /// Since 1.1.
    pub begin_capture: cclkit_capture_slot,
    /// Since 1.1. In C, set `capture->graph`.
    pub end_capture: cclkit_capture_slot,
    /// Since 1.1. In C, the graph is `capture->graph`.
    pub launch_graph: cclkit_capture_slot,
    /// Since 1.1. In C, this slot destroys `capture->graph`.
    pub destroy_graph: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            capture: *const cclkit_capture,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,
    /// Since 1.1. In C, release the object with `retain->release(retain->context)`, exactly once,
    /// even if this slot fails.
    pub retain_in_graph: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            stream: *mut c_void,
            retain: *const cclkit_retain,
            error: *mut cclkit_error,
        ) -> cclkit_status,
    >,

    /// Since 1.1. In C, set `registration->handle`.
    pub register_buffer: cclkit_registration_slot,
    /// Since 1.1.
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
    /// Logs a message at a `CCLKIT_LOG_*` level, from any thread. `target` names its source.
    pub log:
        Option<unsafe extern "C" fn(level: u32, target: *const c_char, message: *const c_char)>,
    /// The most detailed level that is shown.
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
