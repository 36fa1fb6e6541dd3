//! Runs a command of the executor's own, such as its health check.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

/// How long what it has left behind may keep its output open.
const LAST_OUTPUT: Duration = Duration::from_millis(200);
const KEPT_BYTES: usize = 8 << 10;

/// `output` gets the end of what it prints. All that it has started is ended when this returns or is dropped.
pub async fn run_chore(command: &str, env: (&str, &str), output: &mut Vec<u8>) -> io::Result<ExitStatus> {
    let (reader, writer) = io::pipe()?;
    let mut child = tokio::process::Command::new("/bin/sh")
        .args(["-c", command])
        .envs([env])
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0)
        .spawn()?;
    let group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
    let mut reading = std::pin::pin!(keep_the_end(Receiver::from_owned_fd(reader.into())?, output));
    tokio::select! {
        status = child.wait() => {
            drop(group);
            _ = tokio::time::timeout(LAST_OUTPUT, reading).await;
            status
        }
        _ = &mut reading => child.wait().await,
    }
}

/// Dropping it ends the process group.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}

async fn keep_the_end(mut pipe: Receiver, output: &mut Vec<u8>) -> io::Result<()> {
    while pipe.read_buf(output).await? > 0 {
        output.drain(..output.len().saturating_sub(KEPT_BYTES));
    }
    Ok(())
}
