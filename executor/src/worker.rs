//! Carries out the scheduler's orders.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use gangway_common::protocol::{GangLayout, Hello, Launch, Location, Order, Registration, Report};
use gangway_common::{ExecutorId, JobId, StageId, TaskAttempt};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Config;
use crate::exchange::Exchange;
use crate::input::{self, Input};
use crate::keeper::{self, Pool};
use crate::outbox::Outbox;
use crate::shares::{Shares, Wish};
use crate::task::{Member, Program, Ranks, Task};
use crate::work_dir::WorkDir;

const MEMORY_REPORTS: Duration = Duration::from_millis(500);
/// Smaller changes in a task's memory are not worth a report.
const MEMORY_STEP: u64 = 4 << 20;
const SPARE_KEEPERS: usize = 8;

pub struct Worker {
    pub name: String,
    pub kill_grace: Duration,
    pub outbox: Outbox,
    pub exchange: Arc<Exchange>,
    pub keepers: Pool,
    pub shares: Shares,
    jobs: Mutex<FxHashMap<JobId, Job>>,
    tasks: TaskTracker,
    /// Drops every task where it stands, which makes its keeper kill it.
    killed: CancellationToken,
    leaving: AtomicBool,
}

struct Job {
    program: Arc<Program>,
    inputs: FxHashMap<StageId, Arc<Input>>,
    outputs: FxHashMap<StageId, Arc<[Location]>>,
}

impl Worker {
    pub fn new(config: &Config, work_dir: Arc<WorkDir>) -> io::Result<Worker> {
        Ok(Worker {
            name: config.name.clone(),
            kill_grace: config.kill_grace,
            outbox: Outbox::new(),
            keepers: Pool::new(work_dir.lock.try_clone()?, config.capacity.vcores as usize + SPARE_KEEPERS),
            exchange: Arc::new(Exchange::new(work_dir)),
            shares: Shares::default(),
            jobs: Mutex::default(),
            tasks: TaskTracker::new(),
            killed: CancellationToken::new(),
            leaving: AtomicBool::new(false),
        })
    }

    pub fn hello(&self, registration: Registration, id: Option<ExecutorId>) -> Hello {
        // In this order, since a task reports its end before it leaves its share.
        let (mut attempts, ended) = (self.shares.held(), self.outbox.ended_attempts());
        let has_ended: BTreeSet<_> = ended.iter().map(|attempt| attempt.id).collect();
        attempts.retain(|attempt| !has_ended.contains(&attempt.id));
        attempts.extend(ended);
        let jobs = self.jobs.lock().keys().copied().collect();
        Hello { registration, id, jobs, leaving: self.leaving.load(Ordering::Relaxed), attempts }
    }

    pub fn obey(self: &Arc<Self>, order: Order) {
        let mut jobs = self.jobs.lock();
        match order {
            Order::Job { job, plan } => {
                let program = Arc::new(Program::new(plan));
                jobs.insert(
                    job,
                    Job { program, inputs: FxHashMap::default(), outputs: FxHashMap::default() },
                );
            }
            Order::Peer { id, address } => self.exchange.peers.add(id, address),
            Order::PeerGone(id) => self.exchange.peers.remove(id),
            Order::ResolveInput { job, stage } => {
                _ = jobs.get(&job).map(|known| self.resolve_input(job, stage, known))
            }
            Order::Input { job, stage, files } => {
                jobs.get_mut(&job).map(|job| job.inputs.insert(stage, Arc::new(Input::new(files))));
            }
            Order::Outputs { job, stage, locations } => {
                _ = jobs.get_mut(&job).map(|job| job.outputs.insert(stage, locations))
            }
            Order::Launch(launch) => _ = jobs.get(&launch.id.job).map(|job| self.launch(job, launch)),
            Order::Prepare(layout) => _ = jobs.get(&layout.job).map(|job| self.prepare(job, layout)),
            Order::Start { attempt, ports, .. } => self.shares.start(attempt, ports),
            Order::Stop { attempt } => self.shares.wish(attempt, Wish::Stop),
            Order::Pause { attempt } => self.shares.wish(attempt, Wish::Pause),
            Order::Resume { attempt } => self.shares.wish(attempt, Wish::Run),
            Order::Release { job, stage } => self.exchange.release(job, stage),
            Order::Forget { job } => {
                jobs.remove(&job);
                self.exchange.forget(job);
            }
        }
    }

