//! Writers, upkeepers, an eraser, a sweeper and slow readers share a faulty store. They are paused
//! and killed at random. Each row holds its own position, which is all the model that readers need.
//! Some tables begin in the first format, and are upgraded in mid-run.
//!
//! `make simulate` runs more seeds, or replays one.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::join_all;
use headrace_settings::{Size, Span};
use headrace_table::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};

use crate::faulty_store::{FaultyStore, NAP};
use crate::fixture::{Fixture, erasure, numbers_in, offsets};

const ROWS: u64 = 120;
const SECOND: Duration = Duration::from_secs(1);
const COLUMNS: [ColumnId; 2] = [ColumnId::POSITION, ColumnId(1)];

struct World {
    seed: u64,
    fixture: Fixture,
    config: UpkeepConfig,
    rng: Rc<RefCell<StdRng>>,
    model: RefCell<Model>,
}

#[derive(Default)]
struct Model {
    /// The rows that an erasure has set out to remove, and those of them that it reported removed.
    doomed: BTreeSet<i64>,
    erased: BTreeSet<i64>,
    /// Each block's first position, rows and commit time, as first seen.
    blocks: BTreeMap<BlockId, (Position, u32, Timestamp)>,
    /// What has happened at least once.
    seen: BTreeSet<&'static str>,
}

impl World {
    fn up_to(&self, most: Duration) -> Duration {
        most.mul_f64(self.rng.borrow_mut().random())
    }

    fn saw(&self, event: &'static str) {
        self.model.borrow_mut().seen.insert(event);
    }

    /// Lets the errors pass that a process is meant to get over.
    fn tolerate<T>(&self, outcome: Result<T>) -> Option<T> {
        let passing = |error: &TableError| match error {
            TableError::Overtaken { .. } => self.saw("overtaken"),
            TableError::Conflict(_) | TableError::Store { .. } => {}
            _ => panic!("seed {}: {error}", self.seed),
        };
        outcome.inspect_err(passing).ok()
    }

    async fn persist<T>(&self, attempt: impl AsyncFn() -> Result<T>) -> T {
        loop {
            if let Some(value) = self.tolerate(attempt().await) {
                return value;
            }
        }
    }

    /// Runs `life` in one process after another, until it ends by itself.
    async fn process(&self, life: impl AsyncFn(Table)) {
        loop {
            let rng = self.rng.clone();
            let nap = move || {
                let mut rng = rng.borrow_mut();
                [(); 2].map(|()| SECOND * 15 * rng.random_ratio(1, 60).into())
            };
            let table = self.persist(async || self.fixture.reopen().await).await;
            let life = NAP.scope(Box::new(nap), life(table));
            if timeout(self.up_to(60 * SECOND), life).await.is_ok() {
                return;
            }
        }
    }

    async fn write(&self, table: Table) {
        while let from @ ..ROWS = table.offset("source").unwrap_or(0) {
            sleep(self.up_to(2 * SECOND)).await;
            let to = ROWS.min(from + self.rng.borrow_mut().random_range(1..4));
            let numbers = Vec::from_iter(from as i64..to as i64);
            let file = self.persist(async || self.fixture.stage(&table, &numbers).await);
            let files = vec![file.await];
            let commit = async || {
                table
                    .commit(files.clone(), offsets("source", from..to))
                    .await
            };
            while commit().await.is_err_and(|error| {
                let again = error.is_retryable();
                self.tolerate::<()>(Err(error));
                again
            }) {}
        }
    }

    async fn keep_up(&self, table: Table) {
        let mut upkeep =
            Upkeep::new(table, self.fixture.keys.clone(), self.config.clone()).unwrap();
        loop {
            let pass = upkeep.pass().await;
            for (event, count) in [
                ("merge", pass.files_merged),
                ("expiry", pass.rows_expired),
                ("held", pass.held_by.is_some().into()),
                ("trim", pass.commits_trimmed),
            ] {
                (count > 0).then(|| self.saw(event));
            }
            for (_, error) in pass.failures {
                self.tolerate::<()>(Err(error));
            }
            sleep(self.up_to(6 * SECOND)).await;
        }
    }

