//! The central type. It takes events in, hands each to the rooms that it concerns, and gives effects out.
//!
//! The rooms hold the state and most of the rules. This file says which room hears of what, and in which order.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gangway_admission::{Admission, Decision, GrantId, Usage};
use gangway_common::placement::Taint;
use gangway_common::plan::Plan;
use gangway_common::protocol::{
    Failure, GangLayout, Handover, HeldAttempt, HeldState, Hello, Order, Outcome, Output, Registration,
    Report,
};
use gangway_common::questions::Answer;
use gangway_common::{AttemptId, ExecutorId, JobId, StageId, TaskAttempt, TaskId, Time};

use crate::agenda::{Agenda, Consequence};
use crate::attempts::{Accepted, Attempts, Over};
use crate::autoscale::{Demand, LaunchNews, Pool, PoolSettings, Pools};
use crate::blame::Blame;
use crate::briefings::Briefings;
use crate::data::{Handovers, holds_needed_output};
use crate::effects::{Effects, StoredExecutor, StoredLaunch};
use crate::fleet::{ExecutorState, Fleet, JoinError, Parting, Welcome};
use crate::jobs::verdicts::{Ended, GangResult, GangVerdict, judge_gang, judge_task};
use crate::jobs::{FailedFetch, Job, Jobs, RetryError, SubmitError};
use crate::questions::Questions;
use crate::queues::{Queues, get_ready};
use crate::record::{Cause, End, Ending, Raise, Record, Verdict};
use crate::region::RegionId;
use crate::settings::Settings;
use crate::timers::Timer;
use crate::why::{Inquiry, Reason, Waiting};

/// Its rooms are listed from the bottom up. Each may be handed those before it.
pub struct Cluster {
    agenda: Agenda,
    admission: Admission,
    jobs: Jobs,
    fleet: Fleet,
    briefings: Briefings,
    attempts: Attempts,
    blame: Blame,
    questions: Questions,
    queues: Queues,
    handovers: Handovers,
    pools: Pools,
    in_hand: Option<JobId>,
}

/// The driver's step.
impl Cluster {
    /// `epoch` must be higher than that of any earlier scheduler of this cluster.
    pub fn new(settings: Settings, epoch: u32, now: Time) -> Self {
        Cluster {
            agenda: Agenda::new(settings, epoch, now),
            admission: Admission::new(settings.admission),
            jobs: Jobs::default(),
            fleet: Fleet::default(),
            briefings: Briefings::default(),
            attempts: Attempts::default(),
            blame: Blame::default(),
            questions: Questions::default(),
            queues: Queues::default(),
            handovers: Handovers::default(),
            pools: Pools::default(),
            in_hand: None,
        }
    }

    /// Time never goes back.
    pub fn set_time(&mut self, now: Time) {
        self.agenda.advance_to(now);
    }

    /// Acts on everything that has changed or come due, and starts what may start.
    pub fn revive_offers(&mut self) {
        let (now, mut decisions) = (self.now(), Vec::new());
        while let Some((timer, due)) = self.agenda.timers().pop_due(now) {
            let job = match timer {
                Timer::Acceptance(gang) | Timer::Linger(gang) => self.attempts.job_of(gang),
                _ => None,
            };
            self.handle(job, |cluster| cluster.fire(timer, due));
        }
        self.jobs.remove_surplus(&mut self.agenda);
        loop {
            while let Some(region) = self.agenda.next_changed() {
                self.handle(Some(region.job), |cluster| cluster.review(region));
            }
            if self.is_gathering() {
                return;
            }
            while let Some(due @ (job, _)) = self.questions.next_due() {
                self.handle(
                    Some(job),
                    |Cluster { agenda, admission, jobs, fleet, briefings, questions, .. }| {
                        questions.ask(due, jobs, fleet, briefings, admission, agenda);
                    },
                );
            }
            self.admission.revive_offers(now, &mut decisions);
            for decision in decisions.drain(..) {
                self.handle(self.job_of(&decision), |cluster| cluster.carry_out(decision));
            }
            if !self.agenda.is_clear() {
                continue;
            }
            // These can make an executor available again, so the offers follow them once more.
            let Some(timer) = self.agenda.timers().pop_due_after_offers(now) else { return };
            self.handle(None, |cluster| cluster.fire(timer, now));
        }
    }

    pub fn take_effects(&mut self) -> Effects {
        // An executor that is not connected is brought up to date when it reconnects.
        self.agenda.drop_orders(|id| !self.fleet.get(id).is_some_and(|executor| executor.is_connected()));
        self.agenda.take_effects()
    }

