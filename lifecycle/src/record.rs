//! What is journaled about a job. Replaying its records in order gives back its state.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use gangway_common::plan::Plan;
use gangway_common::protocol::{Failure, GangLayout, Outcome, Usage};
use gangway_common::questions::Answer;
use gangway_common::{AttemptId, ExecutorId, StageId, TaskId, Time};

#[derive(Clone, Debug)]
pub enum Record {
    Submitted {
        plan: Arc<Plan>,
        key: String,
        at: Time,
    },
    /// The job's first task has been started.
    Started(Time),
    /// Only for a task that may not run again. Other dispatches are learnt from executors.
    Dispatched {
        task: TaskId,
        dispatched: Dispatched,
    },
    GangStarted {
        layout: Arc<GangLayout>,
        ports: Vec<(StageId, u16)>,
        at: Time,
    },
    /// What it means for the member is known only once the whole gang has ended.
    MemberEnded {
        attempt: AttemptId,
        task: TaskId,
        end: End,
    },
    GangEnded(AttemptId),
    TaskEnded {
        task: TaskId,
        dispatched: Dispatched,
        verdict: Verdict,
        ran: Duration,
        at: Time,
    },
    Paused {
        task: TaskId,
        span: Range<Time>,
    },
    /// The region of this stage now runs as blocking.
    FellBack(StageId),
    /// The materialized output of these tasks is no longer there.
    OutputGone {
        stage: StageId,
        tasks: Vec<Range<u32>>,
    },
    /// The task must run again, and no attempt numbered up to `attempts` counts.
    Reset {
        task: TaskId,
        attempts: u32,
    },
    /// A client has been given the job's output up to, and not including, this task's.
    Delivered(TaskId),
    Stopping(Ending),
    Finished(Time),
    Retried {
        raise: Raise,
        at: Time,
    },
    Answered {
        stage: StageId,
        answer: Answer,
    },
    /// What the task's latest attempt used.
    Used {
        task: TaskId,
        usage: Usage,
    },
    /// The materialized output of these tasks is now on another executor.
    Moved {
        stage: StageId,
        tasks: Vec<u32>,
        to: ExecutorId,
    },
    /// A question about the stage had no good answer, and the job goes on without it.
    Refused {
        stage: StageId,
        cause: String,
    },
    /// An earlier stage is run again with another result, so this one's files must be looked for anew.
    AnswersOutdated(StageId),
    /// The executor may be given tasks of the stage, and no task from `below` on has been given to any.
    Entrusted {
        stage: StageId,
        executor: ExecutorId,
        below: u32,
    },
}

/// Lets tests of the service make the core panic. A release build has no such hook.
#[cfg(debug_assertions)]
pub static BEFORE_EACH_RECORD: std::sync::OnceLock<fn(&Plan, &Record)> = std::sync::OnceLock::new();

impl Record {
    /// Whether later orders rely on it, and so must wait for its commit.
    pub(crate) fn holds_orders(&self) -> bool {
        match self {
            Record::Started(_) | Record::Paused { .. } | Record::Delivered(_) | Record::Used { .. } => false,
            // A success that is lost is only reported again. One that lets other work start does hold them.
            Record::TaskEnded { verdict, .. } => !matches!(verdict, Verdict::Succeeded { .. }),
            Record::MemberEnded { end, .. } => !end.cause.is_success(),
            Record::Submitted { .. }
            | Record::Dispatched { .. }
            | Record::GangStarted { .. }
            | Record::GangEnded(_)
            | Record::FellBack(_)
            | Record::OutputGone { .. }
            | Record::Reset { .. }
            | Record::Stopping(_)
            | Record::Finished(_)
            | Record::Retried { .. }
            | Record::Answered { .. }
            | Record::Moved { .. }
            | Record::Refused { .. }
            | Record::AnswersOutdated(_)
            | Record::Entrusted { .. } => true,
        }
    }

    /// When it was made, if it says so.
    pub(crate) fn time(&self) -> Option<Time> {
        match self {
            Record::Submitted { at, .. }
            | Record::Started(at)
            | Record::Dispatched { dispatched: Dispatched { started: at, .. }, .. }
            | Record::GangStarted { at, .. }
            | Record::MemberEnded { end: End { at, .. }, .. }
            | Record::TaskEnded { at, .. }
            | Record::Paused { span: Range { end: at, .. }, .. }
            | Record::Finished(at)
            | Record::Retried { at, .. } => Some(*at),
            _ => None,
        }
    }
}

/// One attempt of one task.
#[derive(Clone, Copy, Debug)]
pub struct Dispatched {
    pub attempt: AttemptId,
    /// Counts the task's attempts, from 1.
    pub number: u32,
    pub executor: ExecutorId,
    pub started: Time,
}

impl Dispatched {
    pub(crate) fn member(gang: &GangLayout, task: TaskId, started: Time) -> Dispatched {
        let executor = gang.executors_of(task.stage).unwrap_or_default()[task.index as usize];
        Dispatched { attempt: gang.attempt, number: gang.number, executor, started }
    }
}

/// How an attempt ended, before retries and the rest of its gang are considered.
#[derive(Clone, Debug)]
pub struct End {
    pub cause: Cause,
    pub ran: Duration,
    pub at: Time,
}

#[derive(Clone, Debug)]
pub enum Cause {
    Reported(Outcome),
    /// Its executor went away, in the way that the text says.
    Lost(String),
    /// Its executor never got the order.
    NeverStarted,
    /// It was lost, in the way that the text says, to an event that has cost it a loss already.
    LostAgain(String),
}

impl Cause {
    pub(crate) fn is_success(&self) -> bool {
        matches!(self, Cause::Reported(Outcome::Succeeded { .. }))
    }
}

#[derive(Clone, Debug)]
pub enum Verdict {
    Succeeded {
        digest: u64,
    },
    /// It runs again, unless this was its `last` attempt.
    Failed {
        failure: Failure,
        executor: String,
        last: bool,
    },
    /// It runs again, at no cost in retries.
    Lost {
        cause: String,
        executor: String,
    },
    /// It was ended for the sake of something else, and runs again if its job goes on.
    Stopped,
    /// Its executor could not start it. It goes to another, at no cost in retries.
    Unstarted {
        failure: Failure,
        executor: String,
    },
}

/// Why a job ends without succeeding.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Failed(String),
    Cancelled,
    /// It has failed because it made the core panic. Its state is not to be trusted, so it never runs again.
    SetAside(String),
}

/// New limits for the stages that failed. Other stages keep theirs where those are higher.
#[derive(Clone, Copy, Debug, Default)]
pub struct Raise {
    pub memory: Option<u64>,
    pub time_limit: Option<Duration>,
}
