//! Barriers at which the members of a gang pool what they have to tell each other.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use dashmap::DashMap;
use gangway_common::{AttemptId, ExecutorId, StageId};
use gangway_proto::executor::{Arrival, Entries};
use tokio::sync::watch;
use tonic::Status;

use super::peers::{Patience, Peers};

pub type Pooled = HashMap<String, String>;

/// Its rounds are numbered, so that one whose call has broken off can arrive again.
pub struct Meeting {
    expected: usize,
    state: watch::Sender<Rounds>,
}

#[derive(Default)]
struct Rounds {
    /// How many are over, and what was pooled at the last of those.
    over: u64,
    last: Arc<Pooled>,
    arrived: BTreeSet<u64>,
    brought: Pooled,
}

impl Meeting {
    pub fn new(expected: usize) -> Meeting {
        Meeting::after(expected, 0, Pooled::new())
    }

    /// One that has had some rounds already.
    pub fn after(expected: usize, over: u64, last: Pooled) -> Meeting {
        let rounds = Rounds { over, last: Arc::new(last), ..Rounds::default() };
        Meeting { expected, state: watch::Sender::new(rounds) }
    }

    pub fn rounds_over(&self) -> u64 {
        self.state.borrow().over
    }

    pub fn last_pooled(&self) -> Arc<Pooled> {
        self.state.borrow().last.clone()
    }

    /// Waits for the others. `round` counts from 0.
    pub async fn arrive(&self, round: u64, who: u64, brought: Pooled) -> Arc<Pooled> {
        self.state.send_if_modified(|rounds| {
            if rounds.over == round {
                rounds.arrived.insert(who);
                rounds.brought.extend(brought);
            }
            let is_full = rounds.arrived.len() == self.expected;
            if is_full {
                let last = Arc::new(std::mem::take(&mut rounds.brought));
                *rounds = Rounds { over: round + 1, last, ..Rounds::default() };
            }
            is_full
        });
        _ = self.state.subscribe().wait_for(|rounds| rounds.over > round).await;
        self.last_pooled()
    }
}

/// The meetings of executors that this one hosts.
#[derive(Default)]
pub struct Meetings(DashMap<(AttemptId, StageId), Weak<Meeting>>);

impl Meetings {
    /// Lets a stage's executors meet here, for as long as the result is held.
    pub fn host(&self, attempt: AttemptId, stage: StageId, meeting: Meeting) -> Arc<Meeting> {
        let meeting = Arc::new(meeting);
        self.0.retain(|_, earlier| earlier.strong_count() > 0);
        self.0.insert((attempt, stage), Arc::downgrade(&meeting));
        meeting
    }

    pub async fn attend(&self, peers: &Peers, host: ExecutorId, arrival: Arrival) -> Result<Pooled, String> {
        if host == peers.own_id() {
            let met = self.receive(arrival).await;
            return met.map(|all| all.entries).map_err(|status| status.message().to_owned());
        }
        let (peer, mut patience) = (peers.get(host)?, Patience::default());
        loop {
            match peer.unless_gone(peer.client.clone().meet(arrival.clone())).await {
                Ok(all) => return Ok(all.into_inner().entries),
                Err(status) if patience.allows_another_try(&status).await => {}
                Err(status) => return Err(peer.describe(&status)),
            }
        }
    }

    pub(super) async fn receive(&self, arrival: Arrival) -> Result<Entries, Status> {
        let Arrival { attempt, stage, entries, round, executor } = arrival;
        let meeting = self.0.get(&(AttemptId(attempt), StageId(stage))).and_then(|meeting| meeting.upgrade());
        let meeting = meeting.ok_or_else(|| Status::not_found("its ranks have ended"))?;
        let all = meeting.arrive(round, executor, entries.unwrap_or_default().entries).await;
        Ok(Entries { entries: Pooled::clone(&all) })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn arriving_again_counts_once_and_gets_the_same_answer() {
        let meeting = Meeting::new(2);
        let brings = |key: &str| Pooled::from([(key.into(), String::new())]);
        for _ in 0..2 {
            assert_eq!(meeting.arrive(0, 1, brings("one")).now_or_never(), None);
        }
        let all = meeting.arrive(0, 2, brings("two")).await;
        assert_eq!((all.len(), meeting.arrive(0, 1, brings("one")).await), (2, all));
        assert_eq!(meeting.arrive(1, 2, brings("two")).now_or_never(), None);
    }
}
