//! Whether one executor is trusted with work.

use std::time::Duration;

use gangway_common::{JobId, Time};

use super::setbacks::STREAK;

/// How long an executor is set aside. It doubles each time, until a task succeeds there.
const FIRST_REST: Duration = Duration::from_secs(30);
const LONGEST_REST: Duration = Duration::from_secs(600);

/// What is wrong with an executor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault<'a> {
    /// With the last line of its health check.
    Unhealthy(&'a str),
    /// It has failed tasks that other executors ran. If those were of several jobs, it is set aside.
    Fails { job: JobId, cause: &'a str, aside_until: Option<Time> },
}

#[derive(Default)]
pub(crate) struct Standing {
    unhealthy: Option<String>,
    /// The weight of its convictions since a task last succeeded on it, and whether they span jobs.
    weight: u32,
    in_several_jobs: bool,
    latest_job: JobId,
    /// The last job in which they came to much, and the cause.
    charge: Option<(JobId, String)>,
    rests: u32,
    aside_until: Option<Time>,
}

impl Standing {
    pub fn is_trusted(&self) -> bool {
        self.unhealthy.is_none() && self.aside_until.is_none()
    }

    pub fn unhealthy(&self) -> Option<&str> {
        self.unhealthy.as_deref()
    }

    /// Returns whether that is news.
    pub fn set_unhealthy(&mut self, cause: Option<String>) -> bool {
        std::mem::replace(&mut self.unhealthy, cause) != self.unhealthy
    }

    pub fn aside_until(&self) -> Option<Time> {
        self.aside_until
    }

    pub fn fault(&self) -> Option<Fault<'_>> {
        let fails = self.charge.as_ref().map(|(job, cause)| Fault::Fails {
            job: *job,
            cause,
            aside_until: self.aside_until,
        });
        self.unhealthy().map(Fault::Unhealthy).or(fails)
    }

    /// Returns whether it should now be set aside.
    pub fn convict(&mut self, job: JobId, weight: u32, cause: String) -> bool {
        self.in_several_jobs |= self.weight > 0 && self.latest_job != job;
        (self.weight, self.latest_job) = (self.weight.saturating_add(weight), job);
        if self.weight >= STREAK {
            self.charge = Some((job, cause));
        }
        self.weight >= STREAK && self.in_several_jobs && self.aside_until.is_none()
    }

    /// Returns until when.
    pub fn set_aside(&mut self, now: Time) -> Time {
        let rest = FIRST_REST.saturating_mul(2u32.saturating_pow(self.rests)).min(LONGEST_REST);
        self.rests += 1;
        *self.aside_until.insert(now + rest)
    }

    /// Its next conviction sets it aside again.
    pub fn end_rest(&mut self) {
        self.aside_until = None;
    }

    /// A charge is still shown while it is set aside, or while the job that it is kept from goes on.
    pub fn note_success(&mut self, is_active: impl Fn(JobId) -> bool) {
        (self.weight, self.in_several_jobs, self.rests) = (0, false, 0);
        self.charge.take_if(|(job, _)| self.aside_until.is_none() && !is_active(*job));
    }

    pub fn pardon(&mut self) {
        *self = Standing { unhealthy: self.unhealthy.take(), ..Standing::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_two_jobs_with_no_success_between_to_set_an_executor_aside() {
        let mut standing = Standing::default();
        assert!(!standing.convict(JobId(1), 100, "a".into()));
        standing.note_success(|_| false);
        assert_eq!(standing.fault(), None);
        assert!(!standing.convict(JobId(2), 1, "b".into()) && !standing.convict(JobId(3), 1, "c".into()));
        for seconds in [30, 60, 120] {
            assert!(standing.convict(JobId(3), 1, "d".into()));
            assert_eq!(standing.set_aside(Time::ZERO), Time::ZERO + Duration::from_secs(seconds));
            assert!(!standing.is_trusted());
            standing.end_rest();
        }
    }
}
