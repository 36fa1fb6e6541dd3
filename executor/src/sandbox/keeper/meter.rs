//! Reaps a task's processes, and adds up what they used.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use gangway_common::protocol::Usage;
use rustix::process::{Pid, getpid};

use crate::sandbox::exit::Handling;
use crate::sandbox::tree;

/// The kernel knows each process's own peak. That of several together has to be sampled.
const SAMPLES: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Meter {
    pub usage: Usage,
    pub handling: Handling,
    next_sample: Option<Duration>,
}

impl Meter {
    /// A child that has ended, if there is one. It fails with ECHILD when there are no children.
    #[allow(unsafe_code)]
    pub fn reap(&mut self) -> io::Result<Option<(Pid, ExitStatus)>> {
        let mut status = 0;
        // SAFETY: `rusage` is plain numbers, for which zero is valid, and both pointers outlive the call.
        // Only this system call gives the peak memory of one child, and rustix does not have it.
        let (pid, used) = unsafe {
            let mut used: libc::rusage = std::mem::zeroed();
            (libc::wait4(-1, &mut status, libc::WNOHANG, &mut used), used)
        };
        if pid < 0 {
            return Err(io::Error::last_os_error());
        }
        let seconds = |time: libc::timeval| time.tv_sec as f32 + time.tv_usec as f32 / 1e6;
        self.usage.cpu_seconds += seconds(used.ru_utime) + seconds(used.ru_stime);
        self.note_peak(used.ru_maxrss as u64);
        Ok(Pid::from_raw(pid).map(|pid| (pid, ExitStatus::from_raw(status))))
    }

    /// Returns whether one was due, and how long until the next is.
    pub fn sample(&mut self, now: Duration) -> (bool, Duration) {
        let due = *self.next_sample.get_or_insert(now + SAMPLES / 5);
        if due > now {
            return (false, due - now);
        }
        let bytes: u64 = tree::descendants(getpid()).into_iter().map(|pid| self.inspect(pid)).sum();
        self.note_peak(bytes >> 10);
        self.next_sample = Some(now + SAMPLES);
        (true, SAMPLES)
    }

    /// Notes how a process handles signals, which shows until it is reaped. Returns the bytes that it holds.
    pub fn inspect(&mut self, pid: Pid) -> u64 {
        let Some(process) = tree::status(pid) else { return 0 };
        self.handling = self.handling.max(Handling::of(&process));
        tree::memory_of(&process)
    }

    fn note_peak(&mut self, kib: u64) {
        self.usage.peak_memory_kib = self.usage.peak_memory_kib.max(kib.try_into().unwrap_or(u32::MAX));
    }
}
