//! Puts a stage's questions to an executor: before its tasks run, and once they all have.

use std::collections::BTreeSet;
use std::sync::Arc;

use gangway_common::job_file::{check_job_size, check_region_size};
use gangway_common::plan::{Each, OnFailure};
use gangway_common::protocol::Order;
use gangway_common::questions::{Answer, Input, Origin, Question};
use gangway_common::{Digest, ExecutorId, JobId, StageId, TaskId, limits};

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
    /// What the last lists of items and of input took.
    items_bytes: usize,
    input_bytes: usize,
    pub has_manifest: bool,
    /// Why the stage cannot run, in a job that goes on without it.
    pub refusal: Option<String>,
}

impl Answers {
    /// How many bytes an earlier answer of this kind took.
    fn bytes_replaced_by(&self, answer: &Answer) -> usize {
        match answer {
            Answer::Items(_) => self.items_bytes,
            Answer::Input(_) => self.input_bytes,
            _ => 0,
        }
    }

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
        let unpinned = || stage.artifacts.iter().any(|artifact| artifact.remote.digest().is_none());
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
        let bytes = answer.list_bytes();
        self.answer_bytes = self.answer_bytes + bytes - self[stage].answers.bytes_replaced_by(&answer);
        let answers = &mut self[stage].answers;
        match answer {
            Answer::Artifacts(digests) => answers.artifacts = Some(digests),
            Answer::Input(input) => (answers.input, answers.input_bytes) = (Some(input), bytes),
            Answer::Output(claim) => answers.claim = Some(claim),
            Answer::Manifest => answers.has_manifest = true,
            Answer::Items(_) if answers.doubts_items => answers.doubts_items = false,
            Answer::Items(items) => {
                (answers.items, answers.items_bytes) = (Some(items.clone()), bytes);
                self.set_count(stage, items.len() as u32);
                self[stage]
                    .links
                    .followers
                    .clone()
                    .into_iter()
                    .for_each(|follower| self.count_tasks(follower));
                self.counted.push(stage);
            }
        }
    }
}

impl Cluster {
    /// Asks the region's next questions. Returns whether it has none.
    pub(crate) fn has_answers(&mut self, id: JobId, region: &[StageId]) -> bool {
        let job = &self.jobs[&id];
        // A region of many stages is gone through once for each kind of question, and not for each answer.
        if let [leader, .., last] = *region
            && self.questions.under_way(id, leader, last).any(|stage| job.leader(stage) == leader)
        {
            return false;
        }
        // All of one kind before any of the next, since one stage's items can decide another's tasks.
        let Some(first) = region.iter().filter_map(|&stage| job.open_question(stage)).min() else {
            return true;
        };
        let next = region.iter().filter(|&&stage| job.open_question(stage) == Some(first));
        next.for_each(|&stage| self.questions.raise(id, stage));
        false
    }

    pub(crate) fn ask_questions(&mut self) {
        while let Some((id, stage)) = self.questions.next_due() {
            let Some(question) =
                self.job(id).filter(|job| job.is_active()).and_then(|job| job.open_question(stage))
            else {
                self.questions.skip(id);
                self.dirty.extend(self.job(id).map(|job| (id, job.leader(stage))));
                continue;
            };
            let Some(executor) = self.executor_to_ask(id, stage) else {
                self.questions.set_unanswerable(id, stage);
                continue;
            };
            self.questions.set_asked(id, stage, executor);
            self.executor_mut(executor).asked.insert((id, stage));
            self.introduce_job(executor, id);
            self.tell_answers(executor, id, stage);
            self.order(executor, Order::Ask { job: id, stage, question });
        }
    }

