//! What callers are told of why work waits.

use std::collections::BTreeMap;

use gangway_common::placement::Exclusion;
use gangway_common::{Amounts, ExecutorId, JobId, Time};

use crate::request::WorkId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    NoExecutors,
    /// It would not fit even if the cluster were idle, so it holds nothing.
    Impossible(Box<Shortfall>),
    /// The gang has not waited long enough to reserve, and other work may pass it. No vcores are
    /// `missing` if it lacks only other resources, or room in the right places.
    Queued {
        missing: u32,
        reserves_at: Option<Time>,
    },
    /// The gang is starved, and an older one has reserved what it could use.
    Behind {
        holder: WorkId,
    },
    /// The gang has a reservation, of which this many vcores or devices are still busy.
    Draining {
        missing: u32,
    },
    /// The gang's reservation is covered, and evicted tasks are ending.
    MakingWay,
    /// The gang's drain stalled behind tasks that do not end. It reserves again when one does.
    Stalled,
    /// Blocking work has its turn, so gangs do not reserve.
    BlockingTurn {
        until: Option<Time>,
    },
    /// No executor has room for one more of the tasks.
    Busy,
    /// There is room for the tasks, but it is reserved for a gang.
    Reserved {
        holder: WorkId,
    },
}

/// What is asked for, beside what the usable executors have that its rules allow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortfall {
    pub needs: Amounts,
    pub cluster: Amounts,
    pub largest_slot: Amounts,
    pub largest_executor: Amounts,
    /// How many of the largest slot the idle cluster could hold.
    pub slots_that_fit: u32,
    /// How many executors it needs for slots that are kept apart.
    pub executors_apart: u32,
    pub eligible_executors: usize,
}

/// The usable executors that rules keep some work from, by the reason.
pub type Exclusions = BTreeMap<Exclusion, Vec<ExecutorId>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation {
    pub wait: Wait,
    /// How many gangs, or blocking jobs, are served first.
    pub ahead: usize,
    /// The jobs in the way, with their vcores, most first.
    pub holders: Vec<(JobId, u32)>,
    /// From time limits and from how long sibling tasks took, where those are known.
    pub estimated_start: Option<Time>,
    pub excluded: Exclusions,
}
