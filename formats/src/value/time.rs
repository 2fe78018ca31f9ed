//! Reads times as microseconds since 1970. A time with no zone is UTC, whatever the machine's
//! zone, and digits finer than a microsecond are dropped.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use serde::{Deserialize, Serialize};

use super::number::{Exact, are_digits};
use super::{Misfit, Spelling};
use crate::TimeFormat;

const NANOS_PER_DAY: i128 = 86_400_000_000_000;
const SPREADSHEET_DAYS_BEFORE_1970: i128 = 25_569;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// Reads trimmed text. A format that is given comes first; after it only unambiguous spellings
/// are tried, since a file's other time columns may be written another way.
pub(crate) fn parse(text: &str, spelling: &Spelling) -> Result<i64, Misfit> {
    let pattern = match &spelling.time_format {
        Some(TimeFormat::Strftime(pattern)) => Some(pattern),
        _ => None,
    };
    if let Some(time) = pattern.and_then(|pattern| with_pattern(text, pattern)) {
        return Ok(time);
    }
    let is_dashed = text.as_bytes().get(4) == Some(&b'-');
    if !is_dashed && let Ok(number) = Exact::parse(text) {
        return match pattern {
            // Under '%y%m%d', 241301 is a bad date and not a moment early in 1970.
            Some(pattern) if pattern.chars().all(|c| c == '%' || c.is_ascii_alphabetic()) => {
                Err(Misfit::NotInTimeFormat)
            }
            _ => from_number(number, spelling),
        };
    }
    match (iso(text), pattern) {
        (Some(time), _) => Ok(time),
        (None, Some(_)) => Err(Misfit::NotInTimeFormat),
        (None, None) => spelled_out(text, spelling.date_order),
    }
}

/// Reads a bare number: Unix time in the unit that its size suggests, or a date like 20240131.
pub(crate) fn from_number(number: Exact, spelling: &Spelling) -> Result<i64, Misfit> {
    let times = |factor| {
        number
            .times(factor)
            .map(|(value, _)| value)
            .map_err(|_| Misfit::NotATime)
    };
    let nanos = match spelling.time_format {
        Some(TimeFormat::Unix(unit)) => times(unit.into())?,
        Some(TimeFormat::Spreadsheet) => {
            // A fraction of a day is inexact, and spreadsheets keep milliseconds at most.
            let millis = times(NANOS_PER_DAY / 100_000)?
                .saturating_add(5)
                .div_euclid(10);
            millis
                .saturating_mul(1_000_000)
                .saturating_sub(SPREADSHEET_DAYS_BEFORE_1970 * NANOS_PER_DAY)
        }
        _ => {
            let whole = times(1)?;
            // pandas writes 20240131.0 once the column has a null.
            let is_whole = number.exponent <= 0 && number.times(1).is_ok_and(|(_, is_all)| is_all);
            if let Some(time) = compact(whole).filter(|_| is_whole) {
                return Ok(time);
            }
            // 10^11 is the year 5138 in seconds and 1973 in milliseconds.
            times(match whole.unsigned_abs() {
                ..100_000_000_000 => 1_000_000_000,
                100_000_000_000..100_000_000_000_000 => 1_000_000,
                100_000_000_000_000..100_000_000_000_000_000 => 1_000,
                _ => 1,
            })?
        }
    };
    const YEARS_1_TO_9999: std::ops::Range<i64> = -62_135_596_800_000_000..253_402_300_800_000_000;
    let micros = i64::try_from(nanos.div_euclid(1_000)).ok();
    micros
        .filter(|micros| YEARS_1_TO_9999.contains(micros))
        .ok_or(Misfit::NotATime)
}

/// YYYYMMDD, then perhaps hhmm or hhmmss. As Unix times they would lie in 1970, 1976 or the 2600s.
fn compact(number: i128) -> Option<i64> {
    let (date, time) = match number {
        19_000_101..=20_991_231 => (number as i64, 0),
        190_001_010_000..=209_912_312_359 => (number as i64 / 10_000, number as i64 % 10_000 * 100),
        19_000_101_000_000..=20_991_231_235_959 => {
            (number as i64 / 1_000_000, number as i64 % 1_000_000)
        }
        _ => return None,
    };
    let pair = |value: i64| (value % 100) as i8;
    let date = Date::new((date / 10_000) as i16, pair(date / 100), pair(date)).ok()?;
    let time = Time::new(pair(time / 10_000), pair(time / 100), pair(time), 0).ok()?;
    Some(micros(date.to_datetime(time), 0))
}

fn micros(local: DateTime, offset_seconds: i32) -> i64 {
    let since_1970 = local.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0));
    (since_1970.as_secs() - i64::from(offset_seconds)) * 1_000_000
        + i64::from(since_1970.subsec_nanos().div_euclid(1_000))
}

fn iso(text: &str) -> Option<i64> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = match pieces.to_numeric_offset() {
        Some(offset) => offset.seconds(),
        None if pieces.time_zone_annotation().is_some() => return None,
        None => 0,
    };
    Some(micros(
        pieces
            .date()
            .to_datetime(pieces.time().unwrap_or(Time::midnight())),
        offset,
    ))
}

fn with_pattern(text: &str, pattern: &str) -> Option<i64> {
    let parsed = BrokenDownTime::parse(pattern, text).ok()?;
    if parsed.iana_time_zone().is_some() {
        return Some(
            parsed
                .to_zoned_datetime()
                .ok()?
                .timestamp()
                .as_microsecond(),
        );
    }
    if let Some(time) = parsed.timestamp() {
        return Some(time.as_microsecond());
    }
    Some(micros(
        parsed.to_datetime().ok()?,
        parsed.offset().map_or(0, |offset| offset.seconds()),
    ))
}

