//! Calls on host memory, for a device that cannot read it.

use std::sync::atomic::{AtomicUsize, Ordering};

use cclkit::{Communicator, CopyKind, Device, Memcpy, Memory, Result, Stream};
use parking_lot::Mutex;

use crate::step::Action;

/// `alloc` and `free` can stall a device, so up to this much stays allocated between calls.
const KEPT_BYTES: usize = 128 << 20;
const SMALLEST_BLOCK: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Staging {
    spare: Mutex<Vec<Memory>>,
    bytes_copied: AtomicUsize,
}

impl Staging {
    pub(crate) fn bytes_copied(&self) -> usize {
        self.bytes_copied.load(Ordering::Relaxed)
    }

    /// Uploads the inputs, enqueues the call and the download of its outputs, and adds the block
    /// that they use to `blocks`, also if the call is refused. Once the stream has passed them,
    /// [`give_back`](Self::give_back) takes it; a block that is dropped instead is leaked.
    ///
    /// # Safety
    /// The call's regions are host memory that stays valid until the stream has passed this.
    pub(crate) unsafe fn enqueue(
        &self,
        action: &Action,
        comm: &Communicator,
        stream: &Stream,
        blocks: &mut Vec<Block>,
    ) -> Result<()> {
        let alignment = comm.capabilities().alignment().max(256);
        let mut total = 0;
        action.moved(comm, |region| {
            total += region.bytes.next_multiple_of(alignment);
            region.start
        });
        let block = Block(Some(self.take(comm.device(), total)?));

        let (mut next, mut uploads, mut downloads) = (block.start(), Vec::new(), Vec::new());
        blocks.push(block);
        let staged = action.moved(comm, |region| {
            let place = next;
            next = next.wrapping_byte_add(region.bytes.next_multiple_of(alignment));
            self.bytes_copied.fetch_add(region.bytes, Ordering::Relaxed);
            if region.is_output {
                downloads.push(Memcpy::new(CopyKind::ToHost, region.start, place, region.bytes));
            } else {
                uploads.push(Memcpy::new(CopyKind::ToDevice, place, region.start, region.bytes));
            }
            place
        });
        // SAFETY: the caller keeps the host side, and the block outlives the stream's work.
        unsafe {
            uploads.into_iter().try_for_each(|copy| stream.copy(copy))?;
            staged.enqueue(comm, stream)?;
            downloads.into_iter().try_for_each(|copy| stream.copy(copy))
        }
    }

    fn take(&self, device: &Device, bytes: usize) -> Result<Memory> {
        let mut spare = self.spare.lock();
        match spare.iter().position(|memory| memory.bytes() >= bytes) {
            Some(index) => Ok(spare.remove(index)),
            None if bytes > KEPT_BYTES => device.alloc(bytes),
            None => device.alloc(bytes.next_power_of_two().max(SMALLEST_BLOCK)),
        }
    }

    pub(crate) fn give_back(&self, mut block: Block) {
        let mut spare = self.spare.lock();
        spare.extend(block.0.take());
        spare.sort_by_key(Memory::bytes);
        while spare.iter().map(Memory::bytes).sum::<usize>() > KEPT_BYTES {
            spare.pop();
        }
    }
}

/// Device memory that a stream may be using.
pub(crate) struct Block(Option<Memory>);

impl Block {
    fn start(&self) -> *mut std::ffi::c_void {
        self.0.as_ref().map_or(std::ptr::null_mut(), Memory::as_ptr)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        std::mem::forget(self.0.take());
    }
}
