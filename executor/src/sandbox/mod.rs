//! How a task is spawned, limited, measured and ended. Nothing outside this folder knows a task's pids,
//! signals or cgroup.
//!
//! Each running task has a keeper: a small helper process that is its parent and subreaper. Whatever the task
//! forks, and however that detaches itself, stays below its keeper. So a keeper can pause or end the whole tree
//! with no privilege, and it does end it when the executor dies. Keepers are reused, so a task costs one spawn,
//! made in parallel with others and off the event loop.
//!
//! A new way to confine a task is a field of [`Spec`], which [`Sandbox::spawn`] turns into a field of
//! `wire::Spawn`, and which `keeper/spawn.rs` applies. `memory`, with `cgroup.rs`, is the example to follow.

mod cgroup;
mod chore;
mod exit;
mod handle;
mod keeper;
mod lease;
mod pipes;
#[cfg(test)]
mod tests;
mod tree;
mod wire;

use std::fs::File;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use cgroup::memory_limit;
pub use chore::run_chore;
pub use exit::{End, Exit};
pub use handle::{Event, Gauge, Keeper, Steer};
pub use lease::Lease;
pub use pipes::{Chunks, Pipes, TaskEnds};

use self::cgroup::Delegated;
use self::handle::Recipe;

const SPARE_KEEPERS: usize = 8;

/// The limit on open files that the process was given. Tasks get it back, since some fail under more.
static OPEN_FILES: OnceLock<Option<u64>> = OnceLock::new();

/// Acts as a keeper, never to return, if that is what this process was started for. Otherwise it raises
/// the limit on open files, since a scheduler or executor holds several for each peer and task.
pub fn run_keeper_if_invoked() {
    if std::env::args_os().next().is_some_and(|program| program == wire::PROGRAM) {
        std::process::exit(keeper::run().is_err().into());
    }
    let limit = getrlimit(Resource::Nofile);
    OPEN_FILES.get_or_init(|| limit.current);
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

/// What to run, and within which bounds.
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

pub struct Settings {
    pub vcores: u32,
    /// From SIGTERM to SIGKILL.
    pub kill_grace: Duration,
    /// The executor's variables that tasks must not inherit.
    pub withheld: Vec<std::ffi::OsString>,
}

pub struct Sandbox {
    recipe: Arc<Recipe>,
    cgroup: Option<Delegated>,
    kill_grace: Duration,
    idle: Mutex<Vec<Keeper>>,
    most_idle: usize,
}

impl Sandbox {
    /// Keepers share `lock`, the work folder's, so that no new executor gets the folder while a task is left.
    ///
    /// Call it once, and before any child process is spawned.
    pub fn new(lock: File, settings: Settings) -> Sandbox {
        let cgroup = Delegated::claim().inspect_err(|error| {
            tracing::info!(
                "tasks' memory is counted but not enforced, for want of a delegated cgroup: {error}"
            )
        });
        Sandbox::with(lock, settings, cgroup.ok(), OPEN_FILES.get().copied().flatten())
    }

    fn with(lock: File, settings: Settings, cgroup: Option<Delegated>, open_files: Option<u64>) -> Sandbox {
        let Settings { vcores, kill_grace, withheld } = settings;
        Sandbox {
            recipe: Arc::new(Recipe { lease: Lease::in_file(lock), open_files, withheld }),
            cgroup,
            kill_grace,
            idle: Mutex::default(),
            most_idle: vcores as usize + SPARE_KEEPERS,
        }
    }

    pub fn lease(&self) -> &Lease {
        &self.recipe.lease
    }

    /// One that has no task.
    pub async fn keeper(&self) -> io::Result<Keeper> {
        if let Some(keeper) = std::iter::from_fn(|| self.idle.lock().pop()).find(Keeper::is_idle) {
            return Ok(keeper);
        }
        let recipe = self.recipe.clone();
        tokio::task::spawn_blocking(move || Keeper::start(&recipe)).await?
    }

    /// `ends` are from [`Pipes::new`], for the same `spec`. What follows comes from [`Keeper::next_event`].
    pub async fn spawn(&self, keeper: &mut Keeper, spec: Spec, ends: TaskEnds) -> io::Result<()> {
        let Spec { arguments, env, workdir, inputs, pmi: _, memory, time_limit, fenced, streams } = spec;
        let limit = |(bytes, cgroup): (u64, &Delegated)| wire::Memory { cgroup: cgroup.clone(), bytes };
        let spawn = wire::Spawn {
            arguments,
            env: env.into_iter().map(|(name, value)| wire::Variable { name, value }).collect(),
            workdir,
            inputs: inputs.into_iter().map(Option::unwrap_or_default).collect(),
            memory: memory.zip(self.cgroup.as_ref()).map(limit),
            time_limit_nanos: time_limit.map(wire::nanos),
            kill_grace_nanos: wire::nanos(self.kill_grace),
            fenced,
            streams,
        };
        keeper.send(wire::Command::Spawn(spawn), ends.into_files()).await
    }

    /// For a keeper whose task has ended, or that was given none.
    pub fn give_back(&self, keeper: Keeper) {
        let mut idle = self.idle.lock();
        if idle.len() < self.most_idle {
            idle.push(keeper);
        }
    }
}
