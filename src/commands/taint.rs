use std::process::ExitCode;

use gangway_client::{Client, v1};

use crate::print;

/// Add taints to a live executor, or take them off
///
/// NoSchedule keeps new work off it, PreferNoSchedule does so while there is room elsewhere, and NoExecute
/// also evicts what is running. Work with a matching toleration is not affected.
#[derive(clap::Args)]
pub struct Args {
    /// The executor's name
    executor: String,
    /// KEY[=VALUE]:EFFECT adds a taint. KEY[=VALUE][:EFFECT]- takes off those that match
    #[arg(required = true, value_name = "TAINT")]
    taints: Vec<String>,
}

impl Args {
    pub async fn run(self, client: Client) -> anyhow::Result<ExitCode> {
        let remove =
            self.taints.iter().filter_map(|text| text.strip_suffix('-')).map(str::to_owned).collect();
        let add = self.taints.into_iter().filter(|text| !text.ends_with('-')).collect();
        let executor = client.taint(v1::TaintExecutorRequest { name: self.executor, add, remove }).await?;
        let taints = if executor.taints.is_empty() { "no taints".into() } else { executor.taints.join(", ") };
        print::note(format_args!("executor {} has {taints}", executor.name));
        Ok(ExitCode::SUCCESS)
    }
}
