//! The latest status as Prometheus metrics. A job's series go when the job does.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;

use super::Watch;
use crate::freshness::{Delays, Job};
use crate::problems::PIPELINE_KINDS;
use crate::recent::ratio;
use crate::{
    BacklogUnit, Bottleneck, JobState, JobStatus, LakeStatus, ModelDelay, ModelStatus, NodeState,
    PipelineStage, SectionStatus, Sla, StageState, StageStatus, Status,
};

pub(super) struct Metrics(pub Arc<Watch>);

type Sample<'a> = (Vec<(&'static str, &'a str)>, f64);
/// A name, a help text, and how to get the value.
type Metric<T, V = f64> = (&'static str, &'static str, fn(&T) -> V);

#[rustfmt::skip]
const OF_JOBS: [Metric<JobStatus, Option<f64>>; 11] = [
    ("job_lag_seconds", "Age of the oldest event that the slowest rank has yet to pass", |job| Some(job.lag_seconds)),
    ("job_sla_seconds", "The job's freshness_sla", |job| job.sla_seconds),
    ("job_sla_breached", "Whether the lag breaches the SLA", |job| Some(f64::from(job.sla? == Sla::Breached))),
    ("job_catching_up", "Whether a backfill has yet to come within its SLA", |job| Some(f64::from(job.sla? == Sla::CatchingUp))),
    ("job_gone", "Whether the trainer went before the end of its run", |job| Some(f64::from(job.state == JobState::Gone))),
    ("job_ranks", "Ranks that are reporting", |job| Some(job.ranks.into())),
    ("job_world_size", "Ranks that should be reporting", |job| Some(job.world_size.into())),
    ("job_batch_wait_seconds", "Age of the oldest row that waits for a full batch", |job| Some(job.batch_wait_seconds)),
    ("job_rows_behind", "Committed rows that the slowest rank has yet to pass", |job| Some(job.rows_behind as f64)),
    ("job_rows_per_second", "Rows that the ranks yield", |job| Some(job.rows_per_second)),
    ("job_stall_share", "Share of recent time that the ranks waited for a step", |job| Some(job.stall_share)),
];

#[rustfmt::skip]
const OF_STAGES: [Metric<StageStatus>; 3] = [
    ("stage_lag_seconds", "The most that the stage adds to a job's lag", |stage| stage.lag_seconds),
    ("stage_down", "Whether a process that the stage needs is silent or missing", |stage| f64::from(stage.state == StageState::Down)),
    ("stage_rows_per_second", "Rows that pass the stage", |stage| stage.rows_per_second),
];

#[rustfmt::skip]
const OF_SECTIONS: [Metric<SectionStatus>; 6] = [
    ("section_lag_seconds", "How long committed rows have waited for the derived section, leaving out a backfill's rows", |section| section.lag_seconds),
    ("section_losing_ground", "Whether the section is minutes behind and not gaining", |section| f64::from(section.losing_ground)),
    ("section_stalled_seconds", "How long rows have waited with none filled", |section| section.stalled_seconds),
    ("section_rows_behind", "Committed rows that lack the section", |section| section.rows_behind as f64),
    ("section_backfill_share", "Share of the rows older than the section that is filled", |section| section.backfill.unwrap_or(1.0)),
    ("section_derivers", "Running derivers that fill the section", |section| section.derivers.into()),
];

#[rustfmt::skip]
const OF_LAKES: [Metric<LakeStatus>; 4] = [
    ("lake_lag_seconds", "Age of the lake's oldest file that the table lacks, or time that the lake has gone unlisted", |lake| lake.lag_seconds),
    ("lake_waiting_files", "Files whose rows are not all in the table", |lake| lake.waiting_files as f64),
    ("lake_stuck_files", "Files that cannot be loaded and have stopped changing", |lake| lake.stuck_files as f64),
    ("lake_followed", "Whether the lake's follower is running", |lake| f64::from(lake.state == NodeState::Up)),
];

#[rustfmt::skip]
const OF_MODELS: [Metric<ModelStatus, Option<f64>>; 6] = [
    ("model_age_seconds", "Age of the newest event in the weights being served", |model| model.age_seconds),
    ("model_lag_seconds", "How long the events that those weights lack have waited", |model| Some(model.lag_seconds)),
    ("model_sla_seconds", "The followers' freshness_sla", |model| model.sla_seconds),
    ("model_sla_breached", "Whether the lag breaches the SLA", |model| Some(f64::from(model.sla? == Sla::Breached))),
    ("model_rows_behind", "Committed rows that those weights lack", |model| Some(model.rows_behind as f64)),
    ("model_followers", "Followers that are reporting", |model| Some(model.running_followers() as f64)),
];

