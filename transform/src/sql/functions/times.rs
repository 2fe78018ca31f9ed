//! Times, in UTC. One outside the years -9999 to 9999 has no calendar, and gives null.

use jiff::civil::{Date, DateTime};
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::{Offset, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp};

use super::{Call, Function};
use crate::sql::cast::rescale;
use crate::sql::expr::{Atom, Expr, Operation};
use crate::sql::literal::{EPOCH, MICROS_PER_DAY, micros_in_utc, unit};
use crate::sql::types::SqlType::{self, Float64, Int64, Interval, Text, Time};
use crate::sql::types::{Arithmetic, Fault};
use crate::sql::typing::Built;
use crate::sql::vector::Value;

const DAY: i128 = MICROS_PER_DAY as i128;
/// Monday, 3 January 2000, from which DuckDB counts weeks and buckets.
const ORIGIN: i128 = 10_959 * DAY;

pub(super) const FUNCTIONS: &[Function] = &[
    ("year", |call| field(call, |time| time.year().into())),
    ("quarter", |call| {
        field(call, |time| (i64::from(time.month()) + 2) / 3)
    }),
    ("month", |call| field(call, |time| time.month().into())),
    ("week weekofyear", |call| {
        field(call, |time| time.iso_week_date().week().into())
    }),
    ("isoyear", |call| {
        field(call, |time| time.iso_week_date().year().into())
    }),
    ("day dayofmonth", |call| {
        field(call, |time| time.day().into())
    }),
    ("dayofyear", |call| {
        field(call, |time| time.day_of_year().into())
    }),
    ("dayofweek weekday", |call| {
        field(call, |time| time.weekday().to_sunday_zero_offset().into())
    }),
    ("isodow", |call| {
        field(call, |time| time.weekday().to_monday_one_offset().into())
    }),
    ("hour", |call| field(call, |time| time.hour().into())),
    ("minute", |call| field(call, |time| time.minute().into())),
    ("second", |call| field(call, |time| time.second().into())),
    ("millisecond", |call| {
        field(call, |time| micros_of_minute(time) / 1000)
    }),
    ("microsecond", |call| field(call, micros_of_minute)),
    ("date_part datepart extract", date_part),
    ("dayname", |call| {
        format(call.taking(1, &[Time])?, "%A".into())
    }),
    ("monthname", |call| {
        format(call.taking(1, &[Time])?, "%B".into())
    }),
    ("strftime", |call| {
        let call = call.taking(2, &[Time, Text])?;
        let pattern = pattern(&call, false)?;
        format(call.keeping(0), pattern)
    }),
    ("strptime", |call| parse(call, false)),
    ("try_strptime", |call| parse(call, true)),
    ("date_trunc datetrunc", date_trunc),
    ("date_diff datediff", date_diff),
    ("time_bucket", |call| {
        call.taking(2, &[Interval, Time])?.giving(Time, |row| {
            Ok((row.exact(0) > 0)
                .then(|| bucket(row.exact(1), row.exact(0)))
                .into())
        })
    }),
    ("timezone", in_zone),
    ("epoch", |call| {
        micros(call)?.arithmetic(Arithmetic::Divide, Expr::float(1e6))
    }),
    ("epoch_us", micros),
    ("epoch_ms", |call| match call.ty(0).is_integer() {
        true => call
            .taking(1, &[Int64])?
            .giving(Time, |row| Ok((row.exact(0) * 1000).into())),
        false => Call::of("epoch_ms", micros(call)?)
            .giving(Int64, |row| Ok(rescale(row.exact(0), 3, 0).into())),
    }),
    ("to_timestamp", |call| {
        call.taking(1, &[Float64])?
            .giving(Time, |row| match row.float(0) * 1e6 {
                micros if micros.is_finite() => Ok((micros.round_ties_even() as i128).into()),
                _ => Err(Fault::Overflow(Time)),
            })
    }),
];

