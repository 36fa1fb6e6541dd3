//! The Rust client of the Gangway scheduler.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use gangway_client::{Access, Client, v1};
//!
//! let client = Client::new(&Access::load("client.access".as_ref())?)?;
//! let definition = "stages: [{name: hello, run: echo hello}]".to_owned();
//! let job = client.submit(v1::SubmitJobRequest { definition, ..Default::default() }).await?;
//! println!("{}", client.wait(&job.id).await?.state());
//! # Ok(()) }
//! ```

mod caller;
mod error;
mod folder;
mod upload;

use std::io::Read;
use std::path::PathBuf;

use futures::{StreamExt, TryStreamExt};

use crate::caller::{Caller, Rpc};

pub use caller::Stream;
pub use error::{Error, Result};
pub use folder::is_emptied;
pub use gangway_proto::access::Access;
pub use gangway_proto::v1;

/// A scheduler that has never answered is an error at once. Once it has, calls and streams ride
/// through its restarts, with nothing lost or doubled.
#[derive(Clone)]
pub struct Client {
    caller: Caller,
}

fn job_ref(id: &str) -> v1::JobRef {
    v1::JobRef { id: id.to_owned() }
}

impl Client {
    /// It dials on the first call. It must be made inside a tokio runtime.
    pub fn new(access: &Access) -> Result<Client> {
        Ok(Client { caller: Caller::new(access)? })
    }

    /// A request with no `key` gets a random one, so that sending it again cannot make two jobs.
    pub async fn submit(&self, mut request: v1::SubmitJobRequest) -> Result<v1::Job> {
        if request.key.is_empty() {
            request.key = gangway_proto::access::random_token()[..32].to_owned();
        }
        self.caller.call(request, |mut rpc, request| async move { rpc.submit_job(request).await }).await
    }

    /// Uploads a file, or a folder without its hidden files and without what `.gitignore` names.
    /// `name` is the path as the job's definition has it, relative to `base`.
    pub async fn upload_path(&self, name: &str, base: PathBuf) -> Result<v1::Upload> {
        upload::path(&self.caller, name, base).await
    }

    /// Uploads all that `reader` gives.
    pub async fn upload_stream(&self, name: &str, reader: impl Read + Send + 'static) -> Result<v1::Upload> {
        upload::stream(&self.caller, name, reader).await
    }

    pub async fn job(&self, id: &str) -> Result<v1::Job> {
        self.caller.call(job_ref(id), |mut rpc, request| async move { rpc.get_job(request).await }).await
    }

    /// The job now and as it changes, up to its end.
    pub fn watch(&self, id: &str) -> Stream<v1::Job> {
        self.caller.follow(
            job_ref(id),
            |mut rpc, request| async move { rpc.watch_job(request).await },
            |_, _| {},
        )
    }

    /// Returns the job once it has finished, however it did.
    pub async fn wait(&self, id: &str) -> Result<v1::Job> {
        let last = self.watch(id).try_fold(None, async |_, job| Ok(Some(job))).await?;
        last.ok_or_else(|| {
            Error::Refused(tonic::Status::internal("the scheduler said nothing about the job"))
        })
    }

    pub async fn jobs(&self, active: bool) -> Result<Vec<v1::Job>> {
        let list = |mut rpc: Rpc, request| async move {
            let pages = rpc.list_jobs(request).await?.into_inner();
            pages.map_ok(|page| page.jobs).try_concat().await.map(tonic::Response::new)
        };
        self.caller.call(v1::ListJobsRequest { active }, list).await
    }

    pub async fn tasks(&self, filter: v1::TaskFilter) -> Result<Vec<v1::Task>> {
        let list = |mut rpc: Rpc, request| async move {
            let pages = rpc.list_tasks(request).await?.into_inner();
            pages.map_ok(|page| page.tasks).try_concat().await.map(tonic::Response::new)
        };
        self.caller.call(filter, list).await
    }

