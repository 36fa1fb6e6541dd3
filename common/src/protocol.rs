//! What the scheduler and an executor say to each other, as the core holds it. `gangway-proto` converts
//! these types to the wire's own, so they can be renamed and rearranged freely.
//!
//! Reports are numbered, and the executor keeps each until the scheduler has committed it, so each is
//! applied once and in order. Orders are not kept: after a reconnection the scheduler compares the
//! executor's [`Hello`] with what it believes, and orders whatever closes the gap.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::placement::Traits;
use crate::plan::Plan;
use crate::questions::{Answer, Question};
use crate::{Amounts, AttemptId, ExecutorId, JobId, StageId, TaskAttempt, TaskId};

/// Who an executor is and what it offers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Registration {
    pub name: String,
    /// Identifies its work folder, which one executor at a time can hold.
    pub home: String,
    /// New each time that it starts afresh. It tells a hello that is repeated from a restart.
    pub life: u64,
    /// Where its peers reach it.
    pub address: String,
    pub capacity: Amounts,
    pub traits: Traits,
    /// Whether a pool has launched it, under this name.
    pub pooled: bool,
    /// Of Gangway, such as `0.2.0`.
    pub version: String,
    /// The number of the newest protocol that it speaks.
    pub protocol: u32,
}

/// The first message of a connection.
#[derive(Clone, Debug, Default)]
pub struct Hello {
    pub registration: Registration,
    /// The id that it had, if it is reconnecting.
    pub id: Option<ExecutorId>,
    /// The jobs that it keeps anything for.
    pub jobs: Vec<JobId>,
    pub leaving: bool,
    /// Why its health check fails, if it does.
    pub unhealthy: Option<String>,
    pub attempts: Vec<HeldAttempt>,
    pub restart: RestartStatus,
}

/// How far an executor has got with restarting on another binary.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RestartStatus {
    /// How many restarts are over, made or refused, since it registered.
    pub finished: u32,
    /// Why the last of those was refused, if it was.
    pub refusal: Option<String>,
    /// What the next one waits for, if one is under way. Meanwhile it is given no pipelined edge.
    pub waits_for: Option<String>,
    /// The wait is short, and would not end if it were given any work.
    pub takes_no_work: bool,
}

