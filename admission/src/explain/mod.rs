//! Why work is waiting, when it is likely to start, and what the cluster is doing. It changes nothing.

pub(crate) mod census;
mod forecast;
mod impossible;
mod reasons;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gangway_common::{ExecutorId, JobId, Time};

pub use self::census::{Depth, Usage, Vcores, WaitingGang};
use self::forecast::Forecast;
use self::impossible::exclusions;
pub(crate) use self::impossible::why_impossible;
pub use self::reasons::{Exclusions, Explanation, Shortfall, Wait};
use crate::inventory::{Grant, Inventory, State};
use crate::order::{Gang, Queues, Rank};
use crate::request::{Slots, WorkId};
use crate::reserve::Reservations;
use crate::strategy::Strategy;

pub(crate) struct Explainer<'a> {
    inventory: &'a Inventory,
    queues: &'a Queues,
    reservations: &'a Reservations,
    forecast: Forecast<'a>,
    now: Time,
}

impl<'a> Explainer<'a> {
    pub fn new(
        inventory: &'a Inventory,
        queues: &'a Queues,
        reservations: &'a Reservations,
        strategy: &Strategy,
        now: Time,
    ) -> Self {
        let forecast = Forecast::new(inventory, queues.blocking(), strategy.starvation_threshold, now);
        Explainer { inventory, queues, reservations, forecast, now }
    }

    /// `None` if nothing of `work` is waiting.
    pub fn why(&self, work: WorkId) -> Option<Explanation> {
        if let Some(gang) = self.queues.gangs().get(work) {
            return Some(
                why_impossible(&gang.shape.slots, self.inventory).unwrap_or_else(|| self.explain_gang(gang)),
            );
        }
        let tasks = self.queues.blocking().get(work).filter(|tasks| tasks.waiting() > 0)?;
        let slot = tasks.request().one_slot();
        Some(why_impossible(&[slot], self.inventory).unwrap_or_else(|| self.explain_tasks(work, slot)))
    }

    fn explain_gang(&self, gang: &Gang) -> Explanation {
        let (slots, wait, ahead) = (&gang.shape.slots, self.wait_of(gang), self.gangs_ahead_of(gang));
        let (view, has_reserved) =
            (self.reservations.viewpoint(gang), self.reservations.get(gang.rank).is_some());
        let holders = self.holders(slots, |grant| match wait {
            Wait::Stalled => view.gave_up_on(grant),
            Wait::MakingWay => grant.state() == State::Evicted,
            _ => !has_reserved || self.reservations.holder(grant.executor()) == Some(gang.rank),
        });
        let not_before = match wait {
            Wait::Queued { reserves_at, .. } if !self.queues.blocking().is_empty() => reserves_at,
            Wait::BlockingTurn { until } => until,
            _ => None,
        };
        let estimated_start = (wait != Wait::Stalled).then(|| {
            let shapes = ahead.iter().map(|rank| &*self.queues.gangs()[rank.work].shape);
            self.forecast.start(slots, shapes, gang.starved_at).max(not_before.unwrap_or(self.now))
        });
        Explanation {
            wait,
            ahead: ahead.len(),
            holders,
            estimated_start,
            excluded: exclusions(slots, self.inventory),
        }
    }

    fn wait_of(&self, gang: &Gang) -> Wait {
        let (slots, kinds) = (&gang.shape.slots, self.inventory.kinds());
        if let Some(reservation) = self.reservations.get(gang.rank) {
            match reservation.missing() {
                0 => Wait::MakingWay,
                missing => Wait::Draining { missing },
            }
        } else if !gang.is_starved(self.now) {
            let open = self.reservations.open_vcores_in(&kinds.eligible_for(slots), self.inventory);
            let missing = u64::from(gang.shape.vcores).saturating_sub(open) as u32;
            Wait::Queued { missing, reserves_at: gang.starved_at }
        } else if self.queues.yields_to_turn(&gang.shape) {
            Wait::BlockingTurn { until: self.queues.turn_ends_at() }
        } else if let Some(older) = self.reservations.older_rivals(gang.rank, slots, kinds).next() {
            Wait::Behind { holder: older.rank().work }
        } else {
            Wait::Stalled
        }
    }

