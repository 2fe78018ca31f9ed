//! Gets a rank's rows for several steps at once, with one request for each span.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use headrace_proto::WIRE_VERSION;
use headrace_proto::v1::{FetchRequest, Slice, Split};
use headrace_retry::Policy;
use headrace_table::{BlockId, Position};
use headrace_transform::Tensors;
use headrace_worker::WorkerError;

use super::connection::Connection;
use super::cutter::Cut;
use super::error::LoaderErrorCause;
use super::narrowing::narrowed;
use super::planned::Planned;
use super::stalls::Causes;
use super::stretch::Stretch;
use super::worker_link::WorkerLink;
use super::{Bottleneck, LoaderError};

/// A step can take in hundreds of small blocks that have yet to be merged.
const SPANS_AT_ONCE: usize = 16;
/// Decoding checks every key, which for a larger reply would hold up the other messages.
const LARGE_REPLY_BYTES: usize = 256 << 10;
const STORE_RETRIES: Policy = Policy::fixed(Duration::from_millis(500));

pub enum Ready {
    Step {
        parts: Vec<Part>,
        last: (Arc<Planned>, Position),
    },
    Idle,
}

/// Some of a step's rows, all from one span.
pub struct Part {
    pub tensors: Arc<Tensors>,
    pub rows: Range<usize>,
    pub stretch: Arc<Stretch>,
}

pub struct Fetched {
    pub cuts: Vec<Ready>,
    /// The tensors of each span that gave rows, by its last block.
    pub tensors: BTreeMap<BlockId, Arc<Tensors>>,
    /// What the slowest request took its time over.
    pub causes: Option<Causes>,
}

/// What is wanted of one span.
struct Order {
    planned: Arc<Planned>,
    slices: Vec<Range<usize>>,
    probes: Vec<u32>,
}

/// What came of an [`Order`], in the same order.
struct Delivery {
    tensors: Option<Arc<Tensors>>,
    slices: std::vec::IntoIter<Range<usize>>,
    positions: std::vec::IntoIter<u64>,
    time: Duration,
    causes: Causes,
}

/// Two stretches of a replay can share a span.
fn key_of(planned: &Arc<Planned>) -> (BlockId, usize) {
    (
        BlockId(planned.ids().end.0 - 1),
        Arc::as_ptr(planned).addr(),
    )
}

pub async fn fetch(
    connection: Arc<Connection>,
    cuts: Vec<Cut<Arc<Planned>>>,
) -> Result<Fetched, LoaderError> {
    let (cuts, mut deliveries) = match deliver_all(&connection, &cuts).await {
        Err(erased @ LoaderError::Erased(_)) => {
            let cuts = narrowed(&cuts).ok_or(erased)?;
            let deliveries = deliver_all(&connection, &cuts).await?;
            (cuts, deliveries)
        }
        deliveries => (cuts, deliveries?),
    };
    let cuts = cuts
        .into_iter()
        .map(|cut| share_out(cut, &mut deliveries))
        .collect::<Option<_>>();
    let cuts = cuts.ok_or(LoaderErrorCause::TooFewRows)?;
    let slowest = deliveries.values().max_by_key(|delivery| delivery.time);
    let causes = slowest.map(|delivery| delivery.causes);
    let tensors = deliveries
        .into_iter()
        .filter_map(|((block, _), delivery)| Some((block, delivery.tensors?)));
    Ok(Fetched {
        cuts,
        tensors: tensors.collect(),
        causes,
    })
}

async fn deliver_all(
    connection: &Connection,
    cuts: &[Cut<Arc<Planned>>],
) -> Result<BTreeMap<(BlockId, usize), Delivery>, LoaderError> {
    let mut orders = BTreeMap::new();
    for cut in cuts {
        if let Cut::Step { pieces, last } = cut {
            for (planned, rows) in pieces {
                order_for(&mut orders, planned).slices.push(rows.clone());
            }
            order_for(&mut orders, &last.0).probes.push(last.1 as u32);
        }
    }
    let deliveries = orders.into_iter().map(|(key, order)| async move {
        Ok::<_, LoaderError>((key, deliver(connection, order).await?))
    });
    let deliveries = futures::stream::iter(deliveries.collect::<Vec<_>>()).buffered(SPANS_AT_ONCE);
    deliveries.try_collect().await
}

/// The positions of `rows`, which are all those that one block keeps.
pub async fn positions(
    connection: &Connection,
    planned: Arc<Planned>,
    rows: Range<usize>,
) -> Result<Vec<u64>, LoaderError> {
    let probe = |planned, rows: Range<usize>| Order {
        planned,
        slices: Vec::new(),
        probes: (rows.start as u32..rows.end as u32).collect(),
    };
    let delivery = match deliver(connection, probe(planned.clone(), rows.clone())).await {
        // It may be another block of the span that has changed.
        Err(erased @ LoaderError::Erased(_)) if planned.name.blocks > 1 => {
            let place = planned.blocks_with(rows.clone()).next().ok_or(erased)?;
            let (block, _) = planned.part(place..place + 1);
            deliver(connection, probe(block, 0..rows.len())).await
        }
        delivery => delivery,
    };
    Ok(delivery?.positions.collect())
}

