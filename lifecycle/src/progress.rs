//! How far the tasks of one stage have come.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use gangway_admission::RulesId;
use gangway_common::protocol::{Failure, Location, Usage};
use gangway_common::{AttemptId, ExecutorId, StageId, Time};
use rangemap::RangeSet;

use crate::asking::Answers;
use crate::bookmark::Bookmark;
use crate::record::{Launched, Verdict};
use crate::recovery::Entrusted;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TaskState {
    /// Waiting or running.
    #[default]
    Pending,
    Succeeded,
    Failed,
    /// It depends on a task that failed.
    Skipped,
}

/// A task's counts, and its last attempt that ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Task {
    pub state: TaskState,
    pub attempts: u32,
    pub(crate) failures: u16,
    pub(crate) losses: u8,
    /// Of the stdout of its last success, or zero.
    pub(crate) digest: u64,
    pub attempt: AttemptId,
    pub executor: ExecutorId,
    pub started: Time,
    pub ended: Time,
    ran_micros: u64,
    /// All zero until an attempt has reported it.
    pub usage: Usage,
}

impl Task {
    pub fn ran(&self) -> Duration {
        Duration::from_micros(self.ran_micros)
    }
}

/// What last went wrong with a task.
#[derive(Clone, Debug)]
pub struct Note {
    pub failure: Failure,
    pub executor: String,
    pub(crate) launch: Launched,
}

/// How a stage is tied to others.
#[derive(Default)]
pub(crate) struct Links {
    /// The stages that read this one or come after it.
    pub downstream: Vec<StageId>,
    /// The stages whose tasks its own can follow one by one, in order, and those that can follow it so.
    pub trailed: Vec<StageId>,
    pub trailing: Vec<StageId>,
    /// The stages that have its items, itself among them.
    pub followers: Vec<StageId>,
    /// Into the stages that it waits for, its readers, and those again for their own readers.
    pub next_upstream: Bookmark,
    pub next_reader: Bookmark,
    pub next_grand_reader: Bookmark,
}

#[derive(Default)]
pub struct Progress {
    count: u32,
    /// Only as long as it must be: tasks past its end are pending and have never run.
    tasks: Vec<Task>,
    pub notes: BTreeMap<u32, Note>,
    pub succeeded: u32,
    pub failed: u32,
    pub peak_memory_kib: u32,
    pub cpu_seconds: f64,
    skipped: u32,
    /// None of the pending tasks will run, since they depend on one that failed.
    pub(crate) blocked: bool,
    pub(crate) running: BTreeMap<u32, AttemptId>,
    /// How many of `running` only wait their turn on an executor.
    pub(crate) prefetched: u32,
    /// Pending tasks that are neither running nor held, and how many they are.
    pub(crate) waiting: RangeSet<u32>,
    pub(crate) waiting_count: u32,
    /// Succeeded tasks whose materialized output is no longer there.
    pub(crate) gone: RangeSet<u32>,
    /// Succeeded tasks whose materialized output is not where they ran.
    moved: BTreeMap<u32, ExecutorId>,
    /// Tasks that wait for their own task of an earlier stage.
    pub(crate) held: RangeSet<u32>,
    pub(crate) answers: Answers,
    /// It is valid while the job has not finished.
    pub(crate) rules: RulesId,
    /// When it first had nothing left to run.
    pub(crate) settled_at: Option<Time>,
    /// Where its output lies, while it is settled. The number tells one such list from the next.
    pub(crate) locations: (u32, Option<Arc<[Location]>>),
    /// Tasks that may be waiting for output that has gone, since that was last looked at.
    pub(crate) unchecked: RangeSet<u32>,
    pub(crate) entrusted: Entrusted,
    pub(crate) links: Links,
    /// The stages of its gang, or `None` if it runs task by task.
    pub(crate) gang: Option<Arc<[StageId]>>,
    pub fell_back: bool,
    /// Whether admission has it, or the gang that it leads, as waiting.
    pub(crate) queued: bool,
}

