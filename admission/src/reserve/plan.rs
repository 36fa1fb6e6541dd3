//! Chooses the executors that a starved gang reserves.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fixedbitset::FixedBitSet;
use gangway_common::ExecutorId;

use super::openings::Openings;
use super::outlook::Outlook;
use super::viewpoint::Viewpoint;
use crate::fit::{Placement, largest_first};
use crate::inventory::{Executor, Inventory};
use crate::request::Slots;
use crate::resources::Resources;

/// Up to this many executors, a reservation weighs them all. In a larger cluster it starts from a sample,
/// and moves to others as they gain room.
const WEIGHED: usize = 512;
/// How many of each sort a sample has, beyond one for each slot.
const SAMPLED: usize = 32;

/// What a gang may choose from. `is_left` tells the executors that no older gang has reserved.
pub(super) struct Choice<'a, F> {
    pub slots: &'a [Slots],
    pub view: Viewpoint,
    pub kinds: FixedBitSet,
    pub is_left: F,
    pub inventory: &'a Inventory,
}

impl<F: Fn(ExecutorId) -> bool> Choice<'_, F> {
    /// `idle_for_younger` are executors with free vcores that younger gangs have reserved.
    pub fn plan(
        &self,
        openings: &Openings,
        idle_for_younger: impl Iterator<Item = ExecutorId>,
    ) -> Option<Placement> {
        let executors = self.inventory.executors();
        if executors.count_in(&self.kinds) > WEIGHED {
            let sample = self.sample(openings, idle_for_younger);
            if let Some(placement) = self.plan_on(sample.into_iter().map(|id| (id, &executors[id]))) {
                return Some(placement);
            }
        }
        self.plan_on(executors.usable_in(self.kinds.clone()).filter(|&(id, _)| (self.is_left)(id)))
    }

    /// Some with free vcores, some with tasks that make way, and some others.
    fn sample(
        &self,
        openings: &Openings,
        idle_for_younger: impl Iterator<Item = ExecutorId>,
    ) -> Vec<ExecutorId> {
        let executors = self.inventory.executors();
        let most = SAMPLED + self.slots.iter().map(|slots| slots.count as usize).sum::<usize>();
        let may_take = |&id: &ExecutorId| self.kinds.contains(executors[id].kind()) && (self.is_left)(id);
        let kinds_with_free = executors.kinds_with_free().intersection(&self.kinds);
        let most_open = kinds_with_free.flat_map(|kind| openings.at_least(1, kind).rev()).map(|(_, id)| id);
        let any = executors.usable_in(self.kinds.clone()).map(|(id, _)| id);

        let mut sample: Vec<_> = most_open.filter(may_take).take(most).collect();
        sample.extend(idle_for_younger.filter(may_take).take(most));
        sample.extend(executors.yielding().iter().copied().filter(may_take).take(most));
        sample.extend(any.filter(may_take).take(most));
        sample.sort_unstable();
        sample.dedup();
        sample
    }

    fn plan_on<'e>(&self, executors: impl Iterator<Item = (ExecutorId, &'e Executor)>) -> Option<Placement> {
        let outlooks: Vec<_> =
            executors.map(|(id, executor)| (id, Outlook::new(executor, self.view, self.inventory))).collect();
        let any = self
            .inventory
            .fit(self.slots, outlooks.iter().map(|(id, outlook)| (*id, outlook.eventually())))?;
        Some(self.soonest(&outlooks).unwrap_or(any))
    }

    /// Gives each slot to the executor that is likely to have room for it soonest, and pauses the least.
    /// It can miss a tight packing.
    fn soonest(&self, outlooks: &[(ExecutorId, Outlook)]) -> Option<Placement> {
        let mut demands = vec![Resources::NONE; outlooks.len()];
        let mut counts = vec![Vec::new(); outlooks.len()];
        for group in largest_first(self.slots) {
            let Slots { each, count, rules, apart } = self.slots[group];
            let offer = |index: usize, demand: Resources| {
                let (id, outlook) = &outlooks[index];
                let (penalty, with_slot) = (self.inventory.penalty(*id, rules)?, demand + each);
                let (before, after) = (outlook.distance(demand), outlook.distance(with_slot));
                let displaced = outlook.displaced_by(with_slot);
                let offer = (after.not_before, after.missing - before.missing, penalty, displaced, index);
                outlook.eventually().covers(with_slot).then_some(Reverse(offer))
            };
            let mut offers: BinaryHeap<_> =
                (0..outlooks.len()).filter_map(|index| offer(index, demands[index])).collect();
            for _ in 0..count {
                let Reverse((.., index)) = offers.pop()?;
                demands[index] += each;
                counts[index].resize(self.slots.len(), 0);
                counts[index][group] += 1;
                if !apart {
                    offers.extend(offer(index, demands[index]));
                }
            }
        }
        let placement = outlooks.iter().map(|&(executor, _)| executor).zip(counts);
        Some(placement.filter(|(_, counts)| !counts.is_empty()).collect())
    }
}
