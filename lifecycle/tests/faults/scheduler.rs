//! The service around the core, reduced to what matters here: commits take time, and a crash loses
//! whatever is not committed.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use gangway_common::protocol::{Hello, Order, Report};
use gangway_common::{ExecutorId, JobId, Time};
use gangway_lifecycle::{Change, Cluster, PoolSettings, Settings, StoredExecutor, StoredLaunch, Welcome};

pub const THRESHOLD: Duration = Duration::from_millis(400);

/// What can differ from one start to the next.
#[derive(Clone)]
pub struct Setup {
    pub timeout: Duration,
    pub pool: Option<PoolSettings>,
    /// How far the host's clock is ahead of the world's.
    pub skew: Duration,
}

impl Default for Setup {
    fn default() -> Setup {
        Setup { timeout: Duration::from_secs(3), pool: None, skew: Duration::from_secs(1_000_000) }
    }
}

/// Names one connection.
pub type Link = u64;

#[derive(Clone)]
pub enum Up {
    Hello(Hello),
    Report(u64, Report),
    Heartbeat(Time),
}

pub enum Down {
    /// With the timeout.
    Welcome(Welcome, Duration),
    GivenUp,
    Order(Order),
    Committed(u64),
    Heard(Time),
    Closed,
}

#[derive(Default)]
pub struct Journal {
    epoch: u32,
    records: Vec<(JobId, Vec<u8>)>,
    executors: BTreeMap<ExecutorId, StoredExecutor>,
    reports: BTreeMap<ExecutorId, u64>,
    launches: BTreeMap<String, StoredLaunch>,
}

pub struct Scheduler {
    pub cluster: Cluster,
    /// How far its clock is ahead of the world's.
    skew: Duration,
    sessions: BTreeMap<ExecutorId, Link>,
    changes: Vec<Change>,
    reports: Vec<(ExecutorId, u64)>,
    /// Whether `outgoing` waits for a commit.
    held: bool,
    outgoing: VecDeque<(Link, Down)>,
}

impl Scheduler {
    pub fn start(journal: &mut Journal, setup: &Setup, now: Time) -> Scheduler {
        let mut settings = Settings {
            executor_timeout: setup.timeout,
            accept_timeout: Duration::from_secs(1),
            prefetch: Duration::from_millis(400),
            ..Settings::default()
        };
        settings.admission.starvation_threshold = THRESHOLD;
        journal.epoch += 1;
        let mut cluster = Cluster::new(settings, journal.epoch, now + setup.skew);
        setup.pool.iter().for_each(|pool| cluster.add_pool(pool.clone()));
        for (job, record) in &journal.records {
            cluster.restore_record(*job, postcard::from_bytes(record).unwrap());
        }
        for (&id, stored) in &journal.executors {
            cluster.restore_executor(id, stored.clone(), journal.reports.get(&id).copied().unwrap_or(0));
        }
        journal
            .launches
            .iter()
            .for_each(|(name, stored)| cluster.restore_launch(name.clone(), stored.clone()));
        cluster.resume(JobId(0));
        let (changes, reports) = (Vec::new(), Vec::new());
        Scheduler {
            skew: cluster.now() - now,
            cluster,
            sessions: BTreeMap::new(),
            changes,
            reports,
            held: false,
            outgoing: VecDeque::new(),
        }
    }

    pub fn set_time(&mut self, now: Time) {
        self.cluster.set_time(now + self.skew);
    }

    fn executor_on(&self, link: Link) -> Option<ExecutorId> {
        self.sessions.iter().find(|&(_, &live)| live == link).map(|(&id, _)| id)
    }

    pub fn receive(&mut self, link: Link, message: Up) {
        if let Up::Hello(hello) = message {
            self.collect();
            let answer =
                self.cluster.hello(hello).inspect(|welcome| _ = self.sessions.insert(welcome.id, link));
            let timeout = self.cluster.settings().executor_timeout;
            self.outgoing
                .push_back((link, answer.map_or(Down::GivenUp, |welcome| Down::Welcome(welcome, timeout))));
            self.held = true;
        } else if let Some(id) = self.executor_on(link) {
            self.cluster.heard_from(id);
            match message {
                Up::Report(number, report) => _ = self.cluster.report(id, number, report),
                Up::Heartbeat(sent) => self.outgoing.push_back((link, Down::Heard(sent))),
                Up::Hello(_) => {}
            }
        }
    }

    pub fn link_broke(&mut self, link: Link) {
        if let Some(id) = self.executor_on(link) {
            self.sessions.remove(&id);
            self.cluster.disconnected(id);
        }
    }

    /// Returns what may be sent.
    pub fn step(&mut self) -> VecDeque<(Link, Down)> {
        self.cluster.revive_offers();
        self.cluster.assert_invariants();
        self.collect();
        if self.held { VecDeque::new() } else { std::mem::take(&mut self.outgoing) }
    }

    fn collect(&mut self) {
        let effects = self.cluster.take_effects();
        for (id, order) in effects.orders {
            self.outgoing.extend(self.sessions.get(&id).map(|&link| (link, Down::Order(order))));
        }
        for change in &effects.changes {
            if let Change::ExecutorRemoved(id) = change {
                self.outgoing.extend(self.sessions.remove(id).map(|link| (link, Down::Closed)));
            }
        }
        self.held |= effects.commit_first;
        self.changes.extend(effects.changes);
        self.reports.extend(effects.reports);
    }

    pub fn commit(&mut self, journal: &mut Journal) {
        self.collect();
        for change in self.changes.drain(..) {
            match change {
                Change::Job(job, record) => {
                    journal.records.push((job, postcard::to_stdvec(&record).unwrap()))
                }
                Change::JobRemoved(job) => journal.records.retain(|&(kept, _)| kept != job),
                Change::Executor(id, stored) => _ = journal.executors.insert(id, stored),
                Change::ExecutorRemoved(id) => _ = journal.executors.remove(&id),
                Change::Launch(name, Some(stored)) => _ = journal.launches.insert(name, stored),
                Change::Launch(name, None) => _ = journal.launches.remove(&name),
            }
        }
        for (id, reports) in self.reports.drain(..) {
            journal.reports.insert(id, reports);
            self.outgoing.extend(self.sessions.get(&id).map(|&link| (link, Down::Committed(reports))));
        }
        self.held = false;
    }
}
