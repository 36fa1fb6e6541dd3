//! When to ask a provider how its launches are getting on. An executor registers by itself, so the answer is
//! needed only to tell of a wait or a failure, and grows less urgent as a launch ages.

use std::time::Duration;

use tokio::time::Instant;

/// The pauses between two questions.
#[derive(Clone, Copy)]
pub struct Pauses {
    /// After a launch. It doubles while launches are underway, up to `longest`.
    pub first: Duration,
    pub longest: Duration,
    /// While none is, when only strays are looked for.
    pub idle: Duration,
}

impl Pauses {
    /// For a provider that answers from local files.
    pub const LOCAL: Pauses = Pauses {
        first: Duration::from_secs(1),
        longest: Duration::from_secs(1),
        idle: Duration::from_secs(30),
    };
    /// For one that asks a controller which a whole site shares.
    pub const SHARED: Pauses = Pauses {
        first: Duration::from_secs(3),
        longest: Duration::from_secs(60),
        idle: Duration::from_secs(600),
    };
}

pub struct Pace {
    pauses: Pauses,
    pause: Duration,
    due: Instant,
}

impl Pace {
    pub fn new(pauses: Pauses) -> Pace {
        Pace { pauses, pause: pauses.first, due: Instant::now() }
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    pub fn note_launch(&mut self) {
        self.pause = self.pauses.first;
        self.due = self.due.min(Instant::now() + self.pause);
    }

    pub fn note_answer(&mut self, is_underway: bool) {
        self.pause = (self.pause * 2).min(self.pauses.longest);
        self.due = Instant::now() + if is_underway { self.pause } else { self.pauses.idle };
    }
}
