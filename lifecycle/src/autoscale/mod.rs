//! Decides when pools grow and shrink.

mod pool;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gangway_admission::Admission;
use gangway_common::protocol::Registration;
use gangway_common::{ExecutorId, Time};
use rustc_hash::FxHashSet;

pub use pool::{Launch, LaunchFailure, LaunchNews, LaunchState, Pool, Request};
pub use settings::PoolSettings;

use self::pool::{REVIEW_SPACING, review_by};
use crate::agenda::Agenda;
use crate::attempts::Attempts;
use crate::briefings::Briefings;
use crate::data::{Handovers, holds_needed_output};
use crate::effects::StoredLaunch;
use crate::fleet::Fleet;
use crate::jobs::Jobs;
use crate::jobs::requests::slots_to_start;
use crate::questions::Questions;

/// How often an idle executor that holds needed output looks for a way out.
const HOLDER_CHECKS: Duration = Duration::from_secs(1);
/// How long an executor that is of no more use may keep a full pool from replacing it.
const LONGEST_IN_THE_WAY: Duration = Duration::from_secs(5);

/// All that tells which executors are needed.
#[derive(Clone, Copy)]
pub(crate) struct Demand<'a> {
    pub jobs: &'a Jobs,
    pub attempts: &'a Attempts,
    pub questions: &'a Questions,
    pub briefings: &'a Briefings,
    pub handovers: &'a Handovers,
    pub admission: &'a Admission,
}

impl Demand<'_> {
    fn keeps_busy(&self, id: ExecutorId) -> bool {
        self.attempts.any_on(id)
            || self.questions.is_at_work(id)
            || self.handovers.is_receiving(id)
            || self.admission.usage(id).reserved.is_some()
    }

    fn needs_output_on(&self, id: ExecutorId) -> bool {
        holds_needed_output(id, self.jobs, self.briefings)
    }
}

#[derive(Default)]
pub(crate) struct Pools {
    pools: Vec<Pool>,
    reviewed_at: Time,
    /// How many executors they have asked for in this epoch.
    launched: u64,
    /// Executors that are not what their pool now offers. They go as soon as they can.
    outdated: BTreeSet<ExecutorId>,
    /// For idle executors that only their output keeps: when to look at that again.
    held_until: BTreeMap<ExecutorId, Time>,
}

impl Pools {
    pub fn all(&self) -> &[Pool] {
        &self.pools
    }

    /// The position of the pool that has launched an executor of this name.
    pub fn position_of(&self, executor: &str) -> Option<usize> {
        self.pools.iter().position(|pool| pool.launches().contains_key(executor))
    }

    pub fn is_requested(&self, name: &str) -> bool {
        let mut launches = self.pools.iter().filter_map(|pool| pool.launches().get(name));
        launches.any(|launch| matches!(launch.state, LaunchState::Requested(_)))
    }

    pub fn add(&mut self, settings: PoolSettings, agenda: &mut Agenda) {
        self.pools.push(Pool::new(settings));
        self.note_demand(agenda);
    }

    /// A pool that is no longer set up comes back with a maximum of zero.
    pub fn restore(&mut self, name: String, stored: StoredLaunch, fleet: &mut Fleet, agenda: &mut Agenda) {
        let index =
            self.pools.iter().position(|pool| pool.settings().name == stored.pool).unwrap_or_else(|| {
                self.add(PoolSettings { name: stored.pool.clone(), ..PoolSettings::default() }, agenda);
                self.pools.len() - 1
            });
        let executor = fleet.named(&name);
        if let Some(outdated) = self.pools[index].restore(name, stored, executor, agenda.now()) {
            self.outdated.insert(outdated);
            fleet.set_retiring(outdated, true, agenda);
        }
    }

    pub fn hear(&mut self, name: &str, news: LaunchNews, agenda: &mut Agenda) {
        if let Some(index) = self.position_of(name) {
            self.pools[index].hear(name, news, agenda);
        }
    }

    pub fn note_arrival(
        &mut self,
        id: ExecutorId,
        Registration { name, capacity, .. }: &Registration,
        now: Time,
    ) {
        self.pools.iter_mut().for_each(|pool| pool.note_arrival(name, id, capacity, now));
    }

    pub fn forget_executor(&mut self, id: ExecutorId, name: &str, agenda: &mut Agenda) {
        self.outdated.remove(&id);
        self.held_until.remove(&id);
        self.pools.iter_mut().for_each(|pool| pool.stop(name, agenda));
    }

    /// Something has happened that may change what pools should have.
    pub fn note_demand(&self, agenda: &mut Agenda) {
        if !self.pools.is_empty() {
            review_by(self.reviewed_at + REVIEW_SPACING, agenda);
        }
    }