    /// When [`Self::revive_offers`] must next be called if nothing else happens.
    pub fn next_deadline(&self) -> Option<Time> {
        let offers_are_made = !self.is_gathering();
        let admission = self.admission.next_deadline().filter(|&at| offers_are_made && at != Time::NEVER);
        admission.into_iter().chain(self.agenda.next_timer(offers_are_made)).min()
    }

    /// The job that was being worked on, if a call has panicked in the middle of that.
    pub fn job_in_hand(&self) -> Option<JobId> {
        self.in_hand
    }

    /// Does one piece of work, and then tells each room what that has changed in the others.
    fn handle<T>(&mut self, job: Option<JobId>, work: impl FnOnce(&mut Cluster) -> T) -> T {
        let outer = std::mem::replace(&mut self.in_hand, job);
        let result = work(self);
        self.pass_on_consequences();
        self.in_hand = outer;
        result
    }

    fn pass_on_consequences(&mut self) {
        let Cluster { agenda, admission, jobs, fleet, briefings, attempts, questions, .. } = self;
        while let Some(consequence) = agenda.next_consequence() {
            match consequence {
                Consequence::AttemptDoomed(attempt) => attempts.stop(attempt, jobs, admission, agenda),
                Consequence::JobStopping(job) => {
                    for attempt in attempts.of(job).collect::<Vec<_>>() {
                        attempts.stop(attempt, jobs, admission, agenda);
                    }
                }
                Consequence::AnswersOutdated(job, stage) => {
                    // Executors remember what its URIs held.
                    briefings.outdate(job);
                    questions.withdraw(job, stage);
                }
                Consequence::OutputSpent(job, stage) => {
                    briefings.hosts(job).for_each(|host| agenda.order(host, Order::Release { job, stage }));
                }
                Consequence::Availability(id) => {
                    let Some(executor) = fleet.get(id) else { continue };
                    admission.set_available(id, executor.is_available());
                    if executor.is_going() {
                        self.handovers.begin(id, agenda);
                    }
                    agenda.announce(Consequence::Eligibility);
                }
                Consequence::Eligibility => {
                    questions.executors_have_changed();
                    self.blame.regions().for_each(|region| agenda.mark_changed(region));
                    self.pools.note_demand(agenda);
                }
                Consequence::Demand => self.pools.note_demand(agenda),
            }
        }
    }

    fn fire(&mut self, timer: Timer, due: Time) {
        let Cluster { agenda, admission, jobs, fleet, briefings, attempts, questions, handovers, .. } = self;
        match timer {
            Timer::Silence(id) => {
                if let Some(parting) = fleet.check_silence(id, due, agenda) {
                    self.lose_executor(id, parting);
                }
            }
            Timer::Eviction(id) => attempts.evict(id, jobs, fleet, admission, agenda),
            Timer::Rest(id) => fleet.end_rest(id, agenda),
            Timer::Unlisting => fleet.unlist_expired(agenda),
            // It is only there to bring on the offers.
            Timer::Gathering => {}
            Timer::Acceptance(gang) => attempts.give_up_preparing(gang, jobs, admission, agenda),
            Timer::Linger(gang) => attempts.free_emptied_slots(gang, admission),
            Timer::Objection(region) => agenda.mark_changed(region),
            Timer::Expiry => jobs.remove_expired(agenda),
            Timer::Pools => {
                let demand = Demand { jobs, attempts, questions, briefings, handovers, admission };
                for id in self.pools.review(demand, fleet, agenda) {
                    self.lose_executor(id, Parting::Released);
                }
            }
            Timer::Handovers => handovers.go_on(jobs, fleet, attempts, briefings, admission, agenda),
        }
    }

    /// After a restart, nothing starts until the executors have had a moment to come back.
    fn is_gathering(&self) -> bool {
        self.fleet.recovery().gathers_until(self.now()).is_some()
    }
}

/// A job's way through the cluster, in order.
impl Cluster {
    /// Queues a job. Repeating a submission with the same non-empty `key` gives the same job.
    pub fn submit(&mut self, plan: Plan, key: String) -> Result<JobId, SubmitError> {
        self.handle(None, |cluster| {
            cluster.jobs.submit(plan, key, &mut cluster.admission, &mut cluster.agenda)
        })
    }

