//! A gang's attempt, which succeeds or fails as one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use gangway_admission::{Admission, GrantId, Resources, TaskRequest};
use gangway_common::plan::{Plan, slots};
use gangway_common::protocol::{GangLayout, Outcome};
use gangway_common::{AttemptId, ExecutorId, JobId, StageId, TaskId, Time};

use crate::Cluster;
use crate::attempt::{Attempt, Kind};
use crate::queueing::{gang_time_limit, work};
use crate::record::{Cause, End, Launched, Record, Verdict};

const SHORTEST_LINGER: Duration = Duration::from_millis(50);

pub(crate) struct Gang {
    pub layout: Arc<GangLayout>,
    pub started: Time,
    pub phase: Phase,
    /// What it holds on each executor, and for how many slots.
    shares: BTreeMap<ExecutorId, (GrantId, u32)>,
    slots: Vec<Slot>,
    /// Slots whose members have all ended, and that are not yet freed.
    emptied: Vec<(ExecutorId, Resources)>,
    /// The members that have not ended, each with its index in `slots`.
    members: BTreeMap<TaskId, usize>,
}

pub(crate) enum Phase {
    Preparing {
        awaited: BTreeSet<ExecutorId>,
        /// Those of `awaited` that have said nothing yet, which they must by `deadline`.
        silent: BTreeSet<ExecutorId>,
        deadline: Time,
        ports: Vec<(StageId, u16)>,
        doomed: bool,
    },
    Started,
}

struct Slot {
    executor: ExecutorId,
    holds: Resources,
    members: usize,
}

impl Gang {
    pub fn new(
        plan: &Plan,
        admission: &Admission,
        layout: Arc<GangLayout>,
        started: Time,
        phase: Phase,
    ) -> Gang {
        let stages: Vec<_> = layout.stages.iter().map(|&(stage, _)| stage).collect();
        let (mut all, mut members) = (Vec::new(), BTreeMap::new());
        for group in slots(plan, &stages) {
            let executors = layout.executors_of(group.stages[0]).unwrap_or_default();
            let holds = admission.resources(&group.each);
            for index in group.tasks {
                members.extend(group.stages.iter().map(|&stage| (TaskId { stage, index }, all.len())));
                all.push(Slot { executor: executors[index as usize], holds, members: group.stages.len() });
            }
        }
        Gang { layout, started, phase, shares: BTreeMap::new(), slots: all, emptied: Vec::new(), members }
    }

    pub fn hold(&mut self, grants: impl Iterator<Item = (ExecutorId, GrantId)>) {
        self.shares = grants.map(|(executor, grant)| (executor, (grant, 0))).collect();
        self.slots
            .iter()
            .for_each(|slot| _ = self.shares.entry(slot.executor).and_modify(|share| share.1 += 1));
    }

    pub fn is_preparing(&self) -> bool {
        matches!(self.phase, Phase::Preparing { .. })
    }

    pub fn leader(&self) -> StageId {
        self.layout.stages[0].0
    }

    pub fn executors(&self) -> impl Iterator<Item = ExecutorId> {
        self.shares.keys().copied()
    }

    pub fn runs(&self, task: TaskId, executor: ExecutorId) -> bool {
        self.members.get(&task).is_some_and(|&slot| self.slots[slot].executor == executor)
    }

    pub fn live_members(&self, stage: StageId) -> u32 {
        let members = self.members.range(TaskId { stage, index: 0 }..=TaskId { stage, index: u32::MAX });
        if self.is_preparing() { 0 } else { members.count() as u32 }
    }

    pub fn members_on(&self, executor: ExecutorId) -> impl Iterator<Item = TaskId> {
        self.members
            .iter()
            .filter(move |&(_, &slot)| self.slots[slot].executor == executor)
            .map(|(&task, _)| task)
    }

    pub fn launch_of(&self, task: TaskId) -> Launched {
        let executor = self.layout.executors_of(task.stage).unwrap_or_default()[task.index as usize];
        Launched { attempt: self.layout.attempt, number: self.layout.number, executor, started: self.started }
    }

