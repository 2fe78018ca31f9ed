//! Which rows trained a model: marks, stored beside the log.
//!
//! A mark is complete in itself. It lists every leg since the model's first row, so a resume that
//! was never marked leaves no gap. Marks name jobs by digest, and hold no value from a row or a filter.

use headrace_table::{Table, TableError, TableId, Timestamp};
use headrace_transform::Leg;
use serde::{Deserialize, Serialize};

use crate::error::{MasterError, MasterErrorCause};

const FORMAT: u32 = 1;
const MAX_NAME_BYTES: usize = 1024;

/// A name for the rows that a model has been trained on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    format: u32,
    pub name: String,
    pub table: TableId,
    pub job_name: String,
    pub batch_size: usize,
    pub shuffle_seed: Option<u64>,
    pub legs: Vec<Leg>,
    /// The legs of the cursor that this run resumed from; empty for a first run.
    pub resumed_from: Vec<Leg>,
    /// The mark of that cursor, if it has one.
    pub parent: Option<String>,
    pub time: Timestamp,
    /// The table's [revision](headrace_table::Head::revision) at that time. A mark without one is
    /// older than every amendment.
    #[serde(default)]
    pub revision: u64,
}

impl Mark {
    pub fn new(
        name: &str,
        table: TableId,
        job_name: &str,
        batch_size: usize,
        legs: Vec<Leg>,
    ) -> Self {
        Self {
            format: FORMAT,
            name: name.to_owned(),
            table,
            job_name: job_name.to_owned(),
            batch_size,
            shuffle_seed: None,
            legs,
            resumed_from: Vec::new(),
            parent: None,
            time: Timestamp::default(),
            revision: 0,
        }
    }

    /// Stores the mark. Every rank may do so; using the name for other rows is refused.
    pub(crate) async fn put(mut self, table: &Table) -> Result<(), MasterError> {
        if !(1..=MAX_NAME_BYTES).contains(&self.name.len()) {
            let limit = MAX_NAME_BYTES;
            return Err(MasterErrorCause::MarkNameLength { limit }.into());
        }
        self.time = table.now();
        self.revision = table.refresh().await?.revision;
        let parent = table.get_side(&index_path(&self.resumed_from)?).await?;
        self.parent = parent.map(|name| String::from_utf8_lossy(&name).into_owned());
        let json = serde_json::to_vec(&self)?;
        if !table.create_side(&path_of(&self.name), json.into()).await?
            && Self::get(table, &self.name).await?.legs != self.legs
        {
            return Err(MasterErrorCause::MarkTaken { name: self.name }.into());
        }
        table
            .create_side(&index_path(&self.legs)?, self.name.into())
            .await?;
        Ok(())
    }

    pub async fn get(table: &Table, name: &str) -> Result<Self, MasterError> {
        let mark = Self::read(table, &path_of(name)).await?;
        mark.ok_or_else(|| MasterErrorCause::NoSuchMark { name: name.into() }.into())
    }

    /// Every mark, oldest first.
    pub async fn list(table: &Table) -> Result<Vec<Self>, MasterError> {
        let mut marks = Vec::new();
        for path in table.list_side("marks").await? {
            marks.extend(Self::read(table, &path).await?);
        }
        marks.sort_by_key(|mark| mark.time);
        Ok(marks)
    }

    /// Keeps retention from the mark's first row and all that follow, so that it can be replayed.
    pub async fn pin(&self, table: &Table) -> Result<(), MasterError> {
        let name = || self.name.clone();
        let expired = || MasterError::from(MasterErrorCause::MarkExpired { name: name() });
        let mut first_rows = Vec::new();
        for leg in self.legs.iter().filter(|leg| leg.last.is_some()) {
            match leg.first_block(self.shuffle_seed.is_some(), table).await {
                Err(TableError::Expired { .. }) => return Err(expired()),
                found => first_rows.extend(found?.map(|block| block.first)),
            }
        }
        let from = first_rows.into_iter().min();
        let from = from.ok_or_else(|| MasterErrorCause::MarkEmpty { name: name() })?;
        table.hold(&self.holder(), from, None).await?;
        if from < table.head().oldest_position {
            self.unpin(table).await?;
            return Err(expired());
        }
        Ok(())
    }

    pub async fn unpin(&self, table: &Table) -> Result<(), MasterError> {
        Ok(table.release(&self.holder()).await?)
    }

    /// The name under which [`Table::holds`] lists the mark's pin.
    pub fn holder(&self) -> String {
        format!("mark {}", self.name)
    }

    /// Checks the object at `path` in `side/marks` or `side/marked-cursors`, for `headrace verify`.
    pub fn check_stored(path: &str, bytes: &[u8]) -> Result<(), String> {
        if !path.starts_with("marks/") {
            let name = str::from_utf8(bytes).ok().filter(|name| !name.is_empty());
            return (name.map(drop)).ok_or_else(|| "it holds no mark's name".into());
        }
        let mark = Self::parse(path, bytes).map_err(|error| error.to_string())?;
        match path_of(&mark.name) == path {
            true => Ok(()),
            false => Err("it is another mark's".into()),
        }
    }

    async fn read(table: &Table, path: &str) -> Result<Option<Self>, MasterError> {
        let json = table.get_side(path).await?;
        Ok(json.map(|json| Self::parse(path, &json)).transpose()?)
    }

    fn parse(path: &str, json: &[u8]) -> Result<Self, MasterErrorCause> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let damaged = |cause| MasterErrorCause::MarkDamaged {
            path: path.to_owned(),
            cause,
        };
        let Versioned { format } = serde_json::from_slice(json).map_err(damaged)?;
        if format > FORMAT {
            return Err(MasterErrorCause::MarkTooNew {
                path: path.to_owned(),
                found: format,
                supported: FORMAT,
            });
        }
        serde_json::from_slice(json).map_err(damaged)
    }
}

/// Names are hashed, so that any text is a safe path.
fn path_of(name: &str) -> String {
    format!("marks/{}.json", blake3::hash(name.as_bytes()))
}

/// Holds the name of the first mark made at a cursor.
fn index_path(legs: &[Leg]) -> serde_json::Result<String> {
    Ok(format!(
        "marked-cursors/{}",
        blake3::hash(&serde_json::to_vec(legs)?)
    ))
}
