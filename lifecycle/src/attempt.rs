//! Attempts in flight, and what their ends mean for their tasks.

use std::time::Duration;

use gangway_admission::GrantId;
use gangway_common::plan::OnFailure;
use gangway_common::protocol::{Failure, Order, Outcome, Usage};
use gangway_common::{AttemptId, ExecutorId, JobId, TaskAttempt, TaskId, Time, limits};

use crate::gang::Gang;
use crate::queueing::work;
use crate::record::{Cause, End, Ending, Launched, Record, Verdict};
use crate::{Cluster, RunningTask};

pub(crate) struct Attempt {
    pub job: JobId,
    /// Whether it has been ordered to stop.
    pub stopping: bool,
    /// The executor whose taint had it stopped, and that in words.
    pub evicted: Option<(ExecutorId, String)>,
    pub kind: Kind,
}

impl Attempt {
    pub fn started(&self) -> Time {
        match &self.kind {
            Kind::Task(running) => running.launch.started,
            Kind::Gang(gang) => gang.started,
        }
    }

    pub fn executors(&self) -> Vec<ExecutorId> {
        match &self.kind {
            Kind::Task(running) => vec![running.launch.executor],
            Kind::Gang(gang) => gang.executors().collect(),
        }
    }
}

pub(crate) enum Kind {
    Task(BlockingTask),
    Gang(Box<Gang>),
}

pub(crate) struct BlockingTask {
    pub task: TaskId,
    pub launch: Launched,
    pub grant: GrantId,
    pub paused_at: Option<Time>,
}

impl Cluster {
    pub(crate) fn is_running_on(&self, executor: ExecutorId, id: TaskAttempt) -> bool {
        self.attempts.get(&id.attempt).filter(|attempt| attempt.job == id.job).is_some_and(|attempt| {
            match &attempt.kind {
                Kind::Task(running) => running.task == id.task && running.launch.executor == executor,
                Kind::Gang(gang) => gang.runs(id.task, executor),
            }
        })
    }

    pub(crate) fn track_task(&mut self, id: JobId, task: TaskId, launch: Launched, grant: GrantId) {
        let (stage, executor) = (task.stage, launch.executor);
        if let Some(below) = self.jobs[&id][stage].entrusted.needs_record(executor, task.index) {
            self.record_first(id, Record::Entrusted { stage, executor, below });
        }
        let job = self.job_mut(id);
        job[task.stage].set_running(task.index, Some(launch.attempt));
        job.attempts.insert(launch.attempt);
        self.executor_mut(launch.executor).begin(launch.attempt);
        self.by_grant.insert(grant, launch.attempt);
        let kind = Kind::Task(BlockingTask { task, launch, grant, paused_at: None });
        self.attempts.insert(launch.attempt, Attempt { job: id, stopping: false, evicted: None, kind });
        self.plan_eviction(launch.executor, launch.attempt);
        self.touch(id);
    }

    /// Ends an attempt. What it holds stays taken until its executors report that it has gone.
    pub(crate) fn stop_attempt(&mut self, id: AttemptId) {
        match self.attempts.get(&id).filter(|attempt| !attempt.stopping).map(|attempt| &attempt.kind) {
            None => return,
            Some(Kind::Task(running)) => self.admission.mark_ending(running.grant),
            Some(Kind::Gang(gang)) if gang.is_preparing() => return self.abandon_gang(id),
            Some(Kind::Gang(_)) => {}
        }
        self.order_stop(id);
    }

