//! A job's records, in postcard.

use std::ops::Range;
use std::time::Duration;

use gangway_common::protocol;
use gangway_lifecycle as lifecycle;
use serde::{Deserialize, Serialize};

use super::convert::{Stores, store, stores_enum, stores_struct};
use super::format_1;
use super::ids::{AttemptId, ExecutorId, JobId, StageId, TaskId, Time};
use super::plan::Plan;
use super::questions::Answer;

#[derive(Serialize, Deserialize)]
pub enum Record {
    Submitted {
        #[serde(with = "as_json")]
        plan: Plan,
        key: String,
        at: Time,
    },
    Started(Time),
    /// Only in format 1.
    InputResolved {
        stage: StageId,
        files: Vec<format_1::File>,
    },
    Dispatched {
        task: TaskId,
        dispatch: Dispatched,
    },
    GangStarted {
        layout: GangLayout,
        ports: Vec<(StageId, u16)>,
        at: Time,
    },
    MemberEnded {
        attempt: AttemptId,
        task: TaskId,
        end: End,
    },
    GangEnded(AttemptId),
    TaskEnded {
        task: TaskId,
        dispatch: Dispatched,
        verdict: Verdict,
        ran: Duration,
        at: Time,
    },
    Paused {
        task: TaskId,
        span: Range<Time>,
    },
    FellBack(StageId),
    OutputGone {
        stage: StageId,
        tasks: Vec<Range<u32>>,
    },
    Reset {
        task: TaskId,
        attempts: u32,
    },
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
    Used {
        task: TaskId,
        usage: Usage,
    },
    Moved {
        stage: StageId,
        tasks: Vec<u32>,
        to: ExecutorId,
    },
    Refused {
        stage: StageId,
        cause: String,
    },
    AnswersOutdated(StageId),
    Entrusted {
        stage: StageId,
        executor: ExecutorId,
        below: u32,
    },
}

impl Stores<lifecycle::Record> for Record {
    fn store(core: &lifecycle::Record) -> Self {
        use lifecycle::Record as Core;
        match core {
            Core::Submitted { plan, key, at } => {
                Self::Submitted { plan: store(plan), key: store(key), at: store(at) }
            }
            Core::Started(at) => Self::Started(store(at)),
            Core::Dispatched { task, dispatched } => {
                Self::Dispatched { task: store(task), dispatch: store(dispatched) }
            }
            Core::GangStarted { layout, ports, at } => {
                Self::GangStarted { layout: store(layout), ports: store(ports), at: store(at) }
            }
            Core::MemberEnded { attempt, task, end } => {
                Self::MemberEnded { attempt: store(attempt), task: store(task), end: store(end) }
            }
            Core::GangEnded(attempt) => Self::GangEnded(store(attempt)),
            Core::TaskEnded { task, dispatched, verdict, ran, at } => Self::TaskEnded {
                task: store(task),
                dispatch: store(dispatched),
                verdict: store(verdict),
                ran: store(ran),
                at: store(at),
            },
            Core::Paused { task, span } => Self::Paused { task: store(task), span: store(span) },
            Core::FellBack(stage) => Self::FellBack(store(stage)),
            Core::OutputGone { stage, tasks } => {
                Self::OutputGone { stage: store(stage), tasks: store(tasks) }
            }
            Core::Reset { task, attempts } => Self::Reset { task: store(task), attempts: store(attempts) },
            Core::Delivered(end) => Self::Delivered(store(end)),
            Core::Stopping(ending) => Self::Stopping(store(ending)),
            Core::Finished(at) => Self::Finished(store(at)),
            Core::Retried { raise, at } => Self::Retried { raise: store(raise), at: store(at) },
            Core::Answered { stage, answer } => Self::Answered { stage: store(stage), answer: store(answer) },
            Core::Used { task, usage } => Self::Used { task: store(task), usage: store(usage) },
            Core::Moved { stage, tasks, to } => {
                Self::Moved { stage: store(stage), tasks: store(tasks), to: store(to) }
            }
            Core::Refused { stage, cause } => Self::Refused { stage: store(stage), cause: store(cause) },
            Core::AnswersOutdated(stage) => Self::AnswersOutdated(store(stage)),
            Core::Entrusted { stage, executor, below } => {
                Self::Entrusted { stage: store(stage), executor: store(executor), below: store(below) }
            }
        }
    }

