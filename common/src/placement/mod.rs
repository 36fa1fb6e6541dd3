//! Which executors work may run on, by the rules of Kubernetes.

mod affinity;
pub mod capabilities;
mod labels;
mod taints;

use std::fmt;
use std::time::Duration;

use serde::Serialize;

pub use affinity::{Operator, Requirement, Term};
pub use capabilities::parse_own_label;
pub use labels::{Labels, check_key, parse_label};
pub use taints::{Effect, Taint, Toleration};

/// Every executor has this label, with its name.
pub const HOSTNAME: &str = "kubernetes.io/hostname";

/// Stands for an executor's wait to restart. It is no valid key, so no operator or job file can name it.
const AWAITS_RESTART: &str = "awaits restart";

/// What an executor shows to [`Rules`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Traits {
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

impl Traits {
    /// With the labels that every Kubernetes node has, since pasted rules often name them, and with the
    /// capabilities of this build.
    pub fn new(
        name: Option<&str>,
        labels: impl IntoIterator<Item = (String, String)>,
        taints: Vec<Taint>,
    ) -> Traits {
        let arch = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
        let usual = [("kubernetes.io/os", std::env::consts::OS), ("kubernetes.io/arch", &arch)]
            .into_iter()
            .chain(name.map(|name| (HOSTNAME, name)));
        let usual = usual.map(|(key, value)| (key.into(), value.into()));
        let built_in = capabilities::BUILT_IN.iter().map(|name| capabilities::label(name));
        Traits { labels: usual.chain(built_in).chain(labels).collect(), taints }
    }

    /// Keeps off the work whose rules are [`Rules::avoiding_restarts`].
    pub fn awaiting_restart(mut self) -> Traits {
        self.labels.insert(AWAITS_RESTART.into(), String::new());
        self
    }

    pub fn capabilities(&self) -> impl Iterator<Item = &str> {
        capabilities::among(&self.labels)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Rules {
    pub node_selector: Labels,
    /// If there are any, one must match.
    pub required: Vec<Term>,
    /// Each with its weight.
    pub preferred: Vec<(u32, Term)>,
    pub tolerations: Vec<Toleration>,
}

/// How well an executor suits some work. The least is the best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Penalty {
    unwelcome_taints: u32,
    missed_weight: u32,
}

/// Why work may not run on an executor.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exclusion {
    Selector(String, String),
    /// It does not have this capability.
    Incapable(String),
    Affinity,
    Taint(Taint),
    /// It offers none of this named resource.
    Lacks(String),
    /// The work has failed there, and another executor could run it.
    FailedThere,
    AwaitsRestart,
}

impl Rules {
    /// Keeps the work to the executors that have this capability.
    pub fn need(&mut self, capability: &str) {
        self.node_selector.extend([capabilities::label(capability)]);
    }

    pub fn needs(&self) -> impl Iterator<Item = &str> {
        capabilities::among(&self.node_selector)
    }

    /// For work that an executor could not carry over a restart.
    pub fn avoiding_restarts(&self) -> Rules {
        let mut rules = self.clone();
        rules.node_selector.insert(AWAITS_RESTART.into(), String::new());
        rules
    }

    pub fn judge(&self, Traits { labels, taints }: &Traits) -> Result<Penalty, Exclusion> {
        // That one key asks for its label's absence.
        let is_unmet =
            |&(key, value): &(&String, &String)| (labels.get(key) == Some(value)) == (key == AWAITS_RESTART);
        if let Some((key, value)) = self.node_selector.iter().find(is_unmet) {
            return Err(match capabilities::named_by(key, value) {
                Some(capability) => Exclusion::Incapable(capability.into()),
                None if key == AWAITS_RESTART => Exclusion::AwaitsRestart,
                None => Exclusion::Selector(key.clone(), value.clone()),
            });
        }
        if !self.required.is_empty() && !self.required.iter().any(|term| term.matches(labels)) {
            return Err(Exclusion::Affinity);
        }
        let mut unwelcome_taints = 0;
        for taint in taints {
            match (taint.effect, self.tolerates_for(taint)) {
                (_, None) => {}
                (Effect::PreferNoSchedule, _) => unwelcome_taints += 1,
                // Work that would be evicted at once is not started, and work that would be later avoids it.
                (_, Some(Duration::ZERO)) => return Err(Exclusion::Taint(taint.clone())),
                (_, Some(_)) => unwelcome_taints += 1,
            }
        }
        let missed = self.preferred.iter().filter(|(_, term)| !term.matches(labels));
        Ok(Penalty { unwelcome_taints, missed_weight: missed.map(|(weight, _)| weight).sum() })
    }

    /// `None` is for ever. The first toleration that matches is the one that counts.
    pub fn tolerates_for(&self, taint: &Taint) -> Option<Duration> {
        let first = self.tolerations.iter().find(|toleration| toleration.matches(taint));
        first.map_or(Some(Duration::ZERO), |toleration| toleration.seconds.map(Duration::from_secs))
    }

    /// The keys of all labels that matter to it.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        let terms = self.required.iter().chain(self.preferred.iter().map(|(_, term)| term));
        self.node_selector.keys().chain(terms.flat_map(|term| &term.0).map(|requirement| &requirement.key))
    }
}

impl fmt::Display for Exclusion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Exclusion::Selector(key, value) => write!(f, "`node_selector` asks for the label {key}={value}"),
            Exclusion::Incapable(name) => {
                write!(f, "the capability `{name}` is missing, which may take a newer Gangway")
            }
            Exclusion::Affinity => f.write_str("no required term of `affinity` matches"),
            Exclusion::Taint(taint) => write!(f, "the taint {taint} is not tolerated"),
            Exclusion::Lacks(name) => write!(f, "the resource `{name}` is not offered"),
            Exclusion::AwaitsRestart => {
                f.write_str("a restart is waiting, and pipelined edges would hold it up")
            }
            Exclusion::FailedThere => f.write_str("it has failed there, and waits for another executor"),
        }
    }
}
