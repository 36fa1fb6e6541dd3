//! How a client finds its cluster.

use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::io::{Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use gangway_client::{Access, Client};

use crate::daemon::user_state_dir;

/// Holds the path of an access file, and is locked for as long as its `gangway up` runs.
const UP: &str = "up.lock";

#[derive(clap::Args)]
pub struct ClusterArgs {
    /// The cluster's client.access file [default: $GANGWAY_ACCESS, then that of a running `gangway up`]
    #[arg(long, global = true, value_name = "FILE")]
    access: Option<PathBuf>,
}

impl ClusterArgs {
    /// `None` if no cluster is configured.
    pub fn find(&self) -> Option<PathBuf> {
        let from_env =
            || std::env::var_os("GANGWAY_ACCESS").filter(|path| !path.is_empty()).map(PathBuf::from);
        self.access.clone().or_else(from_env).or_else(running_up)
    }

    pub fn path(&self) -> anyhow::Result<PathBuf> {
        self.find().context(
            "no cluster is configured\nhint: start one with `gangway up`, or set GANGWAY_ACCESS to a scheduler's client.access",
        )
    }

    pub fn client(&self) -> anyhow::Result<Client> {
        client_from(&self.path()?)
    }
}

pub fn client_from(path: &Path) -> anyhow::Result<Client> {
    Client::new(&Access::load(path)?).with_context(|| format!("cannot use {}", path.display()))
}

fn running_up() -> Option<PathBuf> {
    let (mut file, mut path) = (File::open(user_state_dir().ok()?.join(UP)).ok()?, Vec::new());
    let is_held = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    (is_held && file.read_to_end(&mut path).is_ok_and(|len| len > 0)).then(|| OsString::from_vec(path).into())
}

/// Makes `access` this user's default cluster, for as long as the returned file is open.
pub fn announce(access: &Path) -> anyhow::Result<File> {
    let dir = user_state_dir()?;
    std::fs::create_dir_all(&dir)?;
    let mut file = File::options().write(true).create(true).truncate(false).open(dir.join(UP))?;
    file.try_lock().context("another `gangway up` is running")?;
    file.set_len(0)?;
    file.write_all(access.as_os_str().as_bytes())?;
    Ok(file)
}