impl Progress {
    pub(crate) fn new(downstream: Vec<StageId>) -> Progress {
        Progress { links: Links { downstream, ..Links::default() }, ..Progress::default() }
    }

    /// The waiting tasks from this index on.
    pub(crate) fn waiting_from(&self, first: u32) -> impl Iterator<Item = u32> {
        self.waiting.overlapping(first..u32::MAX).flat_map(move |tasks| tasks.start.max(first)..tasks.end)
    }

    pub(crate) fn count_waiting_below(&self, end: u32) -> u32 {
        let below = self.waiting.iter().take_while(|tasks| tasks.start < end);
        below.map(|tasks| tasks.end.min(end) - tasks.start).sum()
    }

    /// The attempt with which one of these tasks was last lost, if nothing else has gone wrong with it since.
    pub(crate) fn last_loss(&self, tasks: Range<u32>) -> Option<AttemptId> {
        let losses = self.notes.range(tasks).filter(|(_, note)| matches!(note.failure, Failure::Lost(_)));
        losses.map(|(_, note)| note.launch.attempt).max()
    }

    pub(crate) fn set_count(&mut self, count: u32, held: bool) {
        let all: RangeSet<u32> = std::iter::once(0..count).collect();
        if !self.unchecked.is_empty() {
            self.unchecked = all.clone();
        }
        (self.waiting, self.held) = if held { (RangeSet::new(), all) } else { (all, RangeSet::new()) };
        (self.count, self.waiting_count) = (count, if held { 0 } else { count });
    }

    pub(crate) fn set_held(&mut self, index: u32, held: bool) {
        if held {
            self.held.insert(index..index + 1)
        } else {
            self.held.remove(index..index + 1)
        }
        self.update_waiting(index);
    }

    pub(crate) fn set_usage(&mut self, index: u32, usage: Usage) {
        self.entry(index).usage = usage;
        self.peak_memory_kib = self.peak_memory_kib.max(usage.peak_memory_kib);
        self.cpu_seconds += f64::from(usage.cpu_seconds);
    }

    pub fn task(&self, index: u32) -> Task {
        let mut task = self.tasks.get(index as usize).copied().unwrap_or_default();
        if self.blocked && task.state == TaskState::Pending {
            task.state = TaskState::Skipped;
        }
        task
    }

    /// Where a succeeded task's materialized output lies.
    pub(crate) fn location(&self, index: u32) -> Location {
        let Task { executor, attempt, .. } = self.task(index);
        Location { executor: self.moved.get(&index).copied().unwrap_or(executor), attempt }
    }

    pub(crate) fn move_outputs(&mut self, tasks: &[u32], to: ExecutorId) {
        self.moved.extend(tasks.iter().map(|&task| (task, to)));
        self.locations.1 = None;
    }

    /// The tasks that have a history, by index.
    pub fn tasks(&self) -> impl Iterator<Item = (u32, &Task)> {
        (0..).zip(&self.tasks)
    }

    /// No task from this index on has ever been started.
    pub fn started(&self) -> u32 {
        (self.tasks.len() as u32).max(self.running.last_key_value().map_or(0, |(index, _)| index + 1))
    }

    pub(crate) fn running(&self) -> u32 {
        self.running.len() as u32
    }

    pub fn skipped(&self) -> u32 {
        if self.blocked { self.count - self.succeeded - self.failed } else { self.skipped }
    }

    pub fn is_gang(&self) -> bool {
        self.gang.is_some()
    }

    /// Whether none of its tasks is left to run.
    pub fn is_settled(&self) -> bool {
        self.succeeded + self.failed + self.skipped() == self.count
    }

    /// Whether an attempt with this number began before the task was last reset or judged.
    pub(crate) fn is_stale(&self, index: u32, number: u32) -> bool {
        number <= self.task(index).attempts
    }

    pub(crate) fn set_running(&mut self, index: u32, attempt: Option<AttemptId>) {
        match attempt {
            Some(attempt) => self.running.insert(index, attempt),
            None => self.running.remove(&index),
        };
        self.update_waiting(index);
    }

