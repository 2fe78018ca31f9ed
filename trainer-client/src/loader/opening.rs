//! Starts a run: agrees its view of the table with the other ranks, and binds its job.

use std::collections::HashSet;
use std::sync::Arc;

use headrace_master::Mark;
use headrace_proto::WIRE_VERSION;
use headrace_proto::v1::locate_request::Target;
use headrace_proto::v1::{AttachRequest, GetMarkRequest, RecallJobRequest, RunMember};
use headrace_table::wire::Wire;
use headrace_table::{BlockId, Head, Position, Schema};
use headrace_transform::{Bound, BoundJob, Job, Leg, Program};

use super::connection::Connection;
use super::device;
use super::error::LoaderErrorCause;
use super::event_times::warn_of_event_times;
use super::locate::{locate, locate_start};
use super::stretch::Stretch;
use super::{Agreement, Cursor, LoaderError, LoaderOptions, Notice};

/// All that is settled before the first row is read.
pub struct Opening {
    pub head: Head,
    pub member: RunMember,
    /// Whether the master holds `head` for ranks that have yet to attach.
    pub is_pinned: bool,
    /// Never empty.
    pub stretches: Vec<Stretch>,
    pub first_position: Position,
    pub is_replay: bool,
    /// What a device runs, if there is one.
    pub program: Program,
}

impl Opening {
    pub async fn of_job(
        connection: &Connection,
        job: Job,
        options: &LoaderOptions,
    ) -> Result<Self, LoaderError> {
        let member = member(&job.to_json(), options)?;
        let is_pinned = is_agreed_by_master(options) && connection.engine.is_none();
        let (table_id, head, schema) = attach(connection, &member, is_pinned, options).await?;
        if is_agreed_by_master(options) && !is_pinned {
            check_independent_of_head(&job, head, options)?;
        }
        let job = Arc::new(bind(job, &table_id, &schema, options)?);
        warn_of_event_times(connection, &job.job).await?;
        for warning in job.plan.warnings() {
            (connection.waits.notify)(Notice::Data(format!("{}: {warning}", job.job.origin())));
        }
        let stretch = Stretch::of_job(job, schema, head);
        // Later boundaries are checked when the stream reaches them.
        for (_, position) in stretch
            .boundaries()
            .filter(|(_, position)| (head.oldest_position..head.next_position).contains(position))
        {
            let first = locate(connection, Target::Position(position.0))
                .await?
                .first_position;
            stretch.check_boundaries(Position(first)..Position(position.0 + 1))?;
        }
        let first_position = first_position(connection, &stretch, head).await?;
        let mut stretches = vec![stretch];
        Ok(Self {
            head,
            member,
            is_pinned,
            program: device::prepare(connection, &mut stretches).await?,
            stretches,
            first_position,
            is_replay: false,
        })
    }

    pub async fn of_mark(
        connection: &Connection,
        name: &str,
        batch_size: Option<usize>,
        options: &LoaderOptions,
    ) -> Result<Self, LoaderError> {
        let member = member(name, options)?;
        let is_pinned = is_agreed_by_master(options) && connection.engine.is_none();
        let (table_id, head, _) = attach(connection, &member, is_pinned, options).await?;
        let reply = connection.ask_master(|mut master| async move {
            master
                .get_mark(GetMarkRequest {
                    name: name.to_owned(),
                })
                .await
        });
        let mark: Mark = serde_json::from_str(&reply.await?.mark_json)?;
        let mut stretches = Vec::new();
        for (index, leg) in mark.legs.iter().enumerate() {
            let Some(last) = leg.last else { continue };
            let (mut job, schema) = recall(connection, &table_id, leg).await?;
            // The stored job is the first that had these rows and features, whatever else it said.
            (job.name, job.batch_size) = (
                format!("replay of {name}"),
                batch_size.unwrap_or(mark.batch_size),
            );
            (
                job.start,
                job.end,
                job.follow,
                job.max_wait,
                job.freshness_sla,
            ) = (None, None, false, None, None);
            let job = Job::from_json(&job.to_json(), "the replay")?;
            let job = bind(job, &table_id, &schema, options)?;
            if !job.spec.operators.is_empty() && hex::encode(&job.spec.digest) != leg.job {
                return Err(LoaderErrorCause::OtherOperators { name: name.into() }.into());
            }
            stretches.push(Stretch::of_leg(
                Arc::new(job),
                schema,
                leg.from,
                last,
                &mark.legs[..=index],
            ));
        }
        let first =
            (stretches.first()).ok_or_else(|| LoaderErrorCause::EmptyMark { name: name.into() })?;
        let first_position = first_position(connection, first, head).await?;
        Ok(Self {
            head,
            member,
            is_pinned,
            program: device::prepare(connection, &mut stretches).await?,
            stretches,
            first_position,
            is_replay: true,
        })
    }

