//! Carries out the scheduler's orders.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gangway_common::protocol::{Hello, Order, Registration, Report};
use gangway_common::{ExecutorId, JobId};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Config;
use crate::artifacts::Cache;
use crate::exchange::Exchange;
use crate::gpus::Gpus;
use crate::health::Health;
use crate::job::Job;
use crate::keeper::{self, Pool};
use crate::outbox::Outbox;
use crate::shares::{Shares, Wish};

use crate::work_dir::WorkDir;

const MEMORY_REPORTS: Duration = Duration::from_millis(500);
/// Smaller changes in a task's memory are not worth a report.
const MEMORY_STEP: u64 = 4 << 20;
const SHELF_CHECKS: Duration = Duration::from_secs(1);
const SPARE_KEEPERS: usize = 8;

pub struct Worker {
    pub name: String,
    pub kill_grace: Duration,
    pub secrets_dir: Option<PathBuf>,
    pub work_dir: Arc<WorkDir>,
    pub cache: Cache,
    pub gpus: Arc<Gpus>,
    pub outbox: Outbox,
    pub health: Health,
    pub exchange: Arc<Exchange>,
    pub keepers: Pool,
    pub shares: Shares,
    jobs: Mutex<FxHashMap<JobId, Job>>,
    tasks: TaskTracker,
    /// Drops every task where it stands, which makes its keeper kill it.
    killed: CancellationToken,
    /// Cancelled once the report that it is leaving is on its way.
    pub leaving: CancellationToken,
}

impl Worker {
    pub fn new(config: &Config, work_dir: Arc<WorkDir>) -> io::Result<Worker> {
        Ok(Worker {
            name: config.name.clone(),
            kill_grace: config.kill_grace,
            outbox: Outbox::new(),
            health: Health::new(config.health_check.clone(), config.name.clone()),
            keepers: Pool::new(work_dir.lock.try_clone()?, config.capacity.vcores as usize + SPARE_KEEPERS),
            exchange: Arc::new(Exchange::new(work_dir.clone())),
            cache: Cache::new(work_dir.clone()),
            gpus: Arc::new(Gpus::new(config.gpus.clone())),
            secrets_dir: config.secrets_dir.clone(),
            work_dir,
            shares: Shares::default(),
            jobs: Mutex::default(),
            tasks: TaskTracker::new(),
            killed: CancellationToken::new(),
            leaving: CancellationToken::new(),
        })
    }

    pub fn hello(&self, registration: Registration, id: Option<ExecutorId>) -> Hello {
        // In this order, since a task reports its end before it leaves its share.
        let (mut attempts, ended) = (self.shares.held(), self.outbox.ended_attempts());
        let has_ended: BTreeSet<_> = ended.iter().map(|attempt| attempt.id).collect();
        attempts.retain(|attempt| !has_ended.contains(&attempt.id));
        attempts.extend(ended);
        let jobs = self.jobs.lock().keys().copied().chain(self.exchange.shelved()).collect();
        Hello {
            registration,
            id,
            jobs,
            leaving: self.leaving.is_cancelled(),
            unhealthy: self.health.unhealthy(),
            attempts,
        }
    }

