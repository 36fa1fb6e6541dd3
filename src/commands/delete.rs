use std::process::ExitCode;

use gangway_client::Client;

use crate::print;

/// Delete finished jobs, and free the space of their output, logs and uploads
#[derive(clap::Args)]
pub struct Args {
    /// The jobs' ids
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
}

impl Args {
    pub async fn run(self, client: Client) -> anyhow::Result<ExitCode> {
        let deleted = futures::future::join_all(self.jobs.iter().map(|id| client.delete(id))).await;
        let mut code = ExitCode::SUCCESS;
        for (id, deleted) in self.jobs.iter().zip(deleted) {
            if print::unless_refused(deleted, &mut code)?.is_some() {
                print::note(format_args!("job {id} is deleted"));
            }
        }
        Ok(code)
    }
}
