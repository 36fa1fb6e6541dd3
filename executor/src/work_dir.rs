//! The executor's folder, which one executor at a time can hold, and from which a host's cleaner may take anything.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use parking_lot::Mutex;
use walkdir::WalkDir;

use crate::Config;
use crate::off_loop::off_loop;
use crate::saved::{self, Packer, Unpacker};

/// The keepers of an executor that has just died hold its lock until their tasks have gone.
const LOCK_WAIT: Duration = Duration::from_secs(2);

const MENDINGS: Duration = Duration::from_secs(2);
const ID: &str = "executor.id";
const LOCK: &str = "executor.lock";

const LARGEST_DEFAULT_CACHE: u64 = 32 << 30;

pub struct WorkDir {
    dir: PathBuf,
    /// The folder itself, locked, until it is removed. That outlasts the lock file, and keeps systemd-tmpfiles out.
    held: Mutex<Option<File>>,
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
    pub scripts: PathBuf,
}

impl WorkDir {
    pub async fn open(config: &Config) -> anyhow::Result<WorkDir> {
        let dir = std::path::absolute(&config.work_dir)?;
        let context = || format!("cannot use the work folder {}", dir.display());
        make_folder(&dir).with_context(context)?;
        let lock = File::options().read(true).write(true).create(true).truncate(false).open(dir.join(LOCK));
        let (lock, held) = (lock.with_context(context)?, File::open(&dir).with_context(context)?);
        let deadline = tokio::time::Instant::now() + LOCK_WAIT;
        loop {
            let locked = match held.try_lock() {
                // Some network filesystems lock only files.
                Ok(()) | Err(TryLockError::Error(_)) => lock.try_lock(),
                taken => taken,
            };
            match locked {
                Ok(()) => return Self::prepare(&dir, held, lock, config).with_context(context),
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

    /// Runs `create`, which makes something in one of the folders, and again if that folder had been deleted.
    pub fn make<T>(&self, create: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match create() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.mend().and_then(|()| create()),
            made => made,
        }
    }

    /// So that after a restart the scheduler still knows the executor by its folder.
    pub async fn keep_whole(self: Arc<Self>) -> Infallible {
        loop {
            tokio::time::sleep(MENDINGS).await;
            let this = self.clone();
            _ = off_loop(move || this.mend()).await;
        }
    }

    fn mend(&self) -> io::Result<()> {
        let mut held = self.held.lock();
        let Some(held) = held.as_mut() else { return Ok(()) };
        if !self.dir.try_exists()? {
            make_folder(&self.dir)?;
            *held = File::open(&self.dir)?;
            _ = held.try_lock();
        }
        if !self.dir.join(ID).try_exists()? {
            fs::write(self.dir.join(ID), &self.home)?;
        }
        self.folders().into_iter().try_for_each(make_folder)
    }

    fn folders(&self) -> [&Path; 4] {
        [&self.exchange, &self.cache, &self.tasks, &self.scripts]
    }

    /// Takes away only what is the executor's own.
    pub fn remove(&self, access: &Path) {
        let (dir, _held) = (&self.dir, self.held.lock().take());
        let programs = dir.join("gangway-programs");
        self.folders().into_iter().chain([&*programs]).for_each(|folder| _ = remove_tree(folder));
        let own_access = std::path::absolute(access).ok().filter(|path| path.parent() == Some(dir));
        [dir.join(ID), dir.join(LOCK)]
            .into_iter()
            .chain(own_access)
            .for_each(|file| _ = fs::remove_file(file));
        _ = fs::remove_dir(dir);
    }

    fn prepare(dir: &Path, held: File, lock: File, config: &Config) -> io::Result<WorkDir> {
        let home = dir.join(ID);
        let [exchange, cache, tasks, scripts] = folders_in(dir);
        if !home.try_exists()? {
            fs::write(&home, gangway_proto::access::random_id())?;
        }
        // What an earlier executor left here was given up with it.
        for folder in [&exchange, &cache, &tasks, &scripts] {
            if folder.try_exists()? {
                remove_tree(folder)?;
            }
            make_folder(folder)?;
        }
        let free = rustix::fs::statvfs(&exchange).map(|disk| disk.f_bavail * disk.f_frsize)?;
        Ok(WorkDir {
            dir: dir.into(),
            held: Mutex::new(Some(held)),
            home: fs::read_to_string(home)?,
            lock,
            exchange,
            disk_quota: config.disk_quota.unwrap_or(free / 2),
            cache,
            cache_size: config.cache_size.unwrap_or(LARGEST_DEFAULT_CACHE.min(free / 4)),
            tasks,
            scripts,
        })
    }

    pub fn save(&self, packer: &Packer) -> saved::WorkDir {
        let WorkDir {
            dir,
            held,
            home,
            lock,
            disk_quota,
            cache_size,
            exchange: _,
            cache: _,
            tasks: _,
            scripts: _,
        } = self;
        saved::WorkDir {
            dir: dir.as_os_str().as_encoded_bytes().into(),
            held: packer.file(held.lock().as_ref().unwrap_or(lock)),
            lock: packer.file(lock),
            home: home.clone(),
            disk_quota: *disk_quota,
            cache_size: *cache_size,
        }
    }

    /// It also deletes what was not saved, such as files that were still being deleted.
    pub fn restore(saved: saved::WorkDir, unpacker: &Unpacker) -> io::Result<WorkDir> {
        let saved::WorkDir { dir, held, lock, home, disk_quota, cache_size } = saved;
        let dir = PathBuf::from(OsString::from_vec(dir));
        let (folders, in_use) = (folders_in(&dir), BTreeSet::from_iter(unpacker.all_paths()));
        let found = folders.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
        let unused: Vec<_> = found.filter(|path| !in_use.contains(path)).collect();
        tokio::task::spawn_blocking(move || {
            unused.iter().for_each(|path| _ = fs::remove_file(path).or_else(|_| remove_tree(path)))
        });
        let [exchange, cache, tasks, scripts] = folders;
        let (held, lock) = (Mutex::new(Some(unpacker.file(held)?.into())), unpacker.file(lock)?.into());
        Ok(WorkDir { dir, held, home, lock, exchange, disk_quota, cache, cache_size, tasks, scripts })
    }
}

fn folders_in(dir: &Path) -> [PathBuf; 4] {
    ["exchange", "cache", "tasks", "scripts"].map(|name| dir.join(format!("gangway-{name}")))
}

fn make_folder(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Removes a folder, with what a task has made read-only in it.
pub fn remove_tree(root: &Path) -> io::Result<()> {
    fs::remove_dir_all(root).or_else(|_| {
        let folders = WalkDir::new(root).into_iter().flatten().filter(|entry| entry.file_type().is_dir());
        folders.for_each(|folder| _ = fs::set_permissions(folder.path(), Permissions::from_mode(0o700)));
        fs::remove_dir_all(root)
    })
}
