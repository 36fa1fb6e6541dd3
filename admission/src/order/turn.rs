//! The blocking queue's turn: a debt that gangs run up while they keep blocking work out.

use std::time::Duration;

use gangway_common::Time;

/// Gangs may run on this part of the cluster without owing anything.
const GANGS_PART: f64 = 0.7;
/// Gangs can also keep blocking work out by reserving what they do not run on. So it is always owed this
/// much for each vcore that they use.
const BLOCKING_PER_GANG: f64 = 0.15;
/// A turn always ends, even if a gang that never ends has most of the cluster.
const SLOWEST_REPAYMENT: f64 = 0.05;

#[derive(Default)]
pub(super) struct Turn {
    /// In seconds of the whole cluster.
    debt: f64,
    /// How fast the debt has been changing since `as_of`.
    rate: f64,
    as_of: Time,
    active: bool,
}

/// The parts of the cluster that each kind of work runs on.
pub(super) struct Parts {
    pub gangs: f64,
    pub blocking: f64,
}

impl Turn {
    pub fn is_active(&self) -> bool {
        self.active
    }

    /// Accrues debt up to `now`, to at `most` that much. Returns whether that ended a turn.
    pub fn advance(&mut self, now: Time, most: f64) -> bool {
        let repaid = self.ends_at().is_some_and(|end| end <= now);
        let accrued = self.debt + self.rate * (now - self.as_of).as_secs_f64();
        self.debt = if repaid { 0.0 } else { accrued.clamp(0.0, most) };
        self.as_of = now;
        self.active &= !repaid;
        repaid
    }

    pub fn owe(&mut self, debt: f64) {
        self.debt = self.debt.max(debt);
    }

    /// Returns whether a turn began.
    pub fn begin_if_owed(&mut self, debt: f64) -> bool {
        let begins = !self.active && self.debt >= debt;
        self.active |= begins;
        begins
    }

    /// Sets the rate from how the cluster is used while blocking work waits.
    pub fn observe(&mut self, Parts { gangs, blocking }: Parts) {
        self.rate = if self.active {
            (gangs - GANGS_PART).min(-SLOWEST_REPAYMENT)
        } else {
            (gangs - GANGS_PART).max(BLOCKING_PER_GANG * gangs - blocking)
        };
    }

    /// Nothing is owed to a queue that is empty.
    pub fn forgive(&mut self) {
        *self = Turn { as_of: self.as_of, ..Turn::default() };
    }

    /// When the present turn ends, at the present rate.
    pub fn ends_at(&self) -> Option<Time> {
        if !self.active {
            return None;
        }
        let left = Duration::try_from_secs_f64(self.debt / -self.rate).ok()?;
        Some(self.as_of + left)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    #[test]
    fn gangs_that_fill_the_cluster_earn_blocking_work_a_turn_that_ends_even_if_they_stay() {
        let mut turn = Turn::default();
        turn.observe(Parts { gangs: 1.0, blocking: 0.0 });
        turn.advance(at(10), 6.0);
        assert!(!turn.begin_if_owed(5.0));
        turn.advance(at(100), 6.0);
        assert!(turn.begin_if_owed(5.0));
        turn.observe(Parts { gangs: 1.0, blocking: 0.0 });
        assert_eq!(turn.ends_at(), Some(at(220)));
        assert!(turn.advance(at(220), 6.0) && !turn.is_active());
    }
}
