//! What a job's stages ask of admission.

use gangway_admission::{RulesId, Slots, TaskRequest, TooManyNames};
use gangway_common::plan::{Plan, SlotGroup, slots};
use gangway_common::{JobId, StageId};

use crate::{Cluster, Job};

impl Cluster {
    /// A job needs this from its submission, or its retry, until it finishes.
    pub(crate) fn hold_rules(&mut self, id: JobId) -> Result<(), TooManyNames> {
        let plan = self.jobs[&id].plan.clone();
        for stage in plan.stage_ids() {
            let rules = self.admission.hold_rules(&plan[stage].rules, &plan[stage].resources);
            let rules = rules.inspect_err(|_| self.release_rules(id))?;
            self.job_mut(id)[stage].rules = rules;
        }
        Ok(())
    }

    pub(crate) fn release_rules(&mut self, id: JobId) {
        for stage in self.jobs[&id].plan.stage_ids() {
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

    /// `plan` is the job's own, or that with other counts of tasks.
    pub(crate) fn gang_slots(&self, job: &Job, plan: &Plan, stages: &[StageId]) -> Vec<Slots> {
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
