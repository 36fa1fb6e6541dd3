//! Decides what starts, where and when. It has no I/O, clock or async.
//!
//! Tell an [`Admission`] about executors, waiting work and finished grants, then call
//! [`Admission::revive_offers`] and carry out its [`Decision`]s. Call it again after each batch of
//! changes, and at [`Admission::next_deadline`].

mod blocking_queue;
mod census;
mod executors;
mod fit;
mod gang_queue;
mod grants;
mod growth;
mod invariants;
mod kinds;
mod lending;
mod make_way;
mod names;
mod offers;
mod outlook;
mod prefetch;
mod request;
mod reservation;
mod reserve;
mod resources;
mod rules;
mod settings;
mod stall;
mod turn;
mod why;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gangway_common::placement::Traits;
use gangway_common::{Amounts, ExecutorId, Time};

pub use census::{Depth, Vcores, WaitingGang};
pub use executors::Usage;
pub use grants::GrantId;
pub use growth::{Growth, Need, Prospect};
pub use kinds::RulesId;
pub use request::{Decision, GangRequest, Share, Slots, TaskRequest, WorkId};
pub use resources::{NAMES, Resources};
pub use rules::TooManyNames;
pub use settings::{Policy, Settings};
pub use why::{Exclusions, Explanation, Shortfall, Wait};

use self::blocking_queue::BlockingQueue;
use self::executors::Executors;
use self::gang_queue::{GangQueue, Rank};
use self::grants::Grants;
use self::reservation::Reservation;
use self::turn::Turn;

pub struct Admission {
    settings: Settings,
    now: Time,
    executors: Executors,
    grants: Grants,
    gangs: GangQueue,
    blocking: BlockingQueue,
    /// No two share an executor.
    reservations: BTreeMap<Rank, Reservation>,

    /// Executors that have gained room since the last offers.
    freed: Vec<ExecutorId>,
    /// When each avoided executor is trusted again.
    avoided: BTreeSet<(Time, ExecutorId)>,
    turn: Turn,
    /// The longest that a task has lately taken to finish, and when it did.
    long_run: (Duration, Time),
}

impl Admission {
    pub fn new(settings: Settings) -> Self {
        Admission {
            settings,
            now: Time::ZERO,
            executors: Executors::default(),
            grants: Grants::default(),
            gangs: GangQueue::default(),
            blocking: BlockingQueue::new(settings),
            reservations: BTreeMap::new(),
            freed: Vec::new(),
            avoided: BTreeSet::new(),
            turn: Turn::default(),
            long_run: Default::default(),
        }
    }

    pub fn add_executor(&mut self, id: ExecutorId, capacity: Amounts, traits: Traits) {
        self.executors.add(id, capacity, traits);
        self.set_available(id, true);
    }

    /// Forgets an executor, with any grants that are still on it.
    pub fn remove_executor(&mut self, id: ExecutorId) {
        self.set_available(id, false);
        while let Some(&grant) = self.executors[id].grants.last() {
            self.release(grant);
        }
        self.avoided.retain(|&(_, avoided)| avoided != id);
        self.executors.remove(id);
    }

    /// An executor that is not available keeps its grants, and gets no new ones.
    pub fn set_available(&mut self, id: ExecutorId, available: bool) {
        self.executors[id].available = available;
        self.usability_changed(id);
    }

    /// Gives an executor no new grants until `until`.
    pub fn avoid(&mut self, id: ExecutorId, until: Time) {
        self.avoided.retain(|&(_, avoided)| avoided != id);
        self.avoided.insert((until, id));
        self.executors[id].avoided = true;
        self.usability_changed(id);
    }

    fn usability_changed(&mut self, id: ExecutorId) {
        if let Some(holder) = self.executors[id].holder {
            self.drop_reservation(holder);
        }
        self.executors.kinds.reopen_all();
        self.freed.push(id);
        self.refresh(id);
    }

    /// Queues a gang. Its place comes from `queued_at`, so one that is queued again gets its old place.
    pub fn queue_gang(&mut self, work: WorkId, request: GangRequest) {
        self.withdraw(work);
        request.slots.iter().for_each(|slots| self.executors.kinds.note_change_for(slots.rules));
        self.gangs.insert(work, request, false, self.settings.patience_of_gangs());
    }

    /// Says how many tasks of `work` are ready to start. All tasks of one `work` must be alike, and
    /// their request may change only while none of them is waiting.
    pub fn queue_tasks(&mut self, work: WorkId, request: TaskRequest, waiting: u32) {
        // The baselines make no task give way.
        let fair = self.settings.is_fair();
        let request = TaskRequest {
            pausable: request.pausable && fair,
            restartable: request.restartable && fair,
            ..request
        };
        self.blocking.set_waiting(work, request, waiting);
        self.executors.kinds.note_change_for(request.rules);
        if waiting == 0 {
            self.dequeue_gang(work);
        }
    }

    /// Takes `work` out of whichever queue it is in. Its grants stay.
    pub fn withdraw(&mut self, work: WorkId) {
        self.dequeue_gang(work);
        self.blocking.withdraw(work);
    }

    fn dequeue_gang(&mut self, work: WorkId) {
        if let Some(gang) = self.gangs.remove(work) {
            self.drop_reservation(gang.rank);
            // The next gang of its shape may be able to reserve.
            self.executors.kinds.reopen_for(&gang.shape.slots);
        }
    }

    /// When [`Self::revive_offers`] must next be called if nothing else happens.
    pub fn next_deadline(&self) -> Option<Time> {
        let deadlines = [
            self.gangs.next_deadline(),
            self.avoided.first().map(|&(until, _)| until),
            self.grants.long_pauses.first().map(|&(at, _)| at),
            self.stall_deadline(),
            self.turn.deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }
}
