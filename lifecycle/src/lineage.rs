//! Materialized output: when it may go, and making it again when it has gone too soon.

use std::collections::BTreeSet;
use std::ops::Range;

use gangway_common::plan::Partition;
use gangway_common::protocol::{Location, Order};
use gangway_common::{ExecutorId, JobId, StageId, TaskAttempt, TaskId};
use rangemap::RangeSet;

use crate::record::{Ending, Record};
use crate::{Cluster, Job, RunningTask, TaskState};

impl Cluster {
    /// Notes that a client has been given the job's output up to `end`, so that it must not change.
    pub fn mark_delivered(&mut self, id: JobId, end: TaskId) {
        // Only output that some input can be lost from is ever made again.
        let at_risk = |job: &Job| job.plan.stages.len() > 1 && job.is_active() && job.delivered < end;
        if self.job(id).is_some_and(at_risk) {
            self.record(id, Record::Delivered(end));
        }
    }

    /// A stage's files go one step later than they could. That way the loss of what its readers wrote
    /// costs only those readers, and the disk still holds no more than two steps of a long chain.
    pub(crate) fn release_inputs_of(&mut self, id: JobId, settled: StageId) {
        let job = &self.jobs[&id];
        let writers = |stage: StageId| job.plan[stage].from.iter().map(|edge| edge.writer);
        let read = writers(settled).filter(|&writer| job.is_read(writer));
        let candidates = read.flat_map(|writer| writers(writer).chain([writer]));
        for stage in candidates.filter(|&stage| job.is_spent(stage)).collect::<BTreeSet<_>>() {
            if self.mark_gone(id, stage, |_| true) {
                for executor in self.jobs[&id].executors.clone() {
                    self.order(executor, Order::Release { job: id, stage });
                }
            }
        }
    }

    pub(crate) fn lose_outputs(&mut self, id: JobId, holder: ExecutorId) {
        for stage in self.jobs[&id].plan.stage_ids() {
            if self.jobs[&id].materializes(stage) {
                self.mark_gone(id, stage, |at| at.executor == holder);
            }
        }
    }

    /// A reader could not fetch from `holder`, so nothing that `stage` left there is relied on again.
    ///
    /// Returns whether all of that is older than the reader's last loss. Executors often go together, and
    /// a reader finds that out one holder at a time.
    pub(crate) fn input_lost(
        &mut self,
        reader: TaskAttempt,
        executor: ExecutorId,
        stage: StageId,
        holder: ExecutorId,
        cause: &str,
    ) -> bool {
        let TaskAttempt { job: id, task, .. } = reader;
        let job = &self.jobs[&id];
        if !job.plan[task.stage].from.iter().any(|edge| edge.writer == stage) {
            return false;
        }
        // What was made after the reader started is not what it asked for.
        let is_gone = |at: Location| at.executor == holder && at.attempt < reader.attempt;
        let tasks = if job[task.stage].is_gang() { 0..u32::MAX } else { task.index..task.index + 1 };
        let last_loss =
            job.region(task.stage).iter().filter_map(|&member| job[member].last_loss(tasks.clone())).max();
        let is_new = |at: Location| last_loss.is_some_and(|loss| at.attempt > loss);
        let lost_twice: Vec<_> =
            job.kept_outputs(stage).filter(|&(_, at)| is_gone(at) && is_new(at)).collect();
        if !lost_twice.is_empty() && self.executors.get(&holder).is_some_and(|holder| holder.is_answering()) {
            // The holder's disk, or the way between the two, is at fault.
            for &(index, _) in &lost_twice {
                self.steer_away(id, TaskId { stage, index }, holder, cause.to_owned());
            }
            self.steer_away(id, task, executor, cause.to_owned());
        }
        self.mark_gone(id, stage, is_gone);
        last_loss.is_some() && lost_twice.is_empty()
    }

    /// Returns whether any output was still thought to be there.
    pub(crate) fn mark_gone(
        &mut self,
        id: JobId,
        stage: StageId,
        is_gone: impl Fn(Location) -> bool,
    ) -> bool {
        let kept = self.jobs[&id].kept_outputs(stage);
        let tasks: RangeSet<u32> =
            kept.filter(|&(_, at)| is_gone(at)).map(|(index, _)| index..index + 1).collect();
        if tasks.is_empty() {
            return false;
        }
        self.record_first(id, Record::OutputGone { stage, tasks: tasks.into_iter().collect() });
        self.review_downstream(id, stage);
        true
    }

