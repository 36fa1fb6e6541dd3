//! Restarts the executor on another binary, with its tasks running.
//!
//! It asks the binary whether it can take over, has the scheduler send no more work, and waits until every task is
//! simply running. Then each task describes itself and stands still, and the process calls `exec`. Nothing is taken
//! apart before that, so after any failure the executor goes on as it was.

mod binary;
mod check;
mod startup;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use gangway_common::protocol::{Report, RestartStatus};
use gangway_proto::version::Version;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

pub use binary::Binary;
pub use check::answer_restart_check;
pub use startup::{Process, STATE_VARIABLE, Startup};

use self::check::Needs;
use crate::services::Services;
use crate::shares::{Phase, RollCall};

const LONGEST_ROLL_CALL: Duration = Duration::from_secs(64);
const LOOKS: Duration = Duration::from_millis(20);
/// How long tasks' input and output stand still for one of them that is slow to answer. It doubles each time
/// that one misses it, since a task may first have to finish an upload over a slow link.
const FIRST_ROLL_CALL: Duration = Duration::from_secs(2);

/// What the executor knows of its scheduler just now.
#[derive(Default)]
struct Contact {
    is_connected: bool,
    /// As of the last connection.
    version: Option<Version>,
}

pub struct Restarts {
    services: Arc<Services>,
    asked: Arc<Notify>,
    /// With the number of the report that told it.
    status: Mutex<(RestartStatus, u64)>,
    contact: Mutex<Contact>,
}

/// Every task stands still until this is dropped.
pub struct Standstill {
    services: Arc<Services>,
    pub roll_call: Arc<RollCall>,
}

impl Drop for Standstill {
    fn drop(&mut self) {
        self.services.shares.call_roll(None);
        self.roll_call.packer.discard();
    }
}

/// Why the executor cannot restart yet.
struct Obstacle {
    what: String,
    /// It could be there for days, so the executor must not stand idle.
    is_lasting: bool,
}

impl Restarts {
    /// `finished` counts those that are over.
    pub fn new(services: Arc<Services>, asked: Arc<Notify>, finished: u32) -> Restarts {
        let status = Mutex::new((RestartStatus { finished, ..RestartStatus::default() }, 0));
        Restarts { services, asked, status, contact: Mutex::default() }
    }

    pub fn status(&self) -> RestartStatus {
        self.status.lock().0.clone()
    }

    pub fn note_connected(&self, version: Option<Version>) {
        *self.contact.lock() = Contact { is_connected: true, version };
    }

    /// The scheduler has refused this version, so a binary that its last one would refuse may be just the right one.
    pub fn forget_scheduler_version(&self) {
        self.contact.lock().version = None;
    }

    pub fn note_disconnected(&self) {
        self.contact.lock().is_connected = false;
    }

    /// The order can come many times, and counts only until the restart with that number is under way.
    pub fn ask(&self, number: u32) {
        let RestartStatus { finished, waits_for, .. } = self.status();
        if number.checked_sub(1) == Some(finished) && waits_for.is_none() {
            self.asked.notify_one();
        }
    }

    pub fn refuse(&self, cause: String) {
        tracing::error!("not restarting: {cause}");
        // Whoever has asked meanwhile gets the same answer.
        _ = futures::FutureExt::now_or_never(self.asked.notified());
        let finished = self.status().finished + 1;
        self.tell(RestartStatus { finished, refusal: Some(cause), ..RestartStatus::default() });
    }

    /// Waits to be asked, and then until the executor can be saved. The caller must not yield before it does that.
    ///
    /// `program` is absent if the executor is not a program of its own.
    pub async fn until_due(&self, program: Option<&Path>) -> (Binary, Standstill) {
        loop {
            self.asked.notified().await;
            match self.prepare(program).await {
                Ok(ready) => return ready,
                Err(cause) => self.refuse(cause),
            }
        }
    }

    async fn prepare(&self, program: Option<&Path>) -> Result<(Binary, Standstill), String> {
        let program = program.ok_or(
            "it shares one process with its scheduler, as under `gangway up`; to upgrade with tasks running, use \
             gangway-scheduler and gangway-executor",
        )?;
        self.wait(Obstacle {
            what: format!("{} to say if it can take over", program.display()),
            is_lasting: true,
        });
        let mut binary = Binary::check(program, self.needs()).await?;
        let mut patience = FIRST_ROLL_CALL;
        loop {
            if self.services.leaving.is_cancelled() {
                return Err("it is leaving".into());
            }
            if let Some(obstacle) = self.obstacle() {
                self.wait(obstacle);
            } else if !binary.was_checked_for(&self.needs()) {
                binary = Binary::check(program, self.needs()).await?;
            } else if self.has_all_its_work()
                && let Some(standstill) = self.call_roll(&mut patience).await
                && binary.was_checked_for(&self.needs())
            {
                return Ok((binary, standstill));
            }
            sleep(LOOKS).await;
        }
    }

    fn needs(&self) -> Needs {
        Needs::new(self.services.sandbox.keeper_protocols(), self.contact.lock().version.as_ref())
    }

    fn obstacle(&self) -> Option<Obstacle> {
        let Services { shares, errands, health, .. } = &*self.services;
        let (what, is_lasting) = match shares.furthest_from_running() {
            Some((Phase::Pipelined, job)) => {
                (format!("job {job}, whose pipelined edge cannot be carried over"), true)
            }
            Some((Phase::AtBarrier, job)) => (format!("the MPI ranks of job {job} to pass a barrier"), true),
            Some((Phase::Starting | Phase::Ending | Phase::Running, _)) => {
                ("tasks that are starting or ending".into(), false)
            }
            None if !errands.is_empty() => ("its work on a job's files".into(), false),
            None if health.is_checking() => ("its health check".into(), false),
            None => return None,
        };
        Some(Obstacle { what, is_lasting })
    }

    /// Has the scheduler send no more. What it has sent already arrives before the commit of that report.
    fn has_all_its_work(&self) -> bool {
        let report = self.wait(Obstacle { what: "its tasks to stand still".into(), is_lasting: false });
        self.services.outbox.is_committed(report) || !self.contact.lock().is_connected
    }

    /// `None` if a task does not answer, as when it has just ended or its output is held up.
    async fn call_roll(&self, patience: &mut Duration) -> Option<Standstill> {
        gangway_objects::finish_aborts().await;
        let standstill = Standstill { services: self.services.clone(), roll_call: Arc::default() };
        let (shares, deadline) = (&self.services.shares, Instant::now() + *patience);
        shares.call_roll(Some(&standstill.roll_call));
        while self.obstacle().is_none() && !self.services.leaving.is_cancelled() {
            if standstill.roll_call.answers.lock().len() == shares.count() {
                return Some(standstill);
            }
            if Instant::now() >= deadline {
                drop(standstill);
                sleep(*patience).await;
                *patience = (*patience * 2).min(LONGEST_ROLL_CALL);
                break;
            }
            sleep(Duration::from_millis(1)).await;
        }
        None
    }

    fn wait(&self, Obstacle { what, is_lasting }: Obstacle) -> u64 {
        let before = self.status();
        if before.waits_for.as_ref() != Some(&what) {
            tracing::info!("to restart, waiting for {what}");
        }
        self.tell(RestartStatus { waits_for: Some(what), takes_no_work: !is_lasting, ..before })
    }

    /// Returns the number of the report that has told it.
    fn tell(&self, status: RestartStatus) -> u64 {
        let mut told = self.status.lock();
        if told.0 != status {
            *told = (status.clone(), self.services.outbox.push(Report::Restart(status)));
        }
        told.1
    }
}
