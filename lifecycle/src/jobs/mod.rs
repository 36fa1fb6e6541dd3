//! All jobs, and the only way to change one: by a record, which is journaled and replayed after a restart.

mod answers;
mod bookmark;
mod checks;
mod describe;
mod graph;
mod job;
mod lineage;
mod marks;
mod progress;
pub(crate) mod requests;
mod retention;
mod task;
#[cfg(test)]
mod tests;
pub(crate) mod verdicts;

use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::Arc;

use gangway_admission::{Admission, TooManyNames};
use gangway_common::plan::{Mode, OnFailure, Plan, Stage};
use gangway_common::protocol::{Failure, Location, Order};
use gangway_common::questions::Answer;
use gangway_common::{ExecutorId, JobId, StageId, TaskAttempt, TaskId};
use rangemap::RangeSet;
use rustc_hash::FxHashMap;

pub use checks::{RetryError, SubmitError};
pub use describe::failed_task;
pub use job::{Job, JobState};
pub(crate) use lineage::FailedFetch;
pub(crate) use progress::Current;
pub use progress::Progress;
pub use task::{Note, Task, TaskState};

use self::retention::Retention;
use self::verdicts::Ended;
use crate::agenda::{Agenda, Consequence};
use crate::effects::Change;
use crate::record::{Dispatched, Ending, Raise, Record, Verdict};
use crate::region::RegionId;
use crate::timers::Timer;

#[derive(Default)]
pub(crate) struct Jobs {
    all: BTreeMap<JobId, Box<Job>>,
    by_key: FxHashMap<String, JobId>,
    last: JobId,
    last_restored: JobId,
    retention: Retention,
}

impl Index<JobId> for Jobs {
    type Output = Job;

    fn index(&self, id: JobId) -> &Job {
        &self.all[&id]
    }
}

impl Jobs {
    pub fn get(&self, id: JobId) -> Option<&Job> {
        self.all.get(&id).map(Box::as_ref)
    }

    pub fn active(&self, id: JobId) -> Option<&Job> {
        self.get(id).filter(|job| job.is_active())
    }

    pub fn unfinished(&self, id: JobId) -> Option<&Job> {
        self.get(id).filter(|job| !job.is_finished())
    }

    /// In order of submission.
    pub fn after(&self, id: JobId) -> impl Iterator<Item = &Job> {
        self.all.range(JobId(id.0.saturating_add(1))..).map(|(_, job)| job.as_ref())
    }

    pub fn all_unfinished(&self) -> Vec<JobId> {
        self.all.values().filter(|job| !job.is_finished()).map(|job| job.id()).collect()
    }

    /// The highest id that has been given to a job.
    pub fn last(&self) -> JobId {
        self.last
    }

    /// The highest id that an earlier scheduler gave.
    pub fn last_restored(&self) -> JobId {
        self.last_restored
    }

    /// Repeating a submission with the same non-empty `key` gives the same job.
    pub fn submit(
        &mut self,
        plan: Plan,
        key: String,
        admission: &mut Admission,
        agenda: &mut Agenda,
    ) -> Result<JobId, SubmitError> {
        if let Some(&id) = self.by_key.get(&key) {
            let is_same = checks::is_same_job(self[id].plan(), plan);
            return if is_same { Ok(id) } else { Err(SubmitError::KeyTaken(id)) };
        }
        let (id, plan, at) = (JobId(self.last.0 + 1), Arc::new(plan), agenda.now());
        let mut job = Job::new(id, plan.clone(), key.clone(), at);
        hold_rules(&mut job, admission).map_err(|_| SubmitError::TooManyNames)?;
        if agenda.settings().fixed_size {
            let fits = job.leaders().try_for_each(|leader| checks::check_fit(&job, leader, admission));
            fits.inspect_err(|_| release_rules(&mut job, admission))?;
        }
        self.insert(job);
        self.record(id, Record::Submitted { plan, key, at }, agenda);
        Ok(id)
    }

