use std::process::ExitCode;
use std::time::Duration;

use gangway_client::{Client, v1};

use crate::print;

/// Give executors no new work, so that they can be stopped with no loss
#[derive(clap::Args)]
pub struct Args {
    /// The executors' names
    #[arg(required = true, value_name = "EXECUTOR")]
    executors: Vec<String>,
    /// Return only when they run no task and hold no output that a job needs
    #[arg(long, conflicts_with = "undo")]
    wait: bool,
    /// Give them work again
    #[arg(long)]
    undo: bool,
}

impl Args {
    pub async fn run(self, client: Client) -> anyhow::Result<ExitCode> {
        loop {
            let executors = futures::future::try_join_all(
                self.executors.iter().map(|name| client.drain(name, self.undo)),
            )
            .await?;
            if !self.wait || executors.iter().all(|executor| executor.state() == v1::ExecutorState::Drained) {
                executors.iter().for_each(|executor| {
                    print::note(format_args!("executor {} is {}", executor.name, executor.state()))
                });
                return Ok(ExitCode::SUCCESS);
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}
