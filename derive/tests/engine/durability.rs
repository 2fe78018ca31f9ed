//! The state's files, its memory, and its use from several threads.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arrow_array::StringArray;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use headrace_derive::engine::Aggregate::{CountRows, Max, Sum};
use headrace_derive::engine::{EngineError, Index, KeyHasher, Limits, MIN_MEMORY, State};
use headrace_table::{BlockId, RangeSet};

use crate::fixtures::{KEY, history, ints, open, rows, shown, window};

const DAY: Duration = Duration::from_secs(86_400);

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    (paths.flat_map(|path| {
        if path.is_dir() {
            files(&path)
        } else {
            vec![path]
        }
    }))
    .collect()
}

fn is_in_tables(folder: &Path, bytes: &[u8]) -> bool {
    let tables = files(folder)
        .into_iter()
        .filter(|path| path.extension().is_some_and(|e| e == "sst"));
    let mut contents = tables.filter_map(|path| std::fs::read(path).ok());
    contents.any(|content| content.windows(bytes.len()).any(|part| part == bytes))
}

/// A closed state with one checkpoint, in which one key has the values 0 to 99.
fn saved() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let state = open(folder.path());
    let index = state.index(1, &history(100, "int64")).unwrap();
    (index.absorb(BlockId(0), 0, &rows(0, 0..100, ints(0..100)))).unwrap();
    state.checkpoint().unwrap();
    folder
}

fn read_back(folder: &Path, key: &[u8; 32]) -> Result<String, EngineError> {
    let index = State::open(folder, key, 0)?.index(1, &history(100, "int64"))?;
    Ok(shown(&index.ask(&rows(0, [100], ints([0])))?[0]).remove(0))
}

#[test]
fn another_key_is_damage_and_a_wipe_starts_afresh() {
    let folder = saved();
    std::fs::write(folder.path().join("id"), "the caller's").unwrap();
    let refused = read_back(folder.path(), &[8; 32]);
    assert!(matches!(refused, Err(EngineError::Damaged { .. })));
    assert!(read_back(folder.path(), &KEY).unwrap().ends_with("98, 99]"));
    State::wipe(folder.path()).unwrap();
    assert_eq!(read_back(folder.path(), &[8; 32]).unwrap(), "[]");
    assert!(folder.path().join("id").exists());
}

#[test]
fn a_changed_file_is_never_misread() {
    let folder = saved();
    let (whole, mut noticed) = (read_back(folder.path(), &KEY).unwrap(), 0);
    for path in files(&folder.path().join("saved-1")) {
        let good = std::fs::read(&path).unwrap();
        let mut flipped = good.clone();
        if let Some(byte) = flipped.get_mut(good.len() / 3) {
            *byte ^= 1;
        }
        let cuts = (0..8).map(|eighths| Some(good[..good.len() * eighths / 8].to_vec()));
        for bad in cuts.chain([Some(flipped), None]) {
            match bad {
                Some(bad) => std::fs::write(&path, bad).unwrap(),
                None => std::fs::remove_file(&path).unwrap(),
            }
            match read_back(folder.path(), &KEY) {
                Ok(read) => assert_eq!(read, whole, "{path:?}"),
                Err(EngineError::Damaged { .. }) => noticed += 1,
                Err(error) => panic!("{path:?}: {error}"),
            }
            std::fs::write(&path, &good).unwrap();
        }
    }
    assert!(noticed >= 30, "{noticed}");
}

#[test]
fn another_format_is_named() {
    let folder = saved();
    let (options, path) = (rocksdb::Options::default(), folder.path().join("saved-1"));
    let mut nodes = options.clone();
    nodes.set_compaction_style(rocksdb::DBCompactionStyle::Universal);
    let db = rocksdb::DB::open_cf_with_opts(&options, path, [("nodes", nodes)]).unwrap();
    db.put("f", "2").unwrap();
    drop(db);
    let error = read_back(folder.path(), &KEY).unwrap_err();
    assert!(matches!(error, EngineError::Damaged { .. }));
    assert!(error.to_string().contains("format 2"), "{error}");
}

#[test]
fn an_open_folder_is_refused_and_left_alone() {
    let folder = saved();
    let state = open(folder.path());
    let is_in_use = |error| matches!(error, EngineError::InUse { .. });
    assert!(is_in_use(read_back(folder.path(), &KEY).unwrap_err()));
    assert!(is_in_use(State::wipe(folder.path()).unwrap_err()));
    state.checkpoint().unwrap();
}

#[test]
fn an_index_that_is_dropped_or_given_another_rule_is_empty() {
    let (folder, rule) = (saved(), history(100, "int64"));
    let state = open(folder.path());
    let other = state.index(2, &rule).unwrap();
    other
        .absorb(BlockId(0), 0, &rows(0, [1], ints([7])))
        .unwrap();
    let last =
        |index: &Index| Ok::<_, EngineError>(shown(&index.ask(&rows(0, [9], ints([0])))?[0]));
    state.keep_only(&[2]).unwrap();
    assert_eq!(last(&other).unwrap(), ["[7]"]);
    assert_eq!(state.index(1, &rule).unwrap().rows(), 0);

    let replaced = state.index(2, &history(3, "int64")).unwrap();
    assert!(matches!(last(&other), Err(EngineError::Invalid(_))));
    assert_eq!(last(&replaced).unwrap(), ["[]"]);
    replaced
        .absorb(BlockId(3), 0, &rows(0, [1], ints([8])))
        .unwrap();
    assert_eq!(replaced.tag_of(BlockId(0)).unwrap(), None);
    state.checkpoint().unwrap();
    drop((state, other, replaced));
    assert_eq!(open(folder.path()).index(2, &rule).unwrap().rows(), 0);
}

