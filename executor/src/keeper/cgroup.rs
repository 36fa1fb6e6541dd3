//! Limits a task's memory, where the executor has a cgroup that it may divide.

use std::fs::{self, File};
use std::io;

use std::path::{Path, PathBuf};

use procfs::process::Process;
use serde::{Deserialize, Serialize};

/// The cgroup under which tasks get theirs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Delegated {
    folder: PathBuf,
    /// Version 2, as opposed to version 1's memory hierarchy.
    unified: bool,
}

impl Delegated {
    /// Call it before any child process is started.
    pub fn claim() -> io::Result<Delegated> {
        let me = Process::myself().map_err(io::Error::other)?;
        let (groups, mounts) =
            (me.cgroups().map_err(io::Error::other)?.0, me.mountinfo().map_err(io::Error::other)?);
        let legacy = groups.iter().find(|group| group.controllers.iter().any(|name| name == "memory"));
        let (group, unified) =
            (legacy.or(groups.iter().find(|group| group.hierarchy == 0)), legacy.is_none());
        let mut mounts = mounts.iter().filter(|mount| {
            if unified {
                mount.fs_type == "cgroup2"
            } else {
                mount.fs_type == "cgroup" && mount.super_options.contains_key("memory")
            }
        });
        let locate = |mount: &procfs::process::MountInfo| {
            Some(mount.mount_point.join(Path::new(&group?.pathname).strip_prefix(&mount.root).ok()?))
        };
        let folder = mounts.find_map(locate).ok_or_else(|| io::Error::other("it is in no memory cgroup"))?;
        let delegated = Delegated { folder, unified };
        if unified {
            delegated.step_aside()?;
        }
        delegated.limit(1 << 30).map(|_| delegated)
    }

    /// A version 2 cgroup cannot both hold processes and limit its children.
    fn step_aside(&self) -> io::Result<()> {
        let read = |file| fs::read_to_string(self.folder.join(file));
        if read("cgroup.subtree_control")?.contains("memory") {
            return Ok(());
        }
        if !read("cgroup.controllers")?.contains("memory") || read("cgroup.procs")?.lines().count() > 1 {
            return Err(io::Error::other(
                "its cgroup is shared with other processes, or has no memory controller",
            ));
        }
        fs::create_dir_all(self.folder.join("executor"))?;
        fs::write(self.folder.join("executor/cgroup.procs"), "0")?;
        fs::write(self.folder.join("cgroup.subtree_control"), "+memory")
    }

    pub(super) fn limit(&self, bytes: u64) -> io::Result<Limit> {
        let folder = tempfile::Builder::new().prefix("gangway-task-").tempdir_in(&self.folder)?.keep();
        let (limit, bytes) = (Limit { folder, unified: self.unified }, bytes.to_string());
        let set = |file, value: &str| fs::write(limit.folder.join(file), value);
        // Swap would let a task take more than it asked for. Not every kernel has these settings.
        if self.unified {
            set("memory.max", &bytes)?;
            _ = (set("memory.swap.max", "0"), set("memory.oom.group", "1"));
        } else {
            set("memory.limit_in_bytes", &bytes)?;
            _ = (set("memory.memsw.limit_in_bytes", &bytes), set("memory.swappiness", "0"));
        }
        Ok(limit)
    }
}

/// One task's cgroup.
pub(super) struct Limit {
    folder: PathBuf,
    unified: bool,
}

impl Limit {
    /// A process joins by writing 0 to this.
    pub fn members(&self) -> io::Result<File> {
        File::options().write(true).open(self.folder.join("cgroup.procs"))
    }

    pub fn has_killed(&self) -> bool {
        let events = fs::read_to_string(self.folder.join(if self.unified {
            "memory.events"
        } else {
            "memory.oom_control"
        }));
        events.is_ok_and(|events| {
            events.lines().any(|line| line.starts_with("oom_kill ") && line != "oom_kill 0")
        })
    }
}

impl Drop for Limit {
    fn drop(&mut self) {
        _ = fs::remove_dir(&self.folder);
    }
}
