//! A cluster on a virtual clock, with executors and a provider that the test plays.

use std::collections::BTreeMap;
use std::time::Duration;

use gangway_common::job_file::JobFile;
use gangway_common::protocol::{Hello, Order, Outcome, Registration, Report};
use gangway_common::questions::Answer;
use gangway_common::{Amounts, ExecutorId, JobId, TaskAttempt, Time};
use gangway_lifecycle::{Cluster, JobState, LaunchNews, LaunchState, PoolSettings, Reason, Settings};

const STEP: Duration = Duration::from_millis(100);

pub fn pool(max_executors: u32, vcores: u32) -> PoolSettings {
    let (capacity, idle_timeout) = (Amounts::vcores(vcores), Some(Duration::from_secs(2)));
    PoolSettings { name: "p".into(), max_executors, capacity, idle_timeout, ..PoolSettings::default() }
}

/// Each stage's `run` is how many seconds its tasks take.
pub struct World {
    pub cluster: Cluster,
    /// How long the nth launch takes to register.
    pub boot: fn(u64) -> Duration,
    /// When each was requested.
    pub launches: Vec<(String, Time)>,
    reports: BTreeMap<ExecutorId, u64>,
    pub running: Vec<(Time, ExecutorId, TaskAttempt)>,
    pub runs: u32,
    pub can_copy: bool,
    pub answers: bool,
}

impl World {
    pub fn new(pools: impl IntoIterator<Item = PoolSettings>) -> World {
        let mut cluster = Cluster::new(
            Settings { executor_timeout: Duration::MAX, prefetch: Duration::ZERO, ..Settings::default() },
            1,
            Time::ZERO,
        );
        pools.into_iter().for_each(|pool| cluster.add_pool(pool));
        let (launches, reports, running) = Default::default();
        World {
            cluster,
            boot: |_| Duration::ZERO,
            launches,
            reports,
            running,
            runs: 0,
            can_copy: true,
            answers: true,
        }
    }

    pub fn submit(&mut self, stages: &str) -> JobId {
        self.submit_file(&format!("stages: [{stages}]"))
    }

    pub fn submit_file(&mut self, text: &str) -> JobId {
        let plan = JobFile { text, ..JobFile::default() }.compile().unwrap();
        self.cluster.submit(plan, String::new()).unwrap()
    }

    pub fn advance(&mut self, seconds: f64) {
        for _ in 0..(seconds * 10.0).round() as u32 {
            let now = self.cluster.now() + STEP;
            self.cluster.set_time(now);
            for (_, executor, id) in self.running.extract_if(.., |(end, ..)| *end <= now).collect::<Vec<_>>()
            {
                self.report(
                    executor,
                    Report::Ended { id, outcome: Outcome::Succeeded { digest: 1 }, ran: STEP, usage: None },
                );
            }
            self.cluster.revive_offers();
            self.cluster.assert_invariants();
            self.cluster
                .take_effects()
                .orders
                .into_iter()
                .for_each(|(executor, order)| self.obey(executor, order));
            self.provide();
        }
    }

    pub fn report(&mut self, executor: ExecutorId, report: Report) {
        let number = self.reports.entry(executor).or_default();
        *number += 1;
        self.cluster.report(executor, *number, report);
    }

    fn start(&mut self, executor: ExecutorId, id: TaskAttempt) {
        let gangway_common::plan::Run::Script(seconds) =
            &self.cluster.job(id.job).unwrap().plan()[id.task.stage].run
        else {
            panic!()
        };
        self.running.push((self.cluster.now() + Duration::from_secs(seconds.parse().unwrap()), executor, id));
        self.runs += 1;
    }

    fn obey(&mut self, executor: ExecutorId, order: Order) {
        match order {
            Order::Dispatch(dispatch) => self.start(executor, dispatch.id),
            Order::Prepare { layout, .. } => {
                self.report(
                    executor,
                    Report::Accepted { attempt: layout.attempt, ports: Vec::new(), doomed: false },
                );
                for (task, _) in layout.members().filter(|&(_, member)| member == executor) {
                    self.start(executor, TaskAttempt { job: layout.job, attempt: layout.attempt, task });
                }
            }
            Order::Stop { attempt } => self
                .running
                .iter_mut()
                .filter(|(.., id)| id.attempt == attempt)
                .for_each(|(end, ..)| *end = Time::ZERO),
            Order::Ask { job, stage, .. } if self.answers => self.report(
                executor,
                Report::Answered { job, stage, answer: Ok(Answer::Input(Default::default())) },
            ),
            Order::Copy(handover) => self.report(
                executor,
                Report::Copied(handover, self.can_copy.then_some(()).ok_or_else(String::new)),
            ),
            _ => {}
        }
    }

    fn provide(&mut self) {
        let now = self.cluster.now();
        let (mut stopped, mut arrived) = (Vec::new(), Vec::new());
        for pool in self.cluster.pools() {
            assert!(pool.launches().len() <= pool.settings().max_executors as usize);
            let stopping =
                pool.launches().iter().filter(|(_, launch)| matches!(launch.state, LaunchState::Stopping));
            stopped.extend(stopping.map(|(name, _)| name.clone()));
            for (name, request) in pool.requests() {
                let number = self.launches.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
                    self.launches.push((name.clone(), now));
                    self.launches.len() - 1
                });
                let (capacity, traits) = (pool.settings().capacity.clone(), pool.settings().traits.clone());
                let registration = Registration {
                    name: name.clone(),
                    capacity,
                    traits,
                    pooled: true,
                    ..Registration::default()
                };
                arrived.extend((request.at + (self.boot)(number as u64) <= now).then_some(registration));
            }
        }
        stopped.iter().for_each(|name| self.cluster.hear_of_launch(name, LaunchNews::Stopped));
        for registration in arrived {
            self.cluster.hello(Hello { registration, ..Hello::default() }).unwrap();
        }
    }

    pub fn sizes(&self) -> Vec<usize> {
        self.cluster.pools().iter().map(|pool| pool.launches().len()).collect()
    }

    pub fn state(&self, job: JobId) -> JobState {
        self.cluster.job(job).unwrap().state()
    }

    pub fn awaits_growth(&self, job: JobId) -> bool {
        matches!(&self.cluster.why(self.cluster.job(job).unwrap())[0].reason, Reason::Queued { pools, .. } if pools.awaits_growth)
    }
}
