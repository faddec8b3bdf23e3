//! Between the C structs and their Rust forms. Hosts go one way and plugins the other.

use std::ffi::{CStr, CString, c_char};

use super::*;
use crate::{
    AllToAllV, Call, Capabilities, Collective, CopyKind, DType, Direction, Memcpy, Op, ReduceLocal,
    Result, Scalar, Scale, Transfer,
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

impl From<Capabilities> for cclkit_capabilities {
    fn from(capabilities: Capabilities) -> Self {
        capabilities.0
    }
}

impl From<cclkit_capabilities> for Capabilities {
    fn from(raw: cclkit_capabilities) -> Self {
        Self(cclkit_capabilities { size: size_of::<cclkit_capabilities>(), ..raw })
    }
}

impl From<&Collective> for cclkit_collective {
    #[inline]
    fn from(call: &Collective) -> Self {
        Self {
            size: size_of::<Self>(),
            send: call.send,
            recv: call.recv,
            count: call.count,
            factor: call.factor.to_bits(),
            call: call.call.code(),
            dtype: call.dtype.code(),
            op: call.op.code(),
            root: call.root as u32,
        }
    }
}

/// Reads a field by a load of its own. The host has just stored it, and a wider load that spans two
/// such stores stalls for as long as the rest of the call takes.
#[inline]
fn alone<T: Copy>(field: &T) -> T {
    // SAFETY: it is a reference.
    unsafe { std::ptr::read_volatile(field) }
}

impl cclkit_collective {
    #[inline]
    pub(crate) fn read(&self) -> Result<Collective> {
        Ok(Collective {
            call: Call::from_code(self.call)?,
            send: self.send,
            recv: alone(&self.recv),
            count: alone(&self.count),
            dtype: DType::from_code(self.dtype)?,
            op: Op::from_code(self.op)?,
            factor: Scalar::from_bits(self.factor),
            root: self.root as usize,
        })
    }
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
    /// Each array has `world_size` entries.
    pub(crate) unsafe fn read(&self) -> Result<AllToAllV<'_>> {
        // SAFETY: the caller vouches for the length.
        let per_rank =
            |first| unsafe { std::slice::from_raw_parts(first, self.world_size as usize) };
        Ok(AllToAllV::new(
            (self.send, per_rank(self.send_counts), per_rank(self.send_offsets)),
            (self.recv, per_rank(self.recv_counts), per_rank(self.recv_offsets)),
            DType::from_code(self.dtype)?,
        ))
    }
}

impl From<&Transfer> for cclkit_transfer {
    #[inline]
    fn from(call: &Transfer) -> Self {
        Self {
            size: size_of::<Self>(),
            buffer: call.buffer,
            count: call.count,
            direction: call.direction.code(),
            dtype: call.dtype.code(),
            peer: call.peer as u32,
        }
    }
}

impl cclkit_transfer {
    #[inline]
    pub(crate) fn read(&self) -> Result<Transfer> {
        Ok(Transfer {
            direction: Direction::from_code(self.direction)?,
            buffer: self.buffer,
            count: self.count,
            dtype: DType::from_code(self.dtype)?,
            peer: self.peer as usize,
        })
    }
}

impl From<&Memcpy> for cclkit_memcpy {
    #[inline]
    fn from(&Memcpy { kind, dst, src, bytes }: &Memcpy) -> Self {
        Self { size: size_of::<Self>(), dst, src, bytes, kind: kind.code() }
    }
}

impl cclkit_memcpy {
    #[inline]
    pub(crate) fn read(&self) -> Result<Memcpy> {
        Ok(Memcpy::new(CopyKind::from_code(self.kind)?, self.dst, self.src, self.bytes))
    }
}

impl From<&Scale> for cclkit_scale {
    fn from(&Scale { dst, src, count, dtype, factor }: &Scale) -> Self {
        Self { size: size_of::<Self>(), dst, src, count, factor, dtype: dtype.code() }
    }
}

impl cclkit_scale {
    pub(crate) fn read(&self) -> Result<Scale> {
        Ok(Scale::new(self.dst, self.src, self.count, DType::from_code(self.dtype)?, self.factor))
    }
}

impl From<&ReduceLocal> for cclkit_reduce_local {
    fn from(&ReduceLocal { dst, src, count, dtype, op }: &ReduceLocal) -> Self {
        Self { size: size_of::<Self>(), dst, src, count, dtype: dtype.code(), op: op.code() }
    }
}

impl cclkit_reduce_local {
    pub(crate) fn read(&self) -> Result<ReduceLocal> {
        let (dtype, op) = (DType::from_code(self.dtype)?, Op::from_code(self.op)?);
        Ok(ReduceLocal::new(self.dst, self.src, self.count, dtype, op))
    }
}
