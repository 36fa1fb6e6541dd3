//! Spark's rule for dynamic allocation, as a baseline. Placement stays Gangway's, so only the rule differs.

use std::collections::BTreeMap;
use std::time::Duration;

use gangway_common::{JobId, Time};

use super::machines::Machines;
use crate::engine::Engine;

const BACKLOG_TIMEOUT: Duration = Duration::from_secs(1);
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Spark {
    vcores: u32,
    most: u32,
    target: u32,
    /// While tasks are pending: when the target next grows, and by how much.
    ramp: Option<(Time, u32)>,
    idle_since: BTreeMap<String, Time>,
}

impl Spark {
    pub fn new(vcores: u32, most: u32) -> Spark {
        Spark { vcores, most, target: 0, ramp: None, idle_since: BTreeMap::new() }
    }

    pub fn step(&mut self, machines: &mut Machines, engine: &mut Engine) -> Option<Time> {
        let now = engine.cluster.now();
        self.aim(engine);
        while machines.all().len() < self.target as usize {
            machines.request(format!("{:09}", machines.totals().launches), now);
        }
        let mut next = self.ramp.map(|(at, _)| at);
        let latest_first: Vec<_> = machines.all().rev().map(|(name, id)| (name.clone(), id)).collect();
        for (name, id) in latest_first {
            let due = match id.map(|id| engine.cluster.executor_usage(id)) {
                None => now,
                Some(usage) if usage.used.vcores + usage.paused_tasks == 0 => {
                    *self.idle_since.entry(name.clone()).or_insert(now) + IDLE_TIMEOUT
                }
                Some(_) => {
                    self.idle_since.remove(&name);
                    continue;
                }
            };
            // A request is cancelled if too many were made, but an executor goes only if too many have booted.
            let peers = || machines.all().filter(|(_, other)| id.is_none() || other.is_some()).count();
            if due > now {
                next = next.into_iter().chain([due]).min();
            } else if peers() > self.target as usize {
                self.idle_since.remove(&name);
                machines.remove(&name, engine);
            }
        }
        next
    }

    fn aim(&mut self, engine: &Engine) {
        let (now, mut vcores, mut has_backlog) = (engine.cluster.now(), 0, false);
        for job in engine.cluster.jobs(JobId(0)) {
            for stage in job.plan().stage_ids() {
                let left = job.plan()[stage].tasks - job[stage].succeeded();
                vcores += u64::from(left) * u64::from(job.plan()[stage].resources.vcores);
                has_backlog |= left > engine.cluster.attempts().live_tasks(job, stage);
            }
        }
        let need = vcores.div_ceil(self.vcores.into()).min(self.most.into()) as u32;
        self.ramp = has_backlog.then(|| self.ramp.unwrap_or((now + BACKLOG_TIMEOUT, 1)));
        if let Some((at, step)) = self.ramp.as_mut().filter(|(at, _)| *at <= now) {
            let grown = self.target + *step;
            (self.target, *at, *step) =
                (grown, now + BACKLOG_TIMEOUT, if grown <= need { *step * 2 } else { 1 });
        }
        self.target = self.target.min(need);
    }
}
