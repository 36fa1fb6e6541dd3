//! Chooses the tasks to evict or pause for a gang whose reservation is covered, and those to resume afterwards.
//!
//! It only chooses. Each choice must be carried out before the next is asked for.

use std::cmp::Reverse;

use gangway_common::ExecutorId;

use crate::inventory::{Inventory, State};
use crate::order::BlockingQueue;
use crate::request::GrantId;
use crate::reserve::{Reservation, Reservations, Viewpoint};
use crate::resources::Resources;

/// The making of way for one gang: first all evictions, and then, if that leaves none to wait for, the pauses.
pub(crate) struct Preemption {
    view: Viewpoint,
    /// The executors on which too little is free, with what the gang needs there.
    crowded: Vec<(ExecutorId, Resources)>,
    /// How many of `crowded` need no more evictions, and how many no more pauses.
    evicted_on: usize,
    paused_on: usize,
    /// The tasks that may still be paused on the next of `crowded`, once that has been looked at.
    pausable: Option<Vec<GrantId>>,
    waits_for_evictions: bool,
}

impl Preemption {
    pub fn new(reservation: &Reservation, inventory: &Inventory) -> Preemption {
        Preemption {
            view: reservation.view(),
            crowded: reservation
                .demands()
                .filter(|&(id, demand)| !inventory[id].free().covers(demand))
                .collect(),
            evicted_on: 0,
            paused_on: 0,
            pausable: None,
            waits_for_evictions: false,
        }
    }

    /// Whether evicted tasks must go before the gang can start. It is known once there is no more to evict.
    pub fn waits_for_evictions(&self) -> bool {
        self.waits_for_evictions
    }

    /// Evicts only what pausing cannot make up for.
    pub fn next_to_evict(&mut self, inventory: &Inventory) -> Option<GrantId> {
        while let Some(&(id, demand)) = self.crowded.get(self.evicted_on) {
            let executor = &inventory[id];
            let pausable = self.view.pausable(executor, inventory);
            let by_pausing = pausable.iter().map(|&id| Resources::vcores(inventory[id].holds().vcores)).sum();
            let evicted = inventory.grants_on(executor).filter(|(_, grant)| grant.state() == State::Evicted);
            let by_evicting = evicted.map(|(_, grant)| grant.holds()).sum();
            let kept = executor.used() - by_pausing;
            let lack = demand - (executor.capacity() - (kept - by_evicting));
            let helps = |id: GrantId, holds: Resources| {
                let frees_vcores = lack.vcores > 0 && holds.vcores > 0 && !pausable.contains(&id);
                frees_vcores || !lack.least(holds).without_vcores().is_none()
            };
            let victims = inventory
                .grants_on(executor)
                .filter(|&(id, grant)| self.view.may_evict(grant) && helps(id, grant.holds()));
            // The youngest has the least work to lose.
            if let Some((victim, _)) = victims.max_by_key(|&(id, grant)| (grant.started(), id)) {
                return Some(victim);
            }
            self.waits_for_evictions |= !(executor.capacity() - kept).covers(demand);
            self.evicted_on += 1;
        }
        None
    }

    /// Takes from the lowest priority, and then from the jobs that have the most running, which evens out
    /// their shares. Nothing is paused until evicted tasks have gone, so that no pause is longer than it must be.
    pub fn next_to_pause(&mut self, inventory: &Inventory, queue: &BlockingQueue) -> Option<GrantId> {
        if self.waits_for_evictions {
            return None;
        }
        while let Some(&(id, demand)) = self.crowded.get(self.paused_on) {
            let executor = &inventory[id];
            let pausable = self.pausable.get_or_insert_with(|| self.view.pausable(executor, inventory));
            let cost = |&position: &usize| {
                let grant = &inventory[pausable[position]];
                (grant.request().priority, Reverse((queue.running_weight(grant.work().job), grant.started())))
            };
            if executor.free_vcores() < demand.vcores
                && let Some(position) = (0..pausable.len()).min_by_key(cost)
            {
                return Some(pausable.swap_remove(position));
            }
            self.pausable = None;
            self.paused_on += 1;
        }
        None
    }
}

/// The task that has been paused longest on an executor, if it fits there again and no gang is about to start there.
pub(crate) fn next_to_resume(
    id: ExecutorId,
    inventory: &Inventory,
    reservations: &Reservations,
) -> Option<GrantId> {
    let executor = &inventory[id];
    let longest_paused = executor.paused().next()?;
    let fits = executor.free_vcores() >= inventory[longest_paused].request().each.vcores;
    (fits && !reservations.on(id).is_some_and(Reservation::is_clearing)).then_some(longest_paused)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, fair, gang, task};
    use crate::inventory::Edit;
    use crate::inventory::tests::{executors, run};
    use crate::order::Queues;
    use crate::order::tests::waiting;
    use crate::request::TaskRequest;
    use crate::reserve::tests::reserved;

    #[test]
    fn only_what_pausing_cannot_free_is_evicted_and_the_pauses_wait_for_that() {
        let (mut inventory, queues, gang) = (executors(&[3]), Queues::new(fair()), waiting(1, gang(2, 1)));
        let pausable = run(&mut inventory, 0, TaskRequest { pausable: true, ..task(1) });
        let [_, younger] =
            [0; 2].map(|_| run(&mut inventory, 0, TaskRequest { restartable: true, ..task(1) }));
        let reservations = reserved(&mut inventory, &[&gang]);

        let mut preemption = Preemption::new(&reservations[gang.rank], &inventory);
        assert_eq!(preemption.next_to_evict(&inventory), Some(younger));
        inventory.edit_grant(younger, Edit::Evict);
        assert_eq!(preemption.next_to_evict(&inventory), None);
        assert!(preemption.waits_for_evictions());
        assert_eq!(preemption.next_to_pause(&inventory, queues.blocking()), None);

        inventory.release(younger);
        let mut preemption = Preemption::new(&reservations[gang.rank], &inventory);
        assert_eq!(preemption.next_to_evict(&inventory), None);
        assert_eq!(preemption.next_to_pause(&inventory, queues.blocking()), Some(pausable));
        inventory.edit_grant(pausable, Edit::Pause { now: at(5), review_at: at(600) });
        assert_eq!(preemption.next_to_pause(&inventory, queues.blocking()), None);
    }

    #[test]
    fn no_task_resumes_ahead_of_one_that_was_paused_before_it() {
        let mut inventory = executors(&[3]);
        let [large, small] = [2, 1].map(|vcores| run(&mut inventory, 0, task(vcores)));
        inventory.edit_grant(large, Edit::Pause { now: at(1), review_at: at(600) });
        inventory.edit_grant(small, Edit::Pause { now: at(2), review_at: at(600) });
        let in_the_way = run(&mut inventory, 0, task(2));
        let reservations = reserved(&mut inventory, &[]);
        assert_eq!(next_to_resume(ExecutorId(0), &inventory, &reservations), None);
        inventory.release(in_the_way);
        assert_eq!(next_to_resume(ExecutorId(0), &inventory, &reservations), Some(large));
    }
}
