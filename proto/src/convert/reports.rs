//! What an executor tells the scheduler.
//!
//! The scheduler waits for each task's end and each answer. So where only the result cannot be read, the report
//! still counts, as a failure.

use std::time::Duration;

use gangway_common::protocol::{Failure, Outcome, Output, Report, Stream, Usage};
use gangway_common::questions::Answer;
use gangway_common::{AttemptId, ExecutorId, JobId, StageId, TaskAttempt};

use super::basics::{
    Result, Unreadable, enum_numbers, known, nanos, narrow, paired, read_ports, required, write_ports,
};
use crate::executor::report::Kind;
use crate::executor::{self as wire, Nothing, answered, ended, failure};

enum_numbers!(write_stream, read_stream, "a stream of output", Stream = wire::output::Stream {
    Stdout = Stdout, Stderr = Stderr
});

impl From<Report> for wire::Report {
    fn from(report: Report) -> Self {
        let kind = match report {
            Report::Ended { id, outcome, ran, usage } => {
                let wire::TaskAttempt { job, attempt, stage, index } = (&id).into();
                let (ran_nanos, usage, outcome) = (nanos(ran), usage.map(Into::into), Some(outcome.into()));
                Kind::Ended(wire::Ended { job, attempt, stage, index, ran_nanos, usage, outcome })
            }
            Report::Output(Output { id, stream, bytes }) => {
                let wire::TaskAttempt { job, attempt, stage, index } = (&id).into();
                Kind::Output(wire::Output {
                    job,
                    attempt,
                    stage,
                    index,
                    stream: write_stream(stream),
                    data: bytes,
                })
            }
            Report::Answered { job, stage, answer } => {
                let result = match answer {
                    Ok(answer) => answered::Result::Answer((&answer).into()),
                    Err(cause) => answered::Result::Error(cause),
                };
                Kind::Answered(wire::Answered { job: job.0, stage: stage.0, result: Some(result) })
            }
            Report::Fetching { attempt } => Kind::Fetching(attempt.0),
            Report::Accepted { attempt, ports, doomed } => {
                Kind::Accepted(wire::Accepted { attempt: attempt.0, ports: write_ports(&ports), doomed })
            }
            Report::Copied(handover, result) => {
                Kind::Copied(wire::CopyEnded { handover: Some((&handover).into()), error: result.err() })
            }
            Report::Dropped(job) => Kind::Dropped(job.0),
            Report::Memory(tasks) => {
                let (tasks, bytes) =
                    tasks.iter().map(|(id, bytes)| (wire::TaskAttempt::from(id), *bytes)).unzip();
                Kind::Memory(wire::Memory { tasks, bytes })
            }
            Report::Health(result) => Kind::Health(wire::Health { error: result.err() }),
            Report::Unreachable { peer, cause } => {
                Kind::Unreachable(wire::Unreachable { peer: peer.0, cause })
            }
            Report::Leaving => Kind::Leaving(Nothing {}),
            Report::Restart(status) => Kind::Restart(status.into()),
            Report::Left => Kind::Left(Nothing {}),
            Report::Unreadable(_) => return wire::Report { kind: None },
        };
        wire::Report { kind: Some(kind) }
    }
}

impl TryFrom<wire::Report> for Report {
    type Error = Unreadable;

    fn try_from(wire::Report { kind }: wire::Report) -> Result<Self> {
        Ok(match known(kind, "a report's kind")? {
            Kind::Ended(ended) => read_ended(ended),
            Kind::Output(wire::Output { job, attempt, stage, index, stream, data }) => {
                let id = wire::TaskAttempt { job, attempt, stage, index }.into();
                Report::Output(Output { id, stream: read_stream(stream)?, bytes: data })
            }
            Kind::Answered(wire::Answered { job, stage, result }) => {
                let answer = read_result(result).unwrap_or_else(|cause| Err(blame_executor(cause)));
                Report::Answered { job: JobId(job), stage: StageId(stage), answer }
            }
            Kind::Fetching(attempt) => Report::Fetching { attempt: AttemptId(attempt) },
            Kind::Accepted(wire::Accepted { attempt, ports, doomed }) => {
                Report::Accepted { attempt: AttemptId(attempt), ports: read_ports(ports)?, doomed }
            }
            Kind::Copied(wire::CopyEnded { handover, error }) => {
                Report::Copied(required(handover, "a handover")?.try_into()?, error.map_or(Ok(()), Err))
            }
            Kind::Dropped(job) => Report::Dropped(JobId(job)),
            Kind::Memory(wire::Memory { tasks, bytes }) => Report::Memory(
                paired(tasks, bytes, "tasks' memory")?.map(|(id, bytes)| (id.into(), bytes)).collect(),
            ),
            Kind::Health(wire::Health { error }) => Report::Health(error.map_or(Ok(()), Err)),
            Kind::Unreachable(wire::Unreachable { peer, cause }) => {
                Report::Unreachable { peer: ExecutorId(peer), cause }
            }
            Kind::Leaving(Nothing {}) => Report::Leaving,
            Kind::Restart(status) => Report::Restart(status.into()),
            Kind::Left(Nothing {}) => Report::Left,
        })
    }
}

