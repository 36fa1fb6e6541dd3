//! Whether a task could turn SIGTERM into an ordinary exit.

use libc::{SIGALRM, SIGPIPE, SIGSEGV, SIGTERM, c_int};
use procfs::process::Status;
use serde::{Deserialize, Serialize};

/// Of several processes, the greatest counts.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Handling {
    #[default]
    None,
    /// It catches many signals, as runtimes do, and programs that tidy up and then die of the signal.
    Routine,
    /// It has a handler just for being told to end, such as a shell's `trap ... TERM`.
    Deliberate,
}

impl Handling {
    pub(super) fn of(process: &Status) -> Handling {
        let catches = |signal: c_int| process.sigcgt & (1 << (signal - 1)) != 0;
        match (catches(SIGTERM), [SIGALRM, SIGPIPE, SIGSEGV].into_iter().any(catches)) {
            (false, _) => Handling::None,
            (true, true) => Handling::Routine,
            (true, false) => Handling::Deliberate,
        }
    }
}
