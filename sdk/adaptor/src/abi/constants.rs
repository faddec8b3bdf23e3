//! The numbers of the C ABI. In the header, each also gets the documentation of its Rust value.

/// A host refuses a plugin of another major version.
pub const CCLKIT_ABI_MAJOR: u32 = 1;
/// It increases when a struct grows. Any two minor versions work together.
pub const CCLKIT_ABI_MINOR: u32 = 1;

/// A slot returns this, or one of the `CCLKIT_ERROR_*` kinds.
pub const CCLKIT_OK: u32 = 0;
pub const CCLKIT_ERROR_VENDOR: u32 = 1;
pub const CCLKIT_ERROR_INVALID_ARGUMENT: u32 = 2;
pub const CCLKIT_ERROR_UNSUPPORTED: u32 = 3;
pub const CCLKIT_ERROR_UNAVAILABLE: u32 = 4;
pub const CCLKIT_ERROR_OUT_OF_MEMORY: u32 = 5;
pub const CCLKIT_ERROR_SYSTEM: u32 = 6;
pub const CCLKIT_ERROR_CANCELLED: u32 = 7;
pub const CCLKIT_ERROR_TIMEOUT: u32 = 8;
pub const CCLKIT_ERROR_REMOTE: u32 = 9;
pub const CCLKIT_ERROR_INTERNAL: u32 = 10;

pub const CCLKIT_DTYPE_I8: u32 = 0;
pub const CCLKIT_DTYPE_U8: u32 = 1;
pub const CCLKIT_DTYPE_I32: u32 = 2;
pub const CCLKIT_DTYPE_U32: u32 = 3;
pub const CCLKIT_DTYPE_I64: u32 = 4;
pub const CCLKIT_DTYPE_U64: u32 = 5;
pub const CCLKIT_DTYPE_F16: u32 = 6;
pub const CCLKIT_DTYPE_F32: u32 = 7;
pub const CCLKIT_DTYPE_F64: u32 = 8;
pub const CCLKIT_DTYPE_BF16: u32 = 9;
pub const CCLKIT_DTYPE_F8E4M3: u32 = 10;
pub const CCLKIT_DTYPE_F8E5M2: u32 = 11;

pub const CCLKIT_OP_SUM: u32 = 0;
pub const CCLKIT_OP_PROD: u32 = 1;
pub const CCLKIT_OP_MAX: u32 = 2;
pub const CCLKIT_OP_MIN: u32 = 3;
pub const CCLKIT_OP_AVG: u32 = 4;
pub const CCLKIT_OP_PREMULSUM: u32 = 5;
/// The length of tables that an op indexes. As many ops again follow in the `more_*` tables.
pub const CCLKIT_OP_SLOTS: usize = 8;

pub const CCLKIT_CALL_ALL_REDUCE: u32 = 0;
pub const CCLKIT_CALL_REDUCE: u32 = 1;
pub const CCLKIT_CALL_BROADCAST: u32 = 2;
pub const CCLKIT_CALL_ALL_GATHER: u32 = 3;
pub const CCLKIT_CALL_REDUCE_SCATTER: u32 = 4;
pub const CCLKIT_CALL_ALL_TO_ALL: u32 = 5;
pub const CCLKIT_CALL_ALL_TO_ALL_V: u32 = 6;
pub const CCLKIT_CALL_GATHER: u32 = 7;
pub const CCLKIT_CALL_SCATTER: u32 = 8;
pub const CCLKIT_CALL_SEND: u32 = 9;
pub const CCLKIT_CALL_RECV: u32 = 10;
pub const CCLKIT_CALL_BATCH: u32 = 11;
pub const CCLKIT_CALL_BARRIER: u32 = 12;
pub const CCLKIT_CALL_SPLIT: u32 = 13;
/// The length of tables that a call indexes, with room to grow.
pub const CCLKIT_CALL_SLOTS: usize = 32;

pub const CCLKIT_DIRECTION_SEND: u32 = 0;
pub const CCLKIT_DIRECTION_RECV: u32 = 1;

pub const CCLKIT_COPY_TO_DEVICE: u32 = 0;
pub const CCLKIT_COPY_TO_HOST: u32 = 1;
pub const CCLKIT_COPY_ON_DEVICE: u32 = 2;

pub const CCLKIT_FEATURE_HOST_MEMORY: u32 = 0;
pub const CCLKIT_FEATURE_DETERMINISTIC: u32 = 1;
pub const CCLKIT_FEATURE_NEVER_BLOCKS: u32 = 2;
pub const CCLKIT_FEATURE_THREADS: u32 = 3;
pub const CCLKIT_FEATURE_INDEPENDENT_TRANSFERS: u32 = 4;
pub const CCLKIT_FEATURE_SELF_SEND: u32 = 5;
pub const CCLKIT_FEATURE_SHARED_DEVICE: u32 = 6;
pub const CCLKIT_FEATURE_EVENTS: u32 = 7;
pub const CCLKIT_FEATURE_ADOPT_STREAM: u32 = 8;
pub const CCLKIT_FEATURE_ABORT: u32 = 9;
pub const CCLKIT_FEATURE_ASYNC_ERROR: u32 = 10;
pub const CCLKIT_FEATURE_SPANS_HOSTS: u32 = 11;
/// Since 1.1.
pub const CCLKIT_FEATURE_BLOCKS_ONLY_ON_FIRST_USE: u32 = 12;
/// Since 1.1.
pub const CCLKIT_FEATURE_SATURATES_FLOATS: u32 = 13;
/// Since 1.1.
pub const CCLKIT_FEATURE_FLUSHES_SUBNORMALS: u32 = 14;
/// Since 1.1.
pub const CCLKIT_FEATURE_CAPTURE_STATUS: u32 = 15;
/// Since 1.1.
pub const CCLKIT_FEATURE_CAPTURE: u32 = 16;
/// Since 1.1.
pub const CCLKIT_FEATURE_REGISTRATION: u32 = 17;

pub const CCLKIT_LOG_OFF: u32 = 0;
pub const CCLKIT_LOG_ERROR: u32 = 1;
pub const CCLKIT_LOG_WARN: u32 = 2;
pub const CCLKIT_LOG_INFO: u32 = 3;
pub const CCLKIT_LOG_DEBUG: u32 = 4;
pub const CCLKIT_LOG_TRACE: u32 = 5;

/// Room for a device type, with its zero byte.
pub const CCLKIT_DEVICE_TYPE_BYTES: usize = 32;
/// Stands for a count or a rank that is not known.
pub const CCLKIT_UNKNOWN: u32 = 0xffff_ffff;
