//! The state folder, which one scheduler at a time may use.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::Context;

/// Makes the folder if need be. It is this process's for as long as the returned file is open.
pub fn claim(dir: &Path) -> anyhow::Result<File> {
    let private = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    private.with_context(|| format!("cannot make the state folder {}", dir.display()))?;
    lock(dir).with_context(|| format!("cannot use the state folder {}", dir.display()))
}

fn lock(dir: &Path) -> anyhow::Result<File> {
    let file = File::options().append(true).create(true).open(dir.join("scheduler.lock"))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => anyhow::bail!("another scheduler is using it"),
        locked => Ok(locked.map(|()| file)?),
    }
}
