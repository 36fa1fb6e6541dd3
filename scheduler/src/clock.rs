//! Wall time that setting the system's clock does not move, so that doing so times nothing out.

use std::time::Duration;

use gangway_common::Time;
use gangway_common::units::brief;
use gangway_proto::time::uptime;

/// While it is ahead of the system's, the clock runs slower by one part in this many.
const SLEW: u32 = 10;

#[derive(Clone, Copy)]
pub struct Clock {
    started: Time,
    uptime_then: Duration,
    /// How far it began ahead of the system's clock.
    lead: Duration,
}

impl Clock {
    pub fn starting_at(started: Time) -> Clock {
        Clock { started, uptime_then: uptime(), lead: Duration::ZERO }
    }

    /// For a time from the journal, which is ahead if the system's clock has been set back since.
    pub fn not_before(self, time: Time) -> Clock {
        if time <= self.now() {
            return self;
        }
        let system = self.started + self.elapsed();
        tracing::warn!(
            "the system's clock is {} behind the journal, so times run ahead of it for a while",
            brief(time - system)
        );
        Clock { lead: time - system, ..Clock::starting_at(system) }
    }

    fn elapsed(&self) -> Duration {
        uptime().saturating_sub(self.uptime_then)
    }

    fn after(&self, elapsed: Duration) -> Time {
        self.started + elapsed + self.lead.saturating_sub(elapsed / SLEW)
    }

    pub fn now(&self) -> Time {
        self.after(self.elapsed())
    }

    pub async fn sleep_until(&self, time: Option<Time>) {
        match time {
            Some(time) => tokio::time::sleep(time - self.now()).await,
            None => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_was_set_back_goes_on_from_the_journal_and_meets_the_system_again() {
        let hour = Duration::from_secs(3600);
        let clock = Clock::starting_at(Time::ZERO).not_before(Time::ZERO + hour);
        assert_eq!(clock.after(Duration::ZERO), Time::ZERO + hour);
        assert_eq!(
            clock.after(Duration::from_secs(10)) - clock.after(Duration::ZERO),
            Duration::from_secs(9)
        );
        assert_eq!(clock.after(hour * 20), clock.started + hour * 20);
    }
}
