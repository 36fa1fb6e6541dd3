//! A cluster, and jobs whose tasks have known lengths.

mod jsonl;
mod scenarios;
mod swf;

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use flate2::read::MultiGzDecoder;
use gangway_common::plan::{Mode, Plan, Stage};
use gangway_common::{Amounts, Time, limits};
use serde::{Deserialize, Serialize};

pub use scenarios::{SCENARIOS, scenario};

const MOST_EXECUTORS: usize = 100_000;
const MOST_TASKS: usize = 50_000_000;
const LINE_BYTES: u64 = 256 << 20;
const FILE_BYTES: u64 = 4 << 30;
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
    /// Reads JSON Lines, or an SWF log if the name has `.swf` in it. Either may end in `.gz`.
    /// `vcores` replaces the size in a log's header.
    pub fn read(path: &Path, vcores: Option<u32>) -> anyhow::Result<Workload> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let file: Box<dyn Read> =
            if name.ends_with(".gz") { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        let lines = lines(BufReader::new(file));
        let is_log = name.contains(".swf");
        ensure!(
            is_log || vcores.is_none(),
            "--vcores is for SWF logs; {} states its own cluster",
            path.display()
        );
        let read = if is_log { swf::read(lines, vcores) } else { jsonl::read(lines) };
        let mut workload = read.with_context(|| path.display().to_string())?;
        ensure!(!workload.jobs.is_empty(), "{} has no job that could run", path.display());
        workload.jobs.sort_by(|one, other| one.submit.total_cmp(&other.submit));
        Ok(workload)
    }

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

/// The lines that are not blank, trimmed and numbered from 1. They may end in LF, CRLF or CR.
fn lines(reader: impl BufRead) -> impl Iterator<Item = anyhow::Result<(usize, String)>> {
    let mut reader = reader.take(FILE_BYTES);
    let mut read = move || {
        let mut bytes = Vec::new();
        let len = reader.by_ref().take(LINE_BYTES).read_until(b'\n', &mut bytes)?;
        ensure!(
            len as u64 != LINE_BYTES && reader.limit() > 0,
            "a line may be at most 256 MiB, and a workload 4 GiB"
        );
        ensure!(!bytes.contains(&0), "it is not UTF-8 text; save it with that encoding");
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    let (mut text, mut start) = (String::new(), 0);
    let next = move |number: usize| {
        if start >= text.len() {
            (text, start) = match read().with_context(|| format!("line {number}")) {
                Ok(text) => (text, 0),
                Err(error) => return Some(Err(error)),
            };
            text.truncate(text.strip_suffix("\r\n").map_or(text.len(), |line| line.len() + 1));
        }
        let line = text[start..].split_inclusive('\r').next()?;
        start += line.len();
        Some(Ok((number, line.trim_start_matches('\u{feff}').trim().to_owned())))
    };
    (1..).map_while(next).filter(|line| !line.as_ref().is_ok_and(|(_, text)| text.is_empty()))
}
