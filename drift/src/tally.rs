//! What is known of one column in some rows, in a fixed size.
//!
//! A value's *size* is the base-2 logarithm of its magnitude. The mean size hardly moves for a heavy
//! tail or a few outliers, and moves by 10 when every value is multiplied by 1,024.

use headrace_table::ValueType;

const SIGN: u64 = 1 << 63;

/// A value as an integer that sorts as the value does, so that a range is exact for every type.
/// A string's is its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SortKey(pub u64);

impl SortKey {
    pub fn of_signed(value: i64) -> Self {
        Self(value.cast_unsigned() ^ SIGN)
    }

    pub fn of_float(value: f64) -> Self {
        match value.to_bits() {
            bits if bits & SIGN == 0 => Self(bits ^ SIGN),
            bits => Self(!bits),
        }
    }

    pub fn signed(self) -> i64 {
        (self.0 ^ SIGN).cast_signed()
    }

    pub fn number(self, ty: ValueType) -> f64 {
        match ty {
            ValueType::Int32 | ValueType::Int64 | ValueType::Timestamp => self.signed() as f64,
            ValueType::Bool | ValueType::UInt64 | ValueType::String => self.0 as f64,
            ValueType::Float32 | ValueType::Float64 => match self.0 & SIGN {
                0 => f64::from_bits(!self.0),
                _ => f64::from_bits(self.0 ^ SIGN),
            },
        }
    }
}

/// The sizes of the values that are finite and not zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sizes {
    pub count: u64,
    pub mean: f32,
    pub variance: f32,
    /// Each value sets one bit, chosen by its hash.
    pub seen: u64,
    /// The values that equal the one before.
    pub repeats: u32,
    /// How often a size was above, and below, the one before it. Only some pairs are compared.
    pub rises: u32,
    pub falls: u32,
    pub first: f32,
    pub last: f32,
}

impl Sizes {
    /// There are at least this many distinct values. It stops at 64.
    pub fn variety(&self) -> u32 {
        self.seen.count_ones()
    }

    /// Whether the values nearly always rise from row to row, as a counter's do.
    pub fn is_rising(&self) -> bool {
        self.rises >= 8 && self.rises / 9 >= self.falls
    }

    /// Whether there are many values, and each lasts for several rows, as a session's user does.
    pub fn is_clustered(&self) -> bool {
        self.variety() >= 16 && u64::from(self.repeats) * 5 >= self.count.min(u32::MAX.into()) * 4
    }

    pub fn note_move(&mut self, from: f32, to: f32) {
        self.rises = self.rises.saturating_add((to > from).into());
        self.falls = self.falls.saturating_add((to < from).into());
    }

    pub fn append(&mut self, later: &Self) {
        if later.count == 0 {
            return;
        }
        if self.count == 0 {
            *self = *later;
            return;
        }
        self.count += later.count;
        let share = (later.count as f64 / self.count as f64) as f32;
        let gap = later.mean - self.mean;
        self.variance += share * (later.variance - self.variance + (1.0 - share) * gap * gap);
        self.mean += share * gap;
        self.seen |= later.seen;
        self.repeats = self.repeats.saturating_add(later.repeats);
        self.rises = self.rises.saturating_add(later.rises);
        self.falls = self.falls.saturating_add(later.falls);
        self.note_move(self.last, later.first);
        self.last = later.last;
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Tally {
    /// Rows from before the column was added are not counted.
    pub rows: u64,
    /// A NaN counts as a null, since a trainer gets neither.
    pub nulls: u64,
    /// The runs of nulls that have a value on both sides, and the nulls in those runs.
    pub null_runs: u32,
    pub nulls_in_runs: u32,
    /// Zeros, empty strings and empty lists.
    pub zeros: u64,
    /// Whether an amendment has changed the column in any of these rows' blocks.
    pub is_amended: bool,
    pub sizes: Sizes,
    /// With no values, `lowest` is above `highest`.
    pub lowest: SortKey,
    pub highest: SortKey,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            rows: 0,
            nulls: 0,
            null_runs: 0,
            nulls_in_runs: 0,
            zeros: 0,
            is_amended: false,
            sizes: Sizes::default(),
            lowest: SortKey(u64::MAX),
            highest: SortKey(0),
        }
    }
}

impl Tally {
    pub fn null_share(&self) -> f64 {
        self.nulls as f64 / self.rows.max(1) as f64
    }

    pub fn zero_share(&self) -> f64 {
        self.zeros as f64 / (self.zeros + self.sizes.count).max(1) as f64
    }

    pub fn range(&self) -> Option<(SortKey, SortKey)> {
        (self.lowest <= self.highest).then_some((self.lowest, self.highest))
    }

    pub fn append(&mut self, later: &Self) {
        self.rows += later.rows;
        self.nulls += later.nulls;
        self.null_runs = self.null_runs.saturating_add(later.null_runs);
        self.nulls_in_runs = self.nulls_in_runs.saturating_add(later.nulls_in_runs);
        self.zeros += later.zeros;
        self.is_amended |= later.is_amended;
        self.sizes.append(&later.sizes);
        self.lowest = self.lowest.min(later.lowest);
        self.highest = self.highest.max(later.highest);
    }

    /// How unlike the two are: 1 for null shares a quarter apart, or for values 4 times apart.
    /// A difference between a few rows counts for less.
    pub fn contrast(&self, other: &Self) -> f32 {
        let trust = |a: u64, b: u64| a.min(b).min(20) as f32 / 20.0;
        let shares = (self.null_share() - other.null_share()).abs()
            + (self.zero_share() - other.zero_share()).abs();
        let sizes = (self.sizes.mean - other.sizes.mean).abs();
        (4.0 * shares as f32 * trust(self.rows, other.rows))
            .max(sizes / 2.0 * trust(self.sizes.count, other.sizes.count))
    }
}
