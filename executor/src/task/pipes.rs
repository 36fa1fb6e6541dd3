//! The pipes between the executor and a task's process.

use std::io;
use std::os::fd::OwnedFd;

use bytes::{Bytes, BytesMut};
use gangway_common::plan::Stage;
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::net::unix::pipe::{Receiver, Sender};

/// The size of pipes that carry data between stages. The default would cost four times the wake-ups.
const DATA_PIPE_BYTES: usize = 256 << 10;
const FIRST_BUFFER_BYTES: usize = 1 << 10;

/// The executor's ends.
pub struct Pipes {
    /// Each with its name, or none for stdin.
    pub inputs: Vec<(Option<String>, Sender)>,
    pub pmi: Option<UnixStream>,
    pub stdout: Chunks,
    pub stderr: Chunks,
}

impl Pipes {
    /// Also returns the files for the keeper, in the order that it expects them.
    pub fn new<'a>(
        stage: &Stage,
        named: impl Iterator<Item = &'a String>,
    ) -> io::Result<(Pipes, Vec<OwnedFd>)> {
        let ((stdout, their_stdout), (stderr, their_stderr)) = (pipe(!stage.is_final())?, pipe(false)?);
        let mut theirs = vec![their_stdout, their_stderr];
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
        Ok((Pipes { inputs, pmi, stdout: Chunks::new(stdout)?, stderr: Chunks::new(stderr)? }, theirs))
    }
}

fn pipe(for_data: bool) -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
    if for_data {
        // It can be refused past a per-user limit, and then the pipe is only slower.
        _ = fcntl_setpipe_size(&reader, DATA_PIPE_BYTES);
    }
    Ok((reader, writer))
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
