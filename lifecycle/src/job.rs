//! A job's state, and how each record changes it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut, Range, RangeInclusive};
use std::sync::Arc;

use gangway_common::plan::{Edge, OnFailure, Partition, Plan, Stage, regions};
use gangway_common::protocol::GangLayout;
use gangway_common::{AttemptId, ExecutorId, JobId, StageId, TaskId, Time};

use crate::bookmark::Bookmark;
use crate::progress::{Progress, TaskState};
use crate::record::{End, Ending, Launched, Raise, Record, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobState {
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

pub struct Job {
    pub id: JobId,
    pub plan: Arc<Plan>,
    pub(crate) key: String,
    pub queued_at: Time,
    pub started_at: Option<Time>,
    /// Set once no process of the job is left.
    pub finished_at: Option<Time>,
    /// Set as soon as the job is to stop.
    pub ending: Option<Ending>,
    stages: Vec<Progress>,
    pub pauses: BTreeMap<TaskId, Vec<Range<Time>>>,
    pub(crate) delivered: TaskId,
    /// Running tasks that may not run again.
    pub(crate) launched: BTreeMap<TaskId, Launched>,
    pub(crate) gangs: BTreeMap<AttemptId, StartedGang>,
    /// Not journaled, like `executors`: both are rebuilt as executors reconnect.
    pub(crate) attempts: BTreeSet<AttemptId>,
    /// The executors that keep something for this job.
    pub(crate) executors: BTreeSet<ExecutorId>,
    /// Of all its stages, with one for each whose count is still open.
    pub(crate) tasks: u64,
    /// The stages with `each` whose items have been found, in that order.
    pub(crate) counted: Vec<StageId>,
    /// What its lists of items and of input files take.
    pub(crate) answer_bytes: usize,
    /// Stages in which records have skipped tasks, until they are looked at.
    pub(crate) newly_skipped: Vec<StageId>,
    next_incomplete: Bookmark,
}

/// For collections whose keys start with a job and a stage.
pub(crate) fn stages_of(job: JobId) -> RangeInclusive<(JobId, StageId)> {
    (job, StageId(0))..=(job, StageId(u32::MAX))
}

pub(crate) struct StartedGang {
    pub layout: Arc<GangLayout>,
    pub ports: Vec<(StageId, u16)>,
    pub started: Time,
    /// In the order in which they were reported.
    pub ends: Vec<(TaskId, End)>,
}

impl Job {
    pub(crate) fn new(id: JobId, plan: Arc<Plan>, key: String, queued_at: Time) -> Job {
        let mut stages: Vec<_> = plan.downstream().into_iter().map(Progress::new).collect();
        for region in regions(&plan).into_iter().filter(|region| region.gang) {
            let members: Arc<[StageId]> = region.stages.into();
            members.iter().for_each(|member| stages[member.index()].gang = Some(members.clone()));
        }
        for id in plan.stage_ids() {
            let after_each: BTreeSet<_> = plan[id].after_each.iter().copied().collect();
            for earlier in after_each.into_iter().filter(|&earlier| plan[id].trails(earlier)) {
                stages[id.index()].links.trailed.push(earlier);
                stages[earlier.index()].links.trailing.push(id);
            }
            plan[id].follows.inspect(|first| stages[first.index()].links.followers.push(id));
        }
        let mut job = Job {
            id,
            tasks: plan.stages.iter().map(|stage| u64::from(stage.tasks)).sum(),
            plan,
            key,
            queued_at,
            started_at: None,
            finished_at: None,
            ending: None,
            stages,
            pauses: BTreeMap::new(),
            delivered: TaskId::FIRST,
            launched: BTreeMap::new(),
            gangs: BTreeMap::new(),
            attempts: BTreeSet::new(),
            executors: BTreeSet::new(),
            counted: Vec::new(),
            answer_bytes: 0,
            newly_skipped: Vec::new(),
            next_incomplete: Bookmark::default(),
        };
        job.plan.stage_ids().for_each(|stage| job.count_tasks(stage));
        job
    }

    /// For a stage none of whose tasks has run.
    pub(crate) fn count_tasks(&mut self, stage: StageId) {
        let (tasks, held) = (self.plan[stage].tasks, self.trailed(stage).next().is_some());
        self[stage].set_count(tasks, held);
    }

    /// Gives the plan's stages that have the items of `first` this many tasks.
    pub(crate) fn set_count(&mut self, first: StageId, tasks: u32) {
        let plan = Arc::make_mut(&mut self.plan);
        for follower in &self.stages[first.index()].links.followers {
            let before = std::mem::replace(&mut plan.stages[follower.index()].tasks, tasks);
            self.tasks = self.tasks + u64::from(tasks) - u64::from(before);
        }
    }

    pub(crate) fn are_all_complete(&self) -> bool {
        self.next_incomplete.all(self.stages.len(), |stage| self.is_complete(StageId(stage as u32)))
    }

    pub fn state(&self) -> JobState {
        match (self.finished_at, &self.ending) {
            (Some(_), None) => JobState::Succeeded,
            (Some(_), Some(Ending::Failed(_))) => JobState::Failed,
            (Some(_), Some(Ending::Cancelled)) => JobState::Cancelled,
            (None, _) if self.started_at.is_some() => JobState::Running,
            (None, _) => JobState::Queued,
        }
    }

    /// In order, the tasks from `from` that come no later in their stage than one which has been started.
    pub fn started_tasks(&self, from: TaskId) -> impl Iterator<Item = TaskId> {
        self.plan.stage_ids().skip(from.stage.index()).flat_map(move |stage| {
            let first = if stage == from.stage { from.index } else { 0 };
            (first..self[stage].started()).map(move |index| TaskId { stage, index })
        })
    }

    pub(crate) fn has_task(&self, task: TaskId) -> bool {
        self.plan.stages.get(task.stage.index()).is_some_and(|stage| task.index < stage.tasks)
    }

    /// Whether it may still start tasks.
    pub(crate) fn is_active(&self) -> bool {
        self.finished_at.is_none() && self.ending.is_none()
    }

    /// The stages that are admitted together with `stage`. The first leads them.
    pub(crate) fn region(&self, stage: StageId) -> Arc<[StageId]> {
        self[stage].gang.clone().unwrap_or_else(|| Arc::new([stage]))
    }

    pub fn leader(&self, stage: StageId) -> StageId {
        self[stage].gang.as_ref().map_or(stage, |members| members[0])
    }

    pub(crate) fn same_region(&self, one: StageId, other: StageId) -> bool {
        self.leader(one) == self.leader(other)
    }

    /// The stages of other regions that `stage` waits for as a whole.
    pub(crate) fn prerequisites(&self, stage: StageId) -> impl Iterator<Item = StageId> {
        self.plan[stage].upstream().filter(move |&earlier| self.is_prerequisite(earlier, stage))
    }

    fn is_prerequisite(&self, earlier: StageId, later: StageId) -> bool {
        !self.same_region(earlier, later) && !self.trails(later, earlier)
    }

    pub(crate) fn has_prerequisites(&self, id: StageId) -> bool {
        let Stage { from, after, after_each, .. } = &self.plan[id];
        let upstream = |position: usize| match position.checked_sub(from.len()) {
            None => from[position].writer,
            Some(position) => {
                after.get(position).copied().unwrap_or_else(|| after_each[position - after.len()])
            }
        };
        self[id].links.next_upstream.all(from.len() + after.len() + after_each.len(), |position| {
            !self.is_prerequisite(upstream(position), id) || self.is_complete(upstream(position))
        })
    }

    /// Whether each task of `later` can start once its own task of `earlier` has succeeded.
    fn trails(&self, later: StageId, earlier: StageId) -> bool {
        self[later].links.trailed.binary_search(&earlier).is_ok() && !self[later].is_gang()
    }

    pub(crate) fn trailed(&self, later: StageId) -> impl Iterator<Item = StageId> {
        self[later].links.trailed.iter().copied().filter(move |_| !self[later].is_gang())
    }

    pub(crate) fn trailing(&self, earlier: StageId) -> impl Iterator<Item = StageId> {
        self[earlier].links.trailing.iter().copied().filter(|&later| !self[later].is_gang())
    }

    /// Holds back, or lets go, the tasks that wait for this one alone.
    fn update_trailing(&mut self, TaskId { stage, index }: TaskId) {
        for later in self.trailing(stage).collect::<Vec<_>>() {
            let held =
                self.trailed(later).any(|earlier| self[earlier].task(index).state != TaskState::Succeeded);
            self[later].set_held(index, held);
        }
    }

    /// When the stage first had no other region to wait for. A gang that runs again keeps this place.
    pub fn ready_at(&self, stage: StageId) -> Option<Time> {
        let later = |latest: Time, earlier: StageId| match &self[earlier] {
            progress if progress.is_settled() => Some(latest.max(progress.settled_at.unwrap_or(latest))),
            progress => Some(latest.max(progress.settled_at?)),
        };
        self.prerequisites(stage).try_fold(self.queued_at, later)
    }

    pub(crate) fn region_ready_at(&self, region: &[StageId]) -> Time {
        region.iter().filter_map(|&stage| self.ready_at(stage)).fold(self.queued_at, Time::max)
    }

    /// Whether the stage's tasks write their stdout to disk for some reader.
    pub(crate) fn materializes(&self, stage: StageId) -> bool {
        self.plan[stage].readers.iter().any(|reader| !self.same_region(reader.stage, stage))
    }

    /// The tasks of `later` that depend on `task`.
    pub(crate) fn dependents(&self, task: TaskId, later: StageId) -> Range<u32> {
        let stage = &self.plan[later];
        let forward = |edge: &Edge| edge.writer == task.stage && edge.partition == Partition::Forward;
        let one_to_one =
            stage.trails(task.stage) || stage.from.iter().any(forward) && !stage.after.contains(&task.stage);
        if one_to_one && !self[later].is_gang() { task.index..task.index + 1 } else { 0..stage.tasks }
    }

    pub(crate) fn apply(&mut self, record: &Record) {
        match *record {
            Record::Submitted { .. } => {}
            Record::Started(at) => self.started_at = Some(at),
            Record::Answered { stage, ref answer } => self.take_answer(stage, answer.clone()),
            Record::Refused { stage, ref cause } => {
                self[stage].answers.refusal = Some(cause.clone());
                self.block(vec![stage]);
            }
            Record::AnswersOutdated(stage) => self[stage].answers.outdate(),
            Record::Moved { stage, ref tasks, to } => self[stage].move_outputs(tasks, to),
            Record::Used { task, usage } => self[task.stage].set_usage(task.index, usage),
            Record::Launched { task, launch } => _ = self.launched.insert(task, launch),
            Record::GangStarted { ref layout, ref ports, at } => {
                let gang = StartedGang {
                    layout: layout.clone(),
                    ports: ports.clone(),
                    started: at,
                    ends: Vec::new(),
                };
                self.gangs.insert(layout.attempt, gang);
            }
            Record::MemberEnded { attempt, task, ref end } => {
                self.gangs.entry(attempt).and_modify(|gang| gang.ends.push((task, end.clone())));
            }
            Record::GangEnded(attempt) => _ = self.gangs.remove(&attempt),
            Record::TaskEnded { task, launch, ref verdict, ran, at } => {
                self.launched.remove(&task);
                self[task.stage].end(task.index, launch, verdict, ran, at);
                self.update_trailing(task);
                if matches!(verdict, Verdict::Failed { last: true, .. })
                    && self.plan.on_failure == OnFailure::Continue
                {
                    self.skip_what_follows(task);
                }
                if self[task.stage].is_settled() {
                    self[task.stage].settled_at.get_or_insert(at);
                }
            }
            Record::Paused { task, ref span } => self.pauses.entry(task).or_default().push(span.clone()),
            Record::FellBack(stage) => {
                for &member in self.region(stage).iter() {
                    self[member].gang = self.plan[member].gang.then(|| Arc::from([member]));
                    self[member].fell_back = true;
                }
            }
            Record::OutputGone { stage, ref tasks } => self.note_gone(stage, tasks),
            Record::Entrusted { stage, executor, below } => {
                self[stage].entrusted.executors.insert(executor);
                self[stage].entrusted.below = below;
            }
            Record::Reset { task, attempts } => {
                self.launched.remove(&task);
                self[task.stage].reset(task.index, attempts);
                self[task.stage].answers.has_manifest = false;
                self.update_trailing(task);
            }
            Record::Delivered(end) => self.delivered = end,
            Record::Stopping(ref ending) => self.ending = Some(ending.clone()),
            Record::Finished(at) => {
                (self.finished_at, self.newly_skipped) = (Some(at), Vec::new());
                self.stages.iter_mut().for_each(|stage| stage.entrusted = Default::default());
            }
            Record::Retried { raise, at } => self.revive(raise, at),
        }
    }

    fn note_gone(&mut self, stage: StageId, tasks: &[Range<u32>]) {
        self[stage].gone.extend(tasks.iter().cloned());
        for &reader in &self.plan[stage].readers {
            let (all, progress) = (self.plan[reader.stage].tasks, &mut self.stages[reader.stage.index()]);
            match self.plan.edge(reader).partition {
                // Its tasks are looked at when they come to wait again.
                _ if progress.succeeded == all => {}
                Partition::Forward => progress.unchecked.extend(tasks.iter().cloned()),
                _ => progress.unchecked.insert(0..all),
            }
        }
    }

    fn skip_what_follows(&mut self, failed: TaskId) {
        let mut tasks = vec![failed];
        let mut stages: Vec<StageId> = self[failed.stage].gang.as_deref().unwrap_or_default().to_vec();
        while let Some(task) = tasks.pop() {
            for later in self[task.stage].links.downstream.clone() {
                let dependents = self.dependents(task, later);
                if dependents.len() == self.plan[later].tasks as usize {
                    stages.push(later);
                } else if self[later].task(dependents.start).state == TaskState::Pending {
                    self[later].set_state(dependents.start, TaskState::Skipped);
                    self.newly_skipped.push(later);
                    tasks.push(TaskId { stage: later, index: dependents.start });
                }
            }
        }
        self.block(stages);
    }

    /// Skips these stages whole, with all that depends on them.
    fn block(&mut self, mut stages: Vec<StageId>) {
        while let Some(stage) = stages.pop() {
            if !self[stage].is_settled() {
                self[stage].blocked = true;
                self.newly_skipped.push(stage);
                stages.extend(self.region(stage).iter().chain(&self[stage].links.downstream));
            }
        }
    }

    fn revive(&mut self, raise: Raise, at: Time) {
        (self.queued_at, self.started_at, self.finished_at, self.ending) = (at, None, None, None);
        self.delivered = TaskId::FIRST;
        let any_failed = self.stages.iter().any(|stage| stage.failed > 0);
        for id in self.plan.stage_ids() {
            let is_meant = self[id].failed > 0 || !any_failed;
            self[id].revive();
            if self[id].is_settled() {
                continue;
            }
            self[id].settled_at = None;
            let input_was_read = self[id].tasks().any(|(_, task)| task.digest != 0);
            self[id].answers.forget(input_was_read);
            let stage = &mut Arc::make_mut(&mut self.plan).stages[id.index()];
            let (memory, time_limit) = (stage.resources.memory, stage.time_limit);
            let new_memory = raise.memory.filter(|&new| is_meant || (1..new).contains(&memory));
            let new_limit =
                raise.time_limit.filter(|&new| is_meant || time_limit.is_some_and(|old| old < new));
            (stage.resources.memory, stage.time_limit) =
                (new_memory.unwrap_or(memory), new_limit.or(time_limit));
        }
    }
}

impl Index<StageId> for Job {
    type Output = Progress;

    fn index(&self, stage: StageId) -> &Progress {
        &self.stages[stage.index()]
    }
}

impl IndexMut<StageId> for Job {
    fn index_mut(&mut self, stage: StageId) -> &mut Progress {
        &mut self.stages[stage.index()]
    }
}