    /// Queues a region if it is ready and withdraws it if not. Repeating this changes nothing.
    fn review(&mut self, region @ RegionId { job: id, leader }: RegionId) {
        let Cluster { agenda, admission, jobs, fleet, blame, questions, queues, .. } = self;
        if jobs.unfinished(id).is_none_or(|job| job.leader(leader) != leader) {
            return;
        }
        if get_ready(region, jobs, questions, fleet.recovery(), agenda) {
            return queues.offer(&jobs[id], leader, fleet, blame, admission, agenda);
        }
        queues.withdraw(region, admission);
        if jobs[id].is_active() && jobs[id][leader].is_settled() {
            questions.raise(&jobs[id], leader);
            jobs.note_settled(region, agenda);
        }
        let may_be_running = self.attempts.of(id).next().is_some() || fleet.recovery().doubts_job(id);
        if !may_be_running && jobs[id].has_nothing_to_start() {
            self.finish(id);
        }
    }

    fn answered(&mut self, executor: ExecutorId, id: JobId, stage: StageId, answer: Result<Answer, String>) {
        let Cluster { agenda, admission, jobs, fleet, questions, .. } = self;
        if let Some(job) = jobs.get(id)
            && questions.close(executor, job, stage, agenda)
            && let Some(answer) = questions.weigh(executor, (job, stage), answer, fleet, admission)
        {
            jobs.take_answer((id, stage), answer, admission, agenda);
        }
    }

    fn job_of(&self, decision: &Decision) -> Option<JobId> {
        match *decision {
            Decision::StartTask { work, .. }
            | Decision::StartGang { work, .. }
            | Decision::FallBack(work) => Some(work.job),
            Decision::Pause(grant) | Decision::Resume(grant) | Decision::Evict(grant) => {
                self.attempts.job_of(self.attempts.holder_of(grant))
            }
        }
    }

    fn carry_out(&mut self, decision: Decision) {
        let Cluster { agenda, admission, jobs, fleet, briefings, attempts, blame, queues, .. } = self;
        match decision {
            Decision::StartTask { work, executor, grant } => self.dispatch(work.into(), executor, grant),
            Decision::StartGang { work, shares } => {
                queues.note_taken(work.into());
                let layout = attempts.prepare_gang(work.into(), &shares, jobs, fleet, admission, agenda);
                briefings.send_gang(&jobs[work.job], &layout, fleet, agenda);
            }
            Decision::Pause(grant) => attempts.set_paused(attempts.holder_of(grant), true, jobs, agenda),
            Decision::Resume(grant) => attempts.set_paused(attempts.holder_of(grant), false, jobs, agenda),
            Decision::Evict(grant) => attempts.order_stop(attempts.holder_of(grant), agenda),
            Decision::FallBack(work) => {
                let region @ RegionId { job: id, leader } = work.into();
                let stages = jobs[id].region(leader);
                queues.note_taken(region);
                blame.forget_region(region, admission);
                jobs.record(id, Record::FellBack(leader), agenda);
                blame.recall_failures(&jobs[id], stages.iter().copied(), fleet, agenda.now());
            }
        }
    }

    /// Gives an executor one task of a blocking stage, or several very short ones to run one after another.
    fn dispatch(
        &mut self,
        region @ RegionId { job: id, leader: stage }: RegionId,
        executor: ExecutorId,
        grant: GrantId,
    ) {
        let Cluster { agenda, admission, jobs, fleet, briefings, attempts, blame, .. } = self;
        let (job, within) = (&jobs[id], agenda.settings().prefetch);
        let Some(first) = blame.pick_task(job, stage, executor, fleet, admission, agenda) else {
            return admission.release(grant);
        };
        let may_prefetch = job.allows_prefetch(stage) && blame.is_clean(region, executor);
        let more = if may_prefetch { admission.prefetch(region.into(), within) } else { 0 };
        let others = fleet.recovery().startable(job, stage).filter(|&index| index != first);
        let others: Vec<_> = others.take(more as usize).collect();
        if job[stage].started() == 0
            && let Some(ready_at) = job.ready_at(stage)
        {
            agenda.count_stage_wait(ready_at);
        }
        briefings.send_stage(executor, job, stage, fleet, agenda);
        jobs.note_started(id, agenda);
        let mut begin = |index| {
            let dispatch =
                attempts.dispatch((id, TaskId { stage, index }), (executor, grant), jobs, fleet, agenda);
            dispatch
                .forwarded
                .iter()
                .for_each(|(_, at)| briefings.send_peer(executor, at.executor, fleet, agenda));
            dispatch
        };
        let order = if others.is_empty() {
            Order::Dispatch(begin(first))
        } else {
            Order::Prefetch { dispatches: std::iter::once(first).chain(others).map(begin).collect(), within }
        };
        agenda.order(executor, order);
    }

