//! The executors, indexed by what they have free.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use fixedbitset::FixedBitSet;
use gangway_common::placement::{Penalty, Traits};
use gangway_common::{Amounts, ExecutorId};
use itertools::Either;
use rustc_hash::FxHashMap;

use crate::gang_queue::Rank;
use crate::kinds::Kinds;
use crate::names::Names;
use crate::resources::Total;
use crate::{Admission, GrantId, Resources, RulesId, Slots, WorkId};

#[derive(Default)]
pub(crate) struct Executor {
    pub capacity: Resources,
    pub used: Resources,
    pub kind: usize,
    pub grants: Vec<GrantId>,
    /// How many of `grants` are not plain. While there is none, `used` tells all about them.
    pub special_grants: u32,
    /// How many are pausable or restartable.
    pub yielding_grants: u32,
    /// Longest paused first.
    pub paused: Vec<GrantId>,
    pub available: bool,
    pub avoided: bool,
    /// The gang whose reservation has a share here.
    pub holder: Option<Rank>,
    counted: Counted,
    described: Box<(Traits, Amounts)>,
}

/// What an executor now adds to the totals and indexes of [`Executors`].
#[derive(Clone, Copy, Default)]
struct Counted {
    usable: bool,
    free: u32,
    open: u32,
}

impl Executor {
    pub fn is_usable(&self) -> bool {
        self.available && !self.avoided
    }

    /// Whether no older gang has reserved here.
    pub fn is_left_for(&self, gang: Rank) -> bool {
        self.holder.is_none_or(|holder| holder >= gang)
    }

    pub fn free(&self) -> Resources {
        self.capacity - self.used
    }
}

#[derive(Default)]
pub(crate) struct Executors {
    table: FxHashMap<ExecutorId, Executor>,
    pub kinds: Kinds,
    pub names: Names,
    /// Executors that have both paused tasks and free vcores. One that takes no new work still finishes its own.
    pub resumable: BTreeSet<ExecutorId>,
    /// Usable executors with tasks that could make way for a gang.
    pub yielding: BTreeSet<ExecutorId>,
    /// Totals over usable executors.
    pub total: Total,
    pub free: u64,
    /// Changes whenever the usable executors do.
    pub version: u64,
}

impl Executors {
    pub fn add(&mut self, id: ExecutorId, capacity: Amounts, traits: Traits) {
        self.table.insert(id, Executor { described: Box::new((traits, capacity)), ..Executor::default() });
        self.classify(id);
    }

    /// It must not be usable.
    pub fn remove(&mut self, id: ExecutorId) {
        self.table.remove(&id).map(|executor| self.kinds.all[executor.kind].members.remove(&id));
        // Kinds outlive their members, and where each host is its own they would pile up.
        if self.kinds.all.len() > 2 * self.table.len() + 64 {
            self.regroup();
        }
    }

    pub fn set_traits(&mut self, id: ExecutorId, traits: Traits) {
        self[id].described.0 = traits;
        self.reclassify(id);
    }

    /// Moves an executor to the kind that it now belongs to.
    pub fn reclassify(&mut self, id: ExecutorId) {
        let (kind, counted) = (self[id].kind, self[id].counted);
        self.count(id, Counted::default());
        self.kinds.all[kind].members.remove(&id);
        self.classify(id);
        self.count(id, counted);
    }

    fn classify(&mut self, id: ExecutorId) {
        let (traits, capacity) = &*self.table[&id].described;
        let (kind, capacity) = (self.kinds.kind_of(id, traits, capacity), self.names.resources(capacity));
        self.kinds.all[kind].members.insert(id);
        (self[id].kind, self[id].capacity) = (kind, capacity);
    }

    /// For when other labels or named resources have come to matter.
    pub fn regroup(&mut self) {
        self.kinds.start_afresh();
        (self.total, self.free) = Default::default();
        for id in self.table.keys().copied().collect::<Vec<_>>() {
            let counted = std::mem::take(&mut self[id].counted);
            self.classify(id);
            self.count(id, counted);
        }
        self.kinds.reopen_all();
    }

