//! A sum of floats that is rounded only when it is read, so their order does not matter.

/// Every finite `f64` is a multiple of two to this power.
const LEAST_EXPONENT: i32 = -1_074;
const FRACTION_BITS: u32 = 52;
/// Enough 64-bit digits for the largest `f64` in those units, and one more for carries.
const DIGITS: usize = 34;
const NOT_FINITE: [f64; 3] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

/// A fixed-point number that is wide enough to add floats without rounding.
///
/// ```
/// let mut sum = headrace_formats::ExactSum::default();
/// [1e300, 1.0, -1e300].into_iter().for_each(|value| sum.add(value, 1));
/// assert_eq!(sum.rounded(), 1.0);
/// ```
#[derive(Clone, Default)]
pub struct ExactSum {
    /// The digits that values have reached, usually two or three, least significant first. Each
    /// has room to spare, so carries wait until the sum is read.
    digits: Vec<i128>,
    /// The place of the first of `digits`.
    lowest: usize,
    /// How many times it holds each of [`NOT_FINITE`].
    not_finite: [i64; 3],
}

impl ExactSum {
    pub const MAX_HEAP_BYTES: usize = DIGITS * size_of::<i128>();

    /// `times` is 1 to add the value, and -1 to take it out again.
    #[inline]
    pub fn add(&mut self, value: f64, times: i64) {
        if !value.is_finite() {
            // NaN equals nothing, and comes first.
            let kind = NOT_FINITE.iter().position(|&kind| kind == value);
            self.not_finite[kind.unwrap_or(0)] += times;
            return;
        }
        let (bits, leading_one) = (value.abs().to_bits(), 1 << FRACTION_BITS);
        let (mantissa, shift) = match (bits >> FRACTION_BITS) as usize {
            0 if bits == 0 => return,
            0 => (bits, 0),
            exponent => (bits % leading_one + leading_one, exponent - 1),
        };
        let shifted = u128::from(mantissa) << (shift % 64);
        let times = i128::from(if value < 0.0 { -times } else { times });
        let digits = self.digits_at(shift / 64, 2);
        digits[0] += times * i128::from(shifted as u64);
        digits[1] += times * (shifted >> 64) as i128;
    }

    /// Adds all of `other`'s values.
    #[inline]
    pub fn merge(&mut self, other: &Self) {
        for (count, more) in self.not_finite.iter_mut().zip(other.not_finite) {
            *count += more;
        }
        if !other.digits.is_empty() {
            let digits = self.digits_at(other.lowest, other.digits.len());
            for (digit, more) in digits.iter_mut().zip(&other.digits) {
                *digit += more;
            }
        }
    }

    /// Makes it zero, and keeps its memory.
    #[inline]
    pub fn clear(&mut self) {
        self.digits.fill(0);
        self.not_finite = [0; 3];
    }

    #[inline]
    fn digits_at(&mut self, place: usize, count: usize) -> &mut [i128] {
        if place < self.lowest || place + count > self.lowest + self.digits.len() {
            self.widen(place, place + count);
        }
        &mut self.digits[place - self.lowest..][..count]
    }

    #[cold]
    fn widen(&mut self, from: usize, to: usize) {
        if self.digits.is_empty() {
            self.lowest = from;
        }
        let lowest = self.lowest.min(from);
        let mut digits = vec![0; to.max(self.lowest + self.digits.len()) - lowest];
        digits[self.lowest - lowest..][..self.digits.len()].copy_from_slice(&self.digits);
        (self.lowest, self.digits) = (lowest, digits);
    }

    /// The nearest `f64`.
    pub fn rounded(&self) -> f64 {
        let held = NOT_FINITE.into_iter().zip(self.not_finite);
        let held = held.filter_map(|(value, count)| (count > 0).then_some(value));
        if let Some(sum) = held.reduce(|sum, value| sum + value) {
            return sum;
        }
        let (sign, digits) = match self.carried(1) {
            (digits, false) => (1.0, digits),
            (_, true) => (-1.0, self.carried(-1).0),
        };
        let reached = &digits[..=self.lowest + self.digits.len()];
        let top = reached.iter().rposition(|&digit| digit > 0).unwrap_or(0);
        let low = top.saturating_sub(1);
        // The two top digits hold more bits than a float. The rest can only break a tie.
        let rest = digits[self.lowest.min(low)..low]
            .iter()
            .any(|&digit| digit > 0);
        let leading =
            u128::from(digits[low + 1]) << 64 | u128::from(digits[low]) | u128::from(rest);
        // In two steps, since the power itself may be too small for a normal float.
        let half_power = (64 * low as i32 + LEAST_EXPONENT) / 2;
        let half_scale = f64::from_bits(((half_power + 1_023) as u64) << FRACTION_BITS);
        sign * leading as f64 * half_scale * half_scale
    }

