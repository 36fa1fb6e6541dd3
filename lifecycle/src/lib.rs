//! Jobs, regions, attempts and recovery, on top of admission and as pure: no I/O, clock or async.
//!
//! A driver repeats one step. It calls [`Cluster::set_time`], passes in what has happened (submissions,
//! executors' reports, ...), calls [`Cluster::revive_offers`], and carries out [`Cluster::take_effects`].

mod asking;
mod attempt;
mod blame;
mod bookmark;
mod departed;
mod effects;
mod finish;
mod gang;
mod gang_start;
mod gate;
mod handover;
mod invariants;
mod job;
mod launch;
mod lineage;
mod membership;
mod pools;
mod progress;
mod questions;
mod queueing;
mod reconnect;
mod record;
mod recovery;
mod requests;
mod restore;
mod running;
mod scaling;
mod submit;
mod taints;
mod why;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use gangway_admission::{Admission, GrantId};
use gangway_common::protocol::{Output, Report};
use gangway_common::{AttemptId, ExecutorId, JobId, StageId, Time};
use rustc_hash::FxHashMap;

pub use blame::Fault;
pub use departed::Departure;
pub use effects::{Change, Effects};
pub use finish::RetryError;
pub use gate::{Batch, Gate, Reports};
pub use job::{Job, JobState};
pub use membership::{ExecutorState, JoinError, StoredExecutor};
pub use pools::{Launch, LaunchFailure, LaunchState, Pool, PoolSettings, Request, StoredLaunch};
pub use progress::{Note, Progress, Task, TaskState};
pub use reconnect::Welcome;
pub use record::{Cause, End, Ending, Launched, Raise, Record, Verdict};
pub use running::RunningTask;
pub use submit::SubmitError;
pub use why::{Prospects, Reason, Waiting};

use self::attempt::Attempt;
use self::blame::Blame;
use self::departed::Departed;
use self::handover::Handovers;
use self::membership::{Executor, Parting};
use self::questions::Questions;
use self::recovery::Recovery;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub admission: gangway_admission::Settings,
    /// How long an executor may be silent before its tasks are given up.
    pub executor_timeout: Duration,
    /// How long an executor has to accept its share of a gang.
    pub accept_timeout: Duration,
    /// How much work of very short tasks an executor may be sent ahead for each vcore.
    pub prefetch: Duration,
    /// No executor will be added, so a job that cannot fit is refused instead of left waiting.
    pub fixed_size: bool,
    /// Finished jobs are kept for this long, and no more than `kept_jobs` of them.
    pub retention: Duration,
    pub kept_jobs: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            admission: gangway_admission::Settings::default(),
            executor_timeout: Duration::from_secs(30),
            accept_timeout: Duration::from_secs(3),
            fixed_size: false,
            prefetch: Duration::from_millis(20),
            retention: Duration::from_secs(7 * 24 * 3600),
            kept_jobs: 100_000,
        }
    }
}

pub struct Cluster {
    settings: Settings,
    now: Time,
    admission: Admission,
    jobs: BTreeMap<JobId, Box<Job>>,
    last_job: JobId,
    last_restored_job: JobId,
    by_key: FxHashMap<String, JobId>,
    finished: BTreeSet<(Time, JobId)>,
    /// Jobs that do not expire for now. One that is due leaves `finished` until it is let go.
    held: BTreeSet<JobId>,
    executors: FxHashMap<ExecutorId, Executor>,
    by_name: BTreeMap<String, ExecutorId>,
    /// When to next check whether each executor has been silent for too long.
    silence_checks: BTreeSet<(Time, ExecutorId)>,
    departed: Departed,
    recovery: Recovery,
    blame: Blame,
    attempts: FxHashMap<AttemptId, Attempt>,
    by_grant: FxHashMap<GrantId, AttemptId>,
    /// How many more attempts than one share a grant, taking turns.
    prefetched: FxHashMap<GrantId, u32>,
    accept_deadlines: BTreeSet<(Time, AttemptId)>,
    /// When each gang frees the slots that have finished ahead of the rest.
    lingering: VecDeque<(Time, AttemptId)>,
    /// Regions, by any of their stages, whose place in the queues may be out of date.
    dirty: BTreeSet<(JobId, StageId)>,
    questions: Questions,
    /// When some attempt on an executor may have borne a `NoExecute` taint for long enough.
    eviction_checks: BTreeSet<(Time, ExecutorId)>,
    handovers: Handovers,
    pools: Vec<Pool>,
    pools_reviewed_at: Time,
    review_pools_at: Time,
    /// How many executors pools have asked for in this epoch.
    launched: u64,
    last_id: u64,
    effects: Effects,
}

/// Ids of attempts and executors hold the epoch above this many bits.
const EPOCH_SHIFT: u32 = 40;

