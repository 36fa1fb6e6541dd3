//! Machines, clients and an operator, and the faults that befall them.

use std::time::Duration;

use gangway_common::placement::Traits;
use gangway_common::plan::Run;
use gangway_common::protocol::{Failure, Outcome, Report};
use gangway_common::{JobId, TaskAttempt, TaskId, Time};
use gangway_lifecycle::{Cluster, ExecutorState, Raise, Reason};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::executor::{Executor, handed_over};
use crate::jobs::{Made, random_plan};
use crate::ledger::Ledger;
use crate::machine::{Defect, Machine, Weather, step_scheduler};
use crate::provider::{Provider, pool};
use crate::scheduler::{Journal, Link, Scheduler, Setup};

const STEP: Duration = Duration::from_millis(100);
const FAULTY_STEPS: u32 = 200;
const HEALING_STEPS: u32 = 10_000;
/// Every job fits on the others, so what befalls this machine is never undone.
const SPARE: &str = "3";
/// Executors that are there at all have come back by then.
const GATHERING: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// Only the scheduler and connections fail, and so no task may run twice.
    Gentle,
    /// As gentle, with one broken machine. Every job must still succeed.
    Broken,
    Harsh,
    /// As harsh, with no machines but those of a pool.
    Pooled,
}

pub struct World {
    rng: ChaCha8Rng,
    kind: Kind,
    now: Time,
    journal: Journal,
    setup: Setup,
    scheduler: Option<Scheduler>,
    /// When it started, and the last job from before.
    restart: (Time, JobId),
    machines: Vec<Machine>,
    provider: Provider,
    links: Link,
    spare_is_cordoned: bool,
    ledger: Ledger,
}

impl World {
    pub fn new(seed: u64) -> World {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let kind = [Kind::Gentle, Kind::Harsh, Kind::Broken, Kind::Harsh, Kind::Pooled][seed as usize % 5];
        let names = if kind == Kind::Pooled { &[][..] } else { &["0", "1", "2", SPARE] };
        let mut machines: Vec<_> =
            names.iter().map(|name| Machine::new(name, Traits::default(), false)).collect();
        if kind == Kind::Broken || kind == Kind::Harsh && rng.random_ratio(1, 4) {
            let defects = [
                Defect::LacksThePrograms,
                Defect::CannotStartTasks,
                Defect::Fails,
                Defect::FailsItsHealthCheck,
            ];
            // Work goes first to the executor that has registered first.
            machines.rotate_right(rng.random_range(0..2));
            let spare = machines.iter_mut().find(|machine| machine.registration.name == SPARE).unwrap();
            spare.defect = defects.choose(&mut rng).copied();
        }
        World {
            rng,
            kind,
            now: Time::ZERO,
            journal: Journal::default(),
            setup: Setup { pool: (kind == Kind::Pooled).then(|| pool(0, 0)), ..Setup::default() },
            scheduler: None,
            restart: Default::default(),
            machines,
            provider: Provider::default(),
            links: 0,
            spare_is_cordoned: false,
            ledger: Ledger::default(),
        }
    }

    /// Returns how many jobs there were, and how many succeeded.
    pub fn run(mut self) -> (usize, usize) {
        for _ in 0..FAULTY_STEPS {
            self.break_something();
            self.step(true);
        }
        for _ in 0..HEALING_STEPS {
            if let Some(Scheduler { cluster, .. }) = &mut self.scheduler {
                if let Some(needed) = cluster
                    .fleet()
                    .listed_as("0")
                    .filter(|&id| !cluster.fleet().registration(id).traits.taints.is_empty())
                {
                    cluster.retaint(needed, |_| true, Vec::new());
                }
                let is_empty = |machine: &Machine| {
                    machine.cut_until == Time::NEVER
                        || machine.executor.tasks.is_empty() && machine.executor.plans.is_empty()
                };
                if cluster.jobs(JobId(0)).all(|job| job.is_finished()) && self.machines.iter().all(is_empty) {
                    return self.finish();
                }
            }
            self.step(false);
        }
        let cluster = &self.scheduler.as_ref().unwrap().cluster;
        let unfinished = cluster.jobs(JobId(0)).filter(|job| !job.is_finished());
        let executors: Vec<_> = cluster.fleet().ids().map(|id| cluster.executor_state(id)).collect();
        panic!(
            "{:?} is stuck: {executors:?} {:?}",
            self.kind,
            unfinished.map(|job| (job.id(), cluster.why(job))).collect::<Vec<_>>()
        );
    }

