//! All the state that the driver owns: the cluster, the index of output, and who is listening.

use anyhow::Context;
use gangway_common::protocol::{Hello, Report};
use gangway_common::{ExecutorId, JobId, Time};
use gangway_lifecycle::{Change, Cluster, Gate, JoinError, Record};
use gangway_proto::session::Down;
use rustc_hash::FxHashMap;
use tokio::sync::watch;
use tonic::Status;

use crate::commit::OutputBatch;
use crate::config::{Config, PARKING};
use crate::credentials::Credentials;
use crate::disk::Disk;
use crate::holds::Holds;
use crate::journal::{Entry, Journal};
use crate::metrics::Metrics;
use crate::output::{Index, Intake, Writer};
use crate::sessions::{Outlet, SessionId, Sessions};
use crate::storage::Storage;
use crate::timeline::Timeline;

/// Answers a client. It is given the error if the commit failed.
pub type Reply = Box<dyn FnOnce(Result<(), &Status>) + Send>;

pub struct Core {
    pub cluster: Cluster,
    pub output: Index,
    pub holds: Holds,
    pub sessions: Sessions,
    pub metrics: Metrics,
    pub timeline: Timeline,
    pub gate: Gate<(Outlet, Vec<Down>), Reply>,
    pub batch: OutputBatch,
    pub launches_changed: watch::Sender<()>,
    /// Tells this cluster from others, where they share a provider.
    pub cluster_id: String,
    watchers: FxHashMap<JobId, Watchers>,
    intake: Intake,
}

#[derive(Default)]
struct Watchers {
    changed: watch::Sender<()>,
    finished: watch::Sender<()>,
}

/// Wakes a call that follows a job.
pub struct Subscription {
    pub changed: watch::Receiver<()>,
    pub finished: watch::Receiver<()>,
}

impl Core {
    /// Reads the journal, and claims a new epoch in it.
    pub fn restore(
        config: &Config,
        storage: &Storage,
        now: impl Fn() -> Time,
    ) -> anyhow::Result<(Core, Journal)> {
        let name = storage.journal_name(&config.state_dir);
        let read = || {
            let mut journal = storage.open_journal(&config.state_dir)?;
            let mut cluster = Cluster::new(config.settings, journal.epoch, now());
            config.pools.iter().for_each(|pool| cluster.add_pool(pool.settings.clone()));
            let mut output = Index::default();
            journal.replay(|job, entry| match entry {
                Entry::Record(record) => {
                    output.note_retry(job, &record);
                    cluster.restore_record(job, record);
                }
                Entry::Chunk(chunk) => output.restore_old(job, chunk),
            })?;
            for (key, row) in journal.tapes() {
                let job = cluster.job(key.0).filter(|job| !job.is_finished());
                let may_be_running = |Writer { task, attempt, .. }| {
                    job.is_some_and(|job| job[task.stage].task(task.index).attempt < attempt)
                };
                output.restore(key, row?, may_be_running);
            }
            output.end_restoring();
            // Executors' timeouts run from when they can first be heard.
            cluster.set_time(now());
            for (id, stored, reports) in journal.executors()? {
                cluster.restore_executor(id, stored, reports);
            }
            for (name, stored) in journal.launches()? {
                cluster.restore_launch(name, stored);
            }
            cluster.resume(journal.last_job);
            anyhow::Ok((journal, cluster, output))
        };
        let (mut journal, mut cluster, mut output) = read().with_context(|| format!("cannot open {name}"))?;
        journal.begin().with_context(|| format!("cannot write {name}"))?;
        storage.begin(&config.state_dir, &journal, &mut output)?;
        let cluster_id = journal.cluster_id();
        if let Some(objects) = &config.objects {
            cluster.set_parking(objects.join(&cluster_id).join(PARKING).to_string());
        }
        let core = Core {
            holds: Holds::after_a_restart(&mut cluster),
            cluster,
            output,
            sessions: Sessions::default(),
            metrics: Metrics::default(),
            timeline: Timeline::default(),
            gate: Gate::default(),
            batch: OutputBatch::default(),
            launches_changed: watch::Sender::default(),
            cluster_id,
            watchers: FxHashMap::default(),
            intake: Intake::new(
                Disk::of(config.state_dir.clone()),
                config.output_quota,
                !storage.is_shared(),
            ),
        };
        Ok((core, journal))
    }

