//! The handle on a table: opening it, and what its log adds up to.
//!
//! A handle holds no keys. It shows the table as of its last refresh or commit.

mod clock_check;
mod follow;
mod index_edit;
mod index_pages;
mod lookup;
mod publish;
mod trim;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::{Mutex, MutexGuard, OnceCell, watch};
use uuid::Uuid;

pub(crate) use self::lookup::Target;
use self::publish::create_commit;
use crate::clock::RisingClock;
use crate::log::{Identity, PageCache, State, load_state};
use crate::{
    BlockId, ClaimKey, Commit, CommitNumber, Environment, Format, Head, Keys, RangeSet, Result,
    Schema, Source, TableConfig, TableError, TableId, Timestamp, Usage,
};

/// Clones share one view of the log.
#[derive(Clone)]
pub struct Table(Arc<Shared>);

struct Shared {
    env: Environment,
    identity: Identity,
    dedupe_window: Duration,
    state: RwLock<State>,
    head: watch::Sender<Head>,
    pages: PageCache,
    floor_checked: AtomicI64,
    writing: Mutex<()>,
    swept_until: Mutex<Timestamp>,
    clock_checked: OnceCell<()>,
    commit_clock: parking_lot::Mutex<RisingClock>,
}

impl Table {
    /// Creates an empty table in the config's store, which must not hold one.
    pub async fn create(config: &TableConfig, schema: Schema, keys: &Keys) -> Result<Self> {
        schema.validate(config.event_time.as_deref())?;
        Self::create_in(Environment::for_config(config, true)?, config, schema, keys).await
    }

    pub async fn open(config: &TableConfig) -> Result<Self> {
        Self::open_in(Environment::for_config(config, false)?, config).await
    }

    pub async fn create_in(
        env: Environment,
        config: &TableConfig,
        schema: Schema,
        keys: &Keys,
    ) -> Result<Self> {
        schema.validate(config.event_time.as_deref())?;
        let commit = Commit {
            id: Uuid::from_u128(env.host.unique_id()),
            time: env.host.now(),
            table: Some(Identity {
                id: TableId(Uuid::from_u128(env.host.unique_id())),
                name: config.name.clone(),
                event_time: config.event_time.clone(),
                identity_key: keys.identity_id(),
                master_key: keys.current_id(),
            }),
            format: Some(env.format_of_new_tables).filter(|&format| format >= Format::SPANNING),
            schema: Some(Arc::new(Schema::following(&[], &schema, &[], BlockId(0)))),
            ..Commit::default()
        };
        if load_state(&env).await?.is_some() || !create_commit(&env, &commit, Format::FIRST).await?
        {
            let store = config.store.display().to_string();
            return Err(TableError::TableExists { store });
        }
        let state = State::created_by(&commit).expect("the commit has a table and a schema");
        Ok(Self::new(env, config, state))
    }

    pub async fn open_in(env: Environment, config: &TableConfig) -> Result<Self> {
        let store = config.store.display().to_string();
        let Some(state) = load_state(&env).await? else {
            return Err(TableError::NoTable { store });
        };
        if state.table.name != config.name {
            return Err(TableError::Invalid(format!(
                "{store} holds the table {:?}, not {:?}; correct `name` or `store`",
                state.table.name, config.name
            )));
        }
        let table = Self::new(env, config, state);
        // A lost commit would look like the end of the log, and a writer would fork it there.
        let next = table.refresh().await?.commit.next();
        if table.env().get(&next.next().path()).await?.is_some()
            && table.catch_up().await?.commit < next
        {
            return Err(table.env().damaged(&next.path(), "it is missing"));
        }
        Ok(table)
    }

    fn new(env: Environment, config: &TableConfig, state: State) -> Self {
        Self(Arc::new(Shared {
            env,
            identity: state.table.clone(),
            dedupe_window: config.dedupe_window.0,
            head: watch::Sender::new(state.head),
            state: RwLock::new(state),
            pages: PageCache::default(),
            floor_checked: AtomicI64::default(),
            writing: Mutex::default(),
            swept_until: Mutex::default(),
            clock_checked: OnceCell::new(),
            commit_clock: parking_lot::Mutex::default(),
        }))
    }

    pub fn id(&self) -> TableId {
        self.0.identity.id
    }

    pub fn name(&self) -> &str {
        &self.0.identity.name
    }

    /// The column named by `event_time` when the table was created.
    pub fn event_time_column(&self) -> Option<&str> {
        self.0.identity.event_time.as_deref()
    }

    pub fn is_on_s3(&self) -> bool {
        self.env().bucket.is_some()
    }

    /// The clock that commit times come from.
    pub fn now(&self) -> Timestamp {
        self.env().host.now()
    }

    /// A number that no other call gives. A simulation decides it, as it does the time.
    pub fn unique_id(&self) -> u128 {
        self.env().host.unique_id()
    }

