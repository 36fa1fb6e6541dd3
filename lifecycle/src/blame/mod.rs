//! Tells a broken executor from a broken job, and keeps work off the first.
//!
//! A retry goes elsewhere. An executor that fails what others run is kept from that region, and once it has
//! done so in two jobs, from all. A restart remembers only where each waiting task last failed.

mod setbacks;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gangway_admission::{Admission, RulesId, Slots};
use gangway_common::protocol::{Failure, Outcome};
use gangway_common::{ExecutorId, JobId, StageId, TaskId, Time};

use self::setbacks::{Conviction, Objection, Setback, Setbacks};
use crate::agenda::Agenda;
use crate::fleet::{Fleet, STREAK};
use crate::jobs::requests::slots_to_start;
use crate::jobs::verdicts::Ended;
use crate::jobs::{Job, TaskState};
use crate::record::{Cause, Verdict};
use crate::region::RegionId;
use crate::timers::Timer;

/// A shell exits with these when it cannot run a command. Later than this, the task had well begun.
const NO_SUCH_COMMAND: [i32; 2] = [126, 127];
const AT_THE_START: Duration = Duration::from_secs(10);
/// A task that no executor has been able to start is not tried on more than this many.
const MOST_STARTS: usize = 32;

/// It knows only the regions that have had a failure.
#[derive(Default)]
pub(crate) struct Blame {
    regions: BTreeMap<RegionId, Region>,
}

#[derive(Default)]
struct Region {
    setbacks: Setbacks,
    shunned: BTreeSet<ExecutorId>,
    /// For each of the region's own rules, those that keep it off `shunned` too.
    rules: BTreeMap<RulesId, RulesId>,
}

impl Blame {
    pub fn regions(&self) -> impl Iterator<Item = RegionId> {
        self.regions.keys().copied()
    }

    /// The rules that a region is queued with, in place of its own.
    pub fn rules(&self, region: RegionId, own: RulesId) -> RulesId {
        self.regions.get(&region).and_then(|region| region.rules.get(&own)).copied().unwrap_or(own)
    }

    /// The executors that a region keeps off, each with how it last failed there.
    pub fn shunned(&self, region: RegionId) -> Vec<(ExecutorId, String)> {
        let Some(Region { setbacks, shunned, .. }) = self.regions.get(&region) else { return Vec::new() };
        shunned.iter().filter_map(|&id| Some((id, setbacks.cause(id)?.to_owned()))).collect()
    }

    /// Whether it makes no difference which of the region's tasks the executor gets.
    pub fn is_clean(&self, region: RegionId, executor: ExecutorId) -> bool {
        self.regions.get(&region).is_none_or(|region| region.setbacks.is_clean(executor))
    }

    /// Notes an attempt that may have failed, and returns the verdict that is to stand. One that could not even
    /// start costs no retry while another executor might.
    pub fn weigh_failure(
        &mut self,
        job: &Job,
        ended: &Ended,
        verdict: Verdict,
        fleet: &Fleet,
        admission: &Admission,
        now: Time,
    ) -> Verdict {
        let Some((cause, unstarted)) = executors_part(job, ended) else { return verdict };
        let (leader, executor) = (job.leader(ended.task.stage), ended.dispatched.executor);
        let (task, setbacks) = (unit(job, ended.task), self.setbacks_mut(job, leader, fleet, now));
        let mut tried = setbacks.tried(task);
        let is_new = tried.insert(executor);
        let has_others = could_fit_without(&slots_to_start(job, leader, admission), &tried, fleet, admission);
        if !has_others {
            // It has been everywhere, so it goes round again.
            _ = setbacks.forget_task(task);
        }
        // A gang is judged when its last member has ended, and the executor can have gone by then.
        if fleet.has(executor) {
            let weight = if unstarted { STREAK } else { 1 };
            setbacks.failed(Setback { task, executor, weight, cause, ran: ended.end.ran }, now);
        }
        let is_hopeless = tried.len() >= MOST_STARTS && setbacks.has_failed_everywhere();
        let goes_elsewhere = unstarted && is_new && has_others && !is_hopeless;
        match verdict {
            Verdict::Failed { failure, executor, .. } if goes_elsewhere => {
                Verdict::Unstarted { failure, executor }
            }
            Verdict::Failed { last: true, .. } => {
                _ = setbacks.forget_task(task);
                verdict
            }
            _ => verdict,
        }
    }