    pub fn get(&self, id: ExecutorId) -> Option<&Executor> {
        self.table.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ExecutorId, &Executor)> {
        self.table.iter().map(|(&id, executor)| (id, executor))
    }

    /// Those that may take any of the slots.
    pub fn usable_for(&self, slots: &[Slots]) -> impl Iterator<Item = (ExecutorId, &Executor)> {
        self.usable_in(self.kinds.eligible_for(slots))
    }

    pub fn usable_in(&self, kinds: FixedBitSet) -> impl Iterator<Item = (ExecutorId, &Executor)> {
        let eligible = if kinds.count_ones(..) == self.kinds.all.len() {
            Either::Left(self.iter())
        } else {
            let members = kinds.into_ones().flat_map(|kind| &self.kinds.all[kind].members);
            Either::Right(members.map(|&id| (id, &self[id])))
        };
        eligible.filter(|(_, executor)| executor.is_usable())
    }

    /// `None` if the rules exclude it.
    pub fn penalty(&self, id: ExecutorId, rules: RulesId) -> Option<Penalty> {
        self.kinds.verdicts(rules).penalty(self[id].kind)
    }

    /// The free and the open vcores of these kinds.
    pub fn room_in(&self, kinds: &FixedBitSet) -> (u64, u64) {
        let kinds = self.kinds.with_free.intersection(kinds).map(|kind| &self.kinds.all[kind]);
        kinds.fold((0, 0), |(free, open), kind| (free + kind.free, open + kind.open))
    }

    /// Brings the totals and indexes up to date with an executor, of which at most `unreserved` vcores
    /// are open.
    pub fn reindex(&mut self, id: ExecutorId, unreserved: u32) {
        let executor = &self[id];
        let usable = executor.is_usable();
        let unused = executor.capacity.vcores.saturating_sub(executor.used.vcores);
        let free = if usable { unused } else { 0 };
        let is_member = [unused > 0 && !executor.paused.is_empty(), usable && executor.yielding_grants > 0];
        for (set, is_member) in [&mut self.resumable, &mut self.yielding].into_iter().zip(is_member) {
            if is_member {
                set.insert(id);
            } else {
                set.remove(&id);
            }
        }
        self.count(id, Counted { usable, free, open: free.min(unreserved) });
    }

    fn count(&mut self, id: ExecutorId, now: Counted) {
        let Some(executor) = self.table.get_mut(&id) else { return };
        let (was, kind) = (std::mem::replace(&mut executor.counted, now), &mut self.kinds.all[executor.kind]);
        if now.usable != was.usable {
            self.total.add(executor.capacity, if now.usable { 1 } else { -1 });
            self.version += 1;
        }
        self.free = self.free + u64::from(now.free) - u64::from(was.free);
        kind.free = kind.free + u64::from(now.free) - u64::from(was.free);
        kind.open = kind.open + u64::from(now.open) - u64::from(was.open);
        if now.open != was.open {
            kind.by_open.remove(&(was.open, id));
            kind.by_open.extend((now.open > 0).then_some((now.open, id)));
        }
        self.kinds.with_free.set(executor.kind, kind.free > 0);
        self.kinds.note_change(executor.kind);
    }
}

impl Index<ExecutorId> for Executors {
    type Output = Executor;

    fn index(&self, id: ExecutorId) -> &Executor {
        &self.table[&id]
    }
}

impl IndexMut<ExecutorId> for Executors {
    fn index_mut(&mut self, id: ExecutorId) -> &mut Executor {
        self.table.get_mut(&id).expect("callers name only executors that they have added")
    }
}

/// What an executor is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub used: Amounts,
    pub paused_tasks: u32,
    /// The gang that has reserved here, and how many vcores.
    pub reserved: Option<(WorkId, u32)>,
    pub avoided: bool,
}

impl Admission {
    pub fn usage(&self, id: ExecutorId) -> Usage {
        let executor = &self.executors[id];
        Usage {
            used: self.executors.names.amounts(executor.used),
            paused_tasks: executor.paused.len() as u32,
            reserved: executor
                .holder
                .map(|holder| (holder.work, self.reservations[&holder].demand_on(id).vcores)),
            avoided: executor.avoided,
        }
    }
}
