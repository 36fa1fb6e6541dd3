use std::process::ExitCode;

use gangway_client::Client;

use crate::{follow, print};

/// Wait for jobs to finish, and exit 0 only if they all succeeded
#[derive(clap::Args)]
pub struct Args {
    /// The jobs' ids
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
}

impl Args {
    pub async fn run(self, client: Client) -> anyhow::Result<ExitCode> {
        let mut code = ExitCode::SUCCESS;
        for id in &self.jobs {
            let ended = match follow::to_end(&client, id, &follow::progress_bar()).await {
                Ok(job) => Ok(job),
                Err(error) => Err(error.downcast()?),
            };
            let Some(job) = print::unless_refused(ended, &mut code)? else { continue };
            if print::ending(&job) != ExitCode::SUCCESS {
                code = ExitCode::FAILURE;
            }
        }
        Ok(code)
    }
}
