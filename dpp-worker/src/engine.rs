//! Reads a block and runs a job on it: I/O on Tokio, everything else on the engine's own threads.

use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use headrace_proto::v1::{JobSpec, RowCounts};
use headrace_table::{Block, BlockId, BlockReader, FetchedBlock, Keys, Table};
use lru::LruCache;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use tokio::sync::{OnceCell, oneshot};

use crate::job::refused;
use crate::results::{Results, Rows};
use crate::{BoundJob, Budget, Depth, SplitResult, WorkerConfig, WorkerError};

const JOBS_KEPT: NonZero<usize> = NonZero::new(64).unwrap();

pub struct Engine {
    pub(crate) table: Table,
    pub(crate) keys: Arc<Keys>,
    pub(crate) threads: usize,
    /// What a leased split is computed to. Deeper work waits until someone asks for it.
    pub(crate) depth: Depth,
    pub(crate) results: Results,
    reader: BlockReader,
    pool: rayon::ThreadPool,
    in_progress: Budget,
    pub(crate) replies: Budget,
    jobs: Mutex<LruCache<Bytes, Arc<KnownJob>>>,
    rows_decoded: Counter,
    bytes_read: Counter,
    values_replaced: Counter,
}

#[derive(Default)]
struct KnownJob {
    bound: OnceCell<Arc<BoundJob>>,
    stored: OnceCell<()>,
    /// The most bytes of tensors that a row of the table has given. Zero until a block has given any.
    row_bytes: AtomicU64,
    /// Until then blocks run one at a time, since a job may make far more than it reads.
    first_blocks: tokio::sync::Mutex<()>,
}

impl Engine {
    pub fn new(
        table: Table,
        keys: Arc<Keys>,
        config: &WorkerConfig,
        depth: Depth,
    ) -> Result<Arc<Self>, WorkerError> {
        let threads = config.threads.get();
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .thread_name(|index| format!("headrace-work-{index}"))
            .build()
            .map_err(|error| refused(format!("cannot start {threads} threads: {error}")))?;
        let eighth = config.memory.0 / 8;
        Ok(Arc::new(Self {
            reader: BlockReader::new(table.clone(), keys.clone()),
            table,
            keys,
            threads,
            depth,
            results: Results::new(3 * eighth),
            pool,
            in_progress: Budget::new(3 * eighth),
            replies: Budget::new(2 * eighth),
            jobs: Mutex::new(LruCache::new(JOBS_KEPT)),
            rows_decoded: Counter::default(),
            bytes_read: Counter::default(),
            values_replaced: Counter::default(),
        }))
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        for (name, help, counter) in [
            (
                "headrace_worker_rows_decoded",
                "Rows of the table decoded, before filters",
                &self.rows_decoded,
            ),
            (
                "headrace_store_read_bytes",
                "Bytes of data files read by the worker",
                &self.bytes_read,
            ),
            (
                "headrace_worker_values_replaced",
                "Dense values that were not finite",
                &self.values_replaced,
            ),
        ] {
            registry.register(name, help, counter.clone());
        }
    }

    /// The job's result for `block`, with tensors if `needs_tensors`, computed now if it is not held.
    pub async fn result(
        &self,
        spec: &JobSpec,
        block: &Block,
        needs_tensors: bool,
    ) -> Result<Arc<SplitResult>, WorkerError> {
        let depth = if needs_tensors {
            Depth::Tensors
        } else {
            self.depth
        };
        let compute = async { self.compute(spec, block, depth).await };
        self.results
            .get_or_compute((spec.digest.clone(), block.id, depth), compute)
            .await
    }

    /// Frees results that the engine's only reader has passed, so that their memory is reused warm.
    pub fn discard_before(&self, block: BlockId) {
        self.results.discard_before(block);
    }

    async fn bind(&self, known: &KnownJob, spec: &JobSpec) -> Result<Arc<BoundJob>, WorkerError> {
        let bind = async || {
            BoundJob::for_worker(spec, &self.table, &self.keys)
                .await
                .map(Arc::new)
        };
        let job = known.bound.get_or_try_init(bind).await?;
        // Only a replay needs the stored copy, so a read-only table can still be trained on.
        if let Err(error) = known
            .stored
            .get_or_try_init(|| job.store(&self.table, &self.keys))
            .await
        {
            tracing::debug!("cannot store the job for lineage: {error}");
        }
        Ok(job.clone())
    }

