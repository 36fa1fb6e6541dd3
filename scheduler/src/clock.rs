//! Wall time that setting the system's clock does not move, so that doing so times nothing out.

use std::time::Duration;

use gangway_common::Time;
use gangway_proto::time::uptime;

#[derive(Clone, Copy)]
pub struct Clock {
    started: Time,
    uptime_then: Duration,
}

impl Clock {
    pub fn starting_at(started: Time) -> Clock {
        Clock { started, uptime_then: uptime() }
    }

    pub fn now(&self) -> Time {
        self.started + uptime().saturating_sub(self.uptime_then)
    }

    pub async fn sleep_until(&self, time: Option<Time>) {
        match time {
            Some(time) => tokio::time::sleep(time - self.now()).await,
            None => std::future::pending().await,
        }
    }
}
