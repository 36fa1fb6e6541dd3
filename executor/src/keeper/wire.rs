//! What an executor and a keeper say to each other, over a socket that is the keeper's stdin.
//!
//! Each message is its length in four bytes, then its postcard encoding.

use std::io;
use std::time::Duration;

use gangway_common::limits;
use gangway_common::protocol::Usage;
use serde::{Deserialize, Serialize};

use super::Delegated;

#[derive(Serialize, Deserialize)]
pub enum Command {
    /// Comes with the task's stdout and stderr, both ends of each of its inputs, and a gang
    /// member's PMI socket.
    Spawn(Spawn),
    /// The keeper holds the writing end of each input until this, so that a task never takes the executor's
    /// death for the end of its input.
    CloseInput(usize),
    Stop,
    Pause,
    Resume,
}

pub const MOST_FILES: usize = 3 + 2 * (1 + limits::NAMED_INPUTS);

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
}

/// The answer to a spawn, once no process of the task is left.
#[derive(Serialize, Deserialize)]
pub struct Exit {
    pub end: End,
    pub ran: Duration,
    /// How many processes outlived the command and were ended.
    pub strays: usize,
    pub usage: Usage,
}

#[derive(Serialize, Deserialize)]
pub enum End {
    Code(i32),
    Signal(i32),
    /// It was told to stop before it ended by itself.
    Stopped,
    TimeLimit,
    OutOfMemory,
    NotStarted(String),
}

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let len = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&len.to_le_bytes());
    Ok(frame)
}