    /// Those that could fit, and could want the same executors, in order.
    fn gangs_ahead_of(&self, gang: &Gang) -> Vec<Rank> {
        let rivals = self.queues.gangs().classes().filter(|(shape, _)| {
            self.inventory.kinds().compete(&shape.slots, &gang.shape.slots)
                && self.inventory.could_fit(&shape.slots)
        });
        let mut ahead: Vec<Rank> =
            rivals.flat_map(|(_, members)| members.range(..gang.rank)).copied().collect();
        ahead.sort_unstable();
        ahead
    }

    fn explain_tasks(&self, work: WorkId, slot: Slots) -> Explanation {
        let slots = &[slot];
        let has_room = |&id: &ExecutorId| {
            self.inventory[id].free().covers(slot.each) && self.inventory.is_eligible(id, slot.rules)
        };
        let rivals =
            || self.reservations.iter().filter(|held| self.inventory.kinds().compete(held.slots(), slots));
        let wait = match rivals().find(|held| held.idle().iter().any(has_room)) {
            Some(held) => Wait::Reserved { holder: held.rank().work },
            None => Wait::Busy,
        };
        Explanation {
            wait,
            ahead: self.queues.blocking().jobs_ahead(work),
            holders: self.holders(slots, |_| true),
            estimated_start: Some(self.forecast.start(slots, rivals().map(|held| &**held.shape()), None)),
            excluded: exclusions(slots, self.inventory),
        }
    }

    fn holders(&self, slots: &[Slots], is_in_the_way: impl Fn(&Grant) -> bool) -> Vec<(JobId, u32)> {
        let mut by_job = BTreeMap::new();
        for grant in
            self.inventory.grants_near(slots).filter(|grant| grant.holds().vcores > 0 && is_in_the_way(grant))
        {
            *by_job.entry(grant.work().job).or_default() += grant.holds().vcores;
        }
        let mut holders: Vec<_> = by_job.into_iter().collect();
        holders.sort_by_key(|&(_, vcores)| Reverse(vcores));
        holders
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, fair, gang, seconds, task, work};
    use crate::inventory::tests::{executors, run};
    use crate::request::{GangRequest, TaskRequest};
    use crate::reserve::tests::reserved;

    #[test]
    fn each_wait_during_a_drain_has_its_reason_and_an_estimate_from_time_limits() {
        let (mut inventory, mut queues) = (executors(&[4]), Queues::new(fair()));
        run(&mut inventory, 0, TaskRequest { time_limit: Some(seconds(30)), ..task(3) });
        queues.queue_gang(work(1), GangRequest { time_limit: Some(seconds(10)), ..gang(4, 1) });
        queues.queue_gang(work(2), gang(4, 1));
        queues.queue_tasks(work(3), task(1), 1);
        queues.queue_gang(work(4), gang(1, 5));
        let reservations = reserved(&mut inventory, &[&queues.gangs()[work(1)]]);
        let explainer = Explainer::new(&inventory, &queues, &reservations, &fair(), at(5));
        let why = |job| explainer.why(work(job)).map(|why| (why.wait, why.estimated_start));

        assert_eq!(why(0), None);
        assert_eq!(why(1), Some((Wait::Draining { missing: 3 }, Some(at(30)))));
        assert_eq!(why(2), Some((Wait::Behind { holder: work(1) }, Some(at(40)))));
        assert_eq!(why(3), Some((Wait::Reserved { holder: work(1) }, Some(at(40)))));
        assert!(matches!(why(4), Some((Wait::Impossible(lack), None)) if lack.largest_executor.vcores == 4));
        let vcores = census::vcores(ExecutorId(0), &inventory, queues.gangs(), &reservations);
        assert_eq!(vcores, Vcores { draining: 3, held: 1, ..Vcores::default() });
    }
}
