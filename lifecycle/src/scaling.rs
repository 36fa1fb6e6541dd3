//! Decides when pools grow and shrink.

use std::collections::BTreeSet;
use std::time::Duration;

use gangway_admission::{Need, Prospect, Slots};
use gangway_common::units::brief;
use gangway_common::{ExecutorId, StageId, Time};
use rustc_hash::FxHashSet;

use crate::membership::Parting;
use crate::pools::{Launch, LaunchState, Pool};
use crate::{Cluster, Job};

/// A review looks at all that waits, so changes are gathered for this long.
const REVIEW_SPACING: Duration = Duration::from_millis(100);
/// How often an idle executor that holds needed output looks for a way out.
const HOLDER_CHECKS: Duration = Duration::from_secs(1);
/// How long an executor that is of no more use may keep a full pool from replacing it.
const LONGEST_IN_THE_WAY: Duration = Duration::from_secs(5);
const SHORTEST_DEFAULT_IDLE: Duration = Duration::from_secs(10);
const LONGEST_DEFAULT_IDLE: Duration = Duration::from_secs(600);

impl Pool {
    /// An executor that is quick to replace is not worth keeping idle. Half its boot time costs jobs little.
    pub fn idle_timeout(&self) -> Duration {
        let usual = self.boot_time.map_or(Duration::from_secs(60), |boot| boot / 2);
        self.settings.idle_timeout.unwrap_or(usual.clamp(SHORTEST_DEFAULT_IDLE, LONGEST_DEFAULT_IDLE))
    }

    pub(crate) fn prospect(&self, more: u32) -> Prospect<'_> {
        let (pending, boot_time) = (self.requests().count() as u32, self.boot_time.unwrap_or_default());
        Prospect { traits: &self.settings.traits, capacity: &self.capacity, pending, more, boot_time }
    }
}

impl Cluster {
    /// Something has happened that may change what pools should have.
    pub(crate) fn note_demand(&mut self) {
        if !self.pools.is_empty() {
            self.review_pools_by(self.pools_reviewed_at + REVIEW_SPACING);
        }
    }

    fn review_pools_by(&mut self, at: Time) {
        self.review_pools_at = self.review_pools_at.min(at);
    }

    pub(crate) fn review_pools(&mut self) {
        if self.now < self.review_pools_at {
            return;
        }
        (self.pools_reviewed_at, self.review_pools_at) = (self.now, Time::NEVER);
        (0..self.pools.len()).for_each(|index| self.expire_requests(index));
        // Work goes past a pool whose launches are failing, to any other that can run it.
        let mut order: Vec<_> = (0..self.pools.len()).collect();
        order.sort_by_key(|&index| self.pools[index].retry_at() > self.now);
        let is_replaceable = |launch: &&Launch| match launch.state {
            LaunchState::Requested(_) => false,
            LaunchState::Live(id) => self.is_spent(id),
            LaunchState::Stopping => true,
        };
        let replaceable = |pool: &Pool| pool.launches.values().filter(is_replaceable).count() as u32;
        let pools = order.iter().map(|&index| &self.pools[index]);
        let prospects: Vec<_> = pools
            .map(|pool| pool.prospect((pool.room() + replaceable(pool)).min(pool.settings.max_executors)))
            .collect();
        let growth = self.admission.plan_growth(&prospects, &self.unqueued_work());
        for (index, need) in order.into_iter().zip(growth.needs) {
            self.grow(index, need);
            self.cancel_unneeded(index, need);
            self.shrink(index, &growth.held);
            if need.more_for_gangs + need.more_for_tasks > 0 {
                self.make_room(index);
            }
        }
    }

    /// The regions that wait for an answer from an executor.
    fn unqueued_work(&self) -> Vec<Vec<Slots>> {
        let asking = self.questions.unanswered().filter_map(|(job, stage)| {
            self.job(job).filter(|job| job.is_active()).map(|job| (job.id, job.leader(stage)))
        });
        asking
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(|(job, leader)| self.slots_to_start(&self.jobs[&job], leader))
            .collect()
    }

    /// The least with which a region gets anywhere.
    pub(crate) fn slots_to_start(&self, job: &Job, leader: StageId) -> Vec<Slots> {
        if job[leader].is_gang() && !job[leader].is_settled() {
            return self.gang_slots(job, &job.region(leader));
        }
        vec![self.task_request(job, leader).one_slot()]
    }

    fn expire_requests(&mut self, index: usize) {
        let (pool, mut expired, mut next) = (&self.pools[index], Vec::new(), Time::NEVER);
        let timeout = pool.settings.launch_timeout;
        for (name, request) in pool.requests() {
            if request.at + timeout > self.now {
                next = next.min(request.at + timeout);
                continue;
            }
            let note = request.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
            expired.push((name.clone(), format!("it did not register within {}{note}", brief(timeout))));
        }
        expired.into_iter().for_each(|(name, cause)| self.fail_launch(&name, cause));
        self.review_pools_by(next);
    }

    /// The executors that stay unless the pool lets them go, and those on their way.
    fn size(&self, index: usize) -> u32 {
        let pool = &self.pools[index];
        (pool.executors().filter(|id| !self.executors[id].is_going()).count() + pool.requests().count())
            as u32
    }

