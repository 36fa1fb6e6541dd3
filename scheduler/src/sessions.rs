//! The live connection of each executor, and the messages that wait to go out on it.

use gangway_common::ExecutorId;
use gangway_proto::session::Down;
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::UnboundedSender;

/// Sends one frame to an executor. Dropping the last of these ends the session.
pub type Outlet = UnboundedSender<Vec<Down>>;

/// Tells one connection of an executor from the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SessionId(pub u64);

#[derive(Default)]
pub struct Sessions {
    live: FxHashMap<ExecutorId, (SessionId, Outlet)>,
    /// Bound to a connection as they are queued, so that none reaches a later one.
    queued: FxHashMap<ExecutorId, (Outlet, Vec<Down>)>,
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

    /// For messages that need not keep their order with the others.
    pub fn send_now(&self, id: ExecutorId, message: Down) {
        if let Some((_, outlet)) = self.live.get(&id) {
            _ = outlet.send(vec![message]);
        }
    }

    pub fn queue(&mut self, id: ExecutorId, message: Down) {
        if let Some((_, outlet)) = self.live.get(&id) {
            self.queued.entry(id).or_insert_with(|| (outlet.clone(), Vec::new())).1.push(message);
        }
    }

    pub fn take_queued(&mut self) -> Vec<(Outlet, Vec<Down>)> {
        std::mem::take(&mut self.queued).into_values().collect()
    }
}