/// An attempt that the executor has been given and whose end the scheduler has not yet committed.
#[derive(Clone, Debug)]
pub struct HeldAttempt {
    pub id: TaskAttempt,
    pub number: u32,
    pub gang: bool,
    /// How long ago it was dispatched.
    pub ran: Duration,
    pub state: HeldState,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HeldState {
    /// A member of a gang that has not been started.
    Prepared,
    Running,
    Paused,
    /// Its end is told by the report with this number.
    Ended(u64),
}

/// From the scheduler to an executor.
#[derive(Clone, Debug)]
pub enum Order {
    /// Sent before anything else about the job. It replaces all that was sent about the job.
    Job {
        job: JobId,
        plan: Arc<Plan>,
    },
    /// How many tasks these stages have turned out to have, since the plan was sent.
    Counts {
        job: JobId,
        counts: Vec<(StageId, u32)>,
    },
    /// Sent once, before any order that names the peer.
    Peer {
        id: ExecutorId,
        address: String,
    },
    /// The peer has been given up, so nothing more is to be expected of it.
    PeerGone(ExecutorId),
    Ask {
        job: JobId,
        stage: StageId,
        question: Question,
    },
    /// What the stage's tasks, or the next question, need to know.
    Tell {
        job: JobId,
        stage: StageId,
        answer: Answer,
    },
    /// Where each task of a finished stage left its output. It replaces any earlier list.
    Outputs {
        job: JobId,
        stage: StageId,
        locations: Arc<[Location]>,
    },
    Dispatch(Dispatch),
    /// Runs tasks of one job, one after another. Any that has not started `within` this time, or that comes after
    /// a failure, is returned.
    Prefetch {
        dispatches: Vec<Dispatch>,
        within: Duration,
    },
    /// Asks the executor to accept its share of a gang, without starting it.
    Prepare {
        layout: Arc<GangLayout>,
        /// Of the members that run on this executor.
        items: Vec<(TaskId, String)>,
    },
    /// Starts a prepared gang. `ports` has the rendezvous port of each `gang` stage.
    Start {
        job: JobId,
        attempt: AttemptId,
        ports: Vec<(StageId, u16)>,
    },
    /// Ends every task of the attempt that is here.
    Stop {
        attempt: AttemptId,
    },
    Pause {
        attempt: AttemptId,
    },
    Resume {
        attempt: AttemptId,
    },
    /// Copy this materialized output from the executor that has it.
    Copy(Handover),
    /// Copy this executor's own materialized output to the peer [`ExecutorId::OBJECTS`], whose address is a URI.
    Park(Handover),
    /// This output is now to be read from the given executor, and the one that had it can delete it.
    Moved(Handover, ExecutorId),
    /// Nothing needs the stage's materialized output any more.
    Release {
        job: JobId,
        stage: StageId,
    },
    /// Restart on the binary that is now installed, unless the restart with this number is over or under way.
    Restart {
        number: u32,
    },
    /// The job has finished.
    Forget {
        job: JobId,
    },
    /// The job has failed. Its materialized output is kept for a while, in case it is retried.
    Shelve {
        job: JobId,
    },
}

impl Order {
    /// The job that it names, if any.
    pub fn job(&self) -> Option<JobId> {
        match self {
            Order::Job { job, .. }
            | Order::Counts { job, .. }
            | Order::Ask { job, .. }
            | Order::Tell { job, .. }
            | Order::Outputs { job, .. }
            | Order::Start { job, .. }
            | Order::Release { job, .. }
            | Order::Forget { job }
            | Order::Shelve { job } => Some(*job),
            Order::Dispatch(dispatch) => Some(dispatch.id.job),
            Order::Prefetch { dispatches, .. } => dispatches.first().map(|first| first.id.job),
            Order::Prepare { layout, .. } => Some(layout.job),
            Order::Copy(handover) | Order::Park(handover) | Order::Moved(handover, _) => Some(handover.job),
            Order::Peer { .. }
            | Order::PeerGone(_)
            | Order::Restart { .. }
            | Order::Stop { .. }
            | Order::Pause { .. }
            | Order::Resume { .. } => None,
        }
    }

    /// The capability that an executor must have to be sent this. Every kind that is added needs one, since older
    /// executors do not know it.
    pub fn needs(&self) -> Option<&'static str> {
        match self {
            Order::Job { .. }
            | Order::Counts { .. }
            | Order::Peer { .. }
            | Order::PeerGone(_)
            | Order::Restart { .. }
            | Order::Ask { .. }
            | Order::Tell { .. }
            | Order::Outputs { .. }
            | Order::Dispatch(_)
            | Order::Prefetch { .. }
            | Order::Prepare { .. }
            | Order::Start { .. }
            | Order::Stop { .. }
            | Order::Pause { .. }
            | Order::Resume { .. }
            | Order::Copy(_)
            | Order::Park(_)
            | Order::Moved(..)
            | Order::Release { .. }
            | Order::Forget { .. }
            | Order::Shelve { .. } => None,
        }
    }
}

/// Some of a stage's materialized output, on its way from an executor that is to go.
#[derive(Clone, Debug)]
pub struct Handover {
    pub job: JobId,
    pub stage: StageId,
    pub from: ExecutorId,
    /// Tasks, each with the attempt that wrote its output.
    pub outputs: Arc<[(u32, AttemptId)]>,
}

/// Starts one blocking task.
#[derive(Clone, Debug)]
pub struct Dispatch {
    pub id: TaskAttempt,
    /// Counts this task's attempts, from 1.
    pub number: u32,
    /// For each `forward` edge, the one output that this task reads.
    pub forwarded: Vec<(StageId, Location)>,
    pub item: Option<String>,
}

/// Where every task of a gang runs.
#[derive(Clone, Debug, PartialEq)]
pub struct GangLayout {
    pub job: JobId,
    pub attempt: AttemptId,
    pub number: u32,
    /// For each stage in order, the executor of each task.
    pub stages: Vec<(StageId, Vec<ExecutorId>)>,
}

