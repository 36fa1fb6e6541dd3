//! The core from one reading of the journal until it stops or a commit fails.

use anyhow::Context;
use gangway_proto::session::Down;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::handle::Event;
use crate::clock::Clock;
use crate::commit::{Committed, Committer};
use crate::config::Config;
use crate::core::{Core, Reply};
use crate::storage::Storage;

pub const EVENTS_PER_BATCH: usize = 1024;

pub struct Epoch {
    core: Core,
    clock: Clock,
    storage: Storage,
    committer: Committer,
    commits: mpsc::UnboundedReceiver<anyhow::Result<Committed>>,
}

impl Epoch {
    pub fn begin(config: &Config, storage: &Storage, clock: Clock) -> anyhow::Result<Epoch> {
        let (core, journal) = Core::restore(config, storage, || clock.now())?;
        let (results, commits) = mpsc::unbounded_channel();
        let committer = Committer::start(journal, storage.output_writer(), results)?;
        let clock = clock.not_before(core.cluster.now());
        Ok(Epoch { core, clock, storage: storage.clone(), committer, commits })
    }

    pub fn core(&self) -> &Core {
        &self.core
    }

    pub fn clock(&self) -> Clock {
        self.clock
    }

    pub async fn run(
        &mut self,
        events: &mut mpsc::Receiver<Event>,
        shutdown: &CancellationToken,
    ) -> anyhow::Result<()> {
        let mut batch = Vec::new();
        while self.storage.may_lead() {
            self.apply(&mut batch);
            self.hand_over();
            self.release();
            let Core { cluster, holds, gate, .. } = &mut self.core;
            let deadline =
                [cluster.next_deadline(), holds.deadline(), gate.deadline()].into_iter().flatten().min();
            tokio::select! {
                biased;
                () = shutdown.cancelled() => break,
                result = self.commits.recv() => self.acknowledge(result.context("the commit thread has stopped")??),
                Some(job) = holds.next_dropped() => holds.review(cluster, job),
                1.. = events.recv_many(&mut batch, EVENTS_PER_BATCH) => {}
                () = self.clock.sleep_until(deadline) => {}
            }
        }
        Ok(())
    }

    /// Runs the events and a round of decisions, and puts all that follows from them into the gate.
    fn apply(&mut self, events: &mut Vec<Event>) {
        let core = &mut self.core;
        core.cluster.set_time(self.clock.now());
        let replies: Vec<_> = events.drain(..).filter_map(|event| event(Ok(core))).collect();
        core.holds.expire(&mut core.cluster);
        let began = Instant::now();
        core.cluster.revive_offers();
        core.metrics.scheduling.observe(began.elapsed().as_secs_f64());
        core.collect_effects();
        core.sessions.take_queued().into_iter().for_each(|messages| core.gate.hold_message(messages));
        replies.into_iter().for_each(|reply| core.gate.hold_answer(reply));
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
            reply(Ok(()));
        }
    }

    /// Commits what is left, and returns the replies that were not given. It blocks.
    pub fn end(mut self) -> Vec<Reply> {
        if let Some(batch) = self.core.gate.hand_over_now() {
            self.committer.send(batch, self.core.batch);
        }
        self.committer.finish();
        self.core.gate.into_answers().collect()
    }
}
