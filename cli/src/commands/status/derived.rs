//! The derived sections, as lines of text.

use headrace_master::Status;

use super::layout::{alarming, columns};
use super::words::{counted, duration, percent, visible};

pub fn derived(status: &Status) -> Vec<String> {
    let Some(derive) = &status.derive else {
        return Vec::new();
    };
    let mut sections = Vec::from_iter(&derive.sections);
    sections.sort_by_key(|section| std::cmp::Reverse(section.rows_behind));
    let rows = sections.into_iter().map(|section| {
        let state = match section.backfill {
            _ if section.is_unattended() => alarming("NO DERIVER"),
            _ if section.blocked => alarming("BLOCKED"),
            Some(done) => format!("backfill, {} done", percent((done * 100.0).floor() / 100.0)),
            None if section.rows_behind > 0 => "filling".into(),
            None => "filled".into(),
        };
        let (behind, lag) = (counted(section.rows_behind, "rows"), section.lag_seconds);
        [visible(&section.name), behind, duration(lag), state]
    });
    let mut lines = columns(["DERIVED", "TO FILL", "LAG", "STATE"], rows);
    if derive.rows_to_load > 0 {
        lines.push(format!(
            "loading state: {} to go",
            counted(derive.rows_to_load, "rows")
        ));
    }
    let shares = [
        (
            "out of time order",
            derive.out_of_order_share,
            derive.recent_rows,
        ),
        (
            "served differently",
            derive.served_differently_share,
            derive.recent_served,
        ),
    ];
    lines.extend(shares.into_iter().filter_map(|(what, share, rows)| {
        Some(format!(
            "{what}: {:.2}% of {}",
            share? * 100.0,
            counted(rows, "recent rows")
        ))
    }));
    lines
}
