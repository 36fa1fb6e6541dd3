//! The few things that can be set.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub policy: Policy,
    /// How long a gang waits before it reserves. Every other patience is a multiple of it.
    pub starvation_threshold: Duration,
}

/// `Fair` is Gangway's policy. The others switch rules off, to serve as baselines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    /// Gangs that fit, then blocking tasks, oldest job first. Nothing is reserved.
    Greedy,
    /// As `Greedy`, but a starved gang reserves, and what it holds stands idle.
    Drain,
    /// The head gang reserves at once, and lends by time limits to the oldest work.
    Easy,
    #[default]
    Fair,
}

impl Default for Settings {
    fn default() -> Self {
        Settings { policy: Policy::default(), starvation_threshold: Duration::from_secs(5) }
    }
}
