//! The attempts in flight, from their dispatch until their last process has gone.

mod attempt;
mod gang;
mod grants;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use gangway_admission::{Admission, GrantId, Share};
use gangway_common::plan::Partition;
use gangway_common::protocol::{Dispatch, GangLayout, HeldAttempt, HeldState, Order, Outcome};
use gangway_common::{AttemptId, ExecutorId, JobId, StageId, TaskAttempt, TaskId, Time};
use rustc_hash::FxHashMap;

pub(crate) use gang::Accepted;

use self::attempt::{Attempt, BlockingTask, Kind};
use self::gang::Gang;
use self::grants::Grants;
use crate::agenda::Agenda;
use crate::fleet::Fleet;
use crate::jobs::requests::task_request;
use crate::jobs::verdicts::Ended;
use crate::jobs::{Current, Job, Jobs};
use crate::record::{Cause, Dispatched, End, Record};
use crate::region::RegionId;
use crate::timers::Timer;

const SHORTEST_LINGER: Duration = Duration::from_millis(50);

/// A task's present attempt.
#[derive(Clone, Copy, Debug)]
pub struct RunningTask {
    pub dispatched: Dispatched,
    pub paused: bool,
}

/// An attempt of which nothing is left, and that is yet to be judged.
pub(crate) enum Over {
    /// It counts as its task's present attempt until then.
    Task(JobId, Ended),
    Gang(Arc<GangLayout>),
}

#[derive(Default)]
pub struct Attempts {
    all: FxHashMap<AttemptId, Attempt>,
    by_job: FxHashMap<JobId, BTreeSet<AttemptId>>,
    by_executor: FxHashMap<ExecutorId, BTreeSet<AttemptId>>,
    grants: Grants,
}

impl Attempts {
    pub fn running_task(&self, job: &Job, task: TaskId) -> Option<RunningTask> {
        let attempt = &self.all[&job[task.stage].running().get(&task.index)?.attempt];
        let dispatched = match &attempt.kind {
            Kind::Task(running) => running.dispatched,
            Kind::Gang(gang) => gang.dispatched(task),
        };
        Some(RunningTask { dispatched, paused: attempt.is_paused() })
    }

    /// How many tasks of the stage have been started and have not ended. Some may be paused.
    pub fn live_tasks(&self, job: &Job, stage: StageId) -> u32 {
        match self.gang_of(job, stage) {
            Some(gang) => gang.live_members(stage),
            None => job[stage].running().len() as u32 - self.grants.prefetched(job.region_id(stage)),
        }
    }

    pub fn paused_tasks(&self, job: &Job, stage: StageId) -> u32 {
        let paused = job[stage].running().values().filter(|current| self.all[&current.attempt].is_paused());
        if job.plan()[stage].pausable { paused.count() as u32 } else { 0 }
    }

    /// The executors on which the job has tasks now.
    pub fn executors_of(&self, job: JobId) -> BTreeSet<ExecutorId> {
        self.of(job).flat_map(|id| self.all[&id].executors()).collect()
    }

    pub(crate) fn of(&self, job: JobId) -> impl Iterator<Item = AttemptId> {
        self.by_job.get(&job).into_iter().flatten().copied()
    }

    pub(crate) fn on(&self, executor: ExecutorId) -> impl Iterator<Item = AttemptId> {
        self.by_executor.get(&executor).into_iter().flatten().copied()
    }

    pub(crate) fn any_on(&self, executor: ExecutorId) -> bool {
        self.on(executor).next().is_some()
    }

    pub(crate) fn job_of(&self, id: AttemptId) -> Option<JobId> {
        self.all.get(&id).map(|attempt| attempt.job)
    }

    pub(crate) fn holder_of(&self, grant: GrantId) -> AttemptId {
        self.grants.holder(grant)
    }

    pub(crate) fn is_running_on(&self, executor: ExecutorId, id: TaskAttempt) -> bool {
        self.all
            .get(&id.attempt)
            .is_some_and(|attempt| attempt.job == id.job && attempt.runs(id.task, executor))
    }

    /// The executors that have not accepted the stage's gang, if that is being started.
    pub(crate) fn awaited_by(&self, job: &Job, stage: StageId) -> Option<&BTreeSet<ExecutorId>> {
        self.gang_of(job, stage)?.awaited()
    }

