//! How callers turn placement rules and named resources into what requests hold.

use std::collections::BTreeSet;

use gangway_common::placement::{Rules, Traits};
use gangway_common::{Amounts, ExecutorId};

use crate::kinds::Wishes;
use crate::{Admission, Resources, RulesId};

/// More than [`crate::NAMES`] different named resources would be asked for at one time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooManyNames;

impl Admission {
    /// Prepares for work that has these rules and needs these resources. Release the id once that work
    /// neither waits nor runs.
    pub fn hold_rules(&mut self, rules: &Rules, needs: &Amounts) -> Result<RulesId, TooManyNames> {
        Ok(self.hold_all_rules([(rules, needs)])?[0])
    }

    /// As [`Self::hold_rules`], for all or for none. Executors are sorted anew only once.
    pub fn hold_all_rules<'a>(
        &mut self,
        all: impl IntoIterator<Item = (&'a Rules, &'a Amounts)>,
    ) -> Result<Vec<RulesId>, TooManyNames> {
        let (mut held, mut must_regroup) = (Vec::new(), false);
        let result = all.into_iter().try_for_each(|(rules, needs)| {
            let names = needs.named.keys().cloned().collect();
            held.push(
                self.hold(Wishes { rules: rules.clone(), names, ..Wishes::default() }, &mut must_regroup)?,
            );
            Ok(())
        });
        if must_regroup {
            self.regroup();
        }
        if result.is_err() {
            held.drain(..).for_each(|id| self.release_rules(id));
        }
        result.map(|()| held)
    }

    /// Holds rules that are like `rules`, and also keep work off the `shunned` executors.
    pub fn hold_rules_without(&mut self, rules: RulesId, shunned: &BTreeSet<ExecutorId>) -> RulesId {
        for &id in shunned {
            if self.executors.kinds.single_out(id) {
                self.executors.reclassify(id);
                self.executors.kinds.reopen_all();
            }
        }
        let wishes =
            Wishes { shunned: shunned.clone(), ..self.executors.kinds.verdicts(rules).wishes().clone() };
        self.hold(wishes, &mut false).expect("`rules` holds the same names already")
    }

    fn hold(&mut self, wishes: Wishes, must_regroup: &mut bool) -> Result<RulesId, TooManyNames> {
        if wishes == Wishes::default() {
            return Ok(RulesId::default());
        }
        if let Some(id) = self.executors.kinds.share_rules(&wishes) {
            return Ok(id);
        }
        let renamed = self.executors.names.hold(&wishes.names).ok_or(TooManyNames)?;
        let id = self.executors.kinds.add_rules(wishes);
        *must_regroup |= renamed || !self.executors.kinds.can_judge(id);
        Ok(id)
    }

    pub fn release_rules(&mut self, id: RulesId) {
        if id != RulesId::default()
            && let Some(wishes) = self.executors.kinds.release_rules(id)
        {
            self.executors.names.release(&wishes.names);
            if self.executors.kinds.has_too_many_singles() {
                self.regroup();
            }
        }
    }

    fn regroup(&mut self) {
        self.executors.regroup();
        let reserved = self.reservations.values().flat_map(|reservation| reservation.shares.keys().copied());
        reserved.collect::<Vec<_>>().into_iter().for_each(|id| self.refresh(id));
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
