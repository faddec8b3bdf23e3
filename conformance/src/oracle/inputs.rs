//! The elements that each rank gives to a reduction.

use cclkit_adaptor::Op;
use cclkit_adaptor::tables::KnownOp;

use super::float::{Format, power_of_two};
use super::{Reduction, decode, mask};
use crate::cases::{MAX_RANKS, Operation, Values};
use crate::key::Key;

/// Every rank's input to one operation.
#[derive(Clone, Debug)]
pub(crate) struct Inputs {
    operation: Operation,
    key: Key,
    pub(crate) reduction: Reduction,
}

fn signed(magnitude: f64, key: Key) -> f64 {
    if key.bits() & 1 == 0 { magnitude } else { -magnitude }
}

/// A number in `[1, 2)` that uses all of the format's bits.
fn significand(format: Format, key: Key) -> f64 {
    let fraction_bits = format.precision - 1;
    1.0 + (key.bits() >> (64 - fraction_bits)) as f64 * power_of_two(-(fraction_bits as i32))
}

fn between(least: i32, most: i32, key: Key) -> i32 {
    least + key.below((most - least + 1) as usize) as i32
}

impl Inputs {
    pub(crate) fn new(operation: Operation, key: Key) -> Self {
        let factor = |rank| match Format::of(operation.dtype) {
            Some(format) => format.encode(float_factor(&operation, format, key, rank).0),
            None if operation.values == Values::Sentinels => {
                plain_factor(&operation, key, rank).cast_unsigned() & mask(operation.dtype)
            }
            None => (key.at(0).at(rank).bits() | 1) & mask(operation.dtype),
        };
        let factors = (0..operation.ranks).map(factor).collect();
        let reduction =
            Reduction::new(operation.dtype, operation.op, factors, operation.is_exact());
        Self { operation, key, reduction }
    }

    /// Each rank's element `index` of `block`.
    pub(crate) fn column(&self, block: usize, index: usize) -> impl Iterator<Item = u64> {
        (0..self.operation.ranks).map(move |rank| self.element(block, index, rank))
    }

    pub(crate) fn element(&self, block: usize, index: usize, rank: usize) -> u64 {
        let shared = self.key.at(1 + block).at(index);
        let own = shared.at(2 + rank);
        // The ranks take each part in turn: the NaN, the full significand, the zero.
        let part = (rank + index + block) % self.operation.ranks;
        // The last rank has nothing else, as one with no gradient would.
        let is_zero = own.at(1).below(2) == 0 || rank > 0 && rank == self.operation.ranks - 1;
        let Operation { values, op, .. } = self.operation;
        if values == Values::Sentinels && op != Op::PreMulSum && is_zero {
            return self.zero(part);
        }
        if values == Values::Close {
            return self.close(shared, own);
        }
        let Some(format) = Format::of(self.operation.dtype) else {
            return self.integer(shared, own) & mask(self.operation.dtype);
        };
        if self.operation.values == Values::NotFinite
            && let Some(bits) = self.not_finite(format, shared, part)
        {
            return bits;
        }
        if values == Values::ZeroAndInfinity && part < 2 && shared.at(1).below(4) > 0 {
            return format.encode(signed([f64::INFINITY, 0.0][part], own));
        }
        if values == Values::Largest {
            return self.largest(format, shared, own);
        }
        if values == Values::Subnormal {
            return self.subnormal(format, own);
        }
        format.encode(match self.operation.op.known() {
            _ if values == Values::Overflow && shared.at(1).below(2) == 0 => {
                huge(format, shared, own, part)
            }
            _ if values == Values::Overflow => self.exact_term(format, shared, rank, part),
            KnownOp::Min | KnownOp::Max => comparable(format, shared, own),
            KnownOp::Prod if values == Values::Sentinels => {
                factor_of_product(format, values, own, part).abs()
            }
            KnownOp::Prod => factor_of_product(format, values, own, part),
            _ if values == Values::Exact || values == Values::Sentinels => {
                self.exact_term(format, shared, rank, part)
            }
            KnownOp::Sum | KnownOp::Avg | KnownOp::PreMulSum => rounding_term(format, shared, own),
        })
    }

    /// The sign of a zero result is not promised, so one term of each sum is never negative zero.
    fn zero(&self, part: usize) -> u64 {
        let Operation { dtype, op, .. } = self.operation;
        let is_negative = dtype.is_float() && op == Op::Sum && part % 2 == 1;
        u64::from(is_negative) << (8 * dtype.size() - 1)
    }

    /// One number, with some of its lowest bits drawn anew for each rank.
    fn close(&self, shared: Key, own: Key) -> u64 {
        let dtype = self.operation.dtype;
        let (bits, free) = match Format::of(dtype) {
            Some(format) => {
                (format.encode(comparable(format, shared, shared)), format.precision as usize - 1)
            }
            None => (shared.at(0).bits() & mask(dtype), 8 * dtype.size()),
        };
        let drawn = shared.at(1).pick(&[free / 2, 1 + shared.below(free)]).max(1);
        bits ^ own.bits() >> (64 - drawn)
    }

    fn integer(&self, shared: Key, own: Key) -> u64 {
        let top = 1_u64 << (8 * self.operation.dtype.size() - 1);
        match shared.below(8) {
            0 | 1 => 1 + own.below(9) as u64,
            2 => own.pick(&[top, top - 1, top + 1, u64::MAX, 0, 1]),
            // Odd factors never wrap to zero, which would hide the others.
            _ => own.bits() | u64::from(self.operation.op == Op::Prod),
        }
    }

