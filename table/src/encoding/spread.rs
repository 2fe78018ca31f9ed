//! Parquet stores only the values that are there; Arrow keeps a slot for each null too.

use arrow_buffer::{ArrowNativeType, NullBuffer};

/// The raw bits of a four- or eight-byte value.
pub(super) trait Word: ArrowNativeType {
    fn truncate(value: i64) -> Self;

    /// Reads little-endian values.
    fn read_all(bytes: &[u8]) -> Vec<Self>;

    /// Moves each of `dense`'s values to its valid slot, with zero in the null ones.
    fn spread(dense: Vec<Self>, nulls: &NullBuffer) -> Vec<Self>;
}

impl Word for u32 {
    fn truncate(value: i64) -> Self {
        value as Self
    }

    fn read_all(bytes: &[u8]) -> Vec<Self> {
        let (words, _) = bytes.as_chunks();
        let mut values = Vec::with_capacity(words.len() + PADDING);
        values.extend(words.iter().map(|word| Self::from_le_bytes(*word)));
        values
    }

    fn spread(mut dense: Vec<Self>, nulls: &NullBuffer) -> Vec<Self> {
        dense.extend([0; PADDING]);
        #[cfg(target_arch = "x86_64")]
        if let Some(spread) = super::avx2::spread(&dense, &nulls.inner().sliced(), nulls.len()) {
            return spread;
        }
        spread_portable(&dense, nulls)
    }
}

impl Word for u64 {
    fn truncate(value: i64) -> Self {
        value as Self
    }

    fn read_all(bytes: &[u8]) -> Vec<Self> {
        let (words, _) = bytes.as_chunks();
        words
            .iter()
            .map(|word| Self::from_le_bytes(*word))
            .collect()
    }

    fn spread(dense: Vec<Self>, nulls: &NullBuffer) -> Vec<Self> {
        spread_portable(&dense, nulls)
    }
}

/// Spare capacity that saves `spread` from moving its input.
pub(super) const PADDING: usize = 8;

pub(super) fn spread_portable<T: Copy + Default>(dense: &[T], nulls: &NullBuffer) -> Vec<T> {
    let mut spread = vec![T::default(); nulls.len()];
    for (slot, &value) in nulls.valid_indices().zip(dense) {
        spread[slot] = value;
    }
    spread
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_fast_spread_agrees_with_the_portable_one() {
        let mut rng = StdRng::seed_from_u64(3);
        for len in 0..200 {
            let share = rng.random();
            let nulls: NullBuffer = (0..len).map(|_| rng.random_bool(share)).collect();
            let dense: Vec<u32> = (nulls.null_count()..len).map(|_| rng.random()).collect();
            let expected = spread_portable(&dense, &nulls);
            assert_eq!(u32::spread(dense, &nulls), expected);
        }
    }
}
