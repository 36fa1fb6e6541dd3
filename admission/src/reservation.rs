//! A starved gang's claim on particular executors.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gangway_common::{ExecutorId, Time};

use crate::Resources;
use crate::fit::{Placement, demand};
use crate::gang_queue::{Rank, Shape};
use crate::outlook::{Distance, Outlook, Viewpoint};

pub(crate) struct Reservation {
    pub rank: Rank,
    pub shape: Arc<Shape>,
    pub view: Viewpoint,
    pub shares: BTreeMap<ExecutorId, ReservedShare>,
    /// The shares that are not covered yet. The last is the furthest from it.
    pub short: BTreeSet<(Distance, ExecutorId)>,
    /// The executors of `shares` that have free vcores.
    pub idle: BTreeSet<ExecutorId>,
    pub missing: u32,
    /// Whether it is covered, and waits only for evicted tasks to go.
    pub clearing: bool,
    /// Since when it has held vcores idle that others want, and what it was missing then.
    pub wasting: Option<(Time, u32)>,
}

#[derive(Default)]
pub(crate) struct ReservedShare {
    pub counts: Vec<u32>,
    pub demand: Resources,
    pub outlook: Outlook,
    pub distance: Distance,
}

impl Reservation {
    pub fn new(rank: Rank, shape: Arc<Shape>, view: Viewpoint, placement: Placement) -> Self {
        let share = |(executor, counts)| (executor, ReservedShare { counts, ..ReservedShare::default() });
        Reservation {
            rank,
            shape,
            view,
            shares: placement.into_iter().map(share).collect(),
            short: BTreeSet::new(),
            idle: BTreeSet::new(),
            missing: 0,
            clearing: false,
            wasting: None,
        }
    }

    pub fn demand_on(&self, executor: ExecutorId) -> Resources {
        self.shares.get(&executor).map_or(Resources::NONE, |share| share.demand)
    }

    /// The gang cannot be sure to start before this, so work that ends by then cannot delay it.
    pub fn not_before(&self) -> Time {
        self.short.last().map_or(Time::ZERO, |(distance, _)| distance.not_before)
    }

    /// Whether any vcore that comes free where it may run is of use to it, which leaves none for younger gangs.
    pub fn wants_every_vcore(&self) -> bool {
        self.shape.slots.iter().all(|slots| slots.each == Resources::vcores(1) && !slots.apart)
    }

    /// Takes note of a change in an executor or in the share on it. Returns whether there still is a share.
    pub fn update(&mut self, executor: ExecutorId, outlook: Outlook) -> bool {
        let Some(share) = self.shares.get_mut(&executor) else { return false };
        let (demand, is_idle) = (demand(&self.shape.slots, &share.counts), outlook.free.vcores > 0);
        let before = std::mem::replace(&mut share.distance, outlook.distance(demand));
        (share.demand, share.outlook) = (demand, outlook);
        self.missing = self.missing + share.distance.missing - before.missing;
        self.short.remove(&(before, executor));
        if share.distance.missing > 0 {
            self.short.insert((share.distance, executor));
            self.clearing = false;
        }
        if demand.is_none() {
            self.shares.remove(&executor);
        }
        if is_idle && !demand.is_none() {
            self.idle.insert(executor);
        } else {
            self.idle.remove(&executor);
        }
        !demand.is_none()
    }

    /// Both executors must be updated afterwards.
    pub fn move_slot(&mut self, group: usize, from: ExecutorId, to: ExecutorId) {
        self.shares.entry(from).and_modify(|share| share.counts[group] -= 1);
        let counts = &mut self.shares.entry(to).or_default().counts;
        counts.resize(self.shape.slots.len(), 0);
        counts[group] += 1;
    }

    pub fn placement(&self) -> Placement {
        self.shares.iter().map(|(&executor, share)| (executor, share.counts.clone())).collect()
    }
}
