//! All grants by their ids, and what they add up to.

use std::ops::Index;

use slab::Slab;

use super::grant::{Edit, Grant};
use super::total::Total;
use crate::request::GrantId;

struct Entry {
    grant: Grant,
    /// What it counts for in shares, in vcores. It is kept, since the cluster that it is a part of changes.
    weight: u32,
    /// Its index in its executor's list of grants.
    position: usize,
}

#[derive(Default)]
pub(crate) struct Grants {
    entries: Slab<Entry>,
    gang_weight: u64,
    task_weight: u64,
    stuck: usize,
    paused: usize,
}

impl Grants {
    pub fn iter(&self) -> impl Iterator<Item = (GrantId, &Grant)> {
        self.entries.iter().map(|(key, entry)| (GrantId(key), &entry.grant))
    }

    /// What a grant counts for in shares: its vcores, or their worth in the other resources that it holds.
    pub fn weight(&self, id: GrantId) -> u32 {
        self.entries[id.0].weight
    }

    pub fn weight_of_gangs(&self) -> u64 {
        self.gang_weight
    }

    pub fn weight_of_tasks(&self) -> u64 {
        self.task_weight
    }

    pub fn any_stuck(&self) -> bool {
        self.stuck > 0
    }

    pub fn any_paused(&self) -> bool {
        self.paused > 0
    }

    pub(super) fn position(&self, id: GrantId) -> usize {
        self.entries[id.0].position
    }

    pub(super) fn set_position(&mut self, id: GrantId, position: usize) {
        self.entries[id.0].position = position;
    }

    pub(super) fn insert(&mut self, grant: Grant, cluster: &Total) -> GrantId {
        let id = GrantId(self.entries.insert(Entry { grant, weight: 0, position: 0 }));
        self.count(id, cluster);
        id
    }

    pub(super) fn edit(&mut self, id: GrantId, edit: Edit, cluster: &Total) {
        self.uncount(id);
        self.entries[id.0].grant.apply(edit);
        self.count(id, cluster);
    }

    pub(super) fn remove(&mut self, id: GrantId) {
        self.uncount(id);
        self.entries.remove(id.0);
    }

    fn count(&mut self, id: GrantId, cluster: &Total) {
        let Entry { grant, weight, .. } = &mut self.entries[id.0];
        *weight = cluster.weigh(grant.given());
        let sum = if grant.is_gang() { &mut self.gang_weight } else { &mut self.task_weight };
        *sum += u64::from(*weight);
        self.stuck += usize::from(grant.stuck_at().is_some());
        self.paused += usize::from(grant.is_paused());
    }

    fn uncount(&mut self, id: GrantId) {
        let Entry { grant, weight, .. } = &self.entries[id.0];
        let sum = if grant.is_gang() { &mut self.gang_weight } else { &mut self.task_weight };
        *sum -= u64::from(*weight);
        self.stuck -= usize::from(grant.stuck_at().is_some());
        self.paused -= usize::from(grant.is_paused());
    }
}

impl Index<GrantId> for Grants {
    type Output = Grant;

    fn index(&self, id: GrantId) -> &Grant {
        &self.entries[id.0].grant
    }
}