fn order_for<'a>(
    orders: &'a mut BTreeMap<(BlockId, usize), Order>,
    planned: &Arc<Planned>,
) -> &'a mut Order {
    let order = || Order {
        planned: planned.clone(),
        slices: Vec::new(),
        probes: Vec::new(),
    };
    orders.entry(key_of(planned)).or_insert_with(order)
}

fn share_out(
    cut: Cut<Arc<Planned>>,
    deliveries: &mut BTreeMap<(BlockId, usize), Delivery>,
) -> Option<Ready> {
    let Cut::Step {
        pieces,
        last: (planned, _),
    } = cut
    else {
        return Some(Ready::Idle);
    };
    let mut parts = Vec::with_capacity(pieces.len());
    for (planned, _) in pieces {
        let delivery = deliveries.get_mut(&key_of(&planned))?;
        let (tensors, rows) = (delivery.tensors.clone()?, delivery.slices.next()?);
        parts.push((rows.end <= tensors.len()).then(|| Part {
            tensors,
            rows,
            stretch: planned.stretch.clone(),
        })?);
    }
    let position = deliveries.get_mut(&key_of(&planned))?.positions.next()?;
    Some(Ready::Step {
        parts,
        last: (planned, Position(position)),
    })
}

#[tracing::instrument(level = "debug", name = "fetch", skip_all, fields(block = order.planned.name.first_block))]
async fn deliver(connection: &Connection, order: Order) -> Result<Delivery, LoaderError> {
    let Some(engine) = &connection.engine else {
        return deliver_remotely(connection, order).await;
    };
    let Order {
        planned,
        slices,
        probes,
    } = order;
    let (obstacle, began) = (connection.waits.obstacle(), Instant::now());
    let (spec, needs_tensors) = (&planned.stretch.job.spec, !slices.is_empty());
    let result = STORE_RETRIES
        .retry(|| engine.span_result(spec, planned.name, needs_tensors))
        .when(WorkerError::is_retryable)
        .notify(|error, _| obstacle.set(Bottleneck::Storage, error.to_string()))
        .await?;
    let tensors = slices
        .last()
        .map(|last| result.tensors(last.end))
        .transpose()?;
    Ok(Delivery {
        tensors: tensors.cloned().map(Arc::new),
        slices: slices.into_iter(),
        positions: result.positions_of(&probes)?.into_iter(),
        time: began.elapsed(),
        causes: Causes::of_workers(1.0, 0.0, planned.storage_share),
    })
}

async fn deliver_remotely(connection: &Connection, order: Order) -> Result<Delivery, LoaderError> {
    let Order {
        planned,
        slices,
        probes,
    } = order;
    let job = &planned.stretch.job;
    let (mut wanted, mut received) = (Vec::<Slice>::new(), Vec::<Range<usize>>::new());
    for slice in slices {
        let start = received.last().map_or(0, |previous| previous.end);
        received.push(start..start + slice.len());
        match wanted.last_mut() {
            Some(previous) if previous.end as usize == slice.start => {
                previous.end = slice.end as u32
            }
            _ => wanted.push(Slice {
                start: slice.start as u32,
                end: slice.end as u32,
            }),
        }
    }
    let split = Split {
        job: Some(job.spec.clone()),
        ..Split::default()
    };
    let request = &FetchRequest {
        split: Some(split),
        slices: wanted,
        probes,
        wire_version: WIRE_VERSION,
        loans: None,
    };
    let (holder, began) = (Some(planned.worker.clone()), Instant::now());
    let fetch = |worker: WorkerLink| worker.fetch(request, &planned, &connection.master);
    let reply = connection.ask_worker(planned.ids().start, &job.spec.operators, holder, fetch);
    let (reply, time) = (reply.await?, began.elapsed());
    let in_transit = time.as_secs_f64() - reply.read_seconds - reply.compute_seconds;
    let causes = Causes::weighed(&[
        (Bottleneck::Network, in_transit),
        (Bottleneck::Storage, reply.read_seconds),
        (Bottleneck::WorkerCpu, reply.compute_seconds),
    ]);
    let (layout, is_large) = (
        job.plan.layout().clone(),
        reply.tensors.len() > LARGE_REPLY_BYTES,
    );
    let decode = move || Tensors::decode(&layout, reply.tensors).map(Arc::new);
    let tensors = match received.is_empty() {
        true => None,
        false if is_large => Some(tokio::task::spawn_blocking(decode).await??),
        false => Some(decode()?),
    };
    Ok(Delivery {
        tensors,
        slices: received.into_iter(),
        positions: reply.positions.into_iter(),
        time,
        causes,
    })
}
