use std::process::ExitCode;

use bytesize::ByteSize;
use gangway_client::{Client, v1};
use gangway_common::units::count;

use crate::print;

/// List executors, with what is in use and what is reserved
#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self, client: Client) -> anyhow::Result<ExitCode> {
        let executors = client.executors().await?.executors;
        if self.json {
            return print::json(&executors);
        }
        let reserved = |holder: &v1::Holder| {
            format!("{} for job {} ({})", count(holder.vcores, "vcore"), holder.job, holder.name)
        };
        let row = |executor: &v1::Executor| {
            let used = |name| executor.used_resources.get(name).unwrap_or(&0);
            let resources =
                executor.resources.iter().map(|(name, units)| format!("{name}={}/{units}", used(name)));
            // Every executor has those, and --json shows them.
            let labels = executor.labels.iter().filter(|(key, _)| {
                !["hostname", "os", "arch"]
                    .iter()
                    .any(|usual| key.strip_prefix("kubernetes.io/") == Some(usual))
            });
            [
                executor.name.clone(),
                executor.state().to_string(),
                executor.address.clone(),
                format!("{}/{}", executor.used_vcores, executor.vcores),
                format!("{}/{}", ByteSize(executor.used_memory_bytes), ByteSize(executor.memory_bytes)),
                resources.collect::<Vec<_>>().join(","),
                executor.paused_tasks.to_string(),
                executor.reserved_for.as_ref().map_or("-".into(), reserved),
                labels.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","),
                executor.taints.join(","),
                executor.version.clone(),
                executor.capabilities.join(","),
                executor.reason.clone().unwrap_or_default(),
            ]
        };
        print::table(
            [
                "NAME",
                "STATE",
                "ADDRESS",
                "VCORES",
                "MEMORY",
                "RESOURCES",
                "PAUSED",
                "RESERVED",
                "LABELS",
                "TAINTS",
                "VERSION",
                "CAPABILITIES",
                "REASON",
            ],
            executors.iter().map(row),
        )?;
        Ok(ExitCode::SUCCESS)
    }
}
