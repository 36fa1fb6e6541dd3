//! Decides which job is to blame for the core's panics, and how soon to start again.

use std::collections::BTreeMap;
use std::time::Duration;

use gangway_common::{JobId, Time};

use crate::panics::Panic;
use crate::restore::Guilty;
use crate::set_aside;

/// A job is to blame if the core panics over it twice, at one place, within this time.
const SUSPECTED_FOR: Duration = Duration::from_secs(600);
/// Panics that are further apart are not in a row.
const CALM: Duration = Duration::from_secs(30);
/// So many panics in a row are followed by no pause. After more, the pause doubles each time.
const FREE_PANICS: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Suspects {
    /// By job and place: when the core panicked.
    suspected: BTreeMap<(JobId, String), Time>,
    guilty: Guilty,
    in_a_row: u32,
    latest: Time,
}

impl Suspects {
    /// Returns whether the panic brings a job nearer to being set aside.
    pub fn note(&mut self, panic: &Panic, now: Time) -> bool {
        self.in_a_row = if now < self.latest + CALM { self.in_a_row.saturating_add(1) } else { 1 };
        self.latest = now;
        self.suspected.retain(|_, since| now < *since + SUSPECTED_FOR);
        let Some(job) = panic.job.filter(|job| !self.guilty.contains_key(job)) else { return false };
        if self.suspected.insert((job, panic.place.clone()), now).is_some() {
            self.guilty.insert(job, set_aside::cause(panic));
        }
        true
    }

    pub fn guilty(&self) -> &Guilty {
        &self.guilty
    }

    /// Takes the jobs that a start has set aside. Those stay guilty until the next, in case their mark is not committed.
    pub fn note_start(&mut self, set_aside: &[JobId]) {
        self.guilty.retain(|job, _| set_aside.contains(job));
        if !set_aside.is_empty() {
            self.in_a_row = 0;
        }
    }

    /// Before the next start.
    pub fn pause(&self) -> Duration {
        match self.in_a_row.checked_sub(FREE_PANICS + 1) {
            Some(doublings) => FIRST_PAUSE.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_PAUSE),
            None => Duration::ZERO,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Time = Time(1 << 40);

    fn panic(job: Option<u64>, place: &str) -> Panic {
        Panic { place: place.into(), message: "oops".into(), job: job.map(JobId) }
    }

    #[test]
    fn a_job_is_guilty_only_when_the_same_panic_comes_again_soon() {
        let mut suspects = Suspects::default();
        for (job, place) in [(Some(1), "a"), (Some(2), "a"), (Some(1), "b"), (None, "a"), (None, "a")] {
            suspects.note(&panic(job, place), NOW);
        }
        suspects.note(&panic(Some(1), "a"), NOW + SUSPECTED_FOR);
        assert_eq!(suspects.guilty(), &Guilty::new());
        assert!(suspects.note(&panic(Some(1), "a"), NOW + SUSPECTED_FOR));
        assert!(suspects.guilty()[&JobId(1)].ends_with("a bug at a: oops"));
        assert!(!suspects.note(&panic(Some(1), "a"), NOW + SUSPECTED_FOR), "blaming it again would not help");
    }

    #[test]
    fn a_job_that_had_finished_is_cleared_so_that_a_retry_can_run() {
        let mut suspects = Suspects::default();
        for job in [1, 1, 2, 2] {
            suspects.note(&panic(Some(job), "a"), NOW);
        }
        suspects.note_start(&[JobId(2)]);
        assert_eq!(suspects.guilty().keys().collect::<Vec<_>>(), [&JobId(2)]);
    }

    #[test]
    fn pauses_grow_until_a_job_is_set_aside_or_the_panics_stop() {
        let mut suspects = Suspects::default();
        let mut pause_after = |at| {
            suspects.note(&panic(None, "a"), at);
            suspects.pause().as_millis()
        };
        assert_eq!([NOW; 10].map(&mut pause_after), [0, 0, 0, 250, 500, 1000, 2000, 4000, 5000, 5000]);
        assert_eq!([NOW + CALM; 4].map(&mut pause_after), [0, 0, 0, 250]);
        suspects.note_start(&[]);
        assert_eq!(suspects.pause(), FIRST_PAUSE);
        suspects.note_start(&[JobId(1)]);
        assert_eq!(suspects.pause(), Duration::ZERO);
    }
}
