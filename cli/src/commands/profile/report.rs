//! A finished profile, and the words and figures that its table and its page share.

use headrace_master::words::counted;
use headrace_table::Timestamp;
use headrace_transform::profile::{FeatureProfile, Period, Quantiles, Section, Summary};
use indicatif::HumanCount;
use serde::Serialize;

use crate::commands::text_table::percent;

/// The titles of [`figures`].
pub const FIGURES: [&str; 11] = [
    "Drift",
    "Null",
    "Mean",
    "p1",
    "p50",
    "p99",
    "Distinct ids",
    "Length p50",
    "Length p99",
    "OOV",
    "Collisions",
];

#[derive(Serialize)]
pub struct Report {
    pub job: String,
    pub table: String,
    /// Positions. `rows` are those between them that the job keeps.
    pub start: u64,
    pub end: u64,
    pub rows: u64,
    pub against: Option<String>,
    pub by: Option<Period>,
    pub time_column: Option<String>,
    pub passes: u32,
    /// Never empty.
    pub features: Vec<FeatureProfile>,
}

impl Report {
    /// What was read, and what the drift scores compare.
    pub fn introduction(&self) -> Vec<String> {
        let (rows, start, end) = (counted(self.rows, "rows"), self.start, self.end);
        let compared = match &self.against {
            Some(mark) => {
                let rows = counted(self.features[0].before.rows, "rows");
                format!("them with the {rows} of the mark {mark:?}")
            }
            None => "the later half with the earlier".into(),
        };
        let mut lines = vec![
            format!("{rows}, from position {start} to {end}."),
            format!("Drift compares {compared}: 0 is no change, and 1 is nothing in common."),
        ];
        if let (Some(period), Some(column)) = (self.by, &self.time_column) {
            let other = self
                .against
                .as_ref()
                .map_or("the one before", |_| "the mark");
            let period = period.name();
            lines.push(format!(
                "Each {period} of {column}, in UTC, is compared with {other}."
            ));
        }
        lines
    }

    /// The names of the rows that a feature's `before` and `after` describe.
    pub fn sides(&self) -> [&'static str; 2] {
        match self.against {
            Some(_) => ["The mark", "These rows"],
            None => ["Earlier half", "Later half"],
        }
    }

    pub fn period_name(&self, start: Option<Timestamp>) -> String {
        let Some(start) = start.map(|start| start.to_string()) else {
            return "no time".into();
        };
        let (date, time) = start.split_once('T').unwrap_or((&start, ""));
        match self.by {
            Some(Period::Hour) => format!("{date} {time:.5}"),
            Some(Period::Month) => date.strip_suffix("-01").unwrap_or(date).into(),
            _ => date.into(),
        }
    }
}

pub fn section_name(section: Section) -> &'static str {
    match section {
        Section::Labels => "label",
        Section::Dense => "dense",
        Section::Sparse => "sparse",
    }
}

/// One that does not apply is empty.
pub fn figures(summary: &Summary) -> [String; FIGURES.len()] {
    let of = |quantiles: Option<Quantiles>, pick: fn(Quantiles) -> f64| {
        quantiles.map(pick).map(number).unwrap_or_default()
    };
    let (values, lengths) = (summary.quantiles, summary.list_lengths);
    [
        summary.drift.map(|d| format!("{d:.2}")).unwrap_or_default(),
        percent(summary.null_share),
        of(values, |q| q.mean),
        of(values, |q| q.p1.into()),
        of(values, |q| q.p50.into()),
        of(values, |q| q.p99.into()),
        (summary.distinct_ids.map(|ids| HumanCount(ids).to_string())).unwrap_or_default(),
        of(lengths, |q| q.p50.into()),
        of(lengths, |q| q.p99.into()),
        percent(summary.oov_rate),
        percent(summary.collision_rate),
    ]
}

/// To about four significant figures.
pub fn number(value: f64) -> String {
    let scientific = format!("{value:.3e}");
    match value.abs() {
        0.0 => "0".into(),
        1e3..1e7 => format!("{value:.0}"),
        1e-3..1e3 => scientific.parse().unwrap_or(value).to_string(),
        _ => scientific,
    }
}
