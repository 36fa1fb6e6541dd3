//! One attempt of one task: its process, and the data that flows into and out of it.

mod capture;
mod feed;
mod named;
mod newest;
mod pmi;
mod port;
mod provisions;
mod ranks;
mod spec;
mod spool;
mod supervise;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use gangway_common::plan::{Artifact, Stage};
use gangway_common::protocol::{
    Failure, GangLayout, HeldAttempt, HeldState, Location, Outcome, Report, Usage,
};
use gangway_common::{StageId, TaskAttempt};
use tokio::sync::watch;

pub use provisions::{Provisions, provide};
pub use ranks::Ranks;

use crate::exchange::{Inbox, InboxRegistration};
use crate::input::Laid;
use crate::program::Program;
use crate::sandbox::Keeper;
use crate::services::Services;
use crate::shares::{Steering, Wish, unless_stopped};

pub struct Task {
    pub services: Arc<Services>,
    pub program: Arc<Program>,
    pub id: TaskAttempt,
    pub number: u32,
    pub item: Option<String>,
    pub input: Option<Arc<Laid>>,
    /// With the digests that have been settled on.
    pub artifacts: Vec<Artifact>,
    /// Where the materialized output of each stage that it reads lies.
    pub outputs: Vec<(StageId, Arc<[Location]>)>,
    pub ordered_at: std::time::Instant,
    /// Takes the place of `outputs` for a blocking task's `forward` edges.
    pub forwarded: Vec<(StageId, Location)>,
    pub member: Option<Member>,
    pub provisions: Provisions,
}

/// What a task has for being part of a gang.
pub struct Member {
    pub layout: Arc<GangLayout>,
    pub ranks: Option<Arc<Ranks>>,
    pub inboxes: Vec<Inbox>,
    pub _registration: Arc<InboxRegistration>,
}

/// How long a task's process ran, and what it used.
type Ran = Option<(Duration, Usage)>;

fn failed(cause: String) -> Outcome {
    Outcome::Failed(Failure::Other(cause))
}

fn unstarted(error: &io::Error) -> Outcome {
    Outcome::Unstarted(format!("its executor could not start it: {error}"))
}

impl Task {
    pub async fn provide_and_run(mut self, mut steering: watch::Receiver<Steering>) -> bool {
        unless_stopped(&mut steering, provide(std::slice::from_mut(&mut self))).await;
        let keeper = self.services.sandbox.keeper().await;
        self.run(keeper, steering).await
    }

    /// For a task that has been through [`provide`]. Returns whether it succeeded. The caller must flush the outbox.
    pub async fn run(mut self, keeper: io::Result<Keeper>, mut steering: watch::Receiver<Steering>) -> bool {
        let (outcome, ran) = self.start(keeper, &mut steering).await.unwrap_or_else(|error| {
            (Outcome::Interrupted(format!("its executor could not run it: {error}")), None)
        });
        if matches!(outcome, Outcome::Failed(_) | Outcome::Unstarted(_) | Outcome::Interrupted(_)) {
            // First, since a failure on an unhealthy machine costs no retry.
            unless_stopped(&mut steering, Box::pin(self.services.health.check(&self.services.outbox))).await;
        }
        let succeeded = matches!(outcome, Outcome::Succeeded { .. });
        if !succeeded {
            for (peer, cause) in self.services.exchange.peers.take_unreachable() {
                self.services.outbox.push(Report::Unreachable { peer, cause });
            }
        }
        self.report(outcome, ran);
        succeeded
    }

    pub fn report(mut self, outcome: Outcome, ran: Ran) {
        // Its GPUs must be free before the scheduler hears that they are.
        self.provisions = Provisions::default();
        let (id, gang, (ran, usage)) = (self.id, self.member.is_some(), ran.unzip());
        let ran = ran.unwrap_or_default();
        let held = HeldAttempt { id, number: self.number, gang, ran, state: HeldState::Running };
        self.services.outbox.push_end(Report::Ended { id, outcome, ran, usage }, held);
        self.services.shares.remove(id);
    }

    async fn start(
        &mut self,
        keeper: io::Result<Keeper>,
        steering: &mut watch::Receiver<Steering>,
    ) -> io::Result<(Outcome, Ran)> {
        _ = steering.wait_for(|steering| steering.wish != Wish::Wait).await;
        let keeper = match keeper {
            Ok(keeper) => keeper,
            Err(error) => return Ok((unstarted(&error), None)),
        };
        if self.number > 1 {
            unless_stopped(steering, Box::pin(self.abandon_earlier_uploads())).await;
        }
        let named = match self.provisions.failure.take() {
            Some(cause) => Err(Outcome::Unstarted(cause)),
            None => {
                unless_stopped(steering, self.fetch_named_inputs()).await.unwrap_or(Err(Outcome::Stopped))
            }
        };
        match named {
            Ok(named) => {
                self.program.write_script(self.id.task.stage, &self.services.work_dir).await?;
                self.supervise(keeper, &named, steering).await
            }
            Err(outcome) => {
                self.services.sandbox.give_back(keeper);
                Ok((outcome, None))
            }
        }
    }

    /// For a file or folder that this executor cannot open, though another could. The process has begun by then.
    fn lacks(&self, cause: String) -> Outcome {
        if self.stage().rerun { Outcome::Unstarted(cause) } else { failed(cause) }
    }

    pub fn stage(&self) -> &Stage {
        &self.program.plan[self.id.task.stage]
    }

    fn ranks(&self) -> Option<&Ranks> {
        self.member.as_ref()?.ranks.as_deref()
    }
}
