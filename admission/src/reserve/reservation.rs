//! A starved gang's claim on particular executors.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gangway_common::{ExecutorId, Time};

use super::outlook::{Distance, Outlook};
use super::viewpoint::Viewpoint;
use crate::fit::{Placement, demand};
use crate::inventory::Inventory;
use crate::order::{Gang, Rank, Shape};
use crate::request::Slots;
use crate::resources::Resources;

pub(crate) struct Reservation {
    rank: Rank,
    shape: Arc<Shape>,
    view: Viewpoint,
    shares: BTreeMap<ExecutorId, ReservedShare>,
    /// The shares that are not covered yet. The last is the furthest from it.
    short: BTreeSet<(Distance, ExecutorId)>,
    /// The executors of `shares` that have free vcores.
    idle: BTreeSet<ExecutorId>,
    missing: u32,
    is_clearing: bool,
    waste: Option<Waste>,
}

#[derive(Default)]
struct ReservedShare {
    counts: Vec<u32>,
    demand: Resources,
    outlook: Outlook,
    distance: Distance,
}

/// A stretch of time in which a reservation holds vcores idle that others want, and gets no closer.
#[derive(Clone, Copy)]
struct Waste {
    since: Time,
    /// What it was missing when last watched.
    missing: u32,
}

impl Reservation {
    /// Each of its executors must be updated afterwards.
    pub(super) fn new(gang: &Gang, view: Viewpoint, placement: Placement) -> Self {
        let share = |(executor, counts)| (executor, ReservedShare { counts, ..ReservedShare::default() });
        Reservation {
            rank: gang.rank,
            shape: gang.shape.clone(),
            view,
            shares: placement.into_iter().map(share).collect(),
            short: BTreeSet::new(),
            idle: BTreeSet::new(),
            missing: 0,
            is_clearing: false,
            waste: None,
        }
    }

    pub fn rank(&self) -> Rank {
        self.rank
    }

    pub fn shape(&self) -> &Arc<Shape> {
        &self.shape
    }

    pub fn slots(&self) -> &[Slots] {
        &self.shape.slots
    }

    pub fn view(&self) -> Viewpoint {
        self.view
    }

    /// Each of its executors, with what the gang needs there.
    pub fn demands(&self) -> impl Iterator<Item = (ExecutorId, Resources)> {
        self.shares.iter().map(|(&executor, share)| (executor, share.demand))
    }

    pub fn demand_on(&self, executor: ExecutorId) -> Resources {
        self.shares.get(&executor).map_or(Resources::NONE, |share| share.demand)
    }

    /// What the gang needs on one of its executors, and what it can expect there.
    pub fn share_on(&self, executor: ExecutorId) -> (Resources, &Outlook) {
        let share = &self.shares[&executor];
        (share.demand, &share.outlook)
    }

    pub fn placement(&self) -> Placement {
        self.shares.iter().map(|(&executor, share)| (executor, share.counts.clone())).collect()
    }

    /// Its executors that have free vcores.
    pub fn idle(&self) -> &BTreeSet<ExecutorId> {
        &self.idle
    }

    /// The vcores and devices that must still come free.
    pub fn missing(&self) -> u32 {
        self.missing
    }

    /// Whether all that it needs is free, or held by tasks that would make way.
    pub fn is_covered(&self) -> bool {
        self.missing == 0
    }

    /// Whether it is covered, and waits only for evicted tasks to go.
    pub fn is_clearing(&self) -> bool {
        self.is_clearing
    }

    /// The gang cannot be sure to start before this, so work that ends by then cannot delay it.
    pub fn not_before(&self) -> Time {
        self.short.last().map_or(Time::ZERO, |(distance, _)| distance.not_before)
    }

    /// Whether any vcore that comes free where it may run is of use to it, which leaves none for younger gangs.
    pub(super) fn wants_every_vcore(&self) -> bool {
        self.slots().iter().all(|slots| slots.each == Resources::vcores(1) && !slots.apart)
    }

    pub(super) fn set_clearing(&mut self, is_clearing: bool) {
        self.is_clearing = is_clearing;
    }

