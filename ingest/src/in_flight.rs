//! The events that were acknowledged before some moment and are not yet in the table.
//!
//! They are named by entry numbers and Kafka offsets, so no two machines' clocks are compared.

use std::collections::BTreeMap;

use headrace_table::stages::{IngestReport, Report, Stages, Timeline};
use headrace_table::{Table, Timestamp};

use crate::error::Result;
use crate::kafka::{Surveyor, source_name};
use crate::{KafkaConfig, SourceRows};

/// A node takes stock of its spool and then writes its report. So its next report may show the
/// spool as it was before we began, and only the one after that cannot.
const REPORTS_AWAITED: u8 = 2;

/// What was on its way to the table when [`InFlight::now`] was called.
pub struct InFlight {
    table: Table,
    nodes: BTreeMap<String, Node>,
    /// Topics that others write, until the brokers have said where they end.
    topics: Vec<(String, Surveyor)>,
    /// The offset that the table has to reach in each of their partitions.
    ends: BTreeMap<String, u64>,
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
        let mut topics = Vec::new();
        if let Some(kafka) = kafka {
            for source in (kafka.sources.iter()).filter(|s| s.holds == SourceRows::Events) {
                topics.push((source.topic.clone(), Surveyor::new(kafka, &source.topic)?));
            }
        }
        Ok(Self {
            table: table.clone(),
            nodes: nodes.collect(),
            topics,
            ends: BTreeMap::new(),
        })
    }

    /// A phrase for each thing that has yet to arrive. The phrases change whenever something moves.
    pub async fn remaining(&mut self) -> Result<Vec<String>> {
        let mut remaining = self.find_ends().await;
        let stages = Stages::read(&self.table).await?;
        // A node with no report has delivered everything, or was written off.
        for report in stages.nodes() {
            if let Some(node) = self.nodes.get_mut(&report.id) {
                node.hear(report);
                remaining.extend(node.remaining(&report.id, &stages));
            }
        }
        let sources = self.table.sources();
        for (name, &end) in &self.ends {
            let reached = sources.get(name).map_or(0, |source| source.offset);
            if reached < end {
                remaining.push(format!(
                    "{name} is in the table up to offset {reached} of {end}"
                ));
            }
        }
        Ok(remaining)
    }

    /// Returns why any topic's end is still unknown.
    async fn find_ends(&mut self) -> Vec<String> {
        let mut failures = Vec::new();
        for (topic, surveyor) in std::mem::take(&mut self.topics) {
            match surveyor.survey().await {
                Ok(extents) => {
                    let held = extents.iter().filter(|e| e.written > e.offsets.start);
                    let ends = held.map(|e| (source_name(&topic, e.partition), e.written));
                    self.ends.extend(ends);
                }
                Err(error) => {
                    failures.push(error.to_string());
                    self.topics.push((topic, surveyor));
                }
            }
        }
        failures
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
