//! A stretch of a call's buffers that a defect may read and write.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Range;

/// Bytes that the plugin allocates on each side of a buffer, so that a planted stray access harms
/// the caller's data and not the allocator's.
pub(crate) const MARGIN: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Block<'a> {
    start: *mut u8,
    bytes: usize,
    call: PhantomData<&'a ()>,
}

impl Block<'_> {
    /// # Safety
    /// Nothing else touches these bytes, nor [`MARGIN`] around them, while the result lives.
    pub(crate) unsafe fn new(start: *const c_void, bytes: usize) -> Self {
        Self { start: start.cast_mut().cast(), bytes, call: PhantomData }
    }

    pub(crate) fn start(self) -> *mut c_void {
        self.start.cast()
    }

    pub(crate) fn len(self) -> usize {
        self.bytes
    }

    pub(crate) fn is_empty(self) -> bool {
        self.bytes == 0
    }

    /// As much of `range` as lies inside.
    pub(crate) fn part(self, range: Range<usize>) -> Self {
        let end = range.end.min(self.bytes);
        let start = range.start.min(end);
        Self { start: self.start.wrapping_add(start), bytes: end - start, ..self }
    }

    /// The last `bytes`, or all.
    pub(crate) fn tail(self, bytes: usize) -> Self {
        self.part(self.bytes.saturating_sub(bytes)..self.bytes)
    }

    /// The same length, a little to one side.
    pub(crate) fn shifted(self, by: i8) -> Self {
        assert!(usize::from(by.unsigned_abs()) <= MARGIN);
        Self { start: self.start.wrapping_offset(by.into()), ..self }
    }

    pub(crate) fn read(self) -> Vec<u8> {
        if self.is_empty() {
            return Vec::new();
        }
        // SAFETY: `new` vouches for the bytes.
        unsafe { std::slice::from_raw_parts(self.start, self.bytes) }.to_vec()
    }

    pub(crate) fn write(self, bytes: &[u8]) {
        assert_eq!(bytes.len(), self.bytes);
        if !self.is_empty() {
            // SAFETY: `new` vouches for the bytes, and no reference into them is ever handed out.
            unsafe { self.start.copy_from_nonoverlapping(bytes.as_ptr(), self.bytes) }
        }
    }

    pub(crate) fn edit(self, change: impl FnOnce(&mut [u8])) {
        if !self.is_empty() {
            let mut bytes = self.read();
            change(&mut bytes);
            self.write(&bytes);
        }
    }
}
