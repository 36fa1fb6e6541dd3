//! Pools, and the executors that they have launched. Providers act on what [`Pool::launches`] says.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gangway_common::placement::Traits;
use gangway_common::protocol::Registration;
use gangway_common::{Amounts, ExecutorId, Time};

use crate::{Change, Cluster, EPOCH_SHIFT};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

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

pub struct Pool {
    pub settings: PoolSettings,
    /// By the name of their executors.
    pub launches: BTreeMap<String, Launch>,
    /// As its last executor registered.
    pub capacity: Amounts,
    pub boot_time: Option<Duration>,
    /// Until a launch succeeds.
    pub failure: Option<LaunchFailure>,
    /// A launch that its provider fails to stop, and why.
    pub stuck: Option<(String, String)>,
    /// While work waits for it: when it next grows, and by how many at most.
    pub(crate) ramp: Option<(Time, u32)>,
    pub(crate) has_begun: bool,
    next_slot: u32,
}

#[derive(Clone, Debug)]
pub struct LaunchFailure {
    pub cause: String,
    pub in_a_row: u32,
    pub retry_at: Time,
    at: Time,
}

pub struct Launch {
    /// From 0. No two launches of a pool have the same, so it can stand for a host.
    pub slot: u32,
    pub state: LaunchState,
}

pub enum LaunchState {
    Requested(Request),
    Live(ExecutorId),
    /// It counts until its provider has said that nothing is left of it.
    Stopping,
}

#[derive(Default)]
pub struct Request {
    pub at: Time,
    /// An earlier scheduler has asked its provider for it.
    pub is_inherited: bool,
    /// What its provider says that it is waiting for.
    pub note: Option<String>,
    pub(crate) is_initial: bool,
    pub(crate) unneeded_since: Option<Time>,
}

/// What is journaled about a launch, before its provider hears of it.
#[derive(Clone, Debug)]
pub struct StoredLaunch {
    pub pool: String,
    pub slot: u32,
    pub stopping: bool,
    /// What the pool offered when it was made.
    pub offer: Option<(Amounts, Traits)>,
}

impl Pool {
    pub fn requests(&self) -> impl DoubleEndedIterator<Item = (&String, &Request)> {
        self.launches.iter().filter_map(|(name, launch)| match &launch.state {
            LaunchState::Requested(request) => Some((name, request)),
            _ => None,
        })
    }

    pub fn executors(&self) -> impl Iterator<Item = ExecutorId> {
        self.launches
            .values()
            .filter_map(|launch| if let LaunchState::Live(id) = launch.state { Some(id) } else { None })
    }

    fn offer(&self) -> (Amounts, Traits) {
        (self.settings.capacity.clone(), self.settings.traits.clone())
    }

    pub(crate) fn room(&self) -> u32 {
        self.settings.max_executors.saturating_sub(self.launches.len() as u32)
    }

    pub(crate) fn retry_at(&self) -> Time {
        self.failure.as_ref().map_or(Time::ZERO, |failure| failure.retry_at)
    }
}

impl Cluster {
    /// Before anything is restored. Work goes to the first pool that can run it.
    pub fn add_pool(&mut self, settings: PoolSettings) {
        let mut capacity = settings.capacity.clone();
        capacity.memory = if capacity.memory == 0 { u64::MAX } else { capacity.memory };
        let launches = BTreeMap::new();
        self.pools.push(Pool {
            settings,
            launches,
            capacity,
            boot_time: None,
            failure: None,
            stuck: None,
            ramp: None,
            has_begun: false,
            next_slot: 0,
        });
        self.note_demand();
    }

    pub fn pools(&self) -> &[Pool] {
        &self.pools
    }

    pub fn pool_of(&self, executor: &str) -> Option<usize> {
        self.pools.iter().position(|pool| pool.launches.contains_key(executor))
    }

    /// After the executors. A pool that is no longer set up comes back with a maximum of zero.
    pub fn restore_launch(
        &mut self,
        name: String,
        StoredLaunch { pool, slot, stopping, offer }: StoredLaunch,
    ) {
        let index = self.pools.iter().position(|known| known.settings.name == pool).unwrap_or_else(|| {
            self.add_pool(PoolSettings { name: pool, ..PoolSettings::default() });
            self.pools.len() - 1
        });
        // One that is not what the pool now offers makes way for one that is.
        let is_outdated = offer.is_some_and(|offer| offer != self.pools[index].offer());
        let state = match self.by_name.get(&name).copied() {
            _ if stopping => LaunchState::Stopping,
            Some(id) if is_outdated => {
                self.executor_mut(id).outdated = true;
                self.set_retiring(id, true);
                LaunchState::Live(id)
            }
            Some(id) => LaunchState::Live(id),
            None if is_outdated => LaunchState::Stopping,
            None => {
                LaunchState::Requested(Request { at: self.now, is_inherited: true, ..Request::default() })
            }
        };
        self.pools[index].launches.insert(name, Launch { slot, state });
    }

