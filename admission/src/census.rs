//! What every vcore is doing and what is waiting, for those who watch the cluster.

use gangway_common::{ExecutorId, Time};
use itertools::Itertools;

use crate::grants::State;
use crate::{Admission, WorkId};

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

impl Admission {
    pub fn vcores(&self, id: ExecutorId) -> Vcores {
        let (executor, mut vcores, mut borrowed) = (&self.executors[id], Vcores::default(), 0);
        let starved_at = executor.holder.and_then(|holder| self.gangs.get(holder.work)?.starved_at);
        for grant in executor.grants.iter().map(|&grant| &self.grants[grant]) {
            let request = grant.request;
            match grant.state {
                State::Paused { .. } => vcores.paused += request.each.vcores,
                _ if grant.gang => vcores.gangs += grant.holds.vcores,
                _ => vcores.tasks += grant.holds.vcores,
            }
            let may_borrow = request.pausable || request.restartable || request.time_limit.is_some();
            if may_borrow && starved_at.is_some_and(|at| grant.started >= at) {
                borrowed += grant.holds.vcores;
            }
        }
        let reserved = executor.holder.map_or(0, |holder| self.reservations[&holder].demand_on(id).vcores);
        let free = executor.free().vcores;
        let busy = reserved.saturating_sub(free).min(vcores.gangs + vcores.tasks);
        let (of_tasks, lent) = (busy.min(vcores.tasks), busy.min(borrowed));
        Vcores {
            gangs: vcores.gangs - (busy - of_tasks),
            tasks: vcores.tasks - of_tasks,
            draining: busy - lent,
            lent,
            held: free.min(reserved),
            idle: free.saturating_sub(reserved),
            paused: vcores.paused,
        }
    }

    pub fn waiting_gang_count(&self) -> u64 {
        let gangs = self.gangs.classes().filter(|(shape, _)| !shape.lone_task);
        gangs.map(|(_, members)| members.len() as u64).sum()
    }

    /// It takes a pass over the waiting jobs.
    pub fn depth(&self) -> Depth {
        Depth {
            gangs: self.waiting_gang_count(),
            tasks: self
                .blocking
                .classes()
                .flat_map(|(_, all)| all)
                .map(|tasks| u64::from(tasks.waiting))
                .sum(),
            reservations: self.reservations.len() as u64,
        }
    }

    /// In the order in which they are served.
    pub fn waiting_gangs(&self) -> impl Iterator<Item = WaitingGang> {
        let gangs = self.gangs.classes().filter(|(shape, _)| !shape.lone_task);
        let ranks = gangs.map(|(shape, members)| members.iter().map(|rank| (rank, shape.vcores))).kmerge();
        ranks.map(|(rank, vcores)| WaitingGang { work: rank.work, vcores, queued_at: rank.queued_at })
    }

    /// Blocking work with how many of its tasks wait, in the order in which it would be served now.
    pub fn waiting_tasks(&self) -> impl Iterator<Item = (WorkId, u32)> {
        self.blocking.in_order().filter_map(|work| Some((work, self.blocking.get(work)?.waiting)))
    }
}
