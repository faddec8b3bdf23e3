//! Ranges of address space, released on drop.

use std::os::fd::BorrowedFd;
use std::ptr::null_mut;

use rustix::io::Result;
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

pub(crate) struct Mapping {
    start: *mut u8,
    bytes: usize,
}

// SAFETY: it only hands out its address.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

impl Mapping {
    /// Addresses that fault on any access.
    pub(crate) fn forbidden(bytes: usize) -> Result<Self> {
        Self::anonymous(bytes, ProtFlags::empty())
    }

    pub(crate) fn private(bytes: usize) -> Result<Self> {
        Self::anonymous(bytes, READ_WRITE)
    }

    pub(crate) fn shared(file: BorrowedFd<'_>, bytes: usize) -> Result<Self> {
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mmap(null_mut(), bytes, READ_WRITE, MapFlags::SHARED, file, 0) }?;
        Ok(Self { start: start.cast(), bytes })
    }

    fn anonymous(bytes: usize, access: ProtFlags) -> Result<Self> {
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mmap_anonymous(null_mut(), bytes, access, MapFlags::PRIVATE) }?;
        Ok(Self { start: start.cast(), bytes })
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this value's own, and its users keep the value alive.
        let _ = unsafe { munmap(self.start.cast(), self.bytes) };
    }
}
