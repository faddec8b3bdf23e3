//! What a C interface refers to by a bare number or address.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Mutex, RwLock};

use cclkit::{Adaptor, Config, Device, Error, Memory, Open, Result};

/// Values behind handles that are never reused, so that a stale or stray one is an error, and a
/// value outlives the calls that are using it.
pub struct Handles<T> {
    noun: &'static str,
    values: RwLock<BTreeMap<usize, Arc<T>>>,
}

impl<T> Handles<T> {
    /// An empty table, whose errors call its values `noun`.
    pub const fn new(noun: &'static str) -> Self {
        Self { noun, values: RwLock::new(BTreeMap::new()) }
    }

    /// A new handle, which looks like an aligned pointer.
    pub fn insert(&self, value: impl Into<Arc<T>>) -> usize {
        static NEXT: AtomicUsize = AtomicUsize::new(0xcc1_0000);
        let handle = NEXT.fetch_add(16, Ordering::Relaxed);
        self.values.write().insert(handle, value.into());
        handle
    }

    /// The value of a handle.
    #[inline]
    pub fn get(&self, handle: usize) -> Result<Arc<T>> {
        self.values.read().get(&handle).cloned().ok_or_else(|| self.unknown(handle))
    }

    /// Ends a handle.
    pub fn remove(&self, handle: usize) -> Result<Arc<T>> {
        self.values.write().remove(&handle).ok_or_else(|| self.unknown(handle))
    }

    /// The values that have a handle now.
    pub fn all(&self) -> Vec<Arc<T>> {
        self.values.read().values().cloned().collect()
    }

    #[cold]
    fn unknown(&self, handle: usize) -> Error {
        Error::invalid_argument(match handle {
            0 => format!("the {} is null", self.noun),
            _ => format!("the {} {handle:#x} was destroyed, or never created", self.noun),
        })
    }
}

/// Device memory that is freed by its address. `Drop` frees the rest.
#[derive(Default)]
pub struct Allocations(Mutex<BTreeMap<usize, Memory>>);

impl Allocations {
    /// None yet.
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// New memory; null for no bytes.
    pub fn alloc(&self, device: &Device, bytes: usize) -> Result<*mut c_void> {
        let memory = device.alloc(bytes)?;
        let start = memory.as_ptr();
        if bytes > 0 {
            self.0.lock().insert(start.addr(), memory);
        }
        Ok(start)
    }

    /// The device of the allocation that starts there.
    pub fn device_of(&self, start: *mut c_void) -> Option<Device> {
        self.0.lock().get(&start.addr()).map(|memory| memory.device().clone())
    }

    /// Frees what [`alloc`](Self::alloc) returned. Null is fine.
    pub fn free(&self, start: *mut c_void) -> Result<()> {
        let memory = self.0.lock().remove(&start.addr());
        if memory.is_none() && !start.is_null() {
            let text = format!("{start:p} was freed already, or is not the start of an allocation");
            return Err(Error::invalid_argument(text));
        }
        Ok(())
    }

    /// Whether all of it has been freed.
    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}

/// One adaptor's devices, each opened on first use with the options of `CCLKIT_OPTIONS`.
pub struct Devices {
    adaptor: Adaptor,
    open: Mutex<BTreeMap<usize, Device>>,
}

impl Devices {
    /// None open yet.
    pub fn new(adaptor: Adaptor) -> Self {
        Self { adaptor, open: Mutex::default() }
    }

    /// The adaptor that they belong to.
    pub fn adaptor(&self) -> &Adaptor {
        &self.adaptor
    }

    /// The device of this index.
    pub fn get(&self, index: usize) -> Result<Device> {
        let mut open = self.open.lock();
        if let Some(device) = open.get(&index) {
            return Ok(device.clone());
        }
        if let Some(count) = self.adaptor.device_count()?.filter(|&count| index >= count) {
            let name = self.adaptor.name();
            let text =
                format!("device {index} is out of range: adaptor {name:?} has {count} device(s)");
            return Err(Error::invalid_argument(text));
        }
        let mut request = Open::new(index);
        request.options = Config::from_env()?.options;
        Ok(open.entry(index).insert_entry(self.adaptor.open(&request)?).get().clone())
    }
}
