//! How callers turn placement rules and named resources into what requests hold.

use gangway_common::placement::{Rules, Traits};
use gangway_common::{Amounts, ExecutorId};

use crate::{Admission, Resources, RulesId};

/// More than [`crate::NAMES`] different named resources would be asked for at one time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooManyNames;

impl Admission {
    /// Prepares for work that has these rules and needs these resources. Release the id once that work
    /// neither waits nor runs.
    pub fn hold_rules(&mut self, rules: &Rules, needs: &Amounts) -> Result<RulesId, TooManyNames> {
        let wishes = (rules.clone(), needs.named.keys().cloned().collect());
        if wishes == Default::default() {
            return Ok(RulesId::default());
        }
        if let Some(id) = self.executors.kinds.share_rules(&wishes) {
            return Ok(id);
        }
        let renamed = self.executors.names.hold(&wishes.1).ok_or(TooManyNames)?;
        let id = self.executors.kinds.add_rules(wishes);
        if renamed || !self.executors.kinds.can_judge(id) {
            self.executors.regroup();
            let reserved =
                self.reservations.values().flat_map(|reservation| reservation.shares.keys().copied());
            reserved.collect::<Vec<_>>().into_iter().for_each(|id| self.refresh(id));
        }
        Ok(id)
    }

    pub fn release_rules(&mut self, id: RulesId) {
        if id != RulesId::default()
            && let Some(wishes) = self.executors.kinds.release_rules(id)
        {
            self.executors.names.release(&wishes.1);
        }
    }

    /// It is right only while rules are held for these needs.
    pub fn resources(&self, needs: &Amounts) -> Resources {
        self.executors.names.resources(needs)
    }

    pub fn is_eligible(&self, executor: ExecutorId, rules: RulesId) -> bool {
        self.executors.penalty(executor, rules).is_some()
    }

    /// What runs there stays. It is for the caller to end work that a `NoExecute` taint evicts.
    pub fn set_traits(&mut self, id: ExecutorId, traits: Traits) {
        if let Some(holder) = self.executors[id].holder {
            self.drop_reservation(holder);
        }
        self.executors.set_traits(id, traits);
        self.usability_changed(id);
    }
}
