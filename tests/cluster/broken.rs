//! Executors that fail what others run, and health checks.

use std::os::unix::fs::PermissionsExt;

use crate::harness::{Cluster, EXECUTOR, Process, gate, until};

fn numbers(count: u32) -> String {
    (0..count).map(|number| format!("{number}\n")).collect()
}

/// Its command is run by bash, after `prelude`.
fn start_executor_after(cluster: &mut Cluster, name: &str, vcores: u32, prelude: &str) {
    let flags = format!("--access state/executor.access --name {name} --work-dir {name} --vcores {vcores}");
    let mut command = cluster.command("bash");
    command.args(["-c", &format!("{prelude}; exec {EXECUTOR} {flags}")]).stderr(cluster.log(name));
    cluster.executors.insert(name.into(), Process::start(&mut command));
    until("the executor registers", || cluster.executor(name)["state"] == "ready");
}

/// `bad` has 1 of 13 vcores, is the first to be given work, and lacks `step`.
fn one_of_four_lacks_the_program() -> Cluster {
    let mut cluster = Cluster::new(&[], &[]);
    cluster.write("bin/step", "#!/bin/sh\nsleep 0.05; echo $GANGWAY_TASK");
    std::fs::set_permissions(cluster.path("bin/step"), PermissionsExt::from_mode(0o755)).unwrap();
    cluster.start_executor("bad", 1, &[]);
    for name in ["e1", "e2", "e3"] {
        start_executor_after(&mut cluster, name, 4, "export PATH=$PWD/bin:$PATH GANGWAY_SECRET_KEY=k");
    }
    cluster
}

fn reason(cluster: &Cluster, name: &str) -> String {
    cluster.executor(name)["reason"].as_str().unwrap_or_default().to_owned()
}

#[test]
fn a_sweep_with_no_retries_loses_no_task_to_an_executor_that_cannot_start_it() {
    for (fields, cause) in
        [("run: [step]", "step"), ("run: step", "127"), ("run: echo $GANGWAY_TASK, secrets: [KEY]", "KEY")]
    {
        let cluster = one_of_four_lacks_the_program();
        assert_eq!(cluster.run(&format!("stages: [{{name: s, tasks: 200, {fields}}}]")).ok(), numbers(200));
        assert!(reason(&cluster, "bad").contains(cause), "{}", cluster.executor("bad"));
        assert_eq!(reason(&cluster, "e1"), "");
    }
}

#[test]
fn a_sweep_with_one_retry_loses_no_task_to_an_executor_on_which_it_starts_and_fails() {
    let cluster = one_of_four_lacks_the_program();
    let script = "[ $GANGWAY_EXECUTOR != bad ] || { echo >> failures; exit 3; }; step";
    assert_eq!(cluster.run_script("-n 200 --retries 1", script).ok(), numbers(200));
    assert!((3..20).contains(&cluster.lines("failures").len()));
    assert!(
        cluster
            .gangway(&["executors"])
            .ok()
            .contains("fails tasks that others run (job 1: exited with code 3)")
    );
}

#[test]
fn a_retry_waits_for_another_executor_and_why_says_so() {
    let cluster = Cluster::new(&[1, 2], &[]);
    cluster.submit_script("--vcores 2", &format!("echo > held; {}", gate("go")));
    cluster.until_lines("held", 1);
    let job =
        cluster.submit_script("--retries 5", "echo $GANGWAY_EXECUTOR >> on; [ $GANGWAY_EXECUTOR = e2 ]");
    let words = "not on e1: it has failed there, and waits for another executor (exited with code 1)";
    until("it waits", || cluster.gangway(&["why", &job]).ok().contains(words));
    cluster.write("go", "");
    cluster.wait(&job);
    assert_eq!(cluster.lines("on"), ["e1", "e2"]);
}

#[test]
fn an_executor_that_fails_two_jobs_is_set_aside_until_it_is_let_back() {
    let cluster = one_of_four_lacks_the_program();
    (0..2).for_each(|_| assert_eq!(cluster.gangway(&["run", "-n", "13", "--", "step"]).ok(), numbers(13)));
    assert_eq!(cluster.executor("bad")["state"], "set_aside");
    let wide = cluster.submit_script("--gang -n 13", "true");
    assert!(cluster.gangway(&["why", &wide]).ok().contains("bad (set_aside: it fails tasks that others run"));
    cluster.gangway(&["drain", "--undo", "bad"]).ok();
    cluster.wait(&wide);
    assert_eq!(reason(&cluster, "bad"), "");
}

#[test]
fn a_job_that_fails_everywhere_blames_no_executor() {
    let cluster = Cluster::new(&[1, 2, 2], &[]);
    for _ in 0..2 {
        let job =
            "on_failure: continue\nstages: [{name: s, tasks: 30, retries: 1, run: echo >> runs; exit 3}]";
        cluster.run(job).fails_with("29 other tasks failed too");
        cluster.gangway(&["run", "--", "no-such-program"]).fails_with("no-such-program");
        cluster.run("stages: [{name: s, run: no-such-program}]").fails_with("code 127");
    }
    assert_eq!(cluster.lines("runs").len(), 120);
    for name in ["e1", "e2", "e3"] {
        assert_eq!((cluster.executor(name)["state"].as_str(), &*reason(&cluster, name)), (Some("ready"), ""));
    }
}

#[test]
fn a_script_that_may_not_run_again_is_not_moved_for_a_missing_command() {
    let cluster = one_of_four_lacks_the_program();
    cluster.run("stages: [{name: s, rerun: false, run: echo >> runs; step}]").fails_with("code 127");
    assert_eq!(cluster.lines("runs").len(), 1);
    assert_eq!(cluster.run("stages: [{name: s, rerun: false, run: [step]}]").ok(), "0\n");
}

