//! Tells what a job has running.

use std::collections::BTreeSet;

use gangway_common::{ExecutorId, StageId, TaskId};

use crate::attempt::Kind;
use crate::record::Launched;
use crate::{Cluster, Job};

/// A task's present attempt.
#[derive(Clone, Copy, Debug)]
pub struct RunningTask {
    pub launch: Launched,
    pub paused: bool,
}

impl Cluster {
    pub fn running_task(&self, job: &Job, task: TaskId) -> Option<RunningTask> {
        let (launch, paused) = match &self.attempts[job[task.stage].running.get(&task.index)?].kind {
            Kind::Task(running) => (running.launch, running.paused_at.is_some()),
            Kind::Gang(gang) => (gang.launch_of(task), false),
        };
        Some(RunningTask { launch, paused })
    }

    /// How many tasks of the stage have been started and have not ended. Some may be paused.
    pub fn live_tasks(&self, job: &Job, stage: StageId) -> u32 {
        match job[stage].running.values().next().map(|id| &self.attempts[id].kind) {
            Some(Kind::Gang(gang)) => gang.live_members(stage),
            _ => job[stage].running() - job[stage].prefetched,
        }
    }

    pub fn paused_tasks(&self, job: &Job, stage: StageId) -> u32 {
        let paused =
            |id: &&_| matches!(&self.attempts[id].kind, Kind::Task(running) if running.paused_at.is_some());
        if job.plan[stage].pausable { job[stage].running.values().filter(paused).count() as u32 } else { 0 }
    }

    /// The executors on which the job has tasks now.
    pub fn executors_of(&self, job: &Job) -> BTreeSet<ExecutorId> {
        job.attempts.iter().flat_map(|attempt| self.attempts[attempt].executors()).collect()
    }
}
