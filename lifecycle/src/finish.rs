//! How jobs end: by success, failure or cancellation, and then by a retry or by expiry.

use std::collections::BTreeSet;

use gangway_common::protocol::Order;
use gangway_common::units::count;
use gangway_common::{ExecutorId, JobId, TaskId};

use crate::queueing::work;
use crate::record::{Ending, Raise, Record};
use crate::{Change, Cluster, Job, JobState, TaskState};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RetryError {
    #[error("it has not finished; wait for it or cancel it first")]
    Unfinished,
    #[error("it succeeded, so there is nothing to run again")]
    Succeeded,
    #[error("{}", crate::SubmitError::TOO_MANY_NAMES)]
    TooManyNames,
}

impl Cluster {
    /// Does nothing to a job that has finished or is already stopping.
    pub fn cancel(&mut self, id: JobId) {
        if self.jobs.contains_key(&id) {
            self.stop_job(id, Ending::Cancelled);
        }
    }

    /// As [`Self::cancel`], but the job fails.
    pub fn fail(&mut self, id: JobId, cause: String) {
        if self.jobs.contains_key(&id) {
            self.stop_job(id, Ending::Failed(cause));
        }
    }

    /// Keeps a job from expiring, or lets it again.
    pub fn hold(&mut self, id: JobId, held: bool) {
        if held {
            self.held.insert(id);
        } else if self.held.remove(&id) {
            self.finished.extend(self.job(id).and_then(|job| job.finished_at).map(|at| (at, id)));
        }
    }

    /// Removes a job ahead of its time, held or not. Returns false unless it had finished.
    pub fn delete(&mut self, id: JobId) -> bool {
        let Some(finished_at) = self.job(id).and_then(|job| job.finished_at) else { return false };
        self.finished.remove(&(finished_at, id));
        for shelver in self.jobs[&id].shelvers() {
            self.order(shelver, Order::Forget { job: id });
            self.effects.commit_first = true;
        }
        self.remove_job(id);
        true
    }

    /// Keeps what succeeded in a job that failed or was cancelled, and runs the rest again.
    pub fn retry(&mut self, id: JobId, raise: Raise) -> Result<(), RetryError> {
        let finished_at = self.job(id).and_then(|job| job.finished_at).ok_or(RetryError::Unfinished)?;
        if self.jobs[&id].state() == JobState::Succeeded {
            return Err(RetryError::Succeeded);
        }
        self.hold_rules(id).map_err(|_| RetryError::TooManyNames)?;
        self.finished.remove(&(finished_at, id));
        let shelvers = self.jobs[&id].shelvers();
        self.record_first(id, Record::Retried { raise, at: self.now });
        for holder in self.jobs[&id].holders() {
            if shelvers.contains(&holder) && self.executors.contains_key(&holder) {
                self.introduce_job(holder, id);
            } else {
                self.lose_outputs(id, holder);
            }
        }
        self.review_job(id);
        Ok(())
    }

    pub(crate) fn stop_job(&mut self, id: JobId, ending: Ending) {
        if self.jobs[&id].is_active() {
            self.record_first(id, Record::Stopping(ending));
            self.jobs[&id].attempts.clone().into_iter().for_each(|attempt| self.stop_attempt(attempt));
            self.review_job(id);
        }
    }

    pub(crate) fn finish_if_done(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let may_be_running = !job.attempts.is_empty() || self.recovery.doubts_job(id);
        if job.finished_at.is_some() || may_be_running || job.ending.is_none() && !job.are_all_complete() {
            return;
        }
        if job.ending.is_none()
            && let Some(failure) = job.describe_failures()
        {
            self.record(id, Record::Stopping(Ending::Failed(failure)));
        }
        self.record_first(id, Record::Finished(self.now));
        self.finished.insert((self.now, id));
        for stage in self.jobs[&id].plan.stage_ids() {
            let progress = &mut self.job_mut(id)[stage];
            progress.locations.1 = None;
            if std::mem::take(&mut progress.queued) {
                self.admission.withdraw(work(id, stage));
            }
        }
        self.release_rules(id);
        self.handovers.forget_job(id);
        self.questions.forget_job(id);
        let shelvers = self.jobs[&id].shelvers();
        for executor in std::mem::take(&mut self.job_mut(id).executors) {
            if let Some(executor) = self.executors.get_mut(&executor) {
                executor.sent.remove(&id);
                executor.jobs.remove(&id);
                // It drops the job's questions unanswered.
                executor.asked.retain(|&(job, _)| job != id);
            }
            self.order(executor, parting_order(id, shelvers.contains(&executor)));
        }
    }

    pub(crate) fn remove_expired_jobs(&mut self) {
        while let Some(&(finished_at, id)) = self.finished.first()
            && (finished_at + self.settings.retention <= self.now
                || self.finished.len() > self.settings.kept_jobs)
        {
            self.finished.pop_first();
            if !self.held.contains(&id) {
                self.remove_job(id);
            }
        }
    }

    fn remove_job(&mut self, id: JobId) {
        self.jobs.remove(&id).map(|job| self.by_key.remove(&job.key));
        self.effects.changes.push(Change::JobRemoved(id));
    }
}

pub(crate) fn parting_order(job: JobId, shelves: bool) -> Order {
    if shelves { Order::Shelve { job } } else { Order::Forget { job } }
}

impl Job {
    /// The executors that keep its materialized output now that it has finished, in case it is retried.
    pub(crate) fn shelvers(&self) -> BTreeSet<ExecutorId> {
        if self.state() == JobState::Failed { self.holders() } else { BTreeSet::new() }
    }

    /// The task that the job's failure is put down to, if any is.
    pub fn failed_task(&self) -> Option<TaskId> {
        let Some(Ending::Failed(cause)) = &self.ending else { return None };
        let index = cause.strip_prefix("task ")?.split(' ').next()?.parse().ok()?;
        let mut tasks = self.plan.stage_ids().map(|stage| TaskId { stage, index });
        tasks.find(|&task| {
            self[task.stage].task(index).state == TaskState::Failed && cause.starts_with(&self.describe(task))
        })
    }

    pub(crate) fn describe(&self, task: TaskId) -> String {
        let item = self
            .item(task)
            .map(|item| format!(" (item {:.200})", item.escape_debug().to_string()))
            .unwrap_or_default();
        format!("task {}{item} of stage `{}`", task.index, self.plan[task.stage].name)
    }

    pub(crate) fn describe_failure(&self, task: TaskId) -> String {
        let progress = &self[task.stage];
        let attempts = match progress.task(task.index).attempts {
            ..=1 => String::new(),
            attempts => format!(", attempt {attempts}"),
        };
        let note = progress.notes.get(&task.index);
        let how = note.map(|note| format!(" {} (executor {}{attempts})", note.failure, note.executor));
        self.describe(task) + &how.unwrap_or_default()
    }

    fn describe_failures(&self) -> Option<String> {
        let Some(stage) = self.plan.stage_ids().find(|&stage| self[stage].failed > 0) else {
            return self.plan.stage_ids().find_map(|stage| self[stage].answers.refusal.clone());
        };
        let (index, _) = self[stage].tasks().find(|(_, task)| task.state == TaskState::Failed)?;
        let first = self.describe_failure(TaskId { stage, index });
        Some(match self.plan.stage_ids().map(|stage| self[stage].failed).sum::<u32>() - 1 {
            0 => first,
            others => format!("{first}, and {} failed too", count(others, "other task")),
        })
    }
}
