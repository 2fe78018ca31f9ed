//! The processes, each of which lives many lives, and the ledger of what they were told.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::join_all;
use headrace_derive::amend::{Amendment, Statement};
use headrace_derive::definition::{Context, DeriveConfig, Proposal, Source};
use headrace_derive::erasure::Eraser;
use headrace_derive::role::{Deriver, Options};
use headrace_settings::{Size, Span, parse_toml};
use headrace_table::{CommitNumber, Result, Table, TableError, Upkeep, UpkeepConfig};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::faulty_store::NAP;
use crate::model::{Event, SECTIONS};
use crate::site::{Site, columns, progress, rows_written};

pub const ROWS: u64 = 100;
const SECOND: Duration = Duration::from_secs(1);

pub struct World {
    pub events: Site,
    /// The lookup's source.
    pub users: Site,
    pub ledger: RefCell<Ledger>,
    seed: u64,
    states: TempDir,
    is_settling: Cell<bool>,
    rng: Rc<RefCell<StdRng>>,
}

#[derive(Default)]
pub struct Ledger {
    /// The events that an erasure has set out to remove.
    pub doomed: BTreeSet<i64>,
    pub erased: Vec<Erased>,
    pub amendments: Vec<Change>,
    /// Commands that were killed are run again.
    unfinished_erasure: Option<Erased>,
    has_unfinished_amendment: bool,
}

#[derive(Clone, Debug)]
pub struct Erased {
    pub rows: BTreeSet<i64>,
    pub is_in_source: bool,
    /// The events' last commit when the erasure reported success.
    pub by_commit: CommitNumber,
}

/// Sets a key or a value in every other row of a range.
#[derive(Clone)]
pub struct Change {
    column: &'static str,
    value: i64,
    rows: Range<i64>,
}

impl Change {
    pub fn apply_to(&self, event: &mut Event) {
        match self.column {
            _ if !self.rows.contains(&event.n) || event.n % 2 != 0 => {}
            "user" => event.user = Some(self.value),
            _ => event.mark = self.value,
        }
    }

    fn statement(&self) -> Statement {
        let Range { start, end } = self.rows;
        Statement {
            assignments: vec![format!("\"{}\" = {}", self.column, self.value)],
            filter: Some(format!("n >= {start} AND n < {end} AND n % 2 = 0")),
            ..Statement::default()
        }
    }
}

impl World {
    pub async fn new(seed: u64) -> Self {
        Self {
            events: Site::new(2 * seed, "events", Some("ts")).await,
            users: Site::new(2 * seed + 1, "users", None).await,
            ledger: RefCell::default(),
            seed,
            is_settling: Cell::new(false),
            states: tempfile::tempdir().unwrap(),
            rng: Rc::new(RefCell::new(StdRng::seed_from_u64(seed))),
        }
    }

    /// Of every four seeds, two have amendments and two have expiry, and one has neither.
    pub async fn run_with_faults(&self) {
        let (events, users) = (&self.events, &self.users);
        let has_sections = &Cell::new(false);
        let writer = |()| self.process(events, async |t| self.write(events, t, ROWS, 4).await);
        let upkeeper = |()| self.process(events, async |t| self.keep_up(t).await);
        let deriver = |name| self.process(events, async move |t| self.derive(t, name).await);
        tokio::select! {
            biased;
            () = self.fault_in_spells() => {}
            _ = join_all([(); 2].map(writer)) => {}
            _ = join_all([(); 2].map(upkeeper)) => {}
            _ = join_all(["first", "second"].map(deriver)) => {}
            () = self.process(users, async |t| self.write(users, t, u64::MAX, 20).await) => {}
            () = self.process(events, async |t| self.define(t, has_sections).await) => {}
            () = self.process(events, async |t| self.erase(t).await) => {}
            () = self.process(events, async |t| self.amend(t).await), if self.seed & 1 != 0 => {}
        }
        self.set_faulty(false);
    }

