//! How a task has ended, and whether a signal to the executor's whole process tree could explain that.
//!
//! systemd and Slurm signal the processes one by one, in no promised order, and a task that catches the signal
//! can exit with any code and half its output. Nothing that a task does signals its keeper, so the keeper is the
//! witness. Its signal may come after the task's, so an end that a signal could explain is held back for a moment.

use std::time::Duration;

use gangway_common::protocol::Usage;
use libc::{SIGALRM, SIGHUP, SIGINT, SIGKILL, SIGPIPE, SIGQUIT, SIGSEGV, SIGTERM, c_int};
use procfs::process::Status;

/// The longest that is allowed for between the signals to two processes of the tree.
const GAP: Duration = Duration::from_secs(1);
/// The same for an end that looks ordinary, since most such ends are.
const SHORT_GAP: Duration = Duration::from_millis(300);

/// Once no process of the task is left.
#[derive(Debug, PartialEq)]
pub struct Exit {
    pub end: End,
    pub ran: Duration,
    /// How many processes outlived the command and were ended.
    pub strays: usize,
    pub usage: Usage,
    /// Whether the keeper was told to end meanwhile.
    pub(super) signalled: bool,
    pub(super) handling: Handling,
}

#[derive(Debug, PartialEq)]
pub enum End {
    Code(i32),
    Signal(i32),
    /// It was told to stop before it ended by itself.
    Stopped,
    TimeLimit,
    OutOfMemory,
    /// It exited, but what it had handed data to was still not done after this long.
    Unfinished(Duration),
    NotStarted(String),
}

/// How far an end looks like the work of a signal to the whole tree.
pub(super) struct Doubt {
    /// How long the keeper's own signal is waited for.
    pub wait: Duration,
    pub looks_signalled: bool,
}

impl Exit {
    /// `None` if no signal can explain it.
    pub(super) fn doubt(&self, failed: bool, is_leaving: bool) -> Option<Doubt> {
        let status = match self.end {
            End::Code(code) => code,
            End::Signal(signal) => 128 + signal,
            // Its gang can have noticed the signal, and stopped it, before the executor has.
            End::Stopped if self.signalled => 0,
            _ => return None,
        };
        let looks_signalled = failed
            && (self.handling == Handling::Deliberate
                || [SIGHUP, SIGINT, SIGQUIT, SIGKILL, SIGTERM].contains(&(status - 128)));
        let wait = match self.handling {
            _ if looks_signalled || is_leaving => GAP,
            Handling::Deliberate => SHORT_GAP.min(self.ran * 2),
            _ if failed => SHORT_GAP.min(self.ran / 5),
            Handling::Routine => SHORT_GAP.min(self.ran / 100),
            Handling::None => Duration::ZERO,
        };
        Some(Doubt { wait, looks_signalled })
    }
}

/// Whether a task could make an ordinary exit of SIGTERM. Of several processes, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, prost::Enumeration)]
pub(super) enum Handling {
    None = 0,
    /// It catches many signals, as runtimes do, and programs that tidy up and then die of the signal.
    Routine = 1,
    /// It has a handler just for being told to end, such as a shell's `trap ... TERM`.
    Deliberate = 2,
}

impl Handling {
    pub fn of(process: &Status) -> Handling {
        let catches = |signal: c_int| process.sigcgt & (1 << (signal - 1)) != 0;
        match (catches(SIGTERM), [SIGALRM, SIGPIPE, SIGSEGV].into_iter().any(catches)) {
            (false, _) => Handling::None,
            (true, true) => Handling::Routine,
            (true, false) => Handling::Deliberate,
        }
    }
}