    pub fn obey(self: &Arc<Self>, order: Order) {
        let mut jobs = self.jobs.lock();
        match order {
            Order::Job { job, plan } => {
                let finished =
                    jobs.get(&job).map_or_else(|| self.killed.child_token(), |known| known.finished.clone());
                jobs.insert(job, Job::new(plan, finished));
                self.exchange.unshelve(job);
            }
            Order::Counts { job, counts } => _ = jobs.get(&job).map(|job| job.set_counts(counts)),
            Order::Peer { id, address } => self.exchange.peers.add(id, address),
            Order::PeerGone(id) => self.exchange.peers.remove(id),
            Order::Ask { job, stage, question } => {
                _ = jobs.get(&job).map(|known| known.answer(self.clone(), job, stage, question))
            }
            Order::Tell { job, stage, answer } => _ = jobs.get_mut(&job).map(|job| job.learn(stage, answer)),
            Order::Outputs { job, stage, locations } => {
                _ = jobs.get_mut(&job).map(|job| job.outputs.insert(stage, locations))
            }
            Order::Dispatch(dispatch) => {
                _ = jobs.get(&dispatch.id.job).map(|job| job.dispatch(self, dispatch))
            }
            Order::Prefetch { dispatches, within } => {
                _ = dispatches
                    .first()
                    .and_then(|first| jobs.get(&first.id.job))
                    .map(|job| job.prefetch(self, dispatches, within))
            }
            Order::Prepare { layout, items } => {
                _ = jobs.get(&layout.job).map(|job| job.prepare(self, layout, items))
            }
            Order::Start { attempt, ports, .. } => self.shares.start(attempt, ports),
            Order::Stop { attempt } => self.shares.wish(attempt, Wish::Stop),
            Order::Pause { attempt } => self.shares.wish(attempt, Wish::Pause),
            Order::Resume { attempt } => self.shares.wish(attempt, Wish::Run),
            Order::Copy(handover) | Order::Park(handover) => {
                _ = jobs.get(&handover.job).map(|job| job.copy(self.clone(), handover))
            }
            Order::Moved(handover, to) => self.exchange.note_move(handover, to),
            Order::Release { job, stage } => self.exchange.release(job, stage),
            Order::Forget { job } => {
                jobs.remove(&job).inspect(|job| job.finished.cancel());
                self.exchange.forget(job);
            }
            Order::Shelve { job } => {
                jobs.remove(&job).inspect(|job| job.finished.cancel());
                self.exchange.shelve(job);
            }
        }
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.killed.clone().run_until_cancelled_owned(work));
    }

    pub async fn clear_shelf(&self) -> Infallible {
        loop {
            tokio::time::sleep(SHELF_CHECKS).await;
            self.exchange
                .clear_shelf()
                .into_iter()
                .for_each(|job| _ = self.outbox.push(Report::Dropped(job)));
        }
    }

    /// Tells the scheduler what pausable tasks hold, so that pausing them cannot run the machine out.
    pub async fn report_memory(&self) -> Infallible {
        let mut reported = FxHashMap::default();
        loop {
            tokio::time::sleep(MEMORY_REPORTS).await;
            let tasks = self.shares.pausable();
            if tasks.is_empty() {
                continue;
            }
            let measure =
                || tasks.into_iter().map(|(id, keeper)| (id, keeper::memory_below(keeper))).collect();
            let measured: Vec<_> = tokio::task::spawn_blocking(measure).await.unwrap_or_default();
            let before = std::mem::take(&mut reported);
            let mut changed = Vec::new();
            for (id, bytes) in measured {
                let known = before.get(&id).copied().unwrap_or(0);
                let differs = bytes.abs_diff(known) >= MEMORY_STEP;
                changed.extend(differs.then_some((id, bytes)));
                reported.insert(id, if differs { bytes } else { known });
            }
            if !changed.is_empty() {
                self.outbox.push(Report::Memory(changed));
            }
        }
    }

    /// Whether it has ended its tasks for good.
    pub fn has_left(&self) -> bool {
        self.tasks.is_closed() && self.tasks.is_empty()
    }

    pub fn is_needed(&self) -> bool {
        !self.tasks.is_empty() || self.exchange.keeps_files()
    }

    /// Waits until no task runs here and no job needs files from here.
    pub async fn until_unneeded(&self) {
        while self.is_needed() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    pub async fn stop_all(&self) {
        self.shares.stop_all();
        self.tasks.close();
        // A task can also be held up by output that no scheduler is there to take.
        _ = tokio::time::timeout(self.kill_grace + Duration::from_secs(1), self.tasks.wait()).await;
    }

    pub async fn kill_all(&self) {
        self.killed.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
