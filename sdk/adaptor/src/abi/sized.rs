//! Reading and writing a struct of the other side's, which may be shorter or longer than ours.

use super::structs::*;

/// A struct of the ABI.
///
/// # Safety
/// It starts with its size, as a `usize`, and zero is a valid value of every field.
pub unsafe trait Extensible: Sized {
    /// Zero in every field but its size.
    fn empty() -> Self {
        // SAFETY: the trait's contract.
        unsafe {
            let mut empty: Self = std::mem::zeroed();
            (&raw mut empty).cast::<usize>().write(size_of::<Self>());
            empty
        }
    }
}

macro_rules! extensible {
    ($($type:ident)+) => {$(
        // SAFETY: the next line finds `size`; the rest are numbers, pointers and optional slots.
        unsafe impl Extensible for $type {}
        const _: () = assert!(std::mem::offset_of!($type, size) == 0);
    )+};
}

extensible! {
    cclkit_adaptor cclkit_all_to_all_v cclkit_batch cclkit_bootstrap cclkit_capabilities
    cclkit_collective cclkit_error cclkit_facts cclkit_host cclkit_init cclkit_memcpy cclkit_open
    cclkit_options cclkit_plugin cclkit_reduce_local cclkit_scale cclkit_transfer
    cclkit_capture cclkit_current_device cclkit_registration cclkit_retain
}

/// Copies the fields that both have, in whole words so that no pointer is cut, but not the size.
unsafe fn copy_shared<T: Extensible>(from: *const T, to: *mut T) {
    let (from, to) = (from.cast::<usize>(), to.cast::<usize>());
    // SAFETY: the caller vouches that each starts with its true size.
    unsafe {
        let words = from.read().min(to.read()) / size_of::<usize>();
        to.add(1).copy_from_nonoverlapping(from.add(1), words.saturating_sub(1));
    }
}

/// A copy at our size, with zero in the fields that `raw` lacks. Null lacks them all.
///
/// # Safety
/// `raw` is null, or as long as its size says.
#[cold]
pub unsafe fn read_sized<T: Extensible>(raw: *const T) -> T {
    let mut ours = T::empty();
    if !raw.is_null() {
        // SAFETY: the caller's promise.
        unsafe { copy_shared(raw, &raw mut ours) };
    }
    ours
}

/// As [`read_sized`], for the path of a call: only a struct that is too short is copied.
///
/// # Safety
/// `raw` is as long as its size says.
#[inline(always)]
pub(crate) unsafe fn with_sized<T: Extensible, R>(raw: *const T, read: impl FnOnce(&T) -> R) -> R {
    let padded;
    // SAFETY: the caller's promise.
    read(unsafe {
        if raw.cast::<usize>().read() >= size_of::<T>() {
            &*raw
        } else {
            padded = read_sized(raw);
            &padded
        }
    })
}

/// Fills those fields of `out` that its size has room for.
///
/// # Safety
/// `out` and `ours` are as long as their sizes say.
pub(crate) unsafe fn write_sized<T: Extensible>(out: *mut T, ours: &T) {
    // SAFETY: the caller's promise.
    unsafe { copy_shared(ours, out) }
}

#[test]
fn fields_beyond_the_size_read_as_zero_and_are_not_written() {
    let size = std::mem::offset_of!(cclkit_collective, factor);
    let mut short = cclkit_collective { size, count: 5, factor: 6, ..Extensible::empty() };
    let ours = cclkit_collective { count: 7, factor: 8, ..Extensible::empty() };
    let fields = |call: &cclkit_collective| (call.count, call.factor);
    // SAFETY: neither is shorter than its size.
    unsafe {
        assert_eq!((with_sized(&short, fields), with_sized(&ours, fields)), ((5, 0), (7, 8)));
        write_sized(&mut short, &ours);
    }
    assert_eq!((short.size, fields(&short)), (size, (7, 6)));
}
