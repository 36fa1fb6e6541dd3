//! Waiting gangs, in order, grouped by shape so that only the first of each shape is ever tried.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::gang::{Gang, Rank, Shape};
use crate::request::{GangRequest, Slots, WorkId};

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
    without_limit: usize,
}

impl GangQueue {
    pub fn is_empty(&self) -> bool {
        self.gangs.is_empty()
    }

    pub fn get(&self, work: WorkId) -> Option<&Gang> {
        self.gangs.get(&work)
    }

    /// Each shape, with its gangs.
    pub fn classes(&self) -> impl Iterator<Item = (&Shape, &BTreeSet<Rank>)> {
        self.classes.iter().map(|(shape, class)| (&**shape, &class.members))
    }

    /// As [`Self::classes`], but without the lone tasks, which users do not know as gangs.
    pub fn real_classes(&self) -> impl Iterator<Item = (&Shape, &BTreeSet<Rank>)> {
        self.classes().filter(|(shape, _)| !shape.lone_task)
    }

    /// How many have no time limit.
    pub fn without_limit(&self) -> usize {
        self.without_limit
    }

    pub(super) fn members(&self, shape: &Shape) -> Option<&BTreeSet<Rank>> {
        self.classes.get(shape).map(|class| &class.members)
    }

    /// The highest priority that is waiting, below `above` if given.
    pub(super) fn next_priority(&self, above: Option<i32>) -> Option<i32> {
        let (lowest, _) = self.classes.first_key_value()?;
        let last = match above {
            None => self.classes.last_key_value(),
            Some(priority) if priority <= lowest.priority => None,
            Some(priority) => {
                self.classes.range::<Shape, _>(..&Shape { priority, ..Shape::default() }).next_back()
            }
        };
        last.map(|(shape, _)| shape.priority)
    }

    /// The shapes of one priority that need at most `vcores`, but for those that are known to be impossible
    /// for this `version` of the executors.
    pub(super) fn candidates(
        &self,
        priority: i32,
        vcores: u64,
        version: u64,
    ) -> impl Iterator<Item = (&Shape, &BTreeSet<Rank>)> {
        let classes = self.classes.range::<Shape, _>(&Shape { priority, ..Shape::default() }..);
        classes
            .take_while(move |(shape, _)| shape.priority == priority && u64::from(shape.vcores) <= vcores)
            .filter(move |(_, class)| class.impossible_for != Some(version))
            .map(|(shape, class)| (&**shape, &class.members))
    }

    pub(super) fn insert(
        &mut self,
        work: WorkId,
        request: GangRequest,
        lone_task: bool,
        patience: Option<Duration>,
    ) -> Gang {
        let GangRequest { slots, priority, queued_at, time_limit, fall_back_at } = request;
        let shape = Shape { priority, vcores: Slots::total(&slots).vcores, slots, time_limit, lone_task };
        let entry = self.classes.entry(Arc::new(shape));
        let shape = entry.key().clone();
        let rank = Rank { priority: Reverse(priority), queued_at, work };
        entry.or_default().members.insert(rank);
        self.without_limit += usize::from(time_limit.is_none());
        let gang =
            Gang { rank, shape, starved_at: patience.map(|patience| queued_at + patience), fall_back_at };
        self.gangs.insert(work, gang.clone());
        gang
    }

    pub(super) fn remove(&mut self, work: WorkId) -> Option<Gang> {
        let gang = self.gangs.remove(&work)?;
        if let Some(class) = self.classes.get_mut(&gang.shape) {
            class.members.remove(&gang.rank);
            if class.members.is_empty() {
                self.classes.remove(&gang.shape);
            }
        }
        self.without_limit -= usize::from(gang.shape.time_limit.is_none());
        Some(gang)
    }

    #[cfg(test)]
    pub(super) fn forget_impossible(&mut self) {
        self.classes.values_mut().for_each(|class| class.impossible_for = None);
    }

    pub(super) fn mark_impossible(&mut self, shape: &Shape, version: u64) {
        if let Some(class) = self.classes.get_mut(shape) {
            class.impossible_for = Some(version);
        }
    }
}

impl Index<WorkId> for GangQueue {
    type Output = Gang;

    fn index(&self, work: WorkId) -> &Gang {
        &self.gangs[&work]
    }
}
