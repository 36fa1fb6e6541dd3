//! What an operator can choose about a pool.

use std::time::Duration;

use gangway_common::Amounts;
use gangway_common::placement::Traits;

#[derive(Clone, Debug)]
pub struct PoolSettings {
    pub name: String,
    pub min_executors: u32,
    pub initial_executors: u32,
    pub max_executors: u32,
    /// Of each executor. With no memory, any amount is assumed until one has registered.
    pub capacity: Amounts,
    pub traits: Traits,
    pub backlog_timeout: Duration,
    /// By default it follows the time that executors take to boot.
    pub idle_timeout: Option<Duration>,
    pub shuffle_tracking_timeout: Option<Duration>,
    pub launch_timeout: Duration,
}

impl Default for PoolSettings {
    fn default() -> Self {
        PoolSettings {
            name: String::new(),
            min_executors: 0,
            initial_executors: 0,
            max_executors: 0,
            capacity: Amounts::vcores(1),
            traits: Traits::default(),
            backlog_timeout: Duration::from_secs(1),
            idle_timeout: None,
            shuffle_tracking_timeout: None,
            launch_timeout: Duration::from_secs(600),
        }
    }
}
