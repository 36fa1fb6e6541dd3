//! What a workload holds, whichever file or scenario it comes from.

use std::time::Duration;

use anyhow::{bail, ensure};
use gangway_common::plan::{Mode, Plan, Stage};
use gangway_common::{Amounts, Time, limits};
use serde::{Deserialize, Serialize};

pub const MOST_EXECUTORS: usize = 100_000;
pub const MOST_TASKS: usize = 50_000_000;
/// About 300 years.
const MOST_SECONDS: f64 = 1e10;

#[derive(Debug, Default, PartialEq)]
pub struct Workload {
    /// The vcores of each executor.
    pub executors: Vec<u32>,
    /// In order of submission.
    pub jobs: Vec<Job>,
    /// How many rows of a log were left out, since they never ran or could not have.
    pub skipped: usize,
    /// A log did not say how many processors its machine had.
    pub is_size_guessed: bool,
}

/// One line of a JSON Lines workload. Times are in seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Job {
    pub name: String,
    pub submit: f64,
    pub mode: Mode,
    /// How long each task runs. The policy never sees this.
    pub seconds: Vec<f64>,
    /// For each task. One if not given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vcores: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pausable: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub restartable: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback_after: Option<f64>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(crate) fn duration(seconds: f64) -> Duration {
    Duration::from_micros((seconds * 1e6).round() as u64)
}

impl Job {
    pub fn is_gang(&self) -> bool {
        self.mode == Mode::Pipelined
    }

    pub fn vcores(&self) -> u32 {
        self.vcores.unwrap_or(1)
    }

    pub fn submitted(&self) -> Time {
        Time::ZERO + duration(self.submit)
    }

    /// All that a live scheduler would be told.
    pub(crate) fn plan(&self) -> Plan {
        let stage = Stage {
            tasks: self.seconds.len() as u32,
            resources: Amounts::vcores(self.vcores()),
            pausable: self.pausable,
            restartable: self.restartable,
            time_limit: self.time_limit.map(duration),
            ..Stage::default()
        };
        let fallback_after = self.fallback_after.map(duration);
        Plan {
            mode: self.mode,
            priority: self.priority,
            fallback_after,
            stages: vec![stage],
            ..Plan::default()
        }
    }
}

impl Workload {
    pub fn capacity(&self) -> u64 {
        self.executors.iter().copied().map(u64::from).sum()
    }

    pub fn tasks(&self) -> usize {
        self.jobs.iter().map(|job| job.seconds.len()).sum()
    }

    /// Fails for a job that could never finish here.
    pub fn check(&self, job: &Job) -> anyhow::Result<()> {
        let times = job.seconds.iter().chain([&job.submit]).chain(&job.time_limit).chain(&job.fallback_after);
        if let Some(time) = times.into_iter().find(|time| !(0.0..=MOST_SECONDS).contains(*time)) {
            bail!("{time} is not a time from 0 to {MOST_SECONDS} seconds");
        }
        ensure!(
            (1..=limits::TASKS as usize).contains(&job.seconds.len()),
            "a job needs 1 to {} tasks",
            limits::TASKS
        );
        ensure!(job.vcores() > 0, "a task needs at least one vcore");
        let at_once =
            if job.is_gang() && job.fallback_after.is_none() { job.seconds.len() as u64 } else { 1 };
        let mut slots = self.executors.iter().scan(0, |slots, vcores| {
            *slots += u64::from(vcores / job.vcores());
            Some(*slots)
        });
        ensure!(slots.any(|slots| slots >= at_once), "job {} can never fit the cluster", job.name);
        Ok(())
    }
}
