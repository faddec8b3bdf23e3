//! Files in memory, and mappings of them.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use cclkit_adaptor::{Error, ErrorKind, Result};
use rustix::fs::{self, MemfdFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

pub(crate) fn create_file(name: &str) -> Result<OwnedFd> {
    fs::memfd_create(name, MemfdFlags::CLOEXEC)
        .map_err(|cause| Error::system("creating shared memory with memfd_create", cause))
}

pub(crate) fn grow_file(file: impl AsFd, bytes: usize) -> Result<()> {
    let doing = || format!("growing shared memory to {bytes} bytes");
    // Past the limit, the kernel would kill the process.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| bytes as u64 > limit) {
        return Err(Error::system(doing(), "that is over this process's limit on file sizes")
            .with_help("raise `ulimit -f`"));
    }
    fs::ftruncate(file, bytes as u64).map_err(|cause| Error::system(doing(), cause))
}

/// The device and inode, which name a file alike in every process.
pub(crate) fn file_id(file: impl AsFd) -> Result<(u64, u64)> {
    let status =
        fs::fstat(file).map_err(|cause| Error::system("examining shared memory", cause))?;
    Ok((status.st_dev, status.st_ino))
}

#[derive(Clone, Copy)]
pub(crate) enum Access {
    Read,
    Write,
}

pub(crate) struct Mapping {
    start: *mut u8,
    bytes: usize,
}

// SAFETY: it only hands out its address.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(crate) fn new(
        file: BorrowedFd<'_>,
        offset: usize,
        bytes: usize,
        access: Access,
    ) -> Result<Self> {
        let protection = match access {
            Access::Read => ProtFlags::READ,
            Access::Write => ProtFlags::READ | ProtFlags::WRITE,
        };
        let anywhere = std::ptr::null_mut();
        // SAFETY: a new mapping, where the kernel finds room, disturbs nothing.
        match unsafe {
            mm::mmap(anywhere, bytes, protection, MapFlags::SHARED, file, offset as u64)
        } {
            Ok(start) => Ok(Self { start: start.cast(), bytes }),
            Err(cause) => Err(Error::new(
                ErrorKind::OutOfMemory,
                format!("mapping {bytes} bytes of shared memory: {cause}"),
            )
            .with_help("check `ulimit -v` and the sysctl vm.max_map_count")),
        }
    }

    /// Keeps it out of core dumps, which would fill in every unused page.
    pub(crate) fn undumped(self) -> Self {
        // SAFETY: the advice changes no byte. Nothing depends on its being taken.
        let _ = unsafe { mm::madvise(self.start.cast(), self.bytes, Advice::LinuxDontDump) };
        self
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours. Unmapping a whole mapping cannot fail.
        let _ = unsafe { mm::munmap(self.start.cast(), self.bytes) };
    }
}
