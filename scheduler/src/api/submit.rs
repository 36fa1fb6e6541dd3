//! Validates and queues a submitted job.

use std::sync::Arc;
use std::time::Duration;

use gangway_admission::Wait;
use gangway_common::job_file::{JobFile, Overrides, Upload, Uploads};
use gangway_common::limits;
use gangway_common::plan::{Mode, Plan};
use gangway_common::units::{parse_duration, parse_size};
use gangway_lifecycle::{Raise, SubmitError};
use gangway_proto::v1;
use tonic::Status;

use super::{Api, find, shortfall, views, why};
use crate::core::Core;
use crate::driver::is_panic;
use crate::set_aside;

/// A definition longer than this is parsed off the runtime's threads.
const QUICK_TO_PARSE: usize = 16 << 10;
const PATH_BYTES: usize = 4096;
/// Roughly what a job takes in the journal, besides its definition.
const JOURNAL_BYTES: u64 = 4096;

pub async fn submit(api: &Api, request: v1::SubmitJobRequest) -> Result<v1::Job, Status> {
    let mut uploads = Uploads::new();
    for v1::Upload { path, sha256, folder } in &request.uploads {
        let digest = sha256.parse().map_err(Status::invalid_argument)?;
        if !api.uploads.renew(digest).await? {
            return Err(Status::failed_precondition(format!("`{path:.200}` has not been uploaded")));
        }
        uploads.insert(path.clone(), Upload { digest, folder: *folder });
    }
    let request = Arc::new(request);
    // A second try shows whether the job is to blame for a panic.
    let answer = match queue(api, &request, &uploads).await {
        Err(status) if is_panic(&status) => queue(api, &request, &uploads).await,
        answer => answer,
    };
    match answer {
        Err(status) if is_panic(&status) => Err(list_as_set_aside(api, &request, &uploads, status).await?),
        answer => answer?,
    }
}

/// The inner error is for a job that is queued and cannot be shown.
async fn queue(
    api: &Api,
    request: &Arc<v1::SubmitJobRequest>,
    uploads: &Uploads,
) -> Result<Result<v1::Job, Status>, Status> {
    let (plan, request) = (plan(request, uploads).await?, request.clone());
    let queue = move |core: &mut Core| {
        let bytes = JOURNAL_BYTES + request.definition.len() as u64;
        let full = |cause| Status::resource_exhausted(format!("there is no room for a new job: {cause}"));
        core.take_disk(bytes, bytes).map_err(full)?;
        let id = core.cluster.submit(plan, request.key.clone()).map_err(refusal)?;
        if request.keep_until_read {
            core.holds.expect_submitter(&mut core.cluster, id);
        }
        Ok(core.look(|core| Ok(views::job(&core.cluster, find(core, id)?))))
    };
    api.handle.ask(queue).await
}

/// Lists a job that the core cannot take, and returns the error for its submitter.
async fn list_as_set_aside(
    api: &Api,
    request: &Arc<v1::SubmitJobRequest>,
    uploads: &Uploads,
    panic: Status,
) -> Result<Status, Status> {
    let (outline, cause) =
        (set_aside::outline(&plan(request, uploads).await?), set_aside::cause(panic.message()));
    let list = move |core: &mut Core| {
        // It takes no key, which stays free for when the bug is mended.
        let id = core.cluster.submit(outline, String::new()).map_err(|_| panic)?;
        core.cluster.set_aside(id, cause.clone());
        tracing::error!(job = %id, "a job has failed: {cause}");
        Ok(Status::internal(format!("job {id} failed: {cause}")))
    };
    api.handle.ask(list).await
}

async fn plan(request: &Arc<v1::SubmitJobRequest>, uploads: &Uploads) -> Result<Plan, Status> {
    let (request, uploads) = (request.clone(), uploads.clone());
    if request.definition.len() <= QUICK_TO_PARSE {
        return compile(&request, uploads);
    }
    let compiled = tokio::task::spawn_blocking(move || compile(&request, uploads)).await;
    compiled.map_err(|error| Status::internal(error.to_string()))?
}