    /// Each job's records must come in their order.
    pub fn restore(&mut self, id: JobId, record: Record) {
        match record {
            Record::Submitted { plan, key, at } => self.insert(Job::new(id, plan, key, at)),
            record => _ = self.all.entry(id).and_modify(|job| _ = job.apply(&record)),
        }
    }

    pub fn end_restoring(&mut self, last: JobId, agenda: &mut Agenda) {
        self.last = self.last.max(last);
        self.last_restored = self.last;
        for (&id, job) in &self.all {
            if let Some(at) = job.finished_at() {
                self.retention.add(id, at);
            }
        }
        self.plan_expiry(agenda);
    }

    /// Lets an unfinished job that has been restored go on.
    pub fn resume(&mut self, id: JobId, admission: &mut Admission, agenda: &mut Agenda) {
        hold_rules(self.job_mut(id), admission).expect("these jobs were all unfinished at once before");
        self.mark_changed(id, agenda);
    }

    pub fn mark_changed(&self, id: JobId, agenda: &mut Agenda) {
        marks::mark_all(&self[id], agenda);
    }

    pub fn record(&mut self, id: JobId, record: Record, agenda: &mut Agenda) {
        let job = self.job_mut(id);
        let also_changed = job.apply(&record);
        marks::after_record(job, &record, &also_changed, agenda);
        agenda.journal(Change::Job(id, record));
        agenda.touch(id);
    }

    pub fn note_started(&mut self, id: JobId, agenda: &mut Agenda) {
        if self[id].started_at().is_none() {
            self.record(id, Record::Started(agenda.now()), agenda);
        }
    }

    pub fn set_running(&mut self, id: JobId, task: TaskId, current: Current) {
        self.job_mut(id).set_running(task, Some(current));
    }

    pub fn clear_running(&mut self, id: JobId, task: TaskId, agenda: &mut Agenda) {
        let job = self.job_mut(id);
        job.set_running(task, None);
        marks::after_running(job, task, agenda);
    }

    pub fn pass_verdict(&mut self, id: JobId, ended: &Ended, verdict: Verdict, agenda: &mut Agenda) {
        let &Ended { task, dispatched, ref end } = ended;
        let job = &self[id];
        let has_changed = matches!(verdict, Verdict::Succeeded { digest }
            if job[task.stage].task(task.index).wrote_other_than(digest));
        let has_failed = matches!(verdict, Verdict::Failed { last: true, .. });
        self.record(id, Record::TaskEnded { task, dispatched, verdict, ran: end.ran, at: end.at }, agenda);
        if has_changed {
            self.undo_what_used(id, task, agenda);
        }
        if has_failed {
            self.stop_for_failure(id, task, agenda);
        }
    }

    /// Fails a task for good while it runs, unless its attempt has ceased to count.
    pub fn fail_running(
        &mut self,
        TaskAttempt { job: id, attempt, task }: TaskAttempt,
        dispatched: Dispatched,
        failure: Failure,
        executor: String,
        agenda: &mut Agenda,
    ) {
        if !self[id][task.stage].is_stale(task.index, dispatched.number) {
            let (verdict, at) = (Verdict::Failed { failure, executor, last: true }, agenda.now());
            let ran = at - dispatched.started;
            self.record(id, Record::TaskEnded { task, dispatched, verdict, ran, at }, agenda);
            self.stop_for_failure(id, task, agenda);
            agenda.announce(Consequence::AttemptDoomed(attempt));
        }
    }

