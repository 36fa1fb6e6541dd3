//! What an executor and a keeper say to each other, over a socket that is the keeper's stdin.
//!
//! Each message is its length in four bytes, then its postcard encoding.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use gangway_common::limits;
use gangway_common::protocol::Usage;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};

use super::{Delegated, Handling};

#[derive(Serialize, Deserialize)]
pub enum Command {
    /// Comes with both ends of each of the task's inputs, and a gang member's PMI socket.
    Spawn(Spawn),
    /// The keeper holds the writing end of each input until this, so that a task never takes the executor's
    /// death for the end of its input.
    CloseInput(usize),
    Stop,
    Pause,
    Resume,
    /// Between tasks: asks for [`Event::Signalled`].
    Check,
}

pub const MOST_FILES: usize = 1 + 2 * (1 + limits::NAMED_INPUTS);

#[derive(Serialize, Deserialize)]
pub struct Spawn {
    pub arguments: Vec<String>,
    pub env: Vec<(String, String)>,
    pub workdir: String,
    /// For each pipe that it reads, the variable that gets its path, or none for stdin.
    pub inputs: Vec<Option<String>>,
    pub memory: Option<(Delegated, u64)>,
    pub time_limit: Option<Duration>,
    pub kill_grace: Duration,
    /// Whether the task is stopped while the lease has run out.
    pub fenced: bool,
    /// Whether its stdout carries data for other stages or for a file, and so must be read from the start.
    pub streams: bool,
}

/// A keeper answers a spawn with `Streams` and then `Exit`, or with `Whole` alone.
#[derive(Serialize, Deserialize)]
pub enum Event {
    /// Comes with the reading ends of the task's stdout and stderr.
    Streams,
    Exit(Exit),
    /// The task has ended at once, and this is its stdout and its stderr.
    Whole(Exit, [Vec<u8>; 2]),
    /// Whether the keeper has been told to end since its last task started.
    Signalled(bool),
}

/// Once no process of the task is left.
#[derive(Serialize, Deserialize)]
pub struct Exit {
    pub end: End,
    pub ran: Duration,
    /// How many processes outlived the command and were ended.
    pub strays: usize,
    pub usage: Usage,
    /// Whether the keeper was told to end meanwhile.
    pub signalled: bool,
    pub handling: Handling,
}

#[derive(Serialize, Deserialize)]
pub enum End {
    Code(i32),
    Signal(i32),
    /// It was told to stop before it ended by itself.
    Stopped,
    TimeLimit,
    OutOfMemory,
    /// It exited, but what it had handed data to was still not done after this long.
    Unfinished(Duration),
    NotStarted(String),
}

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let len = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&len.to_le_bytes());
    Ok(frame)
}

/// Returns how many of the bytes were sent. The files go with the first of them.
pub fn send(socket: impl AsFd, bytes: &[u8], files: &[OwnedFd]) -> io::Result<usize> {
    let files: Vec<BorrowedFd> = files.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FILES))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        ancillary.push(SendAncillaryMessage::ScmRights(&files));
    }
    Ok(sendmsg(socket, &[IoSlice::new(bytes)], &mut ancillary, SendFlags::NOSIGNAL)?)
}

/// What has come in, and has not been taken yet.
#[derive(Default)]
pub struct Received {
    bytes: Vec<u8>,
    pub files: Vec<OwnedFd>,
}

impl Received {
    /// Makes one read. It fails at the end of the stream.
    pub fn read_from(&mut self, socket: impl AsFd) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FILES))];
        let (mut ancillary, mut buffer) = (RecvAncillaryBuffer::new(&mut space), [0; 4096]);
        let received = rustix::io::retry_on_intr(|| {
            recvmsg(&socket, &mut [IoSliceMut::new(&mut buffer)], &mut ancillary, RecvFlags::CMSG_CLOEXEC)
        })?;
        self.bytes.extend_from_slice(&buffer[..received.bytes]);
        for passed in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(passed) = passed {
                self.files.extend(passed);
            }
        }
        if received.bytes == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    /// The next message, if all of it has come.
    pub fn take<T: serde::de::DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some((len, rest)) = self.bytes.split_first_chunk() else { return Ok(None) };
        let Some(message) = rest.get(..u32::from_le_bytes(*len) as usize) else { return Ok(None) };
        let (len, message) = (4 + message.len(), postcard::from_bytes(message).map_err(io::Error::other)?);
        self.bytes.drain(..len);
        Ok(Some(message))
    }
}
