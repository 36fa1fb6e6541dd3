//! What every vcore is doing and what is waiting, for those who watch the cluster.

use gangway_common::{Amounts, ExecutorId, Time};
use itertools::Itertools;

use crate::inventory::Inventory;
use crate::order::{GangQueue, Queues};
use crate::request::WorkId;
use crate::reserve::Reservations;

/// What an executor is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub used: Amounts,
    pub paused_tasks: u32,
    /// The gang that has reserved here, and how many vcores.
    pub reserved: Option<(WorkId, u32)>,
    pub avoided: bool,
}

/// All but `paused` add up to the capacity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Vcores {
    pub gangs: u32,
    pub tasks: u32,
    /// Reserved for a gang, and still running what they ran before.
    pub draining: u32,
    /// Reserved for a gang, and running what cannot delay it.
    pub lent: u32,
    /// Reserved for a gang, and idle.
    pub held: u32,
    pub idle: u32,
    /// What paused tasks will take when they continue.
    pub paused: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Depth {
    pub gangs: u64,
    pub tasks: u64,
    pub reservations: u64,
}

pub struct WaitingGang {
    pub work: WorkId,
    pub vcores: u32,
    pub queued_at: Time,
}

pub(crate) fn usage(id: ExecutorId, inventory: &Inventory, reservations: &Reservations) -> Usage {
    let executor = &inventory[id];
    Usage {
        used: inventory.kinds().amounts(executor.used()),
        paused_tasks: executor.paused().len() as u32,
        reserved: reservations.on(id).map(|held| (held.rank().work, held.demand_on(id).vcores)),
        avoided: executor.is_avoided(),
    }
}

pub(crate) fn vcores(
    id: ExecutorId,
    inventory: &Inventory,
    gangs: &GangQueue,
    reservations: &Reservations,
) -> Vcores {
    let (executor, reservation) = (&inventory[id], reservations.on(id));
    let starved_at = reservation.and_then(|held| gangs.get(held.rank().work)?.starved_at);
    let (mut running, mut borrowed) = (Vcores::default(), 0);
    for (_, grant) in inventory.grants_on(executor) {
        let (request, held) = (grant.request(), grant.holds().vcores);
        if grant.is_paused() {
            running.paused += request.each.vcores;
        } else if grant.is_gang() {
            running.gangs += held;
        } else {
            running.tasks += held;
        }
        let may_borrow = request.can_make_way() || request.time_limit.is_some();
        if may_borrow && starved_at.is_some_and(|at| grant.started() >= at) {
            borrowed += held;
        }
    }
    let (reserved, free) = (reservation.map_or(0, |held| held.demand_on(id).vcores), executor.free_vcores());
    let reserved_and_busy = reserved.saturating_sub(free).min(running.gangs + running.tasks);
    let (of_tasks, lent) = (reserved_and_busy.min(running.tasks), reserved_and_busy.min(borrowed));
    Vcores {
        gangs: running.gangs - (reserved_and_busy - of_tasks),
        tasks: running.tasks - of_tasks,
        draining: reserved_and_busy - lent,
        lent,
        held: free.min(reserved),
        idle: free.saturating_sub(reserved),
        paused: running.paused,
    }
}

pub(crate) fn depth(queues: &Queues, reservations: &Reservations) -> Depth {
    let waiting = queues.blocking().by_request().flat_map(|(_, all)| all);
    Depth {
        gangs: waiting_gang_count(queues.gangs()),
        tasks: waiting.map(|tasks| u64::from(tasks.waiting())).sum(),
        reservations: reservations.iter().len() as u64,
    }
}

pub(crate) fn waiting_gang_count(gangs: &GangQueue) -> u64 {
    gangs.real_classes().map(|(_, members)| members.len() as u64).sum()
}

pub(crate) fn waiting_gangs(gangs: &GangQueue) -> impl Iterator<Item = WaitingGang> {
    let classes =
        gangs.real_classes().map(|(shape, members)| members.iter().map(|rank| (rank, shape.vcores)));
    classes.kmerge().map(|(rank, vcores)| WaitingGang { work: rank.work, vcores, queued_at: rank.queued_at })
}
