//! What is kept for starved gangs: making, moving and dropping reservations, and what they leave open.

mod openings;
mod outlook;
mod plan;
mod reservation;
mod stalls;
mod viewpoint;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Index;
use std::sync::Arc;
use std::time::Duration;

use fixedbitset::FixedBitSet;
use gangway_common::{ExecutorId, Time};
use rustc_hash::FxHashMap;

use self::openings::Openings;
use self::outlook::Outlook;
use self::plan::Choice;
pub(crate) use self::reservation::Reservation;
use self::stalls::Stalls;
pub(crate) use self::viewpoint::Viewpoint;
use crate::inventory::{self, Inventory, Kinds};
use crate::order::{self, Gang, Queues, Rank, Shape};
use crate::request::{GrantId, Slots};
use crate::strategy::Strategy;

/// Each reservation costs a pass over the executors to make, so the number that compete is bounded.
const MOST_RESERVATIONS: usize = 16;

#[derive(Debug, PartialEq)]
pub(crate) enum Change {
    /// More or less is now reserved on an executor of this kind.
    Share {
        kind: usize,
    },
    /// The reservation for a gang of this shape can now lend to other work than before.
    LendingTerms(Arc<Shape>),
    /// A reservation has moved off an executor of this kind, which a younger gang could now reserve.
    MovedOff {
        kind: usize,
    },
    Dropped {
        rank: Rank,
        shape: Arc<Shape>,
    },
    /// The reservation on this executor was dropped.
    Unreserved(ExecutorId),
    /// When a drain will count as stalled, if it goes on as it does now.
    StallsAt(Rank, Option<Time>),
}

/// Why a gang has got no reservation.
#[derive(Debug, PartialEq)]
pub(crate) enum Refusal {
    /// It would not fit even if the cluster were idle.
    Impossible,
    /// Older reservations and stuck tasks leave too little.
    TooLittleLeft,
}

pub(crate) struct Reservations {
    strategy: Strategy,
    by_rank: BTreeMap<Rank, Reservation>,
    /// No two reservations share an executor.
    holders: FxHashMap<ExecutorId, Rank>,
    openings: Openings,
    stalls: Stalls,
    changes: VecDeque<Change>,
}

impl Reservations {
    pub fn new(strategy: Strategy) -> Reservations {
        Reservations {
            strategy,
            by_rank: BTreeMap::new(),
            holders: FxHashMap::default(),
            openings: Openings::default(),
            stalls: Stalls::default(),
            changes: VecDeque::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_rank.is_empty()
    }

    /// In the order of their gangs.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Reservation> {
        self.by_rank.values()
    }

    pub fn get(&self, rank: Rank) -> Option<&Reservation> {
        self.by_rank.get(&rank)
    }

    /// The gang whose reservation has a share on this executor.
    pub fn holder(&self, id: ExecutorId) -> Option<Rank> {
        self.holders.get(&id).copied()
    }

    pub fn on(&self, id: ExecutorId) -> Option<&Reservation> {
        self.holders.get(&id).map(|holder| &self.by_rank[holder])
    }

    pub fn openings(&self) -> &Openings {
        &self.openings
    }

    pub fn open_vcores_in(&self, kinds: &FixedBitSet, inventory: &Inventory) -> u64 {
        let with_free = inventory.executors().kinds_with_free().intersection(kinds);
        with_free.map(|kind| self.openings.vcores_in(kind)).sum()
    }

    pub fn viewpoint(&self, gang: &Gang) -> Viewpoint {
        Viewpoint::new(&gang.shape, self.stalls.stalled_at(gang.rank.work))
    }

    /// The reservations ahead of `rank` that could want the same executors as the slots.
    pub fn older_rivals(
        &self,
        rank: Rank,
        slots: &[Slots],
        kinds: &Kinds,
    ) -> impl Iterator<Item = &Reservation> {
        self.by_rank.range(..rank).map(|(_, older)| older).filter(|older| kinds.compete(older.slots(), slots))
    }

