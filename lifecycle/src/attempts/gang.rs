//! One attempt of a gang: who has accepted it, and what it still holds.
//!
//! It starts in two steps. All its executors accept their shares, and only then do all start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gangway_admission::{Admission, GrantId, Resources, Share, TaskRequest};
use gangway_common::plan::{Plan, slots};
use gangway_common::protocol::GangLayout;
use gangway_common::{AttemptId, ExecutorId, StageId, TaskId, Time};

use crate::jobs::Job;
use crate::jobs::requests::gang_time_limit;
use crate::record::Dispatched;

pub(super) struct Gang {
    layout: Arc<GangLayout>,
    started: Time,
    phase: Phase,
    /// What it holds on each executor, and for how many slots.
    shares: BTreeMap<ExecutorId, (GrantId, u32)>,
    slots: Vec<Slot>,
    /// Slots whose members have all ended, and that are not yet freed.
    emptied: Vec<(ExecutorId, Resources)>,
    /// The members that have not ended, each with its index in `slots`.
    members: BTreeMap<TaskId, usize>,
}

enum Phase {
    Preparing {
        awaited: BTreeSet<ExecutorId>,
        /// Those of `awaited` that have said nothing yet.
        silent: BTreeSet<ExecutorId>,
        accepted: Accepted,
    },
    Started,
}

/// What executors say when they accept their shares.
#[derive(Default)]
pub(crate) struct Accepted {
    /// The rendezvous port of each `gang` stage.
    pub ports: Vec<(StageId, u16)>,
    /// A member has already failed, so none should be started.
    pub doomed: bool,
}

struct Slot {
    executor: ExecutorId,
    holds: Resources,
    members: usize,
}

impl Gang {
    /// For a region that admission has just placed.
    pub fn place(
        job: &Job,
        leader: StageId,
        attempt: AttemptId,
        shares: &[Share],
        admission: &Admission,
        now: Time,
    ) -> Gang {
        let mut gang = Gang::new(job.plan(), Arc::new(lay_out(job, leader, attempt, shares)), admission, now);
        gang.shares = shares.iter().map(|share| (share.executor, (share.grant, 0))).collect();
        for slot in &gang.slots {
            gang.shares.entry(slot.executor).and_modify(|(_, slots)| *slots += 1);
        }
        let awaited: BTreeSet<_> = gang.executors().collect();
        gang.phase = Phase::Preparing { silent: awaited.clone(), awaited, accepted: Accepted::default() };
        gang
    }

    /// For one that an earlier scheduler started. It takes from admission what its living members hold.
    pub fn adopt(job: &Job, attempt: AttemptId, admission: &mut Admission) -> Gang {
        let (plan, started) = (job.plan(), &job.gangs()[&attempt]);
        let mut gang = Gang::new(plan, started.layout.clone(), admission, started.started);
        started.ends.iter().for_each(|&(task, _)| _ = gang.end_member(task));
        gang.emptied.clear();
        let mut shares: BTreeMap<ExecutorId, (Resources, u32)> = BTreeMap::new();
        for slot in gang.slots.iter().filter(|slot| slot.members > 0) {
            let share = shares.entry(slot.executor).or_default();
            *share = (share.0 + slot.holds, share.1 + 1);
        }
        let (work, time_limit) =
            (job.region_id(gang.leader()).into(), gang_time_limit(plan, &job.region(gang.leader())));
        for (executor, (each, slots)) in shares {
            let request = TaskRequest { priority: plan.priority, each, time_limit, ..TaskRequest::default() };
            gang.shares
                .insert(executor, (admission.adopt_share(work, executor, request, gang.started), slots));
        }
        gang
    }

    fn new(plan: &Plan, layout: Arc<GangLayout>, admission: &Admission, started: Time) -> Gang {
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
        let (phase, shares, emptied) = (Phase::Started, BTreeMap::new(), Vec::new());
        Gang { layout, started, phase, shares, slots: all, emptied, members }
    }

    pub fn layout(&self) -> &Arc<GangLayout> {
        &self.layout
    }

    pub fn started(&self) -> Time {
        self.started
    }

    pub fn leader(&self) -> StageId {
        self.layout.stages[0].0
    }

    /// Those on which it still holds something.
    pub fn executors(&self) -> impl Iterator<Item = ExecutorId> {
        self.shares.keys().copied()
    }

