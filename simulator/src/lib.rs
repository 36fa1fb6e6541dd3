//! Workloads and baselines that drive Gangway's real core on a virtual clock.

mod elastic;
mod engine;
mod metrics;
mod report;
mod schedule;
pub mod workload;

pub use elastic::{Bill, Scaling, simulate_scaling};
pub use engine::simulate;
pub use gangway_admission::{Policy, Settings};
pub use metrics::{COLUMNS, Metrics};
pub use report::report;
pub use schedule::{Schedule, Span};
pub use workload::Workload;

/// One policy's run of a workload.
pub struct Outcome {
    pub name: String,
    pub schedule: Schedule,
    pub metrics: Metrics,
}

impl Outcome {
    pub fn new(name: &str, workload: &Workload, schedule: Schedule) -> Outcome {
        Outcome { name: name.to_owned(), metrics: Metrics::of(workload, &schedule), schedule }
    }
}