    /// Applies the report with this `number`, unless it has been applied before.
    ///
    /// Output of a running task is handed back, to be committed with the next effects.
    pub fn report(&mut self, executor: ExecutorId, number: u64, report: Report) -> Option<Output> {
        if !self.fleet.take_report(executor, number, &mut self.agenda) {
            return None;
        }
        let job = match report {
            Report::Answered { job, .. } | Report::Dropped(job) | Report::Copied(Handover { job, .. }, _) => {
                Some(job)
            }
            Report::Fetching { attempt } | Report::Accepted { attempt, .. } => self.attempts.job_of(attempt),
            Report::Ended { id, .. } | Report::Output(Output { id, .. }) => Some(id.job),
            _ => None,
        };
        self.handle(job, |cluster| cluster.apply_report(executor, report))
    }

    fn apply_report(&mut self, executor: ExecutorId, report: Report) -> Option<Output> {
        let Cluster { agenda, admission, jobs, fleet, attempts, .. } = self;
        match report {
            Report::Answered { job, stage, answer } => self.answered(executor, job, stage, answer),
            Report::Fetching { attempt } => attempts.hear_from_share(attempt, executor, agenda),
            Report::Accepted { attempt, ports, doomed } => {
                attempts.accept_share(attempt, executor, Accepted { ports, doomed }, jobs, agenda)
            }
            Report::Output(output) => return attempts.is_running_on(executor, output.id).then_some(output),
            Report::Memory(tasks) => tasks
                .into_iter()
                .for_each(|(id, bytes)| attempts.observe_memory(executor, id, bytes, admission)),
            Report::Ended { id, outcome, ran, usage } if attempts.is_running_on(executor, id) => {
                if let Some(usage) = usage {
                    jobs.record(id.job, Record::Used { task: id.task, usage }, agenda);
                }
                self.task_ended(executor, id, outcome, ran);
            }
            Report::Dropped(job) if jobs.get(job).is_some() => jobs.lose_outputs(job, executor, agenda),
            Report::Ended { .. } | Report::Dropped(_) | Report::Unreadable(_) => {}
            Report::Copied(handover, result) => self.copied(executor, handover, result),
            Report::Health(result) => fleet.set_unhealthy(executor, result.err(), agenda),
            Report::Unreachable { peer, cause } => self.unreachable(peer, executor, cause),
            Report::Restart(status) => fleet.note_restart(executor, status, admission, agenda),
            Report::Leaving => fleet.set_leaving(executor, agenda),
            Report::Left => self.lose_executor(executor, Parting::Left),
        }
        None
    }

    fn task_ended(&mut self, executor: ExecutorId, id: TaskAttempt, outcome: Outcome, ran: Duration) {
        let cause = match outcome {
            Outcome::InputLost { stage, holder, ref cause }
                if self.fetch_failed(FailedFetch { reader: id, stage, holder }, executor, cause) =>
            {
                Cause::LostAgain(cause.clone())
            }
            outcome => self.attempts.cause_of(id.attempt, outcome, executor, &self.fleet),
        };
        self.end_task(id.attempt, id.task, End { cause, ran, at: self.now() });
    }

    /// Nothing that the reader missed is relied on again. Returns whether that has cost it a loss already.
    fn fetch_failed(&mut self, fetch: FailedFetch, executor: ExecutorId, cause: &str) -> bool {
        let Cluster { agenda, jobs, fleet, blame, .. } = self;
        let (job, now) = (&jobs[fetch.reader.job], agenda.now());
        if !fetch.is_possible(job) {
            return false;
        }
        let lost_twice = fetch.lost_twice(job);
        if let Some(producers @ [_, ..]) = lost_twice.as_deref()
            && fleet.get(fetch.holder).is_some_and(|holder| holder.is_answering())
        {
            // The holder's disk, or the way between the two, is at fault.
            for &producer in producers {
                blame.steer_away(job, producer, fetch.holder, cause.to_owned(), fleet, now);
            }
            blame.steer_away(job, fetch.reader.task, executor, cause.to_owned(), fleet, now);
        }
        jobs.mark_gone(fetch.reader.job, fetch.stage, |at| fetch.concerns(at), agenda);
        lost_twice.is_some_and(|producers| producers.is_empty())
    }

    fn end_task(&mut self, attempt: AttemptId, task: TaskId, end: End) {
        match self.attempts.end(attempt, task, end, &mut self.jobs, &mut self.admission, &mut self.agenda) {
            Some(Over::Task(job, ended)) => self.settle_task(job, ended),
            Some(Over::Gang(layout)) => self.settle_gang(&layout),
            None => {}
        }
    }