    /// The time for a commit after one made at `previous`. It is ahead of [`Self::now`] if a wrong
    /// clock has left `previous` in the future.
    pub(crate) fn commit_time_after(&self, previous: Timestamp) -> Timestamp {
        self.0.commit_clock.lock().after(previous, self.now())
    }

    /// The clock by which to tell how long ago a commit was made.
    pub(crate) fn commit_clock(&self) -> Timestamp {
        self.commit_time_after(self.head().time)
    }

    /// Refuses keys that are not this table's.
    pub fn check_keys(&self, keys: &Keys) -> Result<()> {
        let table = &self.0.identity;
        if keys.identity_id() == table.identity_key && keys.has_master(&table.master_key) {
            return Ok(());
        }
        Err(TableError::Keys(format!(
            "wrong key: {} does not hold the keys of the table {:?}; point `keys` at the file \
             that `headrace init` made for it, which began with master key {}",
            keys.origin(),
            table.name,
            table.master_key
        )))
    }

    pub fn head(&self) -> Head {
        self.state().head
    }

    pub fn format(&self) -> Format {
        self.state().format()
    }

    pub fn usage(&self) -> Usage {
        self.state().usage
    }

    /// Follows the head as this handle and its clones refresh and commit.
    pub fn watch(&self) -> watch::Receiver<Head> {
        self.0.head.subscribe()
    }

    pub fn schema(&self) -> Arc<Schema> {
        self.state().schema().clone()
    }

    /// `None` for a version that this handle has not seen: refresh and ask again.
    pub fn schema_at(&self, version: u32) -> Option<Arc<Schema>> {
        self.state().schemas.get(version as usize).cloned()
    }

    /// The next offset to read from `source`, if any commit has named it.
    pub fn offset(&self, source: &str) -> Option<u64> {
        Some(self.state().sources.get(source)?.offset)
    }

    pub fn sources(&self) -> BTreeMap<String, Source> {
        self.state().sources.clone()
    }

    /// The numbers that the table holds under `key`, permanent or not yet expired.
    pub fn claimed(&self, key: impl Into<ClaimKey>) -> RangeSet {
        self.state().claims.get(key.into())
    }

    pub fn is_claimed(&self, key: impl Into<ClaimKey>, number: u64) -> bool {
        self.state().claims.contains(key.into(), number)
    }

    /// The parts of `numbers` that the table does not hold under `key`, in order.
    pub fn unclaimed(&self, key: impl Into<ClaimKey>, numbers: Range<u64>) -> Vec<Range<u64>> {
        self.state().claims.missing(key.into(), numbers)
    }

    /// Applies `commit` unless a concurrent refresh already has.
    pub(crate) fn advance(&self, commit: &Commit) -> Result<()> {
        let mut state = self.0.state.write();
        if commit.number != state.head.commit.next() {
            return Ok(());
        }
        if commit.parent != state.head_id {
            return Err(self.replaced(state.head.commit));
        }
        state.apply(commit);
        let head = state.head;
        drop(state);
        self.announce(head);
        Ok(())
    }

    /// Skips to `newer`, unless a concurrent refresh has gone further.
    pub(crate) fn skip_to(&self, newer: State) -> Result<()> {
        let (mut state, head) = (self.0.state.write(), newer.head);
        if newer.table.id != state.table.id {
            return Err(self.replaced(state.head.commit));
        }
        if head.commit > state.head.commit {
            *state = newer;
        }
        drop(state);
        self.announce(head);
        Ok(())
    }

    /// Not under the state's lock: a watcher may ask for the state while it borrows the head.
    fn announce(&self, head: Head) {
        self.0.head.send_if_modified(|watched| {
            let newer = head.commit > watched.commit;
            if newer {
                *watched = head;
            }
            newer
        });
    }

    pub(crate) fn replaced(&self, number: CommitNumber) -> TableError {
        TableError::Invalid(format!(
            "the log does not continue from {} as it was read: the table was deleted, replaced \
             or partly restored. Restart this process",
            self.env().locate(&number.path())
        ))
    }

    pub(crate) fn env(&self) -> &Environment {
        &self.0.env
    }

    pub(crate) fn state(&self) -> RwLockReadGuard<'_, State> {
        self.0.state.read()
    }

    pub(crate) fn page_cache(&self) -> &PageCache {
        &self.0.pages
    }

    /// When this handle last made sure that the log had not been trimmed past it.
    pub(crate) fn floor_checked(&self) -> &AtomicI64 {
        &self.0.floor_checked
    }

    pub(crate) fn clock_checked(&self) -> &OnceCell<()> {
        &self.0.clock_checked
    }

    pub(crate) fn dedupe_window(&self) -> Duration {
        self.0.dedupe_window
    }

    /// Spares this handle's own writers from racing each other.
    pub(crate) async fn writers_turn(&self) -> MutexGuard<'_, ()> {
        self.0.writing.lock().await
    }

    /// The cutoff of this handle's last complete sweep.
    pub(crate) async fn swept_until(&self) -> MutexGuard<'_, Timestamp> {
        self.0.swept_until.lock().await
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table({:?}, {})", self.name(), self.id())
    }
}
