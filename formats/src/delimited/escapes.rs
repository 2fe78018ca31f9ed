//! Backslashes in delimited text: whether a file uses them as escapes, and what follows from that.

use std::borrow::Cow;

use super::sample::Sample;
use super::split::split;
use crate::Escape;

/// The flag that might mend a misshapen record.
pub(super) fn flag_for(raw: &[u8], delimiter: &str) -> Option<&'static str> {
    let escapes = |text: &str| memchr::memmem::find(raw, format!("\\{text}").as_bytes()).is_some();
    match escapes("\"") {
        true => Some("spark"),
        false => (escapes(delimiter) || raw.ends_with(b"\\")).then_some("hive"),
    }
}

/// What a file's first records say of Spark's escapes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    No,
    /// It has them, by the look of it, but some row can be read in two ways.
    Likely,
    /// They mend some rows, and change no row that can be read without them.
    Sure,
}

/// `sample` is `head`, split with Spark's escapes.
pub(super) fn has_sparks(head: &[u8], sample: &Sample) -> Verdict {
    let (width, delimiter) = (sample.usual_width().0, sample.delimiter.as_bytes());
    let (mut start, mut spans, mut has_escaped_quotes, mut has_two_readings) =
        (0, Vec::new(), false, false);
    for record in &sample.records {
        let rest = &head[std::mem::replace(&mut start, record.end.0)..];
        let text = &rest[rest
            .iter()
            .take_while(|byte| matches!(byte, b'\r' | b'\n'))
            .count()..];
        let own_text = &text[..text.len().saturating_sub(head.len() - record.end.0)];
        split(text, delimiter, sample.padded, Escape::None, &mut spans);
        let cells = spans.iter().map(|span| span.text(text));
        if cells.eq(record.cells.iter().map(Cow::from)) {
            continue;
        }
        let reads_without = spans.len() == width;
        if record.has_escapes && record.cells.len() == width {
            has_escaped_quotes |= flag_for(own_text, "") == Some("spark");
            has_two_readings |= reads_without;
        } else if reads_without {
            return Verdict::No;
        }
    }
    match (has_escaped_quotes, has_two_readings) {
        (false, _) => Verdict::No,
        (true, true) => Verdict::Likely,
        (true, false) => Verdict::Sure,
    }
}

/// How many row numbers `raw` takes if its backslashes are ordinary characters. A record keeps
/// that many, so that the rows after it have the same numbers with `--escape` as without.
pub(super) fn numbers_taken(mut raw: &[u8], delimiter: &str, padded: bool) -> u64 {
    let (mut count, mut spans) = (0, Vec::new());
    while !raw.is_empty() {
        let record = split(raw, delimiter.as_bytes(), padded, Escape::None, &mut spans);
        count += u64::from(!raw[..record.length].trim_ascii().is_empty());
        raw = &raw[record.consumed..];
    }
    count
}
