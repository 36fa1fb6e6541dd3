use std::collections::BTreeMap;
use std::io::BufWriter;
use std::process::ExitCode;

use anyhow::ensure;
use gangway_client::{Client, v1};
use gangway_common::plan::Mode;
use gangway_common::units::count;
use gangway_proto::time::from_timestamp;
use gangway_simulator::workload::{Job, Workload};

use crate::print;

/// Print the cluster's finished jobs as a workload for `simulate` and `replay`
///
/// Each region of a job becomes one line, submitted when the region became ready.
#[derive(clap::Args)]
pub struct Args {}

impl Args {
    pub async fn run(self, client: Client) -> anyhow::Result<ExitCode> {
        let mut executors = client.executors().await?.executors;
        executors.retain(|executor| executor.state() != v1::ExecutorState::Down);
        let executors = executors.iter().map(|executor| executor.vcores).collect();
        let mut workload = Workload { executors, ..Workload::default() };
        ensure!(
            !workload.executors.is_empty(),
            "the cluster has no executors now, so a workload would have no size"
        );
        for job in client.jobs(false).await?.into_iter().filter(v1::Job::is_finished) {
            let tasks = client.tasks(v1::TaskFilter { job: job.id.clone(), ..Default::default() }).await?;
            for region in regions(&job, &tasks) {
                match workload.check(&region) {
                    Ok(()) => workload.jobs.push(region),
                    Err(_) => workload.skipped += 1,
                }
            }
        }
        workload.jobs.sort_by(|one, other| one.submit.total_cmp(&other.submit));
        let first = workload.jobs.first().map_or(0.0, |job| job.submit);
        workload.jobs.iter_mut().for_each(|job| job.submit = ((job.submit - first) * 1e6).round() / 1e6);
        if workload.skipped > 0 {
            print::note(format_args!(
                "left out {} that never ran or would not fit now",
                count(workload.skipped as u64, "region")
            ));
        }
        gangway_simulator::workload::write_jsonl(&workload, BufWriter::new(std::io::stdout()))?;
        Ok(ExitCode::SUCCESS)
    }
}

/// A gang's slot lasts as long as the longest of its tasks, and takes the largest of their vcores.
fn regions(job: &v1::Job, tasks: &[v1::Task]) -> Vec<Job> {
    let mut runs: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
    tasks.iter().for_each(|task| runs.entry(&task.stage).or_default().extend(task.run_seconds));
    let mut regions: BTreeMap<&str, Job> = BTreeMap::new();
    for stage in &job.stages {
        let region = regions.entry(&stage.region).or_insert_with(|| Job {
            name: format!("{}/{}", job.id, stage.region),
            mode: if stage.gang { Mode::Pipelined } else { Mode::Blocking },
            pausable: stage.pausable,
            restartable: stage.restartable,
            priority: job.priority,
            time_limit: Some(0.0),
            ..Job::default()
        });
        let runs = runs.remove(stage.name.as_str()).unwrap_or_default();
        region.seconds.resize(region.seconds.len().max(runs.len()), 0.0);
        region.seconds.iter_mut().zip(&runs).for_each(|(slot, &run)| *slot = slot.max(run));
        region.submit = region.submit.max(from_timestamp(stage.ready_at.unwrap_or_default()).seconds());
        region.vcores = region.vcores.max(Some(stage.vcores).filter(|&vcores| vcores > 1));
        // A task that hit its limit ran a moment past it.
        let limit = stage.time_limit_seconds.map(|limit| runs.into_iter().fold(limit, f64::max));
        region.time_limit = region.time_limit.zip(limit).map(|(one, other)| one.max(other));
    }
    regions.into_values().collect()
}