    fn settle_task(&mut self, id: JobId, ended: Ended) {
        let Cluster { agenda, admission, jobs, fleet, blame, .. } = self;
        let (job, executor, now) = (&jobs[id], ended.dispatched.executor, agenda.now());
        match judge_task(job, &ended, |executor| fleet.name(executor)) {
            Some(verdict @ Verdict::Succeeded { .. }) => {
                fleet.note_success(executor, jobs, now);
                blame.weigh_success(job, ended.task, &[executor], fleet, agenda);
                jobs.pass_verdict(id, &ended, verdict, agenda);
            }
            Some(verdict) => {
                let verdict = blame.weigh_failure(job, &ended, verdict, fleet, admission, now);
                jobs.pass_verdict(id, &ended, verdict, agenda);
            }
            // Or after a restart this attempt and the next could both be found, and only one tracked.
            None => agenda.hold_orders(),
        }
        jobs.clear_running(id, ended.task, agenda);
    }

    fn settle_gang(&mut self, layout: &GangLayout) {
        let Cluster { agenda, admission, jobs, fleet, blame, .. } = self;
        let (id, job, now) = (layout.job, &jobs[layout.job], agenda.now());
        let executors =
            Vec::from_iter(layout.members().map(|(_, executor)| executor).collect::<BTreeSet<_>>());
        let GangVerdict { mut members, result } = judge_gang(job, layout.attempt, |id| fleet.name(id));
        match result {
            GangResult::Succeeded => {
                executors.iter().for_each(|&executor| fleet.note_success(executor, jobs, now));
                blame.weigh_success(job, members[0].0.task, &executors, fleet, agenda);
            }
            GangResult::Failed(culprit) => {
                let (ended, verdict) = &mut members[culprit];
                *verdict = blame.weigh_failure(job, ended, verdict.clone(), fleet, admission, now);
            }
            GangResult::Void => {}
        }
        jobs.record(id, Record::GangEnded(layout.attempt), agenda);
        members.into_iter().for_each(|(ended, verdict)| jobs.pass_verdict(id, &ended, verdict, agenda));
        // Members that ended early can have left their output on an executor that has gone since.
        for holder in executors.into_iter().filter(|&holder| !fleet.has(holder)) {
            jobs.lose_outputs(id, holder, agenda);
        }
    }

    fn finish(&mut self, id: JobId) {
        self.queues.forget_job(id, &mut self.admission);
        self.blame.forget_job(id, &mut self.admission);
        self.questions.forget_job(id, &self.briefings);
        self.handovers.forget_job(id);
        self.jobs.finish(id, &mut self.admission, &mut self.agenda);
        self.briefings.end_job(&self.jobs[id], &mut self.agenda);
    }
}

/// What clients can do to a job.
impl Cluster {
    /// Does nothing to a job that has finished or is already stopping.
    pub fn cancel(&mut self, id: JobId) {
        self.handle(Some(id), |cluster| cluster.jobs.stop(id, Ending::Cancelled, &mut cluster.agenda));
    }

    /// As [`Self::cancel`], but the job fails.
    pub fn fail(&mut self, id: JobId, cause: String) {
        self.handle(Some(id), |cluster| cluster.jobs.stop(id, Ending::Failed(cause), &mut cluster.agenda));
    }

    /// As [`Self::fail`], and the job cannot be retried.
    pub fn set_aside(&mut self, id: JobId, cause: String) {
        self.handle(Some(id), |cluster| cluster.jobs.stop(id, Ending::SetAside(cause), &mut cluster.agenda));
    }

    /// Fails a running task for good, whatever it goes on to report.
    pub fn fail_task(&mut self, id: TaskAttempt, failure: Failure) {
        self.handle(Some(id.job), |Cluster { agenda, jobs, fleet, attempts, .. }| {
            let running = jobs.get(id.job).and_then(|job| attempts.running_task(job, id.task));
            if let Some(dispatched) = running.map(|it| it.dispatched).filter(|it| it.attempt == id.attempt) {
                jobs.fail_running(id, dispatched, failure, fleet.name(dispatched.executor), agenda);
            }
        });
    }

    /// Keeps what succeeded in a job that failed or was cancelled, and runs the rest again.
    pub fn retry(&mut self, id: JobId, raise: Raise) -> Result<(), RetryError> {
        self.handle(Some(id), |Cluster { agenda, admission, jobs, fleet, briefings, .. }| {
            let shelvers = jobs.get(id).map(Job::shelvers).unwrap_or_default();
            jobs.retry(id, raise, admission, agenda)?;
            for holder in jobs[id].holders() {
                if shelvers.contains(&holder) && fleet.has(holder) {
                    briefings.send_job(holder, &jobs[id], agenda);
                } else {
                    jobs.lose_outputs(id, holder, agenda);
                }
            }
            Ok(())
        })
    }

