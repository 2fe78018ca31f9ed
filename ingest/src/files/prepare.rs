//! Does all that can be done to a file before its turn: hashes it, decodes it, and has its rows
//! encoded. Nothing here writes to the store, so a file that is never reached leaves no trace.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use super::batch::Numbered;
use super::content::Content;
use super::data_set::{Header, Partition, Writer};
use super::decoder::{Decoder, Findings};
use super::destination::{Destination, Rows};
use super::identity::{Candidate, Identity, Peers};
use super::part_reader::PartReader;
use super::queue::{Held, Ticket};
use super::reader::check_whole;
use super::{FileError, FileOptions, Origin, Source};
use crate::decode::{Form, Rejected};

/// A file with no more rows than this, and no more bytes once decoded, may share its commit.
const SMALL_FILE: (u64, usize) = (8_192, 2 << 20);

/// What the files of one run share. They are opened in their order, and each leaves word here.
pub(super) struct Run {
    pub destination: Destination,
    pub options: FileOptions,
    pub groups_small_files: bool,
    pub peers: Peers,
    pub last_header: Mutex<Option<Arc<Header>>>,
}

/// A file that is being prepared. Dropping it stops the work.
pub(super) struct Prepared {
    /// The next parcel, if it has been looked at.
    next: Option<Box<Parcel>>,
    parcels: mpsc::UnboundedReceiver<Box<Parcel>>,
    /// It ends after the last parcel, with what stopped the reading, if anything did.
    pub task: AbortOnDropHandle<Result<(), FileError>>,
}

/// What is delivered at once.
pub(super) struct Parcel {
    pub origin: Origin,
    /// With `partition`, all that is needed to read a rejected row again.
    pub form: Form,
    pub partition: Partition,
    pub rows: Rows,
    pub findings: Findings,
    pub memory: Held,
    /// It is all of a small file with no bad row, and is left for the caller to group with others.
    is_for_group: bool,
}

impl Prepared {
    pub fn start(source: Source, run: Arc<Run>, ticket: Ticket) -> Self {
        let (sender, parcels) = mpsc::unbounded_channel();
        let task = tokio::spawn(prepare(source, run, ticket, sender));
        Self {
            next: None,
            parcels,
            task: AbortOnDropHandle::new(task),
        }
    }

    pub async fn next(&mut self) -> Option<Box<Parcel>> {
        match self.next.take() {
            None => self.parcels.recv().await,
            next => next,
        }
    }

    /// The file's only parcel, if it is one for a group.
    pub async fn take_for_group(&mut self) -> Option<Box<Parcel>> {
        self.next = self.next().await;
        self.next.take_if(|parcel| parcel.is_for_group)
    }
}

