//! Reads a span and runs a job on it: I/O on Tokio, everything else on the engine's own threads.
//!
//! The two have separate budgets. Sealed chunks are small, so many spans can be read ahead while a
//! few are decoded.

use std::collections::HashMap;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use bytes::Bytes;
use futures::FutureExt;
use headrace_host::{Duty, give_way_to_trainer};
use headrace_proto::v1::{JobSpec, RowCounts, SpanName};
use headrace_table::storage::{ChunkSource, Demand, RangeCache};
use headrace_table::{
    Block, BlockId, BlockReader, ColumnId, FetchedSpan, Keys, Span, Table, TableError,
};
use lru::LruCache;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio::sync::{OnceCell, oneshot};

use crate::error::{SplitError, WorkerErrorCause};
use crate::features::FeatureMetrics;
use crate::known::KnownJob;
use crate::load::{Load, SplitPhase};
use crate::metrics::Metrics;
use crate::older_loaders::RecentSpans;
use crate::results::{Address, Purpose, Results, Rows};
use crate::sharing::Sharing;
use crate::spans::Subject;
use crate::{Budget, Charge, Depth, SplitResult, WorkerConfig, WorkerError, WorkerJob};

const JOBS_KEPT: NonZero<usize> = NonZero::new(64).unwrap();

pub struct Engine {
    pub(crate) table: Table,
    /// As requests spell it.
    pub(crate) table_id: String,
    pub(crate) keys: Arc<Keys>,
    pub(crate) config: WorkerConfig,
    pub(crate) threads: usize,
    /// What a leased split is computed to. Deeper work waits until someone asks for it.
    pub(crate) depth: Depth,
    pub(crate) results: Results,
    pub(crate) recent_spans: RecentSpans,
    pub(crate) reader: BlockReader,
    pub(crate) cache: OnceLock<Arc<RangeCache>>,
    pool: rayon::ThreadPool,
    reading: Budget,
    computing: Budget,
    pub(crate) replies: Budget,
    pub(crate) sharing: Arc<Sharing>,
    jobs: Mutex<LruCache<Bytes, Arc<OnceCell<Arc<KnownJob>>>>>,
    pub(crate) load: Arc<Load>,
    pub(crate) metrics: Metrics,
    pub(crate) features: FeatureMetrics,
}

impl Engine {
    pub fn new(
        table: Table,
        keys: Arc<Keys>,
        config: &WorkerConfig,
        depth: Depth,
    ) -> Result<Arc<Self>, WorkerError> {
        if let Some(cache) = &config.cache {
            cache.validate()?;
        }
        let threads = config.threads.get();
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .thread_name(|index| format!("headrace-work-{index}"))
            .start_handler(|_| give_way_to_trainer(Duty::Blocks))
            .build()
            .map_err(|cause| WorkerErrorCause::NoThreads { threads, cause })?;
        let sixteenth = config.memory_among(1).0 / 16;
        let shared_memory = config.shared_memory.map_or(8 * sixteenth, |size| size.0);
        Ok(Arc::new(Self {
            reader: BlockReader::new(table.clone(), keys.clone()),
            table_id: table.id().to_string(),
            table,
            keys,
            config: config.clone(),
            threads,
            depth,
            results: Results::new(6 * sixteenth),
            recent_spans: RecentSpans::default(),
            cache: OnceLock::new(),
            pool,
            reading: Budget::new(2 * sixteenth),
            computing: Budget::new(5 * sixteenth),
            replies: Budget::new(3 * sixteenth),
            sharing: Arc::new(Sharing::new(shared_memory)),
            jobs: Mutex::new(LruCache::new(JOBS_KEPT)),
            load: Load::new(threads),
            metrics: Metrics::default(),
            features: FeatureMetrics::default(),
        }))
    }

    /// A disk that has failed costs only the cache's hits.
    pub(crate) async fn open_cache(&self) {
        if let Some(config) = &self.config.cache {
            match RangeCache::open(config).await {
                Ok(cache) => _ = self.cache.set(Arc::new(cache)),
                Err(error) => tracing::warn!("{error}; this worker runs without one"),
            }
        }
    }

    /// The job's result for `block`, with tensors if `needs_tensors`, computed now if it is not held.
    pub async fn result(
        &self,
        spec: &JobSpec,
        block: &Block,
        needs_tensors: bool,
    ) -> Result<Arc<SplitResult>, WorkerError> {
        let subject = Subject::Described(block.clone().into());
        Ok(self.result_for_fetch(spec, &subject, needs_tensors).await?)
    }

    /// As [`result`](Self::result), for the span of that name.
    pub async fn span_result(
        &self,
        spec: &JobSpec,
        name: SpanName,
        needs_tensors: bool,
    ) -> Result<Arc<SplitResult>, WorkerError> {
        let subject = Subject::Named(name);
        Ok(self.result_for_fetch(spec, &subject, needs_tensors).await?)
    }