#[rustfmt::skip]
const OF_ALL: [Metric<Status>; 4] = [
    ("table_rows", "Rows in the table", |status| status.table.rows as f64),
    ("workers", "Workers that the master hears from", |status| status.workers.len() as f64),
    ("workers_load", "Mean share of workers' capacity that is in use", |status| {
        ratio(status.workers.iter().map(|worker| worker.load).sum(), status.workers.len() as f64)
    }),
    ("workers_wanted", "Workers that would keep trainers from waiting", |status| status.workers_wanted.into()),
];

#[rustfmt::skip]
const DELAYS: [Metric<Job, Delays>; 2] = [
    ("headrace_job_accept_to_trainer_seconds", "From a step's oldest accept time until it was yielded", |job| job.since_accept.clone()),
    ("headrace_job_event_to_trainer_seconds", "From a step's oldest event time until it was yielded", |job| job.since_event.clone()),
];

impl Collector for Metrics {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let latest = self.0.latest.lock().clone();
        if let Some(status) = &latest {
            for (name, help, value) in OF_ALL {
                gauge(&mut out, name, help, [(vec![], value(status))])?;
            }
            encode_problems(&mut out, status)?;
            encode_jobs(&mut out, &status.jobs)?;
            encode_stages(&mut out, &status.stages)?;
            encode_sources(&mut out, status)?;
            encode_lakes(&mut out, &status.lakes)?;
            encode_derive(&mut out, status)?;
            encode_models(&mut out, &status.models)?;
        }
        let splits = ConstCounter::new(self.0.master.scheduler.lock().splits_done);
        let (name, help) = ("headrace_master_splits", "Splits that workers finished");
        splits.encode(out.encode_descriptor(name, help, None, MetricType::Counter)?)?;
        self.encode_time(&mut out)
    }
}

impl Metrics {
    /// What the status has no room for.
    fn encode_time(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let (jobs, now) = (self.0.master.jobs.lock(), self.0.table().now());
        let shares = jobs.by_name.iter().flat_map(|(name, job)| {
            let time = job.time_use(now);
            Bottleneck::ALL.map(|cause| (by_cause(name, cause), time.share(cause)))
        });
        gauge(out, "job_time_share", "Where ranks' time went", shares)?;
        for (metric, help, delays) in DELAYS {
            let mut family = out.encode_descriptor(metric, help, None, MetricType::Histogram)?;
            for (name, job) in &jobs.by_name {
                let (labels, delays) = ([("job_name", name.as_str())], delays(job));
                let (count, buckets) = (delays.count(), delays.buckets());
                let mut series = family.encode_family(&labels)?;
                series.encode_histogram::<NoLabelSet>(delays.sum, count, &buckets, None)?;
            }
        }
        Ok(())
    }
}

fn by_cause(job: &str, cause: Bottleneck) -> Vec<(&'static str, &str)> {
    vec![("job_name", job), ("cause", cause.name())]
}

fn encode_problems(out: &mut DescriptorEncoder, status: &Status) -> fmt::Result {
    let mut problems = BTreeMap::from(PIPELINE_KINDS.map(|kind| (vec![("kind", kind)], 0.0)));
    let mut notices = BTreeMap::new();
    for problem in &status.problems {
        let mut labels = vec![("kind", &*problem.kind)];
        labels.extend(problem.job.as_deref().map(|name| ("job_name", name)));
        match problem.fails_check {
            true => problems.insert(labels, 1.0),
            false => notices.insert(labels, 1.0),
        };
    }
    gauge(out, "problem", "Whether this fails the check", problems)?;
    gauge(out, "notice", "1 for a problem that does not", notices)
}

fn encode_jobs(out: &mut DescriptorEncoder, jobs: &[JobStatus]) -> fmt::Result {
    for (name, help, value) in OF_JOBS {
        let samples = jobs.iter();
        let samples = samples.filter_map(|job| Some((vec![("job_name", &*job.name)], value(job)?)));
        gauge(out, name, help, samples)?;
    }
    let parts = jobs.iter().flat_map(|job| {
        PipelineStage::up_to_trainer().map(move |stage| {
            let labels = vec![("job_name", &*job.name), ("stage", stage.name())];
            (labels, job.lag_by_stage.of(stage))
        })
    });
    let help = "The stage's part of the job's lag";
    gauge(out, "job_stage_lag_seconds", help, parts)?;
    let bottlenecks = jobs.iter().flat_map(|job| {
        let is = |cause| f64::from(job.bottleneck == Some(cause));
        Bottleneck::ALL.map(|cause| (by_cause(&job.name, cause), is(cause)))
    });
    let help = "Whether this is what limits the job";
    gauge(out, "job_bottleneck", help, bottlenecks)
}

