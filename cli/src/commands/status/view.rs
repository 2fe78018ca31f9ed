//! A status as lines of text, the most pressing first. Colour only repeats what the words say.

use console::style;
use headrace_master::{JobState, JobStatus, NodeState, PipelineStage, Sla, StageState, Status};
use headrace_table::Timestamp;

use super::derived::derived;
use super::lakes::lakes;
use super::layout::{MOST_ROWS, alarming, columns, presence, standing};
use super::model::model;
use super::words::{backlog, batch_wait, bottleneck, counted, duration, percent, rate, visible};

const HISTORY_SECONDS: f64 = 900.0;
const HISTORY_MARKS: usize = 45;

pub fn lines(status: &Status) -> Vec<String> {
    let headline = visible(&status.headline);
    let headline = match super::failing(status).next() {
        Some(_) => alarming(&headline),
        None => style(headline).bold().to_string(),
    };
    let table = &status.table;
    let title = format!("{}: {}", visible(&table.name), counted(table.rows, "rows"));
    let advice = (table.advice.iter()).map(|advice| format!("Note: {}", visible(advice)));
    let mut sections = vec![[vec![title, headline], problems(status), advice.collect()].concat()];
    sections.extend([stages(status), lakes(status), derived(status)]);
    let mut jobs: Vec<_> = status.jobs.iter().collect();
    jobs.sort_by_key(|job| job.sla != Some(Sla::Breached));
    sections.extend(jobs.into_iter().map(|listed| job(listed, status.time)));
    sections.extend(
        status
            .models
            .iter()
            .map(|listed| model(listed, status.time)),
    );
    sections.extend([
        workers(status),
        nodes(status),
        labels(status),
        rejects(status),
        past_problems(status),
    ]);
    sections.retain(|section| !section.is_empty());
    sections.join(&String::new())
}

fn problems(status: &Status) -> Vec<String> {
    let mut lines = Vec::new();
    for problem in status.problems.iter().take(MOST_ROWS) {
        let note = if problem.fails_check { "" } else { "Note: " };
        lines.push(format!("{note}{}", visible(&problem.message)));
        lines.push(format!("  {}", visible(&problem.remedy)));
    }
    let left_out = status.problems.len().saturating_sub(MOST_ROWS);
    lines.extend((left_out > 0).then(|| format!("and {left_out} more")));
    lines
}

fn is_late(job: &JobStatus) -> bool {
    job.sla == Some(Sla::Breached) && job.sla_seconds.is_some_and(|sla| job.lag_seconds > sla)
}

fn stages(status: &Status) -> Vec<String> {
    let has_stale_model = (status.models.iter()).any(|model| model.sla == Some(Sla::Breached));
    let stages = status.stages.iter();
    let used = stages.filter(|stage| stage.state != StageState::Unused);
    let rows = used.map(|stage| {
        let breached = status.jobs.iter().filter(|job| is_late(job));
        let delayed = breached.filter(|job| job.slowest_stage == Some(stage.name));
        let state = match (stage.state, delayed.count() as u64) {
            (StageState::Down, _) => alarming("DOWN"),
            _ if stage.name == PipelineStage::Model && has_stale_model => alarming("STALE"),
            (_, 0) => "up".into(),
            (_, jobs) => alarming(&format!("DELAYS {}", counted(jobs, "jobs"))),
        };
        [
            stage.name.name().into(),
            rate(stage.rows_per_second),
            backlog(stage.backlog, stage.backlog_unit),
            duration(stage.lag_seconds),
            state,
        ]
    });
    columns(["STAGE", "ROWS/S", "BACKLOG", "LAG", "STATE"], rows)
}

fn job(job: &JobStatus, now: f64) -> Vec<String> {
    let sla = match job.sla {
        Some(Sla::Breached) if !is_late(job) => {
            let allowed = duration(job.max_idle_seconds.unwrap_or_default());
            alarming(&format!("BREACHED its max_idle of {allowed}"))
        }
        sla => standing(sla, job.sla_seconds),
    };
    let since = duration(now - job.last_seen);
    let trainer = match job.state {
        JobState::Gone => alarming(&format!("gone for {since}")),
        JobState::Finished => format!("finished {since} ago"),
        JobState::Running => format!(
            "{} of {}, {} rows/s, waits {} of the time, bottleneck: {}",
            job.ranks,
            counted(job.world_size.into(), "ranks"),
            rate(job.rows_per_second),
            percent(job.stall_share),
            job.bottleneck.map_or("not known yet", bottleneck)
        ),
    };
    let name = style(visible(&job.name)).bold();
    let lag = match job.batch_wait_seconds > job.lag_seconds.max(1.0) && !is_late(job) {
        true => batch_wait(job.rows_awaiting_batch, job.batch_wait_seconds) + " (see max_wait)",
        false => format!("{} behind", duration(job.lag_seconds)),
    };
    let ahead = counted(job.rows_behind, "rows");
    vec![
        format!("{name}: {lag}, {sla}"),
        format!("  by stage  {}", lag_by_stage(job)),
        format!("  history   {}", history(job, now)),
        format!("  trainer   {trainer}"),
        format!("  position  {}, with {ahead} to read", job.position),
    ]
}

