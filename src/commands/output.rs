use std::process::ExitCode;

use gangway_client::Client;
use indicatif::ProgressBar;

use crate::lines::{self, Style};
use crate::print;

/// Print a job's output, in task order, waiting for it if need be
///
/// Of a job that did not succeed it prints the output of the tasks that did, and exits 1.
#[derive(clap::Args)]
pub struct Args {
    /// The job's id
    job: String,
    /// Show output as it came, from every attempt, and not in task order
    #[arg(long)]
    live: bool,
}

impl Args {
    pub async fn run(self, client: Client) -> anyhow::Result<ExitCode> {
        let style =
            if self.live { Style::Lines.unless_alone(&client.job(&self.job).await?) } else { Style::Raw };
        let bar = ProgressBar::hidden();
        let copied = lines::copy(client.output(&self.job, self.live), style, std::io::stdout, &bar).await;
        let job = match lines::failed_job(copied) {
            // Its reader has had enough, so there is nothing to wait for.
            Err(error) if print::is_broken_pipe(&error) => Some(client.job(&self.job).await?),
            failed => failed?,
        };
        Ok(job.filter(|job| job.is_finished()).map_or(ExitCode::SUCCESS, |job| print::ending(&job)))
    }
}
