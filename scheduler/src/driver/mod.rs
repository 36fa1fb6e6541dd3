//! The one task that owns the core: take a batch of events, apply them, commit once, act.

mod epoch;
mod handle;

use std::time::Duration;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tonic::Status;

pub use handle::{Handle, stopping};

use self::epoch::{EVENTS_PER_BATCH, Epoch};
use self::handle::Event;
use crate::clock::Clock;
use crate::config::Config;
use crate::core::Core;
use crate::storage::Storage;

const REOPEN_AFTER: Duration = Duration::from_secs(1);

fn cannot_write(error: &anyhow::Error) -> Status {
    Status::resource_exhausted(format!("the scheduler cannot write to its disk: {error:#}"))
}

pub struct Driver {
    config: Config,
    storage: Storage,
    events: mpsc::Receiver<Event>,
    epoch: Epoch,
}

impl Driver {
    pub fn open(config: Config, storage: Storage) -> anyhow::Result<(Driver, Handle)> {
        let epoch = Epoch::begin(&config, &storage, Clock::starting_at(storage.now()))?;
        let (sender, events) = mpsc::channel(4 * EVENTS_PER_BATCH);
        Ok((Driver { config, storage, events, epoch }, Handle::new(sender)))
    }

    pub fn core(&self) -> &Core {
        self.epoch.core()
    }

    /// After a commit fails, memory is ahead of the disk. So it is dropped and read again, as in a restart.
    pub async fn run(self, shutdown: CancellationToken) -> anyhow::Result<()> {
        let Driver { config, storage, mut events, mut epoch } = self;
        loop {
            let (result, clock) = (epoch.run(&mut events, &shutdown).await, epoch.clock());
            if storage.is_shared() {
                // Callers try again, and find whichever scheduler leads next.
                drop(events);
                tokio::task::spawn_blocking(|| epoch.end()).await?;
                return result;
            }
            let unanswered = tokio::task::spawn_blocking(|| epoch.end()).await?;
            let Err(mut error) = result else { return Ok(()) };
            unanswered.into_iter().for_each(|reply| reply(Err(&cannot_write(&error))));
            epoch = loop {
                tracing::error!("cannot commit, so all calls are refused until that is mended: {error:#}");
                let refusal = cannot_write(&error);
                let refuse = async {
                    while let Some(event) = events.recv().await {
                        if let Some(reply) = event(Err(&refusal)) {
                            reply(Err(&refusal));
                        }
                    }
                };
                if shutdown.run_until_cancelled(tokio::time::timeout(REOPEN_AFTER, refuse)).await.is_none() {
                    return Err(error);
                }
                let (config, storage) = (config.clone(), storage.clone());
                match tokio::task::spawn_blocking(move || Epoch::begin(&config, &storage, clock)).await? {
                    Ok(epoch) => break epoch,
                    Err(again) => error = again,
                }
            };
        }
    }
}
