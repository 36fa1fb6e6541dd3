//! Turns admission's decisions into orders, sending each executor only what it does not have yet.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use gangway_admission::{Decision, GrantId, WorkId};
use gangway_common::plan::Partition;
use gangway_common::protocol::{Dispatch, Location, Order};
use gangway_common::{AttemptId, ExecutorId, JobId, StageId, TaskAttempt, TaskId};

use crate::Cluster;
use crate::attempt::Kind;
use crate::membership::Sent;
use crate::record::{Launched, Record};

impl Cluster {
    pub(crate) fn carry_out(&mut self, decision: Decision) {
        match decision {
            Decision::StartTask { work, executor, grant } => self.launch(work, executor, grant),
            Decision::StartGang { work, shares } => self.prepare_gang(work.job, StageId(work.part), shares),
            Decision::Pause(grant) => self.set_paused(self.by_grant[&grant], true),
            Decision::Resume(grant) => self.set_paused(self.by_grant[&grant], false),
            Decision::Evict(grant) => self.order_stop(self.by_grant[&grant]),
            Decision::FallBack(WorkId { job, part }) => {
                let region = self.jobs[&job].region(StageId(part));
                self.job_mut(job)[StageId(part)].queued = false;
                self.forget_setbacks(job, StageId(part));
                self.record_first(job, Record::FellBack(StageId(part)));
                self.recall_failures(job, region.iter().copied());
                region.iter().for_each(|&stage| self.review(job, stage));
            }
        }
    }

    fn launch(&mut self, work: WorkId, executor: ExecutorId, grant: GrantId) {
        let (stage, within) = (StageId(work.part), self.settings.prefetch);
        let Some(first) = self.pick_task(work.job, stage, executor) else {
            return self.admission.release(grant);
        };
        let plan = &self.jobs[&work.job].plan[stage];
        // Without `rerun`, a task that was lost while it only waited would fail the job.
        let may_prefetch =
            plan.rerun && plan.max_parallel.is_none() && self.blame.is_clean(work.job, stage, executor);
        let more = if may_prefetch { self.admission.prefetch(work, within) } else { 0 };
        let job = &self.jobs[&work.job];
        if job[stage].started() == 0 {
            self.effects.stage_waits.extend(job.ready_at(stage).map(|ready| self.now - ready));
        }
        self.note_started(work.job);
        self.send_inputs(executor, work.job, stage);
        let first = self.launch_task(work, first, executor, grant);
        let order = if more == 0 {
            Order::Dispatch(first)
        } else {
            self.prefetched.insert(grant, more);
            self.job_mut(work.job)[stage].prefetched += more;
            let next: Vec<_> = self.startable(&self.jobs[&work.job], stage).take(more as usize).collect();
            let rest = next.into_iter().map(|index| self.launch_task(work, index, executor, grant));
            Order::Prefetch { dispatches: std::iter::once(first).chain(rest).collect(), within }
        };
        self.order(executor, order);
    }

    fn launch_task(&mut self, work: WorkId, index: u32, executor: ExecutorId, grant: GrantId) -> Dispatch {
        let (id, stage, attempt) = (work.job, StageId(work.part), AttemptId(self.next_id()));
        let job = &self.jobs[&id];
        let task = TaskId { stage, index };
        let launch =
            Launched { attempt, number: job[stage].task(index).attempts + 1, executor, started: self.now };
        let forward = job.plan[stage].from.iter().filter(|edge| edge.partition == Partition::Forward);
        let forwarded: Vec<_> = forward.map(|edge| (edge.writer, job[edge.writer].location(index))).collect();
        let item = job.item(task).map(str::to_owned);
        if !job.plan[stage].rerun {
            self.record_first(id, Record::Launched { task, launch });
        }
        self.track_task(id, task, launch, grant);
        forwarded.iter().for_each(|(_, location)| self.introduce_peer(executor, location.executor));
        Dispatch { id: TaskAttempt { job: id, attempt, task }, number: launch.number, forwarded, item }
    }

    pub(crate) fn note_started(&mut self, job: JobId) {
        if self.jobs[&job].started_at.is_none() {
            self.record(job, Record::Started(self.now));
        }
    }

