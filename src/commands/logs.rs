use std::process::ExitCode;

use gangway_client::Client;
use indicatif::ProgressBar;

use crate::lines::{self, Style};
use crate::task_args::TaskArgs;

/// Print what a job's tasks wrote to stderr
///
/// Where that can be from more than one task, each line starts with its stage and task.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: TaskArgs,
    /// Go on until the job has finished
    #[arg(short, long)]
    follow: bool,
}

impl Args {
    pub async fn run(self, client: Client) -> anyhow::Result<ExitCode> {
        let job = client.job(&self.which.job).await?;
        let one_task = (self.which.task.is_some() || self.which.item.is_some())
            && (self.which.stage.is_some() || job.stages.len() == 1);
        let style = if one_task { Style::Raw } else { Style::Labelled.unless_alone(&job) };
        lines::copy(
            client.logs(self.which.filter(), self.follow),
            style,
            std::io::stdout,
            &ProgressBar::hidden(),
        )
        .await?;
        Ok(ExitCode::SUCCESS)
    }
}
