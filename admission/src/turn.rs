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
pub(crate) struct Turn {
    /// In seconds of the whole cluster.
    debt: f64,
    /// How fast the debt has been changing since `as_of`.
    rate: f64,
    as_of: Time,
    pub active: bool,
    /// Of the blocking work that waited at the last offers.
    pub top_priority: Option<i32>,
}

/// The parts of the cluster that each kind of work runs on.
pub(crate) struct Parts {
    pub gangs: f64,
    pub blocking: f64,
}

impl Turn {
    /// Accrues up to `now`. Returns whether that ended a turn.
    pub fn advance(&mut self, now: Time, most: f64) -> bool {
        let repaid = self.deadline().is_some_and(|end| end <= now);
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
        (self.debt, self.rate, self.active) = (0.0, 0.0, false);
    }

    /// When the present turn ends, at the present rate.
    pub fn deadline(&self) -> Option<Time> {
        let left = Duration::try_from_secs_f64(self.debt / -self.rate).ok()?;
        self.active.then(|| self.as_of + left)
    }
}