    /// Takes an executor's answer about a stage, or the reason that there is none.
    pub fn take_answer(
        &mut self,
        (id, stage): (JobId, StageId),
        answer: Result<Answer, String>,
        admission: &Admission,
        agenda: &mut Agenda,
    ) {
        let (job, fixed) = (self.job_mut(id), agenda.settings().fixed_size.then_some(admission));
        let is_settled = job[stage].is_settled();
        let checked = match answer {
            // A task has had to run again in the meantime.
            Ok(Answer::Manifest) if !is_settled => return,
            Ok(answer) => checks::check_answer(job, stage, &answer, fixed).map(|()| answer),
            Err(cause) => Err(cause),
        };
        let goes_on = job.plan().on_failure == OnFailure::Continue && !is_settled;
        match checked {
            Ok(answer) => self.record(id, Record::Answered { stage, answer }, agenda),
            Err(cause) if goes_on => self.record(id, Record::Refused { stage, cause }, agenda),
            Err(cause) => self.stop(id, Ending::Failed(cause), agenda),
        }
    }

    /// For a region that has nothing left to run. What waits for it may be ready, and what it has read may go.
    pub fn note_settled(&mut self, RegionId { job: id, leader }: RegionId, agenda: &mut Agenda) {
        for &stage in self[id].region(leader).iter() {
            marks::after_settling(&self[id], stage, agenda);
            for spent in lineage::spent_by(&self[id], stage) {
                if self.mark_gone(id, spent, |_| true, agenda) {
                    agenda.announce(Consequence::OutputSpent(id, spent));
                }
            }
        }
    }

    /// Notes that a client has been given the job's output up to `end`, so that it must not change.
    pub fn mark_delivered(&mut self, id: JobId, end: TaskId, agenda: &mut Agenda) {
        // Only output that some input can be lost from is ever made again.
        if self.active(id).is_some_and(|job| job.plan().stages.len() > 1 && job.delivered() < end) {
            self.record(id, Record::Delivered(end), agenda);
        }
    }

    /// Returns whether any of that output was still thought to be there.
    pub fn mark_gone(
        &mut self,
        id: JobId,
        stage: StageId,
        is_gone: impl Fn(Location) -> bool,
        agenda: &mut Agenda,
    ) -> bool {
        let gone = self[id][stage].kept_outputs().filter(|&(_, at)| is_gone(at));
        let tasks: RangeSet<u32> = gone.map(|(index, _)| index..index + 1).collect();
        if tasks.is_empty() {
            return false;
        }
        self.record(id, Record::OutputGone { stage, tasks: tasks.into_iter().collect() }, agenda);
        true
    }

    pub fn lose_outputs(&mut self, id: JobId, holder: ExecutorId, agenda: &mut Agenda) {
        for stage in self[id].plan().stage_ids() {
            if self[id].materializes(stage) {
                self.mark_gone(id, stage, |at| at.executor == holder, agenda);
            }
        }
    }

    /// Runs again the producers whose output a waiting task of the region would miss.
    pub fn remake_lost_inputs(&mut self, RegionId { job: id, leader }: RegionId, agenda: &mut Agenda) {
        let (job, mut missing) = (self.job_mut(id), Vec::new());
        for &stage in job.region(leader).iter() {
            let tasks = job.take_unchecked(stage);
            missing.extend(lineage::missing_inputs(job, stage, &tasks));
        }
        for task in missing {
            self.run_again(id, task, "its output was lost", agenda);
        }
    }

    /// A producer can finish a rerun while a reader from before a restart is not known yet. That reader has
    /// read what no longer counts.
    pub fn check_inputs_of_adopted(&mut self, reader: TaskAttempt, agenda: &mut Agenda) {
        if lineage::has_outdated_input(&self[reader.job], reader) {
            self.run_again(reader.job, reader.task, "its input was made again", agenda);
        }
    }

    /// Does nothing to a job that has finished or is already stopping.
    pub fn stop(&mut self, id: JobId, ending: Ending, agenda: &mut Agenda) {
        if self.active(id).is_some() {
            self.record(id, Record::Stopping(ending), agenda);
        }
    }

