//! Keeps a finished job from expiring while a client reads it, or is about to.

use std::sync::{Arc, Weak};
use std::time::Duration;

use gangway_common::{JobId, Time};
use gangway_lifecycle::Cluster;
use rustc_hash::FxHashMap;

use crate::core::Core;
use crate::driver::Handle;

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

#[derive(Default)]
pub struct Holds {
    readers: FxHashMap<JobId, Weak<Hold>>,
    /// The calls that have yet to come, and until when they are waited for.
    expected: FxHashMap<JobId, (Vec<Call>, Time)>,
    next_check: Time,
}

/// Its job is kept until this is dropped.
pub struct Hold {
    job: JobId,
    handle: Handle,
}

impl Drop for Hold {
    fn drop(&mut self) {
        let (job, handle) = (self.job, self.handle.clone());
        let review = move |core: &mut Core| core.holds.review(&mut core.cluster, job);
        // With no runtime left there is no core either.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { handle.tell(review).await });
        }
    }
}

impl Holds {
    pub fn after_a_restart(cluster: &mut Cluster) -> Holds {
        let mut holds = Holds::default();
        for job in cluster.jobs(JobId(0)).map(|job| job.id).collect::<Vec<_>>() {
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

    pub fn take(&mut self, cluster: &mut Cluster, job: JobId, call: Call, handle: &Handle) -> Arc<Hold> {
        if let Some((calls, _)) = self.expected.get_mut(&job) {
            calls.retain(|&expected| expected != call);
            if calls.is_empty() {
                self.expected.remove(&job);
            }
        }
        let reader = self.readers.entry(job).or_default();
        let hold = reader.upgrade().unwrap_or_else(|| Arc::new(Hold { job, handle: handle.clone() }));
        *reader = Arc::downgrade(&hold);
        cluster.hold(job, true);
        hold
    }

    fn review(&mut self, cluster: &mut Cluster, job: JobId) {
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
