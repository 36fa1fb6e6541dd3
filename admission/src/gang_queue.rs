//! Waiting gangs, in order, grouped by shape so that only the first of each shape is ever tried.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Index;
use std::sync::Arc;
use std::time::Duration;

use gangway_common::Time;
use rustc_hash::FxHashMap;

use crate::{GangRequest, Slots, WorkId};

/// A place in the queue. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub priority: Reverse<i32>,
    pub queued_at: Time,
    pub work: WorkId,
}

/// All that decides whether a gang can start.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shape {
    pub priority: i32,
    pub vcores: u32,
    pub slots: Vec<Slots>,
    pub time_limit: Option<Duration>,
    /// Stands for one blocking task that smaller work keeps passing.
    pub lone_task: bool,
}

pub(crate) struct Gang {
    pub rank: Rank,
    pub shape: Arc<Shape>,
    pub starved_at: Option<Time>,
    pub fall_back_at: Option<Time>,
    /// How often its drain has stalled. `None` until it first tries to reserve.
    pub stalls: Option<u32>,
}

#[derive(Default)]
struct Class {
    members: BTreeSet<Rank>,
    /// The version of the executors for which this shape is known not to fit.
    impossible_for: Option<u64>,
}

#[derive(Default)]
pub(crate) struct GangQueue {
    gangs: FxHashMap<WorkId, Gang>,
    classes: BTreeMap<Arc<Shape>, Class>,
    starving: BTreeSet<(Time, WorkId)>,
    falling_back: BTreeSet<(Time, WorkId)>,
    /// Gangs that plan around the grants found stuck up to the given time.
    pub stalled: BTreeMap<WorkId, Time>,
    pub without_limit: usize,
}

impl GangQueue {
    pub fn insert(
        &mut self,
        work: WorkId,
        request: GangRequest,
        lone_task: bool,
        patience: Option<Duration>,
    ) {
        let GangRequest { slots, priority, queued_at, time_limit, fall_back_at } = request;
        let shape = Shape { priority, vcores: Slots::total(&slots).vcores, slots, time_limit, lone_task };
        let shape =
            self.classes.get_key_value(&shape).map_or_else(|| Arc::new(shape), |(known, _)| known.clone());
        let rank = Rank { priority: Reverse(priority), queued_at, work };
        let starved_at = patience.map(|patience| queued_at + patience);
        self.classes.entry(shape.clone()).or_default().members.insert(rank);
        self.starving.extend(starved_at.map(|at| (at, work)));
        self.falling_back.extend(fall_back_at.map(|at| (at, work)));
        self.without_limit += usize::from(time_limit.is_none());
        self.gangs.insert(work, Gang { rank, shape, starved_at, fall_back_at, stalls: None });
    }

    /// Returns whether the gang was there.
    pub fn remove(&mut self, work: WorkId) -> bool {
        let Some(gang) = self.gangs.remove(&work) else { return false };
        if let Some(class) = self.classes.get_mut(&gang.shape) {
            class.members.remove(&gang.rank);
            if class.members.is_empty() {
                self.classes.remove(&gang.shape);
            }
        }
        gang.starved_at.map(|at| self.starving.remove(&(at, work)));
        gang.fall_back_at.map(|at| self.falling_back.remove(&(at, work)));
        self.stalled.remove(&work);
        self.without_limit -= usize::from(gang.shape.time_limit.is_none());
        true
    }

    pub fn get(&self, work: WorkId) -> Option<&Gang> {
        self.gangs.get(&work)
    }

    pub fn get_mut(&mut self, work: WorkId) -> Option<&mut Gang> {
        self.gangs.get_mut(&work)
    }

    /// Each shape, with its gangs.
    pub fn classes(&self) -> impl Iterator<Item = (&Shape, &BTreeSet<Rank>)> {
        self.classes.iter().map(|(shape, class)| (&**shape, &class.members))
    }

    /// The highest priority that is waiting, below `above` if given.
    pub fn next_priority(&self, above: Option<i32>) -> Option<i32> {
        let end = above.map(|priority| Shape { priority, ..Shape::default() });
        let mut below = self.classes.range::<Shape, _>((Unbounded, end.as_ref().map_or(Unbounded, Excluded)));
        below.next_back().map(|(shape, _)| shape.priority)
    }

    /// Starts a walk over the `wanted` gangs of one priority that need at most `vcores`, by `key` and then rank.
    pub fn walk(
        &self,
        priority: i32,
        vcores: u64,
        version: u64,
        wanted: impl Fn(&Shape) -> bool,
        key: fn(&Shape) -> Duration,
    ) -> Walk {
        let classes = self.classes.range::<Shape, _>(&Shape { priority, ..Shape::default() }..);
        let heads = classes
            .take_while(|(shape, _)| shape.priority == priority && u64::from(shape.vcores) <= vcores)
            .filter(|(shape, class)| class.impossible_for != Some(version) && wanted(shape))
            .filter_map(|(shape, class)| Some(Reverse((key(shape), *class.members.first()?))));
        Walk { heads: heads.collect(), key }
    }

    pub fn mark_impossible(&mut self, shape: &Shape, version: u64) {
        if let Some(class) = self.classes.get_mut(shape) {
            class.impossible_for = Some(version);
        }
    }

    /// Returns whether any gang has become starved since the last call.
    pub fn take_starved(&mut self, now: Time) -> bool {
        let before = self.starving.len();
        while self.starving.first().is_some_and(|&(at, _)| at <= now) {
            self.starving.pop_first();
        }
        self.starving.len() < before
    }

    pub fn due_to_fall_back(&self, now: Time) -> Option<WorkId> {
        self.falling_back.first().filter(|&&(at, _)| at <= now).map(|&(_, work)| work)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.starving.first().into_iter().chain(self.falling_back.first()).map(|&(at, _)| at).min()
    }
}

impl Index<WorkId> for GangQueue {
    type Output = Gang;

    fn index(&self, work: WorkId) -> &Gang {
        &self.gangs[&work]
    }
}

/// Visits the first gang of each shape, and the next of that shape only on request.
pub(crate) struct Walk {
    heads: BinaryHeap<Reverse<(Duration, Rank)>>,
    key: fn(&Shape) -> Duration,
}

impl Walk {
    pub fn next(&mut self) -> Option<Rank> {
        self.heads.pop().map(|Reverse((_, rank))| rank)
    }

    pub fn continue_after(&mut self, queue: &GangQueue, shape: &Shape, rank: Rank) {
        let class = queue.classes.get(shape);
        if let Some(&next) = class.and_then(|class| class.members.range((Excluded(rank), Unbounded)).next()) {
            self.heads.push(Reverse(((self.key)(shape), next)));
        }
    }
}
