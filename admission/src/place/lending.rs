//! What may start on a reserved executor without delaying the gang that has reserved it.

use gangway_common::{ExecutorId, Time};

use crate::order::{Gang, Rank};
use crate::request::TaskRequest;
use crate::reserve::Reservation;
use crate::resources::Resources;
use crate::strategy::Strategy;

/// Work that wants to start now.
pub(super) struct Claimant {
    now: Time,
    /// Whether the policy lends at all.
    lends: bool,
    /// A gang's place in the queue.
    rank: Option<Rank>,
    priority: i32,
    ends_by: Option<Time>,
    memory: u64,
    pausable: bool,
    restartable: bool,
}

impl Claimant {
    pub fn task(request: &TaskRequest, strategy: &Strategy, now: Time) -> Claimant {
        Claimant {
            now,
            lends: strategy.lends,
            rank: None,
            priority: request.priority,
            ends_by: request.time_limit.map(|limit| now + limit),
            memory: request.each.memory,
            pausable: request.pausable,
            restartable: request.restartable,
        }
    }

    pub fn gang(gang: &Gang, strategy: &Strategy, now: Time) -> Claimant {
        Claimant {
            rank: Some(gang.rank),
            ..Claimant::task(&gang.shape.request(Resources::NONE), strategy, now)
        }
    }

    /// A quick test of whether it could have more than what the reservation leaves open.
    pub fn may_borrow(&self, reservation: &Reservation) -> bool {
        let lends = self.lends && !reservation.is_clearing();
        let makes_way = self.pausable || self.would_be_evicted(reservation);
        self.outranks(reservation) || lends && (makes_way || reservation.not_before() > self.now)
    }

    /// How much it may have of what is `free` on an executor, given the reservation that has a share there.
    pub fn space(&self, free: Resources, id: ExecutorId, reservation: Option<&Reservation>) -> Resources {
        let Some(reservation) = reservation else { return free };
        let borrows = self.may_borrow(reservation);
        let not_before = if borrows { reservation.not_before() } else { Time::ZERO };
        if self.outranks(reservation) || self.ends_by.is_some_and(|end| end <= not_before) {
            return free;
        }
        let (demand, outlook) = reservation.share_on(id);
        if reservation.is_clearing() {
            // Anything more would have to be evicted as well.
            return free - demand;
        }
        let spare = free.least(outlook.surely_by(not_before) - demand);
        if borrows && self.would_be_evicted(reservation) {
            free
        } else if borrows && self.pausable && outlook.could_pause(self.memory) {
            Resources { vcores: free.vcores, ..spare }
        } else {
            spare
        }
    }

    fn would_be_evicted(&self, reservation: &Reservation) -> bool {
        self.restartable && reservation.view().evicts(self.priority)
    }

    fn outranks(&self, reservation: &Reservation) -> bool {
        match self.rank {
            Some(rank) => rank < reservation.rank(),
            None => self.priority > reservation.shape().priority,
        }
    }
}
