//! What the end of an attempt means for its tasks: success, another attempt, or failure.

use gangway_common::protocol::{Failure, Outcome};
use gangway_common::{AttemptId, ExecutorId, TaskId, limits};

use super::job::Job;
use super::task::Task;
use crate::record::{Cause, Dispatched, End, Verdict};

/// One task's part in an attempt that is over.
pub(crate) struct Ended {
    pub task: TaskId,
    pub dispatched: Dispatched,
    pub end: End,
}

/// A gang succeeds or fails as one.
pub(crate) struct GangVerdict {
    /// Without those that have been reset or judged since the gang started.
    pub members: Vec<(Ended, Verdict)>,
    pub result: GangResult,
}

pub(crate) enum GangResult {
    Succeeded,
    /// It is put down to the member at this position, and the others count as stopped.
    Failed(usize),
    /// It no longer counted.
    Void,
}

/// `None` if the attempt says nothing of its task, since it never began or no longer counted.
pub(crate) fn judge_task(job: &Job, ended: &Ended, name: impl Fn(ExecutorId) -> String) -> Option<Verdict> {
    let Ended { task, dispatched, end } = ended;
    let progress = &job[task.stage];
    if matches!(end.cause, Cause::Reported(Outcome::Returned))
        || progress.is_stale(task.index, dispatched.number)
    {
        return None;
    }
    let before = progress.task(task.index);
    Some(judge(job, ended, before.failures(), before.losses(), name))
}

/// For a gang whose members have all ended.
pub(crate) fn judge_gang(job: &Job, id: AttemptId, name: impl Fn(ExecutorId) -> String) -> GangVerdict {
    let gang = &job.gangs()[&id];
    let counts = |task: TaskId| !job[task.stage].is_stale(task.index, gang.layout.number);
    let ends: Vec<_> = (gang.ends.iter().filter(|&&(task, _)| counts(task)).cloned())
        .map(|(task, end)| Ended {
            task,
            dispatched: Dispatched::member(&gang.layout, task, gang.started),
            end,
        })
        .collect();
    let result = if ends.len() < gang.ends.len() {
        GangResult::Void
    } else {
        culprit(&ends).map_or(GangResult::Succeeded, GangResult::Failed)
    };
    let history =
        || gang.layout.stages.iter().flat_map(|&(stage, _)| job[stage].tasks()).map(|(_, task)| task);
    let (failures, losses) = (history().map(Task::failures).sum(), history().map(Task::losses).sum());
    let with_verdict = |(position, ended): (usize, Ended)| {
        let verdict = match result {
            GangResult::Void => Verdict::Stopped,
            GangResult::Failed(culprit) if culprit != position => Verdict::Stopped,
            _ => judge(job, &ended, failures, losses, &name),
        };
        (ended, verdict)
    };
    GangVerdict { members: ends.into_iter().enumerate().map(with_verdict).collect(), result }
}

fn culprit(members: &[Ended]) -> Option<usize> {
    let first = |is_meant: fn(&Cause) -> bool| members.iter().position(|member| is_meant(&member.end.cause));
    // Members often fail because a peer's machine has died, and before that is known here.
    first(|cause| matches!(cause, Cause::Lost(_)))
        // The others are stopped for a member that cannot start, and can be reported before it.
        .or_else(|| first(|cause| matches!(cause, Cause::Reported(Outcome::Unstarted(_)))))
        .or_else(|| first(|cause| !cause.is_success()))
}

/// `failures` and `losses` are the earlier ones of the task, or of its whole gang.
fn judge(
    job: &Job,
    ended: &Ended,
    failures: u32,
    losses: u32,
    name: impl Fn(ExecutorId) -> String,
) -> Verdict {
    let stage = &job.plan()[ended.task.stage];
    let once = || job.runs_once(ended.task.stage);
    let executor = || name(ended.dispatched.executor);
    let failed = |failure, last| Verdict::Failed { failure, executor: executor(), last };
    let lost = match &ended.end.cause {
        &Cause::Reported(Outcome::Succeeded { digest }) => return Verdict::Succeeded { digest },
        Cause::Reported(Outcome::Failed(failure)) => {
            return failed(failure.clone(), failures >= stage.retries);
        }
        Cause::Reported(Outcome::Unstarted(cause)) => {
            return failed(Failure::Other(cause.clone()), failures >= stage.retries);
        }
        _ if !job.is_active() => return Verdict::Stopped,
        // Why it was evicted is forgotten in a restart.
        Cause::Reported(Outcome::Stopped) if once().is_some() && !stage.restartable => "it was stopped",
        Cause::Reported(Outcome::Stopped | Outcome::Returned) | Cause::NeverStarted => {
            return Verdict::Stopped;
        }
        Cause::LostAgain(_) if once().is_none() => return Verdict::Stopped,
        Cause::Reported(Outcome::InputLost { cause, .. } | Outcome::Interrupted(cause))
        | Cause::Lost(cause)
        | Cause::LostAgain(cause) => cause,
    };
    if let Some(once) = once() {
        failed(Failure::Lost(format!("{lost}, and stage `{}` has `rerun: false`", once.name)), true)
    } else if losses + 1 >= limits::LOSSES.into() {
        failed(Failure::Lost(format!("{lost}, which makes {} times", limits::LOSSES)), true)
    } else {
        Verdict::Lost { cause: lost.into(), executor: executor() }
    }
}
