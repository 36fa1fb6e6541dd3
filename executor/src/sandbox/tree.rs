//! Finds and signals the processes below a keeper.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use procfs::process::{Process, Status};
use rustix::process::{Pid, Signal, getpgid, getpid, kill_process, kill_process_group};

/// A variable that differs from keeper to keeper. Daemons inherit it, though they leave the session.
pub const MARK: &str = "GANGWAY_KEEPER";

pub fn descendants(root: Pid) -> Vec<Pid> {
    let mut found = children(root);
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children(parent));
        next += 1;
    }
    found
}

pub fn children(parent: Pid) -> Vec<Pid> {
    let threads = Process::new(parent.as_raw_pid()).and_then(|process| process.tasks());
    let children =
        threads.into_iter().flatten().flatten().flat_map(|thread| thread.children().unwrap_or_default());
    children.filter_map(|child| Pid::from_raw(child as i32)).collect()
}

/// Signals each process below this one, once. Those in `group` all get it at the same instant.
pub fn signal(group: Option<Pid>, signal: Signal) -> usize {
    // Listed first: a process whose parent dies of the signal moves, and could be missed.
    let all = descendants(getpid());
    let strays: Vec<_> =
        all.iter().filter(|&&pid| group.is_none() || getpgid(Some(pid)).ok() != group).collect();
    group.map(|group| kill_process_group(group, signal));
    strays.into_iter().for_each(|&pid| _ = kill_process(pid, signal));
    all.len()
}

/// Stops each process below this one, including those that are forked meanwhile.
pub fn freeze(group: Option<Pid>) {
    group.map(|group| kill_process_group(group, Signal::STOP));
    let mut stopped = BTreeSet::new();
    loop {
        let mut fresh = descendants(getpid());
        fresh.retain(|pid| stopped.insert(pid.as_raw_pid()));
        if fresh.is_empty() {
            return;
        }
        fresh.into_iter().for_each(|pid| _ = kill_process(pid, Signal::STOP));
    }
}

/// Kills the task of a keeper that has died: what is in its session or has its `mark`, and all below those.
pub fn kill_orphans(keeper: Pid, mark: &str) {
    let is_orphan = |process: &Process| {
        process.stat().is_ok_and(|stat| stat.session == keeper.as_raw_pid())
            || process.environ().is_ok_and(|env| env.get(OsStr::new(MARK)).is_some_and(|own| own == mark))
    };
    let mut killed = BTreeSet::new();
    // Again, for those that were forked meanwhile.
    loop {
        let found = procfs::process::all_processes().into_iter().flatten().flatten().filter(is_orphan);
        let found = found.filter_map(|process| Pid::from_raw(process.pid));
        let mut fresh: Vec<_> = found.flat_map(|pid| descendants(pid).into_iter().chain([pid])).collect();
        fresh.retain(|pid| killed.insert(pid.as_raw_pid()));
        if fresh.is_empty() {
            return;
        }
        fresh.into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
    }
}

pub fn status(pid: Pid) -> Option<Status> {
    Process::new(pid.as_raw_pid()).ok()?.status().ok()
}

/// The bytes that a process holds and that the kernel cannot simply drop.
pub fn memory_of(process: &Status) -> u64 {
    1024 * (process.rssanon.unwrap_or(0) + process.rssshmem.unwrap_or(0))
}

pub fn memory_below(keeper: Pid) -> u64 {
    descendants(keeper).into_iter().filter_map(status).map(|process| memory_of(&process)).sum()
}
