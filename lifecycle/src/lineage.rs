//! Materialized output: when it may go, and making it again when it has gone too soon.

use std::collections::BTreeSet;

use gangway_common::plan::Edge;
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
        let readers = |stage: StageId| job.plan[stage].readers.iter().map(|reader| reader.stage);
        // Not what failed or was skipped: a retry will need its input.
        let done = |stage: StageId| job[stage].succeeded == job.plan[stage].tasks;
        let unneeded = |&stage: &StageId| {
            done(stage)
                && readers(stage).all(|reader| done(reader) && readers(reader).all(done))
                && job.materializes(stage)
        };
        let candidates = writers(settled).flat_map(|writer| writers(writer).chain([writer]));
        for stage in candidates.filter(unneeded).collect::<BTreeSet<_>>() {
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
    pub(crate) fn input_lost(&mut self, reader: TaskAttempt, stage: StageId, holder: ExecutorId) {
        if self.jobs[&reader.job].plan[reader.task.stage].from.iter().any(|edge| edge.writer == stage) {
            // What was made after the reader started is not what it asked for.
            self.mark_gone(reader.job, stage, |at| at.executor == holder && at.attempt < reader.attempt);
        }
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
        let job = &self.jobs[&id];
        let mut lost = Vec::new();
        for &stage in region {
            for edge in &job.plan[stage].from {
                let gone = job[edge.writer].gone.iter().flat_map(Clone::clone);
                let needed = gone
                    .filter(|&index| job[stage].waiting.overlaps(&edge.peers(index, job.plan[stage].tasks)));
                lost.extend(needed.map(|index| TaskId { stage: edge.writer, index }));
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
        let written = &job.plan[changed.stage];
        // What merely comes after it can have read its `output` folder.
        let has_used = |later: &&StageId| {
            written.output.is_some() || written.readers.iter().any(|reader| reader.stage == **later)
        };
        let mut next: Vec<_> =
            job[changed.stage].downstream.iter().filter(has_used).map(|&later| (changed, later)).collect();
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
                    next.extend(job[later].downstream.iter().map(|&stage| (task, stage)));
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
                self.job_mut(id)[stage].asking = None;
                self.record_first(id, Record::AnswersOutdated(stage));
                self.review(id, stage);
            }
        }
    }

    /// A producer can finish a rerun while a reader from before a restart is not known yet. That reader
    /// was missed by [`Self::output_changed`], and has read what no longer counts.
    pub(crate) fn check_inputs_of_adopted(&mut self, reader: TaskAttempt) {
        let job = &self.jobs[&reader.job];
        let was_remade = |edge: &Edge| {
            let mut producers = edge.peers(reader.task.index, job.plan[edge.writer].tasks);
            producers.any(|index| job[edge.writer].task(index).attempt > reader.attempt)
        };
        if job.plan[reader.task.stage].from.iter().any(was_remade) {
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

impl Job {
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
