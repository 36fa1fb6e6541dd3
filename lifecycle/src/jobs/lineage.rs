//! Which tasks rest on which output: what a loss or a change costs, and when output may go.

use std::collections::BTreeSet;
use std::ops::Range;

use gangway_common::plan::Partition;
use gangway_common::protocol::Location;
use gangway_common::{ExecutorId, StageId, TaskAttempt, TaskId};

use super::job::Job;
use super::task::TaskState;

/// The stages whose files can go now that `settled` is done.
///
/// They go one step later than they could. That way the loss of what their readers wrote costs only those
/// readers, and the disk still holds no more than two steps of a long chain.
pub(super) fn spent_by(job: &Job, settled: StageId) -> BTreeSet<StageId> {
    let writers = |stage: StageId| job.plan()[stage].from.iter().map(|edge| edge.writer);
    let read = writers(settled).filter(|&writer| job.is_read(writer));
    let candidates = read.flat_map(|writer| writers(writer).chain([writer]));
    // Its own readers can be done already, if it has run again.
    candidates.chain([settled]).filter(|&stage| job.is_spent(stage)).collect()
}

/// The producers whose output these tasks of `stage` would miss.
pub(super) fn missing_inputs(job: &Job, stage: StageId, tasks: &[Range<u32>]) -> Vec<TaskId> {
    let mut missing = Vec::new();
    if tasks.is_empty() {
        return missing;
    }
    for edge in &job.plan()[stage].from {
        let all = 0..job.plan()[edge.writer].tasks;
        let read = if edge.partition == Partition::Forward { tasks } else { std::slice::from_ref(&all) };
        let gone = read.iter().flat_map(|tasks| job[edge.writer].gone_among(tasks));
        missing.extend(gone.map(|index| TaskId { stage: edge.writer, index }));
    }
    missing
}

/// A reader could not fetch what `stage` left on `holder`.
#[derive(Clone, Copy)]
pub(crate) struct FailedFetch {
    pub reader: TaskAttempt,
    pub stage: StageId,
    pub holder: ExecutorId,
}

impl FailedFetch {
    pub fn is_possible(&self, job: &Job) -> bool {
        job.plan()[self.reader.task.stage].from.iter().any(|edge| edge.writer == self.stage)
    }

    /// What was made after the reader started is not what it asked for.
    pub fn concerns(&self, at: Location) -> bool {
        at.executor == self.holder && at.attempt < self.reader.attempt
    }

    /// The producers that have run again since the reader's last loss, and are lost to it once more. `None` if
    /// it has had no loss.
    ///
    /// If there are none, this is still that loss: executors often go together, and a reader finds that out
    /// one holder at a time.
    pub fn lost_twice(&self, job: &Job) -> Option<Vec<TaskId>> {
        let TaskId { stage, index } = self.reader.task;
        let tasks = if job.is_gang(stage) { 0..u32::MAX } else { index..index + 1 };
        let last_loss =
            job.region(stage).iter().filter_map(|&member| job[member].last_loss(tasks.clone())).max()?;
        let again =
            job[self.stage].kept_outputs().filter(|&(_, at)| self.concerns(at) && at.attempt > last_loss);
        Some(again.map(|(index, _)| TaskId { stage: self.stage, index }).collect())
    }
}

/// What no longer counts once a task has run again and written something else.
pub(super) struct Fallout {
    /// Tasks that have succeeded or are running.
    pub tasks: BTreeSet<TaskId>,
    /// Stages whose files must be looked for anew.
    pub answers: Vec<StageId>,
}

pub(super) fn fallout(job: &Job, changed: TaskId) -> Fallout {
    let downstream = |stage| job.graph().downstream(stage).iter().copied();
    // The rest of its own gang has just run again with it.
    let users = downstream(changed.stage)
        .filter(|&later| uses(job, later, changed.stage) && !job.graph().same_region(later, changed.stage));
    let mut next: Vec<_> = users.map(|later| (changed, later)).collect();
    let (mut tasks, mut seen) = (BTreeSet::new(), BTreeSet::new());
    while let Some((task, later)) = next.pop() {
        let dependents = job.dependents(task, later);
        if !seen.insert((later, dependents.start, dependents.end)) {
            continue;
        }
        for task in dependents.map(|index| TaskId { stage: later, index }) {
            let history = job[later].task(task.index);
            if history.state == TaskState::Succeeded || job[later].running().contains_key(&task.index) {
                tasks.insert(task);
            }
            // Also past a task that is waiting to run again: its own readers have what it wrote before.
            if history.attempts > 0 {
                next.extend(downstream(later).map(|stage| (task, stage)));
            }
        }
    }
    let is_outdated = |&(id, first, end): &(StageId, u32, u32)| {
        let stage = &job.plan()[id];
        let reads_files = stage.each.is_some() || !stage.input.is_empty() || !stage.artifacts.is_empty();
        reads_files && (first, end) == (0, stage.tasks)
    };
    Fallout { tasks, answers: seen.into_iter().filter(is_outdated).map(|(stage, ..)| stage).collect() }
}

/// Whether something that this attempt reads has been made again since it began.
pub(super) fn has_outdated_input(job: &Job, reader: TaskAttempt) -> bool {
    let (plan, TaskId { stage, index }) = (job.plan(), reader.task);
    let was_remade = |earlier: StageId| {
        let is_one_to_one = job.dependents(TaskId { stage: earlier, index }, stage).len() == 1
            && plan[earlier].tasks == plan[stage].tasks;
        let mut producers = if is_one_to_one { index..index + 1 } else { 0..plan[earlier].tasks };
        producers.any(|index| job[earlier].task(index).attempt > reader.attempt)
    };
    plan[stage].upstream().filter(|&earlier| uses(job, stage, earlier)).any(was_remade)
}

pub(super) fn is_delivered(job: &Job, task: TaskId) -> bool {
    job.plan()[task.stage].is_final() && task < job.delivered()
}

/// What merely comes after a stage can have read its `output` folder.
fn uses(job: &Job, later: StageId, earlier: StageId) -> bool {
    job.plan()[earlier].output.is_some() || job.plan()[later].from.iter().any(|edge| edge.writer == earlier)
}
