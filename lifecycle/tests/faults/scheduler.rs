//! The service around the core, reduced to what matters here: commits take time, and a crash loses
//! whatever is not committed.

use std::collections::BTreeMap;
use std::time::Duration;

use gangway_common::protocol::{Hello, Order, Report};
use gangway_common::{ExecutorId, JobId, Time};
use gangway_lifecycle::{
    Batch, Change, Cluster, Effects, Gate, PoolSettings, Record, Settings, StoredExecutor, StoredLaunch,
    Welcome,
};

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
    Hello(Box<Hello>),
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
    records: Vec<(JobId, Record)>,
    executors: BTreeMap<ExecutorId, StoredExecutor>,
    reports: BTreeMap<ExecutorId, u64>,
    launches: BTreeMap<String, StoredLaunch>,
}

impl Journal {
    fn write(&mut self, batch: Batch) {
        for change in batch.changes {
            match change {
                Change::Job(job, record) => self.records.push((job, record)),
                Change::JobRemoved(job) => self.records.retain(|&(kept, _)| kept != job),
                Change::Executor(id, stored) => _ = self.executors.insert(id, stored),
                Change::ExecutorRemoved(id) => _ = self.executors.remove(&id),
                Change::Launch(name, Some(stored)) => _ = self.launches.insert(name, stored),
                Change::Launch(name, None) => _ = self.launches.remove(&name),
            }
        }
        self.reports.extend(batch.reports);
    }
}

pub struct Scheduler {
    pub cluster: Cluster,
    /// How far its clock is ahead of the world's.
    skew: Duration,
    sessions: BTreeMap<ExecutorId, Link>,
    gate: Gate<(Link, Down), ()>,
    /// Handed over, and lost in a crash.
    committing: Vec<Batch>,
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
            cluster.restore_record(*job, record.clone());
        }
        for (&id, stored) in &journal.executors {
            cluster.restore_executor(id, stored.clone(), journal.reports.get(&id).copied().unwrap_or(0));
        }
        journal
            .launches
            .iter()
            .for_each(|(name, stored)| cluster.restore_launch(name.clone(), stored.clone()));
        cluster.resume(JobId(0));
        Scheduler {
            skew: cluster.now() - now,
            cluster,
            sessions: BTreeMap::new(),
            gate: Gate::default(),
            committing: Vec::new(),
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
            let answer = self.cluster.hello(*hello);
            let timeout = self.cluster.settings().executor_timeout;
            if let Ok(welcome) = &answer {
                self.sessions.insert(welcome.id, link);
            }
            // The service gives a session its stream as an answer, so this waits for every change so far.
            let effects = self.cluster.take_effects();
            let greeting = answer.map_or(Down::GivenUp, |welcome| Down::Welcome(welcome, timeout));
            self.pass_to_gate(Effects { commit_first: true, ..effects }, Some((link, greeting)));
        } else if let Some(id) = self.executor_on(link) {
            self.cluster.heard_from(id);
            match message {
                Up::Report(number, report) => _ = self.cluster.report(id, number, report),
                Up::Heartbeat(sent) => self.send(id, Down::Heard(sent)),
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
    pub fn step(&mut self) -> Vec<(Link, Down)> {
        self.cluster.revive_offers();
        self.cluster.assert_invariants();
        self.collect();
        self.assert_no_change_was_missed();
        self.hand_over();
        std::iter::from_fn(|| self.gate.release_message()).collect()
    }

    /// The core looks only at what it has marked as changed. A look at everything must find no more to do.
    fn assert_no_change_was_missed(&mut self) {
        let queues = |cluster: &Cluster| {
            let gangs = cluster.admission().waiting_gangs().map(|gang| gang.work);
            (Vec::from_iter(gangs), BTreeMap::from_iter(cluster.admission().waiting_tasks()))
        };
        let before = queues(&self.cluster);
        self.cluster.mark_all_changed();
        self.cluster.revive_offers();
        let Effects { changes, orders, .. } = self.cluster.take_effects();
        assert!(changes.is_empty() && orders.is_empty(), "a full rescan found {changes:?} and {orders:?}");
        assert_eq!(queues(&self.cluster), before, "a full rescan changed the queues");
    }

    /// Sends on the executor's present connection, if it has one.
    fn send(&mut self, id: ExecutorId, message: Down) {
        if let Some(&link) = self.sessions.get(&id) {
            self.gate.hold_message((link, message));
        }
    }

    fn collect(&mut self) {
        let effects = self.cluster.take_effects();
        self.pass_to_gate(effects, None);
    }

    /// A greeting goes ahead of the orders.
    fn pass_to_gate(&mut self, effects: Effects, greeting: Option<(Link, Down)>) {
        let removed = effects.changes.iter().filter_map(|change| match change {
            Change::ExecutorRemoved(id) => Some(*id),
            _ => None,
        });
        let removed: Vec<_> = removed.collect();
        self.gate.add(effects.changes, effects.reports, effects.commit_first);
        if let Some(greeting) = greeting {
            self.gate.hold_message(greeting);
        }
        for (id, order) in effects.orders {
            self.send(id, Down::Order(order));
        }
        for id in removed {
            self.send(id, Down::Closed);
            self.sessions.remove(&id);
        }
    }

    fn hand_over(&mut self) {
        self.committing.extend(self.gate.hand_over(self.cluster.now()));
    }

    /// Ends the commit of every batch that the gate has handed over.
    pub fn commit(&mut self, journal: &mut Journal) {
        self.collect();
        self.hand_over();
        for batch in std::mem::take(&mut self.committing) {
            let number = batch.number;
            journal.write(batch);
            for (id, reports) in self.gate.committed(number) {
                self.send(id, Down::Committed(reports));
            }
        }
    }

    /// Commits until a client, or a provider, may be told what the cluster now holds.
    pub fn answer(&mut self, journal: &mut Journal) {
        self.collect();
        self.gate.hold_answer(());
        self.commit(journal);
        self.gate.release_answer().expect("an answer waits for one commit at most");
    }
}
