//! Executors and pools' launches, in JSON.

use std::time::Duration;

use gangway_common::protocol;
use gangway_lifecycle as lifecycle;
use serde::{Deserialize, Serialize};

use super::convert::{Stores, stores_struct};
use super::ids::Time;
use super::placement::{Amounts, Taint, Traits};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Executor {
    pub registration: Registration,
    #[serde(rename = "draining")]
    pub cordoned: bool,
    pub added_taints: Vec<(Taint, Time)>,
    /// Formats 1 and 2 have none.
    pub timeout: Option<Duration>,
    pub departure: Option<Departure>,
}
stores_struct! {
    Executor, lifecycle::StoredExecutor { registration, cordoned, added_taints, timeout, departure }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Registration {
    pub name: String,
    pub home: String,
    pub life: u64,
    pub address: String,
    pub capacity: Amounts,
    pub traits: Traits,
    pub pooled: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub version: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub protocol: u32,
}
stores_struct!(
    Registration,
    protocol::Registration { name, home, life, address, capacity, traits, pooled, version, protocol }
);

fn is_zero(number: &u32) -> bool {
    *number == 0
}

#[derive(Serialize, Deserialize)]
pub struct Departure {
    at: Time,
    how: String,
}
stores_struct!(Departure, lifecycle::Departure { at, how });

#[derive(Serialize, Deserialize)]
pub struct Launch {
    pool: String,
    slot: u32,
    stopping: bool,
    #[serde(default)]
    offer: Option<(Amounts, Traits)>,
}
stores_struct!(Launch, lifecycle::StoredLaunch { pool, slot, stopping, offer });
