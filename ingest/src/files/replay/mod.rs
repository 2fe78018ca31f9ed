//! Tries rejected rows again, under today's schema, other options, or corrected text.
//!
//! Rows are delivered before their record is deleted. A crash in between repeats nothing, because
//! the table has claimed them.

mod avro;

use std::collections::hash_map::{Entry, HashMap};
use std::time::Duration;

use serde::Serialize;

use self::avro::AvroRejects;
use super::batch::Numbered;
use super::data_set::PartitionColumns;
use super::destination::Rows;
use super::rejects::{Pending, RejectBatch, RejectStore};
use super::{Destination, FileError, Stream};
use crate::KafkaConfig;
use crate::avro::NOT_FRAMED;
use crate::decode::{Options, ReadOptions};

#[derive(Debug, Clone, Default)]
pub struct Replay {
    /// Only the rejects of this file or producer.
    pub source: Option<String>,
    pub format: Options,
    /// Corrected text for some rejects, by their ids.
    pub fixes: HashMap<String, String>,
    /// With a join, the ingest service that events and outcomes must pass through, and how long to
    /// keep trying it. Otherwise they go straight into the table.
    pub service: Option<(String, Duration)>,
}

#[derive(Debug, Default, Serialize)]
pub struct Replayed {
    pub added: u64,
    pub still_rejected: u64,
    /// Fixes for rows that are not rejects, or no longer.
    pub unused_fixes: u64,
}

impl RejectStore {
    /// Avro records that could not be read stay rejects; see [`Self::replay_with_kafka`].
    pub async fn replay(&self, replay: Replay) -> Result<Replayed, FileError> {
        self.replay_with_kafka(replay, None).await
    }

    /// Also asks the registries of `kafka`'s sources about Avro records that could not be read.
    pub async fn replay_with_kafka(
        &self,
        replay: Replay,
        kafka: Option<&KafkaConfig>,
    ) -> Result<Replayed, FileError> {
        let format = replay.format.clone().into();
        self.replay_as(replay, &format, kafka).await
    }

    /// As [`Self::replay_with_kafka`], with `format` in place of `replay`'s own.
    pub async fn replay_as(
        &self,
        mut replay: Replay,
        format: &ReadOptions,
        kafka: Option<&KafkaConfig>,
    ) -> Result<Replayed, FileError> {
        let records = self.survey(replay.source.as_deref()).await?;
        let mut destinations = HashMap::new();
        let mut avro = AvroRejects::new(kafka);
        let mut replayed = Replayed::default();
        for pending in records {
            let Some(mut record) = self.load(&pending).await? else {
                continue;
            };
            if !record.rows.is_empty() {
                let destination =
                    match destinations.entry((record.stream, record.dedupe_on.clone())) {
                        Entry::Occupied(known) => known.into_mut(),
                        Entry::Vacant(new) => new.insert(self.destination(&record, &replay).await?),
                    };
                self.apply_fixes(&mut record, &mut replay.fixes);
                let unreadable = avro.rewrite_as_json(&mut record).await;
                try_again(&mut record, destination, format, &mut replayed).await?;
                replayed.still_rejected += unreadable.len() as u64;
                record.rows.extend(unreadable);
                record.rows.sort_by_key(|row| row.row);
            }
            if record.rows.is_empty() {
                self.tidy(&pending).await?;
            } else {
                self.put(&pending.path, record).await?;
            }
        }
        replayed.unused_fixes = replay.fixes.len() as u64;
        Ok(replayed)
    }

    /// Deletes a record, unless it has been replaced: the service may just have refused the same
    /// rows, and kept them under the same name.
    async fn tidy(&self, pending: &Pending) -> Result<(), FileError> {
        if self
            .get(&pending.path)
            .await?
            .is_some_and(|record| record.time == pending.time)
        {
            self.table.delete_side(&pending.path).await?;
        }
        Ok(())
    }

    async fn destination(
        &self,
        record: &RejectBatch,
        replay: &Replay,
    ) -> Result<Destination, FileError> {
        let stream = record.stream;
        match (stream, &replay.service) {
            (Stream::Events | Stream::Outcomes, Some((url, patience))) => {
                Destination::service(url, stream, *patience).await
            }
            (Stream::Outcomes, None) => Err(FileError::Input(
                "some rejects are outcomes, but the config has no [join]; restore it, or discard them".into(),
            )),
            _ => {
                let table = Destination::table(self.table.clone(), self.keys.clone());
                match &record.dedupe_on[..] {
                    [] => Ok(table),
                    columns => table.dedupe_on(columns),
                }
            }
        }
    }

    fn apply_fixes(&self, record: &mut RejectBatch, fixes: &mut HashMap<String, String>) {
        let prefix = self.id_prefix(&record.origin);
        for row in &mut record.rows {
            // A listing shows invalid bytes as U+FFFD. Passed back unchanged, that is no fix.
            let fix = fixes.remove(&format!("{prefix}{}", row.row));
            if let Some(fix) = fix.filter(|fix| *fix != String::from_utf8_lossy(&row.raw)) {
                (row.raw, row.reason) = (fix.into(), String::new());
            }
        }
    }
}

/// Delivers the rows that now fit, and leaves the others in `record` with today's reasons.
async fn try_again(
    record: &mut RejectBatch,
    destination: &Destination,
    options: &ReadOptions,
    replayed: &mut Replayed,
) -> Result<(), FileError> {
    if record.rows.is_empty() {
        return Ok(());
    }
    let rows = record
        .rows
        .iter()
        .map(|row| (row.row, row.line, &row.raw[..]));
    let schema = destination.schema();
    let mut decoded = record
        .form
        .clone()
        .with(options)
        .reread(rows, &schema, options)?;
    PartitionColumns::new(&record.partition, &schema, options)?.fill(&mut decoded)?;
    let good = Numbered {
        batch: decoded.batch,
        numbers: decoded.numbers,
    };
    let delivered = destination
        .deliver(&record.origin, Rows::Decoded(vec![good]))
        .await?;
    let before = std::mem::replace(&mut record.rows, decoded.rejected);
    for row in record.rows.iter_mut().filter(|row| row.column.is_none()) {
        // These never were text, so a parser's complaint about them would only hide the cause.
        if let Ok(index) = before.binary_search_by_key(&row.row, |old| old.row)
            && let old = &before[index]
            && (old.reason == NOT_FRAMED || old.raw.is_empty() && !old.reason.is_empty())
        {
            row.clone_from(old);
        }
    }
    replayed.added += delivered.added;
    replayed.still_rejected += record.rows.len() as u64 + delivered.refused;
    Ok(())
}
