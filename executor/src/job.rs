//! What the executor has been told about one job, and how that becomes tasks.

use std::collections::{BTreeMap, VecDeque};
use std::net::TcpListener;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use gangway_common::plan::{Artifact, Plan};
use gangway_common::protocol::{Dispatch, GangLayout, Handover, Location, Outcome, Report};
use gangway_common::questions::{Answer, Question};
use gangway_common::{Digest, JobId, StageId, TaskAttempt, TaskId};
use gangway_proto::time::uptime;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::answers::Inquiry;
use crate::exchange;
use crate::input::Laid;
use crate::program::Program;
use crate::services::Services;
use crate::shares::{Phase, Steering, unless_stopped};
use crate::task::{Assignment, Ranks, Task};

/// An executor that takes longer than this to get a gang ready says so, or it would pass for frozen.
const PROMPTLY: Duration = Duration::from_millis(200);

pub struct Job {
    program: Arc<Program>,
    inputs: FxHashMap<StageId, Arc<Laid>>,
    digests: FxHashMap<StageId, Arc<[Digest]>>,
    pub outputs: FxHashMap<StageId, Arc<[Location]>>,
    /// Ends the work on its questions.
    pub finished: CancellationToken,
}

impl Job {
    pub fn new(plan: Arc<Plan>, finished: CancellationToken) -> Job {
        let (inputs, digests, outputs) = Default::default();
        Job { program: Arc::new(Program::new(plan)), inputs, digests, outputs, finished }
    }

    pub fn set_counts(&self, counts: Vec<(StageId, u32)>) {
        counts.into_iter().for_each(|(stage, tasks)| self.program.plan.set_count(stage, tasks));
    }

    pub fn learn(&mut self, stage: StageId, answer: Answer) {
        match answer {
            Answer::Input(input) => _ = self.inputs.insert(stage, Arc::new(Laid::new(input))),
            Answer::Artifacts(digests) => {
                for (artifact, &digest) in self.program.plan[stage].artifacts.iter().zip(&*digests) {
                    _ = self.program.pin_of(&artifact.remote).set(digest);
                }
                self.digests.insert(stage, digests);
            }
            Answer::Output(claim) => _ = self.program.claims[stage.index()].set(claim),
            Answer::Items(_) | Answer::Manifest => {}
        }
    }

    fn artifacts(&self, stage: StageId) -> Vec<Artifact> {
        let mut artifacts = self.program.plan[stage].artifacts.clone();
        for (artifact, &digest) in
            artifacts.iter_mut().zip(self.digests.get(&stage).into_iter().flat_map(|all| &**all))
        {
            artifact.remote = artifact.remote.pinned(digest);
        }
        artifacts
    }

    pub fn answer(&self, services: Arc<Services>, job: JobId, stage: StageId, question: Question) {
        let (program, artifacts) = (self.program.clone(), self.artifacts(stage));
        services.errands.clone().spawn(self.finished.clone().run_until_cancelled_owned(async move {
            // A question that was long on its way has been put to another executor, and the job has gone on.
            services.sandbox.lease().until_held().await;
            let answer = Inquiry {
                cache: &services.cache,
                ca: services.exchange.peers.ca(),
                job,
                program,
                stage,
                artifacts,
            }
            .answer(question)
            .await;
            services.outbox.push(Report::Answered { job, stage, answer });
        }));
    }

    /// Copies output from a peer, or this executor's own to the object store.
    pub fn copy(&self, services: Arc<Services>, handover: Handover) {
        services.errands.clone().spawn(self.finished.clone().run_until_cancelled_owned(async move {
            let result = match handover.from == services.exchange.id() {
                true => {
                    exchange::park(&services.exchange, &handover).await.map_err(|error| error.to_string())
                }
                false => exchange::copy_from_peer(&services.exchange, &handover).await,
            };
            services.outbox.push(Report::Copied(handover, result));
        }));
    }

    pub fn dispatch(&self, services: &Arc<Services>, dispatch: Dispatch) {
        let (task, steering) = self.blocking_task(services, dispatch);
        let reporter = services.clone();
        services.track(task.provide_and_run(steering).map(move |_| reporter.outbox.flush()));
    }

    /// Their ends are reported together, since each message costs as much as a short task.
    pub fn prefetch(&self, services: &Arc<Services>, dispatches: Vec<Dispatch>, within: Duration) {
        let waiting = Mutex::new(
            dispatches
                .into_iter()
                .map(|dispatch| self.blocking_task(services, dispatch))
                .collect::<VecDeque<_>>(),
        );
        let (services, deadline) = (services.clone(), tokio::time::Instant::now() + within);
        services.clone().track(async move {
            let next = || waiting.lock().pop_front();
            let return_the_rest = || {
                std::iter::from_fn(next).for_each(|(task, _)| task.report((Outcome::Returned, None)));
                services.outbox.flush();
            };
            let mut run = pin!(async {
                while let Some((task, steering)) = next()
                    && task.provide_and_run(steering).await
                    && tokio::time::Instant::now() < deadline
                {}
            });
            if tokio::time::timeout_at(deadline, &mut run).await.is_err() {
                return_the_rest();
                run.await;
            }
            return_the_rest();
        });
    }

