//! The one task that owns the core: take a batch of events, apply them, commit once, act.

use std::collections::VecDeque;
use std::time::Duration;

use gangway_common::Time;
use gangway_proto::session::Down;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::clock::Clock;
use crate::commit::{Committed, Committer};
use crate::core::Core;
use crate::sessions::Outlet;
use crate::{Config, Storage};

const EVENTS_PER_BATCH: usize = 1024;
/// How long changes that nothing waits for may gather. A commit costs more than running a short task.
const GATHER: Duration = Duration::from_millis(50);
const GATHERED_BLOCKS: usize = 4096;
const REOPEN_AFTER: Duration = Duration::from_secs(1);

/// Runs on the core, or is told why it cannot. What it returns is run once its changes are committed.
type Event = Box<dyn FnOnce(Result<&mut Core, &Status>) -> Option<Reply> + Send>;
/// It is given the error if the commit failed.
type Reply = Box<dyn FnOnce(Result<(), &Status>) + Send>;

#[derive(Clone)]
pub struct Handle(mpsc::Sender<Event>);

impl Handle {
    /// Answers only once all that `call` saw or did is committed, so no client learns what could be lost.
    pub async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Core) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let (answer, answered) = oneshot::channel();
        let event: Event = Box::new(|core| {
            let result = core.map_err(Status::clone).and_then(call);
            Some(Box::new(|committed| _ = answer.send(committed.map_err(Status::clone).and(result))))
        });
        self.0.send(event).await.map_err(|_| stopping())?;
        answered.await.map_err(|_| stopping())?
    }

    pub async fn tell(&self, call: impl FnOnce(&mut Core) + Send + 'static) -> Result<(), Status> {
        let event: Event = Box::new(|core| core.ok().map(call).and(None));
        self.0.send(event).await.map_err(|_| stopping())
    }
}

pub fn stopping() -> Status {
    Status::unavailable("the scheduler is stopping or restarting")
}

fn cannot_write(error: &anyhow::Error) -> Status {
    Status::resource_exhausted(format!("the scheduler cannot write to its disk: {error:#}"))
}

pub struct Driver {
    config: Config,
    storage: Storage,
    events: mpsc::Receiver<Event>,
    epoch: Epoch,
}

impl Driver {
    pub fn open(config: Config, storage: Storage) -> anyhow::Result<(Driver, Handle)> {
        let epoch = Epoch::begin(&config, &storage, Clock::starting_at(storage.now()))?;
        let (sender, events) = mpsc::channel(4 * EVENTS_PER_BATCH);
        Ok((Driver { config, storage, events, epoch }, Handle(sender)))
    }

    pub fn core(&self) -> &Core {
        &self.epoch.core
    }

    /// After a commit fails, memory is ahead of the disk. So it is dropped and read again, as in a restart.
    pub async fn run(self, shutdown: CancellationToken) -> anyhow::Result<()> {
        let Driver { config, storage, mut events, mut epoch } = self;
        loop {
            let (result, clock) = (epoch.run(&mut events, &shutdown).await, epoch.clock);
            if storage.is_shared() {
                // Callers try again, and find whichever scheduler leads next.
                drop(events);
                tokio::task::spawn_blocking(|| epoch.end()).await?;
                return result;
            }
            if let Err(error) = &result {
                epoch.replies.drain(..).for_each(|(_, reply)| reply(Err(&cannot_write(error))));
            }
            tokio::task::spawn_blocking(|| epoch.end()).await?;
            let Err(mut error) = result else { return Ok(()) };
            epoch = loop {
                tracing::error!("cannot commit, so all calls are refused until that is mended: {error:#}");
                let refusal = cannot_write(&error);
                let refuse = async {
                    while let Some(event) = events.recv().await {
                        event(Err(&refusal)).into_iter().for_each(|reply| reply(Err(&refusal)));
                    }
                };
                if shutdown.run_until_cancelled(tokio::time::timeout(REOPEN_AFTER, refuse)).await.is_none() {
                    return Err(error);
                }
                let (config, storage) = (config.clone(), storage.clone());
                match tokio::task::spawn_blocking(move || Epoch::begin(&config, &storage, clock)).await? {
                    Ok(epoch) => break epoch,
                    Err(again) => error = again,
                }
            };
        }
    }
}

