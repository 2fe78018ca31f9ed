//! Does all that can be done to a file before its turn: hashes it, decodes it, and has its rows
//! encoded. Nothing here writes to the store, so a file that is never reached leaves no trace.

use std::collections::BTreeMap;

use headrace_table::RangeSet;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use super::batch::Numbered;
use super::content::Content;
use super::destination::{Destination, Rows};
use super::queue::{Held, Ticket};
use super::reader::FileReader;
use super::{FileError, LoadOptions, Origin, Source, Stream, fresh_id};
use crate::decode::{DecodeError, Decoded, Form, Rejected};

/// A file that is being prepared. Dropping it stops the work.
pub(super) struct Prepared {
    pub messages: mpsc::UnboundedReceiver<Message>,
    /// It ends after the last message, with what stopped the reading, if anything did.
    pub task: AbortOnDropHandle<Result<(), FileError>>,
}

pub(super) enum Message {
    /// What was assumed about the file when it was opened.
    Notes(Vec<String>),
    Parcel(Box<Parcel>),
}

/// What is delivered at once.
pub(super) struct Parcel {
    pub origin: Origin,
    pub form: Form,
    pub rows: Rows,
    pub findings: Findings,
    pub memory: Held,
}

/// What reading a parcel found, besides its good rows.
#[derive(Default)]
pub(super) struct Findings {
    pub already_there: u64,
    /// Those of each batch.
    pub rejected: Vec<Vec<Rejected>>,
    pub unknown_fields: BTreeMap<String, u64>,
    pub share_read: f64,
    pub notes: Vec<String>,
}

impl Prepared {
    pub fn start(
        source: Source,
        destination: Destination,
        options: LoadOptions,
        ticket: Ticket,
    ) -> Self {
        let (sender, messages) = mpsc::unbounded_channel();
        let task = tokio::spawn(prepare(source, destination, options, ticket, sender));
        Self {
            messages,
            task: AbortOnDropHandle::new(task),
        }
    }
}

async fn prepare(
    source: Source,
    destination: Destination,
    options: LoadOptions,
    ticket: Ticket,
    messages: mpsc::UnboundedSender<Message>,
) -> Result<(), FileError> {
    // What is read from a pipe is gone, even if an earlier file then stops the run.
    if !source.is_regular_file() && !ticket.turn().await {
        return Ok(());
    }
    let (origin, reader) = open(source, &destination, &options, &ticket).await?;
    let (size, batches_at_once) = destination.appetite();
    let parcel_bytes = size.bytes * batches_at_once;
    let (reader_memory, mut memory) = ticket.begin(reader.bytes_held(), parcel_bytes).await;
    let form = reader.form().clone();
    let mut decoder = Decoder {
        arrived: destination.arrived(&origin).await?,
        reader,
        batches_at_once,
        rejects_left: options.max_rejects,
        end: None,
    };
    _ = messages.send(Message::Notes(decoder.reader.notes()));

    // One parcel is encoded while the next is decoded.
    let mut encoding: Option<AbortOnDropHandle<Result<(), FileError>>> = None;
    loop {
        let decoding = spawn_blocking(move || (decoder.next_parcel(), decoder));
        let (rows, findings);
        ((rows, findings), decoder) = decoding.await.expect("decoding does not panic");
        if let Some(previous) = encoding.take() {
            previous.await.expect("encoding does not panic")?;
        }
        let (origin, form) = (origin.clone(), form.clone());
        let (destination, messages) = (destination.clone(), messages.clone());
        let encode = async move {
            let rows = destination.prepare(&origin, rows).await?;
            let rejected = findings.rejected.iter().flatten();
            let rejected_bytes: usize = rejected
                .map(|row| size_of::<Rejected>() + row.raw.len() + row.reason.len())
                .sum();
            memory.resize(rows.bytes() + rejected_bytes);
            let parcel = Parcel {
                origin,
                form,
                rows,
                findings,
                memory,
            };
            _ = messages.send(Message::Parcel(parcel.into()));
            Ok::<_, FileError>(())
        };
        if let Some(end) = decoder.end.take() {
            drop((decoder, reader_memory));
            encode.await?;
            return Ok(end?);
        }
        encoding = Some(AbortOnDropHandle::new(tokio::spawn(encode)));
        memory = ticket.parcel(parcel_bytes).await;
    }
}

async fn open(
    source: Source,
    destination: &Destination,
    options: &LoadOptions,
    ticket: &Ticket,
) -> Result<(Origin, FileReader), FileError> {
    let (name, queued) = (source.producer_name(), Some(ticket.clone()));
    let hashing = spawn_blocking(move || {
        let content = Content::open(&source, queued)?;
        Ok::<_, FileError>((content.hash()?, content))
    });
    let (hash, content) = hashing.await.expect("hashing a file does not panic")?;

    // A reader's size is known only once it is made, so only one at a time waits for memory.
    ticket.next_to_begin().await;
    let (schema, format) = (destination.schema(), options.format.clone());
    let (size, _) = destination.appetite();
    let opening = spawn_blocking(move || FileReader::new(content, &schema, &format, size));
    let reader = opening.await.expect("opening a file does not panic")?;
    let id = match destination.stream() {
        _ if options.again => fresh_id(),
        // One file may hold both events and their outcomes.
        Stream::Outcomes => blake3::derive_key("headrace outcomes of a file", &hash),
        Stream::Events | Stream::Rows => hash,
    };
    Ok((Origin { id, name }, reader))
}

struct Decoder {
    reader: FileReader,
    /// The rows that the table had when the file was opened.
    arrived: RangeSet,
    batches_at_once: usize,
    rejects_left: u64,
    /// Set once there is no more to read.
    end: Option<Result<(), DecodeError>>,
}

impl Decoder {
    fn next_parcel(&mut self) -> (Vec<Numbered>, Findings) {
        let (mut rows, mut findings) = (Vec::new(), Findings::default());
        while rows.len() < self.batches_at_once && self.end.is_none() {
            match self.reader.next_batch() {
                Ok(Some(decoded)) => rows.push(self.sort(decoded, &mut findings)),
                outcome => self.end = Some(outcome.map(drop)),
            }
        }
        (findings.share_read, findings.notes) = (self.reader.share_read(), self.reader.notes());
        (rows, findings)
    }

    /// Returns the good rows that the table lacks, and adds the rest to `findings`.
    fn sort(&mut self, decoded: Decoded, findings: &mut Findings) -> Numbered {
        let Decoded {
            batch,
            numbers,
            mut rejected,
            unknown_fields,
        } = decoded;
        let seen = (batch.num_rows() + rejected.len()) as u64;
        let good = Numbered { batch, numbers }.without(&self.arrived);
        rejected.retain(|row| !self.arrived.contains(row.row));
        findings.already_there += seen - good.len() - rejected.len() as u64;
        for (name, count) in unknown_fields {
            *findings.unknown_fields.entry(name).or_default() += count;
        }
        match self.rejects_left.checked_sub(rejected.len() as u64) {
            Some(left) => self.rejects_left = left,
            None => self.end = Some(Ok(())),
        }
        findings.rejected.push(rejected);
        good
    }
}
