//! Two compactors, the commit log and two ingest nodes under seeded faults, in simulated time.
//!
//! Senders work through a script while faults strike. Then the faults stop, and the table must come
//! to hold each row once. `make simulate` runs more seeds, or replays one.

mod faults;
mod group;
mod scenes;
mod script;
mod upstream;

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use futures::StreamExt;
use futures::future::join_all;
use headrace_table::stages::Demand;
use headrace_table::{BlockId, BlockReader, Environment, Format, Keys, Schema, Table, TableConfig};
use object_store::ObjectStore;
use object_store::memory::InMemory;
use tempfile::TempDir;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::faults::{Dice, FaultyStore};
use self::group::Group;
use self::script::Script;
use self::upstream::{Node, Topic};
use super::{Compactor, DemandWatch};
use crate::JoinConfig;
use crate::budget::Budget;
use crate::metrics::CompactorMetrics;
use crate::pulse::Pulse;
use crate::shape::Shape;
use crate::source::Share;

const COMMIT_INTERVAL: Duration = Duration::from_millis(200);

struct World {
    dice: Arc<Dice>,
    store: Arc<InMemory>,
    env: Environment,
    /// Reached without faults.
    table: Table,
    keys: Arc<Keys>,
    join: Option<JoinConfig>,
    shape: Shape,
    topic: Topic,
    nodes: [Node; 2],
    metrics: CompactorMetrics,
}

/// What a run came to.
#[derive(Debug, PartialEq)]
struct Outcome {
    /// Each row's id and clicks, in the table's order.
    rows: Vec<(i64, Option<i64>)>,
    commits: u64,
    conflicts: u64,
    rebalances: u64,
    crashes: BTreeSet<String>,
}

impl World {
    async fn new(seed: u64, join: Option<JoinConfig>, format: Format) -> Self {
        let (dice, store) = (Dice::new(seed), Arc::new(InMemory::new()));
        let mut env = Environment::simulated(store.clone(), seed);
        env.format_of_new_tables = format;
        let keys = Arc::new(repeatable_keys());
        let columns = ["id", "clicks"].map(|name| (name.into(), "int64".parse().unwrap()));
        let (config, schema) = (TableConfig::new("sim"), Schema::from_columns(columns));
        let table = Table::create_in(env.clone(), &config, schema, &keys);
        let table = table.await.unwrap();
        let shards = join.as_ref().map(|join| join.shards);
        Self {
            nodes: [0, 1].map(|index| Node::new(index, &table, &keys, shards)),
            shape: Shape::new(table.schema(), join.as_ref()).unwrap(),
            topic: Topic::new(&dice),
            metrics: CompactorMetrics::default(),
            dice,
            store,
            env,
            table,
            keys,
            join,
        }
    }

    async fn run(&self) -> Outcome {
        join_all(self.nodes.iter().map(Node::begin_run)).await;
        let script = Script::new(self);
        let group = Group::new(&self.dice, self.join.as_ref());
        let foreground = async {
            script.play().await;
            // A join writes its rows a window later, and must meet faults then too.
            sleep((self.join.as_ref()).map_or(Duration::ZERO, |join| 4 * join.window.0)).await;
            self.dice.stop_faults();
            while self.table.refresh().await.unwrap().next_position.0 < script.rows() {
                sleep(COMMIT_INTERVAL).await;
            }
            // Time for any repeat to follow.
            sleep(Duration::from_secs(4)).await;
        };
        tokio::select! {
            biased;
            done = tokio::time::timeout(Duration::from_secs(60), foreground) => {
                done.expect("rows are still missing long after the faults stopped");
            }
            _ = join_all(group.members().map(|shares| self.keep_compacting(shares))) => {}
            () = group.keep_rebalancing() => {}
            _ = join_all(self.nodes.iter().map(|node| node.relay(&self.topic))) => {}
            () = self.send_watermarks() => {}
            () = self.ask_for_commits_at_times() => {}
        }
        let outcome = Outcome {
            rows: self.read_table().await,
            commits: self.table.head().commit.0,
            conflicts: self.metrics.conflicts.get(),
            rebalances: self.metrics.rebalances.get(),
            crashes: self.dice.crashes.lock().clone(),
        };
        script.audit(&outcome.rows, group.splits);
        self.check_orphans_are_swept().await;
        outcome
    }

