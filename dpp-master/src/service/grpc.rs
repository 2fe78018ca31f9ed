//! The gRPC methods. `proto/master.proto` says what each means.

use std::time::Instant;

use futures::stream::{self, BoxStream, StreamExt};
use headrace_proto::v1::locate_request::Target;
use headrace_proto::v1::*;
use headrace_proto::{LEASE_STREAM_LIFE, WIRE_VERSION, reads_spans, reads_typed};
use headrace_table::wire::Wire;
use headrace_table::{BlockId, Head, Position, Timestamp};
use tonic::{Request, Response, Status, Streaming};

use super::Master;
use super::older_peers::downgrade;
use crate::error::MasterErrorCause;
use crate::{Mark, MasterError};

type Reply<T> = Result<Response<T>, Status>;

fn required<T>(field: Option<T>, name: &str) -> Result<T, Status> {
    field.ok_or_else(|| Status::invalid_argument(format!("the request has no `{name}`")))
}

fn optional_head(head: Option<TableHead>, json: Option<&str>) -> Result<Option<Head>, MasterError> {
    Ok(match (head, json) {
        (None, None) => None,
        _ => Some(Head::from_either(head, json.unwrap_or_default())?),
    })
}

impl Master {
    async fn head_for(&self, request: AttachRequest) -> Result<Head, MasterError> {
        if request.member.is_some() {
            self.0.recovery().await;
        }
        let head = self.0.table.refresh().await?;
        let agreed = optional_head(request.head, request.head_json.as_deref())?;
        Ok(match (agreed, request.member) {
            (Some(agreed), _) => agreed,
            (None, Some(member)) => self.0.pins.lock().attach(&member, head, Instant::now()),
            (None, None) => head,
        })
    }

    async fn find(&self, target: Target) -> Result<LocateReply, MasterError> {
        let table = &self.0.table;
        let head = table.refresh().await?;
        let found = match target {
            Target::Position(position) => table.block_at(Position(position)).await?,
            Target::Time(time) => table.first_block_since(Timestamp(time)).await?,
        };
        let event_time_column = match target {
            Target::Position(_) => None,
            Target::Time(time) => crate::event_time_meant(table, Timestamp(time)).await?,
        };
        let exists = found.is_some();
        let (block, first) = found.map_or((head.next_block, head.next_position), |block| {
            (block.id, block.first)
        });
        Ok(LocateReply {
            block: block.0,
            first_position: first.0,
            exists,
            event_time_column: event_time_column.unwrap_or_default(),
        })
    }

    fn hear_from(&self, worker: WorkerInfo) -> Result<(), MasterError> {
        self.0.check_table(&worker.table_id, "worker")?;
        self.0
            .scheduler
            .lock()
            .hear_from_worker(worker, Instant::now());
        Ok(())
    }

    async fn next_lease(&self, request: LeaseRequest) -> Result<LeaseReply, Status> {
        if let (None, Some(report)) = (&request.worker, &request.report) {
            self.0.report(report);
            return Ok(LeaseReply {
                wire_version: WIRE_VERSION,
                ..LeaseReply::default()
            });
        }
        let worker = required(request.worker, "worker")?;
        let (id, operators) = (worker.id.clone(), worker.operators.clone());
        self.hear_from(worker)?;
        if let Some(report) = &request.report {
            self.0.report(report);
        }
        let mut reply = self.0.lease(&id, &operators).await;
        reply.wire_version = WIRE_VERSION;
        if let Some(split) = &mut reply.split {
            if split.span.is_some() && !reads_spans(request.wire_version) {
                let mut scheduler = self.0.scheduler.lock();
                scheduler.remove_worker(&id, Instant::now());
                self.0.call_workers(scheduler);
                return Err(MasterError::from(MasterErrorCause::WorkerTooOld).into());
            }
            if !reads_typed(request.wire_version) {
                downgrade(&mut split.block, &mut split.block_json)?;
            }
        }
        Ok(reply)
    }
}

#[tonic::async_trait]
impl master_server::Master for Master {
    async fn attach(&self, request: Request<AttachRequest>) -> Reply<AttachReply> {
        let is_typed = reads_typed(request.get_ref().wire_version);
        let head = self.head_for(request.into_inner()).await?;
        let schema = self.0.table.schema_at(head.schema_version).ok_or_else(|| {
            Status::failed_precondition(
                "the ranks are reading different tables; give them one address",
            )
        })?;
        let mut reply = AttachReply {
            table_id: self.0.table.id().to_string(),
            ..AttachReply::default()
        };
        if is_typed {
            (reply.head, reply.schema) = (Some(head.to_message()), Some(schema.to_message()));
        } else {
            (reply.head_json, reply.schema_json) = (head.to_json(), schema.to_json());
        }
        Ok(Response::new(reply))
    }

    async fn locate(&self, request: Request<LocateRequest>) -> Reply<LocateReply> {
        let target = required(request.into_inner().target, "target")?;
        let found = self.find(target).await?;
        if self
            .0
            .hold_for_opening(Position(found.first_position))
            .await
        {
            // Retention may have come first.
            return Ok(Response::new(self.find(target).await?));
        }
        Ok(Response::new(found))
    }

