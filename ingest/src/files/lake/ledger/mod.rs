//! What has become of each file of a lake. It lies sealed beside the table's log, as numbered pages.
//!
//! An entry says that a file is loaded only after its rows are committed, and says that a load has
//! begun before any of them is. A page is created only if its number is free, so two processes on
//! one lake see each other's beginnings.

mod entry;
mod page;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use headrace_table::{Keys, Table, TableError};

pub use self::entry::{Entry, PathHash, inode, path_hash, stamp};
use self::page::Page;
use crate::files::claim_key;
use crate::files::data_set::Header;

const PURPOSE: &str = "lake";
/// The next page after this many holds every entry, and replaces them.
const MAX_PAGES: usize = 100;

/// The entries, and which of them the store has yet to get.
#[derive(Default)]
pub struct Entries {
    by_path: HashMap<PathHash, Entry>,
    unsaved: HashSet<PathHash>,
    /// Most files have the same header, and one copy serves them all.
    headers: HashSet<Arc<Header>>,
}

impl Entries {
    pub fn get(&self, path: PathHash) -> Option<&Entry> {
        self.by_path.get(&path)
    }

    pub fn iter(&self) -> impl Iterator<Item = (PathHash, &Entry)> {
        self.by_path.iter().map(|(&path, entry)| (path, entry))
    }

    /// `None` removes the entry.
    pub fn set(&mut self, path: PathHash, entry: Option<Entry>) {
        self.put(path, entry);
        self.unsaved.insert(path);
    }

    pub fn change(&mut self, path: PathHash, change: impl FnOnce(&mut Entry)) {
        if let Some(entry) = self.by_path.get_mut(&path) {
            change(entry);
            self.unsaved.insert(path);
        }
    }

    fn put(&mut self, path: PathHash, entry: Option<Entry>) {
        let Some(mut entry) = entry else {
            self.by_path.remove(&path);
            return;
        };
        if let Some(header) = entry.trace.as_mut().and_then(|trace| trace.header.as_mut()) {
            match self.headers.get(header) {
                Some(known) => *header = known.clone(),
                None => _ = self.headers.insert(header.clone()),
            }
        }
        self.by_path.insert(path, entry);
    }
}

pub struct Ledger {
    pub entries: Entries,
    table: Table,
    keys: Arc<Keys>,
    folder: String,
    /// The paths of the pages that the entries come from, in order.
    pages: Vec<String>,
}

impl Ledger {
    /// It is empty until it is [refreshed](Self::refresh).
    pub fn new(table: Table, keys: Arc<Keys>, lake_id: &str) -> Self {
        Self {
            entries: Entries::default(),
            table,
            keys,
            folder: format!("lakes/{lake_id}"),
            pages: Vec::new(),
        }
    }

    /// How many rows the table has by `id`.
    pub fn claimed(&self, id: &[u8; 32]) -> u64 {
        self.table.claimed(claim_key(&self.keys, id)).len()
    }

    /// Takes in the pages that it has not seen. Unsaved entries stay as they are.
    pub async fn refresh(&mut self) -> Result<(), TableError> {
        'listing: loop {
            let mut paths = self.table.list_side(&self.folder).await?;
            paths.retain(|path| page_number(path).is_some() && Some(path) > self.pages.last());
            // The table must be no older than what the pages say of it.
            self.table.refresh().await?;
            for path in paths {
                let Some(sealed) = self.table.get_side(&path).await? else {
                    // A whole page has just replaced it.
                    continue 'listing;
                };
                let plain = self.keys.open(PURPOSE, path.as_bytes(), &sealed);
                let plain = plain.map_err(|error| self.unreadable(&path, &error))?;
                self.apply(Page::decode(&plain, &path)?);
                self.pages.push(path);
            }
            return Ok(());
        }
    }

    fn unreadable(&self, path: &str, error: &TableError) -> TableError {
        TableError::Keys(format!(
            "side/{path}: {error}; if it is damaged, delete side/{} from the table's store, and \
             the lake's files are read once more",
            self.folder
        ))
    }

    fn apply(&mut self, page: Page) {
        if page.is_whole {
            let Entries {
                by_path, unsaved, ..
            } = &mut self.entries;
            by_path.retain(|path, _| unsaved.contains(path));
        }
        for (path, mut entry) in page.changes {
            if let Some(entry) = &mut entry
                && let Some(trace) = &entry.trace
                && self.claimed(&trace.id) < entry.claimed
            {
                entry.stamp = 0;
            }
            if !self.entries.unsaved.contains(&path) {
                self.entries.put(path, entry);
            }
        }
    }

    /// Saves the changes, over any that another process has made to the same entries.
    pub async fn save(&mut self) -> Result<(), TableError> {
        while !self.create_page().await? {
            self.refresh().await?;
        }
        Ok(())
    }

    /// Saves the changes and returns `true`, unless another process has saved since the last
    /// refresh. The changes are then dropped, and the ledger is as that process left it.
    pub async fn save_if_current(&mut self) -> Result<bool, TableError> {
        if self.create_page().await? {
            return Ok(true);
        }
        (self.entries, self.pages) = Default::default();
        self.refresh().await?;
        Ok(false)
    }

    async fn create_page(&mut self) -> Result<bool, TableError> {
        let entries = &self.entries;
        if entries.unsaved.is_empty() {
            return Ok(true);
        }
        let is_whole = self.pages.len() >= MAX_PAGES;
        let plain = match is_whole {
            true => Page::encode(true, entries.iter().map(|(path, it)| (path, Some(it)))),
            false => Page::encode(
                false,
                entries.unsaved.iter().map(|&at| (at, entries.get(at))),
            ),
        };
        let last = self.pages.last().and_then(|path| page_number(path));
        let path = format!("{}/{:020}", self.folder, last.map_or(0, |last| last + 1));
        let sealed = self.keys.seal(PURPOSE, path.as_bytes(), &plain);
        if !self.table.create_side(&path, sealed.into()).await? {
            return Ok(false);
        }
        self.entries.unsaved = HashSet::default();
        self.pages.push(path);
        if is_whole {
            (self.entries.headers).retain(|header| Arc::strong_count(header) > 1);
            // Oldest first, so that what is left of them after a crash still reads in order.
            while self.pages.len() > 1 {
                self.table.delete_side(&self.pages[0]).await?;
                self.pages.remove(0);
            }
        }
        Ok(true)
    }
}

fn page_number(path: &str) -> Option<u64> {
    let name = path.rsplit('/').next().filter(|name| name.len() == 20)?;
    name.parse().ok().filter(|&number| number < u64::MAX)
}
