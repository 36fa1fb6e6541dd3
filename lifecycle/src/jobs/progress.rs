//! How far the tasks of one stage have come.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use gangway_common::protocol::{Failure, Location, Usage};
use gangway_common::{AttemptId, ExecutorId, Time};
use rangemap::RangeSet;

use super::task::{Note, Task, TaskState};
use crate::record::{Dispatched, Verdict};

/// The attempt that a task is on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Current {
    pub attempt: AttemptId,
    pub number: u32,
}

/// The tasks of a stage that some executors may be running: a restart doubts only these.
#[derive(Default)]
pub(crate) struct Entrusted {
    pub executors: BTreeSet<ExecutorId>,
    pub below: u32,
}

impl Entrusted {
    /// The new bound, if this dispatch must be journaled first. It leaps ahead, so that few have to be.
    pub fn needs_record(&self, executor: ExecutorId, index: u32) -> Option<u32> {
        if index >= self.below {
            return Some(index + index / 2 + 16);
        }
        (!self.executors.contains(&executor)).then_some(self.below)
    }
}

#[derive(Default)]
pub struct Progress {
    count: u32,
    /// Only as long as it must be: tasks past its end are pending and have never run.
    tasks: Vec<Task>,
    notes: BTreeMap<u32, Note>,
    succeeded: u32,
    failed: u32,
    skipped: u32,
    peak_memory_kib: u32,
    cpu_seconds: f64,
    /// None of the pending tasks will run, since they depend on one that failed.
    blocked: bool,
    running: BTreeMap<u32, Current>,
    /// Pending tasks that are neither running nor held, and how many they are.
    waiting: RangeSet<u32>,
    waiting_count: u32,
    /// Tasks that wait for their own task of an earlier stage.
    held: RangeSet<u32>,
    /// Succeeded tasks whose materialized output is no longer there.
    gone: RangeSet<u32>,
    /// Succeeded tasks whose materialized output is not where they ran.
    moved: BTreeMap<u32, ExecutorId>,
    locations: OnceCell<Arc<[Location]>>,
    locations_version: u32,
    /// Tasks that may be waiting for output that has gone, since that was last looked at.
    unchecked: RangeSet<u32>,
    entrusted: Entrusted,
    settled_at: Option<Time>,
}

impl Progress {
    pub fn task(&self, index: u32) -> Task {
        let mut task = self.tasks.get(index as usize).copied().unwrap_or_default();
        if self.blocked && task.state == TaskState::Pending {
            task.state = TaskState::Skipped;
        }
        task
    }

    /// The tasks that have a history, by index.
    pub fn tasks(&self) -> impl Iterator<Item = (u32, &Task)> {
        (0..).zip(&self.tasks)
    }

    pub fn notes(&self) -> &BTreeMap<u32, Note> {
        &self.notes
    }

    pub fn succeeded(&self) -> u32 {
        self.succeeded
    }

    pub fn failed(&self) -> u32 {
        self.failed
    }

    pub fn skipped(&self) -> u32 {
        if self.blocked { self.count - self.succeeded - self.failed } else { self.skipped }
    }

    pub fn peak_memory_kib(&self) -> u32 {
        self.peak_memory_kib
    }

    pub fn cpu_seconds(&self) -> f64 {
        self.cpu_seconds
    }

    /// No task from this index on has ever been started.
    pub fn started(&self) -> u32 {
        (self.tasks.len() as u32).max(self.running.last_key_value().map_or(0, |(index, _)| index + 1))
    }

    /// Whether none of its tasks is left to run.
    pub fn is_settled(&self) -> bool {
        self.succeeded + self.failed + self.skipped() == self.count
    }

    /// When it first had nothing left to run.
    pub(crate) fn settled_at(&self) -> Option<Time> {
        self.settled_at
    }

    pub(crate) fn has_succeeded(&self) -> bool {
        self.succeeded == self.count
    }

    pub(crate) fn is_blocked(&self) -> bool {
        self.blocked
    }

    pub(crate) fn has_held_tasks(&self) -> bool {
        !self.held.is_empty()
    }