fn blame_executor(cause: Unreadable) -> String {
    format!("the scheduler cannot read what the executor reported: {cause}")
}

fn read_result(result: Option<answered::Result>) -> Result<std::result::Result<Answer, String>> {
    match known(result, "an answer")? {
        answered::Result::Answer(answer) => answer.try_into().map(Ok),
        answered::Result::Error(cause) => Ok(Err(cause)),
    }
}

fn read_ended(wire::Ended { job, attempt, stage, index, ran_nanos, usage, outcome }: wire::Ended) -> Report {
    let read = || -> Result<_> {
        Ok((known(outcome, "a task's outcome")?.try_into()?, usage.map(Usage::try_from).transpose()?))
    };
    let (outcome, usage) =
        read().unwrap_or_else(|cause| (Outcome::Failed(Failure::Other(blame_executor(cause))), None));
    let id = TaskAttempt::from(wire::TaskAttempt { job, attempt, stage, index });
    Report::Ended { id, outcome, ran: Duration::from_nanos(ran_nanos), usage }
}

impl From<Outcome> for ended::Outcome {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Succeeded { digest } => Self::Succeeded(digest),
            Outcome::Failed(failure) => Self::Failed(failure.into()),
            Outcome::Stopped => Self::Stopped(Nothing {}),
            Outcome::InputLost { stage, holder, cause } => {
                Self::InputLost(wire::InputLost { stage: stage.0, holder: holder.0, cause })
            }
            Outcome::Interrupted(cause) => Self::Interrupted(cause),
            Outcome::Returned => Self::Returned(Nothing {}),
            Outcome::Unstarted(cause) => Self::Unstarted(cause),
        }
    }
}

impl TryFrom<ended::Outcome> for Outcome {
    type Error = Unreadable;

    fn try_from(outcome: ended::Outcome) -> Result<Self> {
        Ok(match outcome {
            ended::Outcome::Succeeded(digest) => Outcome::Succeeded { digest },
            ended::Outcome::Failed(failure) => Outcome::Failed(failure.try_into()?),
            ended::Outcome::Stopped(Nothing {}) => Outcome::Stopped,
            ended::Outcome::InputLost(wire::InputLost { stage, holder, cause }) => {
                Outcome::InputLost { stage: StageId(stage), holder: ExecutorId(holder), cause }
            }
            ended::Outcome::Interrupted(cause) => Outcome::Interrupted(cause),
            ended::Outcome::Returned(Nothing {}) => Outcome::Returned,
            ended::Outcome::Unstarted(cause) => Outcome::Unstarted(cause),
        })
    }
}

impl From<Failure> for wire::Failure {
    fn from(failure: Failure) -> Self {
        let kind = match failure {
            Failure::Exit(code) => failure::Kind::ExitCode(code),
            Failure::Signal(signal) => failure::Kind::Signal(signal),
            Failure::TimeLimit => failure::Kind::TimeLimit(Nothing {}),
            Failure::Other(cause) => failure::Kind::Other(cause),
            Failure::Lost(cause) => failure::Kind::Lost(cause),
            Failure::OutOfMemory(limit) => failure::Kind::OutOfMemory(limit),
        };
        wire::Failure { kind: Some(kind) }
    }
}

impl TryFrom<wire::Failure> for Failure {
    type Error = Unreadable;

    fn try_from(wire::Failure { kind }: wire::Failure) -> Result<Self> {
        Ok(match known(kind, "a failure's kind")? {
            failure::Kind::ExitCode(code) => Failure::Exit(code),
            failure::Kind::Signal(signal) => Failure::Signal(signal),
            failure::Kind::TimeLimit(Nothing {}) => Failure::TimeLimit,
            failure::Kind::Other(cause) => Failure::Other(cause),
            failure::Kind::Lost(cause) => Failure::Lost(cause),
            failure::Kind::OutOfMemory(limit) => Failure::OutOfMemory(limit),
        })
    }
}

impl From<Usage> for wire::Usage {
    fn from(Usage { peak_memory_kib, cpu_seconds, exit_code }: Usage) -> Self {
        wire::Usage { peak_memory_kib, cpu_seconds, exit_code: exit_code.map(u32::from) }
    }
}

impl TryFrom<wire::Usage> for Usage {
    type Error = Unreadable;

    fn try_from(wire::Usage { peak_memory_kib, cpu_seconds, exit_code }: wire::Usage) -> Result<Self> {
        let exit_code = exit_code.map(|code| narrow(code, "an exit code")).transpose()?;
        Ok(Usage { peak_memory_kib, cpu_seconds, exit_code })
    }
}