    pub(crate) async fn result_for_fetch(
        &self,
        spec: &JobSpec,
        subject: &Subject,
        needs_tensors: bool,
    ) -> Result<Arc<SplitResult>, SplitError> {
        let depth = if needs_tensors {
            Depth::Tensors
        } else {
            self.depth
        };
        self.result_under(None, spec, subject, depth).await
    }

    /// The same. A lease comes with a `demand`: what the master knows of the blocks' readers.
    pub(crate) async fn result_under(
        &self,
        demand: Option<Demand>,
        spec: &JobSpec,
        subject: &Subject,
        depth: Depth,
    ) -> Result<Arc<SplitResult>, SplitError> {
        self.check_table(&spec.table_id)?;
        let depth = match depth {
            Depth::Tensors if spec.for_device => Depth::ForDevice,
            other => other,
        };
        let address = Address {
            digest: spec.digest.clone(),
            blocks: subject.blocks(),
            revision: subject.revision(),
            depth,
        };
        let block = address.blocks.start;
        let purpose = demand.as_ref().map_or(Purpose::Fetch, |_| Purpose::Lease);
        // Boxed, since it is large and most fetches do not need it.
        let compute = async { Box::pin(self.run(demand, spec, subject, depth)).await };
        // A bug must fail one job, not every job on the worker.
        let compute = AssertUnwindSafe(compute).catch_unwind();
        let compute = compute.map(|outcome| outcome.unwrap_or(Err(SplitError::Panicked { block })));
        self.results.get_or_compute(address, purpose, compute).await
    }

    /// Two tables with one schema give a job the same digest and their blocks the same ids, so this
    /// must come before any look at a cache.
    pub(crate) fn check_table(&self, table_id: &str) -> Result<(), WorkerError> {
        if table_id == self.table_id {
            return Ok(());
        }
        let own = self.table.name().to_owned();
        Err(WorkerErrorCause::OtherTable { own }.into())
    }

    /// Frees results that the engine's only reader has passed, so that their memory is reused warm.
    pub fn discard_before(&self, block: BlockId) {
        self.results.discard(|address| address.blocks.end <= block);
    }

    /// The columns that each of the recent jobs reads.
    pub(crate) fn columns_by_digest(&self) -> HashMap<Bytes, Vec<ColumnId>> {
        let jobs = self.jobs.lock();
        let bound = jobs
            .iter()
            .filter_map(|(digest, job)| Some((digest, job.get()?)));
        bound
            .map(|(digest, job)| (digest.clone(), job.bound.all_columns.clone()))
            .collect()
    }

    async fn job(&self, spec: &JobSpec) -> Result<Arc<KnownJob>, WorkerError> {
        let cell = (self.jobs.lock())
            .get_or_insert(spec.digest.clone(), Arc::default)
            .clone();
        let bind = async || {
            let _phase = self.load.enter(SplitPhase::Reading);
            let bound = WorkerJob::for_worker(spec, &self.table, &self.keys).await;
            bound.map(|bound| KnownJob::new(bound, &self.features))
        };
        cell.get_or_try_init(bind).await.cloned()
    }

    async fn run(
        &self,
        demand: Option<Demand>,
        spec: &JobSpec,
        subject: &Subject,
        depth: Depth,
    ) -> Result<SplitResult, SplitError> {
        let began = Instant::now();
        let job = self.job(spec).await?;
        let span = {
            let _phase = self.load.enter(SplitPhase::Reading);
            subject.resolve(&self.table, &job.bound.all_columns).await?
        };
        let binding = began.elapsed();
        let record = async {
            let _phase = self.load.enter(SplitPhase::Reading);
            job.record(&self.table, &self.keys).await;
        };
        let produce = async {
            let outcome = self.produce(demand, &job, &span, depth).await;
            let outcome = match (&outcome, self.cache.get()) {
                // The cache may have taken in damage that the store no longer has.
                (
                    Err(SplitError::Failed(WorkerError::Table(TableError::Damaged { .. }))),
                    Some(cache),
                ) if cache.holds(cache_key(&span)) => {
                    cache.forget(cache_key(&span));
                    self.produce(None, &job, &span, depth).await
                }
                _ => outcome,
            };
            (outcome, Instant::now())
        };
        let ((), (result, produced)) = tokio::join!(record, produce);
        let mut result = result?;
        // These seldom wait for the store, so they do not set how far to read ahead.
        let setting_up = binding + produced.elapsed();
        result.effort.read += setting_up;
        result.effort.whole += setting_up;
        Ok(result)
    }

