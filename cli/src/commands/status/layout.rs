//! The tables and the marked words that every part of the view is made of.

use console::{Alignment, measure_text_width, pad_str, style};
use headrace_master::{NodeState, Sla};

use super::words::duration;

/// Longer lists are cut short; `--json` has them whole.
pub const MOST_ROWS: usize = 12;

pub fn alarming(text: &str) -> String {
    style(text).red().bold().to_string()
}

pub fn presence(state: NodeState, silence: f64) -> String {
    match state {
        NodeState::Up => "up".into(),
        NodeState::Silent => alarming(&format!("SILENT for {}", duration(silence))),
        NodeState::Left => "left".into(),
    }
}

pub fn standing(sla: Option<Sla>, seconds: Option<f64>) -> String {
    let allowed = duration(seconds.unwrap_or_default());
    match sla {
        Some(Sla::Ok) => format!("within its SLA of {allowed}"),
        Some(Sla::CatchingUp) => format!("catching up to its SLA of {allowed}"),
        Some(Sla::Breached) => alarming(&format!("BREACHED its SLA of {allowed}")),
        None => "no SLA".into(),
    }
}

/// Aligned under their headings. With no rows there are no lines.
pub fn columns<const N: usize>(
    headings: [&str; N],
    mut rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    let mut shown = vec![headings.map(|heading| style(heading).dim().to_string())];
    shown.extend(rows.by_ref().take(MOST_ROWS));
    if shown.len() == 1 {
        return Vec::new();
    }
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widths = shown.iter().map(|row| measure_text_width(&row[column]));
        widths.max().unwrap_or_default()
    });
    let aligned = shown.iter().map(|row| {
        let cells = row.iter().zip(widths);
        let cells = cells.map(|(cell, width)| pad_str(cell, width, Alignment::Left, None));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    });
    let left_out = Some(rows.count()).filter(|&count| count > 0);
    let more = left_out.map(|count| format!("and {count} more"));
    aligned.chain(more).collect()
}
