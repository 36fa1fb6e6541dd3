//! Plays the executors' part for the real core: it takes orders, and reports ends when they are due.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;

use gangway_common::protocol::{GangLayout, Hello, Order, Outcome, Registration, Report};
use gangway_common::{Amounts, AttemptId, ExecutorId, TaskAttempt, Time};
use gangway_lifecycle::{Cluster, Settings};
use rustc_hash::FxHashMap;

use crate::workload::duration;
use crate::{Schedule, Span, Workload};

pub fn simulate(workload: &Workload, admission: gangway_admission::Settings) -> Schedule {
    let mut engine = Engine::new(workload, admission);
    for (index, &vcores) in workload.executors.iter().enumerate() {
        engine.register(index.to_string(), vcores, false);
    }
    engine.run(|engine| {
        engine.settle();
        None
    })
}

pub(crate) struct Engine<'a> {
    workload: &'a Workload,
    pub cluster: Cluster,
    /// Each one's index in the workload, and how many reports it has made.
    executors: FxHashMap<ExecutorId, (u32, u64)>,
    prepared: FxHashMap<(AttemptId, ExecutorId), Arc<GangLayout>>,
    /// By attempt and, in a gang, task index.
    running: FxHashMap<(AttemptId, u32), Running>,
    /// An entry is out of date if its task has been paused or stopped since.
    ends: BinaryHeap<Reverse<(Time, AttemptId, u32)>>,
    schedule: Schedule,
}

struct Running {
    id: TaskAttempt,
    executor: ExecutorId,
    whole: Duration,
    /// What was left at `since`, or is left while it is paused.
    left: Duration,
    since: Option<Time>,
    first: bool,
}

impl<'a> Engine<'a> {
    pub fn new(workload: &'a Workload, admission: gangway_admission::Settings) -> Self {
        let settings = Settings {
            admission,
            executor_timeout: Duration::MAX,
            kept_jobs: 0,
            prefetch: Duration::ZERO,
            ..Settings::default()
        };
        let (executors, prepared, running, ends, schedule) = Default::default();
        Engine {
            workload,
            cluster: Cluster::new(settings, 0, Time::ZERO),
            executors,
            prepared,
            running,
            ends,
            schedule,
        }
    }

    /// `step` must settle what has happened at each instant, and says when else it wants to be called.
    pub fn run(mut self, mut step: impl FnMut(&mut Self) -> Option<Time>) -> Schedule {
        let (mut arrivals, mut wanted) = (self.workload.jobs.iter().peekable(), None);
        while let Some(now) = [self.next_event(), arrivals.peek().map(|job| job.submitted()), wanted]
            .into_iter()
            .flatten()
            .min()
        {
            self.cluster.set_time(now);
            self.report_ends(now);
            while let Some(job) = arrivals.next_if(|job| job.submitted() <= now) {
                self.cluster
                    .submit(job.plan(), String::new())
                    .expect("only keys and fixed sizes refuse a job");
            }
            wanted = step(&mut self);
        }
        self.schedule
    }

    pub fn register(&mut self, name: String, vcores: u32, pooled: bool) -> Option<ExecutorId> {
        let registration =
            Registration { name, capacity: Amounts::vcores(vcores), pooled, ..Registration::default() };
        let id = self.cluster.hello(Hello { registration, ..Hello::default() }).ok()?.id;
        self.executors.insert(id, (self.executors.len() as u32, 0));
        Some(id)
    }

    fn next_event(&self) -> Option<Time> {
        self.ends.peek().map(|&Reverse((end, ..))| end).into_iter().chain(self.cluster.next_deadline()).min()
    }

    fn report_ends(&mut self, now: Time) {
        while let Some(&Reverse((end, attempt, task))) = self.ends.peek().filter(|end| end.0.0 <= now) {
            self.ends.pop();
            let is_due = |running: &Running| running.since.is_some_and(|since| since + running.left == end);
            if self.running.get(&(attempt, task)).is_some_and(is_due) {
                self.end((attempt, task), Outcome::Succeeded { digest: 0 });
            }
        }
    }

    /// Orders take no time, so the answers to them are given until there are no more.
    pub fn settle(&mut self) {
        let mut answered = true;
        while answered {
            self.cluster.revive_offers();
            let orders = self.cluster.take_effects().orders;
            answered =
                orders.iter().any(|(_, order)| matches!(order, Order::Prepare { .. } | Order::Stop { .. }));
            orders.into_iter().for_each(|(executor, order)| self.obey(executor, order));
        }
    }

    fn obey(&mut self, executor: ExecutorId, order: Order) {
        let blocking_task = |attempt| (attempt, u32::MAX);
        match order {
            Order::Dispatch(dispatch) => {
                self.start(blocking_task(dispatch.id.attempt), dispatch.id, executor, dispatch.number)
            }
            Order::Prepare { layout, .. } => {
                self.report(
                    executor,
                    Report::Accepted { attempt: layout.attempt, ports: Vec::new(), doomed: false },
                );
                self.prepared.insert((layout.attempt, executor), layout);
            }
            Order::Start { job, attempt, .. } => {
                let layout = self.prepared.remove(&(attempt, executor)).expect("a gang is prepared first");
                for (task, _) in layout.members().filter(|&(_, member)| member == executor) {
                    self.start(
                        (attempt, task.index),
                        TaskAttempt { job, attempt, task },
                        executor,
                        layout.number,
                    );
                }
            }
            Order::Pause { attempt } => self.pause(blocking_task(attempt)),
            Order::Resume { attempt } => self.resume(blocking_task(attempt)),
            Order::Stop { attempt } => self.end(blocking_task(attempt), Outcome::Stopped),
            _ => {}
        }
    }

    fn start(&mut self, key: (AttemptId, u32), id: TaskAttempt, executor: ExecutorId, number: u32) {
        let whole = duration(self.workload.jobs[id.job.0 as usize - 1].seconds[id.task.index as usize]);
        self.running
            .insert(key, Running { id, executor, whole, left: whole, since: None, first: number == 1 });
        self.resume(key);
    }

    fn resume(&mut self, key: (AttemptId, u32)) {
        let Some(running) = self.running.get_mut(&key) else { return };
        running.since = Some(self.cluster.now());
        self.ends.push(Reverse((self.cluster.now() + running.left, key.0, key.1)));
    }

    fn pause(&mut self, key: (AttemptId, u32)) {
        let Some(running) = self.running.get_mut(&key) else { return };
        let (Some(start), end) = (running.since.take(), self.cluster.now()) else { return };
        running.left -= end - start;
        let (job, task) = (running.id.job.0 as u32 - 1, running.id.task.index);
        let (executor, first) = (self.executors[&running.executor].0, std::mem::take(&mut running.first));
        self.schedule.spans.push(Span { job, executor, task, start, end, first });
    }

    fn end(&mut self, key: (AttemptId, u32), outcome: Outcome) {
        self.pause(key);
        if let Some(Running { id, executor, whole, left, .. }) = self.running.remove(&key) {
            self.report(executor, Report::Ended { id, outcome, ran: whole - left, usage: None });
        }
    }

    pub fn report(&mut self, executor: ExecutorId, report: Report) {
        let (_, reports) = self.executors.entry(executor).or_default();
        *reports += 1;
        self.cluster.report(executor, *reports, report);
    }
}
