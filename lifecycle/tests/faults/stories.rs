//! Rare orders of events, written out, since any change to the world makes a seed tell another story.

use std::time::Duration;

use gangway_common::job_file::JobFile;
use gangway_common::placement::Traits;
use gangway_common::protocol::{Failure, Outcome};
use gangway_common::{JobId, StageId, TaskAttempt, Time};
use gangway_lifecycle::{Cluster, JobState, Reason};

use crate::machine::{Machine, Weather, step_scheduler};
use crate::scheduler::{Journal, Link, Scheduler, Setup};

/// Tasks end only when the story says so.
struct Story {
    now: Time,
    journal: Journal,
    setup: Setup,
    scheduler: Scheduler,
    machines: Vec<Machine>,
    links: Link,
    commits: bool,
}

impl Story {
    fn new(machines: usize) -> Story {
        let (mut journal, setup) =
            (Journal::default(), Setup { timeout: Duration::from_secs(30), ..Setup::default() });
        let scheduler = Scheduler::start(&mut journal, &setup, Time::ZERO);
        let machines =
            (0..machines).map(|name| Machine::new(&name.to_string(), Traits::default(), false)).collect();
        let mut story =
            Story { now: Time::ZERO, journal, setup, scheduler, machines, links: 0, commits: true };
        story.pass(1);
        story
    }

    fn pass(&mut self, seconds: u32) {
        for _ in 0..10 * seconds {
            self.now = self.now + Duration::from_millis(100);
            self.scheduler.set_time(self.now);
            for machine in &mut self.machines {
                let weather = Weather { sends: true, hears: true, doubles: false };
                machine.talk(&mut self.scheduler, &mut self.links, self.now, weather);
            }
            if self.commits {
                self.scheduler.commit(&mut self.journal);
            }
            step_scheduler(&mut self.scheduler, &mut self.machines);
        }
    }

    fn cluster(&mut self) -> &mut Cluster {
        &mut self.scheduler.cluster
    }

    fn submit(&mut self, stages: &str) -> JobId {
        let plan = JobFile { text: &format!("stages: [{stages}]"), ..JobFile::default() }.compile().unwrap();
        let job = self.cluster().submit(plan, String::new()).unwrap();
        self.pass(1);
        job
    }

    fn restart(&mut self) {
        self.machines.iter_mut().for_each(|machine| _ = machine.hang_up());
        self.scheduler = Scheduler::start(&mut self.journal, &self.setup, self.now);
        self.pass(2);
    }

    fn tasks(&self, machine: usize) -> Vec<TaskAttempt> {
        self.machines[machine].executor.tasks.keys().copied().collect()
    }

    /// Ends the first task on the machine.
    fn end(&mut self, machine: usize, outcome: Outcome) {
        let id = self.tasks(machine)[0];
        self.machines[machine].executor.end(id, outcome);
        self.pass(1);
    }

    fn is_stopping(&self, machine: usize) -> bool {
        self.machines[machine].executor.tasks.values().all(|task| task.stopping)
    }

    fn state(&mut self, job: JobId) -> JobState {
        self.cluster().job(job).unwrap().state()
    }

    /// Leaves a reader running on machine 1, and its producer running again on machine 0.
    fn lose_what_is_being_read(&mut self) {
        self.submit(
            "{name: a, run: x, vcores: 2}, {name: b, run: x, vcores: 2, tasks: 2, from: a, partition: hash}",
        );
        self.end(0, Outcome::Succeeded { digest: 1 });
        let holder = self.machines[0].executor.id.unwrap();
        self.end(0, Outcome::InputLost { stage: StageId(0), holder, cause: String::new() });
        assert_eq!([0, 1].map(|machine| self.tasks(machine)[0].task.stage), [StageId(0), StageId(1)]);
    }
}

#[test]
fn a_reader_that_is_adopted_late_does_not_keep_stale_input() {
    let mut story = Story::new(2);
    story.lose_what_is_being_read();
    story.machines[1].cut_until = story.now + Duration::from_secs(5);
    story.restart();
    story.end(0, Outcome::Succeeded { digest: 2 });
    assert!(!story.is_stopping(1));
    story.pass(5);
    assert!(story.is_stopping(1));
}

#[test]
fn a_task_runs_again_only_once_the_end_of_its_stale_attempt_is_committed() {
    let mut story = Story::new(2);
    story.lose_what_is_being_read();
    story.end(0, Outcome::Succeeded { digest: 2 });
    assert!(story.is_stopping(1));
    story.commits = false;
    story.end(1, Outcome::Stopped);
    assert_eq!(story.tasks(1), []);
    story.commits = true;
    story.restart();
    assert_eq!([0, 1].map(|machine| story.tasks(machine).len()), [1, 1]);
}

