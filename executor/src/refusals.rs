//! Keeps from the worker the orders that it would carry out wrongly, and says so to the scheduler.
//!
//! A scheduler sends an executor only what it has the capabilities for. This is the guard behind that, for orders that
//! are malformed or of a later version. Refused work is answered as any work is that cannot start here, so the
//! scheduler tries another executor, and the job's error has the cause.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use gangway_common::placement::Traits;
use gangway_common::plan::Plan;
use gangway_common::protocol::{Dispatch, HeldAttempt, HeldState, Order, Outcome, Report};
use gangway_common::{AttemptId, ExecutorId, JobId, StageId, TaskAttempt};
use gangway_proto::session::UnreadableOrder;
use rustc_hash::FxHashMap;

use crate::outbox::Outbox;

/// It lasts for one connection. On the next, the scheduler sends each plan again.
pub struct Refusals {
    here: ExecutorId,
    capabilities: BTreeSet<String>,
    /// Each job's plan, or why no more of the job is started.
    jobs: FxHashMap<JobId, Result<Arc<Plan>, String>>,
    /// The members of refused gangs, with the cause. They end once the scheduler stops their gang.
    doomed: FxHashMap<AttemptId, (Vec<HeldAttempt>, String)>,
    /// What has been refused and why, in words for the logs.
    complaints: BTreeSet<String>,
}

impl Refusals {
    pub fn new(here: ExecutorId, traits: &Traits) -> Refusals {
        let capabilities = traits.capabilities().map(str::to_owned).collect();
        Refusals {
            here,
            capabilities,
            jobs: FxHashMap::default(),
            doomed: FxHashMap::default(),
            complaints: BTreeSet::new(),
        }
    }

    pub fn take_complaints(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.complaints)
    }

    /// Gives back an order that may be carried out.
    pub fn screen(&mut self, order: Order, outbox: &Outbox) -> Option<Order> {
        match &order {
            Order::Job { job, plan } => _ = self.jobs.insert(*job, Ok(plan.clone())),
            Order::Forget { job } | Order::Shelve { job } => _ = self.jobs.remove(job),
            Order::Stop { attempt } => {
                if let Some((members, cause)) = self.doomed.remove(attempt) {
                    end_unstarted(members, &cause, outbox);
                }
            }
            _ => {
                if let Some(job) = order.job()
                    && let Err(cause) = self.check(job, &order)
                {
                    self.answer(order, &cause, outbox);
                    self.complaints.insert(format!("work of job {job}: {cause}"));
                    return None;
                }
            }
        }
        Some(order)
    }

    /// Later work of the job may rely on what this order said.
    pub fn refuse_unreadable(&mut self, order: UnreadableOrder, outbox: &Outbox) {
        let UnreadableOrder { job, asks_about, cause } = order;
        let about = job.map(|job| format!(" about job {job}")).unwrap_or_default();
        self.complaints.insert(format!("a message{about}: {cause}"));
        let refusal = format!("the executor cannot read an order about this job: {cause}");
        match (job, asks_about) {
            (Some(job), Some(stage)) => {
                _ = outbox.push(Report::Answered { job, stage, answer: Err(refusal) })
            }
            (Some(job), None) => _ = self.jobs.insert(job, Err(refusal)),
            (None, _) => {}
        }
    }

    fn check(&self, job: JobId, order: &Order) -> Result<(), String> {
        let Some(known) = self.jobs.get(&job) else { return Ok(()) };
        let find = |id: StageId| {
            let stage = known.as_ref()?.stages.get(id.index());
            stage.ok_or_else(|| format!("an order names stage {id}, which the job does not have"))
        };
        let can_run = |id| match find(id)?.rules.needs().find(|&need| !self.capabilities.contains(need)) {
            Some(need) => Err(format!("the executor lacks the capability `{need}`")),
            None => Ok(()),
        };
        match order {
            Order::Dispatch(dispatch) => can_run(dispatch.id.task.stage),
            Order::Prefetch { dispatches, .. } => {
                dispatches.iter().try_for_each(|one| can_run(one.id.task.stage))
            }
            Order::Prepare { layout, .. } => layout.stages.iter().try_for_each(|(stage, executors)| {
                if executors.contains(&self.here) { can_run(*stage) } else { find(*stage).map(drop) }
            }),
            Order::Ask { stage, .. } => can_run(*stage),
            Order::Tell { stage, .. } | Order::Outputs { stage, .. } => find(*stage).map(drop),
            Order::Counts { counts, .. } => counts.iter().try_for_each(|&(stage, _)| find(stage).map(drop)),
            Order::Copy(handover) | Order::Park(handover) => find(handover.stage).map(drop),
            _ => Ok(()),
        }
    }

    /// Gives the report that the scheduler waits for, if it waits for one.
    fn answer(&mut self, order: Order, cause: &str, outbox: &Outbox) {
        let task = |dispatch: Dispatch| unstarted(dispatch.id, dispatch.number, false);
        match order {
            Order::Dispatch(dispatch) => end_unstarted([task(dispatch)], cause, outbox),
            Order::Prefetch { dispatches, .. } => {
                end_unstarted(dispatches.into_iter().map(task), cause, outbox)
            }
            Order::Prepare { layout, .. } => {
                let (job, attempt) = (layout.job, layout.attempt);
                let own = layout.members().filter(|&(_, executor)| executor == self.here);
                let members =
                    own.map(|(task, _)| unstarted(TaskAttempt { job, attempt, task }, layout.number, true));
                self.doomed.insert(attempt, (members.collect(), cause.to_owned()));
                outbox.push(Report::Accepted { attempt, ports: Vec::new(), doomed: true });
            }
            Order::Ask { job, stage, .. } => {
                outbox.push(Report::Answered { job, stage, answer: Err(cause.to_owned()) });
            }
            Order::Copy(handover) | Order::Park(handover) => {
                outbox.push(Report::Copied(handover, Err(cause.to_owned())));
            }
            _ => {}
        }
    }
}

fn unstarted(id: TaskAttempt, number: u32, gang: bool) -> HeldAttempt {
    HeldAttempt { id, number, gang, ran: Duration::ZERO, state: HeldState::Running }
}

fn end_unstarted(attempts: impl IntoIterator<Item = HeldAttempt>, cause: &str, outbox: &Outbox) {
    for held in attempts {
        let outcome = Outcome::Unstarted(cause.to_owned());
        outbox.push_end(Report::Ended { id: held.id, outcome, ran: held.ran, usage: None }, held);
    }
    outbox.flush();
}