    async fn keep_compacting(&self, shares: watch::Receiver<Share>) {
        loop {
            let crashed = CancellationToken::new();
            let mut env = self.env.clone();
            env.store = Arc::new(FaultyStore {
                inner: Arc::clone(&self.store),
                dice: Arc::clone(&self.dice),
                crashed: crashed.clone(),
            });
            tokio::select! {
                biased;
                () = crashed.cancelled() => {}
                () = self.compact(env, shares.clone()) => {}
            }
            self.dice.pause(0..300).await;
        }
    }

    async fn compact(&self, env: Environment, shares: watch::Receiver<Share>) {
        let table = match Table::open_in(env, &TableConfig::new("sim")).await {
            Err(error) if error.is_retryable() => return,
            opened => opened.unwrap(),
        };
        let compactor = self.compactor(table, shares);
        compactor.run(&CancellationToken::new()).await.unwrap();
    }

    fn compactor(&self, table: Table, shares: watch::Receiver<Share>) -> Compactor {
        Compactor {
            table,
            keys: Arc::clone(&self.keys),
            sources: vec![Arc::new(self.topic.clone())],
            shares,
            pulse: Pulse::default(),
            join: self.join.clone(),
            commit_interval: COMMIT_INTERVAL,
            demand: Some(DemandWatch::default()),
            // Short enough to sweep the file of a writer that was only paused.
            orphan_age: Duration::from_millis(700),
            budget: Budget {
                rows: self.dice.roll(500..8_000) as usize,
                ..Budget::new(Budget::SMALLEST)
            },
            metrics: self.metrics.clone(),
        }
    }

    async fn send_watermarks(&self) {
        loop {
            sleep(COMMIT_INTERVAL).await;
            if self.join.is_some() {
                self.nodes
                    .iter()
                    .for_each(|node| _ = node.append_watermark());
            }
        }
    }

    /// Each demand lapses well before the next.
    async fn ask_for_commits_at_times(&self) {
        loop {
            self.dice.pause(0..6_000).await;
            self.ask_for_commits().await;
            sleep(Duration::from_secs(10)).await;
        }
    }

    async fn ask_for_commits(&self) {
        let demand = Demand {
            step_rows: 1,
            max_wait: None,
        };
        self.table.refresh().await.unwrap();
        demand.publish(&self.table).await.unwrap();
    }

    async fn read_table(&self) -> Vec<(i64, Option<i64>)> {
        self.table.refresh().await.unwrap();
        let reader = BlockReader::new(self.table.clone(), Arc::clone(&self.keys));
        let schema = self.table.schema();
        let columns = Vec::from_iter(schema.columns.iter().map(|column| column.id));
        let mut rows = Vec::new();
        for block in self.table.blocks(BlockId(0), 100_000).await.unwrap() {
            let fetched = reader.fetch(&block, &schema, &columns).await.unwrap();
            let batch = fetched.decode(&columns).unwrap();
            let [ids, clicks] = [0, 1].map(|index| {
                let plain = arrow_cast::cast(batch.column(index), &arrow_schema::DataType::Int64);
                Vec::from_iter(plain.unwrap().as_primitive::<Int64Type>())
            });
            rows.extend(ids.into_iter().flatten().zip(clicks));
        }
        rows
    }

    async fn check_orphans_are_swept(&self) {
        let blocks = self.table.blocks(BlockId(0), 100_000).await.unwrap();
        let committed = BTreeSet::from_iter(blocks.iter().map(|block| block.file().to_owned()));
        self.table.sweep(Duration::ZERO).await.unwrap();
        let stored = self.store.list(Some(&"data".into()));
        let stored = stored.map(|file| file.unwrap().location.to_string());
        assert_eq!(stored.collect::<BTreeSet<_>>().await, committed);
    }
}

