//! Small SVG plots. No text of a user's goes into them.

use std::fmt::Write;

use headrace_transform::profile::Histogram;

use super::report::number;

const WIDTH: f64 = 340.0;
const HEIGHT: f64 = 132.0;
const LEFT: f64 = 52.0;
const RIGHT: f64 = WIDTH - 6.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = HEIGHT - 22.0;
/// With more periods than this, a line has no dots.
const MOST_DOTS: usize = 40;

/// A period's figure, and the band around it.
#[derive(Clone, Copy)]
pub struct Point {
    pub time: i64,
    pub value: f64,
    pub band: (f64, f64),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    /// From 0 to 1.
    Score,
    /// From 0 to the highest, in percent.
    Share,
    /// From 0 to the highest.
    Count,
    /// From the lowest to the highest.
    Value,
}

fn between(value: f64, (from, to): (f64, f64), (start, end): (f64, f64)) -> f64 {
    let share = if to > from {
        (value - from) / (to - from)
    } else {
        0.5
    };
    start + share * (end - start)
}

/// `marks` inside axes whose ends are labelled.
fn framed(marks: &str, [left, right]: [String; 2], [bottom, top]: [String; 2]) -> String {
    let (beside, below) = (LEFT - 6.0, HEIGHT - 5.0);
    format!(
        "<svg viewBox='0 0 {WIDTH} {HEIGHT}' role='img'>\
         <path class='grid' d='M{LEFT} {TOP}H{RIGHT}M{LEFT} {BOTTOM}H{RIGHT}'/>{marks}\
         <text x='{beside}' y='{TOP}' dy='4' text-anchor='end'>{top}</text>\
         <text x='{beside}' y='{BOTTOM}' dy='4' text-anchor='end'>{bottom}</text>\
         <text x='{LEFT}' y='{below}'>{left}</text>\
         <text x='{RIGHT}' y='{below}' text-anchor='end'>{right}</text></svg>"
    )
}

fn in_percent(share: f64) -> String {
    let rounded = format!("{:.1e}", share * 100.0).parse().unwrap_or(0.0);
    format!("{}%", number(rounded))
}

pub fn histogram(histogram: &Histogram) -> String {
    let (before, after) = (&histogram.before, &histogram.after);
    let highest = f64::from(before.iter().chain(after).copied().fold(0.0, f32::max));
    let width = (RIGHT - LEFT) / before.len() as f64;
    let mut marks = String::new();
    for (class, shares, inset) in [("before", before, 0.08), ("after", after, 0.5)] {
        _ = write!(marks, "<path class='{class}' d='");
        for (bin, &share) in shares.iter().enumerate().filter(|(_, share)| **share > 0.0) {
            let (x, bar) = (LEFT + width * (bin as f64 + inset), 0.42 * width);
            // A rare value should not look like none.
            let y = between(share.into(), (0.0, highest), (BOTTOM, TOP)).min(BOTTOM - 1.0);
            _ = write!(marks, "M{x:.1} {BOTTOM}V{y:.1}h{bar:.1}V{BOTTOM}z");
        }
        marks += "'/>";
    }
    let (from, to) = (histogram.from, histogram.to);
    let has_whole_bins = to - from == before.len() as f64 && from.fract().abs() == 0.5;
    let ends = if has_whole_bins {
        [from + 0.5, to - 0.5]
    } else {
        [from, to]
    };
    framed(&marks, ends.map(number), [0.0, highest].map(in_percent))
}

/// `times` are those of the first and last period, and `names` their names.
pub fn trend(points: &[Point], scale: Scale, times: [i64; 2], names: [String; 2]) -> String {
    let lowest = points
        .iter()
        .map(|p| p.band.0)
        .fold(f64::INFINITY, f64::min);
    let highest = points.iter().map(|p| p.band.1).fold(lowest, f64::max);
    let range = match scale {
        Scale::Score => (0.0, 1.0),
        Scale::Share | Scale::Count => (0.0, highest),
        Scale::Value => (lowest, highest),
    };
    let place = |point: &Point, value: f64| {
        let x = between(
            point.time as f64,
            (times[0] as f64, times[1] as f64),
            (LEFT, RIGHT),
        );
        format!("{x:.1} {:.1}", between(value, range, (BOTTOM, TOP)))
    };
    let line = Vec::from_iter(points.iter().map(|point| place(point, point.value)));
    let mut marks = String::new();
    if points.iter().any(|point| point.band.0 < point.band.1) {
        let upper = points.iter().map(|point| place(point, point.band.1));
        let lower = points.iter().rev().map(|point| place(point, point.band.0));
        let outline = Vec::from_iter(upper.chain(lower)).join("L");
        _ = write!(marks, "<path class='band' d='M{outline}z'/>");
    }
    _ = write!(marks, "<path class='line' d='M{}'/>", line.join("L"));
    if points.len() <= MOST_DOTS {
        _ = write!(marks, "<path class='dots' d='M{}h0'/>", line.join("h0M"));
    }
    let label = if scale == Scale::Share {
        in_percent
    } else {
        number
    };
    framed(&marks, names, [range.0, range.1].map(label))
}
