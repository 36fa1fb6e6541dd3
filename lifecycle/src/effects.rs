//! What the core asks its driver to do.

use gangway_common::protocol::Order;
use gangway_common::{ExecutorId, JobId};

use crate::{Cluster, Record, StoredExecutor, StoredLaunch};

#[derive(Default)]
pub struct Effects {
    /// To be committed together and in order.
    pub changes: Vec<Change>,
    /// How many of each executor's reports are applied. It is committed with `changes`, and after that
    /// the executor may drop them.
    pub reports: Vec<(ExecutorId, u64)>,
    /// To be sent in order, and never ahead of earlier ones.
    pub orders: Vec<(ExecutorId, Order)>,
    /// Whether `orders` must wait until `changes` are committed.
    pub commit_first: bool,
    /// Jobs whose status has changed. A job can be listed more than once.
    pub touched: Vec<JobId>,
    /// For the log, such as which executors have gone, and how.
    pub warnings: Vec<String>,
    /// How long each gang, and each blocking stage's first task, had been ready when it was placed.
    pub gang_waits: Vec<std::time::Duration>,
    pub stage_waits: Vec<std::time::Duration>,
}

/// An edit to what a restarted scheduler starts from.
#[derive(Clone, Debug)]
pub enum Change {
    Job(JobId, Record),
    /// The job and all its records are no longer kept.
    JobRemoved(JobId),
    Executor(ExecutorId, StoredExecutor),
    ExecutorRemoved(ExecutorId),
    /// By its executor's name. `None` removes it. Providers must not act before this is committed.
    Launch(String, Option<StoredLaunch>),
}

impl Cluster {
    pub fn take_effects(&mut self) -> Effects {
        std::mem::take(&mut self.effects)
    }

    /// The only way in which the lasting state of a job changes.
    pub(crate) fn record(&mut self, job: JobId, record: Record) {
        self.job_mut(job).apply(&record);
        std::mem::take(&mut self.job_mut(job).newly_skipped)
            .into_iter()
            .for_each(|stage| self.review(job, stage));
        self.effects.changes.push(Change::Job(job, record));
        self.touch(job);
    }

    /// As [`Self::record`], for a change that later orders rely on.
    pub(crate) fn record_first(&mut self, job: JobId, record: Record) {
        self.record(job, record);
        self.effects.commit_first = true;
    }

    pub(crate) fn touch(&mut self, job: JobId) {
        if self.effects.touched.last() != Some(&job) {
            self.effects.touched.push(job);
            self.note_demand();
        }
    }

    /// An executor that is not connected is brought up to date when it reconnects.
    pub(crate) fn order(&mut self, executor: ExecutorId, order: Order) {
        if self.executors.get(&executor).is_some_and(|executor| executor.connected) {
            self.effects.orders.push((executor, order));
        }
    }
}
