//! What one set of placement rules makes of each kind of executor.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use gangway_common::placement::{Exclusion, Penalty, Rules, Traits};
use gangway_common::{Amounts, ExecutorId};

/// All that some work asks of an executor, but for room.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Wishes {
    pub rules: Rules,
    /// The named resources that it must offer.
    pub names: Vec<String>,
    pub shunned: BTreeSet<ExecutorId>,
}

/// As much of an executor as some wishes look at. Those with the same signature are of one kind.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Signature {
    pub traits: Traits,
    pub names: Vec<String>,
    /// Only of one that some work shuns.
    pub id: Option<ExecutorId>,
}

pub(crate) struct Verdicts {
    wishes: Arc<Wishes>,
    eligible: FixedBitSet,
    tiers: BTreeMap<Penalty, FixedBitSet>,
}

impl Verdicts {
    pub(super) fn new(wishes: Arc<Wishes>) -> Verdicts {
        Verdicts { wishes, eligible: FixedBitSet::new(), tiers: BTreeMap::new() }
    }

    pub(super) fn wishes(&self) -> &Arc<Wishes> {
        &self.wishes
    }

    pub fn eligible(&self) -> &FixedBitSet {
        &self.eligible
    }

    /// The eligible kinds, from the best to the worst.
    pub fn tiers(&self) -> impl Iterator<Item = &FixedBitSet> {
        self.tiers.values()
    }

    /// `None` if the kind is not eligible.
    pub fn penalty(&self, kind: usize) -> Option<Penalty> {
        self.tiers.iter().find(|(_, kinds)| kinds.contains(kind)).map(|(&penalty, _)| penalty)
    }

    /// The verdict on an executor that does not exist yet.
    pub fn foresee(&self, traits: &Traits, capacity: &Amounts) -> Result<Penalty, Exclusion> {
        let names = capacity.named.keys().cloned().collect();
        self.judge(&Signature { traits: traits.clone(), names, id: None })
    }

    pub(super) fn judge(&self, executor: &Signature) -> Result<Penalty, Exclusion> {
        let Wishes { rules, names, shunned } = &*self.wishes;
        let penalty = rules.judge(&executor.traits)?;
        match names.iter().find(|name| !executor.names.contains(name)) {
            Some(name) => Err(Exclusion::Lacks(name.clone())),
            None if executor.id.is_some_and(|id| shunned.contains(&id)) => Err(Exclusion::FailedThere),
            None => Ok(penalty),
        }
    }

    pub(super) fn learn(&mut self, kind: usize, signature: &Signature) {
        if let Ok(penalty) = self.judge(signature) {
            self.eligible.grow_and_insert(kind);
            self.tiers.entry(penalty).or_default().grow_and_insert(kind);
        }
    }
}
