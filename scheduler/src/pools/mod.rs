//! Providers, which start and stop the executors that the core's pools decide on.

pub mod archive;
mod bootstrap;
mod command;
mod config;
mod kube_client;
mod kubernetes;
mod pace;
mod process;
mod provider;
mod slurm;

use std::path::Path;

use gangway_proto::access::Access;

pub use bootstrap::{Bootstrap, Program};
pub use config::{PoolConfig, read as read_config};
pub use pace::{Pace, Pauses};
pub use provider::{Launch, Progress, Provider};

use self::config::ProviderConfig;
use crate::postgres::Receipts;

/// `cluster` tells this scheduler's executors from those of any other.
pub fn provider(
    config: &PoolConfig,
    access: Access,
    cluster: &str,
    state_dir: &Path,
    receipts: Option<Receipts>,
) -> Box<dyn Provider> {
    let PoolConfig { settings, provider, program, flags, work_dir } = config.clone();
    let bootstrap = Bootstrap { access, program, work_dir, flags, pooled: true };
    match provider {
        ProviderConfig::Local => Box::new(command::Commands::local(bootstrap, cluster, &settings, state_dir)),
        ProviderConfig::Command(own) => {
            Box::new(command::Commands::new(own, bootstrap, cluster, &settings, state_dir, receipts))
        }
        ProviderConfig::Kubernetes(own) => {
            Box::new(kubernetes::Kubernetes::new(*own, bootstrap, cluster, &settings))
        }
        ProviderConfig::Slurm(own) => Box::new(slurm::Slurm::new(own, bootstrap, cluster, &settings)),
    }
}