    fn executor_to_ask(&self, job: JobId, stage: StageId) -> Option<ExecutorId> {
        // Only where the stage may run are its files sure to be.
        let rules = self.jobs[&job][stage].rules;
        let fit = self
            .executors
            .iter()
            .filter(|&(&id, executor)| executor.is_available() && self.admission.is_eligible(id, rules));
        // The one heard from last is the least likely to have died unnoticed.
        let best = fit.max_by_key(|&(&id, executor)| {
            (!self.questions.has_erred(job, stage, id), executor.last_heard, id)
        });
        best.map(|(&id, _)| id)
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
        if answer.is_err()
            && self.questions.note_error(id, stage, executor)
            && self
                .executor_to_ask(id, stage)
                .is_some_and(|other| !self.questions.has_erred(id, stage, other))
        {
            return self.questions.raise(id, stage);
        }
        self.questions.forget_errors(id, stage);
        let (job, executor) = (&self.jobs[&id], self.executor_name(executor));
        let goes_on = job.plan.on_failure == OnFailure::Continue && !job[stage].is_settled();
        let answer = match answer {
            // A task has had to run again in the meantime.
            Ok(Answer::Manifest) if !job[stage].is_settled() => return,
            Ok(answer) => self.check_answer(id, stage, &answer).map(|()| answer),
            Err(cause) => Err(format!("stage `{}`, on executor {executor}: {cause}", job.plan[stage].name)),
        };
        match answer {
            Ok(answer) => self.record_first(id, Record::Answered { stage, answer }),
            Err(cause) if goes_on => self.record_first(id, Record::Refused { stage, cause }),
            Err(cause) => self.stop_job(id, Ending::Failed(cause)),
        }
    }

    fn check_answer(&mut self, id: JobId, stage: StageId, answer: &Answer) -> Result<(), String> {
        let job = &self.jobs[&id];
        let name = &job.plan[stage].name;
        if job.answer_bytes + answer.list_bytes() - job[stage].answers.bytes_replaced_by(answer)
            > limits::LISTS_BYTES
        {
            return Err(format!(
                "stage `{name}`: the items and the names of input files of one job may total at most {} MiB",
                limits::LISTS_BYTES >> 20
            ));
        }
        let Answer::Items(items) = answer else { return Ok(()) };
        match job.items(stage) {
            Some(known) if *known == **items => Ok(()),
            Some(_) => Err(format!(
                "stage `{name}` has other items now that an earlier stage has had to run again; submit the job again"
            )),
            None => {
                // Tried on the plan itself, since a copy would cost as much as all its stages.
                let before = job.plan[stage].tasks;
                self.job_mut(id).set_count(stage, items.len() as u32);
                let checked = self.check_counts(&self.jobs[&id], stage);
                self.job_mut(id).set_count(stage, before);
                checked
            }
        }
    }

    /// For a plan that has just been given the count of `first`.
    fn check_counts(&self, job: &Job, first: StageId) -> Result<(), String> {
        let plan = &job.plan;
        let at_stage = |(stage, cause): (StageId, String)| format!("stage `{}`: {cause}", plan[stage].name);
        check_job_size(job.tasks).map_err(|cause| at_stage((first, cause)))?;
        let is_open = |stage| job.is_uncounted(stage) && plan[stage].follows != Some(first);
        let leaders: BTreeSet<_> =
            job[first].links.followers.iter().map(|&stage| job.leader(stage)).collect();
        // Each region is checked with the last of its counts, which as a rule is that of its last stage.
        for leader in
            leaders.into_iter().filter(|&leader| !job.region(leader).iter().copied().rev().any(is_open))
        {
            check_region_size(plan, &job.region(leader), job[leader].is_gang(), is_open).map_err(at_stage)?;
            if self.settings.fixed_size && self.check_region_fits(job, leader).is_err() {
                let (name, items) = (&plan[first].name, plan[first].tasks);
                return Err(format!(
                    "stage `{name}` has {items} items, too many to run at once on this cluster"
                ));
            }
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
        let Some(job) = self.jobs.get(&id) else { return false };
        let wanted = self.questions.close(id, stage, executor) && job.is_active();
        self.review(id, stage);
        wanted
    }
}
