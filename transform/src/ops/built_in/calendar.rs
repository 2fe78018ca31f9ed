//! The hour and weekday of a time, in a named zone, and its seconds since 1970.
//!
//! Zone rules come from the copy of the IANA database that is compiled in, never from the machine,
//! so that all workers of one release agree.

use jiff::Timestamp;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use serde::{Deserialize, Serialize};

use super::checks::require_times;
use crate::ops::fast_path::{Binding, FastPath, Kernel};
use crate::series::{Series, Values};
use crate::types::Type;

const SECONDS_PER_DAY: i64 = 86_400;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Hour {
    zone: Option<String>,
}

impl FastPath for Hour {
    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        bind_field(Field::Hour, self.zone.as_deref(), input)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Weekday {
    zone: Option<String>,
}

impl FastPath for Weekday {
    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        bind_field(Field::Weekday, self.zone.as_deref(), input)
    }
}

/// Whole seconds since 1970, which is how sequence models take a history's times.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Epoch {}

impl FastPath for Epoch {
    fn bind(&self, input: Type, _: &[Type]) -> Result<Binding, String> {
        require_times(input)?;
        let seconds = |micros: &i64| micros.div_euclid(1_000_000);
        let apply = move |series: Series| {
            series.map_values(|values| Values::Int(values.ids().iter().map(seconds).collect()))
        };
        Ok(Kernel::on_series(apply).giving(input.ids(None)))
    }
}

fn bind_field(field: Field, zone: Option<&str>, input: Type) -> Result<Binding, String> {
    require_times(input)?;
    let calendar = Calendar::new(field, zone)?;
    Ok(Kernel::on_series(move |series| calendar.apply(series))
        .giving(input.ids(Some(field.count()))))
}

#[derive(Clone, Copy, Debug)]
enum Field {
    Hour,
    /// Monday is 0.
    Weekday,
}

impl Field {
    fn count(self) -> u64 {
        match self {
            Self::Hour => 24,
            Self::Weekday => 7,
        }
    }

    fn of(self, local_seconds: i64) -> u32 {
        const EPOCH_WEEKDAY: i64 = 3;
        (match self {
            Self::Hour => local_seconds.rem_euclid(SECONDS_PER_DAY) / 3600,
            Self::Weekday => {
                (local_seconds.div_euclid(SECONDS_PER_DAY) + EPOCH_WEEKDAY).rem_euclid(7)
            }
        }) as u32
    }
}

#[derive(Clone, Debug)]
struct Calendar {
    field: Field,
    zone: TimeZone,
}

impl Calendar {
    fn new(field: Field, zone: Option<&str>) -> Result<Self, String> {
        let zones = TimeZoneDatabase::bundled();
        let name = zone.unwrap_or("UTC");
        let zone = zones.get(name).map_err(|_| {
            let known: Vec<String> = zones.available().map(|name| name.to_string()).collect();
            crate::error::unknown_name(
                "time zone",
                name,
                &known.iter().map(String::as_str).collect::<Vec<_>>(),
            )
        })?;
        Ok(Self { field, zone })
    }

    fn apply(&self, series: Series) -> Series {
        // Neighbouring rows mostly fall in the same second.
        let mut latest = (i64::MIN, 0);
        let field = |micros: &i64| {
            let second = micros.div_euclid(1_000_000);
            if latest.0 != second {
                let nearest = if second < 0 {
                    Timestamp::MIN
                } else {
                    Timestamp::MAX
                };
                let offset = self
                    .zone
                    .to_offset(Timestamp::from_second(second).unwrap_or(nearest));
                latest = (second, self.field.of(second + i64::from(offset.seconds())));
            }
            latest.1
        };
        series.map_values(|values| Values::Narrow(values.ids().iter().map(field).collect()))
    }
}
