//! What the scheduler tells an executor to do.

use std::sync::Arc;
use std::time::Duration;

use gangway_common::protocol::{Dispatch, GangLayout, Location, Order};
use gangway_common::{AttemptId, ExecutorId, JobId, StageId, TaskAttempt, TaskId, limits};

use super::basics::{
    Result, Unreadable, known, nanos, paired, read_ports, required, same_length, write_ports,
};
use super::questions::{read_ask, write_ask};
use crate::executor::order::Kind;
use crate::executor::prefetch::Given;
use crate::executor::prepare::{Item, Placed};
use crate::executor::{self as wire, Nothing};

impl From<&Order> for wire::Order {
    fn from(order: &Order) -> Self {
        let kind = match order {
            Order::Job { job: _, plan } => Kind::Plan(plan.as_ref().into()),
            Order::Counts { job: _, counts } => {
                let (stages, tasks) = counts.iter().map(|&(stage, tasks)| (stage.0, tasks)).unzip();
                Kind::Counts(wire::Counts { stages, tasks })
            }
            Order::Peer { id, address } => {
                Kind::Peer(wire::Peer { executor: id.0, address: address.clone() })
            }
            Order::Restart { number } => Kind::Restart(*number),
            Order::PeerGone(id) => Kind::PeerGone(id.0),
            Order::Ask { job: _, stage, question } => Kind::Ask(write_ask(*stage, *question)),
            Order::Tell { job: _, stage, answer } => {
                Kind::Tell(wire::Tell { stage: stage.0, answer: Some(answer.into()) })
            }
            Order::Outputs { job: _, stage, locations } => {
                let (executors, attempts) =
                    locations.iter().map(|Location { executor, attempt }| (executor.0, attempt.0)).unzip();
                Kind::Outputs(wire::Outputs { stage: stage.0, executors, attempts })
            }
            Order::Dispatch(dispatch) => Kind::Dispatch(write_dispatch(dispatch)),
            Order::Prefetch { dispatches, within } => Kind::Prefetch(write_prefetch(dispatches, *within)),
            Order::Prepare { layout, items } => Kind::Prepare(write_prepare(layout, items)),
            Order::Start { job: _, attempt, ports } => {
                Kind::Start(wire::Start { attempt: attempt.0, ports: write_ports(ports) })
            }
            Order::Stop { attempt } => Kind::Stop(attempt.0),
            Order::Pause { attempt } => Kind::Pause(attempt.0),
            Order::Resume { attempt } => Kind::Resume(attempt.0),
            Order::Copy(handover) => Kind::Copy(handover.into()),
            Order::Park(handover) => Kind::Park(handover.into()),
            Order::Moved(handover, to) => {
                Kind::Moved(wire::Moved { handover: Some(handover.into()), to: to.0 })
            }
            Order::Release { job: _, stage } => Kind::Release(stage.0),
            Order::Forget { job: _ } => Kind::Forget(Nothing {}),
            Order::Shelve { job: _ } => Kind::Shelve(Nothing {}),
        };
        wire::Order { job: order.job().map_or(0, |job| job.0), kind: Some(kind) }
    }
}

impl TryFrom<wire::Order> for Order {
    type Error = Unreadable;

    fn try_from(wire::Order { job, kind }: wire::Order) -> Result<Self> {
        let job = JobId(job);
        let order = match known(kind, "an order's kind")? {
            Kind::Plan(plan) => Order::Job { job, plan: Arc::new(plan.try_into()?) },
            Kind::Counts(wire::Counts { stages, tasks }) => {
                let counts = paired(stages, tasks, "counts")?.map(|(stage, tasks)| (StageId(stage), tasks));
                Order::Counts { job, counts: counts.collect() }
            }
            Kind::Peer(wire::Peer { executor, address }) => Order::Peer { id: ExecutorId(executor), address },
            Kind::Restart(number) => Order::Restart { number },
            Kind::PeerGone(id) => Order::PeerGone(ExecutorId(id)),
            Kind::Ask(ask) => read_ask(ask).map(|(stage, question)| Order::Ask { job, stage, question })?,
            Kind::Tell(wire::Tell { stage, answer }) => {
                Order::Tell { job, stage: StageId(stage), answer: required(answer, "an answer")?.try_into()? }
            }
            Kind::Outputs(wire::Outputs { stage, executors, attempts }) => {
                let locations = paired(executors, attempts, "locations")?.map(location).collect();
                Order::Outputs { job, stage: StageId(stage), locations }
            }
            Kind::Dispatch(dispatch) => Order::Dispatch(read_dispatch(job, dispatch)),
            Kind::Prefetch(prefetch) => read_prefetch(job, prefetch)?,
            Kind::Prepare(prepare) => read_prepare(job, prepare)?,
            Kind::Start(wire::Start { attempt, ports }) => {
                Order::Start { job, attempt: AttemptId(attempt), ports: read_ports(ports)? }
            }
            Kind::Stop(attempt) => Order::Stop { attempt: AttemptId(attempt) },
            Kind::Pause(attempt) => Order::Pause { attempt: AttemptId(attempt) },
            Kind::Resume(attempt) => Order::Resume { attempt: AttemptId(attempt) },
            Kind::Copy(handover) => Order::Copy(handover.try_into()?),
            Kind::Park(handover) => Order::Park(handover.try_into()?),
            Kind::Moved(wire::Moved { handover, to }) => {
                Order::Moved(required(handover, "a handover")?.try_into()?, ExecutorId(to))
            }
            Kind::Release(stage) => Order::Release { job, stage: StageId(stage) },
            Kind::Forget(Nothing {}) => Order::Forget { job },
            Kind::Shelve(Nothing {}) => Order::Shelve { job },
        };
        required((order.job() != Some(JobId(0))).then_some(order), "an order's job")
    }
}

