//! What waits, and in which order it is served: gangs, blocking tasks, and the turn that balances the two.

mod blocking_queue;
mod gang;
mod gang_queue;
mod gang_walk;
mod heads;
mod lines;
mod task_walk;
mod tasks;
mod turn;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use gangway_common::Time;

pub(crate) use self::blocking_queue::BlockingQueue;
pub(crate) use self::gang::{Gang, Rank, Shape};
pub(crate) use self::gang_queue::GangQueue;
pub(crate) use self::gang_walk::{GangOrder, GangWalk};
pub(crate) use self::task_walk::TaskWalk;
pub(crate) use self::tasks::Tasks;
use self::turn::{Parts, Turn};
use crate::inventory::{self, Inventory};
use crate::request::{GangRequest, RulesId, TaskRequest, WorkId};
use crate::strategy::Strategy;

#[derive(Debug, PartialEq)]
pub(crate) enum Change {
    TasksQueued(RulesId),
    GangQueued(Gang),
    GangStarved(Arc<Shape>),
    GangLeft(Gang),
    /// Some gangs must now give way to blocking work.
    TurnBegan,
    /// The turn has ended, or other gangs than before give way to it.
    TurnChanged,
}

pub(crate) struct Queues {
    strategy: Strategy,
    gangs: GangQueue,
    blocking: BlockingQueue,
    turn: Turn,
    /// The highest priority of the blocking work that waited, when it was last reviewed.
    top_priority: Option<i32>,
    changes: VecDeque<Change>,
}

impl Queues {
    pub fn new(strategy: Strategy) -> Queues {
        Queues {
            strategy,
            gangs: GangQueue::default(),
            blocking: BlockingQueue::new(strategy),
            turn: Turn::default(),
            top_priority: None,
            changes: VecDeque::new(),
        }
    }

    pub fn gangs(&self) -> &GangQueue {
        &self.gangs
    }

    pub fn blocking(&self) -> &BlockingQueue {
        &self.blocking
    }

    /// The highest priority at which anything waits, below `above` if given.
    pub fn next_priority(&self, above: Option<i32>) -> Option<i32> {
        self.gangs.next_priority(above).max(self.blocking.lines().heads().next_priority(above))
    }

    /// Whether blocking work has its turn.
    pub fn is_turn(&self) -> bool {
        self.turn.is_active()
    }

    pub fn turn_ends_at(&self) -> Option<Time> {
        self.turn.ends_at()
    }

    /// Gangs give way to a turn unless their priority is above that of all blocking work that waits.
    pub fn yields_to_turn(&self, shape: &Shape) -> bool {
        self.turn.is_active()
            && !shape.lone_task
            && self.blocking.lines().heads().next_priority(None).is_none_or(|top| top >= shape.priority)
    }

    /// Takes the oldest change that has not been taken yet.
    pub fn next_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    /// Keeps each job's place in step with what it has running.
    pub fn follow(&mut self, change: inventory::Change, inventory: &Inventory) {
        let cluster = inventory.executors().total().vcores();
        match change {
            inventory::Change::TaskStarted(id) => {
                let grant = &inventory[id];
                self.blocking.task_started(grant.work(), grant.request());
                self.blocking.add_weight(grant.work(), inventory.grants().weight(id).into(), cluster);
            }
            inventory::Change::TaskReweighed { work, from, to } => {
                self.blocking.add_weight(work, -i64::from(from), cluster);
                self.blocking.add_weight(work, to.into(), cluster);
            }
            inventory::Change::TaskEnded { work, weight } => {
                self.blocking.add_weight(work, -i64::from(weight), cluster);
                self.blocking.task_ended(work);
            }
            _ => {}
        }
    }

    pub fn queue_gang(&mut self, work: WorkId, request: GangRequest) {
        self.withdraw(work);
        self.insert_gang(work, request, false);
    }

    /// Lets one of these tasks reserve as a gang of one, since it would otherwise starve as a gang does.
    pub fn queue_lone_task(&mut self, work: WorkId, request: TaskRequest, now: Time) {
        if self.gangs.get(work).is_none() {
            let TaskRequest { priority, time_limit, .. } = request;
            let slots = vec![request.one_slot()];
            let gang = GangRequest { slots, priority, queued_at: now, time_limit, fall_back_at: None };
            self.insert_gang(work, gang, true);
        }
    }