    /// `task` is a blocking task, or any member of a gang. It shows that executors where it failed were at fault.
    pub fn weigh_success(
        &mut self,
        job: &Job,
        task: TaskId,
        executors: &[ExecutorId],
        fleet: &mut Fleet,
        agenda: &mut Agenda,
    ) {
        let id = job.region_id(task.stage);
        let Some(region) = self.regions.get_mut(&id) else { return };
        let executors = executors.iter().copied().filter(|&executor| fleet.has(executor)).collect();
        for Conviction { executor, weight, cause } in region.setbacks.succeeded(unit(job, task), &executors) {
            fleet.convict(executor, job.id(), weight, cause, agenda);
        }
        if !region.shunned.is_empty() {
            agenda.mark_changed(id);
        }
    }

    /// After a restart or a fallback, so that retries still go elsewhere.
    pub fn recall_failures(
        &mut self,
        job: &Job,
        stages: impl Iterator<Item = StageId>,
        fleet: &Fleet,
        now: Time,
    ) {
        for stage in stages {
            for (&index, note) in job[stage].notes() {
                let (history, executor) = (job[stage].task(index), note.dispatched.executor);
                let is_retry =
                    history.state == TaskState::Pending && !matches!(note.failure, Failure::Lost(_));
                if is_retry && fleet.has(executor) {
                    // A failure that has cost no retry was one to start.
                    let weight = if history.failures() == 0 { STREAK } else { 1 };
                    let (task, cause) = (unit(job, TaskId { stage, index }), note.failure.to_string());
                    let setback = Setback { task, executor, weight, cause, ran: history.ran() };
                    self.setbacks_mut(job, job.leader(stage), fleet, now).failed(setback, now);
                }
            }
        }
    }

    /// Has a task's next attempt go to another executor, and blames nobody.
    pub fn steer_away(
        &mut self,
        job: &Job,
        task: TaskId,
        executor: ExecutorId,
        cause: String,
        fleet: &Fleet,
        now: Time,
    ) {
        let setback = Setback { task: unit(job, task), executor, weight: 0, cause, ran: Duration::ZERO };
        self.setbacks_mut(job, job.leader(task.stage), fleet, now).failed(setback, now);
    }

    /// The executors that a ready region should keep off, if they are not those that it does.
    pub fn reconsider(
        &self,
        job: &Job,
        leader: StageId,
        fleet: &Fleet,
        admission: &Admission,
        agenda: &mut Agenda,
    ) -> Option<BTreeSet<ExecutorId>> {
        let id = job.region_id(leader);
        let region = self.regions.get(&id)?;
        let (shunned, lapse) =
            executors_to_shun(&region.setbacks, job, leader, fleet, admission, agenda.now());
        agenda.timers().set_by(Timer::Objection(id), lapse);
        (shunned != region.shunned).then_some(shunned)
    }

    /// For a region that is not queued.
    pub fn shun(
        &mut self,
        job: &Job,
        leader: StageId,
        shunned: BTreeSet<ExecutorId>,
        admission: &mut Admission,
    ) {
        let Some(region) = self.regions.get_mut(&job.region_id(leader)) else { return };
        let mut rules = BTreeMap::new();
        for Slots { rules: own, .. } in slots_to_start(job, leader, admission) {
            rules.entry(own).or_insert_with(|| admission.hold_rules_without(own, &shunned));
        }
        region.shunned = shunned;
        std::mem::replace(&mut region.rules, rules)
            .into_values()
            .for_each(|old| admission.release_rules(old));
    }

    /// Which task of a stage the executor gets. `None` if an earlier dispatch of the same offers has taken the
    /// last that it should have.
    pub fn pick_task(
        &mut self,
        job: &Job,
        stage: StageId,
        executor: ExecutorId,
        fleet: &Fleet,
        admission: &Admission,
        agenda: &mut Agenda,
    ) -> Option<u32> {
        let (id, now, waiting) =
            (job.region_id(stage), agenda.now(), || fleet.recovery().startable(job, stage));
        let Some(Region { setbacks, shunned, .. }) = self.regions.get_mut(&id) else {
            return waiting().next();
        };
        let is_clean = setbacks.is_clean(executor);
        if !is_clean || !shunned.is_empty() {
            agenda.mark_changed(id);
        }
        if !is_clean && executors_to_shun(setbacks, job, stage, fleet, admission, now).0.contains(&executor) {
            return None;
        }
        let task = setbacks.task_for(executor, waiting()).or(waiting().next())?;
        setbacks.dispatched(executor, now);
        Some(task)
    }

