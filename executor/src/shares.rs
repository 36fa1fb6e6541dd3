//! The attempts that the executor holds, and the means to steer their tasks.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::time::Instant;

use gangway_common::protocol::{GangLayout, HeldAttempt, HeldState};
use gangway_common::{AttemptId, StageId, TaskAttempt};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::watch;

use crate::sandbox::Gauge;

/// What the scheduler wants of an attempt.
#[derive(Clone, Copy, PartialEq)]
pub enum Wish {
    /// Its gang has not been started.
    Wait,
    Run,
    Pause,
    Stop,
}

pub struct Steering {
    pub wish: Wish,
    /// The rendezvous port of each `gang` stage, once started.
    pub ports: Vec<(StageId, u16)>,
}

/// `None` if the attempt is stopped first.
pub async fn unless_stopped<T>(
    steering: &mut watch::Receiver<Steering>,
    work: impl Future<Output = T>,
) -> Option<T> {
    tokio::select! {
        biased;
        _ = steering.wait_for(|steering| steering.wish == Wish::Stop) => None,
        done = work => Some(done),
    }
}

/// One blocking task, or this executor's part of a gang.
struct Share {
    number: u32,
    gang: bool,
    since: Instant,
    steering: watch::Sender<Steering>,
    /// Those that have not ended, each with its gauge if it is pausable.
    tasks: BTreeMap<TaskAttempt, Option<Gauge>>,
    /// Keeps rendezvous ports free until the gang starts.
    ports: Vec<TcpListener>,
}

#[derive(Default)]
pub struct Shares(Mutex<FxHashMap<AttemptId, Share>>);

impl Shares {
    pub fn add_task(&self, id: TaskAttempt, number: u32) -> watch::Receiver<Steering> {
        self.add(id.attempt, Share::new(number, &[id], Wish::Run))
    }

    pub fn add_gang(
        &self,
        layout: &GangLayout,
        members: &[TaskAttempt],
        ports: Vec<TcpListener>,
    ) -> watch::Receiver<Steering> {
        self.add(
            layout.attempt,
            Share { gang: true, ports, ..Share::new(layout.number, members, Wish::Wait) },
        )
    }

    fn add(&self, attempt: AttemptId, share: Share) -> watch::Receiver<Steering> {
        let steering = share.steering.subscribe();
        self.0.lock().insert(attempt, share);
        steering
    }

    pub fn start(&self, attempt: AttemptId, ports: Vec<(StageId, u16)>) {
        if let Some(share) = self.0.lock().get_mut(&attempt).filter(|share| share.wish() == Wish::Wait) {
            share.ports.clear();
            share.steering.send_replace(Steering { wish: Wish::Run, ports });
        }
    }

    /// Nothing undoes a stop.
    pub fn wish(&self, attempt: AttemptId, wish: Wish) {
        if let Some(share) = self.0.lock().get(&attempt).filter(|share| share.wish() != Wish::Stop) {
            share.steering.send_modify(|steering| steering.wish = wish);
        }
    }

    pub fn stop_all(&self) {
        self.0
            .lock()
            .values()
            .for_each(|share| share.steering.send_modify(|steering| steering.wish = Wish::Stop));
    }

    pub fn note_pausable(&self, id: TaskAttempt, gauge: Gauge) {
        self.0.lock().get_mut(&id.attempt).map(|share| share.tasks.insert(id, Some(gauge)));
    }

    pub fn pausable(&self) -> Vec<(TaskAttempt, Gauge)> {
        let shares = self.0.lock();
        shares
            .values()
            .flat_map(|share| &share.tasks)
            .filter_map(|(&id, &gauge)| Some((id, gauge?)))
            .collect()
    }

    pub fn remove(&self, id: TaskAttempt) {
        let mut shares = self.0.lock();
        if shares
            .get_mut(&id.attempt)
            .is_some_and(|share| share.tasks.remove(&id).is_some() && share.tasks.is_empty())
        {
            shares.remove(&id.attempt);
        }
    }

    pub fn held(&self) -> Vec<HeldAttempt> {
        let shares = self.0.lock();
        shares.values().flat_map(|share| share.tasks.keys().map(|&id| share.held(id))).collect()
    }
}

impl Share {
    fn new(number: u32, tasks: &[TaskAttempt], wish: Wish) -> Share {
        Share {
            number,
            gang: false,
            since: Instant::now(),
            steering: watch::Sender::new(Steering { wish, ports: Vec::new() }),
            tasks: tasks.iter().map(|&id| (id, None)).collect(),
            ports: Vec::new(),
        }
    }

    fn wish(&self) -> Wish {
        self.steering.borrow().wish
    }

    fn held(&self, id: TaskAttempt) -> HeldAttempt {
        let state = match self.wish() {
            Wish::Wait => HeldState::Prepared,
            Wish::Pause => HeldState::Paused,
            Wish::Run | Wish::Stop => HeldState::Running,
        };
        HeldAttempt { id, number: self.number, gang: self.gang, ran: self.since.elapsed(), state }
    }
}
