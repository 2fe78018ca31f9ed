//! Tells what a column of numbers is: times, ids, a label or quantities.

use super::column::Meaning;
use super::form::Form;
use super::hints::Hint;
use super::tally::NUMBERS;
use super::verdict::{Case, Verdict};
use crate::TimeFormat;
use crate::types::ValueType;

/// Quantities are seldom all this large. Ids often are.
const LEAST_LONG_ID: i128 = 1_000_000;
/// Over a day in milliseconds. A column whose numbers are all greater holds moments.
const LONGEST_DURATION: f64 = 1e8;
/// The greatest integer below which a float64 holds them all.
const LAST_EXACT_FLOAT: u128 = 1 << 53;

impl Case<'_> {
    pub(super) fn of_numbers(&self) -> Verdict {
        (self.doubted())
            .or_else(|| self.as_times())
            .or_else(|| self.as_ids())
            .unwrap_or_else(|| self.as_quantities())
    }

    /// A string, if reading some value as a number could alter an id or join a list's items.
    fn doubted(&self) -> Option<Verdict> {
        let tally = self.tally;
        let string = |meaning, evidence| Verdict::new(ValueType::String, meaning, evidence);
        let is_dated = self.time_format.is_some() && self.hint.is_time();
        if self.hint.is_number() || (is_dated && tally.is_in_years(1980, 2100)) {
            return None;
        }
        if let Some(cell) = tally.example(Form::Listlike) {
            let verdict = string(Meaning::Unclear, format!("a number or a list: {cell}"));
            return Some(verdict.noting(format!(
                "is a string because {cell}, which could be a number or a list; pass \
                 --decimal-mark or --list-separator, here and to `import`"
            )));
        }
        if let Some(cell) = tally.example(Form::Padded).filter(|_| self.hint.is_time()) {
            let verdict = string(Meaning::Unclear, format!("not read as times: {cell}"));
            return Some(verdict.noting(format!(
                "is a string because {cell}; if that is a time, describe it with --time-format, \
                 here and to `import`"
            )));
        }
        let is_float = matches!(self.declared, Some(ValueType::Float32 | ValueType::Float64));
        let is_code =
            (self.hint.is_id() || self.hint == Hint::Text) && !is_float && !self.are_items;
        if let Some(cell) = tally.example(Form::Fraction).filter(|_| is_code) {
            let verdict = string(Meaning::Id, format!("codes with a point{}", self.named()));
            return Some(verdict.noting(format!(
                "is a string, though {cell}, since a number would make one code of 1.1 and 1.10; \
                 declare it float64 if those are quantities"
            )));
        }
        let has_fractions = tally.has(Form::Fraction);
        let coded =
            tally.first(|form| form == Form::Padded || (form == Form::Hex && !has_fractions));
        if let Some(cell) = coded {
            let verdict = string(
                Meaning::Id,
                format!("codes that a number would alter: {cell}"),
            );
            return Some(match has_fractions {
                true => verdict.noting(format!(
                    "is a string because {cell}; declare it float64 if those are quantities"
                )),
                false => verdict,
            });
        }
        let (least, most) = tally.wholes?;
        let is_long = least.unsigned_abs().max(most.unsigned_abs()) > LAST_EXACT_FLOAT;
        let is_lossy = match has_fractions {
            true => is_long && tally.has(Form::Integer),
            false => self.integer_type().is_none(),
        };
        is_lossy.then(|| string(Meaning::Id, "more digits than a number column holds".into()))
    }

    fn as_times(&self) -> Option<Verdict> {
        let (tally, hint) = (self.tally, self.hint);
        let first = tally.first(|form| NUMBERS.contains(&form))?;
        let time = |evidence: String| Verdict::new(ValueType::Timestamp, Meaning::Time, evidence);
        let unread = |evidence: String, note: String| {
            Verdict::new(self.number_type(), Meaning::Unclear, evidence).noting(note)
        };
        let is_named = hint.is_time() || hint == Hint::Calendar;
        let is_unix = matches!(self.time_format, Some(TimeFormat::Unix(_)));
        let stamp = (tally.stamp().filter(|_| !is_unix))
            .filter(|stamp| is_named || (hint == Hint::None && stamp.is_distinctive()));
        if let Some(stamp) = stamp {
            let evidence = format!("dates written {}", stamp.written);
            let is_read = match (stamp.pattern, self.time_format) {
                (Some(pattern), Some(TimeFormat::Strftime(given))) => pattern == given,
                (Some(_), _) => false,
                // A float may be taken for seconds since 1970.
                (None, _) if tally.has(Form::WholeFloat) => tally.is_in_years(1980, 2100),
                (None, _) => tally.is_in_years(1900, 2100),
            };
            let whole = self.integer_type().unwrap_or(ValueType::Int64);
            return Some(match stamp.pattern {
                _ if stamp.is_month() => Verdict::new(whole, Meaning::Id, evidence),
                _ if is_read => time(evidence),
                Some(pattern) => unread(
                    evidence,
                    format!(
                        "stays a number, though {first}, which looks like {}; to have times, pass \
                         --time-format '{pattern}', here and to `import`",
                        stamp.written
                    ),
                ),
                None => Verdict::new(whole, Meaning::Unclear, evidence),
            });
        }
        if is_named && tally.is_in_years(1980, 2100) {
            return Some(time(
                "numbers that are times from 1980 on; named like a time".into(),
            ));
        }
        if hint == Hint::None && tally.is_in_years(1995, 2038) && !tally.has(Form::Fraction) {
            let note = format!(
                "could hold Unix times, ids or quantities: {first}; if they are times, declare it \
                 a timestamp"
            );
            return Some(unread("Unix times, ids or quantities".into(), note));
        }
        let (least, most) = tally.numbers?;
        let is_dated_name = hint == Hint::Date || (hint == Hint::Time && least > LONGEST_DURATION);
        let remedy = match hint {
            Hint::Date if 20_000.0 <= least && most < 80_000.0 => {
                "if that is a spreadsheet's date, pass --time-format spreadsheet"
            }
            _ if is_dated_name && tally.has_bare => {
                "if that is a time, describe it with --time-format"
            }
            _ => return None,
        };
        let note = format!("stays a number, though {first}; {remedy}, here and to `import`");
        Some(unread(format!("named like a time, but {first}"), note))
    }

    fn as_ids(&self) -> Option<Verdict> {
        let (tally, hint) = (self.tally, self.hint);
        if let Some(cell) = tally.example(Form::Fraction) {
            let verdict = Verdict::new(self.number_type(), Meaning::Unclear, self.range());
            return (hint == Hint::Id).then(|| {
                verdict.noting(format!(
                    "is named like an id, but {cell}; if those are ids, export them as text"
                ))
            });
        }
        let are_integers = tally.count(&NUMBERS) == tally.count(&[Form::Integer]);
        let are_long = !tally.has(Form::Rounded)
            && tally
                .wholes
                .is_some_and(|(least, _)| least >= LEAST_LONG_ID);
        let ty = self.integer_type().unwrap_or(ValueType::Int64);
        let is_quoted = are_integers && !tally.has_bare;
        let reason = match hint {
            Hint::Id | Hint::Category => self.named(),
            Hint::Calendar if are_integers => self.named(),
            Hint::Text if are_integers => "; named like text",
            Hint::Date if is_quoted => "; not dates",
            Hint::None | Hint::Time if ty == ValueType::UInt64 => "; unsigned 64 bits",
            Hint::None if self.are_items && are_integers => "",
            Hint::None if are_long => "; too large for counts",
            Hint::None if is_quoted && self.quotes_tell => "; other columns' have no quotes",
            _ => return None,
        };
        if let Some(cell) = tally.example(Form::Rounded) {
            let evidence = format!("floats that have lost digits{reason}");
            return Some(Verdict::new(ty, Meaning::Id, evidence).noting(format!(
                "holds ids that a float has rounded: {cell}. `import` rejects such a row, since \
                 different ids have become one; export the column as integers or text"
            )));
        }
        // An id that its writer made a string stays one: a later one may well have a letter.
        let ty = if is_quoted { ValueType::String } else { ty };
        let verdict = Verdict::new(ty, Meaning::Id, format!("{}{reason}", self.range()));
        Some(match tally.first(|form| NUMBERS.contains(&form)) {
            Some(cell) if hint == Hint::None && are_long && !self.are_items => {
                verdict.noting(format!(
                    "is taken for ids only because its numbers are large: {cell}; if they are \
                 quantities, declare it float64 and make it a dense feature"
                ))
            }
            Some(cell) if hint == Hint::None && is_quoted && !self.are_items && !are_long => {
                verdict.noting(format!(
                    "is a string because {cell} in quotes; declare it int64 if those are quantities"
                ))
            }
            _ => verdict,
        })
    }

    fn as_quantities(&self) -> Verdict {
        let ty = self.number_type();
        let is_float = matches!(ty, ValueType::Float32 | ValueType::Float64);
        let (meaning, reason) = match (self.hint, self.tally.wholes) {
            (Hint::Label, _) => (Meaning::Label, self.named()),
            (Hint::RowNumber, _) => (Meaning::Unclear, "; an index of rows"),
            (_, Some((least, most))) if !is_float && least >= 0 && (least, most) != (0, 1) => {
                (Meaning::Count, "")
            }
            _ => (Meaning::Measure, ""),
        };
        let verdict = Verdict::new(ty, meaning, format!("{}{reason}", self.range()));
        let may_be_ids = self.hint == Hint::None && !self.tally.has(Form::Fraction);
        match self.tally.example(Form::Rounded).filter(|_| may_be_ids) {
            Some(cell) => verdict.noting(format!(
                "is taken for quantities, but {cell}; if those are ids, a float has rounded them, \
                 so export the column as integers or text"
            )),
            None => verdict,
        }
    }

    /// A float wherever one is written, since a later value may have a fraction.
    fn number_type(&self) -> ValueType {
        let are_integers = self.tally.count(&NUMBERS) == self.tally.count(&[Form::Integer]);
        match self.declared {
            Some(float @ (ValueType::Float32 | ValueType::Float64)) => float,
            _ => (self.integer_type().filter(|_| are_integers)).unwrap_or(ValueType::Float64),
        }
    }

    /// `None` if no type holds all the whole numbers.
    fn integer_type(&self) -> Option<ValueType> {
        let (least, most) = self.tally.wholes.unwrap_or_default();
        let holds = |ty: &ValueType| match ty {
            ValueType::Int32 => i32::try_from(least).and(i32::try_from(most)).is_ok(),
            ValueType::Int64 => i64::try_from(least).and(i64::try_from(most)).is_ok(),
            ValueType::UInt64 => u64::try_from(least).and(u64::try_from(most)).is_ok(),
            _ => false,
        };
        let mut candidates =
            (self.declared.into_iter()).chain([ValueType::Int64, ValueType::UInt64]);
        candidates.find(holds)
    }

    fn range(&self) -> String {
        let tally = self.tally;
        let are_whole = tally.count(&[Form::Fraction, Form::Rounded, Form::Ambiguous]) == 0;
        let is_quoted = !tally.has_bare && !self.has_typed_header;
        let quoted = if is_quoted { ", in quotes" } else { "" };
        let short = |number: f64| format!("{:?}", number as f32);
        match (tally.wholes.filter(|_| are_whole), tally.numbers) {
            (Some((least, most)), _) if most < i128::MAX => match tally.has(Form::WholeFloat) {
                true => format!("whole numbers from {least} to {most}, written as floats{quoted}"),
                false => format!("integers from {least} to {most}{quoted}"),
            },
            (_, Some((least, most))) if !tally.has(Form::Ambiguous) => {
                format!("numbers from {} to {}{quoted}", short(least), short(most))
            }
            _ => format!("numbers{quoted}"),
        }
    }
}