    /// The gangs that run on both executors.
    pub(crate) fn gangs_between(&self, one: ExecutorId, other: ExecutorId) -> impl Iterator<Item = RegionId> {
        let shared = self.on(one).filter(move |&id| self.is_on(other, id)).map(|id| &self.all[&id]);
        shared.filter_map(|attempt| Some(RegionId { job: attempt.job, leader: attempt.gang()?.leader() }))
    }

    /// For a task that is running on the executor.
    pub(crate) fn cause_of(
        &self,
        id: AttemptId,
        outcome: Outcome,
        executor: ExecutorId,
        fleet: &Fleet,
    ) -> Cause {
        self.all[&id].cause_of(outcome, executor, fleet.executor(executor))
    }

    /// Begins a new attempt of a waiting task, and returns what its executor needs to run it.
    pub(crate) fn dispatch(
        &mut self,
        (id, task): (JobId, TaskId),
        (executor, grant): (ExecutorId, GrantId),
        jobs: &mut Jobs,
        fleet: &mut Fleet,
        agenda: &mut Agenda,
    ) -> Dispatch {
        let (job, attempt) = (&jobs[id], AttemptId(agenda.next_id()));
        let (stage, number) = (&job.plan()[task.stage], job[task.stage].task(task.index).attempts + 1);
        let forward = stage.from.iter().filter(|edge| edge.partition == Partition::Forward);
        let forwarded = forward.map(|edge| (edge.writer, job[edge.writer].location(task.index))).collect();
        let item = job.item(task).map(str::to_owned);
        let dispatched = Dispatched { attempt, number, executor, started: agenda.now() };
        if !stage.rerun {
            jobs.record(id, Record::Dispatched { task, dispatched }, agenda);
        }
        self.track_task(id, BlockingTask { task, dispatched, grant, paused_at: None }, jobs, fleet, agenda);
        Dispatch { id: TaskAttempt { job: id, attempt, task }, number, forwarded, item }
    }

    /// Begins a new attempt of a gang that admission has placed. Its executors must accept it in time.
    pub(crate) fn prepare_gang(
        &mut self,
        region: RegionId,
        shares: &[Share],
        jobs: &mut Jobs,
        fleet: &mut Fleet,
        admission: &Admission,
        agenda: &mut Agenda,
    ) -> Arc<GangLayout> {
        let (job, id, now) = (&jobs[region.job], AttemptId(agenda.next_id()), agenda.now());
        agenda.count_gang_wait(job.region_ready_at(&job.region(region.leader)));
        let gang = Gang::place(job, region.leader, id, shares, admission, now);
        let (layout, deadline) = (gang.layout().clone(), now + agenda.settings().accept_timeout);
        agenda.timers().set(Timer::Acceptance(id), deadline);
        self.track_gang(gang, jobs, fleet, agenda);
        layout
    }

    /// Getting ready can take any time, so from here on only the executor's own timeout applies.
    pub(crate) fn hear_from_share(&mut self, id: AttemptId, executor: ExecutorId, agenda: &mut Agenda) {
        if self.gang_mut(id).is_some_and(|gang| gang.hear_from(executor)) {
            agenda.timers().cancel(Timer::Acceptance(id));
        }
    }

    /// Starts the gang if this is the last of its executors to accept.
    pub(crate) fn accept_share(
        &mut self,
        id: AttemptId,
        executor: ExecutorId,
        share: Accepted,
        jobs: &mut Jobs,
        agenda: &mut Agenda,
    ) {
        self.hear_from_share(id, executor, agenda);
        let Some(gang) = self.gang_mut(id) else { return };
        let Some(Accepted { ports, doomed }) = gang.accept(executor, share, agenda.now()) else { return };
        let (job, layout) = (gang.layout().job, gang.layout().clone());
        jobs.note_started(job, agenda);
        jobs.record(job, Record::GangStarted { layout, ports: ports.clone(), at: agenda.now() }, agenda);
        if doomed {
            // The failed member then reports its failure, and it counts like any other.
            return self.order_stop(id, agenda);
        }
        for executor in gang.executors() {
            agenda.order(executor, Order::Start { job, attempt: id, ports: ports.clone() });
        }
    }

