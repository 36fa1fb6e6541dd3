//! What an executor and a keeper say to each other, over a socket that is the keeper's stdin.
//!
//! Each message is its length in four bytes, and then protobuf. The two can be of different versions, so a tag
//! is never reused, and a field or message that one of them does not know is passed over.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use gangway_common::limits;
use gangway_common::protocol::Usage;
use prost::{Message, Oneof};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};

use super::cgroup::Delegated;
use super::exit::{self, Handling};
use crate::saved::nanos;

/// The `argv[0]` under which a Gangway binary acts as a keeper.
pub const PROGRAM: &str = "gangway-keeper";
/// Raise it only for a change that the other side would get wrong. A keeper keeps its own for as long as its task runs.
pub const PROTOCOL: u32 = 1;
/// The oldest keepers that this executor can go on with.
pub const OLDEST_PROTOCOL: u32 = 1;
const MOST_FILES: usize = 1 + 2 * (1 + limits::NAMED_INPUTS);

#[derive(Message)]
pub struct ToKeeper {
    #[prost(oneof = "Command", tags = "1, 2, 3, 4, 5, 6")]
    pub command: Option<Command>,
}

#[derive(Oneof)]
pub enum Command {
    /// Comes with both ends of each of the task's inputs, and a gang member's PMI socket.
    #[prost(message, tag = 1)]
    Spawn(Spawn),
    /// The keeper holds the writing end of each input until this, so that a task never takes the executor's
    /// death for the end of its input.
    #[prost(uint32, tag = 2)]
    CloseInput(u32),
    #[prost(message, tag = 3)]
    Stop(()),
    #[prost(message, tag = 4)]
    Pause(()),
    #[prost(message, tag = 5)]
    Resume(()),
    /// Between tasks: asks for [`News::Signalled`].
    #[prost(message, tag = 6)]
    Check(()),
}

/// [`Spec`](super::Spec) says what the fields mean.
#[derive(Message)]
pub struct Spawn {
    #[prost(string, repeated, tag = 1)]
    pub arguments: Vec<String>,
    #[prost(message, repeated, tag = 2)]
    pub env: Vec<Variable>,
    #[prost(string, tag = 3)]
    pub workdir: String,
    /// The empty one is stdin.
    #[prost(string, repeated, tag = 4)]
    pub inputs: Vec<String>,
    #[prost(message, optional, tag = 5)]
    pub memory: Option<Memory>,
    #[prost(uint64, optional, tag = 6)]
    pub time_limit_nanos: Option<u64>,
    #[prost(uint64, tag = 7)]
    pub kill_grace_nanos: u64,
    #[prost(bool, tag = 8)]
    pub fenced: bool,
    #[prost(bool, tag = 9)]
    pub streams: bool,
}

impl Spawn {
    pub fn time_limit(&self) -> Option<Duration> {
        self.time_limit_nanos.map(Duration::from_nanos)
    }

    pub fn kill_grace(&self) -> Duration {
        Duration::from_nanos(self.kill_grace_nanos)
    }
}

#[derive(Message)]
pub struct Variable {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub value: String,
}

#[derive(Message)]
pub struct Memory {
    #[prost(message, required, tag = 1)]
    pub cgroup: Delegated,
    #[prost(uint64, tag = 2)]
    pub bytes: u64,
}

#[derive(Message)]
pub struct FromKeeper {
    #[prost(oneof = "News", tags = "1, 2, 3, 4")]
    pub news: Option<News>,
}

#[derive(Oneof)]
pub enum News {
    /// Comes with the reading ends of the task's stdout and stderr.
    #[prost(message, tag = 1)]
    Streams(()),
    #[prost(message, tag = 2)]
    Exit(Exit),
    #[prost(message, tag = 3)]
    Whole(Whole),
    /// Whether the keeper has been told to end since its last task started.
    #[prost(bool, tag = 4)]
    Signalled(bool),
}

#[derive(Message)]
pub struct Whole {
    #[prost(message, required, tag = 1)]
    pub exit: Exit,
    #[prost(bytes = "vec", tag = 2)]
    pub stdout: Vec<u8>,
    #[prost(bytes = "vec", tag = 3)]
    pub stderr: Vec<u8>,
}

