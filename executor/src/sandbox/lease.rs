//! The lease: the time up to which the scheduler has promised not to give this executor up.
//!
//! The executor writes it into a file and keepers read it there, so tasks stop in time even if the
//! executor itself is frozen. Times are the machine's uptime.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use gangway_proto::time::uptime;

pub struct Lease(File);

impl Lease {
    pub(super) fn in_file(file: File) -> Lease {
        Lease(file)
    }

    pub(super) fn file(&self) -> &File {
        &self.0
    }

    pub fn set(&self, until: Duration) -> io::Result<()> {
        let millis = u64::try_from(until.as_millis()).unwrap_or(u64::MAX);
        Ok(rustix::io::pwrite(&self.0, &millis.to_le_bytes(), 0).map(drop)?)
    }

    pub async fn until_held(&self) {
        while read(&self.0).is_ok_and(|until| until <= uptime()) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

pub(super) fn read(file: impl AsFd) -> io::Result<Duration> {
    let mut millis = [0; 8];
    rustix::io::pread(file, &mut millis, 0)?;
    Ok(Duration::from_millis(u64::from_le_bytes(millis)))
}
