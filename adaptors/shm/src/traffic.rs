//! Notes the memory that a collective touches, for `tests/scaling.rs` to count. Outside the tests
//! it compiles to nothing.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    Signal,
}

#[cfg(test)]
type Noted = (Access, std::ops::Range<usize>);

#[cfg(test)]
thread_local! {
    /// Present while a test counts.
    pub(crate) static NOTED: std::cell::RefCell<Option<Vec<Noted>>> = const { std::cell::RefCell::new(None) };
}

#[inline(always)]
fn note(_access: Access, _start: usize, _bytes: usize) {
    #[cfg(test)]
    NOTED.with_borrow_mut(|noted| {
        noted.iter_mut().for_each(|noted| noted.push((_access, _start.._start + _bytes)));
    });
}

#[inline(always)]
pub(crate) fn note_read(start: *const u8, bytes: usize) {
    note(Access::Read, start.addr(), bytes);
}

#[inline(always)]
pub(crate) fn note_write(start: *mut u8, bytes: usize) {
    note(Access::Write, start.addr(), bytes);
}

/// A wait for a peer to change `signal`.
#[inline(always)]
pub(crate) fn note_signal<T>(signal: &T) {
    note(Access::Signal, std::ptr::from_ref(signal).addr(), size_of::<T>());
}
