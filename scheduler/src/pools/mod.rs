//! Providers, which start and stop the executors that the core's pools decide on.

pub mod archive;
mod bootstrap;
mod command;
mod config;
mod kube_client;
mod kubernetes;
mod pace;
mod slurm;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use gangway_proto::access::Access;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

pub use bootstrap::{Bootstrap, Program};
pub use config::{PoolConfig, read as read_config};
pub use pace::{Pace, Pauses};

use self::config::ProviderConfig;
use crate::postgres::Receipts;

/// How long a provider's command may take to answer.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(300);

/// One executor, from when it is asked for until nothing is left of it.
#[derive(Clone)]
pub struct Launch {
    pub name: String,
    pub slot: u32,
}

pub enum Progress {
    /// With what it waits for, if that is known.
    Underway(Option<String>),
    Ended(String),
}

/// Launches go by name, so a scheduler that restarts needs nothing else to find them again.
#[tonic::async_trait]
pub trait Provider: Send + Sync {
    async fn start(&self, launch: &Launch) -> anyhow::Result<()>;

    /// It must also succeed for a launch that has ended, or that was never started.
    async fn stop(&self, launch: &Launch) -> anyhow::Result<()>;

    /// Every launch of this pool that exists.
    async fn list(&self) -> anyhow::Result<BTreeMap<String, Progress>>;

    /// Between two calls of `list`.
    fn pauses(&self) -> Pauses {
        Pauses::SHARED
    }
}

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

/// Executors inherit the scheduler's environment, and tasks theirs, so its own credentials are taken out.
fn child(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_remove("GANGWAY_ACCESS").env_remove("GANGWAY_STORE").env_remove("PGPASSWORD");
    command
}

/// Gives its stdout, or fails with its last words.
async fn output(mut command: Command, stdin: &[u8]) -> anyhow::Result<String> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    let feed = child.stdin.take().map(|mut pipe| async move { _ = pipe.write_all(stdin).await });
    let run = async { tokio::join!(futures::future::OptionFuture::from(feed), child.wait_with_output()).1 };
    let output = tokio::time::timeout(COMMAND_TIMEOUT, run)
        .await
        .with_context(|| format!("{program} does not end"))??;
    ensure!(output.status.success(), "{program} ended with {}{}", output.status, last_words(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The end of a log on one line, after a colon.
fn last_words(log: &[u8]) -> String {
    let end = String::from_utf8_lossy(&log[log.len().saturating_sub(600)..]);
    let mut lines: Vec<_> = end
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.contains(" INFO "))
        .rev()
        .take(3)
        .collect();
    lines.reverse();
    if lines.is_empty() {
        String::new()
    } else {
        format!(": {}", lines.join("; ").replace(char::is_control, " "))
    }
}
