//! Reads numbers. Integers never pass through a float, so all 64 bits of an id survive.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{EXACT_FLOAT64, Misfit};
use crate::DecimalMark;

/// What is known of an input's decimal mark. It decides what `1.234` and `1,234` mean.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Decimals {
    Marked(DecimalMark),
    /// A point is a decimal point; `1,234` is ambiguous.
    #[default]
    Unknown,
    /// Both are ambiguous, as in a file with semicolons that gives no other sign.
    Doubtful,
}

impl Decimals {
    #[inline]
    pub(crate) fn point_is_decimal(self) -> bool {
        matches!(self, Self::Unknown | Self::Marked(DecimalMark::Point))
    }
}

/// Up to 18 digits after an optional minus: nearly every integer, and none that overflows.
#[inline]
pub(crate) fn plain_integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        [b'-', digits @ ..] => (-1, digits),
        _ => (1, text),
    };
    if digits.is_empty() || digits.len() > 18 {
        return None;
    }
    let mut value = 0;
    for byte in digits {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        value = value * 10 + i64::from(digit);
    }
    Some(sign * value)
}

/// A decimal number, exactly: `digits` × 10^`exponent`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Exact {
    pub(crate) digits: i128,
    pub(crate) exponent: i32,
}

impl Exact {
    pub(crate) fn parse(text: &str) -> Result<Self, Misfit> {
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()),
            None => (text, Some(0)),
        };
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let is_number = are_digits(whole) && are_digits(fraction) && !matches!(unsigned, "" | ".");
        let Some(exponent) = exponent.filter(|_| is_number) else {
            return Err(Misfit::NotANumber);
        };
        // Zeros this far out add nothing, and could overflow.
        let fraction = &fraction[..fraction
            .trim_end_matches('0')
            .len()
            .max(fraction.len().min(18))];
        let digits = whole
            .bytes()
            .chain(fraction.bytes())
            .try_fold(0i128, |value, digit| {
                value.checked_mul(10)?.checked_add(i128::from(digit - b'0'))
            });
        let digits = digits.ok_or(Misfit::OutOfRange)?;
        Ok(Self {
            digits: if mantissa.starts_with('-') {
                -digits
            } else {
                digits
            },
            exponent: i32::from(exponent) - fraction.len() as i32,
        })
    }

    /// The value times `factor`, rounded down, and whether that is all of it.
    pub(crate) fn times(self, factor: i128) -> Result<(i128, bool), Misfit> {
        let value = self.digits.checked_mul(factor).ok_or(Misfit::OutOfRange)?;
        let power = 10i128.checked_pow(self.exponent.unsigned_abs());
        match power {
            _ if value == 0 => Ok((0, true)),
            Some(power) if self.exponent < 0 => Ok((value.div_euclid(power), value % power == 0)),
            None if self.exponent < 0 => Ok((value.signum().min(0), false)),
            _ => {
                let value = power.and_then(|power| value.checked_mul(power));
                Ok((value.ok_or(Misfit::OutOfRange)?, true))
            }
        }
    }
}

/// An integer, which may be written `260.0` or `2.6e2`.
pub(crate) fn integer(text: &str) -> Result<i128, Misfit> {
    let exact = Exact::parse(text)?;
    match exact.times(1)? {
        (_, false) => Err(Misfit::NotWhole),
        (value, _) if value.unsigned_abs() > u128::from(u64::MAX) => Err(Misfit::OutOfRange),
        (value, _) if is_rounded(text, exact, value.unsigned_abs()) => Err(Misfit::LostDigits),
        (value, _) => Ok(value),
    }
}

/// Whether `text`, which stands for the whole number `size`, shows that its last digits are gone.
fn is_rounded(text: &str, exact: Exact, size: u128) -> bool {
    let is_past_floats = size >= EXACT_FLOAT64 as u128;
    let Some((mantissa, exponent)) = text.split_once(['e', 'E']) else {
        // Python writes a float this way up to 10^16. An odd number never was one.
        let is_python_float =
            text.ends_with(".0") && size < 10_u128.pow(16) && size.is_multiple_of(2);
        return is_past_floats && is_python_float;
    };
    // C and spreadsheets write `e+`, and keep six digits or so. Spreadsheets turn to `E+` at 10^11.
    let digits = mantissa
        .trim_end_matches('0')
        .bytes()
        .filter(u8::is_ascii_digit)
        .count();
    let is_from_spreadsheet = text.contains('E') && size >= 10_u128.pow(11);
    is_past_floats
        || (exponent.starts_with('+') && exact.exponent > 0 && (digits >= 6 || is_from_spreadsheet))
}

