//! The live connection of each executor, and the messages that wait to go out on it.

use std::sync::Arc;

use futures::Stream;
use gangway_common::ExecutorId;
use gangway_proto::encoder::Encoder;
use gangway_proto::executor::Frame;
use gangway_proto::session::Down;
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;

/// Sends to an executor. Dropping the last of these ends the session.
#[derive(Clone)]
pub struct Outlet {
    in_order: UnboundedSender<Vec<Down>>,
    /// Passes a long message that is on its way.
    urgent: UnboundedSender<Frame>,
    /// As the executor named them when this session began.
    capabilities: Arc<[String]>,
}

impl Outlet {
    pub fn new(encoder: Encoder, capabilities: Arc<[String]>) -> (Outlet, impl Stream<Item = Frame>) {
        let ((in_order, lists), (urgent, short)) = (unbounded_channel(), unbounded_channel());
        let frames = encoder.frames(UnboundedReceiverStream::new(lists));
        let outlet = Outlet { in_order, urgent, capabilities };
        (outlet, futures::stream::select(UnboundedReceiverStream::new(short), frames))
    }

    pub fn send(&self, messages: Vec<Down>) {
        _ = self.in_order.send(messages);
    }
}

/// Tells one connection of an executor from the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SessionId(pub u64);

#[derive(Default)]
pub struct Sessions {
    live: FxHashMap<ExecutorId, (SessionId, Outlet)>,
    /// Bound to a connection as they are queued, so that none reaches a later one.
    queued: FxHashMap<ExecutorId, (Outlet, Vec<Down>)>,
    /// Lists that nothing more is to be added to.
    sealed: Vec<(Outlet, Vec<Down>)>,
    /// Empty unless there is a standby.
    schedulers: Vec<String>,
}

impl Sessions {
    /// Replaces any earlier session of the executor.
    pub fn open(&mut self, id: ExecutorId, session: SessionId, outlet: Outlet) {
        self.queued.remove(&id);
        self.live.insert(id, (session, outlet));
    }

    pub fn announce(&mut self, schedulers: Vec<String>) {
        self.schedulers = if schedulers.len() > 1 { schedulers } else { Vec::new() };
        self.live.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.name_schedulers(id));
    }

    pub fn schedulers(&self) -> &[String] {
        &self.schedulers
    }

    pub fn name_schedulers(&mut self, id: ExecutorId) {
        if !self.schedulers.is_empty() {
            self.queue(id, Down::Schedulers(self.schedulers.clone()));
        }
    }

    pub fn close(&mut self, id: ExecutorId) {
        self.live.remove(&id);
    }

    pub fn is_live(&self, id: ExecutorId, session: SessionId) -> bool {
        self.live.get(&id).is_some_and(|(live, _)| *live == session)
    }

    /// For short messages that need not keep their order with the others.
    pub fn send_now(&self, id: ExecutorId, message: Down) {
        if let Some((_, outlet)) = self.live.get(&id) {
            _ = outlet.urgent.send(message.to_frame());
        }
    }

    pub fn queue(&mut self, id: ExecutorId, message: Down) {
        let need = if let Down::Order(order) = &message { order.needs() } else { None };
        self.queue_if_capable(id, need, message);
    }

    /// Whoever makes an order asks first whether the executor can carry it out. This is the guard behind that.
    fn queue_if_capable(&mut self, id: ExecutorId, need: Option<&str>, message: Down) {
        let Some((_, outlet)) = self.live.get(&id) else { return };
        match need.filter(|need| !outlet.capabilities.iter().any(|own| own == need)) {
            Some(capability) => {
                tracing::error!("executor {id} lacks `{capability}`, so an order is withheld")
            }
            None => self.queued.entry(id).or_insert_with(|| (outlet.clone(), Vec::new())).1.push(message),
        }
    }

    /// Has what is queued for the executor sent apart from what follows.
    pub fn seal(&mut self, id: ExecutorId) {
        self.sealed.extend(self.queued.remove(&id));
    }

    pub fn take_queued(&mut self) -> Vec<(Outlet, Vec<Down>)> {
        self.sealed.drain(..).chain(std::mem::take(&mut self.queued).into_values()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_goes_only_to_a_session_that_has_what_it_needs() {
        let (mut sessions, id) = (Sessions::default(), ExecutorId(1));
        for (session, capabilities, sent) in [(1, vec![], 1), (2, vec!["exec".to_owned()], 2), (3, vec![], 1)]
        {
            sessions.open(id, SessionId(session), Outlet::new(Encoder::default(), capabilities.into()).0);
            sessions.queue_if_capable(id, Some("exec"), Down::Committed(1));
            sessions.queue_if_capable(id, None, Down::Committed(2));
            assert_eq!(sessions.take_queued()[0].1.len(), sent);
        }
    }
}
