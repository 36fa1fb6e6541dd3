use std::path::PathBuf;
use std::time::Duration;

use gangway_common::units::{parse_duration, parse_size};
use gangway_executor::Config;

use super::offer_args::OfferArgs;

#[derive(clap::Parser)]
pub struct ExecutorArgs {
    /// The executor's name, which no other live one may have [default: the host's name]
    #[arg(long)]
    pub name: Option<String>,
    #[command(flatten)]
    pub offer: OfferArgs,
    /// A folder with a file for each of the `secrets` that jobs may name
    #[arg(long, value_name = "DIR")]
    secrets_dir: Option<PathBuf>,
    /// The most that cached artifacts may take [default: a quarter of the free space, up to 32GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    cache_size: Option<u64>,
    /// The most that one job may keep in the work folder [default: half of its free space]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    disk_quota: Option<u64>,
    /// The time from SIGTERM to SIGKILL when a task is ended
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration)]
    kill_grace: Duration,
    /// How long running tasks get to finish after the executor gets SIGTERM
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = parse_duration)]
    drain_grace: Duration,
}

impl ExecutorArgs {
    pub fn name(&self) -> String {
        self.name.clone().unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned())
    }

    pub fn config(&self, access: PathBuf, work_dir: PathBuf) -> anyhow::Result<Config> {
        let (capacity, gpus) = self.offer.capacity()?;
        Ok(Config {
            access,
            name: self.name(),
            capacity,
            gpus,
            traits: self.offer.traits(&self.name()),
            secrets_dir: self.secrets_dir.clone(),
            cache_size: self.cache_size,
            work_dir,
            listen: None,
            advertise: None,
            disk_quota: self.disk_quota,
            kill_grace: self.kill_grace,
            drain_grace: self.drain_grace,
            leave_after: None,
            pooled: false,
        })
    }
}
