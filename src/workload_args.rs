//! The workload that `simulate` and `replay` are given, and the table that both print.

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use gangway_common::units::{count, parse_duration};
use gangway_simulator::workload::{SCENARIOS, scenario};
use gangway_simulator::{COLUMNS, Outcome, Workload};

use crate::print;

#[derive(clap::Args)]
pub struct WorkloadArgs {
    /// A JSON Lines file, an SWF log (either may be gzipped), or a scenario: wide, narrow, long, flood or bursty
    #[arg(default_value = "wide")]
    workload: PathBuf,
    /// Which of a scenario's random workloads to use [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The part of a scenario's blocking jobs that is pausable, from 0 to 1 [default: 0.5]
    #[arg(long, value_name = "PART")]
    pausable: Option<f64>,
    /// The size of an SWF log's machine [default: MaxProcs in its header]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    vcores: Option<u32>,
    /// How long a gang waits before it reserves, on the workload's clock
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration)]
    pub starvation_threshold: Duration,
    /// Write each unbroken run of each task as CSV
    #[arg(long, value_name = "FILE")]
    pub schedule: Option<PathBuf>,
    /// Write a self-contained HTML page with timelines and distributions
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

impl WorkloadArgs {
    pub fn load(&self) -> anyhow::Result<Workload> {
        let workload = if self.workload.is_file() || self.workload.components().count() > 1 {
            ensure!(
                self.seed.is_none() && self.pausable.is_none(),
                "--seed and --pausable are for scenarios, not files"
            );
            let source = self.workload.canonicalize().ok();
            let mut targets =
                self.schedule.iter().chain(&self.report).filter_map(|path| path.canonicalize().ok());
            ensure!(
                targets.all(|target| Some(target) != source),
                "that would overwrite the workload; name another file"
            );
            gangway_simulator::workload::read(&self.workload, self.vcores)?
        } else {
            ensure!(self.vcores.is_none(), "--vcores is for SWF logs, not scenarios");
            let (name, pausable) = (self.workload.to_string_lossy(), self.pausable.unwrap_or(0.5));
            ensure!((0.0..=1.0).contains(&pausable), "--pausable must be from 0 to 1");
            let Some(workload) = scenario(&name, self.seed.unwrap_or(1), pausable) else {
                let known: String = SCENARIOS
                    .iter()
                    .map(|scenario| format!("\n  {:8}{}", scenario.name, scenario.about))
                    .collect();
                bail!("there is no file or scenario named {name}; the scenarios are:{known}");
            };
            workload
        };
        let (jobs, tasks) =
            (count(workload.jobs.len() as u64, "job"), count(workload.tasks() as u64, "task"));
        print::note(format_args!(
            "{}: {jobs}, {tasks}, {}",
            self.workload.display(),
            count(workload.capacity(), "vcore")
        ));
        if workload.is_size_guessed {
            print::note(
                "its header has no MaxProcs, so that size is a guess from MaxNodes and the widest job; set it with --vcores",
            );
        }
        if workload.skipped > 0 {
            print::note(format_args!(
                "left out {} that never ran or cannot fit",
                count(workload.skipped as u64, "row")
            ));
        }
        Ok(workload)
    }

    /// `--schedule` gets that of the first outcome.
    pub fn present(&self, workload: &Workload, outcomes: &[Outcome]) -> anyhow::Result<()> {
        let unwritable = |path: &Path| format!("cannot write {}", path.display());
        if let Some(path) = &self.schedule {
            let write =
                || anyhow::Ok(outcomes[0].schedule.write_csv(workload, BufWriter::new(File::create(path)?))?);
            write().with_context(|| unwritable(path))?;
        }
        if let Some(path) = &self.report {
            let title = self.workload.file_name().unwrap_or_default().to_string_lossy();
            std::fs::write(path, gangway_simulator::report(&title, workload, outcomes))
                .with_context(|| unwritable(path))?;
        }
        Ok(print::table(COLUMNS, outcomes.iter().map(|outcome| outcome.metrics.row(&outcome.name)))?)
    }
}
