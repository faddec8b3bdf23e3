//! The Rust types that a [`Buffer`](crate::Buffer) can hold.

use half::{bf16, f16};

use crate::{Collective, DType, Error, Op, Result, Scalar};

mod sealed {
    pub trait Sealed {
        fn to_scalar(self) -> crate::Scalar;
    }
}

/// The Rust type of a [`DType`].
// Each has no padding, is valid with any bits, and is zero by default.
pub trait Element: Copy + Default + Send + Sync + 'static + sealed::Sealed {
    /// Its dtype.
    const DTYPE: DType;
}

/// The bits of a [`DType::F8E4M3`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct F8E4M3(pub u8);

/// The bits of a [`DType::F8E5M2`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct F8E5M2(pub u8);

macro_rules! elements {
    ($($type:ty $([$field:tt])? => $dtype:ident),+) => {$(
        impl sealed::Sealed for $type {
            fn to_scalar(self) -> Scalar {
                let mut bits = [0; 8];
                bits[..size_of::<Self>()].copy_from_slice(&self$(.$field)?.to_le_bytes());
                Scalar::from_bits(u64::from_le_bytes(bits))
            }
        }
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )+};
}
elements!(
    i8 => I8, u8 => U8, i32 => I32, u32 => U32, i64 => I64, u64 => U64,
    f16 => F16, f32 => F32, f64 => F64, bf16 => BF16, F8E4M3[0] => F8E4M3, F8E5M2[0] => F8E5M2
);

/// An [`Op`], with this rank's factor where it takes one. Every other op converts into this.
#[derive(Clone, Copy, Debug)]
pub struct Reduction<T> {
    op: Op,
    factor: Option<T>,
}

impl<T> From<Op> for Reduction<T> {
    fn from(op: Op) -> Self {
        Self { op, factor: None }
    }
}

impl<T: Element> Reduction<T> {
    /// [`Op::PreMulSum`], in which this rank's input counts `factor` times.
    pub fn pre_mul_sum(factor: T) -> Self {
        Self { op: Op::PreMulSum, factor: Some(factor) }
    }

    pub(crate) fn apply(self, call: Collective) -> Result<Collective> {
        match self.factor {
            Some(factor) => Ok(call.with_factor(factor.to_scalar())),
            None if self.op == Op::PreMulSum => {
                Err(Error::invalid_argument("premulsum needs a factor")
                    .with_help("pass Reduction::pre_mul_sum(factor)"))
            }
            None => Ok(call.with_op(self.op)),
        }
    }
}
