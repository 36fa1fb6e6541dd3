//! A grant: what running work holds on one executor.

use gangway_common::{ExecutorId, Time};

use crate::request::{TaskRequest, WorkId};
use crate::resources::Resources;

pub(crate) struct Grant {
    work: WorkId,
    executor: ExecutorId,
    request: TaskRequest,
    is_gang: bool,
    is_adopted: bool,
    state: State,
    holds: Resources,
    started: Time,
    stuck_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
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

/// All that can happen to a grant between its start and its release.
#[derive(Clone, Copy)]
pub(crate) enum Edit {
    Shrink(Resources),
    MeasureMemory(u64),
    Pause { now: Time, review_at: Time },
    StayPaused { review_at: Time },
    Resume { now: Time },
    Evict,
    End,
    FoundStuck { now: Time },
}

impl Grant {
    pub fn task(work: WorkId, executor: ExecutorId, request: TaskRequest, started: Time) -> Grant {
        Grant {
            work,
            executor,
            request,
            is_gang: false,
            is_adopted: false,
            state: State::Running,
            holds: request.each,
            started,
            stuck_at: None,
        }
    }

    /// One executor's part of a gang, which is never paused or evicted. `request.each` is the whole share.
    pub fn share(work: WorkId, executor: ExecutorId, request: TaskRequest, started: Time) -> Grant {
        let request = TaskRequest { pausable: false, restartable: false, ..request };
        Grant { is_gang: true, ..Grant::task(work, executor, request, started) }
    }

    /// For work that the caller found running. It counts whether or not there is room for it.
    pub fn adopted(self) -> Grant {
        Grant { is_adopted: true, ..self }
    }

    pub fn work(&self) -> WorkId {
        self.work
    }

    pub fn executor(&self) -> ExecutorId {
        self.executor
    }

    pub fn request(&self) -> &TaskRequest {
        &self.request
    }

    pub fn is_gang(&self) -> bool {
        self.is_gang
    }

    pub(super) fn is_adopted(&self) -> bool {
        self.is_adopted
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn is_paused(&self) -> bool {
        matches!(self.state, State::Paused { .. })
    }

    /// What it holds now: no vcores while paused, and all the memory that it was seen to use.
    pub fn holds(&self) -> Resources {
        self.holds
    }

    /// What it holds, but for any memory beyond what it declared.
    pub(super) fn given(&self) -> Resources {
        self.holds.least(self.request.each)
    }

    /// When it started, moved later by the time that it has spent paused.
    pub fn started(&self) -> Time {
        self.started
    }

    /// When a drain first stalled behind it.
    pub fn stuck_at(&self) -> Option<Time> {
        self.stuck_at
    }

    pub fn ends_by(&self) -> Option<Time> {
        self.request.time_limit.filter(|_| self.state == State::Running).map(|limit| self.started + limit)
    }

    /// Whether all that is known is that it holds something until it ends, whenever that is.
    pub(super) fn is_plain(&self) -> bool {
        self.request.time_limit.is_none() && !self.request.can_make_way() && self.stuck_at.is_none()
    }

    pub(super) fn apply(&mut self, edit: Edit) {
        match (edit, self.state) {
            (Edit::Shrink(by), _) => self.holds -= by,
            (Edit::MeasureMemory(bytes), _) => self.holds.memory = self.request.each.memory.max(bytes),
            (Edit::Pause { now, review_at }, _) => {
                self.state = State::Paused { since: now, review_at };
                self.holds.vcores = 0;
            }
            (Edit::StayPaused { review_at }, State::Paused { since, .. }) => {
                self.state = State::Paused { since, review_at };
            }
            (Edit::Resume { now }, State::Paused { since, .. }) => {
                self.state = State::Running;
                self.holds.vcores = self.request.each.vcores;
                self.started = self.started + (now - since);
            }
            (Edit::StayPaused { .. } | Edit::Resume { .. }, _) => unreachable!("the task is not paused"),
            (Edit::Evict, _) => self.state = State::Evicted,
            (Edit::End, _) => self.state = State::Ending,
            (Edit::FoundStuck { now }, _) => self.stuck_at = self.stuck_at.or(Some(now)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, seconds, task, work};

    #[test]
    fn a_paused_task_keeps_its_memory_and_its_time_limit_waits() {
        let request = TaskRequest { time_limit: Some(seconds(10)), ..task(2) };
        let mut grant = Grant::task(work(1), ExecutorId(0), request, at(0));
        grant.apply(Edit::MeasureMemory(7));
        grant.apply(Edit::Pause { now: at(4), review_at: at(100) });
        assert_eq!((grant.holds().vcores, grant.holds().memory, grant.ends_by()), (0, 7, None));
        grant.apply(Edit::Resume { now: at(9) });
        assert_eq!((grant.holds().vcores, grant.ends_by()), (2, Some(at(15))));
    }
}
