//! The one answer to "does it fit?", for placement, reservations and explanations alike.

use std::cmp::Reverse;

use gangway_common::{ExecutorId, Resources};

use crate::Slots;

/// For each executor used, how many slots of each group it takes.
pub(crate) type Placement = Vec<(ExecutorId, Vec<u32>)>;

/// Gangs of unlike slots up to this size get a search when first fit fails.
const SEARCHED_SLOTS: u32 = 64;
const SEARCH_STEPS: u32 = 20_000;

/// Places every slot in `spaces`, preferring earlier ones, and reads no more of them than it needs.
pub(crate) fn fit(
    groups: &[Slots],
    spaces: impl Iterator<Item = (ExecutorId, Resources)>,
) -> Option<Placement> {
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
            let taken = space.times(groups[group].each).min(left[group]);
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
    if searchable { search(groups, &order, seen) } else { None }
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
fn search(groups: &[Slots], order: &[usize], mut spaces: Vec<(ExecutorId, Resources)>) -> Option<Placement> {
    if !spaces.iter().map(|&(_, space)| space).sum::<Resources>().covers(Slots::total(groups)) {
        return None;
    }
    let slots: Vec<usize> =
        order.iter().flat_map(|&group| vec![group; groups[group].count as usize]).collect();
    spaces.sort_by_key(|&(_, space)| Reverse(space));
    spaces.truncate(SEARCHED_SLOTS as usize);
    let mut search = Search {
        groups,
        spaces: spaces.iter().map(|&(_, space)| space).collect(),
        counts: vec![vec![0; groups.len()]; spaces.len()],
        steps: SEARCH_STEPS,
    };
    search.place(&slots, 0).then(|| {
        let placement = spaces.into_iter().map(|(executor, _)| executor).zip(search.counts);
        placement.filter(|(_, counts)| counts.iter().any(|&count| count > 0)).collect()
    })
}

struct Search<'a> {
    groups: &'a [Slots],
    spaces: Vec<Resources>,
    counts: Vec<Vec<u32>>,
    steps: u32,
}

impl Search<'_> {
    /// Like slots go to spaces in order, from `first`, so that no packing is tried twice.
    fn place(&mut self, slots: &[usize], first: usize) -> bool {
        let Some((&group, rest)) = slots.split_first() else { return true };
        let each = self.groups[group].each;
        for index in first..self.spaces.len() {
            let space = self.spaces[index];
            if self.steps == 0 || !space.covers(each) || self.spaces[first..index].contains(&space) {
                continue;
            }
            self.steps -= 1;
            self.spaces[index] = space - each;
            self.counts[index][group] += 1;
            if self.place(rest, if rest.first() == Some(&group) { index } else { 0 }) {
                return true;
            }
            self.spaces[index] = space;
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
            slots.iter().map(|&(vcores, count)| Slots { each: Resources::vcores(vcores), count }).collect();
        let spaces = (0..).map(ExecutorId).zip(spaces.iter().map(|&vcores| Resources::vcores(vcores)));
        Some(fit(&groups, spaces)?.into_iter().map(|(_, counts)| counts).collect())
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
