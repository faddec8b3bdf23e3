//! The floats that accumulate in f32. Conversions have no branches, so that they vectorise.

use crate::element::Element;

/// A binary float format that is narrower than f32 in both fields.
#[derive(Clone, Copy)]
struct Format {
    exponent_bits: u32,
    mantissa_bits: u32,
    /// The magnitude bits of the largest finite value.
    largest: u32,
    /// Whether the bits after `largest` are an infinity. All later ones are NaNs.
    has_infinity: bool,
    /// Whether a finite value past the largest becomes the largest.
    saturates: bool,
}

impl Format {
    #[inline(always)]
    const fn sign_bit(self) -> u32 {
        self.exponent_bits + self.mantissa_bits
    }

    /// How many more mantissa bits f32 has.
    #[inline(always)]
    const fn shift(self) -> u32 {
        23 - self.mantissa_bits
    }

    /// What turns a normal magnitude, once shifted, into f32's bits.
    #[inline(always)]
    const fn rebias(self) -> u32 {
        (128 - (1 << (self.exponent_bits - 1))) << 23
    }

    /// The f32 whose last bit is worth the smallest subnormal: adding it rounds to that grid.
    #[inline(always)]
    const fn subnormal_grid(self) -> f32 {
        f32::from_bits(self.rebias() + ((self.shift() + 1) << 23))
    }

    #[inline(always)]
    fn decode(self, bits: u32) -> f32 {
        let magnitude = bits & ((1 << self.sign_bit()) - 1);
        let grid = self.subnormal_grid();
        let subnormal = (f32::from_bits(grid.to_bits() + magnitude) - grid).to_bits();
        let normal = (magnitude << self.shift()) + self.rebias();
        let is_infinite = self.has_infinity & (magnitude == self.largest + 1);
        let special = if is_infinite { f32::INFINITY } else { f32::NAN }.to_bits();
        let finite = if magnitude >> self.mantissa_bits == 0 { subnormal } else { normal };
        let wide = if magnitude > self.largest { special } else { finite };
        f32::from_bits(wide | (bits >> self.sign_bit() << 31))
    }

    #[inline(always)]
    fn encode(self, value: f32) -> u32 {
        let magnitude = value.abs().to_bits();
        let grid = self.subnormal_grid();
        let subnormal = (value.abs() + grid).to_bits().wrapping_sub(grid.to_bits());
        let normal = round_off(magnitude.wrapping_sub(self.rebias()), self.shift());
        let rounded = if magnitude < self.rebias() + (1 << 23) { subnormal } else { normal };
        let may_be_infinite = self.has_infinity & (!self.saturates | value.is_infinite());
        let limited = rounded.min(self.largest + u32::from(may_be_infinite));
        let narrow = if value.is_nan() { (1 << self.sign_bit()) - 1 } else { limited };
        narrow | (value.to_bits() >> 31 << self.sign_bit())
    }
}

/// Drops the low `shift` bits, rounding to nearest even.
#[inline(always)]
fn round_off(bits: u32, shift: u32) -> u32 {
    bits.wrapping_add((1 << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift
}

/// `array::map`, which is not always inlined into code for another instruction set.
#[inline(always)]
fn map<A: Copy, B: Copy, const N: usize>(run: [A; N], convert: impl Fn(A) -> B) -> [B; N] {
    let mut converted = [convert(run[0]); N];
    for lane in 0..N {
        converted[lane] = convert(run[lane]);
    }
    converted
}

macro_rules! formats {
    ($($name:ident($bits:ty) = $format:expr;)+) => {$(
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub(crate) struct $name($bits);

        impl Element for $name {
            type Wide = f32;

            #[inline(always)]
            fn widen<const N: usize>(run: [Self; N]) -> [f32; N] {
                map(run, #[inline(always)] |element| $format.decode(element.0.into()))
            }

            #[inline(always)]
            fn narrow<const N: usize>(run: [f32; N]) -> [Self; N] {
                map(run, #[inline(always)] |value| Self($format.encode(value) as $bits))
            }
        }
    )+};
}

formats! {
    F16(u16) = Format { exponent_bits: 5, mantissa_bits: 10, largest: 0x7bff, has_infinity: true, saturates: false };
    F8E5M2(u8) = Format { exponent_bits: 5, mantissa_bits: 2, largest: 0x7b, has_infinity: true, saturates: true };
    F8E4M3(u8) = Format { exponent_bits: 4, mantissa_bits: 3, largest: 0x7e, has_infinity: false, saturates: true };
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct BF16(u16);

/// Even elements go to the first half of the lanes and odd ones to the second, which takes no
/// shuffle. A NaN needs no care: arithmetic leaves its lower half zero, so rounding cannot carry.
impl Element for BF16 {
    type Wide = f32;

    #[inline(always)]
    fn widen<const N: usize>(run: [Self; N]) -> [f32; N] {
        let mut wide = [f32::from_bits(u32::from(run[0].0) << 16); N];
        for lane in 0..N / 2 {
            // SAFETY: the run holds `N / 2` pairs.
            let pair = unsafe { run.as_ptr().cast::<u32>().add(lane).read_unaligned() };
            wide[lane] = f32::from_bits(pair << 16);
            wide[N / 2 + lane] = f32::from_bits(pair & 0xffff_0000);
        }
        wide
    }

    #[inline(always)]
    fn narrow<const N: usize>(run: [f32; N]) -> [Self; N] {
        // The halves of each f32 are gathered first, so that rounding has twice the lanes.
        let first = run[0].to_bits();
        let (mut upper, mut lower) = ([(first >> 16) as u16; N], [first as u16; N]);
        for lane in 0..N / 2 {
            let (even, odd) = (run[lane].to_bits(), run[N / 2 + lane].to_bits());
            // SAFETY: both hold `N / 2` pairs.
            unsafe {
                let pair = |halves: &mut [u16; N]| halves.as_mut_ptr().cast::<u32>().add(lane);
                pair(&mut upper).write_unaligned(even >> 16 | odd & 0xffff_0000);
                pair(&mut lower).write_unaligned(even & 0xffff | odd << 16);
            }
        }
        let mut narrow = [Self(0); N];
        for lane in 0..N {
            let rounds_up = lower[lane].saturating_sub(!upper[lane] & 1) >> 15;
            narrow[lane] = Self(upper[lane].wrapping_add(rounds_up));
        }
        narrow
    }
}