    /// The executors that have not accepted it. `None` once it has started.
    pub fn awaited(&self) -> Option<&BTreeSet<ExecutorId>> {
        if let Phase::Preparing { awaited, .. } = &self.phase { Some(awaited) } else { None }
    }

    pub fn is_preparing(&self) -> bool {
        self.awaited().is_some()
    }

    /// The executors that have not even said that they need time.
    pub fn silent(&self) -> Vec<ExecutorId> {
        if let Phase::Preparing { silent, .. } = &self.phase {
            silent.iter().copied().collect()
        } else {
            Vec::new()
        }
    }

    pub fn runs(&self, task: TaskId, executor: ExecutorId) -> bool {
        self.members.get(&task).is_some_and(|&slot| self.slots[slot].executor == executor)
    }

    pub fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    pub fn live_members(&self, stage: StageId) -> u32 {
        let members = self.members.range(TaskId { stage, index: 0 }..=TaskId { stage, index: u32::MAX });
        if self.is_preparing() { 0 } else { members.count() as u32 }
    }

    pub fn members_on(&self, executor: ExecutorId) -> impl Iterator<Item = TaskId> {
        let members = self.members.iter().filter(move |&(_, &slot)| self.slots[slot].executor == executor);
        members.map(|(&task, _)| task)
    }

    pub fn dispatched(&self, task: TaskId) -> Dispatched {
        Dispatched::member(&self.layout, task, self.started)
    }

    /// Returns whether this was the last executor that had said nothing.
    pub fn hear_from(&mut self, executor: ExecutorId) -> bool {
        let Phase::Preparing { silent, .. } = &mut self.phase else { return false };
        silent.remove(&executor) && silent.is_empty()
    }

    /// Once the last executor has accepted, the gang starts, and this returns what they all said.
    pub fn accept(&mut self, executor: ExecutorId, share: Accepted, now: Time) -> Option<Accepted> {
        let Phase::Preparing { awaited, accepted, .. } = &mut self.phase else { return None };
        if awaited.remove(&executor) {
            accepted.ports.extend(share.ports);
            accepted.doomed |= share.doomed;
        }
        if !awaited.is_empty() {
            return None;
        }
        let accepted = std::mem::take(accepted);
        (self.phase, self.started) = (Phase::Started, now);
        Some(accepted)
    }

    /// Returns whether that empties a slot, when no other waits to be freed.
    pub fn end_member(&mut self, task: TaskId) -> bool {
        let Some(slot) = self.members.remove(&task) else { return false };
        let slot = &mut self.slots[slot];
        slot.members -= 1;
        if slot.members == 0 {
            self.emptied.push((slot.executor, slot.holds));
        }
        slot.members == 0 && self.emptied.len() == 1
    }

    /// Returns the executors on which that leaves it nothing.
    pub fn free_emptied_slots(&mut self, admission: &mut Admission) -> Vec<ExecutorId> {
        let mut left = Vec::new();
        for (executor, holds) in self.emptied.drain(..) {
            let Some((grant, slots)) = self.shares.get_mut(&executor) else { continue };
            *slots -= 1;
            if *slots > 0 {
                admission.shrink(*grant, holds);
            } else {
                admission.release(*grant);
                self.shares.remove(&executor);
                left.push(executor);
            }
        }
        left
    }

    pub fn free_all(&self, admission: &mut Admission) {
        self.shares.values().for_each(|&(grant, _)| admission.release(grant));
    }
}

/// Gives each task an executor, so that neighbouring ranks share one.
fn lay_out(job: &Job, leader: StageId, attempt: AttemptId, shares: &[Share]) -> GangLayout {
    let region = job.region(leader);
    let mut stages: BTreeMap<StageId, Vec<ExecutorId>> = BTreeMap::new();
    for (index, group) in slots(job.plan(), &region).iter().enumerate() {
        let tasks = |share: &Share| (share.counts[index] * group.per_executor.unwrap_or(1)) as usize;
        for &stage in &group.stages {
            let executors = shares.iter().flat_map(|share| vec![share.executor; tasks(share)]);
            stages.entry(stage).or_default().extend(executors);
        }
    }
    let earlier = region.iter().flat_map(|&stage| job[stage].tasks()).map(|(_, task)| task.attempts).max();
    GangLayout {
        job: job.id(),
        attempt,
        number: earlier.unwrap_or(0) + 1,
        stages: stages.into_iter().collect(),
    }
}
