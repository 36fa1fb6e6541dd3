//! What the cluster's vcores have been doing in the last minutes.

use std::collections::VecDeque;
use std::time::Duration;

use gangway_common::ExecutorId;
use gangway_lifecycle::Cluster;
use serde::Serialize;

pub const STEP: Duration = Duration::from_millis(500);
const SAMPLES: usize = 600;

/// Counts in the order of [`Vcores::NAMES`].
#[derive(Clone, Copy, Default, Serialize)]
pub struct Vcores(pub [u64; 7]);

impl Vcores {
    pub const NAMES: [&str; 7] = ["gang", "blocking", "draining", "lent", "held_idle", "idle", "paused"];

    pub fn of(cluster: &Cluster, id: ExecutorId) -> Vcores {
        let gangway_admission::Vcores { gangs, tasks, draining, lent, held, idle, paused } =
            cluster.admission().vcores(id);
        Vcores([gangs, tasks, draining, lent, held, idle, paused].map(u64::from))
    }

    pub fn of_cluster(cluster: &Cluster) -> Vcores {
        cluster.fleet().ids().map(|id| Vcores::of(cluster, id)).sum()
    }
}

impl std::iter::Sum for Vcores {
    fn sum<I: Iterator<Item = Vcores>>(all: I) -> Vcores {
        let add = |sum: Vcores, one: Vcores| Vcores(std::array::from_fn(|state| sum.0[state] + one.0[state]));
        all.fold(Vcores::default(), add)
    }
}

/// Oldest first: the time in seconds, the vcores, and how many gangs waited.
#[derive(Clone, Default, Serialize)]
pub struct Timeline(VecDeque<(f64, Vcores, u64)>);

pub fn seconds(time: gangway_common::Time) -> f64 {
    (time - gangway_common::Time::ZERO).as_secs_f64()
}

impl Timeline {
    /// To be called every [`STEP`].
    pub fn sample(&mut self, cluster: &Cluster) {
        if self.0.len() == SAMPLES {
            self.0.pop_front();
        }
        let waiting_gangs = cluster.admission().waiting_gang_count();
        self.0.push_back((seconds(cluster.now()), Vcores::of_cluster(cluster), waiting_gangs));
    }
}
