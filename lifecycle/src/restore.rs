//! Rebuilds a cluster from what an earlier scheduler journaled.
//!
//! The cluster's time moves up to the latest that is found, in case the clock has been set back since.

use gangway_common::{ExecutorId, JobId, Time};

use crate::{Cluster, Job, Record, StoredExecutor};

impl Cluster {
    /// After the records, so that its timeout runs from the latest time.
    pub fn restore_executor(&mut self, id: ExecutorId, stored: StoredExecutor, reports: u64) {
        if stored.departure.is_some() {
            return self.departed.insert(id, stored);
        }
        self.insert_executor(id, stored, reports);
        self.recovery.await_executor(id, self.now);
    }

    /// Each job's records must come in their order.
    pub fn restore_record(&mut self, id: JobId, record: Record) {
        self.set_time(record.time().unwrap_or(Time::ZERO));
        match record {
            Record::Submitted { plan, key, at } => {
                self.index_job(id, &key);
                self.jobs.insert(id, Box::new(Job::new(id, plan, key, at)));
            }
            record => _ = self.jobs.entry(id).and_modify(|job| job.apply(&record)),
        }
    }

    /// Ends the restoration. Tasks that an executor may be running wait until it has reconnected or timed out.
    pub fn resume(&mut self, last_job: JobId) {
        self.last_job = self.last_job.max(last_job);
        self.last_restored_job = self.last_job;
        self.finished = self.jobs.values().filter_map(|job| Some((job.finished_at?, job.id))).collect();
        // Journals of format 2 and before do not say what an executor was given.
        let unaccounted: Vec<_> =
            self.recovery.awaited().filter(|id| self.executors[id].stored.timeout.is_none()).collect();
        let unfinished = self.jobs.values().filter(|job| job.finished_at.is_none());
        for id in unfinished.map(|job| job.id).collect::<Vec<_>>() {
            self.hold_rules(id).expect("these jobs were all unfinished at once before");
            self.doubt_tasks(id, &unaccounted);
            self.recall_failures(id, self.jobs[&id].plan.stage_ids());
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

    /// The launches of gangs, and of tasks that may not run again, are journaled one by one.
    fn doubt_tasks(&mut self, id: JobId, unaccounted: &[ExecutorId]) {
        let job = &self.jobs[&id];
        for stage in job.plan.stage_ids().filter(|&stage| job.plan[stage].rerun && !job[stage].is_gang()) {
            let entrusted = &job[stage].entrusted;
            entrusted
                .executors
                .iter()
                .for_each(|&executor| self.recovery.doubt(executor, (id, stage), entrusted.below));
            unaccounted.iter().for_each(|&executor| self.recovery.doubt(executor, (id, stage), u32::MAX));
        }
    }
}
