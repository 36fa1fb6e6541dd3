//! One pool, and the executors that it has launched. Its provider acts on what [`Pool::launches`] says.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gangway_admission::{Need, Prospect};
use gangway_common::placement::Traits;
use gangway_common::units::brief;
use gangway_common::{Amounts, ExecutorId, Time};

use super::settings::PoolSettings;
use crate::agenda::{Agenda, Consequence};
use crate::effects::{Change, StoredLaunch};
use crate::fleet::Fleet;
use crate::timers::Timer;

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
const SHORTEST_DEFAULT_IDLE: Duration = Duration::from_secs(10);
const LONGEST_DEFAULT_IDLE: Duration = Duration::from_secs(600);
/// A review looks at all that waits, so changes are gathered for this long.
pub(super) const REVIEW_SPACING: Duration = Duration::from_millis(100);

pub struct Pool {
    settings: PoolSettings,
    launches: BTreeMap<String, Launch>,
    capacity: Amounts,
    boot_time: Option<Duration>,
    failure: Option<LaunchFailure>,
    stuck: Option<(String, String)>,
    /// While work waits for it: when it next grows, and by how many at most.
    ramp: Option<(Time, u32)>,
    has_begun: bool,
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
    is_initial: bool,
    unneeded_since: Option<Time>,
}

/// What a provider says about a launch.
pub enum LaunchNews {
    /// What it is waiting for, if anything.
    Waiting(Option<String>),
    /// This counts only until the executor has registered. From then on, only its own silence tells that its
    /// tasks have gone.
    Failed(String),
    WillNotStop(String),
    Stopped,
}

impl Pool {
    pub(super) fn new(settings: PoolSettings) -> Pool {
        let mut capacity = settings.capacity.clone();
        if capacity.memory == 0 {
            capacity.memory = u64::MAX;
        }
        Pool {
            settings,
            launches: BTreeMap::new(),
            capacity,
            boot_time: None,
            failure: None,
            stuck: None,
            ramp: None,
            has_begun: false,
            next_slot: 0,
        }
    }

    pub fn settings(&self) -> &PoolSettings {
        &self.settings
    }

    /// By the name of their executors.
    pub fn launches(&self) -> &BTreeMap<String, Launch> {
        &self.launches
    }

    /// As its last executor registered.
    pub fn capacity(&self) -> &Amounts {
        &self.capacity
    }

    pub fn boot_time(&self) -> Option<Duration> {
        self.boot_time
    }

    /// Until a launch succeeds.
    pub fn failure(&self) -> Option<&LaunchFailure> {
        self.failure.as_ref()
    }

    /// A launch that its provider fails to stop, and why.
    pub fn stuck(&self) -> Option<&(String, String)> {
        self.stuck.as_ref()
    }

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

    /// An executor that is quick to replace is not worth keeping idle. Half its boot time costs jobs little.
    pub fn idle_timeout(&self) -> Duration {
        let usual = self.boot_time.map_or(Duration::from_secs(60), |boot| boot / 2);
        self.settings.idle_timeout.unwrap_or(usual.clamp(SHORTEST_DEFAULT_IDLE, LONGEST_DEFAULT_IDLE))
    }

