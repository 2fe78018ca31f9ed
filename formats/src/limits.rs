//! The limits on any input. `docs/formats.md` lists them for users.

/// The most bytes in a request, after decompression.
pub const MAX_REQUEST_BYTES: usize = 64 << 20;
/// The most bytes in a row.
pub const MAX_ROW_BYTES: usize = 1 << 20;
/// The most items in a list.
pub const MAX_LIST_ITEMS: usize = 65_536;
/// The most columns in a header or an Arrow schema.
pub const MAX_COLUMNS: usize = 10_000;
/// The most levels of nesting in JSON.
pub const MAX_DEPTH: usize = 64;
/// The most that a request's rows may take as plain arrays. Missing columns count as nulls, so a
/// small request can stand for a large batch.
pub const MAX_DECODED_BYTES: usize = 4 * MAX_REQUEST_BYTES;
/// The most bad rows in a request. Each costs far more memory than its text.
pub(crate) const MAX_REQUEST_REJECTS: usize = 100_000;

/// The most dictionary deltas in an Arrow stream. Applying each one copies its whole dictionary.
pub(crate) const MAX_DICTIONARY_DELTAS: usize = 256;
