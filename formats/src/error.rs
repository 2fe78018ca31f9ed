//! Faults of a whole input. A fault of one row is a [`Rejected`](super::Rejected) instead.

/// Why an input cannot be decoded. Sending it again unchanged will not help.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// The input is past one of the limits.
    #[error("{0}")]
    TooLarge(String),
    /// The input is damaged, or its form cannot be told.
    #[error("{0}")]
    Malformed(String),
    /// None of a column's values can be stored.
    #[error("column {column:?}: {reason}")]
    Column { column: String, reason: String },
    #[error("cannot read it ({0}); if it is compressed, it may be damaged or cut short")]
    Unreadable(std::io::Error),
}

impl DecodeError {
    pub fn is_too_large(&self) -> bool {
        matches!(self, Self::TooLarge(_))
    }

    pub(super) fn request_too_large() -> Self {
        Self::TooLarge(format!(
            "the request is larger than the limit of {} MiB, counted after decompression; \
             send fewer rows at a time",
            super::MAX_REQUEST_BYTES >> 20
        ))
    }

    pub(super) fn too_many_values() -> Self {
        Self::TooLarge(format!(
            "the rows would take more than the limit of {} MiB once decoded; \
             send fewer rows at a time",
            super::MAX_DECODED_BYTES >> 20
        ))
    }

    pub(super) fn too_many_columns(count: usize) -> Self {
        Self::TooLarge(format!(
            "it has {count} columns, and the limit is {}; leave out those that the table lacks",
            super::MAX_COLUMNS
        ))
    }

    pub(super) fn too_many_rejects(first: &super::Rejected) -> Self {
        Self::Malformed(format!(
            "more than {} rows are bad, so none was kept; the first is line {}: {}",
            super::MAX_REQUEST_REJECTS,
            first.line,
            first.reason
        ))
    }
}

impl From<std::io::Error> for DecodeError {
    fn from(error: std::io::Error) -> Self {
        Self::Unreadable(error)
    }
}