    pub async fn why(&self, id: &str) -> Result<v1::Explanation> {
        self.caller.call(job_ref(id), |mut rpc, request| async move { rpc.explain_job(request).await }).await
    }

    /// Returns at once. The job is cancelled when its last process has gone.
    pub async fn cancel(&self, id: &str) -> Result<v1::Job> {
        self.caller.call(job_ref(id), |mut rpc, request| async move { rpc.cancel_job(request).await }).await
    }

    pub async fn retry(&self, request: v1::RetryJobRequest) -> Result<v1::Job> {
        self.caller.call(request, |mut rpc, request| async move { rpc.retry_job(request).await }).await
    }

    /// Deletes a finished job, and frees the space of its output, logs and uploads.
    pub async fn delete(&self, id: &str) -> Result<()> {
        self.caller
            .call(job_ref(id), |mut rpc, request| async move { rpc.delete_job(request).await })
            .await
            .map(drop)
    }

    /// The job's output, up to its end: in task order, or with `live` as it arrives.
    ///
    /// It ends without an error only if it was whole. For a job that did not succeed, the output of the tasks
    /// that did is followed by [`Error::JobFailed`].
    pub fn output(&self, id: &str, live: bool) -> Stream<Vec<v1::Chunk>> {
        let request = v1::ReadOutputRequest { job: id.to_owned(), live, ..Default::default() };
        let read = |mut rpc: Rpc, request| async move { rpc.read_output(request).await };
        let lists =
            self.caller.follow(request, read, |request, list| request.cursor.clone_from(&list.cursor));
        let step = |mut lists: Stream<v1::ChunkList>| async move {
            let short = || Error::Refused(tonic::Status::internal("the job's output stopped short"));
            let list = lists.try_next().await?.ok_or_else(short)?;
            match list.job {
                None => Ok(Some((list.chunks, lists))),
                Some(job) if job.state() == v1::JobState::Succeeded => Ok(None),
                Some(job) => Err(Error::JobFailed(Box::new(job))),
            }
        };
        futures::stream::try_unfold(lists, step).boxed()
    }

    pub fn logs(&self, filter: v1::TaskFilter, follow: bool) -> Stream<Vec<v1::Chunk>> {
        let request = v1::ReadLogsRequest { filter: Some(filter), follow, ..Default::default() };
        let read = |mut rpc: Rpc, request| async move { rpc.read_logs(request).await };
        self.caller
            .follow(request, read, |request, list| request.cursor.clone_from(&list.cursor))
            .map_ok(|list| list.chunks)
            .boxed()
    }

    pub async fn executors(&self) -> Result<v1::ExecutorList> {
        let list = |mut rpc: Rpc, request| async move { rpc.list_executors(request).await };
        self.caller.call(v1::ListExecutorsRequest {}, list).await
    }

    pub async fn pools(&self) -> Result<Vec<v1::Pool>> {
        let list = |mut rpc: Rpc, request| async move { rpc.list_pools(request).await };
        Ok(self.caller.call(v1::ListPoolsRequest {}, list).await?.pools)
    }

    pub async fn taint(&self, request: v1::TaintExecutorRequest) -> Result<v1::Executor> {
        self.caller.call(request, |mut rpc, request| async move { rpc.taint_executor(request).await }).await
    }

    pub async fn drain(&self, name: &str, undo: bool) -> Result<v1::Executor> {
        let request = v1::DrainExecutorRequest { name: name.to_owned(), undo };
        self.caller.call(request, |mut rpc, request| async move { rpc.drain_executor(request).await }).await
    }

    /// Restarts an executor on the binary that is now installed. Begin with an empty ticket, and call again with the
    /// answer's until it is `done`.
    pub async fn restart(&self, name: &str, ticket: &str) -> Result<v1::Restart> {
        let request = v1::RestartExecutorRequest { name: name.to_owned(), ticket: ticket.to_owned() };
        self.caller.call(request, |mut rpc, request| async move { rpc.restart_executor(request).await }).await
    }
}
