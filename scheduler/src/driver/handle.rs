//! How the rest of the service reaches the core.

use tokio::sync::{mpsc, oneshot};
use tonic::Status;

use crate::core::{Core, Reply};

/// Runs on the core, or is told why it cannot. What it returns is run once its changes are committed.
pub type Event = Box<dyn FnOnce(Result<&mut Core, &Status>) -> Option<Reply> + Send>;

#[derive(Clone)]
pub struct Handle(mpsc::Sender<Event>);

impl Handle {
    pub(super) fn new(events: mpsc::Sender<Event>) -> Handle {
        Handle(events)
    }

    /// Answers only once all that `call` saw or did is committed, so no client learns what could be lost.
    pub async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Core) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let (answer, answered) = oneshot::channel();
        let event: Event = Box::new(|core| {
            let result = match core {
                Ok(core) => call(core),
                Err(refusal) => Err(refusal.clone()),
            };
            Some(Box::new(|committed| match committed {
                Ok(()) => _ = answer.send(result),
                Err(refusal) => _ = answer.send(Err(refusal.clone())),
            }))
        });
        self.0.send(event).await.map_err(|_| stopping())?;
        answered.await.map_err(|_| stopping())?
    }

    /// Does not wait for `call`, which is dropped if the core is refusing calls.
    pub async fn tell(&self, call: impl FnOnce(&mut Core) + Send + 'static) -> Result<(), Status> {
        let event: Event = Box::new(|core| {
            if let Ok(core) = core {
                call(core);
            }
            None
        });
        self.0.send(event).await.map_err(|_| stopping())
    }
}

pub fn stopping() -> Status {
    Status::unavailable("the scheduler is stopping or restarting")
}
