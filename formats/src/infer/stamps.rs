//! Dates written as one run of digits, such as 20240131 or 2024013112.

/// A year, then pairs of digits for the month, day, hour, minute and second.
pub(super) struct Stamp {
    year_digits: u32,
    pairs: u32,
    /// What `--time-format` must say, if `import` does not read it unaided.
    pub(super) pattern: Option<&'static str>,
    pub(super) written: &'static str,
}

const fn stamp(
    year_digits: u32,
    pairs: u32,
    pattern: Option<&'static str>,
    written: &'static str,
) -> Stamp {
    Stamp {
        year_digits,
        pairs,
        pattern,
        written,
    }
}

/// The likelier of two with the same length comes first.
pub(super) const STAMPS: [Stamp; 7] = [
    stamp(4, 1, None, "YYYYMM"),
    stamp(4, 2, None, "YYYYMMDD"),
    stamp(4, 3, Some("%Y%m%d%H"), "YYYYMMDDhh"),
    stamp(4, 4, None, "YYYYMMDDhhmm"),
    stamp(4, 5, None, "YYYYMMDDhhmmss"),
    stamp(2, 2, Some("%y%m%d"), "YYMMDD"),
    stamp(2, 3, Some("%y%m%d%H"), "YYMMDDhh"),
];

impl Stamp {
    pub(super) fn fits(&self, number: i128) -> bool {
        const PAIRS: [(i128, i128); 5] = [(1, 12), (1, 31), (0, 23), (0, 59), (0, 59)];
        let years = match self.year_digits {
            4 => 1900..2100,
            _ => 10..40,
        };
        let before = |pairs_left: u32| number / 100_i128.pow(pairs_left);
        let mut pairs = (0..self.pairs).rev().zip(PAIRS);
        years.contains(&before(self.pairs))
            && pairs.all(|(left, (least, most))| (least..=most).contains(&(before(left) % 100)))
    }

    pub(super) fn is_month(&self) -> bool {
        self.pairs == 1
    }

    /// Whether other numbers are so seldom like it that the column's name need not agree.
    pub(super) fn is_distinctive(&self) -> bool {
        self.year_digits == 4 && !self.is_month()
    }
}
