use std::path::PathBuf;
use std::time::Duration;

use gangway_common::units::{parse_duration, parse_size};
use gangway_scheduler::{Config, Settings, read_config};

#[derive(clap::Parser)]
pub struct SchedulerArgs {
    /// Where to listen for clients and executors; 0.0.0.0:7480 lets other machines in
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7480")]
    pub listen: String,
    /// The address to put in the access files, if not the one listened on
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<String>,
    /// A file that sets up pools, in TOML or YAML
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How long a gang waits before vcores are reserved for it
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration)]
    starvation_threshold: Duration,
    /// How long an executor may be silent before its tasks run elsewhere
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_timeout)]
    executor_timeout: Duration,
    /// How long finished jobs are kept, with their output and logs
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = parse_timeout)]
    retention: Duration,
    /// How many finished jobs are kept at most
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..))]
    keep_jobs: u32,
    /// The most output that one job may have
    #[arg(long, value_name = "SIZE", default_value = "16GiB", value_parser = parse_size)]
    pub output_quota: u64,
    /// The largest file, folder or stdin that may be uploaded with a job
    #[arg(long, value_name = "SIZE", default_value = "16GiB", value_parser = parse_size)]
    pub upload_quota: u64,
    /// A folder in an object store, for shuffle files that no executor can take, and with --store for output and uploads
    #[arg(long, value_name = "URI", env = "GANGWAY_OBJECTS")]
    objects: Option<String>,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(500)..=Duration::from_secs(100 * 365 * 24 * 3600);
    Some(parse_duration(text)?)
        .filter(|timeout| allowed.contains(timeout))
        .ok_or("it must be from 500ms to 100 years".into())
}

impl SchedulerArgs {
    pub fn config(self, state_dir: PathBuf) -> anyhow::Result<Config> {
        let mut settings = Settings {
            executor_timeout: self.executor_timeout,
            retention: self.retention,
            kept_jobs: self.keep_jobs as usize,
            ..Settings::default()
        };
        settings.admission.starvation_threshold = self.starvation_threshold;
        Ok(Config {
            state_dir,
            pools: self.config.as_deref().map(read_config).transpose()?.unwrap_or_default(),
            listen: self.listen,
            advertise: self.advertise,
            settings,
            output_quota: self.output_quota,
            upload_quota: self.upload_quota,
            objects: super::objects(self.objects)?,
        })
    }
}
