//! Sorts executors into kinds that no waiting work can tell apart, so that placement rules are judged
//! once for each kind, and a decision only has to intersect sets of kinds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use gangway_common::placement::{Exclusion, Penalty, Rules, Traits};
use gangway_common::{Amounts, ExecutorId};
use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;

use crate::Slots;

/// Stands for placement rules, from [`crate::Admission::hold_rules`]. The default is to have none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RulesId(u32);

/// All that some work asks of an executor, but for room.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Wishes {
    pub rules: Rules,
    /// The named resources that it must offer.
    pub names: Vec<String>,
    pub shunned: BTreeSet<ExecutorId>,
}

/// As much of an executor as some wishes look at.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Signature {
    traits: Traits,
    names: Vec<String>,
    /// Only of one that some work shuns.
    id: Option<ExecutorId>,
}

/// How many executors may keep a kind of their own after nothing shuns them.
const SPARE_SINGLES: usize = 32;

#[derive(Default)]
pub(crate) struct Kind {
    signature: Signature,
    pub members: FxHashSet<ExecutorId>,
    /// Usable members by their open vcores, which are those that are free and not reserved.
    pub by_open: BTreeSet<(u32, ExecutorId)>,
    pub free: u64,
    pub open: u64,
}

#[derive(Default)]
pub(crate) struct Verdicts {
    wishes: Arc<Wishes>,
    users: u32,
    pub eligible: FixedBitSet,
    /// The eligible kinds, from the best to the worst.
    pub tiers: BTreeMap<Penalty, FixedBitSet>,
}

pub(crate) struct Kinds {
    pub all: Vec<Kind>,
    by_signature: FxHashMap<Signature, usize>,
    /// The labels that tell kinds apart.
    keys: BTreeSet<String>,
    /// The executors that each have a kind of their own, and how often all wishes now name one.
    singles: FxHashSet<ExecutorId>,
    shunnings: usize,
    rules: Slab<Verdicts>,
    by_wishes: FxHashMap<Arc<Wishes>, RulesId>,
    pub with_free: FixedBitSet,
    /// Where anything has changed since the present offers began, and since those before.
    changed: FixedBitSet,
    pub worth_trying: FixedBitSet,
    /// Where a starved gang might now get a reservation that it could not get before.
    pub reopened: FixedBitSet,
}

impl Default for Kinds {
    fn default() -> Self {
        let mut kinds = Kinds {
            all: Vec::new(),
            by_signature: FxHashMap::default(),
            keys: BTreeSet::new(),
            singles: FxHashSet::default(),
            shunnings: 0,
            rules: Slab::new(),
            by_wishes: FxHashMap::default(),
            with_free: FixedBitSet::new(),
            changed: FixedBitSet::new(),
            worth_trying: FixedBitSet::new(),
            reopened: FixedBitSet::new(),
        };
        kinds.add_rules(Wishes::default());
        kinds
    }
}

impl Verdicts {
    fn judge(&self, executor: &Signature) -> Result<Penalty, Exclusion> {
        let Wishes { rules, names, shunned } = &*self.wishes;
        let penalty = rules.judge(&executor.traits)?;
        match names.iter().find(|name| !executor.names.contains(name)) {
            Some(name) => Err(Exclusion::Lacks(name.clone())),
            None if executor.id.is_some_and(|id| shunned.contains(&id)) => Err(Exclusion::FailedThere),
            None => Ok(penalty),
        }
    }

    pub fn wishes(&self) -> &Wishes {
        &self.wishes
    }

    /// For an executor that does not exist yet.
    pub fn foresee(&self, traits: &Traits, capacity: &Amounts) -> Result<Penalty, Exclusion> {
        self.judge(&Signature {
            traits: traits.clone(),
            names: capacity.named.keys().cloned().collect(),
            id: None,
        })
    }

    fn learn(&mut self, kind: usize, signature: &Signature) {
        if let Ok(penalty) = self.judge(signature) {
            self.eligible.grow_and_insert(kind);
            self.tiers.entry(penalty).or_default().grow_and_insert(kind);
        }
    }

    pub fn penalty(&self, kind: usize) -> Option<Penalty> {
        self.tiers.iter().find(|(_, kinds)| kinds.contains(kind)).map(|(&penalty, _)| penalty)
    }
}

impl Kinds {
    pub fn verdicts(&self, rules: RulesId) -> &Verdicts {
        &self.rules[rules.0 as usize]
    }

    pub fn exclusion(&self, rules: RulesId, kind: usize) -> Option<Exclusion> {
        self.verdicts(rules).judge(&self.all[kind].signature).err()
    }

    /// The kinds that may take any of the slots.
    pub fn eligible_for(&self, slots: &[Slots]) -> FixedBitSet {
        let mut kinds = FixedBitSet::new();
        slots.iter().for_each(|slots| kinds.union_with(&self.verdicts(slots.rules).eligible));
        kinds
    }

