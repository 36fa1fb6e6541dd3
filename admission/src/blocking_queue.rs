//! Ready blocking tasks, as counts, ordered so that jobs share the cluster evenly.
//!
//! A job that is nearly done gets more than its even share. That costs the others little, and spares it
//! the next drain.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gangway_common::JobId;
use rustc_hash::FxHashMap;
use slab::Slab;

use crate::{RulesId, Settings, TaskRequest, WorkId};

/// Jobs with more short tasks left than this for each vcore of the cluster all get the same share.
const LARGE_JOB: u64 = 12;

/// A job's place among those that want the same thing. The least is served next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    /// What it has running, in vcores or their worth in other resources, times its size.
    load: u64,
    /// Renewed each time that the job is served, so that equal jobs take turns.
    ticket: u64,
    pub job: JobId,
}

/// The job that is next among those that want one thing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Head {
    pub priority: i32,
    pub place: Place,
    pub class: usize,
}

/// The jobs that want the same thing.
struct Class {
    request: TaskRequest,
    places: BTreeSet<Place>,
}

struct Job {
    place: Place,
    running_vcores: u64,
    /// The parts that have tasks waiting, by class.
    waiting: Vec<(usize, BTreeSet<u32>)>,
    parts: usize,
}

/// Like tasks of one job. It is kept while any of them waits or runs.
#[derive(Default)]
pub(crate) struct Tasks {
    pub request: TaskRequest,
    pub waiting: u32,
    /// While any is waiting.
    class: usize,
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

impl Class {
    /// Takes one place out and puts another in, and keeps `heads` in step.
    fn edit(
        &mut self,
        class: usize,
        heads: &mut BTreeMap<Head, RulesId>,
        old: Option<Place>,
        new: Option<Place>,
    ) {
        let head = |places: &BTreeSet<Place>| {
            places.first().map(|&place| Head { priority: self.request.priority, place, class })
        };
        let before = head(&self.places);
        old.map(|old| self.places.remove(&old));
        self.places.extend(new);
        let after = head(&self.places);
        if after != before {
            before.map(|before| heads.remove(&before));
            heads.extend(after.map(|after| (after, self.request.rules)));
        }
    }
}

pub(crate) struct BlockingQueue {
    /// Under the baselines, the oldest job is served first.
    settings: Settings,
    tasks: FxHashMap<WorkId, Tasks>,
    jobs: FxHashMap<JobId, Job>,
    classes: Slab<Class>,
    by_request: FxHashMap<TaskRequest, usize>,
    heads: BTreeMap<Head, RulesId>,
    tickets: u64,
}

impl BlockingQueue {
    pub fn new(settings: Settings) -> Self {
        let (tasks, jobs, classes, by_request, heads) = Default::default();
        BlockingQueue { settings, tasks, jobs, classes, by_request, heads, tickets: 0 }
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
        self.classes[self.tasks[&work].class].places.range(..place).count()
    }

    /// The highest priority that is waiting, below `above` if given.
    pub fn next_priority(&self, above: Option<i32>) -> Option<i32> {
        let last = match above {
            Some(priority) => self.heads.range(..Head { priority, ..Head::default() }).next_back(),
            None => self.heads.last_key_value(),
        };
        last.map(|(head, _)| head.priority)
    }

    /// The heads of one priority, in the order in which they are served, from `first` on.
    pub fn heads(&self, first: Head) -> impl Iterator<Item = (Head, RulesId)> {
        self.heads
            .range(first..)
            .map(|(&head, &rules)| (head, rules))
            .take_while(move |(head, _)| head.priority == first.priority)
    }

    pub fn work_of(&self, head: Head) -> Option<(WorkId, TaskRequest)> {
        let (_, parts) = self.jobs[&head.place.job].waiting.iter().find(|(class, _)| *class == head.class)?;
        Some((WorkId { job: head.place.job, part: *parts.first()? }, self.classes[head.class].request))
    }

    /// What each class asks for, with all its tasks that wait, from the highest priority down.
    pub fn classes(&self) -> impl Iterator<Item = (TaskRequest, impl Iterator<Item = &Tasks>)> {
        self.heads.keys().rev().map(move |&Head { class, .. }| {
            let of_job = move |&Place { job, .. }: &Place| {
                let parts = self.jobs[&job]
                    .waiting
                    .iter()
                    .filter(move |(known, _)| *known == class)
                    .flat_map(|(_, parts)| parts);
                parts.map(move |&part| &self.tasks[&WorkId { job, part }])
            };
            (self.classes[class].request, self.classes[class].places.iter().flat_map(of_job))
        })
    }

    pub fn in_order(&self) -> impl Iterator<Item = WorkId> {
        let places = self.classes.iter().map(|(class, Class { request, places })| {
            places.iter().map(move |place| (std::cmp::Reverse(request.priority), place, class))
        });
        itertools::kmerge(places).flat_map(|(_, &Place { job, .. }, class)| {
            let parts = self.jobs[&job]
                .waiting
                .iter()
                .filter(move |(known, _)| *known == class)
                .flat_map(|(_, parts)| parts);
            parts.map(move |&part| WorkId { job, part })
        })
    }

    pub fn place_of(&self, job: JobId) -> Option<Place> {
        self.jobs.get(&job).map(|job| job.place)
    }

    pub fn set_waiting(&mut self, work: WorkId, request: TaskRequest, waiting: u32) {
        let tasks = self.entry(work, request);
        match (std::mem::replace(&mut tasks.waiting, waiting), waiting, tasks.class) {
            (0, 1.., _) => self.join_class(work, request),
            (1.., 0, class) => self.leave_class(work, class),
            _ => {}
        }
        self.forget_if_unused(work);
    }

    fn join_class(&mut self, work: WorkId, request: TaskRequest) {
        let new_class = || self.classes.insert(Class { request, places: BTreeSet::new() });
        let class = *self.by_request.entry(request).or_insert_with(new_class);
        let tasks = self.entry(work, request);
        (tasks.request, tasks.class) = (request, class);
        let Some(job) = self.jobs.get_mut(&work.job) else { return };
        if let Some((_, parts)) = job.waiting.iter_mut().find(|(known, _)| *known == class) {
            parts.insert(work.part);
            return;
        }
        job.waiting.reserve_exact(1);
        job.waiting.push((class, BTreeSet::from([work.part])));
        self.classes[class].edit(class, &mut self.heads, None, Some(job.place));
    }

    fn leave_class(&mut self, work: WorkId, class: usize) {
        let Some(job) = self.jobs.get_mut(&work.job) else { return };
        let emptied = |(known, parts): &mut (usize, BTreeSet<u32>)| {
            *known == class && parts.remove(&work.part) && parts.is_empty()
        };
        if job.waiting.extract_if(.., emptied).next().is_some() {
            self.classes[class].edit(class, &mut self.heads, Some(job.place), None);
        }
        if self.classes[class].places.is_empty() {
            self.by_request.remove(&self.classes.remove(class).request);
        }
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
        for &(class, _) in &job.waiting {
            self.classes[class].edit(class, &mut self.heads, Some(before), Some(job.place));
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