    /// All the digits of `sign` times the sum, and whether that is negative.
    fn carried(&self, sign: i128) -> ([u64; DIGITS], bool) {
        let (mut digits, mut carry) = ([0; DIGITS], 0);
        let held = self.digits.iter().chain(&[0]);
        for (carried, digit) in digits[self.lowest..].iter_mut().zip(held) {
            let sum = sign * digit + carry;
            carry = sum >> 64;
            *carried = sum as u64;
        }
        (digits, carry < 0)
    }

    pub fn heap_bytes(&self) -> usize {
        self.digits.capacity() * size_of::<i128>()
    }

    /// Appends the sum to `out`. Derive states store this form.
    pub fn write(&self, out: &mut Vec<u8>) {
        let counts = match self.not_finite {
            [0, 0, 0] => &[][..],
            _ => &self.not_finite[..],
        };
        out.extend([self.lowest, self.digits.len(), counts.len()].map(|number| number as u8));
        out.extend(self.digits.iter().flat_map(|digit| digit.to_le_bytes()));
        out.extend(counts.iter().flat_map(|count| count.to_le_bytes()));
    }

    /// Takes what [`Self::write`] wrote from the front of `bytes`.
    pub fn read(bytes: &mut &[u8]) -> Option<Self> {
        fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            bytes.split_off(..N)?.try_into().ok()
        }
        let [lowest, digits, counts] = take::<3>(bytes)?.map(usize::from);
        let mut sum = Self {
            digits: Vec::with_capacity(digits),
            lowest,
            not_finite: [0; 3],
        };
        for _ in 0..digits {
            sum.digits.push(i128::from_le_bytes(take(bytes)?));
        }
        for count in sum.not_finite.get_mut(..counts)? {
            *count = i64::from_le_bytes(take(bytes)?);
        }
        (lowest + digits < DIGITS).then_some(sum)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::any;
    use proptest::strategy::{Strategy, ValueTree};
    use proptest::test_runner::TestRunner;

    use super::*;

    fn exact(values: &[f64]) -> f64 {
        let (mut whole, mut merged) = (ExactSum::default(), ExactSum::default());
        for &value in values {
            whole.add(value, 1);
            let (mut part, mut bytes) = (ExactSum::default(), Vec::new());
            part.add(value, 1);
            part.write(&mut bytes);
            merged.merge(&ExactSum::read(&mut &bytes[..]).unwrap());
        }
        assert_eq!(whole.rounded().to_bits(), merged.rounded().to_bits());
        whole.rounded()
    }

    #[test]
    fn the_exact_sum_of_two_floats_is_what_the_processor_gives() {
        let mut runner = TestRunner::deterministic();
        let mut random = || any::<u64>().new_tree(&mut runner).unwrap().current();
        for _ in 0..20_000 {
            // Exponents that are close together, so that the mantissas overlap.
            let a = random() >> (random() % 2 * 11);
            let b = a ^ (random() & (1 << 63 | u64::MAX >> 6));
            let (a, b) = (f64::from_bits(a), f64::from_bits(b));
            let sum = exact(&[1e300, a, -1e300, b]);
            assert!(
                sum == a + b || sum.is_nan() && (a + b).is_nan(),
                "{a:e} + {b:e}"
            );
        }
        let half_step = f64::EPSILON / 2.0;
        assert_eq!(exact(&[1.0, half_step]), 1.0);
        assert_eq!(exact(&[1.0, half_step, 1e-300]), 1.0 + f64::EPSILON);
        assert_eq!(exact(&[f64::MAX, f64::MAX]), f64::INFINITY);
        assert_eq!(exact(&[f64::NEG_INFINITY, 1.0]), f64::NEG_INFINITY);
        assert!(exact(&[f64::NEG_INFINITY, f64::INFINITY]).is_nan());
    }
}
