//! Keeps a finished job from expiring while a client reads it, or is about to.

use std::sync::{Arc, Weak};
use std::time::Duration;

use gangway_common::{JobId, Time};
use gangway_lifecycle::Cluster;
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// How long a client has to come back to its job after a restart of the scheduler.
const AFTER_A_RESTART: Duration = Duration::from_secs(10);
const AFTER_SUBMISSION: Duration = Duration::from_secs(60);
const CHECKS: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    Watch,
    Output,
    Logs,
}

pub struct Holds {
    readers: FxHashMap<JobId, Weak<Hold>>,
    /// The calls that have yet to come, and until when they are waited for.
    expected: FxHashMap<JobId, (Vec<Call>, Time)>,
    next_check: Time,
    dropped: (UnboundedSender<JobId>, UnboundedReceiver<JobId>),
}

/// Its job is kept until this is dropped.
pub struct Hold {
    job: JobId,
    dropped: UnboundedSender<JobId>,
}

impl Drop for Hold {
    fn drop(&mut self) {
        _ = self.dropped.send(self.job);
    }
}

impl Holds {
    pub fn after_a_restart(cluster: &mut Cluster) -> Holds {
        let mut holds = Holds {
            readers: FxHashMap::default(),
            expected: FxHashMap::default(),
            next_check: Time::ZERO,
            dropped: unbounded_channel(),
        };
        for job in cluster.jobs(JobId(0)).map(|job| job.id()).collect::<Vec<_>>() {
            holds.expect(cluster, job, AFTER_A_RESTART);
        }
        holds
    }

    pub fn expect_submitter(&mut self, cluster: &mut Cluster, job: JobId) {
        self.expect(cluster, job, AFTER_SUBMISSION);
    }

    fn expect(&mut self, cluster: &mut Cluster, job: JobId, patience: Duration) {
        self.expected.insert(job, (vec![Call::Watch, Call::Output, Call::Logs], cluster.now() + patience));
        cluster.hold(job, true);
    }

    pub fn take(&mut self, cluster: &mut Cluster, job: JobId, call: Call) -> Arc<Hold> {
        if let Some((calls, _)) = self.expected.get_mut(&job) {
            calls.retain(|&expected| expected != call);
            if calls.is_empty() {
                self.expected.remove(&job);
            }
        }
        let reader = self.readers.entry(job).or_default();
        let hold =
            reader.upgrade().unwrap_or_else(|| Arc::new(Hold { job, dropped: self.dropped.0.clone() }));
        *reader = Arc::downgrade(&hold);
        cluster.hold(job, true);
        hold
    }

    /// Waits for a [`Hold`] to be dropped. Its job is then to be given to [`Self::review`].
    pub async fn next_dropped(&mut self) -> Option<JobId> {
        self.dropped.1.recv().await
    }

    pub fn review(&mut self, cluster: &mut Cluster, job: JobId) {
        if self.readers.get(&job).is_none_or(|reader| reader.strong_count() == 0) {
            self.readers.remove(&job);
            cluster.hold(job, self.expected.contains_key(&job));
        }
    }

    /// When [`Self::expire`] must next be called.
    pub fn deadline(&self) -> Option<Time> {
        (!self.expected.is_empty()).then_some(self.next_check)
    }

    /// Lets go of jobs whose readers have not come.
    pub fn expire(&mut self, cluster: &mut Cluster) {
        let now = cluster.now();
        if self.deadline().is_some_and(|at| at <= now) {
            self.next_check = now + CHECKS;
            let late = self.expected.extract_if(|_, (_, until)| *until <= now).map(|(job, _)| job);
            late.collect::<Vec<_>>().into_iter().for_each(|job| self.review(cluster, job));
        }
    }
}
