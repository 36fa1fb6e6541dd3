//! Why work would not fit even if the cluster were idle, and which executors its rules keep it from.

use super::reasons::{Exclusions, Explanation, Shortfall, Wait};
use crate::inventory::Inventory;
use crate::request::Slots;
use crate::resources::Resources;

/// `None` if the slots could fit.
pub(crate) fn why_impossible(slots: &[Slots], inventory: &Inventory) -> Option<Explanation> {
    if inventory.could_fit(slots) {
        return None;
    }
    let wait = match inventory.executors().total().vcores() {
        0 => Wait::NoExecutors,
        _ => Wait::Impossible(Box::new(shortfall(slots, inventory))),
    };
    let excluded = exclusions(slots, inventory);
    Some(Explanation { wait, ahead: 0, holders: Vec::new(), estimated_start: None, excluded })
}

fn shortfall(slots: &[Slots], inventory: &Inventory) -> Shortfall {
    // Where one group cannot fit even by itself, others with different rules only blur the picture.
    let rules_differ = slots.iter().any(|other| other.rules != slots[0].rules);
    let slots = slots.chunks(1).find(|alone| rules_differ && !inventory.could_fit(alone)).unwrap_or(slots);
    let capacities = || inventory.usable_for(slots).map(|(_, executor)| executor.capacity());
    let largest_slot = slots.iter().map(|slots| slots.each).fold(Resources::NONE, Resources::most);
    // No limit on the resources that are asked for, and none of the others.
    let mask = largest_slot * u32::MAX;
    let asked = |has: Resources| inventory.kinds().amounts(has.least(mask));
    let most_of_it = |capacity: &Resources| (capacity.least(largest_slot), *capacity);
    Shortfall {
        needs: asked(Slots::total(slots)),
        cluster: asked(capacities().sum()),
        largest_slot: asked(largest_slot),
        largest_executor: asked(capacities().max_by_key(most_of_it).unwrap_or_default()),
        slots_that_fit: capacities()
            .map(|capacity| capacity.times(largest_slot))
            .fold(0, u32::saturating_add),
        executors_apart: slots.iter().filter(|slots| slots.apart).map(|slots| slots.count).max().unwrap_or(0),
        eligible_executors: capacities().count(),
    }
}

pub(super) fn exclusions(slots: &[Slots], inventory: &Inventory) -> Exclusions {
    let mut excluded = Exclusions::new();
    for (id, executor) in inventory.executors().iter().filter(|(_, executor)| executor.is_usable()) {
        for exclusion in
            slots.iter().filter_map(|slots| inventory.kinds().exclusion(slots.rules, executor.kind()))
        {
            excluded.entry(exclusion).or_default().push(id);
        }
    }
    for executors in excluded.values_mut() {
        executors.sort_unstable();
        executors.dedup();
    }
    excluded
}
