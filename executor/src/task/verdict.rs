//! What the end of a task's process means.

use std::time::Duration;

use gangway_common::plan::Stage;
use gangway_common::protocol::{Failure, Outcome};
use gangway_common::units::brief;

use super::assignment::Assignment;
use crate::sandbox::{End, Exit, Keeper};
use crate::services::Services;

/// How long after a task's keeper the executor itself may get the signal to leave.
const OWN_SIGNAL: Duration = Duration::from_secs(1);

/// Why the executor itself ended a task.
pub enum Halt {
    Fault(Outcome),
    /// No reader wants more of its output, which is no failure.
    Unread,
}

/// `Ok` if the task's output is to count.
pub async fn of(
    task: &Assignment,
    keeper: &mut Keeper,
    exit: &Exit,
    halt: Option<Halt>,
) -> Result<(), Outcome> {
    let (verdict, Services { leaving, name, .. }) = (judge(task.stage(), &exit.end, halt), &*task.services);
    let could_be_a_signal = matches!(verdict, Ok(()) | Err(Outcome::Failed(_) | Outcome::Stopped));
    if !could_be_a_signal || !keeper.was_shut_down(exit, verdict.is_err(), leaving).await {
        return verdict;
    }
    // From an executor that is leaving, a stop is a loss that also excuses the failures of the task's gang.
    Err(match tokio::time::timeout(OWN_SIGNAL, leaving.cancelled()).await {
        Ok(()) => Outcome::Stopped,
        Err(_) => Outcome::Interrupted(format!("its keeper on {name} was told to end")),
    })
}

fn judge(stage: &Stage, end: &End, halt: Option<Halt>) -> Result<(), Outcome> {
    let success = stage.success.as_deref().unwrap_or(&[0]);
    let failure = match (end, halt) {
        (End::Stopped, Some(Halt::Unread)) => return Ok(()),
        (End::OutOfMemory, _) => Failure::OutOfMemory(stage.resources.memory),
        // A fault comes before the exit that it may have caused. An order to stop hides no failure.
        (_, Some(Halt::Fault(outcome))) if outcome != Outcome::Stopped => return Err(outcome),
        (End::Stopped, _) => return Err(Outcome::Stopped),
        (&End::Code(code), _) if success.contains(&(code as u8)) => return Ok(()),
        (&End::Code(code), _) => Failure::Exit(code),
        (&End::Signal(signal), _) => Failure::Signal(signal),
        (End::TimeLimit, _) => Failure::TimeLimit,
        (&End::Unfinished(waited), _) => Failure::Other(format!(
            "{} after its command exited, a process that it had piped data to had still not ended",
            brief(waited)
        )),
        (End::NotStarted(cause), _) => return Err(Outcome::Unstarted(cause.clone())),
    };
    Err(Outcome::Failed(failure))
}
