//! Prints rows of text in aligned columns.

use std::io::{self, Write};

use console::{Alignment, measure_text_width, pad_str};

use super::status::visible;

/// A title that starts with `>` has its column aligned to the right. A column with no text is left out.
pub fn write(
    out: &mut impl Write,
    titles: &[&str],
    rows: impl Iterator<Item = Vec<String>> + Clone,
) -> io::Result<()> {
    let rows = rows.map(|row| Vec::from_iter(row.iter().map(|cell| visible(cell))));
    let mut widths = vec![0; titles.len()];
    for row in rows.clone() {
        for (width, cell) in widths.iter_mut().zip(&row) {
            *width = measure_text_width(cell).max(*width);
        }
    }
    let heading = Vec::from_iter(titles.iter().map(|title| title.replace('>', "")));
    for row in [heading.clone()].into_iter().chain(rows) {
        let mut line = String::new();
        for at in (0..titles.len()).filter(|&at| widths[at] > 0) {
            let alignment = match titles[at].starts_with('>') {
                true => Alignment::Right,
                false => Alignment::Left,
            };
            line += &pad_str(&row[at], widths[at].max(heading[at].len()), alignment, None);
            line += "  ";
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

/// Only none and all are shown as 0% and 100%.
pub fn percent(share: Option<f64>) -> String {
    match share {
        None => String::new(),
        Some(share @ (0.0 | 1.0)) => format!("{:.0}%", share * 100.0),
        Some(..0.0001) => "<0.01%".into(),
        Some(share @ ..0.01) => format!("{:.2}%", share * 100.0),
        Some(0.999..) => ">99.9%".into(),
        Some(share) => format!("{:.1}%", share * 100.0),
    }
}
