use std::path::PathBuf;
use std::time::Duration;

use gangway_common::Amounts;
use gangway_common::units::{parse_duration, parse_size};
use gangway_executor::{Config, HealthCheck};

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
    #[arg(long = "drain-grace", value_name = "DURATION", default_value = "20s", value_parser = parse_duration)]
    leave_grace: Duration,
    /// A shell command that must succeed for the executor to get work. It runs at start, now and then, and
    /// after a task fails. The last line that it prints is shown as the reason
    #[arg(long, value_name = "COMMAND", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    health_check: Option<String>,
    /// How often the health check runs. While it fails, that is at least every 5s
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_interval, requires = "health_check")]
    health_interval: Duration,
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?).filter(|interval| !interval.is_zero()).ok_or("it must be above zero".into())
}

impl ExecutorArgs {
    pub fn name(&self) -> String {
        self.name.clone().unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned())
    }

    /// `offer` is from before a restart, and takes the place of a new look at the machine.
    pub fn config(
        &self,
        access: PathBuf,
        work_dir: PathBuf,
        offer: Option<(Amounts, Vec<String>)>,
    ) -> anyhow::Result<Config> {
        let (capacity, gpus) = offer.map_or_else(|| self.offer.capacity(), Ok)?;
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
            leave_grace: self.leave_grace,
            health_check: self
                .health_check
                .clone()
                .map(|command| HealthCheck { command, interval: self.health_interval }),
            leave_after: None,
            pooled: false,
        })
    }
}
