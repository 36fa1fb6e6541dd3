//! Making, moving and dropping reservations.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use gangway_common::ExecutorId;

use crate::executors::{Executor, Executors};
use crate::fit::{Placement, largest_first};
use crate::gang_queue::{Gang, Rank, Shape};
use crate::outlook::{Outlook, Viewpoint};
use crate::reservation::Reservation;
use crate::{Admission, Resources, Slots};

/// Up to this many executors, a reservation weighs them all. In a larger cluster it starts from a sample,
/// and moves to others as they gain room.
const WEIGHED: usize = 512;
/// How many of each sort a sample has, beyond one for each slot.
const SAMPLED: usize = 32;
/// Each reservation costs a pass over the executors to make, so the number that compete is bounded.
const MOST_RESERVATIONS: usize = 16;

impl Admission {
    pub(crate) fn viewpoint(&self, gang: &Gang) -> Viewpoint {
        Viewpoint {
            priority: gang.shape.priority,
            stalled_at: self.gangs.stalled.get(&gang.rank.work).copied(),
            declares_memory: gang.shape.slots.iter().all(|slots| slots.each.memory > 0),
            is_lone_task: gang.shape.lone_task,
        }
    }

    /// Whether the slots would fit if the usable executors had nothing else to do.
    pub fn could_fit(&self, slots: &[Slots]) -> bool {
        let capacities = self.executors.usable_for(slots).map(|(id, executor)| (id, executor.capacity));
        u64::from(Slots::total(slots).vcores) <= self.executors.total.vcores
            && self.fit(slots, capacities).is_some()
    }

    /// As [`Self::could_fit`], on the executors that the caller counts, whether or not they are usable now.
    pub fn could_fit_on(&self, slots: &[Slots], counts: impl Fn(ExecutorId) -> bool) -> bool {
        let counted = self.executors.iter().filter(|&(id, _)| counts(id));
        let eligible = counted.filter(|(_, executor)| self.executors.kinds.admits(slots, executor.kind));
        self.fit(slots, eligible.map(|(id, executor)| (id, executor.capacity))).is_some()
    }

    /// The kinds of executor in which older reservations leave a gang anything to reserve.
    pub(crate) fn kinds_left_for(&self, rank: Rank, shape: &Shape) -> Option<FixedBitSet> {
        let kinds = &self.executors.kinds;
        let mut left = kinds.eligible_for(&shape.slots);
        for (count, older) in (1..).zip(self.older_rivals(rank, &shape.slots)) {
            if older.wants_every_vcore() {
                older
                    .shape
                    .slots
                    .iter()
                    .for_each(|slots| left.difference_with(&kinds.verdicts(slots.rules).eligible));
            }
            let has_none = |slots: &Slots| kinds.verdicts(slots.rules).eligible.is_disjoint(&left);
            if count == MOST_RESERVATIONS || shape.slots.iter().any(has_none) {
                return None;
            }
        }
        Some(left)
    }

    pub(crate) fn older_rivals(&self, rank: Rank, slots: &[Slots]) -> impl Iterator<Item = &Reservation> {
        let older = self.reservations.range(..rank).map(|(_, older)| older);
        older.filter(move |older| self.executors.kinds.compete(&older.shape.slots, slots))
    }

    /// Reserves for a starved gang among the executors of these kinds that older reservations have left.
    pub(crate) fn reserve(&mut self, rank: Rank, kinds: FixedBitSet) -> Option<()> {
        self.inherit_stalls(rank.work);
        let gang = &self.gangs[rank.work];
        let (shape, view) = (gang.shape.clone(), self.viewpoint(gang));
        if !self.could_fit(&shape.slots) {
            self.gangs.mark_impossible(&shape, self.executors.version);
            return None;
        }
        let sample = self.sample(rank, &shape.slots, &kinds).and_then(|sample| {
            self.plan_reservation(rank, view, sample.into_iter().map(|id| (id, &self.executors[id])))
        });
        let placement =
            sample.or_else(|| self.plan_reservation(rank, view, self.executors.usable_in(kinds)))?;
        let executors: Vec<_> = placement.iter().map(|&(executor, _)| executor).collect();
        executors.iter().for_each(|&executor| self.take_from_younger(executor, rank));
        self.reservations.insert(rank, Reservation::new(rank, shape, view, placement));
        for executor in executors {
            self.executors[executor].holder = Some(rank);
            self.refresh(executor);
        }
        Some(())
    }

