use std::process::ExitCode;
use std::time::Duration;

use gangway_client::{Client, v1};

use crate::print;

/// Longer than the default grace between SIGTERM and SIGKILL.
const PATIENCE: Duration = Duration::from_secs(8);

/// Cancel jobs, and end all their processes
#[derive(clap::Args)]
pub struct Args {
    /// The jobs' ids
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
}

impl Args {
    pub async fn run(self, client: Client) -> anyhow::Result<ExitCode> {
        // All are tried, even after one that does not exist.
        let cancelled = futures::future::join_all(self.jobs.iter().map(|id| client.cancel(id))).await;
        let (deadline, mut code) = (tokio::time::Instant::now() + PATIENCE, ExitCode::SUCCESS);
        for job in cancelled {
            let job = match job {
                Ok(job) if !job.is_finished() => {
                    tokio::time::timeout_at(deadline, client.wait(&job.id)).await.unwrap_or(Ok(job))
                }
                job => job,
            };
            let Some(job) = print::unless_refused(job, &mut code)? else { continue };
            print::note(match job.state() {
                v1::JobState::Cancelled => format!("job {} is cancelled", job.id),
                state if job.is_finished() => format!("job {} had already {state}", job.id),
                _ => format!("job {0} is still stopping; see `gangway why {0}`", job.id),
            });
        }
        Ok(code)
    }
}
