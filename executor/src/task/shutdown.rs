//! Tells a task's own end from one that came of a signal to the executor's whole process tree.
//!
//! systemd and Slurm signal the processes one by one, in no promised order, and a task that catches the signal
//! can exit with any code and half its output. Nothing that a task does signals its keeper, so the keeper is the
//! witness. Its turn may come after the task's, so an end that a signal could explain is held back for a moment.

use std::time::Duration;

use gangway_common::protocol::Outcome;
use libc::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM};

use crate::keeper::{End, Exit, Handling, Keeper};
use crate::worker::Worker;

/// The longest that is allowed for between the signals to two processes of the tree.
const GAP: Duration = Duration::from_secs(1);
/// The same for an end that looks ordinary, since most such ends are.
const SHORT_GAP: Duration = Duration::from_millis(300);

/// What to report in place of the task's own end, if that does not count.
pub async fn loss(worker: &Worker, keeper: &mut Keeper, exit: &Exit, failed: bool) -> Option<Outcome> {
    let status = match exit.end {
        End::Code(code) => code,
        End::Signal(signal) => 128 + signal,
        // Its gang can have noticed the signal, and stopped it, before the executor has.
        End::Stopped if exit.signalled => 0,
        _ => return None,
    };
    let looks_signalled = failed
        && (exit.handling == Handling::Deliberate
            || [SIGHUP, SIGINT, SIGQUIT, SIGKILL, SIGTERM].contains(&(status - 128)));
    let hold = match exit.handling {
        _ if looks_signalled || worker.leaving.is_cancelled() => GAP,
        Handling::Deliberate => SHORT_GAP.min(exit.ran * 2),
        _ if failed => SHORT_GAP.min(exit.ran / 5),
        Handling::Routine => SHORT_GAP.min(exit.ran / 100),
        Handling::None => Duration::ZERO,
    };
    let mut signalled = exit.signalled;
    // No timer is finer than this.
    if !signalled && hold >= Duration::from_millis(1) {
        tokio::time::sleep(hold).await;
        signalled = keeper.was_signalled().await || looks_signalled && worker.leaving.is_cancelled();
    }
    if !signalled {
        return None;
    }
    // From an executor that is leaving, a stop is a loss that also excuses the failures of the task's gang.
    Some(match tokio::time::timeout(GAP, worker.leaving.cancelled()).await {
        Ok(()) => Outcome::Stopped,
        Err(_) => Outcome::Interrupted(format!("its keeper on {} was told to end", worker.name)),
    })
}