    fn resolve_input(self: &Arc<Self>, job: JobId, stage: StageId, known: &Job) {
        let (worker, plan) = (self.clone(), known.program.plan.clone());
        tokio::task::spawn_blocking(move || {
            worker.outbox.push(Report::InputResolved { job, stage, files: input::resolve(&plan[stage]) })
        });
    }

    fn launch(self: &Arc<Self>, job: &Job, Launch { id, number, forwarded }: Launch) {
        let steering = self.shares.add_task(id, number);
        let mut task = self.task(job, id, number, None);
        task.forwarded = forwarded;
        let worker = self.clone();
        self.spawn(async move { task.run(worker.keepers.take().await, steering).await });
    }

    /// Readers get their inboxes and all members their keepers now, so that starting takes no time.
    fn prepare(self: &Arc<Self>, job: &Job, layout: Arc<GangLayout>) {
        let (plan, here) = (&job.program.plan, self.exchange.id());
        let mut ranks = FxHashMap::default();
        let mut ports = Vec::new();
        for (stage, executors) in layout.stages.iter().filter(|&&(stage, _)| plan[stage].gang) {
            ranks.insert(*stage, Arc::new(Ranks::new(executors, here, |id| self.exchange.peers.host(id))));
            if executors[0] == here {
                // With no port the gang is not accepted, and the scheduler tries elsewhere.
                let Ok(listener) = TcpListener::bind("0.0.0.0:0") else { return };
                ports.push((*stage, listener));
            }
        }
        let chosen =
            ports.iter().filter_map(|(stage, listener)| Some((*stage, listener.local_addr().ok()?.port())));
        let accepted = Report::Accepted { job: layout.job, attempt: layout.attempt, ports: chosen.collect() };
        let members = layout.members().filter(|&(_, executor)| executor == here);
        let ids: Vec<_> =
            members.map(|(task, _)| TaskAttempt { job: layout.job, attempt: layout.attempt, task }).collect();
        let steering =
            self.shares.add_gang(&layout, &ids, ports.into_iter().map(|(_, listener)| listener).collect());
        let (registration, mut inboxes) = self.exchange.open_inboxes(plan, &layout);
        let member = |id: TaskAttempt| {
            let (ranks, inbox) = (ranks.get(&id.task.stage).cloned(), inboxes.remove(&id.task));
            let member = Member { layout: layout.clone(), ranks, inbox, _registration: registration.clone() };
            self.task(job, id, layout.number, Some(member))
        };
        let (worker, tasks) = (self.clone(), ids.into_iter().map(member).collect::<Vec<_>>());
        self.spawn(async move {
            let keepers = futures::future::join_all(tasks.iter().map(|_| worker.keepers.take())).await;
            match keepers.iter().find_map(|keeper| keeper.as_ref().err()) {
                None => _ = worker.outbox.push(accepted),
                Some(error) => tracing::error!(%error, "cannot accept a gang"),
            }
            for (task, keeper) in tasks.into_iter().zip(keepers) {
                worker.spawn(task.run(keeper, steering.clone()));
            }
        });
    }

    fn task(self: &Arc<Self>, job: &Job, id: TaskAttempt, number: u32, member: Option<Member>) -> Task {
        let writers = job.program.plan[id.task.stage].from.iter().map(|edge| edge.writer);
        Task {
            worker: self.clone(),
            program: job.program.clone(),
            id,
            number,
            input: job.inputs.get(&id.task.stage).cloned(),
            outputs: writers.filter_map(|writer| Some((writer, job.outputs.get(&writer)?.clone()))).collect(),
            forwarded: Vec::new(),
            member,
        }
    }

    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.killed.clone().run_until_cancelled_owned(work));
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

    pub fn begin_leaving(&self) {
        self.leaving.store(true, Ordering::Relaxed);
    }

    /// Whether it has ended its tasks for good.
    pub fn has_left(&self) -> bool {
        self.tasks.is_closed() && self.tasks.is_empty()
    }

    /// Waits until no task runs here and no job needs files from here.
    pub async fn until_unneeded(&self) {
        while !self.tasks.is_empty() || self.exchange.keeps_files() {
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
