//! Memory that peers can reach. It lies in files that have no name, so nothing outlives a process.

mod fork;
mod heap;
mod mapping;
mod numa;
mod room;
mod view;

use std::alloc::Layout;

use cclkit_adaptor::{Error, ErrorKind, Result};

pub(crate) use fork::own_heap;
pub(crate) use heap::Heap;
pub(crate) use mapping::{Mapping, create_file, file_id, grow_file};
pub(crate) use numa::prefer_own_node;
pub(crate) use view::{PeerHeap, View};

use crate::tuning::SHARE_FROM;

pub(crate) fn alloc(bytes: usize) -> Result<*mut u8> {
    let refuse = |why: &str| {
        Error::new(ErrorKind::OutOfMemory, format!("cannot allocate {bytes} bytes: {why}"))
    };
    if bytes < SHARE_FROM {
        // SAFETY: the layout is not empty.
        let start = unsafe { std::alloc::alloc(small(bytes)) };
        return if start.is_null() { Err(refuse("memory has run out")) } else { Ok(start) };
    }
    room::check(bytes).map_err(|why| refuse(&why))?;
    own_heap()?.alloc(bytes.next_multiple_of(rustix::param::page_size()))
}

/// # Safety
/// `start` came from [`alloc`] with these `bytes`, and is not used again.
pub(crate) unsafe fn free(start: *mut u8, bytes: usize) -> Result<()> {
    if bytes < SHARE_FROM {
        // SAFETY: the caller's promise.
        unsafe { std::alloc::dealloc(start, small(bytes)) };
        return Ok(());
    }
    own_heap()?.free(start)
}

fn small(bytes: usize) -> Layout {
    Layout::from_size_align(bytes.max(1), 64).expect("a small size")
}
