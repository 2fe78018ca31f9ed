//! A profile as tables in a terminal.

use std::io::{self, Write};

use headrace_transform::profile::{FeatureProfile, PeriodSummary};
use indicatif::HumanCount;

use super::report::{FIGURES, Report, figures, section_name};
use crate::commands::status::visible;
use crate::commands::text_table;

pub fn write(out: &mut impl Write, report: &Report) -> io::Result<()> {
    for line in report.introduction() {
        writeln!(out, "{}", visible(&line))?;
    }
    let figure_titles = FIGURES.map(|title| format!(">{}", title.to_uppercase()));
    let titles = |first: [&'static str; 2]| {
        let figures = figure_titles.iter().map(String::as_str);
        Vec::from_iter(first.into_iter().chain(figures))
    };
    let line = |feature: &FeatureProfile| {
        let names = [feature.name.clone(), section_name(feature.section).into()];
        names.into_iter().chain(figures(&feature.whole)).collect()
    };
    writeln!(out)?;
    let lines = report.features.iter().map(line);
    text_table::write(out, &titles(["FEATURE", "KIND"]), lines)?;

    let line = |PeriodSummary { start, summary }: &PeriodSummary| {
        let names = [
            report.period_name(*start),
            HumanCount(summary.rows).to_string(),
        ];
        names.into_iter().chain(figures(summary)).collect()
    };
    for feature in report.features.iter().filter(|_| report.by.is_some()) {
        let (name, section) = (visible(&feature.name), section_name(feature.section));
        writeln!(out, "\n{name} ({section})")?;
        let lines = feature.periods.iter().map(line);
        text_table::write(out, &titles(["PERIOD", ">ROWS"]), lines)?;
    }
    Ok(())
}
