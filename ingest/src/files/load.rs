//! Loads one file. A thread decodes a batch ahead while this task delivers the one before.

use std::collections::BTreeMap;

use tokio::sync::mpsc;

use super::batch::Numbered;
use super::content::Content;
use super::destination::Destination;
use super::reader::FileReader;
use super::{FileError, Origin, RejectBatch, Source, Stream, fresh_id};
use crate::decode::{DecodeError, Decoded, Options, Rejected};

/// How many bad rows a report describes. All of them are counted and stored.
const REJECTS_REPORTED: usize = 100;

#[derive(Debug, Clone)]
pub struct LoadOptions {
    pub format: Options,
    /// Adds the rows even if the table has had this file before.
    pub again: bool,
    /// Gives up on a file with more bad rows than this.
    pub max_rejects: u64,
}

/// What became of a file's rows.
#[derive(Debug, Default)]
pub struct Report {
    /// Rows committed, or acknowledged by the service.
    pub added: u64,
    /// Rows passed over because the table had them.
    pub already_there: u64,
    pub rejected: u64,
    /// The first rejected rows, without their text.
    pub first_rejected: Vec<Rejected>,
    pub unknown_fields: BTreeMap<String, u64>,
    /// What was assumed about the file.
    pub notes: Vec<String>,
    /// How much of the file is done, from 0 to 1.
    pub share_done: f64,
}

impl Report {
    fn describe(&mut self, rejected: &[Rejected]) {
        let room = REJECTS_REPORTED - self.first_rejected.len();
        let described = rejected.iter().take(room).map(|row| Rejected {
            raw: Vec::new(),
            ..row.clone()
        });
        self.first_rejected.extend(described);
    }
}

/// A batch, and what the reader knew when it had read it.
struct Step {
    decoded: Decoded,
    share_read: f64,
    notes: Vec<String>,
}

/// Loads `source`'s rows in their order. `report` is kept up to date, so it also tells what was
/// done before an error, and `on_progress` is shown it after each batch.
pub async fn load(
    source: &Source,
    destination: &Destination,
    options: &LoadOptions,
    report: &mut Report,
    on_progress: impl Fn(&Report),
) -> Result<(), FileError> {
    let (size, batches_at_once) = destination.appetite();
    let (opened, schema, format) = (source.clone(), destination.schema(), options.format.clone());
    let opening = tokio::task::spawn_blocking(move || {
        let content = Content::open(&opened)?;
        Ok::<_, FileError>((
            content.hash()?,
            FileReader::new(content, &schema, &format, size)?,
        ))
    });
    let (hash, reader) = opening.await.expect("opening a file does not panic")?;
    let stream = destination.stream();
    let id = match stream {
        _ if options.again => fresh_id(),
        // One file may hold both events and their outcomes.
        Stream::Outcomes => blake3::derive_key("headrace outcomes of a file", &hash),
        Stream::Events | Stream::Rows => hash,
    };
    let origin = Origin {
        id,
        name: source.producer_name(),
    };
    let form = reader.form().clone();
    let arrived = destination.arrived(&origin).await?;
    report.notes = reader.notes();

    let (sender, mut steps) = mpsc::channel(1);
    let reading = tokio::task::spawn_blocking(move || read_ahead(reader, &sender));
    let mut waiting = Vec::new();
    while let Some(Step {
        decoded,
        share_read,
        notes,
    }) = steps.recv().await
    {
        let Decoded {
            batch,
            numbers,
            rejected: mut rows,
            unknown_fields,
        } = decoded;
        let seen = (batch.num_rows() + rows.len()) as u64;
        let good = Numbered { batch, numbers }.without(&arrived);
        rows.retain(|row| !arrived.contains(row.row));
        report.already_there += seen - good.len() - rows.len() as u64;
        (report.share_done, report.notes) = (share_read, notes);
        for (name, count) in unknown_fields {
            *report.unknown_fields.entry(name).or_default() += count;
        }
        report.rejected += rows.len() as u64;
        report.describe(&rows);
        destination
            .keep_rejects(RejectBatch::new(origin.clone(), stream, form.clone(), rows))
            .await?;

        waiting.push(good);
        if report.rejected > options.max_rejects {
            break;
        } else if waiting.len() == batches_at_once {
            deliver(std::mem::take(&mut waiting), &origin, destination, report).await?;
        }
        on_progress(report);
    }
    drop(steps);
    deliver(waiting, &origin, destination, report).await?;
    reading.await.expect("decoding does not panic")?;
    if report.added + report.already_there + report.rejected == 0 {
        report.notes = vec!["it has no rows".into()];
    }
    if report.rejected > options.max_rejects {
        return Err(FileError::Input(format!(
            "stopped after more than {} bad rows; deal with their cause or raise --max-rejects, \
             then repeat the command, which adds only what is missing",
            options.max_rejects
        )));
    }
    Ok(())
}

fn read_ahead(mut reader: FileReader, steps: &mpsc::Sender<Step>) -> Result<(), DecodeError> {
    while let Some(decoded) = reader.next_batch()? {
        let step = Step {
            decoded,
            share_read: reader.share_read(),
            notes: reader.notes(),
        };
        if steps.blocking_send(step).is_err() {
            break;
        }
    }
    Ok(())
}

async fn deliver(
    rows: Vec<Numbered>,
    origin: &Origin,
    destination: &Destination,
    report: &mut Report,
) -> Result<(), FileError> {
    let offered: u64 = rows.iter().map(Numbered::len).sum();
    let delivered = destination.deliver(origin, rows).await?;
    report.added += delivered.added;
    report.already_there += offered.saturating_sub(delivered.added + delivered.refused);
    report.rejected += delivered.refused;
    report.describe(&delivered.first_refused);
    Ok(())
}
