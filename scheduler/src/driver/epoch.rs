//! The core from one reading of the journal until it stops, panics, or cannot commit.

use anyhow::anyhow;
use gangway_common::Time;
use gangway_proto::session::Down;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::handle::Event;
use crate::clock::Clock;
use crate::commit::{Committed, Committer};
use crate::core::{Core, Reply};
use crate::journal::Journal;
use crate::panics::Panic;
use crate::storage::Storage;

pub const EVENTS_PER_BATCH: usize = 1024;

/// It outlives an epoch, so a panic loses no other caller's event.
pub struct Inbox {
    pub channel: mpsc::Receiver<Event>,
    /// Taken from the channel, and not yet applied.
    pub batch: Vec<Event>,
}

pub enum Stop {
    /// The scheduler is shutting down, or no longer leads.
    Over,
    Panicked(Panic),
    CannotCommit(anyhow::Error),
}

pub struct Epoch {
    core: Core,
    clock: Clock,
    storage: Storage,
    committer: Committer,
    commits: mpsc::UnboundedReceiver<anyhow::Result<Committed>>,
}

impl Epoch {
    pub fn begin(core: Core, journal: Journal, storage: Storage, clock: Clock) -> anyhow::Result<Epoch> {
        let (results, commits) = mpsc::unbounded_channel();
        let committer = Committer::start(journal, storage.output_writer(), results)?;
        Ok(Epoch { core, clock, storage, committer, commits })
    }

    pub fn core(&self) -> &Core {
        &self.core
    }

    pub async fn run(&mut self, inbox: &mut Inbox, shutdown: &CancellationToken) -> Stop {
        // Calls that have waited come first, so that they are served even if each round of decisions panics.
        inbox.batch.extend(std::iter::from_fn(|| inbox.channel.try_recv().ok()).take(EVENTS_PER_BATCH));
        while self.storage.may_lead() {
            let deadline = match self.apply(&mut inbox.batch).and_then(|()| self.core.guard(decide)) {
                Ok(deadline) => deadline,
                Err(panic) => return Stop::Panicked(panic),
            };
            self.hand_over();
            self.release();
            let deadline = deadline.into_iter().chain(self.core.gate.deadline()).min();
            tokio::select! {
                biased;
                () = shutdown.cancelled() => break,
                result = self.commits.recv() => match result {
                    Some(Ok(committed)) => self.acknowledge(committed),
                    Some(Err(error)) => return Stop::CannotCommit(error),
                    None => return Stop::CannotCommit(anyhow!("the commit thread has stopped")),
                },
                Some(job) = self.core.holds.next_dropped() => {
                    let call = Box::new(move |core: &mut Core| core.holds.review(&mut core.cluster, job));
                    inbox.batch.push(Event { call, reply: None });
                }
                1.. = inbox.channel.recv_many(&mut inbox.batch, EVENTS_PER_BATCH) => {}
                () = self.clock.sleep_until(deadline) => {}
            }
        }
        Stop::Over
    }

    /// After a panic, the events that came after it are left.
    fn apply(&mut self, batch: &mut Vec<Event>) -> Result<(), Panic> {
        self.core.cluster.set_time(self.clock.now());
        let mut events = std::mem::take(batch).into_iter();
        let applied = events.try_for_each(|Event { call, reply }| {
            let Some(reply) = reply else { return self.core.guard(call) };
            // What a call has done goes into the gate at once, where it is safe from a later panic.
            let called = self.core.guard(|core| {
                call(core);
                core.collect_effects();
            });
            match &called {
                Ok(()) => self.core.gate.hold_answer(reply),
                Err(panic) => _ = reply.send(Err(panic.into())),
            }
            called
        });
        batch.extend(events);
        applied
    }

    fn hand_over(&mut self) {
        if let Some(batch) = self.core.gate.hand_over(self.core.cluster.now()) {
            self.committer.send(batch, std::mem::take(&mut self.core.batch));
        }
    }

    fn acknowledge(&mut self, Committed { number, took }: Committed) {
        self.core.metrics.commits.observe(took.as_secs_f64());
        for (executor, reports) in self.core.gate.committed(number) {
            self.core.sessions.queue(executor, Down::Committed(reports));
        }
        self.release();
    }

    fn release(&mut self) {
        // It can have been frozen since it made these.
        if !self.storage.may_lead() {
            return;
        }
        while let Some((outlet, messages)) = self.core.gate.release_message() {
            outlet.send(messages);
        }
        while let Some(reply) = self.core.gate.release_answer() {
            _ = reply.send(Ok(()));
        }
    }

    /// Commits what is in the gate, and returns the replies whose commit has failed. It blocks.
    pub fn end(self) -> Vec<Reply> {
        let Epoch { core: Core { mut gate, batch: output, .. }, storage, committer, mut commits, .. } = self;
        if let Some(batch) = gate.hand_over_now() {
            committer.send(batch, output);
        }
        committer.finish();
        while let Ok(Ok(Committed { number, .. })) = commits.try_recv() {
            // Executors learn how many of their reports are applied when they reconnect.
            _ = gate.committed(number);
        }
        while storage.may_lead()
            && let Some(reply) = gate.release_answer()
        {
            _ = reply.send(Ok(()));
        }
        gate.into_answers().collect()
    }
}

/// Makes a round of decisions, puts all that follows into the gate, and returns when the next round is due.
fn decide(core: &mut Core) -> Option<Time> {
    #[cfg(debug_assertions)]
    crate::panics::trap::pass(format_args!("round"), None);
    core.holds.expire(&mut core.cluster);
    let began = Instant::now();
    core.cluster.revive_offers();
    core.metrics.scheduling.observe(began.elapsed().as_secs_f64());
    core.collect_effects();
    core.sessions.take_queued().into_iter().for_each(|messages| core.gate.hold_message(messages));
    core.cluster.next_deadline().into_iter().chain(core.holds.deadline()).min()
}