    /// For a job that has nothing to start, nothing queued and nothing running.
    pub fn finish(&mut self, id: JobId, admission: &mut Admission, agenda: &mut Agenda) {
        if let Some(failures) = self.active(id).and_then(describe::failures) {
            self.record(id, Record::Stopping(Ending::Failed(failures)), agenda);
        }
        self.record(id, Record::Finished(agenda.now()), agenda);
        release_rules(self.job_mut(id), admission);
        self.retention.add(id, agenda.now());
        self.plan_expiry(agenda);
    }

    /// Keeps what succeeded in a job that failed or was cancelled, and has the rest wait again.
    pub fn retry(
        &mut self,
        id: JobId,
        raise: Raise,
        admission: &mut Admission,
        agenda: &mut Agenda,
    ) -> Result<(), RetryError> {
        let finished_at = self.get(id).and_then(Job::finished_at).ok_or(RetryError::Unfinished)?;
        if self[id].state() == JobState::Succeeded {
            return Err(RetryError::Succeeded);
        }
        if self[id].is_set_aside() {
            return Err(RetryError::SetAside);
        }
        hold_rules(self.job_mut(id), admission).map_err(|_| RetryError::TooManyNames)?;
        self.retention.remove(id, finished_at);
        self.record(id, Record::Retried { raise, at: agenda.now() }, agenda);
        Ok(())
    }

    /// Keeps a job from expiring, or lets it again.
    pub fn hold(&mut self, id: JobId, held: bool, agenda: &mut Agenda) {
        if held {
            self.retention.hold(id);
        } else {
            self.retention.let_go(id, self.get(id).and_then(Job::finished_at));
            self.plan_expiry(agenda);
        }
    }

    /// Removes a job ahead of its time, held or not. Returns false unless it had finished.
    pub fn delete(&mut self, id: JobId, agenda: &mut Agenda) -> bool {
        let Some(finished_at) = self.get(id).and_then(Job::finished_at) else { return false };
        self.retention.remove(id, finished_at);
        for shelver in self[id].shelvers() {
            agenda.order(shelver, Order::Forget { job: id });
            agenda.hold_orders();
        }
        self.remove(id, agenda);
        true
    }

    /// The oldest go in the step after the one that has made them too many, so that the driver sees each finish.
    pub fn remove_surplus(&mut self, agenda: &mut Agenda) {
        if self.retention.has_too_many(agenda.settings()) {
            self.remove_expired(agenda);
        }
    }

    pub fn remove_expired(&mut self, agenda: &mut Agenda) {
        while let Some(id) = self.retention.pop_expired(agenda.now(), agenda.settings()) {
            self.remove(id, agenda);
        }
        self.plan_expiry(agenda);
    }

    pub fn assert_invariants(&self) {
        for job in self.all.values() {
            for stage in job.plan().stage_ids() {
                let (progress, whole) = (&job[stage], [0, job.plan()[stage].tasks]);
                progress.assert_invariants();
                if job.is_gang(stage) {
                    assert!(whole.contains(&(progress.running().len() as u32)), "part of a gang runs");
                    assert!(whole.contains(&progress.succeeded()), "part of a gang succeeded");
                }
                assert!(job.state() != JobState::Succeeded || progress.has_succeeded());
            }
        }
    }

    fn stop_for_failure(&mut self, id: JobId, failed: TaskId, agenda: &mut Agenda) {
        if self[id].plan().on_failure == OnFailure::Stop {
            self.stop(id, Ending::Failed(describe::failure(&self[id], failed)), agenda);
        }
    }

