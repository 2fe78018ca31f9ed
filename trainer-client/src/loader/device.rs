//! A loader's part in leaving transforms to a GPU: the run's program, and its hand-overs.
//!
//! The steps of a prefetch share one hand-over, so that a span's dictionaries travel once. They still
//! reach the trainer one by one, and the cursor moves as it does without a device.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use headrace_transform::{Batch, Layout, Piece, Program};
use parking_lot::Mutex;

use super::LoaderError;
use super::artifact::artifact_of;
use super::connection::Connection;
use super::fetch::Part;
use super::lent::{HostBuffer, LentBuffers};
use super::stretch::Stretch;

/// All that a device needs to make a few steps. `headrace_transform` has its format.
#[derive(Debug)]
pub struct Handover {
    /// It is greater for later steps, and after a resume.
    pub serial: u64,
    /// How many of the buffer's bytes are used.
    pub bytes: usize,
    pub buffer: Mutex<HostBuffer>,
}

/// Gives each stretch that is for a device its plan, and returns their program.
pub(super) async fn prepare(
    connection: &Connection,
    stretches: &mut [Stretch],
) -> Result<Program, LoaderError> {
    let mut program = Program::default();
    for stretch in (stretches.iter_mut()).filter(|stretch| stretch.job.spec.for_device) {
        let mut plan = stretch.job.plan.clone();
        if let Some(artifact) = artifact_of(connection, &stretch.job).await? {
            plan = plan.with_artifact(&artifact)?;
        }
        stretch.device = Some(Arc::new(program.add(&plan)));
    }
    Ok(program)
}

/// Hand-overs are made out of order, so each is given its number beforehand.
pub(super) fn next_serial() -> u64 {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    SERIAL.fetch_add(1, Ordering::Relaxed)
}

impl Handover {
    /// Also gives what stays on the host of each of `steps`.
    pub(super) fn assemble<'a>(
        serial: u64,
        layout: &Layout,
        steps: impl Iterator<Item = &'a [Part]>,
        lent: &LentBuffers,
    ) -> Result<(Self, Vec<Batch>), LoaderError> {
        let piece = |part: &'a Part| Piece {
            tensors: &part.tensors,
            plan: (part.stretch.device.as_deref()).expect("every stretch was prepared"),
            rows: part.rows.clone(),
        };
        let steps = Vec::from_iter(steps.map(|parts| parts.iter().map(piece).collect()));
        let (handover, batches) = headrace_transform::Handover::assemble(layout, &steps)?;
        let mut buffer = lent.take(handover.bytes());
        handover.write(buffer.as_mut());
        let handover = Self {
            serial,
            bytes: handover.bytes(),
            buffer: Mutex::new(buffer),
        };
        Ok((handover, batches))
    }
}
