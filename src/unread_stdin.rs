//! Tells whether this command was given input on stdin, without taking any of it.

use std::io;

use procfs::process::Process;
use rustix::fs::{FileType, fstat};

/// An idle pipe that came from ssh or a CI runner does not count, and nor does a terminal.
pub fn is_given() -> bool {
    let Ok(stdin) = fstat(io::stdin()) else { return false };
    let has_bytes = || rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0);
    match FileType::from_raw_mode(stdin.st_mode) {
        FileType::RegularFile | FileType::Socket => has_bytes(),
        // In this order, since a writer may write and end in between.
        FileType::Fifo => follows_a_writer().unwrap_or(false) || has_bytes(),
        _ => false,
    }
}

/// The commands of a shell's pipeline have one parent. An earlier one may not have written yet.
fn follows_a_writer() -> Option<bool> {
    let (myself, pipe) = (Process::myself().ok()?, std::fs::read_link("/proc/self/fd/0").ok()?);
    let parent = Process::new(myself.stat().ok()?.ppid).ok()?;
    let writes = |id: &u32| std::fs::read_link(format!("/proc/{id}/fd/1")).is_ok_and(|stdout| stdout == pipe);
    Some(parent.task_main_thread().ok()?.children().ok()?.iter().any(writes))
}
