//! The pipes between the executor and a task's process.

use std::io;
use std::os::fd::OwnedFd;

use bytes::{Bytes, BytesMut};
use gangway_common::plan::Stage;
use rustix::fs::{OFlags, fcntl_setfl};

use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::net::unix::pipe::{Receiver, Sender};

use crate::keeper::{DATA_PIPE_BYTES, pipe};

const FIRST_BUFFER_BYTES: usize = 1 << 10;

/// The executor's ends of what it makes. The keeper makes stdout and stderr.
pub struct Pipes {
    /// Each with its name, or none for stdin.
    pub inputs: Vec<(Option<String>, Sender)>,
    pub pmi: Option<UnixStream>,
}

impl Pipes {
    /// Also returns the files for the keeper, in the order that it expects them.
    pub fn new<'a>(
        stage: &Stage,
        named: impl Iterator<Item = &'a String>,
    ) -> io::Result<(Pipes, Vec<OwnedFd>)> {
        let mut theirs = Vec::new();
        let has_stdin = !stage.input.is_empty() || stage.from.iter().any(|edge| edge.name.is_none());
        let mut inputs = Vec::new();
        for name in has_stdin.then_some(None).into_iter().chain(named.cloned().map(Some)) {
            let (their_end, ours) = pipe(true)?;
            theirs.extend([their_end, ours.try_clone()?]);
            inputs.push((name, Sender::from_owned_fd_unchecked(nonblocking(ours)?)?));
        }
        let mut pmi = None;
        if stage.gang {
            let (ours, their_end) = std::os::unix::net::UnixStream::pair()?;
            theirs.push(their_end.into());
            pmi = Some(UnixStream::from_std(nonblocking(ours.into())?.into())?);
        }
        Ok((Pipes { inputs, pmi }, theirs))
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
    pub fn of_both(pipes: Vec<OwnedFd>) -> io::Result<[Chunks; 2]> {
        let [stdout, stderr] = pipes.try_into().map_err(|_| rustix::io::Errno::MFILE)?;
        Ok([Chunks::new(stdout)?, Chunks::new(stderr)?])
    }

    fn new(pipe: OwnedFd) -> io::Result<Chunks> {
        let pipe = Receiver::from_owned_fd_unchecked(nonblocking(pipe)?)?;
        Ok(Chunks { pipe, buffer: BytesMut::new(), next_size: FIRST_BUFFER_BYTES })
    }

    pub async fn next(&mut self) -> io::Result<Option<Bytes>> {
        if self.buffer.capacity() < self.next_size / 4 {
            self.next_size = (self.next_size * 4).min(DATA_PIPE_BYTES);
            self.buffer.reserve(self.next_size);
        }
        let read = self.pipe.read_buf(&mut self.buffer).await?;
        Ok((read > 0).then(|| self.buffer.split().freeze()))
    }
}
