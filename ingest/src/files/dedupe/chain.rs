//! The hashes of every key that the table has had, as it stores them.
//!
//! They are numbered in the order in which they came, and kept in sealed side objects, or *links*,
//! each of which names the one before. The commit that adds rows also names the newest link, in a
//! source's note, and raises that source's offset to the number of hashes. So rows and keys are
//! published together, and of two writers that began from the same keys only one succeeds.

use std::sync::Arc;
use std::time::Duration;

use headrace_table::{BlockId, Keys, Progress, Table, TableError, Timestamp};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::key::KeyHash;
use crate::files::FileError;

const FORMAT: u32 = 1;
const FOLDER: &str = "dedupe";
const PURPOSE: &str = "dedupe";
/// A new link takes in the newest ones that are smaller than this and not much larger than itself.
/// So small commits leave few links, and a hash is written again only a few times.
const SETTLED_HASHES: usize = 65_536;

pub(super) struct Chain {
    table: Table,
    keys: Arc<Keys>,
    /// Both the source's name and the links' folder.
    name: String,
    /// Oldest first.
    links: Vec<Link>,
    /// The keys of all rows before this block are in the chain.
    pub next_block: BlockId,
    swept: Option<Timestamp>,
}

struct Link {
    name: String,
    /// The numbers of its hashes.
    start: u64,
    end: u64,
    /// Empty once it is settled.
    hashes: Vec<KeyHash>,
}

/// A link that is written but not committed.
pub(super) struct Staged {
    link: Option<Link>,
    /// What publishes it.
    pub progress: Progress,
}

#[derive(Serialize, Deserialize)]
struct Note {
    format: u32,
    newest: Option<String>,
    next_block: BlockId,
}

#[derive(Message)]
struct StoredLink {
    #[prost(string, optional, tag = 1)]
    previous: Option<String>,
    #[prost(uint64, tag = 2)]
    start: u64,
    /// Sixteen bytes each, the lowest first.
    #[prost(bytes, tag = 3)]
    hashes: Vec<u8>,
}

impl Chain {
    pub fn new(table: Table, keys: Arc<Keys>, columns: &[&str]) -> Self {
        let columns = serde_json::to_vec(columns).expect("names are plain data");
        let id = hex::encode(&keys.keyed_hash("dedupe columns", &columns)[..16]);
        Self::named(table, keys, format!("{FOLDER}/{id}"))
    }

    /// One for each set of columns that imports have used as a key.
    pub fn all(table: &Table, keys: &Arc<Keys>) -> impl Iterator<Item = Self> {
        let is_chain = |name: &String| name.split('/').next() == Some(FOLDER);
        let names = table.sources().into_keys().filter(is_chain);
        names.map(|name| Self::named(table.clone(), keys.clone(), name))
    }

    fn named(table: Table, keys: Arc<Keys>, name: String) -> Self {
        Self {
            table,
            keys,
            name,
            links: Vec::new(),
            next_block: BlockId(0),
            swept: None,
        }
    }

    pub fn len(&self) -> u64 {
        self.links.last().map_or(0, |link| link.end)
    }

    /// How many hashes other writers have added, as of the table's last refresh.
    pub fn unread(&self) -> u64 {
        (self.table.offset(&self.name).unwrap_or(0)).saturating_sub(self.len())
    }

