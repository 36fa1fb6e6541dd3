//! Everything that must hold after `revive_offers`, for tests and simulations to check.

use crate::attempt::Kind;
use crate::{Cluster, JobState, TaskState};

impl Cluster {
    /// Panics if the state is not consistent. It visits everything, so it is slow.
    pub fn assert_invariants(&self) {
        self.admission.assert_invariants();
        for (&id, executor) in &self.executors {
            assert!(executor.attempts.iter().all(|attempt| self.attempts.contains_key(attempt)));
            let idle = self.admission.usage(id).used == Default::default();
            assert!(idle || !executor.attempts.is_empty(), "{id} has a grant with no attempt");
        }
        for (id, attempt) in &self.attempts {
            let job = &self.jobs[&attempt.job];
            assert!(job.finished_at.is_none() && job.attempts.contains(id), "attempt {id} outlived its job");
            assert!(job.is_active() || attempt.stopping, "attempt {id} goes on in a job that is stopping");
            if let Kind::Task(running) = &attempt.kind {
                assert_eq!(job[running.task.stage].running.get(&running.task.index), Some(id));
            }
        }
        for job in self.jobs.values() {
            for stage in job.plan.stage_ids() {
                let progress = &job[stage];
                let succeeded = progress.tasks().filter(|(_, task)| task.state == TaskState::Succeeded);
                assert_eq!(succeeded.count(), progress.succeeded as usize);
                assert_eq!(
                    progress.waiting.iter().map(|range| range.len()).sum::<usize>(),
                    progress.waiting_count as usize
                );
                let whole = [0, job.plan[stage].tasks];
                assert!(!progress.is_gang() || whole.contains(&progress.running()), "part of a gang runs");
                assert!(
                    !progress.is_gang() || whole.contains(&progress.succeeded),
                    "part of a gang succeeded"
                );
                let all_succeeded = progress.succeeded == job.plan[stage].tasks;
                assert!(job.state() != JobState::Succeeded || all_succeeded);
            }
        }
    }
}