    fn grow(&mut self, index: usize, need: Need) {
        let (now, size, pool) = (self.now, self.size(index), &mut self.pools[index]);
        let (retry_at, pause) = (pool.retry_at(), pool.settings.backlog_timeout);
        let is_initial = !std::mem::replace(&mut pool.has_begun, true);
        let least =
            pool.settings.min_executors.max(if is_initial { pool.settings.initial_executors } else { 0 });
        let (mut count, mut next) = (least.saturating_sub(size), Time::NEVER);
        pool.ramp =
            (need.more_for_gangs + need.more_for_tasks > 0).then(|| pool.ramp.unwrap_or((now + pause, 1)));
        if let Some((at, step)) = &mut pool.ramp {
            if (*at).max(retry_at) <= now {
                count = count.max(need.more_for_gangs + need.more_for_tasks.min(*step));
                (*at, *step) = (now + pause, step.saturating_mul(2));
            }
            next = (*at).max(now + REVIEW_SPACING);
        }
        if retry_at > now {
            self.review_pools_by(retry_at);
        } else if self.pools[index].room() > 0 {
            self.request_executors(index, count, is_initial);
            self.review_pools_by(next);
        }
    }

    /// Those asked for last go first. They get a moment, since demand dips between a job's stages.
    fn cancel_unneeded(&mut self, index: usize, need: Need) {
        let (now, size, pool) = (self.now, self.size(index), &mut self.pools[index]);
        let (spare, grace) =
            (size.saturating_sub(pool.settings.min_executors) as usize, pool.settings.backlog_timeout);
        let mut requests: Vec<_> = pool
            .launches
            .iter_mut()
            .filter_map(|(name, launch)| match &mut launch.state {
                LaunchState::Requested(request) if request.at < now => Some((name, request)),
                _ => None,
            })
            .collect();
        requests.sort_by_key(|(_, request)| request.at);
        let needed = requests.len().saturating_sub(spare).max(need.pending as usize);
        let (mut cancelled, mut next) = (Vec::new(), Time::NEVER);
        for (position, (name, request)) in requests.into_iter().enumerate() {
            request.unneeded_since =
                (position >= needed && !request.is_initial).then(|| request.unneeded_since.unwrap_or(now));
            match request.unneeded_since.map(|since| since + grace) {
                Some(due) if due <= now => cancelled.push(name.clone()),
                due => next = next.min(due.unwrap_or(Time::NEVER)),
            }
        }
        cancelled.iter().for_each(|name| self.stop_launch(name));
        self.review_pools_by(next);
    }

    fn shrink(&mut self, index: usize, held: &FxHashSet<ExecutorId>) {
        let (now, pool) = (self.now, &self.pools[index]);
        let (timeout, mut spare) =
            (pool.idle_timeout(), self.size(index).saturating_sub(pool.settings.min_executors));
        let tracking = pool.settings.shuffle_tracking_timeout.unwrap_or(Duration::MAX);
        for id in pool.executors().collect::<Vec<_>>() {
            if self.executors[&id].outdated
                && !self.executors[&id].is_going()
                && (self.can_hand_over(id) || !self.holds_needed_output(id))
            {
                self.set_retiring(id, true);
            }
            let is_busy = held.contains(&id) || self.is_busy(id);
            let executor = self.executor_mut(id);
            executor.idle_since = (!is_busy).then(|| executor.idle_since.unwrap_or(now));
            let (Some(since), is_going) = (executor.idle_since, executor.is_going()) else { continue };
            let due = if is_going { now } else { (since + timeout).max(executor.held_until) };
            // One that is unhealthy goes even from a pool at its minimum, which then replaces it.
            let is_kept = !is_going && spare == 0 && executor.standing.unhealthy().is_none();
            if is_kept || executor.leaving {
                continue;
            } else if due > now {
                self.review_pools_by(due);
            } else if !self.holds_needed_output(id) || since + tracking <= now && !self.can_hand_over(id) {
                spare = spare.saturating_sub(u32::from(!is_going));
                self.lose_executor(id, Parting::Released);
            } else if !is_going && self.can_hand_over(id) {
                spare = spare.saturating_sub(1);
                self.set_retiring(id, true);
            } else {
                self.executor_mut(id).held_until = now + HOLDER_CHECKS;
                self.review_pools_by(now + HOLDER_CHECKS);
            }
        }
    }

    /// Whether a pool's executor is only kept for what it runs or holds.
    fn is_spent(&self, id: ExecutorId) -> bool {
        let executor = &self.executors[&id];
        executor.outdated || executor.stored.draining || executor.standing.unhealthy().is_some()
    }

    /// Work waits for a new executor. If the pool is full of output that has nowhere to go, some is given
    /// up, to be made again.
    fn make_room(&mut self, index: usize) {
        let pool = &self.pools[index];
        if pool.room() > 0 || pool.executors().count() < pool.launches.len() {
            return;
        }
        let in_the_way = pool.executors().filter(|&id| self.is_spent(id) && !self.can_hand_over(id));
        match in_the_way
            .filter_map(|id| Some((self.executors[&id].idle_since? + LONGEST_IN_THE_WAY, id)))
            .min()
        {
            Some((due, id)) if due <= self.now => self.lose_executor(id, Parting::Released),
            Some((due, _)) => self.review_pools_by(due),
            None => {}
        }
    }

    fn is_busy(&self, id: ExecutorId) -> bool {
        let executor = &self.executors[&id];
        !executor.attempts.is_empty()
            || self.recovery.awaits(id)
            || !executor.asked.is_empty()
            || self.is_receiving(id)
            || self.admission.usage(id).reserved.is_some()
    }
}
