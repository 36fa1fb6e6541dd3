//! Every time at which something must happen, if nothing else does. Each is set and cancelled here, from the
//! changes that call for it.

use std::collections::BTreeSet;
use std::hash::Hash;

use gangway_common::{ExecutorId, Time};
use rustc_hash::FxHashMap;

use crate::order::Rank;
use crate::request::{GrantId, WorkId};
use crate::{inventory, order, reserve};

#[derive(Default)]
pub(crate) struct Deadlines {
    /// A gang becomes starved.
    starvations: Timetable<WorkId>,
    /// A gang gives up waiting, and runs as blocking work.
    fall_backs: Timetable<WorkId>,
    /// An executor is no longer avoided.
    avoidances: Timetable<ExecutorId>,
    /// A task has been paused for too long.
    long_pauses: Timetable<GrantId>,
    /// A drain has made no progress for too long.
    stalls: Timetable<Rank>,
    /// Blocking work's turn ends.
    turn_end: Option<Time>,
}

impl Deadlines {
    pub fn next(&self) -> Option<Time> {
        let Deadlines { starvations, fall_backs, avoidances, long_pauses, stalls, turn_end } = self;
        let all = [
            starvations.next(),
            fall_backs.next(),
            avoidances.next(),
            long_pauses.next(),
            stalls.next(),
            *turn_end,
        ];
        all.into_iter().flatten().min()
    }

    /// Whether any waiting gang becomes starved or falls back by this time.
    pub fn is_gang_due(&self, time: Time) -> bool {
        [self.starvations.next(), self.fall_backs.next()].into_iter().flatten().any(|at| at <= time)
    }

    pub fn follow_inventory(&mut self, change: inventory::Change) {
        match change {
            inventory::Change::Avoided { executor, until } => self.avoidances.set(executor, Some(until)),
            inventory::Change::Removed(executor) => self.avoidances.set(executor, None),
            inventory::Change::Paused { grant, review_at } => self.long_pauses.set(grant, Some(review_at)),
            inventory::Change::NoLongerPaused(grant) => self.long_pauses.set(grant, None),
            _ => {}
        }
    }

    pub fn follow_queues(&mut self, change: &order::Change) {
        match change {
            order::Change::GangQueued(gang) => {
                self.starvations.set(gang.rank.work, gang.starved_at);
                self.fall_backs.set(gang.rank.work, gang.fall_back_at);
            }
            order::Change::GangLeft(gang) => {
                self.starvations.set(gang.rank.work, None);
                self.fall_backs.set(gang.rank.work, None);
            }
            _ => {}
        }
    }

    pub fn follow_reservations(&mut self, change: &reserve::Change) {
        match *change {
            reserve::Change::StallsAt(rank, at) => self.stalls.set(rank, at),
            reserve::Change::Dropped { rank, .. } => self.stalls.set(rank, None),
            _ => {}
        }
    }

    /// The end of a turn moves with every start, so it is set once, when the offers are over.
    pub fn set_turn_end(&mut self, at: Option<Time>) {
        self.turn_end = at;
    }

    pub fn take_starvation(&mut self, now: Time) -> Option<WorkId> {
        self.starvations.take_due(now)
    }

    pub fn take_fall_back(&mut self, now: Time) -> Option<WorkId> {
        self.fall_backs.take_due(now)
    }

    pub fn take_avoidance(&mut self, now: Time) -> Option<ExecutorId> {
        self.avoidances.take_due(now)
    }

    pub fn take_long_pause(&mut self, now: Time) -> Option<GrantId> {
        self.long_pauses.take_due(now)
    }

    /// Of several that are due the oldest gang's comes first, since giving up its drain may end the others.
    pub fn take_stall(&mut self, now: Time) -> Option<Rank> {
        let rank = self.stalls.due(now).min()?;
        self.stalls.set(rank, None);
        Some(rank)
    }
}

/// At most one time for each key.
struct Timetable<K> {
    by_time: BTreeSet<(Time, K)>,
    by_key: FxHashMap<K, Time>,
}

impl<K> Default for Timetable<K> {
    fn default() -> Self {
        Timetable { by_time: BTreeSet::new(), by_key: FxHashMap::default() }
    }
}

impl<K: Copy + Ord + Hash> Timetable<K> {
    fn next(&self) -> Option<Time> {
        self.by_time.first().map(|&(at, _)| at)
    }

    /// Soonest first.
    fn due(&self, now: Time) -> impl Iterator<Item = K> {
        self.by_time.iter().take_while(move |&&(at, _)| at <= now).map(|&(_, key)| key)
    }

    fn take_due(&mut self, now: Time) -> Option<K> {
        let &(_, key) = self.by_time.first().filter(|&&(at, _)| at <= now)?;
        self.set(key, None);
        Some(key)
    }

    fn set(&mut self, key: K, at: Option<Time>) {
        if let Some(before) = self.by_key.remove(&key) {
            self.by_time.remove(&(before, key));
        }
        if let Some(at) = at {
            self.by_key.insert(key, at);
            self.by_time.insert((at, key));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, gang, work};
    use crate::order::tests::waiting;
    use crate::request::GangRequest;

    #[test]
    fn a_deadline_is_taken_once_and_goes_with_its_gang() {
        let mut deadlines = Deadlines::default();
        let gang = waiting(1, GangRequest { fall_back_at: Some(at(20)), ..gang(2, 1) });
        deadlines.follow_queues(&order::Change::GangQueued(gang.clone()));
        assert_eq!([4, 5, 6].map(|now| deadlines.take_starvation(at(now))), [None, Some(work(1)), None]);
        assert_eq!(deadlines.next(), Some(at(20)));
        deadlines.follow_queues(&order::Change::GangLeft(gang));
        assert_eq!(deadlines.next(), None);
    }

    #[test]
    fn a_new_time_replaces_the_old_one() {
        let mut deadlines = Deadlines::default();
        for until in [at(5), at(9)] {
            deadlines.follow_inventory(inventory::Change::Avoided { executor: ExecutorId(0), until });
        }
        assert_eq!(deadlines.next(), Some(at(9)));
    }
}