    pub fn admits(&self, slots: &[Slots], kind: usize) -> bool {
        slots.iter().any(|slots| self.verdicts(slots.rules).eligible.contains(kind))
    }

    pub fn touches(&self, slots: &[Slots], kinds: &FixedBitSet) -> bool {
        slots.iter().any(|slots| !self.verdicts(slots.rules).eligible.is_disjoint(kinds))
    }

    /// Whether the two could want the same executor.
    pub fn compete(&self, one: &[Slots], other: &[Slots]) -> bool {
        other.iter().any(|slots| self.touches(one, &self.verdicts(slots.rules).eligible))
    }

    pub fn note_change(&mut self, kind: usize) {
        self.changed.grow_and_insert(kind);
        self.worth_trying.grow_and_insert(kind);
    }

    pub fn note_change_for(&mut self, rules: RulesId) {
        self.changed.union_with(&self.rules[rules.0 as usize].eligible);
        self.worth_trying.union_with(&self.changed);
    }

    pub fn reopen_for(&mut self, slots: &[Slots]) {
        slots.iter().for_each(|slots| self.reopened.union_with(&self.rules[slots.rules.0 as usize].eligible));
    }

    pub fn reopen_all(&mut self) {
        self.reopened.grow(self.all.len());
        self.reopened.insert_range(..self.all.len());
    }

    pub fn begin_offers(&mut self) {
        std::mem::swap(&mut self.worth_trying, &mut self.changed);
        self.changed.clear();
    }

    /// Makes the kind if there is none like it yet.
    pub fn kind_of(&mut self, id: ExecutorId, traits: &Traits, capacity: &Amounts) -> usize {
        let mut traits = traits.clone();
        traits.labels.retain(|key, _| self.keys.contains(key));
        let names = capacity.named.keys().cloned().collect();
        let signature = Signature { traits, names, id: self.singles.get(&id).copied() };
        *self.by_signature.entry(signature).or_insert_with_key(|signature| {
            self.rules.iter_mut().for_each(|(_, verdicts)| verdicts.learn(self.all.len(), signature));
            self.all.push(Kind { signature: signature.clone(), ..Kind::default() });
            self.with_free.grow(self.all.len());
            self.all.len() - 1
        })
    }

    /// Afterwards every executor must be given its kind again.
    pub fn start_afresh(&mut self) {
        let wishes = || self.rules.iter().map(|(_, verdicts)| &verdicts.wishes);
        self.keys = wishes().flat_map(|wishes| wishes.rules.keys()).cloned().collect();
        self.singles = wishes().flat_map(|wishes| &wishes.shunned).copied().collect();
        (self.all, self.by_signature, self.with_free) = Default::default();
        (self.changed, self.worth_trying, self.reopened) = Default::default();
        self.rules
            .iter_mut()
            .for_each(|(_, verdicts)| (verdicts.eligible, verdicts.tiers) = Default::default());
    }

    /// Whether the rules look at no label that kinds ignore.
    pub fn can_judge(&self, rules: RulesId) -> bool {
        self.verdicts(rules).wishes.rules.keys().all(|key| self.keys.contains(key))
    }

    /// Returns whether the executor must be given its kind again.
    pub fn single_out(&mut self, id: ExecutorId) -> bool {
        self.singles.insert(id)
    }

    pub fn has_too_many_singles(&self) -> bool {
        self.singles.len() > 2 * self.shunnings + SPARE_SINGLES
    }

    pub fn share_rules(&mut self, wishes: &Wishes) -> Option<RulesId> {
        self.by_wishes.get(wishes).copied().inspect(|id| self.rules[id.0 as usize].users += 1)
    }

    pub fn add_rules(&mut self, wishes: Wishes) -> RulesId {
        self.shunnings += wishes.shunned.len();
        let mut verdicts = Verdicts { wishes: Arc::new(wishes), users: 1, ..Verdicts::default() };
        self.all.iter().enumerate().for_each(|(index, kind)| verdicts.learn(index, &kind.signature));
        let id = RulesId(self.rules.vacant_key() as u32);
        self.by_wishes.insert(verdicts.wishes.clone(), id);
        self.rules.insert(verdicts);
        id
    }

    /// Returns the rules if that was their last user.
    pub fn release_rules(&mut self, id: RulesId) -> Option<Arc<Wishes>> {
        self.rules[id.0 as usize].users -= 1;
        let wishes = (self.verdicts(id).users == 0).then(|| self.rules.remove(id.0 as usize).wishes)?;
        self.by_wishes.remove(&wishes);
        self.shunnings -= wishes.shunned.len();
        Some(wishes)
    }
}
