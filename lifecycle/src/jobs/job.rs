//! A job's state, and how each record changes it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, Range};
use std::sync::Arc;

use gangway_admission::RulesId;
use gangway_common::plan::{Each, Edge, OnFailure, Partition, Plan, Stage};
use gangway_common::protocol::GangLayout;
use gangway_common::questions::{Answer, Question};
use gangway_common::{AttemptId, ExecutorId, JobId, StageId, TaskId, Time};

use super::answers::Answers;
use super::bookmark::Bookmark;
use super::graph::Graph;
use super::progress::{Current, Progress};
use super::task::TaskState;
use crate::record::{Dispatched, End, Ending, Raise, Record, Verdict};
use crate::region::RegionId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobState {
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

enum Phase {
    /// It may start tasks.
    Active,
    /// It starts no more, and some of its processes may be left.
    Stopping(Ending),
    /// With no ending, it has succeeded.
    Finished(Time, Option<Ending>),
}

pub(crate) struct StartedGang {
    pub layout: Arc<GangLayout>,
    pub ports: Vec<(StageId, u16)>,
    pub started: Time,
    /// In the order in which they were reported.
    pub ends: Vec<(TaskId, End)>,
}

#[derive(Default)]
struct StageState {
    progress: Progress,
    answers: Answers,
    /// It is valid while the job has not finished.
    rules: RulesId,
    /// Into the stages that it waits for, its readers, and those again for their own readers.
    next_upstream: Bookmark,
    next_reader: Bookmark,
    next_grand_reader: Bookmark,
}

pub struct Job {
    id: JobId,
    plan: Arc<Plan>,
    key: String,
    phase: Phase,
    queued_at: Time,
    started_at: Option<Time>,
    graph: Graph,
    stages: Vec<StageState>,
    pauses: BTreeMap<TaskId, Vec<Range<Time>>>,
    /// A client has been given the output before this task's.
    delivered: TaskId,
    /// Running tasks that may not run again.
    dispatched: BTreeMap<TaskId, Dispatched>,
    gangs: BTreeMap<AttemptId, StartedGang>,
    /// Of all its stages, with one for each whose count is still open.
    tasks: u64,
    counted: Vec<StageId>,
    /// What its lists of items and of input files take.
    list_bytes: usize,
    next_incomplete: Bookmark,
}

impl Index<StageId> for Job {
    type Output = Progress;

    fn index(&self, stage: StageId) -> &Progress {
        &self.stages[stage.index()].progress
    }
}

impl Job {
    pub(super) fn new(id: JobId, plan: Arc<Plan>, key: String, queued_at: Time) -> Job {
        let mut job = Job {
            id,
            key,
            phase: Phase::Active,
            queued_at,
            started_at: None,
            graph: Graph::new(&plan),
            stages: plan.stages.iter().map(|_| StageState::default()).collect(),
            pauses: BTreeMap::new(),
            delivered: TaskId::FIRST,
            dispatched: BTreeMap::new(),
            gangs: BTreeMap::new(),
            tasks: plan.stages.iter().map(|stage| u64::from(stage.tasks)).sum(),
            counted: Vec::new(),
            list_bytes: 0,
            next_incomplete: Bookmark::default(),
            plan,
        };
        job.plan.stage_ids().for_each(|stage| job.count_tasks(stage));
        job
    }

    pub fn id(&self) -> JobId {
        self.id
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn state(&self) -> JobState {
        match &self.phase {
            Phase::Finished(_, None) => JobState::Succeeded,
            Phase::Finished(_, Some(Ending::Failed(_) | Ending::SetAside(_))) => JobState::Failed,
            Phase::Finished(_, Some(Ending::Cancelled)) => JobState::Cancelled,
            _ if self.started_at.is_some() => JobState::Running,
            _ => JobState::Queued,
        }
    }

    pub fn queued_at(&self) -> Time {
        self.queued_at
    }

    pub fn started_at(&self) -> Option<Time> {
        self.started_at
    }

    /// When no process of the job was left.
    pub fn finished_at(&self) -> Option<Time> {
        if let Phase::Finished(at, _) = self.phase { Some(at) } else { None }
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Finished(..))
    }

    /// It is known as soon as the job is to stop.
    pub fn ending(&self) -> Option<&Ending> {
        match &self.phase {
            Phase::Active => None,
            Phase::Stopping(ending) => Some(ending),
            Phase::Finished(_, ending) => ending.as_ref(),
        }
    }

    pub fn is_set_aside(&self) -> bool {
        matches!(self.ending(), Some(Ending::SetAside(_)))
    }

    /// Whether it may still start tasks.
    pub(crate) fn is_active(&self) -> bool {
        matches!(self.phase, Phase::Active)
    }

    /// Whether it finishes as soon as none of its tasks is running.
    pub(crate) fn has_nothing_to_start(&self) -> bool {
        let is_complete = |stage| self.is_complete(StageId(stage as u32));
        !self.is_active() || self.next_incomplete.all(self.stages.len(), is_complete)
    }

    pub fn pauses(&self) -> &BTreeMap<TaskId, Vec<Range<Time>>> {
        &self.pauses
    }

    pub(super) fn key(&self) -> &str {
        &self.key
    }

    pub(super) fn delivered(&self) -> TaskId {
        self.delivered
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn is_gang(&self, stage: StageId) -> bool {
        self.graph.is_gang(stage)
    }

    pub fn has_fallen_back(&self, stage: StageId) -> bool {
        self.graph.has_fallen_back(stage)
    }

    /// The first of the stages that are admitted together with `stage`.
    pub fn leader(&self, stage: StageId) -> StageId {
        self.graph.leader(stage)
    }

    pub(crate) fn leaders(&self) -> impl Iterator<Item = StageId> {
        self.plan.stage_ids().filter(|&stage| self.leader(stage) == stage)
    }

    pub(crate) fn region(&self, stage: StageId) -> Arc<[StageId]> {
        self.graph.region(stage)
    }

    pub(crate) fn region_id(&self, stage: StageId) -> RegionId {
        RegionId { job: self.id, leader: self.leader(stage) }
    }

    /// A stage of the region that has `rerun: false`.
    pub(crate) fn runs_once(&self, stage: StageId) -> Option<&Stage> {
        self.region(stage).iter().map(|&member| &self.plan[member]).find(|member| !member.rerun)
    }

    /// Without `rerun`, a task that was lost while it only waited on an executor would fail the job.
    pub(crate) fn allows_prefetch(&self, stage: StageId) -> bool {
        self.plan[stage].rerun && self.plan[stage].max_parallel.is_none()
    }

    pub(crate) fn rules(&self, stage: StageId) -> RulesId {
        self.stages[stage.index()].rules
    }

    /// The running tasks whose dispatch is journaled.
    pub(crate) fn dispatched(&self) -> &BTreeMap<TaskId, Dispatched> {
        &self.dispatched
    }

    pub(crate) fn gangs(&self) -> &BTreeMap<AttemptId, StartedGang> {
        &self.gangs
    }

    pub(crate) fn has_task(&self, task: TaskId) -> bool {
        self.plan.stages.get(task.stage.index()).is_some_and(|stage| task.index < stage.tasks)
    }

    /// In order, the tasks from `from` that come no later in their stage than one which has been started.
    pub fn started_tasks(&self, from: TaskId) -> impl Iterator<Item = TaskId> {
        self.plan.stage_ids().skip(from.stage.index()).flat_map(move |stage| {
            let first = if stage == from.stage { from.index } else { 0 };
            (first..self[stage].started()).map(move |index| TaskId { stage, index })
        })
    }

    pub(crate) fn answers(&self, stage: StageId) -> &Answers {
        &self.stages[stage.index()].answers
    }

    pub(super) fn items(&self, stage: StageId) -> Option<&[String]> {
        let first = self.plan[stage].follows?;
        match &self.plan[first].each {
            Some(Each::List(items)) => Some(items),
            _ => self.answers(first).items(),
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

    /// The stages with `each` whose items have been found, in that order.
    pub(crate) fn counted(&self) -> &[StageId] {
        &self.counted
    }

    pub(super) fn task_count(&self) -> u64 {
        self.tasks
    }

    /// What its lists of items and of input files would take with this answer.
    pub(super) fn list_bytes_with(&self, stage: StageId, answer: &Answer) -> usize {
        self.list_bytes + answer.list_bytes() - self.answers(stage).bytes_replaced_by(answer)
    }

    /// What an executor must find out next about the stage: before its tasks run, or once they all have.
    pub(crate) fn open_question(&self, id: StageId) -> Option<Question> {
        let (stage, answers) = (&self.plan[id], self.answers(id));
        if self[id].is_settled() {
            let is_due = stage.output.is_some() && self[id].has_succeeded() && !answers.has_manifest();
            return is_due.then_some(Question::Manifest);
        }
        answers.next_question(stage, stage.each.is_some() && self.is_uncounted(id))
    }

    /// Whether what comes after the stage has nothing more to wait for.
    pub(crate) fn is_complete(&self, stage: StageId) -> bool {
        self[stage].is_settled() && self.open_question(stage).is_none()
    }

    /// The stages of other regions that `stage` waits for as a whole.
    pub(crate) fn prerequisites(&self, stage: StageId) -> impl Iterator<Item = StageId> {
        self.plan[stage].upstream().filter(move |&earlier| self.graph.is_prerequisite(earlier, stage))
    }

    /// Whether all of those are complete.
    pub(crate) fn has_prerequisites(&self, id: StageId) -> bool {
        let Stage { from, after, after_each, .. } = &self.plan[id];
        let upstream = |position: usize| match position.checked_sub(from.len()) {
            None => from[position].writer,
            Some(position) if position < after.len() => after[position],
            Some(position) => after_each[position - after.len()],
        };
        self.stages[id.index()].next_upstream.all(from.len() + after.len() + after_each.len(), |position| {
            !self.graph.is_prerequisite(upstream(position), id) || self.is_complete(upstream(position))
        })
    }

    /// When the stage first had no other region to wait for. A gang that runs again keeps this place.
    pub fn ready_at(&self, stage: StageId) -> Option<Time> {
        let later = |latest: Time, earlier: StageId| match self[earlier].settled_at() {
            Some(at) => Some(latest.max(at)),
            None => self[earlier].is_settled().then_some(latest),
        };
        self.prerequisites(stage).try_fold(self.queued_at, later)
    }

    pub(crate) fn region_ready_at(&self, region: &[StageId]) -> Time {
        region.iter().filter_map(|&stage| self.ready_at(stage)).fold(self.queued_at, Time::max)
    }

    /// The tasks of `later` that depend on `task`.
    pub(super) fn dependents(&self, task: TaskId, later: StageId) -> Range<u32> {
        let stage = &self.plan[later];
        let forward = |edge: &Edge| edge.writer == task.stage && edge.partition == Partition::Forward;
        let one_to_one =
            stage.trails(task.stage) || stage.from.iter().any(forward) && !stage.after.contains(&task.stage);
        if one_to_one && !self.is_gang(later) { task.index..task.index + 1 } else { 0..stage.tasks }
    }

    /// Whether the stage's tasks write their stdout to disk for some reader.
    pub(crate) fn materializes(&self, stage: StageId) -> bool {
        self.plan[stage].readers.iter().any(|reader| !self.graph.same_region(reader.stage, stage))
    }

    /// Whether all the stage's readers have succeeded. If some have failed, a retry will need their input.
    pub(crate) fn is_read(&self, stage: StageId) -> bool {
        let (readers, next) = (&self.plan[stage].readers, &self.stages[stage.index()].next_reader);
        next.all(readers.len(), |position| self[readers[position].stage].has_succeeded())
    }

    /// Whether the stage has files that no single loss could make needed again.
    pub(super) fn is_spent(&self, stage: StageId) -> bool {
        let (readers, next) = (&self.plan[stage].readers, &self.stages[stage.index()].next_grand_reader);
        self[stage].has_succeeded()
            && self.is_read(stage)
            && next.all(readers.len(), |position| self.is_read(readers[position].stage))
            && self.materializes(stage)
    }

    /// The executors that keep its materialized output.
    pub(crate) fn holders(&self) -> BTreeSet<ExecutorId> {
        let stages = self.plan.stage_ids().filter(|&stage| self.materializes(stage));
        stages.flat_map(|stage| self[stage].kept_outputs()).map(|(_, at)| at.executor).collect()
    }

    /// The executors that keep its materialized output now that it has finished, in case it is retried.
    pub(crate) fn shelvers(&self) -> BTreeSet<ExecutorId> {
        if self.state() == JobState::Failed && !self.is_set_aside() {
            self.holders()
        } else {
            BTreeSet::new()
        }
    }

    pub(super) fn replace_rules(&mut self, stage: StageId, rules: RulesId) -> RulesId {
        std::mem::replace(&mut self.stages[stage.index()].rules, rules)
    }

    /// This is not journaled: it is rebuilt as executors reconnect.
    pub(super) fn set_running(&mut self, task: TaskId, current: Option<Current>) {
        self.progress(task.stage).set_running(task.index, current);
    }

    pub(super) fn take_unchecked(&mut self, stage: StageId) -> Vec<Range<u32>> {
        self.progress(stage).take_unchecked()
    }

    /// Gives the plan's stages that have the items of `first` this many tasks.
    pub(super) fn set_count(&mut self, first: StageId, tasks: u32) {
        let plan = Arc::make_mut(&mut self.plan);
        for follower in self.graph.followers(first) {
            let before = std::mem::replace(&mut plan.stages[follower.index()].tasks, tasks);
            self.tasks = self.tasks + u64::from(tasks) - u64::from(before);
        }
    }

    /// Returns the stages that the record does not name, and whose tasks it has skipped or regrouped.
    pub(super) fn apply(&mut self, record: &Record) -> Vec<StageId> {
        #[cfg(debug_assertions)]
        if let Some(hook) = crate::record::BEFORE_EACH_RECORD.get() {
            hook(&self.plan, record);
        }
        match *record {
            Record::Submitted { .. } => {}
            Record::Started(at) => self.started_at = Some(at),
            Record::Answered { stage, ref answer } => self.take_answer(stage, answer.clone()),
            Record::Refused { stage, ref cause } => {
                self.stages[stage.index()].answers.refuse(cause.clone());
                return self.block(vec![stage]);
            }
            Record::AnswersOutdated(stage) => self.stages[stage.index()].answers.outdate(),
            Record::Moved { stage, ref tasks, to } => self.progress(stage).move_outputs(tasks, to),
            Record::Used { task, usage } => self.progress(task.stage).set_usage(task.index, usage),
            Record::Dispatched { task, dispatched } => _ = self.dispatched.insert(task, dispatched),
            Record::GangStarted { ref layout, ref ports, at } => {
                let (layout, ports) = (layout.clone(), ports.clone());
                self.gangs
                    .insert(layout.attempt, StartedGang { layout, ports, started: at, ends: Vec::new() });
            }
            Record::MemberEnded { attempt, task, ref end } => {
                self.gangs.entry(attempt).and_modify(|gang| gang.ends.push((task, end.clone())));
            }
            Record::GangEnded(attempt) => _ = self.gangs.remove(&attempt),
            Record::TaskEnded { task, dispatched, ref verdict, ran, at } => {
                self.dispatched.remove(&task);
                self.progress(task.stage).end(task.index, dispatched, verdict, ran, at);
                self.update_trailing(task);
                let goes_on_without = matches!(verdict, Verdict::Failed { last: true, .. })
                    && self.plan.on_failure == OnFailure::Continue;
                let skipped = if goes_on_without { self.skip_what_follows(task) } else { Vec::new() };
                self.progress(task.stage).note_if_settled(at);
                return skipped;
            }
            Record::Paused { task, ref span } => self.pauses.entry(task).or_default().push(span.clone()),
            Record::FellBack(stage) => {
                let members = self.region(stage).to_vec();
                self.graph.fall_back(stage, &self.plan);
                return members;
            }
            Record::OutputGone { stage, ref tasks } => self.note_gone(stage, tasks),
            Record::Entrusted { stage, executor, below } => self.progress(stage).entrust(executor, below),
            Record::Reset { task, attempts } => {
                self.dispatched.remove(&task);
                self.progress(task.stage).reset(task.index, attempts);
                self.stages[task.stage.index()].answers.outdate_manifest();
                self.update_trailing(task);
            }
            Record::Delivered(end) => self.delivered = end,
            Record::Stopping(ref ending) => self.phase = Phase::Stopping(ending.clone()),
            Record::Finished(at) => {
                self.phase = Phase::Finished(at, self.ending().cloned());
                self.stages.iter_mut().for_each(|stage| stage.progress.close());
            }
            Record::Retried { raise, at } => self.revive(raise, at),
        }
        Vec::new()
    }

    fn progress(&mut self, stage: StageId) -> &mut Progress {
        &mut self.stages[stage.index()].progress
    }

    /// For a stage none of whose tasks has run.
    fn count_tasks(&mut self, stage: StageId) {
        let (tasks, held) = (self.plan[stage].tasks, self.graph.trailed(stage).next().is_some());
        self.progress(stage).set_count(tasks, held);
    }

    fn take_answer(&mut self, stage: StageId, answer: Answer) {
        self.list_bytes = self.list_bytes_with(stage, &answer);
        if let Some(items) = self.stages[stage.index()].answers.take(answer) {
            self.set_count(stage, items);
            for follower in self.graph.followers(stage).to_vec() {
                self.count_tasks(follower);
            }
            self.counted.push(stage);
        }
    }

    /// Holds back, or lets go, the tasks that wait for this one alone.
    fn update_trailing(&mut self, TaskId { stage, index }: TaskId) {
        for later in self.graph.trailing(stage).collect::<Vec<_>>() {
            let is_unfinished = |earlier: StageId| self[earlier].task(index).state != TaskState::Succeeded;
            let held = self.graph.trailed(later).any(is_unfinished);
            self.progress(later).set_held(index, held);
        }
    }

    fn note_gone(&mut self, stage: StageId, tasks: &[Range<u32>]) {
        self.progress(stage).lose_outputs(tasks);
        for &reader in &self.plan[stage].readers {
            let progress = &mut self.stages[reader.stage.index()].progress;
            match self.plan.edge(reader).partition {
                Partition::Forward => progress.doubt_inputs(tasks.iter().cloned()),
                _ => progress.doubt_inputs(std::iter::once(0..self.plan[reader.stage].tasks)),
            }
        }
    }

    /// Returns the stages in which it has skipped something.
    fn skip_what_follows(&mut self, failed: TaskId) -> Vec<StageId> {
        let (mut tasks, mut skipped_in) = (vec![failed], Vec::new());
        let mut whole =
            if self.is_gang(failed.stage) { self.region(failed.stage).to_vec() } else { Vec::new() };
        while let Some(task) = tasks.pop() {
            for later in self.graph.downstream(task.stage).to_vec() {
                let dependents = self.dependents(task, later);
                if dependents.len() == self.plan[later].tasks as usize {
                    whole.push(later);
                } else if self[later].task(dependents.start).state == TaskState::Pending {
                    self.progress(later).skip(dependents.start);
                    skipped_in.push(later);
                    tasks.push(TaskId { stage: later, index: dependents.start });
                }
            }
        }
        skipped_in.extend(self.block(whole));
        skipped_in
    }

    /// Skips these stages whole, with all that depends on them. Returns those that had something to skip.
    fn block(&mut self, mut stages: Vec<StageId>) -> Vec<StageId> {
        let mut blocked = Vec::new();
        while let Some(stage) = stages.pop() {
            if !self[stage].is_settled() {
                self.progress(stage).block();
                blocked.push(stage);
                stages.extend(self.region(stage).iter().chain(self.graph.downstream(stage)));
            }
        }
        blocked
    }

    fn revive(&mut self, raise: Raise, at: Time) {
        (self.phase, self.queued_at, self.started_at) = (Phase::Active, at, None);
        self.delivered = TaskId::FIRST;
        let any_failed = self.stages.iter().any(|stage| stage.progress.failed() > 0);
        for (index, StageState { progress, answers, .. }) in self.stages.iter_mut().enumerate() {
            let is_meant = progress.failed() > 0 || !any_failed;
            progress.revive();
            if progress.is_settled() {
                continue;
            }
            answers.forget(progress.tasks().any(|(_, task)| task.has_ever_succeeded()));
            let stage = &mut Arc::make_mut(&mut self.plan).stages[index];
            let (memory, time_limit) = (stage.resources.memory, stage.time_limit);
            let new_memory = raise.memory.filter(|&new| is_meant || (1..new).contains(&memory));
            let new_limit =
                raise.time_limit.filter(|&new| is_meant || time_limit.is_some_and(|old| old < new));
            (stage.resources.memory, stage.time_limit) =
                (new_memory.unwrap_or(memory), new_limit.or(time_limit));
        }
    }
}
