//! Grants: what running work holds on one executor.

use std::collections::BTreeSet;
use std::ops::Index;
use std::time::Duration;

use gangway_common::{ExecutorId, Time};
use slab::Slab;

use crate::{Admission, Resources, TaskRequest, WorkId};

/// Names a grant until it is released. After that the id may be used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GrantId(usize);

#[derive(Clone)]
pub(crate) struct Grant {
    pub work: WorkId,
    pub executor: ExecutorId,
    /// What was asked for. A gang's share is never pausable or restartable.
    pub request: TaskRequest,
    pub gang: bool,
    pub state: State,
    /// What it holds now: no vcores while paused, and all the memory that it was seen to use.
    pub holds: Resources,
    /// When it started, moved later by the time that it has spent paused.
    pub started: Time,
    /// When a drain last stalled behind it.
    pub stuck_at: Option<Time>,
    /// Whether the caller found it running. Such a grant counts whether or not there is room for it.
    pub adopted: bool,
    /// What it now counts for in shares, in vcores.
    weight: u32,
    /// Its index in its executor's `grants`.
    position: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    Running,
    Paused {
        since: Time,
        review_at: Time,
    },
    /// Being ended to make way for a gang.
    Evicted,
    /// Being ended by the caller.
    Ending,
}

impl Grant {
    pub fn ends_by(&self) -> Option<Time> {
        self.request.time_limit.filter(|_| self.state == State::Running).map(|limit| self.started + limit)
    }

    /// Whether all that is known is that it holds something until it ends, whenever that is.
    fn is_plain(&self) -> bool {
        let TaskRequest { time_limit, pausable, restartable, .. } = self.request;
        time_limit.is_none() && !pausable && !restartable && self.stuck_at.is_none()
    }
}

#[derive(Default)]
pub(crate) struct Grants {
    slab: Slab<Grant>,
    /// When each paused task will have been paused for too long.
    pub long_pauses: BTreeSet<(Time, GrantId)>,
    pub gang_weight: u64,
    pub task_weight: u64,
    pub stuck: usize,
}

impl Grants {
    pub fn iter(&self) -> impl Iterator<Item = (GrantId, &Grant)> {
        self.slab.iter().map(|(key, grant)| (GrantId(key), grant))
    }
}

impl Index<GrantId> for Grants {
    type Output = Grant;

    fn index(&self, id: GrantId) -> &Grant {
        &self.slab[id.0]
    }
}

impl Admission {
    /// Counts a task that is already running, as after a restart of the caller.
    pub fn adopt_task(
        &mut self,
        work: WorkId,
        executor: ExecutorId,
        request: TaskRequest,
        started: Time,
    ) -> GrantId {
        self.adopt(work, executor, request, false, started)
    }

    /// Counts a gang's share that is already running. `request.each` is the whole share.
    pub fn adopt_share(
        &mut self,
        work: WorkId,
        executor: ExecutorId,
        request: TaskRequest,
        started: Time,
    ) -> GrantId {
        let request = TaskRequest { pausable: false, restartable: false, ..request };
        self.adopt(work, executor, request, true, started)
    }

    fn adopt(
        &mut self,
        work: WorkId,
        executor: ExecutorId,
        request: TaskRequest,
        gang: bool,
        started: Time,
    ) -> GrantId {
        let id = self.grant(work, executor, request, gang, started);
        self.grants.slab[id.0].adopted = true;
        id
    }

    /// Frees a grant whose work has gone.
    pub fn release(&mut self, id: GrantId) {
        self.uncount(id);
        let grant = self.grants.slab.remove(id.0);
        let grants = &mut self.executors[grant.executor].grants;
        grants.swap_remove(grant.position);
        if let Some(moved) = grants.get(grant.position) {
            self.grants.slab[moved.0].position = grant.position;
        }
        if !grant.gang {
            self.blocking.task_ended(grant.work);
        }
        if let Some(stuck_at) = grant.stuck_at {
            self.stuck_task_ended(stuck_at);
        }
        self.freed.push(grant.executor);
        self.refresh(grant.executor);
    }

