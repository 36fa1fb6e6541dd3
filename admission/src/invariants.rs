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
