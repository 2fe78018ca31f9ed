//! Takes over from an import that read a Delta table's folder as plain files: an older Headrace's,
//! or one from before the folder was converted to Delta.
//!
//! Such an import knew a file by its content, and wrote its name in `_producer`. A file that it
//! loaded stays known that way. A file that Delta has since made from loaded ones holds their rows
//! again, and nothing says which, so the import stops.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_schema::DataType;
use headrace_table::{ColumnId, Erasure, TableError};
use parking_lot::Mutex;

use super::actions::{Commit, DataFile, Version};
use super::cursor::Ledger;
use super::layout::Layout;
use super::log::Log;
use crate::files::content::Content;
use crate::files::{FileError, Source};

pub(super) struct EarlierImport<'a> {
    log: &'a Log,
    ledger: &'a Ledger,
    layout: &'a Layout,
    /// The names, without folders, of the Parquet files that the table has rows of, each with
    /// whether they are from before it read any Delta log.
    names: HashMap<String, bool>,
    /// A file whose rows have all expired or been erased has left no name, only its content's hash.
    must_hash: bool,
}

impl<'a> EarlierImport<'a> {
    pub async fn find(
        log: &'a Log,
        ledger: &'a Ledger,
        layout: &'a Layout,
    ) -> Result<Self, FileError> {
        let usage = ledger.table.usage();
        Ok(Self {
            names: parquet_producers(ledger).await?,
            // The versions that read Delta's folders as plain files could not read S3.
            must_hash: usage.erased_rows + usage.expired_rows > 0 && log.set.store().is_none(),
            log,
            ledger,
            layout,
        })
    }

    pub async fn has_loaded(&self, file: &DataFile) -> Result<bool, FileError> {
        let path = self.log.path_within(&file.path)?;
        let is_named = self.names.contains_key(file_name(&path));
        if !is_named && !self.must_hash || self.ledger.has_begun(&self.layout.id(file, None)) {
            return Ok(false);
        }
        if is_named {
            return Ok(true);
        }
        let Some(found) = self.log.stat(&path).await? else {
            return Ok(false);
        };
        let source = Source::from(self.log.set.part(path.as_ref(), found.size)?);
        let hash = move || Ok::<_, FileError>(Content::open(&source, None)?.hash()?);
        let hash = tokio::task::spawn_blocking(hash).await;
        Ok((self.ledger).has_begun(&hash.expect("hashing a file does not panic")?))
    }

    /// Refuses the `files` of `version` if one may repeat rows that the table has. Otherwise returns
    /// what the user should know.
    pub async fn check(
        &self,
        version: Version,
        files: &[DataFile],
    ) -> Result<Option<String>, FileError> {
        if self.names.is_empty() && !self.must_hash {
            return Ok(None);
        }
        let commits = self.log.commits(0..=version).await?;
        let (mut loaded, mut named) = (HashSet::new(), HashSet::new());
        let mut all = HashMap::new();
        for commit in &commits {
            all.extend((commit.added.iter().chain(&commit.removed)).map(|file| (&file.path, file)));
        }
        all.extend(files.iter().map(|file| (&file.path, file)));
        for file in all.into_values() {
            named.insert(file_name(&self.log.path_within(&file.path)?).to_owned());
            if self.has_loaded(file).await? {
                loaded.insert(file.path.as_str());
            }
        }
        // A loaded file that the log does not name may have been rewritten in its lost part.
        let is_stranger = |(name, &is_plain): (&String, &bool)| {
            is_plain && name.starts_with("part-") && !named.contains(name)
        };
        let is_past_doubtful = commits.first().is_none_or(|first| first.version > 0)
            && self.names.iter().any(is_stranger);

        let doubtful = doubtful_file(&commits, files, &loaded, is_past_doubtful);
        let set = &self.log.set;
        if let Some(file) = doubtful {
            let is_loaded = |file: &DataFile| loaded.contains(file.path.as_str());
            let last = commits
                .iter()
                .rfind(|commit| commit.added.iter().any(is_loaded));
            let next = last.map_or("N".into(), |commit| (commit.version + 1).to_string());
            return Err(FileError::Input(format!(
                "{set}: this table has rows from Parquet files that were imported without a Delta \
                 log, and Delta may since have rewritten them into {}. If the table has all of \
                 the commits before version {next}, go on with --from-version {next}. Otherwise \
                 run it once with --again, which adds every row, and --dedupe-on to drop repeats",
                file.path
            )));
        }
        let whole = files.iter().filter(|file| file.deletion_vector.is_none());
        let whole = whole.filter(|file| loaded.contains(file.path.as_str()));
        Ok((whole.count() < loaded.len()).then(|| {
            "an earlier import read this folder without its Delta log, so the table may hold rows \
             that Delta has deleted, and others twice; `headrace erase` removes them"
                .into()
        }))
    }
}

/// One of `files` that was not loaded, but may have been made from one that was.
fn doubtful_file<'a>(
    commits: &[Commit],
    files: &'a [DataFile],
    loaded: &HashSet<&str>,
    is_past_doubtful: bool,
) -> Option<&'a DataFile> {
    let (mut fresh, mut repeating) = (HashSet::new(), loaded.clone());
    let may_repeat = |file: &DataFile, fresh: &HashSet<&str>, repeating: &HashSet<&str>| {
        let path = file.path.as_str();
        repeating.contains(path) || is_past_doubtful && !fresh.contains(path)
    };
    for commit in commits {
        // A file that only gains a deletion vector is removed and added again.
        let removed = HashSet::<&str>::from_iter(commit.removed.iter().map(|file| &*file.path));
        let added = commit.added.iter().map(|file| file.path.as_str());
        let added = added.filter(|path| !removed.contains(path));
        match (commit.removed.iter()).any(|file| may_repeat(file, &fresh, &repeating)) {
            true => repeating.extend(added),
            false => fresh.extend(added),
        }
    }
    let mut unloaded = files.iter().filter(|file| !loaded.contains(&*file.path));
    unloaded.find(|file| may_repeat(file, &fresh, &repeating))
}

fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

async fn parquet_producers(ledger: &Ledger) -> Result<HashMap<String, bool>, TableError> {
    let names = Arc::new(Mutex::new(HashMap::new()));
    let (found, first_import) = (names.clone(), ledger.first_import());
    let columns = [ColumnId::PRODUCER, ColumnId::POSITION];
    // An erasure that chooses no row is a search that merges cannot disturb.
    let search = Erasure::new(ledger.table.schema(), &columns, move |rows| {
        let paths = arrow_cast::cast(rows.column(0), &DataType::Utf8);
        let paths = paths.map_err(|error| TableError::Invalid(error.to_string()))?;
        let positions = rows.column(1).as_primitive::<Int64Type>().values();
        let mut seen = foldhash::HashSet::default();
        for (path, &position) in paths.as_string::<i32>().iter().zip(positions) {
            if let Some(path) = path.filter(|&path| path.ends_with(".parquet") && seen.insert(path))
            {
                let is_plain = (position as u64) < first_import.0;
                *found.lock().entry(file_name(path).into()).or_default() |= is_plain;
            }
        }
        Ok(Vec::new())
    });
    search.count(&ledger.table, &ledger.keys).await?;
    Ok(std::mem::take(&mut names.lock()))
}
