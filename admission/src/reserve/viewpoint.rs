//! Which running work a starved gang may pause or evict, and which it no longer waits for.

use gangway_common::Time;

use crate::inventory::{Executor, Grant, Inventory, State};
use crate::order::Shape;
use crate::request::GrantId;

#[derive(Clone, Copy)]
pub(crate) struct Viewpoint {
    /// Tasks of a higher priority do not make way for it.
    priority: i32,
    /// Grants that were found stuck by this time are not waited for.
    stalled_at: Option<Time>,
    declares_memory: bool,
    is_lone_task: bool,
}

impl Viewpoint {
    pub(super) fn new(shape: &Shape, stalled_at: Option<Time>) -> Viewpoint {
        let declares_memory = shape.slots.iter().all(|slots| slots.each.memory > 0);
        Viewpoint { priority: shape.priority, stalled_at, declares_memory, is_lone_task: shape.lone_task }
    }

    pub fn may_evict(&self, grant: &Grant) -> bool {
        let in_place = matches!(grant.state(), State::Running | State::Paused { .. });
        in_place && grant.request().restartable && self.evicts(grant.request().priority)
    }

    /// Whether it evicts restartable tasks of this priority. A lone task spares those of its own, or blocking
    /// tasks would end each other for ever.
    pub fn evicts(&self, priority: i32) -> bool {
        priority < self.priority || priority == self.priority && !self.is_lone_task
    }

    pub(super) fn may_pause(&self, grant: &Grant) -> bool {
        grant.state() == State::Running
            && grant.request().pausable
            && grant.request().priority <= self.priority
    }

    pub fn gave_up_on(&self, grant: &Grant) -> bool {
        grant.stuck_at().zip(self.stalled_at).is_some_and(|(stuck_at, stalled_at)| stuck_at <= stalled_at)
    }

    /// The tasks that may be paused for the gang, all at once if need be.
    pub fn pausable(&self, executor: &Executor, inventory: &Inventory) -> Vec<GrantId> {
        let too_large = self.too_large_to_pause(executor, inventory);
        let grants = inventory.grants_on(executor);
        grants
            .filter(|(id, grant)| self.may_pause(grant) && !too_large.contains(id))
            .map(|(id, _)| id)
            .collect()
    }

    /// A gang that declares its memory must fit beside what paused tasks hold. One that does not is
    /// left at least half of the executor's.
    pub(super) fn memory_to_pause(&self, executor: &Executor) -> u64 {
        if self.declares_memory { u64::MAX } else { executor.capacity().memory / 2 }
    }

    /// The largest tasks, beyond what may be paused.
    pub(super) fn too_large_to_pause(&self, executor: &Executor, inventory: &Inventory) -> Vec<GrantId> {
        let allowance = self.memory_to_pause(executor);
        if executor.used().memory <= allowance {
            return Vec::new();
        }
        let memory = |id: GrantId| inventory[id].holds().memory;
        let mut held: u64 = executor.paused().map(memory).sum();
        let mut tasks = executor.grants().to_vec();
        tasks.retain(|&id| self.may_pause(&inventory[id]));
        tasks.sort_by_key(|&id| memory(id));
        tasks.retain(|&id| {
            held += memory(id);
            held > allowance
        });
        tasks
    }
}