#[test]
fn values_are_sealed_and_a_scrub_takes_retracted_rows_off_the_disk() {
    let folder = tempfile::tempdir().unwrap();
    let state = open(folder.path());
    let secret = "a secret that must not be in the clear";
    let mut rows = rows(0, 0..20, Arc::new(StringArray::from(vec![secret; 20])));
    rows.keys = vec![ints((0..20).map(|row| row / 10))];
    let hashes = KeyHasher::new(&KEY).hash(&rows.keys).unwrap();
    // RocksDB may leave out the bytes that a key shares with the one before.
    let is_stored = |row: usize| is_in_tables(folder.path(), &hashes[row].unwrap().0[4..]);
    let index = state
        .index(1, &window(DAY, DAY, &[Max(0)], "string"))
        .unwrap();
    index.absorb(BlockId(0), 0, &rows).unwrap();
    state.checkpoint().unwrap();
    assert!(is_stored(0) && is_stored(10) && !is_in_tables(folder.path(), secret.as_bytes()));

    index
        .retract_rows(BlockId(0), 1, &RangeSet::from(0..10))
        .unwrap();
    state.scrub().unwrap();
    assert!(!is_stored(0) && is_stored(10));
    state.keep_only(&[]).unwrap();
    state.scrub().unwrap();
    assert!(!is_stored(10));
}

#[test]
fn many_keys_and_one_hot_key_stay_within_the_budget() {
    let folder = tempfile::tempdir().unwrap();
    let state = State::open(folder.path(), &KEY, MIN_MEMORY).unwrap();
    let rule = window(DAY, DAY, &[CountRows], "int64");
    let [cold, hot] = [1, 2].map(|id| state.index(id, &rule).unwrap());
    for block in 0..20 {
        let times = block * 10_000..(block + 1) * 10_000;
        let mut rows = rows(times.start as u64, times.clone(), ints(times.clone()));
        let counts = hot.advance(BlockId(block as u64), 0, &rows).unwrap();
        assert_eq!(&counts[0], &ints(times.clone()));
        rows.keys = vec![ints(times.clone().map(|time| time % 100_000))];
        let counts = cold.advance(BlockId(block as u64), 0, &rows).unwrap();
        assert_eq!(&counts[0], &ints(times.map(|time| time / 100_000)));
        assert!(
            state.usage().memory_bytes <= MIN_MEMORY as u64,
            "{:?}",
            state.usage()
        );
    }
    state.checkpoint().unwrap();
    assert!(state.usage().disk_bytes > MIN_MEMORY as u64);
}

#[test]
fn asking_and_checkpoints_beside_advancing_see_whole_prefixes() {
    let (folder, is_done) = (tempfile::tempdir().unwrap(), AtomicBool::new(false));
    let rule = window(DAY, DAY, &[CountRows, Sum(0)], "int64");
    let limits = Limits {
        cache_bytes: 50_000,
        leaf_rows: 2,
        ..Limits::within(0)
    };
    // How many rows it holds, which must be those with the values 0, 1, 2 and so on.
    let prefix = |index: &Index| {
        let answer = index.ask(&rows(0, [1 << 30], ints([0]))).unwrap();
        let [count, sum] = [0, 1].map(|at| answer[at].as_primitive::<Int64Type>().value(0));
        assert_eq!(sum, count * (count - 1) / 2);
        count
    };
    let state = State::open_with(folder.path(), &KEY, limits).unwrap();
    let indexes = [1, 2].map(|id| state.index(id, &rule).unwrap());
    std::thread::scope(|scope| {
        let writers = indexes.each_ref().map(|index| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    let block = index.next_block();
                    let values = block.0 as i64 * 600..(block.0 as i64 + 1) * 600;
                    let times = values.clone().map(|value| value * 7919 % 10_007);
                    (index.advance(block, 0, &rows(block.0 * 600, times, ints(values)))).unwrap();
                }
            })
        });
        let saver = scope.spawn(|| {
            while indexes.iter().any(|index| index.next_block() < BlockId(5)) {
                state.checkpoint().unwrap();
                if is_done.load(Relaxed) {
                    return;
                }
            }
            state.checkpoint().unwrap();
            is_done.store(true, Relaxed);
        });
        let asker = scope.spawn(|| {
            while !is_done.load(Relaxed) {
                assert!(prefix(&indexes[0]) <= prefix(&indexes[0]));
                std::thread::yield_now();
            }
        });
        // Any thread's end, even by a panic, must end the others.
        while !writers
            .iter()
            .chain([&saver, &asker])
            .any(|thread| thread.is_finished())
        {
            std::thread::sleep(Duration::from_millis(5));
        }
        is_done.store(true, Relaxed);
    });
    drop((state, indexes));
    let state = open(folder.path());
    for index in [1, 2].map(|id| state.index(id, &rule).unwrap()) {
        let blocks = index.next_block().0;
        assert!(blocks >= 5);
        assert_eq!(prefix(&index), blocks as i64 * 600);
        index.retract_from(BlockId(0)).unwrap();
        assert_eq!((index.rows(), prefix(&index)), (0, 0));
    }
}