    async fn produce(
        &self,
        demand: Option<Demand>,
        job: &Arc<KnownJob>,
        span: &Span,
        depth: Depth,
    ) -> Result<SplitResult, SplitError> {
        let times = self.table.event_time_column().zip(span.event_times());
        let may_match =
            times.is_none_or(|(column, (min, max))| job.bound.plan.may_match(column, min.0, max.0));
        if !may_match || span.stored_rows() == 0 {
            let counts = span.blocks().iter().map(|block| RowCounts {
                filtered: block.stored_rows().into(),
                ..RowCounts::default()
            });
            return Ok(SplitResult::new(counts.collect(), Rows::None));
        }
        let memory = self.reading.charge(job.bytes_to_read(span)).await;
        let began = Instant::now();
        let fetched = self.read(demand, job, span, depth).await?;
        let read = began.elapsed();
        let mut result = self.compute(job, span, (fetched, memory), depth).await?;
        (result.effort.read, result.effort.whole) = (read, began.elapsed());
        result.cached_as = Some(cache_key(span));
        self.load.note_split(read, result.effort.compute);
        self.metrics.rows_decoded.inc_by(span.stored_rows().into());
        if let Rows::Computed(tensors) = &result.rows {
            let replaced = tensors.replaced().iter().map(|(_, count)| count);
            self.metrics.values_replaced.inc_by(replaced.sum());
        }
        Ok(result)
    }

    #[tracing::instrument(level = "debug", skip_all, fields(block = span.first().id.0, file = span.first().file()))]
    async fn read(
        &self,
        demand: Option<Demand>,
        job: &KnownJob,
        span: &Span,
        depth: Depth,
    ) -> Result<FetchedSpan, WorkerError> {
        let _phase = self.load.enter(SplitPhase::Reading);
        let reader = self.reader.through(ChunkSource {
            read_gap: self.config.read_gap.map(|gap| gap.0),
            cache: self.cache.get().cloned(),
            demand: demand.map(Arc::new),
        });
        let fetched = reader.fetch_span(span, &job.bound.schema, job.bound.columns(depth));
        let fetched = fetched
            .await
            .map_err(|error| match error {
                // It was filled when it was planned, so it is being rebuilt, or has been removed.
                TableError::Underived { .. } => TableError::Erased {
                    block: span.first().id,
                }
                .into(),
                other => WorkerError::from(other),
            })
            .inspect_err(|error| {
                self.metrics
                    .read_failures
                    .inc_by((!error.rows_have_gone()).into());
            })?;
        job.note_read(span, fetched.cost());
        self.metrics.count_read(fetched.cost());
        self.count_cache();
        Ok(fetched)
    }

    async fn compute(
        &self,
        job: &Arc<KnownJob>,
        span: &Span,
        (fetched, sealed): (FetchedSpan, Charge),
        depth: Depth,
    ) -> Result<SplitResult, SplitError> {
        let _alone = job.turn(depth).await;
        let bytes = job.bytes_to_compute(span, depth) + fetched.cost().over_read_bytes;
        let memory = self.computing.charge(bytes).await;
        drop(sealed);
        let (job, phase) = (job.clone(), self.load.enter(SplitPhase::Computing));
        let (block, span) = (span.first().id, span.clone());
        let trace = tracing::debug_span!("transform", block = block.0, ?depth);
        let (sender, receiver) = oneshot::channel();
        self.pool.spawn_fifo(move || {
            let began = Instant::now();
            // Rayon would abort the process on a panic. Here it only drops the sender.
            let compute = || trace.in_scope(|| job.compute(&span, &fetched, depth));
            let outcome = catch_unwind(AssertUnwindSafe(compute));
            drop((fetched, memory, phase, trace));
            if let Ok(outcome) = outcome {
                let _ = sender.send((outcome, began.elapsed()));
            }
        });
        let (result, took) = receiver.await.map_err(|_| SplitError::Panicked { block })?;
        let mut result = result?;
        result.effort.compute = took;
        Ok(result)
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.metrics.register(registry);
        let time = self.load.thread_time();
        registry.register(
            "headrace_worker_busy_seconds",
            "Time at work, summed over threads",
            time.busy,
        );
        registry.register(
            "headrace_worker_starved_seconds",
            "Time idle while the store was awaited, summed over threads",
            time.starved,
        );
        registry.register(
            "headrace_worker_threads",
            "Threads that decode and transform",
            ConstGauge::new(self.threads as i64),
        );
        self.features.register(registry);
        self.sharing.register_metrics(registry);
    }

    pub(crate) fn count_cache(&self) {
        if let Some(cache) = self.cache.get() {
            (self.metrics.cache_held_bytes).set(cache.held_bytes() as i64);
        }
    }
}

/// What the read cache knows a span's row group by.
fn cache_key(span: &Span) -> BlockId {
    span.first().row_group_blocks().start
}
