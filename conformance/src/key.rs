//! Randomness that is a pure function of its position, so that any rank can compute any other's
//! input. Recordings depend on these exact values.

/// A point in a tree of random numbers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Key(u64);

impl Key {
    /// The root of all that one case draws.
    pub(crate) fn of(seed: u64, id: &str) -> Self {
        id.bytes().fold(Self(seed), |key, byte| key.at(byte.into()))
    }

    /// The child at `index`: that step of SplitMix64.
    #[inline]
    pub(crate) fn at(self, index: usize) -> Self {
        let step = (index as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut bits = self.0.wrapping_add(step);
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(bits ^ bits >> 31)
    }

    #[inline]
    pub(crate) fn bits(self) -> u64 {
        self.0
    }

    /// A number in `0..limit`.
    #[inline]
    pub(crate) fn below(self, limit: usize) -> usize {
        ((u128::from(self.0) * limit as u128) >> 64) as usize
    }

    pub(crate) fn pick<T: Copy>(self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    pub(crate) fn bytes(self, length: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(length + 8);
        for word in 0..length.div_ceil(8) {
            bytes.extend_from_slice(&self.at(word).0.to_le_bytes());
        }
        bytes.truncate(length);
        bytes
    }
}
