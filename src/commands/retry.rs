use std::process::ExitCode;
use std::time::Duration;

use gangway_client::{Client, v1};
use gangway_common::units::{count, parse_duration, parse_size};

use crate::print;

/// Run again what did not succeed in a failed or cancelled job, and print its id
#[derive(clap::Args)]
pub struct Args {
    /// The job's id
    job: String,
    /// Memory for each task of the stages that failed, and of later ones that asked for less
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// A time limit for the stages that failed, and for later ones that had a shorter one
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    time_limit: Option<Duration>,
}

impl Args {
    pub async fn run(self, client: Client) -> anyhow::Result<ExitCode> {
        let time_limit_seconds = self.time_limit.map(|limit| limit.as_secs_f64());
        let job = client
            .retry(v1::RetryJobRequest {
                id: self.job,
                memory_bytes: self.memory,
                time_limit_seconds,
                ..Default::default()
            })
            .await?;
        let (done, tasks) = print::tasks_done(&job);
        print::note(format_args!("queued {} again, and kept {done}", count(tasks - done, "task")));
        print::result(job.id)?;
        Ok(ExitCode::SUCCESS)
    }
}
