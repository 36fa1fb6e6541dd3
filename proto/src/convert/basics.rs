//! The small things that many messages hold, and the checks that all conversions share.

use std::time::Duration;

use bytes::Bytes;
use gangway_common::protocol::{Handover, RestartStatus};
use gangway_common::{Amounts, AttemptId, Digest, ExecutorId, JobId, StageId, TaskAttempt, TaskId};

use crate::executor as wire;

/// Why a message cannot be taken for what it says: it is malformed, or of a later version.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub(super) String);

pub(super) type Result<T> = std::result::Result<T, Unreadable>;

impl Unreadable {
    /// Protobuf does not tell a choice that was left out from one that this version has never heard of.
    pub(crate) fn unknown(what: &str) -> Unreadable {
        Unreadable(format!("{what} is missing, or unknown to Gangway {}", env!("CARGO_PKG_VERSION")))
    }
}

impl From<prost::DecodeError> for Unreadable {
    fn from(error: prost::DecodeError) -> Self {
        Unreadable(error.to_string())
    }
}

/// For a field that every version sends.
pub(crate) fn required<T>(field: Option<T>, what: &str) -> Result<T> {
    field.ok_or_else(|| Unreadable(format!("{what} is missing")))
}

/// For a `oneof`.
pub(super) fn known<T>(choice: Option<T>, what: &str) -> Result<T> {
    choice.ok_or_else(|| Unreadable::unknown(what))
}

/// Protobuf has no integers of under 32 bits.
pub(super) fn narrow<T: TryFrom<u32>>(number: u32, what: &str) -> Result<T> {
    T::try_from(number).map_err(|_| Unreadable(format!("{what} cannot be {number}")))
}

/// Joins two lists that have an entry for each of the same things.
pub(super) fn paired<A, B>(
    one: Vec<A>,
    other: Vec<B>,
    what: &str,
) -> Result<impl Iterator<Item = (A, B)> + use<A, B>> {
    same_length(&[one.len(), other.len()], what)?;
    Ok(one.into_iter().zip(other))
}

pub(super) fn same_length(lengths: &[usize], what: &str) -> Result<()> {
    match lengths.windows(2).all(|pair| pair[0] == pair[1]) {
        true => Ok(()),
        false => Err(Unreadable(format!("the lists of {what} differ in length"))),
    }
}

pub(super) fn write_all<'a, T, W: From<&'a T>>(list: &'a [T]) -> Vec<W> {
    list.iter().map(W::from).collect()
}

pub(super) fn read_all<W, T: TryFrom<W, Error = Unreadable>>(list: Vec<W>) -> Result<Vec<T>> {
    // Collecting results would grow the list step by step, and leave up to half of it unused.
    let mut all = Vec::with_capacity(list.len());
    for entry in list {
        all.push(entry.try_into()?);
    }
    Ok(all)
}

/// Anything over 584 years is cut to that.
pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Makes the two functions between a plain enum of the core and the number of the wire's.
macro_rules! enum_numbers {
    ($write:ident, $read:ident, $what:literal, $core:ident = $wire:ty { $($variant:ident = $number:ident),* }) => {
        fn $write(value: $core) -> i32 {
            match value {
                $($core::$variant => <$wire>::$number.into(),)*
            }
        }

        fn $read(number: i32) -> Result<$core> {
            match <$wire>::try_from(number) {
                $(Ok(<$wire>::$number) => Ok($core::$variant),)*
                Ok(<$wire>::Unspecified) | Err(_) => Err(Unreadable::unknown($what)),
            }
        }
    };
}
pub(super) use enum_numbers;

pub(super) fn write_digest(digest: &Digest) -> Bytes {
    Bytes::copy_from_slice(&digest.0)
}

pub(super) fn read_digest(bytes: Bytes) -> Result<Digest> {
    let digest = <[u8; 32]>::try_from(&bytes[..]).map(Digest);
    digest.map_err(|_| Unreadable(format!("a SHA-256 cannot have {} bytes", bytes.len())))
}

pub(super) fn write_ports(ports: &[(StageId, u16)]) -> Vec<wire::Port> {
    ports.iter().map(|&(stage, port)| wire::Port { stage: stage.0, port: port.into() }).collect()
}

pub(super) fn read_ports(ports: Vec<wire::Port>) -> Result<Vec<(StageId, u16)>> {
    ports
        .into_iter()
        .map(|wire::Port { stage, port }| Ok((StageId(stage), narrow(port, "a port")?)))
        .collect()
}

impl From<&TaskAttempt> for wire::TaskAttempt {
    fn from(&TaskAttempt { job, attempt, task: TaskId { stage, index } }: &TaskAttempt) -> Self {
        wire::TaskAttempt { job: job.0, attempt: attempt.0, stage: stage.0, index }
    }
}

impl From<wire::TaskAttempt> for TaskAttempt {
    fn from(wire::TaskAttempt { job, attempt, stage, index }: wire::TaskAttempt) -> Self {
        TaskAttempt {
            job: JobId(job),
            attempt: AttemptId(attempt),
            task: TaskId { stage: StageId(stage), index },
        }
    }
}

impl From<&Amounts> for wire::Amounts {
    fn from(Amounts { vcores, memory, named }: &Amounts) -> Self {
        wire::Amounts { vcores: *vcores, memory_bytes: *memory, named: named.clone() }
    }
}

impl From<wire::Amounts> for Amounts {
    fn from(wire::Amounts { vcores, memory_bytes, mut named }: wire::Amounts) -> Self {
        named.retain(|_, units| *units > 0);
        Amounts { vcores, memory: memory_bytes, named }
    }
}

impl From<&Handover> for wire::Handover {
    fn from(Handover { job, stage, from, outputs }: &Handover) -> Self {
        let (tasks, attempts) = outputs.iter().map(|&(task, attempt)| (task, attempt.0)).unzip();
        wire::Handover { job: job.0, stage: stage.0, from: from.0, tasks, attempts }
    }
}

impl TryFrom<wire::Handover> for Handover {
    type Error = Unreadable;

    fn try_from(wire::Handover { job, stage, from, tasks, attempts }: wire::Handover) -> Result<Self> {
        let outputs =
            paired(tasks, attempts, "a handover")?.map(|(task, attempt)| (task, AttemptId(attempt)));
        Ok(Handover {
            job: JobId(job),
            stage: StageId(stage),
            from: ExecutorId(from),
            outputs: outputs.collect(),
        })
    }
}

impl From<RestartStatus> for wire::RestartStatus {
    fn from(RestartStatus { finished, refusal, waits_for, takes_no_work }: RestartStatus) -> Self {
        wire::RestartStatus { finished, refusal, waits_for, takes_no_work }
    }
}

impl From<wire::RestartStatus> for RestartStatus {
    fn from(
        wire::RestartStatus { finished, refusal, waits_for, takes_no_work }: wire::RestartStatus,
    ) -> Self {
        RestartStatus { finished, refusal, waits_for, takes_no_work }
    }
}
