//! A profile as one page. It has no script, and its policy lets it load nothing.

use std::io::{self, Write};

use headrace_transform::profile::{FeatureProfile, Quantiles, Summary};

use super::plots::{self, Point, Scale};
use super::report::{FIGURES, Report, figures, section_name};
use crate::commands::status::visible;

const STYLE: &str = include_str!("profile.css");
/// Only the features that have drifted most get plots, so that a browser can open the page.
const MOST_PLOTTED: usize = 100;

/// Gives a period's figure, and the band around it.
type Figure = fn(&Summary) -> Option<(f64, (f64, f64))>;

const TRENDS: [(&str, Scale, Figure); 8] = [
    ("Drift", Scale::Score, |s| alone(s.drift)),
    ("Median and middle half", Scale::Value, |s| {
        middle(s.quantiles)
    }),
    ("Mean", Scale::Value, |s| alone(Some(s.quantiles?.mean))),
    ("Null", Scale::Share, |s| alone(s.null_share)),
    ("Distinct ids", Scale::Count, |s| {
        alone(Some(s.distinct_ids? as f64))
    }),
    ("Median length and middle half", Scale::Count, |s| {
        middle(s.list_lengths)
    }),
    ("Out of vocabulary", Scale::Share, |s| alone(s.oov_rate)),
    ("Collisions", Scale::Share, |s| alone(s.collision_rate)),
];

fn alone(figure: Option<f64>) -> Option<(f64, (f64, f64))> {
    figure.map(|figure| (figure, (figure, figure)))
}

fn middle(quantiles: Option<Quantiles>) -> Option<(f64, (f64, f64))> {
    quantiles.map(|q| (q.p50.into(), (q.p25.into(), q.p75.into())))
}

fn escaped(text: &str) -> String {
    let text = visible(text).replace('&', "&amp;");
    text.replace('<', "&lt;").replace('>', "&gt;")
}

/// The highest score of the whole or of any period.
fn worst_drift(feature: &FeatureProfile) -> f64 {
    let periods = feature.periods.iter().map(|period| period.summary.drift);
    (periods.chain([feature.whole.drift]).flatten()).fold(0.0, f64::max)
}

pub fn write(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let (job, table) = (escaped(&report.job), escaped(&report.table));
    write!(
        out,
        "<!doctype html><html lang='en'><meta charset='utf-8'>\
         <meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src 'unsafe-inline'\">\
         <meta name='viewport' content='width=device-width, initial-scale=1'>\
         <meta name='color-scheme' content='light dark'>\
         <title>{job} · Headrace profile</title><style>{STYLE}</style>\
         <h1>The job <bdi>{job}</bdi> on <bdi>{table}</bdi></h1>"
    )?;
    for line in report.introduction() {
        writeln!(out, "<p>{}</p>", escaped(&line))?;
    }
    let ranked = report.features.iter().map(|f| (worst_drift(f), f));
    let mut ranked = Vec::from_iter(ranked);
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let rows = ranked.iter().enumerate().map(|(rank, (_, feature))| {
        let title = match rank < MOST_PLOTTED {
            true => format!("<a href='#feature-{rank}'>{}</a>", heading(feature)),
            false => heading(feature),
        };
        (title, &feature.whole)
    });
    let within = report.by.map(|period| format!(" in any {}", period.name()));
    let within = within.unwrap_or_default();
    writeln!(
        out,
        "<h2>Features, with the most drift{within} first</h2><section>"
    )?;
    write_table(out, &Vec::from_iter(rows))?;
    writeln!(out, "</section><h2>Each feature</h2>")?;
    for (rank, (_, feature)) in ranked.iter().take(MOST_PLOTTED).enumerate() {
        write!(
            out,
            "<section id='feature-{rank}'><h3>{}</h3>",
            heading(feature)
        )?;
        write_feature(out, report, feature)?;
        writeln!(out, "</section>")?;
    }
    if ranked.len() > MOST_PLOTTED {
        writeln!(
            out,
            "<p>Only the first {MOST_PLOTTED} are plotted. <code>--json</code> has all.</p>"
        )?;
    }
    Ok(())
}

fn heading(feature: &FeatureProfile) -> String {
    let (name, section) = (escaped(&feature.name), section_name(feature.section));
    format!("<bdi>{name}</bdi> <small>{section}</small>")
}

/// Each row's title is markup already.
fn write_table(out: &mut impl Write, rows: &[(String, &Summary)]) -> io::Result<()> {
    let cells = Vec::from_iter(rows.iter().map(|(_, summary)| figures(summary)));
    let has_text = |&at: &usize| cells.iter().any(|row| !row[at].is_empty());
    let shown = Vec::from_iter((0..FIGURES.len()).filter(has_text));
    write!(out, "<div class='scrolls'><table><tr><td>")?;
    (shown.iter()).try_for_each(|&at| write!(out, "<th>{}", FIGURES[at]))?;
    for ((title, summary), cells) in rows.iter().zip(&cells) {
        write!(out, "\n<tr><th scope='row'>{title}")?;
        for &at in &shown {
            write!(out, "<td>")?;
            if let Some(drift) = summary.drift.filter(|_| at == 0) {
                let width = drift * 100.0;
                write!(
                    out,
                    "<span class='score'><i style='width:{width:.0}%'></i></span>"
                )?;
            }
            write!(out, "{}", escaped(&cells[at]))?;
        }
    }
    writeln!(out, "</table></div>")
}

fn write_feature(
    out: &mut impl Write,
    report: &Report,
    feature: &FeatureProfile,
) -> io::Result<()> {
    let [before, after] = report.sides();
    let rows = [
        (format!("<b class='before'></b>{before}"), &feature.before),
        (format!("<b class='after'></b>{after}"), &feature.after),
    ];
    write_table(out, &rows)?;
    write!(out, "<div class='plots'>")?;
    let mut figure = |title: &str, plot: String| {
        writeln!(
            out,
            "<figure><figcaption>{title}</figcaption>{plot}</figure>"
        )
    };
    if let Some(histogram) = &feature.histogram {
        let title = if histogram.of_lengths {
            "Lengths"
        } else {
            "Values"
        };
        figure(title, plots::histogram(histogram))?;
    }
    let periods = feature.periods.iter();
    let periods = Vec::from_iter(periods.filter_map(|p| Some((p.start?, &p.summary))));
    if let (Some(period), Some(first), Some(last)) = (report.by, periods.first(), periods.last()) {
        for (title, scale, pick) in TRENDS {
            let points = Vec::from_iter(periods.iter().filter_map(|(start, summary)| {
                let (time, (value, band)) = (start.0, pick(summary)?);
                Some(Point { time, value, band })
            }));
            let is_shown = |point: &Point| scale == Scale::Score || point.band != (0.0, 0.0);
            if points.iter().any(is_shown) {
                let ends = [first.0, last.0];
                let names = ends.map(|start| report.period_name(Some(start)));
                let plot = plots::trend(&points, scale, ends.map(|start| start.0), names);
                figure(
                    &format!("{title} <small>by {}</small>", period.name()),
                    plot,
                )?;
            }
        }
    }
    write!(out, "</div>")
}
