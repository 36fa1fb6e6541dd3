//! Tells a broken executor from a broken job, and keeps work off the first.
//!
//! A retry goes elsewhere. An executor that fails what others run is kept from that region, and once it has
//! done so in two jobs, from all. A restart remembers only where each waiting task last failed.

mod setbacks;
mod standing;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gangway_admission::{RulesId, Slots};
use gangway_common::protocol::{Failure, Outcome};
use gangway_common::units::brief;
use gangway_common::{ExecutorId, JobId, StageId, TaskId, Time};

pub use standing::Fault;
pub(crate) use standing::Standing;

use self::setbacks::{Conviction, Objection, STREAK, Setback, Setbacks};
use crate::attempt::{Attempt, Kind};
use crate::queueing::work;
use crate::record::{Cause, End, Verdict};
use crate::{Cluster, Job, TaskState};

/// A shell exits with these when it cannot run a command. Later than this, the task had well begun.
const NO_SUCH_COMMAND: [i32; 2] = [126, 127];
const AT_THE_START: Duration = Duration::from_secs(10);
/// A task that no executor has been able to start is not tried on more than this many.
const MOST_STARTS: usize = 32;

/// For the regions that have had a failure, by their leaders.
#[derive(Default)]
pub(crate) struct Blame {
    regions: BTreeMap<(JobId, StageId), Region>,
    /// When an objection of a region lapses.
    lapses: BTreeSet<(Time, JobId, StageId)>,
    /// When each executor that is set aside comes back.
    returns: BTreeSet<(Time, ExecutorId)>,
}

#[derive(Default)]
struct Region {
    setbacks: Setbacks,
    shunned: BTreeSet<ExecutorId>,
    /// For each of the region's own rules, those that keep it off `shunned` too.
    rules: BTreeMap<RulesId, RulesId>,
}

impl Blame {
    pub fn deadline(&self) -> Option<Time> {
        let lapse = self.lapses.first().map(|&(at, ..)| at);
        lapse.into_iter().chain(self.returns.first().map(|&(at, _)| at)).min()
    }

    pub fn regions(&self) -> impl Iterator<Item = (JobId, StageId)> {
        self.regions.keys().copied()
    }

    /// The rules that a region is queued with, in place of its own.
    pub fn rules(&self, job: JobId, leader: StageId, own: RulesId) -> RulesId {
        self.regions.get(&(job, leader)).and_then(|region| region.rules.get(&own)).copied().unwrap_or(own)
    }

    /// The executors that a region keeps off, each with how it last failed there.
    pub fn shunned(&self, job: JobId, leader: StageId) -> Vec<(ExecutorId, String)> {
        let Some(Region { setbacks, shunned, .. }) = self.regions.get(&(job, leader)) else {
            return Vec::new();
        };
        shunned.iter().filter_map(|&id| Some((id, setbacks.cause(id)?.to_owned()))).collect()
    }

    pub fn is_clean(&self, job: JobId, stage: StageId, executor: ExecutorId) -> bool {
        self.regions.get(&(job, stage)).is_none_or(|region| region.setbacks.is_clean(executor))
    }

    pub fn forget_executor(&mut self, executor: ExecutorId) {
        self.regions.values_mut().for_each(|region| region.setbacks.forget_executor(executor));
        self.returns.retain(|&(_, id)| id != executor);
    }
}

/// A gang fails and is retried as one task.
fn unit(job: &Job, task: TaskId) -> u32 {
    if job[task.stage].is_gang() { 0 } else { task.index }
}

