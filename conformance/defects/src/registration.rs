//! What the plugin remembers of registered buffers.

use std::ops::Range;

use parking_lot::Mutex;

/// Every allocation that has been freed, for a defect that registers.
static FREED: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub(crate) struct Registered {
    pub(crate) range: Range<usize>,
    pub(crate) is_live: bool,
    earlier_frees: usize,
}

impl Registered {
    pub(crate) fn new(range: Range<usize>) -> Self {
        Self { range, is_live: true, earlier_frees: FREED.lock().len() }
    }

    /// Whether the memory that it was made for has been freed since.
    pub(crate) fn is_freed(&self) -> bool {
        FREED.lock()[self.earlier_frees..].iter().any(|freed| freed.contains(&self.range.start))
    }
}

pub(crate) fn note_free(range: Range<usize>) {
    FREED.lock().push(range);
}