    pub(crate) fn order_stop(&mut self, id: AttemptId) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        attempt.stopping = true;
        attempt
            .executors()
            .into_iter()
            .for_each(|executor| self.order(executor, Order::Stop { attempt: id }));
    }

    /// Fails a running task for good, whatever it goes on to report.
    pub fn fail_task(&mut self, id: TaskAttempt, failure: Failure) {
        let Some(job) = self.jobs.get(&id.job) else { return };
        let Some(RunningTask { launch, .. }) = self.running_task(job, id.task) else { return };
        if launch.attempt == id.attempt && !job[id.task.stage].is_stale(id.task.index, launch.number) {
            let verdict =
                Verdict::Failed { failure, executor: self.executor_name(launch.executor), last: true };
            self.pass_verdict(id.job, id.task, launch, verdict, self.now - launch.started, self.now);
            self.stop_attempt(id.attempt);
        }
    }

    pub(crate) fn observe_memory(&mut self, executor: ExecutorId, tasks: Vec<(TaskAttempt, u64)>) {
        for (id, bytes) in tasks {
            if self.is_running_on(executor, id)
                && let Kind::Task(running) = &self.attempts[&id.attempt].kind
            {
                self.admission.observe_memory(running.grant, bytes);
            }
        }
    }

    pub(crate) fn task_reported(
        &mut self,
        executor: ExecutorId,
        id: TaskAttempt,
        outcome: Outcome,
        ran: Duration,
        usage: Option<Usage>,
    ) {
        if !self.is_running_on(executor, id) {
            return;
        }
        let is_same_event = match &outcome {
            Outcome::InputLost { stage, holder, cause } => {
                self.input_lost(id, executor, *stage, *holder, cause)
            }
            _ => false,
        };
        if let Some(usage) = usage {
            self.record(id.job, Record::Used { task: id.task, usage });
        }
        let attempt = &self.attempts[&id.attempt];
        // A gang can be stopping because a member has noticed the shutdown first.
        let may_be_shutdown = !attempt.stopping || matches!(attempt.kind, Kind::Gang(_));
        let evicted = attempt.evicted.as_ref().filter(|(from, _)| *from == executor);
        let unhealthy = self.executors[&executor].standing.unhealthy();
        let cause = match (outcome, evicted) {
            (Outcome::InputLost { cause, .. }, _) if is_same_event => Cause::LostAgain(cause),
            (Outcome::Failed(failure), _) if unhealthy.is_some() => Cause::Lost(format!(
                "it {failure}, and executor {} then failed its health check: {}",
                self.executor_name(executor),
                unhealthy.unwrap_or_default()
            )),
            (Outcome::Stopped, Some((_, cause))) => Cause::Lost(cause.clone()),
            (Outcome::Stopped, _) if may_be_shutdown && self.executors[&executor].leaving => {
                Cause::Lost(format!("executor {} shut down", self.executor_name(executor)))
            }
            (outcome, _) => Cause::Reported(outcome),
        };
        self.end_task(id.attempt, id.task, End { cause, ran, at: self.now });
    }

    /// Ends all that is left of an attempt on one executor, which will not report it.
    pub(crate) fn end_unreported(&mut self, id: AttemptId, executor: ExecutorId, cause: Cause) {
        let (tasks, started) = match self.attempts.get(&id).map(|attempt| &attempt.kind) {
            None => return,
            Some(Kind::Task(running)) => (vec![running.task], running.launch.started),
            Some(Kind::Gang(gang)) => (gang.members_on(executor).collect(), gang.started),
        };
        let end = End { cause, ran: self.now - started, at: self.now };
        tasks.into_iter().for_each(|task| self.end_task(id, task, end.clone()));
    }

    pub(crate) fn end_task(&mut self, id: AttemptId, task: TaskId, end: End) {
        let Some(Attempt { job, kind: Kind::Task(running), .. }) = self.attempts.get(&id) else {
            return self.member_ended(id, task, end);
        };
        let (job, launch, grant, paused_at) = (*job, running.launch, running.grant, running.paused_at);
        if let Some(since) = paused_at {
            self.record(job, Record::Paused { task, span: since..self.now });
        }
        if matches!(end.cause, Cause::Reported(Outcome::Succeeded { .. })) {
            self.admission.observe_run(work(job, task.stage), end.ran);
        }
        match self.prefetched.remove(&grant) {
            Some(more) => {
                self.prefetched.extend((more > 1).then(|| (grant, more - 1)));
                self.job_mut(job)[task.stage].prefetched -= 1;
            }
            None => {
                self.admission.release(grant);
                self.by_grant.remove(&grant);
            }
        }
        self.attempts.remove(&id);
        self.executor_mut(launch.executor).attempts.remove(&id);
        self.job_mut(job).attempts.remove(&id);
        let progress = &self.jobs[&job][task.stage];
        if matches!(end.cause, Cause::Reported(Outcome::Returned))
            || progress.is_stale(task.index, launch.number)
        {
            // Or after a restart this attempt and the next could both be found, and only one tracked.
            self.effects.commit_first = true;
            self.review(job, task.stage);
        } else {
            let before = progress.task(task.index);
            let verdict =
                self.judge(job, task, launch, &end.cause, before.failures.into(), before.losses.into());
            let verdict = self.weigh_failure(job, task, launch.executor, &end, verdict);
            if matches!(verdict, Verdict::Succeeded { .. }) {
                self.weigh_success(job, task, std::iter::once(launch.executor));
            }
            self.pass_verdict(job, task, launch, verdict, end.ran, end.at);
        }
        self.job_mut(job)[task.stage].set_running(task.index, None);
        if self.jobs[&job].plan[task.stage].max_parallel.is_some() {
            self.review(job, task.stage);
        }
    }

    /// `failures` and `losses` are the earlier ones of the task, or of its whole gang.
    pub(crate) fn judge(
        &self,
        job: JobId,
        task: TaskId,
        launch: Launched,
        cause: &Cause,
        failures: u32,
        losses: u32,
    ) -> Verdict {
        let job = &self.jobs[&job];
        let stage = &job.plan[task.stage];
        let once = job.region(task.stage).iter().copied().find(|&member| !job.plan[member].rerun);
        let executor = || self.executor_name(launch.executor);
        let failed = |failure, last| Verdict::Failed { failure, executor: executor(), last };
        let lost = match cause {
            &Cause::Reported(Outcome::Succeeded { digest }) => return Verdict::Succeeded { digest },
            Cause::Reported(Outcome::Failed(failure)) => {
                return failed(failure.clone(), failures >= stage.retries);
            }
            Cause::Reported(Outcome::Unstarted(cause)) => {
                return failed(Failure::Other(cause.clone()), failures >= stage.retries);
            }
            _ if !job.is_active() => return Verdict::Stopped,
            // Why it was evicted is forgotten in a restart.
            Cause::Reported(Outcome::Stopped) if once.is_some() && !stage.restartable => "it was stopped",
            Cause::Reported(Outcome::Stopped | Outcome::Returned) | Cause::NeverStarted => {
                return Verdict::Stopped;
            }
            Cause::LostAgain(_) if once.is_none() => return Verdict::Stopped,
            Cause::Reported(Outcome::InputLost { cause, .. } | Outcome::Interrupted(cause))
            | Cause::Lost(cause)
            | Cause::LostAgain(cause) => cause,
        };
        if let Some(once) = once {
            failed(
                Failure::Lost(format!("{lost}, and stage `{}` has `rerun: false`", job.plan[once].name)),
                true,
            )
        } else if losses + 1 >= limits::LOSSES.into() {
            failed(Failure::Lost(format!("{lost}, which makes {} times", limits::LOSSES)), true)
        } else {
            Verdict::Lost { cause: lost.into(), executor: executor() }
        }
    }

    pub(crate) fn pass_verdict(
        &mut self,
        id: JobId,
        task: TaskId,
        launch: Launched,
        verdict: Verdict,
        ran: Duration,
        at: Time,
    ) {
        let job = &self.jobs[&id];
        let changed =
            matches!(verdict, Verdict::Succeeded { digest } if job[task.stage].differs(task.index, digest));
        let succeeded = matches!(verdict, Verdict::Succeeded { .. });
        let failed = matches!(verdict, Verdict::Failed { last: true, .. });
        self.record(id, Record::TaskEnded { task, launch, verdict, ran, at });
        if changed {
            self.output_changed(id, task);
        }
        let job = &self.jobs[&id];
        let is_trailed = job.trailing(task.stage).next().is_some();
        if !succeeded || is_trailed || job[task.stage].is_settled() || !job.is_active() {
            // What this makes ready must not start on the strength of a result that could be lost.
            self.effects.commit_first = true;
            self.review(id, task.stage);
        }
        if is_trailed {
            self.review_downstream(id, task.stage);
        }
        if failed && self.jobs[&id].plan.on_failure == OnFailure::Stop {
            self.stop_job(id, Ending::Failed(self.jobs[&id].describe_failure(task)));
        }
    }

    /// Counts a task that an earlier scheduler started.
    pub(crate) fn adopt_task(&mut self, id: JobId, task: TaskId, launch: Launched) {
        let request = self.task_request(&self.jobs[&id], task.stage);
        let grant = self.admission.adopt_task(work(id, task.stage), launch.executor, request, launch.started);
        self.track_task(id, task, launch, grant);
        self.review(id, task.stage);
    }
}
