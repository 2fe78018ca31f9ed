//! Notes that an amendment such as `x = x + 1` has begun, so that running it again after an
//! interruption finishes it, and adds to no row twice.

use headrace_table::{BlockId, ClaimKey, ColumnId, Result, Table, TableError};
use serde::{Deserialize, Serialize};

use super::statement::Statement;
use crate::patch::{Scan, invalid};

pub(super) const FOLDER: &str = "amendments/unfinished";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Journal {
    format: u32,
    /// A keyed hash, since the SQL can hold values.
    statement: ClaimKey,
    /// What the amendment's commits claim their positions under.
    pub id: ClaimKey,
    /// Rows from here on were committed after it began.
    pub end: BlockId,
    #[serde(skip)]
    path: String,
    /// Whether an earlier run wrote it.
    #[serde(skip)]
    pub is_resumed: bool,
    #[serde(skip)]
    replaces_another: bool,
}

impl Journal {
    /// The journal of an interrupted run of `statement`, or else a new one, not yet stored.
    pub async fn of(
        scan: &Scan,
        statement: &Statement,
        mut columns: Vec<ColumnId>,
        id: ClaimKey,
    ) -> Result<Self> {
        // It goes by its columns, so that a rerun that is spelled differently is noticed.
        columns.sort_unstable();
        let name = blake3::hash(&serde_json::to_vec(&columns).map_err(invalid)?);
        let path = format!("{FOLDER}/{name}.json");
        let text = serde_json::to_vec(&(&statement.assignments, &statement.filter));
        let hash = (scan.keys.keyed_hash("amendment", &text.map_err(invalid)?)).into();
        let stored = scan.table.get_side(&path).await?;
        let Some(stored) = stored.filter(|_| !statement.abandon_earlier) else {
            return Ok(Self {
                format: FORMAT,
                statement: hash,
                id,
                end: scan.table.head().next_block,
                path,
                is_resumed: false,
                replaces_another: statement.abandon_earlier,
            });
        };
        let earlier = Self::parse(&path, &stored)?;
        if earlier.statement != hash {
            return Err(busy());
        }
        // Its claims may be newer than this handle's view of the log.
        scan.table.catch_up().await?;
        Ok(Self {
            path,
            is_resumed: true,
            ..earlier
        })
    }

    pub fn parse(path: &str, json: &[u8]) -> Result<Self> {
        super::record::parse_versioned(path, json, FORMAT)
    }

    /// Call it before the first commit.
    pub async fn begin(&self, table: &Table) -> Result<()> {
        let json = serde_json::to_vec(self).map_err(invalid)?.into();
        if self.replaces_another {
            table.put_side(&self.path, json).await
        } else if self.is_resumed || table.create_side(&self.path, json).await? {
            Ok(())
        } else {
            Err(busy())
        }
    }

    pub async fn close(&self, table: &Table) -> Result<()> {
        table.delete_side(&self.path).await
    }
}

fn busy() -> TableError {
    invalid(
        "another amendment of the same columns is running, or was interrupted; finish it by \
         repeating its command exactly, or add --abandon to leave it half done",
    )
}