    /// Runs again the producers whose output a waiting task of the region would miss.
    pub(crate) fn remake_lost_inputs(&mut self, id: JobId, region: &[StageId]) {
        let mut lost = Vec::new();
        for &stage in region {
            let unchecked = std::mem::take(&mut self.job_mut(id)[stage].unchecked);
            let job = &self.jobs[&id];
            let waiting: Vec<_> =
                unchecked.iter().flat_map(|tasks| overlap(&job[stage].waiting, tasks)).collect();
            for edge in job.plan[stage].from.iter().filter(|_| !waiting.is_empty()) {
                let all = 0..job.plan[edge.writer].tasks;
                let read =
                    if edge.partition == Partition::Forward { &waiting } else { std::slice::from_ref(&all) };
                let gone = read.iter().flat_map(|tasks| overlap(&job[edge.writer].gone, tasks)).flatten();
                lost.extend(gone.map(|index| TaskId { stage: edge.writer, index }));
            }
        }
        for task in lost {
            self.run_again(id, task, "its output was lost");
        }
    }

    /// A task has run again and written something else. All that has used its earlier output runs again.
    pub(crate) fn output_changed(&mut self, id: JobId, changed: TaskId) {
        let job = &self.jobs[&id];
        let cause = format!("{} wrote different output when it ran again", job.describe(changed));
        if job.is_delivered(changed) {
            return self.stop_job(
                id,
                Ending::Failed(format!("{cause}, and its first output was already delivered")),
            );
        }
        let mut tainted = BTreeSet::new();
        let mut seen = BTreeSet::new();
        let has_used = |later: &&StageId| job.uses(**later, changed.stage);
        let mut next: Vec<_> = job[changed.stage]
            .links
            .downstream
            .iter()
            .filter(has_used)
            .map(|&later| (changed, later))
            .collect();
        // The rest of its own gang has just run again with it.
        next.retain(|&(_, reader)| !job.same_region(reader, changed.stage));
        while let Some((task, later)) = next.pop() {
            let dependents = job.dependents(task, later);
            if !seen.insert((later, dependents.start, dependents.end)) {
                continue;
            }
            for task in dependents.map(|index| TaskId { stage: later, index }) {
                let state = job[later].task(task.index);
                if state.state == TaskState::Succeeded || job[later].running.contains_key(&task.index) {
                    tainted.insert(task);
                }
                // Also past a task that is waiting to run again: its own readers have what it wrote before.
                if state.attempts > 0 {
                    next.extend(job[later].links.downstream.iter().map(|&stage| (task, stage)));
                }
            }
        }
        if let Some(&task) = tainted.iter().find(|&&task| job.is_delivered(task)) {
            let task = job.describe(task);
            self.stop_job(
                id,
                Ending::Failed(format!("{cause}, and the output of {task} was already delivered")),
            );
        }
        for task in tainted {
            self.run_again(id, task, &cause);
        }
        for (stage, first, end) in seen {
            let later = &self.jobs[&id].plan[stage];
            let reads_files = later.each.is_some() || !later.input.is_empty() || !later.artifacts.is_empty();
            if (first, end) == (0, later.tasks) && reads_files {
                // Executors remember what its URIs held.
                self.introduce_job_anew(id);
                self.questions.withdraw(id, stage);
                self.record_first(id, Record::AnswersOutdated(stage));
                self.review(id, stage);
            }
        }
    }

    /// A producer can finish a rerun while a reader from before a restart is not known yet. That reader
    /// was missed by [`Self::output_changed`], and has read what no longer counts.
    pub(crate) fn check_inputs_of_adopted(&mut self, reader: TaskAttempt) {
        let job = &self.jobs[&reader.job];
        let TaskId { stage, index } = reader.task;
        let was_remade = |earlier: StageId| {
            let is_one_to_one = job.dependents(TaskId { stage: earlier, index }, stage).len() == 1
                && job.plan[earlier].tasks == job.plan[stage].tasks;
            let mut producers = if is_one_to_one { index..index + 1 } else { 0..job.plan[earlier].tasks };
            producers.any(|index| job[earlier].task(index).attempt > reader.attempt)
        };
        if job.plan[stage].upstream().filter(|&earlier| job.uses(stage, earlier)).any(was_remade) {
            self.run_again(reader.job, reader.task, "its input was made again");
        }
    }

