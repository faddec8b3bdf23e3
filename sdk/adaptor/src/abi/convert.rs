//! Between the C structs and their Rust forms. Hosts go one way and plugins the other.

use std::ffi::{CStr, CString, c_char};

use super::*;
use crate::{
    AllToAllV, Call, Collective, CopyKind, DType, Direction, Memcpy, Op, ReduceLocal, Result,
    Scalar, Scale, Transfer,
};

/// `text` for C, with each zero byte spelt out, so that nothing after it is lost.
pub fn to_c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// A copy of text from C, or `None` for null.
///
/// # Safety
/// `text` is null, or ends in a zero byte.
pub unsafe fn from_c_text(text: *const c_char) -> Option<String> {
    // SAFETY: it is not null here, so the caller vouches for its end.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// A Rust type whose form in a C struct is `Raw`.
trait Field<Raw>: Sized {
    fn write(self) -> Raw;
    fn read(raw: Raw) -> Result<Self>;
}

impl<T> Field<T> for T {
    fn write(self) -> T {
        self
    }

    fn read(raw: T) -> Result<T> {
        Ok(raw)
    }
}

macro_rules! fields {
    ($($type:ty as $raw:ty: $write:expr, $read:expr;)+) => {$(
        impl Field<$raw> for $type {
            #[inline]
            fn write(self) -> $raw {
                $write(self)
            }

            #[inline]
            fn read(raw: $raw) -> Result<Self> {
                $read(raw)
            }
        }
    )+};
}

fields! {
    Call as u32: Call::code, Call::from_code;
    CopyKind as u32: CopyKind::code, CopyKind::from_code;
    DType as u32: DType::code, DType::from_code;
    Direction as u32: Direction::code, Direction::from_code;
    Op as u32: Op::code, Op::from_code;
    Scalar as u64: Scalar::to_bits, |bits| Ok(Scalar::from_bits(bits));
    usize as u32: |rank| rank as u32, |rank| Ok(rank as usize);
}

/// Converts both ways between two structs with the same fields.
macro_rules! conversions {
    ($($type:ident <=> $raw:ident { $($field:ident),+ })+) => {$(
        impl From<&$type> for $raw {
            #[inline]
            fn from(call: &$type) -> Self {
                Self { size: size_of::<Self>(), $($field: Field::write(call.$field)),+ }
            }
        }

        impl $raw {
            #[inline]
            pub(crate) fn read(&self) -> Result<$type> {
                Ok($type { $($field: Field::read(alone(&self.$field))?),+ })
            }
        }
    )+};
}

conversions! {
    Collective <=> cclkit_collective { call, send, recv, count, dtype, op, factor, root }
    Memcpy <=> cclkit_memcpy { kind, dst, src, bytes }
    ReduceLocal <=> cclkit_reduce_local { dst, src, count, dtype, op }
    Scale <=> cclkit_scale { dst, src, count, dtype, factor }
    Transfer <=> cclkit_transfer { direction, buffer, count, dtype, peer }
}

impl cclkit_collective {
    /// As `read` for a call of `kind`, but with no error, whose place in memory would cost a copy.
    #[inline(always)]
    pub(crate) fn read_as(&self, kind: Call) -> Option<Collective> {
        Some(Collective {
            call: kind,
            dtype: *DType::KNOWN.get(alone(&self.dtype) as usize)?,
            op: *Op::KNOWN.get(alone(&self.op) as usize)?,
            send: alone(&self.send),
            recv: alone(&self.recv),
            count: alone(&self.count),
            factor: Scalar::from_bits(alone(&self.factor)),
            root: alone(&self.root) as usize,
        })
    }

    /// Why [`read_as`](Self::read_as) has given nothing.
    #[cold]
    pub(crate) fn unknown_code(&self) -> crate::Error {
        self.read().expect_err("its dtype or op is unknown")
    }
}

/// Reads a field by a load of its own. The host has just stored it, and a wider load that spans two
/// such stores stalls for as long as the rest of the call takes.
#[inline]
fn alone<T: Copy>(field: &T) -> T {
    // SAFETY: it is a reference.
    unsafe { std::ptr::read_volatile(field) }
}

impl From<&AllToAllV<'_>> for cclkit_all_to_all_v {
    fn from(call: &AllToAllV<'_>) -> Self {
        Self {
            size: size_of::<Self>(),
            send: call.send,
            send_counts: call.send_counts.as_ptr(),
            send_offsets: call.send_offsets.as_ptr(),
            recv: call.recv,
            recv_counts: call.recv_counts.as_ptr(),
            recv_offsets: call.recv_offsets.as_ptr(),
            world_size: call.send_counts.len() as u32,
            dtype: call.dtype.code(),
        }
    }
}

impl cclkit_all_to_all_v {
    /// # Safety
    /// Each array has `world_size` entries, and lasts for `'a`.
    pub(crate) unsafe fn read<'a>(&self) -> Result<AllToAllV<'a>> {
        let per_rank = |first| match self.world_size {
            0 => &[][..],
            // SAFETY: the caller's promise.
            ranks => unsafe { std::slice::from_raw_parts(first, ranks as usize) },
        };
        Ok(AllToAllV::new(
            (self.send, per_rank(self.send_counts), per_rank(self.send_offsets)),
            (self.recv, per_rank(self.recv_counts), per_rank(self.recv_offsets)),
            DType::from_code(self.dtype)?,
        ))
    }
}
