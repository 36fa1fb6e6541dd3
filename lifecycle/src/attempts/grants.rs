//! Which blocking attempts hold which of admission's grants. Prefetched tasks share one.

use gangway_admission::GrantId;
use gangway_common::AttemptId;
use rustc_hash::FxHashMap;

use crate::region::RegionId;

#[derive(Default)]
pub(super) struct Grants {
    /// The last attempt that was given each grant, and how many have it.
    holders: FxHashMap<GrantId, (AttemptId, u32)>,
    prefetched: FxHashMap<RegionId, u32>,
}

impl Grants {
    pub fn holder(&self, grant: GrantId) -> AttemptId {
        self.holders[&grant].0
    }

    /// How many attempts of the stage only wait on an executor, behind another with the same grant.
    pub fn prefetched(&self, stage: RegionId) -> u32 {
        self.prefetched.get(&stage).copied().unwrap_or(0)
    }

    pub fn take(&mut self, grant: GrantId, attempt: AttemptId, stage: RegionId) {
        let (last, count) = self.holders.entry(grant).or_default();
        (*last, *count) = (attempt, *count + 1);
        if *count > 1 {
            *self.prefetched.entry(stage).or_default() += 1;
        }
    }

    /// Returns whether no attempt is left that has the grant.
    pub fn give_up(&mut self, grant: GrantId, stage: RegionId) -> bool {
        let Some((_, count @ 2..)) = self.holders.get_mut(&grant) else {
            self.holders.remove(&grant);
            return true;
        };
        *count -= 1;
        match self.prefetched.get_mut(&stage) {
            Some(prefetched @ 2..) => *prefetched -= 1,
            _ => _ = self.prefetched.remove(&stage),
        }
        false
    }
}
