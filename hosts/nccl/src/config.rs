//! `ncclConfig_t`. Most of it tunes NVIDIA's kernels, and is passed over.

use std::ffi::{c_char, c_int, c_uint};
use std::mem::offset_of;

use cclkit::{Config, Error, Result};
use cclkit_adaptor::abi::from_c_text;

const MAGIC: c_uint = 0xcafe_beef;
const UNDEFINED: c_int = c_int::MIN;

/// The start of the struct, which an older header ends sooner.
#[repr(C)]
pub(crate) struct RawConfig {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
    tuning: [c_int; 7],
    name: *const c_char,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) config: Config,
    /// Whether init returns only when it is over.
    pub(crate) blocking: bool,
}

impl Settings {
    /// `config`, changed by the fields that `raw` sets.
    ///
    /// # Safety
    /// `raw` is null, or an `ncclConfig_t` of any version.
    pub(crate) unsafe fn read(raw: *const RawConfig, mut config: Config) -> Result<Self> {
        if raw.is_null() {
            return Ok(Self { config, blocking: true });
        }
        // SAFETY: every version has these fields.
        let (size, magic, blocking) = unsafe { ((*raw).size, (*raw).magic, (*raw).blocking) };
        if magic != MAGIC || size < offset_of!(RawConfig, tuning) {
            return Err(Error::invalid_argument("the ncclConfig_t is not initialised")
                .with_help("start from NCCL_CONFIG_INITIALIZER"));
        }
        if !matches!(blocking, 0 | 1 | UNDEFINED) {
            let text = format!("the config's `blocking` is {blocking}, neither 0 nor 1");
            return Err(Error::invalid_argument(text));
        }
        if size >= size_of::<RawConfig>() {
            // SAFETY: this version has the field, which is null or a text.
            config.name = unsafe { from_c_text((*raw).name) }.unwrap_or(config.name);
        }
        Ok(Self { config, blocking: blocking != 0 })
    }
}
