//! What a restarted scheduler does not know until its executors have come back.
//!
//! Most dispatches are not journaled. What is, is which executors have been given tasks of a stage, and an
//! index that those tasks lie below. Only they are in doubt, and all other work goes on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gangway_common::{ExecutorId, JobId, StageId, Time};

use crate::jobs::Job;
use crate::region::RegionId;

/// Executors come back one by one. Work that started on the first would pass older gangs that need more
/// of them, so nothing starts for this long: before any has come, and after each that does.
const FIRST_RETURN: Duration = Duration::from_secs(3);
const NEXT_RETURN: Duration = Duration::from_secs(1);

struct Doubt {
    below: u32,
    /// How many awaited executors may have some of the tasks.
    executors: usize,
}

#[derive(Default)]
pub(crate) struct Recovery {
    /// Executors from before the restart that have not been heard from, with the stages that they may run.
    awaited: BTreeMap<ExecutorId, BTreeSet<RegionId>>,
    doubts: BTreeMap<RegionId, Doubt>,
    gathering_until: Time,
    has_had_a_return: bool,
}

impl Recovery {
    pub fn await_executor(&mut self, id: ExecutorId, now: Time) {
        self.awaited.entry(id).or_default();
        self.gathering_until = now + FIRST_RETURN;
    }

    pub fn awaited(&self) -> impl Iterator<Item = ExecutorId> {
        self.awaited.keys().copied()
    }

    pub fn awaits(&self, id: ExecutorId) -> bool {
        self.awaited.contains_key(&id)
    }

    /// Notes that the executor, if it is awaited, may be running the stage's tasks below this index.
    pub fn doubt(&mut self, executor: ExecutorId, stage: RegionId, below: u32) {
        if self.awaited.get_mut(&executor).is_some_and(|stages| stages.insert(stage)) {
            let doubt = self.doubts.entry(stage).or_insert(Doubt { below, executors: 0 });
            (doubt.below, doubt.executors) = (doubt.below.max(below), doubt.executors + 1);
        }
    }

    pub fn note_return(&mut self, now: Time) {
        if !std::mem::replace(&mut self.has_had_a_return, true) || now < self.gathering_until {
            self.gathering_until = now + NEXT_RETURN;
        }
    }

    /// For one that has come back or been given up. Returns the stages that are no longer in doubt.
    pub fn stop_awaiting(&mut self, id: ExecutorId) -> Vec<RegionId> {
        let mut cleared = Vec::new();
        for stage in self.awaited.remove(&id).unwrap_or_default() {
            self.doubts.entry(stage).and_modify(|doubt| doubt.executors -= 1);
            if self.doubts[&stage].executors == 0 {
                self.doubts.remove(&stage);
                cleared.push(stage);
            }
        }
        cleared
    }

    /// When work may start again, if it may not now.
    pub fn gathers_until(&self, now: Time) -> Option<Time> {
        Some(self.gathering_until).filter(|&until| !self.awaited.is_empty() && now < until)
    }

    /// No task of the stage below this index may start.
    pub fn doubted_below(&self, job: JobId, stage: StageId) -> u32 {
        self.doubts.get(&RegionId { job, leader: stage }).map_or(0, |doubt| doubt.below)
    }

    /// The stage's waiting tasks, but for those that a silent executor may be running.
    pub fn startable<'a>(&self, job: &'a Job, stage: StageId) -> impl Iterator<Item = u32> + use<'a> {
        job[stage].waiting_from(self.doubted_below(job.id(), stage))
    }

    pub fn doubts_job(&self, job: JobId) -> bool {
        self.doubts.range(RegionId::all_of(job)).next().is_some()
    }

    /// The awaited executors that may be running tasks of the job.
    pub fn awaited_for(&self, job: JobId) -> Vec<ExecutorId> {
        let awaited =
            self.awaited.iter().filter(|(_, stages)| stages.range(RegionId::all_of(job)).next().is_some());
        awaited.map(|(&id, _)| id).collect()
    }
}
