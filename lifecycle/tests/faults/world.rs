//! Machines, the network between them, the faults, and what must hold in spite of them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use gangway_common::plan::Run;
use gangway_common::protocol::{Failure, Outcome, Report};
use gangway_common::{JobId, TaskAttempt, TaskId, Time};
use gangway_lifecycle::{JobState, Raise, TaskState};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::executor::{Executor, VCORES, handed_over};
use crate::jobs::{Made, random_plan};
use crate::scheduler::{Down, Journal, Link, Scheduler, Up};

const STEP: Duration = Duration::from_millis(100);
const MACHINES: usize = 3;
const FAULTY_STEPS: u32 = 200;
const HEALING_STEPS: u32 = 5000;

#[derive(Default)]
struct Machine {
    executor: Executor,
    link: Option<Connection>,
    /// Nothing gets to or from it until then.
    cut_until: Time,
}

struct Connection {
    id: Link,
    up: VecDeque<Up>,
    down: VecDeque<Down>,
}

pub struct World {
    rng: ChaCha8Rng,
    /// In a gentle world only the scheduler and connections fail, and so no task may run twice.
    gentle: bool,
    now: Time,
    journal: Journal,
    scheduler: Option<Scheduler>,
    machines: Vec<Machine>,
    links: Link,
    acknowledged: BTreeSet<JobId>,
    retried: BTreeSet<JobId>,
    made: BTreeMap<TaskAttempt, Made>,
    runs: BTreeMap<(JobId, TaskId), u32>,
    delivered: BTreeMap<(JobId, TaskId), u64>,
}

impl World {
    pub fn new(seed: u64) -> World {
        World {
            rng: ChaCha8Rng::seed_from_u64(seed),
            gentle: seed.is_multiple_of(4),
            now: Time::ZERO,
            journal: Journal::default(),
            scheduler: None,
            machines: (0..MACHINES).map(|_| Machine::default()).collect(),
            links: 0,
            acknowledged: BTreeSet::new(),
            retried: BTreeSet::new(),
            made: BTreeMap::new(),
            runs: BTreeMap::new(),
            delivered: BTreeMap::new(),
        }
    }

    /// Returns how many jobs there were, and how many succeeded.
    pub fn run(mut self) -> (usize, usize) {
        for _ in 0..FAULTY_STEPS {
            self.break_something();
            self.step(true);
        }
        let is_idle = |world: &World| {
            let finished =
                |scheduler: &Scheduler| scheduler.cluster.jobs(JobId(0)).all(|job| job.finished_at.is_some());
            let empty =
                |machine: &Machine| machine.executor.tasks.is_empty() && machine.executor.plans.is_empty();
            world.scheduler.as_ref().is_some_and(finished) && world.machines.iter().all(empty)
        };
        for _ in 0..HEALING_STEPS {
            if let Some(Scheduler { cluster, .. }) = &mut self.scheduler {
                for executor in cluster.executors().collect::<Vec<_>>() {
                    cluster.retaint(executor, |_| true, Vec::new());
                    cluster.set_draining(executor, false);
                }
            }
            if is_idle(&self) {
                return self.check_results();
            }
            self.step(false);
        }
        let cluster = &self.scheduler.as_ref().unwrap().cluster;
        panic!(
            "stuck: {:?}",
            cluster.jobs(JobId(0)).map(|job| (job.id, job.state(), cluster.why(job))).collect::<Vec<_>>()
        );
    }

    fn chance(&mut self, one_in: u32) -> bool {
        self.rng.random_ratio(1, one_in)
    }

    fn break_something(&mut self) {
        let victim = self.rng.random_range(0..MACHINES);
        if self.chance(40) {
            self.scheduler = None;
            self.machines.iter_mut().for_each(|machine| machine.link = None);
        } else if self.chance(25) {
            self.break_link(victim);
        } else if !self.gentle && self.chance(45) {
            self.machines[victim].cut_until = self.now + STEP * self.rng.random_range(1..70);
        } else if !self.gentle && self.chance(45) {
            self.break_link(victim);
            self.machines[victim].executor = Executor::default();
        }
    }

    /// Half of the time the scheduler is not told.
    fn break_link(&mut self, machine: usize) {
        if let Some(link) = self.machines[machine].link.take().filter(|_| self.rng.random()) {
            self.scheduler.iter_mut().for_each(|scheduler| scheduler.link_broke(link.id));
        }
    }

