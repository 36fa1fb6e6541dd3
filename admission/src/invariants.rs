//! Everything that must hold between calls, for tests and simulations to check.

use crate::Admission;
use crate::Resources;
use crate::grants::State;

impl Admission {
    /// Panics if the state is not consistent. It visits everything, so it is slow.
    pub fn assert_invariants(&self) {
        let mut free = 0;
        for (id, executor) in self.executors.iter() {
            let grants = || executor.grants.iter().map(|&grant| &self.grants[grant]);
            assert_eq!(executor.used, grants().map(|grant| grant.holds).sum(), "usage of {id}");
            // Memory counts as declared here: a task can be seen to use more than it was given.
            let given = grants().map(|grant| grant.holds.least(grant.request.each)).sum::<Resources>();
            assert!(
                executor.capacity.covers(given) || grants().any(|grant| grant.adopted),
                "{id} is overcommitted"
            );
            let paused = grants().filter(|grant| matches!(grant.state, State::Paused { .. }));
            assert_eq!(executor.paused.len(), paused.count(), "paused tasks of {id}");
            if let Some(holder) = executor.holder {
                assert!(self.reservations[&holder].shares.contains_key(&id), "{id} is held for nothing");
            }
            free += if executor.is_usable() { u64::from(executor.free().vcores) } else { 0 };
        }
        assert_eq!(self.executors.free, free);
        assert_eq!(self.executors.room_in(&self.executors.kinds.with_free).0, free);
        let is_settled = self.executors.kinds.reopened.is_clear()
            && self.gangs.next_deadline().is_none_or(|at| at > self.now);
        for (shape, members) in self.gangs.classes().filter(|_| is_settled && self.grants.stuck == 0) {
            let Some(&rank) = members.first().filter(|rank| !self.reservations.contains_key(rank)) else {
                continue;
            };
            let is_starved = self.gangs[rank.work].starved_at.is_some_and(|at| at <= self.now);
            let is_first =
                self.older_rivals(rank, &shape.slots).next().is_none() && !self.yields_to_turn(shape);
            assert!(
                !(is_starved && is_first && self.could_fit(&shape.slots)),
                "a starved gang has no reservation"
            );
        }
        for (&rank, reservation) in &self.reservations {
            let slots = &reservation.shape.slots;
            assert!(self.gangs.get(reservation.rank.work).is_some(), "a reservation outlived its gang");
            for (group, slots) in slots.iter().enumerate() {
                let reserved: u32 = reservation.shares.values().map(|share| share.counts[group]).sum();
                assert_eq!(reserved, slots.count, "a reservation is for part of a gang");
            }
            for (&id, share) in &reservation.shares {
                let (executor, demand) = (&self.executors[id], reservation.demand_on(id));
                assert!(executor.is_usable() && executor.holder == Some(rank));
                for (slots, &count) in slots.iter().zip(&share.counts).filter(|&(_, &count)| count > 0) {
                    assert!(self.is_eligible(id, slots.rules) && count <= slots.most_on_one_executor());
                }
                assert!(executor.capacity.covers(demand), "a reservation cannot fit on {id}");
                assert_eq!(share.outlook, self.outlook(executor, reservation.view));
                assert_eq!(share.distance, share.outlook.distance(demand));
            }
        }
    }
}