    pub fn greet(
        &mut self,
        hello: Hello,
        certify: (&Credentials, &[u8]),
        session: SessionId,
        outlet: Outlet,
    ) -> Result<ExecutorId, Status> {
        // Orders so far were meant for the executor's earlier connection.
        self.collect_effects();
        let (name, returning) = (hello.registration.name.clone(), hello.id.is_some());
        let welcome = self.cluster.hello(hello).map_err(|error| match error {
            JoinError::NameTaken(_) => Status::already_exists(error.to_string()),
            JoinError::GivenUp => Status::not_found(error.to_string()),
        })?;
        let (id, (credentials, public_key)) = (welcome.id, certify);
        tracing::info!(executor = name, "executor {}", if returning { "reconnected" } else { "registered" });
        let certificate = credentials
            .certify_executor(id, public_key)
            .map_err(|error| Status::internal(error.to_string()))?;
        let timeout = self.cluster.settings().executor_timeout;
        self.sessions.open(id, session, outlet);
        self.sessions.queue(id, Down::Welcome { id, reports: welcome.reports, certificate, timeout });
        self.sessions.name_schedulers(id);
        // The executor waits only so long for its welcome, and new work can bring large plans.
        self.collect_effects();
        self.sessions.seal(id);
        Ok(id)
    }

    pub fn report(&mut self, executor: ExecutorId, number: u64, report: Report) {
        if let Some(output) = self.cluster.report(executor, number, report) {
            self.notify(output.id.job);
            self.intake.keep(&mut self.cluster, &mut self.output, output);
        }
    }

    /// For `bytes` more of something that then has `total`. The error says who keeps the most.
    pub fn take_disk(&mut self, bytes: u64, total: u64) -> Result<(), String> {
        self.intake.make_room(&mut self.cluster, &mut self.output, bytes, total)
    }

    pub fn subscribe(&mut self, job: JobId) -> Subscription {
        let watchers = self.watchers.entry(job).or_default();
        Subscription { changed: watchers.changed.subscribe(), finished: watchers.finished.subscribe() }
    }

    fn notify(&mut self, job: JobId) {
        if self.watchers.get(&job).is_some_and(|watchers| watchers.changed.send(()).is_err()) {
            self.watchers.remove(&job);
        }
    }

    /// Moves the cluster's effects into the gate and the sessions' queues.
    pub fn collect_effects(&mut self) {
        let effects = self.cluster.take_effects();
        self.metrics.count(&self.cluster, &effects);
        effects.touched.into_iter().for_each(|job| self.notify(job));
        for (executor, order) in effects.orders {
            self.sessions.queue(executor, Down::Order(order));
        }
        for change in &effects.changes {
            self.output.follow(&self.cluster, change);
            match *change {
                Change::Job(job, Record::Submitted { .. }) => tracing::debug!(%job, "job submitted"),
                Change::Job(job, Record::Finished(_)) => {
                    tracing::debug!(%job, "job finished");
                    self.watchers.get(&job).map(|watchers| watchers.finished.send(()));
                }
                Change::JobRemoved(job) => _ = self.watchers.remove(&job),
                Change::ExecutorRemoved(id) => self.sessions.close(id),
                Change::Launch(..) => self.launches_changed.send_replace(()),
                Change::Job(..) | Change::Executor(..) => {}
            }
        }
        effects.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.output.save_into(&mut self.batch.output);
        if !self.batch.is_empty() {
            self.gate.add_other(self.batch.is_bulky());
        }
        self.gate.add(effects.changes, effects.reports, effects.commit_first);
    }
}
