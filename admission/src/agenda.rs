//! What the offers must look at again. This is the one place that turns a change into a mark, and its marks
//! are why an event costs little however large the cluster and the queues are.

use fixedbitset::FixedBitSet;
use gangway_common::ExecutorId;

use crate::inventory::{self, Inventory, Kinds};
use crate::request::{RulesId, Slots};
use crate::reserve::Reservations;
use crate::{order, reserve};

#[derive(Default)]
pub(crate) struct Agenda {
    /// The kinds in which anything has changed since the present offers began.
    changed: FixedBitSet,
    /// Those, and the kinds that changed during and after the offers before.
    worth_trying: FixedBitSet,
    /// Executors that have gained room, to which reservations might move.
    freed: Vec<ExecutorId>,
    /// The kinds in which a starved gang might get a reservation that it could not get before.
    reopened: FixedBitSet,
    /// The reopened kinds that the present pass has taken up. They count for all its lower priorities too.
    taken_up: FixedBitSet,
    /// Those that were reopened too late for some priority of the present pass.
    for_next_pass: FixedBitSet,
}

impl Agenda {
    pub fn follow_inventory(&mut self, change: inventory::Change, inventory: &Inventory) {
        use inventory::Change::*;
        let kinds = inventory.kinds();
        match change {
            Used { executor, kind, may_have_more_room } => {
                self.try_again(kind);
                if may_have_more_room {
                    self.freed.push(executor);
                }
            }
            Usability(executor) => {
                self.try_again(inventory[executor].kind());
                self.freed.push(executor);
                self.reopen_all(kinds);
            }
            Reclassified { executor, from_kind } => {
                self.try_again(from_kind);
                self.try_again(inventory[executor].kind());
                self.reopen_all(kinds);
            }
            Regrouped => {
                *self = Agenda { freed: std::mem::take(&mut self.freed), ..Agenda::default() };
                (0..kinds.count()).for_each(|kind| self.try_again(kind));
                self.reopen_all(kinds);
            }
            StuckGrantEnded { .. } => self.reopen_all(kinds),
            // Each of these comes with one of the above.
            Avoided { .. } | Removed(_) | Paused { .. } | NoLongerPaused(_) => {}
            TaskStarted(_) | TaskReweighed { .. } | TaskEnded { .. } => {}
        }
    }

    pub fn follow_queues(&mut self, change: &order::Change, kinds: &Kinds) {
        use order::Change::*;
        match change {
            TasksQueued(rules) => self.try_again_for(*rules, kinds),
            // A lone task has just been tried.
            GangQueued(gang) if gang.shape.lone_task => {}
            GangQueued(gang) => {
                gang.shape.slots.iter().for_each(|slots| self.try_again_for(slots.rules, kinds))
            }
            GangStarved(shape) => self.reopen_for(&shape.slots, kinds),
            // The next gang of its shape may be able to reserve.
            GangLeft(gang) => self.reopen_for(&gang.shape.slots, kinds),
            TurnChanged => self.reopen_all(kinds),
            // The reservations that it drops are changes of their own.
            TurnBegan => {}
        }
    }

    pub fn follow_reservations(&mut self, change: &reserve::Change, kinds: &Kinds) {
        use reserve::Change::*;
        match change {
            Share { kind } => self.try_again(*kind),
            LendingTerms(shape) => {
                shape.slots.iter().for_each(|slots| self.try_again_for(slots.rules, kinds))
            }
            MovedOff { kind } => self.reopened.grow_and_insert(*kind),
            Dropped { shape, .. } => self.reopen_for(&shape.slots, kinds),
            Unreserved(executor) => self.freed.push(*executor),
            StallsAt(..) => {}
        }
    }

    /// A gang whose reservation is covered is always looked at, since it may be able to start.
    pub fn reopen_covered(&mut self, reservations: &Reservations, kinds: &Kinds) {
        for covered in reservations.iter().filter(|reservation| reservation.is_covered()) {
            self.reopen_for(covered.slots(), kinds);
        }
    }

