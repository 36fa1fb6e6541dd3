//! A task's running process: what flows into and out of it, until it ends or a restart takes it over.

use std::io;
use std::sync::{Arc, OnceLock};

use futures::future::{Fuse, FusedFuture, OptionFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use gangway_common::protocol::{Outcome, Output, Stream};
use tokio::sync::{Notify, watch};

use super::assignment::Assignment;
use super::digest::Digest;
use super::feed::{Feed, variable_for};
use super::lendable::Lendable;
use super::log::{self, Log};
use super::named::NamedInputs;
use super::outcome::Ended;
use super::pmi::{self, Pmi};
use super::port::Inlet;
use super::provisions::Provisions;
use super::spool::Hunger;
use super::stdout::{self, Stdout};
use super::verdict::{self, Halt};
use crate::artifacts::PrivateFolder;
use crate::exchange::Inbox;
use crate::sandbox::{End, Event, Exit, Keeper, Pipes, Spec, Steer};
use crate::saved::{self, Packer, Unpacker};
use crate::shares::{Phase, Steering, Wish};

pub struct Process {
    keeper: Keeper,
    named: NamedInputs,
    inputs: Vec<Input>,
    pmi: Option<Box<Lendable<Pmi>>>,
    /// The keeper hands them over, unless the task ends at once.
    streams: OnceLock<Box<Streams>>,
}

struct Input {
    is_stdin: bool,
    inlet: Inlet,
    inbox: Option<Inbox>,
}

struct Streams {
    stdout: Lendable<Stdout>,
    log: Lendable<Log>,
}

impl Streams {
    fn new(stdout: Stdout, log: Log) -> Box<Streams> {
        Box::new(Streams { stdout: Lendable::new(stdout), log: Lendable::new(log) })
    }
}

impl Process {
    /// The inner error says that nothing was started.
    pub async fn spawn(
        mut keeper: Keeper,
        task: &Assignment,
        mut spec: Spec,
        named: NamedInputs,
        mut inboxes: Vec<Inbox>,
    ) -> io::Result<io::Result<Process>> {
        let stage = task.stage();
        let has_stdin = !stage.input.is_empty() || stage.from.iter().any(|edge| edge.name.is_none());
        let named_inboxes = inboxes.iter().map(|inbox| inbox.name.clone()).filter(Option::is_some);
        let names: Vec<_> = has_stdin.then_some(None).into_iter().chain(named_inboxes).collect();
        spec.inputs = names.iter().map(|name| name.as_deref().map(variable_for)).collect();
        for (variable, file) in &named.files {
            spec.env.push((variable.clone(), file.path()?.to_string_lossy().into_owned()));
        }
        let (Pipes { inputs, pmi }, ends) = match Pipes::new(&spec) {
            Ok(pipes) => pipes,
            Err(error) => return Ok(Err(error)),
        };
        task.services.sandbox.spawn(&mut keeper, spec, ends).await?;
        let input = |(name, pipe): (Option<String>, _)| {
            let inbox = inboxes.extract_if(.., |inbox| inbox.name == name).next();
            Input { is_stdin: name.is_none(), inlet: Inlet::new(pipe), inbox }
        };
        let inputs = names.into_iter().zip(inputs).map(input).collect();
        let pmi = pmi.map(|socket| Box::new(Lendable::new(Pmi::new(socket))));
        Ok(Ok(Process { keeper, named, inputs, pmi, streams: OnceLock::new() }))
    }

    pub fn restore(
        saved: saved::Task,
        keeper: Keeper,
        task: &Assignment,
        unpacker: &Unpacker,
    ) -> io::Result<Process> {
        let saved::Task { named_inputs, stdin, stdout, log, pmi, assignment: _, provisions: _, keeper: _ } =
            saved;
        let stdin = stdin.map(|stdin| Inlet::restore(stdin, unpacker)).transpose()?;
        let pmi = pmi.map(|pmi| Pmi::restore(pmi, unpacker)).transpose()?;
        Ok(Process {
            keeper,
            named: NamedInputs::restore(named_inputs, task, unpacker)?,
            inputs: Vec::from_iter(stdin.map(|inlet| Input { is_stdin: true, inlet, inbox: None })),
            pmi: pmi.map(|pmi| Box::new(Lendable::new(pmi))),
            streams: Streams::new(Stdout::restore(stdout, task, unpacker)?, Log::restore(log, unpacker)?)
                .into(),
        })
    }

    /// Runs it to its end, and says what that end means.
    pub async fn supervise(
        self,
        task: &Assignment,
        provisions: &Provisions,
        steering: &mut watch::Receiver<Steering>,
    ) -> io::Result<Ended> {
        let Process { mut keeper, named, inputs, pmi, streams } = self;
        let (shares, unread) = (&task.services.shares, Notify::new());
        if task.stage().pausable {
            shares.note_pausable(task.id, keeper.gauge());
        }
        let hunger = (inputs.iter().filter(|input| input.inbox.is_some()).count() > 1).then(Hunger::default);
        // Boxed, so that the many tasks which exchange nothing do not carry these large futures.
        let (mut feeding, mut stdin) = (FuturesUnordered::new(), std::sync::Weak::new());
        for (position, Input { is_stdin, inlet, inbox }) in inputs.into_iter().enumerate() {
            let (inlet, hunger) = (Arc::new(inlet), hunger.as_ref());
            stdin = if is_stdin { Arc::downgrade(&inlet) } else { stdin };
            feeding.push(async move {
                Feed { task, provisions }.feed(is_stdin, &inlet, inbox, hunger).await.map(|()| position)
            });
        }
        let serve = |(pmi, ranks)| Box::pin(pmi::serve(pmi, task, ranks)).fuse();
        let mut serving = pmi.as_deref().zip(task.ranks.as_deref()).map_or_else(Fuse::terminated, serve);
        let folder = provisions.folder.as_ref();
        let mut cleaning =
            folder.map_or_else(Fuse::terminated, |folder| Box::pin(folder.until_cleaned()).fuse());
        let mut renewing =
            if named.files.is_empty() { Fuse::terminated() } else { Box::pin(named.keep_young()).fuse() };
        let read = || match streams.get() {
            Some(streams) => {
                shares.note_phase(task.id, Phase::Running);
                let reading = Box::pin(stdout::pass_on(&streams.stdout, task, &unread));
                (reading.fuse(), Box::pin(log::pass_on(&streams.log, task)).fuse())
            }
            None => (Fuse::terminated(), Fuse::terminated()),
        };
        let ((mut reading, mut logging), mut borrowing) = (read(), Fuse::terminated());
        let (mut whole, mut is_read, mut halt) = (None, false, None);
        let exit = loop {
            let is_halted = halt.is_some();
            let mut halt_for = |cause| {
                halt.get_or_insert(cause);
                shares.note_phase(task.id, Phase::Ending);
                Steer::Stop
            };
            let steer = tokio::select! {
                biased;
                event = keeper.next_event() => match event {
                    Ok(Event::Streams([stdout, stderr])) => {
                        _ = streams.set(Streams::new(Stdout::new(stdout), Log::new(stderr)));
                        (reading, logging) = read();
                        continue;
                    }
                    Ok(Event::Whole(exit, written)) => {
                        whole = Some(written);
                        break Ok(exit);
                    }
                    Ok(Event::Exit(exit)) => break Ok(exit),
                    Err(error) => break Err(error),
                },
                Ok(()) = steering.changed() => {
                    let Steering { wish, ref roll_call, .. } = *steering.borrow();
                    let pmi = pmi.as_deref();
                    borrowing = roll_call.clone().zip(streams.get()).map_or_else(Fuse::terminated, |(call, streams)| {
                        Box::pin(async move {
                            let pmi = OptionFuture::from(pmi.map(Lendable::borrow)).await;
                            (call, pmi, streams.stdout.borrow().await, streams.log.borrow().await)
                        })
                        .fuse()
                    });
                    match wish {
                        Wish::Wait | Wish::Run => Steer::Resume,
                        Wish::Pause => Steer::Pause,
                        Wish::Stop => halt_for(Halt::Fault(Outcome::Stopped)),
                    }
                }
                (call, pmi, mut stdout, log) = &mut borrowing => {
                    if !is_halted {
                        let save = |packer: &Packer| saved::Task {
                            assignment: task.save(packer),
                            provisions: provisions.save(packer),
                            named_inputs: named.save(packer),
                            keeper: keeper.save(packer),
                            stdin: stdin.upgrade().map(|stdin| stdin.save(packer)),
                            stdout: stdout.save(packer),
                            log: log.save(packer),
                            pmi: pmi.as_ref().map(|pmi| pmi.save(packer)),
                        };
                        // Nothing else of this task is polled meanwhile, so what has been saved stays true.
                        Box::pin(call.answer_and_stand_still(save, steering)).await;
                    }
                    continue;
                }
                () = &mut logging => continue,
                () = unread.notified() => halt_for(Halt::Unread),
                result = &mut reading => match result {
                    Ok(()) => {
                        is_read = true;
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
        drop(borrowing);
        if streams.get().is_some() {
            shares.note_phase(task.id, Phase::Ending);
        }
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
        let verdict = verdict::of(task, &mut keeper, &exit, halt).await;
        let Exit { end, ran, strays, usage, .. } = exit;
        task.services.sandbox.give_back(keeper);
        if !logging.is_terminated() {
            logging.await;
        }
        if strays > 0 && !matches!(end, End::OutOfMemory) {
            task.log(format!("the command exited and left processes behind; ended {strays} of them")).await;
        }

        let finish = async {
            let Some(Streams { stdout, .. }) = streams.get().map(Box::as_ref) else {
                let succeeded = send_whole(task, whole.ok_or(Outcome::Stopped)?).await;
                return verdict.map(|()| succeeded);
            };
            // A failed task's last words still count as live output, but must not reach a reader.
            if !reading.is_terminated() && (verdict.is_ok() || task.stage().is_final()) {
                (&mut reading).await.map_err(|fault| verdict.clone().err().unwrap_or(fault))?;
                is_read = true;
            }
            drop(reading);
            if matches!(verdict, Err(Outcome::Failed(_))) && !task.stage().is_final() {
                stdout.take().await.send_last_words(task).await;
            }
            verdict?;
            if is_read { stdout.take().await.publish(task).await } else { Err(Outcome::Stopped) }
        };
        let outcome = tokio::select! {
            biased;
            finished = finish => finished.unwrap_or_else(|outcome| outcome),
            _ = steering.wait_for(|steering| steering.wish == Wish::Stop) => Outcome::Stopped,
        };
        let outcome = match outcome {
            Outcome::Unstarted(cause) if !matches!(end, End::NotStarted(_)) => task.lacks(cause),
            outcome => outcome,
        };
        Ok((outcome, Some((ran, usage))))
    }
}

/// For a task that has ended at once, with all that it wrote.
async fn send_whole(task: &Assignment, [stdout, stderr]: [Vec<u8>; 2]) -> Outcome {
    let digest = Digest::of(&stdout);
    for (stream, bytes) in [(Stream::Stdout, stdout), (Stream::Stderr, stderr)] {
        if !bytes.is_empty() {
            task.services.outbox.push_output(Output { id: task.id, stream, bytes: bytes.into() }).await;
        }
    }
    Outcome::Succeeded { digest }
}
