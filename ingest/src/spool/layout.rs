//! How the spool uses RocksDB: its options, its two column families, and where its state lies.

use std::path::Path;

use rocksdb::{BlockBasedOptions, ColumnFamily, DB, DBRecoveryMode, Options};

use super::errors::{damaged, failure};
use super::state::State;
use crate::error::{PipelineError, Result};

pub(super) const FORMAT: u8 = 1;
/// Kept apart so that the entries' files never overlap, and can be deleted whole.
pub(super) const STATE: &str = "state";
/// Each entry is stored behind the running total of the bytes before it.
pub(super) const TOTAL_LEN: usize = size_of::<u64>();

pub(super) fn options() -> Options {
    let mut tables = BlockBasedOptions::default();
    tables.disable_cache();
    let mut options = Options::default();
    options.set_block_based_table_factory(&tables);
    // Entries are ciphertext, and a salvage looks for them as they are.
    options.set_compression_type(rocksdb::DBCompressionType::None);
    // The stricter modes refuse what a power cut leaves of an unsynced write. This one stops
    // there, as at any damage, and the inspection tells the two apart.
    options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
    options.set_max_open_files(64);
    options.set_keep_log_file_num(2);
    options.set_max_log_file_size(1 << 20);
    options
}

pub(super) fn families(options: &Options) -> [(&'static str, Options); 2] {
    [("default", options.clone()), (STATE, options.clone())]
}

pub(super) fn state_family(db: &DB) -> &ColumnFamily {
    db.cf_handle(STATE).expect("opened with the database")
}

pub(super) fn load_state(db: &DB, folder: &Path) -> Result<Option<State>> {
    let saved = db.get_cf(state_family(db), STATE);
    let saved = saved.map_err(|error| failure(folder, "read", &error))?;
    let Some((&format, json)) = saved.as_deref().and_then(<[u8]>::split_first) else {
        return Ok(None);
    };
    PipelineError::check_format("the spool", format, FORMAT)?;
    serde_json::from_slice(json).map_err(|error| damaged(folder, error))
}
