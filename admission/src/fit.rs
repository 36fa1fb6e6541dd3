//! The one answer to "does it fit?", for placement, reservations and explanations alike.

use std::cmp::Reverse;

use gangway_common::ExecutorId;
use gangway_common::placement::Penalty;

use crate::request::{RulesId, Slots};
use crate::resources::Resources;

/// For each executor used, how many slots of each group it takes.
pub(crate) type Placement = Vec<(ExecutorId, Vec<u32>)>;

/// Gangs of unlike slots up to this size get a search when first fit fails.
const SEARCHED_SLOTS: u32 = 64;
const SEARCH_STEPS: u32 = 20_000;

/// Places every slot in `spaces`, each of which some group may use. It prefers earlier ones, and where all
/// groups have the same rules reads no more of them than it needs.
pub(crate) fn fit(
    groups: &[Slots],
    spaces: impl Iterator<Item = (ExecutorId, Resources)>,
    penalty: impl Fn(ExecutorId, RulesId) -> Option<Penalty>,
) -> Option<Placement> {
    if groups.iter().any(|slots| slots.rules != groups[0].rules) {
        let spaces: Vec<_> = spaces.collect();
        return fit_by_rules(groups, spaces.clone(), &penalty).or_else(|| search(groups, spaces, &penalty));
    }
    let order = largest_first(groups);
    let mut left: Vec<u32> = groups.iter().map(|slots| slots.count).collect();
    let mut slots_left: u32 = left.iter().sum();
    let searchable = groups.len() > 1 && slots_left <= SEARCHED_SLOTS;
    let mut seen = Vec::new();
    let mut placement = Placement::new();
    for (executor, mut space) in spaces {
        if searchable {
            seen.push((executor, space));
        }
        let mut counts = Vec::new();
        for &group in &order {
            let taken =
                space.times(groups[group].each).min(left[group]).min(groups[group].most_on_one_executor());
            if taken > 0 {
                counts.resize(groups.len(), 0);
                counts[group] = taken;
                space -= groups[group].each * taken;
                left[group] -= taken;
                slots_left -= taken;
            }
        }
        if !counts.is_empty() {
            placement.push((executor, counts));
        }
        if slots_left == 0 {
            return Some(placement);
        }
    }
    if searchable { search(groups, seen, &penalty) } else { None }
}

type Judge<'a> = &'a dyn Fn(ExecutorId, RulesId) -> Option<Penalty>;

/// The group with the least choice goes first, and each keeps off the executors that later ones may use.
fn fit_by_rules(
    groups: &[Slots],
    mut spaces: Vec<(ExecutorId, Resources)>,
    penalty: Judge,
) -> Option<Placement> {
    let may_use = |executor, group: usize| penalty(executor, groups[group].rules).is_some();
    let mut order = largest_first(groups);
    order.sort_by_cached_key(|&group| {
        spaces.iter().filter(|&&(executor, _)| may_use(executor, group)).count()
    });
    let mut placement: Placement =
        spaces.iter().map(|&(executor, _)| (executor, vec![0; groups.len()])).collect();
    for (position, &group) in order.iter().enumerate() {
        let (slots, mut left) = (groups[group], groups[group].count);
        let choice = |(index, &(executor, _))| {
            let rivals = order[position + 1..].iter().filter(|&&later| may_use(executor, later)).count();
            Some((rivals, penalty(executor, slots.rules)?, index))
        };
        let mut choices: Vec<(usize, Penalty, usize)> =
            spaces.iter().enumerate().filter_map(choice).collect();
        choices.sort_unstable();
        for (.., index) in choices {
            let taken = spaces[index].1.times(slots.each).min(left).min(slots.most_on_one_executor());
            spaces[index].1 -= slots.each * taken;
            placement[index].1[group] = taken;
            left -= taken;
        }
        if left > 0 {
            return None;
        }
    }
    Some(without_empty(placement))
}

fn without_empty(mut placement: Placement) -> Placement {
    placement.retain(|(_, counts)| counts.iter().any(|&count| count > 0));
    placement
}

pub(crate) fn largest_first(groups: &[Slots]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..groups.len()).collect();
    order.sort_by_key(|&group| Reverse(groups[group].each));
    order
}

