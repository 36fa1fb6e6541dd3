//! What every part of Gangway shares: ids, quantities, the job model and the executor protocol.

mod ids;
pub mod job_file;
pub mod limits;
pub mod plan;
pub mod protocol;
mod resources;
mod time;
pub mod units;

pub use ids::{AttemptId, ExecutorId, JobId, StageId, TaskAttempt, TaskId};
pub use resources::Resources;
pub use time::Time;
