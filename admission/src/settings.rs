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

impl Settings {
    /// How long a gang waits before it counts as starved, if it ever does.
    pub(crate) fn patience_of_gangs(&self) -> Option<Duration> {
        match self.policy {
            Policy::Greedy => None,
            Policy::Easy => Some(Duration::ZERO),
            Policy::Drain | Policy::Fair => Some(self.starvation_threshold),
        }
    }

    pub(crate) fn is_fair(&self) -> bool {
        self.policy == Policy::Fair
    }

    /// The debt, in seconds of the whole cluster, that earns blocking work a turn.
    pub(crate) fn debt_for_a_turn(&self) -> f64 {
        self.thresholds(17).as_secs_f64()
    }

    /// How long a drain may make no progress, after `stalls` earlier stalls of the same gang.
    pub(crate) fn patience_of_drains(&self, stalls: u32) -> Duration {
        self.thresholds(12u32.saturating_mul(2u32.saturating_pow(stalls)))
    }

    /// Shorter tasks than this all count alike in how much work a job has left.
    pub(crate) fn short_run(&self) -> Duration {
        self.thresholds(1) / 5
    }

    /// A longer task than this says nothing of how long other jobs' tasks take.
    pub(crate) fn longest_usual_run(&self) -> Duration {
        self.thresholds(200)
    }

    pub(crate) fn longest_pause(&self) -> Duration {
        self.thresholds(120)
    }

    /// A threshold near zero must not shrink the other patiences to nothing.
    fn thresholds(&self, times: u32) -> Duration {
        self.starvation_threshold.max(Duration::from_millis(10)).saturating_mul(times)
    }
}
