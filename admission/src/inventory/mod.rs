//! What there is: the executors, their kinds, and the grants that hold their resources.
//!
//! It knows nothing of what waits or what is reserved. Every edit leaves a [`Change`] for those who do.

mod executor;
mod executors;
mod grant;
mod grants;
mod kinds;
mod names;
mod total;
mod verdicts;

use std::collections::{BTreeSet, VecDeque};
use std::ops::Index;

use gangway_common::placement::{Penalty, Rules, Traits};
use gangway_common::{Amounts, ExecutorId, Time};

pub(crate) use self::executor::Executor;
use self::executors::Executors;
pub(crate) use self::grant::{Edit, Grant, State};
use self::grants::Grants;
pub(crate) use self::kinds::Kinds;
pub use self::kinds::TooManyNames;
use self::verdicts::Wishes;
use crate::fit::{Placement, fit};
use crate::request::{GrantId, RulesId, Slots, WorkId};
use crate::resources::Resources;

/// Kinds outlive their members, and where each host is its own they would pile up. This many may be spare.
const SPARE_KINDS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Change {
    /// A grant on this executor began, changed or ended.
    Used {
        executor: ExecutorId,
        kind: usize,
        may_have_more_room: bool,
    },
    /// Which work this executor may be given has changed.
    Usability(ExecutorId),
    Avoided {
        executor: ExecutorId,
        until: Time,
    },
    Removed(ExecutorId),
    Reclassified {
        executor: ExecutorId,
        from_kind: usize,
    },
    /// All kinds are new, so nothing that was known by kind still holds.
    Regrouped,
    /// This and the next two are about blocking tasks only, not gangs' shares.
    TaskStarted(GrantId),
    TaskReweighed {
        work: WorkId,
        from: u32,
        to: u32,
    },
    TaskEnded {
        work: WorkId,
        weight: u32,
    },
    Paused {
        grant: GrantId,
        review_at: Time,
    },
    NoLongerPaused(GrantId),
    StuckGrantEnded {
        stuck_at: Time,
    },
}

#[derive(Default)]
pub(crate) struct Inventory {
    executors: Executors,
    kinds: Kinds,
    grants: Grants,
    changes: VecDeque<Change>,
}

impl Inventory {
    pub fn executors(&self) -> &Executors {
        &self.executors
    }

    pub fn kinds(&self) -> &Kinds {
        &self.kinds
    }

    pub fn grants(&self) -> &Grants {
        &self.grants
    }