impl Cluster {
    /// Notes an attempt that has failed. One that could not even start costs no retry while another executor might.
    pub(crate) fn weigh_failure(
        &mut self,
        id: JobId,
        task: TaskId,
        executor: ExecutorId,
        end: &End,
        verdict: Verdict,
    ) -> Verdict {
        let job = &self.jobs[&id];
        let (leader, is_gang) = (job.leader(task.stage), job[task.stage].is_gang());
        let may_repeat = || job.region(leader).iter().all(|&stage| job.plan[stage].rerun);
        let (cause, unstarted) = match (&end.cause, &verdict) {
            _ if !job.is_active() => return verdict,
            // The other members of a gang can have started.
            (Cause::Reported(Outcome::Unstarted(cause)), _) => (cause.clone(), !is_gang || may_repeat()),
            (Cause::Reported(Outcome::Failed(failure)), _) => {
                let lacks_command = matches!(failure, Failure::Exit(code) if NO_SUCH_COMMAND.contains(code));
                (failure.to_string(), lacks_command && end.ran < AT_THE_START && may_repeat())
            }
            // In a gang, that can as well be a peer's doing.
            (Cause::Reported(Outcome::Interrupted(cause)), _) if !is_gang => (cause.clone(), false),
            _ => return verdict,
        };
        let (task, slots) = (unit(job, task), self.slots_to_start(job, leader));
        let mut tried = self.setbacks_mut(id, leader).tried(task);
        let is_new = tried.insert(executor);
        let has_others = self.could_fit_without(&slots, &tried);
        // A gang is judged when its last member has ended, and the executor can have gone by then.
        let (now, is_there) = (self.now, self.has_executor(executor));
        let setbacks = self.setbacks_mut(id, leader);
        if !has_others {
            // It has been everywhere, so it goes round again.
            _ = setbacks.forget_task(task);
        }
        let weight = if unstarted { STREAK } else { 1 };
        if is_there {
            setbacks.failed(Setback { task, executor, weight, cause, ran: end.ran }, now);
        }
        let is_hopeless = tried.len() >= MOST_STARTS && setbacks.has_failed_everywhere();
        match verdict {
            Verdict::Failed { failure, executor, .. }
                if unstarted && is_new && has_others && !is_hopeless =>
            {
                Verdict::Unstarted { failure, executor }
            }
            Verdict::Failed { last: true, .. } => {
                _ = setbacks.forget_task(task);
                verdict
            }
            _ => verdict,
        }
    }

    /// An executor whose connection is down counts, since it is back or given up before long.
    fn could_fit_without(&self, slots: &[Slots], left_out: &BTreeSet<ExecutorId>) -> bool {
        self.admission.could_fit_on(slots, |id| !left_out.contains(&id) && self.executors[&id].is_willing())
    }

    /// After a restart or a fallback, so that retries still go elsewhere.
    pub(crate) fn recall_failures(&mut self, id: JobId, stages: impl Iterator<Item = StageId>) {
        let (job, now, mut recalled) = (&self.jobs[&id], self.now, Vec::new());
        for stage in stages {
            for (&index, note) in &job[stage].notes {
                let (task, cause) = (job[stage].task(index), note.failure.to_string());
                let is_retry = task.state == TaskState::Pending && !matches!(note.failure, Failure::Lost(_));
                if is_retry && self.has_executor(note.launch.executor) {
                    // A failure that has cost no retry was one to start.
                    let weight = if task.failures == 0 { STREAK } else { 1 };
                    let (executor, unit) = (note.launch.executor, unit(job, TaskId { stage, index }));
                    recalled.push((
                        job.leader(stage),
                        Setback { task: unit, executor, weight, cause, ran: task.ran() },
                    ));
                }
            }
        }
        recalled.into_iter().for_each(|(leader, setback)| self.setbacks_mut(id, leader).failed(setback, now));
    }

    /// Has a task's next attempt go to another executor, and blames nobody.
    pub(crate) fn steer_away(&mut self, id: JobId, task: TaskId, executor: ExecutorId, cause: String) {
        let (job, now) = (&self.jobs[&id], self.now);
        let (leader, task) = (job.leader(task.stage), unit(job, task));
        let setback = Setback { task, executor, weight: 0, cause, ran: Duration::ZERO };
        self.setbacks_mut(id, leader).failed(setback, now);
    }

