//! `C_DataType` and `C_CCLReduceOp`, in cclkit's terms.

use std::ffi::c_int;

use cclkit::{DType, Error, Op, Result};

pub(crate) const BOOL: c_int = 1;
pub(crate) const UINT8: c_int = 2;
const UINT16: c_int = 3;
const UINT32: c_int = 4;
const UINT64: c_int = 5;
pub(crate) const INT8: c_int = 6;
pub(crate) const INT16: c_int = 7;
pub(crate) const INT32: c_int = 8;
pub(crate) const INT64: c_int = 9;
pub(crate) const FLOAT16: c_int = 10;
pub(crate) const FLOAT32: c_int = 11;
pub(crate) const FLOAT64: c_int = 12;
pub(crate) const BFLOAT16: c_int = 13;
const COMPLEX64: c_int = 14;
const COMPLEX128: c_int = 15;

/// By Paddle's numbers.
const OPS: [Op; 5] = [Op::Sum, Op::Avg, Op::Max, Op::Min, Op::Prod];

/// The dtype and count that carry `count` elements of Paddle's dtype `code`.
pub(crate) fn as_data(code: c_int, count: usize) -> Result<(DType, usize)> {
    let (dtype, parts) = match code {
        BOOL | UINT8 => (DType::U8, 1),
        UINT16 | INT16 => (DType::U8, 2),
        UINT32 => (DType::U32, 1),
        UINT64 => (DType::U64, 1),
        INT8 => (DType::I8, 1),
        INT32 => (DType::I32, 1),
        INT64 => (DType::I64, 1),
        FLOAT16 => (DType::F16, 1),
        FLOAT32 => (DType::F32, 1),
        FLOAT64 => (DType::F64, 1),
        BFLOAT16 => (DType::BF16, 1),
        COMPLEX64 => (DType::F32, 2),
        COMPLEX128 => (DType::F64, 2),
        _ => {
            return Err(Error::invalid_argument(format!(
                "{code} is not the number of any dtype of Paddle"
            )));
        }
    };
    Ok((dtype, count.saturating_mul(parts)))
}

/// The op that does Paddle's `op` on what [`as_data`] makes of `dtype`.
pub(crate) fn reduction(op: c_int, dtype: c_int) -> Result<Op> {
    let known = usize::try_from(op).ok().and_then(|index| OPS.get(index).copied());
    let op = known.ok_or_else(|| {
        Error::invalid_argument(format!(
            "{op} is not the number of any op that Paddle reduces with"
        ))
    })?;
    let refuse = |tensors| {
        Err(Error::unsupported(format!("{op} is not supported for {tensors} tensors"))
            .with_help("cast them to another dtype first"))
    };
    match (dtype, op) {
        (BOOL, Op::Sum) => Ok(Op::Max),
        (BOOL, Op::Avg) => refuse("bool"),
        (UINT16 | INT16, _) => refuse("16-bit integer"),
        (COMPLEX64 | COMPLEX128, Op::Max | Op::Min | Op::Prod) => refuse("complex"),
        _ => Ok(op),
    }
}
