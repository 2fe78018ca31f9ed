//! The gRPC methods. `proto/master.proto` says what each means.

use std::time::Instant;

use headrace_proto::v1::locate_request::Target;
use headrace_proto::v1::*;
use headrace_table::{BlockId, Head, Position, Timestamp};
use tonic::{Request, Response, Status};

use super::{Master, to_json};
use crate::scheduler::NO_WORKER;
use crate::{Mark, MasterError};

type Reply<T> = Result<Response<T>, Status>;

fn required<T>(field: Option<T>, name: &str) -> Result<T, Status> {
    field.ok_or_else(|| Status::invalid_argument(format!("the request has no `{name}`")))
}

fn from_json<T: serde::de::DeserializeOwned>(json: &str) -> Result<T, MasterError> {
    Ok(serde_json::from_str(json)?)
}

impl Master {
    async fn head_for(&self, request: AttachRequest) -> Result<Head, MasterError> {
        if request.member.is_some() {
            self.0.recovery().await;
        }
        let head = self.0.table.refresh().await?;
        Ok(match (request.head_json, request.member) {
            (Some(agreed), _) => from_json(&agreed)?,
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
        let exists = found.is_some();
        let (block, first) = found.map_or((head.next_block, head.next_position), |block| {
            (block.id, block.first)
        });
        Ok(LocateReply {
            block: block.0,
            first_position: first.0,
            exists,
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
}

#[tonic::async_trait]
impl master_server::Master for Master {
    async fn attach(&self, request: Request<AttachRequest>) -> Reply<AttachReply> {
        let head = self.head_for(request.into_inner()).await?;
        let schema = self.0.table.schema_at(head.schema_version).ok_or_else(|| {
            Status::failed_precondition(
                "the ranks are reading different tables; give them one address",
            )
        })?;
        Ok(Response::new(AttachReply {
            table_id: self.0.table.id().to_string(),
            head_json: to_json(&head),
            schema_json: to_json(&schema),
        }))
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
        let reply = self.0.plan(&request, job).await?;
        if !reply.blocks.is_empty() {
            let (mut jobs, now) = (self.0.jobs.lock(), self.0.table.now());
            jobs.plan(&request.reader_id, &reply.blocks, now);
        }
        Ok(Response::new(reply))
    }

    async fn pick_worker(&self, request: Request<PickWorkerRequest>) -> Reply<PickWorkerReply> {
        let request = request.into_inner();
        let scheduler = self.0.scheduler.lock();
        let picked = scheduler.fleet.pick(BlockId(request.block), &request.avoid);
        let worker = picked
            .ok_or_else(|| Status::unavailable(NO_WORKER))?
            .address
            .clone();
        Ok(Response::new(PickWorkerReply { worker }))
    }

    async fn progress(&self, request: Request<ProgressRequest>) -> Reply<ProgressReply> {
        let (request, now) = (request.into_inner(), Instant::now());
        let member = required(request.member.as_ref(), "member")?;
        let all_attached = match &request.head_json {
            Some(head) => self
                .0
                .pins
                .lock()
                .keep(member, from_json(head)?, request.finished, now),
            None => true,
        };
        let (table, planned_to) = (&self.0.table, BlockId(request.planned_to));
        self.0.revisions.lock().hear(&request.run, planned_to, now);
        let head = table.head().next_position;
        self.0.jobs.lock().hear(member, &request, head, table.now());
        if request.leaving {
            self.0.scheduler.lock().remove_reader(&member.reader_id);
            self.0.hold_after_leaving().await;
        }
        Ok(Response::new(ProgressReply { all_attached }))
    }

    async fn put_mark(&self, request: Request<PutMarkRequest>) -> Reply<PutMarkReply> {
        let mark: Mark = from_json(&request.get_ref().mark_json)?;
        self.0.check_table(&mark.table.to_string(), "cursor")?;
        mark.put(&self.0.table).await?;
        Ok(Response::new(PutMarkReply {}))
    }

    async fn get_mark(&self, request: Request<GetMarkRequest>) -> Reply<GetMarkReply> {
        let mark = Mark::get(&self.0.table, &request.get_ref().name).await?;
        Ok(Response::new(GetMarkReply {
            mark_json: to_json(&mark),
        }))
    }

    async fn lease(&self, request: Request<LeaseRequest>) -> Reply<LeaseReply> {
        let worker = required(request.into_inner().worker, "worker")?;
        let id = worker.id.clone();
        self.hear_from(worker)?;
        Ok(Response::new(self.0.lease(&id).await))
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