    pub(crate) fn running(&self) -> &BTreeMap<u32, Current> {
        &self.running
    }

    pub(crate) fn entrusted(&self) -> &Entrusted {
        &self.entrusted
    }

    pub(crate) fn waiting(&self) -> u32 {
        self.waiting_count
    }

    /// The waiting tasks from this index on.
    pub(crate) fn waiting_from(&self, first: u32) -> impl Iterator<Item = u32> {
        self.waiting.overlapping(first..u32::MAX).flat_map(move |tasks| tasks.start.max(first)..tasks.end)
    }

    pub(crate) fn count_waiting_below(&self, end: u32) -> u32 {
        let below = self.waiting.iter().take_while(|tasks| tasks.start < end);
        below.map(|tasks| tasks.end.min(end) - tasks.start).sum()
    }

    /// Whether an attempt with this number began before the task was last reset or judged.
    pub(crate) fn is_stale(&self, index: u32, number: u32) -> bool {
        number <= self.task(index).attempts
    }

    /// The attempt with which one of these tasks was last lost, if nothing else has gone wrong with it since.
    pub(super) fn last_loss(&self, tasks: Range<u32>) -> Option<AttemptId> {
        let losses = self.notes.range(tasks).filter(|(_, note)| matches!(note.failure, Failure::Lost(_)));
        losses.map(|(_, note)| note.dispatched.attempt).max()
    }

    /// Where a succeeded task's materialized output lies.
    pub(crate) fn location(&self, index: u32) -> Location {
        let Task { executor, attempt, .. } = self.task(index);
        Location { executor: self.moved.get(&index).copied().unwrap_or(executor), attempt }
    }

    /// Where all its output lies. The number tells one such list from the next.
    pub(crate) fn locations(&self) -> (u32, &Arc<[Location]>) {
        let list = || self.tasks().map(|(index, _)| self.location(index)).collect();
        (self.locations_version, self.locations.get_or_init(list))
    }

    /// The tasks whose materialized output is still there.
    pub(crate) fn kept_outputs(&self) -> impl Iterator<Item = (u32, Location)> {
        let is_kept = |index, task: &Task| task.state == TaskState::Succeeded && !self.gone.contains(&index);
        let kept = self.tasks().filter(move |&(index, task)| is_kept(index, task));
        kept.map(|(index, _)| (index, self.location(index)))
    }

    /// Those of these tasks whose materialized output has gone.
    pub(super) fn gone_among<'a>(&'a self, tasks: &'a Range<u32>) -> impl Iterator<Item = u32> + 'a {
        overlap(&self.gone, tasks).flatten()
    }

    /// For a stage none of whose tasks has run.
    pub(super) fn set_count(&mut self, count: u32, held: bool) {
        let all: RangeSet<u32> = std::iter::once(0..count).collect();
        if !self.unchecked.is_empty() {
            self.unchecked = all.clone();
        }
        (self.waiting, self.held) = if held { (RangeSet::new(), all) } else { (all, RangeSet::new()) };
        (self.count, self.waiting_count) = (count, if held { 0 } else { count });
    }

    pub(super) fn set_held(&mut self, index: u32, held: bool) {
        if held {
            self.held.insert(index..index + 1)
        } else {
            self.held.remove(index..index + 1)
        }
        self.update_waiting(index);
    }

    pub(super) fn set_running(&mut self, index: u32, current: Option<Current>) {
        match current {
            Some(current) => self.running.insert(index, current),
            None => self.running.remove(&index),
        };
        self.update_waiting(index);
    }

    pub(super) fn set_usage(&mut self, index: u32, usage: Usage) {
        self.entry(index).usage = usage;
        self.peak_memory_kib = self.peak_memory_kib.max(usage.peak_memory_kib);
        self.cpu_seconds += f64::from(usage.cpu_seconds);
    }

    pub(super) fn entrust(&mut self, executor: ExecutorId, below: u32) {
        self.entrusted.executors.insert(executor);
        self.entrusted.below = below;
    }

