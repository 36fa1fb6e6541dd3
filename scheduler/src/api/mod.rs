//! The public gRPC API.

mod chunks;
mod delete;
mod executors;
mod find;
mod paging;
pub mod pools;
mod sending;
mod shortfall;
mod state;
mod status;
mod submit;
pub mod tasks;
pub mod views;
pub mod why;

use futures::{FutureExt, StreamExt, TryStreamExt};
use gangway_common::JobId;
use gangway_proto::v1::{self, scheduler_server};
use tonic::{Request, Response, Status, Streaming};

pub use self::find::{find, job_id};
pub use self::sending::LOG_CUT;
pub use self::state::Api;

use self::paging::{Answers, Page};
use self::status::JobStatus;
use crate::core::Core;
use crate::holds::Call;
use crate::output::DISCARDED;

type Answer<T> = Result<Response<T>, Status>;

/// Stages in one message of a listing, which keeps it well under gRPC's usual 4 MiB.
const STAGES_PER_PAGE: usize = 2000;

#[tonic::async_trait]
impl scheduler_server::Scheduler for Api {
    type WatchJobStream = Answers<v1::Job>;
    type ListJobsStream = Answers<v1::JobList>;
    type ListTasksStream = Answers<v1::TaskList>;
    type ReadOutputStream = Answers<v1::ChunkList>;
    type ReadLogsStream = Answers<v1::ChunkList>;

    async fn submit_job(&self, request: Request<v1::SubmitJobRequest>) -> Answer<v1::Job> {
        submit::submit(self, request.into_inner()).await.map(Response::new)
    }

    async fn put_upload(&self, request: Request<Streaming<v1::UploadPart>>) -> Answer<v1::UploadRef> {
        let digest = self.uploads.put(request.into_inner(), &self.handle).await?;
        Ok(Response::new(v1::UploadRef { sha256: digest.to_string() }))
    }

    async fn find_upload(&self, request: Request<v1::UploadRef>) -> Answer<v1::UploadFound> {
        let digest = request.get_ref().sha256.parse().map_err(Status::invalid_argument)?;
        Ok(Response::new(v1::UploadFound { found: self.uploads.has_whole(digest).await? }))
    }

    async fn get_job(&self, request: Request<v1::JobRef>) -> Answer<v1::Job> {
        with_job(self, &request.get_ref().id, |_, _| Ok(())).await
    }

    async fn watch_job(&self, request: Request<v1::JobRef>) -> Answer<Self::WatchJobStream> {
        let id = job_id(&request.get_ref().id)?;
        let (reader, mut hold) = (self.output.clone(), None);
        let statuses = paging::pages(&self.handle, move |core| {
            find(core, id)?;
            hold.get_or_insert_with(|| core.holds.take(&mut core.cluster, id, Call::Watch));
            core.look(|core| find(core, id).map(|job| Page::following(JobStatus::of(core, job), job)))
        });
        Ok(Response::new(statuses.and_then(move |status| status.read(reader.clone()).map(Ok)).boxed()))
    }

    async fn list_jobs(&self, request: Request<v1::ListJobsRequest>) -> Answer<Self::ListJobsStream> {
        let (active, mut after) = (request.get_ref().active, JobId(0));
        Ok(Response::new(paging::read_pages(&self.handle, move |core| {
            let (mut jobs, mut stages) = (Vec::new(), 0);
            for job in core.cluster.jobs(after).filter(|job| !active || !job.is_finished()) {
                if stages >= STAGES_PER_PAGE {
                    return Ok(Page::More(v1::JobList { jobs }));
                }
                jobs.push(views::job(&core.cluster, job));
                (after, stages) = (job.id(), stages + job.plan().stages.len());
            }
            Ok(Page::Last(v1::JobList { jobs }))
        })))
    }

    async fn list_tasks(&self, request: Request<v1::TaskFilter>) -> Answer<Self::ListTasksStream> {
        tasks::list(&self.handle, request.into_inner()).map(Response::new)
    }