    /// The kinds of executor in which older reservations leave a gang anything to reserve.
    pub fn kinds_left_for(&self, gang: &Gang, kinds: &Kinds) -> Option<FixedBitSet> {
        let slots = &gang.shape.slots;
        let mut left = kinds.eligible_for(slots);
        for (count, older) in (1..).zip(self.older_rivals(gang.rank, slots, kinds)) {
            if older.wants_every_vcore() {
                older.slots().iter().for_each(|slots| left.difference_with(kinds.eligible(slots.rules)));
            }
            if count == MOST_RESERVATIONS
                || slots.iter().any(|slots| kinds.eligible(slots.rules).is_disjoint(&left))
            {
                return None;
            }
        }
        Some(left)
    }

    /// Whether no older gang has reserved this executor.
    fn is_left_for(&self, id: ExecutorId, rank: Rank) -> bool {
        self.holder(id).is_none_or(|holder| holder >= rank)
    }

    /// Takes the oldest change that has not been taken yet.
    pub fn next_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    /// Keeps reservations and openings in step with the executors.
    pub fn follow_inventory(&mut self, change: inventory::Change, inventory: &Inventory) {
        match change {
            inventory::Change::Used { executor, .. } | inventory::Change::Reclassified { executor, .. } => {
                self.update(executor, inventory);
            }
            inventory::Change::Usability(executor) => {
                self.drop_from(executor, inventory);
                self.update(executor, inventory);
            }
            inventory::Change::Regrouped => {
                self.openings = Openings::default();
                inventory.executors().iter().for_each(|(id, _)| self.update(id, inventory));
            }
            inventory::Change::StuckGrantEnded { stuck_at } => self.stalls.stuck_grant_ended(stuck_at),
            _ => {}
        }
    }

    /// Drops the reservations of gangs that have left the queue, or that must give way to a turn.
    pub fn follow_queues(&mut self, change: &order::Change, queues: &Queues, inventory: &Inventory) {
        match change {
            order::Change::GangLeft(gang) => {
                self.stalls.forget(gang.rank.work);
                self.drop_and_advance(gang.rank, inventory);
            }
            order::Change::TurnBegan => {
                while let Some(yielding) =
                    self.by_rank.values().find(|held| queues.yields_to_turn(held.shape()))
                {
                    self.drop_and_advance(yielding.rank(), inventory);
                }
            }
            _ => {}
        }
    }

    /// Reserves for a starved gang, among the executors of these kinds that older reservations have left.
    pub fn reserve(
        &mut self,
        gang: &Gang,
        kinds: FixedBitSet,
        inventory: &Inventory,
        now: Time,
    ) -> Result<(), Refusal> {
        let (rank, slots) = (gang.rank, &gang.shape.slots);
        self.stalls.inherit(rank.work, inventory.grants().any_stuck(), now);
        if !inventory.could_fit(slots) {
            return Err(Refusal::Impossible);
        }
        let view = self.viewpoint(gang);
        let choice = Choice { slots, view, kinds, is_left: |id| self.is_left_for(id, rank), inventory };
        let idle_for_younger = self.by_rank.range(rank..).flat_map(|(_, younger)| younger.idle()).copied();
        let placement = choice.plan(&self.openings, idle_for_younger).ok_or(Refusal::TooLittleLeft)?;
        let executors: Vec<_> = placement.iter().map(|&(executor, _)| executor).collect();
        self.by_rank.insert(rank, Reservation::new(gang, view, placement));
        for id in executors {
            self.take(id, rank, inventory);
            self.share_changed(id, inventory);
        }
        Ok(())
    }

    /// Moves reserved slots to the executors that have gained room, where that leaves less to wait for.
    /// Only reservations that may use the kinds that are `worth_trying` are looked at.
    pub fn move_to(&mut self, freed: &[ExecutorId], worth_trying: &FixedBitSet, inventory: &Inventory) {
        let may_gain =
            |held: &&Reservation| !held.is_covered() && inventory.kinds().touches(held.slots(), worth_trying);
        for rank in self.iter().filter(may_gain).map(Reservation::rank).collect::<Vec<_>>() {
            freed.iter().for_each(|&id| self.move_slots_to(id, rank, inventory));
        }
    }