    /// With the faults over, what was begun must finish, and every row must be filled.
    pub async fn settle(&self) {
        let finishing = async {
            self.is_settling.set(true);
            sleep(100 * SECOND).await;
            let table = self.events.open().await.unwrap().table;
            self.apply_sections(&table, &[]).await.unwrap();
            self.finish_erasure(&table).await;
            self.finish_amendment(&table).await;
            let deriver = self.deriver(table.clone(), "first");
            deriver.catch_up().await.unwrap();
            let verified = table.verify(Some(&self.events.keys), drop).await.unwrap();
            assert!(verified.problems.is_empty(), "{:?}", verified.problems);
        };
        timeout(1000 * SECOND, finishing).await.expect("a stall");
    }

    fn site_of(&self, is_source: bool) -> &Site {
        if is_source { &self.users } else { &self.events }
    }

    /// An erasure takes hundreds of requests, and under constant faults would never get far.
    async fn fault_in_spells(&self) {
        loop {
            for (is_faulty, longest) in [(true, 5), (false, 20)] {
                self.set_faulty(is_faulty);
                sleep(self.up_to(longest * SECOND)).await;
            }
        }
    }

    fn set_faulty(&self, is_faulty: bool) {
        for site in [&self.events, &self.users] {
            site.store.faulty.store(is_faulty, Ordering::Relaxed);
        }
    }

    fn up_to(&self, most: Duration) -> Duration {
        most.mul_f64(self.rng.borrow_mut().random())
    }

    fn pick(&self, range: Range<i64>) -> i64 {
        self.rng.borrow_mut().random_range(range)
    }

    /// Runs `life` in one process after another, until it ends by itself.
    async fn process(&self, site: &Site, life: impl AsyncFn(Table)) {
        loop {
            let rng = self.rng.clone();
            let nap = move || {
                let mut rng = rng.borrow_mut();
                [(); 2].map(|()| SECOND * 15 * rng.random_ratio(1, 100).into())
            };
            let table = persist(async || site.open().await).await.table;
            let life = NAP.scope(Box::new(nap), Box::pin(life(table)));
            if timeout(self.up_to(90 * SECOND), life).await.is_ok() {
                return;
            }
        }
    }

    async fn write(&self, site: &Site, table: Table, rows: u64, longest_pause: u32) {
        while rows_written(&table) < rows {
            sleep(self.up_to(longest_pause * SECOND)).await;
            let from = rows_written(&table);
            let to = rows.min(from + self.pick(1..4) as u64);
            if from < to {
                let file = persist(async || site.stage(&table, from..to).await).await;
                tolerate(table.commit(vec![file], progress(from..to)).await);
            }
            tolerate(table.refresh().await);
        }
    }

    async fn keep_up(&self, table: Table) {
        let config = UpkeepConfig {
            interval: Span(SECOND),
            file_size: Size(32_000),
            delete_after: Span(SECOND * (self.seed % 3) as u32),
            keep_commits: 16,
            retain_age: (self.seed & 2 != 0).then_some(Span(40 * SECOND)),
            ..UpkeepConfig::default()
        };
        let mut upkeep = Upkeep::new(table, self.events.keys.clone(), config).unwrap();
        loop {
            for (_, error) in upkeep.pass().await.failures {
                tolerate::<()>(Err(error));
            }
            sleep(self.up_to(10 * SECOND)).await;
        }
    }

    fn deriver(&self, table: Table, name: &str) -> Deriver {
        let users = self.users.clone();
        let options = Options {
            open_source: Arc::new(move |_| users.opening()),
            ..Options::new(self.states.path().join(name))
        };
        Deriver::new(table, self.events.keys.clone(), options)
    }

    async fn derive(&self, table: Table, name: &str) {
        let state = self.states.path().join(name);
        if self.pick(0..4) == 0 && state.exists() {
            std::fs::remove_dir_all(state).unwrap();
        }
        (self.deriver(table, name).run(CancellationToken::new())).await;
    }

    /// Adds the sections to a table that has rows, and now and then rebuilds one.
    async fn define(&self, table: Table, has_sections: &Cell<bool>) {
        if !has_sections.get() {
            sleep(self.up_to(15 * SECOND)).await;
            persist(async || self.apply_sections(&table, &[]).await).await;
            has_sections.set(true);
        }
        loop {
            sleep(self.up_to(80 * SECOND)).await;
            let name = ["about", "recent", "lately"][self.pick(0..3) as usize];
            tolerate(self.apply_sections(&table, &[name.into()]).await);
        }
    }