    /// The stretch that `cursor` lies in.
    pub fn stretch_of(&self, cursor: &Cursor) -> Result<usize, LoaderError> {
        match cursor.legs().last() {
            Some(leg) if self.is_replay => {
                let found = (self.stretches.iter()).position(|stretch| leg.from == stretch.from());
                Ok(found.ok_or(LoaderErrorCause::CursorOfAnotherMark)?)
            }
            _ => Ok(0),
        }
    }

    /// The features that a device computes, in any stretch.
    pub fn on_device(&self) -> Arc<[String]> {
        let plans = (self.stretches.iter()).filter_map(|stretch| stretch.device.as_deref());
        let mut seen = HashSet::new();
        let names = plans.flat_map(|plan| plan.on_device());
        (names.filter(|name| seen.insert(*name)).map(str::to_owned)).collect()
    }

    /// A name that the run's ranks share, and no run that began at another commit. A lone rank has none.
    pub fn run(&self) -> String {
        match self.member.world_size {
            1 => String::new(),
            _ => format!("{}-{}", self.member.run_key, self.head.commit),
        }
    }
}

fn bind(
    job: Job,
    table_id: &str,
    schema: &Schema,
    options: &LoaderOptions,
) -> Result<BoundJob, LoaderError> {
    let mut bound = BoundJob::bind(job, table_id, schema)?;
    bound.spec.for_device = options.on_device;
    Ok(bound)
}

fn member(run: &str, options: &LoaderOptions) -> Result<RunMember, LoaderError> {
    let LoaderOptions {
        rank, world_size, ..
    } = *options;
    if rank >= world_size {
        return Err(LoaderErrorCause::RankOutOfRange { rank, world_size }.into());
    }
    if options.idle_after.is_some_and(|wait| wait.as_micros() == 0) {
        return Err(LoaderErrorCause::ZeroIdleAfter.into());
    }
    let run_id = match &options.agreement {
        Agreement::ByMaster { run_id } => run_id.as_deref(),
        _ => None,
    };
    let run_key = blake3::hash(&serde_json::to_vec(&(run, run_id, world_size))?).to_string();
    Ok(RunMember {
        run_key,
        rank,
        world_size,
        reader_id: uuid::Uuid::new_v4().to_string(),
    })
}

fn is_agreed_by_master(options: &LoaderOptions) -> bool {
    options.world_size > 1 && matches!(options.agreement, Agreement::ByMaster { .. })
}

/// A start that has expired is no error yet, since a resume would ignore it.
async fn first_position(
    connection: &Connection,
    stretch: &Stretch,
    head: Head,
) -> Result<Position, LoaderError> {
    match locate_start(connection, stretch).await {
        Err(LoaderError::Expired(_)) => Ok(head.oldest_position),
        first => Ok(Position(first?.first_position)),
    }
}

async fn attach(
    connection: &Connection,
    member: &RunMember,
    is_pinned: bool,
    options: &LoaderOptions,
) -> Result<(String, Head, Arc<Schema>), LoaderError> {
    let agreed = match options.agreement {
        Agreement::Follow(start) => Some(start.0),
        _ => None,
    };
    let request = &AttachRequest {
        member: is_pinned.then(|| member.clone()),
        head: agreed.map(|head| head.to_message()),
        head_json: agreed.map(|head| head.to_json()),
        wire_version: WIRE_VERSION,
    };
    let reply = connection
        .ask_master(|mut master| async move { master.attach(request.clone()).await })
        .await?;
    Ok((
        reply.table_id,
        Head::from_either(reply.head, &reply.head_json)?,
        Arc::new(Schema::from_either(reply.schema, &reply.schema_json)?),
    ))
}

async fn recall(
    connection: &Connection,
    table_id: &str,
    leg: &Leg,
) -> Result<(Job, Arc<Schema>), LoaderError> {
    let digest = hex::decode(&leg.job).map_err(|_| LoaderErrorCause::DamagedMark)?;
    let request = &RecallJobRequest {
        digest: digest.into(),
        table_id: table_id.to_owned(),
        ..RecallJobRequest::default()
    };
    let reply = connection.ask_worker(BlockId(0), &[], None, |mut worker| async move {
        worker.client.recall_job(request.clone()).await
    });
    let reply = reply.await?;
    Ok((
        Job::from_json(&reply.job_json, "the marked job")?,
        serde_json::from_str(&reply.schema_json)?,
    ))
}

/// Ranks with no way to talk may each find the table at a different size. That must not matter.
fn check_independent_of_head(
    job: &Job,
    head: Head,
    options: &LoaderOptions,
) -> Result<(), LoaderError> {
    let has_fixed_end = match job.end {
        Some(Bound::Latest) => false,
        _ if job.follow => job.max_wait.is_none() && options.idle_after.is_none(),
        Some(Bound::Position(end)) => end <= head.next_position.0,
        Some(Bound::Time(end)) => end <= head.time.0,
        end => end.is_some(),
    };
    if has_fixed_end && job.start != Some(Bound::Latest) {
        return Ok(());
    }
    let end = head.next_position;
    Err(LoaderErrorCause::NoAgreedEnd { end }.into())
}
