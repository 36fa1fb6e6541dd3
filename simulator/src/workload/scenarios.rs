//! Built-in workloads: sweeps and gangs that arrive at random on 16 executors of 16 vcores.

use gangway_common::plan::Mode;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Exp1, StandardNormal};

use super::{Job, Workload};

pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    /// The work that gangs and blocking jobs bring, each as a part of the cluster.
    gang_load: f64,
    blocking_load: f64,
    widest_gang: u32,
    /// The longest that a sweep's typical task can be, in seconds.
    longest_tasks: f64,
    hours: f64,
}

pub const SCENARIOS: [Scenario; 5] = [
    Scenario {
        name: "wide",
        about: "gangs of up to the whole cluster, among short tasks",
        gang_load: 0.22,
        blocking_load: 0.53,
        widest_gang: 256,
        longest_tasks: 20.0,
        hours: 2.0,
    },
    Scenario {
        name: "narrow",
        about: "gangs of up to half the cluster",
        gang_load: 0.24,
        blocking_load: 0.56,
        widest_gang: 128,
        longest_tasks: 60.0,
        hours: 3.0,
    },
    Scenario {
        name: "long",
        about: "wide gangs among tasks that take minutes",
        gang_load: 0.2,
        blocking_load: 0.45,
        widest_gang: 256,
        longest_tasks: 120.0,
        hours: 5.0,
    },
    Scenario {
        name: "flood",
        about: "more gangs than the cluster can run",
        gang_load: 1.0,
        blocking_load: 0.2,
        widest_gang: 256,
        longest_tasks: 20.0,
        hours: 2.0,
    },
    Scenario {
        name: "bursty",
        about: "sweeps with quiet spells between them, for --boot-time",
        gang_load: 0.0,
        blocking_load: 0.05,
        widest_gang: 256,
        longest_tasks: 60.0,
        hours: 24.0,
    },
];

/// The same seed gives the same jobs, whatever part of the sweeps is `pausable`.
pub fn scenario(name: &str, seed: u64, pausable: f64) -> Option<Workload> {
    let scenario = SCENARIOS.iter().find(|scenario| scenario.name == name)?;
    let mut workload = Workload { executors: vec![16; 16], ..Workload::default() };
    let (rng, capacity) = (&mut ChaCha8Rng::seed_from_u64(seed), workload.capacity() as f64);
    for (mode, load) in [(Mode::Pipelined, scenario.gang_load), (Mode::Blocking, scenario.blocking_load)] {
        let (mut jobs, mut work_left) = (Vec::new(), load * capacity * scenario.hours * 3600.0);
        while work_left > 0.0 {
            let seconds = if mode == Mode::Pipelined { scenario.gang(rng) } else { scenario.sweep(rng) };
            work_left -= seconds.iter().sum::<f64>();
            let pausable = rng.random::<f64>() < pausable && mode == Mode::Blocking;
            jobs.push(Job { mode, seconds, pausable, ..Job::default() });
        }
        let (mean_gap, mut clock) = (scenario.hours * 3600.0 / jobs.len() as f64, 0.0);
        for job in &mut jobs {
            clock += mean_gap * rng.sample::<f64, _>(Exp1);
            job.submit = to_millis(clock);
        }
        workload.jobs.extend(jobs);
    }
    workload.jobs.sort_by(|one, other| one.submit.total_cmp(&other.submit));
    workload.jobs.iter_mut().enumerate().for_each(|(index, job)| job.name = format!("j{index}"));
    Some(workload)
}

impl Scenario {
    fn gang(&self, rng: &mut ChaCha8Rng) -> Vec<f64> {
        let width = 1 << rng.random_range(3..=self.widest_gang.ilog2());
        vec![to_millis(any_magnitude(rng, 5.0, 120.0)); width]
    }

    fn sweep(&self, rng: &mut ChaCha8Rng) -> Vec<f64> {
        let (tasks, typical) =
            (any_magnitude(rng, 4.0, 1000.0) as usize, any_magnitude(rng, 0.5, self.longest_tasks));
        let unevenness = rng.random_range(0.1..0.9);
        (0..tasks)
            .map(|_| to_millis(typical * (unevenness * rng.sample::<f64, _>(StandardNormal)).exp()))
            .collect()
    }
}

/// Each order of magnitude in the range is as likely as any other.
fn any_magnitude(rng: &mut ChaCha8Rng, least: f64, most: f64) -> f64 {
    least * (most / least).powf(rng.random())
}

fn to_millis(seconds: f64) -> f64 {
    (seconds * 1000.0).ceil() / 1000.0
}
