//! One attempt of one task: its process, and the data that flows into and out of it.

mod assignment;
mod digest;
mod feed;
mod lendable;
mod log;
mod named;
mod newest;
mod outcome;
mod pmi;
mod port;
mod process;
mod provisions;
mod ranks;
mod spec;
mod spool;
mod stdout;
mod verdict;

use std::io;
use std::sync::Arc;

use futures::FutureExt;
use gangway_common::TaskAttempt;
use gangway_common::plan::{Artifact, is_object_uri};
use gangway_common::protocol::{HeldAttempt, HeldState, Outcome, Report};
use tokio::sync::watch;

pub use assignment::Assignment;
pub use ranks::Ranks;

use self::feed::Feed;
use self::outcome::{Ended, unstarted};
use self::process::Process;
use self::provisions::Provisions;
use crate::exchange::{Inbox, InboxRegistration};
use crate::output::Part;
use crate::sandbox::Keeper;
use crate::saved::{self, Unpacker};
use crate::services::Services;
use crate::shares::{Steering, Wish, unless_stopped};

pub struct Task {
    assignment: Assignment,
    provisions: Provisions,
    inboxes: Vec<Inbox>,
    _registration: Option<Arc<InboxRegistration>>,
}

impl Task {
    /// `artifacts` have the digests that have been settled on.
    pub fn new(assignment: Assignment, artifacts: Vec<Artifact>) -> Task {
        Task {
            assignment,
            provisions: Provisions::wanted(artifacts),
            inboxes: Vec::new(),
            _registration: None,
        }
    }

    pub fn with_inboxes(self, inboxes: Vec<Inbox>, registration: Arc<InboxRegistration>) -> Task {
        Task { inboxes, _registration: Some(registration), ..self }
    }

    /// `tasks` are one blocking task, or a gang's members here in the order of their stages and ranks.
    pub async fn provide(tasks: &mut [Task]) {
        provisions::provide(tasks.iter_mut().map(|task| (&task.assignment, &mut task.provisions)).collect())
            .await
    }

    /// Keeps it from starting.
    pub fn doom(&mut self, cause: String) {
        self.provisions.failure.get_or_insert(cause);
    }

    pub fn is_doomed(&self) -> bool {
        self.provisions.failure.is_some()
    }

    pub async fn provide_and_run(mut self, mut steering: watch::Receiver<Steering>) -> bool {
        unless_stopped(&mut steering, Task::provide(std::slice::from_mut(&mut self))).await;
        let keeper = self.assignment.services.sandbox.keeper().await;
        self.run(keeper, steering).await
    }

    /// For a task that has been provided for. Returns whether it succeeded. The caller must flush the outbox.
    pub async fn run(mut self, keeper: io::Result<Keeper>, mut steering: watch::Receiver<Steering>) -> bool {
        let ended = self.start(keeper, &mut steering).await;
        self.conclude(ended, steering).await
    }

    /// Gives the rest of the run of a task from before a restart. A failure costs only this task its attempt.
    pub fn restore(
        saved: saved::Task,
        services: &Arc<Services>,
        unpacker: &Unpacker,
    ) -> Option<impl Future<Output = ()> + use<>> {
        let saved::Assignment { id, number, gang, .. } = saved.assignment;
        let report = |error| {
            let outcome =
                Outcome::Interrupted(format!("its executor could not carry it over a restart: {error}"));
            report_end(services, (id.into(), number, gang), (outcome, None));
        };
        Task::rest_of_run(saved, services, unpacker).map_err(report).ok()
    }

    fn rest_of_run(
        mut saved: saved::Task,
        services: &Arc<Services>,
        unpacker: &Unpacker,
    ) -> io::Result<impl Future<Output = ()> + use<>> {
        // First, so that any failure below drops it, which ends the task.
        let keeper = services.sandbox.restore_keeper(std::mem::take(&mut saved.keeper), unpacker)?;
        let assignment =
            Assignment::restore(std::mem::take(&mut saved.assignment), services.clone(), unpacker)?;
        let provisions = Provisions::restore(std::mem::take(&mut saved.provisions), services, unpacker)?;
        let process = Process::restore(saved, keeper, &assignment, unpacker)?;
        let mut steering = services.shares.steering(assignment.id).ok_or(io::ErrorKind::NotFound)?;
        // The last wish may not have reached the keeper.
        steering.mark_changed();
        let (task, services) =
            (Task { assignment, provisions, inboxes: Vec::new(), _registration: None }, services.clone());
        let run = async move {
            let ended = process.supervise(&task.assignment, &task.provisions, &mut steering).await;
            task.conclude(ended, steering).await
        };
        Ok(run.map(move |_| services.outbox.flush()))
    }

