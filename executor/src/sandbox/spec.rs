//! What to run, and within which bounds.

use std::time::Duration;

#[derive(Default)]
pub struct Spec {
    pub arguments: Vec<String>,
    /// Of two with one name, the later counts.
    pub env: Vec<(String, String)>,
    /// Empty for the executor's own.
    pub workdir: String,
    /// For each pipe that it reads, the variable that gets its path, or none for stdin.
    pub inputs: Vec<Option<String>>,
    /// Whether it gets a socket, named in `PMI_FD`.
    pub pmi: bool,
    /// In bytes. It is enforced where the executor has a delegated cgroup.
    pub memory: Option<u64>,
    pub time_limit: Option<Duration>,
    /// Whether the task is stopped while the lease has run out.
    pub fenced: bool,
    /// Whether its stdout carries data for other stages or for a file, and so must be read from the start.
    pub streams: bool,
}
