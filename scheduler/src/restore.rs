//! Rebuilds the cluster and the index of output from the journal, without the jobs that make the core panic.

use std::collections::BTreeMap;
use std::sync::Arc;

use gangway_common::plan::Plan;
use gangway_common::{JobId, Time};
use gangway_lifecycle::{Change, Cluster, Ending, Record};

use crate::config::Config;
use crate::journal::{Entry, Journal};
use crate::output::{Index, Writer};
use crate::panics::{self, Panic};
use crate::set_aside;

/// Jobs to be set aside, each with its cause.
pub type Guilty = BTreeMap<JobId, String>;

pub struct Restored {
    pub cluster: Cluster,
    pub output: Index,
    /// The records that set jobs aside. The cluster has them, and the journal is still to be given them.
    pub changes: Vec<Change>,
}

/// The error is a [`Panic`] if the core has panicked anywhere but in the replay of one job.
pub fn restore(
    journal: &mut Journal,
    config: &Config,
    guilty: &Guilty,
    now: impl Fn() -> Time,
) -> anyhow::Result<Restored> {
    let cluster = Cluster::new(config.settings, journal.epoch, now());
    let mut restored = Restored { cluster, output: Index::default(), changes: Vec::new() };
    match panics::catch(|| restored.read(journal, config, guilty, now)) {
        Ok(read) => read.map(|()| restored),
        Err(panic) => Err(Panic { job: restored.cluster.job_in_hand(), ..panic }.into()),
    }
}

/// What is needed to list a job, should its records prove impossible to replay.
struct History {
    job: JobId,
    plan: Arc<Plan>,
    key: String,
    queued_at: Time,
    finished_at: Option<Time>,
    set_aside_for: Option<String>,
    panic: Option<Panic>,
}

impl Restored {
    fn read(
        &mut self,
        journal: &mut Journal,
        config: &Config,
        guilty: &Guilty,
        now: impl Fn() -> Time,
    ) -> anyhow::Result<()> {
        config.pools.iter().for_each(|pool| self.cluster.add_pool(pool.settings.clone()));
        for history in self.replay(journal)? {
            self.put_outline(history);
        }
        for (&job, cause) in guilty {
            // How a job has finished is a result, which no later bug may undo.
            if self.cluster.job(job).is_some_and(|job| !job.is_finished()) {
                self.set_aside(job, cause.clone());
            }
        }
        let Restored { cluster, output, .. } = self;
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
        Ok(())
    }

    /// Returns the jobs whose replay has panicked. That touches no other job, and would only happen again.
    fn replay(&mut self, journal: &mut Journal) -> anyhow::Result<Vec<History>> {
        let mut histories = Vec::<History>::new();
        journal.replay(|job, entry| {
            let record = match entry {
                Entry::Record(record) => record,
                Entry::Chunk(chunk) => return self.output.restore_old(job, chunk),
            };
            self.output.note_retry(job, &record);
            if let Record::Submitted { plan, key, at } = &record {
                histories.pop_if(|earlier| earlier.panic.is_none());
                let (plan, key) = (plan.clone(), key.clone());
                let (finished_at, set_aside_for, panic) = (None, None, None);
                histories.push(History { job, plan, key, queued_at: *at, finished_at, set_aside_for, panic });
            }
            let Some(history) = histories.last_mut().filter(|history| history.job == job) else { return };
            match &record {
                Record::Finished(at) => history.finished_at = Some(*at),
                Record::Retried { .. } => history.finished_at = None,
                Record::Stopping(Ending::SetAside(cause)) => history.set_aside_for = Some(cause.clone()),
                _ => {}
            }
            if history.panic.is_none() {
                history.panic = panics::catch(|| self.cluster.restore_record(job, record)).err();
            }
        })?;
        histories.pop_if(|last| last.panic.is_none());
        Ok(histories)
    }

    /// Replaces a job whose replay has panicked. The journal keeps all that it has of the job.
    fn put_outline(
        &mut self,
        History { job, plan, key, queued_at, finished_at, set_aside_for, panic }: History,
    ) {
        let Some(panic) = panic else { return };
        let plan = Arc::new(set_aside::outline(&plan));
        self.cluster.restore_record(job, Record::Submitted { plan, key, at: queued_at });
        let cause = set_aside_for.unwrap_or_else(|| set_aside::cause(&panic));
        let Some(finished_at) = finished_at else { return self.set_aside(job, cause) };
        // Nothing is added to the journal, so a version without the bug shows how the job really ended.
        tracing::error!(%job, "a finished job is listed as set aside, since it cannot be replayed: {panic}");
        for record in [Record::Stopping(Ending::SetAside(cause)), Record::Finished(finished_at)] {
            self.cluster.restore_record(job, record);
        }
    }

    /// The job is finished at once. Executors are told to stop its tasks as they reconnect, like any that are unknown.
    fn set_aside(&mut self, job: JobId, cause: String) {
        tracing::error!(%job, "a job has failed: {cause}");
        for record in [Record::Stopping(Ending::SetAside(cause)), Record::Finished(self.cluster.now())] {
            self.cluster.restore_record(job, record.clone());
            self.changes.push(Change::Job(job, record));
        }
    }
}
