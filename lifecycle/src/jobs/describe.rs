//! Tasks and their failures, in the words that users read.

use gangway_common::TaskId;
use gangway_common::units::count;

use super::job::Job;
use super::task::TaskState;
use crate::record::Ending;

pub(super) fn task(job: &Job, task: TaskId) -> String {
    let item = job.item(task).map(|item| format!(" (item {:.200})", item.escape_debug().to_string()));
    format!("task {}{} of stage `{}`", task.index, item.unwrap_or_default(), job.plan()[task.stage].name)
}

pub(super) fn failure(job: &Job, failed: TaskId) -> String {
    let progress = &job[failed.stage];
    let attempts = match progress.task(failed.index).attempts {
        ..=1 => String::new(),
        attempts => format!(", attempt {attempts}"),
    };
    let note = progress.notes().get(&failed.index);
    let how = note.map(|note| format!(" {} (executor {}{attempts})", note.failure, note.executor));
    task(job, failed) + &how.unwrap_or_default()
}

/// All that went wrong in a job that went on regardless, if anything did.
pub(super) fn failures(job: &Job) -> Option<String> {
    let stages = || job.plan().stage_ids();
    let Some(stage) = stages().find(|&stage| job[stage].failed() > 0) else {
        return stages().find_map(|stage| job.answers(stage).refusal()).map(str::to_owned);
    };
    let (index, _) = job[stage].tasks().find(|(_, task)| task.state == TaskState::Failed)?;
    let first = failure(job, TaskId { stage, index });
    Some(match stages().map(|stage| job[stage].failed()).sum::<u32>() - 1 {
        0 => first,
        others => format!("{first}, and {} failed too", count(others, "other task")),
    })
}

/// The task that the job's failure is put down to, if any is. The journal has that only in the words above.
pub fn failed_task(job: &Job) -> Option<TaskId> {
    let Some(Ending::Failed(cause)) = job.ending() else { return None };
    let index = cause.strip_prefix("task ")?.split(' ').next()?.parse().ok()?;
    let mut candidates = job.plan().stage_ids().map(|stage| TaskId { stage, index });
    candidates.find(|&failed| {
        job[failed.stage].task(index).state == TaskState::Failed && cause.starts_with(&task(job, failed))
    })
}