    async fn upgrade(&self, table: Table) {
        loop {
            sleep(self.up_to(60 * SECOND)).await;
            if self.tolerate(table.upgrade().await) == Some(true) {
                self.saw("upgrade");
            }
        }
    }

    async fn sweep(&self, table: Table) {
        loop {
            sleep(self.up_to(20 * SECOND)).await;
            if self.tolerate(table.sweep(self.up_to(5 * SECOND)).await) > Some(0) {
                self.saw("orphan");
            }
        }
    }

    async fn erase(&self, table: Table) {
        loop {
            sleep(self.up_to(15 * SECOND)).await;
            let end = self
                .persist(async || table.refresh().await)
                .await
                .next_position
                .0 as i64;
            let pick = |_| end - self.rng.borrow_mut().random_range(1..25);
            let rows = BTreeSet::from_iter((0..3).map(pick));
            self.model.borrow_mut().doomed.extend(&rows);
            let chosen = rows.clone();
            let erasure = erasure(&table, move |n| chosen.contains(&n));
            self.persist(async || erasure.run(&table, &self.fixture.keys).await)
                .await;
            self.model.borrow_mut().erased.extend(rows);
        }
    }

    /// Makes passes over all that is left, listing spans long before it reads them.
    async fn read(&self, table: Table) {
        let reader = BlockReader::new(table.clone(), self.fixture.keys.clone());
        loop {
            sleep(self.up_to(20 * SECOND)).await;
            let holder = format!("{:?}", self.up_to(SECOND));
            let from = table.head().oldest_position;
            let lasts = Some(61 * SECOND);
            let erased = self.model.borrow().erased.clone();
            self.persist(async || table.hold(&holder, from, lasts).await)
                .await;
            // The hold outlasts the process, so these may not expire.
            let oldest = table.head().oldest_block;
            for span in self.persist(async || table.spans(oldest, 40).await).await {
                sleep(self.up_to(SECOND / 2 * span.blocks().len() as u32)).await;
                let schema = table.schema();
                let fetch = async || reader.fetch_span_latest(&span, &schema, &COLUMNS).await;
                let fetched = self.persist(fetch).await;
                if span.blocks().len() > 1 && fetched.span().first().file() != span.first().file() {
                    self.saw("span followed");
                }
                if !fetched.span().is_whole() {
                    self.saw("part of a row group");
                }
                let rows = fetched.decode_blocks(&COLUMNS).unwrap();
                for block in span.blocks() {
                    self.check(block, &rows.of_block(block.id).unwrap(), &erased);
                }
            }
            self.persist(async || table.release(&holder).await).await;
        }
    }

    fn check(&self, block: &Block, rows: &arrow_array::RecordBatch, erased: &BTreeSet<i64>) {
        let (seed, mut model) = (self.seed, self.model.borrow_mut());
        let shape = (block.first, block.rows, block.commit_time);
        assert_eq!(
            *model.blocks.entry(block.id).or_insert(shape),
            shape,
            "seed {seed}"
        );
        let numbers = numbers_in(rows.column(1));
        assert_eq!(numbers, numbers_in(rows.column(0)), "seed {seed}");
        for row in block.first.0 as i64..block.end().0 as i64 {
            match numbers.contains(&row) {
                true => assert!(!erased.contains(&row), "seed {seed}: {row} came back"),
                false => assert!(model.doomed.contains(&row), "seed {seed}: {row} was lost"),
            }
        }
        if numbers.len() < block.stored_rows() as usize {
            model.seen.insert("erasure in mid-pass");
        }
    }