    /// Notes that a client has been given the job's output up to `end`, so that it must not change.
    pub fn mark_delivered(&mut self, id: JobId, end: TaskId) {
        self.handle(Some(id), |cluster| cluster.jobs.mark_delivered(id, end, &mut cluster.agenda));
    }

    /// Keeps a job from expiring, or lets it again.
    pub fn hold(&mut self, id: JobId, held: bool) {
        self.handle(Some(id), |cluster| cluster.jobs.hold(id, held, &mut cluster.agenda));
    }

    /// Removes a job ahead of its time, held or not. Returns false unless it had finished.
    pub fn delete(&mut self, id: JobId) -> bool {
        self.handle(Some(id), |cluster| cluster.jobs.delete(id, &mut cluster.agenda))
    }
}

/// Executors and pools.
impl Cluster {
    /// Greets an executor, and closes the gap between what it holds and what the cluster believes.
    ///
    /// The answer must not be given before the next effects are committed.
    pub fn hello(&mut self, hello: Hello) -> Result<Welcome, JoinError> {
        let id = self.handle(None, |cluster| cluster.identify(&hello))?;
        self.handle(None, |Cluster { agenda, admission, fleet, .. }| {
            fleet.update_build(id, &hello.registration, admission, agenda)
        });
        self.disconnected(id);
        let is_first_since_restart = self.fleet.recovery().awaits(id);
        let welcome = self.handle(None, |Cluster { fleet, admission, agenda, .. }| {
            fleet.note_restart(id, hello.restart.clone(), admission, agenda);
            fleet.connect(id, &hello, agenda)
        });
        // One member speaks for a gang's whole share, which is prepared and started as one.
        let held: BTreeMap<AttemptId, HeldAttempt> = (hello.attempts.into_iter())
            .filter(|held| !matches!(held.state, HeldState::Ended(report) if report <= welcome.reports))
            .map(|held| (held.id.attempt, held))
            .collect();
        for attempt in self.attempts.on(id).filter(|it| !held.contains_key(it)).collect::<Vec<_>>() {
            self.end_unreported(attempt, id, &Cause::NeverStarted);
        }
        for held in held.values() {
            self.catch_up(id, held, is_first_since_restart);
        }
        self.briefings.begin(id, &hello.jobs, &self.jobs, &mut self.agenda);
        Ok(welcome)
    }

    fn identify(&mut self, hello: &Hello) -> Result<ExecutorId, JoinError> {
        let Some(id) = self.fleet.claimed_id(hello) else { return self.register(hello.registration.clone()) };
        // Its jobs and attempts would be taken for new ones with the same ids.
        let is_ahead_of_journal = hello.jobs.iter().any(|&job| job > self.jobs.last_restored())
            || hello.attempts.iter().any(|held| !self.agenda.is_of_an_earlier_epoch(held.id.attempt));
        if self.fleet.recovery().awaits(id) && is_ahead_of_journal {
            self.lose_executor(id, Parting::Lost("has work from after the backup that was restored".into()));
        }
        // After a backup has been restored, an id can have been given out twice.
        if self.fleet.named(&hello.registration.name) == Some(id) { Ok(id) } else { Err(JoinError::GivenUp) }
    }

    fn register(&mut self, registration: Registration) -> Result<ExecutorId, JoinError> {
        if registration.pooled && !self.pools.is_requested(&registration.name) {
            return Err(JoinError::GivenUp);
        }
        if let Some(namesake) = self.fleet.named(&registration.name) {
            if self.fleet.registration(namesake).home != registration.home {
                return Err(JoinError::NameTaken(registration.name));
            }
            // Nothing can be left of its earlier tasks: their keepers held the work folder's lock.
            self.lose_executor(namesake, Parting::Lost("restarted".into()));
        }
        let id = self.fleet.register(registration, &mut self.admission, &mut self.agenda);
        self.pools.note_arrival(id, self.fleet.registration(id), self.agenda.now());
        Ok(id)
    }

    fn catch_up(&mut self, executor: ExecutorId, held: &HeldAttempt, is_first_since_restart: bool) {
        self.handle(Some(held.id.job), |Cluster { agenda, admission, jobs, fleet, attempts, .. }| {
            attempts.adopt_held(executor, held, jobs, fleet, admission, agenda);
        });
        if is_first_since_restart && held.state == HeldState::Paused {
            self.attempts.adopt_pause(held.id.attempt, &mut self.admission, self.agenda.now());
        }
        if let Some(order) = self.attempts.order_to_catch_up(executor, held, &self.jobs) {
            self.agenda.order(executor, order);
        }
    }