fn location((executor, attempt): (u64, u64)) -> Location {
    Location { executor: ExecutorId(executor), attempt: AttemptId(attempt) }
}

fn write_dispatch(Dispatch { id, number, forwarded, item }: &Dispatch) -> wire::Dispatch {
    let wire::TaskAttempt { job: _, attempt, stage, index } = id.into();
    let forward = |(stage, Location { executor, attempt }): &(StageId, Location)| wire::Forwarded {
        stage: stage.0,
        executor: executor.0,
        attempt: attempt.0,
    };
    let forwarded = forwarded.iter().map(forward).collect();
    wire::Dispatch { attempt, stage, index, number: *number, forwarded, item: item.clone() }
}

fn read_dispatch(job: JobId, dispatch: wire::Dispatch) -> Dispatch {
    let wire::Dispatch { attempt, stage, index, number, forwarded, item } = dispatch;
    let forward =
        |wire::Forwarded { stage, executor, attempt }| (StageId(stage), location((executor, attempt)));
    let id = TaskAttempt::from(wire::TaskAttempt { job: job.0, attempt, stage, index });
    Dispatch { id, number, forwarded: forwarded.into_iter().map(forward).collect(), item }
}

fn write_prefetch(dispatches: &[Dispatch], within: Duration) -> wire::Prefetch {
    let count = dispatches.len();
    let any_given =
        dispatches.iter().any(|dispatch| dispatch.item.is_some() || !dispatch.forwarded.is_empty());
    let mut prefetch = wire::Prefetch {
        attempts: Vec::with_capacity(count),
        stages: Vec::with_capacity(count),
        indexes: Vec::with_capacity(count),
        numbers: Vec::with_capacity(count),
        given: Vec::new(),
        within_nanos: nanos(within),
    };
    for wire::Dispatch { attempt, stage, index, number, forwarded, item } in
        dispatches.iter().map(write_dispatch)
    {
        prefetch.attempts.push(attempt);
        prefetch.stages.push(stage);
        prefetch.indexes.push(index);
        prefetch.numbers.push(number);
        if any_given {
            prefetch.given.push(Given { forwarded, item });
        }
    }
    prefetch
}

fn read_prefetch(job: JobId, prefetch: wire::Prefetch) -> Result<Order> {
    let wire::Prefetch { attempts, stages, indexes, numbers, given, within_nanos } = prefetch;
    let givens = if given.is_empty() { attempts.len() } else { given.len() };
    same_length(&[attempts.len(), stages.len(), indexes.len(), numbers.len(), givens], "prefetched tasks")?;
    let mut given = given.into_iter();
    let dispatch = |(position, attempt): (usize, u64)| {
        let (stage, index, number) = (stages[position], indexes[position], numbers[position]);
        let Given { forwarded, item } = given.next().unwrap_or_default();
        read_dispatch(job, wire::Dispatch { attempt, stage, index, number, forwarded, item })
    };
    let dispatches = attempts.into_iter().enumerate().map(dispatch).collect();
    Ok(Order::Prefetch { dispatches, within: Duration::from_nanos(within_nanos) })
}

fn write_prepare(layout: &GangLayout, items: &[(TaskId, String)]) -> wire::Prepare {
    let GangLayout { job: _, attempt, number, stages } = layout;
    let placed = |(stage, executors): &(StageId, Vec<ExecutorId>)| {
        let (executors, tasks) =
            executors.chunk_by(|a, b| a == b).map(|run| (run[0].0, run.len() as u32)).unzip();
        Placed { stage: stage.0, executors, tasks }
    };
    let item = |(TaskId { stage, index }, item): &(TaskId, String)| Item {
        stage: stage.0,
        index: *index,
        item: item.clone(),
    };
    wire::Prepare {
        attempt: attempt.0,
        number: *number,
        stages: stages.iter().map(placed).collect(),
        items: items.iter().map(item).collect(),
    }
}

fn read_prepare(
    job: JobId,
    wire::Prepare { attempt, number, stages, items }: wire::Prepare,
) -> Result<Order> {
    let members: u64 = stages.iter().flat_map(|placed| &placed.tasks).map(|&tasks| u64::from(tasks)).sum();
    if members > limits::TASKS {
        return Err(Unreadable(format!("a gang cannot have {members} tasks")));
    }
    if !stages.is_sorted_by(|a, b| a.stage < b.stage) {
        return Err(Unreadable("a gang's stages are out of order".into()));
    }
    let placed = |Placed { stage, executors, tasks }| {
        let runs = paired(executors, tasks, "a gang's executors")?;
        let executors =
            runs.flat_map(|(executor, tasks)| std::iter::repeat_n(ExecutorId(executor), tasks as usize));
        Ok((StageId(stage), executors.collect()))
    };
    let stages = stages.into_iter().map(placed).collect::<Result<_>>()?;
    let item = |Item { stage, index, item }| (TaskId { stage: StageId(stage), index }, item);
    let layout = Arc::new(GangLayout { job, attempt: AttemptId(attempt), number, stages });
    Ok(Order::Prepare { layout, items: items.into_iter().map(item).collect() })
}
