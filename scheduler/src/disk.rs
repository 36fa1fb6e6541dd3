//! How much more may be stored in the state folder.

use std::path::PathBuf;
use std::time::Duration;

use gangway_common::Time;

const CHECKS: Duration = Duration::from_millis(100);
const MOST_RESERVED: u64 = 64 << 20;

pub struct Disk {
    folder: PathBuf,
    measured_at: Time,
    free: u64,
    reserve: u64,
}

impl Disk {
    pub fn of(folder: PathBuf) -> Disk {
        Disk { folder, measured_at: Time::ZERO, free: 0, reserve: 0 }
    }

    /// As of the last [`Self::take`].
    pub fn reserve(&self) -> u64 {
        self.reserve
    }

    /// Whether `bytes` more may be stored, given that `unsettled` more are on their way to the disk.
    ///
    /// A reserve is kept back. Half of it is for what is small, so that new jobs and bystanders go on when
    /// large ones have taken all that they may. The other half is for the journal.
    pub fn take(&mut self, bytes: u64, is_small: bool, unsettled: i64, now: Time) -> bool {
        let fits = |disk: &Disk| disk.free >= bytes + if is_small { disk.reserve / 2 } else { disk.reserve };
        if now - self.measured_at >= CHECKS || !fits(self) {
            self.measured_at = now;
            (self.free, self.reserve) = rustix::fs::statvfs(&self.folder).map_or((u64::MAX, 0), |disk| {
                let free = (disk.f_bavail * disk.f_frsize).saturating_add_signed(-unsettled);
                (free, MOST_RESERVED.min(disk.f_blocks * disk.f_frsize / 10))
            });
        }
        let fits = fits(self);
        self.free -= if fits { bytes } else { 0 };
        fits
    }
}