    /// For a gang that some executor has not answered in time.
    pub(crate) fn give_up_preparing(
        &mut self,
        id: AttemptId,
        jobs: &mut Jobs,
        admission: &mut Admission,
        agenda: &mut Agenda,
    ) {
        let until = agenda.now() + agenda.settings().accept_timeout * 2;
        for executor in self.gang_mut(id).map(|gang| gang.silent()).unwrap_or_default() {
            admission.avoid(executor, until);
        }
        self.abandon_gang(id, jobs, admission, agenda);
    }

    pub(crate) fn set_paused(&mut self, id: AttemptId, paused: bool, jobs: &mut Jobs, agenda: &mut Agenda) {
        let Some(Attempt { job, kind: Kind::Task(running), .. }) = self.all.get_mut(&id) else { return };
        let now = agenda.now();
        match std::mem::replace(&mut running.paused_at, paused.then_some(now)) {
            Some(since) => jobs.record(*job, Record::Paused { task: running.task, span: since..now }, agenda),
            None => agenda.touch(*job),
        }
        let order = if paused { Order::Pause { attempt: id } } else { Order::Resume { attempt: id } };
        agenda.order(running.dispatched.executor, order);
    }

    pub(crate) fn observe_memory(
        &self,
        executor: ExecutorId,
        id: TaskAttempt,
        bytes: u64,
        admission: &mut Admission,
    ) {
        if self.is_running_on(executor, id)
            && let Kind::Task(running) = &self.all[&id.attempt].kind
        {
            admission.observe_memory(running.grant, bytes);
        }
    }

    /// Ends an attempt. What it holds stays taken until its executors report that it has gone.
    pub(crate) fn stop(
        &mut self,
        id: AttemptId,
        jobs: &mut Jobs,
        admission: &mut Admission,
        agenda: &mut Agenda,
    ) {
        match self.all.get(&id).filter(|attempt| !attempt.stopping).map(|attempt| &attempt.kind) {
            None => return,
            Some(Kind::Task(running)) => admission.mark_ending(running.grant),
            Some(Kind::Gang(gang)) if gang.is_preparing() => {
                return self.abandon_gang(id, jobs, admission, agenda);
            }
            Some(Kind::Gang(_)) => {}
        }
        self.order_stop(id, agenda);
    }

    /// As [`Self::stop`], for an attempt that admission already counts as ending.
    pub(crate) fn order_stop(&mut self, id: AttemptId, agenda: &mut Agenda) {
        if let Some(attempt) = self.all.get_mut(&id) {
            attempt.stopping = true;
            attempt
                .executors()
                .into_iter()
                .for_each(|executor| agenda.order(executor, Order::Stop { attempt: id }));
        }
    }

    /// Stops the attempts on the executor that have borne a `NoExecute` taint for as long as they may.
    pub(crate) fn evict(
        &mut self,
        executor: ExecutorId,
        jobs: &mut Jobs,
        fleet: &Fleet,
        admission: &mut Admission,
        agenda: &mut Agenda,
    ) {
        for id in self.on(executor).collect::<Vec<_>>() {
            let Some(attempt) = self.all.get_mut(&id) else { continue };
            match attempt.eviction(executor, fleet.stored(executor), jobs[attempt.job].plan()) {
                Some((at, taint)) if at <= agenda.now() => {
                    let cause =
                        format!("the taint {taint} evicted it from executor {}", fleet.name(executor));
                    attempt.evicted = Some((executor, cause));
                    self.stop(id, jobs, admission, agenda);
                }
                Some((at, _)) => agenda.timers().set_by(Timer::Eviction(executor), at),
                None => {}
            }
        }
    }

    /// Notes that one task's processes have gone. Returns the attempt if nothing else is left of it.
    pub(crate) fn end(
        &mut self,
        id: AttemptId,
        task: TaskId,
        end: End,
        jobs: &mut Jobs,
        admission: &mut Admission,
        agenda: &mut Agenda,
    ) -> Option<Over> {
        let Attempt { job, kind: Kind::Task(running), .. } = self.all.get(&id)? else {
            return self.end_member(id, task, end, jobs, admission, agenda);
        };
        let (region, &BlockingTask { dispatched, grant, paused_at, .. }) =
            (RegionId { job: *job, leader: task.stage }, running);
        if let Some(since) = paused_at {
            jobs.record(region.job, Record::Paused { task, span: since..agenda.now() }, agenda);
        }
        if end.cause.is_success() {
            admission.observe_run(region.into(), end.ran);
        }
        if self.grants.give_up(grant, region) {
            admission.release(grant);
        }
        self.remove(id);
        self.leave(dispatched.executor, id);
        Some(Over::Task(region.job, Ended { task, dispatched, end }))
    }