fn lag_by_stage(job: &JobStatus) -> String {
    let lags = PipelineStage::ALL.map(|stage| (stage.name(), job.lag_by_stage.of(stage)));
    let parts = lags.iter().filter(|(_, lag)| *lag > 0.0);
    let parts: Vec<_> = parts
        .map(|(stage, lag)| format!("{stage} {}", duration(*lag)))
        .collect();
    if parts.is_empty() {
        "nothing waits".into()
    } else {
        parts.join(", ")
    }
}

/// One mark for the highest lag in each slice of time. A full mark is the peak, or the SLA if higher.
fn history(job: &JobStatus, now: f64) -> String {
    const MARKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let slice_seconds = HISTORY_SECONDS / HISTORY_MARKS as f64;
    let mut newest_first = [None::<f64>; HISTORY_MARKS];
    let past = job.lag_history.iter().map(|&(time, lag, _)| (time, lag));
    for (time, lag) in past.chain([(now, job.lag_seconds)]) {
        if let Some(slice) = newest_first.get_mut(((now - time) / slice_seconds) as usize) {
            *slice = Some(slice.map_or(lag, |highest| highest.max(lag)));
        }
    }
    let peak = newest_first.into_iter().flatten().fold(0.0, f64::max);
    let full = peak.max(job.sla_seconds.unwrap_or_default());
    let mark = |lag: f64| MARKS[((lag / full * 7.0).round() as usize).min(7)];
    let slices = newest_first.iter().rev();
    let marks: String = slices.map(|slice| slice.map_or('·', mark)).collect();
    let span = duration(HISTORY_SECONDS);
    format!("{marks} {span}, peak {}", duration(peak))
}

fn workers(status: &Status) -> Vec<String> {
    let rows = status.workers.iter().map(|worker| {
        [
            visible(worker.address.as_deref().unwrap_or("beside the master")),
            worker.threads.to_string(),
            percent(worker.load),
            worker.splits_done.to_string(),
        ]
    });
    let mut lines = columns(["WORKER", "THREADS", "BUSY", "SPLITS DONE"], rows);
    let running = counted(status.workers.len() as u64, "workers");
    lines.push(format!("{running}, {} wanted", status.workers_wanted));
    lines
}

fn nodes(status: &Status) -> Vec<String> {
    let mut nodes: Vec<_> = status.nodes.iter().collect();
    nodes.sort_by_key(|node| (node.state != NodeState::Silent, node.state != NodeState::Up));
    let rows = nodes.into_iter().map(|node| {
        let state = presence(node.state, status.time - node.last_seen);
        [visible(&node.id), node.role.name().into(), state]
    });
    columns(["NODE", "ROLE", "STATE"], rows)
}

fn labels(status: &Status) -> Vec<String> {
    let Some(labels) = &status.labels else {
        return Vec::new();
    };
    let share = |share: Option<f64>| share.map_or("-".into(), |s| format!("{:.2}%", s * 100.0));
    let rows = labels.outcomes.iter().map(|label| {
        let state = label.silent.then(|| alarming("STOPPED"));
        [
            visible(&label.name),
            share(label.rate),
            state.unwrap_or_default(),
        ]
    });
    let mut lines = columns(["LABEL", "OF EVENTS", ""], rows);
    let (arriving, matched) = (rate(labels.outcomes_per_second), share(labels.match_rate));
    lines.push(format!("{arriving} outcomes/s, events matched: {matched}"));
    if !labels.hottest_keys.is_empty() {
        let shares = Vec::from_iter(labels.hottest_keys.iter().map(|&share| percent(share)));
        lines.push(format!("hottest keys: {} of rows", shares.join(", ")));
    }
    lines
}

fn rejects(status: &Status) -> Vec<String> {
    let rows = status.rejects.iter().map(|reject| {
        [
            counted(reject.count, "rows"),
            format!("{} ago", duration((status.time - reject.last_seen).round())),
            visible(reject.column.as_deref().unwrap_or("(whole row)")),
            visible(&reject.reason),
        ]
    });
    columns(["REJECTED", "LAST", "COLUMN", "REASON"], rows)
}

fn past_problems(status: &Status) -> Vec<String> {
    let rows = status.past_problems.iter().map(|past| {
        [
            Timestamp((past.since.floor() * 1e6) as i64).to_string(),
            duration((past.until - past.since).round().max(1.0)),
            past.times.to_string(),
            visible(&past.message),
        ]
    });
    columns(["BEGAN", "LASTED", "TIMES", "PAST PROBLEM"], rows)
}
