//! How many executors to add for the work that waits. It places that work, on paper, on executors that do
//! not exist yet, with the same `fit` as ever.

use std::time::Duration;

use gangway_common::placement::{Exclusion, Penalty, Traits};
use gangway_common::{Amounts, ExecutorId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::blocking_queue::Tasks;
use crate::fit::{Placement, demand, fit};
use crate::{Admission, Resources, RulesId, Slots, TaskRequest};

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

/// An executor on paper.
struct Future {
    prospect: usize,
    is_pending: bool,
    capacity: Resources,
    free: Resources,
}

struct Planner<'a> {
    admission: &'a Admission,
    prospects: &'a [Prospect<'a>],
    /// The pending come first. Their ids count down from the highest.
    futures: Vec<Future>,
    taken: FxHashMap<ExecutorId, Resources>,
    growth: Growth,
}

impl Admission {
    /// Earlier prospects are preferred. `unqueued` is work that needs an executor before it can be queued.
    pub fn plan_growth(&self, prospects: &[Prospect], unqueued: &[Vec<Slots>]) -> Growth {
        let mut planner = Planner::new(self, prospects);
        let could_use_more = |slots: &[Slots]| {
            slots.iter().any(|slots| planner.penalties(slots.rules).iter().any(Option::is_some))
        };
        let vcores = self.executors.total.vcores
            + planner.futures.iter().map(|future| u64::from(future.capacity.vcores)).sum::<u64>();
        let mut gangs = Vec::new();
        for (shape, members) in self.gangs.classes() {
            if !shape.lone_task && u64::from(shape.vcores) <= vcores && could_use_more(&shape.slots) {
                gangs.extend(members.iter().take(MOST_PLANS).map(|rank| (rank, &shape.slots)));
            }
        }
        gangs.sort_unstable_by_key(|&(rank, _)| rank);
        let (mut plans, mut without_room) = (0, Vec::new());
        for slots in gangs.into_iter().map(|(_, slots)| slots).chain(unqueued) {
            if plans == MOST_PLANS {
                break;
            }
            if !without_room.contains(&slots) {
                let has_room = planner.place_gang(slots);
                without_room.extend((has_room != Some(true)).then_some(slots));
                // One that can never fit must hide nobody.
                plans += usize::from(has_room.is_some());
            }
        }
        let mut plans = 0;
        for (request, works) in self.blocking.classes() {
            plans += usize::from(plans < MOST_PLANS && planner.place_tasks(request, works));
        }
        planner.growth
    }

    /// Whether the slots would fit if every prospect arrived and nothing else ran.
    pub fn could_grow_to_fit(&self, prospects: &[Prospect], slots: &[Slots]) -> bool {
        Planner::new(self, prospects).place_gang(slots).is_some()
    }

    /// What would keep some of the slots off a prospect's executors.
    pub fn would_exclude(&self, prospect: &Prospect, slots: &[Slots]) -> Option<Exclusion> {
        slots.iter().find_map(|slots| {
            self.executors.kinds.verdicts(slots.rules).foresee(prospect.traits, prospect.capacity).err()
        })
    }
}

impl<'a> Planner<'a> {
    fn new(admission: &'a Admission, prospects: &'a [Prospect<'a>]) -> Self {
        let mut futures = Vec::new();
        for is_pending in [true, false] {
            for (index, prospect) in prospects.iter().enumerate() {
                let (capacity, count) = (
                    admission.resources(prospect.capacity),
                    if is_pending { prospect.pending } else { prospect.more },
                );
                futures.extend((0..count).map(|_| Future {
                    prospect: index,
                    is_pending,
                    capacity,
                    free: capacity,
                }));
            }
        }
        let growth = Growth { needs: vec![Need::default(); prospects.len()], ..Growth::default() };
        Planner { admission, prospects, futures, taken: FxHashMap::default(), growth }
    }

    fn penalties(&self, rules: RulesId) -> Vec<Option<Penalty>> {
        let verdicts = self.admission.executors.kinds.verdicts(rules);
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

    /// Returns whether it would start with no drain, or `None` if it can never fit.
    fn place_gang(&mut self, slots: &[Slots]) -> Option<bool> {
        let executors = &self.admission.executors;
        let penalties: Vec<_> = slots.iter().map(|slots| self.penalties(slots.rules)).collect();
        let choices = self.choices(&penalties);
        let penalty = |id: ExecutorId, rules: RulesId| match self.future(id) {
            Some(index) => {
                penalties[slots.iter().position(|slots| slots.rules == rules)?][self.futures[index].prospect]
            }
            None => executors.penalty(id, rules),
        };
        let futures =
            || choices.iter().map(|&index| (ExecutorId(u64::MAX - index as u64), &self.futures[index]));
        let free = executors
            .usable_for(slots)
            .map(|(id, executor)| (id, executor.free() - self.taken.get(&id).copied().unwrap_or_default()));
        let at_once = fit(slots, free.chain(futures().map(|(id, future)| (id, future.free))), penalty);
        // Otherwise it has to wait for a drain as well, and each executor that comes shortens that.
        let after_a_drain = || {
            let whole = |idle: bool| {
                let executors = executors
                    .usable_for(slots)
                    .filter(move |(_, executor)| executor.grants.is_empty() == idle);
                executors.map(|(id, executor)| (id, executor.capacity))
            };
            fit(
                slots,
                whole(true).chain(futures().map(|(id, future)| (id, future.capacity))).chain(whole(false)),
                penalty,
            )
        };
        let has_room = at_once.is_some();
        let placement = at_once.or_else(after_a_drain)?;
        self.take_all(slots, placement);
        Some(has_room)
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
            *match (future.is_pending, for_gang) {
                (true, _) => &mut need.pending,
                (false, true) => &mut need.more_for_gangs,
                (false, false) => &mut need.more_for_tasks,
            } += 1;
        }
        future.free -= amount;
    }

    /// Returns whether any prospect could run them.
    fn place_tasks<'t>(&mut self, request: TaskRequest, works: impl Iterator<Item = &'t Tasks>) -> bool {
        let penalties = [self.penalties(request.rules)];
        let suits = |(prospect, penalty): (&Prospect, &Option<_>)| {
            penalty.is_some() && self.admission.resources(prospect.capacity).covers(request.each)
        };
        if !self.prospects.iter().zip(&penalties[0]).any(suits) {
            return false;
        }
        let mut choices = self.choices(&penalties).into_iter().peekable();
        for tasks in works {
            let mut placed = 0;
            while let Some(&index) = choices.peek() {
                let future = &self.futures[index];
                let left = if future.is_pending {
                    tasks.waiting
                } else {
                    still_waiting(tasks, self.prospects[future.prospect].boot_time)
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

/// An executor is of no use to the tasks that the vcores which their job has now will get through first.
fn still_waiting(tasks: &Tasks, after: Duration) -> u32 {
    let rounds =
        tasks.mean_run().map_or(0.0, |mean| after.div_duration_f64(mean.max(Duration::from_micros(1))));
    tasks.waiting.saturating_sub((rounds * f64::from(tasks.running)) as u32)
}