    /// Any message after its welcome shows that an executor is alive.
    pub fn heard_from(&mut self, id: ExecutorId) {
        self.handle(None, |cluster| cluster.fleet.hear(id, &mut cluster.agenda));
    }

    /// The executor has called, and cannot be let in. For as long as it keeps calling, its tasks are not given up.
    pub fn note_refusal(&mut self, id: ExecutorId, cause: String) {
        self.fleet.note_refusal(id, cause, self.agenda.now());
    }

    /// Its tasks may well be running still, so they are not given up before its timeout.
    pub fn disconnected(&mut self, id: ExecutorId) {
        if self.fleet.has(id) {
            self.handle(
                None,
                |Cluster { agenda, admission, jobs, fleet, attempts, questions, handovers, .. }| {
                    fleet.disconnect(id, agenda);
                    attempts.note_disconnection(id, jobs, admission, agenda);
                    questions.forget_executor(id, jobs, agenda);
                    handovers.note_disconnection(id);
                },
            );
        }
    }

    /// Gives up an executor's tasks and files.
    fn lose_executor(&mut self, id: ExecutorId, parting: Parting) {
        self.disconnected(id);
        let name = self.fleet.name(id);
        let cause = Cause::Lost(format!("executor {name} {}", parting.how()));
        for attempt in self.attempts.on(id).collect::<Vec<_>>() {
            self.end_unreported(attempt, id, &cause);
        }
        let mut hosted = self.briefings.end_executor(id, &mut self.agenda);
        if self.fleet.recovery().awaits(id) {
            // It never said what it keeps.
            hosted.extend(self.jobs.all_unfinished());
        }
        self.pools.forget_executor(id, &name, &mut self.agenda);
        self.handovers.forget_executor(id);
        self.blame.forget_executor(id);
        self.attempts.forget_executor(id);
        self.fleet.remove(id, &parting, &mut self.admission, &mut self.agenda);
        for job in hosted {
            self.handle(Some(job), |cluster| cluster.jobs.lose_outputs(job, id, &mut cluster.agenda));
        }
    }

    /// Ends all that is left of an attempt on one executor, which will not report it.
    fn end_unreported(&mut self, attempt: AttemptId, executor: ExecutorId, cause: &Cause) {
        for (task, end) in self.attempts.unreported(attempt, executor, cause, self.now()) {
            self.handle(self.attempts.job_of(attempt), |cluster| cluster.end_task(attempt, task, end));
        }
    }

    fn unreachable(&mut self, peer: ExecutorId, caller: ExecutorId, cause: String) {
        let Cluster { agenda, jobs, fleet, attempts, blame, .. } = self;
        // One that is going needs no blame.
        if fleet.get(peer).is_some_and(|peer| peer.is_answering() && !peer.is_leaving()) {
            for RegionId { job, leader } in attempts.gangs_between(peer, caller) {
                let (member, cause) =
                    (TaskId { stage: leader, index: 0 }, format!("it could not be reached at {cause}"));
                blame.steer_away(&jobs[job], member, peer, cause, fleet, agenda.now());
            }
            fleet.note_unreachable(peer, caller, cause, agenda);
        }
    }

    fn copied(&mut self, copier: ExecutorId, handover: Handover, result: Result<(), String>) {
        let Cluster { agenda, jobs, fleet, briefings, attempts, handovers, .. } = self;
        if let Some((moved, to)) =
            handovers.finish(copier, (handover, result), jobs, fleet, briefings, agenda)
        {
            let mut told = attempts.executors_of(moved.job);
            told.extend(fleet.has(moved.from).then_some(moved.from));
            for executor in told {
                briefings.send_peer(executor, to, fleet, agenda);
                agenda.order(executor, Order::Moved(moved.clone(), to));
            }
        }
    }

    /// Has an executor restart on another binary. Repeating it with the same number changes nothing.
    pub fn order_restart(&mut self, id: ExecutorId, number: u32) {
        self.handle(None, |cluster| cluster.agenda.order(id, Order::Restart { number }));
    }

    /// A cordoned executor finishes what it runs, and gets nothing new.
    pub fn set_cordoned(&mut self, id: ExecutorId, cordoned: bool) {
        self.handle(None, |cluster| cluster.fleet.set_cordoned(id, cordoned, &mut cluster.agenda));
    }

    /// Takes off the taints that `remove` picks, and adds others in place of any with their key and effect.
    pub fn retaint(&mut self, id: ExecutorId, remove: impl Fn(&Taint) -> bool, add: Vec<Taint>) {
        self.handle(None, |Cluster { agenda, admission, fleet, .. }| {
            fleet.retaint(id, remove, add, admission, agenda)
        });
    }

