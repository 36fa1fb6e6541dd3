//! The one table of all that is to happen at a later time.

use std::collections::BTreeMap;

use gangway_common::{AttemptId, ExecutorId, Time};
use rustc_hash::FxHashMap;

use crate::region::RegionId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Timer {
    /// The executor may have been silent for too long.
    Silence(ExecutorId),
    /// Some attempt on the executor may have borne a `NoExecute` taint for long enough.
    Eviction(ExecutorId),
    /// The executor has been set aside for long enough.
    Rest(ExecutorId),
    /// An executor that has gone has been listed for long enough.
    Unlisting,
    /// The executors from before a restart have had their time to come back.
    Gathering,
    /// All the gang's executors should have answered.
    Acceptance(AttemptId),
    /// The gang frees the slots that have finished ahead of the rest.
    Linger(AttemptId),
    /// The region may stop keeping off some executor.
    Objection(RegionId),
    /// A finished job has been kept for long enough.
    Expiry,
    /// Pools may have to grow or shrink.
    Pools,
    /// Executors that are to go may have output to hand over.
    Handovers,
}

/// These judge by what is left once work has been placed, so they come after the offers, in this order.
const AFTER_OFFERS: [Timer; 2] = [Timer::Pools, Timer::Handovers];

/// Each timer is set for one time at most. Those of the same time come due in the order of their setting.
#[derive(Default)]
pub(crate) struct Timers {
    in_order: BTreeMap<(Time, u64), Timer>,
    places: FxHashMap<Timer, (Time, u64)>,
    settings: u64,
}

impl Timers {
    /// Replaces any time that it was set for.
    pub fn set(&mut self, timer: Timer, at: Time) {
        self.cancel(timer);
        if at != Time::NEVER {
            self.settings += 1;
            self.in_order.insert((at, self.settings), timer);
            self.places.insert(timer, (at, self.settings));
        }
    }

    /// Leaves it as it is if it is set for an earlier time.
    pub fn set_by(&mut self, timer: Timer, at: Time) {
        if self.places.get(&timer).is_none_or(|&(earlier, _)| at < earlier) {
            self.set(timer, at);
        }
    }

    pub fn cancel(&mut self, timer: Timer) {
        if let Some(place) = self.places.remove(&timer) {
            self.in_order.remove(&place);
        }
    }

    /// Takes the next timer that is due ahead of the offers, with the time that it was set for.
    pub fn pop_due(&mut self, now: Time) -> Option<(Timer, Time)> {
        let (timer, at) = self.first(false).filter(|&(_, at)| at <= now)?;
        self.cancel(timer);
        Some((timer, at))
    }

    /// Takes the next timer that is due after the offers.
    pub fn pop_due_after_offers(&mut self, now: Time) -> Option<Timer> {
        let is_due = |timer: &Timer| self.places.get(timer).is_some_and(|&(at, _)| at <= now);
        let timer = AFTER_OFFERS.into_iter().find(is_due)?;
        self.cancel(timer);
        Some(timer)
    }

    /// While no offers are made, the timers that follow them do not count.
    pub fn next_deadline(&self, offers_are_made: bool) -> Option<Time> {
        self.first(offers_are_made).map(|(_, at)| at)
    }

    fn first(&self, with_followers: bool) -> Option<(Timer, Time)> {
        let mut all = self.in_order.iter().map(|(&(at, _), &timer)| (timer, at));
        all.find(|(timer, _)| with_followers || !AFTER_OFFERS.contains(timer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: Timer = Timer::Linger(AttemptId(2));
    const SECOND: Timer = Timer::Linger(AttemptId(1));

    #[test]
    fn timers_come_due_by_time_and_then_in_the_order_of_their_setting() {
        let mut timers = Timers::default();
        timers.set(Timer::Expiry, Time(9));
        timers.set(FIRST, Time(5));
        timers.set(SECOND, Time(5));
        assert_eq!(timers.pop_due(Time(4)), None);
        let due: Vec<_> = std::iter::from_fn(|| timers.pop_due(Time(8))).collect();
        assert_eq!(due, [(FIRST, Time(5)), (SECOND, Time(5))]);
        assert_eq!(timers.next_deadline(true), Some(Time(9)));
    }

    #[test]
    fn a_timer_has_one_time() {
        let mut timers = Timers::default();
        timers.set(FIRST, Time(5));
        timers.set_by(FIRST, Time(7));
        assert_eq!(timers.next_deadline(true), Some(Time(5)));
        timers.set(FIRST, Time(7));
        assert_eq!(timers.next_deadline(true), Some(Time(7)));
        timers.set(FIRST, Time::NEVER);
        assert_eq!(timers.next_deadline(true), None);
    }

    #[test]
    fn a_timer_that_follows_the_offers_waits_for_them() {
        let mut timers = Timers::default();
        timers.set(Timer::Pools, Time(1));
        timers.set(Timer::Gathering, Time(3));
        assert_eq!((timers.pop_due(Time(2)), timers.next_deadline(false)), (None, Some(Time(3))));
        assert_eq!(timers.pop_due_after_offers(Time(2)), Some(Timer::Pools));
        assert_eq!(timers.pop_due_after_offers(Time(2)), None);
    }
}
