//! Lets one grant run several very short tasks in a row, which saves a round trip for each.

use std::time::Duration;

use crate::{Admission, WorkId};

/// How many tasks must have finished before their mean says anything.
const SAMPLES: u32 = 8;
const MOST_TASKS: u32 = 255;

impl Admission {
    /// Takes more tasks of `work` out of the queue, to follow one that has just been given a grant.
    ///
    /// The caller must queue again any that has not started `within` this time from now. No gang can become
    /// starved before then, so none is delayed.
    pub fn prefetch(&mut self, work: WorkId, within: Duration) -> u32 {
        let Some(tasks) = self.blocking.get(work).filter(|tasks| tasks.finished >= SAMPLES) else { return 0 };
        let (request, mean) = (tasks.request, tasks.mean_run().unwrap_or(within));
        let gang_is_due = !self.reservations.is_empty()
            || within > self.settings.starvation_threshold
            || self.gangs.next_deadline().is_some_and(|at| at <= self.now + within);
        // What makes way must be known to be running.
        if gang_is_due || request.pausable || request.restartable || mean >= within {
            return 0;
        }
        let in_time = (within / 2).div_duration_f64(mean) as u32;
        // The last tasks go one by one, so that they spread over all vcores.
        let count = in_time.min(tasks.waiting / (2 * tasks.running.max(1))).min(MOST_TASKS);
        self.blocking.set_waiting(work, request, tasks.waiting - count);
        count
    }
}
