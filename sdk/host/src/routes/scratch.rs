//! How a communicator's scratch memory is divided, and the sizes that follow from it.
//!
//! Schedules nest, so each level has a region of its own.

use std::ffi::c_void;

/// The size of a region, unless there are so many ranks that a share of it would be too small.
const REGION_BYTES: usize = 4 << 20;

/// In the order in which they lie, which lets a communicator allocate only the first few.
#[derive(Clone, Copy)]
pub(super) enum Region {
    /// Other ranks' inputs, and results that this rank does not keep.
    Work,
    /// Inputs after scaling.
    Scaled,
    /// Aligned copies for one step of a collective.
    StagedInput,
    StagedOutput,
    /// Aligned copies of the user's own transfers, which may run beside a collective.
    StagedTransfers,
}

impl Region {
    pub(super) const COUNT: usize = Self::StagedTransfers as usize + 1;
}

#[derive(Clone, Copy)]
pub(super) struct Scratch {
    pub(super) start: *mut c_void,
    pub(super) region_bytes: usize,
    /// Every chunk but a call's last is a multiple of this.
    grain: usize,
}

// SAFETY: the pointer is only an address here.
unsafe impl Send for Scratch {}
// SAFETY: as above.
unsafe impl Sync for Scratch {}

impl Scratch {
    /// The layout, with no memory behind it yet.
    pub(super) fn new(ranks: usize, alignment: usize) -> Self {
        Self::with_regions_of(REGION_BYTES, ranks, alignment)
    }

    pub(super) fn with_regions_of(bytes: usize, ranks: usize, alignment: usize) -> Self {
        let grain = alignment.max(64);
        let region_bytes = bytes.max(4 * ranks * grain).next_multiple_of(grain);
        Self { start: std::ptr::null_mut(), region_bytes, grain }
    }

    pub(super) fn region(&self, region: Region) -> *mut c_void {
        self.start.wrapping_byte_add(region as usize * self.region_bytes)
    }

    /// The bytes in each of `parts` equal shares of a region.
    pub(super) fn share(&self, parts: usize) -> usize {
        self.region_bytes / parts / self.grain * self.grain
    }
}
