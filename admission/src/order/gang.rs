//! What is known of a waiting gang. None of it changes while it waits.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use gangway_common::Time;

use crate::request::{Slots, TaskRequest, WorkId};
use crate::resources::Resources;

/// A place in the queue. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Rank {
    pub priority: Reverse<i32>,
    pub queued_at: Time,
    pub work: WorkId,
}

/// All that decides whether a gang can start.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shape {
    pub priority: i32,
    pub vcores: u32,
    pub slots: Vec<Slots>,
    pub time_limit: Option<Duration>,
    /// Stands for one blocking task that smaller work keeps passing.
    pub lone_task: bool,
}

impl Shape {
    /// What a share of such a gang asks of one executor, if it needs this much there.
    pub fn request(&self, each: Resources) -> TaskRequest {
        TaskRequest { priority: self.priority, each, time_limit: self.time_limit, ..TaskRequest::default() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Gang {
    pub rank: Rank,
    pub shape: Arc<Shape>,
    /// `None` under a policy that never reserves.
    pub starved_at: Option<Time>,
    pub fall_back_at: Option<Time>,
}

impl Gang {
    pub fn is_starved(&self, now: Time) -> bool {
        self.starved_at.is_some_and(|at| at <= now)
    }
}
