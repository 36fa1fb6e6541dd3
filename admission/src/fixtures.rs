//! Short ways to write the values that unit tests need.

use std::time::Duration;

use gangway_common::{JobId, Time};

use crate::request::{GangRequest, Slots, TaskRequest, WorkId};
use crate::resources::Resources;
use crate::settings::Settings;
use crate::strategy::Strategy;

pub fn fair() -> Strategy {
    Strategy::new(Settings::default())
}

pub fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn at(second: u64) -> Time {
    Time::ZERO + seconds(second)
}

pub fn work(job: u64) -> WorkId {
    WorkId { job: JobId(job), part: 0 }
}

pub fn task(vcores: u32) -> TaskRequest {
    TaskRequest { each: Resources::vcores(vcores), ..TaskRequest::default() }
}

/// A gang of `count` slots with `vcores` each.
pub fn gang(count: u32, vcores: u32) -> GangRequest {
    let slots = vec![Slots::new(Resources::vcores(vcores), count)];
    GangRequest { slots, priority: 0, queued_at: Time::ZERO, time_limit: None, fall_back_at: None }
}
