//! What is remembered of drains that were given up, for now, because they waited for tasks that do not end.

use std::collections::BTreeMap;
use std::time::Duration;

use gangway_common::Time;
use rustc_hash::FxHashMap;

use crate::inventory::{Grant, Inventory, State};
use crate::order::{BlockingQueue, Tasks};
use crate::request::{GrantId, WorkId};

/// How many times longer than usual a task must have run to count as stuck.
const OVERDUE: u32 = 4;

#[derive(Default)]
pub(super) struct Stalls {
    /// How often each gang's drain has stalled, from when the gang first tries to reserve.
    counts: FxHashMap<WorkId, u32>,
    /// Gangs that plan around the grants found stuck up to the given time.
    stalled_at: BTreeMap<WorkId, Time>,
    /// The longest that a task has lately taken, and when it finished.
    long_run: Duration,
    long_run_ended: Time,
}

impl Stalls {
    pub fn count(&self, work: WorkId) -> u32 {
        self.counts.get(&work).copied().unwrap_or(0)
    }

    pub fn stalled_at(&self, work: WorkId) -> Option<Time> {
        self.stalled_at.get(&work).copied()
    }

    /// The grants that have run since `since` or before, and for much longer than their siblings did and
    /// than any task here lately. Until then a task is slow and not stuck.
    pub fn stuck(
        &self,
        since: Time,
        now: Time,
        inventory: &Inventory,
        queue: &BlockingQueue,
    ) -> Vec<GrantId> {
        let is_overdue = |grant: &Grant| {
            let siblings = queue.get(grant.work()).filter(|_| !grant.is_gang());
            let usual = siblings.map_or(Duration::ZERO, Tasks::longest_run).max(self.recent_long_run(now));
            grant.state() == State::Running && now - grant.started() > usual.saturating_mul(OVERDUE)
        };
        let stuck =
            inventory.grants().iter().filter(|(_, grant)| grant.started() <= since && is_overdue(grant));
        stuck.map(|(id, _)| id).collect()
    }

    /// A long run is remembered for some multiples of its own length.
    fn recent_long_run(&self, now: Time) -> Duration {
        let is_recent = now - self.long_run_ended < self.long_run.saturating_mul(2 * OVERDUE);
        if is_recent { self.long_run } else { Duration::ZERO }
    }

    /// A run counts as at most the `longest_usual`.
    pub fn observe_run(&mut self, ran: Duration, longest_usual: Duration, now: Time) {
        if ran >= self.recent_long_run(now) {
            self.long_run = ran.min(longest_usual);
            self.long_run_ended = now;
        }
    }

    /// A gang that reserves for the first time need not learn again what is stuck. It inherits only
    /// once, or an endless line of younger gangs could keep it out.
    pub fn inherit(&mut self, work: WorkId, any_stuck: bool, now: Time) {
        if self.counts.contains_key(&work) {
            return;
        }
        self.counts.insert(work, 0);
        if any_stuck {
            self.stalled_at.insert(work, now);
        }
    }

    pub fn record(&mut self, work: WorkId, now: Time) {
        self.stalled_at.insert(work, now);
        *self.counts.entry(work).or_default() += 1;
    }

    /// The gangs that had given up on that grant try everything again.
    pub fn stuck_grant_ended(&mut self, stuck_at: Time) {
        self.stalled_at.retain(|_, stalled_at| *stalled_at < stuck_at);
    }

    pub fn forget(&mut self, work: WorkId) {
        self.counts.remove(&work);
        self.stalled_at.remove(&work);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, fair, seconds, task, work};
    use crate::inventory::tests::{executors, run};
    use crate::order::Queues;

    #[test]
    fn a_task_is_not_stuck_while_others_have_lately_taken_about_as_long() {
        let (mut stalls, mut inventory, queues) = (Stalls::default(), executors(&[1]), Queues::new(fair()));
        let grant = run(&mut inventory, 0, task(1));
        stalls.observe_run(seconds(20), seconds(1000), at(20));
        let stuck = |now| stalls.stuck(at(5), at(now), &inventory, queues.blocking());
        assert_eq!([stuck(80), stuck(81)], [vec![], vec![grant]]);
    }

    #[test]
    fn a_gang_inherits_what_is_stuck_only_once() {
        let mut stalls = Stalls::default();
        stalls.inherit(work(1), true, at(10));
        assert_eq!(stalls.stalled_at(work(1)), Some(at(10)));
        stalls.stuck_grant_ended(at(5));
        stalls.inherit(work(1), true, at(20));
        assert_eq!(stalls.stalled_at(work(1)), None);
    }
}
