//! What callers ask for, and what they are told to do.

use std::time::Duration;

use gangway_common::{ExecutorId, JobId, Time};

use crate::resources::Resources;

/// Names a grant until it is released. After that the id may be used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GrantId(pub(crate) usize);

/// Stands for placement rules, from [`crate::Admission::hold_rules`]. The default is to have none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RulesId(pub(crate) u32);

/// A gang, or a set of like tasks. `part` tells apart those of one job, and is the caller's to choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkId {
    pub job: JobId,
    pub part: u32,
}

/// `count` slots that each need `each`, with at least one vcore, on a single executor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slots {
    pub each: Resources,
    pub count: u32,
    pub rules: RulesId,
    /// No two of them may share an executor.
    pub apart: bool,
}

impl Slots {
    /// Slots that may go anywhere that has no taint against them.
    pub fn new(each: Resources, count: u32) -> Slots {
        Slots { each, count, rules: RulesId::default(), apart: false }
    }

    pub(crate) fn most_on_one_executor(&self) -> u32 {
        if self.apart { 1 } else { self.count }
    }

    pub fn total(groups: &[Slots]) -> Resources {
        groups.iter().map(|slots| slots.each * slots.count).sum()
    }
}

#[derive(Clone, Debug)]
pub struct GangRequest {
    pub slots: Vec<Slots>,
    pub priority: i32,
    pub queued_at: Time,
    /// The longest that the gang can run.
    pub time_limit: Option<Duration>,
    pub fall_back_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TaskRequest {
    pub priority: i32,
    pub each: Resources,
    pub rules: RulesId,
    pub time_limit: Option<Duration>,
    pub pausable: bool,
    pub restartable: bool,
}

impl TaskRequest {
    pub fn one_slot(&self) -> Slots {
        Slots { rules: self.rules, ..Slots::new(self.each, 1) }
    }

    /// Whether the task can be paused or evicted to make way for a gang.
    pub(crate) fn can_make_way(&self) -> bool {
        self.pausable || self.restartable
    }
}

/// Decisions must be carried out in order: a pause comes before the start that needs it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    StartGang {
        work: WorkId,
        shares: Vec<Share>,
    },
    StartTask {
        work: WorkId,
        executor: ExecutorId,
        grant: GrantId,
    },
    Pause(GrantId),
    Resume(GrantId),
    /// End this restartable task, release its grant once it has gone, and queue it again.
    Evict(GrantId),
    /// The gang has left the queue, and should be queued as blocking work.
    FallBack(WorkId),
}

/// One executor's part of a gang.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    pub executor: ExecutorId,
    pub grant: GrantId,
    /// How many slots of each group in [`GangRequest::slots`].
    pub counts: Vec<u32>,
}