    async fn compute(
        &self,
        spec: &JobSpec,
        block: &Block,
        depth: Depth,
    ) -> Result<SplitResult, WorkerError> {
        let known = self
            .jobs
            .lock()
            .get_or_insert(spec.digest.clone(), Arc::default)
            .clone();
        let job = self.bind(&known, spec).await?;
        if let (Some(column), Some((min, max))) =
            (self.table.event_time_column(), block.event_times)
            && !job.plan.may_match(column, min.0, max.0)
        {
            let counts = RowCounts {
                filtered: block.rows.into(),
                ..RowCounts::default()
            };
            return Ok(SplitResult {
                counts,
                rows: Rows::None,
            });
        }
        let columns = match depth {
            Depth::Rows => &job.select_columns,
            Depth::Tensors => &job.all_columns,
        };
        let row_bytes = || known.row_bytes.load(Ordering::Relaxed);
        let _alone = match depth == Depth::Tensors && row_bytes() == 0 {
            true => Some(known.first_blocks.lock().await).filter(|_| row_bytes() == 0),
            false => None,
        };
        let read = block.decoded_bytes.saturating_mul(columns.len() as u64)
            / job.schema.columns.len().max(1) as u64;
        // Ids are 64 bits wide until they are hashed, so tensors take three times their size to make.
        let made = 3 * row_bytes() * u64::from(block.rows);
        let memory = self
            .in_progress
            .charge(read.saturating_mul(2).max(made))
            .await;

        let fetched = self.reader.fetch(block, &job.schema, columns).await?;
        self.bytes_read.inc_by(fetched.bytes_read());
        let (sender, receiver) = oneshot::channel();
        self.pool.spawn_fifo(move || {
            // A bug must fail one job, not every job on the worker.
            let outcome = catch_unwind(AssertUnwindSafe(|| transform(&job, &fetched, depth)));
            drop((fetched, memory));
            if let Ok(outcome) = outcome {
                let _ = sender.send(outcome);
            }
        });
        let crashed = |_| {
            refused(format!(
                "the worker crashed on {}; please report this as a bug",
                block.file()
            ))
        };
        let result = receiver.await.map_err(crashed)??;
        self.rows_decoded.inc_by(block.rows.into());
        if let Rows::Computed(tensors) = &result.rows {
            let row_bytes = (tensors.byte_size() as u64).div_ceil(block.rows.max(1).into());
            known.row_bytes.fetch_max(row_bytes, Ordering::Relaxed);
            self.values_replaced
                .inc_by(tensors.replaced().iter().map(|(_, count)| count).sum());
        }
        Ok(result)
    }
}

/// Decodes the filter's columns first, and each other column only as its features are computed.
fn transform(
    job: &BoundJob,
    fetched: &FetchedBlock,
    depth: Depth,
) -> Result<SplitResult, WorkerError> {
    let decoded = fetched.decode(&job.select_columns)?;
    let selection = job.plan.select(&decoded)?;
    let left_out = selection.counts();
    let counts = RowCounts {
        kept: selection.len() as u64,
        filtered: left_out.filtered,
        unlabelled: left_out.unlabelled,
        sampled_out: left_out.sampled_out,
    };
    let column = |name: &str| match (decoded.column_by_name(name), job.column_ids.get(name)) {
        (Some(column), _) => Ok(column.clone()),
        (None, Some(&id)) => Ok(fetched.decode(&[id])?.remove_column(0)),
        (None, None) => Err(refused(format!("the table has no column `{name}`"))),
    };
    let rows = match depth {
        _ if selection.is_empty() => Rows::None,
        Depth::Rows => Rows::Selected(selection),
        Depth::Tensors => Rows::Computed(job.plan.apply_with(&selection, column)?),
    };
    Ok(SplitResult { counts, rows })
}
