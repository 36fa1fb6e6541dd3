//! How well a schedule served gangs, blocking jobs and the cluster.

use gangway_common::Time;

use crate::{Schedule, Workload};

/// Shorter jobs count as this long, so that they do not swamp the mean slowdown.
const SHORTEST_SECONDS: f64 = 10.0;

pub const COLUMNS: [&str; 9] = [
    "policy",
    "gang wait mean",
    "p99",
    "max",
    "gang slowdown",
    "blocking slowdown",
    "held idle",
    "utilization",
    "Jain",
];

pub struct Metrics {
    /// In seconds. These three are sorted.
    pub gang_waits: Vec<f64>,
    /// A job's time from submission to finish, over the least that it could take alone on the cluster.
    pub gang_slowdowns: Vec<f64>,
    pub blocking_slowdowns: Vec<f64>,
    /// The part of the cluster's time that stood idle while blocking tasks waited to start.
    pub held_idle: f64,
    pub utilization: f64,
}

impl Metrics {
    pub fn of(workload: &Workload, schedule: &Schedule) -> Metrics {
        let capacity = workload.capacity();
        let mut extents = vec![(Time::NEVER, Time::ZERO); workload.jobs.len()];
        for span in &schedule.spans {
            let (start, end) = &mut extents[span.job as usize];
            (*start, *end) = (span.start.min(*start), span.end.max(*end));
        }
        let (mut gang_waits, mut gang_slowdowns, mut blocking_slowdowns) =
            (Vec::new(), Vec::new(), Vec::new());
        for (job, (start, end)) in workload.jobs.iter().zip(extents) {
            let spread_out = job.seconds.iter().sum::<f64>() * f64::from(job.vcores()) / capacity as f64;
            let alone = job.seconds.iter().copied().fold(spread_out.max(SHORTEST_SECONDS), f64::max);
            let slowdown = ((end - job.submitted()).as_secs_f64() / alone).max(1.0);
            if job.is_gang() {
                gang_waits.push((start - job.submitted()).as_secs_f64());
                gang_slowdowns.push(slowdown);
            } else {
                blocking_slowdowns.push(slowdown);
            }
        }
        for values in [&mut gang_waits, &mut gang_slowdowns, &mut blocking_slowdowns] {
            values.sort_by(f64::total_cmp);
        }

        let steps = schedule.steps(workload);
        let (mut idle, mut busy) = (0.0, 0.0);
        for (step, next) in steps.iter().zip(steps.iter().skip(1)) {
            let seconds = (next.at - step.at).as_secs_f64();
            idle += step.held_idle(capacity) as f64 * seconds;
            busy += (step.gangs + step.blocking) as f64 * seconds;
        }
        let whole = steps.last().zip(workload.jobs.first()).map(|(last, first)| last.at - first.submitted());
        let offered = (capacity as f64 * whole.unwrap_or_default().as_secs_f64()).max(f64::MIN_POSITIVE);
        Metrics {
            gang_waits,
            gang_slowdowns,
            blocking_slowdowns,
            held_idle: idle / offered,
            utilization: busy / offered,
        }
    }

    pub fn mean_gang_wait(&self) -> Option<f64> {
        mean(&self.gang_waits)
    }

    pub fn gang_p99(&self) -> Option<f64> {
        self.gang_waits.get(self.gang_waits.len() * 99 / 100).copied()
    }

    pub fn blocking_slowdown(&self) -> Option<f64> {
        mean(&self.blocking_slowdowns)
    }

    /// Jain's index of all jobs' speeds, the inverses of their slowdowns: 1 if all are slowed alike.
    pub fn jain(&self) -> f64 {
        let speeds =
            self.gang_slowdowns.iter().chain(&self.blocking_slowdowns).map(|slowdown| slowdown.recip());
        let (count, sum, squares) = speeds.fold((0.0, 0.0, 0.0), |(count, sum, squares), speed| {
            (count + 1.0, sum + speed, squares + speed * speed)
        });
        sum * sum / (count * squares)
    }

    /// The cells under [`COLUMNS`].
    pub fn row(&self, name: &str) -> [String; 9] {
        let seconds = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.1} s"));
        let ratio = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.2}"));
        let percent = |value: f64| format!("{:.1}%", 100.0 * value);
        [
            name.to_owned(),
            seconds(self.mean_gang_wait()),
            seconds(self.gang_p99()),
            seconds(self.gang_waits.last().copied()),
            ratio(mean(&self.gang_slowdowns)),
            ratio(self.blocking_slowdown()),
            percent(self.held_idle),
            percent(self.utilization),
            ratio(Some(self.jain())),
        ]
    }
}

fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}
