//! What a starved gang can expect of one executor, and when.

use gangway_common::Time;

use crate::executors::Executor;
use crate::grants::{Grant, State};
use crate::{Admission, GrantId, Resources};

/// A named resource can be counted in millions, and more than this says nothing of the wait.
const MOST_DEVICES: u32 = 64;

/// What it is about a gang that changes its outlook.
#[derive(Clone, Copy)]
pub(crate) struct Viewpoint {
    /// Tasks of a higher priority do not make way for it.
    pub priority: i32,
    /// Grants that were found stuck by this time are not waited for.
    pub stalled_at: Option<Time>,
    pub declares_memory: bool,
    pub is_lone_task: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Outlook {
    pub free: Resources,
    /// What the gang could have now: what is free, and what tasks would give up for it.
    pub room: Resources,
    /// What is held with no time limit. It may come free at any moment.
    unlimited: Resources,
    /// What time limits will free, soonest first.
    limited: Vec<(Time, Resources)>,
    /// How much memory one more task could hold and still be paused. `None` if too much is held already.
    pub memory_to_pause: Option<u64>,
}

/// How far a share is from being able to start. Less is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Distance {
    /// The earliest that it could be covered if tasks with time limits ran up to them.
    pub not_before: Time,
    /// Vcores and devices that must still come free. Any lack of memory counts as one more.
    pub missing: u32,
}

impl Outlook {
    /// All that will come free unless it is stuck.
    pub fn eventually(&self) -> Resources {
        self.surely_by(Time::NEVER) + self.unlimited
    }

    pub fn surely_by(&self, time: Time) -> Resources {
        self.room + self.limited.iter().take_while(|(end, _)| *end <= time).map(|&(_, held)| held).sum()
    }

    pub fn distance(&self, demand: Resources) -> Distance {
        let (mut hoped, mut not_before) = (self.room + self.unlimited, Time::ZERO);
        for &(end, held) in &self.limited {
            if hoped.covers(demand) {
                break;
            }
            (hoped, not_before) = (hoped + held, end);
        }
        let lack = demand - self.room;
        let devices: u32 = lack.named.iter().map(|&units| units.min(MOST_DEVICES)).sum();
        Distance { not_before, missing: lack.vcores + devices + u32::from(lack.memory > 0) }
    }
}

impl Viewpoint {
    pub fn may_evict(&self, grant: &Grant) -> bool {
        let in_place = matches!(grant.state, State::Running | State::Paused { .. });
        in_place && grant.request.restartable && self.evicts(grant.request.priority)
    }

    /// Blocking tasks of one priority would end each other for ever.
    pub fn evicts(&self, priority: i32) -> bool {
        priority < self.priority || priority == self.priority && !self.is_lone_task
    }

    fn may_pause(&self, grant: &Grant) -> bool {
        grant.state == State::Running && grant.request.pausable && grant.request.priority <= self.priority
    }

    /// A gang that declares its memory must fit beside what paused tasks hold. One that does not is
    /// left at least half of the executor's.
    fn memory_to_pause(&self, executor: &Executor) -> u64 {
        if self.declares_memory { u64::MAX } else { executor.capacity.memory / 2 }
    }

    pub fn gave_up_on(&self, grant: &Grant) -> bool {
        grant.stuck_at.is_some_and(|stuck_at| Some(stuck_at) <= self.stalled_at)
    }
}

impl Admission {
    pub(crate) fn outlook(&self, executor: &Executor, view: Viewpoint) -> Outlook {
        let free = executor.free();
        let mut outlook = Outlook {
            free,
            room: free,
            memory_to_pause: Some(view.memory_to_pause(executor)),
            ..Outlook::default()
        };
        if executor.special_grants == 0 {
            outlook.unlimited = executor.capacity - free;
            return outlook;
        }
        let too_large = self.too_large_to_pause(executor, view);
        // Summed as what stays taken, since tasks can be seen to hold more memory than there is.
        let (mut kept, mut stuck) = (Resources::NONE, Resources::NONE);
        for id in &executor.grants {
            let grant = &self.grants[*id];
            if view.may_pause(grant) || matches!(grant.state, State::Paused { .. }) {
                outlook.memory_to_pause =
                    outlook.memory_to_pause.and_then(|left| left.checked_sub(grant.holds.memory));
            }
            let keeps = if grant.state == State::Evicted || view.may_evict(grant) {
                Resources::NONE
            } else if view.may_pause(grant) && !too_large.contains(id) {
                grant.holds.without_vcores()
            } else {
                grant.holds
            };
            kept += keeps;
            match grant.ends_by() {
                _ if keeps.is_none() => {}
                _ if view.gave_up_on(grant) => stuck += keeps,
                Some(end) => outlook.limited.push((end, keeps)),
                None => outlook.unlimited += keeps,
            }
        }
        outlook.room = executor.capacity - kept;
        outlook.limited.sort_unstable_by_key(|&(end, _)| end);
        // The first to end only make up for that excess.
        let mut excess = kept - executor.capacity;
        for (_, freed) in &mut outlook.limited {
            (*freed, excess) = (*freed - excess, excess - *freed);
        }
        outlook.unlimited =
            outlook.unlimited.least(executor.capacity - stuck - outlook.surely_by(Time::NEVER));
        outlook
    }

    /// The tasks that may be paused for the gang, all at once if need be.
    pub(crate) fn pausable(&self, executor: &Executor, view: Viewpoint) -> Vec<GrantId> {
        let too_large = self.too_large_to_pause(executor, view);
        let grants = executor.grants.iter().copied();
        grants.filter(|id| view.may_pause(&self.grants[*id]) && !too_large.contains(id)).collect()
    }

    /// The largest tasks, beyond what may be paused.
    fn too_large_to_pause(&self, executor: &Executor, view: Viewpoint) -> Vec<GrantId> {
        let allowance = view.memory_to_pause(executor);
        if executor.used.memory <= allowance {
            return Vec::new();
        }
        let memory = |id: &GrantId| self.grants[*id].holds.memory;
        let mut held: u64 = executor.paused.iter().map(memory).sum();
        let mut tasks: Vec<_> =
            executor.grants.iter().copied().filter(|&id| view.may_pause(&self.grants[id])).collect();
        tasks.sort_by_key(memory);
        tasks.retain(|id| {
            held += memory(id);
            held > allowance
        });
        tasks
    }
}
