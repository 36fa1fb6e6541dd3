//! One attempt of one task: its process, and the data that flows into and out of it.

mod capture;
mod feed;
mod pipes;
mod program;
mod ranks;
mod script;

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Fuse, FusedFuture};
use gangway_common::plan::Stage;
use gangway_common::protocol::{Failure, GangLayout, HeldAttempt, HeldState, Location, Outcome, Report};
use gangway_common::{StageId, TaskAttempt};
use tokio::sync::{Notify, watch};

pub use program::Program;
pub use ranks::Ranks;

use self::pipes::Pipes;
use crate::exchange::{Inbox, InboxRegistration, Outlets};
use crate::input::Input;
use crate::keeper::{Command, End, Exit, Keeper};
use crate::shares::{Steering, Wish};
use crate::worker::Worker;

pub struct Task {
    pub worker: Arc<Worker>,
    pub program: Arc<Program>,
    pub id: TaskAttempt,
    pub number: u32,
    pub input: Option<Arc<Input>>,
    /// Where the materialized output of each stage that it reads lies.
    pub outputs: Vec<(StageId, Arc<[Location]>)>,
    /// Takes the place of `outputs` for a blocking task's `forward` edges.
    pub forwarded: Vec<(StageId, Location)>,
    pub member: Option<Member>,
}

/// What a task has for being part of a gang.
pub struct Member {
    pub layout: Arc<GangLayout>,
    pub ranks: Option<Arc<Ranks>>,
    pub inbox: Option<Inbox>,
    pub _registration: Arc<InboxRegistration>,
}

/// Why the executor itself ended a task.
enum Halt {
    Fault(Outcome),
    /// No reader wants more of its output, which is no failure.
    Unread,
}

impl Task {
    pub async fn run(mut self, keeper: io::Result<Keeper>, mut steering: watch::Receiver<Steering>) {
        let started =
            steering.wait_for(|steering| steering.wish != Wish::Wait).await.map(|steering| steering.wish);
        let interrupted =
            |error| (Outcome::Interrupted(format!("its executor could not run it: {error}")), Duration::ZERO);
        let (outcome, ran) = match keeper {
            Err(error) => interrupted(error),
            Ok(keeper) if started.unwrap_or(Wish::Stop) == Wish::Stop => {
                self.worker.keepers.give_back(keeper);
                (Outcome::Stopped, Duration::ZERO)
            }
            Ok(keeper) => self.supervise(keeper, steering).await.unwrap_or_else(interrupted),
        };
        let (id, gang) = (self.id, self.member.is_some());
        let held = HeldAttempt { id, number: self.number, gang, ran, state: HeldState::Running };
        self.worker.outbox.push_end(Report::Ended { id, outcome, ran }, held);
        self.worker.shares.remove(id);
    }

    fn stage(&self) -> &Stage {
        &self.program.plan[self.id.task.stage]
    }

    async fn supervise(
        &mut self,
        mut keeper: Keeper,
        mut steering: watch::Receiver<Steering>,
    ) -> io::Result<(Outcome, Duration)> {
        let inbox = self.member.as_mut().and_then(|member| member.inbox.take());
        let (Pipes { stdin, stdout, stderr }, theirs) = Pipes::new(self.stage())?;
        let spawn = self.spawn(&steering.borrow().ports);
        keeper.send(&Command::Spawn(spawn), theirs).await?;
        if self.stage().pausable {
            self.worker.shares.note_pausable(self.id, keeper.pid);
        }
        if steering.borrow().wish != Wish::Run {
            steering.mark_changed();
        }

        let unread = Notify::new();
        // Boxed, so that the many tasks which exchange nothing do not carry these large futures.
        let mut feeding =
            stdin.map_or_else(Fuse::terminated, |stdin| Box::pin(self.feed(stdin, inbox)).fuse());
        let mut reading = pin!(self.read_stdout(stdout, &unread).fuse());
        let mut logging = pin!(self.read_stderr(stderr).fuse());
        let (mut read, mut halt) = (None, None);
        let exit = loop {
            let mut halt_for = |cause| {
                halt.get_or_insert(cause);
                Command::Stop
            };
            let command = tokio::select! {
                biased;
                exit = keeper.exit() => break exit,
                Ok(()) = steering.changed() => match steering.borrow().wish {
                    Wish::Wait | Wish::Run => Command::Resume,
                    Wish::Pause => Command::Pause,
                    Wish::Stop => halt_for(Halt::Fault(Outcome::Stopped)),
                },
                () = &mut logging => continue,
                () = unread.notified() => halt_for(Halt::Unread),
                result = &mut reading => match result {
                    Ok(done) => {
                        read = Some(done);
                        continue;
                    }
                    Err(outcome) => halt_for(Halt::Fault(outcome)),
                },
                fed = &mut feeding => fed.map_or_else(|outcome| halt_for(Halt::Fault(outcome)), |()| Command::CloseInput),
            };
            if let Err(error) = keeper.send(&command, Vec::new()).await {
                break Err(error);
            }
        };
        let Exit { end, ran, strays } = match exit {
            Ok(exit) => exit,
            Err(error) => {
                keeper.abandon().await;
                return Err(error);
            }
        };
        drop(feeding);
        self.worker.keepers.give_back(keeper);

        if !logging.is_terminated() {
            logging.await;
        }
        if strays > 0 {
            self.log(format!("the command exited and left processes behind; ended {strays} of them")).await;
        }
        let verdict = judge(end, halt);
        let finish = async {
            // A failed task's last words still count as live output, but must not reach a reader.
            if !reading.is_terminated() && (verdict.is_ok() || self.stage().is_final()) {
                read = Some(reading.await.map_err(|fault| verdict.clone().err().unwrap_or(fault))?);
            }
            verdict?;
            let (digest, outlets): (u64, Option<Box<Outlets>>) = read.ok_or(Outcome::Stopped)?;
            if let Some(outlets) = outlets {
                Box::pin(outlets.finish()).await?;
            }
            Ok(Outcome::Succeeded { digest })
        };
        let outcome = tokio::select! {
            biased;
            finished = finish => finished.unwrap_or_else(|outcome| outcome),
            _ = steering.wait_for(|steering| steering.wish == Wish::Stop) => Outcome::Stopped,
        };
        Ok((outcome, ran))
    }
}

fn judge(end: End, halt: Option<Halt>) -> Result<(), Outcome> {
    let failure = match (end, halt) {
        (End::Stopped, Some(Halt::Unread)) => return Ok(()),
        // A fault comes before the exit that it may have caused. An order to stop hides no failure.
        (_, Some(Halt::Fault(outcome))) if outcome != Outcome::Stopped => return Err(outcome),
        (End::Stopped, _) => return Err(Outcome::Stopped),
        (End::Code(0), _) => return Ok(()),
        (End::Code(code), _) => Failure::Exit(code),
        (End::Signal(signal), _) => Failure::Signal(signal),
        (End::TimeLimit, _) => Failure::TimeLimit,
        (End::NotStarted(cause), _) => Failure::Other(cause),
    };
    Err(Outcome::Failed(failure))
}
