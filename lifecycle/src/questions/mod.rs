//! Puts a stage's questions to an executor: before its tasks run, and once they all have.
//!
//! The scheduler never touches users' files, so all that depends on them is such a question.

mod book;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use gangway_admission::Admission;
use gangway_common::protocol::Order;
use gangway_common::questions::Answer;
use gangway_common::{ExecutorId, JobId, StageId};

use self::book::Book;
use crate::agenda::Agenda;
use crate::briefings::Briefings;
use crate::fleet::Fleet;
use crate::jobs::{Job, Jobs};
use crate::region::RegionId;

#[derive(Default)]
pub(crate) struct Questions {
    book: Book,
    /// What each executor is at work on, whether or not the answer is still wanted.
    at_work: BTreeMap<ExecutorId, BTreeSet<(JobId, StageId)>>,
}

impl Questions {
    pub fn is_asked(&self, job: JobId, stage: StageId) -> bool {
        self.book.is_asked(job, stage)
    }

    pub fn is_at_work(&self, executor: ExecutorId) -> bool {
        self.at_work.get(&executor).is_some_and(|questions| !questions.is_empty())
    }

    /// The regions that wait for an answer, or for an executor that could give one.
    pub fn waiting_regions(&self, jobs: &Jobs) -> BTreeSet<RegionId> {
        self.book.unanswered().filter_map(|(job, stage)| Some(jobs.active(job)?.region_id(stage))).collect()
    }

    /// Has the region's next questions asked. Returns whether it has any.
    pub fn raise(&mut self, job: &Job, leader: StageId) -> bool {
        let region = job.region(leader);
        // A region of many stages is gone through once for each kind of question, and not for each answer.
        if let [_, .., last] = *region
            && self.book.under_way(job.id(), leader, last).any(|stage| job.leader(stage) == leader)
        {
            return true;
        }
        // All of one kind before any of the next, since one stage's items can decide another's tasks.
        let Some(first) = region.iter().filter_map(|&stage| job.open_question(stage)).min() else {
            return false;
        };
        let next = region.iter().filter(|&&stage| job.open_question(stage) == Some(first));
        next.for_each(|&stage| self.book.raise(job.id(), stage));
        true
    }

    /// The next stage to [`Self::ask`] about.
    pub fn next_due(&mut self) -> Option<(JobId, StageId)> {
        self.book.next_due()
    }

    pub fn ask(
        &mut self,
        (id, stage): (JobId, StageId),
        jobs: &Jobs,
        fleet: &Fleet,
        briefings: &mut Briefings,
        admission: &Admission,
        agenda: &mut Agenda,
    ) {
        let Some(job) = jobs.get(id) else { return };
        let Some(question) = job.open_question(stage).filter(|_| job.is_active()) else {
            self.book.skip(id);
            return agenda.mark_changed(job.region_id(stage));
        };
        let Some(executor) = self.executor_to_ask(job, stage, fleet, admission) else {
            return self.book.set_unanswerable(id, stage);
        };
        self.book.set_asked(id, stage, executor);
        self.at_work.entry(executor).or_default().insert((id, stage));
        briefings.send_job(executor, job, agenda);
        briefings.send_answers(executor, job, stage, agenda);
        agenda.order(executor, Order::Ask { job: id, stage, question });
    }

    /// Returns whether the job still wanted an answer from this executor.
    pub fn close(&mut self, executor: ExecutorId, job: &Job, stage: StageId, agenda: &mut Agenda) -> bool {
        if !self.at_work.get_mut(&executor).is_some_and(|questions| questions.remove(&(job.id(), stage))) {
            return false;
        }
        agenda.mark_changed(job.region_id(stage));
        self.book.close(job.id(), stage, executor) && job.is_active()
    }

    /// Returns the answer that counts, or `None` if it is an error and another executor is to be asked.
    pub fn weigh(
        &mut self,
        executor: ExecutorId,
        (job, stage): (&Job, StageId),
        answer: Result<Answer, String>,
        fleet: &Fleet,
        admission: &Admission,
    ) -> Option<Result<Answer, String>> {
        if answer.is_err()
            && self.book.note_error(job.id(), stage, executor)
            && let Some(other) = self.executor_to_ask(job, stage, fleet, admission)
            && !self.book.has_erred(job.id(), stage, other)
        {
            self.book.raise(job.id(), stage);
            return None;
        }
        self.book.forget_errors(job.id(), stage);
        let name = &job.plan()[stage].name;
        Some(answer.map_err(|cause| format!("stage `{name}`, on executor {}: {cause}", fleet.name(executor))))
    }

    /// The answer that is on its way would be out of date.
    pub fn withdraw(&mut self, job: JobId, stage: StageId) {
        self.book.withdraw(job, stage);
    }

    pub fn executors_have_changed(&mut self) {
        self.book.executors_have_changed();
    }

    /// What this executor will not answer is asked again, of any.
    pub fn forget_executor(&mut self, executor: ExecutorId, jobs: &Jobs, agenda: &mut Agenda) {
        for (id, stage) in self.at_work.remove(&executor).unwrap_or_default() {
            self.book.close(id, stage, executor);
            agenda.mark_changed(jobs[id].region_id(stage));
        }
    }

    /// Executors drop the questions of a finished job unanswered.
    pub fn forget_job(&mut self, id: JobId, briefings: &Briefings) {
        self.book.forget_job(id);
        for host in briefings.hosts(id) {
            self.at_work.entry(host).and_modify(|questions| questions.retain(|&(job, _)| job != id));
        }
    }

    fn executor_to_ask(
        &self,
        job: &Job,
        stage: StageId,
        fleet: &Fleet,
        admission: &Admission,
    ) -> Option<ExecutorId> {
        // Only where the stage may run are its files sure to be.
        let fit = fleet.available().filter(|&(id, executor)| {
            // A wait to restart keeps some tasks away for days, but is no reason not to answer.
            let would_be_eligible = || job.plan()[stage].rules.judge(&executor.registration().traits).is_ok();
            admission.is_eligible(id, job.rules(stage)) || executor.avoids_pipelines() && would_be_eligible()
        });
        // The one heard from last is the least likely to have died unnoticed.
        let best =
            fit.max_by_key(|&(id, it)| (!self.book.has_erred(job.id(), stage, id), it.last_heard(), id));
        best.map(|(id, _)| id)
    }
}
