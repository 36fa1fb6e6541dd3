//! What clients have been told and what tasks have done, and what must hold of it.

use std::collections::{BTreeMap, BTreeSet};

use gangway_common::plan::Plan;
use gangway_common::{JobId, TaskAttempt, TaskId, Time};
use gangway_lifecycle::{Cluster, Job, JobState, TaskState};

use crate::jobs::Made;
use crate::machine::{Machine, VCORES};

#[derive(Default)]
pub struct Ledger {
    pub acknowledged: BTreeSet<JobId>,
    pub made: BTreeMap<TaskAttempt, Made>,
    retried: BTreeSet<JobId>,
    runs: BTreeMap<(JobId, TaskId), u32>,
    delivered: BTreeMap<(JobId, TaskId), u64>,
    latest: Time,
}

impl Ledger {
    pub fn note_retry(&mut self, id: JobId) {
        self.retried.insert(id);
        self.delivered.retain(|&(job, _), _| job != id);
    }

    /// A client reads as much of the job's output as there is.
    pub fn deliver(&mut self, cluster: &mut Cluster, id: JobId) {
        let Some(job) = cluster.job(id) else { return };
        let finals = job.plan().stage_ids().filter(|&stage| job.plan()[stage].is_final());
        let tasks =
            finals.flat_map(|stage| (0..job.plan()[stage].tasks).map(move |index| TaskId { stage, index }));
        let ready = tasks.take_while(|task| job[task.stage].task(task.index).state == TaskState::Succeeded);
        for attempt in ready.map(|task| counted(job, task)).collect::<Vec<_>>() {
            self.delivered.entry((id, attempt.task)).or_insert(self.made[&attempt].value);
            cluster.mark_delivered(id, TaskId { index: attempt.task.index + 1, ..attempt.task });
        }
    }

    pub fn note_submission(&mut self, cluster: &Cluster, id: JobId) {
        self.acknowledged.insert(id);
        self.latest = cluster.now();
    }

    pub fn check_restart(&self, cluster: &Cluster) {
        assert!(self.acknowledged.iter().all(|&job| cluster.job(job).is_some()), "a job was lost");
        assert!(cluster.now() >= self.latest, "time went back, so no gang starves until it has caught up");
    }

    /// `counts` is false for a run that may be repeated even if its stage has `rerun: false`.
    pub fn check_start(&mut self, plan: &Plan, id: TaskAttempt, counts: bool, may_repeat: bool) {
        let stage = &plan[id.task.stage];
        let was_made = |&stage: &_| {
            self.made.keys().any(|made| (made.job, made.task) == (id.job, TaskId { stage, ..id.task }))
        };
        assert!(stage.after_each.iter().all(was_made), "{id:?} did not wait for its own task");
        let runs = self.runs.entry((id.job, id.task)).or_default();
        *runs += u32::from(counts);
        assert!(
            *runs <= 1 || may_repeat && stage.rerun || self.retried.contains(&id.job),
            "{id:?} ran twice"
        );
    }

    pub fn check_running(&self, machines: &[Machine], now: Time) {
        let mut running = BTreeSet::new();
        for Machine { executor, .. } in machines {
            let mut slots = BTreeSet::new();
            for (&id, task) in executor.tasks.iter().filter(|&(&id, _)| executor.is_active(id, now)) {
                // A task with `rerun: false` is never stopped, so only a user's retry can double it.
                let retried_once_only = self.retried.contains(&id.job) && now >= executor.lease;
                assert!(
                    retried_once_only || running.insert((id.job, id.task)),
                    "two attempts of {id:?} run at once"
                );
                slots
                    .extend((task.layout.is_none() || !task.stopping).then_some((id.attempt, id.task.index)));
            }
            assert!(slots.len() <= VCORES as usize, "an executor is overcommitted: {slots:?}");
        }
    }

    /// In a job that succeeded, every task has read exactly what the counted attempts of its writers wrote.
    /// Returns how many did.
    pub fn check_results(&self, cluster: &Cluster) -> usize {
        let succeeded: Vec<_> =
            cluster.jobs(JobId(0)).filter(|job| job.state() == JobState::Succeeded).collect();
        for job in &succeeded {
            let made = |task: TaskId| &self.made[&counted(job, task)];
            for task in job.started_tasks(TaskId::FIRST) {
                assert!(
                    made(task).inputs.iter().all(|&(writer, value)| made(writer).value == value),
                    "job {}: {task:?} read stale input",
                    job.id()
                );
                assert!(
                    self.delivered.get(&(job.id(), task)).is_none_or(|&value| value == made(task).value),
                    "delivered output changed"
                );
            }
        }
        succeeded.len()
    }
}

fn counted(job: &Job, task: TaskId) -> TaskAttempt {
    TaskAttempt { job: job.id(), attempt: job[task.stage].task(task.index).attempt, task }
}
