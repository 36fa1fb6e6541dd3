//! Ready blocking tasks, as counts, ordered so that jobs share vcores evenly.
//!
//! A job that is nearly done gets more than its even share. That costs the others little, and spares it
//! the next drain.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use gangway_common::JobId;
use rustc_hash::FxHashMap;

use crate::{Settings, TaskRequest, WorkId};

/// Jobs with more short tasks left than this for each vcore of the cluster all get the same share.
const LARGE_JOB: u64 = 12;

/// A job's place among those that want the same thing. The least is served next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    /// Its running vcores, times its size.
    load: u64,
    /// Renewed each time that the job is served, so that equal jobs take turns.
    ticket: u64,
    pub job: JobId,
}

struct Job {
    place: Place,
    running_vcores: u64,
    /// The parts that have tasks waiting, by what they ask for.
    waiting: Vec<(TaskRequest, BTreeSet<u32>)>,
    parts: usize,
}

/// Like tasks of one job. It is kept while any of them waits or runs.
#[derive(Default)]
pub(crate) struct Tasks {
    pub request: TaskRequest,
    pub waiting: u32,
    pub running: u32,
    pub finished: u32,
    pub total_run: Duration,
    pub longest_run: Duration,
}

impl Tasks {
    pub fn mean_run(&self) -> Option<Duration> {
        self.total_run.checked_div(self.finished)
    }

    /// How much is left, in short tasks.
    fn size(&self, short_run: Duration) -> f64 {
        let length = self.mean_run().map_or(1.0, |mean| mean.div_duration_f64(short_run).max(1.0));
        (f64::from(self.waiting) + f64::from(self.running)) * length
    }
}

pub(crate) struct BlockingQueue {
    /// Under the baselines, the oldest job is served first.
    settings: Settings,
    tasks: FxHashMap<WorkId, Tasks>,
    jobs: FxHashMap<JobId, Job>,
    classes: BTreeMap<TaskRequest, BTreeSet<Place>>,
    tickets: u64,
}

