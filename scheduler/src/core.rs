//! All the state that the driver owns: the cluster, the index of output, and who is listening.

use anyhow::Context;
use bytes::Bytes;
use bytesize::ByteSize;
use gangway_common::protocol::{Failure, Hello, Output, Report, Stream};
use gangway_common::{ExecutorId, JobId, Time};
use gangway_lifecycle::{Change, Cluster, JoinError, Record};
use gangway_proto::session::Down;
use rustc_hash::FxHashMap;
use tokio::sync::watch;
use tonic::Status;

use crate::commit::Batch;
use crate::credentials::Credentials;
use crate::dashboard::Timeline;
use crate::disk::Disk;
use crate::journal::{Entry, Journal};
use crate::metrics::Metrics;
use crate::output::{Chunk, Index};
use crate::sessions::{Outlet, SessionId, Sessions};
use crate::{Config, Storage, parking};

const JOB_LOG_BYTES: u64 = 1 << 30;

pub struct Core {
    pub cluster: Cluster,
    pub output: Index,
    pub sessions: Sessions,
    pub metrics: Metrics,
    pub timeline: Timeline,
    /// What has changed and has not yet been handed to the committer.
    pub batch: Batch,
    /// Whether the queued messages must wait for `batch` to be committed.
    pub commit_first: bool,
    pub launches_changed: watch::Sender<()>,
    /// Tells this cluster from others, where they share a provider.
    pub cluster_id: String,
    watchers: FxHashMap<JobId, Watchers>,
    output_quota: u64,
    disk: Disk,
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
            let journal = storage.open_journal(&config.state_dir)?;
            let mut cluster = Cluster::new(config.settings, journal.epoch, now());
            config.pools.iter().for_each(|pool| cluster.add_pool(pool.settings.clone()));
            let mut output = Index::default();
            journal.replay(|job, entry| match entry {
                Entry::Record(record) => cluster.restore_record(job, record),
                Entry::Chunk(chunk) => output.add(job, chunk),
            })?;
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
            cluster.set_parking(objects.join(&cluster_id).join(parking::FOLDER).to_string());
        }
        let core = Core {
            cluster,
            output,
            sessions: Sessions::default(),
            metrics: Metrics::default(),
            timeline: Timeline::default(),
            batch: Batch::default(),
            commit_first: false,
            launches_changed: watch::Sender::default(),
            cluster_id,
            watchers: FxHashMap::default(),
            output_quota: config.output_quota,
            disk: Disk::of(config.state_dir.clone()),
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
        Ok(id)
    }

    pub fn report(&mut self, executor: ExecutorId, number: u64, report: Report) {
        if let Some(output) = self.cluster.report(executor, number, report) {
            self.keep_output(output);
        }
    }

    fn keep_output(&mut self, Output { id, stream, mut bytes }: Output) {
        let running = self.cluster.job(id.job).and_then(|job| self.cluster.running_task(job, id.task));
        let (Some(running), len @ 1..) = (running, bytes.len() as u64) else { return };
        let (stdout, stderr) =
            self.output.get(id.job).map_or((0, 0), |kept| (kept.stdout_bytes, kept.stderr_bytes));
        let refusal = match stream {
            Stream::Stderr if stderr >= JOB_LOG_BYTES => return,
            Stream::Stdout if stdout + len > self.output_quota => Some(format!(
                "the job's output passed its quota of {}; write large results to files, or raise the \
                 scheduler's --output-quota",
                ByteSize(self.output_quota)
            )),
            _ => (!self.take_disk(len)).then(|| "the scheduler's disk is full".to_owned()),
        };
        match (refusal, stream) {
            (Some(cause), Stream::Stdout) => return self.cluster.fail_task(id, Failure::Other(cause)),
            (Some(_), Stream::Stderr) => return,
            (None, Stream::Stderr) if stderr + len >= JOB_LOG_BYTES => {
                let note =
                    format!("\n[gangway: this job's logs were cut here, at {}]\n", ByteSize(JOB_LOG_BYTES));
                bytes = Bytes::from([&bytes, note.as_bytes()].concat());
            }
            (None, _) => {}
        }
        let extent = self.output.next_extent(bytes.len() as u32);
        let chunk =
            Chunk { task: id.task, attempt: id.attempt, number: running.launch.number, stream, extent };
        self.output.add(id.job, chunk);
        self.batch.output.push((id.job, chunk, bytes));
        self.notify(id.job);
    }

    pub fn take_disk(&mut self, bytes: u64) -> bool {
        self.disk.take(bytes, self.cluster.now())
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

    /// Moves the cluster's effects into the batch and the sessions' queues.
    pub fn collect_effects(&mut self) {
        let effects = self.cluster.take_effects();
        self.metrics.count(&self.cluster, &effects);
        effects.touched.into_iter().for_each(|job| self.notify(job));
        for (executor, order) in effects.orders {
            self.sessions.queue(executor, Down::Order(order));
        }
        for change in &effects.changes {
            match *change {
                Change::Job(job, Record::Submitted { .. }) => tracing::debug!(%job, "job submitted"),
                Change::Job(job, Record::Finished(_)) => {
                    tracing::debug!(%job, "job finished");
                    self.watchers.get(&job).map(|watchers| watchers.finished.send(()));
                }
                Change::JobRemoved(job) => {
                    self.watchers.remove(&job);
                    self.batch.unused_segments.extend(self.output.remove(job));
                }
                Change::ExecutorRemoved(id) => self.sessions.close(id),
                Change::Launch(..) => self.launches_changed.send_replace(()),
                Change::Job(..) | Change::Executor(..) => {}
            }
        }
        effects.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.batch.changes.extend(effects.changes);
        self.batch.reports.extend(effects.reports);
        self.commit_first |= effects.commit_first;
    }
}