    fn blocking_task(
        &self,
        services: &Arc<Services>,
        Dispatch { id, number, forwarded, item }: Dispatch,
    ) -> (Task, watch::Receiver<Steering>) {
        let assignment = Assignment { forwarded, item, ..self.assignment(services, id, number) };
        (Task::new(assignment, self.artifacts(id.task.stage)), services.shares.add_task(id, number))
    }

    /// Members get their inboxes, artifacts and keepers now, so that starting takes no time.
    pub fn prepare(&self, services: &Arc<Services>, layout: Arc<GangLayout>, items: Vec<(TaskId, String)>) {
        let (plan, here, GangLayout { job, attempt, number, .. }) =
            (&self.program.plan, services.exchange.id(), &*layout);
        let (attempt, mut ranks, mut listeners) = (*attempt, FxHashMap::default(), Vec::new());
        let mut no_port = None;
        for (stage, executors) in
            layout.stages.iter().filter(|(stage, all)| plan[*stage].gang && all.contains(&here))
        {
            ranks.insert(*stage, Arc::new(Ranks::new(attempt, *stage, executors, &services.exchange)));
            if executors[0] == here {
                match TcpListener::bind("0.0.0.0:0") {
                    Ok(listener) => listeners.push((*stage, listener)),
                    Err(error) => no_port = Some(format!("its executor has no port for it: {error}")),
                }
            }
        }
        let ports = listeners
            .iter()
            .filter_map(|(stage, listener)| Some((*stage, listener.local_addr().ok()?.port())))
            .collect();
        let members = layout.members().filter(|&(_, executor)| executor == here);
        let ids: Vec<_> = members.map(|(task, _)| TaskAttempt { job: *job, attempt, task }).collect();
        let mut steering = services.shares.add_gang(
            &layout,
            &ids,
            listeners.into_iter().map(|(_, listener)| listener).collect(),
        );
        let ((registration, mut inboxes), mut items) = (
            services.exchange.inboxes.open(here, &services.exchange.stores, plan, &layout),
            BTreeMap::from_iter(items),
        );
        let member = |id: TaskAttempt| {
            let assignment = Assignment {
                item: items.remove(&id.task),
                in_gang: true,
                layout: Some(layout.clone()),
                ranks: ranks.get(&id.task.stage).cloned(),
                ..self.assignment(services, id, *number)
            };
            if assignment.has_pipelined_edge() {
                services.shares.note_phase(id, Phase::Pipelined);
            }
            let inboxes = inboxes.remove(&id.task).unwrap_or_default();
            Task::new(assignment, self.artifacts(id.task.stage)).with_inboxes(inboxes, registration.clone())
        };
        let (mut tasks, services): (Vec<_>, _) = (ids.into_iter().map(member).collect(), services.clone());
        services.clone().track(async move {
            let keepers = {
                let mut ready = pin!(async {
                    unless_stopped(&mut steering, Task::provide(&mut tasks)).await;
                    futures::future::join_all(tasks.iter().map(|_| services.sandbox.keeper())).await
                });
                match tokio::time::timeout(PROMPTLY, &mut ready).await {
                    Ok(keepers) => keepers,
                    Err(_) => {
                        services.outbox.push(Report::Fetching { attempt });
                        ready.await
                    }
                }
            };
            if let Some((task, cause)) = tasks.first_mut().zip(no_port) {
                task.doom(cause);
            }
            let doomed = tasks.iter().any(Task::is_doomed) || keepers.iter().any(Result::is_err);
            services.outbox.push(Report::Accepted { attempt, ports, doomed });
            for (task, keeper) in tasks.into_iter().zip(keepers) {
                let (run, reporter) = (task.run(keeper, steering.clone()), services.clone());
                services.track(run.map(move |_| reporter.outbox.flush()));
            }
        });
    }

    fn assignment(&self, services: &Arc<Services>, id: TaskAttempt, number: u32) -> Assignment {
        let writers = self.program.plan[id.task.stage].from.iter().map(|edge| edge.writer);
        Assignment {
            services: services.clone(),
            program: self.program.clone(),
            id,
            number,
            item: None,
            input: self.inputs.get(&id.task.stage).cloned(),
            outputs: writers
                .filter_map(|writer| Some((writer, self.outputs.get(&writer)?.clone())))
                .collect(),
            forwarded: Vec::new(),
            ordered_at: uptime(),
            in_gang: false,
            layout: None,
            ranks: None,
        }
    }
}
