//! Bounds a feature's results from the least and greatest of its column's values.
//!
//! Every instruction on numbers keeps their order, and gives NaN only beyond one end of a range. So
//! what holds for the two ends holds for all between them.

use headrace_table::packed::{CellKind, Cells, Values};

use super::features::{Chain, Register};
use crate::ops::{Instruction, math};
use crate::simd;

/// A logarithm may be out of order by a few units in its last place. This is thousands of them.
const SLACK: f64 = 1e-12;

#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    /// Both are NaN if a value may be.
    pub low: f64,
    pub high: f64,
}

impl Bounds {
    const ANY_FLOAT: Self = Self::new(f64::NAN, f64::NAN);
    pub const ANY_ID: Self = Self::new(i64::MIN as f64, i64::MAX as f64);

    const fn new(low: f64, high: f64) -> Self {
        match low.is_nan() || high.is_nan() {
            true => Self {
                low: f64::NAN,
                high: f64::NAN,
            },
            false => Self { low, high },
        }
    }

    pub fn lie_within(self, low: f64, high: f64) -> bool {
        low <= self.low && self.high <= high
    }

    /// From how the values are held, without reading one.
    pub fn by_kind(values: &Values, register: Register) -> Self {
        match values {
            _ if values.is_empty() => Self::new(0.0, 0.0),
            Values::Cells(CellKind::Above(base), cells) if cells.width() <= u32::BITS => {
                let greatest = (1u64 << cells.width()) - 1;
                Self::above(*base, 0, greatest as u32, register)
            }
            Values::Cells(CellKind::Int32, _) => Self::new(i32::MIN.into(), i32::MAX.into()),
            Values::Cells(CellKind::Float32 | CellKind::Float64, _) => Self::ANY_FLOAT,
            _ => Self::any_integer(register),
        }
    }

    /// By reading them all.
    pub fn by_value(values: &Values, register: Register) -> Self {
        let measured = || match values {
            Values::Cells(CellKind::Above(base), cells) if cells.width() <= u32::BITS => {
                let (least, greatest) = ends(&cells.unpack())?;
                Some(Self::above(*base, least, greatest, register))
            }
            Values::Cells(CellKind::Above(base), cells) => {
                let sums = words(cells, |word| word.wrapping_add(*base));
                let (least, greatest) = ends(&sums)?;
                (least >= 0 || register == Register::Signed)
                    .then(|| Self::new(least as f64, greatest as f64))
            }
            Values::Cells(CellKind::Int32, cells) => {
                let (least, greatest) = ends(&simd::map(&cells.unpack(), u32::cast_signed))?;
                Some(Self::new(least.into(), greatest.into()))
            }
            Values::Cells(CellKind::Float32, cells) => {
                let flip = |bits: i32| bits ^ ((bits >> 31) & i32::MAX);
                let ranks = simd::map(cells.bytes().as_chunks().0, |bytes| {
                    flip(i32::from_le_bytes(bytes))
                });
                let float = |rank| f32::from_bits(flip(rank).cast_unsigned()).into();
                ends(&ranks).map(|(least, greatest)| Self::new(float(least), float(greatest)))
            }
            Values::Cells(CellKind::Float64, cells) => {
                // Integers in the order of the floats, with NaNs at the ends. It undoes itself.
                let flip = |bits: i64| bits ^ ((bits >> 63) & i64::MAX);
                let float = |rank| f64::from_bits(flip(rank).cast_unsigned());
                let (least, greatest) = ends(&words(cells, flip))?;
                Some(Self::new(float(least), float(greatest)))
            }
            _ => None,
        };
        measured().unwrap_or_else(|| Self::by_kind(values, register))
    }

    fn any_integer(register: Register) -> Self {
        match register {
            Register::Unsigned => Self::new(0.0, u64::MAX as f64),
            _ => Self::ANY_ID,
        }
    }

    fn above(base: i64, least: u32, greatest: u32, register: Register) -> Self {
        match base.checked_add(greatest.into()) {
            Some(high) if base >= 0 || register == Register::Signed => {
                Self::new((base + i64::from(least)) as f64, high as f64)
            }
            _ => Self::any_integer(register),
        }
    }

    /// `None` if a NaN may reach `bucketize`, which gives it no id.
    pub fn through(self, chain: &Chain) -> Option<Self> {
        chain.instructions.iter().try_fold(self, Self::after)
    }

    fn after(self, instruction: &Instruction) -> Option<Self> {
        use Instruction::*;
        Some(match *instruction {
            FillId(id) => self.including(id as f64),
            FillFloat(value) => self.including(value),
            SignedToFloat | UnsignedToFloat => self,
            ClampSigned(min, max) => self.map(|x| math::clamp(x, min as f64, max as f64)),
            ClampUnsigned(min, max) => self.map(|x| math::clamp(x, min as f64, max as f64)),
            ClampFloat(min, max) => self.map(|x| math::clamp(x, min, max)),
            Log1p => {
                let mut ends = [self.low, self.high];
                math::ln_1p(&mut ends);
                Self::new(ends[0], ends[1]).loosened()
            }
            Log(offset) => self.map(|x| math::ln(x + offset)).loosened(),
            Odds => self.map(|x| x / (1.0 - x)),
            Power(lambda) => self.map(|x| math::exp_m1(lambda * x) / lambda).loosened(),
            Normalize(mean, std) => self.map(|x| (x - mean) / std),
            Bucketize(_) if self.low.is_nan() => return None,
            Bucketize(ref thresholds) => Self::new(0.0, thresholds.len() as f64),
            ModuloSigned(buckets) | ModuloUnsigned(buckets) => Self::new(0.0, (buckets - 1) as f64),
            Mix(_) | LookUp { .. } => Self::ANY_ID,
        })
    }

    fn map(self, rising: impl Fn(f64) -> f64) -> Self {
        match self.low.is_nan() {
            true => self,
            false => Self::new(rising(self.low), rising(self.high)),
        }
    }

    fn including(self, value: f64) -> Self {
        match self.low.is_nan() {
            true => self,
            false => Self::new(self.low.min(value), self.high.max(value)),
        }
    }

    fn loosened(self) -> Self {
        let (low, high) = (SLACK.copysign(self.low), SLACK.copysign(self.high));
        Self::new(self.low * (1.0 - low), self.high * (1.0 + high))
    }
}

fn ends<T: Copy + Ord>(values: &[T]) -> Option<(T, T)> {
    simd::least(values).zip(simd::greatest(values))
}

/// For cells of 64 bits.
fn words(cells: &Cells, map: impl Fn(i64) -> i64) -> Vec<i64> {
    let words = cells.bytes().as_chunks().0;
    simd::map(words, |bytes| map(i64::from_le_bytes(bytes)))
}