    /// Lets an executor that has no peer hand its output to an object store.
    pub fn set_parking(&mut self, uri: String) {
        self.fleet.set_parking(uri);
    }

    /// Before anything is restored. Work goes to the first pool that can run it.
    pub fn add_pool(&mut self, settings: PoolSettings) {
        self.pools.add(settings, &mut self.agenda);
    }

    pub fn hear_of_launch(&mut self, name: &str, news: LaunchNews) {
        self.handle(None, |cluster| cluster.pools.hear(name, news, &mut cluster.agenda));
    }
}

/// Rebuilding from what an earlier scheduler journaled, in this order.
impl Cluster {
    /// Each job's records must come in their order. Time moves up to theirs, in case the clock was set back.
    ///
    /// A panic here has touched no other job, and another `Submitted` replaces this one whole.
    pub fn restore_record(&mut self, id: JobId, record: Record) {
        self.set_time(record.time().unwrap_or(Time::ZERO));
        self.jobs.restore(id, record);
    }

    pub fn restore_executor(&mut self, id: ExecutorId, stored: StoredExecutor, reports: u64) {
        self.handle(None, |Cluster { agenda, admission, fleet, .. }| {
            fleet.restore(id, stored, reports, admission, agenda)
        });
    }

    pub fn restore_launch(&mut self, name: String, stored: StoredLaunch) {
        self.handle(None, |Cluster { agenda, fleet, pools, .. }| pools.restore(name, stored, fleet, agenda));
    }

    /// Ends the restoration. Tasks that an executor may be running wait until it has reconnected or timed out.
    pub fn resume(&mut self, last_job: JobId) {
        self.jobs.end_restoring(last_job, &mut self.agenda);
        let unaccounted = self.fleet.unaccounted();
        for id in self.jobs.all_unfinished() {
            self.handle(Some(id), |Cluster { agenda, admission, jobs, fleet, attempts, blame, .. }| {
                jobs.resume(id, admission, agenda);
                fleet.doubt_tasks(&jobs[id], &unaccounted);
                blame.recall_failures(&jobs[id], jobs[id].plan().stage_ids(), fleet, agenda.now());
                attempts.adopt_journaled(id, jobs, fleet, admission, agenda);
            });
        }
    }
}

/// Looking.
impl Cluster {
    pub fn now(&self) -> Time {
        self.agenda.now()
    }

    pub fn settings(&self) -> &Settings {
        self.agenda.settings()
    }

    pub fn admission(&self) -> &Admission {
        &self.admission
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    pub fn attempts(&self) -> &Attempts {
        &self.attempts
    }

    pub fn pools(&self) -> &[Pool] {
        self.pools.all()
    }

    pub fn pool_of(&self, executor: &str) -> Option<usize> {
        self.pools.position_of(executor)
    }

    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(id)
    }

    /// The jobs after `after`, in order of submission.
    pub fn jobs(&self, after: JobId) -> impl Iterator<Item = &Job> {
        self.jobs.after(after)
    }

    /// The highest id that has been given to a job.
    pub fn last_job(&self) -> JobId {
        self.jobs.last()
    }

    pub fn executor_usage(&self, id: ExecutorId) -> Usage {
        if self.fleet.has(id) { self.admission.usage(id) } else { Usage::default() }
    }

    pub fn executor_state(&self, id: ExecutorId) -> ExecutorState {
        let is_needed = || self.attempts.any_on(id) || holds_needed_output(id, &self.jobs, &self.briefings);
        self.fleet.state(id, &self.admission, is_needed)
    }

    pub fn why(&self, job: &Job) -> Vec<Waiting> {
        self.inquiry().about_job(job)
    }

    pub fn why_region(&self, job: &Job, leader: StageId) -> Option<Reason> {
        self.inquiry().about_region(job, leader)
    }

    fn inquiry(&self) -> Inquiry<'_> {
        let Cluster { agenda, admission, fleet, attempts, questions, blame, pools, .. } = self;
        Inquiry { agenda, admission, fleet, attempts, questions, blame, pools: pools.all() }
    }

    /// Panics if the state is not consistent after [`Self::revive_offers`]. It visits everything, so it is slow.
    pub fn assert_invariants(&self) {
        assert!(self.agenda.is_clear());
        self.admission.assert_invariants();
        self.jobs.assert_invariants();
        self.attempts.assert_invariants(&self.jobs, &self.fleet, &self.admission);
    }

    /// Has the next offers look at every region, changed or not. Tests check that this finds nothing to do.
    pub fn mark_all_changed(&mut self) {
        self.jobs.all_unfinished().into_iter().for_each(|id| self.jobs.mark_changed(id, &mut self.agenda));
    }
}