/// Whether `text` starts as a program writes a float: `123.0`, or NumPy's `123.`. `007.0` and
/// `623049e6` do not.
pub(crate) fn looks_like_float(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let whole = digits
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    matches!(digits[whole..], [b'.'] | [b'.', b'0'..=b'9' | b'e', ..])
        && (whole == 1 || (whole > 1 && digits[0] != b'0'))
}

pub(crate) fn integer_from_float(value: f64) -> Result<i128, Misfit> {
    if value.abs() > u64::MAX as f64 {
        Err(Misfit::OutOfRange)
    } else if value.abs() >= EXACT_FLOAT64 {
        Err(Misfit::LostDigits)
    } else if value.fract() != 0.0 {
        Err(Misfit::NotWhole)
    } else {
        Ok(value as i128)
    }
}

/// The nearest float. Only text that spells out infinity becomes infinite.
#[inline]
pub(crate) fn float<F>(text: &[u8]) -> Result<F, Misfit>
where
    F: fast_float2::FastFloat + Into<f64>,
{
    let value: F = fast_float2::parse(text).map_err(|_| Misfit::NotANumber)?;
    if value.into().is_infinite() && text.iter().any(u8::is_ascii_digit) {
        return Err(Misfit::OutOfRange);
    }
    Ok(value)
}

/// Rewrites a number as a program would write it: no grouping, and a decimal point.
pub(crate) fn canonical(text: &str, decimals: Decimals) -> Result<Cow<'_, str>, Misfit> {
    let is_plain = text.is_ascii() && !text.contains([',', ' ', '\'']);
    if is_plain && decimals.point_is_decimal() && text.matches('.').count() < 2 {
        return Ok(Cow::Borrowed(text));
    }
    let written = Written::split(text);
    let mark = match (written.mark(), decimals) {
        (Shown::Mark(shown), Decimals::Marked(mark)) if shown != mark => {
            return Err(Misfit::AmbiguousMark);
        }
        (Shown::Mark(mark), _) | (Shown::Either, Decimals::Marked(mark)) => mark,
        (Shown::Either, _) => return Err(Misfit::AmbiguousMark),
        (Shown::Neither, _) => DecimalMark::Point,
    };
    written
        .rewrite(mark)
        .map(Cow::Owned)
        .ok_or(Misfit::NotANumber)
}

/// The decimal mark that `text` proves its file to use, if any.
pub(crate) fn mark_shown(text: &str) -> Option<DecimalMark> {
    let written = Written::split(text);
    let Shown::Mark(mark) = written.mark() else {
        return None;
    };
    Exact::parse(&written.rewrite(mark)?)
        .is_ok()
        .then_some(mark)
}

/// What a number's own text says about the decimal mark.
enum Shown {
    Mark(DecimalMark),
    /// One mark, where a thousands separator could stand too.
    Either,
    Neither,
}

struct Written<'a> {
    sign: &'static str,
    body: &'a str,
}

impl<'a> Written<'a> {
    fn split(text: &'a str) -> Self {
        match text.strip_prefix(['-', '\u{2212}']) {
            Some(body) => Self { sign: "-", body },
            None => Self {
                sign: "",
                body: text.strip_prefix('+').unwrap_or(text),
            },
        }
    }

    fn mark(&self) -> Shown {
        let Some(last) = self.body.rfind(['.', ',']) else {
            return Shown::Neither;
        };
        let (before, after) = (&self.body[..last], &self.body[last + 1..]);
        let (symbol, mark, other) = match self.body.as_bytes()[last] {
            b'.' => ('.', DecimalMark::Point, DecimalMark::Comma),
            _ => (',', DecimalMark::Comma, DecimalMark::Point),
        };
        if before.contains(symbol) {
            Shown::Mark(other)
        } else if is_first_group(before) && is_group(after) {
            Shown::Either
        } else {
            Shown::Mark(mark)
        }
    }

    /// `None` if the groups of thousands are not three digits each.
    fn rewrite(&self, mark: DecimalMark) -> Option<String> {
        let (decimal, grouping) = match mark {
            DecimalMark::Point => ('.', ','),
            DecimalMark::Comma => (',', '.'),
        };
        let (whole, fraction) = match self.body.split_once(decimal) {
            Some((whole, fraction)) => (whole, format!(".{fraction}")),
            None => (self.body, String::new()),
        };
        let groups: Vec<_> = whole
            .split([grouping, ' ', '\u{a0}', '\u{202f}', '\''])
            .collect();
        let is_grouped = || is_first_group(groups[0]) && groups[1..].iter().all(|g| is_group(g));
        (groups.len() == 1 || is_grouped())
            .then(|| format!("{}{}{fraction}", self.sign, groups.concat()))
    }
}

pub(crate) fn are_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_first_group(text: &str) -> bool {
    (1..=3).contains(&text.len()) && are_digits(text) && !text.starts_with('0')
}

fn is_group(text: &str) -> bool {
    text.len() == 3 && are_digits(text)
}
