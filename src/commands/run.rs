use std::io::{self, IsTerminal};
use std::process::ExitCode;

use futures::FutureExt;
use gangway_client::{Client, v1};
use gangway_common::limits;
use indicatif::ProgressBar;

use crate::daemon::{self, Signals};
use crate::discovery::ClusterArgs;
use crate::job_args::JobArgs;
use crate::lines::{self, Style};
use crate::private::{Private, with_private_cluster};
use crate::{follow, print};

const INTERRUPTED: u8 = 130;

/// Run a job and print its output
///
/// With no cluster configured, the job runs on a private one inside this process. Tasks' stderr goes to
/// stderr. The exit code is 0 only if the job succeeded, and Ctrl-C cancels it.
#[derive(clap::Args)]
pub struct Args {
    /// Use a private cluster even if one is configured, with this many vcores
    #[arg(long, value_name = "VCORES", num_args = 0..=1, require_equals = true,
          value_parser = clap::value_parser!(u32).range(1..=i64::from(limits::VCORES)))]
    local: Option<Option<u32>>,
    /// Show output as it comes, from every attempt, and not in task order [default on a terminal]
    #[arg(long)]
    live: bool,
    #[command(flatten)]
    job: JobArgs,
}

impl Args {
    pub fn is_private(&self, cluster: &ClusterArgs) -> bool {
        self.local.is_some() || cluster.find().is_none()
    }

    pub async fn run(self, cluster: &ClusterArgs, private: bool) -> anyhow::Result<ExitCode> {
        let (request, signals) = (self.job.request()?, daemon::signals()?);
        if !private {
            return self.run_on(cluster.client()?, request, &signals).await;
        }
        // Looking for GPUs can take longer than a short job.
        let gpus = request.definition.to_lowercase().contains(gangway_common::GPU);
        let run = async |client| self.run_on(client, request, &signals).await;
        with_private_cluster(
            Private { vcores: self.local.flatten(), gpus, starvation_threshold: None },
            &signals,
            run,
        )
        .await
    }

    async fn run_on(
        &self,
        client: Client,
        mut request: v1::SubmitJobRequest,
        signals: &Signals,
    ) -> anyhow::Result<ExitCode> {
        if signals
            .any
            .run_until_cancelled(self.job.upload(&client, &mut request))
            .await
            .transpose()?
            .is_none()
        {
            return Ok(INTERRUPTED.into());
        }
        request.keep_until_read = true;
        let Some(job) = signals.second.run_until_cancelled(client.submit(request)).await.transpose()? else {
            return Ok(INTERRUPTED.into());
        };
        // One task has the terminal to itself, for its own prompts and progress.
        let alone = Style::Lines.unless_alone(&job) == Style::Raw;
        let bar = if alone { ProgressBar::hidden() } else { follow::progress_bar() };
        let live = self.live || io::stdout().is_terminal();
        let style = if live { Style::Lines.unless_alone(&job) } else { Style::Raw };
        let output =
            lines::copy(client.output(&job.id, live), style, io::stdout, &bar).map(lines::failed_job);
        let logs = client.logs(v1::TaskFilter { job: job.id.clone(), ..Default::default() }, true);
        let logs = lines::copy(logs, Style::Labelled.unless_alone(&job), io::stderr, &bar);
        let to_end = async {
            tokio::try_join!(
                follow::to_end(&client, &job.id, &bar),
                unless_closed(output, &client, &job.id),
                unless_closed(logs, &client, &job.id)
            )
        };
        if let Some(ended) = signals.any.run_until_cancelled(to_end).await {
            // The output's own word comes first, since the job can have been retried since.
            let (watched, failed, ()) = ended?;
            return Ok(print::ending(&failed.unwrap_or(watched)));
        }
        bar.finish_and_clear();
        print::note(format_args!("cancelling job {}; press Ctrl-C again to stop waiting for that", job.id));
        let cancel = async {
            client.cancel(&job.id).await?;
            client.wait(&job.id).await
        };
        signals.second.run_until_cancelled(cancel).await.transpose()?;
        Ok(INTERRUPTED.into())
    }
}

/// The job goes on when its reader has had enough, and the exit code still tells how it ended.
async fn unless_closed<T: Default>(
    copy: impl Future<Output = anyhow::Result<T>>,
    client: &Client,
    id: &str,
) -> anyhow::Result<T> {
    match copy.await {
        Err(error) if print::is_broken_pipe(&error) => {
            if !client.job(id).await?.is_finished() {
                print::note(format_args!(
                    "nothing reads job {id} any more, but it goes on; Ctrl-C cancels it"
                ));
            }
            Ok(T::default())
        }
        copied => copied,
    }
}
