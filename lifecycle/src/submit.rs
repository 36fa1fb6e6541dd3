//! Taking in a job.

use std::sync::Arc;

use gangway_admission::{Shortfall, Slots};
use gangway_common::JobId;
use gangway_common::plan::{Plan, regions};

use crate::queueing::{can_fall_back, gang_slots};
use crate::{Cluster, Job, Record};

#[derive(Debug, PartialEq)]
pub enum SubmitError {
    /// The key was used for a job that is not the same.
    KeyTaken(JobId),
    /// The cluster has a fixed size, and these stages could never run on it.
    CannotFit { stages: Vec<String>, gang: bool, can_fall_back: bool, shortfall: Shortfall },
}

impl Cluster {
    /// Queues a job. Repeating a submission with the same non-empty `key` gives the same job.
    pub fn submit(&mut self, plan: Plan, key: String) -> Result<JobId, SubmitError> {
        if let Some(&id) = self.by_key.get(&key) {
            // A retry can have raised the limits in the stored plan, so those are not compared.
            let (stored, new) = (&self.jobs[&id].plan, &plan);
            let commands = |plan: &Plan| -> Vec<_> {
                plan.stages.iter().map(|stage| (stage.run.clone(), stage.tasks, stage.env.clone())).collect()
            };
            let same = stored.name == new.name && commands(stored) == commands(new);
            return if same { Ok(id) } else { Err(SubmitError::KeyTaken(id)) };
        }
        if self.settings.fixed_size {
            self.check_fit(&plan)?;
        }
        let id = JobId(self.last_job.0 + 1);
        let plan = Arc::new(plan);
        self.insert_job(Job::new(id, plan.clone(), key.clone(), self.now));
        self.record_first(id, Record::Submitted { plan, key, at: self.now });
        self.review_job(id);
        Ok(id)
    }

    pub(crate) fn insert_job(&mut self, job: Job) {
        self.last_job = self.last_job.max(job.id);
        if !job.key.is_empty() {
            self.by_key.insert(job.key.clone(), job.id);
        }
        self.jobs.insert(job.id, Box::new(job));
    }

    fn check_fit(&self, plan: &Plan) -> Result<(), SubmitError> {
        let check = |stages: &[_], gang: bool| {
            let slots = if gang {
                gang_slots(plan, stages)
            } else {
                vec![Slots { each: plan[stages[0]].resources, count: 1 }]
            };
            self.admission.shortfall(&slots).map_or(Ok(()), |shortfall| {
                Err(SubmitError::CannotFit {
                    stages: stages.iter().map(|&stage| plan[stage].name.clone()).collect(),
                    gang,
                    can_fall_back: gang && can_fall_back(plan, stages),
                    shortfall,
                })
            })
        };
        for region in regions(plan) {
            region.stages.iter().try_for_each(|&stage| check(&[stage], plan[stage].gang))?;
            if region.gang && plan.fallback_after.is_none() {
                check(&region.stages, true)?;
            }
        }
        Ok(())
    }
}
