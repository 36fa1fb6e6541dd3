//! What may start on an executor without delaying the gang that has reserved it.

use gangway_common::{ExecutorId, Resources, Time};

use crate::fit::{Placement, fit};
use crate::gang_queue::{Gang, Rank};
use crate::reservation::Reservation;
use crate::{Admission, Policy, TaskRequest};

/// Work that wants to start now.
struct Claimant {
    /// A gang's place in the queue.
    rank: Option<Rank>,
    priority: i32,
    ends_by: Option<Time>,
    pausable: bool,
    restartable: bool,
}

impl Claimant {
    fn outranks(&self, reservation: &Reservation) -> bool {
        self.rank.map_or(self.priority > reservation.shape.priority, |rank| rank < reservation.rank)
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
            pausable: false,
            restartable: false,
        };
        let borrows = |holder: usize| self.may_borrow(&claimant, &self.reservations[holder]);
        let within_reach =
            if (0..self.reservations.len()).any(borrows) { self.executors.free } else { self.executors.open };
        if u64::from(shape.vcores) > within_reach {
            return None;
        }
        let narrowest = shape.slots.iter().map(|slots| slots.each.vcores).min()?;
        let open = self.executors.by_open.range((narrowest, ExecutorId(0))..).rev().map(|&(_, id)| id);
        let not_borrowed = open.filter(|&id| !self.executors[id].holder.is_some_and(borrows));
        let candidates = not_borrowed.chain(self.borrowable(&claimant));
        fit(&shape.slots, candidates.map(|id| (id, self.space(id, &claimant))))
    }

    /// Where a task can start now. The fullest executor is preferred, which keeps others whole.
    pub(crate) fn place_task(&self, request: TaskRequest) -> Option<ExecutorId> {
        let claimant = Claimant {
            rank: None,
            priority: request.priority,
            ends_by: request.time_limit.map(|limit| self.now + limit),
            pausable: request.pausable,
            restartable: request.restartable,
        };
        let open = self.executors.by_open.range((request.each.vcores, ExecutorId(0))..).map(|&(_, id)| id);
        open.chain(self.borrowable(&claimant)).find(|&id| {
            self.executors[id].paused.is_empty() && self.space(id, &claimant).covers(request.each)
        })
    }

    /// A quick test of whether the claimant could have more than what the reservation leaves open.
    fn may_borrow(&self, claimant: &Claimant, reservation: &Reservation) -> bool {
        let lends = self.settings.policy != Policy::Drain && !reservation.clearing;
        let gives_way = claimant.pausable || claimant.restartable;
        claimant.outranks(reservation) || lends && (gives_way || reservation.not_before() > self.now)
    }

    fn borrowable<'a>(&'a self, claimant: &'a Claimant) -> impl Iterator<Item = ExecutorId> + 'a {
        let lenders = self.reservations.iter().filter(|reservation| self.may_borrow(claimant, reservation));
        lenders.flat_map(|reservation| reservation.idle.iter().copied())
    }

    fn space(&self, id: ExecutorId, claimant: &Claimant) -> Resources {
        let executor = &self.executors[id];
        let free = executor.free();
        let Some(reservation) = executor.holder.map(|holder| &self.reservations[holder]) else { return free };
        let borrows = self.may_borrow(claimant, reservation);
        let not_before = if borrows { reservation.not_before() } else { Time::ZERO };
        if claimant.outranks(reservation) || claimant.ends_by.is_some_and(|end| end <= not_before) {
            return free;
        }
        if reservation.clearing {
            // Anything more would have to be evicted in its turn.
            return free - reservation.demand_on(id);
        }
        let outlook = self.outlook(executor, reservation.view);
        let spare = free.least(outlook.surely_by(not_before) - reservation.demand_on(id));
        if borrows && claimant.restartable {
            free
        } else if borrows && claimant.pausable && !outlook.memory_bound {
            Resources { vcores: free.vcores, ..spare }
        } else {
            spare
        }
    }
}
