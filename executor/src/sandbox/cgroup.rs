//! The executor's memory cgroup: what it allows, and limits for tasks where the executor may divide it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use procfs::process::Process;

/// The cgroup under which tasks get theirs.
#[derive(Clone, prost::Message)]
pub struct Delegated {
    #[prost(bytes = "vec", tag = 1)]
    pub(super) folder: Vec<u8>,
    /// Version 2, as opposed to version 1's memory hierarchy.
    #[prost(bool, tag = 2)]
    pub(super) unified: bool,
}

/// The memory cgroup that this process is in.
struct Own {
    /// Where its hierarchy is mounted.
    top: PathBuf,
    folder: PathBuf,
    unified: bool,
}

impl Own {
    fn find() -> io::Result<Own> {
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
            let folder = mount.mount_point.join(Path::new(&group?.pathname).strip_prefix(&mount.root).ok()?);
            Some(Own { top: mount.mount_point.clone(), folder, unified })
        };
        mounts.find_map(locate).ok_or_else(|| io::Error::other("it is in no memory cgroup"))
    }

    fn least_limit(&self) -> Option<u64> {
        let read = |folder: &Path, file: &str| fs::read_to_string(folder.join(file)).unwrap_or_default();
        if !self.unified {
            // The kernel has worked it out, with the cgroups that a container cannot see.
            let statistics = read(&self.folder, "memory.stat");
            return statistics
                .lines()
                .find_map(|line| line.strip_prefix("hierarchical_memory_limit ")?.parse().ok());
        }
        // Past `memory.high`, processes are slowed almost to a halt.
        let folders = self.folder.ancestors().take_while(|folder| folder.starts_with(&self.top));
        let limits = folders.flat_map(|folder| ["memory.max", "memory.high"].map(|file| read(folder, file)));
        limits.filter_map(|limit| limit.trim().parse().ok()).min()
    }
}

/// The least that any cgroup above this process allows.
pub fn memory_limit() -> Option<u64> {
    Own::find().ok()?.least_limit()
}

impl Delegated {
    /// Call it before any child process is spawned.
    pub fn claim() -> io::Result<Delegated> {
        let Own { folder, unified, .. } = Own::find()?;
        let delegated = Delegated { folder: folder.into_os_string().into_encoded_bytes(), unified };
        if unified {
            delegated.step_aside()?;
        }
        delegated.limit(1 << 30).map(|_| delegated)
    }

    fn folder(&self) -> &Path {
        OsStr::from_bytes(&self.folder).as_ref()
    }

    /// A version 2 cgroup cannot both hold processes and limit its children.
    fn step_aside(&self) -> io::Result<()> {
        let read = |file| fs::read_to_string(self.folder().join(file));
        if read("cgroup.subtree_control")?.contains("memory") {
            return Ok(());
        }
        if !read("cgroup.controllers")?.contains("memory") || read("cgroup.procs")?.lines().count() > 1 {
            return Err(io::Error::other(
                "its cgroup is shared with other processes, or has no memory controller",
            ));
        }
        fs::create_dir_all(self.folder().join("executor"))?;
        fs::write(self.folder().join("executor/cgroup.procs"), "0")?;
        fs::write(self.folder().join("cgroup.subtree_control"), "+memory")
    }

    pub(super) fn limit(&self, bytes: u64) -> io::Result<Limit> {
        let folder = tempfile::Builder::new().prefix("gangway-task-").tempdir_in(self.folder())?.keep();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_version_2_limit_counts_wherever_it_is_set() {
        let top = tempfile::tempdir().unwrap();
        let own = Own { top: top.path().into(), folder: top.path().join("job/step/task"), unified: true };
        fs::create_dir_all(&own.folder).unwrap();
        for (file, limit, least) in [
            ("job/step/task/memory.max", "max\n", None),
            ("job/step/memory.max", "9000\n", Some(9000)),
            ("job/memory.max", "7000\n", Some(7000)),
            ("memory.max", "8000\n", Some(7000)),
            ("job/step/memory.high", "5000\n", Some(5000)),
        ] {
            fs::write(top.path().join(file), limit).unwrap();
            assert_eq!(own.least_limit(), least, "{file}");
        }
    }
}
