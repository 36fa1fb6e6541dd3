//! The executors that the cluster knows: joining, draining, falling silent and leaving.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gangway_admission::Usage;
use gangway_common::placement::Taint;
use gangway_common::protocol::{Order, Registration};
use gangway_common::units::brief;
use gangway_common::{AttemptId, ExecutorId, JobId, StageId, Time};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::attempt::Kind;
use crate::blame::Standing;
use crate::record::Cause;
use crate::{Change, Cluster, Departure, Fault};

/// A check that runs this much after it was due means that the scheduler itself was held up.
const HELD_UP: Duration = Duration::from_secs(1);

/// An executor gets no work once it has been silent for one part in this many of its timeout.
const QUIET_PART: u32 = 3;

pub(crate) struct Executor {
    pub stored: StoredExecutor,
    pub last_heard: Time,
    /// An earlier scheduler may have promised not to give it up before this.
    pub(crate) promised_until: Time,
    pub(crate) standing: Standing,
    pub(crate) connected: bool,
    /// It has missed several heartbeats, as one that is frozen or cut off does with its connection open.
    pub(crate) quiet: bool,
    pub(crate) leaving: bool,
    /// Its pool lets it go once it has handed its output over.
    pub(crate) retiring: bool,
    /// It is not what its pool now offers, and goes as soon as it can.
    pub(crate) outdated: bool,
    /// Kept only for pools' executors.
    pub(crate) idle_since: Option<Time>,
    /// While it is idle and only its output keeps it: when to look at that again.
    pub(crate) held_until: Time,
    pub(crate) takes_output_from: Time,
    /// The unfinished jobs that it keeps anything for.
    pub(crate) jobs: BTreeSet<JobId>,
    /// The number of its last report that has been applied.
    pub(crate) reports: u64,
    pub(crate) attempts: BTreeSet<AttemptId>,
    pub(crate) asked: BTreeSet<(JobId, StageId)>,
    /// What it has been sent on this connection.
    pub(crate) sent: FxHashMap<JobId, Sent>,
    pub(crate) peers: FxHashSet<ExecutorId>,
    next_check: Time,
    pub(crate) eviction_check: Time,
}

/// What is journaled about an executor.
#[derive(Clone, Debug, Default)]
pub struct StoredExecutor {
    /// With the taints that it has now.
    pub registration: Registration,
    pub draining: bool,
    /// Those that it did not register with, and when they came.
    pub added_taints: Vec<(Taint, Time)>,
    /// The longest timeout that its lease may rest on. Journals of format 2 and before have none.
    pub timeout: Option<Duration>,
    /// Once it has gone, and is only listed.
    pub departure: Option<Departure>,
}

impl StoredExecutor {
    /// Whether an operator has set something that is to outlive it. No pool uses a name twice.
    pub(crate) fn is_marked(&self) -> bool {
        !self.registration.pooled && (self.draining || !self.added_taints.is_empty())
    }
}

/// How an executor goes.
pub(crate) enum Parting {
    /// Its pool has no more use for it.
    Released,
    Left,
    /// The text completes "executor NAME ...".
    Lost(String),
}