    fn move_slots_to(&mut self, id: ExecutorId, rank: Rank, inventory: &Inventory) {
        let (Some(executor), Some(reservation)) = (inventory.executors().get(id), self.get(rank)) else {
            return;
        };
        // Tasks have been ended for a gang that is clearing, and others would have to be if it lost the room.
        let keeps_it = |holder: Rank| holder < rank || holder > rank && self.by_rank[&holder].is_clearing();
        if !executor.is_usable()
            || !inventory.kinds().admits(reservation.slots(), executor.kind())
            || self.holder(id).is_some_and(keeps_it)
        {
            return;
        }
        let outlook = Outlook::new(executor, reservation.view(), inventory);
        while let Some((group, from)) = self.by_rank[&rank].slot_worth_moving(id, &outlook, inventory) {
            self.take(id, rank, inventory);
            self.by_rank.entry(rank).and_modify(|reservation| reservation.move_slot(group, from, id));
            self.share_changed(from, inventory);
            self.share_changed(id, inventory);
        }
    }

    /// Makes a gang the holder of an executor. A younger gang that held it loses its whole reservation.
    fn take(&mut self, id: ExecutorId, rank: Rank, inventory: &Inventory) {
        if let Some(younger) = self.holder(id).filter(|&holder| holder > rank) {
            self.drop(younger, inventory);
        }
        self.holders.insert(id, rank);
    }

    /// Drops the whole reservation that has a share on this executor, if there is one.
    pub fn drop_from(&mut self, id: ExecutorId, inventory: &Inventory) {
        if let Some(holder) = self.holder(id) {
            self.drop_and_advance(holder, inventory);
        }
    }

    /// A rival that is now first in line is dropped too, to be planned afresh. Those behind it only move
    /// to the room that is left.
    fn drop_and_advance(&mut self, rank: Rank, inventory: &Inventory) {
        let Some(dropped) = self.drop(rank, inventory) else { return };
        let kinds = inventory.kinds();
        let is_next = |younger: &&Reservation| {
            kinds.compete(dropped.slots(), younger.slots())
                && self.older_rivals(younger.rank(), younger.slots(), kinds).next().is_none()
        };
        let next = self.by_rank.range(rank..).map(|(_, younger)| younger).filter(is_next);
        for rank in next.map(Reservation::rank).collect::<Vec<_>>() {
            self.drop(rank, inventory);
        }
    }

    /// A gang that still waits reserves again in the next offers.
    fn drop(&mut self, rank: Rank, inventory: &Inventory) -> Option<Reservation> {
        let reservation = self.by_rank.remove(&rank)?;
        self.changes.push_back(Change::Dropped { rank, shape: reservation.shape().clone() });
        for (id, _) in reservation.demands() {
            self.holders.remove(&id);
            self.changes.push_back(Change::Unreserved(id));
            self.share_changed(id, inventory);
        }
        Some(reservation)
    }

    fn share_changed(&mut self, id: ExecutorId, inventory: &Inventory) {
        self.changes.push_back(Change::Share { kind: inventory[id].kind() });
        self.update(id, inventory);
    }

    /// Brings the reservation on an executor, and its open vcores, up to date with it.
    fn update(&mut self, id: ExecutorId, inventory: &Inventory) {
        let executor = &inventory[id];
        let mut open = executor.usable_vcores();
        if let Some(reservation) = self.holders.get(&id).and_then(|holder| self.by_rank.get_mut(holder)) {
            let lending_terms =
                |reservation: &Reservation| (reservation.not_before(), reservation.is_clearing());
            let before = lending_terms(reservation);
            match reservation.update(id, Outlook::new(executor, reservation.view(), inventory)) {
                Some(spare) => open = open.min(spare),
                None => {
                    self.holders.remove(&id);
                    if !reservation.wants_every_vcore() {
                        self.changes.push_back(Change::MovedOff { kind: executor.kind() });
                    }
                }
            }
            if lending_terms(reservation) != before {
                self.changes.push_back(Change::LendingTerms(reservation.shape().clone()));
            }
        }
        self.openings.set(id, executor.kind(), open);
    }

