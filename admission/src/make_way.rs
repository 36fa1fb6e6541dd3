//! Pausing and evicting tasks for a gang, and continuing them afterwards.

use std::cmp::Reverse;

use gangway_common::{ExecutorId, Time};

use crate::gang_queue::Rank;
use crate::grants::State;
use crate::outlook::Viewpoint;
use crate::{Admission, Decision, GrantId, Resources};

impl Admission {
    /// Clears a covered reservation. Returns whether its gang can start now.
    ///
    /// Nothing is paused until evicted tasks have gone, so paused tasks lose no more time than they must.
    pub(crate) fn make_way(&mut self, rank: Rank, decisions: &mut Vec<Decision>) -> bool {
        let reservation = &self.reservations[&rank];
        let view = reservation.view;
        let mut in_the_way: Vec<_> =
            reservation.shares.keys().map(|&id| (id, reservation.demand_on(id))).collect();
        in_the_way.retain(|&(id, demand)| !self.executors[id].free().covers(demand));
        let mut clear = true;
        for &(id, demand) in &in_the_way {
            clear &= self.evict_for(id, demand, view, decisions);
        }
        self.reservations.entry(rank).and_modify(|reservation| reservation.clearing = !clear);
        if clear {
            for (id, demand) in in_the_way {
                self.pause_for(id, demand, view, decisions);
            }
        }
        clear
    }

    /// Evicts only what pausing cannot make up for. Returns whether pausing alone is now enough.
    fn evict_for(
        &mut self,
        id: ExecutorId,
        demand: Resources,
        view: Viewpoint,
        decisions: &mut Vec<Decision>,
    ) -> bool {
        loop {
            let executor = &self.executors[id];
            let pausable = self.pausable(executor, view);
            let grants = || executor.grants.iter().map(|&id| (id, &self.grants[id]));
            let by_pausing = pausable.iter().map(|&id| Resources::vcores(self.grants[id].holds.vcores)).sum();
            let leaving =
                grants().filter(|(_, grant)| grant.state == State::Evicted).map(|(_, grant)| grant.holds);
            let kept = executor.used - by_pausing;
            let lack = demand - (executor.capacity - (kept - leaving.sum()));
            let helps = |id: GrantId, holds: Resources| {
                !lack.least(holds).without_vcores().is_none()
                    || lack.vcores > 0 && holds.vcores > 0 && !pausable.contains(&id)
            };
            let victims = grants().filter(|&(id, grant)| view.may_evict(grant) && helps(id, grant.holds));
            // The youngest has the least work to lose.
            let Some((victim, _)) = victims.max_by_key(|&(id, grant)| (grant.started, id)) else {
                return (executor.capacity - kept).covers(demand);
            };
            self.evict(victim, decisions);
        }
    }

    fn evict(&mut self, id: GrantId, decisions: &mut Vec<Decision>) {
        self.change(id, |grant| grant.state = State::Evicted);
        decisions.push(Decision::Evict(id));
    }

    /// Takes from the jobs that have the most running, which evens out their shares.
    fn pause_for(
        &mut self,
        id: ExecutorId,
        demand: Resources,
        view: Viewpoint,
        decisions: &mut Vec<Decision>,
    ) {
        let mut pausable = self.pausable(&self.executors[id], view);
        while self.executors[id].free().vcores < demand.vcores {
            let cost = |&position: &usize| {
                let grant = &self.grants[pausable[position]];
                (
                    grant.request.priority,
                    Reverse((self.blocking.running_vcores(grant.work.job), grant.started)),
                )
            };
            let Some(position) = (0..pausable.len()).min_by_key(cost) else { return };
            let victim = pausable.swap_remove(position);
            self.mark_paused(victim, self.now);
            decisions.push(Decision::Pause(victim));
        }
    }

    /// Counts a task as paused. Callers need this only for a task that they adopt in that state.
    pub fn mark_paused(&mut self, id: GrantId, now: Time) {
        let state = State::Paused { since: now, review_at: now + self.settings.longest_pause() };
        self.change(id, |grant| (grant.state, grant.holds.vcores) = (state, 0));
    }

    pub(crate) fn resume_paused(&mut self, decisions: &mut Vec<Decision>) {
        for id in self.executors.resumable.clone() {
            if self.executors[id].holder.is_some_and(|holder| self.reservations[&holder].clearing) {
                continue;
            }
            while let Some(&paused) = self.executors[id].paused.first()
                && self.executors[id].free().vcores >= self.grants[paused].request.each.vcores
                && let State::Paused { since, .. } = self.grants[paused].state
            {
                let paused_for = self.now - since;
                self.change(paused, |grant| {
                    grant.state = State::Running;
                    grant.holds.vcores = grant.request.each.vcores;
                    grant.started = grant.started + paused_for;
                });
                decisions.push(Decision::Resume(paused));
            }
        }
    }

    /// A task that has been paused for too long starts again elsewhere if it can, or else earns a turn.
    pub(crate) fn review_long_pauses(&mut self, decisions: &mut Vec<Decision>) {
        while let Some(&(_, id)) = self.grants.long_pauses.first().filter(|&&(at, _)| at <= self.now) {
            if self.grants[id].request.restartable {
                self.evict(id, decisions);
                continue;
            }
            let next_review = self.now + self.settings.longest_pause();
            self.change(id, |grant| {
                if let State::Paused { review_at, .. } = &mut grant.state {
                    *review_at = next_review;
                }
            });
            self.turn.owe(self.settings.debt_for_a_turn());
        }
    }
}