    async fn apply_sections(&self, table: &Table, rebuilt: &[String]) -> Result<()> {
        table.catch_up().await?;
        let config: DeriveConfig = parse_toml(SECTIONS, "the sections").unwrap();
        let context = Context {
            columns: &columns(),
            event_time: Some("ts"),
            stored: Some(&table.schema()),
            keys: &self.events.keys,
            default_delay: Duration::ZERO,
            sources: &BTreeMap::from([("about".into(), self.users.open().await?)]),
        };
        let proposal = Proposal::new(&config, &context)?;
        let (path, rebuilt) = (Path::new("/events.toml"), proposal.with_readers(rebuilt));
        (proposal.apply(table, context.keys, path, &rebuilt).await).map(drop)
    }

    async fn erase(&self, table: Table) {
        loop {
            self.finish_erasure(&table).await;
            sleep(self.up_to(20 * SECOND)).await;
            let is_in_source = self.pick(0..3) == 0;
            let site = self.site_of(is_in_source);
            let end = rows_written(&persist(async || site.open().await).await.table) as i64;
            let reach = if is_in_source { 6 } else { 25 };
            let rows = BTreeSet::from_iter((0..3).map(|_| end - self.pick(1..reach)));
            let mut ledger = self.ledger.borrow_mut();
            ledger.doomed.extend(rows.iter().filter(|_| !is_in_source));
            ledger.unfinished_erasure = Some(Erased {
                rows,
                is_in_source,
                by_commit: CommitNumber(0),
            });
        }
    }

    async fn finish_erasure(&self, table: &Table) {
        let Some(mut erased) = self.ledger.borrow().unfinished_erasure.clone() else {
            return;
        };
        let site = self.site_of(erased.is_in_source);
        let numbers = Vec::from_iter(erased.rows.iter().map(i64::to_string));
        let filter = format!("n IN ({})", numbers.join(", "));
        let attempt = async || {
            let (Source { table, keys }, events) = (site.open().await?, self.events.clone());
            let eraser = Eraser::new(&table, &keys, &filter, drop)?;
            let eraser = eraser.opening_readers_with(Arc::new(move |_| events.opening()));
            eraser.run(None).await
        };
        loop {
            let outcome = persist(attempt).await;
            assert!(outcome.damage.is_empty(), "{outcome:?}");
            if outcome.unreached.is_empty() {
                break;
            }
            assert!(!self.is_settling.get(), "with no faults, {outcome:?}");
        }
        erased.by_commit = persist(async || table.catch_up().await).await.commit;
        let mut ledger = self.ledger.borrow_mut();
        ledger.erased.push(erased);
        ledger.unfinished_erasure = None;
    }

    async fn amend(&self, table: Table) {
        loop {
            self.finish_amendment(&table).await;
            sleep(self.up_to(20 * SECOND)).await;
            let end = persist(async || table.refresh().await)
                .await
                .next_position
                .0 as i64;
            let change = Change {
                column: ["user", "mark"][self.pick(0..2) as usize],
                value: self.pick(0..4),
                rows: end - self.pick(1..20)..end,
            };
            let mut ledger = self.ledger.borrow_mut();
            ledger.amendments.push(change);
            ledger.has_unfinished_amendment = true;
        }
    }

    async fn finish_amendment(&self, table: &Table) {
        if !self.ledger.borrow().has_unfinished_amendment {
            return;
        }
        let statement = self.ledger.borrow().amendments.last().unwrap().statement();
        persist(async || {
            let amendment = Amendment::of_statement(table, &self.events.keys, &statement).await?;
            let survey = amendment.survey(&drop).await?;
            amendment.apply(&survey, &drop).await?;
            amendment.close().await
        })
        .await;
        self.ledger.borrow_mut().has_unfinished_amendment = false;
    }
}

/// Lets the errors pass that a process is meant to get over.
fn tolerate<T>(outcome: Result<T>) -> Option<T> {
    use TableError::{Conflict, Overtaken, Store};
    match outcome {
        Ok(value) => Some(value),
        Err(Conflict(_) | Overtaken { .. } | Store { .. }) => None,
        Err(error) => panic!("{error}"),
    }
}

async fn persist<T>(attempt: impl AsyncFn() -> Result<T>) -> T {
    loop {
        if let Some(value) = tolerate(Box::pin(attempt()).await) {
            return value;
        }
    }
}
