//! Whatever happens to a spool's files, it opens whole or not at all, and can be salvaged.

use std::collections::BTreeMap;
use std::fs;

use headrace_table::{Schema, Table, TableConfig};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use super::*;
use crate::entry::SealedEntry;

const MARK: &str = folder::HIGH_WATER;
const ENTRIES: usize = 40;

type Files = BTreeMap<String, Vec<u8>>;

/// A spool with half of its entries in a table file, and half in a log of more than one block.
struct Crashed {
    root: TempDir,
    table: Table,
    keys: Arc<Keys>,
    entries: Vec<Bytes>,
    /// The folder after each append.
    history: Vec<Files>,
}

impl Crashed {
    async fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let mut config = TableConfig::new("damage");
        config.resolve(root.path());
        let keys = Arc::new(Keys::create(&config.keys).unwrap());
        let schema = Schema::from_columns([("id".into(), "int64".parse().unwrap())]);
        let mut crashed = Self {
            table: Table::create(&config, schema, &keys).await.unwrap(),
            root,
            keys,
            entries: Vec::new(),
            history: Vec::new(),
        };
        for _run in 0..2 {
            let spool = crashed.open().unwrap();
            for _ in 0..ENTRIES / 2 {
                spool.append(request(2_000)).await.unwrap();
                crashed.history.push(crashed.files());
            }
        }
        crashed.entries = crashed.held().await.unwrap();
        crashed
    }

    fn folder(&self) -> PathBuf {
        self.root.path().join("spool")
    }

    fn open(&self) -> Result<Spool> {
        let options = SpoolOptions {
            table: self.table.id(),
            ..options(&self.folder(), PURGE_INTERVAL)
        };
        Spool::open(options, Arc::clone(&self.keys))
    }

    async fn held(&self) -> Result<Vec<Bytes>> {
        let spool = self.open()?;
        spool.finish();
        let entries = spool.read(0, usize::MAX).await?;
        Ok(entries.into_iter().map(|(_, entry)| entry).collect())
    }

    fn files(&self) -> Files {
        let named = |(path, _): (PathBuf, u64)| {
            let name = path.file_name()?.to_str()?.to_owned();
            Some((name, fs::read(path).ok()?))
        };
        let files = folder::files(&self.folder()).unwrap();
        files.into_iter().filter_map(named).collect()
    }

    fn last(&self) -> Files {
        self.history[ENTRIES - 1].clone()
    }

    fn log(&self) -> String {
        let mut names = self.last().into_keys();
        names.rfind(|name| name.ends_with(".log")).unwrap()
    }

    fn lay_out(&self, files: &Files) {
        fs::remove_dir_all(self.folder()).unwrap();
        fs::create_dir(self.folder()).unwrap();
        for (name, bytes) in files {
            fs::write(self.folder().join(name), bytes).unwrap();
        }
    }

    /// `None` if those files open whole. Otherwise, how many entries a salvage cannot save.
    async fn lost_from(&self, files: &Files, case: &str) -> Option<usize> {
        self.lay_out(files);
        match self.held().await {
            Ok(entries) => {
                assert!(entries == self.entries, "{case}: lost in silence");
                return None;
            }
            Err(error) => assert!(error.to_string().contains("--salvage"), "{case}: {error}"),
        }
        assert!(self.files() == *files, "{case}: opening changed the files");

        self.salvage().await;
        let held = self.held().await.unwrap();
        let header = |entry: &Bytes| SealedEntry::parse(entry.clone()).unwrap().unwrap().header;
        let numbers = |entries: &[Bytes]| {
            Vec::from_iter((entries.iter().map(header)).map(|h| (h.stamp.run, h.stamp.number)))
        };
        assert_eq!(numbers(&held), numbers(&self.entries), "{case}");
        Some(
            (held.iter().zip(&self.entries))
                .filter(|(a, b)| a != b)
                .count(),
        )
    }

    async fn salvage(&self) {
        let salvage = Salvage {
            folder: &self.folder(),
            table: &self.table,
            keys: &self.keys,
            memory: MEMORY,
            relays: false,
        };
        salvage.run().await.unwrap();
    }
}

#[tokio::test]
async fn a_flipped_bit_in_any_file_costs_at_most_one_entry_and_never_in_silence() {
    let (crashed, mut random) = (Crashed::new().await, StdRng::seed_from_u64(11));
    let mut stops = 0;
    for (name, bytes) in crashed.last() {
        if bytes.is_empty() || name.starts_with("LOG") || name.starts_with("OPTIONS") {
            continue;
        }
        let mut places = vec![4, bytes.len() - 1];
        places.extend((0..4).map(|_| random.random_range(0..bytes.len())));
        for at in places {
            let mut files = crashed.last();
            files.get_mut(&name).unwrap()[at] ^= 1 << random.random_range(0..8);
            let lost = crashed.lost_from(&files, &format!("{name} at {at}")).await;
            assert!(lost <= Some(1), "{name} at {at}: {lost:?}");
            stops += usize::from(lost.is_some());
        }
    }
    assert!(stops >= 20, "{stops}");
}

