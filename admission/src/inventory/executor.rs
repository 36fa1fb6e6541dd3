//! One executor: what it has, and what is in use.

use gangway_common::placement::Traits;
use gangway_common::{Amounts, ExecutorId, Time};

use super::grant::{Grant, State};
use super::kinds::Kinds;
use crate::request::GrantId;
use crate::resources::Resources;

#[derive(Default)]
pub(crate) struct Executor {
    capacity: Resources,
    used: Resources,
    kind: usize,
    grants: Vec<GrantId>,
    /// How many of `grants` are not plain.
    special_grants: u32,
    /// How many are pausable or restartable.
    yielding_grants: u32,
    /// Each with the time of its pause, longest paused first.
    paused: Vec<(Time, GrantId)>,
    available: bool,
    avoided: bool,
    /// What the caller said of it, from which `kind` and `capacity` are worked out.
    described: Box<(Traits, Amounts)>,
}

impl Executor {
    pub(super) fn new(capacity: Amounts, traits: Traits) -> Executor {
        Executor { described: Box::new((traits, capacity)), ..Executor::default() }
    }

    pub fn capacity(&self) -> Resources {
        self.capacity
    }

    pub fn used(&self) -> Resources {
        self.used
    }

    pub fn free(&self) -> Resources {
        self.capacity - self.used
    }

    pub fn free_vcores(&self) -> u32 {
        self.capacity.vcores.saturating_sub(self.used.vcores)
    }

    /// The free vcores that new work could have, were nothing reserved.
    pub fn usable_vcores(&self) -> u32 {
        if self.is_usable() { self.free_vcores() } else { 0 }
    }

    pub fn kind(&self) -> usize {
        self.kind
    }

    pub fn grants(&self) -> &[GrantId] {
        &self.grants
    }

    /// Longest paused first.
    pub fn paused(&self) -> impl ExactSizeIterator<Item = GrantId> {
        self.paused.iter().map(|&(_, grant)| grant)
    }

    pub fn has_paused(&self) -> bool {
        !self.paused.is_empty()
    }

    /// If so, `used` tells all that is known of its grants.
    pub fn has_only_plain_grants(&self) -> bool {
        self.special_grants == 0
    }

    pub(super) fn has_yielding_grants(&self) -> bool {
        self.yielding_grants > 0
    }

    pub fn is_avoided(&self) -> bool {
        self.avoided
    }

    /// Whether it may be given new work.
    pub fn is_usable(&self) -> bool {
        self.available && !self.avoided
    }

    pub(super) fn set_available(&mut self, available: bool) {
        self.available = available;
    }

    pub(super) fn set_avoided(&mut self, avoided: bool) {
        self.avoided = avoided;
    }

    /// It must be classified afterwards.
    pub(super) fn set_traits(&mut self, traits: Traits) {
        self.described.0 = traits;
    }

    pub(super) fn classify(&mut self, id: ExecutorId, kinds: &mut Kinds) {
        let (traits, capacity) = &*self.described;
        self.kind = kinds.kind_of(id, traits, capacity);
        self.capacity = kinds.resources(capacity);
    }

    /// Returns the grant's position in the list.
    pub(super) fn add(&mut self, id: GrantId, grant: &Grant) -> usize {
        self.count(id, grant);
        self.grants.push(id);
        self.grants.len() - 1
    }

    /// Returns the grant that has taken its position, if any has.
    pub(super) fn remove(&mut self, position: usize, grant: &Grant) -> Option<GrantId> {
        let id = self.grants.swap_remove(position);
        self.uncount(id, grant);
        self.grants.get(position).copied()
    }

    pub(super) fn count(&mut self, id: GrantId, grant: &Grant) {
        self.used += grant.holds();
        self.special_grants += u32::from(!grant.is_plain());
        self.yielding_grants += u32::from(grant.request().can_make_way());
        if let State::Paused { since, .. } = grant.state() {
            let position = self.paused.partition_point(|&(other, _)| other <= since);
            self.paused.insert(position, (since, id));
        }
    }

    pub(super) fn uncount(&mut self, id: GrantId, grant: &Grant) {
        self.used -= grant.holds();
        self.special_grants -= u32::from(!grant.is_plain());
        self.yielding_grants -= u32::from(grant.request().can_make_way());
        if grant.is_paused() {
            self.paused.retain(|&(_, paused)| paused != id);
        }
    }
}
