//! Turns the settings into the plain facts that everything else goes by. Only this file looks at the policy.

use std::time::Duration;

use crate::settings::{Policy, Settings};

#[derive(Clone, Copy)]
pub(crate) struct Strategy {
    pub starvation_threshold: Duration,
    /// How long a gang waits before it counts as starved, if it ever does.
    pub patience_of_gangs: Option<Duration>,
    /// Whether reserved resources run work that cannot delay their gang.
    pub lends: bool,
    /// Whether gangs borrow in order of their time limits. Otherwise the oldest goes first.
    pub shortest_borrows_first: bool,
    /// Whether `pausable` and `restartable` are honoured.
    pub tasks_make_way: bool,
    /// Whether blocking jobs share the cluster. Otherwise the oldest takes all that it can use.
    pub shares_evenly: bool,
    /// Whether blocking work that gangs keep out earns a turn.
    pub gives_turns: bool,
    /// Whether a drain that makes no progress is given up for a while.
    pub drains_stall: bool,

    /// The debt, in seconds of the whole cluster, that earns blocking work a turn.
    pub debt_for_a_turn: f64,
    /// Shorter tasks than this all count alike in how much work a job has left.
    pub short_run: Duration,
    /// A longer task than this says nothing of how long other jobs' tasks take.
    pub longest_usual_run: Duration,
    pub longest_pause: Duration,
    /// What the other patiences are multiples of.
    unit: Duration,
}

impl Strategy {
    pub fn new(Settings { policy, starvation_threshold }: Settings) -> Strategy {
        // A threshold near zero must not shrink the other patiences to nothing.
        let unit = starvation_threshold.max(Duration::from_millis(10));
        let fair = Strategy {
            starvation_threshold,
            patience_of_gangs: Some(starvation_threshold),
            lends: true,
            shortest_borrows_first: true,
            tasks_make_way: true,
            shares_evenly: true,
            gives_turns: true,
            drains_stall: true,
            debt_for_a_turn: unit.saturating_mul(17).as_secs_f64(),
            short_run: unit / 5,
            longest_usual_run: unit.saturating_mul(200),
            longest_pause: unit.saturating_mul(120),
            unit,
        };
        let baseline = Strategy {
            shortest_borrows_first: false,
            tasks_make_way: false,
            shares_evenly: false,
            gives_turns: false,
            drains_stall: false,
            ..fair
        };
        match policy {
            Policy::Greedy => Strategy { patience_of_gangs: None, ..baseline },
            Policy::Drain => Strategy { lends: false, ..baseline },
            Policy::Easy => Strategy { patience_of_gangs: Some(Duration::ZERO), ..baseline },
            Policy::Fair => fair,
        }
    }

    /// How long a drain may make no progress, after `stalls` earlier stalls of the same gang.
    pub fn patience_of_drains(&self, stalls: u32) -> Duration {
        self.unit.saturating_mul(12u32.saturating_mul(2u32.saturating_pow(stalls)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threshold_of_zero_leaves_drains_a_patience_that_doubles() {
        let strategy =
            Strategy::new(Settings { starvation_threshold: Duration::ZERO, ..Settings::default() });
        assert_eq!(strategy.patience_of_gangs, Some(Duration::ZERO));
        assert_eq!([0, 1, 2].map(|stalls| strategy.patience_of_drains(stalls).as_millis()), [120, 240, 480]);
    }
}
