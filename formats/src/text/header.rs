//! What a reader of several files must know of each, to read one by the header of another.

use super::TextReader;

impl TextReader<'_> {
    /// Whether the text names its own cells, in a header.
    pub fn has_header(&self) -> bool {
        self.has_header
    }

    /// `None` for JSON.
    pub fn delimiter(&self) -> Option<&str> {
        Some(&self.form.dialect.as_ref()?.delimiter)
    }
}
