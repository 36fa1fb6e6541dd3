//! Making, moving and dropping reservations.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use gangway_common::{ExecutorId, Resources, Time};

use crate::fit::{Placement, fit, largest_first};
use crate::gang_queue::{Gang, Rank};
use crate::outlook::{Outlook, Viewpoint};
use crate::reservation::Reservation;
use crate::{Admission, Slots, WorkId};

impl Admission {
    pub(crate) fn reservation_of(&self, work: WorkId) -> Option<usize> {
        self.reservations.iter().position(|reservation| reservation.rank.work == work)
    }

    pub(crate) fn viewpoint(&self, gang: &Gang) -> Viewpoint {
        Viewpoint {
            priority: gang.shape.priority,
            stalled_at: self.gangs.stalled.get(&gang.rank.work).copied(),
            declares_memory: gang.shape.slots.iter().all(|slots| slots.each.memory > 0),
        }
    }

    /// Whether the slots would fit if the usable executors had nothing else to do.
    pub fn could_fit(&self, slots: &[Slots]) -> bool {
        u64::from(Slots::total(slots).vcores) <= self.executors.vcores
            && fit(slots, self.executors.usable().map(|(id, executor)| (id, executor.capacity))).is_some()
    }

    /// Reserves for a starved gang among the executors that older reservations have left.
    pub(crate) fn reserve(&mut self, rank: Rank) -> Option<usize> {
        let index = self.reservations.partition_point(|older| older.rank < rank);
        self.inherit_stalls(rank.work);
        let gang = &self.gangs[rank.work];
        let (shape, view) = (gang.shape.clone(), self.viewpoint(gang));
        if !self.could_fit(&shape.slots) {
            self.gangs.mark_impossible(&shape, self.executors.version);
            return None;
        }
        let left =
            self.executors.usable().filter(|(_, executor)| executor.holder.is_none_or(|held| held >= index));
        let outlooks: Vec<_> = left.map(|(id, executor)| (id, self.outlook(executor, view))).collect();
        let any = fit(&shape.slots, outlooks.iter().map(|(id, outlook)| (*id, outlook.eventually())))?;
        let placement = soonest(&shape.slots, &outlooks).unwrap_or(any);

        self.drop_reservations_from(index);
        let executors: Vec<_> = placement.iter().map(|&(executor, _)| executor).collect();
        self.reservations.push(Reservation::new(rank, shape, view, placement));
        for executor in executors {
            self.executors[executor].holder = Some(index);
            self.refresh(executor);
        }
        Some(index)
    }

    /// Younger reservations go too: they were made from what this one left, and are made again.
    pub(crate) fn drop_reservations_from(&mut self, index: usize) {
        for reservation in self.reservations.split_off(index) {
            self.reserve_again = true;
            for &executor in reservation.shares.keys() {
                self.executors[executor].holder = None;
                self.refresh(executor);
            }
        }
    }

    /// Brings the indexes and the executor's reservation up to date with it.
    pub(crate) fn refresh(&mut self, id: ExecutorId) {
        let mut unreserved = u32::MAX;
        if let Some(holder) = self.executors[id].holder {
            let outlook = self.outlook(&self.executors[id], self.reservations[holder].view);
            let reservation = &mut self.reservations[holder];
            if reservation.update(id, &outlook) {
                unreserved = (outlook.room - reservation.demand_on(id)).vcores;
            } else {
                self.executors[id].holder = None;
                self.reserve_again |= !reservation.wants_every_vcore();
            }
        }
        self.executors.reindex(id, unreserved);
    }

    /// Moves reserved slots to the executors that have gained room, where that leaves less to wait for.
    pub(crate) fn move_reservations(&mut self) {
        let mut freed = std::mem::take(&mut self.freed);
        freed.sort_unstable();
        freed.dedup();
        let mut index = 0;
        while index < self.reservations.len() {
            for &executor in &freed {
                self.move_slots_to(executor, index);
            }
            index += 1;
        }
        freed.clear();
        self.freed = freed;
    }

    fn move_slots_to(&mut self, id: ExecutorId, index: usize) {
        let Some(executor) = self.executors.get(id) else { return };
        if !executor.is_usable() || executor.holder.is_some_and(|holder| holder < index) {
            return;
        }
        let outlook = self.outlook(executor, self.reservations[index].view);
        while let Some((group, from)) = self.slot_worth_moving(index, id, &outlook) {
            if let Some(younger) = self.executors[id].holder.filter(|&holder| holder > index) {
                self.drop_reservations_from(younger);
            }
            self.executors[id].holder = Some(index);
            self.reservations[index].move_slot(group, from, id);
            self.refresh(from);
            self.refresh(id);
        }
    }

    /// Every move lowers what is missing, so a reservation cannot wander for ever.
    fn slot_worth_moving(
        &self,
        index: usize,
        to: ExecutorId,
        outlook: &Outlook,
    ) -> Option<(usize, ExecutorId)> {
        let reservation = &self.reservations[index];
        let (demand, eventually) = (reservation.demand_on(to), outlook.eventually());
        let before = outlook.distance(demand);
        let &(worst, from) = reservation.short.iter().rev().find(|&&(_, from)| from != to)?;
        let (outlook_there, demand_there) =
            (self.outlook(&self.executors[from], reservation.view), reservation.demand_on(from));
        let slots = reservation.shape.slots.iter().zip(&reservation.shares[&from].counts);
        let group = slots.into_iter().position(|(slots, &count)| {
            let after = outlook.distance(demand + slots.each);
            let relief = worst.missing - outlook_there.distance(demand_there - slots.each).missing;
            count > 0
                && eventually.covers(demand + slots.each)
                && after.missing - before.missing < relief
                && after.not_before <= worst.not_before
        })?;
        Some((group, from))
    }
}

/// Gives each slot to the executor that is likely to have room for it soonest, and pauses the least.
fn soonest(groups: &[Slots], outlooks: &[(ExecutorId, Outlook)]) -> Option<Placement> {
    let mut demands = vec![Resources::NONE; outlooks.len()];
    let mut counts = vec![Vec::new(); outlooks.len()];
    for group in largest_first(groups) {
        let Slots { each, count } = groups[group];
        let offer = |index: usize, demand: Resources| -> Option<Reverse<(Time, u32, u32, usize)>> {
            let outlook = &outlooks[index].1;
            let (before, after) = (outlook.distance(demand), outlook.distance(demand + each));
            let displaced = ((demand + each).least(outlook.room) - outlook.free).vcores;
            let offer = Reverse((after.not_before, after.missing - before.missing, displaced, index));
            outlook.eventually().covers(demand + each).then_some(offer)
        };
        let mut offers: BinaryHeap<_> =
            (0..outlooks.len()).filter_map(|index| offer(index, demands[index])).collect();
        for _ in 0..count {
            let Reverse((.., index)) = offers.pop()?;
            demands[index] += each;
            counts[index].resize(groups.len(), 0);
            counts[index][group] += 1;
            offers.extend(offer(index, demands[index]));
        }
    }
    let placement = outlooks.iter().map(|&(executor, _)| executor).zip(counts);
    Some(placement.filter(|(_, counts)| !counts.is_empty()).collect())
}