    fn try_again(&mut self, kind: usize) {
        self.changed.grow_and_insert(kind);
        self.worth_trying.grow_and_insert(kind);
    }

    fn try_again_for(&mut self, rules: RulesId, kinds: &Kinds) {
        self.changed.union_with(kinds.eligible(rules));
        self.worth_trying.union_with(kinds.eligible(rules));
    }

    fn reopen_for(&mut self, slots: &[Slots], kinds: &Kinds) {
        slots.iter().for_each(|slots| self.reopened.union_with(kinds.eligible(slots.rules)));
    }

    fn reopen_all(&mut self, kinds: &Kinds) {
        self.reopened.grow(kinds.count());
        self.reopened.insert_range(..kinds.count());
    }

    /// Work that may use none of these kinds cannot start, since it could not before.
    pub fn worth_trying(&self) -> &FixedBitSet {
        &self.worth_trying
    }

    /// Whether some starved gang must still be looked at.
    pub fn needs_a_pass(&self) -> bool {
        !self.reopened.is_clear()
    }

    /// Forgets the changes that the last offers had before them when they began.
    pub fn begin_offers(&mut self) {
        std::mem::swap(&mut self.worth_trying, &mut self.changed);
        self.changed.clear();
    }

    /// Shows `visit` the executors that have gained room and the kinds that are worth trying, and then forgets
    /// those executors. Returns whether there were any.
    pub fn visit_freed(&mut self, visit: impl FnOnce(&[ExecutorId], &FixedBitSet)) -> bool {
        if self.freed.is_empty() {
            return false;
        }
        self.freed.sort_unstable();
        self.freed.dedup();
        visit(&self.freed, &self.worth_trying);
        self.freed.clear();
        true
    }

    /// All the kinds whose starved gangs the present pass must look at.
    pub fn take_up_reopened(&mut self) -> &FixedBitSet {
        self.taken_up.union_with(&self.reopened);
        self.reopened.clear();
        &self.taken_up
    }

    /// What has been reopened since this priority's starved gangs were served needs another pass.
    pub fn finish_priority(&mut self) {
        self.for_next_pass.union_with(&self.reopened);
    }

    pub fn finish_pass(&mut self) {
        std::mem::swap(&mut self.reopened, &mut self.for_next_pass);
        self.for_next_pass.clear();
        self.taken_up.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::task;
    use crate::inventory::tests::{executors, run};

    fn follow(agenda: &mut Agenda, inventory: &mut Inventory) {
        while let Some(change) = inventory.next_change() {
            agenda.follow_inventory(change, inventory);
        }
    }

    #[test]
    fn a_change_is_worth_trying_until_offers_that_began_after_it_have_ended() {
        let (mut agenda, mut inventory) = (Agenda::default(), executors(&[1]));
        let grant = run(&mut inventory, 0, task(1));
        inventory.release(grant);
        follow(&mut agenda, &mut inventory);
        agenda.begin_offers();
        assert!(agenda.worth_trying().contains(0));
        assert!(agenda.visit_freed(|freed, _| assert_eq!(freed, [ExecutorId(0)])));
        assert!(!agenda.visit_freed(|_, _| {}));
        agenda.begin_offers();
        assert!(agenda.worth_trying().is_clear());
    }

    #[test]
    fn what_is_reopened_after_the_starved_were_served_needs_another_pass() {
        let (mut agenda, mut inventory) = (Agenda::default(), executors(&[1]));
        for is_late in [false, true] {
            inventory.set_available(ExecutorId(0), true);
            follow(&mut agenda, &mut inventory);
            assert!(agenda.take_up_reopened().contains(0));
            if is_late {
                agenda.follow_queues(&order::Change::TurnChanged, inventory.kinds());
            }
            agenda.finish_priority();
            agenda.finish_pass();
            assert_eq!(agenda.needs_a_pass(), is_late);
        }
    }
}