    fn finish(self) -> (usize, usize) {
        let cluster = &self.scheduler.as_ref().unwrap().cluster;
        let endings: Vec<_> = cluster.jobs(JobId(0)).filter_map(|job| job.ending()).collect();
        assert!(self.is_harsh() || endings.is_empty(), "a {:?} world made jobs fail: {endings:?}", self.kind);
        (self.ledger.acknowledged.len(), self.ledger.check_results(cluster))
    }

    fn is_harsh(&self) -> bool {
        matches!(self.kind, Kind::Harsh | Kind::Pooled)
    }

    fn chance(&mut self, one_in: u32) -> bool {
        self.rng.random_ratio(1, one_in)
    }

    fn break_something(&mut self) {
        if self.chance(40) {
            self.scheduler = None;
            self.machines.iter_mut().for_each(|machine| _ = machine.hang_up());
            return self.change_setup();
        }
        let victim = self.rng.random_range(0..4);
        if victim >= self.machines.len() || self.machines[victim].cut_until == Time::NEVER {
            return;
        }
        if self.chance(25) {
            self.break_link(victim);
        } else if self.is_harsh() && self.chance(45) {
            self.machines[victim].cut_until = self.now + STEP * self.rng.random_range(1..70);
        } else if self.is_harsh() && self.chance(45) {
            self.break_link(victim);
            let dies = self.kind == Kind::Pooled
                || self.machines[victim].registration.name == SPARE && self.chance(2);
            let machine = &mut self.machines[victim];
            machine.executor = Executor::default();
            machine.cut_until = if dies { Time::NEVER } else { machine.cut_until };
        }
    }

    fn change_setup(&mut self) {
        if self.chance(3) {
            self.setup.timeout = Duration::from_secs(*[2, 3, 20].choose(&mut self.rng).unwrap());
        }
        if self.chance(4) {
            let hour = Duration::from_secs(3600);
            self.setup.skew = if self.chance(2) { self.setup.skew - hour } else { self.setup.skew + hour };
        }
        if self.kind == Kind::Pooled && self.chance(2) {
            self.setup.pool = Some(pool(self.rng.random_range(0..3), self.rng.random_range(0..=3)));
        }
    }

    /// Half of the time the scheduler is not told.
    fn break_link(&mut self, machine: usize) {
        if let Some(link) = self.machines[machine].hang_up().filter(|_| self.rng.random()) {
            self.scheduler.iter_mut().for_each(|scheduler| scheduler.link_broke(link));
        }
    }

    fn step(&mut self, faulty: bool) {
        self.now = self.now + STEP;
        if self.scheduler.is_none() && self.chance(8) {
            let scheduler = self.scheduler.insert(Scheduler::start(&mut self.journal, &self.setup, self.now));
            self.ledger.check_restart(&scheduler.cluster);
            self.restart = (self.now, scheduler.cluster.last_job());
        }
        if let Some(mut scheduler) = self.scheduler.take() {
            scheduler.set_time(self.now);
            // Whatever a client is told has been committed first.
            if faulty && self.be_a_client(&mut scheduler.cluster) {
                scheduler.answer(&mut self.journal);
            }
            for machine in 0..self.machines.len() {
                // A gentle network is never so slow that an executor is given up.
                let one_in = if self.is_harsh() { 5 } else { 8 };
                let weather = Weather {
                    sends: !self.chance(one_in),
                    hears: !self.chance(one_in),
                    doubles: self.chance(20),
                };
                self.machines[machine].talk(&mut scheduler, &mut self.links, self.now, weather);
            }
            if self.chance(2) {
                scheduler.commit(&mut self.journal);
                if self.kind == Kind::Pooled && self.chance(2) {
                    scheduler.answer(&mut self.journal);
                    self.provider.act(&mut scheduler.cluster, &mut self.machines);
                }
            }
            step_scheduler(&mut scheduler, &mut self.machines);
            self.check_scheduler(&scheduler.cluster);
            self.scheduler = Some(scheduler);
        }
        self.ledger.check_running(&self.machines, self.now);
        (0..self.machines.len()).for_each(|machine| self.work(machine));
    }