async fn prepare(
    source: Source,
    run: Arc<Run>,
    ticket: Ticket,
    parcels: mpsc::UnboundedSender<Box<Parcel>>,
) -> Result<(), FileError> {
    // What is read from a pipe is gone, even if an earlier file then stops the run.
    if !source.is_regular_file() && !ticket.turn().await {
        return Ok(());
    }
    let (name, partition) = (source.producer_name(), source.partition().clone());
    let writer = source.part().map(|part| part.history.writer);
    let (identity, reader) = open(source, &run, &ticket).await?;
    let origin = Origin {
        id: identity.trace.id,
        name,
    };
    let (size, batches_at_once) = run.destination.appetite();
    let parcel_bytes = size.bytes * batches_at_once;
    let (reader_memory, mut memory) = ticket.begin(reader.file.bytes_held(), parcel_bytes).await;
    let form = reader.file.form().clone();
    let mut decoder = Decoder {
        may_go_on: writer == Some(Writer::MayBeActive) && reader.file.text().is_some(),
        good_until: 0,
        identity,
        reader,
        batches_at_once,
        rejects_left: run.options.max_rejects,
        end: None,
    };

    // One parcel is encoded while the next is decoded.
    let mut encoding: Option<AbortOnDropHandle<Result<(), FileError>>> = None;
    loop {
        let decoding = spawn_blocking(move || (decoder.next_parcel(), decoder));
        let (rows, findings);
        ((rows, findings), decoder) = decoding.await.expect("decoding does not panic");
        let is_whole = encoding.is_none() && matches!(decoder.end, Some(Ok(())));
        let is_for_group = run.groups_small_files && is_whole && is_small(&rows, &findings);
        if let Some(previous) = encoding.take() {
            previous.await.expect("encoding does not panic")?;
        }
        let (origin, form, partition) = (origin.clone(), form.clone(), partition.clone());
        let (run, parcels) = (run.clone(), parcels.clone());
        let encode = async move {
            let rows = match is_for_group {
                true => Rows::Decoded(rows),
                false => run.destination.prepare(&origin, rows).await?,
            };
            let rejected_bytes: usize = findings
                .rejected
                .iter()
                .flatten()
                .map(Rejected::bytes)
                .sum();
            memory.resize(rows.bytes() + rejected_bytes);
            let parcel = Parcel {
                origin,
                form,
                partition,
                rows,
                findings,
                memory,
                is_for_group,
            };
            _ = parcels.send(parcel.into());
            Ok::<_, FileError>(())
        };
        if let Some(end) = decoder.end.take() {
            drop((decoder, reader_memory));
            encode.await?;
            return end;
        }
        encoding = Some(AbortOnDropHandle::new(tokio::spawn(encode)));
        memory = ticket.parcel(parcel_bytes).await;
    }
}

fn is_small(rows: &[Numbered], findings: &Findings) -> bool {
    let bytes = rows.iter().map(|part| part.batch.get_array_memory_size());
    findings.rejected.iter().all(Vec::is_empty)
        && rows.iter().map(Numbered::len).sum::<u64>() <= SMALL_FILE.0
        && bytes.sum::<usize>() <= SMALL_FILE.1
}

async fn open(
    source: Source,
    run: &Arc<Run>,
    ticket: &Ticket,
) -> Result<(Identity, PartReader), FileError> {
    let (queued, to_open) = (Some(ticket.clone()), source.clone());
    let opening = spawn_blocking(move || Content::open(&to_open, queued));
    let content = opening.await.expect("opening a file does not panic")?;
    let candidate = Candidate::find(
        &source,
        &content,
        &run.destination,
        &run.peers,
        run.options.again,
    )
    .await?;
    // After the hash, which finds a compression bomb.
    let to_check = content.clone();
    (spawn_blocking(move || check_whole(&to_check)).await).expect("checking does not panic")?;

    // A reader's size is known only once it is made, so only one at a time waits for memory.
    ticket.next_to_begin().await;
    let (identity, run) = (
        candidate.decide(&run.peers, &run.destination).await?,
        run.clone(),
    );
    let opening = spawn_blocking(move || open_reader(&source, &content, identity, &run));
    opening.await.expect("opening a file does not panic")
}

fn open_reader(
    source: &Source,
    content: &Content,
    mut identity: Identity,
    run: &Run,
) -> Result<(Identity, PartReader), FileError> {
    let history = source.part().map(|part| &part.history);
    let known_before = history.and_then(|history| history.header_before.clone());
    let before = {
        let mut last = run.last_header.lock();
        *last = known_before.or(last.take());
        last.clone()
    };
    let (schema, (size, _)) = (run.destination.schema(), run.destination.appetite());
    let reader = PartReader::open(source, content, before, &schema, &run.options.format, size)?;
    if reader.header.is_some() {
        run.last_header.lock().clone_from(&reader.header);
    }
    let trace = &mut identity.trace;
    trace.header.clone_from(&reader.header);
    trace.ends_mid_line = reader.file.text().is_some() && content.ends_mid_line()?;
    let needs_line_end = match history.map(|history| history.writer) {
        Some(Writer::MayBeActive) => true,
        Some(Writer::Paused) => trace.first_row > 0,
        _ => false,
    };
    if trace.ends_mid_line && needs_line_end {
        return Err(FileError::Unfinished);
    }
    Ok((identity, reader))
}
