//! How the rest of the service reaches the core.

use tokio::sync::{mpsc, oneshot};
use tonic::{Code, Status};

use crate::core::{Core, Reply};

pub struct Event {
    pub call: Box<dyn FnOnce(&mut Core) + Send>,
    /// If someone waits for the call to be committed.
    pub reply: Option<Reply>,
}

impl Event {
    pub fn refuse(self, refusal: &Status) {
        if let Some(reply) = self.reply {
            _ = reply.send(Err(refusal.clone()));
        }
    }
}

#[derive(Clone)]
pub struct Handle(mpsc::Sender<Event>);

impl Handle {
    pub(super) fn new(events: mpsc::Sender<Event>) -> Handle {
        Handle(events)
    }

    /// Answers only once all that `call` saw or did is committed, so no client learns what could be lost.
    ///
    /// If `call` panics, nothing that it did counts, the core starts again, and the error [`is_panic`].
    pub async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Core) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let ((answer, answered), (reply, committed)) = (oneshot::channel(), oneshot::channel());
        let call = Box::new(|core: &mut Core| _ = answer.send(call(core)));
        self.0.send(Event { call, reply: Some(reply) }).await.map_err(|_| stopping())?;
        committed.await.map_err(|_| stopping())??;
        answered.await.map_err(|_| stopping())?
    }

    /// For a call that changes a job. After a panic it is made once more, which shows whether the job is to blame.
    pub async fn change<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Core) -> Result<T, Status> + Clone + Send + 'static,
    ) -> Result<T, Status> {
        match self.ask(call.clone()).await {
            Err(status) if is_panic(&status) => self.ask(call).await,
            answer => answer,
        }
    }

    /// For a call that changes nothing, so that a panic costs only that call.
    pub async fn read<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Core) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        self.ask(|core| core.look(call)).await
    }

    /// Does not wait for `call`, which is dropped if the core is refusing calls.
    pub async fn tell(&self, call: impl FnOnce(&mut Core) + Send + 'static) -> Result<(), Status> {
        self.0.send(Event { call: Box::new(call), reply: None }).await.map_err(|_| stopping())
    }
}

pub fn stopping() -> Status {
    Status::unavailable("the scheduler is stopping or restarting")
}

pub fn is_panic(status: &Status) -> bool {
    status.code() == Code::Internal
}
