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
        let drain = |name| client.drain(name, self.undo);
        let mut executors =
            futures::future::try_join_all(self.executors.iter().map(String::as_str).map(drain)).await?;
        while self.wait && executors.iter().any(|executor| executor.state() != v1::ExecutorState::Drained) {
            tokio::time::sleep(Duration::from_millis(200)).await;
            executors = client.executors().await?.executors;
            executors.retain(|executor| self.executors.contains(&executor.name));
        }
        for name in &self.executors {
            // A pool releases an executor as soon as it is drained.
            let found = executors.iter().find(|executor| executor.name == *name);
            let state = found.map_or("gone".into(), |executor| executor.state().to_string());
            print::note(format_args!("executor {name} is {state}"));
        }
        Ok(ExitCode::SUCCESS)
    }
}
