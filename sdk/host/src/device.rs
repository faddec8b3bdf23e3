//! An open device, and its raw memory.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cclkit_adaptor::tracing;

use crate::call_lock::CallLock;
use crate::driver::DeviceHandle;
use crate::{Adaptor, Capabilities, Config, Error, ErrorKind, Feature, Open, Result};

/// One open device of an adaptor. Clones share it, and compare equal.
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    adaptor: Adaptor,
    request: Open,
    handle: Arc<DeviceHandle>,
    capabilities: Capabilities,
    /// For waits that no communicator has a part in.
    timeout: Duration,
    /// Present where the adaptor takes one communicator call at a time on the whole device.
    one_call: Option<CallLock<()>>,
}

impl Adaptor {
    /// Opens a device. An option that the adaptor does not take is an error, unless it is in
    /// `CCLKIT_OPTIONS` for another adaptor.
    pub fn open(&self, request: &Open) -> Result<Device> {
        self.check_options(&request.options)?;
        let mut own = request.clone();
        own.options = self.own_options(&request.options);
        Device::open(self, &own).map_err(|error| {
            error.context(format_args!("opening device {} of {:?}", request.index, self.name()))
        })
    }
}

impl Device {
    fn open(adaptor: &Adaptor, request: &Open) -> Result<Self> {
        let handle = DeviceHandle::open(adaptor.table(), request)?;
        let capabilities = handle.capabilities()?;
        adaptor.table().check(&capabilities)?;
        handle.enforce(&capabilities);
        tracing::debug!(pid = std::process::id(), "opened device {} of {adaptor:?}", request.index);
        Ok(Self(Arc::new(Inner {
            adaptor: adaptor.clone(),
            request: request.clone(),
            handle,
            timeout: Config::from_env()?.timeout,
            one_call: (!capabilities.has(Feature::Threads)).then(CallLock::default),
            capabilities,
        })))
    }

    /// The adaptor that it belongs to.
    pub fn adaptor(&self) -> &Adaptor {
        &self.0.adaptor
    }

    /// Its index among the adaptor's devices.
    pub fn index(&self) -> usize {
        self.0.request.index
    }

    /// Its model, if the adaptor says.
    pub fn name(&self) -> Result<Option<String>> {
        Ok(self.facts()?.into_iter().find(|(key, _)| key == "name").map(|(_, name)| name))
    }

    /// All that the adaptor says of it, by key.
    #[doc(hidden)]
    pub fn facts(&self) -> Result<Vec<(String, String)>> {
        self.0.handle.facts()
    }

    /// What it can do by itself. A communicator uses what all of its ranks' devices can.
    pub fn capabilities(&self) -> &Capabilities {
        &self.0.capabilities
    }

    /// Allocates memory for the raw layer. A [`Buffer`](crate::Buffer) is for the safe one.
    pub fn alloc(&self, bytes: usize) -> Result<Memory> {
        let start = match bytes {
            0 => Ok(std::ptr::null_mut()),
            _ if isize::try_from(bytes).is_err() => Err(Error::new(
                ErrorKind::OutOfMemory,
                "that size is larger than any address space",
            )),
            _ => self.0.handle.alloc(bytes),
        };
        let start =
            start.map_err(|error| error.context(format_args!("allocating {bytes} bytes")))?;
        Ok(Memory { device: self.clone(), start, bytes })
    }

    pub(crate) fn require(&self, feature: Feature) -> Result<()> {
        if self.capabilities().has(feature) {
            return Ok(());
        }
        Err(Error::unsupported(format!(
            "adaptor {:?} does not declare {feature}",
            self.adaptor().name()
        )))
    }

    pub(crate) fn handle(&self) -> &Arc<DeviceHandle> {
        &self.0.handle
    }

    pub(crate) fn request(&self) -> &Open {
        &self.0.request
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.0.timeout
    }

    /// Held around each communicator call into the adaptor.
    #[inline(always)]
    pub(crate) fn one_call(&self) -> Option<&CallLock<()>> {
        self.0.one_call.as_ref()
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "device {} of {:?}", self.index(), self.adaptor().name())
    }
}

/// Device memory with undefined contents. `Drop` frees it without waiting for any stream, so
/// after a failed call or wait, [forget](std::mem::forget) it instead.
#[derive(Debug)]
pub struct Memory {
    device: Device,
    start: *mut c_void,
    bytes: usize,
}

// SAFETY: the pointer is only an address here, and any thread may free it.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    /// Its address on the device; null if it has no bytes.
    pub fn as_ptr(&self) -> *mut c_void {
        self.start
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.device
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.bytes == 0 || self.device.handle().is_inherited() {
            return;
        }
        // SAFETY: it came from `alloc`. Whoever put it on a stream promised to keep it until then.
        if let Err(error) = unsafe { self.device.handle().free(self.start, self.bytes) } {
            tracing::error!("freeing {} bytes on {:?}: {error}", self.bytes, self.device);
        }
    }
}
