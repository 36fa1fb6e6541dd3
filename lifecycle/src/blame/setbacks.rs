//! Where one region's tasks have failed, and so which executors it would rather not use.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gangway_common::{ExecutorId, Time};

use crate::fleet::STREAK;

/// How long a retry waits for another executor, when nothing shows that its own is at fault.
const PATIENCE: Duration = Duration::from_secs(30);
/// An executor stands out when it has had a streak of failures that is so unlikely by chance.
const CHANCE: f64 = 0.001;
/// How long one that stands out gets none of the region's tasks. It doubles each time.
const FIRST_BAR: Duration = Duration::from_secs(5);
const LONGEST_BAR: Duration = Duration::from_secs(600);
/// How far down the queue a task is looked for that has not failed on some executor.
const SEARCHED: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Objection {
    /// All that waits has failed there. It lapses at this time.
    Retry(Time),
    /// It fails what others do not. With no time, it lasts as long as that is so.
    Suspect(Option<Time>),
}

/// An executor has failed what another then ran.
#[derive(Debug, PartialEq)]
pub(crate) struct Conviction {
    pub executor: ExecutorId,
    pub weight: u32,
    pub cause: String,
}

/// One failed attempt.
pub(crate) struct Setback {
    pub task: u32,
    pub executor: ExecutorId,
    /// How many failures in a row it counts for. With none, the task only goes elsewhere.
    pub weight: u32,
    pub cause: String,
    pub ran: Duration,
}

/// How the region has fared on one executor since its first failure anywhere.
#[derive(Default)]
struct Tally {
    /// The unfinished tasks that have failed here, each with its weight.
    failed: BTreeMap<u32, u32>,
    failures: u32,
    successes: u32,
    streak: u32,
    last_failure: Time,
    cause: String,
    bars: u32,
    barred_until: Time,
    /// After a bar it gets one task, and no more until that has outlived the last that failed by this much.
    trial: Option<Duration>,
}

#[derive(Default)]
pub(crate) struct Setbacks {
    tallies: BTreeMap<ExecutorId, Tally>,
    /// Where each unfinished task has failed.
    tried: BTreeMap<u32, BTreeSet<ExecutorId>>,
    /// Barred since the region's last success.
    accused: BTreeSet<ExecutorId>,
}

impl Setbacks {
    pub fn dispatched(&mut self, executor: ExecutorId, now: Time) {
        let tally = self.tallies.entry(executor).or_default();
        if let Some(trial) = tally.trial.take() {
            tally.barred_until = now + trial;
        }
    }

    pub fn failed(&mut self, Setback { task, executor, weight, cause, ran }: Setback, now: Time) {
        let tally = self.tallies.entry(executor).or_default();
        // One bad task says nothing of an executor, however often it fails there.
        if self.tried.entry(task).or_default().insert(executor) {
            tally.failed.insert(task, weight);
            tally.streak += weight;
        }
        (tally.failures, tally.last_failure, tally.cause) =
            (tally.failures + u32::from(weight > 0), now, cause);
        let is_barred = tally.trial.is_some() && now < tally.barred_until;
        if !is_barred
            && self.stands_out(executor, self.usual_rate())
            && let Some(tally) = self.tallies.get_mut(&executor)
        {
            tally.barred_until =
                now + FIRST_BAR.saturating_mul(2u32.saturating_pow(tally.bars)).min(LONGEST_BAR);
            (tally.bars, tally.trial) =
                (tally.bars + 1, Some(ran.saturating_mul(2) + Duration::from_secs(1)));
            self.accused.insert(executor);
        }
    }

    /// A task has succeeded on these executors, which shows others to have been at fault.
    pub fn succeeded(&mut self, task: u32, executors: &BTreeSet<ExecutorId>) -> Vec<Conviction> {
        for &executor in executors {
            let tally = self.tallies.entry(executor).or_default();
            (tally.streak, tally.bars, tally.barred_until, tally.trial) = (0, 0, Time::ZERO, None);
            tally.successes += 1;
        }
        let mut weights: BTreeMap<_, _> = self.forget_task(task).collect();
        for executor in std::mem::take(&mut self.accused) {
            weights.extend(self.stands_out(executor, self.usual_rate()).then_some((executor, STREAK)));
        }
        let guilty =
            weights.into_iter().filter(|(executor, weight)| *weight > 0 && !executors.contains(executor));
        guilty
            .map(|(executor, weight)| Conviction {
                executor,
                weight,
                cause: self.tallies[&executor].cause.clone(),
            })
            .collect()
    }

    /// Gives the executors where it had failed, each with the weight of that.
    pub fn forget_task(&mut self, task: u32) -> impl Iterator<Item = (ExecutorId, u32)> + use<> {
        let tried = self.tried.remove(&task).unwrap_or_default().into_iter();
        let weigh = |executor| Some((executor, self.tallies.get_mut(&executor)?.failed.remove(&task)?));
        tried.filter_map(weigh).collect::<Vec<_>>().into_iter()
    }

    pub fn forget_executor(&mut self, executor: ExecutorId) {
        self.tallies.remove(&executor);
        self.accused.remove(&executor);
    }

