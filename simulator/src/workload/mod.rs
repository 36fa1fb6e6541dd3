//! A cluster, and jobs whose tasks have known lengths.

mod file;
mod jsonl;
mod model;
mod scenarios;
mod swf;

pub use file::read;
pub use jsonl::write as write_jsonl;
pub(crate) use model::duration;
pub use model::{Job, Workload};
pub use scenarios::{SCENARIOS, scenario};