    fn load(self) -> lifecycle::Record {
        use lifecycle::Record as Core;
        match self {
            Self::Submitted { plan, key, at } => {
                Core::Submitted { plan: plan.load(), key: key.load(), at: at.load() }
            }
            Self::Started(at) => Core::Started(at.load()),
            Self::InputResolved { stage, files } => {
                Core::Answered { stage: stage.load(), answer: format_1::answer(files).load() }
            }
            Self::Dispatched { task, dispatch } => {
                Core::Dispatched { task: task.load(), dispatched: dispatch.load() }
            }
            Self::GangStarted { layout, ports, at } => {
                Core::GangStarted { layout: layout.load(), ports: ports.load(), at: at.load() }
            }
            Self::MemberEnded { attempt, task, end } => {
                Core::MemberEnded { attempt: attempt.load(), task: task.load(), end: end.load() }
            }
            Self::GangEnded(attempt) => Core::GangEnded(attempt.load()),
            Self::TaskEnded { task, dispatch, verdict, ran, at } => Core::TaskEnded {
                task: task.load(),
                dispatched: dispatch.load(),
                verdict: verdict.load(),
                ran: ran.load(),
                at: at.load(),
            },
            Self::Paused { task, span } => Core::Paused { task: task.load(), span: span.load() },
            Self::FellBack(stage) => Core::FellBack(stage.load()),
            Self::OutputGone { stage, tasks } => {
                Core::OutputGone { stage: stage.load(), tasks: tasks.load() }
            }
            Self::Reset { task, attempts } => Core::Reset { task: task.load(), attempts: attempts.load() },
            Self::Delivered(end) => Core::Delivered(end.load()),
            Self::Stopping(ending) => Core::Stopping(ending.load()),
            Self::Finished(at) => Core::Finished(at.load()),
            Self::Retried { raise, at } => Core::Retried { raise: raise.load(), at: at.load() },
            Self::Answered { stage, answer } => Core::Answered { stage: stage.load(), answer: answer.load() },
            Self::Used { task, usage } => Core::Used { task: task.load(), usage: usage.load() },
            Self::Moved { stage, tasks, to } => {
                Core::Moved { stage: stage.load(), tasks: tasks.load(), to: to.load() }
            }
            Self::Refused { stage, cause } => Core::Refused { stage: stage.load(), cause: cause.load() },
            Self::AnswersOutdated(stage) => Core::AnswersOutdated(stage.load()),
            Self::Entrusted { stage, executor, below } => {
                Core::Entrusted { stage: stage.load(), executor: executor.load(), below: below.load() }
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Dispatched {
    attempt: AttemptId,
    number: u32,
    executor: ExecutorId,
    started: Time,
}
stores_struct!(Dispatched, lifecycle::Dispatched { attempt, number, executor, started });

#[derive(Serialize, Deserialize)]
pub struct GangLayout {
    job: JobId,
    attempt: AttemptId,
    number: u32,
    stages: Vec<(StageId, Vec<ExecutorId>)>,
}
stores_struct!(GangLayout, protocol::GangLayout { job, attempt, number, stages });

#[derive(Serialize, Deserialize)]
pub struct End {
    cause: Cause,
    ran: Duration,
    at: Time,
}
stores_struct!(End, lifecycle::End { cause, ran, at });

#[derive(Serialize, Deserialize)]
pub enum Cause {
    Reported(Outcome),
    Lost(String),
    NeverStarted,
    LostAgain(String),
}
stores_enum!(Cause, lifecycle::Cause { Reported(outcome), Lost(how), NeverStarted, LostAgain(how) });

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Succeeded { digest: u64 },
    Failed(Failure),
    Stopped,
    InputLost { stage: StageId, holder: ExecutorId, cause: String },
    Interrupted(String),
    Returned,
    Unstarted(String),
}
stores_enum! {
    Outcome, protocol::Outcome {
        Succeeded { digest }, Failed(failure), Stopped, InputLost { stage, holder, cause }, Interrupted(cause),
        Returned, Unstarted(cause),
    }
}

#[derive(Serialize, Deserialize)]
pub enum Failure {
    Exit(i32),
    Signal(i32),
    TimeLimit,
    Other(String),
    Lost(String),
    OutOfMemory(u64),
}
stores_enum! {
    Failure, protocol::Failure {
        Exit(code), Signal(signal), TimeLimit, Other(cause), Lost(cause), OutOfMemory(limit),
    }
}

#[derive(Serialize, Deserialize)]
pub enum Verdict {
    Succeeded { digest: u64 },
    Failed { failure: Failure, executor: String, last: bool },
    Lost { cause: String, executor: String },
    Stopped,
    Unstarted { failure: Failure, executor: String },
}
stores_enum! {
    Verdict, lifecycle::Verdict {
        Succeeded { digest }, Failed { failure, executor, last }, Lost { cause, executor }, Stopped,
        Unstarted { failure, executor },
    }
}

#[derive(Serialize, Deserialize)]
pub enum Ending {
    Failed(String),
    Cancelled,
    SetAside(String),
}
stores_enum!(Ending, lifecycle::Ending { Failed(cause), Cancelled, SetAside(cause) });

#[derive(Serialize, Deserialize)]
pub struct Raise {
    memory: Option<u64>,
    time_limit: Option<Duration>,
}
stores_struct!(Raise, lifecycle::Raise { memory, time_limit });

#[derive(Serialize, Deserialize)]
pub struct Usage {
    peak_memory_kib: u32,
    cpu_seconds: f32,
    exit_code: Option<u8>,
}
stores_struct!(Usage, protocol::Usage { peak_memory_kib, cpu_seconds, exit_code });

/// Plans gain fields from version to version, so a record holds its plan as a string of JSON.
mod as_json {
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    use super::Plan;

    pub fn serialize<S: Serializer>(plan: &Plan, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&serde_json::to_string(plan).map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Plan, D::Error> {
        serde_json::from_str(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
