//! How many executors to add for the work that waits. It places that work, on paper, on executors that do
//! not exist yet, with the same `fit` as ever.

use std::time::Duration;

use gangway_common::placement::{Exclusion, Penalty, Traits};
use gangway_common::{Amounts, ExecutorId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::fit::{Placement, demand, fit};
use crate::inventory::{Inventory, Kinds};
use crate::order::{GangQueue, Queues, Tasks};
use crate::request::{RulesId, Slots, TaskRequest};
use crate::resources::Resources;

/// Each costs a pass over the executors. Whatever is behind them is planned for once they have started.
const MOST_PLANS: usize = 256;

/// Executors of one kind that are on their way, or could be asked for.
#[derive(Clone, Debug)]
pub struct Prospect<'a> {
    pub traits: &'a Traits,
    pub capacity: &'a Amounts,
    pub pending: u32,
    pub more: u32,
    /// How long a new one takes to arrive.
    pub boot_time: Duration,
}

impl Prospect<'_> {
    /// What would keep some of the slots off its executors.
    pub(crate) fn exclusion(&self, slots: &[Slots], kinds: &Kinds) -> Option<Exclusion> {
        slots.iter().find_map(|slots| kinds.verdicts(slots.rules).foresee(self.traits, self.capacity).err())
    }
}

/// How many of one prospect's executors the waiting work would use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Need {
    pub pending: u32,
    pub more_for_gangs: u32,
    pub more_for_tasks: u32,
}

#[derive(Debug, Default)]
pub struct Growth {
    pub needs: Vec<Need>,
    /// Existing executors that a waiting gang counts on.
    pub held: FxHashSet<ExecutorId>,
}

/// When a gang could start, once the executors that it counts on have come.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    AtOnce,
    AfterADrain,
    Never,
}

/// An executor on paper.
struct Future {
    prospect: usize,
    is_pending: bool,
    capacity: Resources,
    free: Resources,
}

pub(crate) struct Planner<'a> {
    inventory: &'a Inventory,
    prospects: &'a [Prospect<'a>],
    /// The pending come first. Their ids count down from the highest.
    futures: Vec<Future>,
    /// What the gangs that have been planned for take on existing executors.
    taken: FxHashMap<ExecutorId, Resources>,
    growth: Growth,
}

impl<'a> Planner<'a> {
    pub fn new(inventory: &'a Inventory, prospects: &'a [Prospect<'a>]) -> Self {
        let mut futures = Vec::new();
        for is_pending in [true, false] {
            for (index, prospect) in prospects.iter().enumerate() {
                let capacity = inventory.kinds().resources(prospect.capacity);
                let count = if is_pending { prospect.pending } else { prospect.more };
                futures.extend((0..count).map(|_| Future {
                    prospect: index,
                    is_pending,
                    capacity,
                    free: capacity,
                }));
            }
        }
        let growth = Growth { needs: vec![Need::default(); prospects.len()], ..Growth::default() };
        Planner { inventory, prospects, futures, taken: FxHashMap::default(), growth }
    }

    /// Places the waiting gangs, then the `unqueued` work, and then the waiting tasks.
    pub fn plan(mut self, queues: &Queues, unqueued: &[Vec<Slots>]) -> Growth {
        let (mut plans, mut without_room) = (0, Vec::new());
        for slots in self.gangs_that_could_gain(queues.gangs()).chain(unqueued) {
            if plans == MOST_PLANS {
                break;
            }
            if without_room.contains(&slots) {
                continue;
            }
            let start = self.place_gang(slots);
            if start != Start::AtOnce {
                without_room.push(slots);
            }
            // One that can never fit must hide nobody.
            if start != Start::Never {
                plans += 1;
            }
        }
        let mut plans = 0;
        for (request, works) in queues.blocking().by_request() {
            if plans == MOST_PLANS {
                break;
            }
            if self.place_tasks(request, works) {
                plans += 1;
            }
        }
        self.growth
    }

    /// Whether the slots would fit if every prospect arrived and nothing else ran.
    pub fn could_fit(mut self, slots: &[Slots]) -> bool {
        self.place_gang(slots) != Start::Never
    }

    /// The slots of the gangs that some prospect may take, and that are not too wide for all, in order.
    fn gangs_that_could_gain<'g>(
        &self,
        gangs: &'g GangQueue,
    ) -> impl Iterator<Item = &'g Vec<Slots>> + use<'g> {
        let future_vcores: u64 = self.futures.iter().map(|future| u64::from(future.capacity.vcores)).sum();
        let vcores = self.inventory.executors().total().vcores() + future_vcores;
        let suits_a_prospect = |slots: &Slots| self.penalties(slots.rules).iter().any(Option::is_some);
        let mut found = Vec::new();
        for (shape, members) in gangs.real_classes() {
            if u64::from(shape.vcores) <= vcores && shape.slots.iter().any(suits_a_prospect) {
                found.extend(members.iter().take(MOST_PLANS).map(|rank| (rank, &shape.slots)));
            }
        }
        found.sort_unstable_by_key(|&(rank, _)| rank);
        found.into_iter().map(|(_, slots)| slots)
    }

    /// For each prospect. `None` where the rules exclude it.
    fn penalties(&self, rules: RulesId) -> Vec<Option<Penalty>> {
        let verdicts = self.inventory.kinds().verdicts(rules);
        self.prospects
            .iter()
            .map(|prospect| verdicts.foresee(prospect.traits, prospect.capacity).ok())
            .collect()
    }

