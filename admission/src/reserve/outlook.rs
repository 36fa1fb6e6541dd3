//! What a starved gang can expect of one executor, and when.

use gangway_common::Time;

use super::viewpoint::Viewpoint;
use crate::inventory::{Executor, Inventory, State};
use crate::resources::Resources;

/// A named resource can be counted in millions, and more than this says nothing of the wait.
const MOST_DEVICES: u32 = 64;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Outlook {
    free: Resources,
    /// What the gang could have now: what is free, and what tasks would give up for it.
    room: Resources,
    /// What is held with no time limit. It may come free at any moment.
    unlimited: Resources,
    /// What time limits will free, soonest first.
    limited: Vec<(Time, Resources)>,
    /// How much memory one more task could hold and still be paused. `None` if too much is held already.
    memory_to_pause: Option<u64>,
}

/// How far a share is from being able to start. Less is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Distance {
    /// The earliest that it could be covered if tasks with time limits ran up to them.
    pub not_before: Time,
    /// Vcores and devices that must still come free. Any lack of memory counts as one more.
    pub missing: u32,
}

impl Outlook {
    pub fn new(executor: &Executor, view: Viewpoint, inventory: &Inventory) -> Outlook {
        let (capacity, free) = (executor.capacity(), executor.free());
        let memory_to_pause = Some(view.memory_to_pause(executor));
        let mut outlook = Outlook { free, room: free, memory_to_pause, ..Outlook::default() };
        if executor.has_only_plain_grants() {
            outlook.unlimited = capacity - free;
            return outlook;
        }
        let too_large = view.too_large_to_pause(executor, inventory);
        // Summed as what stays taken, since tasks can be seen to hold more memory than there is.
        let (mut kept, mut stuck) = (Resources::NONE, Resources::NONE);
        for (id, grant) in inventory.grants_on(executor) {
            if view.may_pause(grant) || grant.is_paused() {
                outlook.memory_to_pause =
                    outlook.memory_to_pause.and_then(|left| left.checked_sub(grant.holds().memory));
            }
            let keeps = if grant.state() == State::Evicted || view.may_evict(grant) {
                Resources::NONE
            } else if view.may_pause(grant) && !too_large.contains(&id) {
                grant.holds().without_vcores()
            } else {
                grant.holds()
            };
            kept += keeps;
            match grant.ends_by() {
                _ if keeps.is_none() => {}
                _ if view.gave_up_on(grant) => stuck += keeps,
                Some(end) => outlook.limited.push((end, keeps)),
                None => outlook.unlimited += keeps,
            }
        }
        outlook.room = capacity - kept;
        outlook.limited.sort_unstable_by_key(|&(end, _)| end);
        // If more is held than there is, the first to end only make up for that.
        let mut excess = kept - capacity;
        for (_, freed) in &mut outlook.limited {
            (*freed, excess) = (*freed - excess, excess - *freed);
        }
        outlook.unlimited = outlook.unlimited.least(capacity - stuck - outlook.surely_by(Time::NEVER));
        outlook
    }

    pub fn room(&self) -> Resources {
        self.room
    }

    pub fn has_free_vcores(&self) -> bool {
        self.free.vcores > 0
    }

    /// How many vcores tasks would have to give up, for the gang to have all of `demand` that it can have now.
    pub fn displaced_by(&self, demand: Resources) -> u32 {
        demand.vcores.min(self.room.vcores).saturating_sub(self.free.vcores)
    }

    /// Whether one more task that holds this much memory could still be paused for the gang.
    pub fn could_pause(&self, memory: u64) -> bool {
        self.memory_to_pause.is_some_and(|left| memory <= left)
    }

    /// All that will come free unless it is stuck.
    pub fn eventually(&self) -> Resources {
        self.surely_by(Time::NEVER) + self.unlimited
    }

    /// The room, and what time limits will have freed by then.
    pub fn surely_by(&self, time: Time) -> Resources {
        self.room + self.limited.iter().take_while(|(end, _)| *end <= time).map(|&(_, held)| held).sum()
    }

    pub fn distance(&self, demand: Resources) -> Distance {
        let (mut hoped, mut not_before) = (self.room + self.unlimited, Time::ZERO);
        for &(end, held) in &self.limited {
            if hoped.covers(demand) {
                break;
            }
            (hoped, not_before) = (hoped + held, end);
        }
        let lack = demand - self.room;
        let devices: u32 = lack.named.iter().map(|&units| units.min(MOST_DEVICES)).sum();
        Distance { not_before, missing: lack.vcores + devices + u32::from(lack.memory > 0) }
    }
}

#[cfg(test)]
mod tests {
    use gangway_common::ExecutorId;

    use super::*;
    use crate::fixtures::{at, gang, seconds, task};
    use crate::inventory::tests::{executors, run};
    use crate::order::tests::waiting;
    use crate::request::TaskRequest;

    #[test]
    fn a_gang_counts_on_pausing_first_then_on_luck_and_last_on_time_limits() {
        let mut inventory = executors(&[4]);
        run(&mut inventory, 0, TaskRequest { pausable: true, ..task(1) });
        run(&mut inventory, 0, TaskRequest { time_limit: Some(seconds(30)), ..task(1) });
        run(&mut inventory, 0, task(1));
        let view = Viewpoint::new(&waiting(1, gang(4, 1)).shape, None);
        let outlook = Outlook::new(&inventory[ExecutorId(0)], view, &inventory);
        let distances = [2, 3, 4].map(|vcores| outlook.distance(Resources::vcores(vcores)));
        assert_eq!(distances.map(|far| (far.missing, far.not_before)), [(0, at(0)), (1, at(0)), (2, at(30))]);
    }
}