/// The order that `text` proves its file to use, as 31/01/2024 does.
pub(crate) fn order_shown(text: &str) -> Option<DateOrder> {
    let reads_as = |order| spelled_out(text, Some(order)).is_ok();
    match (
        reads_as(DateOrder::DayFirst),
        reads_as(DateOrder::MonthFirst),
    ) {
        (true, false) => Some(DateOrder::DayFirst),
        (false, true) => Some(DateOrder::MonthFirst),
        _ => None,
    }
}

/// Dates as people and older programs write them, each with an optional clock time and zone:
/// 2024/01/31, 31.01.2024, 1/31/2024, 31-Jan-2024, January 31, 2024, Wed, 31 Jan 2024.
fn spelled_out(text: &str, order: Option<DateOrder>) -> Result<i64, Misfit> {
    const WEEKDAYS: [&str; 7] = [
        "monday",
        "tuesday",
        "wednesday",
        "thursday",
        "friday",
        "saturday",
        "sunday",
    ];
    let mut rest = text;
    let mut first = date_part(&mut rest);
    if position_of_name(first, &WEEKDAYS).is_some() {
        first = date_part(&mut rest);
    }
    // Dates with points have the day first everywhere.
    let order = if rest.starts_with('.') {
        Some(DateOrder::DayFirst)
    } else {
        order
    };
    let parts = [first, date_part(&mut rest), date_part(&mut rest)];
    let (time, offset) = clock(rest).ok_or(Misfit::NotATime)?;
    Ok(micros(date(parts, order)?.to_datetime(time), offset))
}

/// Takes the next run of digits or of letters.
fn date_part<'a>(rest: &mut &'a str) -> &'a str {
    let text = rest.trim_start_matches([' ', '-', '/', '.', ',']);
    let is_number = text.starts_with(|c: char| c.is_ascii_digit());
    let ends = |c: char| {
        if is_number {
            !c.is_ascii_digit()
        } else {
            !c.is_ascii_alphabetic()
        }
    };
    let part;
    (part, *rest) = text.split_at(text.find(ends).unwrap_or(text.len()));
    part
}

fn position_of_name(part: &str, names: &[&str]) -> Option<usize> {
    let abbreviates = |name: &&str| {
        name.get(..part.len())
            .is_some_and(|n| n.eq_ignore_ascii_case(part))
    };
    names
        .iter()
        .position(abbreviates)
        .filter(|_| part.len() >= 3)
}

fn date([first, second, third]: [&str; 3], order: Option<DateOrder>) -> Result<Date, Misfit> {
    const MONTHS: [&str; 12] = [
        "january",
        "february",
        "march",
        "april",
        "may",
        "june",
        "july",
        "august",
        "september",
        "october",
        "november",
        "december",
    ];
    let named = |part| position_of_name(part, &MONTHS).map(|index| index as i8 + 1);
    let build = |year: &str, month, day: &str| {
        let year = year.parse().ok().filter(|_| year.len() == 4)?;
        let month = named(month).or_else(|| month.parse().ok())?;
        Date::new(year, month, day.parse().ok()?).ok()
    };
    if first.len() == 4 && are_digits(first) {
        return build(first, second, third).ok_or(Misfit::NotATime);
    }
    let (day_first, month_first) = (build(third, second, first), build(third, first, second));
    let date = match order.filter(|_| are_digits(first) && are_digits(second)) {
        Some(DateOrder::DayFirst) => day_first,
        Some(DateOrder::MonthFirst) => month_first,
        None if day_first
            .zip(month_first)
            .is_some_and(|(one, other)| one != other) =>
        {
            return Err(Misfit::AmbiguousDate);
        }
        None => day_first.or(month_first),
    };
    date.ok_or(Misfit::NotATime)
}

/// Reads what follows a date, such as ` 9:05 PM` or `:13:55:36 -0700`: a time and an offset.
fn clock(text: &str) -> Option<(Time, i32)> {
    let text = text.trim_start_matches([' ', ',', ':', 'T']);
    if text.is_empty() {
        return Some((Time::midnight(), 0));
    }
    let end = text.find(|c: char| !c.is_ascii_digit() && c != ':' && c != '.');
    let (digits, rest) = text.split_at(end.unwrap_or(text.len()));
    let (hour, after_hour) = digits.split_once(':')?;
    let rest = rest.trim_start().to_ascii_uppercase();
    let (hour, zone) = match (hour.parse::<u8>().ok()?, rest.split_at_checked(2)) {
        (hour @ 1..=12, Some(("AM", zone))) => (hour % 12, zone),
        (hour @ 1..=12, Some(("PM", zone))) => (hour % 12 + 12, zone),
        (hour, _) => (hour, rest.as_str()),
    };
    Some((
        format!("{hour:02}:{after_hour}").parse().ok()?,
        zone_offset(zone.trim_start())?,
    ))
}

/// Names such as CST mean different things in different places, so only offsets are read.
fn zone_offset(zone: &str) -> Option<i32> {
    let zone = ["UTC", "GMT", "Z"]
        .iter()
        .find_map(|name| zone.strip_prefix(name))
        .unwrap_or(zone);
    // Go writes the zone's name after the offset.
    let offset = zone.split_once(' ').map_or(zone, |(offset, _)| offset);
    if zone.is_empty() {
        return Some(0);
    }
    let parsed = ["%z", "%:z", "%:::z"]
        .iter()
        .find_map(|form| BrokenDownTime::parse(form, offset).ok());
    Some(parsed?.offset()?.seconds())
}