    fn future(&self, id: ExecutorId) -> Option<usize> {
        usize::try_from(u64::MAX - id.0).ok().filter(|&index| index < self.futures.len())
    }

    /// Those that any of `penalties` allows, in the order in which they should be used.
    fn choices(&self, penalties: &[Vec<Option<Penalty>>]) -> Vec<usize> {
        let best = |index: usize| penalties.iter().filter_map(|all| all[self.futures[index].prospect]).min();
        let mut choices: Vec<_> = (0..self.futures.len()).filter(|&index| best(index).is_some()).collect();
        choices.sort_by_key(|&index| (!self.futures[index].is_pending, best(index)));
        choices
    }

    fn place_gang(&mut self, slots: &[Slots]) -> Start {
        let inventory = self.inventory;
        let penalties: Vec<_> = slots.iter().map(|slots| self.penalties(slots.rules)).collect();
        let choices = self.choices(&penalties);
        let penalty = |id: ExecutorId, rules: RulesId| match self.future(id) {
            Some(index) => {
                penalties[slots.iter().position(|slots| slots.rules == rules)?][self.futures[index].prospect]
            }
            None => inventory.penalty(id, rules),
        };
        let futures =
            || choices.iter().map(|&index| (ExecutorId(u64::MAX - index as u64), &self.futures[index]));
        let free = inventory
            .usable_for(slots)
            .map(|(id, executor)| (id, executor.free() - self.taken.get(&id).copied().unwrap_or_default()));
        let at_once = fit(slots, free.chain(futures().map(|(id, future)| (id, future.free))), penalty);
        // Otherwise it has to wait for a drain as well, and each executor that comes shortens that.
        let after_a_drain = || {
            let whole = |idle: bool| {
                let executors = inventory
                    .usable_for(slots)
                    .filter(move |(_, executor)| executor.grants().is_empty() == idle);
                executors.map(|(id, executor)| (id, executor.capacity()))
            };
            fit(
                slots,
                whole(true).chain(futures().map(|(id, future)| (id, future.capacity))).chain(whole(false)),
                penalty,
            )
        };
        let start = if at_once.is_some() { Start::AtOnce } else { Start::AfterADrain };
        let Some(placement) = at_once.or_else(after_a_drain) else { return Start::Never };
        self.take_all(slots, placement);
        start
    }

    fn take_all(&mut self, slots: &[Slots], placement: Placement) {
        for (id, counts) in placement {
            match self.future(id) {
                Some(index) => self.take(index, demand(slots, &counts), true),
                None => {
                    *self.taken.entry(id).or_default() += demand(slots, &counts);
                    self.growth.held.insert(id);
                }
            }
        }
    }

    fn take(&mut self, index: usize, amount: Resources, for_gang: bool) {
        let future = &mut self.futures[index];
        let need = &mut self.growth.needs[future.prospect];
        if future.free == future.capacity {
            match (future.is_pending, for_gang) {
                (true, _) => need.pending += 1,
                (false, true) => need.more_for_gangs += 1,
                (false, false) => need.more_for_tasks += 1,
            }
        }
        future.free -= amount;
    }

    /// Returns whether any prospect could run them.
    fn place_tasks<'t>(&mut self, request: TaskRequest, works: impl Iterator<Item = &'t Tasks>) -> bool {
        let penalties = [self.penalties(request.rules)];
        let suits = |(prospect, penalty): (&Prospect, &Option<_>)| {
            penalty.is_some() && self.inventory.kinds().resources(prospect.capacity).covers(request.each)
        };
        if !self.prospects.iter().zip(&penalties[0]).any(suits) {
            return false;
        }
        let mut choices = self.choices(&penalties).into_iter().peekable();
        for tasks in works {
            let mut placed = 0;
            while let Some(&index) = choices.peek() {
                let future = &self.futures[index];
                // A new executor is of no use to the tasks that will have run before it has booted.
                let left = if future.is_pending {
                    tasks.waiting()
                } else {
                    tasks.still_waiting_after(self.prospects[future.prospect].boot_time)
                };
                let (room, left) = (future.free.times(request.each), left.saturating_sub(placed));
                if room.min(left) > 0 {
                    self.take(index, request.each * room.min(left), false);
                }
                if room > left {
                    break;
                }
                placed += room;
                choices.next();
            }
            if choices.peek().is_none() {
                break;
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{fair, gang, seconds, task, work};
    use crate::inventory::tests::executors;

    #[test]
    fn gangs_are_planned_first_and_pending_executors_are_used_before_more_are_asked_for() {
        let (inventory, mut queues) = (executors(&[4]), Queues::new(fair()));
        let (traits, capacity) = (&Traits::default(), &Amounts::vcores(4));
        let prospects = [Prospect { traits, capacity, pending: 1, more: 5, boot_time: seconds(60) }];
        queues.queue_tasks(work(1), task(1), 7);
        queues.queue_gang(work(2), gang(10, 1));
        let growth = Planner::new(&inventory, &prospects).plan(&queues, &[]);
        assert_eq!(growth.needs, [Need { pending: 1, more_for_gangs: 1, more_for_tasks: 2 }]);
        assert_eq!(Vec::from_iter(growth.held), [ExecutorId(0)]);

        let could_fit = |count| Planner::new(&inventory, &prospects).could_fit(&gang(count, 1).slots);
        assert!(could_fit(28) && !could_fit(29));
    }
}
