//! The way on after a [`crate::PipelineError::Gap`]: one commit that writes off what is missing.

use std::collections::BTreeMap;

use headrace_table::stages::GAPS_SOURCE;
use headrace_table::{Progress, Source, Table, Timestamp};

use crate::KafkaConfig;
use crate::error::Result;
use crate::join;
use crate::kafka::{Extent, History, Prober, Surveyor, is_source_of, source_name};
use crate::topics::Salts;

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
        let own = repair.examine(kafka, &kafka.topic).await?;
        repair.own_topic(own);
        for source in &kafka.sources {
            for partition in repair.examine(kafka, &source.topic).await? {
                repair.others_partition(&partition)?;
            }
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

/// A partition as the table knows it, and what has become of it.
struct Finding {
    source: String,
    /// The table's, if it has read the partition.
    offset: Option<u64>,
    history: Option<History>,
    topic_id: Option<String>,
    /// The partition's oldest offset.
    start: u64,
    change: Change,
}

#[derive(Clone, Copy, PartialEq)]
enum Change {
    None,
    /// From this offset on it holds other records than were read, or none.
    Truncated(u64),
    Recreated,
    /// It ends before the table's offset, and the table has no history to say why.
    Shorter,
}

impl Repair {
    async fn examine(&mut self, kafka: &KafkaConfig, topic: &str) -> Result<Vec<Finding>> {
        let survey = Surveyor::new(kafka, topic)?.survey_available().await?;
        let mut histories = History::load(&self.sources, topic)?;
        let id = survey.topic_id.as_deref();
        let is_recreated = histories.values().any(|h| h.is_of_another_topic(id));

        let mut extents = BTreeMap::new();
        // A partition that the new topic lacks must still start afresh if it is ever added.
        let known = self.sources.keys().chain(histories.keys());
        for source in known.filter(|source| is_recreated && is_source_of(topic, source)) {
            extents.insert(source.clone(), None);
        }
        for extent in &survey.extents {
            extents.insert(source_name(topic, extent.partition), Some(extent));
        }
        for &partition in survey.unavailable.iter().filter(|_| !is_recreated) {
            let source = source_name(topic, partition);
            (self.report).push(format!("{source}: has no leader, so it stays as it is"));
        }

        let (prober, mut findings) = (Prober::new(kafka, topic)?, Vec::new());
        for (source, extent) in extents {
            let offset = self.sources.get(&source).map(|source| source.offset);
            let history = histories.remove(&source);
            let is_of_new_topic = history
                .as_ref()
                .is_some_and(|h| h.topic_id.as_deref() == id);
            let change = match extent {
                Some(extent) if is_of_new_topic || !is_recreated => {
                    change_in(extent, offset.unwrap_or(0), history.as_ref(), &prober).await?
                }
                _ => Change::Recreated,
            };
            findings.push(Finding {
                source,
                offset,
                history,
                topic_id: survey.topic_id.clone(),
                start: extent.map_or(0, |extent| extent.offsets.start),
                change,
            });
        }
        if is_recreated {
            self.report.push(format!("topic {topic:?} was recreated"));
        }
        Ok(findings)
    }

    /// Unless retention explains the gap, there may be unread records anywhere. Reading them all
    /// again is harmless, because entries are claimed for good.
    fn own_topic(&mut self, partitions: Vec<Finding>) {
        let is_expired = |partition: &Finding| partition.offset.unwrap_or(0) < partition.start;
        let any_expired = partitions.iter().any(is_expired);
        for partition in partitions {
            if !any_expired || is_expired(&partition) || partition.change != Change::None {
                self.restart(&partition);
            }
        }
    }

    /// Others' records are known only by their offsets, so only those that have changed their
    /// meaning are read again, and under a new salt.
    fn others_partition(&mut self, partition: &Finding) -> Result<()> {
        let Finding { source, start, .. } = partition;
        let offset = partition.offset.unwrap_or(*start);
        let (cut, read_from) = match (partition.change, &partition.history) {
            (Change::None, _) => {
                if offset < *start {
                    self.restart(partition);
                }
                return Ok(());
            }
            (Change::Truncated(cut), Some(history)) => {
                let read_from = offset.min(cut).max(*start);
                (self.report).push(format!("{source}: was truncated to offset {cut}"));
                self.move_to(partition, read_from, &history.truncated_to(cut));
                (cut, read_from)
            }
            _ => {
                self.restart(partition);
                (0, *start)
            }
        };
        let salts = Salts::load(&self.sources, source)?;
        salts.replace(cut, self.now.to_string(), read_from, &mut self.progress);
        Ok(())
    }

    fn restart(&mut self, partition: &Finding) {
        let history = History::starting_at(partition.topic_id.clone(), partition.start);
        self.move_to(partition, partition.start, &history);
    }

    fn move_to(&mut self, partition: &Finding, to: u64, history: &History) {
        let (source, from) = (&partition.source, partition.offset.unwrap_or(0));
        if from < to {
            (self.report).push(format!("{source}: offsets {from} to {} are lost", to - 1));
        } else if from > to {
            (self.report).push(format!("{source}: goes back from offset {from} to {to}"));
        }
        self.progress.offsets.insert(source.clone(), from..to);
        history.record(source, partition.history.as_ref(), &mut self.progress);
    }
}

/// What has happened to a partition of a topic that is not known to be a new one.
async fn change_in(
    extent: &Extent,
    offset: u64,
    history: Option<&History>,
    prober: &Prober,
) -> Result<Change> {
    Ok(match history.filter(|history| history.end >= offset) {
        Some(history) => match prober.truncation(extent, history).await? {
            Some(cut) => Change::Truncated(cut),
            None => Change::None,
        },
        None if offset > extent.offsets.end => Change::Shorter,
        None => Change::None,
    })
}
