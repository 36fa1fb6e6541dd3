//! The attempts that the executor holds, and the means to steer their tasks.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use gangway_common::protocol::{GangLayout, HeldAttempt, HeldState};
use gangway_common::{AttemptId, JobId, StageId, TaskAttempt};
use gangway_proto::time::uptime;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::watch;

use crate::sandbox::Gauge;
use crate::saved::{self, Packer};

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
    pub roll_call: Option<Arc<RollCall>>,
}

/// Asks each running task to describe itself for a restart, and to stand still.
#[derive(Default)]
pub struct RollCall {
    pub packer: Packer,
    pub answers: Mutex<Vec<saved::Task>>,
}

impl RollCall {
    /// Returns only if the roll call ends without a restart.
    pub async fn answer_and_stand_still(
        self: Arc<Self>,
        save: impl FnOnce(&Packer) -> saved::Task,
        steering: &mut watch::Receiver<Steering>,
    ) {
        let answer = save(&self.packer);
        self.answers.lock().push(answer);
        _ = steering
            .wait_for(|now| !now.roll_call.as_ref().is_some_and(|call| Arc::ptr_eq(call, &self)))
            .await;
        steering.mark_changed();
    }
}

/// Where a task is in its life. A restart can carry only one that is `Running`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Running,
    Starting,
    Ending,
    /// An MPI rank waits for the others.
    AtBarrier,
    /// It has a pipelined edge. It stays in this phase to its end.
    Pipelined,
}

struct Held {
    phase: Phase,
    /// If it is pausable.
    gauge: Option<Gauge>,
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
    /// The machine's uptime when it came.
    since: Duration,
    steering: watch::Sender<Steering>,
    /// Those that have not ended.
    tasks: BTreeMap<TaskAttempt, Held>,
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
            share.steering.send_modify(|steering| (steering.wish, steering.ports) = (Wish::Run, ports));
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
        self.edit(id, |task| task.gauge = Some(gauge));
    }

    pub fn note_phase(&self, id: TaskAttempt, phase: Phase) {
        self.edit(id, |task| task.phase = if task.phase == Phase::Pipelined { task.phase } else { phase });
    }

    fn edit(&self, id: TaskAttempt, edit: impl FnOnce(&mut Held)) {
        self.0.lock().get_mut(&id.attempt).and_then(|share| share.tasks.get_mut(&id)).map(edit);
    }

    pub fn pausable(&self) -> Vec<(TaskAttempt, Gauge)> {
        let shares = self.0.lock();
        shares
            .values()
            .flat_map(|share| &share.tasks)
            .filter_map(|(&id, task)| Some((id, task.gauge?)))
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

    pub fn count(&self) -> usize {
        self.0.lock().values().map(|share| share.tasks.len()).sum()
    }

    /// Of the tasks that are not simply running, the one that a restart may have to wait for longest.
    pub fn furthest_from_running(&self) -> Option<(Phase, JobId)> {
        let shares = self.0.lock();
        let phases = shares.values().flat_map(|share| &share.tasks).map(|(id, task)| (task.phase, id.job));
        phases.filter(|&(phase, _)| phase != Phase::Running).max()
    }

    /// `None` ends it. Attempts that come later do not hear of it.
    pub fn call_roll(&self, call: Option<&Arc<RollCall>>) {
        let shares = self.0.lock();
        shares
            .values()
            .for_each(|share| share.steering.send_modify(|steering| steering.roll_call = call.cloned()));
    }

    pub fn steering(&self, id: TaskAttempt) -> Option<watch::Receiver<Steering>> {
        Some(self.0.lock().get(&id.attempt)?.steering.subscribe())
    }

    /// For when every task is running, so that no gang waits for its start.
    pub fn save(&self) -> Vec<saved::Share> {
        let save = |(attempt, share): (&AttemptId, &Share)| {
            let Share { number, gang, since, steering: _, tasks, ports: _ } = share;
            saved::Share {
                attempt: attempt.0,
                number: *number,
                gang: *gang,
                since_nanos: saved::nanos(*since),
                paused: share.wish() == Wish::Pause,
                stopped: share.wish() == Wish::Stop,
                tasks: tasks.keys().map(Into::into).collect(),
            }
        };
        self.0.lock().iter().map(save).collect()
    }

    pub fn restore(&self, saved: Vec<saved::Share>) {
        for saved::Share { attempt, number, gang, since_nanos, paused, stopped, tasks } in saved {
            let wish = match (stopped, paused) {
                (true, _) => Wish::Stop,
                (false, true) => Wish::Pause,
                (false, false) => Wish::Run,
            };
            let (tasks, since): (Vec<_>, _) =
                (tasks.into_iter().map(Into::into).collect(), Duration::from_nanos(since_nanos));
            self.add(AttemptId(attempt), Share { gang, since, ..Share::new(number, &tasks, wish) });
        }
    }
}

impl Share {
    fn new(number: u32, tasks: &[TaskAttempt], wish: Wish) -> Share {
        Share {
            number,
            gang: false,
            since: uptime(),
            steering: watch::Sender::new(Steering { wish, ports: Vec::new(), roll_call: None }),
            tasks: tasks.iter().map(|&id| (id, Held { phase: Phase::Starting, gauge: None })).collect(),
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
        HeldAttempt {
            id,
            number: self.number,
            gang: self.gang,
            ran: uptime().saturating_sub(self.since),
            state,
        }
    }
}
