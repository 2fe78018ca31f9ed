//! A step of an import, and what every kind of step is made from.

use std::fmt;
use std::sync::Arc;

use futures::future::BoxFuture;
use headrace_table::{Erasure, Keys, Schema, Table, Timestamp};

use super::actions::{DataFile, Version};
use super::changes::Reading;
use super::cursor::{Cursor, Ledger, Move};
use super::log::Log;
use crate::decode::ReadOptions;
use crate::files::columns::single_columns;
use crate::files::import::Importer;
use crate::files::{FileError, Source};

pub(super) const RESTART: &str = "To go on from what it holds now, import it once with --again, \
                                  and with --dedupe-on to drop the rows that the table has had";

#[derive(Debug, Clone)]
pub struct DeltaOptions {
    pub on_change: OnChange,
    /// Passes over all that is before this commit.
    pub from_version: Option<u64>,
}

impl DeltaOptions {
    /// One of the flags that differ from their defaults.
    pub fn flag_in_use(&self) -> Option<&'static str> {
        match self.on_change {
            OnChange::Erase(_) => Some("--erase-by"),
            OnChange::Ignore => Some("--ignore-changes"),
            OnChange::Stop => self.from_version.map(|_| "--from-version"),
        }
    }
}

/// Carries out an erasure, with all that it means for derived columns, and counts the rows.
pub type Erase = Arc<
    dyn Fn(&Table, &Arc<Keys>, Erasure) -> BoxFuture<'static, Result<u64, FileError>> + Send + Sync,
>;

/// What the program lends to an import.
#[derive(Clone)]
pub struct Resources {
    /// In bytes, for sorting rows and for comparing the two sides of a change.
    pub memory: usize,
    pub erase: Erase,
}

impl fmt::Debug for Resources {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Resources").finish_non_exhaustive()
    }
}

/// What to do at a commit that deletes or alters rows.
#[derive(Debug, Clone)]
pub enum OnChange {
    Stop,
    /// Keep the rows as they are, and add those that the commit inserts.
    Ignore,
    /// Erase the rows that it deleted or replaced, by these columns, and add those that it brought.
    Erase(Vec<String>),
}

impl OnChange {
    pub fn new(erase_by: Vec<String>, ignore: bool) -> Self {
        match (erase_by.is_empty(), ignore) {
            (false, _) => Self::Erase(erase_by),
            (true, true) => Self::Ignore,
            (true, false) => Self::Stop,
        }
    }
}

pub(in crate::files) struct Step {
    pub parts: Vec<Source>,
    /// What the user should know.
    pub notes: Vec<String>,
    pub waiting_since: Timestamp,
    pub(super) table_id: String,
    /// What to record once the parts are loaded.
    pub(super) then: Move,
}

pub(super) struct Context {
    pub log: Log,
    pub ledger: Ledger,
    pub schema: Arc<Schema>,
    pub erase: Erase,
    /// The places of the columns of `--dedupe-on`, ascending, as those of the reading's key are.
    pub dedupe_key: Vec<usize>,
    pub options: DeltaOptions,
    pub reading: Arc<Reading>,
}

impl Context {
    pub fn new(
        log: Log,
        ledger: Ledger,
        importer: &Importer,
        format: &ReadOptions,
        options: &DeltaOptions,
        resources: &Resources,
    ) -> Result<Self, FileError> {
        let (schema, dedupe_on) = (importer.schema.clone(), importer.dedupe_columns());
        let places = 0..schema.columns.len();
        let dedupe_key = places
            .filter(|&at| dedupe_on.contains(&schema.columns[at].name))
            .collect();
        let mut key = match &options.on_change {
            OnChange::Erase(columns) => single_columns("--erase-by", columns, &schema)?,
            OnChange::Stop | OnChange::Ignore => Vec::new(),
        };
        key.sort_unstable();
        key.dedup();
        let reading = Reading {
            schema: schema.to_arrow(),
            format: format.clone(),
            key,
            memory: resources.memory,
        };
        Ok(Self {
            log,
            ledger,
            schema,
            dedupe_key,
            erase: resources.erase.clone(),
            options: options.clone(),
            reading: reading.into(),
        })
    }

    pub fn stop(&self, cause: &str, remedy: &str) -> FileError {
        FileError::Input(format!("{}: {cause}. {remedy}", self.log.set))
    }

    /// Obeys `--from-version`, and says whether there was anything to do. It never goes back, so
    /// the flag may stay in a command that is repeated.
    pub async fn skip_ahead(
        &self,
        table_id: &str,
        cursor: Option<Cursor>,
        latest: Version,
    ) -> Result<bool, FileError> {
        let is_ahead = |&version: &Version| cursor.is_none_or(|cursor| cursor.version() < version);
        let Some(version) = self.options.from_version.filter(is_ahead) else {
            return Ok(false);
        };
        if version > latest + 1 {
            let cause = format!("its latest version is {latest}");
            return Err(self.stop(
                &cause,
                &format!("--from-version may be at most {}", latest + 1),
            ));
        }
        if version <= latest && self.log.stat_commit(version).await?.is_none() {
            let cause = format!("its log no longer has version {version}");
            return Err(self.stop(&cause, "Give a later --from-version, or none"));
        }
        let skip = Move::new(cursor, Cursor::Commit(version));
        self.ledger.record(table_id, skip).await?;
        Ok(true)
    }

    /// For a file that a later version no longer has, and that `VACUUM` may therefore have deleted.
    pub async fn require(&self, file: &DataFile, version: Version) -> Result<(), FileError> {
        let path = self.log.path_within(&file.path)?;
        if self.log.stat(&path).await?.is_some() {
            return Ok(());
        }
        let cause = format!("{path} is needed to import version {version}, but has been vacuumed");
        Err(self.stop(&cause, RESTART))
    }
}
