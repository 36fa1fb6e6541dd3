//! A pool, and the provider that makes the machines match its launches.

use std::collections::BTreeSet;
use std::time::Duration;

use gangway_common::Amounts;
use gangway_common::placement::Traits;
use gangway_lifecycle::{Cluster, LaunchNews, LaunchState, PoolSettings};

use crate::machine::{Machine, VCORES};

/// Each `generation` has another label, which outdates the executors of the one before.
pub fn pool(generation: u32, min_executors: u32) -> PoolSettings {
    PoolSettings {
        name: "p".into(),
        min_executors,
        max_executors: 3,
        capacity: Amounts::vcores(VCORES),
        traits: Traits { labels: [("generation".into(), generation.to_string())].into(), taints: Vec::new() },
        backlog_timeout: Duration::from_millis(200),
        idle_timeout: Some(Duration::from_secs(2)),
        launch_timeout: Duration::from_secs(5),
        ..PoolSettings::default()
    }
}

#[derive(Default)]
pub struct Provider {
    launched: BTreeSet<String>,
}

impl Provider {
    /// Only for when all is committed.
    pub fn act(&mut self, cluster: &mut Cluster, machines: &mut Vec<Machine>) {
        let mut stopped = Vec::new();
        for pool in cluster.pools() {
            for (name, launch) in pool.launches() {
                match launch.state {
                    LaunchState::Requested(_) if self.launched.insert(name.clone()) => {
                        machines.push(Machine::new(name, pool.settings().traits.clone(), true))
                    }
                    LaunchState::Stopping => stopped.push(name.clone()),
                    _ => {}
                }
            }
            machines.retain(|machine| !stopped.contains(&machine.registration.name));
            assert!(
                machines.len() <= pool.settings().max_executors as usize,
                "a pool has passed its maximum"
            );
        }
        stopped.iter().for_each(|name| cluster.hear_of_launch(name, LaunchNews::Stopped));
    }
}
