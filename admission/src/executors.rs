//! The executors, indexed by what they have free.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use gangway_common::{ExecutorId, Resources};
use rustc_hash::FxHashMap;

use crate::{Admission, GrantId, WorkId};

#[derive(Default)]
pub(crate) struct Executor {
    pub capacity: Resources,
    pub used: Resources,
    pub grants: Vec<GrantId>,
    /// How many of `grants` are not plain. While there is none, `used` tells all about them.
    pub special_grants: u32,
    /// Longest paused first.
    pub paused: Vec<GrantId>,
    pub available: bool,
    pub avoided: bool,
    /// The index of the reservation that has a share here.
    pub holder: Option<usize>,
    counted: Counted,
}

/// What an executor now adds to the totals and indexes of [`Executors`].
#[derive(Default)]
struct Counted {
    usable: bool,
    free: u32,
    open: u32,
}

impl Executor {
    pub fn is_usable(&self) -> bool {
        self.available && !self.avoided
    }

    pub fn free(&self) -> Resources {
        self.capacity - self.used
    }
}

#[derive(Default)]
pub(crate) struct Executors {
    table: FxHashMap<ExecutorId, Executor>,
    /// Usable executors by their open vcores, which are those that are free and not reserved.
    pub by_open: BTreeSet<(u32, ExecutorId)>,
    /// Usable executors that have both paused tasks and free vcores.
    pub resumable: BTreeSet<ExecutorId>,
    /// Totals over usable executors.
    pub vcores: u64,
    pub free: u64,
    pub open: u64,
    /// Changes whenever the set of usable executors does.
    pub version: u64,
}

impl Executors {
    pub fn add(&mut self, id: ExecutorId, capacity: Resources) {
        self.table.insert(id, Executor { capacity, ..Executor::default() });
    }

    pub fn remove(&mut self, id: ExecutorId) {
        self.table.remove(&id);
    }

    pub fn get(&self, id: ExecutorId) -> Option<&Executor> {
        self.table.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ExecutorId, &Executor)> {
        self.table.iter().map(|(&id, executor)| (id, executor))
    }

    pub fn usable(&self) -> impl Iterator<Item = (ExecutorId, &Executor)> {
        self.iter().filter(|(_, executor)| executor.is_usable())
    }

    /// Notes that the executor may have become usable or unusable.
    pub fn recount(&mut self, id: ExecutorId) {
        let executor = &mut self[id];
        let (usable, vcores) = (executor.is_usable(), u64::from(executor.capacity.vcores));
        if std::mem::replace(&mut executor.counted.usable, usable) != usable {
            self.vcores = if usable { self.vcores + vcores } else { self.vcores - vcores };
            self.version += 1;
        }
    }

    /// Brings the indexes up to date with an executor, of which at most `unreserved` vcores are open.
    pub fn reindex(&mut self, id: ExecutorId, unreserved: u32) {
        let executor = &mut self[id];
        let free = if executor.is_usable() { executor.free().vcores } else { 0 };
        let open = free.min(unreserved);
        let resumable = free > 0 && !executor.paused.is_empty();
        let was_free = std::mem::replace(&mut executor.counted.free, free);
        let was_open = std::mem::replace(&mut executor.counted.open, open);
        self.free = self.free + u64::from(free) - u64::from(was_free);
        self.open = self.open + u64::from(open) - u64::from(was_open);
        if open != was_open {
            self.by_open.remove(&(was_open, id));
            if open > 0 {
                self.by_open.insert((open, id));
            }
        }
        if resumable {
            self.resumable.insert(id);
        } else {
            self.resumable.remove(&id);
        }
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub used: Resources,
    pub paused_tasks: u32,
    /// The gang that has reserved here, and how much.
    pub reserved: Option<(WorkId, Resources)>,
    pub avoided: bool,
}

impl Admission {
    pub fn usage(&self, id: ExecutorId) -> Usage {
        let executor = &self.executors[id];
        let reservation = executor.holder.map(|holder| &self.reservations[holder]);
        Usage {
            used: executor.used,
            paused_tasks: executor.paused.len() as u32,
            reserved: reservation.map(|reservation| (reservation.rank.work, reservation.demand_on(id))),
            avoided: executor.avoided,
        }
    }
}