    /// A task has run again and written something else. All that has used its earlier output runs again.
    fn undo_what_used(&mut self, id: JobId, changed: TaskId, agenda: &mut Agenda) {
        let job = &self[id];
        let cause = format!("{} wrote different output when it ran again", describe::task(job, changed));
        if lineage::is_delivered(job, changed) {
            let cause = format!("{cause}, and its first output was already delivered");
            return self.stop(id, Ending::Failed(cause), agenda);
        }
        let fallout = lineage::fallout(job, changed);
        if let Some(&task) = fallout.tasks.iter().find(|&&task| lineage::is_delivered(job, task)) {
            let cause =
                format!("{cause}, and the output of {} was already delivered", describe::task(job, task));
            self.stop(id, Ending::Failed(cause), agenda);
        }
        for task in fallout.tasks {
            self.run_again(id, task, &cause, agenda);
        }
        for stage in fallout.answers {
            self.record(id, Record::AnswersOutdated(stage), agenda);
        }
    }

    /// Makes a task that has succeeded or is running pending again, along with its gang.
    ///
    /// That holds in a job that is failing too, or a retry would keep what no longer counts.
    fn run_again(&mut self, id: JobId, task: TaskId, cause: &str, agenda: &mut Agenda) {
        let (job, TaskId { stage, index }) = (&self[id], task);
        let is_running =
            job[stage].running().get(&index).is_some_and(|it| !job[stage].is_stale(index, it.number));
        if job[stage].task(index).state != TaskState::Succeeded && !is_running {
            return;
        }
        if let Some(once) = job.runs_once(stage) {
            let (task, once) = (describe::task(job, task), &once.name);
            let reason =
                format!("{task} must run again because {cause}, but stage `{once}` has `rerun: false`");
            self.stop(id, Ending::Failed(reason), agenda);
        }
        let job = &self[id];
        let members =
            |&stage: &StageId| (0..job.plan()[stage].tasks).map(move |index| TaskId { stage, index });
        let tasks = if job.is_gang(stage) {
            job.region(stage).iter().flat_map(members).collect()
        } else {
            vec![task]
        };
        for task in tasks {
            let progress = &self[id][task.stage];
            let current = progress.running().get(&task.index);
            let attempts = current.map_or(progress.task(task.index).attempts, |current| current.number);
            self.record(id, Record::Reset { task, attempts }, agenda);
        }
    }

    fn insert(&mut self, job: Job) {
        self.last = self.last.max(job.id());
        if !job.key().is_empty() {
            self.by_key.insert(job.key().to_owned(), job.id());
        }
        self.all.insert(job.id(), Box::new(job));
    }

    fn remove(&mut self, id: JobId, agenda: &mut Agenda) {
        if let Some(job) = self.all.remove(&id) {
            self.by_key.remove(job.key());
        }
        agenda.journal(Change::JobRemoved(id));
    }

    fn plan_expiry(&self, agenda: &mut Agenda) {
        let at = self.retention.next_expiry(agenda.settings());
        agenda.timers().set_by(Timer::Expiry, at);
    }

    fn job_mut(&mut self, id: JobId) -> &mut Job {
        self.all.get_mut(&id).expect("a job is kept until nothing refers to it")
    }
}

/// A job needs this from its submission, or its retry, until it finishes.
fn hold_rules(job: &mut Job, admission: &mut Admission) -> Result<(), TooManyNames> {
    let plan = job.plan().clone();
    let rules_of = |stage: &Stage| {
        let has_pipelined_edge =
            plan.mode == Mode::Pipelined && !(stage.from.is_empty() && stage.readers.is_empty());
        if has_pipelined_edge { Arc::new(stage.rules.avoiding_restarts()) } else { stage.rules.clone() }
    };
    let rules: Vec<_> = plan.stages.iter().map(rules_of).collect();
    let wishes = rules.iter().zip(&plan.stages).map(|(rules, stage)| (&**rules, &stage.resources));
    for (stage, rules) in (0..).map(StageId).zip(admission.hold_all_rules(wishes)?) {
        job.replace_rules(stage, rules);
    }
    Ok(())
}

fn release_rules(job: &mut Job, admission: &mut Admission) {
    for stage in job.plan().stage_ids() {
        admission.release_rules(job.replace_rules(stage, Default::default()));
    }
}
