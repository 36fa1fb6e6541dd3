//! Starts a task's process.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{Pid, getpid};

use super::cgroup::Limit;
use super::wire::Spawn;

/// The files that come with a spawn.
pub struct Files {
    stdout: Option<OwnedFd>,
    stderr: Option<OwnedFd>,
    pmi: Option<OwnedFd>,
    /// The reading end of each input.
    inputs: Vec<Option<OwnedFd>>,
}

impl Files {
    /// Also returns the writing end of each input.
    pub fn sort(spawn: &Spawn, files: Vec<OwnedFd>) -> (Files, Vec<Option<OwnedFd>>) {
        let mut files = files.into_iter();
        let (stdout, stderr) = (files.next(), files.next());
        let (inputs, writers) = spawn.inputs.iter().map(|_| (files.next(), files.next())).unzip();
        (Files { stdout, stderr, pmi: files.next(), inputs }, writers)
    }
}

/// `files` must be kept while the task runs, since that is where it finds its named inputs.
pub fn start(spawn: &Spawn, files: &mut Files) -> Result<(Pid, Option<Limit>), String> {
    let Spawn { arguments, env, workdir, .. } = spawn;
    let stdio = |file: Option<OwnedFd>| file.map_or_else(Stdio::null, Stdio::from);
    let mut command = Command::new(&arguments[0]);
    command.args(&arguments[1..]).envs(env.iter().map(|(name, value)| (name, value))).process_group(0);
    command.stdin(Stdio::null()).stdout(stdio(files.stdout.take())).stderr(stdio(files.stderr.take()));
    for (variable, input) in spawn.inputs.iter().zip(&mut files.inputs) {
        match (variable, &*input) {
            // Unlike /dev/fd, this works in processes that have not inherited the descriptor.
            (Some(variable), Some(file)) => {
                command.env(variable, format!("/proc/{}/fd/{}", getpid(), file.as_raw_fd()))
            }
            _ => command.stdin(stdio(input.take())),
        };
    }
    let pmi = files.pmi.take();
    if let Some(socket) = pmi.as_ref().filter(|socket| fcntl_setfd(socket, FdFlags::empty()).is_ok()) {
        command.env("PMI_FD", socket.as_raw_fd().to_string());
    }
    if !workdir.is_empty() {
        command.current_dir(workdir);
    }
    let limit = spawn.memory.as_ref().map(|(cgroup, bytes)| {
        cgroup.limit(*bytes).and_then(|limit| limit.apply_to(&mut command).map(|()| limit))
    });
    let limit = limit.transpose().map_err(|error| format!("cannot limit its memory: {error}"))?;
    command.spawn().map(|child| (Pid::from_child(&child), limit)).map_err(|error| describe(spawn, &error))
}

fn describe(Spawn { arguments, workdir, .. }: &Spawn, error: &io::Error) -> String {
    if !workdir.is_empty() && !Path::new(workdir).is_dir() {
        format!(
            "this executor has no folder {workdir}; set `workdir` to one that every executor has, or use `artifacts`"
        )
    } else if error.raw_os_error() == Some(Errno::NOEXEC.raw_os_error()) {
        format!("cannot run `{:.200}`: a script needs a first line such as #!/bin/sh", arguments[0])
    } else {
        format!("cannot run `{:.200}`: {error}", arguments[0])
    }
}
