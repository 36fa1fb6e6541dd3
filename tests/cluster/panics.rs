//! Panics of the scheduler's core, set off by the trap that only debug builds have.

use std::fs;

use crate::harness::{Cluster, Process, Ran, gate, until};

const SET_ASIDE: &str = "it was set aside, because the scheduler met a bug at";
const RESTART: &str = "starting again from the journal";

/// A cluster with a trap that is not yet set, and a job that is to run through whatever follows.
struct Trapped {
    cluster: Cluster,
    bystander: String,
}

impl Trapped {
    fn new() -> Trapped {
        let mut trapped = Trapped { cluster: Cluster::new(&[], &[]), bystander: String::new() };
        trapped.restart();
        trapped.cluster.start_executor("e1", 4, &[]);
        trapped.bystander =
            trapped.cluster.submit_script("", &format!("echo >> starts; {}; echo whole", gate("go")));
        trapped.cluster.until_lines("starts", 1);
        trapped
    }

    fn restart(&mut self) {
        let cluster = &mut self.cluster;
        cluster.scheduler = None;
        let mut command = cluster.scheduler_command();
        command.env("GANGWAY_TEST_TRAP", cluster.path("trap")).env("RUST_BACKTRACE", "0");
        cluster.scheduler = Some(Process::start(command.stderr(cluster.log("scheduler"))));
        until("the scheduler answers", || cluster.gangway(&["executors"]).code == Some(0));
    }

    fn set(&self, step: &str) {
        self.cluster.write("trap", step);
    }

    fn unset(&self) {
        fs::remove_file(self.cluster.path("trap")).unwrap();
    }

    fn try_submit(&self, fields: &str, script: &str) -> Ran {
        let stage = format!("{{name: work, env: {{TRAPPED: yes}}, {fields} run: {script:?}}}");
        self.cluster.write("trapped.yaml", format!("name: odd\nstages: [{stage}]"));
        self.cluster.gangway(&["submit", "trapped.yaml"])
    }

    fn submit(&self, fields: &str, script: &str) -> String {
        self.try_submit(fields, script).ok().trim().to_owned()
    }

    /// Task 0 has succeeded, and task 1 runs until it is stopped or the file `end` is there.
    fn half_done_job(&self) -> String {
        let wait = format!("echo $$ > pid; {}", gate("end"));
        let job = self
            .submit("tasks: 2,", &format!("echo out; echo note >&2; [ $GANGWAY_TASK = 0 ] || {{ {wait}; }}"));
        self.cluster.until_lines("pid", 1);
        until("task 0 has succeeded", || self.cluster.tasks(&job)[0]["state"] == "succeeded");
        until("both have logged", || self.cluster.gangway(&["logs", &job]).ok().lines().count() == 2);
        job
    }

    fn until_its_task_is_stopped(&self) {
        until("its task has gone", || crate::harness::process_state(&self.cluster.read("pid")).is_none());
    }

    #[track_caller]
    fn assert_set_aside(&self, job: &str, step: &str) {
        self.cluster.gangway(&["wait", job]).fails_with(SET_ASIDE).fails_with(&format!("trap for {step}"));
        let status = self.cluster.json(&["status", job]);
        assert_eq!([&status["state"], &status["name"]], ["failed", "odd"]);
        assert!(status["error"].as_str().unwrap().starts_with(SET_ASIDE), "{status}");
        self.cluster.gangway(&["retry", job]).fails_with("submit it again");
    }

    fn restarts(&self) -> usize {
        self.cluster.read("scheduler.log").matches(RESTART).count()
    }

    /// The scheduler is still the same process, and it serves both old work and new.
    fn finish(mut self) {
        self.cluster.write("go", "");
        assert_eq!(self.cluster.gangway(&["output", &self.bystander]).ok(), "whole\n");
        assert_eq!(self.cluster.lines("starts").len(), 1);
        assert_eq!(self.cluster.run_script("", "echo new").ok(), "new\n");
        assert!(self.cluster.scheduler.as_mut().unwrap().0.try_wait().unwrap().is_none());
    }
}

#[test]
fn a_job_whose_submission_panics_is_refused_and_listed_as_failed() {
    let mut trapped = Trapped::new();
    trapped.set("Submitted");
    trapped.try_submit("", "echo > ran").fails_with("job 2 failed").fails_with(SET_ASIDE);
    trapped.assert_set_aside("2", "Submitted");
    trapped.restart();
    trapped.assert_set_aside("2", "Submitted");
    assert!(trapped.restarts() == 2 && !trapped.cluster.path("ran").exists());
    trapped.finish();
}

#[test]
fn jobs_whose_start_panics_are_set_aside_for_good() {
    let mut trapped = Trapped::new();
    trapped.set("Started");
    let jobs = [trapped.submit("", "true"), trapped.submit("gang: true, tasks: 2,", "true")];
    jobs.iter().for_each(|job| trapped.assert_set_aside(job, "Started"));
    assert!(trapped.cluster.read("scheduler.log").contains(&format!("a job has failed: {SET_ASIDE}")));
    trapped.unset();
    trapped.restart();
    jobs.iter().for_each(|job| trapped.assert_set_aside(job, "Started"));
    assert_eq!(trapped.restarts(), 4);
    trapped.finish();
}

