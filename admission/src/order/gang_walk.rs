//! The order in which the gangs of one priority are tried.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use fixedbitset::FixedBitSet;

use super::gang::{Gang, Rank, Shape};
use super::gang_queue::GangQueue;
use crate::inventory::Inventory;

#[derive(Clone, Copy)]
pub(crate) enum GangOrder {
    OldestFirst,
    /// By time limit, and then by age.
    ShortestFirst,
}

/// Visits the first gang of each shape. If that cannot be served, neither can the others of its shape, so
/// the next of them is visited only on request.
pub(crate) struct GangWalk {
    priority: i32,
    order: GangOrder,
    heads: BinaryHeap<Reverse<(Duration, Rank)>>,
    /// The kinds of executor whose gangs have been taken in.
    included: FixedBitSet,
    last: Option<Rank>,
}

impl GangWalk {
    pub fn new(priority: i32, order: GangOrder) -> GangWalk {
        GangWalk { priority, order, heads: BinaryHeap::new(), included: FixedBitSet::new(), last: None }
    }

    /// Takes in the gangs that may use these kinds and need at most `vcores`. The walk never goes back, so
    /// those ahead of the gang that was visited last are left out.
    pub fn include(&mut self, kinds: &FixedBitSet, vcores: u64, gangs: &GangQueue, inventory: &Inventory) {
        if kinds.is_subset(&self.included) {
            return;
        }
        for (shape, members) in gangs.candidates(self.priority, vcores, inventory.executors().version()) {
            let may_use = |kinds| inventory.kinds().touches(&shape.slots, kinds);
            if may_use(kinds) && !may_use(&self.included) {
                self.push_next_of(shape, members);
            }
        }
        self.included.union_with(kinds);
    }

    pub fn next(&mut self, gangs: &GangQueue) -> Option<Gang> {
        self.last = self.heads.pop().map(|Reverse((_, rank))| rank);
        self.last.map(|rank| gangs[rank.work].clone())
    }

    /// Asks for the next gang of this shape to be visited too.
    pub fn continue_with(&mut self, shape: &Shape, gangs: &GangQueue) {
        if let Some(members) = gangs.members(shape) {
            self.push_next_of(shape, members);
        }
    }

    fn push_next_of(&mut self, shape: &Shape, members: &BTreeSet<Rank>) {
        let length = match self.order {
            GangOrder::OldestFirst => Duration::ZERO,
            GangOrder::ShortestFirst => shape.time_limit.unwrap_or(Duration::MAX),
        };
        if let Some(&rank) = members.range((self.last.map_or(Unbounded, Excluded), Unbounded)).next() {
            self.heads.push(Reverse((length, rank)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{gang, seconds, work};
    use crate::inventory::tests::executors;
    use crate::request::{GangRequest, RulesId};

    /// Jobs 0 and 1 have one shape, job 2 is shorter, and job 3 is too wide.
    fn visited(order: GangOrder, continues: bool) -> Vec<u64> {
        let (inventory, mut gangs) = (executors(&[4]), GangQueue::default());
        let short = GangRequest { time_limit: Some(seconds(1)), ..gang(2, 1) };
        for (job, request) in (0..).zip([gang(2, 1), gang(2, 1), short, gang(5, 1)]) {
            gangs.insert(work(job), request, false, None);
        }
        let (mut walk, mut jobs) = (GangWalk::new(0, order), Vec::new());
        walk.include(inventory.kinds().eligible(RulesId::default()), 4, &gangs, &inventory);
        while let Some(gang) = walk.next(&gangs) {
            jobs.push(gang.rank.work.job.0);
            if continues {
                walk.continue_with(&gang.shape, &gangs);
            }
        }
        jobs
    }

    #[test]
    fn the_second_gang_of_a_shape_is_visited_only_on_request() {
        assert_eq!(visited(GangOrder::OldestFirst, false), [0, 2]);
        assert_eq!(visited(GangOrder::OldestFirst, true), [0, 1, 2]);
        assert_eq!(visited(GangOrder::ShortestFirst, true), [2, 0, 1]);
    }
}