    /// Takes note of a change in an executor or in the share on it. Returns how many vcores the gang has no
    /// need of there, or `None` if there is no share any more.
    pub(super) fn update(&mut self, executor: ExecutorId, outlook: Outlook) -> Option<u32> {
        let share = self.shares.get_mut(&executor)?;
        let demand = demand(&self.shape.slots, &share.counts);
        let (spare, is_idle) =
            (outlook.room().vcores.saturating_sub(demand.vcores), outlook.has_free_vcores());
        let before = std::mem::replace(&mut share.distance, outlook.distance(demand));
        share.demand = demand;
        share.outlook = outlook;
        self.missing = self.missing + share.distance.missing - before.missing;
        self.short.remove(&(before, executor));
        if share.distance.missing > 0 {
            self.short.insert((share.distance, executor));
            self.is_clearing = false;
        }
        if demand.is_none() {
            self.shares.remove(&executor);
            self.idle.remove(&executor);
            return None;
        }
        if is_idle {
            self.idle.insert(executor);
        } else {
            self.idle.remove(&executor);
        }
        Some(spare)
    }

    /// The group of a slot that would be better off on `to`, and the executor that it would come from.
    /// Every move lowers what is missing, so a reservation cannot wander for ever.
    pub(super) fn slot_worth_moving(
        &self,
        to: ExecutorId,
        outlook: &Outlook,
        inventory: &Inventory,
    ) -> Option<(usize, ExecutorId)> {
        let &(worst, from) = self.short.iter().rev().find(|&&(_, from)| from != to)?;
        let (demand, eventually) = (self.demand_on(to), outlook.eventually());
        let before = outlook.distance(demand);
        let there = &self.shares[&from];
        let count_here = |group: usize| self.shares.get(&to).map_or(0, |share| share.counts[group]);
        let group = self.slots().iter().enumerate().position(|(group, slots)| {
            let after = outlook.distance(demand + slots.each);
            let relief = worst.missing - there.outlook.distance(there.demand - slots.each).missing;
            there.counts[group] > 0
                && after.missing - before.missing < relief
                && after.not_before <= worst.not_before
                && count_here(group) < slots.most_on_one_executor()
                && inventory.is_eligible(to, slots.rules)
                && eventually.covers(demand + slots.each)
        })?;
        Some((group, from))
    }

    /// Both executors must be updated afterwards.
    pub(super) fn move_slot(&mut self, group: usize, from: ExecutorId, to: ExecutorId) {
        self.shares.entry(from).and_modify(|share| share.counts[group] -= 1);
        let counts = &mut self.shares.entry(to).or_default().counts;
        counts.resize(self.shape.slots.len(), 0);
        counts[group] += 1;
    }

    /// Since when it has held vcores idle that others want, without getting closer.
    pub(super) fn wasting_since(&self) -> Option<Time> {
        self.waste.map(|waste| waste.since)
    }

    /// Starts, restarts or stops the clock of its waste.
    pub(super) fn watch_waste(&mut self, others_wait: bool, now: Time) {
        let is_wasting = others_wait && !self.idle.is_empty() && !self.is_covered();
        let without_progress = self.waste.filter(|waste| waste.missing <= self.missing);
        let since = without_progress.map_or(now, |waste| waste.since);
        self.waste = is_wasting.then_some(Waste { since, missing: self.missing });
    }

    /// Stops the clock, and says when it had started.
    pub(super) fn end_waste(&mut self) -> Option<Time> {
        self.waste.take().map(|waste| waste.since)
    }

    pub(super) fn assert_invariants(&self, inventory: &Inventory) {
        for (group, slots) in self.slots().iter().enumerate() {
            let reserved: u32 = self.shares.values().map(|share| share.counts[group]).sum();
            assert_eq!(reserved, slots.count, "a reservation is for part of a gang");
        }
        for (&id, share) in &self.shares {
            let executor = &inventory[id];
            assert!(executor.is_usable());
            for (slots, &count) in self.slots().iter().zip(&share.counts).filter(|&(_, &count)| count > 0) {
                assert!(inventory.is_eligible(id, slots.rules) && count <= slots.most_on_one_executor());
            }
            assert!(executor.capacity().covers(share.demand), "a reservation cannot fit on {id}");
            assert_eq!(share.outlook, Outlook::new(executor, self.view, inventory));
            assert_eq!(share.distance, share.outlook.distance(share.demand));
        }
    }
}