    fn step(&mut self, faulty: bool) {
        self.now = self.now + STEP;
        if self.scheduler.is_none() && self.chance(8) {
            let scheduler = self.scheduler.insert(Scheduler::start(&mut self.journal, self.now));
            assert!(
                self.acknowledged.iter().all(|&job| scheduler.cluster.job(job).is_some()),
                "a job was lost"
            );
        }
        if let Some(mut scheduler) = self.scheduler.take() {
            scheduler.cluster.set_time(self.now);
            if faulty {
                self.be_a_client(&mut scheduler);
            }
            (0..MACHINES).for_each(|machine| self.talk(machine, &mut scheduler));
            if self.chance(2) {
                scheduler.commit(&mut self.journal);
            }
            for (link, message) in scheduler.step() {
                let mut links = self.machines.iter_mut().filter_map(|machine| machine.link.as_mut());
                links
                    .find(|live| live.id == link)
                    .into_iter()
                    .zip([message])
                    .for_each(|(live, message)| live.down.push_back(message));
            }
            self.scheduler = Some(scheduler);
        }
        self.check_running();
        (0..MACHINES).for_each(|machine| self.work(machine));
    }

    /// Whatever a client is told has been committed first.
    fn be_a_client(&mut self, scheduler: &mut Scheduler) {
        let (cluster, id) = (&mut scheduler.cluster, JobId(self.rng.random_range(1..12)));
        if self.chance(20) {
            self.acknowledged
                .insert(cluster.submit(random_plan(&mut self.rng, self.gentle), String::new()).unwrap());
        } else if !self.gentle && self.chance(60) {
            cluster.cancel(id);
        } else if !self.gentle && self.chance(30) {
            let (executor, taint) = (cluster.executor_named("0"), "k:NoExecute".parse().unwrap());
            executor.inspect(|&executor| {
                cluster.retaint(executor, |_| true, Vec::from_iter(self.chance(2).then_some(taint)))
            });
        } else if !self.gentle && self.chance(25) {
            cluster.executor_named("1").inspect(|&executor| cluster.set_draining(executor, self.chance(2)));
        } else if self.chance(10) && cluster.retry(id, Raise::default()).is_ok() {
            self.retried.insert(id);
            self.delivered.retain(|&(job, _), _| job != id);
        } else if let Some(job) = cluster.job(id).filter(|_| self.rng.random_ratio(1, 3)) {
            let finals = job.plan.stage_ids().filter(|&stage| job.plan[stage].is_final());
            let tasks =
                finals.flat_map(|stage| (0..job.plan[stage].tasks).map(move |index| TaskId { stage, index }));
            let ready =
                tasks.take_while(|task| job[task.stage].task(task.index).state == TaskState::Succeeded);
            let attempts: Vec<_> = ready
                .map(|task| TaskAttempt { job: id, attempt: job[task.stage].task(task.index).attempt, task })
                .collect();
            for attempt in attempts {
                self.delivered.entry((id, attempt.task)).or_insert(self.made[&attempt].value);
                cluster.mark_delivered(id, TaskId { index: attempt.task.index + 1, ..attempt.task });
            }
        } else {
            return;
        }
        scheduler.commit(&mut self.journal);
    }

    fn talk(&mut self, index: usize, scheduler: &mut Scheduler) {
        let (sends, hears, doubles) = (!self.chance(5), !self.chance(5), self.chance(20));
        let Machine { executor, link: slot, cut_until } = &mut self.machines[index];
        if self.now < *cut_until {
            return;
        }
        let link = slot.get_or_insert_with(|| {
            self.links += 1;
            Connection { id: self.links, up: [executor.hello(index, self.now)].into(), down: VecDeque::new() }
        });
        let said = executor.speak(self.now);
        link.up.extend(said.iter().chain(said.iter().filter(|_| doubles)).cloned());
        while let Some(message) = link.up.pop_front_if(|_| sends) {
            scheduler.receive(link.id, message);
        }
        while let Some(message) = link.down.pop_front_if(|_| hears) {
            let closes = matches!(message, Down::Closed | Down::GivenUp);
            executor.hear(message);
            if closes {
                return *slot = None;
            }
        }
    }

    fn adopt(&mut self, machine: usize) {
        for handover in std::mem::take(&mut self.machines[machine].executor.adopting) {
            let giver = self.machines.iter().find(|giver| giver.executor.id == Some(handover.from));
            let copies: Option<Vec<_>> =
                handed_over(&handover).map(|file| Some((file, *giver?.executor.files.get(&file)?))).collect();
            let executor = &mut self.machines[machine].executor;
            let result = copies.map(|copies| executor.files.extend(copies)).ok_or_else(String::new);
            executor.report(Report::Adopted(handover, result));
        }
    }

