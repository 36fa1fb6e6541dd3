//! The executor's folder, which one executor at a time can hold.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};

use crate::keeper::Delegated;
use crate::{Config, artifacts};

/// The keepers of an executor that has just died hold its lock until their tasks have gone.
const LOCK_WAIT: Duration = Duration::from_secs(2);

const LARGEST_DEFAULT_CACHE: u64 = 32 << 30;

pub struct WorkDir {
    /// Identifies the folder to the scheduler.
    pub home: String,
    /// Locked, and shared with keepers. It holds the lease.
    pub lock: File,
    /// For data between stages.
    pub exchange: PathBuf,
    pub disk_quota: u64,
    pub cache: PathBuf,
    pub cache_size: u64,
    /// For the private folders of tasks with artifacts.
    pub tasks: PathBuf,
    pub cgroup: Option<Delegated>,
}

impl WorkDir {
    pub async fn open(config: &Config) -> anyhow::Result<WorkDir> {
        let dir = std::path::absolute(&config.work_dir)?;
        let context = || format!("cannot use the work folder {}", dir.display());
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir).with_context(context)?;
        let lock = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(dir.join("executor.lock"));
        let lock = lock.with_context(context)?;
        let deadline = tokio::time::Instant::now() + LOCK_WAIT;
        loop {
            match lock.try_lock() {
                Ok(()) => return Self::prepare(&dir, lock, config).with_context(context),
                Err(TryLockError::Error(error)) => return Err(error).with_context(context),
                Err(TryLockError::WouldBlock) if tokio::time::Instant::now() >= deadline => {
                    bail!(
                        "another executor is using the work folder {}; give each its own --work-dir",
                        dir.display()
                    )
                }
                Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }

    /// Takes away only what is the executor's own.
    pub fn remove(&self, access: &Path) {
        let Some(dir) = self.exchange.parent() else { return };
        [&self.exchange, &self.cache, &self.tasks, &dir.join("gangway-programs")]
            .into_iter()
            .for_each(|folder| _ = artifacts::remove(folder));
        let own_access = std::path::absolute(access).ok().filter(|path| path.parent() == Some(dir));
        [dir.join("executor.id"), dir.join("executor.lock")]
            .into_iter()
            .chain(own_access)
            .for_each(|file| _ = fs::remove_file(file));
        _ = fs::remove_dir(dir);
    }

    fn prepare(dir: &Path, lock: File, config: &Config) -> io::Result<WorkDir> {
        let home = dir.join("executor.id");
        let [exchange, cache, tasks] =
            ["exchange", "cache", "tasks"].map(|name| dir.join(format!("gangway-{name}")));
        if !home.try_exists()? {
            fs::write(&home, gangway_proto::access::random_id())?;
        }
        // What an earlier executor left here was given up with it.
        for folder in [&exchange, &cache, &tasks] {
            if folder.try_exists()? {
                artifacts::remove(folder)?;
            }
            fs::DirBuilder::new().mode(0o700).create(folder)?;
        }
        let free = rustix::fs::statvfs(&exchange).map(|disk| disk.f_bavail * disk.f_frsize)?;
        let cgroup = Delegated::claim().inspect_err(|error| {
            tracing::info!(
                "tasks' memory is counted but not enforced, for want of a delegated cgroup: {error}"
            )
        });
        Ok(WorkDir {
            home: fs::read_to_string(home)?,
            lock,
            exchange,
            disk_quota: config.disk_quota.unwrap_or(free / 2),
            cache,
            cache_size: config.cache_size.unwrap_or(LARGEST_DEFAULT_CACHE.min(free / 4)),
            tasks,
            cgroup: cgroup.ok(),
        })
    }
}
