//! Greets an executor, and closes the gap between what it holds and what the cluster believes.

use std::collections::BTreeMap;

use gangway_common::protocol::{HeldAttempt, HeldState, Hello, Order, Registration};
use gangway_common::{AttemptId, ExecutorId};

use crate::attempt::{Attempt, Kind};
use crate::finish::parting_order;
use crate::membership::Parting;
use crate::record::{Cause, Launched};
use crate::{Change, Cluster, EPOCH_SHIFT, JoinError, StoredExecutor};

#[derive(Clone, Copy, Debug)]
pub struct Welcome {
    pub id: ExecutorId,
    /// The executor sends its reports again from the one after this.
    pub reports: u64,
}

impl Cluster {
    /// The answer must not be given before the next effects are committed.
    pub fn hello(&mut self, hello: Hello) -> Result<Welcome, JoinError> {
        let named = self.by_name.get(&hello.registration.name).copied();
        // The welcome can have been lost with its connection.
        let welcomed = named.filter(|&id| {
            self.registration(id).life == hello.registration.life
                && self.registration(id).home == hello.registration.home
        });
        let id = match hello.id.or(welcomed) {
            Some(id) if self.recovery.awaits(id) && self.is_ahead_of_journal(&hello) => {
                self.lose_executor(
                    id,
                    Parting::Lost("has work from after the backup that was restored".into()),
                );
                return Err(JoinError::GivenUp);
            }
            // After a restore, an id can have been given out twice.
            Some(id) if named == Some(id) => id,
            Some(_) => return Err(JoinError::GivenUp),
            None => self.register(hello.registration)?,
        };
        self.disconnected(id);
        let (first_since_restart, now) = (self.recovery.awaits(id), self.now);
        if first_since_restart {
            self.recovery.note_return(now);
            self.stop_awaiting(id);
        }
        // A shorter timeout counts only once the executor is known to have heard of it.
        let timeout = Some(self.settings.executor_timeout);
        if self.executors[&id].stored.timeout < timeout {
            self.edit_stored(id, |stored| stored.timeout = timeout);
        }
        self.set_unhealthy(id, hello.unhealthy);
        let executor = self.executor_mut(id);
        (executor.connected, executor.leaving, executor.last_heard) = (true, hello.leaving, now);
        executor.sent.clear();
        executor.peers.clear();
        let reports = executor.reports;
        self.end_quiet(id);
        self.effects.commit_first = true;

        let mut held: BTreeMap<AttemptId, HeldAttempt> = BTreeMap::new();
        for attempt in hello.attempts {
            if !matches!(attempt.state, HeldState::Ended(report) if report <= reports) {
                // One member speaks for a gang's whole share, which is prepared and started as one.
                held.insert(attempt.id.attempt, attempt);
            }
        }
        for attempt in self.executors[&id].attempts.clone() {
            if !held.contains_key(&attempt) {
                self.end_unreported(attempt, id, Cause::NeverStarted);
            }
        }
        for (attempt, held) in held {
            if !self.attempts.contains_key(&attempt) {
                self.adopt_held(id, &held);
            }
            if first_since_restart && held.state == HeldState::Paused {
                self.adopt_pause(attempt);
            }
            if let Some(order) = self.order_to_catch_up(id, attempt, &held) {
                self.order(id, order);
            }
        }
        for job in hello.jobs {
            let parting = match self.jobs.get(&job) {
                Some(known) if known.finished_at.is_none() => {
                    self.note_job_on(id, job);
                    continue;
                }
                finished => parting_order(job, finished.is_some_and(|job| job.shelvers().contains(&id))),
            };
            self.order(id, parting);
        }
        Ok(Welcome { id, reports })
    }

    /// Its jobs and attempts would be taken for new ones with the same ids.
    fn is_ahead_of_journal(&self, hello: &Hello) -> bool {
        let is_recent = |held: &HeldAttempt| held.id.attempt.0 >> EPOCH_SHIFT >= self.last_id >> EPOCH_SHIFT;
        hello.attempts.iter().any(is_recent) || hello.jobs.iter().any(|&job| job > self.last_restored_job)
    }

    fn register(&mut self, registration: Registration) -> Result<ExecutorId, JoinError> {
        if registration.pooled && !self.is_requested(&registration.name) {
            return Err(JoinError::GivenUp);
        }
        if let Some(&namesake) = self.by_name.get(&registration.name) {
            if self.registration(namesake).home != registration.home {
                return Err(JoinError::NameTaken(registration.name));
            }
            // Nothing can be left of its earlier tasks: their keepers held the work folder's lock.
            self.lose_executor(namesake, Parting::Lost("restarted".into()));
        }
        // What an operator has set goes with the name.
        let earlier = self.departed.named(&registration.name);
        self.effects.changes.extend(earlier.map(Change::ExecutorRemoved));
        let StoredExecutor { draining, added_taints, .. } =
            earlier.and_then(|earlier| self.departed.remove(earlier)).unwrap_or_default();
        let added_taints: Vec<_> = added_taints.into_iter().map(|(taint, _)| taint).collect();
        let (id, timeout) = (ExecutorId(self.next_id()), Some(self.settings.executor_timeout));
        let stored = StoredExecutor { registration, draining, timeout, ..StoredExecutor::default() };
        self.effects.changes.push(Change::Executor(id, stored.clone()));
        self.insert_executor(id, stored, 0);
        self.launch_arrived(id);
        if !added_taints.is_empty() {
            self.retaint(id, |_| false, added_taints);
        }
        Ok(id)
    }

    /// Takes over a blocking task whose launch was not journaled.
    fn adopt_held(&mut self, executor: ExecutorId, held: &HeldAttempt) {
        let task = held.id.task;
        let Some(job) =
            self.jobs.get(&held.id.job).filter(|job| job.finished_at.is_none() && job.has_task(task))
        else {
            return;
        };
        let progress = &job[task.stage];
        // The members of a gang that was abandoned before it started have no claim to anything.
        if held.gang || progress.running.contains_key(&task.index) {
            return;
        }
        let doomed = !job.is_active() || progress.is_stale(task.index, held.number);
        let started = self.now.before(held.ran);
        let launch = Launched { attempt: held.id.attempt, number: held.number, executor, started };
        self.adopt_task(held.id.job, task, launch);
        self.check_inputs_of_adopted(held.id);
        if doomed {
            self.stop_attempt(held.id.attempt);
        }
    }

    fn adopt_pause(&mut self, id: AttemptId) {
        if let Some(Attempt { stopping: false, kind: Kind::Task(running), .. }) = self.attempts.get_mut(&id) {
            running.paused_at = Some(self.now);
            self.admission.mark_paused(running.grant, self.now);
        }
    }

    fn order_to_catch_up(&self, executor: ExecutorId, id: AttemptId, held: &HeldAttempt) -> Option<Order> {
        let known = self.attempts.get(&id).filter(|_| self.executors[&executor].attempts.contains(&id));
        let Some(attempt) = known.filter(|attempt| !attempt.stopping) else {
            return Some(Order::Stop { attempt: id });
        };
        match (&attempt.kind, held.state) {
            (Kind::Task(running), HeldState::Running) if running.paused_at.is_some() => {
                Some(Order::Pause { attempt: id })
            }
            (Kind::Task(running), HeldState::Paused) if running.paused_at.is_none() => {
                Some(Order::Resume { attempt: id })
            }
            (Kind::Gang(_), HeldState::Prepared) => {
                let ports = self.jobs[&attempt.job].gangs.get(&id)?.ports.clone();
                Some(Order::Start { job: attempt.job, attempt: id, ports })
            }
            _ => None,
        }
    }
}
