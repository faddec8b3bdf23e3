//! Calls on host memory, for a device that cannot read it.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicUsize, Ordering};

use cclkit::{Communicator, CopyKind, Device, Memcpy, Memory, Result, Stream};
use parking_lot::Mutex;

use crate::operation::{Operation, Region};

/// `alloc` and `free` can stall a device, so up to this much stays allocated between calls.
const KEPT_BYTES: usize = 128 << 20;
const SMALLEST_BLOCK: usize = 64 << 10;

#[derive(Default)]
pub struct Staging {
    spare: Mutex<Vec<Memory>>,
    /// For copies alone: one behind a call could block until that call's peers arrive.
    stream: Mutex<Option<Stream>>,
    bytes_copied: AtomicUsize,
}

/// A call on a block of device memory, which is leaked unless it is given back.
pub(crate) struct Staged {
    pub(crate) operation: Operation,
    block: ManuallyDrop<Memory>,
    downloads: Vec<Memcpy>,
}

impl Staged {
    pub(crate) fn into_block(self) -> Memory {
        ManuallyDrop::into_inner(self.block)
    }
}

impl Staging {
    pub fn bytes_copied(&self) -> usize {
        self.bytes_copied.load(Ordering::Relaxed)
    }

    /// The same call on device memory that holds its inputs.
    ///
    /// # Safety
    /// The call's regions are host memory, which stays valid for good if this fails.
    pub(crate) unsafe fn upload(
        &self,
        operation: &Operation,
        comm: &Communicator,
    ) -> Result<Staged> {
        let alignment = comm.capabilities().alignment().max(256);
        let padded = |region: &Region| region.bytes.next_multiple_of(alignment);
        let total = operation.regions(comm).iter().map(padded).sum();
        let block = ManuallyDrop::new(self.take(comm.device(), total)?);

        let (mut next, mut uploads, mut downloads) = (block.as_ptr(), Vec::new(), Vec::new());
        let operation = operation.moved(comm, |region| {
            let place = next;
            next = next.wrapping_byte_add(padded(&region));
            self.bytes_copied.fetch_add(region.bytes, Ordering::Relaxed);
            if region.is_output {
                downloads.push(Memcpy::new(CopyKind::ToHost, region.start, place, region.bytes));
            } else {
                uploads.push(Memcpy::new(CopyKind::ToDevice, place, region.start, region.bytes));
            }
            place
        });
        // SAFETY: the caller's promise.
        unsafe { self.copy(comm.device(), &uploads) }.map(|()| Staged {
            operation,
            block,
            downloads,
        })
    }

    /// Fetches the outputs of a call that has finished.
    ///
    /// # Safety
    /// As for [`upload`](Self::upload).
    pub(crate) unsafe fn download(&self, staged: &Staged) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(staged.block.device(), &staged.downloads) }
    }

    /// # Safety
    /// As for [`Stream::copy`].
    unsafe fn copy(&self, device: &Device, copies: &[Memcpy]) -> Result<()> {
        if copies.iter().all(|copy| copy.bytes == 0) {
            return Ok(());
        }
        let mut slot = self.stream.lock();
        // A failure ruins a stream, so it is kept only after a success.
        let stream = slot.take().map_or_else(|| device.create_stream(), Ok)?;
        // SAFETY: the caller's promise.
        copies.iter().try_for_each(|&copy| unsafe { stream.copy(copy) })?;
        stream.sync().map(|()| *slot = Some(stream))
    }

    fn take(&self, device: &Device, bytes: usize) -> Result<Memory> {
        let mut spare = self.spare.lock();
        match spare.iter().position(|memory| memory.bytes() >= bytes) {
            Some(index) => Ok(spare.remove(index)),
            None if bytes > KEPT_BYTES => device.alloc(bytes),
            None => device.alloc(bytes.next_power_of_two().max(SMALLEST_BLOCK)),
        }
    }

    /// The device must be through with the call.
    pub(crate) fn give_back(&self, staged: Staged) {
        let (mut spare, mut surplus) = (self.spare.lock(), Vec::new());
        spare.push(staged.into_block());
        spare.sort_by_key(Memory::bytes);
        while spare.iter().map(Memory::bytes).sum::<usize>() > KEPT_BYTES {
            surplus.extend(spare.pop());
        }
        if !surplus.is_empty() {
            // Freeing may wait for all of the device's work, and so for other groups' peers.
            let _ = cclkit::thread_builder("cclkit-free").spawn(move || drop(surplus));
        }
    }
}
