//! Jobs of many stages or tasks. They take a second or so, and would take minutes if any cost grew with the
//! square of their size. `GANGWAY_GROWTH=N` sets the size, and `--nocapture` shows the times.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use gangway_common::job_file::JobFile;
use gangway_common::protocol::{Failure, Hello, Order, Outcome, Registration, Report};
use gangway_common::questions::{Answer, Question};
use gangway_common::{Amounts, ExecutorId, JobId, StageId, TaskAttempt, Time};
use gangway_lifecycle::{Cluster, JobState, Settings};

fn size() -> usize {
    std::env::var("GANGWAY_GROWTH").map_or(5000, |size| size.parse().unwrap())
}

fn stages(fields: impl Fn(usize) -> String) -> String {
    (0..size()).map(|stage| format!("- {{name: s{stage}, run: x, {}}}\n", fields(stage))).collect()
}

fn all_stages() -> String {
    (0..size()).map(|stage| format!("s{stage}")).collect::<Vec<_>>().join(", ")
}

/// Executors that do at once what they are told, one thing between two offers.
struct Run {
    cluster: Cluster,
    job: JobId,
    executors: Vec<(ExecutorId, u64)>,
    reports: VecDeque<(ExecutorId, Report)>,
    outcome: Outcome,
    plans_sent: usize,
    began: Instant,
    longest_step: Duration,
}

impl Run {
    fn new(text: &str) -> Run {
        let plan = JobFile { text, ..JobFile::default() }.compile().unwrap();
        let settings =
            Settings { executor_timeout: Duration::MAX, prefetch: Duration::ZERO, ..Settings::default() };
        let (mut cluster, began) = (Cluster::new(settings, 1, Time::ZERO), Instant::now());
        let mut join = |name: &str| {
            let registration =
                Registration { name: name.into(), capacity: Amounts::vcores(2), ..Default::default() };
            (cluster.hello(Hello { registration, ..Hello::default() }).unwrap().id, 0)
        };
        let executors = vec![join("a"), join("b")];
        let job = cluster.submit(plan, String::new()).unwrap();
        let (reports, outcome) = (VecDeque::new(), Outcome::Succeeded { digest: 1 });
        Run { cluster, job, executors, reports, outcome, plans_sent: 0, began, longest_step: began.elapsed() }
    }

    fn obey(&mut self, executor: ExecutorId, order: Order) {
        let ended =
            |id| Report::Ended { id, outcome: self.outcome.clone(), ran: Duration::ZERO, usage: None };
        let reports = match order {
            Order::Job { .. } => return self.plans_sent += 1,
            Order::Dispatch(dispatch) => vec![ended(dispatch.id)],
            Order::Ask { job, stage, question } => {
                let items = Answer::Items(vec![String::new(); 2].into());
                let answer =
                    if question == Question::Items { items } else { Answer::Input(Default::default()) };
                vec![Report::Answered { job, stage, answer: Ok(answer) }]
            }
            Order::Prepare { layout, .. } => {
                let here = layout.members().filter(|&(_, member)| member == executor);
                let ends = here
                    .map(|(task, _)| ended(TaskAttempt { job: layout.job, attempt: layout.attempt, task }));
                let accepted = Report::Accepted { attempt: layout.attempt, ports: Vec::new(), doomed: false };
                [accepted].into_iter().chain(ends).collect()
            }
            _ => Vec::new(),
        };
        self.reports.extend(reports.into_iter().map(|report| (executor, report)));
    }

    fn until(&mut self, condition: impl Fn(&gangway_lifecycle::Job) -> bool) {
        while !condition(self.cluster.job(self.job).unwrap()) {
            let (began, was_idle) = (Instant::now(), self.reports.is_empty());
            if let Some((executor, report)) = self.reports.pop_front() {
                let (_, number) = self.executors.iter_mut().find(|(id, _)| *id == executor).unwrap();
                *number += 1;
                self.cluster.report(executor, *number, report);
            }
            self.cluster.revive_offers();
            self.longest_step = self.longest_step.max(began.elapsed());
            self.cluster
                .take_effects()
                .orders
                .into_iter()
                .for_each(|(executor, order)| self.obey(executor, order));
            assert!(!was_idle || !self.reports.is_empty(), "nothing is left to happen");
        }
    }

    #[track_caller]
    fn ends_as(mut self, state: JobState) {
        self.until(|job| job.is_finished());
        let line = std::panic::Location::caller().line();
        println!("line {line}: {:.2?} in all, and {:.2?} at most", self.began.elapsed(), self.longest_step);
        assert_eq!(self.cluster.job(self.job).unwrap().state(), state);
        assert!(self.plans_sent <= self.executors.len());
    }
}

#[test]
fn many_stages_find_their_items() {
    Run::new(&format!("stages:\n{}", stages(|_| "each: {glob: x}".into()))).ends_as(JobState::Succeeded);
    let after =
        |stage: usize| stage.checked_sub(1).map(|earlier| format!("after: s{earlier},")).unwrap_or_default();
    Run::new(&format!("stages:\n{}", stages(|stage| after(stage) + "each: {glob: x}")))
        .ends_as(JobState::Succeeded);
}

#[test]
fn many_stages_read_one_or_are_read_by_one() {
    Run::new(&format!("stages:\n- {{name: w, run: x}}\n{}", stages(|_| "from: w".into())))
        .ends_as(JobState::Succeeded);
    let reader = format!("- {{name: r, run: x, from: [{}]}}\n", all_stages());
    Run::new(&format!("stages:\n{}{reader}", stages(|_| String::new()))).ends_as(JobState::Succeeded);
}

#[test]
fn a_chain_is_written_from_its_end() {
    let after = |stage| if stage + 1 < size() { format!("after: s{}", stage + 1) } else { String::new() };
    Run::new(&format!("stages:\n{}", stages(after))).ends_as(JobState::Succeeded);
}

#[test]
fn many_stages_fail_and_the_job_goes_on() {
    let mut run = Run::new(&format!("on_failure: continue\nstages:\n{}", stages(|_| "retries: 1".into())));
    run.outcome = Outcome::Failed(Failure::Exit(1));
    run.ends_as(JobState::Failed);
}

#[test]
fn one_gang_has_many_stages() {
    let fields =
        |stage: usize| stage.checked_sub(1).map_or("input: x".into(), |writer| format!("from: s{writer}"));
    Run::new(&format!("mode: pipelined\nstages:\n{}", stages(fields))).ends_as(JobState::Succeeded);
}

#[test]
fn forward_readers_go_on_after_a_loss() {
    let tasks = 6 * size() as u32;
    let mut run = Run::new(&format!(
        "stages:
         - {{name: a, run: x, tasks: {tasks}}}
         - {{name: b, run: x, from: a, partition: forward, max_parallel: 4}}"
    ));
    run.until(|job| job[StageId(1)].succeeded() >= tasks / 2);
    run.reports.push_back((run.executors[0].0, Report::Left));
    run.ends_as(JobState::Succeeded);
}