    /// The tasks that an attempt has on an executor that will not report them, and how they are taken to end.
    pub(crate) fn unreported(
        &self,
        id: AttemptId,
        executor: ExecutorId,
        cause: &Cause,
        now: Time,
    ) -> Vec<(TaskId, End)> {
        let Some(attempt) = self.all.get(&id) else { return Vec::new() };
        let end = End { cause: cause.clone(), ran: now - attempt.started(), at: now };
        attempt.tasks_on(executor).into_iter().map(|task| (task, end.clone())).collect()
    }

    pub(crate) fn free_emptied_slots(&mut self, id: AttemptId, admission: &mut Admission) {
        for executor in self.gang_mut(id).map(|gang| gang.free_emptied_slots(admission)).unwrap_or_default() {
            self.leave(executor, id);
        }
    }

    /// Its tasks may well be running still, but a gang that has not started does not wait for it.
    pub(crate) fn note_disconnection(
        &mut self,
        executor: ExecutorId,
        jobs: &mut Jobs,
        admission: &mut Admission,
        agenda: &mut Agenda,
    ) {
        for id in self.on(executor).collect::<Vec<_>>() {
            if self.all[&id].gang().is_some_and(Gang::is_preparing) {
                self.abandon_gang(id, jobs, admission, agenda);
            }
            self.free_emptied_slots(id, admission);
        }
    }

    /// For an executor that has no attempt left.
    pub(crate) fn forget_executor(&mut self, executor: ExecutorId) {
        self.by_executor.remove(&executor);
    }

    /// Takes on the attempts that the journal has as running.
    pub(crate) fn adopt_journaled(
        &mut self,
        id: JobId,
        jobs: &mut Jobs,
        fleet: &mut Fleet,
        admission: &mut Admission,
        agenda: &mut Agenda,
    ) {
        for (task, dispatched) in jobs[id].dispatched().clone() {
            self.adopt_task((id, task), dispatched, jobs, fleet, admission, agenda);
        }
        for attempt in jobs[id].gangs().keys().copied().collect::<Vec<_>>() {
            let (job, started) = (&jobs[id], &jobs[id].gangs()[&attempt]);
            let is_stale =
                |(task, _): (TaskId, _)| job[task.stage].is_stale(task.index, started.layout.number);
            let is_doomed = !job.is_active()
                || started.ends.iter().any(|(_, end)| !end.cause.is_success())
                || started.layout.members().any(is_stale);
            self.track_gang(Gang::adopt(job, attempt, admission), jobs, fleet, agenda);
            if is_doomed {
                self.order_stop(attempt, agenda);
            }
        }
    }

    /// Takes on what an executor says that it runs, if that is a blocking task whose dispatch was not journaled.
    pub(crate) fn adopt_held(
        &mut self,
        executor: ExecutorId,
        held: &HeldAttempt,
        jobs: &mut Jobs,
        fleet: &mut Fleet,
        admission: &mut Admission,
        agenda: &mut Agenda,
    ) {
        let TaskAttempt { job: id, attempt, task } = held.id;
        let Some(job) = jobs.unfinished(id).filter(|job| job.has_task(task)) else { return };
        // The members of a gang that was abandoned before it started have no claim to anything.
        if held.gang || self.all.contains_key(&attempt) || job[task.stage].running().contains_key(&task.index)
        {
            return;
        }
        let dispatched =
            Dispatched { attempt, number: held.number, executor, started: agenda.now().before(held.ran) };
        self.adopt_task((id, task), dispatched, jobs, fleet, admission, agenda);
        jobs.check_inputs_of_adopted(held.id, agenda);
    }

    /// Takes on a pause that an earlier scheduler ordered.
    pub(crate) fn adopt_pause(&mut self, id: AttemptId, admission: &mut Admission, now: Time) {
        if let Some(Attempt { stopping: false, kind: Kind::Task(running), .. }) = self.all.get_mut(&id) {
            running.paused_at = Some(now);
            admission.mark_paused(running.grant, now);
        }
    }

