//! What an array holds, and which of cclkit's dtypes move or reduce it.

use std::fmt;

use cclkit::{DType, Error, Op, Result};

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Element {
    Number(DType),
    /// A pair of these.
    Complex(DType),
    Bool,
    /// Its name, and its size in bytes. It can only be moved.
    Other(String, usize),
}

/// The families that DLPack and the buffer protocol have in common.
#[derive(Clone, Copy)]
pub(super) enum Family {
    Signed,
    Unsigned,
    Float,
    Complex,
    Bool,
}

impl Element {
    #[inline]
    pub(super) fn new(family: Family, bytes: usize) -> Self {
        match (family, bytes) {
            (Family::Signed, 1) => Self::Number(DType::I8),
            (Family::Signed, 4) => Self::Number(DType::I32),
            (Family::Signed, 8) => Self::Number(DType::I64),
            (Family::Unsigned, 1) => Self::Number(DType::U8),
            (Family::Unsigned, 4) => Self::Number(DType::U32),
            (Family::Unsigned, 8) => Self::Number(DType::U64),
            (Family::Float, 2) => Self::Number(DType::F16),
            (Family::Float, 4) => Self::Number(DType::F32),
            (Family::Float, 8) => Self::Number(DType::F64),
            (Family::Complex, 4) => Self::Complex(DType::F16),
            (Family::Complex, 8) => Self::Complex(DType::F32),
            (Family::Complex, 16) => Self::Complex(DType::F64),
            (Family::Bool, 1) => Self::Bool,
            _ => {
                let name = ["i", "u", "f", "complex", "bool"][family as usize];
                Self::Other(format!("{name}{}", 8 * bytes), bytes)
            }
        }
    }

    /// A dtype that moves it, and how many of those make one element.
    #[inline]
    pub(crate) fn as_data(&self) -> (DType, usize) {
        match *self {
            Self::Number(dtype) => (dtype, 1),
            Self::Complex(part) => (DType::U8, 2 * part.size()),
            Self::Bool => (DType::U8, 1),
            Self::Other(_, bytes) => (DType::U8, bytes),
        }
    }

    /// The same for a reduction, and the op that does it.
    #[inline]
    pub(crate) fn as_arithmetic(&self, op: Op) -> Result<(DType, usize, Op)> {
        match (self, op) {
            (&Self::Number(dtype), _) => Ok((dtype, 1, op)),
            (&Self::Complex(part), Op::Sum | Op::Avg) => Ok((part, 2, op)),
            (Self::Bool, Op::Sum | Op::Max) => Ok((DType::U8, 1, Op::Max)),
            (Self::Bool, Op::Prod | Op::Min) => Ok((DType::U8, 1, Op::Min)),
            _ => {
                let names = Vec::from_iter(DType::KNOWN.iter().map(|dtype| dtype.name()));
                Err(Error::unsupported(format!("{op} is not supported for {self}"))
                    .with_help(format!("convert to one of: {}", names.join(", "))))
            }
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(dtype) => dtype.fmt(formatter),
            Self::Complex(part) => write!(formatter, "complex{}", 16 * part.size()),
            Self::Bool => formatter.write_str("bool"),
            Self::Other(name, _) => formatter.write_str(name),
        }
    }
}
