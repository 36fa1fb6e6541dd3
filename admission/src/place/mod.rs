//! Where work can start now, on open resources or on those that a reservation lends. It changes nothing.

mod lending;

use fixedbitset::FixedBitSet;
use gangway_common::{ExecutorId, Time};
use itertools::Itertools;

use self::lending::Claimant;
use crate::fit::Placement;
use crate::inventory::Inventory;
use crate::order::{Gang, GangOrder};
use crate::request::TaskRequest;
use crate::reserve::{Reservation, Reservations};
use crate::strategy::Strategy;

/// An executor that work might start on, with the reservation that has a share there.
type Candidate<'a> = (ExecutorId, Option<&'a Reservation>);

pub(crate) struct Placer<'a> {
    inventory: &'a Inventory,
    reservations: &'a Reservations,
    strategy: &'a Strategy,
    now: Time,
}

impl<'a> Placer<'a> {
    pub fn new(
        inventory: &'a Inventory,
        reservations: &'a Reservations,
        strategy: &'a Strategy,
        now: Time,
    ) -> Self {
        Placer { inventory, reservations, strategy, now }
    }

    /// Where a task can start now. Among those that suit it best the fullest is preferred, which keeps others whole.
    pub fn place_task(&self, request: &TaskRequest) -> Option<ExecutorId> {
        let claimant = Claimant::task(request, self.strategy, self.now);
        // Paused tasks continue before any new one starts beside them.
        let has_room = |&(id, reservation): &Candidate| {
            let executor = &self.inventory[id];
            !executor.has_paused() && claimant.space(executor.free(), id, reservation).covers(request.each)
        };
        let found = self.inventory.kinds().verdicts(request.rules).tiers().find_map(|tier| {
            let fullest_first = |kind| self.reservations.openings().at_least(request.each.vcores, kind);
            let open =
                self.with_free(tier).flat_map(fullest_first).map(|(_, id)| (id, self.reservations.on(id)));
            open.chain(self.borrowable(&claimant, tier)).find(has_room)
        });
        found.map(|(id, _)| id)
    }

    /// Where a gang can start now, on as few executors as it can.
    pub fn place_gang(&self, gang: &Gang) -> Option<Placement> {
        let (slots, vcores) = (&gang.shape.slots, u64::from(gang.shape.vcores));
        let claimant = Claimant::gang(gang, self.strategy, self.now);
        let eligible = self.inventory.kinds().eligible_for(slots);
        let may_have_enough = vcores <= self.inventory.executors().free_vcores_in(&eligible)
            && (vcores <= self.reservations.open_vcores_in(&eligible, self.inventory)
                || self.borrowable(&claimant, &eligible).next().is_some());
        if !may_have_enough {
            return None;
        }
        let narrowest = slots.iter().map(|slots| slots.each.vcores).min()?;
        // The first group's preferences give the order, and what only other groups may use comes last.
        let first = self.inventory.kinds().verdicts(slots[0].rules);
        let mut for_others = eligible;
        for_others.difference_with(first.eligible());
        let is_borrowable =
            |(_, reservation): &Candidate| reservation.is_some_and(|held| claimant.may_borrow(held));
        let candidates = first.tiers().chain([&for_others]).flat_map(|tier| {
            let emptiest_first = |kind| self.reservations.openings().at_least(narrowest, kind).rev();
            let open = self.with_free(tier).map(emptiest_first).kmerge_by(|one, other| one > other);
            let open = open.map(|(_, id)| (id, self.reservations.on(id)));
            open.filter(|candidate| !is_borrowable(candidate)).chain(self.borrowable(&claimant, tier))
        });
        let space =
            |(id, reservation): Candidate| (id, claimant.space(self.inventory[id].free(), id, reservation));
        self.inventory.fit(slots, candidates.map(space))
    }

    /// Those of the kinds that are `worth_trying` in which a gang with no reservation could have vcores. One
    /// that is only older than a reservation is tried before that reservation's gang starts.
    pub fn kinds_for_gangs(&self, priority: i32, worth_trying: &FixedBitSet) -> FixedBitSet {
        let has_open = |&kind: &usize| self.reservations.openings().vcores_in(kind) > 0;
        let mut found: FixedBitSet = worth_trying.ones().filter(has_open).collect();
        for reservation in self.reservations.iter().filter(|reservation| !reservation.idle().is_empty()) {
            if reservation.shape().priority < priority || reservation.not_before() > self.now {
                found.union_with(&self.inventory.kinds().eligible_for(reservation.slots()));
            }
        }
        found.intersect_with(worth_trying);
        found
    }

    /// Lending to the shortest first lets the most gangs through before a reservation is due.
    pub fn order_for_gangs(&self) -> GangOrder {
        if self.strategy.shortest_borrows_first && !self.reservations.is_empty() {
            GangOrder::ShortestFirst
        } else {
            GangOrder::OldestFirst
        }
    }

    fn with_free(&self, kinds: &'a FixedBitSet) -> impl Iterator<Item = usize> {
        self.inventory.executors().kinds_with_free().intersection(kinds)
    }

    /// The reserved executors of these kinds on which the claimant might borrow free vcores.
    fn borrowable(&self, claimant: &Claimant, kinds: &FixedBitSet) -> impl Iterator<Item = Candidate<'a>> {
        let lenders = self.reservations.iter().filter(|reservation| {
            !reservation.idle().is_empty()
                && claimant.may_borrow(reservation)
                && self.inventory.kinds().touches(reservation.slots(), kinds)
        });
        let idle = lenders.flat_map(|lender| lender.idle().iter().map(move |&id| (id, Some(lender))));
        idle.filter(|&(id, _)| kinds.contains(self.inventory[id].kind()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, fair, gang, seconds, task};
    use crate::inventory::tests::{executors, run};
    use crate::order::tests::waiting;
    use crate::reserve::tests::reserved;

    #[test]
    fn a_task_takes_the_fullest_executor_and_a_gang_the_emptiest() {
        let (mut inventory, strategy) = (executors(&[3, 2, 4]), fair());
        let reservations = reserved(&mut inventory, &[]);
        let placer = Placer::new(&inventory, &reservations, &strategy, at(0));
        assert_eq!(placer.place_task(&task(2)), Some(ExecutorId(1)));
        let placement = placer.place_gang(&waiting(1, gang(5, 1)));
        assert_eq!(placement, Some(vec![(ExecutorId(2), vec![4]), (ExecutorId(0), vec![1])]));
    }

    #[test]
    fn reserved_vcores_go_only_to_work_that_cannot_delay_the_gang_or_outranks_it() {
        let limited = |limit| TaskRequest { time_limit: Some(seconds(limit)), ..task(1) };
        let mut inventory = executors(&[2]);
        run(&mut inventory, 0, limited(30));
        let reservations = reserved(&mut inventory, &[&waiting(1, gang(2, 1))]);
        let requests = [
            task(1),
            limited(21),
            limited(20),
            TaskRequest { pausable: true, ..task(1) },
            TaskRequest { restartable: true, ..task(1) },
            TaskRequest { priority: 1, ..task(1) },
        ];
        let starts = |strategy| {
            let placer = Placer::new(&inventory, &reservations, &strategy, at(10));
            requests.map(|request| placer.place_task(&request).is_some())
        };
        assert_eq!(starts(fair()), [false, false, true, true, true, true]);
        let mut never_lends = fair();
        never_lends.lends = false;
        assert_eq!(starts(never_lends), [false, false, false, false, false, true]);
    }
}
