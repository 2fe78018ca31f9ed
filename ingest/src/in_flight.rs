//! The events that were acknowledged before some moment and are not yet in the table.
//!
//! They are named by entry numbers and Kafka offsets, so no two machines' clocks are compared.

use std::collections::BTreeMap;

use headrace_table::stages::{IngestReport, Report, Stages, Timeline, written_off};
use headrace_table::{Source, Table, Timestamp};

use crate::error::Result;
use crate::kafka::{Extent, History, Prober, Surveyor, source_name};
use crate::{KafkaConfig, SourceRows};

/// A node takes stock of its spool and then writes its report. So its next report may show the
/// spool as it was before we began, and only the one after that cannot.
const REPORTS_AWAITED: u8 = 2;

/// What was on its way to the table when [`InFlight::now`] was called.
pub struct InFlight {
    table: Table,
    kafka: Option<KafkaConfig>,
    nodes: BTreeMap<String, Node>,
    /// Topics that others write, until the brokers have said where they end.
    topics: Vec<Topic>,
    /// After an accepted gap, nodes' reports leave out the entries from before it, although most
    /// are still to come. So those are followed through the spools and then through our own topic.
    gap: Option<Timestamp>,
    own_topic: Option<Topic>,
    /// The offset that the table has to reach in each partition.
    ends: BTreeMap<String, u64>,
    /// What no wait can settle.
    obstacles: Vec<String>,
}

struct Topic {
    name: String,
    surveyor: Surveyor,
    prober: Prober,
}

enum Node {
    /// `latest` only tells one report from the next.
    Unheard {
        latest: Timestamp,
        reports: u8,
    },
    Sending(Vec<Timeline>),
}

impl InFlight {
    pub async fn now(table: &Table, kafka: Option<&KafkaConfig>) -> Result<Self> {
        let stages = Stages::read(table).await?;
        let nodes = stages.nodes().iter().map(|report| {
            let (latest, reports) = (report.time, 0);
            (report.id.clone(), Node::Unheard { latest, reports })
        });
        let (mut topics, mut own_topic, gap) = (Vec::new(), None, written_off(table));
        let mut unknown = stages.outside_topics(table.now());
        if let Some(kafka) = kafka {
            for source in &kafka.sources {
                unknown.remove(source.topic.as_str());
                if source.holds == SourceRows::Events {
                    topics.push(Topic::new(kafka, &source.topic)?);
                }
            }
            own_topic = gap.map(|_| Topic::new(kafka, &kafka.topic)).transpose()?;
        }
        let lacks = |topic| format!("a compactor reads topic {topic:?}, which this config lacks");
        Ok(Self {
            table: table.clone(),
            kafka: kafka.cloned(),
            nodes: nodes.collect(),
            topics,
            gap,
            own_topic,
            ends: BTreeMap::new(),
            obstacles: unknown.into_iter().map(lacks).collect(),
        })
    }

    /// A phrase for each thing that has yet to arrive. The phrases change whenever something moves.
    pub async fn remaining(&mut self) -> Result<Vec<String>> {
        let mut stages = Stages::read(&self.table).await?;
        // A gap that is accepted meanwhile changes what the timelines and the offsets mean.
        while written_off(&self.table) != self.gap {
            *self = Self::now(&self.table, self.kafka.as_ref()).await?;
            stages = Stages::read(&self.table).await?;
        }
        let mut remaining = Vec::new();
        // A node with no report has delivered everything, or was written off.
        for report in stages.nodes() {
            let id = &report.id;
            if let Some(node) = self.nodes.get_mut(id) {
                node.hear(report);
                remaining.extend(node.remaining(id, &stages));
            }
            if let Some(front) = report
                .details
                .spool_front
                .filter(|&at| Some(at) <= self.gap)
            {
                remaining.push(format!("ingest node {id} still holds an entry of {front}"));
            }
        }
        if remaining.is_empty() {
            self.topics.extend(self.own_topic.take());
        }
        let sources = self.table.sources();
        let reached = |name: &str| sources.get(name).map_or(0, |source| source.offset);
        for topic in std::mem::take(&mut self.topics) {
            if let Err(error) = self.find_ends(&topic, &sources).await {
                remaining.push(error.to_string());
                self.topics.push(topic);
            }
        }
        for (name, &end) in self.ends.iter().filter(|(name, end)| reached(name) < **end) {
            let reached = reached(name);
            remaining.push(format!(
                "{name} is in the table up to offset {reached} of {end}"
            ));
        }
        remaining.extend(self.obstacles.iter().cloned());
        Ok(remaining)
    }

    /// `sources` are from before this call, so a sound topic cannot be behind them.
    async fn find_ends(&mut self, topic: &Topic, sources: &BTreeMap<String, Source>) -> Result<()> {
        let histories = History::load(sources, &topic.name)?;
        let mut obstacles = Vec::new();
        for extent in topic.surveyor.survey().await? {
            let name = source_name(&topic.name, extent.partition);
            let reached = sources.get(&name).map_or(0, |source| source.offset);
            if extent.written < reached || topic.has_changed(&extent, histories.get(&name)).await? {
                obstacles.push(format!(
                    "{name} was truncated or recreated, and needs `headrace compact --accept-gap`"
                ));
            } else if extent.written > extent.offsets.start {
                self.ends.insert(name, extent.written);
            }
        }
        self.obstacles.append(&mut obstacles);
        Ok(())
    }
}

impl Topic {
    fn new(kafka: &KafkaConfig, name: &str) -> Result<Self> {
        Ok(Self {
            name: name.into(),
            surveyor: Surveyor::new(kafka, name)?,
            prober: Prober::new(kafka, name)?,
        })
    }

    /// Whether the partition has other records than were read. It may be just as long as it was.
    async fn has_changed(&self, extent: &Extent, history: Option<&History>) -> Result<bool> {
        let Some(history) = history else {
            return Ok(false);
        };
        let id = self.surveyor.topic_id(Some(extent.leader)).await?;
        // One that is longer is waited for anyway, and the compactor then finds any truncation.
        Ok(history.is_of_another_topic(id.as_deref())
            || extent.written <= history.end
                && self.prober.truncation(extent, history).await?.is_some())
    }
}

impl Node {
    fn hear(&mut self, report: &Report<IngestReport>) {
        let Self::Unheard { latest, reports } = self else {
            return;
        };
        *reports += u8::from(std::mem::replace(latest, report.time) != report.time);
        if report.left || *reports == REPORTS_AWAITED {
            *self = Self::Sending(report.details.timelines.clone());
        }
    }

    fn remaining(&self, id: &str, stages: &Stages) -> Option<String> {
        match self {
            Self::Unheard { latest, .. } => {
                Some(format!("ingest node {id} has not reported since {latest}"))
            }
            Self::Sending(timelines) => {
                let waiting = timelines.iter().flat_map(|t| stages.not_in_table(t));
                let events = waiting.map(|stretch| stretch.events).reduce(|a, b| a + b)?;
                Some(format!(
                    "ingest node {id} has about {events} events on their way"
                ))
            }
        }
    }
}