#[derive(Default)]
pub(crate) struct Sent {
    /// How many of the job's `counted` stages it has the counts of.
    pub counted: usize,
    pub answers: BTreeSet<StageId>,
    /// The version of each list of locations.
    pub outputs: BTreeMap<StageId, u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExecutorState {
    Ready,
    /// It did not accept a gang in time, and gets no work for a while.
    Avoided,
    /// It has failed tasks of several jobs that others ran, or peers cannot reach it. It gets no work for a while.
    SetAside,
    /// It gets no work until its health check passes.
    Unhealthy,
    /// It gets no new work, and still runs some or holds output for a job.
    Draining,
    /// It can be stopped without any loss.
    Drained,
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

impl Executor {
    pub(crate) fn is_available(&self) -> bool {
        self.is_answering() && self.is_willing()
    }

    pub(crate) fn is_answering(&self) -> bool {
        self.connected && !self.quiet
    }

    /// Whether it takes work for as long as it is connected.
    pub(crate) fn is_willing(&self) -> bool {
        !self.is_going() && self.standing.is_trusted()
    }

    pub(crate) fn is_going(&self) -> bool {
        self.leaving || self.retiring || self.stored.draining
    }

    pub(crate) fn begin(&mut self, attempt: AttemptId) {
        self.attempts.insert(attempt);
        self.idle_since = None;
    }
}

impl Cluster {
    /// In order of name.
    pub fn executors(&self) -> impl Iterator<Item = ExecutorId> {
        self.by_name.values().copied()
    }

    pub fn has_executor(&self, id: ExecutorId) -> bool {
        self.executors.contains_key(&id)
    }

    /// With those that are down, in order of name.
    pub fn listed_executors(&self) -> Vec<ExecutorId> {
        let mut all: Vec<_> = self.executors().chain(self.departed.ids()).collect();
        all.sort_by_key(|&id| &self.registration(id).name);
        all
    }

    /// It can be one that is down.
    pub fn executor_named(&self, name: &str) -> Option<ExecutorId> {
        self.by_name.get(name).copied().or_else(|| self.departed.named(name))
    }

    /// Empty for an executor that is no longer listed.
    pub fn executor_name(&self, id: ExecutorId) -> String {
        self.find_stored(id).map(|stored| stored.registration.name.clone()).unwrap_or_default()
    }

    fn find_stored(&self, id: ExecutorId) -> Option<&StoredExecutor> {
        self.executors.get(&id).map(|executor| &executor.stored).or_else(|| self.departed.get(id))
    }

    /// For an executor that is listed.
    pub fn stored_executor(&self, id: ExecutorId) -> &StoredExecutor {
        self.find_stored(id).expect("callers name only executors that are listed")
    }

    pub fn registration(&self, id: ExecutorId) -> &Registration {
        &self.stored_executor(id).registration
    }

    pub fn executor_usage(&self, id: ExecutorId) -> Usage {
        if self.has_executor(id) { self.admission.usage(id) } else { Usage::default() }
    }

    pub fn executor_fault(&self, id: ExecutorId) -> Option<Fault> {
        self.executors.get(&id)?.standing.fault()
    }

    pub fn set_aside_until(&self, id: ExecutorId) -> Option<Time> {
        self.executors.get(&id)?.standing.aside_until()
    }

    pub fn executor_state(&self, id: ExecutorId) -> ExecutorState {
        let Some(executor) = self.executors.get(&id) else { return ExecutorState::Down };
        let is_needed = || !executor.attempts.is_empty() || self.holds_needed_output(id);
        match executor {
            _ if !executor.is_answering() => ExecutorState::Disconnected,
            _ if executor.is_going() && is_needed() => ExecutorState::Draining,
            _ if executor.is_going() => ExecutorState::Drained,
            _ if executor.standing.unhealthy().is_some() => ExecutorState::Unhealthy,
            _ if executor.standing.aside_until().is_some() => ExecutorState::SetAside,
            _ if self.admission.usage(id).avoided => ExecutorState::Avoided,
            _ => ExecutorState::Ready,
        }
    }

    /// A draining executor finishes what it runs, and gets nothing new. Undoing that also brings back one
    /// that is set aside.
    pub fn set_draining(&mut self, id: ExecutorId, draining: bool) {
        self.edit_stored(id, |stored| stored.draining = draining);
        if self.executors.contains_key(&id) {
            if !draining {
                self.pardon(id);
            }
            self.update_availability(id);
        }
    }

    /// Changes what is journaled about an executor that is listed.
    pub(crate) fn edit_stored(&mut self, id: ExecutorId, edit: impl FnOnce(&mut StoredExecutor)) {
        match self.departed.remove(id) {
            Some(mut stored) => {
                edit(&mut stored);
                self.departed.insert(id, stored);
            }
            None => edit(&mut self.executor_mut(id).stored),
        }
        self.effects.changes.push(Change::Executor(id, self.stored_executor(id).clone()));
    }

    /// Any message after its welcome shows that an executor is alive, and has this scheduler's timeout.
    pub fn heard_from(&mut self, id: ExecutorId) {
        let (now, timeout) = (self.now, self.settings.executor_timeout);
        let Some(executor) = self.executors.get_mut(&id) else { return };
        executor.last_heard = now;
        let was_quiet = executor.quiet;
        if executor.stored.timeout != Some(timeout) {
            executor.promised_until = Time::ZERO;
            self.edit_stored(id, |stored| stored.timeout = Some(timeout));
        }
        if was_quiet {
            self.end_quiet(id);
        }
    }

    pub(crate) fn end_quiet(&mut self, id: ExecutorId) {
        self.executor_mut(id).quiet = false;
        self.check_silence_at(id, self.now + self.settings.executor_timeout / QUIET_PART);
        self.update_availability(id);
    }

    /// When an executor is given up if it says nothing more.
    pub(crate) fn gives_up_at(&self, id: ExecutorId) -> Time {
        let executor = &self.executors[&id];
        (executor.last_heard + self.settings.executor_timeout).max(executor.promised_until)
    }

    fn check_silence_at(&mut self, id: ExecutorId, at: Time) {
        let before = std::mem::replace(&mut self.executor_mut(id).next_check, at);
        self.silence_checks.remove(&(before, id));
        self.silence_checks.insert((at, id));
    }

    /// Its tasks may well be running still, so they are not given up before its timeout.
    pub fn disconnected(&mut self, id: ExecutorId) {
        let Some(executor) = self.executors.get_mut(&id) else { return };
        executor.connected = false;
        for attempt in executor.attempts.clone() {
            if matches!(&self.attempts[&attempt].kind, Kind::Gang(gang) if gang.is_preparing()) {
                self.abandon_gang(attempt);
            }
            self.free_emptied_slots(attempt);
        }
        self.update_availability(id);
        self.forget_questions(id);
        self.handovers.forget(id);
    }

    pub(crate) fn insert_executor(&mut self, id: ExecutorId, stored: StoredExecutor, reports: u64) {
        let Registration { capacity, traits, .. } = stored.registration.clone();
        self.admission.add_executor(id, capacity, traits);
        self.by_name.insert(stored.registration.name.clone(), id);
        let next_check = self.now + self.settings.executor_timeout / QUIET_PART;
        self.silence_checks.insert((next_check, id));
        let executor = Executor {
            promised_until: self.now + stored.timeout.unwrap_or_default(),
            standing: Standing::default(),
            outdated: false,
            stored,
            last_heard: self.now,
            connected: false,
            quiet: false,
            leaving: false,
            retiring: false,
            idle_since: None,
            held_until: Time::ZERO,
            takes_output_from: Time::ZERO,
            jobs: BTreeSet::new(),
            reports,
            attempts: BTreeSet::new(),
            asked: BTreeSet::new(),
            eviction_check: Time::NEVER,
            sent: FxHashMap::default(),
            peers: FxHashSet::default(),
            next_check,
        };
        self.executors.insert(id, executor);
        self.update_availability(id);
    }

    pub(crate) fn executor_mut(&mut self, id: ExecutorId) -> &mut Executor {
        self.executors.get_mut(&id).expect("an executor is kept until nothing refers to it")
    }

    pub(crate) fn update_availability(&mut self, id: ExecutorId) {
        self.admission.set_available(id, self.executors[&id].is_available());
        if self.executors[&id].is_going() {
            self.begin_handover(id);
        }
        self.executors_changed();
    }

    /// Has all looked at again that depends on which executors could run what.
    pub(crate) fn executors_changed(&mut self) {
        self.questions.executors_have_changed();
        self.dirty.extend(self.blame.regions());
        self.note_demand();
    }

    /// Returns whether this is the executor's next report.
    pub(crate) fn take_report(&mut self, id: ExecutorId, number: u64) -> bool {
        let Some(executor) = self.executors.get_mut(&id).filter(|executor| executor.reports + 1 == number)
        else {
            return false;
        };
        executor.reports = number;
        match self.effects.reports.last_mut() {
            Some((last, reports)) if *last == id => *reports = number,
            _ => self.effects.reports.push((id, number)),
        }
        true
    }

    pub(crate) fn executor_leaving(&mut self, id: ExecutorId) {
        self.executor_mut(id).leaving = true;
        // It waits for the answer.
        self.effects.commit_first = true;
        self.update_availability(id);
    }

    pub(crate) fn lose_silent_executors(&mut self) {
        let timeout = self.settings.executor_timeout;
        while let Some(&(due, id)) = self.silence_checks.first().filter(|&&(due, _)| due <= self.now) {
            let Executor { quiet, last_heard, .. } = self.executors[&id];
            let mut deadline = if quiet { self.gives_up_at(id) } else { last_heard + timeout / QUIET_PART };
            if self.now - due > HELD_UP {
                // What the executor said in the meantime has not been read yet.
                deadline = deadline.max(self.now + timeout / 2);
            }
            if deadline > self.now {
                self.check_silence_at(id, deadline);
            } else if quiet {
                self.lose_executor(
                    id,
                    Parting::Lost(format!("was silent for {}", brief(deadline - last_heard))),
                );
            } else {
                self.executor_mut(id).quiet = true;
                self.check_silence_at(id, self.gives_up_at(id).max(self.now));
                self.update_availability(id);
            }
        }
        while let Some(id) = self.departed.remove_expired(self.now) {
            self.effects.changes.push(Change::ExecutorRemoved(id));
        }
    }

    /// Ends the doubt about what an executor from before a restart is running.
    pub(crate) fn stop_awaiting(&mut self, id: ExecutorId) {
        self.recovery.stop_awaiting(id).into_iter().for_each(|(job, stage)| self.review(job, stage));
    }

    /// Gives up an executor's tasks and files.
    pub(crate) fn lose_executor(&mut self, id: ExecutorId, parting: Parting) {
        self.disconnected(id);
        let name = self.executor_name(id);
        let how = match &parting {
            Parting::Released => "was released",
            Parting::Left => "left",
            Parting::Lost(how) => how,
        };
        let departure = format!("executor {name} {how}");
        for attempt in self.executors[&id].attempts.clone() {
            self.end_unreported(attempt, id, Cause::Lost(departure.clone()));
        }
        self.effects.warnings.extend((!matches!(parting, Parting::Released)).then_some(departure));
        self.stop_launch(&name);
        let Some(Executor { mut stored, mut jobs, next_check, eviction_check, .. }) =
            self.executors.remove(&id)
        else {
            return;
        };
        self.silence_checks.remove(&(next_check, id));
        self.eviction_checks.remove(&(eviction_check, id));
        self.by_name.remove(&name);
        if self.recovery.awaits(id) {
            // It never said what it keeps.
            jobs.extend(self.jobs.values().filter(|job| job.finished_at.is_none()).map(|job| job.id));
            self.stop_awaiting(id);
        }
        self.admission.remove_executor(id);
        self.blame.forget_executor(id);
        for job in jobs {
            self.job_mut(job).executors.remove(&id);
            self.lose_outputs(job, id);
        }
        let told = self
            .executors
            .iter_mut()
            .filter_map(|(&other, executor)| executor.peers.remove(&id).then_some(other));
        told.collect::<Vec<_>>().into_iter().for_each(|other| self.order(other, Order::PeerGone(id)));
        self.effects.changes.push(Change::ExecutorRemoved(id));
        self.effects.commit_first = true;
        if stored.is_marked() || matches!(parting, Parting::Lost(_)) {
            stored.departure = Some(Departure { at: self.now, how: how.to_owned() });
            self.effects.changes.push(Change::Executor(id, stored.clone()));
            self.departed.insert(id, stored);
        }
    }
}
