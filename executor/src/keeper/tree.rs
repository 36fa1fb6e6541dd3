//! Finds and signals the processes below a keeper.

use std::collections::BTreeSet;

use procfs::process::{Process, Status};
use rustix::process::{Pid, Signal, getpgid, getpid, kill_process, kill_process_group};

pub fn descendants(root: Pid) -> Vec<Pid> {
    let mut found = children(root);
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children(parent));
        next += 1;
    }
    found
}

fn children(parent: Pid) -> Vec<Pid> {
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

/// Kills what can still be found of the task of a keeper that has died.
pub fn kill_session(keeper: Pid) {
    let in_session = |process: &Process| process.stat().is_ok_and(|stat| stat.session == keeper.as_raw_pid());
    let members = procfs::process::all_processes().into_iter().flatten().flatten().filter(in_session);
    let members: Vec<_> = members.filter_map(|process| Pid::from_raw(process.pid)).collect();
    let all: Vec<_> = members.iter().flat_map(|&member| descendants(member)).chain(members.clone()).collect();
    all.into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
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
