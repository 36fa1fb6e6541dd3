//! Lists the tasks of a job that match a filter.

use gangway_common::protocol::Failure;
use gangway_common::{StageId, TaskId};
use gangway_lifecycle::{Cluster, Job, TaskState};
use gangway_proto::time::to_timestamp;
use gangway_proto::v1;
use tonic::Status;

use super::paging::{self, Answers, Page};
use super::{find, job_id, views};
use crate::driver::Handle;

/// How many tasks one page lists, and how many it passes over, at most.
const LISTED: usize = 2000;
const SCANNED: usize = 100_000;

/// A filter whose names have been checked against its job.
pub struct Filter<'a> {
    item: Option<&'a str>,
    stage: Option<StageId>,
    index: Option<u32>,
    failed: bool,
}

impl<'a> Filter<'a> {
    pub fn new(job: &Job, filter: &'a v1::TaskFilter) -> Result<Self, Status> {
        if let Some(item) = filter.item.as_deref().filter(|item| !job.may_have_item(item)) {
            let first = job.plan().stage_ids().find_map(|stage| job.item(TaskId { stage, index: 0 }));
            let hint = first.map(|first| format!("; its first is `{first:.200}`")).unwrap_or_default();
            return Err(Status::not_found(format!("job {} has no item `{item:.200}`{hint}", job.id())));
        }
        let named = |name: &String| {
            let stage = job.plan().stage_ids().find(|&stage| job.plan()[stage].name == *name);
            stage.ok_or_else(|| Status::not_found(format!("job {} has no stage `{name:.200}`", job.id())))
        };
        let stage = filter.stage.as_ref().map(named).transpose()?;
        let widest = || job.plan().stages.iter().map(|stage| stage.tasks).max().unwrap_or(0);
        let tasks = stage.map_or_else(widest, |stage| job.plan()[stage].tasks);
        match filter.task {
            Some(index) if index >= tasks && !job.plan().stage_ids().any(|stage| job.is_uncounted(stage)) => {
                Err(Status::not_found(format!(
                    "there is no task {index}: they count from 0 to {}",
                    tasks - 1
                )))
            }
            index => Ok(Filter { item: filter.item.as_deref(), stage, index, failed: filter.failed }),
        }
    }

    pub fn matches(&self, job: &Job, task: TaskId) -> bool {
        self.stage.is_none_or(|stage| stage == task.stage)
            && self.index.is_none_or(|index| index == task.index)
            && self.item.is_none_or(|item| job.item(task) == Some(item))
            && (!self.failed || job[task.stage].notes().contains_key(&task.index))
    }
}

pub fn list(handle: &Handle, filter: v1::TaskFilter) -> Result<Answers<v1::TaskList>, Status> {
    let id = job_id(&filter.job)?;
    let mut from = TaskId::FIRST;
    Ok(paging::read_pages(handle, move |core| {
        let job = find(core, id)?;
        let filter = Filter::new(job, &filter)?;
        let mut tasks = Vec::new();
        for (scanned, task) in job.started_tasks(from).enumerate() {
            if tasks.len() == LISTED || scanned == SCANNED {
                from = task;
                return Ok(Page::More(v1::TaskList { tasks }));
            }
            if filter.matches(job, task) {
                tasks.push(view(&core.cluster, job, task));
            }
        }
        Ok(Page::Last(v1::TaskList { tasks }))
    }))
}

pub fn view(cluster: &Cluster, job: &Job, id: TaskId) -> v1::Task {
    let (task, note) = (job[id.stage].task(id.index), job[id.stage].notes().get(&id.index));
    let usage = Some(task.usage).filter(|usage| usage.peak_memory_kib > 0);
    let pause = |span: &std::ops::Range<_>| v1::Pause {
        started_at: Some(to_timestamp(span.start)),
        finished_at: Some(to_timestamp(span.end)),
    };
    let common = v1::Task {
        stage: job.plan()[id.stage].name.clone(),
        task: id.index,
        item: job.item(id).map(str::to_owned),
        peak_memory_bytes: usage.map(|usage| u64::from(usage.peak_memory_kib) << 10),
        cpu_seconds: usage.map(|usage| views::seconds(usage.cpu_seconds.into())),
        error: note.map(|note| note.failure.to_string()),
        pauses: job.pauses().get(&id).into_iter().flatten().map(pause).collect(),
        ..v1::Task::default()
    };
    if let Some(running) = cluster.attempts().running_task(job, id) {
        return v1::Task {
            state: if running.paused { v1::TaskState::Paused } else { v1::TaskState::Running }.into(),
            attempts: running.dispatched.number,
            executor: cluster.fleet().name(running.dispatched.executor),
            started_at: Some(to_timestamp(running.dispatched.started)),
            ..common
        };
    }
    let has_run = task.attempts > 0;
    v1::Task {
        state: match task.state {
            TaskState::Pending if job.is_finished() => v1::TaskState::Cancelled,
            TaskState::Pending => v1::TaskState::Waiting,
            TaskState::Succeeded => v1::TaskState::Succeeded,
            TaskState::Failed => v1::TaskState::Failed,
            TaskState::Skipped => v1::TaskState::Skipped,
        }
        .into(),
        attempts: task.attempts,
        executor: note.map_or_else(|| cluster.fleet().name(task.executor), |note| note.executor.clone()),
        started_at: has_run.then(|| to_timestamp(task.started)),
        finished_at: has_run.then(|| to_timestamp(task.ended)),
        run_seconds: has_run.then(|| task.ran().as_secs_f64()),
        exit_code: match note.map(|note| &note.failure) {
            Some(&Failure::Exit(code)) => Some(code),
            _ => (task.state == TaskState::Succeeded).then(|| task.usage.exit_code.map_or(0, i32::from)),
        },
        ..common
    }
}