    /// Gives those hashes to `learn`, a link at a time.
    pub async fn catch_up(
        &mut self,
        mut learn: impl FnMut(&[KeyHash]) -> Result<(), FileError>,
    ) -> Result<(), FileError> {
        let Some(source) = self.table.sources().remove(&self.name) else {
            return Ok(());
        };
        let note = self.parse_note(&source.note.unwrap_or_default())?;
        let (known, mut end, mut newer) = (self.len(), source.offset, Vec::new());
        let mut next = note.newest;
        while end > known {
            let name = next.ok_or_else(|| self.damaged("", "its oldest keys are missing"))?;
            let stored = self.read(&name).await?;
            let hashes = stored.hashes.as_chunks().0.iter();
            let hashes = Vec::from_iter(hashes.map(|&bytes| KeyHash::from_le_bytes(bytes)));
            if hashes.is_empty() || end.checked_sub(hashes.len() as u64) != Some(stored.start) {
                return Err(self.damaged(&name, "its keys are not those in the log"));
            }
            learn(&hashes[known.saturating_sub(stored.start) as usize..])?;
            newer.push(Link::new(name, stored.start, hashes));
            (next, end) = (stored.previous, stored.start);
        }
        newer.into_iter().rev().for_each(|link| self.push(link));
        self.next_block = self.next_block.max(note.next_block);
        Ok(())
    }

    /// Writes `new` hashes, and adds to `progress` what publishes them.
    pub async fn stage(
        &self,
        new: &[KeyHash],
        next_block: BlockId,
        mut progress: Progress,
    ) -> Result<Staged, TableError> {
        let (base, mut hashes, mut older) = (self.len(), new.to_vec(), &self.links[..]);
        while let [rest @ .., last] = older
            && (1..=2 * hashes.len()).contains(&last.hashes.len())
        {
            hashes.splice(..0, last.hashes.iter().copied());
            older = rest;
        }
        let mut newest = older.last().map(|link| link.name.clone());
        let mut link = None;
        if !hashes.is_empty() {
            let (time, id) = (self.table.now().0, self.table.unique_id());
            let name = format!("{base:020}_{time}_{id:032x}");
            let stored = StoredLink {
                previous: newest.replace(name.clone()),
                start: older.last().map_or(0, |link| link.end),
                hashes: Vec::from_iter(hashes.iter().map(|hash| hash.to_le_bytes()))
                    .into_flattened(),
            };
            let path = self.path(&name);
            let sealed = (self.keys).seal(PURPOSE, path.as_bytes(), &stored.encode_to_vec());
            self.table.put_side(&path, sealed.into()).await?;
            link = Some(Link::new(name, stored.start, hashes));
        }
        let note = Note {
            format: FORMAT,
            newest,
            next_block,
        };
        let note = serde_json::to_string(&note).expect("a note is plain data");
        progress.notes.insert(self.name.clone(), note);
        (progress.offsets).insert(self.name.clone(), base..base + new.len() as u64);
        Ok(Staged { link, progress })
    }

    pub fn committed(&mut self, staged: Staged) {
        staged.link.into_iter().for_each(|link| self.push(link));
    }

    /// Once every `grace`, deletes the links that were replaced, or lost a race, that long ago.
    pub async fn sweep(&mut self, grace: Duration) -> Result<(), TableError> {
        let now = self.table.now();
        if self.swept.is_some_and(|swept| now.since(swept) < grace) {
            return Ok(());
        }
        self.swept = Some(now);
        // What was begun no later than a link of the chain, and is not in it, has been of no use
        // since that link's commit.
        let begun = self.links.iter().filter_map(|link| parse_name(&link.name));
        let Some((horizon, _)) = begun.filter(|&(_, time)| now.since(time) > grace).max() else {
            return Ok(());
        };
        let in_use = foldhash::HashSet::from_iter(self.links.iter().map(|link| &*link.name));
        for path in self.table.list_side(&self.name).await? {
            let name = path.rsplit('/').next().unwrap_or_default();
            if !in_use.contains(name) && parse_name(name).is_some_and(|(base, _)| base <= horizon) {
                self.table.delete_side(&path).await?;
            }
        }
        Ok(())
    }

    fn push(&mut self, link: Link) {
        let kept = self.links.partition_point(|older| older.end <= link.start);
        self.links.truncate(kept);
        self.links.push(link);
    }