    async fn conclude(self, ended: io::Result<Ended>, mut steering: watch::Receiver<Steering>) -> bool {
        let Services { health, outbox, exchange, .. } = &*self.assignment.services;
        let (outcome, ran) = ended.unwrap_or_else(|error| {
            (Outcome::Interrupted(format!("its executor could not run it: {error}")), None)
        });
        if matches!(outcome, Outcome::Failed(_) | Outcome::Unstarted(_) | Outcome::Interrupted(_)) {
            // First, since a failure on an unhealthy machine costs no retry.
            unless_stopped(&mut steering, Box::pin(health.check(outbox))).await;
        }
        let succeeded = matches!(outcome, Outcome::Succeeded { .. });
        if !succeeded {
            for (peer, cause) in exchange.peers.take_unreachable() {
                outbox.push(Report::Unreachable { peer, cause });
            }
        }
        self.report((outcome, ran));
        succeeded
    }

    pub fn report(self, ended: Ended) {
        // Its GPUs must be free before the scheduler hears that they are.
        drop(self.provisions);
        let Assignment { ref services, id, number, in_gang, .. } = self.assignment;
        report_end(services, (id, number, in_gang), ended);
    }

    async fn start(
        &mut self,
        keeper: io::Result<Keeper>,
        steering: &mut watch::Receiver<Steering>,
    ) -> io::Result<Ended> {
        _ = steering.wait_for(|steering| steering.wish != Wish::Wait).await;
        let keeper = match keeper {
            Ok(keeper) => keeper,
            Err(error) => return Ok(unstarted(&error)),
        };
        let (failure, task, provisions) =
            (self.provisions.failure.take(), &self.assignment, &self.provisions);
        if task.number > 1 {
            unless_stopped(steering, Box::pin(abandon_earlier_uploads(task))).await;
        }
        let fetch = Feed { task, provisions }.fetch_named_inputs();
        let named = match failure {
            Some(cause) => Err(Outcome::Unstarted(cause)),
            None => unless_stopped(steering, fetch).await.unwrap_or(Err(Outcome::Stopped)),
        };
        let named = match named {
            Ok(named) => named,
            Err(outcome) => {
                task.services.sandbox.give_back(keeper);
                return Ok((outcome, None));
            }
        };
        task.program.write_script(task.id.task.stage, &task.services.work_dir).await?;
        let spec = spec::of(task, provisions, &steering.borrow().ports);
        if steering.borrow().wish != Wish::Run {
            steering.mark_changed();
        }
        match Process::spawn(keeper, task, spec, named, std::mem::take(&mut self.inboxes)).await? {
            Ok(process) => process.supervise(task, provisions, steering).await,
            Err(error) => Ok(unstarted(&error)),
        }
    }
}

fn report_end(services: &Services, (id, number, gang): (TaskAttempt, u32, bool), (outcome, ran): Ended) {
    let (ran, usage) = ran.unzip();
    let held = HeldAttempt { id, number, gang, ran: ran.unwrap_or_default(), state: HeldState::Running };
    services.outbox.push_end(Report::Ended { id, outcome, ran: held.ran, usage }, held);
    services.shares.remove(id);
}

/// A store charges for the uploads of attempts whose executors died, and no listing of objects shows them.
async fn abandon_earlier_uploads(task: &Assignment) {
    let stage = task.stage();
    let Some(output) = stage.output.as_ref().filter(|output| is_object_uri(&output.folder)) else { return };
    let abandon = async {
        Part::create(stage, output, task.id, task.program.claim(task.id.task.stage))
            .await?
            .abandon_earlier()
            .await
    };
    if let Err(error) = abandon.await {
        tracing::warn!("cannot take back the upload of an earlier attempt: {error}");
    }
}
