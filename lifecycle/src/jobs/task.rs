//! What is kept about one task.

use std::num::NonZeroU64;
use std::time::Duration;

use gangway_common::protocol::{Failure, Usage};
use gangway_common::{AttemptId, ExecutorId, Time};

use crate::record::{Dispatched, Verdict};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TaskState {
    /// Waiting or running.
    #[default]
    Pending,
    Succeeded,
    Failed,
    /// It depends on a task that failed.
    Skipped,
}

/// A task's counts, and its last attempt that ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Task {
    pub state: TaskState,
    pub attempts: u32,
    failures: u16,
    losses: u8,
    /// Of the stdout of its last success.
    digest: Option<NonZeroU64>,
    pub attempt: AttemptId,
    pub executor: ExecutorId,
    pub started: Time,
    pub ended: Time,
    ran_micros: u64,
    /// All zero until an attempt has reported it.
    pub usage: Usage,
}

impl Task {
    pub fn ran(&self) -> Duration {
        Duration::from_micros(self.ran_micros)
    }

    pub(crate) fn failures(&self) -> u32 {
        self.failures.into()
    }

    pub(super) fn losses(&self) -> u32 {
        self.losses.into()
    }

    pub(super) fn has_ever_succeeded(&self) -> bool {
        self.digest.is_some()
    }

    /// Whether it has succeeded before, with other output than this.
    pub(super) fn wrote_other_than(&self, digest: u64) -> bool {
        self.digest.is_some_and(|earlier| earlier != compact(digest))
    }

    /// Leaves its state as it is.
    pub(super) fn count_attempt(&mut self, attempt: Dispatched, verdict: &Verdict, ran: Duration, at: Time) {
        let Dispatched { attempt, number, executor, started } = attempt;
        let ran_micros = (Time::ZERO + ran).0;
        *self = Task { attempts: number, attempt, executor, started, ended: at, ran_micros, ..*self };
        match verdict {
            Verdict::Succeeded { digest } => self.digest = Some(compact(*digest)),
            Verdict::Failed { .. } => self.failures = self.failures.saturating_add(1),
            Verdict::Lost { .. } => self.losses = self.losses.saturating_add(1),
            Verdict::Unstarted { .. } | Verdict::Stopped => {}
        }
    }

    pub(super) fn forgive(&mut self) {
        (self.failures, self.losses) = (0, 0);
    }
}

/// Giving up one value of the hash saves eight bytes for each task.
fn compact(digest: u64) -> NonZeroU64 {
    NonZeroU64::new(digest).unwrap_or(NonZeroU64::MIN)
}

/// What last went wrong with a task.
#[derive(Clone, Debug)]
pub struct Note {
    pub failure: Failure,
    pub executor: String,
    pub dispatched: Dispatched,
}