    fn parse_note(&self, text: &str) -> Result<Note, FileError> {
        let note: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
        match note["format"].as_u64() {
            Some(found) if found > FORMAT.into() => {
                Err(FileError::Table(TableError::NewerFormat {
                    what: "the table's keys for --dedupe-on".into(),
                    found: found.try_into().unwrap_or(u32::MAX),
                    supported: FORMAT,
                }))
            }
            _ => serde_json::from_value(note).map_err(|error| self.damaged("", error)),
        }
    }

    async fn read(&self, name: &str) -> Result<StoredLink, FileError> {
        let path = self.path(name);
        let sealed = self.table.get_side(&path).await?;
        let sealed = sealed.ok_or_else(|| self.damaged(name, "it is missing"))?;
        let plain = self.keys.open(PURPOSE, path.as_bytes(), &sealed);
        let plain = plain.map_err(|error| self.damaged(name, error))?;
        StoredLink::decode(&plain[..]).map_err(|error| self.damaged(name, error))
    }

    fn path(&self, link: &str) -> String {
        format!("{}/{link}", self.name)
    }

    fn damaged(&self, link: &str, reason: impl ToString) -> FileError {
        FileError::Table(TableError::Damaged {
            path: format!("side/{}", self.path(link)),
            reason: reason.to_string(),
        })
    }
}

impl Link {
    fn new(name: String, start: u64, hashes: Vec<KeyHash>) -> Self {
        let is_settled = hashes.len() >= SETTLED_HASHES;
        Self {
            name,
            start,
            end: start + hashes.len() as u64,
            hashes: if is_settled { Vec::new() } else { hashes },
        }
    }
}

/// How many hashes the table had when a link was written, and when that was.
fn parse_name(name: &str) -> Option<(u64, Timestamp)> {
    let mut parts = name.split('_');
    Some((
        parts.next()?.parse().ok()?,
        Timestamp(parts.next()?.parse().ok()?),
    ))
}

#[cfg(test)]
mod tests {
    use headrace_table::{Schema, TableConfig};

    use super::*;

    async fn stage(chain: &Chain, hash: KeyHash) -> Staged {
        let staged = chain.stage(&[hash], BlockId(0), Progress::default()).await;
        staged.unwrap()
    }

    #[tokio::test]
    async fn small_commits_leave_few_links_and_a_sweep_keeps_what_may_be_needed() {
        let folder = tempfile::tempdir().unwrap();
        let mut config = TableConfig::new("test");
        config.resolve(folder.path());
        let keys = Arc::new(Keys::generate());
        let schema = Schema::from_columns([("id".into(), "int64".parse().unwrap())]);
        let table = Table::create(&config, schema, &keys).await.unwrap();
        let [mut writer, mut reader] =
            [(); 2].map(|()| Chain::new(table.clone(), keys.clone(), &["id"]));

        let mut read = Vec::new();
        for hash in 0..41 {
            let (staged, rival) = (stage(&writer, hash).await, stage(&writer, 999).await);
            if hash == 40 {
                let stored = table.list_side(FOLDER).await.unwrap();
                writer.sweep(Duration::from_secs(3600)).await.unwrap();
                assert_eq!(table.list_side(FOLDER).await.unwrap(), stored);
                writer.sweep(Duration::ZERO).await.unwrap();
                assert!(writer.links.len() <= 6);
                assert_eq!(
                    table.list_side(FOLDER).await.unwrap().len(),
                    writer.links.len() + 2
                );
            }
            table
                .commit(Vec::new(), staged.progress.clone())
                .await
                .unwrap();
            assert!(table.commit(Vec::new(), rival.progress).await.is_err());
            writer.committed(staged);
            if hash % 10 == 0 {
                let learn = |hashes: &[KeyHash]| {
                    read.extend_from_slice(hashes);
                    Ok(())
                };
                reader.catch_up(learn).await.unwrap();
            }
        }
        read.sort();
        assert_eq!(read, Vec::from_iter(0..41));
    }
}
