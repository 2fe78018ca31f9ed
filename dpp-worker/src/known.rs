//! A job that this worker has met: bound once, with what its splits have shown of their sizes.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use arrow_schema::DataType;
use headrace_proto::v1::RowCounts;
use headrace_table::storage::ReadCost;
use headrace_table::{FetchedSpan, Keys, Span, Table};
use headrace_transform::{DevicePlan, TransformError};
use tokio::sync::{Mutex, MutexGuard};

use crate::error::WorkerErrorCause;
use crate::features::{ColumnCounters, FeatureMetrics, LabelCounters};
use crate::results::Rows;
use crate::{Depth, SplitResult, WorkerError, WorkerJob};

const RECORD_EVERY: Duration = Duration::from_secs(3600);
const RECORD_AGAIN_AFTER: Duration = Duration::from_secs(30);
/// The unit of `read_share`.
const WHOLE: u64 = 1024;

pub(crate) struct KnownJob {
    pub bound: WorkerJob,
    device: OnceLock<DevicePlan>,
    columns: HashMap<String, ColumnCounters>,
    labels: Vec<LabelCounters>,
    /// When to write the job's side objects next.
    record_at: Mutex<Instant>,
    /// What the last read brought, over its row group's decoded size.
    read_share: AtomicU64,
    /// The most bytes of tensors that a row of the table has given. Zero until a block has given any.
    row_bytes: AtomicU64,
    /// Until then blocks run one at a time, since a job may make far more than it reads.
    first_blocks: Mutex<()>,
}

impl KnownJob {
    pub fn new(bound: WorkerJob, metrics: &FeatureMetrics) -> Arc<Self> {
        let stored = bound.schema.readable_columns();
        let read = stored.filter(|column| bound.column_ids.contains_key(&column.name));
        let columns = read.map(|column| {
            let is_list = matches!(column.ty.to_arrow(), DataType::List(_));
            (column.name.clone(), metrics.column(&column.name, is_list))
        });
        let labels = bound.plan.layout().label_names.iter();
        Arc::new(Self {
            columns: columns.collect(),
            labels: labels.map(|name| metrics.label(name)).collect(),
            bound,
            device: OnceLock::new(),
            record_at: Mutex::new(Instant::now()),
            read_share: AtomicU64::new(WHOLE),
            row_bytes: AtomicU64::new(0),
            first_blocks: Mutex::new(()),
        })
    }

    /// Stores the job for lineage, and its columns for merges. Reading needs neither, so a
    /// read-only table can still be trained on.
    pub async fn record(&self, table: &Table, keys: &Keys) {
        let mut due = self.record_at.lock().await;
        if Instant::now() < *due {
            return;
        }
        let (stored, noted) = tokio::join!(
            self.bound.store(table, keys),
            table.note_columns_read(&self.bound.all_columns)
        );
        *due = match stored.and(noted.map_err(Into::into)) {
            Ok(()) => Instant::now() + RECORD_EVERY,
            Err(error) => {
                tracing::debug!("cannot store the job for lineage: {error}");
                Instant::now() + RECORD_AGAIN_AFTER
            }
        };
    }

    /// About how much memory `span`'s sealed chunks will take.
    pub fn bytes_to_read(&self, span: &Span) -> u64 {
        row_group_bytes(span).saturating_mul(self.read_share.load(Ordering::Relaxed)) / WHOLE
    }

    pub fn note_read(&self, span: &Span, cost: ReadCost) {
        let share = (cost.bytes_read + cost.cache_hit_bytes) * WHOLE / row_group_bytes(span).max(1);
        self.read_share
            .store((share + 1).min(WHOLE), Ordering::Relaxed);
    }

