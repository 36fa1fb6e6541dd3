//! Barriers at which the members of a gang pool what they have to tell each other.

use std::collections::HashMap;
use std::sync::Arc;

use gangway_common::{AttemptId, ExecutorId, StageId};
use gangway_proto::executor::{Arrival, Entries};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tonic::Status;

use super::Exchange;

pub type Pooled = HashMap<String, String>;

pub struct Meeting {
    expected: usize,
    round: Mutex<(Pooled, Vec<oneshot::Sender<Arc<Pooled>>>)>,
}

impl Meeting {
    pub fn new(expected: usize) -> Meeting {
        Meeting { expected, round: Mutex::default() }
    }

    /// Waits for the others. It can then be used again.
    pub async fn arrive(&self, brought: Pooled) -> Arc<Pooled> {
        let (tell, told) = oneshot::channel();
        {
            let mut round = self.round.lock();
            round.0.extend(brought);
            round.1.push(tell);
            if round.1.len() == self.expected {
                let (pooled, waiting) = std::mem::take(&mut *round);
                let pooled = Arc::new(pooled);
                waiting.into_iter().for_each(|tell| _ = tell.send(pooled.clone()));
            }
        }
        told.await.unwrap_or_default()
    }
}

impl Exchange {
    /// Lets a stage's executors meet here, for as long as the result is held.
    pub fn host_meeting(&self, attempt: AttemptId, stage: StageId, executors: usize) -> Arc<Meeting> {
        let meeting = Arc::new(Meeting::new(executors));
        self.meetings.retain(|_, earlier| earlier.strong_count() > 0);
        self.meetings.insert((attempt, stage), Arc::downgrade(&meeting));
        meeting
    }

    pub async fn meet_at(
        &self,
        host: ExecutorId,
        attempt: AttemptId,
        stage: StageId,
        entries: Pooled,
    ) -> Result<Pooled, String> {
        let arrival = Arrival { attempt: attempt.0, stage: stage.0, entries: Some(Entries { entries }) };
        if host == self.id() {
            return self
                .receive(arrival)
                .await
                .map(|all| all.entries)
                .map_err(|status| status.message().to_owned());
        }
        let peer = self.peers.get(host)?;
        let met = peer.unless_gone(peer.client.clone().meet(arrival)).await;
        met.map(|all| all.into_inner().entries).map_err(|status| peer.describe(&status))
    }

    pub(super) async fn receive(
        &self,
        Arrival { attempt, stage, entries }: Arrival,
    ) -> Result<Entries, Status> {
        let meeting =
            self.meetings.get(&(AttemptId(attempt), StageId(stage))).and_then(|meeting| meeting.upgrade());
        let meeting = meeting.ok_or_else(|| Status::not_found("its ranks have ended"))?;
        Ok(Entries { entries: Pooled::clone(&*meeting.arrive(entries.unwrap_or_default().entries).await) })
    }
}
