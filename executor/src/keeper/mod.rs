//! Keepers: small helper processes, each the parent and subreaper of one task at a time.
//!
//! Whatever a task forks, and however that detaches itself, stays below its keeper. So a keeper can
//! pause or end the whole tree with no privilege, and it does end it when the executor dies. Keepers are
//! reused, so a task costs one spawn, made in parallel with others and off the event loop.

mod cgroup;
mod consumers;
mod handling;
mod launcher;
pub(crate) mod lease;
mod link;
mod meter;
mod pool;
mod process;
mod spawn;
mod tree;
mod wire;

pub(crate) use cgroup::{Delegated, memory_limit};
pub(crate) use handling::Handling;
pub(crate) use pool::{Keeper, Pool};
pub(crate) use spawn::{DATA_PIPE_BYTES, pipe};
pub(crate) use tree::memory_below;
pub(crate) use wire::{Command, End, Event, Exit, Spawn};

/// The `argv[0]` under which a Gangway binary acts as a keeper.
const PROGRAM: &str = "gangway-keeper";

/// Acts as a keeper, never to return, if that is what this process was started for. Otherwise it raises
/// the limit on open files, since a scheduler or executor holds several for each peer and task.
pub fn run_if_invoked() {
    if std::env::args_os().next().is_some_and(|program| program == PROGRAM) {
        std::process::exit(process::run().is_err().into());
    }
    pool::raise_open_file_limit();
}
