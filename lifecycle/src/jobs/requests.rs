//! What a job's stages ask of admission.

use std::time::Duration;

use gangway_admission::{Admission, RulesId, Slots, TaskRequest};
use gangway_common::StageId;
use gangway_common::plan::{Plan, SlotGroup, slots};

use super::job::Job;

pub(crate) fn task_request(job: &Job, id: StageId, admission: &Admission) -> TaskRequest {
    let stage = &job.plan()[id];
    TaskRequest {
        priority: job.plan().priority,
        each: admission.resources(&stage.resources),
        rules: job.rules(id),
        time_limit: stage.time_limit,
        pausable: stage.pausable,
        restartable: stage.restartable,
    }
}

pub(crate) fn gang_slots(job: &Job, stages: &[StageId], admission: &Admission) -> Vec<Slots> {
    let plan = job.plan();
    // The stages of a group have the same rules, but may name different resources.
    let rules = |group: &SlotGroup| -> RulesId {
        let neediest = group.stages.iter().max_by_key(|&&stage| plan[stage].resources.named.len());
        neediest.map(|&stage| job.rules(stage)).unwrap_or_default()
    };
    let convert = |group: SlotGroup| {
        let together = group.per_executor.unwrap_or(1);
        Slots {
            each: admission.resources(&group.each) * together,
            count: (group.tasks.len() as u32).div_ceil(together),
            rules: rules(&group),
            apart: group.per_executor.is_some(),
        }
    };
    slots(plan, stages).into_iter().map(convert).collect()
}

/// The least with which a region gets anywhere.
pub(crate) fn slots_to_start(job: &Job, leader: StageId, admission: &Admission) -> Vec<Slots> {
    if job.is_gang(leader) && !job[leader].is_settled() {
        return gang_slots(job, &job.region(leader), admission);
    }
    vec![task_request(job, leader, admission).one_slot()]
}

/// A gang has a time limit only if all its stages do.
pub(crate) fn gang_time_limit(plan: &Plan, stages: &[StageId]) -> Option<Duration> {
    stages.iter().try_fold(Duration::ZERO, |longest, &stage| Some(longest.max(plan[stage].time_limit?)))
}

/// A lone `gang` stage is a gang in either mode, so it has nothing to fall back to.
pub(crate) fn can_fall_back(plan: &Plan, stages: &[StageId]) -> bool {
    stages.len() > 1 || !plan[stages[0]].gang
}
