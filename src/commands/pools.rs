use std::process::ExitCode;

use gangway_client::{Client, v1};

use crate::print;

/// List pools, with their executors and any trouble in launching more
#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self, client: Client) -> anyhow::Result<ExitCode> {
        let pools = client.pools().await?;
        if self.json {
            return print::json(&pools);
        }
        let row = |pool: v1::Pool| {
            let [executors, launching, stopping, least, most, vcores] = [
                pool.num_executors,
                pool.launching,
                pool.stopping,
                pool.min_executors,
                pool.max_executors,
                pool.vcores,
            ]
            .map(|count| count.to_string());
            [
                pool.name,
                pool.provider,
                executors,
                launching,
                stopping,
                least,
                most,
                vcores,
                pool.waiting_for.or(pool.error).unwrap_or_default(),
            ]
        };
        print::table(
            ["NAME", "PROVIDER", "EXECUTORS", "LAUNCHING", "STOPPING", "MIN", "MAX", "VCORES", "NOTE"],
            pools.into_iter().map(row),
        )?;
        Ok(ExitCode::SUCCESS)
    }
}