impl BlockingQueue {
    pub fn new(settings: Settings) -> Self {
        let (tasks, jobs) = (FxHashMap::default(), FxHashMap::default());
        BlockingQueue { settings, tasks, jobs, classes: BTreeMap::new(), tickets: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.classes.is_empty()
    }

    pub fn get(&self, work: WorkId) -> Option<&Tasks> {
        self.tasks.get(&work)
    }

    pub fn running_vcores(&self, job: JobId) -> u64 {
        self.jobs.get(&job).map_or(0, |job| job.running_vcores)
    }

    /// How many jobs that ask for the same are served before this one.
    pub fn jobs_ahead(&self, work: WorkId) -> usize {
        let place = self.jobs[&work.job].place;
        self.classes.get(&self.tasks[&work].request).map_or(0, |places| places.range(..place).count())
    }

    /// The highest priority that is waiting, below `above` if given.
    pub fn next_priority(&self, above: Option<i32>) -> Option<i32> {
        let end = above.map(|priority| TaskRequest { priority, ..TaskRequest::default() });
        let mut below = self.classes.range((Unbounded, end.map_or(Unbounded, Excluded)));
        below.next_back().map(|(request, _)| request.priority)
    }

    /// Each distinct request of one priority, with the job that is next for it.
    pub fn heads(&self, priority: i32) -> impl Iterator<Item = (Place, TaskRequest)> {
        let classes = self.classes.range(TaskRequest { priority, ..TaskRequest::default() }..);
        classes
            .take_while(move |(request, _)| request.priority == priority)
            .filter_map(|(&request, places)| Some((*places.first()?, request)))
    }

    /// The work that is next among all that asks for `request`.
    pub fn head(&self, request: TaskRequest) -> Option<(Place, WorkId)> {
        let place = *self.classes.get(&request)?.first()?;
        let (_, parts) = self.jobs[&place.job].waiting.iter().find(|(wanted, _)| *wanted == request)?;
        Some((place, WorkId { job: place.job, part: *parts.first()? }))
    }

    pub fn set_waiting(&mut self, work: WorkId, request: TaskRequest, waiting: u32) {
        let was_waiting = std::mem::replace(&mut self.entry(work, request).waiting, waiting) > 0;
        if was_waiting != (waiting > 0)
            && let Some(job) = self.jobs.get_mut(&work.job)
        {
            let known = job.waiting.iter().position(|(wanted, _)| *wanted == request);
            let index = known.unwrap_or_else(|| {
                job.waiting.reserve_exact(1);
                job.waiting.push((request, BTreeSet::new()));
                job.waiting.len() - 1
            });
            let (parts, places) = (&mut job.waiting[index].1, self.classes.entry(request).or_default());
            if waiting > 0 {
                parts.insert(work.part);
                places.insert(job.place);
            } else if parts.remove(&work.part) && parts.is_empty() {
                job.waiting.swap_remove(index);
                places.remove(&job.place);
                if places.is_empty() {
                    self.classes.remove(&request);
                }
            }
        }
        self.forget_if_unused(work);
    }

    pub fn withdraw(&mut self, work: WorkId) {
        if let Some(tasks) = self.tasks.get(&work) {
            self.set_waiting(work, tasks.request, 0);
        }
    }

    /// Notes that a waiting task has been given a grant.
    pub fn served(&mut self, work: WorkId) {
        let tasks = &self.tasks[&work];
        self.set_waiting(work, tasks.request, tasks.waiting - 1);
    }

    pub fn task_started(&mut self, work: WorkId, request: TaskRequest) {
        self.entry(work, request).running += 1;
    }

    pub fn task_ended(&mut self, work: WorkId) {
        if let Some(tasks) = self.tasks.get_mut(&work) {
            tasks.running -= 1;
        }
        self.forget_if_unused(work);
    }

    pub fn observe_run(&mut self, work: WorkId, ran: Duration) {
        if let Some(tasks) = self.tasks.get_mut(&work) {
            tasks.finished = tasks.finished.saturating_add(1);
            tasks.total_run = tasks.total_run.saturating_add(ran);
            tasks.longest_run = tasks.longest_run.max(ran);
        }
    }

    pub fn add_running(&mut self, work: WorkId, vcores: i64, cluster_vcores: u64) {
        let Some(job) = self.jobs.get_mut(&work.job) else { return };
        job.running_vcores = job.running_vcores.saturating_add_signed(vcores);
        if !self.settings.is_fair() || vcores == 0 {
            return;
        }
        let before = job.place;
        let size = self.tasks[&work].size(self.settings.short_run()).min((LARGE_JOB * cluster_vcores) as f64);
        job.place.load = (job.running_vcores as f64 * size) as u64;
        if vcores > 0 {
            self.tickets += 1;
            job.place.ticket = self.tickets;
        }
        for (request, _) in &job.waiting {
            if let Some(places) = self.classes.get_mut(request) {
                places.remove(&before);
                places.insert(job.place);
            }
        }
    }

    fn entry(&mut self, work: WorkId, request: TaskRequest) -> &mut Tasks {
        self.tasks.entry(work).or_insert_with(|| {
            let job = self.jobs.entry(work.job).or_insert_with(|| {
                self.tickets += u64::from(self.settings.is_fair());
                let place = Place { load: 0, ticket: self.tickets, job: work.job };
                Job { place, running_vcores: 0, waiting: Vec::new(), parts: 0 }
            });
            job.parts += 1;
            Tasks { request, ..Tasks::default() }
        })
    }

    fn forget_if_unused(&mut self, work: WorkId) {
        if self.tasks.get(&work).is_some_and(|tasks| tasks.waiting == 0 && tasks.running == 0)
            && let Some(job) = self.jobs.get_mut(&work.job)
        {
            self.tasks.remove(&work);
            job.parts -= 1;
            if job.parts == 0 {
                self.jobs.remove(&work.job);
            }
        }
    }
}