    /// Keeps other blocks back while the size of the job's tensors is not known.
    pub async fn turn(&self, depth: Depth) -> Option<MutexGuard<'_, ()>> {
        let is_unknown = || self.row_bytes.load(Ordering::Relaxed) == 0;
        match depth != Depth::Rows && is_unknown() {
            true => Some(self.first_blocks.lock().await).filter(|_| is_unknown()),
            false => None,
        }
    }

    /// About how much memory computing `span` will take.
    pub fn bytes_to_compute(&self, span: &Span, depth: Depth) -> u64 {
        let (schema, columns) = (&self.bound.schema, self.bound.columns(depth));
        // A history can outweigh all other columns, and a block's size counts only those that are read.
        let decoded = match columns.iter().any(|&id| schema.section_of(id).is_some()) {
            true => row_group_bytes(span),
            false => {
                row_group_bytes(span).saturating_mul(columns.len() as u64)
                    / schema.columns.len().max(1) as u64
            }
        };
        // Ids are 64 bits wide until they are hashed, so tensors take three times their size to make.
        let made = 3 * self.row_bytes.load(Ordering::Relaxed) * u64::from(span.stored_rows());
        decoded.saturating_mul(2).max(made)
    }

    /// Decodes the filter's columns first, and each other column only as its features are computed.
    pub fn compute(
        &self,
        span: &Span,
        fetched: &FetchedSpan,
        depth: Depth,
    ) -> Result<SplitResult, WorkerError> {
        headrace_host::allocator::note_reading();
        let job = &self.bound;
        let id_of = |name: &str| {
            let unknown = || WorkerErrorCause::NoSuchColumn { name: name.into() };
            job.column_ids.get(name).copied().ok_or_else(unknown)
        };
        // A column that both the CPU and a device read is opened twice, and must count once.
        let counted = RefCell::new(HashSet::new());
        let counters_of = |name: &str| {
            let (name, counters) = self.columns.get_key_value(name)?;
            (depth != Depth::ForDevice || counted.borrow_mut().insert(name)).then_some(counters)
        };
        let decode = |name: &str| {
            let column = fetched.decode_compact(id_of(name)?)?;
            if let Some(counters) = counters_of(name) {
                counters.count(&column);
            }
            Ok::<_, WorkerError>(column)
        };
        let pack = |name: &str| {
            let (column, census) = fetched.pack(id_of(name)?)?.unzip();
            if let Some(census) = census
                && let Some(counters) = counters_of(name)
            {
                counters.add(census);
            }
            Ok(column)
        };
        let names = job.plan.select_columns().iter();
        let columns: Result<Vec<_>, WorkerError> =
            names.map(|name| Ok((name, decode(name)?))).collect();
        let decoded = RecordBatch::try_from_iter(columns?).map_err(TransformError::from)?;
        let block_rows = Vec::from_iter(span.row_ranges().map(|(_, rows)| rows.len()));
        let selection = job.plan.select_blocks(&decoded, &block_rows)?;
        let counts = selection.blocks().iter().map(|(kept, left_out)| RowCounts {
            kept: *kept as u64,
            filtered: left_out.filtered,
            unlabelled: left_out.unlabelled,
            sampled_out: left_out.sampled_out,
        });
        let counts = counts.collect();
        let column = |name: &str| match decoded.column_by_name(name) {
            Some(column) => Ok(column.clone()),
            None => decode(name),
        };
        let rows = match depth {
            _ if selection.is_empty() => Rows::None,
            Depth::Rows => Rows::Selected(selection),
            Depth::Tensors => Rows::Computed(job.plan.apply_with(&selection, column)?),
            Depth::ForDevice => {
                let device = self.device.get_or_init(|| DevicePlan::new(&job.plan));
                Rows::Computed(device.apply_with(&job.plan, &selection, pack, column)?)
            }
        };
        if let Rows::Computed(tensors) = &rows {
            let row_bytes = tensors.byte_size().div_ceil(decoded.num_rows().max(1));
            self.row_bytes
                .fetch_max(row_bytes as u64, Ordering::Relaxed);
            for (counters, values) in self.labels.iter().zip(tensors.labels()) {
                counters.count(values);
            }
        }
        Ok(SplitResult::new(counts, rows))
    }
}

/// About the decoded size of the row group that `span` is in. All of it is read, even for a part.
fn row_group_bytes(span: &Span) -> u64 {
    let (group, own) = (span.first().row_group_blocks(), span.blocks().len() as u64);
    let blocks = group.end.0.saturating_sub(group.start.0).max(own);
    span.decoded_bytes().saturating_mul(blocks) / own
}
