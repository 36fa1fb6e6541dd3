//! An executor that keeps the protocol, and whose tasks only hash their inputs.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use gangway_common::plan::Plan;
use gangway_common::protocol::{
    GangLayout, Handover, HeldAttempt, HeldState, Hello, Location, Order, Outcome, Registration, Report,
};
use gangway_common::questions::{Answer, Question};
use gangway_common::{AttemptId, ExecutorId, JobId, StageId, TaskAttempt, TaskId, Time};

use crate::scheduler::{Down, Up};

#[derive(Default)]
pub struct Executor {
    pub id: Option<ExecutorId>,
    pub plans: BTreeMap<JobId, Arc<Plan>>,
    outputs: BTreeMap<(JobId, StageId), Arc<[Location]>>,
    pub files: BTreeMap<TaskAttempt, u64>,
    pub tasks: BTreeMap<TaskAttempt, Task>,
    pub lease: Time,
    timeout: Duration,
    unhealthy: Option<String>,
    pub copying: Vec<Handover>,
    /// Numbered from `committed + 1`.
    reports: VecDeque<(Report, Option<HeldAttempt>)>,
    committed: u64,
    /// How many of `reports` have been sent. `None` until it is welcomed on its present connection.
    sent: Option<usize>,
    said_hello: Time,
    life: Option<u64>,
}

pub struct Task {
    pub number: u32,
    pub state: HeldState,
    pub stopping: bool,
    pub has_run: bool,
    /// The prefetched tasks that run before it.
    pub behind: Vec<TaskAttempt>,
    pub layout: Option<Arc<GangLayout>>,
    /// Where its materialized inputs lie, by writing stage and task.
    pub sources: BTreeMap<(StageId, u32), Location>,
}

impl Executor {
    pub fn hello(&mut self, registration: &Registration, now: Time) -> Up {
        (self.sent, self.said_hello) = (None, now);
        let registration = Registration { life: *self.life.get_or_insert(now.0), ..registration.clone() };
        let ended = (self.committed + 1..).zip(&self.reports).filter_map(|(number, (_, held))| {
            Some(HeldAttempt { state: HeldState::Ended(number), ..held.clone()? })
        });
        let attempts = self.tasks.iter().map(|(&id, task)| task.held(id)).chain(ended).collect();
        Up::Hello(Box::new(Hello {
            registration,
            id: self.id,
            jobs: self.plans.keys().copied().collect(),
            leaving: false,
            unhealthy: self.unhealthy.clone(),
            attempts,
            restart: Default::default(),
        }))
    }

    /// What it has to say in this step.
    pub fn speak(&mut self, now: Time) -> Vec<Up> {
        let Some(sent) = self.sent.as_mut().map(|sent| std::mem::replace(sent, self.reports.len())) else {
            return Vec::new();
        };
        let reports = (self.committed + 1..).zip(&self.reports).skip(sent);
        reports
            .map(|(number, (report, _))| Up::Report(number, report.clone()))
            .chain([Up::Heartbeat(now)])
            .collect()
    }

    pub fn hear(&mut self, message: Down) {
        match message {
            Down::Welcome(welcome, timeout) => {
                self.timeout = timeout;
                self.hear(Down::Committed(welcome.reports));
                (self.id, self.sent) = (Some(welcome.id), Some(0));
                self.hear(Down::Heard(self.said_hello));
            }
            Down::Committed(number) => {
                let done = self.reports.drain(..number.saturating_sub(self.committed) as usize).count();
                self.committed += done as u64;
                self.sent = self.sent.map(|sent| sent.saturating_sub(done));
            }
            Down::Heard(sent) => self.lease = sent + self.timeout.mul_f64(0.8),
            Down::Order(order) => self.obey(order),
            Down::GivenUp => *self = Executor::default(),
            Down::Closed => {}
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Job { job, plan } => _ = self.plans.insert(job, plan),
            Order::Counts { job, counts } => {
                let plan = Arc::make_mut(self.plans.get_mut(&job).unwrap());
                counts.into_iter().for_each(|(stage, tasks)| plan.stages[stage.index()].tasks = tasks);
            }
            Order::Peer { .. } | Order::PeerGone(_) | Order::Tell { .. } | Order::Restart { .. } => {}
            Order::Ask { job, stage, question } => {
                let answer = match question {
                    Question::Artifacts => Answer::Artifacts([].into()),
                    Question::Items => Answer::Items(vec![String::new(); 2].into()),
                    Question::Input => Answer::Input(Arc::default()),
                    Question::Output => Answer::Output("".into()),
                    Question::Manifest => Answer::Manifest,
                };
                self.report(Report::Answered { job, stage, answer: Ok(answer) })
            }
            Order::Outputs { job, stage, locations } => _ = self.outputs.insert((job, stage), locations),
            Order::Dispatch(dispatch) => self.add(dispatch.id, dispatch.number, None, &dispatch.forwarded),
            Order::Prefetch { dispatches, .. } => {
                for (position, dispatch) in dispatches.iter().enumerate() {
                    self.add(dispatch.id, dispatch.number, None, &dispatch.forwarded);
                    self.tasks.get_mut(&dispatch.id).unwrap().behind =
                        dispatches[..position].iter().map(|earlier| earlier.id).collect();
                }
            }
            Order::Prepare { layout, .. } => {
                let (here, GangLayout { job, attempt, number, .. }) = (self.id, &*layout);
                for (task, _) in layout.members().filter(|&(_, executor)| Some(executor) == here) {
                    self.add(
                        TaskAttempt { job: *job, attempt: *attempt, task },
                        *number,
                        Some(layout.clone()),
                        &[],
                    );
                }
                self.report(Report::Accepted { attempt: *attempt, ports: Vec::new(), doomed: false });
            }
            Order::Start { attempt, .. } | Order::Resume { attempt } => {
                self.each(attempt, |task| task.state = HeldState::Running)
            }
            Order::Pause { attempt } => self.each(attempt, |task| task.state = HeldState::Paused),
            Order::Stop { attempt } => self.each(attempt, |task| task.stopping = true),
            Order::Copy(handover) => self.copying.push(handover),
            Order::Moved(handover, _) if Some(handover.from) == self.id => {
                handed_over(&handover).for_each(|file| _ = self.files.remove(&file))
            }
            Order::Moved(..) | Order::Park(_) => {}
            Order::Release { job, stage } => {
                self.files.retain(|id, _| (id.job, id.task.stage) != (job, stage))
            }
            Order::Forget { job } | Order::Shelve { job } => {
                self.plans.remove(&job);
                self.outputs.retain(|&(kept, _), _| kept != job);
                self.files.retain(|id, _| id.job != job || matches!(order, Order::Shelve { .. }));
            }
        }
    }