/// Keyed hashes choose the shards, so their key must be the same in every run.
fn repeatable_keys() -> Keys {
    let folder = scratch_folder();
    let path = folder.path().join("keys.toml");
    Keys::create(&path).unwrap();
    let text = std::fs::read_to_string(&path).unwrap();
    let random = text.lines().find(|line| line.starts_with("identity"));
    let zeros = format!("identity = \"{}=\"", "A".repeat(43));
    std::fs::write(&path, text.replace(random.unwrap(), &zeros)).unwrap();
    Keys::load(&path).unwrap()
}

/// In memory where possible, since RocksDB syncs several files whenever a join starts.
fn scratch_folder() -> TempDir {
    (tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir())).unwrap()
}

fn simulate(seed: u64, join: Option<&JoinConfig>) -> Outcome {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let run = async {
        World::new(seed, join.cloned(), Format::LATEST)
            .await
            .run()
            .await
    };
    panic::catch_unwind(AssertUnwindSafe(|| runtime.block_on(run)))
        .unwrap_or_else(|_| panic!("the simulation failed with seed {seed}"))
}

/// The seeds that `HEADRACE_SEEDS=FROM..TO` asks for. Each is printed as it begins, so that even a
/// run that hangs can be replayed.
fn chosen_seeds() -> Option<impl Iterator<Item = u64>> {
    let range = std::env::var("HEADRACE_SEEDS").ok()?;
    let (from, to) = range.split_once("..").expect("HEADRACE_SEEDS is FROM..TO");
    Some((from.parse().unwrap()..to.parse().unwrap()).inspect(|seed| println!("seed {seed}")))
}

/// Runs the seeds, and fails unless they reached both sides of each of the durable `writes`.
fn simulate_all(seeds: Range<u64>, join: Option<&JoinConfig>, writes: &[&str]) {
    if let Some(chosen) = chosen_seeds() {
        return chosen.for_each(|seed| _ = simulate(seed, join));
    }
    let outcomes = Vec::from_iter(seeds.map(|seed| simulate(seed, join)));
    assert!(outcomes.iter().any(|outcome| outcome.conflicts > 0));
    assert!(outcomes.iter().any(|outcome| outcome.rebalances > 2));
    let sides = writes
        .iter()
        .flat_map(|w| [format!("before {w}"), format!("after {w}")]);
    let relay = ["before a part is delivered", "before the spool is trimmed"];
    for point in sides.chain(relay.map(String::from)) {
        let reached = outcomes.iter().any(|run| run.crashes.contains(&point));
        assert!(reached, "no seed crashed {point}");
    }
}

#[test]
fn every_row_lands_once_and_in_order() {
    let writes = [
        "put data",
        "put log",
        "put index",
        "put checkpoints",
        "delete data",
    ];
    simulate_all(0..300, None, &writes);
}

fn click_join(folder: &TempDir) -> JoinConfig {
    let section = r#"
        key = "id"
        window = "1s"
        shards = 3
        outcomes.clicks = { type = "int64", default = 0, combine = "sum" }
    "#;
    let mut join: JoinConfig = headrace_settings::parse_toml(section, "[join]").unwrap();
    join.resolve(folder.path());
    join
}

#[test]
fn every_event_gets_each_of_its_outcomes_once() {
    let folder = scratch_folder();
    simulate_all(0..30, Some(&click_join(&folder)), &["put data", "put log"]);
}

#[test]
fn a_seed_replays_exactly() {
    let folder = scratch_folder();
    for (seed, join) in [(1, None), (2, None), (3, Some(&click_join(&folder)))] {
        assert_eq!(simulate(seed, join), simulate(seed, join));
    }
}
