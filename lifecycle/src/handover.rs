//! Moves materialized output off executors that are to go, so that nothing has to be made again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gangway_common::protocol::{Handover, Order};
use gangway_common::{ExecutorId, JobId, StageId, Time};

use crate::{Cluster, Job, Record};

/// How often an executor that is to go is looked at, while it runs tasks or holds output.
const CHECKS: Duration = Duration::from_millis(100);
/// How long an executor that could not take some output is not asked again.
const AFTER_A_FAILURE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Handovers {
    givers: BTreeSet<ExecutorId>,
    /// By giver, job and stage: the executor that is copying.
    copying: BTreeMap<(ExecutorId, JobId, StageId), ExecutorId>,
    next_check: Time,
    /// The URI at which output can be parked when no executor is there to take it.
    pub parking: Option<String>,
}

impl Handovers {
    pub fn deadline(&self) -> Option<Time> {
        (!self.givers.is_empty()).then_some(self.next_check)
    }

    pub fn forget(&mut self, executor: ExecutorId) {
        self.copying.retain(|&(from, ..), &mut to| from != executor && to != executor);
    }

    pub fn forget_job(&mut self, id: JobId) {
        self.copying.retain(|&(_, job, _), _| job != id);
    }
}

impl Job {
    fn stages_held_by(&self, executor: ExecutorId) -> impl Iterator<Item = StageId> {
        let stages = self.plan.stage_ids().filter(|&stage| self.materializes(stage));
        stages.filter(move |&stage| self.kept_outputs(stage).any(|(_, at)| at.executor == executor))
    }

    /// A member that has ended has its file, but that counts only once its whole gang has.
    fn has_unsettled_output_on(&self, executor: ExecutorId) -> bool {
        let mut stages = self.gangs.values().flat_map(|gang| &gang.layout.stages);
        stages.any(|(stage, executors)| self.materializes(*stage) && executors.contains(&executor))
    }
}

impl Cluster {
    fn active_jobs_on(&self, id: ExecutorId) -> impl Iterator<Item = &Job> {
        self.executors[&id].jobs.iter().filter_map(|&job| self.job(job)).filter(|job| job.is_active())
    }

    pub(crate) fn holds_needed_output(&self, id: ExecutorId) -> bool {
        self.active_jobs_on(id).any(|job| {
            job.has_unsettled_output_on(id) || job.stages_held_by(id).any(|stage| !job.is_read(stage))
        })
    }

    pub(crate) fn is_receiving(&self, id: ExecutorId) -> bool {
        self.handovers.copying.values().any(|&to| to == id)
    }

    fn receivers(&self, from: ExecutorId) -> impl Iterator<Item = ExecutorId> {
        let able = self
            .executors
            .iter()
            .filter(|(_, executor)| executor.is_available() && executor.takes_output_from <= self.now);
        able.map(|(&id, _)| id).filter(move |&id| id != from)
    }

    pub(crate) fn can_hand_over(&self, from: ExecutorId) -> bool {
        self.executors[&from].connected && (self.can_park(from) || self.receivers(from).next().is_some())
    }

    /// Lets an executor that has no peer hand its output to an object store.
    pub fn set_parking(&mut self, uri: String) {
        self.handovers.parking = Some(uri);
    }

    fn can_park(&self, from: ExecutorId) -> bool {
        self.handovers.parking.is_some() && self.executors[&from].takes_output_from <= self.now
    }

    /// A pool's executor is retiring while it hands over, which is all that keeps it.
    pub(crate) fn set_retiring(&mut self, id: ExecutorId, retiring: bool) {
        self.executor_mut(id).retiring = retiring;
        self.update_availability(id);
    }

    pub(crate) fn begin_handover(&mut self, id: ExecutorId) {
        self.handovers.givers.insert(id);
        self.handovers.next_check = self.now;
    }