#[test]
fn an_evicted_task_that_may_not_run_again_does_not_though_a_restart_forgets_why_it_was_stopped() {
    let mut story = Story::new(2);
    let job = story.submit("{name: a, run: x, rerun: false}");
    let executor = story.machines[0].executor.id.unwrap();
    story.cluster().retaint(executor, |_| false, vec!["k:NoExecute".parse().unwrap()]);
    story.pass(1);
    assert!(story.is_stopping(0));
    story.restart();
    story.end(0, Outcome::Stopped);
    assert_eq!((story.state(job), story.tasks(1)), (JobState::Failed, vec![]));
}

#[test]
fn after_a_restart_only_the_tasks_that_a_silent_executor_may_have_wait_for_it() {
    let mut story = Story::new(2);
    let sweep = story.submit("{name: a, run: x, tasks: 1000}");
    let queued = story.submit("{name: a, run: x, vcores: 9}");
    let unknown = story.tasks(1);
    story.machines[1].cut_until = Time::NEVER;
    story.restart();
    story.cluster().cancel(queued);
    story.end(0, Outcome::Succeeded { digest: 1 });
    assert_eq!((story.state(queued), story.tasks(0).len()), (JobState::Cancelled, 2));
    assert!(story.tasks(0).iter().all(|id| unknown.iter().all(|unknown| unknown.task != id.task)));

    story.cluster().cancel(sweep);
    story.pass(1);
    (0..2).for_each(|_| story.end(0, Outcome::Stopped));
    let cluster = story.cluster();
    assert!(matches!(cluster.why(cluster.job(sweep).unwrap())[0].reason, Reason::Recovering(..)));
    story.pass(30);
    assert_eq!(story.state(sweep), JobState::Cancelled);
}

#[test]
fn a_restart_does_not_let_a_young_gang_take_the_first_executor_back_from_an_old_one() {
    let mut story = Story::new(2);
    let first = story.submit("{name: a, run: x, vcores: 2}");
    let wide = story.submit("{name: a, run: x, gang: true, tasks: 4}");
    story.submit("{name: a, run: x, gang: true, tasks: 2}");
    story.machines[0].cut_until = story.now + Duration::from_millis(700);
    story.restart();
    story.end(0, Outcome::Succeeded { digest: 1 });
    assert_eq!((story.state(first), story.state(wide)), (JobState::Succeeded, JobState::Running));
}

#[test]
fn a_lease_is_honoured_through_restarts_with_a_shorter_timeout() {
    let mut story = Story::new(2);
    story.submit("{name: a, run: x}");
    story.machines[0].cut_until = Time::NEVER;
    story.setup.timeout = Duration::from_secs(2);
    story.restart();
    story.restart();
    story.pass(20);
    assert_eq!(story.tasks(1), []);
    story.pass(10);
    assert_eq!(story.tasks(1).len(), 1);
    // One that has heard of the shorter timeout is held to it.
    story.machines[1].cut_until = Time::NEVER;
    story.pass(3);
    assert_eq!(story.cluster().fleet().ids().count(), 0);
}

#[test]
fn a_retry_goes_elsewhere_after_a_restart_too() {
    let mut story = Story::new(2);
    story.submit("{name: a, run: x, vcores: 2, retries: 1}");
    let other = story.submit("{name: b, run: x, vcores: 2}");
    story.end(0, Outcome::Failed(Failure::Exit(1)));
    story.restart();
    assert_eq!(story.tasks(0), []);
    story.end(1, Outcome::Succeeded { digest: 1 });
    assert_eq!((story.state(other), story.tasks(0).len(), story.tasks(1).len()), (JobState::Succeeded, 0, 1));
}

#[test]
fn executors_that_fall_silent_together_cost_a_task_one_loss() {
    let mut story = Story::new(13);
    let job = story.submit("{name: a, run: x}");
    // Each is given up a moment after the one before, and must not be sent the task in between.
    for machine in 0..12 {
        story.machines[machine].cut_until = Time::NEVER;
        story.pass(1);
    }
    let cluster = story.cluster();
    assert!(matches!(cluster.why(cluster.job(job).unwrap())[0].reason, Reason::ExecutorSilent(..)));
    story.pass(31);
    assert_eq!(story.machines[12].executor.tasks.values().next().unwrap().number, 2);
    story.end(12, Outcome::Succeeded { digest: 1 });
    assert_eq!(story.state(job), JobState::Succeeded);
}
