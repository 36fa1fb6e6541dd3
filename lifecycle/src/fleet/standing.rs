//! Whether one executor is trusted with work.

use std::time::Duration;

use gangway_common::{ExecutorId, JobId, Time};

/// This many failures in a row tell against an executor.
pub(crate) const STREAK: u32 = 3;
/// How long an executor is set aside. It doubles each time, until a task succeeds there.
const FIRST_REST: Duration = Duration::from_secs(30);
const LONGEST_REST: Duration = Duration::from_secs(600);
/// Tasks can succeed on an executor that no peer reaches, so only time clears it of that.
const REMEMBERED: Duration = Duration::from_secs(1200);

/// What is wrong with an executor.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    /// With the last line of its health check.
    #[error("{0}")]
    Unhealthy(String),
    #[error("it fails tasks that others run (job {0}: {1:.200})")]
    Fails(JobId, String),
    #[error("other executors cannot reach it at {0}")]
    Unreachable(String),
    #[error("it is refused: {0}")]
    Refused(String),
}

#[derive(Default)]
pub(crate) struct Standing {
    unhealthy: Option<String>,
    /// The weight of its convictions since a task last succeeded on it, and whether they span jobs.
    weight: u32,
    in_several_jobs: bool,
    latest_job: JobId,
    /// The last executor that could not reach it, and when.
    unreached_by: Option<(ExecutorId, Time)>,
    /// What has last come to much.
    charge: Option<Fault>,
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

    pub fn fault(&self) -> Option<Fault> {
        self.unhealthy.clone().map(Fault::Unhealthy).or_else(|| self.charge.clone())
    }

    /// Returns whether it should now be set aside.
    pub fn convict(&mut self, job: JobId, weight: u32, cause: String) -> bool {
        self.in_several_jobs |= self.weight > 0 && self.latest_job != job;
        (self.weight, self.latest_job) = (self.weight.saturating_add(weight), job);
        if self.weight >= STREAK {
            self.charge = Some(Fault::Fails(job, cause));
        }
        self.weight >= STREAK && self.in_several_jobs && self.aside_until.is_none()
    }

    /// Returns whether it should now be set aside.
    pub fn note_unreachable(&mut self, caller: ExecutorId, cause: String, now: Time) -> bool {
        let is_second = self.lately_unreached_by(now).is_some_and(|first| first != caller);
        self.unreached_by = Some((caller, now));
        if is_second {
            self.charge = Some(Fault::Unreachable(cause));
        }
        is_second && self.aside_until.is_none()
    }

    fn lately_unreached_by(&self, now: Time) -> Option<ExecutorId> {
        self.unreached_by.filter(|&(_, at)| now < at + REMEMBERED).map(|(caller, _)| caller)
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
    pub fn note_success(&mut self, now: Time, is_active: impl Fn(JobId) -> bool) {
        (self.weight, self.in_several_jobs) = (0, false);
        if self.lately_unreached_by(now).is_none() {
            self.rests = 0;
        }
        let stands = |charge: &Fault| matches!(charge, Fault::Fails(job, _) if is_active(*job));
        self.charge.take_if(|charge| self.aside_until.is_none() && !stands(charge));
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
        standing.note_success(Time::ZERO, |_| false);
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
