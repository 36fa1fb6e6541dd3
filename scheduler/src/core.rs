//! All the state that the driver owns: the cluster, the index of output, and who is listening.

use gangway_common::protocol::{Hello, Report};
use gangway_common::{ExecutorId, JobId};
use gangway_lifecycle::{Change, Cluster, Effects, Gate, JoinError, Record};
use gangway_proto::session::Down;
use rustc_hash::FxHashMap;
use tokio::sync::{oneshot, watch};
use tonic::Status;

use crate::commit::OutputBatch;
use crate::config::{Config, PARKING};
use crate::credentials::Credentials;
use crate::disk::Disk;
use crate::holds::Holds;
use crate::metrics::Metrics;
use crate::output::{Index, Intake};
use crate::panics::{self, Panic};
use crate::restore::Restored;
use crate::sessions::{Outlet, SessionId, Sessions};
use crate::storage::Storage;
use crate::timeline::Timeline;

/// Tells a caller that its call is committed, or why it is not.
pub type Reply = oneshot::Sender<Result<(), Status>>;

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
    /// The job whose output is being worked on, which is to blame for a panic there.
    output_in_hand: Option<JobId>,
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
    pub fn new(
        Restored { mut cluster, output, changes }: Restored,
        config: &Config,
        storage: &Storage,
        cluster_id: String,
        metrics: Metrics,
    ) -> Core {
        if let Some(objects) = &config.objects {
            cluster.set_parking(objects.join(&cluster_id).join(PARKING).to_string());
        }
        let (mut gate, effects) = (Gate::default(), Effects { changes, ..Effects::default() });
        metrics.count(&cluster, &effects);
        gate.add(effects.changes, Vec::new(), true);
        Core {
            holds: Holds::after_a_restart(&mut cluster),
            cluster,
            output,
            sessions: Sessions::default(),
            metrics,
            timeline: Timeline::default(),
            gate,
            batch: OutputBatch::default(),
            launches_changed: watch::Sender::default(),
            cluster_id,
            watchers: FxHashMap::default(),
            intake: Intake::new(
                Disk::of(config.state_dir.clone()),
                config.output_quota,
                !storage.is_shared(),
            ),
            output_in_hand: None,
        }
    }

    /// After an error, only the gate and `batch` may still be used.
    pub fn guard<T>(&mut self, work: impl FnOnce(&mut Core) -> T) -> Result<T, Panic> {
        panics::catch(|| work(self))
            .map_err(|panic| Panic { job: self.cluster.job_in_hand().or(self.output_in_hand), ..panic })
    }

    /// A panic in `call` can have changed nothing. So it is only an error, for which no job is blamed.
    pub fn look<T>(&self, call: impl FnOnce(&Core) -> Result<T, Status>) -> Result<T, Status> {
        panics::catch(|| call(self)).unwrap_or_else(|panic| {
            self.metrics.panics.inc();
            tracing::error!("a call that only reads has failed, because {panic}");
            Err(Status::from(&panic))
        })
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
            self.output_in_hand = Some(output.id.job);
            self.intake.keep(&mut self.cluster, &mut self.output, output);
            self.output_in_hand = None;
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
            self.output_in_hand = change.job();
            self.output.follow(&self.cluster, change);
            self.output_in_hand = None;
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
        // Last and all at once, so that what is committed after a panic is whole.
        self.batch.output.append(self.output.take_unsaved());
        if !self.batch.is_empty() {
            self.gate.add_other(self.batch.is_bulky());
        }
        self.gate.add(effects.changes, effects.reports, effects.commit_first);
    }
}
