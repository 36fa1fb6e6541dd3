//! The executors that the cluster knows: joining, draining, falling silent and leaving.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gangway_admission::Usage;
use gangway_common::placement::Taint;
use gangway_common::protocol::{Order, Registration};
use gangway_common::units::brief;
use gangway_common::{AttemptId, ExecutorId, JobId, StageId, Time};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::attempt::Kind;
use crate::record::Cause;
use crate::{Change, Cluster};

/// A check that runs this much after it was due means that the scheduler itself was held up.
const HELD_UP: Duration = Duration::from_secs(1);

pub(crate) struct Executor {
    pub stored: StoredExecutor,
    pub last_heard: Time,
    pub(crate) connected: bool,
    pub(crate) leaving: bool,
    /// Its pool lets it go once it has handed its output over.
    pub(crate) retiring: bool,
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

/// What is journaled about an executor, with the names of its fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredExecutor {
    /// With the taints that it has now.
    pub registration: Registration,
    pub draining: bool,
    /// Those that it did not register with, and when they came.
    pub added_taints: Vec<(Taint, Time)>,
}

#[derive(Default)]
pub(crate) struct Sent {
    pub answers: BTreeSet<StageId>,
    /// The version of each list of locations.
    pub outputs: BTreeMap<StageId, u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExecutorState {
    Ready,
    /// It did not accept a gang in time, and gets no work for a while.
    Avoided,
    /// It gets no new work, and still runs some or holds output for a job.
    Draining,
    /// It can be stopped without any loss.
    Drained,
    /// Its connection is down, and it has not been given up yet.
    Disconnected,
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
        self.connected && !self.is_going()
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

    pub fn executor_named(&self, name: &str) -> Option<ExecutorId> {
        self.by_name.get(name).copied()
    }

    /// Empty for an executor that has gone.
    pub fn executor_name(&self, id: ExecutorId) -> String {
        self.executors.get(&id).map(|executor| executor.stored.registration.name.clone()).unwrap_or_default()
    }

    pub fn registration(&self, id: ExecutorId) -> &Registration {
        &self.executors[&id].stored.registration
    }

    pub fn executor_usage(&self, id: ExecutorId) -> Usage {
        self.admission.usage(id)
    }

    pub fn executor_state(&self, id: ExecutorId) -> ExecutorState {
        let executor = &self.executors[&id];

        match executor {
            Executor { connected: false, .. } => ExecutorState::Disconnected,
            _ if executor.is_available() && self.admission.usage(id).avoided => ExecutorState::Avoided,
            _ if executor.is_available() => ExecutorState::Ready,
            _ if !executor.attempts.is_empty() || self.holds_needed_output(id) => ExecutorState::Draining,
            _ => ExecutorState::Drained,
        }
    }

    /// A draining executor finishes what it runs, and gets nothing new.
    pub fn set_draining(&mut self, id: ExecutorId, draining: bool) {
        self.executor_mut(id).stored.draining = draining;
        self.effects.changes.push(Change::Executor(id, self.executors[&id].stored.clone()));
        self.update_availability(id);
    }

    /// Any message shows that an executor is alive.
    pub fn heard_from(&mut self, id: ExecutorId) {
        self.executors.entry(id).and_modify(|executor| executor.last_heard = self.now);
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
        let next_check = self.now + self.settings.executor_timeout;
        self.silence_checks.insert((next_check, id));
        let executor = Executor {
            stored,
            last_heard: self.now,
            connected: false,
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
        self.unasked.append(&mut self.unanswerable);
        if self.executors[&id].is_going() {
            self.begin_handover(id);
        }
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
            let mut deadline = self.executors[&id].last_heard + timeout;
            if self.now - due > HELD_UP {
                // What the executor said in the meantime has not been read yet.
                deadline = deadline.max(self.now + timeout / 2);
            }
            if deadline <= self.now {
                self.lose_executor(id, Some(&format!("was silent for {}", brief(timeout))));
            } else {
                self.silence_checks.pop_first();
                self.silence_checks.insert((deadline, id));
                self.executor_mut(id).next_check = deadline;
            }
        }
    }

    /// Gives up an executor's tasks and files. `how` completes "executor NAME ...", unless its pool
    /// has no more use for it.
    pub(crate) fn lose_executor(&mut self, id: ExecutorId, how: Option<&str>) {
        self.disconnected(id);
        let name = self.executor_name(id);
        let departure = format!("executor {name} {}", how.unwrap_or("was released"));
        for attempt in self.executors[&id].attempts.clone() {
            self.end_unreported(attempt, id, Cause::Lost(departure.clone()));
        }
        self.effects.warnings.extend(how.map(|_| departure));
        self.stop_launch(&name);
        self.silence_checks.remove(&(self.executors[&id].next_check, id));
        self.eviction_checks.remove(&(self.executors[&id].eviction_check, id));
        let mut jobs = self.executors.remove(&id).map(|executor| executor.jobs).unwrap_or_default();
        self.by_name.remove(&name);
        if self.awaited.remove(&id) {
            // It never said what it keeps.
            jobs.extend(
                self.jobs
                    .values()
                    .filter(|job| job.finished_at.is_none() && job.started_at.is_some())
                    .map(|job| job.id),
            );
        }
        self.admission.remove_executor(id);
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
    }
}