fn encode_stages(out: &mut DescriptorEncoder, stages: &[StageStatus]) -> fmt::Result {
    let used = || stages.iter().filter(|s| s.state != StageState::Unused);
    for (name, help, value) in OF_STAGES {
        let samples = used().map(|stage| (vec![("stage", stage.name.name())], value(stage)));
        gauge(out, name, help, samples)?;
    }
    let backlogs = used().map(|stage| {
        let unit = match stage.backlog_unit {
            BacklogUnit::Rows => "rows",
            BacklogUnit::Splits => "splits",
        };
        let labels = vec![("stage", stage.name.name()), ("unit", unit)];
        (labels, stage.backlog as f64)
    });
    gauge(out, "stage_backlog", "What waits at the stage", backlogs)
}

fn encode_sources(out: &mut DescriptorEncoder, status: &Status) -> fmt::Result {
    let nodes = status.nodes.iter();
    let silences = nodes.filter(|node| node.state != NodeState::Left);
    let silences = silences.map(|node| {
        let labels = vec![("role", node.role.name()), ("node", &*node.id)];
        (labels, (status.time - node.last_seen).max(0.0))
    });
    let help = "Time since the node's last report";
    gauge(out, "node_silent_seconds", help, silences)?;
    let labels = status.labels.iter().flat_map(|labels| &labels.outcomes);
    let labels = labels.map(|label| (vec![("outcome", &*label.name)], f64::from(label.silent)));
    let help = "Whether events keep coming while this outcome has stopped";
    gauge(out, "label_silent", help, labels)?;
    let idle = (status.last_event).map(|last| (vec![], (status.time - last).max(0.0)));
    gauge(out, "idle_seconds", "Time since the newest event", idle)?;
    let hottest = status.labels.iter().map(|labels| &labels.hottest_keys);
    let hottest = hottest.map(|shares| (vec![], shares.first().copied().unwrap_or_default()));
    let help = "Share of the join's recent rows that have its most common key";
    gauge(out, "hot_key_share", help, hottest)
}

fn encode_lakes(out: &mut DescriptorEncoder, lakes: &[LakeStatus]) -> fmt::Result {
    for (name, help, value) in OF_LAKES {
        let samples = lakes.iter();
        let samples = samples.map(|lake| (vec![("lake", &*lake.id)], value(lake)));
        gauge(out, name, help, samples)?;
    }
    Ok(())
}

fn encode_derive(out: &mut DescriptorEncoder, status: &Status) -> fmt::Result {
    let Some(derive) = &status.derive else {
        return Ok(());
    };
    for (name, help, value) in OF_SECTIONS {
        let sections = derive.sections.iter();
        let samples = sections.map(|section| (vec![("section", &*section.name)], value(section)));
        gauge(out, name, help, samples)?;
    }
    let only = |share: Option<f64>| [(vec![], share.unwrap_or_default())];
    let help = "Share of recently derived rows that were out of time order";
    gauge(
        out,
        "out_of_order_share",
        help,
        only(derive.out_of_order_share),
    )?;
    let help = "Share of recently served rows that were stored with other derived values";
    gauge(
        out,
        "served_differently_share",
        help,
        only(derive.served_differently_share),
    )
}

fn encode_models(out: &mut DescriptorEncoder, models: &[ModelStatus]) -> fmt::Result {
    for (name, help, value) in OF_MODELS {
        let samples = models.iter();
        let samples = samples.filter_map(|one| Some((vec![("model", &*one.name)], value(one)?)));
        gauge(out, name, help, samples)?;
    }
    let causes = models.iter().flat_map(|model| {
        ModelDelay::ALL.map(|cause| {
            let labels = vec![("model", &*model.name), ("cause", cause.name())];
            (labels, f64::from(model.cause == Some(cause)))
        })
    });
    let help = "Whether the largest part of the model's lag is due to this";
    gauge(out, "model_delayed_by", help, causes)
}

fn gauge<'a>(
    out: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = Sample<'a>>,
) -> fmt::Result {
    let name = format!("headrace_{name}");
    let mut family = out.encode_descriptor(&name, help, None, MetricType::Gauge)?;
    for (labels, value) in samples {
        match labels.is_empty() {
            true => family.encode_gauge(&value)?,
            false => family.encode_family(&labels)?.encode_gauge(&value)?,
        }
    }
    Ok(())
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the master's metrics")
    }
}
