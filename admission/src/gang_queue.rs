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

    pub fn remove(&mut self, work: WorkId) -> Option<Gang> {
        let gang = self.gangs.remove(&work)?;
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
        Some(gang)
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

    /// The `wanted` shapes of one priority that need at most `vcores`, each with its gangs.
    pub fn candidates(
        &self,
        priority: i32,
        vcores: u64,
        version: u64,
        wanted: impl Fn(&Shape) -> bool,
    ) -> impl Iterator<Item = (&Shape, &BTreeSet<Rank>)> {
        let classes = self.classes.range::<Shape, _>(&Shape { priority, ..Shape::default() }..);
        classes
            .take_while(move |(shape, _)| shape.priority == priority && u64::from(shape.vcores) <= vcores)
            .filter(move |(shape, class)| class.impossible_for != Some(version) && wanted(shape))
            .map(|(shape, class)| (&**shape, &class.members))
    }

    pub fn mark_impossible(&mut self, shape: &Shape, version: u64) {
        if let Some(class) = self.classes.get_mut(shape) {
            class.impossible_for = Some(version);
        }
    }

    /// Gives each gang once, when it has become starved.
    pub fn next_starved(&mut self, now: Time) -> Option<&Gang> {
        self.starving.first().filter(|&&(at, _)| at <= now)?;
        self.starving.pop_first().map(|(_, work)| &self.gangs[&work])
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

/// Visits the first gang of each shape, by `key` and then rank, and the next of that shape only on request.
pub(crate) struct Walk {
    heads: BinaryHeap<Reverse<(Duration, Rank)>>,
    key: fn(&Shape) -> Duration,
    last: Option<Rank>,
}

impl Walk {
    pub fn new(key: fn(&Shape) -> Duration) -> Self {
        Walk { heads: BinaryHeap::new(), key, last: None }
    }

    pub fn next(&mut self) -> Option<Rank> {
        self.last = self.heads.pop().map(|Reverse((_, rank))| rank);
        self.last
    }

    /// Takes in these shapes, from behind the gang that was visited last.
    pub fn include<'a>(&mut self, classes: impl Iterator<Item = (&'a Shape, &'a BTreeSet<Rank>)>) {
        let rest = (self.last.map_or(Unbounded, Excluded), Unbounded);
        let head = |(shape, members): (&Shape, &BTreeSet<Rank>)| {
            Some(Reverse(((self.key)(shape), *members.range(rest).next()?)))
        };
        self.heads.extend(classes.filter_map(head));
    }

    pub fn continue_with(&mut self, queue: &GangQueue, shape: &Shape) {
        self.include(queue.classes.get(shape).map(|class| (shape, &class.members)).into_iter());
    }
}