#[derive(Message)]
pub struct Exit {
    #[prost(uint64, tag = 1)]
    ran_nanos: u64,
    #[prost(uint64, tag = 2)]
    strays: u64,
    #[prost(uint32, tag = 3)]
    peak_memory_kib: u32,
    #[prost(float, tag = 4)]
    cpu_seconds: f32,
    #[prost(bool, tag = 5)]
    signalled: bool,
    #[prost(enumeration = "Handling", tag = 6)]
    handling: i32,
    #[prost(oneof = "End", tags = "7, 8, 9, 10, 11, 12, 13")]
    end: Option<End>,
}

#[derive(Oneof)]
enum End {
    #[prost(int32, tag = 7)]
    Code(i32),
    #[prost(int32, tag = 8)]
    Signal(i32),
    #[prost(message, tag = 9)]
    Stopped(()),
    #[prost(message, tag = 10)]
    TimeLimit(()),
    #[prost(message, tag = 11)]
    OutOfMemory(()),
    #[prost(uint64, tag = 12)]
    UnfinishedNanos(u64),
    #[prost(string, tag = 13)]
    NotStarted(String),
}

impl From<exit::Exit> for Exit {
    fn from(exit::Exit { end, ran, strays, usage, signalled, handling }: exit::Exit) -> Exit {
        let Usage { peak_memory_kib, cpu_seconds, exit_code: _ } = usage;
        let end = Some(match end {
            exit::End::Code(code) => End::Code(code),
            exit::End::Signal(signal) => End::Signal(signal),
            exit::End::Stopped => End::Stopped(()),
            exit::End::TimeLimit => End::TimeLimit(()),
            exit::End::OutOfMemory => End::OutOfMemory(()),
            exit::End::Unfinished(waited) => End::UnfinishedNanos(nanos(waited)),
            exit::End::NotStarted(cause) => End::NotStarted(cause),
        });
        let (ran_nanos, strays, handling) = (nanos(ran), strays as u64, handling.into());
        Exit { ran_nanos, strays, peak_memory_kib, cpu_seconds, signalled, handling, end }
    }
}

impl From<Exit> for exit::Exit {
    fn from(exit: Exit) -> exit::Exit {
        let handling = exit.handling();
        let Exit { ran_nanos, strays, peak_memory_kib, cpu_seconds, signalled, handling: _, end } = exit;
        let end = match end {
            Some(End::Code(code)) => exit::End::Code(code),
            Some(End::Signal(signal)) => exit::End::Signal(signal),
            // An end that only a newer keeper knows must not pass for a success.
            Some(End::Stopped(())) | None => exit::End::Stopped,
            Some(End::TimeLimit(())) => exit::End::TimeLimit,
            Some(End::OutOfMemory(())) => exit::End::OutOfMemory,
            Some(End::UnfinishedNanos(waited)) => exit::End::Unfinished(Duration::from_nanos(waited)),
            Some(End::NotStarted(cause)) => exit::End::NotStarted(cause),
        };
        let exit_code = if let exit::End::Code(code) = end { Some(code as u8) } else { None };
        let (ran, usage) =
            (Duration::from_nanos(ran_nanos), Usage { peak_memory_kib, cpu_seconds, exit_code });
        exit::Exit { end, ran, strays: strays as usize, usage, signalled, handling }
    }
}

pub fn encode(message: &impl Message) -> Vec<u8> {
    let len = message.encoded_len();
    let mut frame = Vec::with_capacity(4 + len);
    frame.extend((len as u32).to_le_bytes());
    // A vector never lacks room.
    _ = message.encode(&mut frame);
    frame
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
    pub bytes: Vec<u8>,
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
    pub fn take<T: Message + Default>(&mut self) -> io::Result<Option<T>> {
        let Some((len, rest)) = self.bytes.split_first_chunk() else { return Ok(None) };
        let Some(message) = rest.get(..u32::from_le_bytes(*len) as usize) else { return Ok(None) };
        let (len, message) = (4 + message.len(), T::decode(message)?);
        self.bytes.drain(..len);
        Ok(Some(message))
    }
}
