//! A cluster that grows and shrinks: executors that take time to boot, and a rule that asks for them.

mod spark;

use std::collections::BTreeMap;
use std::time::Duration;

use gangway_common::protocol::Report;
use gangway_common::{Amounts, ExecutorId, Time};
use gangway_lifecycle::{LaunchState, PoolSettings};

use self::spark::Spark;
use crate::engine::Engine;
use crate::{Schedule, Settings, Workload};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scaling {
    /// A pool with the default settings, or with this idle timeout.
    Gangway(Option<Duration>),
    /// Spark's dynamic allocation at its defaults.
    Spark,
}

/// What a run has cost, and what its users got.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bill {
    pub mean_job: Duration,
    /// Summed over executors that had registered and ran nothing.
    pub idle: Duration,
    /// From each request until the executor is released or the request is cancelled.
    pub paid: Duration,
    pub launches: usize,
}

/// The workload's executors are the most that there may be, and all are like its first.
pub fn simulate_scaling(
    workload: &Workload,
    admission: Settings,
    scaling: Scaling,
    boot_time: Duration,
) -> Bill {
    let (vcores, most) = (workload.executors[0], workload.executors.len() as u32);
    let mut engine = Engine::new(workload, admission);
    if let Scaling::Gangway(idle_timeout) = scaling {
        let (capacity, launch_timeout) = (Amounts::vcores(vcores), Duration::MAX);
        engine.cluster.add_pool(PoolSettings {
            max_executors: most,
            capacity,
            idle_timeout,
            launch_timeout,
            ..PoolSettings::default()
        });
    }
    let spark = (scaling == Scaling::Spark).then(|| Spark::new(vcores, most));
    let mut fleet = Fleet {
        vcores,
        boot_time,
        spark,
        machines: BTreeMap::new(),
        bill: Bill::default(),
        registered: Duration::ZERO,
    };
    let schedule = engine.run(|engine| fleet.step(engine));
    Bill {
        mean_job: mean_job(workload, &schedule),
        idle: fleet.registered - busy_time(schedule),
        ..fleet.bill
    }
}

struct Machine {
    requested_at: Time,
    id: Option<ExecutorId>,
}

struct Fleet {
    vcores: u32,
    boot_time: Duration,
    spark: Option<Spark>,
    machines: BTreeMap<String, Machine>,
    bill: Bill,
    registered: Duration,
}

impl Fleet {
    /// Returns when it next has something to do.
    fn step(&mut self, engine: &mut Engine) -> Option<Time> {
        let now = engine.cluster.now();
        for (name, machine) in self.machines.iter_mut().filter(|(_, machine)| machine.id.is_none()) {
            if machine.requested_at + self.boot_time <= now {
                machine.id = engine.register(name.clone(), self.vcores, self.spark.is_none());
            }
        }
        engine.settle();
        let next = match self.spark.take() {
            Some(mut spark) => {
                let next = spark.step(self, engine);
                self.spark = Some(spark);
                next
            }
            None => {
                self.provide(engine);
                None
            }
        };
        let booting = self.machines.values().filter(|machine| machine.id.is_none());
        booting.map(|machine| machine.requested_at + self.boot_time).chain(next).min()
    }

    /// Plays the pool's provider.
    fn provide(&mut self, engine: &mut Engine) {
        let launches = engine.cluster.pools()[0].launches.iter();
        let stopping = |launch: &LaunchState| matches!(launch, LaunchState::Stopping);
        for (name, stop) in
            launches.map(|(name, launch)| (name.clone(), stopping(&launch.state))).collect::<Vec<_>>()
        {
            if stop {
                self.remove(&name, engine);
                engine.cluster.launch_stopped(&name);
            } else if !self.machines.contains_key(&name) {
                self.request(name, engine.cluster.now());
            }
        }
    }

    fn request(&mut self, name: String, now: Time) {
        self.machines.insert(name, Machine { requested_at: now, id: None });
        self.bill.launches += 1;
    }

    fn remove(&mut self, name: &str, engine: &mut Engine) {
        let Some(Machine { requested_at, id }) = self.machines.remove(name) else { return };
        let lived = engine.cluster.now() - requested_at;
        self.bill.paid += lived;
        if let Some(id) = id {
            self.registered += lived - self.boot_time;
            engine.report(id, Report::Left);
        }
    }
}

fn mean_job(workload: &Workload, schedule: &Schedule) -> Duration {
    let mut ends = vec![Time::ZERO; workload.jobs.len()];
    schedule.spans.iter().for_each(|span| ends[span.job as usize] = ends[span.job as usize].max(span.end));
    workload.jobs.iter().zip(ends).map(|(job, end)| end - job.submitted()).sum::<Duration>()
        / workload.jobs.len() as u32
}

/// Summed over executors that ran at least one task.
fn busy_time(mut schedule: Schedule) -> Duration {
    schedule.spans.sort_unstable_by_key(|span| (span.executor, span.start));
    let mut busy = Duration::ZERO;
    for spans in schedule.spans.chunk_by(|one, next| one.executor == next.executor) {
        let mut counted_until = Time::ZERO;
        for span in spans {
            busy += span.end - span.start.max(counted_until);
            counted_until = counted_until.max(span.end);
        }
    }
    busy
}
