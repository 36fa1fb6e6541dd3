//! Has an executor resolve a stage's `input` once the stage is ready.

use std::sync::Arc;

use gangway_common::protocol::{InputFile, Order};
use gangway_common::{ExecutorId, JobId, StageId};

use crate::record::{Ending, Record};
use crate::{Cluster, Executor};

impl Cluster {
    /// Asks for those that are not.
    pub(crate) fn inputs_are_resolved(&mut self, id: JobId, region: &[StageId]) -> bool {
        let job = &self.jobs[&id];
        let missing =
            region.iter().filter(|&&stage| !job.plan[stage].input.is_empty() && job[stage].files.is_none());
        let unasked = missing.clone().filter(|&&stage| job[stage].resolving.is_none());
        self.unresolved.extend(unasked.map(|&stage| (id, stage)));
        missing.count() == 0
    }

    pub(crate) fn resolve_inputs(&mut self) {
        while let Some(&(job, stage)) = self.unresolved.first() {
            // The one heard from last is the least likely to have died unnoticed.
            let available = self.executors.iter().filter(|(_, executor)| executor.is_available());
            let Some((&executor, _)) = available.max_by_key(|&(&id, executor)| (executor.last_heard, id))
            else {
                return;
            };
            self.unresolved.pop_first();
            if self.jobs.get(&job).is_some_and(|job| job.is_active()) {
                self.job_mut(job)[stage].resolving = Some(executor);
                self.executor_mut(executor).resolving.insert((job, stage));
                self.introduce_job(executor, job);
                self.order(executor, Order::ResolveInput { job, stage });
            }
        }
    }

    pub(crate) fn input_resolved(
        &mut self,
        executor: ExecutorId,
        id: JobId,
        stage: StageId,
        files: Result<Arc<[InputFile]>, String>,
    ) {
        if !self.executor_mut(executor).resolving.remove(&(id, stage))
            || !self.stop_resolving(executor, id, stage)
        {
            return;
        }
        match files {
            Ok(files) => self.record_first(id, Record::InputResolved { stage, files }),
            Err(cause) => {
                let Executor { stored, .. } = &self.executors[&executor];
                let (stage, executor) = (&self.jobs[&id].plan[stage].name, &stored.registration.name);
                self.stop_job(
                    id,
                    Ending::Failed(format!("stage `{stage}`, on executor {executor}: {cause}")),
                );
            }
        }
    }

    /// Asks again, of any executor, for what this one will not answer.
    pub(crate) fn forget_resolutions(&mut self, executor: ExecutorId) {
        for (job, stage) in std::mem::take(&mut self.executor_mut(executor).resolving) {
            self.stop_resolving(executor, job, stage);
        }
    }

    /// Returns whether the job still wanted the answer.
    fn stop_resolving(&mut self, executor: ExecutorId, id: JobId, stage: StageId) -> bool {
        let Some(job) = self.jobs.get_mut(&id) else { return false };
        let wanted = job[stage].resolving.take_if(|asked| *asked == executor).is_some() && job.is_active();
        self.review(id, stage);
        wanted
    }
}
