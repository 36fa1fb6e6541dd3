//! The page of Prometheus metrics. Labels are fixed words and pools' names, so their number is bounded.

use gangway_admission::Depth;
use gangway_common::JobId;
use gangway_lifecycle::Cluster;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::api::{pools, views};
use crate::core::Core;
use crate::timeline::Vcores;

type Labels = Vec<(&'static str, String)>;

/// In OpenMetrics' text format.
pub fn render(Core { cluster, metrics, .. }: &Core) -> String {
    let mut registry = Registry::with_prefix("gangway");
    metrics.register(&mut registry);
    let waiting = cluster.admission().depth();
    for (name, help, family) in gauges(cluster, &waiting) {
        registry.register(name, help, family);
    }
    let reservations = Gauge::<i64>::default();
    reservations.set(waiting.reservations as i64);
    registry.register("reservations", "Gangs that hold a reservation", reservations);
    let set_aside = Gauge::<i64>::default();
    set_aside.set(cluster.jobs(JobId(0)).filter(|job| job.is_set_aside()).count() as i64);
    registry.register(
        "jobs_set_aside",
        "Jobs that are kept, and that made the scheduler meet a bug",
        set_aside,
    );
    let mut text = String::new();
    _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    text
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
    for id in cluster.fleet().listed() {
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
