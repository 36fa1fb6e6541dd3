//! The machines that have been asked for, and what they have cost.

use std::collections::BTreeMap;
use std::time::Duration;

use gangway_common::protocol::Report;
use gangway_common::{ExecutorId, Time};

use crate::engine::Engine;

pub struct Machines {
    vcores: u32,
    boot_time: Duration,
    by_name: BTreeMap<String, Machine>,
    totals: Totals,
}

struct Machine {
    requested_at: Time,
    /// Once it has booted.
    id: Option<ExecutorId>,
}

/// The times are summed over the machines that have been removed.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub launches: usize,
    pub paid: Duration,
    pub registered: Duration,
}

impl Machines {
    pub fn new(vcores: u32, boot_time: Duration) -> Machines {
        Machines { vcores, boot_time, by_name: BTreeMap::new(), totals: Totals::default() }
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// In order of name, each with its executor if it has booted.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = (&String, Option<ExecutorId>)> + ExactSizeIterator {
        self.by_name.iter().map(|(name, machine)| (name, machine.id))
    }

    pub fn next_boot(&self) -> Option<Time> {
        let booting = self.by_name.values().filter(|machine| machine.id.is_none());
        booting.map(|machine| machine.requested_at + self.boot_time).min()
    }

    pub fn request(&mut self, name: String, now: Time) {
        self.by_name.insert(name, Machine { requested_at: now, id: None });
        self.totals.launches += 1;
    }

    pub fn register_booted(&mut self, engine: &mut Engine, in_pool: bool) {
        let now = engine.cluster.now();
        for (name, machine) in &mut self.by_name {
            if machine.id.is_none() && machine.requested_at + self.boot_time <= now {
                machine.id = engine.register(name.clone(), self.vcores, in_pool);
            }
        }
    }

    pub fn remove(&mut self, name: &str, engine: &mut Engine) {
        let Some(Machine { requested_at, id }) = self.by_name.remove(name) else { return };
        let lived = engine.cluster.now() - requested_at;
        self.totals.paid += lived;
        if let Some(id) = id {
            self.totals.registered += lived - self.boot_time;
            engine.report(id, Report::Left);
        }
    }
}
