//! What failed work may still touch. It is kept until that work is known to have ended, which may
//! be never.
//!
//! No thread watches it, since one might be inside a vendor's library when the process exits. The
//! list is looked at whenever a communicator is made or dropped.

use parking_lot::Mutex;

/// Tells whether what it owns may be dropped.
type Entry = Box<dyn Fn() -> bool + Send>;

static KEPT: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

/// Drops `held` once `is_unused` says so of it, which may be now.
#[cold]
pub(crate) fn release_when<T: Send + 'static>(
    held: T,
    is_unused: impl Fn(&T) -> bool + Send + 'static,
) {
    if !is_unused(&held) {
        KEPT.lock().push(Box::new(move || is_unused(&held)));
    }
}

pub(crate) fn release_unused() {
    // With no lock held, since one release may defer or allow another.
    loop {
        let mut kept = std::mem::take(&mut *KEPT.lock());
        let before = kept.len();
        kept.retain(|is_unused| !is_unused());
        let is_settled = kept.len() == before;
        KEPT.lock().extend(kept);
        if is_settled {
            return;
        }
    }
}
