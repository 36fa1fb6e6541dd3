//! Sorts executors into kinds that no waiting work can tell apart, so that placement rules are judged
//! once for each kind, and a decision only has to intersect sets of kinds.

use std::collections::BTreeSet;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use gangway_common::placement::{Exclusion, Traits};
use gangway_common::{Amounts, ExecutorId};
use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;

use super::names::Names;
use super::verdicts::{Signature, Verdicts, Wishes};
use crate::request::{RulesId, Slots};
use crate::resources::Resources;

/// How many executors may keep a kind of their own after nothing shuns them.
const SPARE_SINGLES: usize = 32;

/// More than [`crate::NAMES`] different named resources would be asked for at one time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooManyNames;

struct HeldRules {
    verdicts: Verdicts,
    users: u32,
}

pub(crate) struct Kinds {
    /// A kind is an index into this.
    signatures: Vec<Signature>,
    by_signature: FxHashMap<Signature, usize>,
    /// The labels that tell kinds apart.
    keys: BTreeSet<String>,
    /// The executors that each have a kind of their own.
    singles: FxHashSet<ExecutorId>,
    /// How often all wishes together shun an executor.
    shunnings: usize,
    rules: Slab<HeldRules>,
    by_wishes: FxHashMap<Arc<Wishes>, RulesId>,
    names: Names,
}

impl Default for Kinds {
    fn default() -> Self {
        let mut kinds = Kinds {
            signatures: Vec::new(),
            by_signature: FxHashMap::default(),
            keys: BTreeSet::new(),
            singles: FxHashSet::default(),
            shunnings: 0,
            rules: Slab::new(),
            by_wishes: FxHashMap::default(),
            names: Names::default(),
        };
        kinds.add_rules(Wishes::default());
        kinds
    }
}

impl Kinds {
    pub fn count(&self) -> usize {
        self.signatures.len()
    }

    pub fn verdicts(&self, rules: RulesId) -> &Verdicts {
        &self.rules[rules.0 as usize].verdicts
    }

    pub fn eligible(&self, rules: RulesId) -> &FixedBitSet {
        self.verdicts(rules).eligible()
    }

    pub fn exclusion(&self, rules: RulesId, kind: usize) -> Option<Exclusion> {
        self.verdicts(rules).judge(&self.signatures[kind]).err()
    }

    /// The kinds that may take any of the slots.
    pub fn eligible_for(&self, slots: &[Slots]) -> FixedBitSet {
        let mut kinds = FixedBitSet::new();
        slots.iter().for_each(|slots| kinds.union_with(self.eligible(slots.rules)));
        kinds
    }

    /// Whether this kind may take any of the slots.
    pub fn admits(&self, slots: &[Slots], kind: usize) -> bool {
        slots.iter().any(|slots| self.eligible(slots.rules).contains(kind))
    }

    /// Whether any of these kinds may take any of the slots.
    pub fn touches(&self, slots: &[Slots], kinds: &FixedBitSet) -> bool {
        slots.iter().any(|slots| !self.eligible(slots.rules).is_disjoint(kinds))
    }

    /// Whether the two could want the same executor.
    pub fn compete(&self, one: &[Slots], other: &[Slots]) -> bool {
        other.iter().any(|slots| self.touches(one, self.eligible(slots.rules)))
    }

    /// Leaves out the named resources that no rules are held for.
    pub fn resources(&self, amounts: &Amounts) -> Resources {
        self.names.resources(amounts)
    }

    pub fn amounts(&self, resources: Resources) -> Amounts {
        self.names.amounts(resources)
    }

    /// Makes the kind if there is none like it yet.
    pub(super) fn kind_of(&mut self, id: ExecutorId, traits: &Traits, capacity: &Amounts) -> usize {
        let mut traits = traits.clone();
        traits.labels.retain(|key, _| self.keys.contains(key));
        let names = capacity.named.keys().cloned().collect();
        let signature = Signature { traits, names, id: self.singles.get(&id).copied() };
        *self.by_signature.entry(signature).or_insert_with_key(|signature| {
            let kind = self.signatures.len();
            self.rules.iter_mut().for_each(|(_, held)| held.verdicts.learn(kind, signature));
            self.signatures.push(signature.clone());
            kind
        })
    }

    /// Afterwards every executor must be given its kind again.
    pub(super) fn start_afresh(&mut self) {
        let wishes = || self.rules.iter().map(|(_, held)| held.verdicts.wishes());
        self.keys = wishes().flat_map(|wishes| wishes.rules.keys()).cloned().collect();
        self.singles = wishes().flat_map(|wishes| &wishes.shunned).copied().collect();
        self.signatures = Vec::new();
        self.by_signature = FxHashMap::default();
        for (_, held) in &mut self.rules {
            held.verdicts = Verdicts::new(held.verdicts.wishes().clone());
        }
    }

    /// Gives an executor a kind of its own. Returns whether it had none, and so must be classified again.
    pub(super) fn single_out(&mut self, id: ExecutorId) -> bool {
        self.singles.insert(id)
    }

    /// Also returns whether the wishes look at something that kinds ignore, so that executors must be regrouped.
    pub(super) fn hold(&mut self, wishes: Wishes) -> Result<(RulesId, bool), TooManyNames> {
        if wishes == Wishes::default() {
            return Ok((RulesId::default(), false));
        }
        if let Some(&id) = self.by_wishes.get(&wishes) {
            self.rules[id.0 as usize].users += 1;
            return Ok((id, false));
        }
        let has_new_names = self.names.hold(&wishes.names).ok_or(TooManyNames)?;
        let has_new_labels = wishes.rules.keys().any(|key| !self.keys.contains(key));
        Ok((self.add_rules(wishes), has_new_names || has_new_labels))
    }

    fn add_rules(&mut self, wishes: Wishes) -> RulesId {
        self.shunnings += wishes.shunned.len();
        let wishes = Arc::new(wishes);
        let mut verdicts = Verdicts::new(wishes.clone());
        self.signatures.iter().enumerate().for_each(|(kind, signature)| verdicts.learn(kind, signature));
        let id = RulesId(self.rules.insert(HeldRules { verdicts, users: 1 }) as u32);
        self.by_wishes.insert(wishes, id);
        id
    }

    /// Returns whether so many executors now have a kind of their own for nothing that they should be regrouped.
    pub(super) fn release(&mut self, id: RulesId) -> bool {
        if id == RulesId::default() {
            return false;
        }
        let users = &mut self.rules[id.0 as usize].users;
        *users -= 1;
        if *users > 0 {
            return false;
        }
        let held = self.rules.remove(id.0 as usize);
        let wishes = held.verdicts.wishes();
        self.by_wishes.remove(wishes);
        self.shunnings -= wishes.shunned.len();
        self.names.release(&wishes.names);
        self.singles.len() > 2 * self.shunnings + SPARE_SINGLES
    }
}