#[test]
fn a_job_whose_report_panics_is_set_aside_with_what_it_has_done() {
    let trapped = Trapped::new();
    let job = trapped.half_done_job();
    let step = "TaskEnded { task: TaskId { stage: StageId(0), index: 1 }";
    trapped.set(step);
    trapped.cluster.write("end", "");
    trapped.assert_set_aside(&job, step);
    assert_eq!(trapped.restarts(), 2);
    assert_eq!(trapped.cluster.gangway(&["output", &job]).fails_with(SET_ASIDE).stdout, "out\n");
    assert_eq!(trapped.cluster.gangway(&["logs", &job, "--task", "1"]).ok(), "note\n");
    trapped.cluster.gangway(&["delete", &job]).ok();
    trapped.cluster.gangway(&["status", &job]).fails_with("no longer kept");
    trapped.finish();
}

#[test]
fn a_call_that_panics_gets_an_error_and_its_job_is_set_aside_and_stopped() {
    let trapped = Trapped::new();
    let job = trapped.half_done_job();
    trapped.set("Stopping(Cancelled)");
    trapped.cluster.gangway(&["cancel", &job]).fails_with("the scheduler met a bug");
    trapped.assert_set_aside(&job, "Stopping");
    trapped.until_its_task_is_stopped();
    trapped.finish();
}

#[test]
fn a_job_whose_replay_panics_is_listed_and_stopped_and_loses_nothing_that_is_stored() {
    let mut trapped = Trapped::new();
    let (finished, job) = (trapped.submit("", "echo kept"), trapped.half_done_job());
    trapped.cluster.wait(&finished);
    trapped.set("TaskEnded");
    for _ in 0..2 {
        trapped.restart();
        trapped.assert_set_aside(&job, "TaskEnded");
        trapped.assert_set_aside(&finished, "TaskEnded");
        assert_eq!(trapped.cluster.gangway(&["logs", &job, "--task", "1"]).ok(), "note\n");
    }
    trapped.until_its_task_is_stopped();
    // As with a version that has the bug mended.
    trapped.unset();
    trapped.restart();
    trapped.assert_set_aside(&job, "TaskEnded");
    assert_eq!(trapped.cluster.gangway(&["output", &job]).stdout, "out\n");
    assert_eq!(trapped.cluster.gangway(&["output", &finished]).ok(), "kept\n");
    trapped.finish();
}

#[test]
fn a_panic_that_does_not_come_again_fails_no_job_and_no_call() {
    let trapped = Trapped::new();
    for step in ["Submitted", "Started", "TaskEnded"] {
        trapped.set(&format!("{step} once"));
        let job = trapped.submit("", &format!("echo {step}; echo >> runs"));
        assert_eq!(trapped.cluster.gangway(&["output", &job]).ok(), format!("{step}\n"));
    }
    let job = trapped.half_done_job();
    trapped.set("Stopping once");
    trapped.cluster.gangway(&["cancel", &job]).ok();
    until("it is cancelled", || trapped.cluster.state(&job) == "cancelled");
    assert_eq!([trapped.restarts(), trapped.cluster.lines("runs").len()], [4, 3]);
    trapped.finish();
}

#[test]
fn a_panic_in_a_call_that_only_reads_costs_that_call_alone() {
    let trapped = Trapped::new();
    let job = trapped.half_done_job();
    trapped.set("view");
    for call in [&["status", &job][..], &["wait", &job], &["jobs"]].repeat(2) {
        trapped.cluster.gangway(call).fails_with("the scheduler met a bug");
    }
    trapped.unset();
    trapped.cluster.write("end", "");
    trapped.cluster.wait(&job);
    assert_eq!(trapped.restarts(), 0);
    trapped.finish();
}

#[test]
fn a_finished_job_keeps_its_result_when_a_call_about_it_panics() {
    let trapped = Trapped::new();
    let job = trapped.submit("", "[ -e mended ]");
    trapped.cluster.gangway(&["wait", &job]).fails_with("exited with code 1");
    trapped.set("Retried");
    trapped.cluster.gangway(&["retry", &job]).fails_with("the scheduler met a bug");
    trapped.cluster.gangway(&["wait", &job]).fails_with("exited with code 1");
    trapped.unset();
    trapped.cluster.write("mended", "");
    trapped.cluster.gangway(&["retry", &job]).ok();
    trapped.cluster.wait(&job);
    trapped.finish();
}

#[test]
fn panics_that_no_job_is_to_blame_for_fail_none_and_calls_are_still_served() {
    let trapped = Trapped::new();
    trapped.set("round");
    until("it has begun to pause", || trapped.restarts() >= 5);
    let queued = trapped.submit("", "echo queued");
    assert_eq!(trapped.cluster.state(&queued), "queued");
    trapped.unset();
    assert!(trapped.cluster.read("scheduler.log").contains("with no job to blame"));
    assert_eq!(trapped.cluster.gangway(&["output", &queued]).ok(), "queued\n");
    // With no pauses there would be thousands. It would take minutes to have this many with them.
    assert!(trapped.restarts() < 50, "{}", trapped.restarts());
    trapped.finish();
}