    /// Frees part of a gang's share, when some of its slots have finished.
    pub fn shrink(&mut self, id: GrantId, by: Resources) {
        self.change(id, |grant| grant.holds -= by);
        self.freed.push(self.grants[id].executor);
    }

    /// Says that the caller is ending a grant's work, so that it is not paused, resumed or evicted.
    pub fn mark_ending(&mut self, id: GrantId) {
        self.change(id, |grant| grant.state = State::Ending);
    }

    /// Says how much memory a task really holds. It counts where it is more than the task declared.
    pub fn observe_memory(&mut self, id: GrantId, bytes: u64) {
        self.change(id, |grant| grant.holds.memory = grant.request.each.memory.max(bytes));
        self.freed.push(self.grants[id].executor);
    }

    /// Says how long a task of `work` took, which tells slow siblings from stuck ones.
    pub fn observe_run(&mut self, work: WorkId, ran: Duration) {
        self.blocking.observe_run(work, ran);
        self.note_long_run(ran);
    }

    pub(crate) fn grant(
        &mut self,
        work: WorkId,
        executor: ExecutorId,
        request: TaskRequest,
        gang: bool,
        started: Time,
    ) -> GrantId {
        let position = self.executors[executor].grants.len();
        let (state, holds) = (State::Running, request.each);
        let grant = Grant {
            work,
            executor,
            request,
            gang,
            state,
            holds,
            started,
            stuck_at: None,
            adopted: false,
            weight: 0,
            position,
        };
        let id = GrantId(self.grants.slab.insert(grant));
        self.executors[executor].grants.push(id);
        if !gang {
            self.blocking.task_started(work, request);
        }
        self.count(id);
        self.refresh(executor);
        id
    }

    /// Edits a grant, and keeps every total and index in step with it.
    pub(crate) fn change(&mut self, id: GrantId, edit: impl FnOnce(&mut Grant)) {
        self.uncount(id);
        edit(&mut self.grants.slab[id.0]);
        self.count(id);
        self.refresh(self.grants[id].executor);
    }

    fn count(&mut self, id: GrantId) {
        let grant = &mut self.grants.slab[id.0];
        grant.weight = self.executors.total.weigh(grant.holds.least(grant.request.each));
        let grant = &self.grants.slab[id.0];
        let executor = &mut self.executors[grant.executor];
        executor.used += grant.holds;
        executor.special_grants += u32::from(!grant.is_plain());
        executor.yielding_grants += u32::from(grant.request.pausable || grant.request.restartable);
        self.grants.stuck += usize::from(grant.stuck_at.is_some());
        if let State::Paused { since, review_at } = grant.state {
            let paused_earlier = |other: &GrantId| matches!(self.grants.slab[other.0].state, State::Paused { since: other, .. } if other <= since);
            executor.paused.insert(executor.paused.partition_point(paused_earlier), id);
            self.grants.long_pauses.insert((review_at, id));
        }
        if grant.gang {
            self.grants.gang_weight += u64::from(grant.weight);
        } else {
            self.grants.task_weight += u64::from(grant.weight);
            self.blocking.add_running(grant.work, grant.weight.into(), self.executors.total.vcores);
        }
    }

    fn uncount(&mut self, id: GrantId) {
        let grant = &self.grants.slab[id.0];
        let executor = &mut self.executors[grant.executor];
        executor.used -= grant.holds;
        executor.special_grants -= u32::from(!grant.is_plain());
        executor.yielding_grants -= u32::from(grant.request.pausable || grant.request.restartable);
        self.grants.stuck -= usize::from(grant.stuck_at.is_some());
        if let State::Paused { review_at, .. } = grant.state {
            executor.paused.retain(|&paused| paused != id);
            self.grants.long_pauses.remove(&(review_at, id));
        }
        if grant.gang {
            self.grants.gang_weight -= u64::from(grant.weight);
        } else {
            self.grants.task_weight -= u64::from(grant.weight);
            self.blocking.add_running(grant.work, -i64::from(grant.weight), self.executors.total.vcores);
        }
    }
}