#[test]
fn a_gang_goes_round_an_executor_that_lacks_what_it_needs() {
    let mut cluster = Cluster::new(&[], &[]);
    cluster.start_executor("bad", 3, &[]);
    for name in ["e1", "e2"] {
        start_executor_after(&mut cluster, name, 2, "export GANGWAY_SECRET_KEY=k");
    }
    let job =
        |tasks| format!("stages: [{{name: s, gang: true, tasks: {tasks}, secrets: [KEY], run: echo $RANK}}]");
    assert_eq!(cluster.run(&job(4)).ok(), numbers(4));
    cluster.run(&job(7)).fails_with("(executor bad)");
}

#[test]
fn a_gang_that_its_executor_cannot_accept_goes_elsewhere_or_fails_with_the_reason() {
    let mut cluster = Cluster::new(&[], &[]);
    start_executor_after(&mut cluster, "tight", 80, "ulimit -n 64");
    let job = cluster.submit_script("--gang -n 70", "true");
    until("it fails", || cluster.state(&job) == "failed");
    cluster.gangway(&["wait", &job]).fails_with("Too many open files");
    cluster.start_executor("roomy", 70, &[]);
    assert_eq!(cluster.run_script("--gang -n 70", "echo $RANK").ok(), numbers(70));
}

#[test]
fn input_is_found_and_read_though_one_executor_does_not_see_it() {
    let mut cluster = Cluster::new(&[2], &[]);
    cluster.write("data", numbers(1000));
    cluster.write("elsewhere/empty", "");
    let mut command = cluster.executor_command("blind", cluster.path("blind").to_str().unwrap());
    cluster.write("elsewhere/state/executor.access", cluster.read("state/executor.access"));
    command.args(["--vcores", "1"]).current_dir(cluster.path("elsewhere")).stderr(cluster.log("blind"));
    cluster.executors.insert("blind".into(), Process::start(&mut command));
    until("it registers", || cluster.executor("blind")["state"] == "ready");
    // The same path names another folder for each executor.
    let job = "stages: [{name: s, input: /proc/self/cwd/data, tasks: 5, run: cat}]";
    (0..3).for_each(|_| assert_eq!(cluster.run(job).ok(), numbers(1000)));
}

const CHECK: &str = "echo >> checks; echo looking; [ ! -e ill ] || { printf 'the fan\\033[2J has stopped\\n\\n' >&2; exit 1; }";

#[test]
fn an_executor_takes_no_work_until_its_health_check_passes() {
    let mut cluster = Cluster::new(&[], &[]);
    cluster.write("ill", "");
    cluster.start_executor("e1", 1, &["--health-check", CHECK, "--health-interval", "50ms"]);
    let job = cluster.submit_script("", "[ ! -e ill ]");
    assert_eq!(cluster.executor("e1")["state"], "unhealthy");
    assert_eq!(reason(&cluster, "e1"), "the fan [2J has stopped");
    cluster.start_scheduler();
    until("why has the reason", || cluster.gangway(&["why", &job]).ok().contains("e1 (unhealthy: the fan"));
    std::fs::remove_file(cluster.path("ill")).unwrap();
    cluster.wait(&job);
    cluster.write("ill", "");
    until("the next check finds it", || cluster.executor("e1")["state"] == "unhealthy");
}

#[test]
fn a_failure_is_followed_by_a_health_check_and_costs_no_retry_if_that_fails() {
    let mut cluster = Cluster::new(&[], &[]);
    cluster.start_executor("e1", 1, &["--health-check", CHECK, "--health-interval", "1h"]);
    cluster.start_executor("e2", 2, &[]);
    cluster.run_script("", "true").ok();
    cluster.run_script("", "exit 3").fails_with("code 3");
    assert_eq!(cluster.lines("checks").len(), 2);
    let script = "[ $GANGWAY_EXECUTOR = e2 ] || { touch ill; exit 3; }; echo done";
    assert_eq!(cluster.run_script("", script).ok(), "done\n");
    assert_eq!(cluster.executor("e1")["state"], "unhealthy");
}

#[test]
fn a_health_check_leaves_nothing_behind() {
    let mut cluster = Cluster::new(&[], &[]);
    cluster.start_executor("e1", 1, &["--health-check", "sleep 1000 & echo $! > left"]);
    assert_eq!(cluster.executor("e1")["state"], "ready");
    until("it has been ended", || crate::harness::process_state(&cluster.read("left")).is_none());
}

#[test]
fn an_executor_that_its_peers_cannot_reach_is_set_aside() {
    for mode in ["pipelined", "blocking"] {
        let mut cluster = Cluster::new(&[2, 2, 2], &[]);
        // A port of this test's own, on which nothing listens.
        let closed = tokio::net::TcpSocket::new_v4().unwrap();
        closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
        cluster.start_executor("walled", 2, &["--advertise", &closed.local_addr().unwrap().to_string()]);
        let tasks = if mode == "pipelined" { 6 } else { 8 };
        let job = format!(
            "mode: {mode}\nstages:
             - {{name: a, tasks: {tasks}, run: seq 1000}}
             - {{name: b, from: a, partition: hash, tasks: {tasks}, run: sort -u}}"
        );
        // It takes two callers, and one run can be over before a second has tried.
        until("it is set aside", || {
            assert_eq!(cluster.run(&job).ok().lines().count(), 1000);
            cluster.executor("walled")["state"] == "set_aside"
        });
        assert!(reason(&cluster, "walled").contains("other executors cannot reach it at 127.0.0.1:"));
    }
}
