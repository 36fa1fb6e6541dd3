use std::process::ExitCode;
use std::time::Duration;

use gangway_client::{Client, v1};

use crate::print;

const LOOKS: Duration = Duration::from_millis(100);

/// Restart executors, one at a time, on the binary that is now installed; their tasks go on
#[derive(clap::Args)]
pub struct Args {
    /// The executors' names
    #[arg(required_unless_present = "all", value_name = "EXECUTOR")]
    executors: Vec<String>,
    /// Every executor that is not down
    #[arg(long, conflicts_with = "executors")]
    all: bool,
}

impl Args {
    pub async fn run(mut self, client: Client) -> anyhow::Result<ExitCode> {
        if self.all {
            let listed = client.executors().await?.executors.into_iter();
            let present = listed.filter(|executor| executor.state() != v1::ExecutorState::Down);
            self.executors = present.map(|executor| executor.name).collect();
        }
        let mut code = ExitCode::SUCCESS;
        for name in &self.executors {
            let Some(asked) = print::unless_refused(client.restart(name, "").await, &mut code)? else {
                continue;
            };
            // An executor that is lost on the way ends the command, since the new binary may be what lost it.
            match follow(&client, name, asked).await? {
                v1::Restart { refusal: Some(cause), .. } => {
                    print::note(format_args!("error: executor {name} goes on as it was: {cause}"));
                    code = ExitCode::FAILURE;
                }
                v1::Restart { version, .. } => {
                    print::note(format_args!("executor {name} has restarted, and runs Gangway {version}"));
                }
            }
        }
        Ok(code)
    }
}

/// It says only what is still waited for at the next look, since most waits are over at once.
async fn follow(client: &Client, name: &str, mut restart: v1::Restart) -> anyhow::Result<v1::Restart> {
    let mut said = None;
    while !restart.done {
        tokio::time::sleep(LOOKS).await;
        let now = client.restart(name, &restart.ticket).await?;
        if let Some(what) =
            now.waits_for.as_ref().filter(|_| now.waits_for == restart.waits_for && now.waits_for != said)
        {
            print::note(format_args!("executor {name} waits for {what}"));
            said = Some(what.clone());
        }
        restart = now;
    }
    Ok(restart)
}
