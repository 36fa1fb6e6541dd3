//! The executor: it registers its vcores, pulls tasks over one stream, and runs them as processes.

mod address;
mod answers;
mod artifacts;
mod capacity;
mod compression;
mod counted_plan;
mod exchange;
mod gpus;
mod health;
mod input;
mod job;
mod leave;
mod nvidia;
mod outbox;
mod output;
mod program;
mod records;
mod refusals;
mod sandbox;
mod secrets;
mod services;
mod session;
mod shares;
mod task;
mod threads;
mod work_dir;
mod worker;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gangway_common::Amounts;
use gangway_common::job_file::check_name;
use gangway_common::placement::Traits;
use gangway_proto::access::Access;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use capacity::{machine_memory, machine_vcores};
pub use health::HealthCheck;
pub use nvidia::machine_gpus;
pub use sandbox::run_keeper_if_invoked;

use self::sandbox::Sandbox;
use self::session::{Ended, Life};
use self::work_dir::WorkDir;

#[derive(Clone, Debug)]
pub struct Config {
    /// It is read again for each connection, so it can be replaced while the executor runs.
    pub access: PathBuf,
    pub name: String,
    pub capacity: Amounts,
    /// The ids of the GPUs that `capacity` counts.
    pub gpus: Vec<String>,
    pub traits: Traits,
    /// Holds a file for each secret.
    pub secrets_dir: Option<PathBuf>,
    /// The most that cached artifacts may take. By default, a quarter of what is free, up to 32 GiB.
    pub cache_size: Option<u64>,
    pub work_dir: PathBuf,
    /// Where to listen for peers. By default, any port of the address that reaches the scheduler.
    pub listen: Option<String>,
    /// What peers dial, as `HOST` or `HOST:PORT`, if not the address listened on.
    pub advertise: Option<String>,
    /// The most that one job may keep on disk here. By default, half of what is free at the start.
    pub disk_quota: Option<u64>,
    /// From SIGTERM to SIGKILL, when a task is ended.
    pub kill_grace: Duration,
    /// How long running tasks get to finish when the executor is asked to leave.
    pub leave_grace: Duration,
    pub health_check: Option<HealthCheck>,
    /// It leaves by itself after this long.
    pub leave_after: Option<Duration>,
    /// A pool has launched it. It then exits once it is not wanted, and leaves nothing in its work folder.
    pub pooled: bool,
}

/// How the executor's owner steers it.
#[derive(Clone, Default)]
pub struct Controls {
    /// Finish what is running, within the grace period, and leave.
    pub leave: CancellationToken,
    /// End what is running, and leave.
    pub stop: CancellationToken,
    /// Becomes true once the scheduler has accepted the executor.
    pub registered: watch::Sender<bool>,
}

/// Runs until told to leave. It needs a program that calls
/// [`run_keeper_if_invoked`] first thing.
pub async fn run(config: Config, controls: Controls) -> anyhow::Result<()> {
    check_name(&config.name).map_err(anyhow::Error::msg)?;
    Access::load(&config.access)?;
    let (config, work_dir) = (Arc::new(config.clone()), Arc::new(WorkDir::open(&config).await?));
    let sandbox = Arc::new(Sandbox::new(work_dir.lock.try_clone()?, sandbox_settings(&config)));
    let leave = controls.leave.clone();
    let _timer = config.leave_after.map(|after| {
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(after).await;
            leave.cancel();
        }))
    });
    let live = async {
        while let Ended::GivenUp =
            Life::new(config.clone(), work_dir.clone(), sandbox.clone(), controls.clone())?.run().await?
            && !config.pooled
        {
            tracing::warn!("the scheduler gave this executor up, so it starts afresh");
        }
        Ok(())
    };
    let result = tokio::select! {
        result = live => result,
        never = work_dir.clone().keep_whole() => match never {},
    };
    gangway_objects::finish_aborts().await;
    if config.pooled {
        work_dir.remove(&config.access);
    }
    result
}

fn sandbox_settings(config: &Config) -> sandbox::Settings {
    let is_secret = |name: &OsString| name.as_encoded_bytes().starts_with(secrets::PREFIX.as_bytes());
    let mut withheld: Vec<_> = std::env::vars_os().map(|(name, _)| name).filter(is_secret).collect();
    withheld.extend(["GANGWAY_ACCESS", "GANGWAY_STORE"].map(OsString::from));
    // A pool's script leaves only these of Slurm's variables, and only for the executor's sake.
    if std::env::var_os("SLURM_JOB_ID").is_none() {
        withheld.extend(capacity::SLURM_ALLOCATION.map(OsString::from));
    }
    sandbox::Settings { vcores: config.capacity.vcores, kill_grace: config.kill_grace, withheld }
}

/// Runs what would hold up the event loop, such as work on files.
async fn off_loop<T: Send + 'static>(
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
