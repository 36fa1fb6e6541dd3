use std::process::ExitCode;

use gangway_client::{Client, v1};

use crate::print;

/// List jobs, oldest first
#[derive(clap::Args)]
pub struct Args {
    /// Leave out jobs that have finished
    #[arg(long)]
    active: bool,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self, client: Client) -> anyhow::Result<ExitCode> {
        let jobs = client.jobs(self.active).await?;
        if self.json {
            return print::json(&jobs);
        }
        let row = |job: v1::Job| {
            let (done, tasks) = print::tasks_done(&job);
            let (state, mode) = (job.state().to_string(), job.mode().to_string());
            let waited = print::span(job.queued_at, job.started_at.or(job.finished_at));
            [
                job.id,
                job.name,
                state,
                mode,
                format!("{done}/{tasks}"),
                waited,
                print::span(job.started_at, job.finished_at),
            ]
        };
        print::table(["ID", "NAME", "STATE", "MODE", "TASKS", "WAITED", "RAN"], jobs.into_iter().map(row))?;
        Ok(ExitCode::SUCCESS)
    }
}
