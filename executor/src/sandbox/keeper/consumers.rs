//! Tells a process that is finishing its input, as in `tee >(gzip >f)`, from one that was left behind.

use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, Mode, OFlags, Stat, fstat, open, stat};
use rustix::process::{Pid, getpid};

use crate::sandbox::tree;

pub struct Consumers {
    /// The task's own inputs, which any process may have inherited.
    inputs: Vec<Stat>,
}

impl Consumers {
    pub fn new(inputs: &[Option<OwnedFd>]) -> Consumers {
        Consumers { inputs: inputs.iter().flatten().filter_map(|pipe| fstat(pipe).ok()).collect() }
    }

    pub fn are_at_work(&self) -> bool {
        let mut processes = tree::descendants(getpid()).into_iter();
        processes.any(|pid| self.has_all_its_input(pid) == Some(true) && !is_in_the_background(pid))
    }

    /// Whether its stdin is a pipe that nothing can write to any more.
    fn has_all_its_input(&self, pid: Pid) -> Option<bool> {
        let path = format!("/proc/{pid}/fd/0");
        let stdin = stat(&path).ok()?;
        let is_same = |input: &Stat| (input.st_dev, input.st_ino) == (stdin.st_dev, stdin.st_ino);
        if FileType::from_raw_mode(stdin.st_mode) != FileType::Fifo || self.inputs.iter().any(is_same) {
            return Some(false);
        }
        let pipe = open(&path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()?;
        let mut state = [PollFd::new(&pipe, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut state, Some(&Timespec::default()))).ok()?;
        Some(state[0].revents().contains(PollFlags::HUP))
    }
}

/// A shell has what it starts with `&` ignore SIGINT.
fn is_in_the_background(pid: Pid) -> bool {
    tree::status(pid).is_some_and(|status| status.sigign & (1 << (libc::SIGINT - 1)) != 0)
}
