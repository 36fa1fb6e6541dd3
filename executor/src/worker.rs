//! Carries out the scheduler's orders.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use gangway_common::protocol::{Hello, Order, Registration, Report};
use gangway_common::{ExecutorId, JobId};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::exchange;
use crate::job::Job;
use crate::restart::Restarts;
use crate::services::Services;
use crate::shares::Wish;

const MEMORY_REPORTS: Duration = Duration::from_millis(500);
/// Smaller changes in a task's memory are not worth a report.
const MEMORY_STEP: u64 = 4 << 20;
const SHELF_CHECKS: Duration = Duration::from_secs(1);

pub struct Worker {
    pub services: Arc<Services>,
    pub restarts: Restarts,
    jobs: Mutex<FxHashMap<JobId, Job>>,
}

impl Worker {
    pub fn new(services: Arc<Services>, restarts: Restarts) -> Worker {
        Worker { services, restarts, jobs: Mutex::default() }
    }

    pub fn hello(&self, registration: Registration, id: Option<ExecutorId>) -> Hello {
        // In this order, since a task reports its end before it leaves its share.
        let (mut attempts, ended) = (self.services.shares.held(), self.services.outbox.ended_attempts());
        let running: Vec<_> = attempts.iter().map(|attempt| attempt.id.job).collect();
        let has_ended: BTreeSet<_> = ended.iter().map(|attempt| attempt.id).collect();
        attempts.retain(|attempt| !has_ended.contains(&attempt.id));
        attempts.extend(ended);
        // After a restart it knows a job only by its tasks and files, until the scheduler sends it again.
        let mut jobs = BTreeSet::from_iter(self.services.exchange.stores.jobs());
        jobs.extend(self.jobs.lock().keys().copied().chain(running));
        Hello {
            registration,
            id,
            jobs: Vec::from_iter(jobs),
            leaving: self.services.leaving.is_cancelled(),
            unhealthy: self.services.health.unhealthy(),
            restart: self.restarts.status(),
            attempts,
        }
    }

    pub fn obey(&self, order: Order) {
        let (mut jobs, services) = (self.jobs.lock(), &self.services);
        match order {
            Order::Job { job, plan } => {
                let finished = jobs
                    .get(&job)
                    .map_or_else(|| services.killed.child_token(), |known| known.finished.clone());
                jobs.insert(job, Job::new(plan, finished));
                services.exchange.stores.unshelve(job);
            }
            Order::Counts { job, counts } => _ = jobs.get(&job).map(|job| job.set_counts(counts)),
            Order::Peer { id, address } => services.exchange.peers.add(id, address),
            Order::PeerGone(id) => services.exchange.peers.remove(id),
            Order::Ask { job, stage, question } => {
                _ = jobs.get(&job).map(|known| known.answer(services.clone(), job, stage, question))
            }
            Order::Tell { job, stage, answer } => _ = jobs.get_mut(&job).map(|job| job.learn(stage, answer)),
            Order::Outputs { job, stage, locations } => {
                _ = jobs.get_mut(&job).map(|job| job.outputs.insert(stage, locations))
            }
            Order::Dispatch(dispatch) => {
                _ = jobs.get(&dispatch.id.job).map(|job| job.dispatch(services, dispatch))
            }
            Order::Prefetch { dispatches, within } => {
                _ = dispatches
                    .first()
                    .and_then(|first| jobs.get(&first.id.job))
                    .map(|job| job.prefetch(services, dispatches, within))
            }
            Order::Prepare { layout, items } => {
                _ = jobs.get(&layout.job).map(|job| job.prepare(services, layout, items))
            }
            Order::Start { attempt, ports, .. } => services.shares.start(attempt, ports),
            Order::Stop { attempt } => services.shares.wish(attempt, Wish::Stop),
            Order::Pause { attempt } => services.shares.wish(attempt, Wish::Pause),
            Order::Resume { attempt } => services.shares.wish(attempt, Wish::Run),
            Order::Copy(handover) | Order::Park(handover) => {
                _ = jobs.get(&handover.job).map(|job| job.copy(services.clone(), handover))
            }
            Order::Moved(handover, to) => exchange::note_move(&services.exchange, handover, to),
            Order::Restart { number } => self.restarts.ask(number),
            Order::Release { job, stage } => services.exchange.stores.release(job, stage),
            Order::Forget { job } => {
                jobs.remove(&job).inspect(|job| job.finished.cancel());
                services.exchange.stores.forget(job);
            }
            Order::Shelve { job } => {
                jobs.remove(&job).inspect(|job| job.finished.cancel());
                services.exchange.stores.shelve(job);
            }
        }
    }

    pub async fn clear_shelf(&self) -> Infallible {
        loop {
            tokio::time::sleep(SHELF_CHECKS).await;
            self.services
                .exchange
                .stores
                .clear_shelf()
                .into_iter()
                .for_each(|job| _ = self.services.outbox.push(Report::Dropped(job)));
        }
    }

    /// Tells the scheduler what pausable tasks hold, so that pausing them cannot run the machine out.
    pub async fn report_memory(&self) -> Infallible {
        let mut reported = FxHashMap::default();
        loop {
            tokio::time::sleep(MEMORY_REPORTS).await;
            let tasks = self.services.shares.pausable();
            if tasks.is_empty() {
                continue;
            }
            let measure = || tasks.into_iter().map(|(id, gauge)| (id, gauge.memory())).collect();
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
                self.services.outbox.push(Report::Memory(changed));
            }
        }
    }

    /// Whether it has ended its tasks for good.
    pub fn has_left(&self) -> bool {
        self.services.tasks.is_closed() && self.services.tasks.is_empty()
    }

    pub fn is_needed(&self) -> bool {
        !self.services.tasks.is_empty() || self.services.exchange.stores.are_needed()
    }

    /// Waits until no task runs here and no job needs files from here.
    pub async fn until_unneeded(&self) {
        while self.is_needed() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    pub async fn stop_all(&self) {
        self.services.shares.stop_all();
        self.services.tasks.close();
        // A task can also be held up by output that no scheduler is there to take.
        _ = tokio::time::timeout(
            self.services.kill_grace + Duration::from_secs(1),
            self.services.tasks.wait(),
        )
        .await;
    }

    pub async fn kill_all(&self) {
        self.services.killed.cancel();
        self.services.tasks.close();
        self.services.tasks.wait().await;
    }
}
