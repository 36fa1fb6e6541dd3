//! What may start on an executor without delaying the gang that has reserved it.

use fixedbitset::FixedBitSet;
use gangway_common::{ExecutorId, Time};
use itertools::Itertools;

use crate::fit::{Placement, fit};
use crate::gang_queue::{Gang, Rank};
use crate::reservation::{Reservation, ReservedShare};
use crate::{Admission, Policy, Resources, Slots, TaskRequest};

/// Work that wants to start now.
struct Claimant {
    /// A gang's place in the queue.
    rank: Option<Rank>,
    priority: i32,
    ends_by: Option<Time>,
    memory: u64,
    pausable: bool,
    restartable: bool,
}

impl Claimant {
    fn would_be_evicted(&self, reservation: &Reservation) -> bool {
        self.restartable && reservation.view.evicts(self.priority)
    }

    fn outranks(&self, reservation: &Reservation) -> bool {
        self.rank.map_or(self.priority > reservation.rank.priority.0, |rank| rank < reservation.rank)
    }
}

impl Admission {
    /// Where a gang can start now, on as few executors as it can.
    pub(crate) fn place_gang(&self, gang: &Gang) -> Option<Placement> {
        let shape = &gang.shape;
        let claimant = Claimant {
            rank: Some(gang.rank),
            priority: shape.priority,
            ends_by: shape.time_limit.map(|limit| self.now + limit),
            memory: 0,
            pausable: false,
            restartable: false,
        };
        let kinds = &self.executors.kinds;
        let borrows = |holder: Rank| self.may_borrow(&claimant, &self.reservations[&holder]);
        let mut eligible = kinds.eligible_for(&shape.slots);
        let (free, open) = self.executors.room_in(&eligible);
        let can_borrow = || self.borrowable(&claimant, &eligible).next().is_some();
        if u64::from(shape.vcores) > free || u64::from(shape.vcores) > open && !can_borrow() {
            return None;
        }
        let narrowest = shape.slots.iter().map(|slots| slots.each.vcores).min()?;
        // The first group's preferences give the order, and what only other groups may use comes last.
        let first = kinds.verdicts(shape.slots[0].rules);
        eligible.difference_with(&first.eligible);
        let candidates = first.tiers.values().chain([&eligible]).flat_map(|tier| {
            let most_open = |kind: usize| kinds.all[kind].by_open.range((narrowest, ExecutorId(0))..).rev();
            let open = kinds.with_free.intersection(tier).map(most_open).kmerge_by(|one, other| one > other);
            let not_borrowed =
                open.map(|&(_, id)| id).filter(|&id| !self.executors[id].holder.is_some_and(borrows));
            not_borrowed.chain(self.borrowable(&claimant, tier))
        });
        self.fit(&shape.slots, candidates.map(|id| (id, self.space(id, &claimant))))
    }

    /// The kinds that have changed, and in which a gang with no reservation could have vcores. One that is
    /// only older than a reservation is tried before that reservation's gang starts.
    pub(crate) fn kinds_for_gangs(&self, priority: i32) -> FixedBitSet {
        let kinds = &self.executors.kinds;
        let mut found: FixedBitSet =
            kinds.worth_trying.ones().filter(|&kind| kinds.all[kind].open > 0).collect();
        for reservation in self.reservations.values().filter(|reservation| !reservation.idle.is_empty()) {
            if reservation.rank.priority.0 < priority || reservation.not_before() > self.now {
                found.union_with(&kinds.eligible_for(&reservation.shape.slots));
            }
        }
        found.intersect_with(&kinds.worth_trying);
        found
    }

    pub(crate) fn fit(
        &self,
        slots: &[Slots],
        spaces: impl Iterator<Item = (ExecutorId, Resources)>,
    ) -> Option<Placement> {
        fit(slots, spaces, |executor, rules| self.executors.penalty(executor, rules))
    }

    /// Where a task can start now. Among those that suit it best the fullest is preferred, which keeps others whole.
    pub(crate) fn place_task(&self, request: TaskRequest) -> Option<ExecutorId> {
        let claimant = Claimant {
            rank: None,
            priority: request.priority,
            ends_by: request.time_limit.map(|limit| self.now + limit),
            memory: request.each.memory,
            pausable: request.pausable,
            restartable: request.restartable,
        };
        let kinds = &self.executors.kinds;
        let has_room = |&id: &ExecutorId| {
            self.executors[id].paused.is_empty() && self.space(id, &claimant).covers(request.each)
        };
        kinds.verdicts(request.rules).tiers.values().find_map(|tier| {
            let fullest = |kind: usize| kinds.all[kind].by_open.range((request.each.vcores, ExecutorId(0))..);
            let open = kinds.with_free.intersection(tier).flat_map(fullest).map(|&(_, id)| id);
            open.chain(self.borrowable(&claimant, tier)).find(has_room)
        })
    }

    /// A quick test of whether the claimant could have more than what the reservation leaves open.
    fn may_borrow(&self, claimant: &Claimant, reservation: &Reservation) -> bool {
        let lends = self.settings.policy != Policy::Drain && !reservation.clearing;
        let gives_way = claimant.pausable || claimant.would_be_evicted(reservation);
        claimant.outranks(reservation) || lends && (gives_way || reservation.not_before() > self.now)
    }

    fn borrowable<'a>(
        &'a self,
        claimant: &'a Claimant,
        kinds: &'a FixedBitSet,
    ) -> impl Iterator<Item = ExecutorId> + 'a {
        let lenders = self.reservations.values().filter(|reservation| {
            !reservation.idle.is_empty()
                && self.may_borrow(claimant, reservation)
                && self.executors.kinds.touches(&reservation.shape.slots, kinds)
        });
        lenders
            .flat_map(|reservation| reservation.idle.iter().copied())
            .filter(|&id| kinds.contains(self.executors[id].kind))
    }

    fn space(&self, id: ExecutorId, claimant: &Claimant) -> Resources {
        let executor = &self.executors[id];
        let free = executor.free();
        let Some(reservation) = executor.holder.map(|holder| &self.reservations[&holder]) else {
            return free;
        };
        let borrows = self.may_borrow(claimant, reservation);
        let not_before = if borrows { reservation.not_before() } else { Time::ZERO };
        if claimant.outranks(reservation) || claimant.ends_by.is_some_and(|end| end <= not_before) {
            return free;
        }
        if reservation.clearing {
            // Anything more would have to be evicted in its turn.
            return free - reservation.demand_on(id);
        }
        let ReservedShare { outlook, demand, .. } = &reservation.shares[&id];
        let spare = free.least(outlook.surely_by(not_before) - *demand);
        if borrows && claimant.would_be_evicted(reservation) {
            free
        } else if borrows && claimant.pausable && Some(claimant.memory) <= outlook.memory_to_pause {
            Resources { vcores: free.vcores, ..spare }
        } else {
            spare
        }
    }
}
