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
mod spec;
#[cfg(test)]
mod tests;
mod tree;
mod wire;

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Resource, Rlimit, WaitOptions, getpid, getrlimit, setrlimit, waitpid};
use tokio::signal::unix::{SignalKind, signal};

pub use cgroup::memory_limit;
pub use chore::run_chore;
pub use exit::{End, Exit};
pub use handle::{Event, Gauge, Keeper, Steer};
pub use lease::Lease;
pub use pipes::{Chunks, Pipes, TaskEnds};
pub use spec::Spec;

use self::cgroup::Delegated;
use self::handle::Recipe;
use crate::saved::{self, Unpacker};

/// The protocols of the keepers that this binary can take over.
pub const KEEPER_PROTOCOLS: RangeInclusive<u32> = wire::OLDEST_PROTOCOL..=wire::PROTOCOL;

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
    /// The protocol of each keeper from before a restart, for as long as it has its task.
    inherited: Mutex<Vec<Weak<u32>>>,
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
            inherited: Mutex::default(),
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
            time_limit_nanos: time_limit.map(saved::nanos),
            kill_grace_nanos: saved::nanos(self.kill_grace),
            fenced,
            streams,
        };
        keeper.send(wire::Command::Spawn(spawn), ends.into_files()).await
    }

    /// For a keeper whose task has ended, or that was given none.
    pub fn give_back(&self, keeper: Keeper) {
        let mut idle = self.idle.lock();
        // One from before a restart runs the old binary, and may not know all of a new spawn.
        if idle.len() < self.most_idle && !keeper.is_inherited() {
            idle.push(keeper);
        }
    }

    /// Those of all keepers that have a task, or may soon have one.
    pub fn keeper_protocols(&self) -> BTreeSet<u32> {
        let inherited = self.inherited.lock();
        inherited.iter().filter_map(Weak::upgrade).map(|protocol| *protocol).chain([wire::PROTOCOL]).collect()
    }

    /// Idle keepers are left out, so they end when their sockets close.
    pub fn save(&self) -> saved::Sandbox {
        let Sandbox { recipe, cgroup, kill_grace: _, idle: _, most_idle: _, inherited: _ } = self;
        let Recipe { lease: _, open_files, withheld: _ } = **recipe;
        let cgroup = cgroup.clone().map(|Delegated { folder, unified }| saved::Cgroup { folder, unified });
        saved::Sandbox { cgroup, open_files }
    }

    /// Takes the place of [`Self::new`], so it too comes before any child process is spawned.
    pub fn restore(lock: File, settings: Settings, saved: saved::Sandbox) -> io::Result<Sandbox> {
        let saved::Sandbox { cgroup, open_files } = saved;
        reap_when_they_end(tree::children(getpid()))?;
        let cgroup = cgroup.map(|saved::Cgroup { folder, unified }| Delegated { folder, unified });
        Ok(Sandbox::with(lock, settings, cgroup, open_files))
    }

    pub fn restore_keeper(&self, saved: saved::Keeper, unpacker: &Unpacker) -> io::Result<Keeper> {
        let (keeper, protocol) = Keeper::restore(saved, unpacker)?;
        self.inherited.lock().push(protocol);
        Ok(keeper)
    }
}

/// The runtime reaps only the children that it has spawned itself.
fn reap_when_they_end(mut children: Vec<Pid>) -> io::Result<()> {
    let mut ends = signal(SignalKind::child())?;
    tokio::spawn(async move {
        loop {
            children.retain(|&child| matches!(waitpid(Some(child), WaitOptions::NOHANG), Ok(None)));
            if children.is_empty() || ends.recv().await.is_none() {
                return;
            }
        }
    });
    Ok(())
}
