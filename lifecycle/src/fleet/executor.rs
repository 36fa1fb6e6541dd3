//! What is known of one executor that has not been given up.

use std::time::Duration;

use gangway_common::Time;
use gangway_common::placement::Traits;
use gangway_common::protocol::{Registration, RestartStatus};

use super::standing::Standing;
use crate::effects::StoredExecutor;

/// An executor gets no work once it has been silent for one part in this many of its timeout.
const QUIET_PART: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
enum Connection {
    Down,
    /// It has missed several heartbeats, as one that is frozen or cut off does with its connection open.
    Quiet,
    Up,
}

pub(crate) struct Executor {
    stored: StoredExecutor,
    connection: Connection,
    last_heard: Time,
    /// Why it cannot connect, if it has tried.
    refusal: Option<String>,
    /// An earlier scheduler may have promised not to give it up before this.
    promised_until: Time,
    standing: Standing,
    /// It is about to exit.
    leaving: bool,
    restart: RestartStatus,
    /// Its pool lets it go once it has handed its output over.
    retiring: bool,
    /// Kept only for pools' executors.
    idle_since: Option<Time>,
    /// The number of its last report that has been applied.
    reports: u64,
}

impl Executor {
    pub(super) fn new(stored: StoredExecutor, reports: u64, now: Time) -> Executor {
        Executor {
            promised_until: now + stored.timeout.unwrap_or_default(),
            stored,
            connection: Connection::Down,
            refusal: None,
            last_heard: now,
            standing: Standing::default(),
            leaving: false,
            restart: RestartStatus::default(),
            retiring: false,
            idle_since: None,
            reports,
        }
    }

    pub fn stored(&self) -> &StoredExecutor {
        &self.stored
    }

    pub fn registration(&self) -> &Registration {
        &self.stored.registration
    }

    /// What placement rules see of it just now.
    pub(super) fn traits(&self) -> Traits {
        let traits = self.registration().traits.clone();
        if self.avoids_pipelines() { traits.awaiting_restart() } else { traits }
    }

    pub fn restart(&self) -> &RestartStatus {
        &self.restart
    }

    /// A restart has to wait for pipelined edges, so with more of them it might never come.
    pub fn avoids_pipelines(&self) -> bool {
        self.restart.waits_for.is_some()
    }

    /// Reports from before a restart can come after the hello that follows it, and no longer count.
    pub(super) fn set_restart(&mut self, status: RestartStatus) {
        if status.finished >= self.restart.finished {
            self.restart = status;
        }
    }

    pub fn is_connected(&self) -> bool {
        self.connection != Connection::Down
    }

    pub fn is_answering(&self) -> bool {
        self.connection == Connection::Up
    }

    pub fn is_available(&self) -> bool {
        self.is_answering() && self.is_willing() && !self.restart.takes_no_work
    }

    /// Whether it takes work for as long as it is connected.
    pub fn is_willing(&self) -> bool {
        !self.is_going() && self.standing.is_trusted()
    }

    pub fn is_going(&self) -> bool {
        self.leaving || self.retiring || self.stored.cordoned
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving
    }

    pub fn is_retiring(&self) -> bool {
        self.retiring
    }

    /// The last line of its health check, if that fails.
    pub fn unhealthy(&self) -> Option<&str> {
        self.standing.unhealthy()
    }

    pub fn last_heard(&self) -> Time {
        self.last_heard
    }

    pub fn idle_since(&self) -> Option<Time> {
        self.idle_since
    }

    pub fn reports(&self) -> u64 {
        self.reports
    }

    /// When it is given up if it says nothing more.
    pub fn gives_up_at(&self, timeout: Duration) -> Time {
        (self.last_heard + timeout).max(self.promised_until)
    }

    /// When its silence next changes something.
    pub(super) fn silence_deadline(&self, timeout: Duration) -> Time {
        if self.is_answering() { self.last_heard + timeout / QUIET_PART } else { self.gives_up_at(timeout) }
    }

    pub(super) fn standing(&self) -> &Standing {
        &self.standing
    }

    pub(super) fn standing_mut(&mut self) -> &mut Standing {
        &mut self.standing
    }

    pub(super) fn stored_mut(&mut self) -> &mut StoredExecutor {
        &mut self.stored
    }

    pub(super) fn into_stored(self) -> StoredExecutor {
        self.stored
    }

    pub(super) fn connect(&mut self, leaving: bool, now: Time) {
        (self.connection, self.leaving, self.last_heard) = (Connection::Up, leaving, now);
        self.refusal = None;
    }

    pub(super) fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }

    /// It is alive, but has not heard of this scheduler's timeout, so an earlier promise still counts.
    pub(super) fn note_refusal(&mut self, cause: String, now: Time) {
        (self.refusal, self.last_heard) = (Some(cause), now);
    }

    pub(super) fn disconnect(&mut self) {
        self.connection = Connection::Down;
    }

    pub(super) fn fall_quiet(&mut self) {
        self.connection = Connection::Quiet;
    }

    /// Returns whether it had been quiet. It has this scheduler's timeout now, so no earlier promise counts.
    pub(super) fn hear(&mut self, now: Time) -> bool {
        (self.last_heard, self.promised_until) = (now, Time::ZERO);
        let was_quiet = self.connection == Connection::Quiet;
        if was_quiet {
            self.connection = Connection::Up;
        }
        was_quiet
    }

    /// Returns whether this is its next report.
    pub(super) fn take_report(&mut self, number: u64) -> bool {
        let is_next = number == self.reports + 1;
        if is_next {
            self.reports = number;
        }
        is_next
    }

    pub(super) fn set_leaving(&mut self) {
        self.leaving = true;
    }

    pub(super) fn set_retiring(&mut self, retiring: bool) {
        self.retiring = retiring;
    }

    pub(super) fn set_idle(&mut self, is_idle: bool, now: Time) {
        self.idle_since = is_idle.then(|| self.idle_since.unwrap_or(now));
    }
}
