//! Runs a task's process to its end, and says what that end means.

use std::io;
use std::time::Duration;

use futures::future::{Fuse, FusedFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use gangway_common::protocol::{Failure, Outcome};
use gangway_common::units::brief;
use tokio::sync::watch;

use super::capture::Reading;
use super::feed::variable_for;
use super::named::NamedInputs;
use super::spool::Hunger;
use super::{Ran, Task, pmi, unstarted};
use crate::artifacts::PrivateFolder;
use crate::sandbox::{End, Event, Exit, Keeper, Pipes, Steer};
use crate::shares::{Steering, Wish};

/// How long after a task's keeper the executor itself may get the signal to leave.
const OWN_SIGNAL: Duration = Duration::from_secs(1);

/// Why the executor itself ended a task.
enum Halt {
    Fault(Outcome),
    /// No reader wants more of its output, which is no failure.
    Unread,
}

impl Task {
    pub(super) async fn supervise(
        &mut self,
        mut keeper: Keeper,
        named: &NamedInputs,
        steering: &mut watch::Receiver<Steering>,
    ) -> io::Result<(Outcome, Ran)> {
        let mut inboxes =
            self.member.as_mut().map(|member| std::mem::take(&mut member.inboxes)).unwrap_or_default();
        let this = &*self;
        let stage = this.stage();
        let has_stdin = !stage.input.is_empty() || stage.from.iter().any(|edge| edge.name.is_none());
        let named_inboxes = inboxes.iter().map(|inbox| inbox.name.clone()).filter(Option::is_some);
        let names: Vec<_> = has_stdin.then_some(None).into_iter().chain(named_inboxes).collect();
        let mut spec = this.spec(&steering.borrow().ports);
        spec.inputs = names.iter().map(|name| name.as_deref().map(variable_for)).collect();
        for (variable, file) in &named.files {
            spec.env.push((variable.clone(), file.path()?.to_string_lossy().into_owned()));
        }
        let (Pipes { inputs, pmi }, ends) = match Pipes::new(&spec) {
            Ok(pipes) => pipes,
            Err(error) => return Ok((unstarted(&error), None)),
        };
        this.services.sandbox.spawn(&mut keeper, spec, ends).await?;
        if this.stage().pausable {
            this.services.shares.note_pausable(this.id, keeper.gauge());
        }
        if steering.borrow().wish != Wish::Run {
            steering.mark_changed();
        }

        let (stdout_reading, hunger) = (Reading::new(), (inboxes.len() > 1).then(Hunger::default));
        // Boxed, so that the many tasks which exchange nothing do not carry these large futures.
        let mut feeding = FuturesUnordered::new();
        for (position, (name, pipe)) in names.into_iter().zip(inputs).enumerate() {
            let inbox = inboxes.extract_if(.., |inbox| inbox.name == name).next();
            feeding.push(
                this.feed(name.is_none(), pipe, inbox, hunger.as_ref())
                    .map(move |fed| fed.map(|()| position)),
            );
        }
        let serve =
            |(socket, ranks)| Box::pin(pmi::serve(socket, this.id, ranks, &this.services.exchange)).fuse();
        let mut serving = pmi.zip(this.ranks()).map_or_else(Fuse::terminated, serve);
        let folder = this.provisions.folder.as_ref();
        let mut cleaning =
            folder.map_or_else(Fuse::terminated, |folder| Box::pin(folder.until_cleaned()).fuse());
        let mut renewing =
            if named.files.is_empty() { Fuse::terminated() } else { Box::pin(named.keep_young()).fuse() };
        let (mut reading, mut logging, mut whole) = (Fuse::terminated(), Fuse::terminated(), None);
        let (mut written, mut halt) = (None, None);
        let exit = loop {
            let mut halt_for = |cause| {
                halt.get_or_insert(cause);
                Steer::Stop
            };
            let steer = tokio::select! {
                biased;
                event = keeper.next_event() => match event {
                    Ok(Event::Streams([stdout, stderr])) => {
                        reading = Box::pin(this.read_stdout(stdout, &stdout_reading)).fuse();
                        logging = Box::pin(this.read_stderr(stderr)).fuse();
                        continue;
                    }
                    Ok(Event::Whole(exit, written)) => {
                        whole = Some(written);
                        break Ok(exit);
                    }
                    Ok(Event::Exit(exit)) => break Ok(exit),
                    Err(error) => break Err(error),
                },
                Ok(()) = steering.changed() => match steering.borrow().wish {
                    Wish::Wait | Wish::Run => Steer::Resume,
                    Wish::Pause => Steer::Pause,
                    Wish::Stop => halt_for(Halt::Fault(Outcome::Stopped)),
                },
                () = &mut logging => continue,
                () = stdout_reading.unread.notified() => halt_for(Halt::Unread),
                result = &mut reading => match result {
                    Ok(all) => {
                        written = Some(all);
                        continue;
                    }
                    Err(outcome) => halt_for(Halt::Fault(outcome)),
                },
                Some(fed) = feeding.next() => {
                    fed.map_or_else(|outcome| halt_for(Halt::Fault(outcome)), Steer::CloseInput)
                }
                cause = &mut cleaning => halt_for(Halt::Fault(Outcome::Interrupted(cause))),
                never = &mut renewing => match never {},
                outcome = &mut serving => halt_for(Halt::Fault(outcome)),
            };
            if let Err(error) = keeper.steer(steer).await {
                break Err(error);
            }
        };
        let exit = match exit {
            Ok(exit) => exit,
            Err(error) => {
                keeper.abandon().await;
                return Err(error);
            }
        };
        drop((feeding, serving));
        if let Err(cause) = folder.map_or(Ok(()), PrivateFolder::check).and_then(|()| named.check())
            && !matches!(halt, Some(Halt::Fault(Outcome::Stopped)))
        {
            halt = Some(Halt::Fault(Outcome::Interrupted(cause)));
        }
        let mut verdict = this.judge(&exit.end, halt);
        if let Ok(()) | Err(Outcome::Failed(_) | Outcome::Stopped) = verdict
            && keeper.was_shut_down(&exit, verdict.is_err(), &this.services.leaving).await
        {
            verdict = Err(this.loss_to_shutdown().await);
        }
        let Exit { end, ran, strays, usage, .. } = exit;
        this.services.sandbox.give_back(keeper);
        if !logging.is_terminated() {
            logging.await;
        }
        if strays > 0 && !matches!(end, End::OutOfMemory) {
            this.log(format!("the command exited and left processes behind; ended {strays} of them")).await;
        }

        let finish = async {
            if let Some(written) = whole {
                let succeeded = this.send_whole(written).await;
                return verdict.map(|()| succeeded);
            }
            if matches!(verdict, Err(Outcome::Failed(_))) && !this.stage().is_final() {
                stdout_reading.has_failed.notify_one();
                if !reading.is_terminated() {
                    _ = (&mut reading).await;
                }
                this.send_last_words(&stdout_reading).await;
            }
            // A failed task's last words still count as live output, but must not reach a reader.
            if !reading.is_terminated() && (verdict.is_ok() || this.stage().is_final()) {
                written = Some(reading.await.map_err(|fault| verdict.clone().err().unwrap_or(fault))?);
            }
            verdict?;
            this.publish(written.ok_or(Outcome::Stopped)?).await
        };
        let outcome = tokio::select! {
            biased;
            finished = finish => finished.unwrap_or_else(|outcome| outcome),
            _ = steering.wait_for(|steering| steering.wish == Wish::Stop) => Outcome::Stopped,
        };
        let outcome = match outcome {
            Outcome::Unstarted(cause) if !matches!(end, End::NotStarted(_)) => this.lacks(cause),
            outcome => outcome,
        };
        Ok((outcome, Some((ran, usage))))
    }

    /// From an executor that is leaving, a stop is a loss that also excuses the failures of the task's gang.
    async fn loss_to_shutdown(&self) -> Outcome {
        match tokio::time::timeout(OWN_SIGNAL, self.services.leaving.cancelled()).await {
            Ok(()) => Outcome::Stopped,
            Err(_) => Outcome::Interrupted(format!("its keeper on {} was told to end", self.services.name)),
        }
    }

    fn judge(&self, end: &End, halt: Option<Halt>) -> Result<(), Outcome> {
        let success = self.stage().success.as_deref().unwrap_or(&[0]);
        let failure = match (end, halt) {
            (End::Stopped, Some(Halt::Unread)) => return Ok(()),
            (End::OutOfMemory, _) => Failure::OutOfMemory(self.stage().resources.memory),
            // A fault comes before the exit that it may have caused. An order to stop hides no failure.
            (_, Some(Halt::Fault(outcome))) if outcome != Outcome::Stopped => return Err(outcome),
            (End::Stopped, _) => return Err(Outcome::Stopped),
            (&End::Code(code), _) if success.contains(&(code as u8)) => return Ok(()),
            (&End::Code(code), _) => Failure::Exit(code),
            (&End::Signal(signal), _) => Failure::Signal(signal),
            (End::TimeLimit, _) => Failure::TimeLimit,
            (&End::Unfinished(waited), _) => Failure::Other(format!(
                "{} after its command exited, a process that it had piped data to had still not ended",
                brief(waited)
            )),
            (End::NotStarted(cause), _) => return Err(Outcome::Unstarted(cause.clone())),
        };
        Err(Outcome::Failed(failure))
    }
}
