//! Shows parts of an input in a message: short, and with control characters escaped.

use arrow_schema::Schema;

/// The start of `text`, in quotes.
pub(crate) fn quote(text: &[u8]) -> String {
    const SHOWN_BYTES: usize = 60;
    let shown = String::from_utf8_lossy(&text[..text.len().min(SHOWN_BYTES)]);
    if text.len() > SHOWN_BYTES {
        format!(
            "{:?}...",
            shown.trim_end_matches(char::REPLACEMENT_CHARACTER)
        )
    } else {
        format!("{shown:?}")
    }
}

/// The first few of `names`, and how many more there are.
pub(crate) fn some_of(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut names = names.into_iter();
    let first = names.by_ref().take(6);
    let mut shown = Vec::from_iter(first.map(|name| quote(name.as_ref().as_bytes())));
    if let more @ 1.. = names.count() {
        shown.push(format!("and {more} more"));
    }
    shown.join(", ")
}

pub(crate) fn some_columns(schema: &Schema) -> String {
    some_of(schema.fields().iter().map(|field| field.name()))
}
