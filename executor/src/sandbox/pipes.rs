//! The pipes between the executor and a task's process.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bytes::{Bytes, BytesMut};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::net::unix::pipe::{Receiver, Sender};

use super::spec::Spec;

/// The size of pipes that carry data between stages. The default would cost four times the wake-ups.
const DATA_PIPE_BYTES: usize = 256 << 10;
const FIRST_BUFFER_BYTES: usize = 1 << 10;

/// The reading end, and the writing end.
pub(super) fn pipe(for_data: bool) -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
    if for_data {
        // It can be refused past a per-user limit, and then the pipe is only slower.
        _ = fcntl_setpipe_size(&reader, DATA_PIPE_BYTES);
    }
    Ok((reader, writer))
}

/// The executor's ends of what it makes. The keeper makes stdout and stderr.
pub struct Pipes {
    /// In the order of [`Spec::inputs`].
    pub inputs: Vec<Sender>,
    pub pmi: Option<UnixStream>,
}

/// The files for the keeper, in the order that it expects them.
pub struct TaskEnds(Vec<OwnedFd>);

impl TaskEnds {
    pub(super) fn into_files(self) -> Vec<OwnedFd> {
        self.0
    }
}

impl Pipes {
    pub fn new(spec: &Spec) -> io::Result<(Pipes, TaskEnds)> {
        let (mut theirs, mut inputs) = (Vec::new(), Vec::new());
        for _ in &spec.inputs {
            let (their_end, ours) = pipe(true)?;
            theirs.extend([their_end, ours.try_clone()?]);
            inputs.push(Sender::from_owned_fd_unchecked(nonblocking(ours)?)?);
        }
        let mut pmi = None;
        if spec.pmi {
            let (ours, their_end) = std::os::unix::net::UnixStream::pair()?;
            theirs.push(their_end.into());
            pmi = Some(UnixStream::from_std(nonblocking(ours.into())?.into())?);
        }
        Ok((Pipes { inputs, pmi }, TaskEnds(theirs)))
    }
}

fn nonblocking(file: OwnedFd) -> io::Result<OwnedFd> {
    fcntl_setfl(&file, OFlags::NONBLOCK)?;
    Ok(file)
}

/// Reads a pipe, with a buffer that grows only for tasks that write much.
pub struct Chunks {
    pipe: Receiver,
    buffer: BytesMut,
    next_size: usize,
}

impl Chunks {
    /// Fewer come from the keeper only when this process has run out of descriptors.
    pub(super) fn of_both(pipes: Vec<OwnedFd>) -> io::Result<[Chunks; 2]> {
        let [stdout, stderr] = pipes.try_into().map_err(|_| rustix::io::Errno::MFILE)?;
        Ok([Chunks::new(stdout)?, Chunks::new(stderr)?])
    }

    pub fn new(pipe: OwnedFd) -> io::Result<Chunks> {
        let pipe = Receiver::from_owned_fd_unchecked(nonblocking(pipe)?)?;
        Ok(Chunks { pipe, buffer: BytesMut::new(), next_size: FIRST_BUFFER_BYTES })
    }

    /// It is safe to cancel, and holds nothing back that it has read.
    pub async fn next(&mut self) -> io::Result<Option<Bytes>> {
        if self.buffer.capacity() < self.next_size / 4 {
            self.next_size = (self.next_size * 4).min(DATA_PIPE_BYTES);
            self.buffer.reserve(self.next_size);
        }
        let read = self.pipe.read_buf(&mut self.buffer).await?;
        Ok((read > 0).then(|| self.buffer.split().freeze()))
    }
}

impl AsFd for Chunks {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }
}