    fn setbacks_mut(&mut self, id: JobId, leader: StageId) -> &mut Setbacks {
        let begin = || {
            let mut region = Region::default();
            let entrusted = self.jobs[&id][leader].entrusted.executors.iter();
            for &executor in entrusted.filter(|executor| self.executors.contains_key(executor)) {
                region.setbacks.launched(executor, self.now);
            }
            region
        };
        &mut self.blame.regions.entry((id, leader)).or_insert_with(begin).setbacks
    }

    /// `task` is a blocking task, or any member of a gang.
    pub(crate) fn weigh_success(
        &mut self,
        id: JobId,
        task: TaskId,
        executors: impl Iterator<Item = ExecutorId> + Clone,
    ) {
        for executor in executors.clone() {
            if let Some(executor) = self.executors.get_mut(&executor) {
                executor
                    .standing
                    .note_success(self.now, |job| self.jobs.get(&job).is_some_and(|job| job.is_active()));
            }
        }
        let job = &self.jobs[&id];
        let leader = job.leader(task.stage);
        let Some(region) = self.blame.regions.get_mut(&(id, leader)) else { return };
        let executors = executors.filter(|executor| self.executors.contains_key(executor)).collect();
        let convictions = region.setbacks.succeeded(unit(job, task), &executors);
        if !region.shunned.is_empty() {
            self.review(id, leader);
        }
        convictions.into_iter().for_each(|conviction| self.convict(id, conviction));
    }

    fn convict(&mut self, job: JobId, Conviction { executor, weight, cause }: Conviction) {
        if self.executor_mut(executor).standing.convict(job, weight, cause) {
            self.set_aside(executor);
        }
    }

    /// The fault can lie with either, so it takes two that cannot reach an executor to set it aside.
    pub(crate) fn note_unreachable(&mut self, caller: ExecutorId, peer: ExecutorId, cause: String) {
        // One that is going needs no blame.
        let Some(callee) =
            self.executors.get(&peer).filter(|callee| callee.is_answering() && !callee.leaving)
        else {
            return;
        };
        let shared = callee.attempts.intersection(&self.executors[&caller].attempts);
        let gangs = shared.filter_map(|attempt| match &self.attempts[attempt] {
            Attempt { job, kind: Kind::Gang(gang), .. } => {
                Some((*job, TaskId { stage: gang.leader(), index: 0 }))
            }
            _ => None,
        });
        for (job, task) in gangs.collect::<Vec<_>>() {
            self.steer_away(job, task, peer, format!("it could not be reached at {cause}"));
        }
        let now = self.now;
        if self.executor_mut(peer).standing.note_unreachable(caller, cause, now) {
            self.set_aside(peer);
        }
    }

    fn set_aside(&mut self, id: ExecutorId) {
        // Where most executors seem to be at fault, it is the jobs or the network.
        if 2 * (self.blame.returns.len() + 1) > self.executors.len() {
            return;
        }
        let now = self.now;
        let until = self.executor_mut(id).standing.set_aside(now);
        self.blame.returns.insert((until, id));
        let fault = self.executor_fault(id).map(|fault| format!(": {fault}")).unwrap_or_default();
        let (name, rest) = (self.executor_name(id), brief(until - now));
        self.effects.warnings.push(format!("executor {name} is set aside for {rest}{fault}"));
        self.update_availability(id);
    }

    pub(crate) fn pardon(&mut self, executor: ExecutorId) {
        self.blame.returns.retain(|&(_, id)| id != executor);
        self.executor_mut(executor).standing.pardon();
    }

    pub(crate) fn set_unhealthy(&mut self, id: ExecutorId, cause: Option<String>) {
        if self.executor_mut(id).standing.set_unhealthy(cause.clone()) {
            let news =
                cause.map_or("is healthy again".into(), |cause| format!("fails its health check: {cause}"));
            self.effects.warnings.push(format!("executor {} {news}", self.executor_name(id)));
            self.update_availability(id);
        }
    }

