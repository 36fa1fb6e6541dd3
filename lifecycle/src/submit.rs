//! Taking in a job.

use std::sync::Arc;

use gangway_admission::{Explanation, NAMES};
use gangway_common::plan::Plan;
use gangway_common::{JobId, StageId};

use crate::queueing::can_fall_back;
use crate::{Cluster, Job, Record};

#[derive(Debug, PartialEq)]
pub enum SubmitError {
    /// The key was used for a job that is not the same.
    KeyTaken(JobId),
    /// The cluster has a fixed size, and these stages could never run on it.
    CannotFit {
        stages: Vec<String>,
        gang: bool,
        can_fall_back: bool,
        explanation: Explanation,
    },
    TooManyNames,
}

impl SubmitError {
    pub const TOO_MANY_NAMES: &str =
        "the jobs that have not finished may ask for at most 12 different named resources";
}

const _: () = assert!(NAMES == 12, "the message above gives the number");

impl Cluster {
    /// Queues a job. Repeating a submission with the same non-empty `key` gives the same job.
    pub fn submit(&mut self, plan: Plan, key: String) -> Result<JobId, SubmitError> {
        if let Some(&id) = self.by_key.get(&key) {
            return if is_same_job(&self.jobs[&id].plan, plan) {
                Ok(id)
            } else {
                Err(SubmitError::KeyTaken(id))
            };
        }
        let (id, plan) = (JobId(self.last_job.0 + 1), Arc::new(plan));
        self.jobs.insert(id, Box::new(Job::new(id, plan.clone(), key.clone(), self.now)));
        let mut checked = self.hold_rules(id).map_err(|_| SubmitError::TooManyNames);
        if self.settings.fixed_size {
            checked = checked.and_then(|()| self.check_fit(&self.jobs[&id]));
        }
        if let Err(error) = checked {
            self.release_rules(id);
            self.jobs.remove(&id);
            return Err(error);
        }
        self.index_job(id, &key);
        self.record_first(id, Record::Submitted { plan, key, at: self.now });
        self.review_job(id);
        Ok(id)
    }

    pub(crate) fn index_job(&mut self, id: JobId, key: &str) {
        self.last_job = self.last_job.max(id);
        if !key.is_empty() {
            self.by_key.insert(key.to_owned(), id);
        }
    }

    fn check_fit(&self, job: &Job) -> Result<(), SubmitError> {
        let mut leaders = job.plan.stage_ids().filter(|&stage| job.leader(stage) == stage);
        leaders.try_for_each(|leader| self.check_region_fits(job, leader))
    }

    pub(crate) fn check_region_fits(&self, job: &Job, leader: StageId) -> Result<(), SubmitError> {
        let (plan, region) = (&job.plan, job.region(leader));
        let check = |stages: &[_], gang: bool| {
            let slots = if gang {
                self.gang_slots(job, stages)
            } else {
                vec![self.task_request(job, stages[0]).one_slot()]
            };
            self.admission.why_impossible(&slots).map_or(Ok(()), |explanation| {
                Err(SubmitError::CannotFit {
                    stages: stages.iter().map(|&stage| plan[stage].name.clone()).collect(),
                    gang,
                    can_fall_back: gang && can_fall_back(plan, stages),
                    explanation,
                })
            })
        };
        region.iter().try_for_each(|&stage| check(&[stage], plan[stage].gang))?;
        if job[leader].is_gang() && plan.fallback_after.is_none() { check(&region, true) } else { Ok(()) }
    }
}

/// A retry can have changed the stored plan's limits, and its items its counts, so those are not compared.
fn is_same_job(stored: &Plan, mut new: Plan) -> bool {
    for ((id, known), stage) in stored.stage_ids().zip(&stored.stages).zip(&mut new.stages) {
        (stage.resources.memory, stage.time_limit) = (known.resources.memory, known.time_limit);
        if stored.has_open_count(id) {
            stage.tasks = known.tasks;
        }
    }
    *stored == new
}