#[tokio::test]
async fn a_record_type_on_which_rocksdb_would_spin_is_damage_that_costs_nothing() {
    const TYPE_AT: usize = 6;
    let crashed = Crashed::new().await;
    let (log, whole) = (crashed.log(), crashed.last());
    let manifest = str::from_utf8(&whole["CURRENT"]).unwrap().trim().to_owned();
    let second_record = |name: &String| {
        let len = u16::from_le_bytes([whole[name][4], whole[name][5]]);
        TYPE_AT + 1 + usize::from(len)
    };
    for (name, header, bit) in [
        (&log, second_record(&log), 4),
        // The second block begins with the last part of a record.
        (&log, 32 << 10, 1),
        (&manifest, second_record(&manifest), 4),
    ] {
        let mut files = crashed.last();
        let record_type = &mut files.get_mut(name).unwrap()[header + TYPE_AT];
        *record_type ^= bit;
        assert_eq!(*record_type, 5, "{name} at {header}");
        assert_eq!(crashed.lost_from(&files, name).await, Some(0), "{name}");
    }
}

#[tokio::test]
async fn a_missing_or_halved_file_costs_only_the_entries_that_it_held() {
    let crashed = Crashed::new().await;
    for (name, bytes) in crashed.last() {
        if name.starts_with("LO") || name.starts_with("OPTIONS") || name == "IDENTITY" {
            continue;
        }
        let count = |bytes: &[u8]| memchr::memmem::find_iter(bytes, b"HRCE").count();
        let mut files = crashed.last();
        files.remove(&name);
        let lost = crashed.lost_from(&files, &format!("no {name}")).await;
        assert_eq!(lost, Some(count(&bytes)), "no {name}");

        let (kept, cut) = bytes.split_at(bytes.len() / 2);
        files.insert(name.clone(), kept.into());
        let lost = crashed.lost_from(&files, &format!("half {name}")).await;
        assert!(lost <= Some(count(cut) + 1), "half {name}: {lost:?}");
    }
}

#[tokio::test]
async fn a_log_that_is_cut_at_the_end_of_a_write_is_noticed() {
    let crashed = Crashed::new().await;
    for lost in [1, 7] {
        let (log, mut files) = (crashed.log(), crashed.last());
        files.insert(
            log.clone(),
            crashed.history[ENTRIES - 1 - lost][&log].clone(),
        );
        assert_eq!(crashed.lost_from(&files, "cut").await, Some(lost));
    }
}

#[tokio::test]
async fn a_torn_last_write_recovers_by_itself_whatever_the_mark_had_synced() {
    let crashed = Crashed::new().await;
    let (log, before) = (crashed.log(), &crashed.history[ENTRIES - 2]);
    let (synced, whole) = (before[&log].len(), crashed.last()[&log].clone());
    for end in [synced + 3, synced + 1_000, whole.len() - 1] {
        for (length, mark) in [(end, before), (whole.len(), &crashed.history[3])] {
            let (mut files, mut torn) = (crashed.last(), whole[..end].to_vec());
            torn.resize(length, 0);
            files.extend([(log.clone(), torn), (MARK.into(), mark[MARK].clone())]);
            crashed.lay_out(&files);
            assert!(crashed.held().await.unwrap() == crashed.entries[..ENTRIES - 1]);
        }
    }
}

#[tokio::test]
async fn damage_beyond_a_mark_that_lags_is_noticed_by_the_writes_after_it() {
    let crashed = Crashed::new().await;
    let (log, mut files) = (crashed.log(), crashed.last());
    files.insert(MARK.into(), crashed.history[3][MARK].clone());
    files.get_mut(&log).unwrap()[crashed.history[ENTRIES - 3][&log].len() + 500] ^= 1;
    assert_eq!(crashed.lost_from(&files, "lagging").await, Some(1));
}

#[tokio::test]
async fn a_salvage_that_was_killed_keeps_the_node_out_and_goes_on() {
    let crashed = Crashed::new().await;
    let (files, log) = (crashed.last(), crashed.log());
    let all = Vec::from_iter(files.keys());
    for (stage, moved) in [("salvage-moving", vec![&log]), ("salvage-reading", all)] {
        crashed.lay_out(&files);
        let (folder, aside) = (crashed.folder(), crashed.folder().join(stage));
        fs::create_dir(&aside).unwrap();
        for name in moved {
            fs::rename(folder.join(name), aside.join(name)).unwrap();
        }
        let refusal = crashed.held().await.unwrap_err();
        assert!(refusal.to_string().contains("not finished"), "{refusal}");
        crashed.salvage().await;
        assert!(crashed.held().await.unwrap() == crashed.entries);
    }
}

#[tokio::test]
async fn damage_met_by_a_reader_stops_the_spool() {
    let crashed = Crashed::new().await;
    let spool = crashed.open().unwrap();
    for (name, mut bytes) in crashed.files() {
        if name.ends_with(".sst") && bytes.len() > 10_000 {
            bytes[5_000] ^= 1;
            fs::write(crashed.folder().join(name), bytes).unwrap();
        }
    }
    assert!(!spool.read(0, usize::MAX).await.unwrap_err().is_retryable());
    assert!(spool.damaged().await.to_string().contains("--salvage"));
    assert!(spool.append(request(10)).await.is_err());
}