impl Cluster {
    /// `epoch` must be higher than that of any earlier scheduler of this cluster.
    pub fn new(settings: Settings, epoch: u32, now: Time) -> Self {
        Cluster {
            settings,
            now,
            admission: Admission::new(settings.admission),
            jobs: BTreeMap::new(),
            last_job: JobId(0),
            last_restored_job: JobId(0),
            by_key: FxHashMap::default(),
            finished: BTreeSet::new(),
            held: BTreeSet::new(),
            executors: FxHashMap::default(),
            by_name: BTreeMap::new(),
            silence_checks: BTreeSet::new(),
            departed: Departed::default(),
            recovery: Recovery::default(),
            blame: Blame::default(),
            attempts: FxHashMap::default(),
            by_grant: FxHashMap::default(),
            prefetched: FxHashMap::default(),
            accept_deadlines: BTreeSet::new(),
            lingering: VecDeque::new(),
            dirty: BTreeSet::new(),
            questions: Questions::default(),
            eviction_checks: BTreeSet::new(),
            handovers: Handovers::default(),
            pools: Vec::new(),
            pools_reviewed_at: Time::ZERO,
            review_pools_at: Time::NEVER,
            launched: 0,
            last_id: u64::from(epoch) << EPOCH_SHIFT,
            effects: Effects::default(),
        }
    }

    /// Time never goes back.
    pub fn set_time(&mut self, now: Time) {
        self.now = self.now.max(now);
    }

    /// Applies the report with this `number`, unless it has been applied before.
    ///
    /// Output of a running task is handed back, to be committed with the next effects.
    pub fn report(&mut self, executor: ExecutorId, number: u64, report: Report) -> Option<Output> {
        if !self.take_report(executor, number) {
            return None;
        }
        match report {
            Report::Answered { job, stage, answer } => self.answered(executor, job, stage, answer),
            Report::Fetching { attempt } => self.gang_fetching(executor, attempt),
            Report::Accepted { attempt, ports, doomed } => {
                self.gang_accepted(executor, attempt, ports, doomed)
            }
            Report::Dropped(job) if self.jobs.contains_key(&job) => self.lose_outputs(job, executor),
            Report::Dropped(_) => {}
            Report::Copied(handover, result) => self.adopted(executor, handover, result),
            Report::Output(output) => return self.is_running_on(executor, output.id).then_some(output),
            Report::Ended { id, outcome, ran, usage } => {
                self.task_reported(executor, id, outcome, ran, usage)
            }
            Report::Memory(tasks) => self.observe_memory(executor, tasks),
            Report::Health(result) => self.set_unhealthy(executor, result.err()),
            Report::Unreachable { peer, cause } => self.note_unreachable(executor, peer, cause),
            Report::Leaving => self.executor_leaving(executor),
            Report::Left => self.lose_executor(executor, Parting::Left),
        }
        None
    }

    /// Acts on everything that has changed or come due, and starts what may start.
    pub fn revive_offers(&mut self) {
        self.lose_silent_executors();
        self.abandon_slow_gangs();
        self.evict_for_taints();
        self.free_lingering_slots();
        self.remove_expired_jobs();
        self.let_blame_lapse();
        let mut decisions = Vec::new();
        loop {
            while let Some((job, stage)) = self.dirty.pop_first() {
                self.review_region(job, stage);
            }
            if self.recovery.gathers_until(self.now).is_some() {
                return;
            }
            self.ask_questions();
            self.admission.revive_offers(self.now, &mut decisions);
            decisions.drain(..).for_each(|decision| self.carry_out(decision));
            if self.dirty.is_empty() {
                self.review_pools();
                self.hand_over();
            }
            if self.dirty.is_empty() {
                return;
            }
        }
    }

    /// When [`Self::revive_offers`] must next be called if nothing else happens.
    pub fn next_deadline(&self) -> Option<Time> {
        let offers = [self.admission.next_deadline(), self.handovers.deadline(), Some(self.review_pools_at)];
        let deadlines = [
            self.recovery.gathers_until(self.now).or_else(|| offers.into_iter().flatten().min()),
            self.blame.deadline(),
            self.departed.next_expiry(),
            self.silence_checks.first().map(|&(at, _)| at),
            self.accept_deadlines.first().map(|&(at, _)| at),
            self.lingering.front().map(|&(at, _)| at),
            self.eviction_checks.first().map(|&(at, _)| at),
            self.finished.first().map(|&(at, _)| at + self.settings.retention),
        ];
        deadlines.into_iter().flatten().min().filter(|&at| at != Time::NEVER)
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn admission(&self) -> &Admission {
        &self.admission
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id).map(Box::as_ref)
    }

    /// The jobs after `after`, in order of submission.
    pub fn jobs(&self, after: JobId) -> impl Iterator<Item = &Job> {
        self.jobs.range(JobId(after.0.saturating_add(1))..).map(|(_, job)| job.as_ref())
    }

    /// The highest id that has been given to a job.
    pub fn last_job(&self) -> JobId {
        self.last_job
    }

    fn job_mut(&mut self, id: JobId) -> &mut Job {
        self.jobs.get_mut(&id).expect("a job is kept until nothing refers to it")
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}
