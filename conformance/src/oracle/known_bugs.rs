//! Recognises well-known bugs from the wrong elements of a reduction.

use cclkit_adaptor::tables::{Encoding, KnownOp};
use cclkit_adaptor::{DType, Op};

use super::float::{Format, power_of_two};
use super::{Expect, Reduction, decode, mask};

/// The shape of a bug that breaks the rule on precision, whatever the op.
pub(crate) const NARROWER: &str = "the reduction is computed in a type with less precision";

/// One wrong element.
pub(crate) struct Sample {
    /// Each rank's input.
    pub(crate) column: Vec<u64>,
    /// What the output held before the call.
    pub(crate) before: u64,
    pub(crate) actual: u64,
}

/// The first known bug that explains every sample. `count` is the call's.
pub(crate) fn recognise(right: &Reduction, count: usize, samples: &[Sample]) -> Option<String> {
    let (dtype, op, ranks) = (right.dtype, right.op, right.factors.len());
    let explains = |bug: &dyn Fn(&Sample) -> Expect| {
        samples.iter().all(|sample| bug(sample).judge(dtype, sample.actual).is_some())
    };
    let with = |dtype, op| Reduction::new(dtype, op, right.factors.clone(), dtype.size() == 1);
    let is_op = |op| explains(&|sample| with(dtype, op).of(&sample.column));
    let sum = |sample: &Sample| with(dtype, Op::Sum).of(&sample.column).nominal(dtype);

    let mut shapes: Vec<(String, bool)> = Vec::new();
    let mut consider = |shape: &str, fits: bool| shapes.push((shape.to_owned(), fits));
    if let Some(format) = Format::of(dtype) {
        let expected = |sample: &Sample| decode(dtype, right.of(&sample.column).nominal(dtype));
        let is_subnormal =
            |&bits: &u64| decode(dtype, bits).abs() < power_of_two(1 - format.bias());
        let is_flushed = |sample: &Sample| {
            sample.column.iter().all(is_subnormal) && decode(dtype, sample.actual) == 0.0
        };
        let is_largest = |sample: &Sample| {
            let next = decode(dtype, sample.actual.wrapping_add(1) & mask(dtype));
            next.is_infinite() && next == expected(sample)
        };
        consider("subnormal numbers are flushed to zero", samples.iter().all(is_flushed));
        consider(
            "the result saturates at the largest finite value, instead of becoming infinite",
            samples.iter().all(is_largest),
        );
    }
    if op == Op::Avg {
        let divides_by = |divisor| explains(&|sample| divided(dtype, sum(sample), divisor));
        let floored = |sample: &Sample| dtype.integer(sum(sample)).div_euclid(ranks as i128);
        consider("the sum is not divided by the number of ranks", is_op(Op::Sum));
        consider("the sum is divided twice by the number of ranks", divides_by(ranks * ranks));
        consider(
            "the sum is divided by the element count, not by the number of ranks",
            divides_by(count),
        );
        consider(
            "the result is rounded down, not toward zero",
            explains(&|s| integer(dtype, floored(s))),
        );
    }
    if op == Op::PreMulSum {
        consider("the inputs are summed without their factors", is_op(Op::Sum));
    }
    if let Some((other, shape)) = mistaken_for(dtype) {
        let as_other = |sample: &Sample| {
            with(other, op).of(&sample.column).judge(other, sample.actual).is_some()
        };
        consider(shape, samples.iter().all(as_other));
    }
    for rank in (0..ranks).filter(|_| ranks > 1) {
        let without = |sample: &Sample| {
            let mut column = sample.column.clone();
            column[rank] = match op.known() {
                KnownOp::Min | KnownOp::Max => column[(rank + 1) % ranks],
                KnownOp::Prod => Format::of(dtype).map_or(1, |format| format.encode(1.0)),
                KnownOp::Sum | KnownOp::Avg | KnownOp::PreMulSum => 0,
            };
            right.of(&column)
        };
        consider(&format!("the input of rank {rank} is missing"), explains(&without));
    }
    for &other in [Op::Sum, Op::Prod, Op::Max, Op::Min].iter().filter(|&&other| other != op) {
        consider(&format!("{other} is computed instead of {op}"), is_op(other));
    }
    let is_truncated =
        |sample: &Sample| sample.actual.wrapping_add(1) == right.of(&sample.column).nominal(dtype);
    let is_narrow = dtype.is_float() && dtype.size() <= 2;
    consider("the result is truncated, not rounded", is_narrow && samples.iter().all(is_truncated));
    let onto_old = |sample: &Sample| {
        let fold = if matches!(op, Op::Avg | Op::PreMulSum) { Op::Sum } else { op };
        let column = [right.of(&sample.column).nominal(dtype), sample.before];
        Reduction::new(dtype, fold, vec![0; ranks + 1], false).of(&column)
    };
    consider("the old contents of the output are included in the result", explains(&onto_old));
    if dtype.is_float() {
        let coarse = right.as_coarse_as(DType::BF16);
        let is_finer = dtype.size() >= 4 || dtype == DType::F16;
        let is_close = explains(&|sample| coarse.of(&sample.column));
        consider(NARROWER, is_finer && samples.len() > 3 && is_close);
    } else if op == Op::Sum {
        let least = dtype.integer(mask(dtype) / 2 + 1).min(0);
        let most = least + i128::from(mask(dtype));
        let clamps = |sum: i128, &bits: &u64| (sum + dtype.integer(bits)).clamp(least, most);
        let saturated = |sample: &Sample| integer(dtype, sample.column.iter().fold(0, clamps));
        consider("the result saturates, instead of wrapping around", explains(&saturated));
    }
    shapes.into_iter().find_map(|(shape, fits)| fits.then_some(shape))
}

fn integer(dtype: DType, value: i128) -> Expect {
    Expect::Bits(value as u64 & mask(dtype))
}

fn divided(dtype: DType, sum: u64, divisor: usize) -> Expect {
    let Some(format) = Format::of(dtype) else {
        return integer(dtype, dtype.integer(sum) / divisor as i128);
    };
    let value = decode(dtype, sum) / divisor as f64;
    Expect::Near { value, residue: 0.0, bound: value.abs() * format.growth(4) }
}

/// The dtype of the same width that `dtype` is mistaken for.
fn mistaken_for(dtype: DType) -> Option<(DType, &'static str)> {
    let (encoding, shape) = match dtype.encoding() {
        Encoding::Unsigned => (Encoding::Signed, "unsigned values are compared as signed"),
        Encoding::Signed => (Encoding::Unsigned, "signed values are treated as unsigned"),
        _ if dtype == DType::BF16 => (DType::F16.encoding(), "bf16 is read as f16"),
        _ if dtype == DType::F16 => (DType::BF16.encoding(), "f16 is read as bf16"),
        Encoding::Float { .. } => return None,
    };
    let fits = |other: &&DType| (other.size(), other.encoding()) == (dtype.size(), encoding);
    Some((*DType::KNOWN.iter().find(fits)?, shape))
}