pub(super) fn civil(micros: i128) -> Option<DateTime> {
    EPOCH
        .checked_add(SignedDuration::from_micros(micros.try_into().ok()?))
        .ok()
}

fn micros_of_minute(time: DateTime) -> i64 {
    i64::from(time.second()) * 1_000_000 + i64::from(time.subsec_nanosecond() / 1000)
}

/// Months since the year 0.
fn months(micros: i128) -> Option<i64> {
    civil(micros).map(|time| i64::from(time.year()) * 12 + i64::from(time.month()) - 1)
}

fn bucket(micros: i128, width: i128) -> i128 {
    micros - (micros - ORIGIN).rem_euclid(width)
}

fn field(call: Call, of: fn(DateTime) -> i64) -> Built {
    call.taking(1, &[Time])?
        .giving(Int64, move |row| Ok(civil(row.exact(0)).map(of).into()))
}

fn micros(call: Call) -> Built {
    let ty = if call.ty(0) == Interval {
        Interval
    } else {
        Time
    };
    let [time] = call.taking(1, &[ty])?.into_array();
    Ok(Expr { ty: Int64, ..time })
}

fn date_part(call: Call) -> Built {
    const PARTS: &str = "year quarter month week isoyear day dayofmonth dayofyear dayofweek \
        weekday isodow hour minute second millisecond microsecond epoch";
    let call = call.counted(2, 2)?;
    let part = call
        .quoted(0, "a part such as 'hour'")?
        .to_ascii_lowercase();
    let parts = Vec::from_iter(PARTS.split(' '));
    match part.strip_suffix('s').unwrap_or(&part) {
        "dow" => call.keeping(1).passed_to("dayofweek"),
        "doy" => call.keeping(1).passed_to("dayofyear"),
        known if parts.contains(&known) => call.keeping(1).passed_to(known),
        _ => Err(crate::error::unknown_name("part", &part, &parts)),
    }
}

#[derive(Clone, Copy)]
enum Period {
    Micros(i128),
    Months(i64),
}

fn period(call: &Call) -> Result<Period, String> {
    let name = call.quoted(0, "a unit such as 'day'")?.to_ascii_lowercase();
    Ok(match (name.trim_end_matches('s'), unit(&name)) {
        (_, Some(micros)) => Period::Micros(micros.into()),
        ("month", _) => Period::Months(1),
        ("quarter", _) => Period::Months(3),
        ("year", _) => Period::Months(12),
        _ => {
            return Err(format!(
                "'{name}' is not a unit from 'microsecond' to 'year'"
            ));
        }
    })
}

fn date_trunc(call: Call) -> Built {
    let call = call.taking(2, &[Text, Time])?;
    let period = period(&call)?;
    let start = move |micros, count: i64| {
        let first = months(micros)?.div_euclid(count) * count;
        let date = Date::new(
            first.div_euclid(12) as i16,
            first.rem_euclid(12) as i8 + 1,
            1,
        );
        Some(micros_in_utc(date.ok()?.into()))
    };
    call.keeping(1).giving(Time, move |row| {
        Ok(match period {
            Period::Micros(width) => bucket(row.exact(0), width).into(),
            Period::Months(count) => start(row.exact(0), count).into(),
        })
    })
}

/// How many boundaries of the unit lie between two times. Weeks are whole ones, as in DuckDB.
fn date_diff(call: Call) -> Built {
    let call = call.taking(3, &[Text, Time, Time])?;
    let period = period(&call)?;
    call.giving(Int64, move |row| {
        let (from, to) = (row.exact(1), row.exact(2));
        Ok(match period {
            Period::Micros(width) => {
                let step = width.min(DAY);
                ((to.div_euclid(step) - from.div_euclid(step)) / (width / step)).into()
            }
            Period::Months(count) => (months(to).zip(months(from)))
                .map(|(to, from)| to.div_euclid(count) - from.div_euclid(count))
                .into(),
        })
    })
}