    /// Returns whether it has done anything.
    fn be_a_client(&mut self, cluster: &mut Cluster) -> bool {
        let (id, is_harsh) = (JobId(self.rng.random_range(1..12)), self.is_harsh());
        if self.chance(20) {
            let defect = self.machines.iter().find_map(|machine| machine.defect).filter(|_| !is_harsh);
            // Until the others have registered, a broken executor is all that there is.
            if defect.is_some() && cluster.fleet().ids().count() < self.machines.len() {
                return false;
            }
            let plan = random_plan(
                &mut self.rng,
                !is_harsh,
                defect.map(|defect| u32::from(defect == Defect::Fails)),
            );
            let job = cluster.submit(plan, String::new()).unwrap();
            self.ledger.note_submission(cluster, job);
        } else if is_harsh && self.chance(60) {
            cluster.cancel(id);
        } else if is_harsh && self.chance(30) {
            let (name, taint) =
                (*["0", SPARE].choose(&mut self.rng).unwrap(), "k:NoExecute".parse().unwrap());
            let Some(executor) = cluster.fleet().listed_as(name) else { return false };
            cluster.retaint(executor, |_| true, Vec::from_iter(self.chance(2).then_some(taint)));
        } else if is_harsh && self.chance(25) {
            let pooled = self.machines.choose(&mut self.rng).filter(|machine| machine.registration.pooled);
            let name = pooled.map_or(SPARE, |machine| &machine.registration.name).to_owned();
            let (Some(executor), cordoned) = (cluster.fleet().listed_as(&name), !self.chance(3)) else {
                return false;
            };
            cluster.set_cordoned(executor, cordoned);
            self.spare_is_cordoned = name == SPARE && cordoned;
        } else if self.chance(10) && cluster.retry(id, Raise::default()).is_ok() {
            self.ledger.note_retry(id);
        } else if self.chance(3) {
            self.ledger.deliver(cluster, id);
        } else {
            return false;
        }
        true
    }

    fn check_scheduler(&self, cluster: &Cluster) {
        let spare = cluster.fleet().listed_as(SPARE).map(|id| cluster.executor_state(id));
        assert!(!self.spare_is_cordoned || spare != Some(ExecutorState::Ready), "a cordon was forgotten");
        let (restarted, last_old_job) = self.restart;
        if self.now > restarted + GATHERING
            && self.machines.iter().any(|machine| machine.cut_until == Time::NEVER)
        {
            let is_held =
                |job| cluster.why(job).iter().any(|waiting| matches!(waiting.reason, Reason::Recovering(..)));
            // One that comes back late is waited on for a moment, in case others come with it.
            let is_settled =
                self.machines.iter().all(|machine| !(restarted..Time::NEVER).contains(&machine.cut_until));
            assert!(
                !is_settled || !cluster.jobs(last_old_job).any(is_held),
                "a new job waits for a dead executor"
            );
        }
    }

    fn copy(&mut self, machine: usize) {
        for handover in std::mem::take(&mut self.machines[machine].executor.copying) {
            let giver = self.machines.iter().find(|giver| giver.executor.id == Some(handover.from));
            let copies: Option<Vec<_>> =
                handed_over(&handover).map(|file| Some((file, *giver?.executor.files.get(&file)?))).collect();
            let executor = &mut self.machines[machine].executor;
            let result = copies.map(|copies| executor.files.extend(copies)).ok_or_else(String::new);
            executor.report(Report::Copied(handover, result));
        }
    }

    fn work(&mut self, machine: usize) {
        if self.chance(3) {
            self.copy(machine);
        }
        let (is_gentle, defect) = (self.kind == Kind::Gentle, self.machines[machine].defect);
        for id in self.machines[machine].executor.tasks.keys().copied().collect::<Vec<_>>() {
            let executor = &mut self.machines[machine].executor;
            let active = executor.is_active(id, self.now);
            let task = executor.tasks.get_mut(&id).unwrap();
            if active && !std::mem::replace(&mut task.has_run, true) {
                // A gang can run again for the sake of another member's retries.
                let counts = (is_gentle || task.layout.is_none()) && defect != Some(Defect::CannotStartTasks);
                self.ledger.check_start(&executor.plans[&id.job], id, counts, !is_gentle);
            }
            let stopping = task.stopping;
            let may_return = !task.has_run && !task.behind.is_empty();
            let outcome = match (defect, self.chance(4)) {
                (Some(defect), _) if active => Some(fail(&mut self.machines[machine].executor, defect)),
                (_, true) if stopping => Some(Outcome::Stopped),
                (_, true) if may_return => Some(Outcome::Returned),
                (_, true) if active => self.compute(machine, id),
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
                    inputs.push((writer, self.ledger.made.get(&TaskAttempt { task: writer, ..id })?.value));
                    continue;
                };
                let holder = self.machines.iter().find(|holder| {
                    holder.executor.id == Some(source.executor) && holder.is_reachable(self.now)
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
        self.ledger.made.insert(id, made);
        Some(Outcome::Succeeded { digest })
    }
}

fn fail(executor: &mut Executor, defect: Defect) -> Outcome {
    executor.check_health(defect != Defect::FailsItsHealthCheck);
    match defect {
        Defect::LacksThePrograms => Outcome::Failed(Failure::Exit(127)),
        Defect::CannotStartTasks => Outcome::Unstarted("it has no files left".into()),
        Defect::Fails | Defect::FailsItsHealthCheck => Outcome::Failed(Failure::Exit(1)),
    }
}
