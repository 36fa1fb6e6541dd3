//! Rebuilds a cluster from what an earlier scheduler journaled.

use gangway_common::{ExecutorId, JobId};

use crate::{Cluster, Job, Record, StoredExecutor};

impl Cluster {
    pub fn restore_executor(&mut self, id: ExecutorId, stored: StoredExecutor, reports: u64) {
        self.insert_executor(id, stored, reports);
        self.awaited.insert(id);
    }

    /// Each job's records must come in their order.
    pub fn restore_record(&mut self, id: JobId, record: Record) {
        match record {
            Record::Submitted { plan, key, at } => {
                self.index_job(id, &key);
                self.jobs.insert(id, Box::new(Job::new(id, plan, key, at)));
            }
            record => _ = self.jobs.entry(id).and_modify(|job| job.apply(&record)),
        }
    }

    /// Ends the restoration. Nothing starts until every executor has reconnected or timed out, since
    /// only they know which tasks are running.
    pub fn resume(&mut self, last_job: JobId) {
        self.last_job = self.last_job.max(last_job);
        self.last_restored_job = self.last_job;
        self.finished = self.jobs.values().filter_map(|job| Some((job.finished_at?, job.id))).collect();
        let unfinished = self.jobs.values().filter(|job| job.finished_at.is_none());
        for id in unfinished.map(|job| job.id).collect::<Vec<_>>() {
            self.hold_rules(id).expect("these jobs were all unfinished at once before");
            for (task, launch) in self.jobs[&id].launched.clone() {
                self.adopt_task(id, task, launch);
                if !self.jobs[&id].is_active() {
                    self.stop_attempt(launch.attempt);
                }
            }
            for attempt in self.jobs[&id].gangs.keys().copied().collect::<Vec<_>>() {
                self.adopt_gang(id, attempt);
            }
            self.review_job(id);
        }
    }
}