    pub(crate) fn end(&mut self, index: u32, launch: Launched, verdict: &Verdict, ran: Duration, at: Time) {
        let Launched { attempt, number, executor, started } = launch;
        let note = |failure, executor: &String| Note { failure, executor: executor.clone(), launch };
        let task = self.entry(index);
        let ran_micros = (Time::ZERO + ran).0;
        *task = Task { attempts: number, attempt, executor, started, ended: at, ran_micros, ..*task };
        match verdict {
            Verdict::Succeeded { digest } => {
                task.digest = nonzero(*digest);
                self.notes.remove(&index);
                self.set_state(index, TaskState::Succeeded);
                if self.succeeded == self.count {
                    (self.entrusted, self.unchecked) = Default::default();
                }
            }
            Verdict::Failed { failure, executor, last } => {
                task.failures = task.failures.saturating_add(1);
                self.notes.insert(index, note(failure.clone(), executor));
                self.set_state(index, if *last { TaskState::Failed } else { TaskState::Pending });
            }
            Verdict::Lost { cause, executor } => {
                task.losses = task.losses.saturating_add(1);
                self.notes.insert(index, note(Failure::Lost(cause.clone()), executor));
            }
            Verdict::Unstarted { failure, executor } => {
                _ = self.notes.insert(index, note(failure.clone(), executor))
            }
            Verdict::Stopped => {}
        }
    }

    /// Whether the task has succeeded before with other output.
    pub(crate) fn differs(&self, index: u32, digest: u64) -> bool {
        ![0, nonzero(digest)].contains(&self.task(index).digest)
    }

    pub(crate) fn reset(&mut self, index: u32, attempts: u32) {
        self.entry(index).attempts = attempts;
        self.set_state(index, TaskState::Pending);
    }

    /// Gives every task that did not succeed a fresh start.
    pub(crate) fn revive(&mut self) {
        self.blocked = false;
        for index in 0..self.tasks.len() as u32 {
            let task = self.entry(index);
            (task.failures, task.losses) = (0, 0);
            if task.state != TaskState::Succeeded {
                self.set_state(index, TaskState::Pending);
            }
        }
    }

    pub(crate) fn set_state(&mut self, index: u32, state: TaskState) {
        let before = std::mem::replace(&mut self.entry(index).state, state);
        for (state, step) in [(before, -1), (state, 1)] {
            let count = match state {
                TaskState::Pending => continue,
                TaskState::Succeeded => &mut self.succeeded,
                TaskState::Failed => &mut self.failed,
                TaskState::Skipped => &mut self.skipped,
            };
            *count = count.saturating_add_signed(step);
        }
        if before == TaskState::Succeeded {
            self.gone.remove(index..index + 1);
            self.moved.remove(&index);
        }
        self.locations.1 = None;
        self.update_waiting(index);
    }

    fn update_waiting(&mut self, index: u32) {
        let pending = self.tasks.get(index as usize).is_none_or(|task| task.state == TaskState::Pending);
        let waits = pending && !self.running.contains_key(&index) && !self.held.contains(&index);
        match (self.waiting.contains(&index), waits) {
            (false, true) => {
                self.waiting.insert(index..index + 1);
                self.waiting_count += 1;
                self.unchecked.insert(index..index + 1);
            }
            (true, false) => {
                self.waiting.remove(index..index + 1);
                self.waiting_count -= 1;
            }
            _ => {}
        }
    }

    fn entry(&mut self, index: u32) -> &mut Task {
        let (index, known) = (index as usize, self.tasks.len());
        if index >= self.tasks.capacity() {
            // Doubling, but never past the stage's size.
            self.tasks.reserve_exact((2 * index + 1).min(self.count as usize) - known);
        }
        self.tasks.resize(known.max(index + 1), Task::default());
        &mut self.tasks[index]
    }
}

fn nonzero(digest: u64) -> u64 {
    digest.max(1)
}