    pub(crate) fn let_blame_lapse(&mut self) {
        while let Some(&(_, job, leader)) = self.blame.lapses.first().filter(|&&(at, ..)| at <= self.now) {
            self.blame.lapses.pop_first();
            self.dirty.insert((job, leader));
        }
        while let Some(&(_, id)) = self.blame.returns.first().filter(|&&(at, _)| at <= self.now) {
            self.blame.returns.pop_first();
            self.executor_mut(id).standing.end_rest();
            self.update_availability(id);
        }
    }

    /// The executors that a ready region should keep off now, and when that may change by itself.
    fn executors_to_shun(&self, id: JobId, leader: StageId) -> (BTreeSet<ExecutorId>, Option<Time>) {
        let Some(region) = self.blame.regions.get(&(id, leader)) else { return Default::default() };
        let job = &self.jobs[&id];
        let most = if job[leader].is_gang() { 1 } else { usize::MAX };
        let mut objections = region.setbacks.objections(|| self.startable(job, leader).take(most), self.now);
        let lapses = objections.iter().filter_map(|&(_, objection)| match objection {
            Objection::Retry(at) => Some(at),
            Objection::Suspect(at) => at,
        });
        let (lapse, slots) = (lapses.min(), self.slots_to_start(job, leader));
        // Work that could run nowhere else does not wait. The weaker objections are the first to go.
        while !objections.is_empty() {
            let shunned: BTreeSet<_> = objections.iter().map(|&(executor, _)| executor).collect();
            if self.could_fit_without(&slots, &shunned) {
                return (shunned, lapse);
            }
            objections.retain(|(_, objection)| matches!(objection, Objection::Suspect(_)));
            if objections.len() == shunned.len() {
                break;
            }
        }
        (BTreeSet::new(), lapse)
    }

    /// Brings the rules of a ready region up to date. If they change, it is taken out of the queues.
    pub(crate) fn steer(&mut self, id: JobId, leader: StageId) {
        let (shunned, lapse) = self.executors_to_shun(id, leader);
        self.blame.lapses.extend(lapse.map(|at| (at, id, leader)));
        if self.blame.regions.get(&(id, leader)).is_none_or(|region| region.shunned == shunned) {
            return;
        }
        self.admission.withdraw(work(id, leader));
        self.job_mut(id)[leader].queued = false;
        let mut rules = BTreeMap::new();
        for Slots { rules: own, .. } in self.slots_to_start(&self.jobs[&id], leader) {
            rules.entry(own).or_insert_with(|| self.admission.hold_rules_without(own, &shunned));
        }
        if let Some(region) = self.blame.regions.get_mut(&(id, leader)) {
            region.shunned = shunned;
            std::mem::replace(&mut region.rules, rules)
                .into_values()
                .for_each(|old| self.admission.release_rules(old));
        }
    }

    /// Which task of a stage the executor gets. `None` if an earlier launch of the same offers has taken the
    /// last that it should have.
    pub(crate) fn pick_task(&mut self, id: JobId, stage: StageId, executor: ExecutorId) -> Option<u32> {
        let waiting = || self.startable(&self.jobs[&id], stage);
        let Some(region) = self.blame.regions.get(&(id, stage)) else { return waiting().next() };
        let is_clean = region.setbacks.is_clean(executor);
        let is_shunned = !is_clean && self.executors_to_shun(id, stage).0.contains(&executor);
        let task = region.setbacks.task_for(executor, waiting()).or(waiting().next()).filter(|_| !is_shunned);
        if !is_clean || !region.shunned.is_empty() {
            self.review(id, stage);
        }
        let now = self.now;
        task.inspect(|_| self.setbacks_mut(id, stage).launched(executor, now))
    }

    /// For a region that is not queued.
    pub(crate) fn forget_setbacks(&mut self, id: JobId, leader: StageId) {
        let rules = self.blame.regions.remove(&(id, leader)).into_iter().flat_map(|region| region.rules);
        rules.for_each(|(_, shunning)| self.admission.release_rules(shunning));
    }
}
