//! Device memory: addresses that fault, with the bytes kept elsewhere.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;

use cclkit_adaptor::{Error, ErrorKind, Result};
use parking_lot::RwLock;

use crate::mapping::Mapping;
use crate::tracker::{Claim, UseTracker};

/// Fresh memory starts with this, so that nothing gets by on zeros.
const GARBAGE: u8 = 0xa5;
/// Filling more would make untouched memory cost time and space.
const GARBAGE_BYTES: usize = 64 << 10;
/// Addresses after each allocation that belong to no other, so that an overrun is seen as one.
const GAP: usize = 4096;

static ALLOCATIONS: RwLock<BTreeMap<usize, Arc<Allocation>>> = RwLock::new(BTreeMap::new());

struct Allocation {
    location: Location,
    contents: Mapping,
    /// What the host is given in place of `contents`.
    _addresses: Option<Mapping>,
    tracker: Arc<UseTracker>,
}

/// An allocation on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    /// The device's index.
    pub device: usize,
    /// The address that `alloc` returned.
    pub start: usize,
    /// The size that it was asked for.
    pub bytes: usize,
}

/// The allocation that `pointer` points into, on any device.
pub fn locate(pointer: *const c_void) -> Option<Location> {
    let location = nearest(pointer.addr())?.location;
    (pointer.addr() - location.start < location.bytes).then_some(location)
}

fn nearest(address: usize) -> Option<Arc<Allocation>> {
    let allocations = ALLOCATIONS.read();
    let (start, allocation) = allocations.range(..=address).next_back()?;
    (address - start < allocation.location.bytes + GAP).then(|| allocation.clone())
}

pub(crate) fn alloc(device: usize, bytes: usize, readable: bool) -> Result<*mut c_void> {
    let exhausted = |cause| {
        let text = format!("device {device} cannot allocate {bytes} bytes: {cause}");
        Error::new(ErrorKind::OutOfMemory, text)
    };
    let padded = bytes.saturating_add(GAP);
    let contents = Mapping::private(padded).map_err(exhausted)?;
    // SAFETY: the mapping is new, and at least this long.
    unsafe { contents.start().write_bytes(GARBAGE, bytes.min(GARBAGE_BYTES)) };
    let addresses = (!readable).then(|| Mapping::forbidden(padded));
    let addresses = addresses.transpose().map_err(exhausted)?;
    let start = addresses.as_ref().unwrap_or(&contents).start();
    let allocation = Allocation {
        location: Location { device, start: start.addr(), bytes },
        contents,
        _addresses: addresses,
        tracker: UseTracker::of_memory(),
    };
    ALLOCATIONS.write().insert(start.addr(), Arc::new(allocation));
    Ok(start.cast())
}

pub(crate) fn free(device: usize, pointer: *mut c_void) -> Result<()> {
    let mut allocations = ALLOCATIONS.write();
    let Some(allocation) = allocations.get(&pointer.addr()) else {
        return Err(Error::invalid_argument(format!(
            "cannot free {pointer:p}: no allocation starts there, or it is freed already"
        )));
    };
    allocation.check_owner(device, pointer)?;
    if allocation.tracker.is_in_flight() {
        return Err(Error::invalid_argument(format!(
            "cannot free {pointer:p}: it is in flight, in work that a stream has not finished"
        ))
        .with_help("wait for the stream first"));
    }
    allocations.remove(&pointer.addr());
    Ok(())
}

impl Allocation {
    fn check_owner(&self, device: usize, pointer: *const c_void) -> Result<()> {
        match self.location.device {
            owner if owner == device => Ok(()),
            owner => Err(Error::invalid_argument(format!(
                "{pointer:p} is memory of device {owner}, which device {device} cannot reach"
            ))),
        }
    }
}

/// A checked range of memory, as work on a stream sees it. It keeps its allocation's bytes alive.
#[derive(Clone)]
pub struct Span {
    start: *mut u8,
    bytes: usize,
    allocation: Option<Arc<Allocation>>,
}

// SAFETY: reaching the bytes takes an unsafe call.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}

impl Span {
    /// A range of ordinary host memory.
    ///
    /// # Safety
    /// It stays valid for as long as work uses the span.
    pub unsafe fn host(pointer: *const c_void, bytes: usize) -> Result<Self> {
        if pointer.is_null() {
            return Err(Error::invalid_argument("the pointer to host memory is null"));
        }
        if let Some(Location { device, .. }) = locate(pointer) {
            return Err(Error::invalid_argument(format!(
                "{pointer:p} is memory of device {device}, where host memory is expected"
            )));
        }
        Ok(Self { start: pointer.cast_mut().cast(), bytes, allocation: None })
    }

    pub(crate) fn on_device(device: usize, pointer: *const c_void, bytes: usize) -> Result<Self> {
        if bytes == 0 {
            return Ok(Self { start: std::ptr::dangling_mut(), bytes, allocation: None });
        }
        let allocation = nearest(pointer.addr()).ok_or_else(|| {
            Error::invalid_argument(format!(
                "{pointer:p} is not device memory: it is host (CPU) memory, or it has been freed"
            ))
        })?;
        allocation.check_owner(device, pointer)?;
        let (offset, size) =
            (pointer.addr() - allocation.location.start, allocation.location.bytes);
        if offset.saturating_add(bytes) > size {
            return Err(Error::invalid_argument(format!(
                "out of bounds: {bytes} bytes at offset {offset} of an allocation of {size} bytes"
            )));
        }
        let start = allocation.contents.start().wrapping_add(offset);
        Ok(Self { start, bytes, allocation: Some(allocation) })
    }

    /// Where the bytes really are.
    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    /// How many bytes there are.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The bytes, which nothing else may touch while the result lives.
    pub(crate) unsafe fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: the range is valid, and the caller rules out other uses.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.bytes) }
    }

    /// A view of `bytes`, which must outlive every use of it.
    pub(crate) unsafe fn borrowing(bytes: &mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), bytes: bytes.len(), allocation: None }
    }

    pub(crate) fn part(&self, offset: usize, bytes: usize) -> Self {
        assert!(offset + bytes <= self.bytes, "a part lies inside its span");
        Self { start: self.start.wrapping_add(offset), bytes, allocation: self.allocation.clone() }
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.start.addr(), other.start.addr());
        ours.max(theirs) < (ours + self.bytes).min(theirs + other.bytes)
    }

    pub(crate) fn claim(&self, writes: bool) -> Option<Claim> {
        let allocation = self.allocation.as_ref()?;
        let offset = self.start.addr() - allocation.contents.start().addr();
        Some(Claim {
            tracker: allocation.tracker.clone(),
            range: offset..offset + self.bytes,
            writes,
        })
    }
}
