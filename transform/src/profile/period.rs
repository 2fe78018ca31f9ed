//! The periods that a profile can be divided into.

use std::ops::Range;
use std::str::FromStr;

use jiff::tz::Offset;
use serde::Serialize;

const HOUR: i64 = 3_600_000_000;
const DAY: i64 = 24 * HOUR;

/// In UTC. A week begins on Monday.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    Hour,
    Day,
    Week,
    Month,
}

impl Period {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
        }
    }

    /// The period that holds `time`, in microseconds since 1970. `None` for a time that no calendar has.
    pub(super) fn around(self, time: i64) -> Option<Range<i64>> {
        let date = Offset::UTC
            .to_datetime(jiff::Timestamp::from_microsecond(time).ok()?)
            .date();
        let days_before = |days: i8| time - time.rem_euclid(DAY) - i64::from(days) * DAY;
        let (start, length) = match self {
            Self::Hour => (time - time.rem_euclid(HOUR), HOUR),
            Self::Day => (days_before(0), DAY),
            Self::Week => (days_before(date.weekday().to_monday_zero_offset()), 7 * DAY),
            Self::Month => (
                days_before(date.day() - 1),
                i64::from(date.days_in_month()) * DAY,
            ),
        };
        Some(start..start + length)
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let all = [Self::Hour, Self::Day, Self::Week, Self::Month];
        let found = all.into_iter().find(|period| period.name() == text);
        found.ok_or_else(|| "use hour, day, week or month".into())
    }
}
