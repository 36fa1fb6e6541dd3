//! What a job's stages ask of admission.

use gangway_admission::{RulesId, Slots, TaskRequest, TooManyNames};
use gangway_common::plan::{SlotGroup, slots};
use gangway_common::{JobId, StageId};

use crate::{Cluster, Job};

impl Cluster {
    /// A job needs this from its submission, or its retry, until it finishes.
    pub(crate) fn hold_rules(&mut self, id: JobId) -> Result<(), TooManyNames> {
        let wishes = self.jobs[&id].plan.stages.iter().map(|stage| (&*stage.rules, &stage.resources));
        for (stage, rules) in (0..).map(StageId).zip(self.admission.hold_all_rules(wishes)?) {
            self.job_mut(id)[stage].rules = rules;
        }
        Ok(())
    }

    pub(crate) fn release_rules(&mut self, id: JobId) {
        for stage in self.jobs[&id].plan.stage_ids() {
            self.forget_setbacks(id, stage);
            let rules = std::mem::take(&mut self.job_mut(id)[stage].rules);
            self.admission.release_rules(rules);
        }
    }

    pub(crate) fn task_request(&self, job: &Job, id: StageId) -> TaskRequest {
        let stage = &job.plan[id];
        TaskRequest {
            priority: job.plan.priority,
            each: self.admission.resources(&stage.resources),
            rules: job[id].rules,
            time_limit: stage.time_limit,
            pausable: stage.pausable,
            restartable: stage.restartable,
        }
    }

    pub(crate) fn gang_slots(&self, job: &Job, stages: &[StageId]) -> Vec<Slots> {
        let plan = &job.plan;
        // The stages of a group have the same rules, but may name different resources.
        let rules = |group: &SlotGroup| -> RulesId {
            let neediest = group.stages.iter().max_by_key(|&&stage| plan[stage].resources.named.len());
            neediest.map(|&stage| job[stage].rules).unwrap_or_default()
        };
        let convert = |group: SlotGroup| {
            let together = group.per_executor.unwrap_or(1);
            Slots {
                each: self.admission.resources(&group.each) * together,
                count: (group.tasks.len() as u32).div_ceil(together),
                rules: rules(&group),
                apart: group.per_executor.is_some(),
            }
        };
        slots(plan, stages).into_iter().map(convert).collect()
    }
}
