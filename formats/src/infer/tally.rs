//! Counts the forms of a column's values, and keeps the first value of each form to show.

use std::fmt;

use super::form::{Form, Reading, Value};
use super::stamps::{STAMPS, Stamp};
use crate::excerpt::quote;
use crate::value::time;

pub(super) const NUMBERS: [Form; 5] = [
    Form::Integer,
    Form::WholeFloat,
    Form::Rounded,
    Form::Fraction,
    Form::Ambiguous,
];
/// The forms that stand where a value should, and say nothing of a column's type.
pub(super) const FILLERS: [Form; 2] = [Form::Total, Form::Placeholder];

/// A value, and where a person finds it.
#[derive(Clone)]
pub(super) struct Example {
    /// Its start, if it is long.
    pub(super) text: String,
    place: String,
    /// How many values came before it.
    order: u64,
}

impl Example {
    pub(super) fn new(text: &str, reading: &Reading) -> Self {
        Self {
            text: text[..text.floor_char_boundary(64)].into(),
            place: reading.place(),
            order: 0,
        }
    }

    pub(super) fn quoted(&self) -> String {
        quote(self.text.as_bytes())
    }
}

impl fmt::Display for Example {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} has {}", self.place, self.quoted())
    }
}

#[derive(Default)]
pub(super) struct Tally {
    /// How many values were not null.
    pub(super) values: u64,
    counts: [u64; Form::COUNT],
    examples: Vec<(Form, Example)>,
    /// The least and the greatest of the numbers, of the whole ones, and of the numbers as times.
    pub(super) numbers: Option<(f64, f64)>,
    pub(super) wholes: Option<(i128, i128)>,
    times: Option<(i64, i64)>,
    has_untimely_number: bool,
    /// For each of [`STAMPS`], whether some number does not fit it.
    not_stamp: [bool; STAMPS.len()],
    /// Whether any came as something other than a string of JSON or of a typed file.
    pub(super) has_bare: bool,
    /// The latest value, if it is the heading of a row of sums.
    pub(super) closing_total: Option<Example>,
    /// The latest value, if it is the sum of two or more before it.
    pub(super) closing_sum: Option<Example>,
    sum: f64,
    addends: u64,
    /// The line or row of the latest value.
    pub(super) last_place: u64,
}

impl Tally {
    pub(super) fn add(&mut self, value: &Value, is_quoted: bool, reading: &Reading) {
        let order = self.values;
        let example = || Example {
            order,
            ..Example::new(&value.text(), reading)
        };
        self.values += 1;
        self.has_bare |= !is_quoted;
        for form in [value.form].into_iter().chain(value.doubt) {
            if self.counts[form as usize] == 0 {
                self.examples.push((form, example()));
            }
            self.counts[form as usize] += 1;
        }
        self.closing_total = (value.form == Form::Total).then(example);
        self.last_place = reading.number;
        let number = value.number.unwrap_or(0.0);
        let is_sum = self.addends > 1 && (number - self.sum).abs() < 1e-9 * self.sum.abs();
        self.closing_sum = is_sum.then(example);
        self.sum += number;
        self.addends += u64::from(number != 0.0);
        if !NUMBERS.contains(&value.form) {
            return;
        }
        widen(&mut self.numbers, value.number);
        widen(&mut self.wholes, value.whole);
        for (stamp, is_not) in STAMPS.iter().zip(&mut self.not_stamp) {
            *is_not = *is_not || !value.whole.is_some_and(|whole| stamp.fits(whole));
        }
        // Nearly every column of numbers is ruled out by its first few.
        if self.is_in_years(1980, 2100) || self.times.is_none() || self.stamp().is_some() {
            let time = time::parse(&value.text(), &reading.spelling).ok();
            self.has_untimely_number |= time.is_none();
            widen(&mut self.times, Some(time.unwrap_or(0)));
        }
    }

    pub(super) fn count(&self, forms: &[Form]) -> u64 {
        forms.iter().map(|&form| self.counts[form as usize]).sum()
    }

    pub(super) fn has(&self, form: Form) -> bool {
        self.counts[form as usize] > 0
    }

    /// The earliest value of a form that is `wanted`.
    pub(super) fn first(&self, wanted: impl Fn(Form) -> bool) -> Option<&Example> {
        let examples = self.examples.iter().filter(|(form, _)| wanted(*form));
        (examples.map(|(_, example)| example)).min_by_key(|example| example.order)
    }

    pub(super) fn example(&self, form: Form) -> Option<&Example> {
        self.first(|other| other == form)
    }

    /// Whether `import` would read every number as a time from the start of one year to another's.
    pub(super) fn is_in_years(&self, first: i64, end: i64) -> bool {
        const MICROS_PER_YEAR: i64 = 31_556_952_000_000;
        const MICROS_PER_DAY: i64 = 86_400_000_000;
        let start_of = |year: i64| (year - 1970) * MICROS_PER_YEAR - MICROS_PER_DAY;
        let is_within = |(least, most)| start_of(first) <= least && most < start_of(end);
        !self.has_untimely_number && self.times.is_some_and(is_within)
    }

    /// The stamp that every number fits.
    pub(super) fn stamp(&self) -> Option<&'static Stamp> {
        let place = self.not_stamp.iter().position(|is_not| !is_not);
        Some(&STAMPS[place.filter(|_| self.wholes.is_some())?])
    }
}

fn widen<T: PartialOrd + Copy>(range: &mut Option<(T, T)>, value: Option<T>) {
    let Some(value) = value else { return };
    let (least, most) = range.get_or_insert((value, value));
    if value < *least {
        *least = value;
    } else if value > *most {
        *most = value;
    }
}
