//! What a keeper waits on: its executor, and its children.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use crate::sandbox::wire::{self, Command, FromKeeper, News, Received, ToKeeper};

pub struct Link {
    executor: UnixStream,
    received: Received,
    signals: UnixStream,
    signalled: Arc<AtomicBool>,
    /// The writing ends of the task's inputs. They must outlive the task if the executor dies.
    pub inputs: Vec<Option<OwnedFd>>,
}

impl Link {
    pub fn new() -> io::Result<Link> {
        // Handled, not ignored: a keeper must outlive its task, and tasks would inherit an ignored signal.
        let (signals, wake) = UnixStream::pair()?;
        let signalled = Arc::default();
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&signalled))?;
        }
        for signal in [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
            signal_hook::low_level::pipe::register(signal, wake.try_clone()?)?;
        }
        let executor = io::stdin().as_fd().try_clone_to_owned()?.into();
        Ok(Link { executor, received: Received::default(), signals, signalled, inputs: Vec::new() })
    }

    /// Whether this process has been told to end, since the last spawn came.
    pub fn is_signalled(&self) -> bool {
        self.signalled.load(Ordering::Relaxed)
    }

    pub fn send(&mut self, news: News, files: &[OwnedFd]) -> io::Result<()> {
        let frame = wire::encode(&FromKeeper { news: Some(news) });
        let sent = wire::send(&self.executor, &frame, files)?;
        self.executor.write_all(&frame[sent..])
    }

    /// Fails once the executor has gone. Gives `None` for a command that only a newer keeper knows.
    pub fn receive(&mut self) -> io::Result<(Option<Command>, Vec<OwnedFd>)> {
        loop {
            if let Some(ToKeeper { command }) = self.received.take()? {
                if !matches!(command, Some(Command::Spawn(_))) {
                    return Ok((command, Vec::new()));
                }
                self.signalled.store(false, Ordering::Relaxed);
                return Ok((command, std::mem::take(&mut self.received.files)));
            }
            self.received.read_from(&self.executor)?;
        }
    }

    /// Waits for a command, a signal or the timeout.
    pub fn wait(&mut self, timeout: Option<Duration>) -> io::Result<Option<Command>> {
        let mut command = self.received.take()?.map(|ToKeeper { command }| command);
        if command.is_none() {
            let mut ready =
                [PollFd::new(&self.executor, PollFlags::IN), PollFd::new(&self.signals, PollFlags::IN)];
            match poll(&mut ready, timeout.and_then(|timeout| timeout.try_into().ok()).as_ref()) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            let [has_spoken, signalled] = ready.map(|file| !file.revents().is_empty());
            if signalled {
                _ = self.signals.read(&mut [0; 256])?;
            }
            command = has_spoken.then(|| self.receive()).transpose()?.map(|(command, _)| command);
        }
        let command = command.flatten();
        if let Some(Command::CloseInput(input)) = command {
            self.inputs.get_mut(input as usize).map(Option::take);
        }
        Ok(command)
    }
}
