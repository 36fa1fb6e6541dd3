//! The executor's side of one keeper.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustix::process::Pid;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio_util::sync::CancellationToken;

use super::exit::Exit;
use super::lease::Lease;
use super::pipes::Chunks;
use super::tree;
use super::wire::{self, Command, FromKeeper, News, Received, ToKeeper};
use crate::saved::{self, Packer, Unpacker};

/// What every keeper is started with.
pub(super) struct Recipe {
    pub lease: Lease,
    pub open_files: Option<u64>,
    pub withheld: Vec<OsString>,
}

/// What can be done to a running task.
pub enum Steer {
    /// Lets the task see the end of the input at this position.
    CloseInput(usize),
    Stop,
    Pause,
    Resume,
}

/// A spawn is answered with `Streams` and then `Exit`, or with `Whole` alone.
pub enum Event {
    /// The task's stdout and stderr.
    Streams([Chunks; 2]),
    Exit(Exit),
    /// The task has ended at once, and this is all of its stdout and its stderr.
    Whole(Exit, [Vec<u8>; 2]),
}

/// Measures the task of one keeper.
#[derive(Clone, Copy)]
pub struct Gauge(Pid);

impl Gauge {
    /// The bytes that the task holds and that the kernel cannot simply drop. It blocks.
    pub fn memory(self) -> u64 {
        tree::memory_below(self.0)
    }
}

/// Dropping it kills its task, if it has one.
pub struct Keeper {
    pid: Pid,
    /// Its value of [`tree::MARK`].
    mark: String,
    socket: UnixStream,
    received: Received,
    lineage: Lineage,
}

enum Lineage {
    /// The child is kept so that the runtime reaps it.
    Own { _child: tokio::process::Child },
    /// It is from before a restart, and speaks this protocol.
    Inherited(Arc<u32>),
}

impl Keeper {
    pub(super) fn start(recipe: &Recipe) -> io::Result<Keeper> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let mut command = tokio::process::Command::new("/proc/self/exe");
        recipe.withheld.iter().for_each(|name| _ = command.env_remove(name));
        let mark = gangway_proto::access::random_id();
        let process = command
            .arg0(wire::PROGRAM)
            .args(recipe.open_files.map(|limit| limit.to_string()))
            .env(tree::MARK, &mark)
            .stdin(OwnedFd::from(theirs))
            .stdout(recipe.lease.file().try_clone()?)
            .spawn()?;
        let pid = process.id().and_then(|id| Pid::from_raw(id as i32)).ok_or(io::ErrorKind::NotFound)?;
        ours.set_nonblocking(true)?;
        Ok(Keeper {
            pid,
            mark,
            socket: UnixStream::from_std(ours)?,
            received: Received::default(),
            lineage: Lineage::Own { _child: process },
        })
    }

    /// An idle keeper says nothing, so anything to read means that it has died.
    pub(super) fn is_idle(&self) -> bool {
        self.socket.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    pub fn gauge(&self) -> Gauge {
        Gauge(self.pid)
    }

    pub async fn steer(&mut self, steer: Steer) -> io::Result<()> {
        let command = match steer {
            Steer::CloseInput(position) => Command::CloseInput(position as u32),
            Steer::Stop => Command::Stop(()),
            Steer::Pause => Command::Pause(()),
            Steer::Resume => Command::Resume(()),
        };
        self.send(command, Vec::new()).await
    }

    pub(super) async fn send(&mut self, command: Command, files: Vec<OwnedFd>) -> io::Result<()> {
        let frame = wire::encode(&ToKeeper { command: Some(command) });
        let sent =
            self.socket.async_io(Interest::WRITABLE, || wire::send(&self.socket, &frame, &files)).await?;
        self.socket.write_all(&frame[sent..]).await
    }

    /// It is safe to cancel and call again. After an error, call [`Self::abandon`].
    pub async fn next_event(&mut self) -> io::Result<Event> {
        loop {
            return Ok(match self.receive().await? {
                News::Streams(()) => {
                    Event::Streams(Chunks::of_both(std::mem::take(&mut self.received.files))?)
                }
                News::Exit(exit) => Event::Exit(exit.into()),
                News::Whole(wire::Whole { exit, stdout, stderr }) => {
                    Event::Whole(exit.into(), [stdout, stderr])
                }
                News::Signalled(_) => continue,
            });
        }
    }

    async fn receive(&mut self) -> io::Result<News> {
        loop {
            while let Some(FromKeeper { news }) = self.received.take()? {
                if let Some(news) = news {
                    return Ok(news);
                }
            }
            let read =
                self.socket.async_io(Interest::READABLE, || self.received.read_from(&self.socket)).await;
            read.map_err(|_| io::Error::other("its keeper was killed"))?;
        }
    }

    /// Whether the task's end came of a signal to the executor's whole process tree, and so is not its own.
    pub async fn was_shut_down(&mut self, exit: &Exit, failed: bool, leaving: &CancellationToken) -> bool {
        let Some(doubt) = exit.doubt(failed, leaving.is_cancelled()) else { return false };
        // No timer is finer than this.
        if exit.signalled || doubt.wait < Duration::from_millis(1) {
            return exit.signalled;
        }
        tokio::time::sleep(doubt.wait).await;
        self.was_signalled().await || doubt.looks_signalled && leaving.is_cancelled()
    }

    /// Whether it has been told to end, or has been killed, since its last task started.
    async fn was_signalled(&mut self) -> bool {
        self.send(Command::Check(()), Vec::new()).await.is_err()
            || !matches!(self.receive().await, Ok(News::Signalled(false)))
    }

    /// Ends the task of a keeper that no longer answers.
    pub async fn abandon(self) {
        _ = tokio::task::spawn_blocking(move || tree::kill_orphans(self.pid, &self.mark)).await;
    }

    pub(super) fn is_inherited(&self) -> bool {
        matches!(self.lineage, Lineage::Inherited(_))
    }

    /// For after [`Event::Streams`].
    pub fn save(&self, packer: &Packer) -> saved::Keeper {
        let Keeper { pid, mark, socket, received: Received { bytes, files: _ }, lineage } = self;
        saved::Keeper {
            protocol: match lineage {
                Lineage::Own { .. } => wire::PROTOCOL,
                Lineage::Inherited(protocol) => **protocol,
            },
            pid: pid.as_raw_pid(),
            mark: mark.clone(),
            socket: packer.file(socket),
            received: bytes.clone(),
        }
    }

    /// Also gives its protocol, which lives for as long as the keeper does.
    pub(super) fn restore(saved: saved::Keeper, unpacker: &Unpacker) -> io::Result<(Keeper, Weak<u32>)> {
        let saved::Keeper { protocol, pid, mark, socket, received } = saved;
        let protocol = Arc::new(protocol);
        let keeper = Keeper {
            pid: Pid::from_raw(pid).ok_or(io::ErrorKind::InvalidData)?,
            mark,
            socket: UnixStream::from_std(unpacker.file(socket)?.into())?,
            received: Received { bytes: received, files: Vec::new() },
            lineage: Lineage::Inherited(protocol.clone()),
        };
        Ok((keeper, Arc::downgrade(&protocol)))
    }
}