    fn plan_reservation<'a>(
        &self,
        rank: Rank,
        view: Viewpoint,
        executors: impl Iterator<Item = (ExecutorId, &'a Executor)>,
    ) -> Option<Placement> {
        let slots = &self.gangs[rank.work].shape.slots;
        let left = executors.filter(|(_, executor)| executor.is_left_for(rank));
        let outlooks: Vec<_> = left.map(|(id, executor)| (id, self.outlook(executor, view))).collect();
        let any = self.fit(slots, outlooks.iter().map(|(id, outlook)| (*id, outlook.eventually())))?;
        Some(soonest(slots, &outlooks, &self.executors).unwrap_or(any))
    }

    /// Some with free vcores, some with tasks that make way, and some others.
    fn sample(&self, rank: Rank, slots: &[Slots], eligible: &FixedBitSet) -> Option<Vec<ExecutorId>> {
        let kinds = &self.executors.kinds;
        if eligible.ones().map(|kind| kinds.all[kind].members.len()).sum::<usize>() <= WEIGHED {
            return None;
        }
        let most = SAMPLED + slots.iter().map(|slots| slots.count as usize).sum::<usize>();
        let is_usable = |&id: &ExecutorId| {
            eligible.contains(self.executors[id].kind) && self.executors[id].is_left_for(rank)
        };
        let open = kinds
            .with_free
            .intersection(eligible)
            .flat_map(|kind| kinds.all[kind].by_open.iter().rev().map(|&(_, id)| id));
        let younger = self.reservations.range(rank..).flat_map(|(_, younger)| younger.idle.iter().copied());
        let mut sample: Vec<_> =
            open.filter(is_usable).take(most).chain(younger.filter(is_usable).take(most)).collect();
        sample.extend(self.executors.yielding.iter().copied().filter(is_usable).take(most));
        sample.extend(
            self.executors.usable_in(eligible.clone()).map(|(id, _)| id).filter(is_usable).take(most),
        );
        sample.sort_unstable();
        sample.dedup();
        Some(sample)
    }

    /// A rival that is now first in line is planned afresh. Those behind it only move to the room that is left.
    pub(crate) fn drop_reservation(&mut self, rank: Rank) {
        let Some(shape) = self.release_reservation(rank) else { return };
        let is_next = |younger: &&Reservation| {
            self.executors.kinds.compete(&shape.slots, &younger.shape.slots)
                && self.older_rivals(younger.rank, &younger.shape.slots).next().is_none()
        };
        let next = self.reservations.range(rank..).map(|(_, younger)| younger).filter(is_next);
        for rank in next.map(|younger| younger.rank).collect::<Vec<_>>() {
            self.release_reservation(rank);
        }
    }

    fn take_from_younger(&mut self, id: ExecutorId, rank: Rank) {
        if let Some(younger) = self.executors[id].holder.filter(|&holder| holder > rank) {
            self.release_reservation(younger);
        }
    }

    /// A gang that still waits reserves again in the next offers.
    fn release_reservation(&mut self, rank: Rank) -> Option<Arc<Shape>> {
        let Reservation { shape, shares, .. } = self.reservations.remove(&rank)?;
        self.executors.kinds.reopen_for(&shape.slots);
        for executor in shares.into_keys() {
            self.executors[executor].holder = None;
            self.freed.push(executor);
            self.refresh(executor);
        }
        Some(shape)
    }

    /// Brings the indexes and the executor's reservation up to date with it.
    pub(crate) fn refresh(&mut self, id: ExecutorId) {
        let mut unreserved = u32::MAX;
        if let Some(holder) = self.executors[id].holder
            && let outlook = self.outlook(&self.executors[id], self.reservations[&holder].view)
            && let Some(reservation) = self.reservations.get_mut(&holder)
        {
            let (room, terms) = (outlook.room, (reservation.not_before(), reservation.clearing));
            let is_held = reservation.update(id, outlook);
            if terms != (reservation.not_before(), reservation.clearing) {
                // What it can lend elsewhere has changed too.
                reservation
                    .shape
                    .slots
                    .iter()
                    .for_each(|slots| self.executors.kinds.note_change_for(slots.rules));
            }
            if is_held {
                unreserved = (room - reservation.demand_on(id)).vcores;
            } else {
                self.executors[id].holder = None;
                if !reservation.wants_every_vcore() {
                    let kind = self.executors[id].kind;
                    self.executors.kinds.reopened.grow_and_insert(kind);
                }
            }
        }
        self.executors.reindex(id, unreserved);
    }