    fn each(&mut self, attempt: AttemptId, edit: impl Fn(&mut Task)) {
        self.tasks.iter_mut().filter(|(id, _)| id.attempt == attempt).for_each(|(_, task)| edit(task));
    }

    fn add(
        &mut self,
        id: TaskAttempt,
        number: u32,
        layout: Option<Arc<GangLayout>>,
        forwarded: &[(StageId, Location)],
    ) {
        let (plan, mut sources) = (&self.plans[&id.job], BTreeMap::new());
        for edge in &plan[id.task.stage].from {
            if layout.as_ref().is_none_or(|layout| layout.executors_of(edge.writer).is_none()) {
                for index in edge.peers(id.task.index, plan[edge.writer].tasks) {
                    let forwarded = forwarded.iter().find(|(writer, _)| *writer == edge.writer);
                    let listed = || self.outputs[&(id.job, edge.writer)][index as usize];
                    sources.insert(
                        (edge.writer, index),
                        forwarded.map_or_else(listed, |&(_, location)| location),
                    );
                }
            }
        }
        let state = if layout.is_some() { HeldState::Prepared } else { HeldState::Running };
        let task =
            Task { number, state, stopping: false, has_run: false, behind: Vec::new(), layout, sources };
        assert!(self.tasks.insert(id, task).is_none(), "an attempt was dispatched twice");
    }

    pub fn check_health(&mut self, is_healthy: bool) {
        let unhealthy = (!is_healthy).then(|| "it is ill".to_owned());
        if std::mem::replace(&mut self.unhealthy, unhealthy.clone()) != unhealthy {
            self.report(Report::Health(unhealthy.map_or(Ok(()), Err)));
        }
    }

    pub fn report(&mut self, report: Report) {
        self.reports.push_back((report, None));
    }

    pub fn end(&mut self, id: TaskAttempt, outcome: Outcome) {
        let held = self.tasks.remove(&id).unwrap().held(id);
        self.reports.push_back((
            Report::Ended { id, outcome, ran: Duration::from_millis(50), usage: None },
            Some(held),
        ));
    }

    /// Whether the task's processes may be scheduled now.
    pub fn is_active(&self, id: TaskAttempt, now: Time) -> bool {
        let task = &self.tasks[&id];
        let unfenced = task.has_run && self.plans.get(&id.job).is_some_and(|plan| !plan[id.task.stage].rerun);
        !task.behind.iter().any(|earlier| self.tasks.contains_key(earlier))
            && task.state == HeldState::Running
            && (task.has_run || !task.stopping)
            && (now < self.lease || unfenced)
    }
}

pub fn handed_over(handover: &Handover) -> impl Iterator<Item = TaskAttempt> {
    let &Handover { job, stage, .. } = handover;
    handover.outputs.iter().map(move |&(index, attempt)| TaskAttempt {
        job,
        attempt,
        task: TaskId { stage, index },
    })
}

impl Task {
    fn held(&self, id: TaskAttempt) -> HeldAttempt {
        HeldAttempt {
            id,
            number: self.number,
            gang: self.layout.is_some(),
            ran: Duration::ZERO,
            state: self.state,
        }
    }
}
