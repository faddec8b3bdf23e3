//! What `alloc` returns: ranges of one file per process, which its peers get at init.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use cclkit_adaptor::{Error, ErrorKind, Result};
use parking_lot::{Mutex, RwLock};
use rustix::fs::{FallocateFlags, fallocate};

use super::{Mapping, create_file, grow_file, prefer_own_node};
use crate::tuning::HUGE_PAGE;

pub(crate) struct Heap {
    file: OwnedFd,
    space: Mutex<Space>,
    /// By address.
    pub(super) allocations: RwLock<BTreeMap<usize, Allocation>>,
    has_unshared: AtomicBool,
}

pub(super) struct Allocation {
    pub(super) mapping: Mapping,
    pub(super) offset: usize,
    /// Its pages that no longer lie in the file, where a peer may still write to their old place.
    pub(super) unshared: Vec<Range<usize>>,
}

impl Heap {
    pub(super) fn new() -> Result<Self> {
        let (space, allocations, has_unshared) = Default::default();
        Ok(Self { file: create_file("cclkit-shm-heap")?, space, allocations, has_unshared })
    }

    pub(crate) fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// Where a buffer lies in the file, if it is within one allocation.
    pub(crate) fn offset_of(&self, start: *const u8, bytes: usize) -> Option<usize> {
        let allocations = self.allocations.read();
        let (base, Allocation { mapping, offset, unshared }) =
            allocations.range(..=start.addr()).next_back()?;
        let (inside, end) = (start.addr() - base, start.addr() - base + bytes);
        let is_apart = |pages: &Range<usize>| pages.end <= inside || end <= pages.start;
        (end <= mapping.bytes() && unshared.iter().all(is_apart)).then_some(offset + inside)
    }

    /// Moves the pages of a buffer out of the peers' reach. They keep their address and contents.
    pub(crate) fn unshare(&self, start: *const u8, bytes: usize) -> Result<()> {
        let mut allocations = self.allocations.write();
        let Some((base, allocation)) = allocations.range_mut(..=start.addr()).next_back() else {
            return Ok(());
        };
        let (inside, page) = (start.addr() - base, rustix::param::page_size());
        let (mut first, end) = (inside / page * page, (inside + bytes).next_multiple_of(page));
        if end > allocation.mapping.bytes() {
            return Ok(());
        }
        // Mapping a page a second time would lose what it has got since the first.
        let mut done = allocation.unshared.clone();
        done.sort_by_key(|pages| pages.start);
        done.push(end..end);
        self.has_unshared.store(true, Ordering::SeqCst);
        for next in done {
            let pages = first..next.start.min(end);
            if !pages.is_empty() {
                allocation.unshared.push(pages.clone());
                let Allocation { mapping, offset, .. } = &*allocation;
                mapping
                    .copy_on_write(self.file(), *offset, pages.clone())
                    .map_err(|cause| Error::system("making shared memory private", cause))?;
                mapping.touch(pages);
            }
            first = first.max(next.end);
        }
        Ok(())
    }

    /// Fails if peers' writes to an output, which are over, may have missed it. That takes another
    /// communicator's failure, with an output that ends on one of the same pages.
    #[inline]
    pub(crate) fn confirm_shared(&self, output: *const u8, bytes: usize) -> Result<()> {
        if self.has_unshared.load(Ordering::SeqCst)
            && !output.is_null()
            && self.offset_of(output, bytes).is_none()
        {
            let text = "the output buffer shares a memory page with the output of a call which has just failed";
            return Err(Error::new(ErrorKind::Cancelled, text));
        }
        Ok(())
    }

    pub(super) fn alloc(&self, bytes: usize) -> Result<*mut u8> {
        let mut space = self.space.lock();
        let alignment = if bytes >= HUGE_PAGE { HUGE_PAGE } else { 1 };
        let offset = space.take(bytes, alignment, |end| grow_file(&self.file, end))?;
        let mapping = Mapping::new(self.file(), offset, bytes)
            .inspect_err(|_| space.give_back(offset, bytes))?;
        drop(space);
        prefer_own_node(&mapping);
        mapping.make_huge();
        let start = mapping.start();
        let allocation = Allocation { mapping, offset, unshared: Vec::new() };
        self.allocations.write().insert(start.addr(), allocation);
        Ok(start)
    }

