use cclkit_adaptor::{Call, DType, Op};

use super::float::Format;
use super::*;
use crate::cases::{Operation, Values};
use crate::key::Key;

fn integers(dtype: DType, op: Op, column: &[i64]) -> i128 {
    let column: Vec<_> = column.iter().map(|&value| value as u64 & mask(dtype)).collect();
    let reduction = Reduction::new(dtype, op, vec![3; column.len()], true);
    dtype.integer(reduction.of(&column).nominal(dtype))
}

#[test]
fn integers_wrap_and_averages_truncate_toward_zero() {
    assert_eq!(integers(DType::I8, Op::Avg, &[100, 100]), -28);
    assert_eq!(integers(DType::I32, Op::Avg, &[-1, -2]), -1);
    assert_eq!(integers(DType::U8, Op::Prod, &[16, 17]), 16);
    assert_eq!(integers(DType::U32, Op::Max, &[-1, 5]), u32::MAX.into());
    assert_eq!(integers(DType::I64, Op::Max, &[-1, 5]), 5);
    assert_eq!(integers(DType::I8, Op::PreMulSum, &[50, 1]), -103);
}

/// The nearest value of the format, by way of the hardware's own rounding.
fn round(format: Format, value: f64) -> f64 {
    if value == 0.0 || format.precision == 53 {
        return value;
    }
    let unit = 2_f64.powi(value.abs().log2().floor() as i32 + 1 - format.precision as i32);
    (value / unit).round_ties_even() * unit
}

/// What a device gives that rounds at every step, starting from rank `first`.
fn stepwise(reduction: &Reduction, column: &[u64], first: usize) -> u64 {
    let (dtype, ranks) = (reduction.dtype, column.len());
    let format = Format::of(dtype).unwrap();
    let term = |rank: usize| {
        let factor = match reduction.op {
            Op::Avg => round(format, 1.0 / ranks as f64),
            Op::PreMulSum => decode(dtype, reduction.factors[rank]),
            _ => 1.0,
        };
        round(format, decode(dtype, column[rank]) * factor)
    };
    let fold = |a: f64, b: f64| round(format, if reduction.op == Op::Prod { a * b } else { a + b });
    format.encode((0..ranks).map(|step| term((first + step) % ranks)).reduce(fold).unwrap())
}

#[test]
fn any_order_of_rounding_at_each_step_is_accepted() {
    for &dtype in DType::KNOWN.iter().filter(|dtype| dtype.is_float()) {
        for op in [Op::Sum, Op::Prod, Op::Avg, Op::PreMulSum] {
            for (values, ranks) in [Values::Exact, Values::Rounding]
                .into_iter()
                .flat_map(|values| [1, 2, 3, 5, 8, 13, 64].map(|ranks| (values, ranks)))
            {
                let operation =
                    Operation { op, values, ..Operation::new(Call::AllReduce, dtype, ranks, 1) };
                let inputs = Inputs::new(operation, Key::of(1, &operation.to_string()));
                for index in 0..300 {
                    let column: Vec<_> = inputs.column(0, index).collect();
                    let expect = inputs.reduction.of(&column);
                    let actual = stepwise(&inputs.reduction, &column, index);
                    assert!(expect.judge(dtype, actual).is_some(), "{operation}: {column:x?}");
                    assert_eq!(matches!(expect, Expect::Bits(_)), operation.is_exact());
                }
            }
        }
    }
}

#[test]
fn overflow_and_subnormal_sums_are_those_of_the_hardware() {
    for values in [Values::Overflow, Values::Subnormal] {
        for ranks in [2, 3, 8, 64] {
            let operation =
                Operation { values, ..Operation::new(Call::AllReduce, DType::F32, ranks, 1) };
            let (inputs, mut extremes) = (Inputs::new(operation, Key::of(1, "ends")), 0);
            for index in 0..200 {
                let column: Vec<_> = inputs.column(0, index).collect();
                let terms = column.iter().rev().map(|&bits| f32::from_bits(bits as u32));
                assert!(terms.clone().all(f32::is_finite));
                let sum: f32 = terms.sum();
                assert_eq!(inputs.reduction.of(&column), Expect::Bits(sum.to_bits().into()));
                extremes += usize::from(sum.is_infinite() || sum.is_subnormal());
            }
            assert!(extremes > 50, "{operation}");
        }
    }
}

#[test]
fn the_bound_refuses_nan_and_a_few_units_in_the_last_place() {
    let sum = Reduction::new(DType::F64, Op::Sum, vec![0; 2], false);
    let expect = sum.of(&[1.1_f64.to_bits(), 1.3_f64.to_bits()]);
    let right = (1.1_f64 + 1.3).to_bits();
    assert!(expect.judge(DType::F64, right).is_some());
    assert!(expect.judge(DType::F64, right + 2).is_none());
    assert!(expect.judge(DType::F64, f64::NAN.to_bits()).is_none());
}

#[test]
fn a_minimum_over_nan_is_nan_or_the_least_of_the_rest() {
    let bits = |value: f32| u64::from(value.to_bits());
    let min = Reduction::new(DType::F32, Op::Min, vec![0; 4], false);
    let expect = min.of(&[1.0, f32::NAN, 3.0, 4.0].map(bits));
    let accepts = |value| expect.judge(DType::F32, bits(value)).is_some();
    assert!(accepts(1.0) && accepts(f32::NAN) && !accepts(3.0));
}

#[test]
fn well_known_bugs_are_named() {
    let named = |dtype, op, bug: &dyn Fn(&[u64]) -> u64| {
        let operation = Operation { op, ..Operation::new(Call::AllReduce, dtype, 3, 40) };
        let inputs = Inputs::new(operation, Key::of(0, "shapes"));
        let samples = (0..40).map(|index| {
            let column: Vec<_> = inputs.column(0, index).collect();
            Sample { before: 0x55, actual: bug(&column) & mask(dtype), column }
        });
        let is_wrong = |sample: &Sample| {
            inputs.reduction.of(&sample.column).judge(dtype, sample.actual).is_none()
        };
        recognise(&inputs.reduction, 40, &samples.filter(is_wrong).collect::<Vec<_>>())
    };
    let f32_sum = |column: &[u64]| {
        u64::from(column.iter().map(|&bits| f32::from_bits(bits as u32)).sum::<f32>().to_bits())
    };
    let signed_max = |column: &[u64]| *column.iter().max_by_key(|&&bits| bits as i32).unwrap();
    assert_eq!(
        named(DType::F32, Op::Avg, &f32_sum).unwrap(),
        "the sum is not divided by the number of ranks"
    );
    assert_eq!(
        named(DType::F32, Op::Sum, &|c| f32_sum(&c[..2])).unwrap(),
        "the input of rank 2 is missing"
    );
    assert_eq!(named(DType::F32, Op::Sum, &|c| f32_sum(c) & !0xfff).unwrap(), NARROWER);
    assert_eq!(
        named(DType::U32, Op::Max, &signed_max).unwrap(),
        "unsigned values are compared as signed"
    );
    assert_eq!(named(DType::U32, Op::Sum, &|c| c[0] ^ c[1] ^ 77), None);
}
