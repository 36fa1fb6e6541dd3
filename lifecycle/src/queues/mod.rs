//! Keeps admission's queues in step with what is ready to run.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use gangway_admission::{Admission, GangRequest};
use gangway_common::{JobId, StageId};

use crate::agenda::Agenda;
use crate::blame::Blame;
use crate::fleet::{Fleet, Recovery};
use crate::jobs::requests::{can_fall_back, gang_slots, gang_time_limit, task_request};
use crate::jobs::{Job, Jobs};
use crate::questions::Questions;
use crate::region::RegionId;

#[derive(Default)]
pub(crate) struct Queues {
    /// The regions that admission has as waiting.
    queued: BTreeSet<RegionId>,
}

impl Queues {
    /// Queues a region that is ready, or brings its request up to date. Repeating this changes nothing.
    pub fn offer(
        &mut self,
        job: &Job,
        leader: StageId,
        fleet: &Fleet,
        blame: &mut Blame,
        admission: &mut Admission,
        agenda: &mut Agenda,
    ) {
        let region = job.region_id(leader);
        if let Some(shunned) = blame.reconsider(job, leader, fleet, admission, agenda) {
            self.withdraw(region, admission);
            blame.shun(job, leader, shunned, admission);
        }
        let is_new = self.queued.insert(region);
        if !job.is_gang(leader) {
            let mut request = task_request(job, leader, admission);
            request.rules = blame.rules(region, request.rules);
            admission.queue_tasks(region.into(), request, tasks_to_start(job, leader, fleet.recovery()));
        } else if is_new {
            admission.queue_gang(region.into(), gang_request(job, leader, blame, admission, agenda));
        }
    }

    pub fn withdraw(&mut self, region: RegionId, admission: &mut Admission) {
        if self.queued.remove(&region) {
            admission.withdraw(region.into());
        }
    }

    /// For a gang that admission has taken out of its queue, to start it or to have it fall back.
    pub fn note_taken(&mut self, region: RegionId) {
        self.queued.remove(&region);
    }

    pub fn forget_job(&mut self, job: JobId, admission: &mut Admission) {
        self.queued
            .extract_if(RegionId::all_of(job), |_| true)
            .for_each(|region| admission.withdraw(region.into()));
    }
}

/// Whether the region lacks nothing but a place to run. It sets going what it does lack: lost input is made
/// again, and its questions are asked.
pub(crate) fn get_ready(
    region: RegionId,
    jobs: &mut Jobs,
    questions: &mut Questions,
    recovery: &Recovery,
    agenda: &mut Agenda,
) -> bool {
    let (job, leader) = (&jobs[region.job], region.leader);
    let stages = job.region(leader);
    let is_still_running =
        job.is_gang(leader) && stages.iter().any(|&stage| !job[stage].running().is_empty());
    let has_waiting_tasks = !job[leader].is_blocked() && recovery.startable(job, leader).next().is_some();
    if !job.is_active() || !has_waiting_tasks || is_still_running {
        return false;
    }
    jobs.remake_lost_inputs(region, agenda);
    let job = &jobs[region.job];
    job.is_active()
        && stages.iter().all(|&stage| job.has_prerequisites(stage))
        && !questions.raise(job, leader)
}

/// Tasks that are in doubt after a restart count as running.
fn tasks_to_start(job: &Job, stage: StageId, recovery: &Recovery) -> u32 {
    let doubted = job[stage].count_waiting_below(recovery.doubted_below(job.id(), stage));
    let running = job[stage].running().len() as u32 + doubted;
    let allowed = job.plan()[stage].max_parallel.map_or(u32::MAX, |most| most.saturating_sub(running));
    (job[stage].waiting() - doubted).min(allowed)
}

fn gang_request(
    job: &Job,
    leader: StageId,
    blame: &Blame,
    admission: &Admission,
    agenda: &Agenda,
) -> GangRequest {
    let (plan, stages) = (job.plan(), job.region(leader));
    let mut slots = gang_slots(job, &stages, admission);
    slots.iter_mut().for_each(|slots| slots.rules = blame.rules(job.region_id(leader), slots.rules));
    let queued_at = job.region_ready_at(&stages);
    // A gang that runs again keeps its place, but the time that it ran is not time waited.
    let waits_since = queued_at.max(job[leader].task(0).ended);
    let hopeless = agenda.settings().fixed_size && !admission.could_fit(&slots);
    let patience = plan.fallback_after.filter(|_| can_fall_back(plan, &stages));
    GangRequest {
        slots,
        priority: plan.priority,
        queued_at,
        time_limit: gang_time_limit(plan, &stages),
        fall_back_at: patience.map(|after| if hopeless { agenda.now() } else { waits_since + after }),
    }
}
