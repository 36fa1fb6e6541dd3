//! All executors, indexed by their kinds and by what they have free.

use std::collections::BTreeSet;
use std::ops::Index;

use fixedbitset::FixedBitSet;
use gangway_common::ExecutorId;
use itertools::Either;
use rustc_hash::{FxHashMap, FxHashSet};

use super::executor::Executor;
use super::kinds::Kinds;
use super::total::Total;

const UNKNOWN: &str = "callers name only executors that they have added";

#[derive(Default)]
pub(crate) struct Executors {
    table: FxHashMap<ExecutorId, Executor>,
    /// By kind.
    members: Vec<FxHashSet<ExecutorId>>,
    sums: Sums,
    version: u64,
}

/// What the executors' tallies add up to.
#[derive(Debug, Default, PartialEq)]
struct Sums {
    total: Total,
    free: u64,
    free_by_kind: Vec<u64>,
    with_free: FixedBitSet,
    resumable: BTreeSet<ExecutorId>,
    yielding: BTreeSet<ExecutorId>,
}

/// What one executor adds to the sums.
#[derive(Clone, Copy, Default)]
struct Tally {
    is_usable: bool,
    free: u32,
    is_resumable: bool,
    is_yielding: bool,
}

impl Tally {
    fn of(executor: &Executor) -> Tally {
        Tally {
            is_usable: executor.is_usable(),
            free: executor.usable_vcores(),
            is_resumable: executor.has_paused() && executor.free_vcores() > 0,
            is_yielding: executor.is_usable() && executor.has_yielding_grants(),
        }
    }
}

impl Sums {
    fn grow(&mut self, kinds: usize) {
        self.free_by_kind.resize(kinds, 0);
        self.with_free.grow(kinds);
    }

    fn replace(&mut self, id: ExecutorId, executor: &Executor, before: Tally, after: Tally) {
        match (before.is_usable, after.is_usable) {
            (false, true) => self.total.add(executor.capacity()),
            (true, false) => self.total.subtract(executor.capacity()),
            _ => {}
        }
        let of_kind = &mut self.free_by_kind[executor.kind()];
        *of_kind = *of_kind + u64::from(after.free) - u64::from(before.free);
        self.with_free.set(executor.kind(), *of_kind > 0);
        self.free = self.free + u64::from(after.free) - u64::from(before.free);
        let update = |set: &mut BTreeSet<_>, was_member, is_member| match (was_member, is_member) {
            (false, true) => _ = set.insert(id),
            (true, false) => _ = set.remove(&id),
            _ => {}
        };
        update(&mut self.resumable, before.is_resumable, after.is_resumable);
        update(&mut self.yielding, before.is_yielding, after.is_yielding);
    }
}

impl Executors {
    pub fn get(&self, id: ExecutorId) -> Option<&Executor> {
        self.table.get(&id)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (ExecutorId, &Executor)> {
        self.table.iter().map(|(&id, executor)| (id, executor))
    }

    pub fn usable_in(&self, kinds: FixedBitSet) -> impl Iterator<Item = (ExecutorId, &Executor)> {
        let members = if kinds.count_ones(..) == self.members.len() {
            Either::Left(self.iter())
        } else {
            Either::Right(kinds.into_ones().flat_map(|kind| &self.members[kind]).map(|&id| (id, &self[id])))
        };
        members.filter(|(_, executor)| executor.is_usable())
    }

    /// How many there are of these kinds, usable or not.
    pub fn count_in(&self, kinds: &FixedBitSet) -> usize {
        kinds.ones().map(|kind| self.members[kind].len()).sum()
    }

    /// What the usable executors have together.
    pub fn total(&self) -> &Total {
        &self.sums.total
    }

    /// Of the usable executors.
    pub fn free_vcores(&self) -> u64 {
        self.sums.free
    }

    pub fn free_vcores_in(&self, kinds: &FixedBitSet) -> u64 {
        self.sums.with_free.intersection(kinds).map(|kind| self.sums.free_by_kind[kind]).sum()
    }

    /// The kinds in which some usable executor has a free vcore.
    pub fn kinds_with_free(&self) -> &FixedBitSet {
        &self.sums.with_free
    }

    /// Those that have both paused tasks and free vcores. One that takes no new work still finishes its own.
    pub fn resumable(&self) -> &BTreeSet<ExecutorId> {
        &self.sums.resumable
    }

    /// The usable ones with tasks that could make way for a gang.
    pub fn yielding(&self) -> &BTreeSet<ExecutorId> {
        &self.sums.yielding
    }

    /// Changes whenever the usable executors or their kinds do.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub(super) fn add(&mut self, id: ExecutorId, executor: Executor, kinds: &mut Kinds) {
        self.table.insert(id, executor);
        self.classify(id, kinds);
    }

    /// It must be idle, and not usable.
    pub(super) fn remove(&mut self, id: ExecutorId) {
        if let Some(executor) = self.table.remove(&id) {
            self.members[executor.kind()].remove(&id);
        }
    }

    /// Keeps the sums in step with an edit, which must leave the executor's kind as it is.
    pub(super) fn edit<T>(&mut self, id: ExecutorId, edit: impl FnOnce(&mut Executor) -> T) -> T {
        let executor = self.table.get_mut(&id).expect(UNKNOWN);
        let before = Tally::of(executor);
        let result = edit(executor);
        let after = Tally::of(executor);
        self.sums.replace(id, executor, before, after);
        self.version += u64::from(before.is_usable != after.is_usable);
        result
    }

    /// Moves an executor to the kind that it now belongs to.
    pub(super) fn reclassify(&mut self, id: ExecutorId, kinds: &mut Kinds) {
        let executor = self.table.get(&id).expect(UNKNOWN);
        self.sums.replace(id, executor, Tally::of(executor), Tally::default());
        self.members[executor.kind()].remove(&id);
        self.classify(id, kinds);
    }

    /// Sorts all of them into kinds again, for when other labels or named resources have come to matter.
    pub(super) fn regroup(&mut self, kinds: &mut Kinds) {
        kinds.start_afresh();
        self.members.clear();
        self.sums = Sums::default();
        for id in self.table.keys().copied().collect::<Vec<_>>() {
            self.classify(id, kinds);
        }
    }

    /// For an executor that is in no kind, and not in the sums.
    fn classify(&mut self, id: ExecutorId, kinds: &mut Kinds) {
        let executor = self.table.get_mut(&id).expect(UNKNOWN);
        executor.classify(id, kinds);
        self.members.resize_with(kinds.count(), FxHashSet::default);
        self.members[executor.kind()].insert(id);
        self.sums.grow(kinds.count());
        self.sums.replace(id, executor, Tally::default(), Tally::of(executor));
        self.version += u64::from(executor.is_usable());
    }

    pub(super) fn assert_invariants(&self) {
        let mut sums = Sums::default();
        sums.grow(self.members.len());
        for (id, executor) in self.iter() {
            assert!(self.members[executor.kind()].contains(&id), "{id} is not listed under its kind");
            sums.replace(id, executor, Tally::default(), Tally::of(executor));
        }
        assert_eq!(self.sums, sums);
    }
}

impl Index<ExecutorId> for Executors {
    type Output = Executor;

    fn index(&self, id: ExecutorId) -> &Executor {
        self.table.get(&id).expect(UNKNOWN)
    }
}