impl GangLayout {
    pub fn executors_of(&self, stage: StageId) -> Option<&[ExecutorId]> {
        let position = self.stages.binary_search_by_key(&stage, |(id, _)| *id).ok()?;
        Some(&self.stages[position].1)
    }

    pub fn members(&self) -> impl Iterator<Item = (TaskId, ExecutorId)> + '_ {
        self.stages.iter().flat_map(|(stage, executors)| {
            (0..).zip(executors).map(|(index, &executor)| (TaskId { stage: *stage, index }, executor))
        })
    }
}

/// Where a task's materialized output lies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Location {
    pub executor: ExecutorId,
    pub attempt: AttemptId,
}

/// From an executor to the scheduler.
#[derive(Clone, Debug)]
pub enum Report {
    Answered {
        job: JobId,
        stage: StageId,
        answer: Result<Answer, String>,
    },
    /// The executor will accept its share of a gang, and needs time to get ready.
    Fetching {
        attempt: AttemptId,
    },
    /// The executor's share of a gang is ready. It picks the port of each stage whose rank 0 it holds.
    Accepted {
        attempt: AttemptId,
        ports: Vec<(StageId, u16)>,
        /// A member has already failed, so none should be started.
        doomed: bool,
    },
    Output(Output),
    /// The task's whole process tree has gone, and all its output has been reported.
    Ended {
        id: TaskAttempt,
        outcome: Outcome,
        ran: Duration,
        usage: Option<Usage>,
    },
    Copied(Handover, Result<(), String>),
    /// What was shelved for the job has been deleted.
    Dropped(JobId),
    /// The bytes that each pausable task really holds.
    Memory(Vec<(TaskAttempt, u64)>),
    /// Its health check has another result than before. That is known before a failure is reported.
    Health(Result<(), String>),
    /// A call to this peer did not get through. That too is known before the failure that it has caused.
    Unreachable {
        peer: ExecutorId,
        cause: String,
    },
    Restart(RestartStatus),
    /// The executor is about to exit, and wants no more work.
    Leaving,
    /// The executor's last report. None of its tasks is left.
    Left,
    /// Stands for a report that could not be read, for the reason given. It only takes up its number.
    Unreadable(String),
}

/// What an attempt's processes used.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub peak_memory_kib: u32,
    pub cpu_seconds: f32,
    pub exit_code: Option<u8>,
}

/// The next piece of what a task wrote.
#[derive(Clone, Debug)]
pub struct Output {
    pub id: TaskAttempt,
    pub stream: Stream,
    pub bytes: Bytes,
}

/// A line of Gangway's own, among what a task wrote.
pub fn log_note(text: &str) -> String {
    format!("\n[gangway: {text}]\n")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// `digest` is a hash of the task's stdout, which tells whether a rerun wrote the same.
    Succeeded {
        digest: u64,
    },
    Failed(Failure),
    /// It was ended by [`Order::Stop`], or because its executor is leaving.
    Stopped,
    /// The materialized output of `stage` could not be read from `holder`.
    InputLost {
        stage: StageId,
        holder: ExecutorId,
        cause: String,
    },
    /// Something other than the task broke, such as a stream to another executor.
    Interrupted(String),
    /// It was prefetched, its vcore did not come free in time, and nothing of it has run.
    Returned,
    /// The executor lacks something that it needs to start, for the reason given. Another may have it.
    Unstarted(String),
}

/// 141 is how a shell reports SIGPIPE.
const CUT_OFF: &str = ", probably because a reader such as `head` cut a writer off; \
    to allow that, write `{ WRITER || [ $? = 141 ]; } | head`";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("exited with code {0}{hint}", hint = if *.0 == 141 { CUT_OFF } else { "" })]
    Exit(i32),
    #[error("was killed by signal {0}")]
    Signal(i32),
    #[error("ran past its time limit")]
    TimeLimit,
    #[error("failed: {0}")]
    Other(String),
    /// Only the scheduler says this.
    #[error("was lost: {0}")]
    Lost(String),
    #[error("was killed for using more than its {} of memory; raise `memory`", bytesize::ByteSize(*.0))]
    OutOfMemory(u64),
}
