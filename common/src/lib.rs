//! What every part of Gangway shares: ids, quantities, the job model and the executor protocol.

mod amounts;
mod digest;
mod ids;
pub mod job_file;
pub mod limits;
pub mod placement;
pub mod plan;
pub mod protocol;
pub mod questions;
mod time;
pub mod units;

pub use amounts::{Amounts, GPU, VISIBLE_GPUS, resource_name};
pub use digest::{Digest, Hashing};
pub use ids::{AttemptId, ExecutorId, JobId, StageId, TaskAttempt, TaskId};
pub use time::Time;