    /// Makes a task that has succeeded or is running pending again, along with its gang.
    ///
    /// That holds in a job that is failing too, or a retry would keep what no longer counts.
    fn run_again(&mut self, id: JobId, task: TaskId, cause: &str) {
        let job = &self.jobs[&id];
        let progress = &job[task.stage];
        let counts = |running: RunningTask| !progress.is_stale(task.index, running.launch.number);
        let has_run = progress.task(task.index).state == TaskState::Succeeded
            || self.running_task(job, task).is_some_and(counts);
        if !has_run {
            return;
        }
        let region = job.region(task.stage);
        if let Some(&once) = region.iter().find(|&&stage| !job.plan[stage].rerun) {
            let (task, once) = (job.describe(task), &job.plan[once].name);
            let reason =
                format!("{task} must run again because {cause}, but stage `{once}` has `rerun: false`");
            self.stop_job(id, Ending::Failed(reason));
        }
        let job = &self.jobs[&id];
        let members = |&stage: &StageId| (0..job.plan[stage].tasks).map(move |index| TaskId { stage, index });
        let tasks: Vec<_> =
            if job[task.stage].is_gang() { region.iter().flat_map(members).collect() } else { vec![task] };
        for task in tasks {
            let job = &self.jobs[&id];
            let running = self.running_task(job, task).map(|running| running.launch);
            let attempts = running.map_or(job[task.stage].task(task.index).attempts, |launch| launch.number);
            self.record_first(id, Record::Reset { task, attempts });
            running.inspect(|launch| self.stop_attempt(launch.attempt));
        }
        self.review(id, task.stage);
        region.iter().for_each(|&stage| self.review_downstream(id, stage));
    }
}

/// The parts of `set` that lie within `range`.
fn overlap<'a>(set: &'a RangeSet<u32>, range: &'a Range<u32>) -> impl Iterator<Item = Range<u32>> + 'a {
    set.overlapping(range).map(|part| part.start.max(range.start)..part.end.min(range.end))
}

impl Job {
    /// What merely comes after a stage can have read its `output` folder.
    fn uses(&self, later: StageId, earlier: StageId) -> bool {
        self.plan[earlier].output.is_some() || self.plan[later].from.iter().any(|edge| edge.writer == earlier)
    }

    /// Not if some have failed or were skipped: a retry will need their input.
    fn has_succeeded(&self, stage: StageId) -> bool {
        self[stage].succeeded == self.plan[stage].tasks
    }

    /// Whether all the stage's readers have succeeded.
    pub(crate) fn is_read(&self, stage: StageId) -> bool {
        let readers = &self.plan[stage].readers;
        self[stage]
            .links
            .next_reader
            .all(readers.len(), |position| self.has_succeeded(readers[position].stage))
    }

    /// Whether the stage has files that no single loss could make needed again.
    fn is_spent(&self, stage: StageId) -> bool {
        let (readers, next) = (&self.plan[stage].readers, &self[stage].links.next_grand_reader);
        self.has_succeeded(stage)
            && self.is_read(stage)
            && next.all(readers.len(), |position| self.is_read(readers[position].stage))
            && self.materializes(stage)
    }

    /// The executors that keep its materialized output.
    pub(crate) fn holders(&self) -> BTreeSet<ExecutorId> {
        let stages = self.plan.stage_ids().filter(|&stage| self.materializes(stage));
        stages.flat_map(|stage| self.kept_outputs(stage)).map(|(_, at)| at.executor).collect()
    }

    pub(crate) fn kept_outputs(&self, stage: StageId) -> impl Iterator<Item = (u32, Location)> {
        let progress = &self[stage];
        let kept = progress
            .tasks()
            .filter(|(index, task)| task.state == TaskState::Succeeded && !progress.gone.contains(index));
        kept.map(|(index, _)| (index, progress.location(index)))
    }

    fn is_delivered(&self, task: TaskId) -> bool {
        self.plan[task.stage].is_final() && task < self.delivered
    }
}