fn compile(request: &v1::SubmitJobRequest, uploads: Uploads) -> Result<Plan, Status> {
    let fields = [
        ("key", &request.key, limits::NAME_BYTES),
        ("source", &request.source, PATH_BYTES),
        ("workdir", &request.workdir, PATH_BYTES),
    ];
    if let Some((field, _, most)) = fields.iter().find(|(_, text, most)| text.len() > *most) {
        return Err(Status::invalid_argument(format!("`{field}` may be at most {most} bytes")));
    }
    let mode = match v1::Mode::try_from(request.mode).map_err(|_| Status::invalid_argument("unknown mode"))? {
        v1::Mode::Unspecified => None,
        v1::Mode::Blocking => Some(Mode::Blocking),
        v1::Mode::Pipelined => Some(Mode::Pipelined),
    };
    let fallback_after = duration(request.fallback_after_seconds)?;
    let overrides =
        Overrides { name: request.name.clone(), mode, priority: request.priority, fallback_after };
    let file = JobFile {
        text: &request.definition,
        file_name: &request.source,
        workdir: &request.workdir,
        overrides,
        uploads,
    };
    // The message travels in a header, and clients limit the size of those.
    file.compile().map_err(|error| Status::invalid_argument(format!("{:.1500}", error.to_string())))
}

pub fn raise(request: &v1::RetryJobRequest) -> Result<Raise, Status> {
    let written_memory = request.memory.as_deref().map(parse_size).transpose();
    let written_limit = request.time_limit.as_deref().map(parse_duration).transpose();
    let memory = either("memory", request.memory_bytes, written_memory)?;
    let time_limit = either("time_limit", duration(request.time_limit_seconds)?, written_limit)?;
    if time_limit.is_some_and(|limit| limit.is_zero()) {
        return Err(Status::invalid_argument("a time limit must be above zero"));
    }
    Ok(Raise { memory, time_limit })
}

fn either<T>(
    field: &str,
    number: Option<T>,
    written: Result<Option<T>, String>,
) -> Result<Option<T>, Status> {
    match (number, written.map_err(Status::invalid_argument)?) {
        (Some(_), Some(_)) => Err(Status::invalid_argument(format!("`{field}` is given twice"))),
        (number, written) => Ok(number.or(written)),
    }
}

fn duration(seconds: Option<f64>) -> Result<Option<Duration>, Status> {
    let convert = |seconds| {
        Duration::try_from_secs_f64(seconds)
            .map_err(|_| Status::invalid_argument(format!("{seconds} is not a number of seconds")))
    };
    seconds.map(convert).transpose()
}

fn refusal(error: SubmitError) -> Status {
    match error {
        SubmitError::KeyTaken(job) => {
            Status::already_exists(format!("this key was used for job {job}, which is a different job"))
        }
        SubmitError::TooManyNames => Status::resource_exhausted(SubmitError::TOO_MANY_NAMES),
        SubmitError::CannotFit { stages, gang, can_fall_back, explanation } => {
            let stages = why::name_stages(&stages);
            let (Wait::Impossible(shortfall), None) = (&explanation.wait, explanation.excluded.keys().next())
            else {
                let cause = explanation
                    .excluded
                    .keys()
                    .next()
                    .map_or("it has no executor".into(), ToString::to_string);
                return Status::failed_precondition(format!(
                    "{stages} cannot run on a private cluster: {cause}\nhint: submit to a cluster that has such executors (see `gangway up --help`)"
                ));
            };
            let mut hints = Vec::new();
            if shortfall.needs.vcores > shortfall.cluster.vcores {
                hints.push(format!(
                    "pass --local={} to give the private cluster that many vcores",
                    shortfall.needs.vcores
                ));
            }
            if can_fall_back {
                hints.push("pass --mode blocking to run it task by task".to_owned());
            }
            hints.push("ask for less, or submit to a larger cluster (see `gangway up`)".to_owned());
            let cause = shortfall::describe(shortfall, gang);
            Status::failed_precondition(format!(
                "{stages} cannot run here: {cause}\nhint: {}",
                hints.join("\nhint: ")
            ))
        }
    }
}
