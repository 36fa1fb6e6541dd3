//! Spawns a task's process.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{Pid, getpid};

use super::vfork::{Process, Vfork};
use crate::sandbox::cgroup::Limit;
use crate::sandbox::pipes::pipe;
use crate::sandbox::wire::{Memory, Spawn};

/// All that two pipes hold, unless something can still write to them.
pub fn read_closed(pipes: &[OwnedFd]) -> io::Result<Option<[Vec<u8>; 2]>> {
    let mut states = [0, 1].map(|index| PollFd::new(&pipes[index], PollFlags::IN));
    rustix::io::retry_on_intr(|| poll(&mut states, Some(&Timespec::default())))?;
    if !states.iter().all(|state| state.revents().contains(PollFlags::HUP)) {
        return Ok(None);
    }
    let mut written = [Vec::new(), Vec::new()];
    for index in [0, 1].into_iter().filter(|&index| states[index].revents().contains(PollFlags::IN)) {
        std::fs::File::from(pipes[index].try_clone()?).read_to_end(&mut written[index])?;
    }
    Ok(Some(written))
}

/// A task's files.
pub struct Files {
    /// The reading ends of its stdout and stderr.
    streams: Vec<OwnedFd>,
    stdout: Option<OwnedFd>,
    stderr: Option<OwnedFd>,
    pmi: Option<OwnedFd>,
    /// The reading end of each input.
    inputs: Vec<Option<OwnedFd>>,
}

impl Files {
    /// Also returns the writing end of each input.
    pub fn sort(spawn: &Spawn, files: Vec<OwnedFd>) -> io::Result<(Files, Vec<Option<OwnedFd>>)> {
        let mut files = files.into_iter();
        let ((output, stdout), (log, stderr)) = (pipe(spawn.streams)?, pipe(false)?);
        let (inputs, writers) = spawn.inputs.iter().map(|_| (files.next(), files.next())).unzip();
        Ok((
            Files {
                streams: vec![output, log],
                stdout: Some(stdout),
                stderr: Some(stderr),
                pmi: files.next(),
                inputs,
            },
            writers,
        ))
    }

    /// For after the spawn.
    pub fn take_streams(&mut self) -> Vec<OwnedFd> {
        (self.stdout, self.stderr) = (None, None);
        std::mem::take(&mut self.streams)
    }
}

pub struct Spawner {
    null: OwnedFd,
    inherited: Vec<(OsString, CString)>,
    vfork: Vfork,
}

impl Spawner {
    pub fn new() -> io::Result<Spawner> {
        let entry = |(name, value): (OsString, OsString)| {
            Some((
                name.clone(),
                CString::new([name.as_encoded_bytes(), b"=", value.as_encoded_bytes()].concat()).ok()?,
            ))
        };
        Ok(Spawner {
            null: std::fs::File::open("/dev/null")?.into(),
            inherited: std::env::vars_os().filter_map(entry).collect(),
            vfork: Vfork::new(),
        })
    }

    /// `files` must be kept while the task runs, since that is where it finds its named inputs.
    pub fn spawn(&mut self, spawn: &Spawn, files: &mut Files) -> Result<(Pid, Option<Limit>), String> {
        let (mut stdin, mut more, pmi) = (None, Vec::new(), files.pmi.take());
        for (variable, input) in spawn.inputs.iter().zip(&mut files.inputs) {
            match &*input {
                // Unlike /dev/fd, this works in processes that have not inherited the descriptor.
                Some(file) if !variable.is_empty() => {
                    more.push((variable.clone(), format!("/proc/{}/fd/{}", getpid(), file.as_raw_fd())))
                }
                _ => stdin = input.take(),
            }
        }
        let inheritable = pmi.as_ref().filter(|socket| fcntl_setfd(socket, FdFlags::empty()).is_ok());
        more.extend(inheritable.map(|socket| ("PMI_FD".into(), socket.as_raw_fd().to_string())));
        let limit = spawn.memory.as_ref().map(|Memory { cgroup, bytes }| {
            cgroup.limit(*bytes).and_then(|limit| Ok((limit.members()?, limit)))
        });
        let (cgroup, limit) =
            limit.transpose().map_err(|error| format!("cannot limit its memory: {error}"))?.unzip();
        // Of two with one name, the later counts.
        let given = spawn.env.iter().map(|variable| (&variable.name, &variable.value));
        let own: FxHashMap<&OsStr, &str> = given
            .chain(more.iter().map(|(name, value)| (name, value)))
            .map(|(name, value)| (name.as_ref(), value.as_str()))
            .collect();
        let mut run = || {
            let entries = own
                .iter()
                .map(|(name, value)| CString::new([name.as_encoded_bytes(), b"=", value.as_bytes()].concat()))
                .collect::<Result<Vec<_>, _>>()?;
            let inherited =
                self.inherited.iter().filter(|(name, _)| !own.contains_key(&**name)).map(|(_, entry)| entry);
            let path = own.get(OsStr::new("PATH")).map(OsString::from).or_else(|| std::env::var_os("PATH"));
            self.vfork.spawn(&Process {
                candidates: candidates(&spawn.arguments[0], path)?,
                arguments: spawn
                    .arguments
                    .iter()
                    .map(|argument| CString::new(&**argument))
                    .collect::<Result<_, _>>()?,
                env: inherited.chain(&entries).map(CString::as_c_str).collect(),
                workdir: CString::new(&*spawn.workdir)?,
                stdio: [&stdin, &files.stdout, &files.stderr]
                    .map(|file| file.as_ref().unwrap_or(&self.null).as_fd()),
                cgroup: cgroup.as_ref().map(AsFd::as_fd),
            })
        };
        run().map(|pid| (pid, limit)).map_err(|error| describe(spawn, &error))
    }
}

/// The files that a command may be, in the order in which to try them.
fn candidates(command: &str, path: Option<OsString>) -> io::Result<Vec<CString>> {
    if command.contains('/') {
        return Ok(vec![CString::new(command)?]);
    }
    let path = path.unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    std::env::split_paths(&path)
        .map(|folder| Ok(CString::new(folder.join(command).into_os_string().into_encoded_bytes())?))
        .collect()
}

fn describe(Spawn { arguments, workdir, .. }: &Spawn, error: &io::Error) -> String {
    if !workdir.is_empty() && !Path::new(workdir).is_dir() {
        format!(
            "this executor has no folder {workdir}; set `workdir` to one that every executor has, or use `artifacts`"
        )
    } else if error.raw_os_error() == Some(Errno::NOEXEC.raw_os_error()) {
        format!("cannot run `{:.200}`: a script needs a first line such as #!/bin/sh", arguments[0])
    } else if error.kind() == io::ErrorKind::NotFound
        && arguments[0].contains('/')
        && Path::new(workdir).join(&arguments[0]).is_file()
    {
        format!(
            "cannot run `{:.200}`: the interpreter that it names is missing, or its lines end in CRLF",
            arguments[0]
        )
    } else {
        format!("cannot run `{:.200}`: {error}", arguments[0])
    }
}