    /// Whole multiples of one power of two, whose magnitudes add up to no more than the
    /// significand holds. So every partial sum is exact.
    fn exact_term(&self, format: Format, shared: Key, rank: usize, part: usize) -> f64 {
        let budget = 1_usize << format.precision;
        if part >= budget {
            return 0.0;
        }
        let mut most = (budget / self.operation.ranks).max(1);
        let mut exponent = if shared.at(0).below(4) == 0 {
            // A division by the most ranks stays normal, and twice the sum stays finite.
            let least = 1 - format.bias() + MAX_RANKS.ilog2() as i32;
            between(least, format.bias() - format.precision as i32 - 1, shared)
        } else {
            (4 - format.precision as i32).max(1 - format.bias() + MAX_RANKS.ilog2() as i32)
        };
        if self.operation.op == Op::PreMulSum {
            let (_, odd_part, shift) = float_factor(&self.operation, format, self.key, rank);
            (most, exponent) = (most / odd_part, exponent - shift);
        }
        let own = shared.at(2 + rank);
        signed((1 + own.below(most)) as f64 * power_of_two(exponent), own)
    }

    /// Its bits. The magnitudes add up to no more than the significand holds, so no sum rounds.
    fn subnormal(&self, format: Format, own: Key) -> u64 {
        let budget = 1_usize << format.precision;
        let most = (budget / self.operation.ranks).min(budget / 2 - 1);
        format.encode(signed(0.0, own)) | (1 + own.below(most)) as u64
    }

    /// Its bits. In half of the columns all ranks have one sign.
    fn largest(&self, format: Format, shared: Key, own: Key) -> u64 {
        // e4m3 has no infinity, and only one NaN of each sign.
        let is_finite = |bits: &u64| decode(self.operation.dtype, *bits).is_finite();
        let limits = [format.nan() - 1, format.encode(f64::INFINITY) - 1];
        let largest = limits.into_iter().find(is_finite).unwrap_or_default();
        let leader = shared.at(0).pick(&[shared, own]);
        format.encode(signed(0.0, leader)) | (largest - own.at(0).below(8) as u64)
    }

    fn not_finite(&self, format: Format, shared: Key, part: usize) -> Option<u64> {
        // Conversions to fp8 commonly saturate.
        let has_infinity = self.operation.dtype.size() > 1;
        let infinity = |key| format.encode(signed(f64::INFINITY, key));
        match (shared.at(1).below(8), part) {
            (0..=3, 0) | (4, _) => Some(format.nan()),
            (5, 0) | (6, 0 | 1) if has_infinity => Some(infinity(shared.at(2 + part))),
            _ => None,
        }
    }
}

/// The factors for which a library may take a shortcut. No two neighbours both have zero.
fn plain_factor(operation: &Operation, key: Key, rank: usize) -> i64 {
    let factors = &[1, -1, 0][..operation.ranks.clamp(1, 2) + 1];
    factors[(rank + key.at(0).below(3)) % factors.len()]
}

/// A rank's factor. For exact values it is an odd number times a power of two, which follow.
fn float_factor(operation: &Operation, format: Format, key: Key, rank: usize) -> (f64, usize, i32) {
    if operation.values == Values::Sentinels && operation.op == Op::PreMulSum {
        return (plain_factor(operation, key, rank) as f64, 1, 0);
    }
    let key = key.at(0).at(rank);
    if operation.values != Values::Exact {
        return (signed(significand(format, key) / 2.0, key), 1, 0);
    }
    let has_room = (1_usize << format.precision) / operation.ranks >= 3;
    let odd_part = if has_room { key.at(0).pick(&[1, 3]) } else { 1 };
    let shift = key.at(1).pick(&[-1, 1]);
    (signed(odd_part as f64 * power_of_two(shift), key), odd_part, shift)
}

/// Two ranks have over half of the largest number, and no rank has the other sign.
fn huge(format: Format, shared: Key, own: Key, part: usize) -> f64 {
    let exponent = if part < 2 { format.bias() } else { 0 };
    signed(significand(format, own) * power_of_two(exponent), shared)
}

/// Half of the columns differ only in their significands, so that every bit takes part.
fn comparable(format: Format, shared: Key, own: Key) -> f64 {
    let leader = if shared.at(0).below(2) == 0 { shared } else { own.at(0) };
    let exponent = between(1 - format.bias(), format.bias(), leader);
    signed(significand(format, own) * power_of_two(exponent), leader)
}

/// No partial product leaves the normal range. Exact ones have one full significand.
fn factor_of_product(format: Format, values: Values, own: Key, part: usize) -> f64 {
    let magnitude = match values {
        _ if part >= format.bias() as usize - 2 => 1.0,
        Values::Exact if part > 0 => own.pick(&[0.5, 2.0]),
        _ => significand(format, own) * own.at(0).pick(&[0.5, 1.0]),
    };
    signed(magnitude, own)
}

/// Magnitudes within a factor of four, so that the bound is tight for each term.
fn rounding_term(format: Format, shared: Key, own: Key) -> f64 {
    let scale = between(0, (format.bias() - 9).clamp(0, 30), shared);
    signed(significand(format, own) * power_of_two(scale + between(0, 1, own.at(0))), own)
}
