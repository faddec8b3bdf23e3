//! Devices and their memory.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use cclkit::{Adaptor, Config, Device, Feature, Open, Options, Result};
use cclkit_adaptor::abi::{CCLKIT_UNKNOWN, cclkit_status, from_c_text};
use cclkit_bridge::given;

use crate::drop_in;
use crate::memory::DeviceMemory;
use crate::status::{answer, handle, release};

/// An open device of an adaptor.
pub struct cclkit_device {
    pub(crate) device: Device,
    pub(crate) memory: Arc<DeviceMemory>,
}

impl cclkit_device {
    pub(crate) fn new(device: Device) -> Self {
        Self { device, memory: Arc::default() }
    }
}

/// # Safety
/// `choice` is null, or ends in a zero byte.
pub(crate) unsafe fn find(choice: *const c_char) -> Result<Adaptor> {
    // SAFETY: the caller's promise.
    match unsafe { from_c_text(choice) } {
        Some(choice) => Adaptor::find(&choice),
        None => Adaptor::from_env_or("shm"),
    }
    .and_then(drop_in::shared_copy)
}

/// # Safety
/// `text` is null, or ends in a zero byte.
pub(crate) unsafe fn add_options(options: &mut Options, text: *const c_char) -> Result<()> {
    // SAFETY: the caller's promise.
    let more: Options = unsafe { from_c_text(text) }.unwrap_or_default().parse()?;
    options.extend(more.iter());
    Ok(())
}

/// How many devices `adaptor` sees, or CCLKIT_UNKNOWN if any index will do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_device_count(
    adaptor: *const c_char,
    count: Option<&mut u32>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || {
        let count = given(count, "count")?;
        // SAFETY: a text argument is null, or ends in a zero byte.
        let known = unsafe { find(adaptor) }?.device_count()?;
        *count = known.map_or(CCLKIT_UNKNOWN, |known| known as u32);
        Ok(())
    })
}

/// Opens a device.
///
/// `adaptor` is a name or a plugin's path; null means CCLKIT_ADAPTOR, or else "shm". `options` is
/// null, or "KEY=VALUE,..." to go on top of CCLKIT_OPTIONS.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_device_open(
    adaptor: *const c_char,
    index: u32,
    options: *const c_char,
    device: Option<&mut *mut cclkit_device>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || {
        let device = given(device, "device")?;
        let mut request = Open::new(index as usize);
        request.options = Config::from_env()?.options;
        // SAFETY: a text argument is null, or ends in a zero byte.
        let adaptor = unsafe { add_options(&mut request.options, options).and(find(adaptor)) }?;
        *device = handle(cclkit_device::new(adaptor.open(&request)?));
        Ok(())
    })
}

/// Releases the handle. Memory that was not freed through it is freed once its streams are destroyed
/// too, and their work is over; if that work has failed, it stays allocated.
#[unsafe(no_mangle)]
pub extern "C" fn cclkit_device_close(device: Option<Box<cclkit_device>>) {
    release(device);
}

/// Whether the device declares a CCLKIT_FEATURE_*.
#[unsafe(no_mangle)]
pub extern "C" fn cclkit_device_has(
    device: Option<&cclkit_device>,
    feature: u32,
    declared: Option<&mut bool>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || {
        let capabilities = given(device, "device")?.device.capabilities();
        *given(declared, "declared")? = capabilities.has(Feature::from_code(feature)?);
        Ok(())
    })
}

/// Allocates device memory with undefined contents; null for no bytes.
#[unsafe(no_mangle)]
pub extern "C" fn cclkit_device_alloc(
    device: Option<&cclkit_device>,
    bytes: usize,
    memory: Option<&mut *mut c_void>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || {
        let (device, memory) = (given(device, "device")?, given(memory, "memory")?);
        *memory = device.memory.allocations.alloc(&device.device, bytes)?;
        Ok(())
    })
}

/// Frees memory that this handle allocated, without waiting for any stream. Null is fine.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_device_free(
    device: Option<&cclkit_device>,
    memory: *mut c_void,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || given(device, "device")?.memory.allocations.free(memory))
}