    pub(super) fn end(
        &mut self,
        index: u32,
        dispatched: Dispatched,
        verdict: &Verdict,
        ran: Duration,
        at: Time,
    ) {
        self.entry(index).count_attempt(dispatched, verdict, ran, at);
        let note = |failure, executor: &String| Note { failure, executor: executor.clone(), dispatched };
        match verdict {
            Verdict::Succeeded { .. } => {
                self.notes.remove(&index);
                self.set_state(index, TaskState::Succeeded);
                if self.has_succeeded() {
                    (self.entrusted, self.unchecked) = Default::default();
                }
            }
            Verdict::Failed { failure, executor, last } => {
                self.notes.insert(index, note(failure.clone(), executor));
                self.set_state(index, if *last { TaskState::Failed } else { TaskState::Pending });
            }
            Verdict::Lost { cause, executor } => {
                self.notes.insert(index, note(Failure::Lost(cause.clone()), executor));
            }
            Verdict::Unstarted { failure, executor } => {
                self.notes.insert(index, note(failure.clone(), executor));
            }
            Verdict::Stopped => {}
        }
    }

    pub(super) fn note_if_settled(&mut self, at: Time) {
        if self.is_settled() {
            self.settled_at.get_or_insert(at);
        }
    }

    pub(super) fn reset(&mut self, index: u32, attempts: u32) {
        self.entry(index).attempts = attempts;
        self.set_state(index, TaskState::Pending);
    }

    pub(super) fn skip(&mut self, index: u32) {
        self.set_state(index, TaskState::Skipped);
    }

    pub(super) fn block(&mut self) {
        self.blocked = true;
    }

    /// Gives every task that did not succeed a fresh start.
    pub(super) fn revive(&mut self) {
        self.blocked = false;
        for index in 0..self.tasks.len() as u32 {
            let task = self.entry(index);
            task.forgive();
            if task.state != TaskState::Succeeded {
                self.set_state(index, TaskState::Pending);
            }
        }
        if !self.is_settled() {
            self.settled_at = None;
        }
    }

    /// Drops what only an unfinished job needs.
    pub(super) fn close(&mut self) {
        self.entrusted = Entrusted::default();
        self.outdate_locations();
    }

    pub(super) fn move_outputs(&mut self, tasks: &[u32], to: ExecutorId) {
        self.moved.extend(tasks.iter().map(|&task| (task, to)));
        self.outdate_locations();
    }

    pub(super) fn lose_outputs(&mut self, tasks: &[Range<u32>]) {
        self.gone.extend(tasks.iter().cloned());
    }

    /// What these tasks read may have gone.
    pub(super) fn doubt_inputs(&mut self, tasks: impl IntoIterator<Item = Range<u32>>) {
        // A task that has succeeded is looked at when it comes to wait again.
        if !self.has_succeeded() {
            self.unchecked.extend(tasks);
        }
    }

    /// The waiting tasks whose input has not been looked for since it, or they, last changed.
    pub(super) fn take_unchecked(&mut self) -> Vec<Range<u32>> {
        let unchecked = std::mem::take(&mut self.unchecked);
        unchecked.iter().flat_map(|tasks| overlap(&self.waiting, tasks)).collect()
    }

    pub(super) fn assert_invariants(&self) {
        let succeeded = self.tasks().filter(|(_, task)| task.state == TaskState::Succeeded);
        assert_eq!(succeeded.count(), self.succeeded as usize);
        assert_eq!(self.count_waiting_below(u32::MAX), self.waiting_count);
    }

    fn set_state(&mut self, index: u32, state: TaskState) {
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
        self.outdate_locations();
        self.update_waiting(index);
    }

    fn outdate_locations(&mut self) {
        if self.locations.take().is_some() {
            self.locations_version += 1;
        }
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

/// The parts of `set` that lie within `range`.
fn overlap<'a>(set: &'a RangeSet<u32>, range: &'a Range<u32>) -> impl Iterator<Item = Range<u32>> + 'a {
    set.overlapping(range).map(|part| part.start.max(range.start)..part.end.min(range.end))
}
