//! What buffers hold, and how their elements combine.

use half::{bf16, f16};

use crate::named::named_enum;

/// Declares [`DType`] from one table: each row has a number, a name, a Rust type and an encoding.
macro_rules! dtypes {
    ($($(#[$doc:meta])* $dtype:ident = ($code:ident, $name:literal, $type:ty, $encoding:expr),)+) => {
        named_enum! {
            /// The type of a buffer's elements: NCCL's twelve, under NCCL's numbers.
            ///
            /// A later release may add one. The host passes an adaptor only the dtypes that it
            /// declares, so a `match` may refuse all others in its last arm.
            #[non_exhaustive]
            pub enum DType as "dtype", exhaustive as KnownDType {
                $($(#[$doc])* $dtype = ($code, $name),)+
            }
        }

        impl DType {
            /// Bytes per element.
            #[inline]
            pub const fn size(self) -> usize {
                // A `match` may become a jump, and a copy of the caller's code for each size.
                const SIZES: &[u8; DType::KNOWN.len()] = &{
                    let mut sizes = [0; _];
                    $(sizes[DType::$dtype as usize] = size_of::<$type>() as u8;)+
                    sizes
                };
                SIZES[self as usize] as usize
            }

            #[doc(hidden)]
            #[inline]
            pub const fn encoding(self) -> Encoding {
                use Encoding::*;
                match self {
                    $(Self::$dtype => $encoding,)+
                }
            }
        }

        $(impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        })+
    };
}

dtypes! {
    /// Signed, 8 bits.
    I8 = (CCLKIT_DTYPE_I8, "i8", i8, Signed),
    /// Unsigned, 8 bits.
    U8 = (CCLKIT_DTYPE_U8, "u8", u8, Unsigned),
    /// Signed, 32 bits.
    I32 = (CCLKIT_DTYPE_I32, "i32", i32, Signed),
    /// Unsigned, 32 bits.
    U32 = (CCLKIT_DTYPE_U32, "u32", u32, Unsigned),
    /// Signed, 64 bits.
    I64 = (CCLKIT_DTYPE_I64, "i64", i64, Signed),
    /// Unsigned, 64 bits.
    U64 = (CCLKIT_DTYPE_U64, "u64", u64, Unsigned),
    /// IEEE 754 binary16.
    F16 = (CCLKIT_DTYPE_F16, "f16", f16, Float { exponent: 5, fraction: 10 }),
    /// IEEE 754 binary32.
    F32 = (CCLKIT_DTYPE_F32, "f32", f32, Float { exponent: 8, fraction: 23 }),
    /// IEEE 754 binary64.
    F64 = (CCLKIT_DTYPE_F64, "f64", f64, Float { exponent: 11, fraction: 52 }),
    /// The top half of a binary32.
    BF16 = (CCLKIT_DTYPE_BF16, "bf16", bf16, Float { exponent: 8, fraction: 7 }),
    /// OCP fp8 with 4 exponent bits: no infinity, and 448 is the largest value.
    F8E4M3 = (CCLKIT_DTYPE_F8E4M3, "f8e4m3", F8E4M3, Float { exponent: 4, fraction: 3 }),
    /// OCP fp8 with 5 exponent bits: the top half of a binary16.
    F8E5M2 = (CCLKIT_DTYPE_F8E5M2, "f8e5m2", F8E5M2, Float { exponent: 5, fraction: 2 }),
}

/// What an element's bits mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// An integer in two's complement.
    Signed,
    /// An integer from zero up.
    Unsigned,
    /// A sign, an exponent and a fraction.
    #[expect(missing_docs, reason = "each is that field's width in bits")]
    Float { exponent: u32, fraction: u32 },
}

impl DType {
    /// Whether this is a floating-point type.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self.encoding(), Encoding::Float { .. })
    }

    /// The value of the integer in the low `bits`.
    #[doc(hidden)]
    #[inline]
    pub const fn integer(self, bits: u64) -> i128 {
        let spare = 64 - 8 * self.size();
        match self.encoding() {
            Encoding::Signed => ((bits << spare) as i64 >> spare) as i128,
            Encoding::Unsigned | Encoding::Float { .. } => (bits << spare >> spare) as i128,
        }
    }
}

mod sealed {
    pub trait Sealed: Copy {
        fn to_scalar(self) -> super::Scalar {
            const { assert!(size_of::<Self>() <= size_of::<u64>()) };
            let mut bits = 0_u64;
            // SAFETY: the element fits, and has no padding.
            unsafe { (&raw mut bits).cast::<Self>().write_unaligned(self) };
            super::Scalar(bits)
        }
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

named_enum! {
    /// How a reduction combines the ranks' elements. It may grow, as [`DType`] does.
    #[non_exhaustive]
    pub enum Op as "op", exhaustive as KnownOp {
        /// The sum; integers wrap.
        Sum = (CCLKIT_OP_SUM, "sum"),
        /// The product; integers wrap.
        Prod = (CCLKIT_OP_PROD, "prod"),
        /// The largest.
        Max = (CCLKIT_OP_MAX, "max"),
        /// The smallest.
        Min = (CCLKIT_OP_MIN, "min"),
        /// The sum divided by the number of ranks; integers wrap, then truncate toward zero.
        Avg = (CCLKIT_OP_AVG, "avg"),
        /// The sum, after each rank has multiplied its input by its own factor.
        PreMulSum = (CCLKIT_OP_PREMULSUM, "premulsum"),
    }
}

/// One element, in the dtype of the call that carries it.
///
/// Its bytes come first in memory, so a pointer to a `Scalar` is a pointer to the element.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Scalar(u64);

const _: () = assert!(cfg!(target_endian = "little"), "a Scalar's bytes must come first");

impl Scalar {
    /// From the element's bits, zero-extended.
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// From the element's bytes.
    #[doc(hidden)]
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    /// The element's bits, zero-extended.
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// The value as an element of `dtype`: exact for floats, and the nearest for large integers.
    pub fn to_f64(self, dtype: DType) -> f64 {
        let bits = self.0;
        match dtype {
            DType::I8 | DType::I32 | DType::I64 => dtype.integer(bits) as f64,
            DType::U8 | DType::U32 | DType::U64 => dtype.integer(bits) as f64,
            DType::F16 => f16::from_bits(bits as u16).to_f64(),
            DType::F32 => f64::from(f32::from_bits(bits as u32)),
            DType::F64 => f64::from_bits(bits),
            DType::BF16 => bf16::from_bits(bits as u16).to_f64(),
            DType::F8E4M3 => e4m3_to_f64(bits as u8),
            DType::F8E5M2 => f16::from_bits((bits as u16) << 8).to_f64(),
        }
    }
}

fn e4m3_to_f64(bits: u8) -> f64 {
    if bits & 0x7f == 0x7f {
        return f64::NAN;
    }
    // Laid over a binary16 the fields line up, subnormals too; only the bias differs, by 8.
    let widened = u16::from(bits & 0x80) << 8 | u16::from(bits & 0x7f) << 7;
    f16::from_bits(widened).to_f64() * 256.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_people_type_them() {
        assert_eq!(" BF16 ".parse::<DType>().unwrap(), DType::BF16);
        assert_eq!("Pre_Mul-Sum".parse::<Op>().unwrap(), Op::PreMulSum);
        let error = "f24".parse::<DType>().unwrap_err().to_string();
        assert!(error.contains("\"f24\"") && error.contains("bf16"), "{error}");
    }

    #[test]
    fn each_encoding_fits_its_type() {
        for &dtype in DType::KNOWN {
            let Encoding::Float { exponent, fraction } = dtype.encoding() else { continue };
            assert_eq!(1 + exponent + fraction, 8 * dtype.size() as u32, "{dtype}");
            let one = ((1 << (exponent - 1)) - 1) << fraction;
            assert_eq!(Scalar::from_bits(one).to_f64(dtype), 1.0, "{dtype}");
        }
    }

    #[test]
    fn a_scalar_reads_in_its_own_dtype() {
        for (dtype, bits, value) in [
            (DType::I8, 0xfe, -2.0),
            (DType::U8, 0xfe, 254.0),
            (DType::BF16, 0x3fc0, 1.5),
            (DType::F16, 0x3e00, 1.5),
            (DType::F8E4M3, 0x7e, 448.0),
            (DType::F8E4M3, 0x81, -1.0 / 512.0),
            (DType::F8E5M2, 0x7b, 57344.0),
        ] {
            assert_eq!(Scalar::from_bits(bits).to_f64(dtype), value, "{dtype}");
        }
        assert!(Scalar::from_bits(0xff).to_f64(DType::F8E4M3).is_nan());
    }
}