    fn work(&mut self, machine: usize) {
        if self.chance(3) {
            self.adopt(machine);
        }
        for id in self.machines[machine].executor.tasks.keys().copied().collect::<Vec<_>>() {
            let executor = &mut self.machines[machine].executor;
            let active = executor.is_active(id, self.now);
            let task = executor.tasks.get_mut(&id).unwrap();
            if active && !std::mem::replace(&mut task.has_run, true) {
                let stage = &executor.plans[&id.job][id.task.stage];
                let was_made = |&stage: &_| {
                    self.made
                        .keys()
                        .any(|made| (made.job, made.task) == (id.job, TaskId { stage, ..id.task }))
                };
                assert!(stage.after_each.iter().all(was_made), "{id:?} did not wait for its own task");
                let runs = self.runs.entry((id.job, id.task)).or_default();
                // A gang can run again for the sake of another member's retries.
                *runs += u32::from(self.gentle || task.layout.is_none());
                let rerun = !self.gentle && executor.plans[&id.job][id.task.stage].rerun;
                assert!(*runs <= 1 || rerun || self.retried.contains(&id.job), "{id:?} ran twice");
            }
            let stopping = task.stopping;
            let may_return = !task.has_run && !task.behind.is_empty();
            let outcome = match self.chance(4) {
                true if stopping => Some(Outcome::Stopped),
                true if may_return => Some(Outcome::Returned),
                true if active => self.compute(machine, id),
                _ => None,
            };
            outcome.into_iter().for_each(|outcome| self.machines[machine].executor.end(id, outcome));
        }
    }

    /// `None` while it waits for the writers in its gang.
    fn compute(&mut self, machine: usize, id: TaskAttempt) -> Option<Outcome> {
        let executor = &self.machines[machine].executor;
        let (plan, task, mut inputs) = (executor.plans[&id.job].clone(), &executor.tasks[&id], Vec::new());
        for edge in &plan[id.task.stage].from {
            for writer in edge
                .peers(id.task.index, plan[edge.writer].tasks)
                .map(|index| TaskId { stage: edge.writer, index })
            {
                let Some(source) = task.sources.get(&(writer.stage, writer.index)) else {
                    inputs.push((writer, self.made.get(&TaskAttempt { task: writer, ..id })?.value));
                    continue;
                };
                let holder = self.machines.iter().find(|holder| {
                    holder.executor.id == Some(source.executor) && self.now >= holder.cut_until
                });
                let file = TaskAttempt { job: id.job, attempt: source.attempt, task: writer };
                match holder.and_then(|holder| holder.executor.files.get(&file)) {
                    Some(&value) => inputs.push((writer, value)),
                    None => {
                        return Some(Outcome::InputLost {
                            stage: writer.stage,
                            holder: source.executor,
                            cause: String::new(),
                        });
                    }
                }
            }
        }
        let is = |kind: &str| plan[id.task.stage].run == Run::Script(kind.into());
        if is("flaky") && self.chance(4) {
            return Some(Outcome::Failed(Failure::Exit(1)));
        }
        let made = Made::new(id.task, inputs, is("varying").then_some(id.attempt));
        let digest = made.value;
        self.machines[machine].executor.files.insert(id, digest);
        self.made.insert(id, made);
        Some(Outcome::Succeeded { digest })
    }

    fn check_running(&self) {
        let mut running = BTreeSet::new();
        for Machine { executor, .. } in &self.machines {
            let mut slots = BTreeSet::new();
            for (&id, task) in executor.tasks.iter().filter(|&(&id, _)| executor.is_active(id, self.now)) {
                // A task with `rerun: false` is never stopped, so only a user's retry can double it.
                let retried_once_only = self.retried.contains(&id.job) && self.now >= executor.lease;
                assert!(
                    retried_once_only || running.insert((id.job, id.task)),
                    "two attempts of {id:?} run at once"
                );
                slots
                    .extend((task.layout.is_none() || !task.stopping).then_some((id.attempt, id.task.index)));
            }
            assert!(slots.len() <= VCORES as usize, "an executor is overcommitted: {slots:?}");
        }
    }

    /// In a job that succeeded, every task has read exactly what the counted attempts of its writers wrote.
    fn check_results(&self) -> (usize, usize) {
        let cluster = &self.scheduler.as_ref().unwrap().cluster;
        let succeeded: Vec<_> =
            cluster.jobs(JobId(0)).filter(|job| job.state() == JobState::Succeeded).collect();
        for job in &succeeded {
            let made = |task: TaskId| {
                &self.made
                    [&TaskAttempt { job: job.id, attempt: job[task.stage].task(task.index).attempt, task }]
            };
            for task in job.started_tasks(TaskId::FIRST) {
                assert!(
                    made(task).inputs.iter().all(|&(writer, value)| made(writer).value == value),
                    "job {}: {task:?} read stale input",
                    job.id
                );
                assert!(
                    self.delivered.get(&(job.id, task)).is_none_or(|&value| value == made(task).value),
                    "delivered output changed"
                );
            }
        }
        assert!(!self.gentle || succeeded.len() == self.acknowledged.len(), "a restart made a job fail");
        (self.acknowledged.len(), succeeded.len())
    }
}