    pub(super) fn free(&self, start: *mut u8) -> Result<()> {
        // What is not here was inherited through a fork, and stays until the process ends.
        let Some(Allocation { mapping, offset, unshared }) =
            self.allocations.write().remove(&start.addr())
        else {
            return Ok(());
        };
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        fallocate(&self.file, hole, offset as u64, mapping.bytes() as u64)
            .map_err(|cause| Error::system("returning shared memory to the system", cause))?;
        if unshared.is_empty() {
            self.space.lock().give_back(offset, mapping.bytes());
        }
        Ok(())
    }
}

/// Which parts of the file are unused. Reusing them keeps the peers' mappings of it short.
#[derive(Default)]
struct Space {
    /// Lengths by offset. No two touch.
    gaps: BTreeMap<usize, usize>,
    end: usize,
}

impl Space {
    fn take(
        &mut self,
        bytes: usize,
        alignment: usize,
        grow: impl Fn(usize) -> Result<()>,
    ) -> Result<usize> {
        loop {
            let mut gaps = self.gaps.iter().map(|(&start, length)| (start, start + length));
            let fits =
                |&(start, end): &(usize, usize)| start.next_multiple_of(alignment) + bytes <= end;
            if let Some((start, end)) = gaps.find(fits) {
                let offset = start.next_multiple_of(alignment);
                self.gaps.remove(&start);
                let rests = [(start, offset - start), (offset + bytes, end - offset - bytes)];
                self.gaps.extend(rests.into_iter().filter(|&(_, length)| length > 0));
                return Ok(offset);
            }
            let end = self.end.next_multiple_of(alignment) + bytes;
            grow(end)?;
            self.give_back(self.end, end - self.end);
            self.end = end;
        }
    }

    fn give_back(&mut self, offset: usize, bytes: usize) {
        let bytes = bytes + self.gaps.remove(&(offset + bytes)).unwrap_or(0);
        match self.gaps.range_mut(..offset).next_back() {
            Some((before, length)) if before + *length == offset => *length += bytes,
            _ => _ = self.gaps.insert(offset, bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_neighbours_merge_and_are_reused() {
        let mut space = Space::default();
        let taken = [10, 20, 30, 5].map(|bytes| space.take(bytes, 1, |_| Ok(())).unwrap());
        assert_eq!(taken, [0, 10, 30, 60]);
        for (offset, bytes) in [(0, 10), (30, 30), (10, 20)] {
            space.give_back(offset, bytes);
        }
        let taken = [55, 6, 5].map(|bytes| space.take(bytes, 1, |_| Ok(())).unwrap());
        assert_eq!(taken, [0, 65, 55]);
    }

    #[test]
    fn a_range_that_a_peer_may_still_write_to_is_not_reused() {
        let (heap, page) = (Heap::new().unwrap(), rustix::param::page_size());
        let offsets = [true, false, false].map(|fails| {
            let start = heap.alloc(page).unwrap();
            let offset = heap.offset_of(start, page).unwrap();
            if fails {
                heap.unshare(start, 1).unwrap();
            }
            heap.free(start).map(|()| offset).unwrap()
        });
        assert_eq!(offsets, [0, page, page]);
    }

    #[test]
    fn unshared_pages_keep_their_contents_and_leave_the_others_shared() {
        let (heap, page) = (Heap::new().unwrap(), rustix::param::page_size());
        let start = heap.alloc(5 * page).unwrap();
        let at = |index: usize| start.wrapping_add(index * page);
        // SAFETY: every access lies in the allocation.
        let firsts = unsafe {
            start.write_bytes(1, 5 * page);
            heap.unshare(at(2), 1).unwrap();
            at(2).write(2);
            heap.unshare(at(1).add(9), 2 * page).unwrap();
            rustix::io::pwrite(heap.file(), &vec![7; 5 * page], 0).unwrap();
            [0, 1, 2, 3, 4].map(|index| at(index).read_volatile())
        };
        assert_eq!(firsts, [7, 1, 2, 1, 7]);
        let shared = [0, 1, 2, 3, 4].map(|index| heap.confirm_shared(at(index), page).is_ok());
        assert_eq!(shared, [true, false, false, false, true]);
    }

    #[test]
    fn what_an_aligned_range_skips_stays_free() {
        let mut space = Space::default();
        let taken = [(3, 1), (8, 8), (5, 1), (1, 1)]
            .map(|(bytes, alignment)| space.take(bytes, alignment, |_| Ok(())).unwrap());
        assert_eq!(taken, [0, 8, 3, 16]);
    }
}
