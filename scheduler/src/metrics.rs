//! The metrics that are counted as things happen.

use gangway_lifecycle::{Change, Cluster, Effects, JobState, Record};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};

type Label = [(&'static str, &'static str); 1];

#[derive(Clone)]
pub struct Metrics {
    waits: Family<Label, Histogram, fn() -> Histogram>,
    finished: Family<Label, Counter>,
    submitted: Counter,
    fallbacks: Counter,
    pub panics: Counter,
    pub scheduling: Histogram,
    pub commits: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        let latencies = || Histogram::new(exponential_buckets(1e-5, 4.0, 10));
        let metrics = Metrics {
            waits: Family::new_with_constructor(|| {
                Histogram::new([
                    0.01, 0.1, 1.0, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0, 3600.0, 21600.0, 86400.0,
                ])
            }),
            finished: Family::default(),
            submitted: Counter::default(),
            fallbacks: Counter::default(),
            panics: Counter::default(),
            scheduling: latencies(),
            commits: latencies(),
        };
        // So that the first event shows as a rise.
        ["gang", "blocking"]
            .into_iter()
            .for_each(|kind| drop(metrics.waits.get_or_create(&[("kind", kind)])));
        ["succeeded", "failed", "cancelled"]
            .into_iter()
            .for_each(|state| drop(metrics.finished.get_or_create(&[("state", state)])));
        metrics
    }
}

impl Metrics {
    pub fn count(&self, cluster: &Cluster, effects: &Effects) {
        for (kind, waits) in [("gang", &effects.gang_waits), ("blocking", &effects.stage_waits)] {
            waits
                .iter()
                .for_each(|wait| self.waits.get_or_create(&[("kind", kind)]).observe(wait.as_secs_f64()));
        }
        for change in &effects.changes {
            match change {
                Change::Job(_, Record::Submitted { .. }) => _ = self.submitted.inc(),
                Change::Job(_, Record::FellBack(_)) => _ = self.fallbacks.inc(),
                Change::Job(job, Record::Finished(_)) => {
                    let state = match cluster.job(*job).map(|job| job.state()) {
                        Some(JobState::Failed) => "failed",
                        Some(JobState::Cancelled) => "cancelled",
                        _ => "succeeded",
                    };
                    self.finished.get_or_create(&[("state", state)]).inc();
                }
                _ => {}
            }
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        let own = self.clone();
        registry.register_with_unit(
            "wait",
            "From ready to placed, for a gang or a blocking stage's first task",
            Unit::Seconds,
            own.waits,
        );
        registry.register_with_unit("scheduling", "One round of decisions", Unit::Seconds, own.scheduling);
        registry.register_with_unit("commit", "One write of the journal", Unit::Seconds, own.commits);
        registry.register("jobs_submitted", "Jobs that were accepted", own.submitted);
        registry.register("jobs_finished", "Jobs that have ended", own.finished);
        registry.register("panics", "Bugs that the scheduler has met and survived", own.panics);
        registry.register("fallbacks", "Pipelined regions that fell back to blocking", own.fallbacks);
    }
}