/// The core from one reading of the journal until it stops or a commit fails.
struct Epoch {
    core: Core,
    clock: Clock,
    storage: Storage,
    committer: Committer,
    commits: mpsc::UnboundedReceiver<anyhow::Result<Committed>>,
    /// The numbers of the last batch handed over, and of the last committed.
    sent: u64,
    committed: u64,
    /// When the batch is handed over if nothing asks for that sooner.
    hand_over_at: Option<Time>,
    /// In order, each with the batch that it waits for.
    frames: VecDeque<(u64, Outlet, Vec<Down>)>,
    replies: VecDeque<(u64, Reply)>,
    /// The last batch that later orders rely on.
    barrier: u64,
}

impl Epoch {
    fn begin(config: &Config, storage: &Storage, clock: Clock) -> anyhow::Result<Epoch> {
        let (core, journal) = Core::restore(config, storage, || clock.now())?;
        let (results, commits) = mpsc::unbounded_channel();

        let committer = Committer::start(journal, storage.output_writer(), results)?;
        let (frames, replies) = (VecDeque::new(), VecDeque::new());
        Ok(Epoch {
            clock: clock.not_before(core.cluster.now()),
            core,
            storage: storage.clone(),
            committer,
            commits,
            sent: 0,
            committed: 0,
            hand_over_at: None,
            frames,
            replies,
            barrier: 0,
        })
    }

    async fn run(
        &mut self,
        events: &mut mpsc::Receiver<Event>,
        shutdown: &CancellationToken,
    ) -> anyhow::Result<()> {
        let (clock, mut batch): (_, Vec<Event>) = (self.clock, Vec::new());
        loop {
            if !self.storage.may_lead() {
                return Ok(());
            }
            self.core.cluster.set_time(clock.now());
            let replies: Vec<_> = batch.drain(..).filter_map(|event| event(Ok(&mut self.core))).collect();
            self.core.holds.expire(&mut self.core.cluster);
            let began = Instant::now();
            self.core.cluster.revive_offers();
            self.core.metrics.scheduling.observe(began.elapsed().as_secs_f64());
            self.core.collect_effects();
            self.commit(replies);
            self.release();
            let deadlines =
                [self.core.cluster.next_deadline(), self.core.holds.deadline(), self.hand_over_at];
            let deadline = deadlines.into_iter().flatten().min();
            tokio::select! {
                biased;
                () = shutdown.cancelled() => return Ok(()),
                result = self.commits.recv() => {
                    self.acknowledge(result.ok_or_else(|| anyhow::anyhow!("the commit thread has stopped"))??);
                }
                1.. = events.recv_many(&mut batch, EVENTS_PER_BATCH) => {}
                () = clock.sleep_until(deadline) => {}
            }
        }
    }

    /// Hands the batch over if something waits for it, and notes what must wait for what.
    fn commit(&mut self, replies: Vec<Reply>) {
        let core = &mut self.core;
        let commit_first = std::mem::take(&mut core.commit_first);
        if !core.batch.is_empty() {
            let now = core.cluster.now();
            let due = *self.hand_over_at.get_or_insert(now + GATHER) <= now;
            // Executors stop sending output when too much of it is not yet committed.
            let bulky = !core.batch.permits.is_empty() || core.batch.output.segments.len() >= GATHERED_BLOCKS;
            if due || bulky || commit_first || !replies.is_empty() {
                self.sent += 1;
                core.batch.number = self.sent;
                self.committer.send(std::mem::take(&mut core.batch));
                self.hand_over_at = None;
            }
        }
        if commit_first {
            self.barrier = self.sent;
        }
        self.frames.extend(
            core.sessions.take_queued().into_iter().map(|(outlet, frame)| (self.barrier, outlet, frame)),
        );
        self.replies.extend(replies.into_iter().map(|reply| (self.sent, reply)));
    }

    fn acknowledge(&mut self, committed: Committed) {
        self.committed = committed.number;
        self.core.metrics.commits.observe(committed.took.as_secs_f64());
        self.release();
        for (executor, reports) in committed.reports {
            self.core.sessions.queue(executor, Down::Committed(reports));
        }
    }

    fn release(&mut self) {
        // It can have been frozen since it made these.
        if !self.storage.may_lead() {
            return;
        }
        while let Some((_, outlet, frame)) = self.frames.pop_front_if(|(batch, ..)| *batch <= self.committed)
        {
            outlet.send(frame);
        }
        while let Some((_, reply)) = self.replies.pop_front_if(|(batch, _)| *batch <= self.committed) {
            reply(Ok(()));
        }
    }

    fn end(mut self) {
        if !self.core.batch.is_empty() {
            self.committer.send(std::mem::take(&mut self.core.batch));
        }
        self.committer.finish();
    }
}