    async fn explain_job(&self, request: Request<v1::JobRef>) -> Answer<v1::Explanation> {
        let id = job_id(&request.get_ref().id)?;
        self.handle
            .read(move |core| Ok(why::explain(&core.cluster, find(core, id)?)))
            .await
            .map(Response::new)
    }

    async fn cancel_job(&self, request: Request<v1::JobRef>) -> Answer<v1::Job> {
        with_job(self, &request.get_ref().id, |core, id| {
            core.cluster.cancel(id);
            // So that it counts even if the round below panics over another job.
            core.collect_effects();
            // A job with nothing running is cancelled by the time that it is shown.
            core.cluster.revive_offers();
            Ok(())
        })
        .await
    }

    async fn retry_job(&self, request: Request<v1::RetryJobRequest>) -> Answer<v1::Job> {
        let request = request.into_inner();
        let raise = submit::raise(&request)?;
        with_job(self, &request.id, move |core, id| {
            if core.output.is_spoiled(id) {
                return Err(Status::failed_precondition(format!("cannot retry job {id}: {DISCARDED}")));
            }
            let retried = core.cluster.retry(id, raise);
            retried.map_err(|error| Status::failed_precondition(format!("cannot retry job {id}: {error}")))
        })
        .await
    }

    async fn delete_job(&self, request: Request<v1::JobRef>) -> Answer<v1::JobRef> {
        delete::delete(self, job_id(&request.get_ref().id)?).await?;
        Ok(Response::new(request.into_inner()))
    }

    async fn read_output(&self, request: Request<v1::ReadOutputRequest>) -> Answer<Self::ReadOutputStream> {
        chunks::output(self, request.into_inner()).map(Response::new)
    }

    async fn read_logs(&self, request: Request<v1::ReadLogsRequest>) -> Answer<Self::ReadLogsStream> {
        chunks::logs(self, request.into_inner()).map(Response::new)
    }

    async fn list_executors(&self, _: Request<v1::ListExecutorsRequest>) -> Answer<v1::ExecutorList> {
        let list = |core: &Core| {
            let executors =
                core.cluster.fleet().listed().into_iter().map(|id| views::executor(&core.cluster, id));
            let threshold = core.cluster.settings().admission.starvation_threshold;
            Ok(v1::ExecutorList {
                executors: executors.collect(),
                starvation_threshold_seconds: threshold.as_secs_f64(),
            })
        };
        self.handle.read(list).await.map(Response::new)
    }

    async fn list_pools(&self, _: Request<v1::ListPoolsRequest>) -> Answer<v1::PoolList> {
        let providers = self.providers.clone().into_iter().chain(std::iter::repeat("removed"));
        let list = |core: &Core| {
            let pools = core
                .cluster
                .pools()
                .iter()
                .zip(providers)
                .map(|(pool, provider)| pools::view(pool, provider));
            Ok(v1::PoolList { pools: pools.collect() })
        };
        self.handle.read(list).await.map(Response::new)
    }

    async fn restart_executor(&self, request: Request<v1::RestartExecutorRequest>) -> Answer<v1::Restart> {
        self.handle.ask(move |core| executors::restart(core, request.get_ref())).await.map(Response::new)
    }

    async fn drain_executor(&self, request: Request<v1::DrainExecutorRequest>) -> Answer<v1::Executor> {
        self.handle.ask(move |core| executors::drain(core, request.get_ref())).await.map(Response::new)
    }

    async fn taint_executor(&self, request: Request<v1::TaintExecutorRequest>) -> Answer<v1::Executor> {
        self.handle.ask(move |core| executors::taint(core, request.get_ref())).await.map(Response::new)
    }
}

/// Does something to a job, and answers with its status.
async fn with_job(
    api: &Api,
    id: &str,
    act: impl FnOnce(&mut Core, JobId) -> Result<(), Status> + Clone + Send + 'static,
) -> Answer<v1::Job> {
    let id = job_id(id)?;
    let call = move |core: &mut Core| {
        find(core, id)?;
        act(core, id)?;
        Ok(core.look(|core| Ok(JobStatus::of(core, find(core, id)?))))
    };
    Ok(Response::new(api.handle.change(call).await??.read(api.output.clone()).await))
}