    /// Returns the member's slot if that is now empty.
    fn remove_member(&mut self, task: TaskId) -> Option<(ExecutorId, Resources)> {
        let slot = &mut self.slots[self.members.remove(&task)?];
        slot.members -= 1;
        (slot.members == 0).then_some((slot.executor, slot.holds))
    }
}

impl Cluster {
    pub(crate) fn track_gang(&mut self, gang: Gang) {
        let GangLayout { job: id, attempt, .. } = *gang.layout;
        let job = self.job_mut(id);
        gang.layout.members().for_each(|(task, _)| job[task.stage].set_running(task.index, Some(attempt)));
        job.attempts.insert(attempt);
        let executors: Vec<_> = gang.executors().collect();
        self.attempts.insert(
            attempt,
            Attempt { job: id, stopping: false, evicted: None, kind: Kind::Gang(Box::new(gang)) },
        );
        for executor in executors {
            self.executor_mut(executor).begin(attempt);
            self.plan_eviction(executor, attempt);
        }
        self.touch(id);
    }

    /// Forgets an attempt, and frees what it still holds.
    pub(crate) fn untrack_gang(&mut self, id: AttemptId) -> Option<Box<Gang>> {
        let Kind::Gang(gang) = self.attempts.remove(&id)?.kind else { return None };
        for (&executor, &(grant, _)) in &gang.shares {
            self.admission.release(grant);
            self.executor_mut(executor).attempts.remove(&id);
        }
        if let Phase::Preparing { deadline, .. } = gang.phase {
            self.accept_deadlines.remove(&(deadline, id));
        }
        let job = self.job_mut(gang.layout.job);
        gang.layout.members().for_each(|(task, _)| job[task.stage].set_running(task.index, None));
        job.attempts.remove(&id);
        self.review(gang.layout.job, gang.leader());
        self.touch(gang.layout.job);
        Some(gang)
    }

    pub(crate) fn member_ended(&mut self, id: AttemptId, task: TaskId, end: End) {
        let Some(Attempt { job, kind: Kind::Gang(gang), .. }) = self.attempts.get_mut(&id) else { return };
        if gang.is_preparing() {
            return self.abandon_gang(id);
        }
        let emptied = gang.remove_member(task);
        let first_emptied = emptied.is_some() && gang.emptied.is_empty();
        gang.emptied.extend(emptied);
        let (job, done, succeeded) = (*job, gang.members.is_empty(), succeeded(&end));
        self.record(job, Record::MemberEnded { attempt: id, task, end });
        if done {
            self.settle_gang(job, id);
        } else if !succeeded {
            self.effects.commit_first = true;
            self.free_emptied_slots(id);
            self.stop_attempt(id);
        } else if first_emptied {
            // Members end a few milliseconds apart. Freed one by one, their slots would go to blocking
            // tasks, and the next gang would have to drain what it could have had whole.
            let linger = (self.settings.admission.starvation_threshold / 50).max(SHORTEST_LINGER);
            self.lingering.push_back((self.now + linger, id));
        }
    }

    pub(crate) fn free_lingering_slots(&mut self) {
        while let Some((_, id)) = self.lingering.pop_front_if(|(until, _)| *until <= self.now) {
            self.free_emptied_slots(id);
        }
    }

    pub(crate) fn free_emptied_slots(&mut self, id: AttemptId) {
        let Some(Attempt { kind: Kind::Gang(gang), .. }) = self.attempts.get_mut(&id) else { return };
        for (executor, holds) in gang.emptied.drain(..) {
            let Some((grant, slots)) = gang.shares.get_mut(&executor) else { continue };
            *slots -= 1;
            if *slots > 0 {
                self.admission.shrink(*grant, holds);
            } else {
                self.admission.release(*grant);
                gang.shares.remove(&executor);
                self.executors.entry(executor).and_modify(|executor| _ = executor.attempts.remove(&id));
            }
        }
    }