/// What `counts` slots of each group need together.
pub(crate) fn demand(groups: &[Slots], counts: &[u32]) -> Resources {
    groups.iter().zip(counts).map(|(slots, &count)| slots.each * count).sum()
}

/// Backtracks over the packings that first fit misses, such as 3, 3, 2, 2, 2, 2 into 7 and 7.
fn search(groups: &[Slots], mut spaces: Vec<(ExecutorId, Resources)>, penalty: Judge) -> Option<Placement> {
    if groups.iter().map(|slots| slots.count).sum::<u32>() > SEARCHED_SLOTS
        || !spaces.iter().map(|&(_, space)| space).sum::<Resources>().covers(Slots::total(groups))
    {
        return None;
    }
    let slots: Vec<usize> = largest_first(groups)
        .into_iter()
        .flat_map(|group| vec![group; groups[group].count as usize])
        .collect();
    spaces.sort_by_key(|&(_, space)| Reverse(space));
    spaces.truncate(SEARCHED_SLOTS as usize);
    let room = |&(executor, space): &(ExecutorId, Resources)| {
        let most = |slots: &Slots| penalty(executor, slots.rules).map_or(0, |_| slots.most_on_one_executor());
        (space, groups.iter().map(most).collect())
    };
    let mut search = Search {
        groups,
        spaces: spaces.iter().map(room).collect(),
        counts: vec![vec![0; groups.len()]; spaces.len()],
        steps: SEARCH_STEPS,
    };
    search
        .place(&slots, 0)
        .then(|| without_empty(spaces.into_iter().map(|(executor, _)| executor).zip(search.counts).collect()))
}

struct Search<'a> {
    groups: &'a [Slots],
    /// What each has left, and the most of each group that it may take.
    spaces: Vec<(Resources, Vec<u32>)>,
    counts: Vec<Vec<u32>>,
    steps: u32,
}

impl Search<'_> {
    /// Like slots go to spaces in order, from `first`, so that no packing is tried twice.
    fn place(&mut self, slots: &[usize], first: usize) -> bool {
        let Some((&group, rest)) = slots.split_first() else { return true };
        let each = self.groups[group].each;
        for index in first..self.spaces.len() {
            let (space, ref most) = self.spaces[index];
            let tried = |earlier: usize| {
                self.spaces[earlier] == self.spaces[index] && self.counts[earlier] == self.counts[index]
            };
            if self.steps == 0
                || !space.covers(each)
                || self.counts[index][group] == most[group]
                || (first..index).any(tried)
            {
                continue;
            }
            self.steps -= 1;
            self.spaces[index].0 = space - each;
            self.counts[index][group] += 1;
            if self.place(rest, if rest.first() == Some(&group) { index } else { 0 }) {
                return true;
            }
            self.spaces[index].0 = space;
            self.counts[index][group] -= 1;
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fits(slots: &[(u32, u32)], spaces: &[u32]) -> Option<Vec<Vec<u32>>> {
        let groups: Vec<_> =
            slots.iter().map(|&(vcores, count)| Slots::new(Resources::vcores(vcores), count)).collect();
        let spaces = (0..).map(ExecutorId).zip(spaces.iter().map(|&vcores| Resources::vcores(vcores)));
        Some(
            fit(&groups, spaces, |_, _| Some(Penalty::default()))?
                .into_iter()
                .map(|(_, counts)| counts)
                .collect(),
        )
    }

    #[test]
    fn a_slot_is_never_split() {
        assert_eq!(fits(&[(3, 2)], &[4, 2]), None);
        assert_eq!(fits(&[(3, 2)], &[4, 2, 3]), Some(vec![vec![1], vec![1]]));
    }

    #[test]
    fn finds_packings_that_first_fit_misses() {
        assert_eq!(fits(&[(3, 2), (2, 4)], &[7, 7]), Some(vec![vec![1, 2], vec![1, 2]]));
        assert_eq!(fits(&[(3, 1), (2, 2)], &[4, 3]), Some(vec![vec![0, 2], vec![1, 0]]));
        assert_eq!(fits(&[(3, 3), (2, 1)], &[4, 4, 3]), None);
    }
}