    pub fn grants_on<'a>(&'a self, executor: &'a Executor) -> impl Iterator<Item = (GrantId, &'a Grant)> {
        executor.grants().iter().map(|&id| (id, &self.grants[id]))
    }

    /// The grants on executors that may take any of the slots.
    pub fn grants_near(&self, slots: &[Slots]) -> impl Iterator<Item = &Grant> {
        let grants = self.grants.iter().map(|(_, grant)| grant);
        grants.filter(|grant| self.kinds.admits(slots, self.executors[grant.executor()].kind()))
    }

    /// The usable executors that may take any of the slots.
    pub fn usable_for(&self, slots: &[Slots]) -> impl Iterator<Item = (ExecutorId, &Executor)> {
        self.executors.usable_in(self.kinds.eligible_for(slots))
    }

    /// `None` if the rules exclude the executor.
    pub fn penalty(&self, id: ExecutorId, rules: RulesId) -> Option<Penalty> {
        self.kinds.verdicts(rules).penalty(self.executors[id].kind())
    }

    pub fn is_eligible(&self, id: ExecutorId, rules: RulesId) -> bool {
        self.penalty(id, rules).is_some()
    }

    /// Places the slots in these spaces, as their rules allow.
    pub fn fit(
        &self,
        slots: &[Slots],
        spaces: impl Iterator<Item = (ExecutorId, Resources)>,
    ) -> Option<Placement> {
        fit(slots, spaces, |executor, rules| self.penalty(executor, rules))
    }

    /// Whether the slots would fit if the usable executors had nothing else to do.
    pub fn could_fit(&self, slots: &[Slots]) -> bool {
        let capacities = self.usable_for(slots).map(|(id, executor)| (id, executor.capacity()));
        u64::from(Slots::total(slots).vcores) <= self.executors.total().vcores()
            && self.fit(slots, capacities).is_some()
    }

    pub fn could_fit_on(&self, slots: &[Slots], counts: impl Fn(ExecutorId) -> bool) -> bool {
        let counted = self.executors.iter().filter(|&(id, _)| counts(id));
        let eligible = counted.filter(|(_, executor)| self.kinds.admits(slots, executor.kind()));
        self.fit(slots, eligible.map(|(id, executor)| (id, executor.capacity()))).is_some()
    }

    /// Takes the oldest change that has not been taken yet.
    pub fn next_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    pub fn add_executor(&mut self, id: ExecutorId, capacity: Amounts, traits: Traits) {
        self.executors.add(id, Executor::new(capacity, traits), &mut self.kinds);
        self.set_available(id, true);
    }

    /// It must have no grants, and not be available.
    pub fn remove_executor(&mut self, id: ExecutorId) {
        self.executors.remove(id);
        self.changes.push_back(Change::Removed(id));
        if self.kinds.count() > 2 * self.executors.iter().len() + SPARE_KINDS {
            self.regroup();
        }
    }

    pub fn set_available(&mut self, id: ExecutorId, available: bool) {
        self.executors.edit(id, |executor| executor.set_available(available));
        self.changes.push_back(Change::Usability(id));
    }

    pub fn avoid(&mut self, id: ExecutorId, until: Time) {
        self.executors.edit(id, |executor| executor.set_avoided(true));
        self.changes.extend([Change::Usability(id), Change::Avoided { executor: id, until }]);
    }

    pub fn stop_avoiding(&mut self, id: ExecutorId) {
        self.executors.edit(id, |executor| executor.set_avoided(false));
        self.changes.push_back(Change::Usability(id));
    }

    pub fn set_traits(&mut self, id: ExecutorId, traits: Traits) {
        self.executors.edit(id, |executor| executor.set_traits(traits));
        self.reclassify(id);
        self.changes.push_back(Change::Usability(id));
    }

    fn reclassify(&mut self, id: ExecutorId) {
        self.changes.push_back(Change::Reclassified { executor: id, from_kind: self.executors[id].kind() });
        self.executors.reclassify(id, &mut self.kinds);
    }

    fn regroup(&mut self) {
        self.executors.regroup(&mut self.kinds);
        self.changes.push_back(Change::Regrouped);
    }

    /// Holds all of these or none.
    pub fn hold_rules<'a>(
        &mut self,
        all: impl IntoIterator<Item = (&'a Rules, &'a Amounts)>,
    ) -> Result<Vec<RulesId>, TooManyNames> {
        let (mut held, mut must_regroup) = (Vec::new(), false);
        let result = all.into_iter().try_for_each(|(rules, needs)| {
            let names = needs.named.keys().cloned().collect();
            let (id, is_unforeseen) =
                self.kinds.hold(Wishes { rules: rules.clone(), names, ..Wishes::default() })?;
            held.push(id);
            must_regroup |= is_unforeseen;
            Ok(())
        });
        if must_regroup {
            self.regroup();
        }
        if result.is_err() {
            held.iter().for_each(|&id| self.release_rules(id));
        }
        result.map(|()| held)
    }

    pub fn hold_rules_without(&mut self, rules: RulesId, shunned: &BTreeSet<ExecutorId>) -> RulesId {
        for &id in shunned {
            if self.kinds.single_out(id) {
                self.reclassify(id);
            }
        }
        let wishes =
            Wishes { shunned: shunned.clone(), ..Wishes::clone(self.kinds.verdicts(rules).wishes()) };
        let (id, _) = self.kinds.hold(wishes).expect("`rules` holds the same names and labels already");
        id
    }

    pub fn release_rules(&mut self, id: RulesId) {
        if self.kinds.release(id) {
            self.regroup();
        }
    }

    pub fn add_grant(&mut self, grant: Grant) -> GrantId {
        let id = self.grants.insert(grant, self.executors.total());
        let grant = &self.grants[id];
        let (executor, is_gang) = (grant.executor(), grant.is_gang());
        let (position, kind) = self.executors.edit(executor, |host| (host.add(id, grant), host.kind()));
        self.grants.set_position(id, position);
        if !is_gang {
            self.changes.push_back(Change::TaskStarted(id));
        }
        self.changes.push_back(Change::Used { executor, kind, may_have_more_room: false });
        id
    }

    pub fn edit_grant(&mut self, id: GrantId, edit: Edit) {
        let (grant, weight) = (&self.grants[id], self.grants.weight(id));
        let (executor, was_paused) = (grant.executor(), grant.is_paused());
        self.executors.edit(executor, |host| host.uncount(id, grant));
        self.grants.edit(id, edit, self.executors.total());
        let grant = &self.grants[id];
        self.executors.edit(executor, |host| host.count(id, grant));

        match grant.state() {
            State::Paused { review_at, .. } => {
                self.changes.push_back(Change::Paused { grant: id, review_at })
            }
            _ if was_paused => self.changes.push_back(Change::NoLongerPaused(id)),
            _ => {}
        }
        if !grant.is_gang() {
            let (work, to) = (grant.work(), self.grants.weight(id));
            self.changes.push_back(Change::TaskReweighed { work, from: weight, to });
        }
        // What a pause or an eviction frees is meant for the gang that asked for it.
        let may_have_more_room = matches!(edit, Edit::Shrink(_) | Edit::MeasureMemory(_));
        self.changes.push_back(Change::Used {
            executor,
            kind: self.executors[executor].kind(),
            may_have_more_room,
        });
    }

    pub fn release(&mut self, id: GrantId) {
        let (grant, position) = (&self.grants[id], self.grants.position(id));
        let executor = grant.executor();
        let (moved, kind) = self.executors.edit(executor, |host| (host.remove(position, grant), host.kind()));

        if grant.is_paused() {
            self.changes.push_back(Change::NoLongerPaused(id));
        }
        if !grant.is_gang() {
            self.changes.push_back(Change::TaskEnded { work: grant.work(), weight: self.grants.weight(id) });
        }
        if let Some(stuck_at) = grant.stuck_at() {
            self.changes.push_back(Change::StuckGrantEnded { stuck_at });
        }
        self.changes.push_back(Change::Used { executor, kind, may_have_more_room: true });

        self.grants.remove(id);
        if let Some(moved) = moved {
            self.grants.set_position(moved, position);
        }
    }

    pub fn assert_invariants(&self) {
        assert_eq!(self.changes, [], "changes were not passed on");
        self.executors.assert_invariants();
        for (id, executor) in self.executors.iter() {
            let grants = || self.grants_on(executor).map(|(_, grant)| grant);
            assert_eq!(executor.used(), grants().map(Grant::holds).sum(), "usage of {id}");
            let fits = executor.capacity().covers(grants().map(Grant::given).sum());
            assert!(fits || grants().any(Grant::is_adopted), "{id} is overcommitted");
            let paused = grants().filter(|grant| grant.is_paused());
            assert_eq!(executor.paused().len(), paused.count(), "paused tasks of {id}");
        }
    }
}

impl Index<ExecutorId> for Inventory {
    type Output = Executor;

    fn index(&self, id: ExecutorId) -> &Executor {
        &self.executors[id]
    }
}

impl Index<GrantId> for Inventory {
    type Output = Grant;

    fn index(&self, id: GrantId) -> &Grant {
        &self.grants[id]
    }
}

#[cfg(test)]
pub(crate) mod tests;