    async fn plan(&self, request: Request<PlanRequest>) -> Reply<PlanReply> {
        let request = request.into_inner();
        let job = required(request.job.as_ref(), "job")?;
        self.0.check_table(&job.table_id, "job")?;
        (self.0.jobs.lock()).note_job(&request.reader_id, job);
        let mut reply = self.0.plan(&request, job).await?;
        if !reads_typed(request.wire_version) {
            for planned in &mut reply.blocks {
                downgrade(&mut planned.block, &mut planned.block_json)?;
            }
        }
        Ok(Response::new(reply))
    }

    async fn pick_worker(&self, request: Request<PickWorkerRequest>) -> Reply<PickWorkerReply> {
        let request = request.into_inner();
        let scheduler = self.0.scheduler.lock();
        let (fleet, operators) = (&scheduler.fleet, &request.operators);
        let picked = fleet.pick(BlockId(request.block), operators, &request.avoid);
        let worker = picked
            .ok_or_else(|| Status::unavailable(fleet.lack_of(operators)))?
            .info
            .address
            .clone();
        Ok(Response::new(PickWorkerReply { worker }))
    }

    async fn progress(&self, request: Request<ProgressRequest>) -> Reply<ProgressReply> {
        let (request, now) = (request.into_inner(), Instant::now());
        let member = required(request.member.as_ref(), "member")?;
        let all_attached = match optional_head(request.head, request.head_json.as_deref())? {
            Some(head) => self.0.pins.lock().keep(member, head, request.finished, now),
            None => true,
        };
        let (table, planned_to) = (&self.0.table, BlockId(request.planned_to));
        self.0.revisions.lock().hear(&request.run, planned_to, now);
        let head = table.head().next_position;
        self.0.jobs.lock().note_wait(&member.reader_id, |columns| {
            let underived = table.underived_from(columns).map(|(_, block)| block);
            underived.is_some_and(|block| block <= planned_to && block < table.head().next_block)
        });
        self.0.jobs.lock().hear(member, &request, head, table.now());
        if request.leaving {
            self.0.scheduler.lock().remove_reader(&member.reader_id);
            self.0.hold_after_leaving().await;
        }
        Ok(Response::new(ProgressReply { all_attached }))
    }

    async fn put_mark(&self, request: Request<PutMarkRequest>) -> Reply<PutMarkReply> {
        let json = &request.get_ref().mark_json;
        let mark: Mark = serde_json::from_str(json).map_err(MasterError::from)?;
        self.0.check_table(&mark.table.to_string(), "cursor")?;
        mark.put(&self.0.table).await?;
        Ok(Response::new(PutMarkReply {}))
    }

    async fn get_mark(&self, request: Request<GetMarkRequest>) -> Reply<GetMarkReply> {
        let mark = Mark::get(&self.0.table, &request.get_ref().name).await?;
        Ok(Response::new(GetMarkReply {
            mark_json: serde_json::to_string(&mark).map_err(MasterError::from)?,
        }))
    }

    async fn report_model(&self, request: Request<ReportModelRequest>) -> Reply<ReportModelReply> {
        let mut report = request.into_inner();
        let table = report.weights.as_ref().map(|weights| &weights.table_id);
        let table = table.filter(|id| !id.is_empty());
        let checked = table.map_or(Ok(()), |id| self.0.check_table(id, "checkpoint"));
        if checked.is_err() {
            // Another table's positions mean nothing here, but the follower must not go unseen.
            report.weights = None;
            report.error = "its checkpoint was trained on another table than this master's".into();
        }
        let heard = self.0.models.lock().hear(&report, self.0.table.now());
        heard.map_err(Status::failed_precondition)?;
        checked?;
        Ok(Response::new(ReportModelReply {}))
    }

    async fn lease(&self, request: Request<LeaseRequest>) -> Reply<LeaseReply> {
        Ok(Response::new(self.next_lease(request.into_inner()).await?))
    }

    type LeasesStream = BoxStream<'static, Result<LeaseReply, Status>>;

    async fn leases(&self, request: Request<Streaming<LeaseRequest>>) -> Reply<Self::LeasesStream> {
        let requests = (request.into_inner()).take_until(tokio::time::sleep(LEASE_STREAM_LIFE));
        let state = (self.clone(), Box::pin(requests));
        let replies = stream::unfold(state, |(master, mut requests)| async move {
            let reply = master.next_lease(requests.next().await?.ok()?).await;
            Some((reply, (master, requests)))
        });
        Ok(Response::new(replies.boxed()))
    }

    async fn report(&self, request: Request<ReportRequest>) -> Reply<ReportReply> {
        required(request.get_ref().outcome.as_ref(), "outcome")?;
        self.0.report(request.get_ref());
        Ok(Response::new(ReportReply {}))
    }

    async fn heartbeat(&self, request: Request<HeartbeatRequest>) -> Reply<HeartbeatReply> {
        let request = request.into_inner();
        let worker = required(request.worker, "worker")?;
        if request.leaving {
            let mut scheduler = self.0.scheduler.lock();
            scheduler.remove_worker(&worker.id, Instant::now());
            self.0.call_workers(scheduler);
        } else {
            self.hear_from(worker)?;
        }
        Ok(Response::new(HeartbeatReply {}))
    }
}
