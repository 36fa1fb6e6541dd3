//! The executor's side of its keepers.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixStream;

use super::wire::{self, Command, Event, Received};
use super::{PROGRAM, tree};

/// The limit on open files that the process was given. Tasks get it back, since some fail under more.
static OPEN_FILES: OnceLock<Option<u64>> = OnceLock::new();

pub(super) fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    OPEN_FILES.get_or_init(|| limit.current);
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

pub struct Pool {
    idle: Mutex<Vec<Keeper>>,
    most_idle: usize,
    /// The work folder's lock, with the lease in it.
    lock: Arc<File>,
}

impl Pool {
    pub fn new(lock: File, most_idle: usize) -> Self {
        Pool { idle: Mutex::default(), most_idle, lock: Arc::new(lock) }
    }

    pub async fn take(&self) -> io::Result<Keeper> {
        loop {
            let Some(keeper) = self.idle.lock().pop() else { break };
            // An idle keeper says nothing, so anything to read means that it has died.
            if keeper.socket.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
            {
                return Ok(keeper);
            }
        }
        let lock = self.lock.clone();
        tokio::task::spawn_blocking(move || Keeper::start(&lock)).await?
    }

    pub fn give_back(&self, keeper: Keeper) {
        let mut idle = self.idle.lock();
        if idle.len() < self.most_idle {
            idle.push(keeper);
        }
    }
}

/// Dropping it kills its task, if it has one.
pub struct Keeper {
    pub pid: Pid,
    /// Its value of [`tree::MARK`].
    mark: String,
    socket: UnixStream,
    received: Received,
    /// Kept so that the runtime reaps it, and so that its id is not reused before then.
    _process: tokio::process::Child,
}

impl Keeper {
    fn start(lock: &File) -> io::Result<Keeper> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let mut command = tokio::process::Command::new("/proc/self/exe");
        for (name, _) in std::env::vars_os()
            .filter(|(name, _)| name.as_encoded_bytes().starts_with(crate::secrets::PREFIX.as_bytes()))
        {
            command.env_remove(name);
        }
        // A pool's script leaves only these of Slurm's variables, and only for the executor's sake.
        if std::env::var_os("SLURM_JOB_ID").is_none() {
            crate::capacity::SLURM_ALLOCATION.iter().for_each(|name| _ = command.env_remove(name));
        }
        let mark = gangway_proto::access::random_id();
        let process = command
            .arg0(PROGRAM)
            .args(OPEN_FILES.get().copied().flatten().map(|limit| limit.to_string()))
            .env_remove("GANGWAY_ACCESS")
            .env_remove("GANGWAY_STORE")
            .env(tree::MARK, &mark)
            .stdin(OwnedFd::from(theirs))
            .stdout(lock.try_clone()?)
            .spawn()?;
        let pid = process.id().and_then(|id| Pid::from_raw(id as i32)).ok_or(io::ErrorKind::NotFound)?;
        ours.set_nonblocking(true)?;
        Ok(Keeper {
            pid,
            mark,
            socket: UnixStream::from_std(ours)?,
            received: Received::default(),
            _process: process,
        })
    }

    pub async fn send(&mut self, command: &Command, files: Vec<OwnedFd>) -> io::Result<()> {
        let frame = wire::encode(command)?;
        let sent =
            self.socket.async_io(Interest::WRITABLE, || wire::send(&self.socket, &frame, &files)).await?;
        self.socket.write_all(&frame[sent..]).await
    }

    /// It is safe to cancel and call again.
    pub async fn next_event(&mut self) -> io::Result<(Event, Vec<OwnedFd>)> {
        loop {
            if let Some(event) = self.received.take()? {
                return Ok((event, std::mem::take(&mut self.received.files)));
            }
            let read =
                self.socket.async_io(Interest::READABLE, || self.received.read_from(&self.socket)).await;
            read.map_err(|_| io::Error::other("its keeper was killed"))?;
        }
    }

    /// For when its task has ended: whether it has been told to end, or has been killed, since that started.
    pub async fn was_signalled(&mut self) -> bool {
        self.send(&Command::Check, Vec::new()).await.is_err()
            || !matches!(self.next_event().await, Ok((Event::Signalled(false), _)))
    }

    /// Ends the task of a keeper that no longer answers.
    pub async fn abandon(self) {
        _ = tokio::task::spawn_blocking(move || tree::kill_orphans(self.pid, &self.mark)).await;
    }
}