    /// The order that closes the gap between what an executor holds and what it should, if there is one.
    pub(crate) fn order_to_catch_up(
        &self,
        executor: ExecutorId,
        held: &HeldAttempt,
        jobs: &Jobs,
    ) -> Option<Order> {
        let id = held.id.attempt;
        let Some(attempt) = self.all.get(&id).filter(|attempt| !attempt.stopping && self.is_on(executor, id))
        else {
            return Some(Order::Stop { attempt: id });
        };
        match (&attempt.kind, held.state) {
            (Kind::Task(_), HeldState::Running) if attempt.is_paused() => Some(Order::Pause { attempt: id }),
            (Kind::Task(_), HeldState::Paused) if !attempt.is_paused() => Some(Order::Resume { attempt: id }),
            (Kind::Gang(_), HeldState::Prepared) => {
                let ports = jobs[attempt.job].gangs().get(&id)?.ports.clone();
                Some(Order::Start { job: attempt.job, attempt: id, ports })
            }
            _ => None,
        }
    }

    pub(crate) fn assert_invariants(&self, jobs: &Jobs, fleet: &Fleet, admission: &Admission) {
        assert!(self.by_executor.keys().all(|&executor| fleet.has(executor)));
        for executor in fleet.ids() {
            assert!(self.on(executor).all(|id| self.all.contains_key(&id)));
            let idle = admission.usage(executor).used == Default::default();
            assert!(idle || self.any_on(executor), "{executor} has a grant with no attempt");
        }
        for (id, attempt) in &self.all {
            let job = &jobs[attempt.job];
            assert!(
                !job.is_finished() && self.by_job[&attempt.job].contains(id),
                "attempt {id} outlived its job"
            );
            assert!(job.is_active() || attempt.stopping, "attempt {id} goes on in a job that is stopping");
            if let Kind::Task(BlockingTask { task, .. }) = attempt.kind {
                assert_eq!(job[task.stage].running()[&task.index].attempt, *id);
            }
        }
    }

    fn adopt_task(
        &mut self,
        (id, task): (JobId, TaskId),
        dispatched: Dispatched,
        jobs: &mut Jobs,
        fleet: &mut Fleet,
        admission: &mut Admission,
        agenda: &mut Agenda,
    ) {
        let (job, region) = (&jobs[id], jobs[id].region_id(task.stage));
        let request = task_request(job, task.stage, admission);
        let grant = admission.adopt_task(region.into(), dispatched.executor, request, dispatched.started);
        let is_doomed = !job.is_active() || job[task.stage].is_stale(task.index, dispatched.number);
        self.track_task(id, BlockingTask { task, dispatched, grant, paused_at: None }, jobs, fleet, agenda);
        // Admission did not choose this start, so it still counts the task as waiting.
        agenda.mark_changed(region);
        if is_doomed {
            self.stop(dispatched.attempt, jobs, admission, agenda);
        }
    }

    fn track_task(
        &mut self,
        id: JobId,
        running: BlockingTask,
        jobs: &mut Jobs,
        fleet: &mut Fleet,
        agenda: &mut Agenda,
    ) {
        let BlockingTask { task, dispatched: Dispatched { attempt, number, executor, .. }, grant, .. } =
            running;
        if let Some(below) = jobs[id][task.stage].entrusted().needs_record(executor, task.index) {
            jobs.record(id, Record::Entrusted { stage: task.stage, executor, below }, agenda);
        }
        jobs.set_running(id, task, Current { attempt, number });
        self.grants.take(grant, attempt, RegionId { job: id, leader: task.stage });
        self.insert(attempt, Attempt::new(id, Kind::Task(running)), &[executor], jobs, fleet, agenda);
    }

    fn track_gang(&mut self, gang: Gang, jobs: &mut Jobs, fleet: &mut Fleet, agenda: &mut Agenda) {
        let GangLayout { job, attempt, number, .. } = **gang.layout();
        gang.layout()
            .members()
            .for_each(|(task, _)| jobs.set_running(job, task, Current { attempt, number }));
        let executors: Vec<_> = gang.executors().collect();
        self.insert(attempt, Attempt::new(job, Kind::Gang(Box::new(gang))), &executors, jobs, fleet, agenda);
    }

