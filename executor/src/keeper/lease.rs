//! The lease: the time up to which the scheduler has promised not to give this executor up.
//!
//! The executor writes it into a file and keepers read it there, so tasks stop in time even if the
//! executor itself is frozen.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

pub use gangway_proto::time::uptime as now;

pub fn write(file: impl AsFd, until: Duration) -> io::Result<()> {
    let millis = u64::try_from(until.as_millis()).unwrap_or(u64::MAX);
    Ok(rustix::io::pwrite(file, &millis.to_le_bytes(), 0).map(drop)?)
}

pub async fn until_held(file: impl AsFd) {
    while read(&file).is_ok_and(|until| until <= now()) {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub fn read(file: impl AsFd) -> io::Result<Duration> {
    let mut millis = [0; 8];
    rustix::io::pread(file, &mut millis, 0)?;
    Ok(Duration::from_millis(u64::from_le_bytes(millis)))
}