    /// Moves reserved slots to the executors that have gained room, where that leaves less to wait for.
    pub(crate) fn move_reservations(&mut self) {
        // A move can displace a younger reservation, which frees more.
        while !self.freed.is_empty() {
            let freed = std::mem::take(&mut self.freed);
            self.move_reservations_to(freed);
        }
    }

    fn move_reservations_to(&mut self, mut freed: Vec<ExecutorId>) {
        freed.sort_unstable();
        freed.dedup();
        let is_short = |reservation: &&Reservation| reservation.missing > 0;
        let kinds = &self.executors.kinds;
        let short = self
            .reservations
            .values()
            .filter(is_short)
            .filter(|reservation| kinds.touches(&reservation.shape.slots, &kinds.worth_trying));
        for rank in short.map(|reservation| reservation.rank).collect::<Vec<_>>() {
            freed.iter().for_each(|&executor| self.move_slots_to(executor, rank));
        }
    }

    fn move_slots_to(&mut self, id: ExecutorId, rank: Rank) {
        let (Some(executor), Some(reservation)) = (self.executors.get(id), self.reservations.get(&rank))
        else {
            return;
        };
        // Tasks have been ended for that gang, and others would have to be if it lost the room.
        let is_cleared = |holder: Rank| holder != rank && self.reservations[&holder].clearing;
        if !executor.is_usable()
            || !executor.is_left_for(rank)
            || executor.holder.is_some_and(is_cleared)
            || !self.executors.kinds.admits(&reservation.shape.slots, executor.kind)
        {
            return;
        }
        let outlook = self.outlook(executor, reservation.view);
        while let Some((group, from)) = self.slot_worth_moving(rank, id, &outlook) {
            self.take_from_younger(id, rank);
            self.executors[id].holder = Some(rank);
            self.reservations.entry(rank).and_modify(|reservation| reservation.move_slot(group, from, id));
            self.refresh(from);
            self.refresh(id);
        }
    }

    /// Every move lowers what is missing, so a reservation cannot wander for ever.
    fn slot_worth_moving(
        &self,
        rank: Rank,
        to: ExecutorId,
        outlook: &Outlook,
    ) -> Option<(usize, ExecutorId)> {
        let reservation = &self.reservations[&rank];
        let (demand, eventually) = (reservation.demand_on(to), outlook.eventually());
        let before = outlook.distance(demand);
        let &(worst, from) = reservation.short.iter().rev().find(|&&(_, from)| from != to)?;
        let there = &reservation.shares[&from];
        let slots = reservation.shape.slots.iter().zip(&there.counts);
        let here = |group: usize| reservation.shares.get(&to).map_or(0, |share| share.counts[group]);
        let group = slots.enumerate().position(|(group, (slots, &count))| {
            let after = outlook.distance(demand + slots.each);
            let relief = worst.missing - there.outlook.distance(there.demand - slots.each).missing;
            count > 0
                && here(group) < slots.most_on_one_executor()
                && self.is_eligible(to, slots.rules)
                && eventually.covers(demand + slots.each)
                && after.missing - before.missing < relief
                && after.not_before <= worst.not_before
        })?;
        Some((group, from))
    }
}

/// Gives each slot to the executor that is likely to have room for it soonest, and pauses the least.
fn soonest(groups: &[Slots], outlooks: &[(ExecutorId, Outlook)], executors: &Executors) -> Option<Placement> {
    let mut demands = vec![Resources::NONE; outlooks.len()];
    let mut counts = vec![Vec::new(); outlooks.len()];
    for group in largest_first(groups) {
        let Slots { each, count, rules, apart } = groups[group];
        let offer = |index: usize, demand: Resources| {
            let (id, outlook) = &outlooks[index];
            let penalty = executors.penalty(*id, rules)?;
            let (before, after) = (outlook.distance(demand), outlook.distance(demand + each));
            let displaced = ((demand + each).least(outlook.room) - outlook.free).vcores;
            let offer =
                Reverse((after.not_before, after.missing - before.missing, penalty, displaced, index));
            outlook.eventually().covers(demand + each).then_some(offer)
        };
        let mut offers: BinaryHeap<_> =
            (0..outlooks.len()).filter_map(|index| offer(index, demands[index])).collect();
        for _ in 0..count {
            let Reverse((.., index)) = offers.pop()?;
            demands[index] += each;
            counts[index].resize(groups.len(), 0);
            counts[index][group] += 1;
            offers.extend(offer(index, demands[index]).filter(|_| !apart));
        }
    }
    let placement = outlooks.iter().map(|&(executor, _)| executor).zip(counts);
    Some(placement.filter(|(_, counts)| !counts.is_empty()).collect())
}
