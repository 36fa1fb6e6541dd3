//! A cluster that grows and shrinks: executors that take time to boot, and a rule that asks for them.

mod machines;
mod spark;

use std::time::Duration;

use gangway_common::{Amounts, Time};
use gangway_lifecycle::{LaunchNews, LaunchState, PoolSettings};

use self::machines::{Machines, Totals};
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
    let mut rule = match scaling {
        Scaling::Gangway(_) => Rule::Pool,
        Scaling::Spark => Rule::Spark(Spark::new(vcores, most)),
    };
    let mut machines = Machines::new(vcores, boot_time);
    let schedule = engine.run(|engine| rule.step(&mut machines, engine));
    let Totals { launches, paid, registered } = machines.totals();
    Bill { mean_job: mean_job(workload, &schedule), idle: registered - busy_time(schedule), paid, launches }
}

/// Who asks for machines and gives them back.
enum Rule {
    Pool,
    Spark(Spark),
}

impl Rule {
    /// Returns when there is next something to do.
    fn step(&mut self, machines: &mut Machines, engine: &mut Engine) -> Option<Time> {
        machines.register_booted(engine, matches!(self, Rule::Pool));
        engine.settle();
        let next = match self {
            Rule::Spark(spark) => spark.step(machines, engine),
            Rule::Pool => {
                provide(machines, engine);
                None
            }
        };
        machines.next_boot().into_iter().chain(next).min()
    }
}

/// Plays the pool's provider.
fn provide(machines: &mut Machines, engine: &mut Engine) {
    let launches = engine.cluster.pools()[0].launches().iter();
    let stopping = |launch: &LaunchState| matches!(launch, LaunchState::Stopping);
    for (name, stop) in
        launches.map(|(name, launch)| (name.clone(), stopping(&launch.state))).collect::<Vec<_>>()
    {
        if stop {
            machines.remove(&name, engine);
            engine.cluster.hear_of_launch(&name, LaunchNews::Stopped);
        } else if !machines.has(&name) {
            machines.request(name, engine.cluster.now());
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