    pub(crate) fn hand_over(&mut self) {
        if self.handovers.deadline().is_none_or(|at| at > self.now) {
            return;
        }
        self.handovers.next_check = self.now + CHECKS;
        for from in std::mem::take(&mut self.handovers.givers) {
            if !self.executors.get(&from).is_some_and(|executor| executor.connected && executor.is_going()) {
                continue;
            }
            let held = self
                .active_jobs_on(from)
                .flat_map(|job| job.stages_held_by(from).map(|stage| (job.id, stage)));
            held.collect::<Vec<_>>().into_iter().for_each(|(job, stage)| self.give_away(from, job, stage));
            let holds = self.holds_needed_output(from);
            if holds && self.executors[&from].retiring && !self.can_hand_over(from) {
                self.set_retiring(from, false);
            } else if holds || !self.executors[&from].attempts.is_empty() {
                self.handovers.givers.insert(from);
            }
        }
    }

    fn give_away(&mut self, from: ExecutorId, id: JobId, stage: StageId) {
        let job = &self.jobs[&id];
        if self.handovers.copying.contains_key(&(from, id, stage)) {
            return;
        }
        if job.is_read(stage) {
            self.mark_gone(id, stage, |at| at.executor == from);
            return self.order(from, Order::Release { job: id, stage });
        }
        let mut loads = BTreeMap::new();
        self.handovers.copying.values().for_each(|&to| *loads.entry(to).or_insert(0) += 1);
        // Where the stage could have run, and then where it is least likely to have to move again.
        let merit = |&to: &ExecutorId| {
            let executor = &self.executors[&to];
            let stays_until =
                executor.idle_since.filter(|_| executor.stored.registration.pooled).unwrap_or(Time::NEVER);
            (self.admission.is_eligible(to, job[stage].rules), stays_until, Reverse(loads.get(&to)), to)
        };
        let parking = self.can_park(from).then_some(ExecutorId::OBJECTS);
        let Some(to) = self.receivers(from).max_by_key(merit).or(parking) else { return };
        let outputs = job
            .kept_outputs(stage)
            .filter(|(_, at)| at.executor == from)
            .map(|(task, at)| (task, at.attempt));
        let handover = Handover { job: id, stage, from, outputs: outputs.collect() };
        self.handovers.copying.insert((from, id, stage), to);
        if to == ExecutorId::OBJECTS {
            self.introduce_job(from, id);
            self.introduce_peer(from, to);
            return self.order(from, Order::Park(handover));
        }
        self.introduce_job(to, id);
        self.introduce_peer(to, from);
        self.order(to, Order::Copy(handover));
    }

    pub(crate) fn adopted(&mut self, copier: ExecutorId, handover: Handover, result: Result<(), String>) {
        let Handover { job: id, stage, from, .. } = handover;
        let to = if copier == from { ExecutorId::OBJECTS } else { copier };
        self.handovers.copying.remove(&(from, id, stage));
        self.note_demand();
        let Some(job) = self.job(id).filter(|job| {
            job.is_active() && job.executors.contains(&copier) && stage.index() < job.plan.stages.len()
        }) else {
            return;
        };
        if let Err(cause) = result {
            self.effects.warnings.push(format!(
                "executor {} cannot {} output of job {id}: {cause}",
                self.executor_name(copier),
                if copier == from { "park" } else { "take over" }
            ));
            return self.executor_mut(copier).takes_output_from = self.now + AFTER_A_FAILURE;
        }
        let held: BTreeSet<_> = job
            .kept_outputs(stage)
            .filter(|(_, at)| at.executor == from)
            .map(|(task, at)| (task, at.attempt))
            .collect();
        let moved = Handover {
            outputs: handover.outputs.iter().copied().filter(|output| held.contains(output)).collect(),
            ..handover
        };
        if moved.outputs.is_empty() {
            return;
        }
        let mut readers = self.executors_of(job);
        readers.extend(self.has_executor(from).then_some(from));
        self.record_first(
            id,
            Record::Moved { stage, tasks: moved.outputs.iter().map(|&(task, _)| task).collect(), to },
        );
        for reader in readers {
            self.introduce_peer(reader, to);
            self.order(reader, Order::Moved(moved.clone(), to));
        }
    }
}