    fn insert_gang(&mut self, work: WorkId, request: GangRequest, lone_task: bool) {
        let gang = self.gangs.insert(work, request, lone_task, self.strategy.patience_of_gangs);
        self.changes.push_back(Change::GangQueued(gang));
    }

    pub fn queue_tasks(&mut self, work: WorkId, mut request: TaskRequest, waiting: u32) {
        if !self.strategy.tasks_make_way {
            request = TaskRequest { pausable: false, restartable: false, ..request };
        }
        self.blocking.set_waiting(work, request, waiting);
        self.changes.push_back(Change::TasksQueued(request.rules));
        if waiting == 0 {
            self.remove_gang(work);
        }
    }

    pub fn withdraw(&mut self, work: WorkId) {
        self.remove_gang(work);
        self.blocking.take(work, u32::MAX);
    }

    pub fn remove_gang(&mut self, work: WorkId) {
        if let Some(gang) = self.gangs.remove(work) {
            self.changes.push_back(Change::GangLeft(gang));
        }
    }

    /// Takes a task out of the queue, once it has been given a grant.
    pub fn take_task(&mut self, work: WorkId) {
        self.blocking.take(work, 1);
    }

    /// Takes out as many tasks as can follow one that has just been given a grant, and says how many.
    pub fn prefetch(&mut self, work: WorkId, within: Duration) -> u32 {
        let count = self.blocking.get(work).map_or(0, |tasks| tasks.worth_prefetching(within));
        if count > 0 {
            self.blocking.take(work, count);
        }
        count
    }

    pub fn observe_run(&mut self, work: WorkId, ran: Duration) {
        self.blocking.observe_run(work, ran);
    }

    pub fn gang_starved(&mut self, work: WorkId) {
        self.changes.push_back(Change::GangStarved(self.gangs[work].shape.clone()));
    }

    /// Gangs of this shape are not tried again until the executors change.
    pub fn mark_impossible(&mut self, shape: &Shape, inventory: &Inventory) {
        self.gangs.mark_impossible(shape, inventory.executors().version());
    }

    #[cfg(test)]
    pub fn forget_impossible(&mut self) {
        self.gangs.forget_impossible();
    }

    /// Runs the debt to blocking work up or down until `now`, which may end its turn.
    pub fn accrue_debt(&mut self, now: Time) {
        if self.turn.advance(now, 2.0 * self.strategy.debt_for_a_turn) {
            self.changes.push_back(Change::TurnChanged);
        }
    }

    /// Sets how fast the debt changes from now on. Returns whether that ended a turn.
    pub fn review_debt(&mut self, inventory: &Inventory) -> bool {
        let grants = inventory.grants();
        if self.strategy.gives_turns && (!self.blocking.is_empty() || grants.any_paused()) {
            let part = |weight: u64| weight as f64 / inventory.executors().total().vcores().max(1) as f64;
            self.turn.observe(Parts {
                gangs: part(grants.weight_of_gangs()),
                blocking: part(grants.weight_of_tasks()),
            });
            return false;
        }
        let was_turn = self.turn.is_active();
        self.turn.forgive();
        if was_turn {
            self.changes.push_back(Change::TurnChanged);
        }
        was_turn
    }

    /// Raises the debt to what earns a turn.
    pub fn owe_turn(&mut self) {
        self.turn.owe(self.strategy.debt_for_a_turn);
    }

    pub fn begin_turn_if_owed(&mut self) {
        if self.turn.begin_if_owed(self.strategy.debt_for_a_turn) {
            self.changes.push_back(Change::TurnBegan);
        }
    }

    /// Notices whether other gangs than before give way to the turn.
    pub fn review_top_priority(&mut self) {
        let top = self.blocking.lines().heads().next_priority(None);
        if top != self.top_priority && self.turn.is_active() {
            self.changes.push_back(Change::TurnChanged);
        }
        self.top_priority = top;
    }
}

#[cfg(test)]
pub(crate) mod tests;
