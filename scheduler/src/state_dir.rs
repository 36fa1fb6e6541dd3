//! The state folder, which one scheduler at a time may use.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::Context;

pub const CLIENT_ACCESS: &str = "client.access";
pub const EXECUTOR_ACCESS: &str = "executor.access";
pub const JOIN_SCRIPT: &str = "join.sh";
pub const VIEW_TOKEN: &str = "view.token";
pub const CA_CERTIFICATE: &str = "ca.pem";
pub const CA_KEY: &str = "ca.key";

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

/// Replaces a file in one step, with mode 0600 from the start.
pub fn write_private(path: &Path, text: &str) -> anyhow::Result<()> {
    if std::fs::read_to_string(path).is_ok_and(|stored| stored == text) {
        return Ok(());
    }
    let write = || -> std::io::Result<()> {
        let dir = path.parent().unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        std::fs::File::open(dir)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
