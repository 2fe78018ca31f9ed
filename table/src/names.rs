//! Names for data files and index pages. None is ever used twice, and each holds the time at which
//! it was begun, which is how the sweep can tell that it will never be committed.

use crate::{BlockId, Timestamp};

pub(crate) const DATA: &str = "data";
pub(crate) const INDEX: &str = "index";

/// What a data file's name says.
pub(crate) struct DataName {
    pub begun: Timestamp,
    /// Only for a file that takes over blocks from others.
    pub first_block: Option<BlockId>,
}

pub(crate) fn data_path(begun: Timestamp, id: u128, first_block: Option<BlockId>) -> String {
    let (folder, time) = (hour_folder(begun), begun.0);
    match first_block {
        None => format!("{folder}/{time:016}-{id:032x}.parquet"),
        Some(block) => format!("{folder}/{time:016}-{id:032x}-{block}.parquet"),
    }
}

pub(crate) fn hour_folder(time: Timestamp) -> String {
    let time = jiff::Timestamp::from_microsecond(time.0).unwrap_or(jiff::Timestamp::MAX);
    format!("{DATA}/{}", time.strftime("%Y-%m-%dT%H"))
}

/// `None` for a name that [`data_path`] did not make. Such files are left alone.
pub(crate) fn parse_data_path(path: &str) -> Option<DataName> {
    let mut parts = path
        .rsplit('/')
        .next()?
        .strip_suffix(".parquet")?
        .split('-');
    let begun = Timestamp(parts.next()?.parse().ok()?);
    let id = u128::from_str_radix(parts.next()?, 16).ok()?;
    let first_block = parts.next().and_then(|id| id.parse().ok()).map(BlockId);
    (data_path(begun, id, first_block) == path).then_some(DataName { begun, first_block })
}

pub(crate) fn page_path(begun: Timestamp, id: u128) -> String {
    format!("{INDEX}/{:016}-{id:032x}.json", begun.0)
}

/// When the data file or page at `path` was begun, or `None` if it is neither.
pub(crate) fn begun_at(path: &str) -> Option<Timestamp> {
    let Some(name) = path.strip_suffix(".json") else {
        return Some(parse_data_path(path)?.begun);
    };
    let (time, id) = name.rsplit('/').next()?.split_once('-')?;
    let begun = Timestamp(time.parse().ok()?);
    (page_path(begun, u128::from_str_radix(id, 16).ok()?) == path).then_some(begun)
}
