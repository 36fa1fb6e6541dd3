//! Short ways to say how a task has ended.

use std::io;
use std::time::Duration;

use gangway_common::protocol::{Failure, Outcome, Usage};

/// How a task has ended. If it had a process: how long that ran, and what it used.
pub type Ended = (Outcome, Option<(Duration, Usage)>);

pub fn failed(cause: String) -> Outcome {
    Outcome::Failed(Failure::Other(cause))
}

pub fn unstarted(error: &io::Error) -> Ended {
    (Outcome::Unstarted(format!("its executor could not start it: {error}")), None)
}
