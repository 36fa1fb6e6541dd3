//! Pools on a virtual clock, with a provider that the test plays.

use std::collections::BTreeMap;
use std::time::Duration;

use gangway_common::job_file::JobFile;
use gangway_common::placement::Traits;
use gangway_common::protocol::{Hello, Order, Outcome, Registration, Report};
use gangway_common::questions::Answer;
use gangway_common::{Amounts, ExecutorId, JobId, TaskAttempt, Time};
use gangway_lifecycle::{Cluster, JobState, LaunchState, PoolSettings, Reason, Settings};

const STEP: Duration = Duration::from_millis(100);

fn pool(max_executors: u32, vcores: u32) -> PoolSettings {
    let (capacity, idle_timeout) = (Amounts::vcores(vcores), Some(Duration::from_secs(2)));
    PoolSettings { name: "p".into(), max_executors, capacity, idle_timeout, ..PoolSettings::default() }
}

/// Each stage's `run` is how many seconds its tasks take.
struct World {
    cluster: Cluster,
    /// How long the nth launch takes to register.
    boot: fn(u64) -> Duration,
    /// When each was requested.
    launches: Vec<(String, Time)>,
    reports: BTreeMap<ExecutorId, u64>,
    running: Vec<(Time, ExecutorId, TaskAttempt)>,
    runs: u32,
    can_adopt: bool,
}

impl World {
    fn new(pools: impl IntoIterator<Item = PoolSettings>) -> World {
        let mut cluster = Cluster::new(
            Settings { executor_timeout: Duration::MAX, prefetch: Duration::ZERO, ..Settings::default() },
            1,
            Time::ZERO,
        );
        pools.into_iter().for_each(|pool| cluster.add_pool(pool));
        let (launches, reports, running) = Default::default();
        World { cluster, boot: |_| Duration::ZERO, launches, reports, running, runs: 0, can_adopt: true }
    }

    fn submit(&mut self, stages: &str) -> JobId {
        let plan = JobFile { text: &format!("stages: [{stages}]"), ..JobFile::default() }.compile().unwrap();
        self.cluster.submit(plan, String::new()).unwrap()
    }