    /// The executors on which the task has failed.
    pub fn tried(&self, task: u32) -> BTreeSet<ExecutorId> {
        self.tried.get(&task).cloned().unwrap_or_default()
    }

    pub fn has_failed_everywhere(&self) -> bool {
        self.tallies.values().all(|tally| tally.failures > 0 && tally.successes == 0)
    }

    /// Whether it makes no difference which tasks the executor gets.
    pub fn is_clean(&self, executor: ExecutorId) -> bool {
        self.tallies.get(&executor).is_none_or(|tally| tally.failed.is_empty() && tally.streak == 0)
    }

    /// The first of the waiting tasks that has not failed on the executor.
    pub fn task_for(&self, executor: ExecutorId, waiting: impl Iterator<Item = u32>) -> Option<u32> {
        let tally = self.tallies.get(&executor);
        waiting.take(SEARCHED).find(|task| tally.is_none_or(|tally| !tally.failed.contains_key(task)))
    }

    pub fn cause(&self, executor: ExecutorId) -> Option<&str> {
        self.tallies.get(&executor).map(|tally| tally.cause.as_str())
    }

    pub fn objections<W: Iterator<Item = u32>>(
        &self,
        waiting: impl Fn() -> W,
        now: Time,
    ) -> Vec<(ExecutorId, Objection)> {
        let usual_rate = self.usual_rate();
        let object = |(&executor, tally): (&ExecutorId, &Tally)| {
            let has_failed_all = !tally.failed.is_empty() && self.task_for(executor, waiting()).is_none();
            let objection = match self.stands_out(executor, usual_rate) {
                true if now < tally.barred_until => Objection::Suspect(Some(tally.barred_until)),
                true if has_failed_all => Objection::Suspect(None),
                false if has_failed_all && now < tally.last_failure + PATIENCE => {
                    Objection::Retry(tally.last_failure + PATIENCE)
                }
                _ => return None,
            };
            Some((executor, objection))
        };
        self.tallies.iter().filter_map(object).collect()
    }

    /// How often the region's tasks fail where they fail the least. With one executor there is no telling.
    fn usual_rate(&self) -> f64 {
        let rate =
            |tally: &Tally| f64::from(tally.failures) / f64::from((tally.failures + tally.successes).max(1));
        if self.tallies.len() < 2 { 0.0 } else { self.tallies.values().map(rate).fold(1.0, f64::min) }
    }

    fn stands_out(&self, executor: ExecutorId, usual_rate: f64) -> bool {
        let streak = self.tallies[&executor].streak;
        streak >= STREAK && usual_rate.powf(streak.into()) < CHANCE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BAD: ExecutorId = ExecutorId(1);
    const GOOD: ExecutorId = ExecutorId(2);

    fn fail(setbacks: &mut Setbacks, executor: ExecutorId, tasks: impl IntoIterator<Item = u32>, now: Time) {
        for task in tasks {
            setbacks.dispatched(executor, now);
            setbacks.failed(
                Setback { task, executor, weight: 1, cause: "it broke".into(), ran: Duration::ZERO },
                now,
            );
        }
    }

    #[test]
    fn a_retry_waits_for_another_executor_but_not_for_ever() {
        let mut setbacks = Setbacks::default();
        fail(&mut setbacks, BAD, [0, 0, 0, 0], Time::ZERO);
        let lapse = Time::ZERO + PATIENCE;
        assert_eq!(setbacks.objections(|| 0..1, Time::ZERO), [(BAD, Objection::Retry(lapse))]);
        assert_eq!(
            (setbacks.objections(|| 0..2, Time::ZERO), setbacks.task_for(BAD, 0..2)),
            (vec![], Some(1))
        );
        assert_eq!(setbacks.objections(|| 0..1, lapse), []);
    }

    #[test]
    fn an_executor_that_fails_what_others_run_is_barred_for_a_growing_time() {
        let (mut setbacks, mut now) = (Setbacks::default(), Time::ZERO);
        setbacks.dispatched(GOOD, now);
        fail(&mut setbacks, BAD, 0..2, now);
        for (task, seconds) in (2..).zip([5, 10, 20]) {
            fail(&mut setbacks, BAD, [task], now);
            let until = now + Duration::from_secs(seconds);
            assert_eq!(setbacks.objections(|| 0..99, now), [(BAD, Objection::Suspect(Some(until)))]);
            now = until;
            assert_eq!(setbacks.objections(|| 0..99, now), []);
        }
        assert_eq!(setbacks.objections(|| 0..5, now), [(BAD, Objection::Suspect(None))]);
        let conviction = Conviction { executor: BAD, weight: STREAK, cause: "it broke".into() };
        assert_eq!(setbacks.succeeded(50, &[GOOD].into()), [conviction]);
    }

    #[test]
    fn tasks_that_fail_everywhere_bar_no_executor() {
        let mut setbacks = Setbacks::default();
        fail(&mut setbacks, BAD, 0..20, Time::ZERO);
        fail(&mut setbacks, GOOD, [20], Time::ZERO);
        assert_eq!(setbacks.objections(|| 21..99, Time::ZERO), []);
    }
}
