//! Puts a stage's questions to an executor: before its tasks run, and once they all have.

use std::sync::Arc;

use gangway_common::job_file::check_sizes;
use gangway_common::plan::{Each, OnFailure, Plan};
use gangway_common::protocol::Order;
use gangway_common::questions::{Answer, Input, Origin, Question};
use gangway_common::{Digest, ExecutorId, JobId, StageId, TaskId};

use crate::record::{Ending, Record};
use crate::{Cluster, Job};

#[derive(Default)]
pub(crate) struct Answers {
    artifacts: Option<Arc<[Digest]>>,
    items: Option<Arc<[String]>>,
    /// Whether they are to be found again, and must come out the same.
    doubts_items: bool,
    input: Option<Arc<Input>>,
    claim: Option<Arc<str>>,
    pub has_manifest: bool,
    /// Why the stage cannot run, in a job that goes on without it.
    pub refusal: Option<String>,
}

impl Answers {
    /// What tasks need of them.
    pub fn to_tell(&self) -> impl Iterator<Item = Answer> + use<> {
        [
            self.artifacts.clone().map(Answer::Artifacts),
            self.input.clone().map(Answer::Input),
            self.claim.clone().map(Answer::Output),
        ]
        .into_iter()
        .flatten()
    }

    pub fn outdate(&mut self) {
        (self.artifacts, self.input, self.doubts_items) = (None, None, self.items.is_some());
    }

    /// For a retry, so that files which were mended are read. Those that some task has had its cut of stay.
    pub fn forget(&mut self, input_was_read: bool) {
        self.refusal = None;
        self.input.take_if(|_| !input_was_read);
        let mut files = self.input.iter().flat_map(|input| &input.files);
        self.artifacts.take_if(|_| !files.any(|file| matches!(file.origin, Origin::Artifact(_))));
    }
}

impl Job {
    fn items(&self, stage: StageId) -> Option<&[String]> {
        let first = self.plan[stage].follows?;
        match &self.plan[first].each {
            Some(Each::List(items)) => Some(items),
            _ => self[first].answers.items.as_deref(),
        }
    }

    pub fn item(&self, task: TaskId) -> Option<&str> {
        self.items(task.stage)?.get(task.index as usize).map(String::as_str)
    }

    /// Also while some items are still to be found.
    pub fn may_have_item(&self, item: &str) -> bool {
        let mut firsts = self.plan.stage_ids().filter(|&stage| self.plan[stage].each.is_some());
        firsts.any(|stage| self.items(stage).is_none_or(|items| items.iter().any(|known| known == item)))
    }

    /// Whether it is not yet known how many tasks the stage has.
    pub fn is_uncounted(&self, stage: StageId) -> bool {
        self.plan.has_open_count(stage) && self.items(stage).is_none()
    }

    pub(crate) fn open_question(&self, id: StageId) -> Option<Question> {
        let (stage, answers) = (&self.plan[id], &self[id].answers);
        if self[id].is_settled() {
            let is_due = stage.output.is_some() && self[id].succeeded == stage.tasks && !answers.has_manifest;
            return is_due.then_some(Question::Manifest);
        }
        let unpinned = || stage.artifacts.iter().any(|artifact| artifact.source.digest().is_none());
        let questions = [
            (Question::Artifacts, answers.artifacts.is_none() && unpinned()),
            (Question::Items, stage.each.is_some() && self.is_uncounted(id) || answers.doubts_items),
            (Question::Input, answers.input.is_none() && !stage.input.is_empty()),
            (Question::Output, answers.claim.is_none() && stage.output.is_some()),
        ];
        questions.into_iter().find_map(|(question, is_open)| is_open.then_some(question))
    }

    /// Whether what comes after the stage has nothing more to wait for.
    pub(crate) fn is_complete(&self, stage: StageId) -> bool {
        self[stage].is_settled() && self.open_question(stage).is_none()
    }

    pub(crate) fn take_answer(&mut self, stage: StageId, answer: Answer) {
        let answers = &mut self[stage].answers;
        match answer {
            Answer::Artifacts(digests) => answers.artifacts = Some(digests),
            Answer::Input(input) => answers.input = Some(input),
            Answer::Output(claim) => answers.claim = Some(claim),
            Answer::Manifest => answers.has_manifest = true,
            Answer::Items(_) if answers.doubts_items => answers.doubts_items = false,
            Answer::Items(items) => {
                answers.items = Some(items.clone());
                Arc::make_mut(&mut self.plan).set_count(stage, items.len() as u32);
                for id in self.plan.stage_ids() {
                    if self.plan[id].follows == Some(stage) {
                        self.count_tasks(id);
                    }
                }
            }
        }
    }
}

