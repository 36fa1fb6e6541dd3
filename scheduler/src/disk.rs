//! How much more may be stored in the state folder.

use std::path::PathBuf;
use std::time::Duration;

use gangway_common::Time;

const CHECKS: Duration = Duration::from_millis(100);

pub struct Disk {
    folder: PathBuf,
    measured_at: Time,
    usable: u64,
}

impl Disk {
    pub fn of(folder: PathBuf) -> Disk {
        Disk { folder, measured_at: Time::ZERO, usable: 0 }
    }

    /// Whether `bytes` more may be stored. A reserve is kept back, so that running jobs can still finish.
    pub fn take(&mut self, bytes: u64, now: Time) -> bool {
        if now - self.measured_at >= CHECKS {
            self.measured_at = now;
            self.usable = rustix::fs::statvfs(&self.folder).map_or(u64::MAX, |disk| {
                let reserve = (disk.f_blocks * disk.f_frsize / 10).min(64 << 20);
                (disk.f_bavail * disk.f_frsize).saturating_sub(reserve)
            });
        }
        self.usable.checked_sub(bytes).map(|left| self.usable = left).is_some()
    }
}