    fn settle_gang(&mut self, id: JobId, attempt: AttemptId) {
        let Some(gang) = self.untrack_gang(attempt) else { return };
        let job = &self.jobs[&id];
        let mut ends = job.gangs[&attempt].ends.clone();
        let stale = |task: TaskId| job[task.stage].is_stale(task.index, gang.layout.number);
        let abandoned = ends.iter().any(|&(task, _)| stale(task));
        ends.retain(|&(task, _)| !stale(task));
        // Members often fail because a peer's machine has died, and before that is known here.
        let lost = ends.iter().position(|(_, end)| matches!(end.cause, Cause::Lost(_)));
        // The others are stopped for a member that cannot start, and can be reported before it.
        let unstarted =
            ends.iter().position(|(_, end)| matches!(end.cause, Cause::Reported(Outcome::Unstarted(_))));
        let culprit = lost.or(unstarted).or(ends.iter().position(|(_, end)| !succeeded(end)));
        let history = || gang.layout.stages.iter().flat_map(|&(stage, _)| job[stage].tasks());
        let failures = history().map(|(_, task)| u32::from(task.failures)).sum();
        let losses = history().map(|(_, task)| u32::from(task.losses)).sum();
        let verdict = |(position, (task, end)): (usize, &(TaskId, End))| {
            if abandoned || culprit.is_some_and(|culprit| culprit != position) {
                return Verdict::Stopped;
            }
            self.judge(id, *task, gang.launch_of(*task), &end.cause, failures, losses)
        };
        let mut verdicts: Vec<_> = ends.iter().enumerate().map(verdict).collect();
        let holders: BTreeSet<_> = gang.slots.iter().map(|slot| slot.executor).collect();
        match culprit {
            _ if abandoned => {}
            Some(culprit) => {
                let (task, end) = &ends[culprit];
                let (executor, verdict) = (gang.launch_of(*task).executor, verdicts[culprit].clone());
                verdicts[culprit] = self.weigh_failure(id, *task, executor, end, verdict);
            }
            None => {
                self.weigh_success(id, TaskId { stage: gang.leader(), index: 0 }, holders.iter().copied())
            }
        }
        self.record_first(id, Record::GangEnded(attempt));
        for ((task, end), verdict) in ends.into_iter().zip(verdicts) {
            self.pass_verdict(id, task, gang.launch_of(task), verdict, end.ran, end.at);
        }
        // Members that ended early can have left their output on an executor that has gone since.
        for holder in holders {
            if !self.executors.contains_key(&holder) {
                self.lose_outputs(id, holder);
            }
        }
    }

    /// Counts a gang that an earlier scheduler started.
    pub(crate) fn adopt_gang(&mut self, id: JobId, attempt: AttemptId) {
        let job = &self.jobs[&id];
        let started = &job.gangs[&attempt];
        let mut gang =
            Gang::new(&job.plan, &self.admission, started.layout.clone(), started.started, Phase::Started);
        started.ends.iter().for_each(|&(task, _)| _ = gang.remove_member(task));
        let mut shares: BTreeMap<ExecutorId, (Resources, u32)> = BTreeMap::new();
        for slot in gang.slots.iter().filter(|slot| slot.members > 0) {
            let share = shares.entry(slot.executor).or_default();
            *share = (share.0 + slot.holds, share.1 + 1);
        }
        let time_limit = gang_time_limit(&job.plan, &job.region(gang.leader()));
        for (executor, (each, slots)) in shares {
            let request =
                TaskRequest { priority: job.plan.priority, each, time_limit, ..TaskRequest::default() };
            let grant = self.admission.adopt_share(work(id, gang.leader()), executor, request, gang.started);
            gang.shares.insert(executor, (grant, slots));
        }
        let doomed = !job.is_active()
            || !started.ends.iter().all(|(_, end)| succeeded(end))
            || gang
                .layout
                .members()
                .any(|(task, _)| job[task.stage].is_stale(task.index, gang.layout.number));
        self.track_gang(gang);
        if doomed {
            self.stop_attempt(attempt);
        }
    }
}

fn succeeded(end: &End) -> bool {
    matches!(end.cause, Cause::Reported(Outcome::Succeeded { .. }))
}
