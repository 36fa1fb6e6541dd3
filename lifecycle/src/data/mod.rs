//! Moves materialized output off executors that are to go, so that nothing has to be made again.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gangway_admission::Admission;
use gangway_common::protocol::{Handover, Order};
use gangway_common::{AttemptId, ExecutorId, JobId, StageId, Time};

use crate::agenda::{Agenda, Consequence};
use crate::attempts::Attempts;
use crate::briefings::Briefings;
use crate::fleet::{Executor, Fleet};
use crate::jobs::{Job, Jobs};
use crate::record::Record;
use crate::timers::Timer;

/// How often an executor that is to go is looked at, while it runs tasks or holds output.
const CHECKS: Duration = Duration::from_millis(100);
/// How long an executor that could not take some output is not asked again.
const AFTER_A_FAILURE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Handovers {
    givers: BTreeSet<ExecutorId>,
    /// By giver, job and stage: the executor that is copying.
    copying: BTreeMap<(ExecutorId, JobId, StageId), ExecutorId>,
    /// For executors whose copying has failed: when they may be asked again.
    resting_until: BTreeMap<ExecutorId, Time>,
}

impl Handovers {
    pub fn is_receiving(&self, id: ExecutorId) -> bool {
        self.copying.values().any(|&to| to == id)
    }

    pub fn is_possible(&self, from: ExecutorId, fleet: &Fleet, now: Time) -> bool {
        fleet.executor(from).is_connected()
            && (self.can_park(from, fleet, now) || self.receivers(from, fleet, now).next().is_some())
    }

    pub fn begin(&mut self, from: ExecutorId, agenda: &mut Agenda) {
        self.givers.insert(from);
        let now = agenda.now();
        agenda.timers().set(Timer::Handovers, now);
    }

    /// Has all output copied that givers hold, and looks again soon at those that are not done.
    pub fn go_on(
        &mut self,
        jobs: &mut Jobs,
        fleet: &mut Fleet,
        attempts: &Attempts,
        briefings: &mut Briefings,
        admission: &Admission,
        agenda: &mut Agenda,
    ) {
        let now = agenda.now();
        for from in std::mem::take(&mut self.givers) {
            if !fleet.get(from).is_some_and(|executor| executor.is_connected() && executor.is_going()) {
                continue;
            }
            let held = active_jobs_on(from, jobs, briefings)
                .flat_map(|job| stages_held(job, from).map(|stage| (job.id(), stage)));
            for (id, stage) in held.collect::<Vec<_>>() {
                if self.copying.contains_key(&(from, id, stage)) {
                    continue;
                } else if jobs[id].is_read(stage) {
                    jobs.mark_gone(id, stage, |at| at.executor == from, agenda);
                    agenda.order(from, Order::Release { job: id, stage });
                } else if let Some(to) = self.best_receiver(from, &jobs[id], stage, fleet, admission, now) {
                    self.copying.insert((from, id, stage), to);
                    order_copy((from, to), &jobs[id], stage, fleet, briefings, agenda);
                }
            }
            let holds = holds_needed_output(from, jobs, briefings);
            if holds && fleet.executor(from).is_retiring() && !self.is_possible(from, fleet, now) {
                fleet.set_retiring(from, false, agenda);
            } else if holds || attempts.any_on(from) {
                self.givers.insert(from);
            }
        }
        if !self.givers.is_empty() {
            agenda.timers().set(Timer::Handovers, now + CHECKS);
        }
    }

    /// Takes a copier's report. Returns what has moved, and where to, for its readers to be told.
    pub fn finish(
        &mut self,
        copier: ExecutorId,
        (handover, result): (Handover, Result<(), String>),
        jobs: &mut Jobs,
        fleet: &Fleet,
        briefings: &Briefings,
        agenda: &mut Agenda,
    ) -> Option<(Handover, ExecutorId)> {
        let Handover { job: id, stage, from, .. } = handover;
        self.copying.remove(&(from, id, stage));
        agenda.announce(Consequence::Demand);
        let job = jobs
            .active(id)
            .filter(|job| briefings.is_host(copier, id) && stage.index() < job.plan().stages.len())?;
        let (to, verb) = if copier == from { (ExecutorId::OBJECTS, "park") } else { (copier, "take over") };
        if let Err(cause) = result {
            agenda.warn(format!("executor {} cannot {verb} output of job {id}: {cause}", fleet.name(copier)));
            self.resting_until.insert(copier, agenda.now() + AFTER_A_FAILURE);
            return None;
        }
        let held: BTreeSet<_> = outputs_held(job, stage, from).collect();
        let outputs = handover.outputs.iter().copied().filter(|output| held.contains(output)).collect();
        let moved = Handover { outputs, ..handover };
        if moved.outputs.is_empty() {
            return None;
        }
        let tasks = moved.outputs.iter().map(|&(task, _)| task).collect();
        jobs.record(id, Record::Moved { stage, tasks, to }, agenda);
        Some((moved, to))
    }

