//! What an executor is started with, and how its owner steers it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gangway_common::Amounts;
use gangway_common::placement::Traits;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::health::HealthCheck;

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
    /// Restart on the binary that is now at the path that it was started by.
    pub restart: Arc<Notify>,
    /// Becomes true once the scheduler has accepted the executor.
    pub registered: watch::Sender<bool>,
}
