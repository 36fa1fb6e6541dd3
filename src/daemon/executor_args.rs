use std::path::PathBuf;
use std::time::Duration;

use gangway_common::units::{parse_duration, parse_size};
use gangway_common::{Resources, limits};
use gangway_executor::{Config, machine_memory, machine_vcores};

#[derive(clap::Parser)]
pub struct ExecutorArgs {
    /// The executor's name, which no other live one may have [default: the host's name]
    #[arg(long)]
    pub name: Option<String>,
    /// The vcores to offer [default: what the machine or its cgroup allows]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(limits::VCORES)))]
    pub vcores: Option<u32>,
    /// The memory to offer [default: what the machine or its cgroup allows]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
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

    pub fn config(&self, access: PathBuf, work_dir: PathBuf) -> Config {
        Config {
            access,
            name: self.name(),
            capacity: Resources {
                vcores: self.vcores.unwrap_or_else(machine_vcores),
                memory: self.memory.unwrap_or_else(machine_memory),
            },
            work_dir,
            listen: None,
            advertise: None,
            disk_quota: self.disk_quota,
            kill_grace: self.kill_grace,
            drain_grace: self.drain_grace,
        }
    }
}
