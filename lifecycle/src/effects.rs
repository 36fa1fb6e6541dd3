//! What the core asks its driver to do.

use std::time::Duration;

use gangway_common::placement::{Taint, Traits};
use gangway_common::protocol::{Order, Registration};
use gangway_common::{Amounts, ExecutorId, JobId, Time};

use crate::record::Record;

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
    pub gang_waits: Vec<Duration>,
    pub stage_waits: Vec<Duration>,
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

impl Change {
    pub fn job(&self) -> Option<JobId> {
        match *self {
            Change::Job(job, _) | Change::JobRemoved(job) => Some(job),
            Change::Executor(..) | Change::ExecutorRemoved(_) | Change::Launch(..) => None,
        }
    }

    /// Whether later orders rely on it, and so must wait for its commit.
    pub(crate) fn holds_orders(&self) -> bool {
        match self {
            Change::Job(_, record) => record.holds_orders(),
            Change::Executor(..) | Change::ExecutorRemoved(_) => true,
            Change::JobRemoved(_) | Change::Launch(..) => false,
        }
    }
}

/// What is journaled about an executor.
#[derive(Clone, Debug, Default)]
pub struct StoredExecutor {
    /// With the taints that it has now.
    pub registration: Registration,
    /// An operator has taken it out of service, with `gangway drain`.
    pub cordoned: bool,
    /// Those that it did not register with, and when they came.
    pub added_taints: Vec<(Taint, Time)>,
    /// The longest timeout that its lease may rest on. Journals of format 2 and before have none.
    pub timeout: Option<Duration>,
    /// Once it has gone, and is only listed.
    pub departure: Option<Departure>,
}

impl StoredExecutor {
    /// Whether an operator has set something that is to outlive it. No pool uses a name twice.
    pub(crate) fn is_marked(&self) -> bool {
        !self.registration.pooled && (self.cordoned || !self.added_taints.is_empty())
    }
}

#[derive(Clone, Debug)]
pub struct Departure {
    pub at: Time,
    /// Completes "the executor ...".
    pub how: String,
}

/// What is journaled about a launch, before its provider hears of it.
#[derive(Clone, Debug)]
pub struct StoredLaunch {
    pub pool: String,
    pub slot: u32,
    pub stopping: bool,
    /// What the pool offered when it was made.
    pub offer: Option<(Amounts, Traits)>,
}
