//! The entries for memory and copies.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::OnceLock;

use cclkit::{CopyKind, Device, Error, ErrorKind, Memcpy, Result, Stream};
use cclkit_bridge::{Allocations, given};
use parking_lot::Mutex;

use crate::pending;
use crate::runtime::{RawDevice, open, sync_all};

/// What Paddle's allocator aligns tensors to, unless the adaptor needs more.
const ALIGNMENT: usize = 256;

static MEMORY: Allocations = Allocations::new();
/// A kernel cannot return an error, so every later copy does, and no wrong value is read.
pub(crate) static KERNEL_FAILURE: OnceLock<Error> = OnceLock::new();

/// Copies, and waits. It first waits for all of the device's streams, since Paddle reads some
/// collectives' results after waiting for the compute stream alone.
///
/// # Safety
/// Both ranges are memory of the kinds that `copy.kind` names.
pub(crate) unsafe fn copy(device: &Device, copy: Memcpy) -> Result<()> {
    static STREAMS: Mutex<BTreeMap<usize, Stream>> = Mutex::new(BTreeMap::new());
    KERNEL_FAILURE.get().cloned().map_or(Ok(()), Err)?;
    pending::before_using(copy.src, copy.bytes, false)?;
    pending::before_using(copy.dst, copy.bytes, true)?;
    sync_all(device)?;
    let mut streams = STREAMS.lock();
    let stream = match streams.get(&device.index()) {
        Some(stream) => stream,
        None => streams.entry(device.index()).or_insert(device.create_stream()?),
    };
    // SAFETY: the caller's promise.
    unsafe { stream.copy(copy) }?;
    stream.sync()
}

entries!(
    fn device_min_chunk_size(device: RawDevice<'_>, bytes: Option<&mut usize>) -> Result<()> {
        *given(bytes, "size")? = open(device)?.capabilities().alignment().max(ALIGNMENT);
        Ok(())
    }

    fn device_memory_allocate(
        device: RawDevice<'_>,
        memory: Option<&mut *mut c_void>,
        bytes: usize,
    ) -> Result<()> {
        let memory = given(memory, "ptr")?;
        *memory = MEMORY.alloc(&open(device)?, bytes)?;
        Ok(())
    }

    fn device_memory_deallocate(
        device: RawDevice<'_>,
        memory: *mut c_void,
        bytes: usize,
    ) -> Result<()> {
        // Failed work may touch it for ever, so it is leaked then. Paddle is in a destructor here,
        // where an error would end the process.
        let unused = pending::before_using(memory, bytes, true).and(sync_all(&open(device)?));
        if unused.is_ok() { MEMORY.free(memory) } else { Ok(()) }
    }

    fn host_memory_allocate(
        _device: RawDevice<'_>,
        memory: Option<&mut *mut c_void>,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: it writes one pointer.
        match unsafe { libc::posix_memalign(given(memory, "ptr")?, ALIGNMENT, bytes) } {
            0 => Ok(()),
            _ => Err(Error::new(
                ErrorKind::OutOfMemory,
                format!("not enough free memory for {bytes} bytes"),
            )),
        }
    }

    fn host_memory_deallocate(
        _device: RawDevice<'_>,
        memory: *mut c_void,
        _bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise that it came from the entry above.
        unsafe { libc::free(memory) };
        Ok(())
    }

    fn memory_copy_h2d(
        device: RawDevice<'_>,
        dst: *mut c_void,
        src: *const c_void,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { copy(&open(device)?, Memcpy::new(CopyKind::ToDevice, dst, src, bytes)) }
    }

    fn memory_copy_d2h(
        device: RawDevice<'_>,
        dst: *mut c_void,
        src: *const c_void,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { copy(&open(device)?, Memcpy::new(CopyKind::ToHost, dst, src, bytes)) }
    }

    fn memory_copy_d2d(
        device: RawDevice<'_>,
        dst: *mut c_void,
        src: *const c_void,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { copy(&open(device)?, Memcpy::new(CopyKind::OnDevice, dst, src, bytes)) }
    }
);