    /// Says whether a covered reservation waits for evicted tasks to go.
    pub fn set_clearing(&mut self, rank: Rank, is_clearing: bool) {
        self.by_rank.entry(rank).and_modify(|reservation| reservation.set_clearing(is_clearing));
    }

    pub fn observe_run(&mut self, ran: Duration, now: Time) {
        self.stalls.observe_run(ran, self.strategy.longest_usual_run, now);
    }

    /// Works out when each drain will have stalled.
    pub fn watch_drains(&mut self, queues: &Queues, now: Time) {
        if !self.strategy.drains_stall {
            return;
        }
        let tasks_wait = !queues.blocking().is_empty();
        for (&rank, reservation) in &mut self.by_rank {
            // Gangs with time limits are served by lending, and need no stall.
            let gangs_wait =
                queues.gangs().without_limit() > usize::from(reservation.shape().time_limit.is_none());
            let before = reservation.wasting_since();
            reservation.watch_waste(tasks_wait || gangs_wait, now);
            let since = reservation.wasting_since();
            if since != before {
                let patience = self.strategy.patience_of_drains(self.stalls.count(rank.work));
                self.changes.push_back(Change::StallsAt(rank, since.map(|since| since + patience)));
            }
        }
    }

    /// Gives up a drain that has stalled, if it waits for a task that is stuck. Returns the grants that must
    /// then be marked as stuck, so that its gang reserves around them if it can.
    pub fn give_up(&mut self, rank: Rank, inventory: &Inventory, queues: &Queues, now: Time) -> Vec<GrantId> {
        let Some(since) = self.by_rank.get_mut(&rank).and_then(Reservation::end_waste) else {
            return Vec::new();
        };
        let stuck = self.stalls.stuck(since, now, inventory, queues.blocking());
        if !stuck.iter().any(|&id| self.holder(inventory[id].executor()) == Some(rank)) {
            return Vec::new();
        }
        self.drop_and_advance(rank, inventory);
        self.stalls.record(rank.work, now);
        stuck
    }

    pub fn assert_invariants(&self, inventory: &Inventory, queues: &Queues) {
        assert_eq!(self.changes, [], "changes were not passed on");
        for (&rank, reservation) in &self.by_rank {
            assert!(queues.gangs().get(rank.work).is_some(), "a reservation outlived its gang");
            assert!(reservation.demands().all(|(id, _)| self.holder(id) == Some(rank)));
            reservation.assert_invariants(inventory);
        }
        for (id, executor) in inventory.executors().iter() {
            let share = self.on(id).map(|held| held.share_on(id));
            let spare = share.map(|(demand, outlook)| (outlook.room() - demand).vcores);
            let open = executor.usable_vcores().min(spare.unwrap_or(u32::MAX));
            assert_eq!(
                self.openings.on(id),
                (open > 0).then_some((executor.kind(), open)),
                "openings of {id}"
            );
        }
    }

    /// Holds once the offers have nothing left to look at.
    pub fn assert_starved_gangs_reserve(&self, inventory: &Inventory, queues: &Queues, now: Time) {
        if inventory.grants().any_stuck() {
            return;
        }
        for (shape, members) in queues.gangs().classes() {
            let Some(&rank) = members.first().filter(|&&rank| self.get(rank).is_none()) else { continue };
            let should_reserve = queues.gangs()[rank.work].is_starved(now)
                && self.older_rivals(rank, &shape.slots, inventory.kinds()).next().is_none()
                && !queues.yields_to_turn(shape)
                && inventory.could_fit(&shape.slots);
            assert!(!should_reserve, "a starved gang has no reservation");
        }
    }
}

impl Index<Rank> for Reservations {
    type Output = Reservation;

    fn index(&self, rank: Rank) -> &Reservation {
        &self.by_rank[&rank]
    }
}

#[cfg(test)]
pub(crate) mod tests;
