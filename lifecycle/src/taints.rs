//! Taints that change while an executor lives, and the evictions that `NoExecute` brings.

use gangway_common::placement::{Effect, Taint};
use gangway_common::{AttemptId, ExecutorId, Time};

use crate::Cluster;
use crate::attempt::Kind;

impl Cluster {
    /// Takes off the taints that `remove` picks, and adds others in place of any with their key and effect.
    pub fn retaint(&mut self, id: ExecutorId, remove: impl Fn(&Taint) -> bool, add: Vec<Taint>) {
        let now = self.now;
        self.edit_stored(id, |stored| {
            let taints = &mut stored.registration.traits.taints;
            taints.retain(|taint| !remove(taint));
            for new in add {
                if !taints.contains(&new) {
                    taints.retain(|old| (&old.key, old.effect) != (&new.key, new.effect));
                    taints.push(new.clone());
                    stored.added_taints.push((new, now));
                }
            }
            stored.added_taints.retain(|(taint, _)| taints.contains(taint));
        });
        self.effects.commit_first = true;
        if let Some(executor) = self.executors.get(&id) {
            self.admission.set_traits(id, executor.stored.registration.traits.clone());
            self.executors_changed();
            self.check_evictions_by(id, now);
        }
    }

    /// Has a new attempt evicted when its time is up.
    pub(crate) fn plan_eviction(&mut self, executor: ExecutorId, attempt: AttemptId) {
        if let Some((at, _)) = self.eviction(executor, attempt) {
            self.check_evictions_by(executor, at);
        }
    }

    fn check_evictions_by(&mut self, id: ExecutorId, at: Time) {
        let before = self.executors[&id].eviction_check;
        if at < before {
            self.eviction_checks.remove(&(before, id));
            self.eviction_checks.insert((at, id));
            self.executor_mut(id).eviction_check = at;
        }
    }

    pub(crate) fn evict_for_taints(&mut self) {
        while let Some(&(_, id)) = self.eviction_checks.first().filter(|&&(at, _)| at <= self.now) {
            self.eviction_checks.pop_first();
            self.executor_mut(id).eviction_check = Time::NEVER;
            for attempt in self.executors[&id].attempts.clone() {
                let Some((at, taint)) = self.eviction(id, attempt) else { continue };
                if at > self.now {
                    self.check_evictions_by(id, at);
                    continue;
                }
                let cause = format!("the taint {taint} evicted it from executor {}", self.executor_name(id));
                self.attempts.entry(attempt).and_modify(|attempt| attempt.evicted = Some((id, cause)));
                self.stop_attempt(attempt);
            }
        }
    }

    /// When the attempt must leave the executor, and for which taint.
    fn eviction(&self, id: ExecutorId, attempt: AttemptId) -> Option<(Time, &Taint)> {
        let stored = &self.executors[&id].stored;
        let mut taints = stored
            .registration
            .traits
            .taints
            .iter()
            .filter(|taint| taint.effect == Effect::NoExecute)
            .peekable();
        taints.peek()?;
        let attempt = self.attempts.get(&attempt).filter(|attempt| !attempt.stopping)?;
        let stages: Vec<_> = match &attempt.kind {
            Kind::Task(running) => vec![running.task.stage],
            Kind::Gang(gang) => gang.members_on(id).map(|task| task.stage).collect(),
        };
        let (plan, started) = (&self.jobs[&attempt.job].plan, attempt.started());
        let deadline = |taint| {
            let patience = stages.iter().filter_map(|&stage| plan[stage].rules.tolerates_for(taint)).min()?;
            let added = stored.added_taints.iter().find(|(added, _)| added == taint);
            Some((added.map_or(started, |&(_, at)| at.max(started)) + patience, taint))
        };
        taints.filter_map(deadline).min()
    }
}
