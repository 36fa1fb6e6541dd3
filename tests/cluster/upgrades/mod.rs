//! Executors restart on another binary, and their tasks go on.

mod data;
mod refusals;
mod tasks;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::harness::{Cluster, EXECUTOR, Process, until};

/// Where executors are started from. It is a link, which an upgrade repoints.
const INSTALLED: &str = "installed/gangway-executor";

/// Executors are named e1, e2, ...
fn cluster(vcores: &[u32], scheduler_flags: &[&str]) -> Cluster {
    let mut cluster = Cluster::new(&[], scheduler_flags);
    install(&cluster, EXECUTOR.as_ref());
    for (number, vcores) in (1..).zip(vcores) {
        start(&mut cluster, &format!("e{number}"), &[&format!("--vcores={vcores}")]);
    }
    cluster
}

fn start(cluster: &mut Cluster, name: &str, flags: &[&str]) {
    let mut command = cluster.command(cluster.path(INSTALLED).to_str().unwrap());
    command.args(["--access=state/executor.access", "--name", name, "--work-dir", name]).args(flags);
    let process = Process::start(command.stderr(cluster.log(name)));
    until("the executor registers", || cluster.read(&format!("{name}.log")).contains("connected to"));
    cluster.executors.insert(name.to_owned(), process);
}

fn install(cluster: &Cluster, binary: &Path) {
    fs::create_dir_all(cluster.path("installed")).unwrap();
    symlink(binary, cluster.path("installed/next")).unwrap();
    fs::rename(cluster.path("installed/next"), cluster.path(INSTALLED)).unwrap();
}

fn binary_of(pid: impl std::fmt::Display) -> PathBuf {
    fs::read_link(format!("/proc/{pid}/exe")).unwrap()
}

#[track_caller]
fn restart_all(cluster: &Cluster) {
    cluster.gangway(&["restart", "--all"]).ok();
}

#[track_caller]
fn assert_first_attempts(cluster: &Cluster, job: &str) {
    let tasks = cluster.tasks(job);
    assert!(!tasks.is_empty() && tasks.iter().all(|task| task["attempts"] == 1), "{tasks:#?}");
}
