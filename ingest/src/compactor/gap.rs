//! The way on after a [`crate::PipelineError::Gap`]: one commit that writes off what is missing.

use std::collections::BTreeMap;

use headrace_table::stages::GAPS_SOURCE;
use headrace_table::{Progress, Source, Table, Timestamp};

use crate::KafkaConfig;
use crate::error::Result;
use crate::join;
use crate::kafka::{Extent, Surveyor, source_name};

/// Returns a line for each thing that it did.
pub(crate) async fn accept_gap(table: &Table, kafka: Option<&KafkaConfig>) -> Result<Vec<String>> {
    table.refresh().await?;
    let mut repair = Repair {
        sources: table.sources(),
        now: table.now(),
        progress: Progress::default(),
        report: Vec::new(),
    };
    if let Some(kafka) = kafka {
        let extents = Surveyor::new(kafka, &kafka.topic)?.survey().await?;
        repair.own_topic(&kafka.topic, &extents);
        for source in &kafka.sources {
            let extents = Surveyor::new(kafka, &source.topic)?.survey().await?;
            repair.other_topic(&source.topic, &extents);
        }
    }
    let Repair {
        sources,
        now,
        mut progress,
        mut report,
    } = repair;
    join::forget_what_was_read(&sources, &mut progress)?;
    let gaps = sources.get(GAPS_SOURCE).map_or(0, |source| source.offset);
    progress.offsets.insert(GAPS_SOURCE.into(), gaps..gaps + 1);
    progress.notes.insert(GAPS_SOURCE.into(), now.to_string());
    let head = table.commit(Vec::new(), progress).await?;
    report.push(format!(
        "commit {}: rows accepted before {now} that never arrive no longer stop the compactor",
        head.commit
    ));
    Ok(report)
}

struct Repair {
    sources: BTreeMap<String, Source>,
    now: Timestamp,
    progress: Progress,
    report: Vec<String>,
}

impl Repair {
    /// Unless retention explains the gap, the topic may be a new one with unread records anywhere.
    /// Reading it all again is harmless, because entries are claimed for good.
    fn own_topic(&mut self, topic: &str, extents: &[Extent]) {
        let offset = |extent: &Extent| self.offset(topic, extent).unwrap_or(0);
        let expired = extents.iter().any(|e| offset(e) < e.offsets.start);
        let moves =
            |e: &&Extent| !expired || !(e.offsets.start..=e.offsets.end).contains(&offset(e));
        for extent in Vec::from_iter(extents.iter().filter(moves)) {
            self.restart(topic, extent);
        }
    }

    /// Others' records are known only by their offsets, so only a bad offset moves.
    fn other_topic(&mut self, topic: &str, extents: &[Extent]) {
        for extent in extents {
            match self.offset(topic, extent) {
                Some(offset) if offset < extent.offsets.start => self.restart(topic, extent),
                Some(offset) if offset > extent.offsets.end => {
                    self.restart(topic, extent);
                    // The note salts the partition's claims, whose offsets now mean other records.
                    let source = source_name(topic, extent.partition);
                    self.progress.notes.insert(source, self.now.to_string());
                }
                _ => {}
            }
        }
    }

    fn restart(&mut self, topic: &str, extent: &Extent) {
        let source = source_name(topic, extent.partition);
        let (from, to) = (
            self.offset(topic, extent).unwrap_or(0),
            extent.offsets.start,
        );
        if from < to {
            (self.report).push(format!("{source}: offsets {from} to {} are lost", to - 1));
        } else if from > to {
            (self.report).push(format!("{source}: goes back from offset {from} to {to}"));
        }
        self.progress.offsets.insert(source, from..to);
    }

    fn offset(&self, topic: &str, extent: &Extent) -> Option<u64> {
        let source = self.sources.get(&source_name(topic, extent.partition))?;
        Some(source.offset)
    }
}
