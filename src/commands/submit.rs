use std::process::ExitCode;

use gangway_client::Client;

use crate::job_args::JobArgs;
use crate::print;

/// Queue a job and print its id
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArgs,
}

impl Args {
    pub async fn run(self, client: Client) -> anyhow::Result<ExitCode> {
        let mut request = self.job.request()?;
        self.job.upload(&client, &mut request).await?;
        print::result(client.submit(request).await?.id)?;
        Ok(ExitCode::SUCCESS)
    }
}
