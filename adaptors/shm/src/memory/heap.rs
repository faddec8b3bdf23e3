//! What `alloc` returns: ranges of one file per process, which its peers get at init.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use cclkit_adaptor::{Error, ErrorKind, Result};
use parking_lot::{Mutex, RwLock};
use rustix::fs::{FallocateFlags, fallocate};

use super::{Mapping, create_file, grow_file};
use crate::tuning::{HUGE_PAGE, SHARE_FROM};

pub(crate) fn alloc(bytes: usize) -> Result<*mut u8> {
    let refuse = |why: &str| {
        Error::new(ErrorKind::OutOfMemory, format!("cannot allocate {bytes} bytes: {why}"))
    };
    if bytes < SHARE_FROM {
        // SAFETY: the layout is not empty.
        let start = unsafe { std::alloc::alloc(small(bytes)) };
        return if start.is_null() { Err(refuse("memory has run out")) } else { Ok(start) };
    }
    // The kernel grants a file of any size, and kills the process when it is used.
    let system = rustix::system::sysinfo();
    let most = (system.totalram + system.totalswap) as usize * system.mem_unit as usize;
    if bytes > most {
        return Err(refuse(&format!("this machine has {most}")));
    }
    Heap::of_this_process()?.alloc(bytes.next_multiple_of(rustix::param::page_size()))
}

/// # Safety
/// `start` came from [`alloc`] with these `bytes`, and is not used again.
pub(crate) unsafe fn free(start: *mut u8, bytes: usize) -> Result<()> {
    if bytes < SHARE_FROM {
        // SAFETY: the caller's promise.
        unsafe { std::alloc::dealloc(start, small(bytes)) };
        return Ok(());
    }
    Heap::of_this_process()?.free(start)
}

fn small(bytes: usize) -> Layout {
    Layout::from_size_align(bytes.max(1), 64).expect("a small size")
}

pub(crate) struct Heap {
    process: u32,
    file: OwnedFd,
    space: Mutex<Space>,
    /// By address.
    allocations: RwLock<BTreeMap<usize, Allocation>>,
}

struct Allocation {
    mapping: Mapping,
    offset: usize,
    is_reusable: bool,
}

impl Heap {
    /// A forked child starts a heap of its own, or it would hand out its parent's ranges.
    pub(crate) fn of_this_process() -> Result<&'static Self> {
        static CURRENT: Mutex<Option<&'static Heap>> = Mutex::new(None);
        let (mut current, process) = (CURRENT.lock(), std::process::id());
        if let Some(heap) = current.filter(|heap| heap.process == process) {
            return Ok(heap);
        }
        Ok(current.insert(Box::leak(Box::new(Self::new(process)?))))
    }

    fn new(process: u32) -> Result<Self> {
        let file = create_file("cclkit-shm-heap")?;
        Ok(Self { process, file, space: Mutex::default(), allocations: RwLock::default() })
    }

    pub(crate) fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// Where a buffer lies in the file, if it is within one allocation.
    pub(crate) fn offset_of(&self, start: *const u8, bytes: usize) -> Option<usize> {
        let allocations = self.allocations.read();
        let (base, Allocation { mapping, offset, .. }) =
            allocations.range(..=start.addr()).next_back()?;
        let inside = start.addr() - base;
        (inside + bytes <= mapping.bytes()).then_some(offset + inside)
    }

    /// Keeps the ranges of all present allocations from being handed out again. After a failed call,
    /// a slow peer may still write a piece to one.
    pub(crate) fn retire_all(&self) {
        self.allocations.write().values_mut().for_each(|it| it.is_reusable = false);
    }

    fn alloc(&self, bytes: usize) -> Result<*mut u8> {
        let mut space = self.space.lock();
        let alignment = if bytes >= HUGE_PAGE { HUGE_PAGE } else { 1 };
        let offset = space.take(bytes, alignment, |end| grow_file(&self.file, end))?;
        let mapping = Mapping::new(self.file(), offset, bytes)
            .inspect_err(|_| space.give_back(offset, bytes))?;
        drop(space);
        mapping.make_huge();
        let start = mapping.start();
        self.allocations
            .write()
            .insert(start.addr(), Allocation { mapping, offset, is_reusable: true });
        Ok(start)
    }

    fn free(&self, start: *mut u8) -> Result<()> {
        // What is not here was inherited through a fork, and is the parent's to free.
        let Some(Allocation { mapping, offset, is_reusable }) =
            self.allocations.write().remove(&start.addr())
        else {
            return Ok(());
        };
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        fallocate(&self.file, hole, offset as u64, mapping.bytes() as u64)
            .map_err(|cause| Error::system("returning shared memory to the system", cause))?;
        if is_reusable {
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
    fn a_range_that_was_allocated_at_a_failure_is_not_reused() {
        let (heap, page) = (Heap::new(0).unwrap(), rustix::param::page_size());
        let offsets = [true, false, false].map(|fails| {
            let start = heap.alloc(page).unwrap();
            let offset = heap.offset_of(start, page).unwrap();
            if fails {
                heap.retire_all();
            }
            heap.free(start).map(|()| offset).unwrap()
        });
        assert_eq!(offsets, [0, page, page]);
    }

    #[test]
    fn what_an_aligned_range_skips_stays_free() {
        let mut space = Space::default();
        let taken = [(3, 1), (8, 8), (5, 1), (1, 1)]
            .map(|(bytes, alignment)| space.take(bytes, alignment, |_| Ok(())).unwrap());
        assert_eq!(taken, [0, 8, 3, 16]);
    }
}
