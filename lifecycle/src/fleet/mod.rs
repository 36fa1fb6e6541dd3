//! The executors that the cluster knows: joining, being cordoned, falling silent and leaving.

mod departed;
mod executor;
mod recovery;
mod standing;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use gangway_admission::Admission;
use gangway_common::placement::Taint;
use gangway_common::protocol::{Hello, Registration, RestartStatus};
use gangway_common::units::brief;
use gangway_common::{ExecutorId, JobId, Time};
use rustc_hash::FxHashMap;

pub(crate) use executor::Executor;
pub(crate) use recovery::Recovery;
pub use standing::Fault;
pub(crate) use standing::STREAK;

use self::departed::Departed;
use crate::agenda::{Agenda, Consequence};
use crate::effects::{Change, Departure, StoredExecutor};
use crate::jobs::{Job, Jobs};
use crate::timers::Timer;

/// A check that runs this much after it was due means that the scheduler itself was held up.
const HELD_UP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExecutorState {
    Ready,
    /// It did not accept a gang in time, and gets no work for a while.
    Avoided,
    /// It has failed tasks of several jobs that others ran, or peers cannot reach it. It gets no work for a while.
    SetAside,
    /// It gets no work until its health check passes.
    Unhealthy,
    /// It gets no new work, and still runs some or holds output for a job. Users see this as "draining".
    Emptying,
    /// It can be stopped without any loss. Users see this as "drained".
    Emptied,
    /// Its connection is down or silent, and it has not been given up yet.
    Disconnected,
    /// It has been given up, or has left.
    Down,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum JoinError {
    #[error("an executor named `{0}` is already registered; choose another --name")]
    NameTaken(String),
    #[error("the scheduler has given this executor up")]
    GivenUp,
}

#[derive(Clone, Copy, Debug)]
pub struct Welcome {
    pub id: ExecutorId,
    /// The executor sends its reports again from the one after this.
    pub reports: u64,
}

/// How an executor goes.
pub(crate) enum Parting {
    /// Its pool has no more use for it.
    Released,
    Left,
    Lost(String),
}

impl Parting {
    /// Completes "executor NAME ...".
    pub fn how(&self) -> &str {
        match self {
            Parting::Released => "was released",
            Parting::Left => "left",
            Parting::Lost(how) => how,
        }
    }
}

#[derive(Default)]
pub struct Fleet {
    executors: FxHashMap<ExecutorId, Executor>,
    by_name: BTreeMap<String, ExecutorId>,
    departed: Departed,
    recovery: Recovery,
    /// The URI at which output can be parked when no executor is there to take it.
    parking: Option<String>,
}

impl Fleet {
    /// In order of name.
    pub fn ids(&self) -> impl Iterator<Item = ExecutorId> {
        self.by_name.values().copied()
    }

    pub fn has(&self, id: ExecutorId) -> bool {
        self.executors.contains_key(&id)
    }

    /// With those that are down, in order of name.
    pub fn listed(&self) -> Vec<ExecutorId> {
        let mut all: Vec<_> = self.ids().chain(self.departed.ids()).collect();
        all.sort_by_key(|&id| &self.registration(id).name);
        all
    }

    /// It can be one that is down.
    pub fn listed_as(&self, name: &str) -> Option<ExecutorId> {
        self.named(name).or_else(|| self.departed.named(name))
    }

    /// Empty for an executor that is no longer listed.
    pub fn name(&self, id: ExecutorId) -> String {
        self.find_stored(id).map(|stored| stored.registration.name.clone()).unwrap_or_default()
    }

    /// For an executor that is listed.
    pub fn stored(&self, id: ExecutorId) -> &StoredExecutor {
        self.find_stored(id).expect("callers name only executors that are listed")
    }

    pub fn registration(&self, id: ExecutorId) -> &Registration {
        &self.stored(id).registration
    }

    pub fn fault(&self, id: ExecutorId) -> Option<Fault> {
        let executor = self.get(id)?;
        executor.refusal().map(|cause| Fault::Refused(cause.into())).or_else(|| executor.standing().fault())
    }

    /// `None` unless it is connected.
    pub fn restart_status(&self, id: ExecutorId) -> Option<&RestartStatus> {
        self.get(id).filter(|executor| executor.is_connected()).map(Executor::restart)
    }

    pub fn set_aside_until(&self, id: ExecutorId) -> Option<Time> {
        self.get(id)?.standing().aside_until()
    }

    pub(crate) fn get(&self, id: ExecutorId) -> Option<&Executor> {
        self.executors.get(&id)
    }

    /// For an executor that has not been given up.
    pub(crate) fn executor(&self, id: ExecutorId) -> &Executor {
        &self.executors[&id]
    }

    pub(crate) fn named(&self, name: &str) -> Option<ExecutorId> {
        self.by_name.get(name).copied()
    }

    /// Those that take work now, in no order.
    pub(crate) fn available(&self) -> impl Iterator<Item = (ExecutorId, &Executor)> {
        self.executors.iter().filter(|(_, executor)| executor.is_available()).map(|(&id, it)| (id, it))
    }

    /// Where an executor's peers reach it. For [`ExecutorId::OBJECTS`] that is a URI.
    pub(crate) fn address(&self, id: ExecutorId) -> Option<&str> {
        match id {
            ExecutorId::OBJECTS => self.parking.as_deref(),
            _ => Some(&self.get(id)?.registration().address),
        }
    }

    pub(crate) fn set_parking(&mut self, uri: String) {
        self.parking = Some(uri);
    }

    pub(crate) fn recovery(&self) -> &Recovery {
        &self.recovery
    }

    /// `is_needed` tells whether it runs or holds something.
    pub(crate) fn state(
        &self,
        id: ExecutorId,
        admission: &Admission,
        is_needed: impl Fn() -> bool,
    ) -> ExecutorState {
        match self.get(id) {
            None => ExecutorState::Down,
            Some(executor) if !executor.is_answering() => ExecutorState::Disconnected,
            Some(executor) if executor.is_going() && is_needed() => ExecutorState::Emptying,
            Some(executor) if executor.is_going() => ExecutorState::Emptied,
            Some(executor) if executor.unhealthy().is_some() => ExecutorState::Unhealthy,
            Some(executor) if executor.standing().aside_until().is_some() => ExecutorState::SetAside,
            Some(_) if admission.usage(id).avoided => ExecutorState::Avoided,
            Some(_) => ExecutorState::Ready,
        }
    }

    /// The id that a hello claims, or that it would claim if its welcome had not been lost with a connection.
    pub(crate) fn claimed_id(&self, Hello { id, registration, .. }: &Hello) -> Option<ExecutorId> {
        let is_same_life = |&id: &ExecutorId| {
            let known = self.registration(id);
            (known.life, &known.home) == (registration.life, &registration.home)
        };
        id.or_else(|| self.named(&registration.name).filter(is_same_life))
    }

    /// For a name that no present executor has. What an operator has set goes with the name.
    pub(crate) fn register(
        &mut self,
        registration: Registration,
        admission: &mut Admission,
        agenda: &mut Agenda,
    ) -> ExecutorId {
        let mut earlier = StoredExecutor::default();
        if let Some(id) = self.departed.named(&registration.name) {
            earlier = self.departed.remove(id).unwrap_or_default();
            agenda.journal(Change::ExecutorRemoved(id));
        }
        let (id, timeout) = (ExecutorId(agenda.next_id()), Some(agenda.settings().executor_timeout));
        let stored =
            StoredExecutor { registration, cordoned: earlier.cordoned, timeout, ..Default::default() };
        agenda.journal(Change::Executor(id, stored.clone()));
        self.insert(id, Executor::new(stored, 0, agenda.now()), admission, agenda);
        let taints: Vec<_> = earlier.added_taints.into_iter().map(|(taint, _)| taint).collect();
        if !taints.is_empty() {
            self.retaint(id, |_| false, taints, admission, agenda);
        }
        id
    }

    pub(crate) fn restore(
        &mut self,
        id: ExecutorId,
        stored: StoredExecutor,
        reports: u64,
        admission: &mut Admission,
        agenda: &mut Agenda,
    ) {
        if stored.departure.is_some() {
            return self.list_as_departed(id, stored, agenda);
        }
        self.insert(id, Executor::new(stored, reports, agenda.now()), admission, agenda);
        self.recovery.await_executor(id, agenda.now());
        self.plan_gathering(agenda);
    }

    /// Journals of format 2 and before do not say what these executors were given.
    pub(crate) fn unaccounted(&self) -> Vec<ExecutorId> {
        self.recovery.awaited().filter(|&id| self.stored(id).timeout.is_none()).collect()
    }

    /// Notes which tasks of a restored job may be running where. Those of gangs, and those that may not run
    /// again, are journaled one by one, so they are in no doubt.
    pub(crate) fn doubt_tasks(&mut self, job: &Job, unaccounted: &[ExecutorId]) {
        for stage in job.plan().stage_ids().filter(|&stage| job.plan()[stage].rerun && !job.is_gang(stage)) {
            let (region, entrusted) = (job.region_id(stage), job[stage].entrusted());
            entrusted.executors.iter().for_each(|&id| self.recovery.doubt(id, region, entrusted.below));
            unaccounted.iter().for_each(|&id| self.recovery.doubt(id, region, u32::MAX));
        }
    }

    /// The welcome must not be given before the next commit.
    pub(crate) fn connect(&mut self, id: ExecutorId, hello: &Hello, agenda: &mut Agenda) -> Welcome {
        if self.recovery.awaits(id) {
            self.recovery.note_return(agenda.now());
            self.stop_awaiting(id, agenda);
        }
        // A shorter timeout counts only once the executor is known to have heard of it.
        let timeout = Some(agenda.settings().executor_timeout);
        if self.stored(id).timeout < timeout {
            self.edit_stored(id, agenda, |stored| stored.timeout = timeout);
        }
        self.set_unhealthy(id, hello.unhealthy.clone(), agenda);
        let now = agenda.now();
        self.change(id, agenda).connect(hello.leaving, now);
        self.plan_silence_check(id, agenda);
        // It is brought up to date from its hello, so nothing that was meant for it before counts.
        agenda.drop_orders(|executor| executor == id);
        agenda.hold_orders();
        Welcome { id, reports: self.executor(id).reports() }
    }

    pub(crate) fn disconnect(&mut self, id: ExecutorId, agenda: &mut Agenda) {
        self.change(id, agenda).disconnect();
    }

    /// Any message after its welcome shows that an executor is alive, and has this scheduler's timeout.
    pub(crate) fn hear(&mut self, id: ExecutorId, agenda: &mut Agenda) {
        let Some(executor) = self.executors.get_mut(&id) else { return };
        let (was_quiet, timeout) = (executor.hear(agenda.now()), Some(agenda.settings().executor_timeout));
        if executor.stored().timeout != timeout {
            self.edit_stored(id, agenda, |stored| stored.timeout = timeout);
            self.plan_silence_check(id, agenda);
        }
        if was_quiet {
            agenda.announce(Consequence::Availability(id));
            self.plan_silence_check(id, agenda);
        }
    }

    pub(crate) fn note_refusal(&mut self, id: ExecutorId, cause: String, now: Time) {
        if let Some(executor) = self.executors.get_mut(&id).filter(|executor| !executor.is_connected()) {
            executor.note_refusal(cause, now);
        }
    }

    /// Returns whether this is the executor's next report.
    pub(crate) fn take_report(&mut self, id: ExecutorId, number: u64, agenda: &mut Agenda) -> bool {
        let is_next = self.executors.get_mut(&id).is_some_and(|executor| executor.take_report(number));
        if is_next {
            agenda.count_report(id, number);
        }
        is_next
    }

    /// For a check that was `due` then. Returns how the executor goes, if it is to be given up.
    pub(crate) fn check_silence(
        &mut self,
        id: ExecutorId,
        due: Time,
        agenda: &mut Agenda,
    ) -> Option<Parting> {
        let (executor, now, timeout) = (self.get(id)?, agenda.now(), agenda.settings().executor_timeout);
        let mut deadline = executor.silence_deadline(timeout);
        if now - due > HELD_UP {
            // What the executor said in the meantime has not been read yet.
            deadline = deadline.max(now + timeout / 2);
        }
        if deadline > now {
            agenda.timers().set(Timer::Silence(id), deadline);
        } else if executor.is_answering() {
            self.change(id, agenda).fall_quiet();
            self.plan_silence_check(id, agenda);
        } else {
            return Some(Parting::Lost(format!(
                "was silent for {}",
                brief(deadline - executor.last_heard())
            )));
        }
        None
    }

    /// For an executor that runs nothing any more.
    pub(crate) fn remove(
        &mut self,
        id: ExecutorId,
        parting: &Parting,
        admission: &mut Admission,
        agenda: &mut Agenda,
    ) {
        let Some(mut stored) = self.executors.remove(&id).map(Executor::into_stored) else { return };
        if !matches!(parting, Parting::Released) {
            agenda.warn(format!("executor {} {}", stored.registration.name, parting.how()));
        }
        for timer in [Timer::Silence(id), Timer::Eviction(id), Timer::Rest(id)] {
            agenda.timers().cancel(timer);
        }
        self.by_name.remove(&stored.registration.name);
        self.stop_awaiting(id, agenda);
        admission.remove_executor(id);
        agenda.announce(Consequence::Eligibility);
        agenda.journal(Change::ExecutorRemoved(id));
        if stored.is_marked() || matches!(parting, Parting::Lost(_)) {
            stored.departure = Some(Departure { at: agenda.now(), how: parting.how().to_owned() });
            agenda.journal(Change::Executor(id, stored.clone()));
            self.list_as_departed(id, stored, agenda);
        }
    }

    pub(crate) fn unlist_expired(&mut self, agenda: &mut Agenda) {
        while let Some(id) = self.departed.remove_expired(agenda.now()) {
            agenda.journal(Change::ExecutorRemoved(id));
        }
        agenda.timers().set(Timer::Unlisting, self.departed.next_expiry());
    }

    /// Undoing it also brings back an executor that is set aside.
    pub(crate) fn set_cordoned(&mut self, id: ExecutorId, cordoned: bool, agenda: &mut Agenda) {
        self.edit_stored(id, agenda, |stored| stored.cordoned = cordoned);
        if self.has(id) {
            let executor = self.change(id, agenda);
            if !cordoned {
                executor.standing_mut().pardon();
                agenda.timers().cancel(Timer::Rest(id));
            }
        }
    }

    /// Takes off the taints that `remove` picks, and adds others in place of any with their key and effect.
    pub(crate) fn retaint(
        &mut self,
        id: ExecutorId,
        remove: impl Fn(&Taint) -> bool,
        add: Vec<Taint>,
        admission: &mut Admission,
        agenda: &mut Agenda,
    ) {
        let now = agenda.now();
        self.edit_stored(id, agenda, |stored| {
            let taints = &mut stored.registration.traits.taints;
            taints.retain(|taint| !remove(taint));
            for new in add {
                if !taints.contains(&new) {
                    taints.retain(|old| (&old.key, old.effect) != (&new.key, new.effect));
                    taints.push(new.clone());
                    stored.added_taints.push((new, now));
                }
            }
            stored.added_taints.retain(|(taint, _)| taints.contains(taint));
        });
        if self.has(id) {
            self.show_traits(id, admission, agenda);
            agenda.timers().set_by(Timer::Eviction(id), now);
        }
    }

    /// An executor that comes back can be another build, with other capabilities among its labels.
    pub(crate) fn update_build(
        &mut self,
        id: ExecutorId,
        new: &Registration,
        admission: &mut Admission,
        agenda: &mut Agenda,
    ) {
        let known = self.registration(id);
        let has_other_labels = known.traits.labels != new.traits.labels;
        if has_other_labels || known.version != new.version || known.protocol != new.protocol {
            self.edit_stored(id, agenda, |StoredExecutor { registration, .. }| {
                registration.version = new.version.clone();
                registration.protocol = new.protocol;
                registration.traits.labels = new.traits.labels.clone();
            });
        }
        if has_other_labels {
            self.show_traits(id, admission, agenda);
        }
    }

    fn show_traits(&self, id: ExecutorId, admission: &mut Admission, agenda: &mut Agenda) {
        admission.set_traits(id, self.executor(id).traits());
        agenda.announce(Consequence::Eligibility);
    }

    pub(crate) fn note_restart(
        &mut self,
        id: ExecutorId,
        status: RestartStatus,
        admission: &mut Admission,
        agenda: &mut Agenda,
    ) {
        let executor = self.change(id, agenda);
        let avoided_pipelines = executor.avoids_pipelines();
        executor.set_restart(status);
        if executor.avoids_pipelines() != avoided_pipelines {
            self.show_traits(id, admission, agenda);
        }
        // It waits for the answer, which must come after all the work that it has been given.
        agenda.hold_orders();
    }

    pub(crate) fn set_leaving(&mut self, id: ExecutorId, agenda: &mut Agenda) {
        self.change(id, agenda).set_leaving();
        // It waits for the answer.
        agenda.hold_orders();
    }

    /// A pool's executor is retiring while it hands over, which is all that keeps it.
    pub(crate) fn set_retiring(&mut self, id: ExecutorId, retiring: bool, agenda: &mut Agenda) {
        self.change(id, agenda).set_retiring(retiring);
    }

    pub(crate) fn set_idle(&mut self, id: ExecutorId, is_idle: bool, now: Time) {
        self.executor_mut(id).set_idle(is_idle, now);
    }

    pub(crate) fn set_unhealthy(&mut self, id: ExecutorId, cause: Option<String>, agenda: &mut Agenda) {
        if self.executor_mut(id).standing_mut().set_unhealthy(cause.clone()) {
            let news =
                cause.map_or("is healthy again".into(), |cause| format!("fails its health check: {cause}"));
            agenda.warn(format!("executor {} {news}", self.name(id)));
            agenda.announce(Consequence::Availability(id));
        }
    }

    /// The executor can have gone by now.
    pub(crate) fn note_success(&mut self, id: ExecutorId, jobs: &Jobs, now: Time) {
        if let Some(executor) = self.executors.get_mut(&id) {
            executor.standing_mut().note_success(now, |job| jobs.active(job).is_some());
        }
    }

    /// The executor has failed something of the job that another then ran.
    pub(crate) fn convict(
        &mut self,
        id: ExecutorId,
        job: JobId,
        weight: u32,
        cause: String,
        agenda: &mut Agenda,
    ) {
        if self.executor_mut(id).standing_mut().convict(job, weight, cause) {
            self.set_aside(id, agenda);
        }
    }

    /// The fault can lie with either, so it takes two that cannot reach an executor to set it aside.
    pub(crate) fn note_unreachable(
        &mut self,
        id: ExecutorId,
        caller: ExecutorId,
        cause: String,
        agenda: &mut Agenda,
    ) {
        if self.executor_mut(id).standing_mut().note_unreachable(caller, cause, agenda.now()) {
            self.set_aside(id, agenda);
        }
    }

    pub(crate) fn end_rest(&mut self, id: ExecutorId, agenda: &mut Agenda) {
        self.change(id, agenda).standing_mut().end_rest();
    }

    fn set_aside(&mut self, id: ExecutorId, agenda: &mut Agenda) {
        let aside = self.executors.values().filter(|it| it.standing().aside_until().is_some()).count();
        // Where most executors seem to be at fault, it is the jobs or the network.
        if 2 * (aside + 1) > self.executors.len() {
            return;
        }
        let now = agenda.now();
        let until = self.change(id, agenda).standing_mut().set_aside(now);
        agenda.timers().set(Timer::Rest(id), until);
        let fault = self.fault(id).map(|fault| format!(": {fault}")).unwrap_or_default();
        agenda.warn(format!("executor {} is set aside for {}{fault}", self.name(id), brief(until - now)));
    }

    fn insert(&mut self, id: ExecutorId, executor: Executor, admission: &mut Admission, agenda: &mut Agenda) {
        let Registration { name, capacity, traits, .. } = executor.registration().clone();
        admission.add_executor(id, capacity, traits);
        self.by_name.insert(name, id);
        self.executors.insert(id, executor);
        agenda.announce(Consequence::Availability(id));
        self.plan_silence_check(id, agenda);
    }

    fn list_as_departed(&mut self, id: ExecutorId, stored: StoredExecutor, agenda: &mut Agenda) {
        self.departed.insert(id, stored);
        agenda.timers().set(Timer::Unlisting, self.departed.next_expiry());
    }

    /// Changes what is journaled about an executor that is listed.
    fn edit_stored(&mut self, id: ExecutorId, agenda: &mut Agenda, edit: impl FnOnce(&mut StoredExecutor)) {
        match self.departed.remove(id) {
            Some(mut stored) => {
                edit(&mut stored);
                self.list_as_departed(id, stored, agenda);
            }
            None => edit(self.executor_mut(id).stored_mut()),
        }
        agenda.journal(Change::Executor(id, self.stored(id).clone()));
    }

    /// Ends the doubt about what an executor from before a restart is running.
    fn stop_awaiting(&mut self, id: ExecutorId, agenda: &mut Agenda) {
        self.recovery.stop_awaiting(id).into_iter().for_each(|region| agenda.mark_changed(region));
        self.plan_gathering(agenda);
    }

    fn plan_gathering(&self, agenda: &mut Agenda) {
        let until = self.recovery.gathers_until(agenda.now());
        agenda.timers().set(Timer::Gathering, until.unwrap_or(Time::NEVER));
    }

    fn plan_silence_check(&self, id: ExecutorId, agenda: &mut Agenda) {
        let at = self.executor(id).silence_deadline(agenda.settings().executor_timeout).max(agenda.now());
        agenda.timers().set(Timer::Silence(id), at);
    }

    fn find_stored(&self, id: ExecutorId) -> Option<&StoredExecutor> {
        self.get(id).map(Executor::stored).or_else(|| self.departed.get(id))
    }

    /// For a change that can decide whether the executor takes work.
    fn change(&mut self, id: ExecutorId, agenda: &mut Agenda) -> &mut Executor {
        agenda.announce(Consequence::Availability(id));
        self.executor_mut(id)
    }

    fn executor_mut(&mut self, id: ExecutorId) -> &mut Executor {
        self.executors.get_mut(&id).expect("an executor is kept until nothing refers to it")
    }
}
