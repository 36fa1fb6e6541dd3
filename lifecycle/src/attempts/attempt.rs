//! One attempt in flight: a blocking task, or a whole gang.

use gangway_admission::GrantId;
use gangway_common::placement::{Effect, Taint};
use gangway_common::plan::Plan;
use gangway_common::protocol::Outcome;
use gangway_common::{ExecutorId, JobId, TaskId, Time};

use super::gang::Gang;
use crate::effects::StoredExecutor;
use crate::fleet::Executor;
use crate::record::{Cause, Dispatched};

pub(super) struct Attempt {
    pub job: JobId,
    /// Whether it has been ordered to stop.
    pub stopping: bool,
    /// The executor whose taint had it stopped, and that in words.
    pub evicted: Option<(ExecutorId, String)>,
    pub kind: Kind,
}

pub(super) enum Kind {
    Task(BlockingTask),
    Gang(Box<Gang>),
}

pub(super) struct BlockingTask {
    pub task: TaskId,
    pub dispatched: Dispatched,
    pub grant: GrantId,
    pub paused_at: Option<Time>,
}

impl Attempt {
    pub fn new(job: JobId, kind: Kind) -> Attempt {
        Attempt { job, stopping: false, evicted: None, kind }
    }

    pub fn gang(&self) -> Option<&Gang> {
        if let Kind::Gang(gang) = &self.kind { Some(gang) } else { None }
    }

    pub fn is_paused(&self) -> bool {
        matches!(&self.kind, Kind::Task(running) if running.paused_at.is_some())
    }

    pub fn started(&self) -> Time {
        match &self.kind {
            Kind::Task(running) => running.dispatched.started,
            Kind::Gang(gang) => gang.started(),
        }
    }

    pub fn executors(&self) -> Vec<ExecutorId> {
        match &self.kind {
            Kind::Task(running) => vec![running.dispatched.executor],
            Kind::Gang(gang) => gang.executors().collect(),
        }
    }

    /// For one of its executors.
    pub fn tasks_on(&self, executor: ExecutorId) -> Vec<TaskId> {
        match &self.kind {
            Kind::Task(running) => vec![running.task],
            Kind::Gang(gang) => gang.members_on(executor).collect(),
        }
    }

    pub fn runs(&self, task: TaskId, executor: ExecutorId) -> bool {
        match &self.kind {
            Kind::Task(running) => running.task == task && running.dispatched.executor == executor,
            Kind::Gang(gang) => gang.runs(task, executor),
        }
    }

    /// An outcome that is the executor's doing, and not the task's, is a loss.
    pub fn cause_of(&self, outcome: Outcome, id: ExecutorId, executor: &Executor) -> Cause {
        let name = &executor.registration().name;
        // A gang can be stopping because a member has noticed the shutdown first.
        let is_shutdown = executor.is_leaving() && (!self.stopping || self.gang().is_some());
        match (outcome, executor.unhealthy(), &self.evicted) {
            (Outcome::Failed(failure), Some(cause), _) => Cause::Lost(format!(
                "it {failure}, and executor {name} then failed its health check: {cause}"
            )),
            (Outcome::Stopped, _, Some((from, cause))) if *from == id => Cause::Lost(cause.clone()),
            (Outcome::Stopped, ..) if is_shutdown => Cause::Lost(format!("executor {name} shut down")),
            (outcome, ..) => Cause::Reported(outcome),
        }
    }

    /// When it must leave the executor, and for which `NoExecute` taint.
    pub fn eviction<'a>(
        &self,
        id: ExecutorId,
        executor: &'a StoredExecutor,
        plan: &Plan,
    ) -> Option<(Time, &'a Taint)> {
        let taints =
            || executor.registration.traits.taints.iter().filter(|it| it.effect == Effect::NoExecute);
        if self.stopping || taints().next().is_none() {
            return None;
        }
        let (tasks, started) = (self.tasks_on(id), self.started());
        let deadline = |taint| {
            let patience =
                tasks.iter().filter_map(|task| plan[task.stage].rules.tolerates_for(taint)).min()?;
            let added = executor.added_taints.iter().find(|(added, _)| added == taint);
            Some((added.map_or(started, |&(_, at)| at.max(started)) + patience, taint))
        };
        taints().filter_map(deadline).min()
    }
}
