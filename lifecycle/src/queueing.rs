//! Keeps admission's queues in step with what is ready to run.

use std::time::Duration;

use gangway_admission::{GangRequest, WorkId};
use gangway_common::plan::Plan;
use gangway_common::{JobId, StageId};

use crate::{Cluster, Job};

/// Work is named after its stage, or after the first stage of its gang.
pub(crate) fn work(job: JobId, stage: StageId) -> WorkId {
    WorkId { job, part: stage.0 }
}

/// A gang has a time limit only if all its stages do.
pub(crate) fn gang_time_limit(plan: &Plan, stages: &[StageId]) -> Option<Duration> {
    stages.iter().try_fold(Duration::ZERO, |longest, &stage| Some(longest.max(plan[stage].time_limit?)))
}

/// A lone `gang` stage is a gang in either mode, so it has nothing to fall back to.
pub(crate) fn can_fall_back(plan: &Plan, stages: &[StageId]) -> bool {
    stages.len() > 1 || !plan[stages[0]].gang
}

impl Cluster {
    pub(crate) fn review_job(&mut self, id: JobId) {
        self.dirty.extend(self.jobs[&id].plan.stage_ids().map(|stage| (id, stage)));
    }

    /// Has the region of `stage` looked at again before the next offers.
    pub(crate) fn review(&mut self, job: JobId, stage: StageId) {
        self.dirty.insert((job, self.jobs[&job].leader(stage)));
    }

    pub(crate) fn review_downstream(&mut self, id: JobId, stage: StageId) {
        let job = &self.jobs[&id];
        self.dirty.extend(job[stage].links.downstream.iter().map(|&later| (id, job.leader(later))));
    }

    /// The stage's waiting tasks, but for those that a silent executor may be running.
    pub(crate) fn startable<'a>(&self, job: &'a Job, stage: StageId) -> impl Iterator<Item = u32> + use<'a> {
        job[stage].waiting_from(self.recovery.doubted_below(job.id, stage))
    }

    /// Queues a region if it is ready and withdraws it if not. Repeating this changes nothing.
    pub(crate) fn review_region(&mut self, id: JobId, leader: StageId) {
        let Some(job) = self.jobs.get(&id).filter(|job| job.finished_at.is_none()) else { return };
        if job.leader(leader) != leader {
            return;
        }
        let region = job.region(leader);
        let wants_to_start = job.is_active()
            && !job[leader].blocked
            && self.startable(job, leader).next().is_some()
            && (!job[leader].is_gang() || region.iter().all(|&stage| job[stage].running.is_empty()));
        let ready = wants_to_start && {
            self.remake_lost_inputs(id, &region);
            let job = &self.jobs[&id];
            job.is_active()
                && region.iter().all(|&stage| job.has_prerequisites(stage))
                && self.has_answers(id, &region)
        };
        if ready {
            self.steer(id, leader);
        }
        let was_queued = std::mem::replace(&mut self.job_mut(id)[leader].queued, ready);
        let job = &self.jobs[&id];
        match (ready, job[leader].is_gang()) {
            (true, false) => {
                let doubted = job[leader].count_waiting_below(self.recovery.doubted_below(id, leader));
                let allowed = job.plan[leader]
                    .max_parallel
                    .map_or(u32::MAX, |most| most.saturating_sub(job[leader].running() + doubted));
                let mut request = self.task_request(job, leader);
                request.rules = self.blame.rules(id, leader, request.rules);
                let waiting = (job[leader].waiting_count - doubted).min(allowed);
                self.admission.queue_tasks(work(id, leader), request, waiting)
            }
            (true, true) if !was_queued => {
                self.admission.queue_gang(work(id, leader), self.gang_request(job, &region))
            }
            (true, true) => {}
            (false, _) => {
                if was_queued {
                    self.admission.withdraw(work(id, leader));
                }
                if job[leader].is_settled() && job.is_active() && self.has_answers(id, &region) {
                    self.region_settled(id, &region);
                }
                self.finish_if_done(id);
            }
        }
    }

    fn region_settled(&mut self, id: JobId, region: &[StageId]) {
        for &stage in region {
            let job = &self.jobs[&id];
            let later = job[stage].links.downstream.iter().filter(|&&later| !job[later].is_settled());
            self.dirty.extend(later.map(|&later| (id, job.leader(later))));
            self.release_inputs_of(id, stage);
        }
    }

    fn gang_request(&self, job: &Job, region: &[StageId]) -> GangRequest {
        let plan = &job.plan;
        let mut slots = self.gang_slots(job, region);
        slots.iter_mut().for_each(|slots| slots.rules = self.blame.rules(job.id, region[0], slots.rules));
        let queued_at = job.region_ready_at(region);
        // A gang that runs again keeps its place, but the time that it ran is not time waited.
        let waits_since = queued_at.max(job[region[0]].task(0).ended);
        let hopeless = self.settings.fixed_size && !self.admission.could_fit(&slots);
        let fall_back_at = plan.fallback_after.filter(|_| can_fall_back(plan, region));
        GangRequest {
            slots,
            priority: plan.priority,
            queued_at,
            time_limit: gang_time_limit(plan, region),
            fall_back_at: fall_back_at.map(|after| if hopeless { self.now } else { waits_since + after }),
        }
    }
}