    pub fn forget_executor(&mut self, executor: ExecutorId) {
        self.regions.values_mut().for_each(|region| region.setbacks.forget_executor(executor));
    }

    /// For a region that is not queued.
    pub fn forget_region(&mut self, id: RegionId, admission: &mut Admission) {
        if let Some(region) = self.regions.remove(&id) {
            region.rules.into_values().for_each(|shunning| admission.release_rules(shunning));
        }
    }

    pub fn forget_job(&mut self, job: JobId, admission: &mut Admission) {
        while let Some((&id, _)) = self.regions.range(RegionId::all_of(job)).next() {
            self.forget_region(id, admission);
        }
    }

    fn setbacks_mut(&mut self, job: &Job, leader: StageId, fleet: &Fleet, now: Time) -> &mut Setbacks {
        let begin = || {
            let mut region = Region::default();
            for &executor in job[leader].entrusted().executors.iter().filter(|&&executor| fleet.has(executor))
            {
                region.setbacks.dispatched(executor, now);
            }
            region
        };
        &mut self.regions.entry(job.region_id(leader)).or_insert_with(begin).setbacks
    }
}

/// A gang fails and is retried as one task.
fn unit(job: &Job, task: TaskId) -> u32 {
    if job.is_gang(task.stage) { 0 } else { task.index }
}

/// What went wrong, if that can be the executor's fault, and whether the task counts as never begun.
fn executors_part(job: &Job, Ended { task, end, .. }: &Ended) -> Option<(String, bool)> {
    let (is_gang, may_repeat) = (job.is_gang(task.stage), || job.runs_once(task.stage).is_none());
    match &end.cause {
        _ if !job.is_active() => None,
        // The other members of a gang can have started.
        Cause::Reported(Outcome::Unstarted(cause)) => Some((cause.clone(), !is_gang || may_repeat())),
        Cause::Reported(Outcome::Failed(failure)) => {
            let lacks_command = matches!(failure, Failure::Exit(code) if NO_SUCH_COMMAND.contains(code));
            Some((failure.to_string(), lacks_command && end.ran < AT_THE_START && may_repeat()))
        }
        // In a gang, that can as well be a peer's doing.
        Cause::Reported(Outcome::Interrupted(cause)) if !is_gang => Some((cause.clone(), false)),
        _ => None,
    }
}

/// An executor whose connection is down counts, since it is back or given up before long.
fn could_fit_without(
    slots: &[Slots],
    left_out: &BTreeSet<ExecutorId>,
    fleet: &Fleet,
    admission: &Admission,
) -> bool {
    admission.could_fit_on(slots, |id| !left_out.contains(&id) && fleet.executor(id).is_willing())
}

/// The executors that a ready region should keep off now, and when that may change by itself.
fn executors_to_shun(
    setbacks: &Setbacks,
    job: &Job,
    leader: StageId,
    fleet: &Fleet,
    admission: &Admission,
    now: Time,
) -> (BTreeSet<ExecutorId>, Time) {
    let most = if job.is_gang(leader) { 1 } else { usize::MAX };
    let mut objections = setbacks.objections(|| fleet.recovery().startable(job, leader).take(most), now);
    let lapses = objections.iter().filter_map(|&(_, objection)| match objection {
        Objection::Retry(at) => Some(at),
        Objection::Suspect(at) => at,
    });
    let (lapse, slots) = (lapses.min().unwrap_or(Time::NEVER), slots_to_start(job, leader, admission));
    // Work that could run nowhere else does not wait. The weaker objections are the first to go.
    while !objections.is_empty() {
        let shunned: BTreeSet<_> = objections.iter().map(|&(executor, _)| executor).collect();
        if could_fit_without(&slots, &shunned, fleet, admission) {
            return (shunned, lapse);
        }
        objections.retain(|(_, objection)| matches!(objection, Objection::Suspect(_)));
        if objections.len() == shunned.len() {
            break;
        }
    }
    (BTreeSet::new(), lapse)
}