    /// What it was giving or taking will not be reported.
    pub fn note_disconnection(&mut self, executor: ExecutorId) {
        self.copying.retain(|&(from, ..), &mut to| from != executor && to != executor);
    }

    pub fn forget_executor(&mut self, executor: ExecutorId) {
        self.resting_until.remove(&executor);
    }

    pub fn forget_job(&mut self, id: JobId) {
        self.copying.retain(|&(_, job, _), _| job != id);
    }

    fn best_receiver(
        &self,
        from: ExecutorId,
        job: &Job,
        stage: StageId,
        fleet: &Fleet,
        admission: &Admission,
        now: Time,
    ) -> Option<ExecutorId> {
        let mut loads = BTreeMap::new();
        self.copying.values().for_each(|&to| *loads.entry(to).or_insert(0) += 1);
        // Where the stage could have run, and then where it is least likely to have to move again.
        let merit = |&(to, executor): &(ExecutorId, &Executor)| {
            let idle_since = executor.idle_since().filter(|_| executor.registration().pooled);
            let is_eligible = admission.is_eligible(to, job.rules(stage));
            (is_eligible, idle_since.unwrap_or(Time::NEVER), Reverse(loads.get(&to)), to)
        };
        let peer = self.receivers(from, fleet, now).max_by_key(merit).map(|(to, _)| to);
        peer.or(self.can_park(from, fleet, now).then_some(ExecutorId::OBJECTS))
    }

    fn receivers<'a>(
        &self,
        from: ExecutorId,
        fleet: &'a Fleet,
        now: Time,
    ) -> impl Iterator<Item = (ExecutorId, &'a Executor)> {
        fleet.available().filter(move |&(id, _)| id != from && self.may_copy(id, now))
    }

    fn can_park(&self, from: ExecutorId, fleet: &Fleet, now: Time) -> bool {
        fleet.address(ExecutorId::OBJECTS).is_some() && self.may_copy(from, now)
    }

    fn may_copy(&self, id: ExecutorId, now: Time) -> bool {
        self.resting_until.get(&id).is_none_or(|&until| until <= now)
    }
}

/// Whether some job would have to make something again if the executor went now.
pub(crate) fn holds_needed_output(executor: ExecutorId, jobs: &Jobs, briefings: &Briefings) -> bool {
    active_jobs_on(executor, jobs, briefings).any(|job| {
        // A member that has ended has its file, but that counts only once its whole gang has.
        let mut in_gangs = job.gangs().values().flat_map(|gang| &gang.layout.stages);
        in_gangs.any(|(stage, executors)| job.materializes(*stage) && executors.contains(&executor))
            || stages_held(job, executor).any(|stage| !job.is_read(stage))
    })
}

/// A peer fetches the output from the giver. To the object store, the giver sends it itself.
fn order_copy(
    (from, to): (ExecutorId, ExecutorId),
    job: &Job,
    stage: StageId,
    fleet: &Fleet,
    briefings: &mut Briefings,
    agenda: &mut Agenda,
) {
    let handover = Handover { job: job.id(), stage, from, outputs: outputs_held(job, stage, from).collect() };
    let (copier, peer, order) = match to {
        ExecutorId::OBJECTS => (from, to, Order::Park(handover)),
        _ => (to, from, Order::Copy(handover)),
    };
    briefings.send_job(copier, job, agenda);
    briefings.send_peer(copier, peer, fleet, agenda);
    agenda.order(copier, order);
}

fn active_jobs_on<'a>(
    executor: ExecutorId,
    jobs: &'a Jobs,
    briefings: &Briefings,
) -> impl Iterator<Item = &'a Job> {
    briefings.hosted(executor).filter_map(|job| jobs.active(job))
}

fn stages_held(job: &Job, executor: ExecutorId) -> impl Iterator<Item = StageId> {
    let stages = job.plan().stage_ids().filter(|&stage| job.materializes(stage));
    stages.filter(move |&stage| outputs_held(job, stage, executor).next().is_some())
}

fn outputs_held(job: &Job, stage: StageId, executor: ExecutorId) -> impl Iterator<Item = (u32, AttemptId)> {
    job[stage]
        .kept_outputs()
        .filter(move |(_, at)| at.executor == executor)
        .map(|(task, at)| (task, at.attempt))
}