impl Cluster {
    /// Asks the region's next questions. Returns whether it has none.
    pub(crate) fn has_answers(&mut self, id: JobId, region: &[StageId]) -> bool {
        let job = &self.jobs[&id];
        // All of one kind before any of the next, since one stage's items can decide another's tasks.
        let Some(first) = region.iter().filter_map(|&stage| job.open_question(stage)).min() else {
            return true;
        };
        let is_next =
            |&&stage: &&StageId| job[stage].asking.is_none() && job.open_question(stage) == Some(first);
        self.unasked.extend(region.iter().filter(is_next).map(|&stage| (id, stage)));
        false
    }

    pub(crate) fn ask_questions(&mut self) {
        while let Some((id, stage)) = self.unasked.pop_first() {
            let Some(job) = self.job(id).filter(|job| job.is_active() && job[stage].asking.is_none()) else {
                continue;
            };
            let Some(question) = job.open_question(stage) else { continue };
            // Only where the stage may run are its files sure to be.
            let fit = self.executors.iter().filter(|&(&id, executor)| {
                executor.is_available() && self.admission.is_eligible(id, job[stage].rules)
            });
            // The one heard from last is the least likely to have died unnoticed.
            let Some((&executor, _)) = fit.max_by_key(|&(&id, executor)| (executor.last_heard, id)) else {
                self.unanswerable.insert((id, stage));
                continue;
            };
            self.job_mut(id)[stage].asking = Some(executor);
            self.executor_mut(executor).asked.insert((id, stage));
            self.introduce_job(executor, id);
            self.tell_answers(executor, id, stage);
            self.order(executor, Order::Ask { job: id, stage, question });
        }
    }

    pub(crate) fn tell_answers(&mut self, executor: ExecutorId, job: JobId, stage: StageId) {
        for answer in self.jobs[&job][stage].answers.to_tell() {
            self.order(executor, Order::Tell { job, stage, answer });
        }
    }

    pub(crate) fn answered(
        &mut self,
        executor: ExecutorId,
        id: JobId,
        stage: StageId,
        answer: Result<Answer, String>,
    ) {
        if !self.executor_mut(executor).asked.remove(&(id, stage)) || !self.stop_asking(executor, id, stage) {
            return;
        }
        let (job, executor) = (&self.jobs[&id], self.executor_name(executor));
        let name = &job.plan[stage].name;
        let goes_on = job.plan.on_failure == OnFailure::Continue && !job[stage].is_settled();
        let answer = match answer {
            // A task has had to run again in the meantime.
            Ok(Answer::Manifest) if !job[stage].is_settled() => return,
            Ok(Answer::Items(items)) if job.items(stage).is_some_and(|known| *known != *items) => {
                Err(format!(
                    "stage `{name}` has other items now that an earlier stage has had to run again; submit the job again"
                ))
            }
            Ok(Answer::Items(items)) => {
                self.check_count(job, stage, items.len()).map(|()| Answer::Items(items))
            }
            answer => answer.map_err(|cause| format!("stage `{name}`, on executor {executor}: {cause}")),
        };
        if let Ok(Answer::Items(_)) = answer {
            self.introduce_job_anew(id);
        }
        match answer {
            Ok(answer) => self.record_first(id, Record::Answered { stage, answer }),
            Err(cause) if goes_on => {
                self.record_first(id, Record::Refused { stage, cause });
                self.review_job(id);
            }
            Err(cause) => self.stop_job(id, Ending::Failed(cause)),
        }
    }

    fn check_count(&self, job: &Job, first: StageId, items: usize) -> Result<(), String> {
        let mut plan = Plan::clone(&job.plan);
        plan.set_count(first, items as u32);
        let is_open = |stage| job.is_uncounted(stage) && plan[stage].follows != Some(first);
        check_sizes(&plan, is_open)
            .map_err(|(stage, cause)| format!("stage `{}`: {cause}", plan[stage].name))?;
        if self.settings.fixed_size && self.check_fit(job, &plan).is_err() {
            let name = &plan[first].name;
            return Err(format!("stage `{name}` has {items} items, too many to run at once on this cluster"));
        }
        Ok(())
    }

    /// Asks again, of any executor, for what this one will not answer.
    pub(crate) fn forget_questions(&mut self, executor: ExecutorId) {
        for (job, stage) in std::mem::take(&mut self.executor_mut(executor).asked) {
            self.stop_asking(executor, job, stage);
        }
    }

    /// Returns whether the job still wanted the answer.
    fn stop_asking(&mut self, executor: ExecutorId, id: JobId, stage: StageId) -> bool {
        let Some(job) = self.jobs.get_mut(&id) else { return false };
        let wanted = job[stage].asking.take_if(|asked| *asked == executor).is_some() && job.is_active();
        self.review(id, stage);
        wanted
    }
}