    /// What admission may count on, if the pool can add `more` executors.
    pub(crate) fn prospect(&self, more: u32) -> Prospect<'_> {
        let (pending, boot_time) = (self.requests().count() as u32, self.boot_time.unwrap_or_default());
        Prospect { traits: &self.settings.traits, capacity: &self.capacity, pending, more, boot_time }
    }

    pub(super) fn room(&self) -> u32 {
        self.settings.max_executors.saturating_sub(self.launches.len() as u32)
    }

    pub(super) fn retry_at(&self) -> Time {
        self.failure.as_ref().map_or(Time::ZERO, |failure| failure.retry_at)
    }

    /// How many executors it could do without.
    pub(super) fn above_minimum(&self, fleet: &Fleet) -> u32 {
        self.size(fleet).saturating_sub(self.settings.min_executors)
    }

    /// `executor` has the launch's name. Returns it if it is not what the pool now offers.
    pub(super) fn restore(
        &mut self,
        name: String,
        StoredLaunch { slot, stopping, offer, .. }: StoredLaunch,
        executor: Option<ExecutorId>,
        now: Time,
    ) -> Option<ExecutorId> {
        let is_outdated = offer.is_some_and(|offer| offer != self.offer());
        let state = match executor {
            _ if stopping => LaunchState::Stopping,
            Some(id) => LaunchState::Live(id),
            None if is_outdated => LaunchState::Stopping,
            None => LaunchState::Requested(Request { at: now, is_inherited: true, ..Request::default() }),
        };
        self.launches.insert(name, Launch { slot, state });
        executor.filter(|_| is_outdated && !stopping)
    }

    pub(super) fn note_arrival(&mut self, name: &str, id: ExecutorId, capacity: &Amounts, now: Time) {
        let Some(&mut Request { at, is_inherited, .. }) = self.request_mut(name) else { return };
        if !is_inherited {
            self.boot_time = Some(self.boot_time.map_or(now - at, |usual| (usual * 3 + (now - at)) / 4));
        }
        (self.failure, self.capacity) = (None, capacity.clone());
        self.set_state(name, LaunchState::Live(id));
    }

    pub(super) fn hear(&mut self, name: &str, news: LaunchNews, agenda: &mut Agenda) {
        match news {
            LaunchNews::Waiting(note) => {
                if let Some(request) = self.request_mut(name) {
                    request.note = note;
                }
            }
            LaunchNews::Failed(cause) => self.fail(name, cause, agenda),
            LaunchNews::WillNotStop(cause) => self.stuck = Some((name.to_owned(), cause)),
            LaunchNews::Stopped => {
                self.launches.remove(name);
                self.stuck.take_if(|(stuck, _)| stuck == name);
                self.store(name, agenda);
            }
        }
    }

    pub(super) fn stop(&mut self, name: &str, agenda: &mut Agenda) {
        if self.launches.get(name).is_some_and(|launch| !matches!(launch.state, LaunchState::Stopping)) {
            self.set_state(name, LaunchState::Stopping);
            self.store(name, agenda);
        }
    }

    pub(super) fn expire_requests(&mut self, agenda: &mut Agenda) {
        let (timeout, mut expired) = (self.settings.launch_timeout, Vec::new());
        for (name, request) in self.requests() {
            if request.at + timeout > agenda.now() {
                review_by(request.at + timeout, agenda);
                continue;
            }
            let note = request.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
            expired.push((name.clone(), format!("it did not register within {}{note}", brief(timeout))));
        }
        expired.into_iter().for_each(|(name, cause)| self.fail(&name, cause, agenda));
    }

    /// Gangs get all that they need at once, and blocking work twice as many each time. `launched` counts the
    /// launches of all pools in this epoch.
    pub(super) fn grow(&mut self, need: Need, launched: &mut u64, fleet: &Fleet, agenda: &mut Agenda) {
        let (now, retry_at, pause) = (agenda.now(), self.retry_at(), self.settings.backlog_timeout);
        let is_initial = !std::mem::replace(&mut self.has_begun, true);
        let least =
            self.settings.min_executors.max(if is_initial { self.settings.initial_executors } else { 0 });
        let (mut count, mut next) = (least.saturating_sub(self.size(fleet)), Time::NEVER);
        let is_needed = need.more_for_gangs + need.more_for_tasks > 0;
        self.ramp = is_needed.then(|| self.ramp.unwrap_or((now + pause, 1)));
        if let Some((at, step)) = &mut self.ramp {
            if (*at).max(retry_at) <= now {
                count = count.max(need.more_for_gangs + need.more_for_tasks.min(*step));
                (*at, *step) = (now + pause, step.saturating_mul(2));
            }
            next = (*at).max(now + REVIEW_SPACING);
        }
        if retry_at > now {
            review_by(retry_at, agenda);
        } else if self.room() > 0 {
            for slot in self.free_slots(count.min(self.room())) {
                *launched += 1;
                let name = format!("{}-{}-{launched}", self.settings.name, agenda.epoch());
                let state = LaunchState::Requested(Request { at: now, is_initial, ..Request::default() });
                self.launches.insert(name.clone(), Launch { slot, state });
                self.next_slot = slot + 1;
                self.store(&name, agenda);
            }
            review_by(next, agenda);
        }
    }

    /// Those asked for last go first. They get a moment, since demand dips between a job's stages.
    pub(super) fn cancel_unneeded(&mut self, need: Need, fleet: &Fleet, agenda: &mut Agenda) {
        let (now, spare, grace) =
            (agenda.now(), self.above_minimum(fleet) as usize, self.settings.backlog_timeout);
        let mut requests = Vec::new();
        for (name, launch) in &mut self.launches {
            if let LaunchState::Requested(request) = &mut launch.state
                && request.at < now
            {
                requests.push((name, request));
            }
        }
        requests.sort_by_key(|(_, request)| request.at);
        let needed = requests.len().saturating_sub(spare).max(need.pending as usize);
        let mut cancelled = Vec::new();
        for (position, (name, request)) in requests.into_iter().enumerate() {
            let is_unneeded = position >= needed && !request.is_initial;
            request.unneeded_since = is_unneeded.then(|| request.unneeded_since.unwrap_or(now));
            match request.unneeded_since.map(|since| since + grace) {
                Some(due) if due <= now => cancelled.push(name.clone()),
                Some(due) => review_by(due, agenda),
                None => {}
            }
        }
        cancelled.iter().for_each(|name| self.stop(name, agenda));
    }

    fn fail(&mut self, name: &str, cause: String, agenda: &mut Agenda) {
        let Some(&mut Request { at: requested_at, .. }) = self.request_mut(name) else { return };
        agenda.warn(format!("cannot launch executor {name}: {cause}"));
        // Those that were asked for together count as one failure.
        if self.failure.as_ref().is_none_or(|earlier| earlier.at <= requested_at) {
            let (at, in_a_row) =
                (agenda.now(), self.failure.as_ref().map_or(1, |earlier| earlier.in_a_row + 1));
            let backoff =
                FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(in_a_row - 1)).min(LONGEST_BACKOFF);
            self.failure = Some(LaunchFailure { cause, in_a_row, retry_at: at + backoff, at });
        }
        self.stop(name, agenda);
    }

    /// The executors that stay unless the pool lets them go, and those on their way.
    fn size(&self, fleet: &Fleet) -> u32 {
        (self.executors().filter(|&id| !fleet.executor(id).is_going()).count() + self.requests().count())
            as u32
    }

    /// They go round, so that one bad host is not tried for ever.
    fn free_slots(&self, count: u32) -> Vec<u32> {
        let used: BTreeSet<_> = self.launches.values().map(|launch| launch.slot).collect();
        let slots = (self.next_slot..self.settings.max_executors).chain(0..self.next_slot);
        slots.filter(|slot| !used.contains(slot)).take(count as usize).collect()
    }

    fn offer(&self) -> (Amounts, Traits) {
        (self.settings.capacity.clone(), self.settings.traits.clone())
    }

    fn store(&self, name: &str, agenda: &mut Agenda) {
        let stored = self.launches.get(name).map(|launch| StoredLaunch {
            pool: self.settings.name.clone(),
            slot: launch.slot,
            stopping: matches!(launch.state, LaunchState::Stopping),
            offer: Some(self.offer()),
        });
        agenda.journal(Change::Launch(name.to_owned(), stored));
        agenda.announce(Consequence::Demand);
    }

    fn set_state(&mut self, name: &str, state: LaunchState) {
        if let Some(launch) = self.launches.get_mut(name) {
            launch.state = state;
        }
    }

    fn request_mut(&mut self, name: &str) -> Option<&mut Request> {
        match &mut self.launches.get_mut(name)?.state {
            LaunchState::Requested(request) => Some(request),
            _ => None,
        }
    }
}

pub(super) fn review_by(at: Time, agenda: &mut Agenda) {
    agenda.timers().set_by(Timer::Pools, at);
}
