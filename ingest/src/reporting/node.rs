//! An ingest node's report: the events and the keys that the table is still waiting on.

use std::sync::Arc;

use async_trait::async_trait;
use headrace_table::stages::{self, Departure, IngestReport, KeyUse, Report, Stretch, Timeline};
use headrace_table::{ClaimKey, Keys, Table};

use super::Reporter;
use super::recent::Recent;
use crate::entry::{Kind, NodeRunId, lane_key};
use crate::error::Result;
use crate::faults::Refusal;
use crate::service::Metrics;
use crate::spool::{Epoch, Spool};
use crate::{JoinConfig, KafkaConfig};

pub(crate) struct NodeReporter {
    table: Table,
    keys: Arc<Keys>,
    spool: Arc<Spool>,
    metrics: Metrics,
    /// The last of its timelines is this run's.
    report: Report<IngestReport>,
    /// Epochs that the table has claimed, for the spool to forget.
    over: Vec<Epoch>,
    events: Recent,
    outcomes: Recent,
    rejected: Recent,
    /// At the last report: rows rejected, rows accepted, and requests turned away.
    totals: Option<[u64; 3]>,
}

impl NodeReporter {
    /// Takes over from the spool's last run, and reports once before anything is acknowledged.
    pub async fn start(
        table: &Table,
        keys: &Arc<Keys>,
        kafka: Option<&KafkaConfig>,
        join: Option<&JoinConfig>,
        spool: &Arc<Spool>,
        metrics: Metrics,
    ) -> Result<Self> {
        let id = spool.id.to_string();
        let last = Report::load(table, &id).await;
        let mut reporter = Self {
            table: table.clone(),
            keys: Arc::clone(keys),
            spool: Arc::clone(spool),
            metrics,
            report: last.ok().flatten().unwrap_or_default(),
            over: Vec::new(),
            events: Recent::default(),
            outcomes: Recent::default(),
            rejected: Recent::default(),
            totals: None,
        };
        reporter.add_unreported().await?;
        let lanes = reporter.event_lanes(spool.run, join.map_or(1, |j| j.shards.get().into()));
        let report = &mut reporter.report;
        report.id = id;
        report.details.relays = kafka.is_some();
        report.details.window = join.map(|join| join.window.0);
        report.details.timelines.push(Timeline {
            lanes,
            stretches: Vec::new(),
        });
        // A node takes rows while the store fails, and later reports will say so in the log.
        _ = reporter.report(false).await;
        Ok(reporter)
    }

    /// Adds what earlier runs accepted after their last report.
    async fn add_unreported(&mut self) -> Result<()> {
        let survey = self.spool.survey(Vec::new()).await?;
        let reported = Some(self.report.time).filter(|_| !self.report.id.is_empty());
        for epoch in survey.epochs {
            let Some(last) = epoch.last_of(Some(Kind::Events)) else {
                continue;
            };
            let lanes = self.event_lanes(epoch.run, epoch.shards);
            let timelines = &mut self.report.details.timelines;
            let known = timelines.iter().position(|known| known.lanes == lanes);
            let at = known.unwrap_or_else(|| {
                let stretches = Vec::new();
                timelines.push(Timeline { lanes, stretches });
                timelines.len() - 1
            });
            if (timelines[at].stretches.last()).is_none_or(|s| s.last_entry < last.number) {
                let since = reported.or(survey.front).unwrap_or(last.time);
                timelines[at].push(Stretch {
                    first: since.min(last.time),
                    last: last.time,
                    last_entry: last.number,
                    // At least; nobody counted them.
                    events: 1,
                });
            }
        }
        Ok(())
    }

    /// Passes on what is counted outside the handling of a request.
    fn follow_totals(&mut self) {
        let metrics = &self.metrics;
        let accepted = metrics.accepted(Kind::Events) + metrics.accepted(Kind::Outcomes);
        let totals = [metrics.rejects.total(), accepted, metrics.turned_away.get()];
        let earlier = self.totals.replace(totals).unwrap_or(totals);
        let [rejected, accepted, turned_away] = std::array::from_fn(|i| totals[i] - earlier[i]);
        metrics.faults.rejections.count_all(rejected, accepted);
        metrics
            .faults
            .refusals
            .count(Refusal::NoAccess, turned_away);
    }

    fn event_lanes(&self, run: NodeRunId, shards: u16) -> Vec<ClaimKey> {
        let lane = |shard| lane_key(&self.keys, run, shard, Some(Kind::Events));
        (0..shards).map(lane).collect()
    }

    fn key_use(&self, epoch: &Epoch) -> KeyUse {
        let lasts = epoch.lasts.iter().flat_map(|last| {
            let lane = |shard| lane_key(&self.keys, epoch.run, shard, last.kind);
            (0..epoch.shards).map(move |shard| (lane(shard), last.number))
        });
        KeyUse {
            key: epoch.key.clone(),
            until: epoch.lasts.iter().map(|l| l.time).max().unwrap_or_default(),
            last_entries: lasts.collect(),
        }
    }
}

#[async_trait]
impl Reporter for NodeReporter {
    async fn report(&mut self, left: bool) -> Result<()> {
        self.follow_totals();
        // Read first: an entry is then either in the survey, or later and under this key or a newer.
        let (now, key) = (self.table.now(), self.keys.current_id());
        let survey = self.spool.survey(std::mem::take(&mut self.over)).await?;
        let written_off = stages::written_off(&self.table);

        let mut key_uses = Vec::new();
        for epoch in survey.epochs {
            match self.key_use(&epoch) {
                done if done.is_over(&self.table, written_off) => self.over.push(epoch),
                key_use => key_uses.push(key_use),
            }
        }
        let (report, metrics) = (&mut self.report, &self.metrics);
        let details = &mut report.details;
        let mut current = details.timelines.pop().unwrap_or_default();
        (survey.accepted.into_iter()).for_each(|stretch| current.push(stretch));
        for timeline in details.timelines.iter_mut().chain([&mut current]) {
            timeline.forget_arrived(&self.table, written_off);
        }
        details.timelines.retain(|t| !t.stretches.is_empty());
        details.timelines.push(current);
        details.key_uses = key_uses;
        (details.spool_bytes, details.spool_front) = (survey.bytes, survey.front);

        (report.time, report.left, report.key) = (now, left, key);
        report.events_per_second = self.events.per_second(now, metrics.accepted(Kind::Events));
        report.outcomes_per_second =
            (self.outcomes).per_second(now, metrics.accepted(Kind::Outcomes));
        report.rejected_per_second = self.rejected.per_second(now, metrics.rejects.total());
        report.rejects = metrics.rejects.recent(now);
        metrics.rejects.save(&self.table).await;
        report.faults = metrics.faults.to_report(&report.rejects, now);
        if left {
            let id = report.id.clone();
            // A full disk refuses this, and still lets the report be withdrawn.
            _ = Departure { id, time: now }.publish(&self.table).await;
        }
        Ok(match left && report.details.key_uses.is_empty() {
            true => report.withdraw(&self.table).await,
            false => report.publish(&self.table).await,
        }?)
    }
}