    /// Makes each pool the size that the waiting work needs. Returns the executors that are to be given up.
    pub fn review(&mut self, demand: Demand, fleet: &mut Fleet, agenda: &mut Agenda) -> Vec<ExecutorId> {
        self.reviewed_at = agenda.now();
        self.pools.iter_mut().for_each(|pool| pool.expire_requests(agenda));
        // Work goes past a pool whose launches are failing, to any other that can run it.
        let mut order: Vec<_> = (0..self.pools.len()).collect();
        order.sort_by_key(|&index| self.pools[index].retry_at() > agenda.now());
        let pools = order.iter().map(|&index| &self.pools[index]);
        let prospects: Vec<_> = pools.map(|pool| pool.prospect(self.most_new(pool, fleet))).collect();
        let unqueued: Vec<_> = (demand.questions.waiting_regions(demand.jobs).into_iter())
            .map(|region| slots_to_start(&demand.jobs[region.job], region.leader, demand.admission))
            .collect();
        let (growth, mut released) = (demand.admission.plan_growth(&prospects, &unqueued), Vec::new());
        for (index, need) in order.into_iter().zip(growth.needs) {
            self.pools[index].grow(need, &mut self.launched, fleet, agenda);
            self.pools[index].cancel_unneeded(need, fleet, agenda);
            released.extend(self.shrink(index, &growth.held, demand, fleet, agenda));
            if need.more_for_gangs + need.more_for_tasks > 0 {
                released.extend(self.make_room(index, demand, fleet, agenda));
            }
        }
        released
    }

    /// How many executors the pool could add, with those that would replace some of its own.
    fn most_new(&self, pool: &Pool, fleet: &Fleet) -> u32 {
        let replaceable = pool.launches().values().filter(|launch| match launch.state {
            LaunchState::Requested(_) => false,
            LaunchState::Live(id) => self.is_spent(id, fleet),
            LaunchState::Stopping => true,
        });
        (pool.room() + replaceable.count() as u32).min(pool.settings().max_executors)
    }

    /// Lets go of executors that have been idle for long enough. Waiting work counts on those in `held`.
    fn shrink(
        &mut self,
        index: usize,
        held: &FxHashSet<ExecutorId>,
        demand: Demand,
        fleet: &mut Fleet,
        agenda: &mut Agenda,
    ) -> Vec<ExecutorId> {
        let (now, pool) = (agenda.now(), &self.pools[index]);
        let (timeout, mut spare, mut released) = (pool.idle_timeout(), pool.above_minimum(fleet), Vec::new());
        let tracking = pool.settings().shuffle_tracking_timeout.unwrap_or(Duration::MAX);
        for id in pool.executors().collect::<Vec<_>>() {
            let can_hand_over = |fleet: &Fleet| demand.handovers.is_possible(id, fleet, now);
            if self.outdated.contains(&id)
                && !fleet.executor(id).is_going()
                && (can_hand_over(fleet) || !demand.needs_output_on(id))
            {
                fleet.set_retiring(id, true, agenda);
            }
            let is_busy = held.contains(&id) || fleet.recovery().awaits(id) || demand.keeps_busy(id);
            fleet.set_idle(id, !is_busy, now);
            let executor = fleet.executor(id);
            let (Some(since), is_going) = (executor.idle_since(), executor.is_going()) else { continue };
            let held_until = self.held_until.get(&id).copied().unwrap_or(Time::ZERO);
            let due = if is_going { now } else { (since + timeout).max(held_until) };
            // One that is unhealthy goes even from a pool at its minimum, which then replaces it.
            let is_kept = !is_going && spare == 0 && executor.unhealthy().is_none();
            if is_kept || executor.is_leaving() {
                continue;
            } else if due > now {
                review_by(due, agenda);
            } else if !demand.needs_output_on(id) || since + tracking <= now && !can_hand_over(fleet) {
                spare = spare.saturating_sub(u32::from(!is_going));
                released.push(self.release(index, id, fleet, agenda));
            } else if !is_going && can_hand_over(fleet) {
                spare = spare.saturating_sub(1);
                fleet.set_retiring(id, true, agenda);
            } else {
                self.held_until.insert(id, now + HOLDER_CHECKS);
                review_by(now + HOLDER_CHECKS, agenda);
            }
        }
        released
    }

    /// Work waits for a new executor. If the pool is full of output that has nowhere to go, some is given
    /// up, to be made again.
    fn make_room(
        &mut self,
        index: usize,
        demand: Demand,
        fleet: &mut Fleet,
        agenda: &mut Agenda,
    ) -> Option<ExecutorId> {
        let (now, pool) = (agenda.now(), &self.pools[index]);
        if pool.room() > 0 || pool.executors().count() < pool.launches().len() {
            return None;
        }
        let in_the_way = pool
            .executors()
            .filter(|&id| self.is_spent(id, fleet) && !demand.handovers.is_possible(id, fleet, now));
        let (since, id) = in_the_way.filter_map(|id| Some((fleet.executor(id).idle_since()?, id))).min()?;
        if since + LONGEST_IN_THE_WAY > now {
            review_by(since + LONGEST_IN_THE_WAY, agenda);
            return None;
        }
        Some(self.release(index, id, fleet, agenda))
    }

    /// It is cut off at once, so that the rest of this review does not count on it.
    fn release(
        &mut self,
        index: usize,
        id: ExecutorId,
        fleet: &mut Fleet,
        agenda: &mut Agenda,
    ) -> ExecutorId {
        fleet.disconnect(id, agenda);
        self.pools[index].stop(&fleet.name(id), agenda);
        id
    }

    /// Whether a pool's executor is only kept for what it runs or holds.
    fn is_spent(&self, id: ExecutorId, fleet: &Fleet) -> bool {
        let executor = fleet.executor(id);
        self.outdated.contains(&id) || executor.stored().cordoned || executor.unhealthy().is_some()
    }
}