    fn advance(&mut self, seconds: f64) {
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

    fn report(&mut self, executor: ExecutorId, report: Report) {
        let number = self.reports.entry(executor).or_default();
        *number += 1;
        self.cluster.report(executor, *number, report);
    }

    fn start(&mut self, executor: ExecutorId, id: TaskAttempt) {
        let gangway_common::plan::Run::Script(seconds) =
            &self.cluster.job(id.job).unwrap().plan[id.task.stage].run
        else {
            panic!()
        };
        self.running.push((self.cluster.now() + Duration::from_secs(seconds.parse().unwrap()), executor, id));
        self.runs += 1;
    }

    fn obey(&mut self, executor: ExecutorId, order: Order) {
        match order {
            Order::Launch(launch) => self.start(executor, launch.id),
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
            Order::Ask { job, stage, .. } => self.report(
                executor,
                Report::Answered { job, stage, answer: Ok(Answer::Input(Default::default())) },
            ),
            Order::Adopt(handover) => self.report(
                executor,
                Report::Adopted(handover, self.can_adopt.then_some(()).ok_or_else(String::new)),
            ),
            _ => {}
        }
    }

    fn provide(&mut self) {
        let now = self.cluster.now();
        let (mut stopped, mut arrived) = (Vec::new(), Vec::new());
        for pool in self.cluster.pools() {
            assert!(pool.launches.len() <= pool.settings.max_executors as usize);
            let stopping =
                pool.launches.iter().filter(|(_, launch)| matches!(launch.state, LaunchState::Stopping));
            stopped.extend(stopping.map(|(name, _)| name.clone()));
            for (name, request) in pool.requests() {
                let number = self.launches.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
                    self.launches.push((name.clone(), now));
                    self.launches.len() - 1
                });
                let (capacity, traits) = (pool.settings.capacity.clone(), pool.settings.traits.clone());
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
        stopped.iter().for_each(|name| self.cluster.launch_stopped(name));
        for registration in arrived {
            self.cluster
                .hello(Hello {
                    registration,
                    id: None,
                    jobs: Vec::new(),
                    leaving: false,
                    attempts: Vec::new(),
                })
                .unwrap();
        }
    }

    fn sizes(&self) -> Vec<usize> {
        self.cluster.pools().iter().map(|pool| pool.launches.len()).collect()
    }

    fn state(&self, job: JobId) -> JobState {
        self.cluster.job(job).unwrap().state()
    }

    fn awaits_growth(&self, job: JobId) -> bool {
        matches!(&self.cluster.why(self.cluster.job(job).unwrap())[0].reason, Reason::Queued { pools, .. } if pools.awaits_growth)
    }
}

#[test]
fn a_backlog_doubles_the_requests_up_to_the_maximum_and_idleness_takes_them_to_the_minimum() {
    let mut world = World::new([PoolSettings { min_executors: 1, initial_executors: 2, ..pool(12, 1) }]);
    world.advance(0.5);
    world.submit("{name: s, tasks: 100, run: 10}");
    world.advance(0.5);
    for size in [2, 3, 5, 9, 12, 12] {
        assert_eq!(world.sizes(), [size]);
        world.advance(1.0);
    }
    world.advance(100.0);
    assert_eq!(world.sizes(), [1]);
}

#[test]
fn a_gang_asks_for_all_at_once_and_what_has_arrived_does_not_idle_out() {
    for input in ["null", "data"] {
        let mut world = World::new([pool(8, 1)]);
        world.boot = |launch| Duration::from_secs(3 + 3 * launch);
        let gang = world.submit(&format!("{{name: s, gang: true, tasks: 4, input: {input}, run: 1}}"));
        world.advance(1.5);
        assert!(world.sizes() == [4] && world.awaits_growth(gang));
        world.advance(20.0);
        assert_eq!(
            (world.state(gang), world.launches.len(), world.sizes()),
            (JobState::Succeeded, 4, vec![0])
        );
    }
}

#[test]
fn a_gang_beyond_the_maximum_launches_nothing_and_hides_nobody() {
    let mut world = World::new([pool(2, 2)]);
    let wide = world.submit("{name: s, gang: true, tasks: 6, run: 1}");
    world.advance(10.0);
    assert!(world.launches.is_empty() && !world.awaits_growth(wide));
    let fits = world.submit("{name: s, gang: true, tasks: 4, run: 1}");
    world.advance(10.0);
    assert_eq!((world.state(fits), world.sizes()), (JobState::Succeeded, vec![0]));
}

#[test]
fn only_ready_work_that_a_pool_could_run_is_demand() {
    let spot = Traits {
        labels: [("zone".into(), "a".into())].into(),
        taints: vec!["spot=yes:NoSchedule".parse().unwrap()],
    };
    let gpus = Amounts { named: [("gpu".into(), 2)].into(), ..Amounts::vcores(8) };
    for (stages, sizes) in [
        ("{name: s, tasks: 9, run: 99}", [0, 2]),
        ("{name: s, tasks: 3, run: 99, tolerations: [{key: spot, value: yes}]}", [2, 0]),
        ("{name: s, tasks: 3, run: 99, tolerations: [{key: spot}]}", [0, 1]),
        ("{name: s, tasks: 99, run: 99, tolerations: [{operator: Exists}]}", [4, 4]),
        ("{name: s, tasks: 9, run: 99, node_selector: {zone: a}}", [0, 0]),
        ("{name: s, tasks: 5, run: 99, resources: {gpu: 1}, tolerations: [{operator: Exists}]}", [0, 3]),
        ("{name: s, tasks: 9, run: 99, vcores: 9}", [0, 0]),
        ("{name: s, tasks: 99, run: 99, max_parallel: 8}", [0, 1]),
        ("{name: s, run: 99}, {name: t, after: s, tasks: 99, run: 1}", [0, 1]),
        ("{name: s, tasks: 3, gang: true, tasks_per_executor: 1, run: 99}", [0, 3]),
    ] {
        let mut world = World::new([
            PoolSettings { name: "spot".into(), traits: spot.clone(), ..pool(4, 2) },
            PoolSettings { capacity: gpus.clone(), ..pool(4, 8) },
        ]);
        world.submit(stages);
        world.advance(20.0);
        assert_eq!(world.sizes(), sizes, "{stages}");
    }
}

#[test]
fn a_request_that_never_reports_expires_and_is_made_again_with_backoff() {
    let mut world = World::new([PoolSettings { launch_timeout: Duration::from_secs(5), ..pool(1, 1) }]);
    world.boot = |launch| if launch < 4 { Duration::MAX } else { Duration::ZERO };
    let job = world.submit("{name: s, run: 1}");
    world.advance(60.0);
    let pauses: Vec<_> =
        world.launches.windows(2).map(|pair| (pair[1].1 - pair[0].1).as_secs() - 5).collect();
    assert_eq!((world.state(job), pauses), (JobState::Succeeded, vec![1, 2, 4, 8]));
}

#[test]
fn requests_are_cancelled_with_their_job() {
    let mut world = World::new([pool(4, 1)]);
    world.boot = |_| Duration::MAX;
    let job = world.submit("{name: s, tasks: 9, run: 1}");
    world.advance(9.0);
    world.cluster.cancel(job);
    world.advance(2.0);
    assert_eq!((world.launches.len(), world.sizes()), (4, vec![0]));
}

const SLOW_REDUCE: &str = "{name: map, tasks: 4, run: 6}, {name: reduce, from: map, run: 100}";

#[test]
fn executors_that_only_hold_output_hand_it_over_and_go() {
    let mut world = World::new([pool(4, 1)]);
    let job = world.submit(&format!("{SLOW_REDUCE}, {{name: late, from: map, after: reduce, run: 1}}"));
    world.advance(30.0);
    assert_eq!((world.launches.len(), world.sizes()), (4, vec![1]));
    world.advance(100.0);
    assert_eq!((world.state(job), world.runs, world.sizes()), (JobState::Succeeded, 6, vec![0]));
}

#[test]
fn holders_that_no_peer_can_relieve_stay_until_the_job_ends_or_the_tracking_timeout() {
    for (shuffle_tracking_timeout, size) in [(None, 4), (Some(Duration::from_secs(9)), 1)] {
        let mut world = World::new([PoolSettings { shuffle_tracking_timeout, ..pool(4, 1) }]);
        world.can_adopt = false;
        let job = world.submit(SLOW_REDUCE);
        world.advance(30.0);
        assert_eq!(world.sizes(), [size]);
        world.cluster.cancel(job);
        world.advance(4.0);
        assert_eq!(world.sizes(), [0]);
    }
}
