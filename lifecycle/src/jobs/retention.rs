//! How long finished jobs are kept.

use std::collections::BTreeSet;

use gangway_common::{JobId, Time};

use crate::settings::Settings;

#[derive(Default)]
pub(super) struct Retention {
    finished: BTreeSet<(Time, JobId)>,
    /// Jobs that do not expire for now. One that is due leaves `finished` until it is let go.
    held: BTreeSet<JobId>,
}

impl Retention {
    pub fn add(&mut self, job: JobId, finished_at: Time) {
        self.finished.insert((finished_at, job));
    }

    pub fn remove(&mut self, job: JobId, finished_at: Time) {
        self.finished.remove(&(finished_at, job));
    }

    pub fn hold(&mut self, job: JobId) {
        self.held.insert(job);
    }

    pub fn let_go(&mut self, job: JobId, finished_at: Option<Time>) {
        if self.held.remove(&job)
            && let Some(at) = finished_at
        {
            self.add(job, at);
        }
    }

    pub fn next_expiry(&self, settings: &Settings) -> Time {
        self.finished.first().map_or(Time::NEVER, |&(at, _)| at + settings.retention)
    }

    pub fn has_too_many(&self, settings: &Settings) -> bool {
        self.finished.len() > settings.kept_jobs
    }

    pub fn pop_expired(&mut self, now: Time, settings: &Settings) -> Option<JobId> {
        while self.has_too_many(settings) || self.next_expiry(settings) <= now {
            let (_, job) = self.finished.pop_first()?;
            if !self.held.contains(&job) {
                return Some(job);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_oldest_jobs_go_for_their_age_or_number_unless_they_are_held() {
        let settings =
            Settings { retention: Duration::from_micros(100), kept_jobs: 1, ..Settings::default() };
        let mut retention = Retention::default();
        (1..=3).for_each(|job| retention.add(JobId(job), Time(job)));
        retention.hold(JobId(1));
        assert_eq!(retention.pop_expired(Time(3), &settings), Some(JobId(2)));
        assert_eq!(retention.pop_expired(Time(102), &settings), None);
        assert_eq!(retention.pop_expired(Time(103), &settings), Some(JobId(3)));
        retention.let_go(JobId(1), Some(Time(1)));
        assert_eq!(retention.pop_expired(Time(103), &settings), Some(JobId(1)));
    }
}
