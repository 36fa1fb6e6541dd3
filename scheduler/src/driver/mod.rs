//! The one task that owns the core: take a batch of events, apply them, commit once, act.
//!
//! After a panic the core's memory is half changed, and after a failed commit it is ahead of the disk. Either way it is
//! dropped and read again from the journal, as in a restart. Executors reconnect, and their tasks run on.

mod epoch;
mod handle;
mod starter;
mod suspects;

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use tonic::Status;

pub use handle::{Handle, is_panic, stopping};

use self::epoch::{EVENTS_PER_BATCH, Epoch, Inbox, Stop};
use self::starter::Starter;
use crate::config::Config;
use crate::core::Core;
use crate::panics::Panic;
use crate::storage::Storage;

const REOPEN_AFTER: Duration = Duration::from_secs(1);

pub struct Driver {
    starter: Starter,
    inbox: Inbox,
    epoch: Epoch,
}

impl Driver {
    pub fn open(config: Config, storage: Storage) -> anyhow::Result<(Driver, Handle)> {
        let mut starter = Starter::new(config, storage);
        let epoch = starter.start()?;
        let (sender, channel) = mpsc::channel(4 * EVENTS_PER_BATCH);
        Ok((Driver { starter, inbox: Inbox { channel, batch: Vec::new() }, epoch }, Handle::new(sender)))
    }

    pub fn core(&self) -> &Core {
        self.epoch.core()
    }

    pub async fn run(self, shutdown: CancellationToken) -> anyhow::Result<()> {
        let Driver { mut starter, mut inbox, mut epoch } = self;
        loop {
            let stop = epoch.run(&mut inbox, &shutdown).await;
            starter.schedulers = epoch.core().sessions.schedulers().to_vec();
            let unanswered = spawn_blocking(|| epoch.end()).await?;
            let fault = match stop {
                Stop::Over => return Ok(()),
                // Callers try again, and find whichever scheduler leads next.
                Stop::CannotCommit(error) if starter.is_shared() => return Err(error),
                Stop::CannotCommit(error) => {
                    unanswered.into_iter().for_each(|reply| _ = reply.send(Err(refusal(&error))));
                    Some(error)
                }
                Stop::Panicked(panic) => {
                    drop(unanswered);
                    starter.note_panic(&panic);
                    if shutdown.run_until_cancelled(tokio::time::sleep(starter.pause())).await.is_none() {
                        return Ok(());
                    }
                    None
                }
            };
            (starter, epoch) = start_again(starter, fault, &mut inbox, &shutdown).await?;
        }
    }
}

/// While there is a `fault`, calls are refused with it.
async fn start_again(
    mut starter: Starter,
    mut fault: Option<anyhow::Error>,
    inbox: &mut Inbox,
    shutdown: &CancellationToken,
) -> anyhow::Result<(Starter, Epoch)> {
    loop {
        if let Some(error) = fault {
            tracing::error!("cannot commit, so all calls are refused until that is mended: {error:#}");
            let refusal = refusal(&error);
            inbox.batch.drain(..).for_each(|event| event.refuse(&refusal));
            let refuse = async {
                while let Some(event) = inbox.channel.recv().await {
                    event.refuse(&refusal);
                }
            };
            if shutdown.run_until_cancelled(tokio::time::timeout(REOPEN_AFTER, refuse)).await.is_none() {
                return Err(error);
            }
        }
        let started;
        (started, starter) = spawn_blocking(move || (starter.start(), starter)).await?;
        match started {
            Ok(epoch) => return Ok((starter, epoch)),
            Err(error) if starter.is_shared() => return Err(error),
            Err(error) => fault = Some(error),
        }
    }
}

fn refusal(error: &anyhow::Error) -> Status {
    match error.downcast_ref::<Panic>() {
        Some(panic) => panic.into(),
        None => Status::resource_exhausted(format!("the scheduler cannot write to its disk: {error:#}")),
    }
}
