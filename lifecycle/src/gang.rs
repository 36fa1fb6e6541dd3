//! A gang's attempt: all its executors accept, then all start, and it succeeds or fails as one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use gangway_admission::{GrantId, Share, TaskRequest};
use gangway_common::plan::{Plan, slots};
use gangway_common::protocol::{GangLayout, Order, Outcome};
use gangway_common::{AttemptId, ExecutorId, JobId, Resources, StageId, TaskId, Time};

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
    Preparing { awaited: BTreeSet<ExecutorId>, deadline: Time, ports: Vec<(StageId, u16)> },
    Started,
}

struct Slot {
    executor: ExecutorId,
    holds: Resources,
    members: usize,
}

impl Gang {
    fn new(plan: &Plan, layout: Arc<GangLayout>, started: Time, phase: Phase) -> Gang {
        let stages: Vec<_> = layout.stages.iter().map(|&(stage, _)| stage).collect();
        let (mut all, mut members) = (Vec::new(), BTreeMap::new());
        for group in slots(plan, &stages) {
            let executors = layout.executors_of(group.stages[0]).unwrap_or_default();
            for index in group.tasks {
                members.extend(group.stages.iter().map(|&stage| (TaskId { stage, index }, all.len())));
                all.push(Slot {
                    executor: executors[index as usize],
                    holds: group.each,
                    members: group.stages.len(),
                });
            }
        }
        Gang { layout, started, phase, shares: BTreeMap::new(), slots: all, emptied: Vec::new(), members }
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
    pub(crate) fn prepare_gang(&mut self, id: JobId, leader: StageId, shares: Vec<Share>) {
        let attempt = AttemptId(self.next_id());
        self.job_mut(id)[leader].queued = false;
        let job = &self.jobs[&id];
        let region = job.region(leader);
        let mut stages: BTreeMap<StageId, Vec<ExecutorId>> = BTreeMap::new();
        for (index, group) in slots(&job.plan, &region).iter().enumerate() {
            for &stage in &group.stages {
                let executors =
                    shares.iter().flat_map(|share| vec![share.executor; share.counts[index] as usize]);
                stages.entry(stage).or_default().extend(executors);
            }
        }
        let attempts = region.iter().flat_map(|&stage| job[stage].tasks()).map(|(_, task)| task.attempts);
        let number = attempts.max().unwrap_or(0) + 1;
        let layout = Arc::new(GangLayout { job: id, attempt, number, stages: stages.into_iter().collect() });
        let deadline = self.now + self.settings.accept_timeout;
        let awaited: BTreeSet<_> = shares.iter().map(|share| share.executor).collect();
        let phase = Phase::Preparing { awaited: awaited.clone(), deadline, ports: Vec::new() };
        let mut gang = Gang::new(&job.plan, layout.clone(), self.now, phase);
        gang.shares =
            shares.iter().map(|share| (share.executor, (share.grant, share.counts.iter().sum()))).collect();
        // Members need each other's addresses only to stream, or to find each other.
        let talks = region.len() > 1 || job.plan[leader].gang;
        self.accept_deadlines.insert((deadline, attempt));
        self.track_gang(gang);
        for &executor in &awaited {
            region.iter().for_each(|&stage| self.send_inputs(executor, id, stage));
            if talks {
                awaited.iter().for_each(|&peer| self.introduce_peer(executor, peer));
            }
            self.order(executor, Order::Prepare(layout.clone()));
        }
    }

    fn track_gang(&mut self, gang: Gang) {
        let GangLayout { job: id, attempt, .. } = *gang.layout;
        let job = self.job_mut(id);
        gang.layout.members().for_each(|(task, _)| job[task.stage].set_running(task.index, Some(attempt)));
        job.attempts.insert(attempt);
        gang.executors().for_each(|executor| _ = self.executor_mut(executor).attempts.insert(attempt));
        self.attempts.insert(attempt, Attempt { job: id, stopping: false, kind: Kind::Gang(Box::new(gang)) });
        self.touch(id);
    }

    /// Forgets an attempt, and frees what it still holds.
    fn untrack_gang(&mut self, id: AttemptId) -> Option<Box<Gang>> {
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

    pub(crate) fn gang_accepted(&mut self, executor: ExecutorId, id: AttemptId, chosen: Vec<(StageId, u16)>) {
        let Some(Attempt { job, kind: Kind::Gang(gang), .. }) = self.attempts.get_mut(&id) else { return };
        let Phase::Preparing { awaited, deadline, ports } = &mut gang.phase else { return };
        if !awaited.remove(&executor) {
            return;
        }
        ports.extend(chosen);
        if !awaited.is_empty() {
            return;
        }
        self.accept_deadlines.remove(&(*deadline, id));
        let (job, ports, layout) = (*job, std::mem::take(ports), gang.layout.clone());
        (gang.phase, gang.started) = (Phase::Started, self.now);
        let executors: Vec<_> = gang.executors().collect();
        self.note_started(job);
        self.record_first(job, Record::GangStarted { layout, ports: ports.clone(), at: self.now });
        for executor in executors {
            self.order(executor, Order::Start { job, attempt: id, ports: ports.clone() });
        }
    }

    pub(crate) fn abandon_slow_gangs(&mut self) {
        while let Some(&(_, id)) =
            self.accept_deadlines.first().filter(|&&(deadline, _)| deadline <= self.now)
        {
            if let Kind::Gang(gang) = &self.attempts[&id].kind
                && let Phase::Preparing { awaited, .. } = &gang.phase
            {
                let until = self.now + self.settings.accept_timeout * 2;
                awaited.iter().for_each(|&executor| self.admission.avoid(executor, until));
            }
            self.abandon_gang(id);
        }
    }

    /// Lets go of a gang that has not started. It goes back to its place in the queue.
    pub(crate) fn abandon_gang(&mut self, id: AttemptId) {
        if let Some(gang) = self.untrack_gang(id) {
            gang.executors().for_each(|executor| self.order(executor, Order::Stop { attempt: id }));
        }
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
        let culprit = lost.or(ends.iter().position(|(_, end)| !succeeded(end)));
        let history = || gang.layout.stages.iter().flat_map(|&(stage, _)| job[stage].tasks());
        let failures = history().map(|(_, task)| u32::from(task.failures)).sum();
        let losses = history().map(|(_, task)| u32::from(task.losses)).sum();
        let verdict = |(position, (task, end)): (usize, &(TaskId, End))| {
            if abandoned || culprit.is_some_and(|culprit| culprit != position) {
                return Verdict::Stopped;
            }
            self.judge(id, *task, gang.launch_of(*task), &end.cause, failures, losses)
        };
        let verdicts: Vec<_> = ends.iter().enumerate().map(verdict).collect();
        self.record_first(id, Record::GangEnded(attempt));
        for ((task, end), verdict) in ends.into_iter().zip(verdicts) {
            self.pass_verdict(id, task, gang.launch_of(task), verdict, end.ran, end.at);
        }
        // Members that ended early can have left their output on an executor that has gone since.
        let holders: BTreeSet<_> = gang.slots.iter().map(|slot| slot.executor).collect();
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
        let mut gang = Gang::new(&job.plan, started.layout.clone(), started.started, Phase::Started);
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
