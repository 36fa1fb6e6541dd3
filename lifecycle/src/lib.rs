//! Jobs, regions, attempts and recovery, on top of admission and as pure: no I/O, clock or async.
//!
//! A driver repeats one step. It calls [`Cluster::set_time`], passes in what has happened (submissions,
//! executors' reports, ...), calls [`Cluster::revive_offers`], and carries out [`Cluster::take_effects`].
//!
//! Each folder is a room: it owns one type, whose fields nothing else can touch. A room is handed the
//! rooms that it needs, and never one that needs it. `cluster.rs` alone knows them all.

mod agenda;
mod attempts;
mod autoscale;
mod blame;
mod briefings;
mod cluster;
mod data;
mod effects;
mod fleet;
mod gate;
mod jobs;
mod questions;
mod queues;
mod record;
mod region;
mod settings;
#[cfg(test)]
mod testing;
mod timers;
mod why;

pub use attempts::{Attempts, RunningTask};
pub use autoscale::{Launch, LaunchFailure, LaunchNews, LaunchState, Pool, PoolSettings, Request};
pub use cluster::Cluster;
pub use effects::{Change, Departure, Effects, StoredExecutor, StoredLaunch};
pub use fleet::{ExecutorState, Fault, Fleet, JoinError, Welcome};
pub use gate::{Batch, Gate, Reports};
pub use jobs::{Job, JobState, Note, Progress, RetryError, SubmitError, Task, TaskState, failed_task};
#[cfg(debug_assertions)]
pub use record::BEFORE_EACH_RECORD;
pub use record::{Cause, Dispatched, End, Ending, Raise, Record, Verdict};
pub use settings::Settings;
pub use why::{Prospects, Reason, Waiting};
