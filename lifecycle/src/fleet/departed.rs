//! Executors that have gone and are still listed: those that were lost, and those that an operator has marked.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gangway_common::{ExecutorId, Time};

use crate::effects::StoredExecutor;

/// For those that are not cordoned and have no added taint. The others stay until that is undone.
const LISTED_FOR: Duration = Duration::from_secs(24 * 3600);
const MOST_UNMARKED: usize = 1000;

#[derive(Default)]
pub(crate) struct Departed {
    stored: BTreeMap<ExecutorId, StoredExecutor>,
    by_name: BTreeMap<String, ExecutorId>,
    /// With when each is no longer listed.
    unmarked: BTreeSet<(Time, ExecutorId)>,
}

fn expiry(id: ExecutorId, stored: &StoredExecutor) -> Option<(Time, ExecutorId)> {
    stored.departure.as_ref().filter(|_| !stored.is_marked()).map(|departure| (departure.at + LISTED_FOR, id))
}

impl Departed {
    pub fn insert(&mut self, id: ExecutorId, stored: StoredExecutor) {
        self.by_name.insert(stored.registration.name.clone(), id);
        self.unmarked.extend(expiry(id, &stored));
        self.stored.insert(id, stored);
    }

    pub fn remove(&mut self, id: ExecutorId) -> Option<StoredExecutor> {
        let stored = self.stored.remove(&id)?;
        self.by_name.remove(&stored.registration.name);
        expiry(id, &stored).inspect(|expiry| _ = self.unmarked.remove(expiry));
        Some(stored)
    }

    pub fn get(&self, id: ExecutorId) -> Option<&StoredExecutor> {
        self.stored.get(&id)
    }

    pub fn named(&self, name: &str) -> Option<ExecutorId> {
        self.by_name.get(name).copied()
    }

    /// In order of name.
    pub fn ids(&self) -> impl Iterator<Item = ExecutorId> {
        self.by_name.values().copied()
    }

    pub fn next_expiry(&self) -> Time {
        match self.unmarked.first() {
            None => Time::NEVER,
            Some(_) if self.unmarked.len() > MOST_UNMARKED => Time::ZERO,
            Some(&(at, _)) => at,
        }
    }

    pub fn remove_expired(&mut self, now: Time) -> Option<ExecutorId> {
        let &(_, id) = self.unmarked.first().filter(|_| self.next_expiry() <= now)?;
        self.remove(id);
        Some(id)
    }
}
