//! Like tasks of one job: how many wait and run, and how long those took that have finished.

use std::time::Duration;

use crate::request::TaskRequest;

/// How many tasks must have finished before their mean is trusted for prefetching.
const SAMPLES: u32 = 8;
const MOST_PREFETCHED: u32 = 255;

/// It is kept while any of the tasks waits or runs.
#[derive(Default)]
pub(crate) struct Tasks {
    request: TaskRequest,
    waiting: u32,
    running: u32,
    finished: u32,
    total_run: Duration,
    longest_run: Duration,
}

impl Tasks {
    pub(super) fn new(request: TaskRequest) -> Tasks {
        Tasks { request, ..Tasks::default() }
    }

    pub fn request(&self) -> &TaskRequest {
        &self.request
    }

    pub fn waiting(&self) -> u32 {
        self.waiting
    }

    /// `None` until one has finished.
    pub fn mean_run(&self) -> Option<Duration> {
        self.total_run.checked_div(self.finished)
    }

    pub fn longest_run(&self) -> Duration {
        self.longest_run
    }

    /// How many are likely to wait still after this time, if their job gets no more vcores than it has.
    pub fn still_waiting_after(&self, time: Duration) -> u32 {
        let rounds =
            self.mean_run().map_or(0.0, |mean| time.div_duration_f64(mean.max(Duration::from_micros(1))));
        self.waiting.saturating_sub((rounds * f64::from(self.running)) as u32)
    }

    /// How much is left, in short tasks.
    pub(super) fn size(&self, short_run: Duration) -> f64 {
        let length = self.mean_run().map_or(1.0, |mean| mean.div_duration_f64(short_run).max(1.0));
        (f64::from(self.waiting) + f64::from(self.running)) * length
    }

    /// How many could follow one another on one grant, and all be likely to start `within` this time.
    pub(super) fn worth_prefetching(&self, within: Duration) -> u32 {
        let Some(mean) = self.mean_run().filter(|_| self.finished >= SAMPLES) else { return 0 };
        // What makes way must be known to be running.
        if self.request.can_make_way() || mean >= within {
            return 0;
        }
        let in_time = (within / 2).div_duration_f64(mean) as u32;
        // The last tasks go one by one, so that they spread over all vcores.
        in_time.min(self.waiting / (2 * self.running.max(1))).min(MOST_PREFETCHED)
    }

    pub(super) fn is_unused(&self) -> bool {
        self.waiting == 0 && self.running == 0
    }

    /// The request may change only while none waits.
    pub(super) fn set_waiting(&mut self, request: &TaskRequest, waiting: u32) {
        if self.waiting == 0 && waiting > 0 {
            self.request = *request;
        }
        self.waiting = waiting;
    }

    pub(super) fn one_started(&mut self) {
        self.running += 1;
    }

    pub(super) fn one_ended(&mut self) {
        self.running -= 1;
    }

    pub(super) fn observe_run(&mut self, ran: Duration) {
        self.finished = self.finished.saturating_add(1);
        self.total_run = self.total_run.saturating_add(ran);
        self.longest_run = self.longest_run.max(ran);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::task;

    #[test]
    fn only_tasks_that_have_proved_short_are_prefetched_and_never_the_last() {
        let (mut tasks, within) = (Tasks::new(task(1)), Duration::from_millis(20));
        tasks.set_waiting(&task(1), 1000);
        for _ in 0..SAMPLES {
            assert_eq!(tasks.worth_prefetching(within), 0);
            tasks.observe_run(Duration::from_millis(1));
        }
        assert_eq!(tasks.worth_prefetching(within), 10);
        tasks.set_waiting(&task(1), 1);
        assert_eq!(tasks.worth_prefetching(within), 0);
    }
}