    fn set_paused(&mut self, id: AttemptId, paused: bool) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        let (job, Kind::Task(running)) = (attempt.job, &mut attempt.kind) else { return };
        let (task, executor) = (running.task, running.launch.executor);
        match std::mem::replace(&mut running.paused_at, paused.then_some(self.now)) {
            Some(since) => self.record(job, Record::Paused { task, span: since..self.now }),
            None => self.touch(job),
        }
        self.order(
            executor,
            if paused { Order::Pause { attempt: id } } else { Order::Resume { attempt: id } },
        );
    }

    /// Sends all that tasks of `stage` need, except where `forward` edges lead a blocking task.
    pub(crate) fn send_inputs(&mut self, executor: ExecutorId, id: JobId, stage: StageId) {
        self.introduce_job(executor, id);
        let plan = self.jobs[&id].plan.clone();
        if self.jobs[&id][stage].answers.to_tell().next().is_some()
            && self.executor_mut(executor).sent.entry(id).or_default().answers.insert(stage)
        {
            self.tell_answers(executor, id, stage);
        }
        for edge in &plan[stage].from {
            let job = &self.jobs[&id];
            if job.same_region(edge.writer, stage)
                || edge.partition == Partition::Forward && !job[stage].is_gang()
            {
                continue;
            }
            let (version, locations) = self.locations(id, edge.writer);
            let sent = self.executor_mut(executor).sent.entry(id).or_default();
            if sent.outputs.insert(edge.writer, version) != Some(version) {
                locations.iter().for_each(|location| self.introduce_peer(executor, location.executor));
                self.order(executor, Order::Outputs { job: id, stage: edge.writer, locations });
            }
        }
    }

    fn locations(&mut self, job: JobId, stage: StageId) -> (u32, Arc<[Location]>) {
        let progress = &mut self.job_mut(job)[stage];
        let locations = progress.locations.1.clone().unwrap_or_else(|| {
            progress.locations.0 += 1;
            progress.tasks().map(|(index, _)| progress.location(index)).collect()
        });
        progress.locations.1 = Some(locations.clone());
        (progress.locations.0, locations)
    }

    /// Sends the job's plan, or the counts of tasks that have been found since it was sent.
    pub(crate) fn introduce_job(&mut self, executor: ExecutorId, id: JobId) {
        let counted = self.jobs[&id].counted.len();
        let known = match self.executor_mut(executor).sent.entry(id) {
            Entry::Occupied(sent) => std::mem::replace(&mut sent.into_mut().counted, counted),
            Entry::Vacant(sent) => {
                sent.insert(Sent { counted, ..Sent::default() });
                self.note_job_on(executor, id);
                let plan = self.jobs[&id].plan.clone();
                return self.order(executor, Order::Job { job: id, plan });
            }
        };
        if known < counted {
            let job = &self.jobs[&id];
            let stages = job.counted[known..].iter().flat_map(|&first| &job[first].links.followers);
            let counts = stages.map(|&stage| (stage, job.plan[stage].tasks)).collect();
            self.order(executor, Order::Counts { job: id, counts });
        }
    }

    /// Each executor is sent the job again, and all that goes with it, before its next task.
    pub(crate) fn introduce_job_anew(&mut self, id: JobId) {
        for executor in &self.jobs[&id].executors {
            self.executors.get_mut(executor).map(|executor| executor.sent.remove(&id));
        }
    }

    pub(crate) fn note_job_on(&mut self, executor: ExecutorId, id: JobId) {
        self.job_mut(id).executors.insert(executor);
        self.executor_mut(executor).jobs.insert(id);
    }

    pub(crate) fn introduce_peer(&mut self, executor: ExecutorId, peer: ExecutorId) {
        if executor == peer || !self.executor_mut(executor).peers.insert(peer) {
            return;
        }
        let address = match peer {
            ExecutorId::OBJECTS => self.handovers.parking.clone(),
            _ => self.executors.get(&peer).map(|known| known.stored.registration.address.clone()),
        };
        if let Some(address) = address {
            self.order(executor, Order::Peer { id: peer, address });
        }
    }
}