    pub(crate) fn request_executors(&mut self, index: usize, count: u32, is_initial: bool) {
        let pool = &self.pools[index];
        let used: BTreeSet<_> = pool.launches.values().map(|launch| launch.slot).collect();
        // In turn, so that one bad host is not tried for ever.
        let slots = (pool.next_slot..pool.settings.max_executors)
            .chain(0..pool.next_slot)
            .filter(|slot| !used.contains(slot));
        for slot in slots.take(count.min(pool.room()) as usize).collect::<Vec<_>>() {
            self.launched += 1;
            let pool = &mut self.pools[index];
            let name = format!("{}-{}-{}", pool.settings.name, self.last_id >> EPOCH_SHIFT, self.launched);
            pool.next_slot = slot + 1;
            let state = LaunchState::Requested(Request { at: self.now, is_initial, ..Request::default() });
            pool.launches.insert(name.clone(), Launch { slot, state });
            self.store_launch(index, name);
        }
    }

    fn store_launch(&mut self, index: usize, name: String) {
        let pool = &self.pools[index];
        let store = |launch: &Launch| StoredLaunch {
            pool: pool.settings.name.clone(),
            slot: launch.slot,
            stopping: matches!(launch.state, LaunchState::Stopping),
            offer: Some(pool.offer()),
        };
        self.effects.changes.push(Change::Launch(name.clone(), pool.launches.get(&name).map(store)));
        self.note_demand();
    }

    fn request_mut(&mut self, name: &str) -> Option<(usize, &mut Request)> {
        let index = self.pool_of(name)?;
        match &mut self.pools[index].launches.get_mut(name)?.state {
            LaunchState::Requested(request) => Some((index, request)),
            _ => None,
        }
    }

    pub(crate) fn is_requested(&mut self, name: &str) -> bool {
        self.request_mut(name).is_some()
    }

    pub(crate) fn launch_arrived(&mut self, id: ExecutorId) {
        let (Registration { name, capacity, .. }, now) = (self.registration(id).clone(), self.now);
        let Some((index, request)) = self.request_mut(&name) else { return };
        let (took, pool) = ((!request.is_inherited).then(|| now - request.at), &mut self.pools[index]);
        pool.boot_time =
            took.map(|took| pool.boot_time.map_or(took, |usual| (usual * 3 + took) / 4)).or(pool.boot_time);
        (pool.failure, pool.capacity) = (None, capacity);
        pool.launches.entry(name).and_modify(|launch| launch.state = LaunchState::Live(id));
    }

    pub(crate) fn stop_launch(&mut self, name: &str) {
        let Some(index) = self.pool_of(name) else { return };
        self.pools[index]
            .launches
            .entry(name.into())
            .and_modify(|launch| launch.state = LaunchState::Stopping);
        self.store_launch(index, name.into());
    }

    pub fn note_launch(&mut self, name: &str, note: Option<String>) {
        if let Some((_, request)) = self.request_mut(name) {
            request.note = note;
        }
    }

    /// Does nothing once the executor has registered, since then only its own silence tells that its tasks
    /// have gone.
    pub fn fail_launch(&mut self, name: &str, cause: String) {
        let Some((index, &mut Request { at: requested_at, .. })) = self.request_mut(name) else { return };
        self.effects.warnings.push(format!("cannot launch executor {name}: {cause}"));
        let failure = &mut self.pools[index].failure;
        // Those that were asked for together count as one failure.
        if failure.as_ref().is_none_or(|earlier| earlier.at <= requested_at) {
            let in_a_row = failure.as_ref().map_or(1, |earlier| earlier.in_a_row + 1);
            let backoff =
                FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(in_a_row - 1)).min(LONGEST_BACKOFF);
            *failure = Some(LaunchFailure { cause, in_a_row, retry_at: self.now + backoff, at: self.now });
        }
        self.stop_launch(name);
    }

    pub fn launch_will_not_stop(&mut self, name: String, cause: String) {
        if let Some(index) = self.pool_of(&name) {
            self.pools[index].stuck = Some((name, cause));
        }
    }

    pub fn launch_stopped(&mut self, name: &str) {
        if let Some(index) = self.pool_of(name) {
            self.pools[index].launches.remove(name);
            self.pools[index].stuck.take_if(|(stuck, _)| stuck == name);
            self.store_launch(index, name.into());
        }
    }
}
