//! What the kernels compute, on the bytes of host copies.

use std::ffi::c_int;

use bytemuck::{bytes_of, pod_read_unaligned as read};
use cclkit::{bf16, f16};

use crate::dtype::*;

/// One of Paddle's dtypes.
pub(super) struct Element {
    pub(super) code: c_int,
    pub(super) size: usize,
    pub(super) maker: Maker,
    /// Adds an element to another.
    add: fn(&mut [u8], &[u8]),
}

/// Makes an element from one of a scalar's two readings.
pub(super) enum Maker {
    Integer(fn(i64) -> Vec<u8>),
    Float(fn(f64) -> Vec<u8>),
}

macro_rules! element {
    ($code:ident, $type:ty, $reading:ident($make:expr), $add:expr) => {
        Element {
            code: $code,
            size: size_of::<$type>(),
            maker: Maker::$reading(|value| bytes_of::<$type>(&$make(value)).to_vec()),
            add: |sum, term| {
                let result: $type = $add(read::<$type>(sum), read::<$type>(term));
                sum.copy_from_slice(bytes_of(&result));
            },
        }
    };
}

pub(super) const ELEMENTS: &[Element] = &[
    element!(BOOL, u8, Float(|value| u8::from(value != 0.0)), u8::max),
    element!(UINT8, u8, Integer(|value| value as u8), u8::wrapping_add),
    element!(INT8, i8, Integer(|value| value as i8), i8::wrapping_add),
    element!(INT16, i16, Integer(|value| value as i16), i16::wrapping_add),
    element!(INT32, i32, Integer(|value| value as i32), i32::wrapping_add),
    element!(INT64, i64, Integer(i64::from), i64::wrapping_add),
    element!(FLOAT16, f16, Float(f16::from_f64), std::ops::Add::add),
    element!(BFLOAT16, bf16, Float(bf16::from_f64), std::ops::Add::add),
    element!(FLOAT32, f32, Float(|value| value as f32), std::ops::Add::add),
    element!(FLOAT64, f64, Float(f64::from), std::ops::Add::add),
];

impl Element {
    pub(super) fn add_all(&self, sums: &mut [u8], terms: &[u8]) {
        let pairs = sums.chunks_exact_mut(self.size).zip(terms.chunks_exact(self.size));
        pairs.for_each(|(sum, term)| (self.add)(sum, term));
    }
}

/// Repeats the elements of a tensor of shape `from` along the axes in which `to` is larger.
pub(super) fn broadcast(mut bytes: Vec<u8>, size: usize, from: &[usize], to: &[usize]) -> Vec<u8> {
    let mut block = size;
    for (&wide, &narrow) in to.iter().rev().zip(from.iter().rev().chain(std::iter::repeat(&1))) {
        if narrow != wide {
            bytes = bytes.chunks(block).flat_map(|chunk| chunk.repeat(wide)).collect();
        }
        block *= wide;
    }
    bytes
}

/// Where each element of a view lies, counted in elements from its first, in row-major order.
pub(super) fn positions(shape: &[usize], strides: &[isize]) -> Vec<isize> {
    shape.iter().zip(strides).fold(vec![0], |starts, (&len, &stride)| {
        let row = |start: isize| (0..len as isize).map(move |index| start + index * stride);
        starts.into_iter().flat_map(row).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn broadcasting_aligns_shapes_at_their_ends() {
        assert_eq!(broadcast(vec![1, 2], 1, &[2], &[2, 2]), [1, 2, 1, 2]);
        assert_eq!(broadcast(vec![1, 2], 1, &[2, 1], &[2, 2, 2]), [1, 1, 2, 2, 1, 1, 2, 2]);
        assert_eq!(broadcast(vec![1, 2], 2, &[], &[2]), [1, 2, 1, 2]);
    }
}
