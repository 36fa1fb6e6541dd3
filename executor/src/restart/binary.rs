//! The file that an executor restarts on.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use gangway_common::units::brief;
use gangway_proto::version::Version;
use prost::Message;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};

use super::check::{FLAG, Needs, Verdict};
use super::startup::{STATE_VARIABLE, hold_signals};
use crate::saved::Parcel;

const CHECK_TIME: Duration = Duration::from_secs(60);

/// One that has said that it can take over.
pub struct Binary {
    path: PathBuf,
    stamp: Stamp,
    needs: Needs,
    version: String,
}

/// It differs once a file has been replaced or written to.
#[derive(PartialEq)]
struct Stamp {
    file: (u64, u64),
    changed: (i64, i64),
}

impl Stamp {
    fn of(path: &Path) -> io::Result<Stamp> {
        path.metadata()
            .map(|file| Stamp { file: (file.dev(), file.ino()), changed: (file.ctime(), file.ctime_nsec()) })
    }
}

impl Binary {
    pub async fn check(path: &Path, needs: Needs) -> Result<Binary, String> {
        let cannot = |version: &str, cause: String| {
            format!("{}{version} cannot take over from {}: {cause}", path.display(), Version::own())
        };
        let stamp = Stamp::of(path).map_err(|error| cannot("", error.to_string()))?;
        match ask(path, &needs).await.map_err(|error| cannot("", error.to_string()))? {
            Verdict { version, refusal: None } => Ok(Binary { path: path.into(), stamp, needs, version }),
            Verdict { version, refusal: Some(cause) } => {
                Err(cannot(&format!(", which is {version},"), cause))
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether its answer still stands.
    pub fn was_checked_for(&self, needs: &Needs) -> bool {
        self.needs == *needs && Stamp::of(&self.path).is_ok_and(|stamp| stamp == self.stamp)
    }

    /// Replaces this process, keeping its id, its flags and `files`. No destructor runs.
    pub fn exec(&self, parcel: &Parcel, files: &[OwnedFd]) -> io::Result<Infallible> {
        tracing::info!(
            tasks = parcel.executor.life.tasks.len(),
            "restarting on {}, {}",
            self.path.display(),
            self.version
        );
        let mut state = File::from(memfd_create("gangway-restart", MemfdFlags::CLOEXEC)?);
        state.write_all(&parcel.encode_to_vec())?;
        state.rewind()?;
        for file in files.iter().map(AsFd::as_fd).chain([state.as_fd()]) {
            fcntl_setfd(file, FdFlags::empty())?;
        }
        let (mut command, mut arguments) = (std::process::Command::new(&self.path), std::env::args_os());
        command.arg0(arguments.next().unwrap_or_default()).args(arguments);
        command.env(STATE_VARIABLE, format!("{}:{}", std::process::id(), state.as_raw_fd()));
        let _held = hold_signals();
        Err(command.exec())
    }
}

async fn ask(path: &Path, needs: &Needs) -> io::Result<Verdict> {
    let mut command = tokio::process::Command::new(path);
    command.arg(FLAG).arg(serde_json::to_string(needs)?).args(std::env::args_os().skip(1));
    let run =
        tokio::time::timeout(CHECK_TIME, command.stdin(Stdio::null()).kill_on_drop(true).output()).await;
    let Output { status, stdout, stderr } =
        run.map_err(|_| io::Error::other(format!("it did not answer within {}", brief(CHECK_TIME))))??;
    serde_json::from_slice(&stdout).ok().filter(|_| status.success()).ok_or_else(|| {
        let complaint = String::from_utf8_lossy(&stderr);
        let complaint = complaint.lines().next().unwrap_or("it printed no error");
        io::Error::other(format!(
            "it is damaged, is not gangway-executor, or refuses this executor's flags ({status}): {complaint:.300}"
        ))
    })
}