    /// With faults over, upkeep must finish, and leave only what the table uses.
    async fn settle(&self) {
        let (seed, fixture) = (self.seed, &self.fixture);
        sleep(100 * SECOND).await;
        let config = UpkeepConfig {
            retain_size: None,
            delete_after: Span(Duration::ZERO),
            ..self.config.clone()
        };
        fixture.tidy(&config).await;
        let table = fixture.reopen().await.unwrap();
        table.sweep(Duration::ZERO).await.unwrap();
        assert_eq!(fixture.problems().await, [""; 0], "seed {seed}");

        let (files, erased) = (fixture.files().await, self.model.borrow().erased.clone());
        let read = fixture.read(&table.schema(), &["_position", "n"]).await;
        let blocks = Vec::from_iter(files.iter().flat_map(|file| &file.blocks));
        let mut next = table.head().oldest_position;
        for (block, rows) in blocks.iter().zip(read.unwrap()) {
            assert_eq!(
                std::mem::replace(&mut next, block.end()),
                block.first,
                "seed {seed}"
            );
            self.check(block, &rows, &erased);
        }
        assert_eq!(next, Position(ROWS), "seed {seed}");
        if table.format() == Format::LATEST {
            let is_regrouped = |file: &TableFile| file.spans().len() == 1;
            assert!(files.iter().all(is_regrouped), "seed {seed}");
        }
        let paths = BTreeSet::from_iter(files.iter().map(TableFile::path));
        assert_eq!(
            fixture.stored("data").await,
            Vec::from_iter(paths),
            "seed {seed}"
        );
        let usage = table.usage();
        let counted = files.iter().fold([0; 3], |[files, bytes, rows], file| {
            [files + 1, bytes + file.bytes(), rows + file.rows()]
        });
        assert_eq!(
            [usage.files, usage.bytes, usage.rows],
            counted,
            "seed {seed}"
        );
        assert_eq!(
            usage.rows + usage.erased_rows + usage.expired_rows,
            ROWS,
            "seed {seed}"
        );
    }
}

async fn simulate(seed: u64) -> BTreeSet<&'static str> {
    let store = FaultyStore::new(seed);
    let format = [Format::FIRST, Format::LATEST][seed as usize / 2 % 2];
    let world = World {
        seed,
        fixture: Fixture::simulated_as(format, store.clone()).await,
        config: UpkeepConfig {
            interval: Span(SECOND),
            file_size: Size(16_000),
            delete_after: Span(SECOND * (seed % 3) as u32),
            keep_commits: 4,
            retain_size: seed.is_multiple_of(2).then_some(Size(24_000)),
            ..UpkeepConfig::default()
        },
        rng: Rc::new(RefCell::new(StdRng::seed_from_u64(seed))),
        model: RefCell::default(),
    };
    store.faulty.store(true, Ordering::Relaxed);
    tokio::select! {
        biased;
        _ = join_all([(); 2].map(|()| world.process(async |table| world.write(table).await))) => {}
        _ = join_all([(); 2].map(|()| world.process(async |table| world.keep_up(table).await))) => {}
        () = world.process(async |table| world.upgrade(table).await) => {}
        () = world.process(async |table| world.sweep(table).await) => {}
        () = world.process(async |table| world.erase(table).await) => {}
        _ = join_all([(); 2].map(|()| world.process(async |table| world.read(table).await))) => {}
    }
    store.faulty.store(false, Ordering::Relaxed);
    world.settle().await;
    world.model.into_inner().seen
}

/// The seeds that `HEADRACE_SEEDS=FROM..TO` asks for. Each is printed as it begins, so that even a
/// run that hangs can be replayed.
fn chosen_seeds() -> Option<impl Iterator<Item = u64>> {
    let range = std::env::var("HEADRACE_SEEDS").ok()?;
    let (from, to) = range.split_once("..").expect("HEADRACE_SEEDS is FROM..TO");
    Some((from.parse().unwrap()..to.parse().unwrap()).inspect(|seed| println!("seed {seed}")))
}

#[tokio::test(start_paused = true)]
async fn no_row_is_lost_moved_or_brought_back() {
    if let Some(chosen) = chosen_seeds() {
        for seed in chosen {
            Box::pin(simulate(seed)).await;
        }
        return;
    }
    let all = [
        "erasure in mid-pass",
        "expiry",
        "held",
        "merge",
        "orphan",
        "overtaken",
        "part of a row group",
        "span followed",
        "trim",
        "upgrade",
    ];
    let mut seen = BTreeSet::new();
    // The rarest events may take more than the usual seeds.
    for seed in 0..100 {
        seen.extend(Box::pin(simulate(seed)).await);
        if seed >= 11 && seen.len() == all.len() {
            break;
        }
    }
    assert_eq!(seen, all.into());
}
