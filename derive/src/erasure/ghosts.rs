//! Ghosts, and how they are kept beside the log until a repair has dealt with them.
//!
//! They are written before the rewrite that they announce. Their name says which file that
//! replaces, and they are *due* once the table no longer uses it. Until then a repair could not
//! see the change, so it must leave them.

use headrace_table::{Block, BlockId, ColumnId, Result, SectionId, Table, TableError};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::patch::{Scan, invalid};

const FOLDER: &str = "derive/ghosts";
const PURPOSE: &str = "ghosts";
const FORMAT: u32 = 1;
/// Where an object is cut. A repair takes whole objects.
const OBJECT_BYTES: usize = 4 << 20;
/// How many ghosts one pass over the table deals with. Its indexes take a few times as much.
pub(super) const BATCH_BYTES: usize = 64 << 20;

/// Whom ghosts are meant for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Audience {
    Section(SectionId),
    /// The lookups of all other tables. These ghosts have every column that a lookup could copy, so
    /// they can be made while those tables are out of reach.
    Readers,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Role {
    /// A row as it was before an erasure or a repair. Stored values may hold it.
    Left,
    /// A row as a repair has left it. Values may lack it.
    Came,
    /// A row whose key a repair has changed, so that its own values are another key's.
    Moved,
    /// Values that may be those of a row that has expired, and had copied an erased one.
    Expired,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Ghost {
    pub role: Role,
    pub position: u64,
    /// `None` if it has been amended.
    pub time: Option<i64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Ghosts {
    format: u32,
    pub columns: Vec<ColumnId>,
    pub rows: Vec<Ghost>,
    /// For each row, a fingerprint for each column.
    cells: Vec<u64>,
}

impl Ghosts {
    pub fn new(columns: Vec<ColumnId>) -> Self {
        Self {
            format: FORMAT,
            columns,
            rows: Vec::new(),
            cells: Vec::new(),
        }
    }

    pub fn push(&mut self, ghost: Ghost, cells: impl IntoIterator<Item = u64>) {
        self.rows.push(ghost);
        self.cells.extend(cells);
    }

    /// Each ghost with its fingerprints.
    pub fn iter(&self) -> impl Iterator<Item = (&Ghost, &[u64])> {
        (self.rows.iter()).zip(self.cells.chunks_exact(self.columns.len().max(1)))
    }

    pub fn is_full(&self) -> bool {
        self.bytes() >= OBJECT_BYTES
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.rows.as_slice()) + size_of_val(self.cells.as_slice())
    }

    /// Stores them, to be due once `block` has moved to another file, and starts afresh.
    pub async fn store(&mut self, scan: &Scan, audience: Audience, block: &Block) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let (folder, unique) = (audience.folder(), scan.table.unique_id());
        let path = format!("{folder}/{:020}-{}-{unique:x}", block.id.0, file_tag(block));
        let json = serde_json::to_vec(self).map_err(invalid)?;
        let sealed = scan.keys.seal(PURPOSE, path.as_bytes(), &json);
        scan.table.put_side(&path, sealed.into()).await?;
        self.rows.clear();
        self.cells.clear();
        Ok(())
    }

    /// As many of the objects at `paths` as one pass should take, and the paths that are left.
    pub async fn load<'a>(
        scan: &Scan,
        mut paths: &'a [String],
    ) -> Result<(Vec<Self>, &'a [String])> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some((path, rest)) = paths.split_first().filter(|_| bytes < BATCH_BYTES) {
            paths = rest;
            // If it is gone, another erasure has dealt with it.
            if let Some(sealed) = scan.table.get_side(path).await? {
                let ghosts = Self::open(scan, path, &sealed)?;
                bytes += ghosts.bytes();
                batch.push(ghosts);
            }
        }
        Ok((batch, paths))
    }

    fn open(scan: &Scan, path: &str, sealed: &[u8]) -> Result<Self> {
        let json = match scan.keys.open(PURPOSE, path.as_bytes(), sealed) {
            Err(TableError::Damaged { reason, .. }) => Err(invalid(format!(
                "side/{path} is damaged: {reason}; rebuild the derived columns of this table and \
                 of any that looks it up, and then delete that file"
            ))),
            opened => opened,
        };
        crate::amend::parse_versioned(path, &json?, FORMAT)
    }
}

impl Audience {
    fn folder(self) -> String {
        match self {
            Self::Section(id) => format!("{FOLDER}/{id}"),
            Self::Readers => format!("{FOLDER}/readers"),
        }
    }

    /// The paths of its ghosts that are due. The table is then at least as new as their rewrites.
    pub async fn due(self, table: &Table) -> Result<Vec<String>> {
        let paths = table.list_side(&self.folder()).await?;
        table.catch_up().await?;
        let mut due = Vec::new();
        for path in paths {
            let mut parts = path.rsplit('/').next().unwrap_or_default().split('-');
            let (Some(Ok(id)), Some(tag)) = (parts.next().map(str::parse), parts.next()) else {
                continue;
            };
            let has_moved = match table.blocks(BlockId(id), 1).await {
                Err(TableError::Expired { .. }) => true,
                found => found?.iter().any(|block| file_tag(block) != tag),
            };
            due.extend(has_moved.then_some(path));
        }
        Ok(due)
    }
}

/// Deletes the ghosts for sections that have been removed or rebuilt.
pub(super) async fn delete_orphans(table: &Table) -> Result<()> {
    let paths = table.list_side(FOLDER).await?;
    table.catch_up().await?;
    let schema = table.schema();
    let sections = schema.derived.iter().map(|it| Audience::Section(it.id));
    let folders = Vec::from_iter(sections.chain([Audience::Readers]).map(Audience::folder));
    let is_awaited = |path: &&String| {
        let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
        folders.iter().any(|known| known == folder)
    };
    for path in paths.iter().filter(|path| !is_awaited(path)) {
        table.delete_side(path).await?;
    }
    Ok(())
}

fn file_tag(block: &Block) -> String {
    format!("{:016x}", xxh3_64(block.file().as_bytes()))
}
