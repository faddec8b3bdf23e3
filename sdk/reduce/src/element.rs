//! How elements are read, and the arithmetic on them.

/// An element as it lies in memory. Any bits are a valid one.
pub(crate) trait Element: Copy {
    /// What it accumulates in.
    type Wide: Number;

    /// Widens a run. The lanes may come in any order that [`narrow`](Self::narrow) undoes.
    fn widen<const N: usize>(run: [Self; N]) -> [Self::Wide; N];

    fn narrow<const N: usize>(run: [Self::Wide; N]) -> [Self; N];
}

pub(crate) trait Number: Copy {
    fn from_f64(value: f64) -> Self;
    fn add(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn larger(self, other: Self) -> Self;
    fn smaller(self, other: Self) -> Self;
    fn divide(self, by: usize) -> Self;
}

/// Declares types that accumulate in themselves, each operation as an expression.
macro_rules! numbers {
    ($($type:ty),+: |$a:ident, $b:ident| $operations:tt) => {$(
        numbers!(@one $type, $a, $b, $operations);
    )+};
    (@one $type:ty, $a:ident, $b:ident, { $($name:ident($other:ty) => $body:expr,)+ }) => {
        impl Number for $type {
            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as Self
            }

            $(#[inline(always)]
            fn $name(self, $b: $other) -> Self {
                let $a = self;
                $body
            })+
        }

        impl Element for $type {
            type Wide = Self;

            #[inline(always)]
            fn widen<const N: usize>(run: [Self; N]) -> [Self; N] {
                run
            }

            #[inline(always)]
            fn narrow<const N: usize>(run: [Self; N]) -> [Self; N] {
                run
            }
        }
    };
}

numbers!(i8, u8, i32, u32, i64, u64: |a, b| {
    add(Self) => a.wrapping_add(b),
    mul(Self) => a.wrapping_mul(b),
    larger(Self) => a.max(b),
    smaller(Self) => a.min(b),
    // A divisor that the type cannot hold exceeds every magnitude but that of a signed minimum.
    divide(usize) => match Self::try_from(b) {
        Ok(by) => a / by,
        Err(_) => (0 as Self).wrapping_sub(Self::from(i128::from(a) == -(b as i128))),
    },
});

numbers!(f32, f64: |a, b| {
    add(Self) => a + b,
    mul(Self) => a * b,
    larger(Self) => if (b > a) | a.is_nan() { b } else { a },
    smaller(Self) => if (b < a) | a.is_nan() { b } else { a },
    divide(usize) => a / b as Self,
});
