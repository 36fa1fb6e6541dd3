//! Between Gangway's times and the API's.

use std::time::{SystemTime, UNIX_EPOCH};

use gangway_common::Time;
pub use prost_types::Timestamp;

pub fn now() -> Time {
    Time::ZERO + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub fn to_timestamp(time: Time) -> Timestamp {
    // The last second that a timestamp can hold is in the year 9999.
    let seconds = (time.0 / 1_000_000).min(253_402_300_799);
    Timestamp { seconds: seconds as i64, nanos: (time.0 % 1_000_000 * 1000) as i32 }
}

pub fn from_timestamp(timestamp: Timestamp) -> Time {
    let (seconds, nanos) = (timestamp.seconds.max(0) as u64, timestamp.nanos.max(0) as u64);
    Time(seconds.saturating_mul(1_000_000).saturating_add(nanos / 1000))
}

/// Unlike [`std::time::Instant`], it goes on while the machine is suspended.
pub fn uptime() -> std::time::Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Boottime).try_into().unwrap_or_default()
}