    fn insert(
        &mut self,
        id: AttemptId,
        attempt: Attempt,
        executors: &[ExecutorId],
        jobs: &Jobs,
        fleet: &mut Fleet,
        agenda: &mut Agenda,
    ) {
        for &executor in executors {
            self.by_executor.entry(executor).or_default().insert(id);
            fleet.set_idle(executor, false, agenda.now());
            if let Some((at, _)) =
                attempt.eviction(executor, fleet.stored(executor), jobs[attempt.job].plan())
            {
                agenda.timers().set_by(Timer::Eviction(executor), at);
            }
        }
        agenda.touch(attempt.job);
        self.by_job.entry(attempt.job).or_default().insert(id);
        self.all.insert(id, attempt);
    }

    fn remove(&mut self, id: AttemptId) -> Option<Attempt> {
        let attempt = self.all.remove(&id)?;
        let of_job = self.by_job.get_mut(&attempt.job)?;
        of_job.remove(&id);
        if of_job.is_empty() {
            self.by_job.remove(&attempt.job);
        }
        Some(attempt)
    }

    fn leave(&mut self, executor: ExecutorId, id: AttemptId) {
        self.by_executor.entry(executor).and_modify(|attempts| _ = attempts.remove(&id));
    }

    fn end_member(
        &mut self,
        id: AttemptId,
        task: TaskId,
        end: End,
        jobs: &mut Jobs,
        admission: &mut Admission,
        agenda: &mut Agenda,
    ) -> Option<Over> {
        let gang = self.gang_mut(id)?;
        if gang.is_preparing() {
            self.abandon_gang(id, jobs, admission, agenda);
            return None;
        }
        let (is_first_emptied, succeeded) = (gang.end_member(task), end.cause.is_success());
        jobs.record(gang.layout().job, Record::MemberEnded { attempt: id, task, end }, agenda);
        if !gang.has_members() {
            return self
                .untrack_gang(id, jobs, admission, agenda)
                .map(|gang| Over::Gang(gang.layout().clone()));
        }
        if !succeeded {
            self.free_emptied_slots(id, admission);
            self.stop(id, jobs, admission, agenda);
        } else if is_first_emptied {
            // Members end a few milliseconds apart. Freed one by one, their slots would go to blocking
            // tasks, and the next gang would have to drain what it could have had whole.
            let linger = (agenda.settings().admission.starvation_threshold / 50).max(SHORTEST_LINGER);
            let until = agenda.now() + linger;
            agenda.timers().set_by(Timer::Linger(id), until);
        }
        None
    }

    /// Lets go of a gang that has not started. It goes back to its place in the queue.
    fn abandon_gang(
        &mut self,
        id: AttemptId,
        jobs: &mut Jobs,
        admission: &mut Admission,
        agenda: &mut Agenda,
    ) {
        if let Some(gang) = self.untrack_gang(id, jobs, admission, agenda) {
            gang.executors().for_each(|executor| agenda.order(executor, Order::Stop { attempt: id }));
        }
    }

    /// Forgets an attempt, and frees what it still holds.
    fn untrack_gang(
        &mut self,
        id: AttemptId,
        jobs: &mut Jobs,
        admission: &mut Admission,
        agenda: &mut Agenda,
    ) -> Option<Box<Gang>> {
        let Attempt { job, kind: Kind::Gang(gang), .. } = self.remove(id)? else { return None };
        gang.free_all(admission);
        gang.executors().for_each(|executor| self.leave(executor, id));
        gang.layout().members().for_each(|(task, _)| jobs.clear_running(job, task, agenda));
        agenda.timers().cancel(Timer::Acceptance(id));
        agenda.touch(job);
        Some(gang)
    }

    fn is_on(&self, executor: ExecutorId, id: AttemptId) -> bool {
        self.by_executor.get(&executor).is_some_and(|attempts| attempts.contains(&id))
    }

    fn gang_of(&self, job: &Job, stage: StageId) -> Option<&Gang> {
        self.all[&job[stage].running().values().next()?.attempt].gang()
    }

    fn gang_mut(&mut self, id: AttemptId) -> Option<&mut Gang> {
        if let Kind::Gang(gang) = &mut self.all.get_mut(&id)?.kind { Some(gang) } else { None }
    }
}
