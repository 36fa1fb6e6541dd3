//! Prometheus metrics. Labels are fixed words and pools' names, so their number is bounded.

use gangway_admission::Depth;
use gangway_lifecycle::{Change, Cluster, Effects, JobState, Record};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};

use crate::api::{pools, views};
use crate::dashboard::Vcores;

type Label = [(&'static str, &'static str); 1];
type Labels = Vec<(&'static str, String)>;

/// What is counted as it happens. The rest is read from the cluster when it is asked for.
#[derive(Clone)]
pub struct Metrics {
    waits: Family<Label, Histogram, fn() -> Histogram>,
    finished: Family<Label, Counter>,
    submitted: Counter,
    fallbacks: Counter,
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

    /// In OpenMetrics' text format.
    pub fn render(&self, cluster: &Cluster) -> String {
        let (mut registry, own) = (Registry::with_prefix("gangway"), self.clone());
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
        registry.register("fallbacks", "Pipelined regions that fell back to blocking", own.fallbacks);
        let waiting = cluster.admission().depth();
        for (name, help, family) in gauges(cluster, &waiting) {
            registry.register(name, help, family);
        }
        let reservations = Gauge::<i64>::default();
        reservations.set(waiting.reservations as i64);
        registry.register("reservations", "Gangs that hold a reservation", reservations);
        let mut text = String::new();
        _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }
}

fn gauges(cluster: &Cluster, waiting: &Depth) -> [(&'static str, &'static str, Family<Labels, Gauge>); 4] {
    let [depth, vcores, executors, pooled] = [(); 4].map(|()| Family::<Labels, Gauge>::default());
    let add = |family: &Family<Labels, Gauge>, labels: &[(&'static str, &str)], value: u64| {
        family
            .get_or_create(&labels.iter().map(|&(name, value)| (name, value.to_owned())).collect())
            .inc_by(value as i64);
    };
    add(&depth, &[("kind", "gang")], waiting.gangs);
    add(&depth, &[("kind", "blocking")], waiting.tasks);
    for (state, count) in Vcores::NAMES.into_iter().zip(Vcores::of_cluster(cluster).0) {
        add(&vcores, &[("state", state)], count);
    }
    // So that an alert has a series to watch.
    ["ready", "set_aside", "unhealthy", "down"]
        .into_iter()
        .for_each(|state| add(&executors, &[("state", state)], 0));
    for id in cluster.listed_executors() {
        add(&executors, &[("state", &views::executor_state(cluster, id).to_string())], 1);
    }
    for pool in cluster.pools().iter().map(|pool| pools::view(pool, "")) {
        for (state, count) in
            [("registered", pool.num_executors), ("launching", pool.launching), ("stopping", pool.stopping)]
        {
            add(&pooled, &[("pool", &pool.name), ("state", state)], count.into());
        }
    }
    [
        ("queue_depth", "Gangs, and blocking tasks, that are ready and waiting", depth),
        ("vcores", "Vcores by what they do", vcores),
        ("executors", "Executors by state", executors),
        ("pool_executors", "Each pool's executors", pooled),
    ]
}