/// What the zone's clocks show, as if that were UTC. The zones are those compiled in.
fn in_zone(call: Call) -> Built {
    let call = call.taking(2, &[Text, Time])?;
    // DuckDB shifts a time that has no zone the other way, and which times have one is not known here.
    let Expr {
        atom, operations, ..
    } = &call.arguments[1];
    let is_moved = |operation: &Operation| matches!(operation, Operation::Arithmetic(..));
    if !matches!(atom, Atom::Input(_, Time)) || !operations.iter().all(is_moved) {
        return Err(
            "only a column or a named feature, with or without an interval, can be moved to a zone"
                .into(),
        );
    }
    let name = call.quoted(0, "a zone such as 'Europe/Berlin'")?;
    let zone = (TimeZoneDatabase::bundled().get(&name))
        .map_err(|_| format!("'{name}' is not a time zone; write one as 'Europe/Berlin'"))?;
    call.keeping(1).giving(Time, move |row| {
        let instant = Timestamp::from_microsecond(row.exact(0) as i64).ok();
        let offset = instant.map(|time| zone.to_offset(time).seconds());
        Ok(offset
            .map(|seconds| row.exact(0) + i128::from(seconds) * 1_000_000)
            .into())
    })
}

/// Only the directives that mean the same here as in DuckDB, or can be made to.
fn pattern(call: &Call, parses: bool) -> Result<String, String> {
    let written = call.quoted(1, "its format")?;
    let (mut pattern, mut characters) = (String::new(), written.chars().peekable());
    while let Some(character) = characters.next() {
        pattern.push(character);
        if character == '%' {
            pattern.extend(characters.next_if_eq(&'-'));
            match characters.next() {
                Some('f' | 'g') if parses => pattern.push('f'),
                Some('z') if parses => pattern.push('z'),
                Some('f') => pattern.push_str("6f"),
                Some('g') => pattern.push_str("3f"),
                Some(letter) if "%aAbBdHIjmMpSTyY".contains(letter) => pattern.push(letter),
                Some(of_weeks) if !parses && "GuUVwW".contains(of_weeks) => pattern.push(of_weeks),
                other => {
                    let letter = String::from_iter(other);
                    return Err(format!("`{}` does not know `%{letter}`", call.name));
                }
            }
        }
    }
    Ok(pattern)
}

fn format(call: Call, pattern: String) -> Built {
    call.giving(Text, move |row| {
        Ok(civil(row.exact(0))
            .and_then(|time| strtime::format(&pattern, time).ok())
            .into())
    })
}

fn parse(call: Call, tries: bool) -> Built {
    let call = call.taking(2, &[Text, Text])?;
    let pattern = pattern(&call, true)?;
    // An offset may be +0100, or else +01 or +01:00.
    let patterns = [pattern.replace("%z", "%:::z"), pattern];
    let parse = move |text: &str| {
        let read = |pattern| BrokenDownTime::parse(pattern, text.trim()).ok();
        let mut parts = patterns.iter().find_map(read)?;
        parts.set_year(parts.year().or(Some(1900))).ok()?;
        if parts.day_of_year().is_none() {
            parts.set_month(parts.month().or(Some(1))).ok()?;
            parts.set_day(parts.day().or(Some(1))).ok()?;
        }
        // DuckDB reads a weekday's name, but does not hold the date to it.
        parts.set_weekday(None);
        let [hour, minute, second] =
            [parts.hour(), parts.minute(), parts.second()].map(|part| part.unwrap_or(0));
        let time = (parts.to_date().ok()?).at(
            hour,
            minute,
            second,
            parts.subsec_nanosecond().unwrap_or(0),
        );
        let offset = parts.offset().unwrap_or(Offset::UTC).seconds();
        Some(micros_in_utc(time) - i64::from(offset) * 1_000_000)
    };
    call.keeping(0)
        .giving(Time, move |row| match parse(row.text(0)) {
            None if !tries => Err(Fault::Unreadable(SqlType::Time, "try_strptime")),
            time => Ok(Value::from(time)),
        })
}
