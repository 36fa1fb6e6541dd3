//! Ready blocking tasks, as counts, ordered so that jobs share the cluster evenly.
//!
//! A job that is nearly done gets more than its even share. That costs the others little, and spares it
//! the next drain.

use std::time::Duration;

use gangway_common::JobId;
use rustc_hash::FxHashMap;

use super::heads::Place;
use super::lines::Lines;
use super::tasks::Tasks;
use crate::request::{TaskRequest, WorkId};
use crate::strategy::Strategy;

/// Jobs with more short tasks left than this for each vcore of the cluster all get the same share.
const LARGE_JOB: u64 = 12;

#[derive(Default)]
pub(super) struct Job {
    /// In vcores, or their worth in other resources.
    running_weight: u64,
    /// How many of its parts have tasks that wait or run.
    parts: usize,
}

pub(crate) struct BlockingQueue {
    strategy: Strategy,
    tasks: FxHashMap<WorkId, Tasks>,
    lines: Lines<Job>,
    last_ticket: u64,
}

impl BlockingQueue {
    pub(super) fn new(strategy: Strategy) -> Self {
        BlockingQueue { strategy, tasks: FxHashMap::default(), lines: Lines::default(), last_ticket: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn get(&self, work: WorkId) -> Option<&Tasks> {
        self.tasks.get(&work)
    }

    /// What the job's tasks hold, in vcores or their worth in other resources.
    pub fn running_weight(&self, job: JobId) -> u64 {
        self.lines.job(job).map_or(0, |(_, job)| job.running_weight)
    }

    /// How many jobs that ask for the same are served before this one, which must be waiting.
    pub fn jobs_ahead(&self, work: WorkId) -> usize {
        self.lines.ahead_of(work.job, self.tasks[&work].request())
    }

    /// Each different request with all the tasks that wait for it, from the highest priority down.
    pub fn by_request(&self) -> impl Iterator<Item = (TaskRequest, impl Iterator<Item = &Tasks>)> {
        self.lines.by_priority().map(|(request, works)| (request, works.map(|work| &self.tasks[&work])))
    }

    /// All waiting work with how many of its tasks wait, in the order in which it would be served now.
    pub fn in_order(&self) -> impl Iterator<Item = (WorkId, u32)> {
        self.lines.in_order().map(|work| (work, self.tasks[&work].waiting()))
    }

    pub(super) fn lines(&self) -> &Lines<Job> {
        &self.lines
    }

    pub(super) fn place_of(&self, job: JobId) -> Option<Place> {
        self.lines.job(job).map(|(place, _)| place)
    }

    pub(super) fn set_waiting(&mut self, work: WorkId, request: TaskRequest, waiting: u32) {
        let tasks = self.entry(work, &request);
        let was_waiting = tasks.waiting() > 0;
        tasks.set_waiting(&request, waiting);
        if waiting == 0 {
            if was_waiting {
                self.lines.leave(work, self.tasks[&work].request());
            }
            self.forget_if_unused(work);
        } else if !was_waiting {
            self.lines.join(work, request);
        }
    }

    /// Takes up to `count` of the waiting tasks out of the queue.
    pub(super) fn take(&mut self, work: WorkId, count: u32) {
        let Some(tasks) = self.tasks.get_mut(&work) else { return };
        let request = *tasks.request();
        match tasks.waiting().saturating_sub(count) {
            0 => self.set_waiting(work, request, 0),
            left => tasks.set_waiting(&request, left),
        }
    }

    pub(super) fn task_started(&mut self, work: WorkId, request: &TaskRequest) {
        self.entry(work, request).one_started();
    }

    pub(super) fn task_ended(&mut self, work: WorkId) {
        if let Some(tasks) = self.tasks.get_mut(&work) {
            tasks.one_ended();
        }
        self.forget_if_unused(work);
    }

    pub(super) fn observe_run(&mut self, work: WorkId, ran: Duration) {
        if let Some(tasks) = self.tasks.get_mut(&work) {
            tasks.observe_run(ran);
        }
    }

    /// Changes what a job has running, and so its place.
    pub(super) fn add_weight(&mut self, work: WorkId, weight: i64, cluster_vcores: u64) {
        let Some((mut place, job)) = self.lines.job_mut(work.job) else { return };
        job.running_weight = job.running_weight.saturating_add_signed(weight);
        if !self.strategy.shares_evenly || weight == 0 {
            return;
        }
        let size = self.tasks[&work].size(self.strategy.short_run).min((LARGE_JOB * cluster_vcores) as f64);
        place.load = (job.running_weight as f64 * size) as u64;
        if weight > 0 {
            self.last_ticket += 1;
            place.ticket = self.last_ticket;
        }
        self.lines.move_to(place);
    }

    fn entry(&mut self, work: WorkId, request: &TaskRequest) -> &mut Tasks {
        self.tasks.entry(work).or_insert_with(|| {
            if let Some((_, job)) = self.lines.job_mut(work.job) {
                job.parts += 1;
            } else {
                // Without sharing all tickets are alike, which leaves the oldest job first.
                if self.strategy.shares_evenly {
                    self.last_ticket += 1;
                }
                let place = Place { load: 0, ticket: self.last_ticket, job: work.job };
                self.lines.add_job(place, Job { running_weight: 0, parts: 1 });
            }
            Tasks::new(*request)
        })
    }

    fn forget_if_unused(&mut self, work: WorkId) {
        if self.tasks.get(&work).is_some_and(Tasks::is_unused)
            && let Some((_, job)) = self.lines.job_mut(work.job)
        {
            self.tasks.remove(&work);
            job.parts -= 1;
            if job.parts == 0 {
                self.lines.remove_job(work.job);
            }
        }
    }
}
