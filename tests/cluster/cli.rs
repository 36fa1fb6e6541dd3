//! What users type, and what they get back.

use rustix::process::Signal;

use crate::harness::{Cluster, GANGWAY, Process, gate, process_state, sorted, until};

#[test]
fn arguments_arrive_unchanged() {
    let arguments = [
        "two words",
        "",
        "$HOME",
        "*",
        "'\"\\",
        "line\nbreak",
        "--gang",
        "null",
        "1.10",
        "é😀\u{7f}\u{85}\u{feff}\u{2028}",
    ];
    let output = Cluster::none().gangway(&[&["run", "--", "printf", "[%s]"][..], &arguments].concat()).ok();
    assert_eq!(output, arguments.map(|argument| format!("[{argument}]")).concat());
}

#[test]
fn output_comes_once_in_task_order_from_the_successful_attempt() {
    let cluster = Cluster::new(&[3], &[]);
    let script = format!(
        "echo out $GANGWAY_TASK/$GANGWAY_TASKS $GANGWAY_ATTEMPT; echo err $GANGWAY_TASK >&2
         case $GANGWAY_TASK,$GANGWAY_ATTEMPT in 0,1) {}; exit 1 ;; 2,1) touch last ;; esac",
        gate("last")
    );
    let job = cluster.submit_script("-n 3 --retries 1", &script);
    assert_eq!(cluster.gangway(&["output", &job]).ok(), "out 0/3 2\nout 1/3 1\nout 2/3 1\n");
    assert_eq!(cluster.gangway(&["output", "--live", &job]).ok().lines().count(), 4);
    let logs = cluster.gangway(&["logs", &job]).ok();
    assert_eq!(
        sorted(&logs),
        ["[bash 0, attempt 2] err 0", "[bash 0] err 0", "[bash 1] err 1", "[bash 2] err 2"]
    );
    assert_eq!(cluster.gangway(&["logs", &job, "--task", "1"]).ok(), "err 1\n");
}

#[test]
fn a_failure_names_its_task_and_its_cause() {
    let cluster = Cluster::new(&[1], &[]);
    cluster.gangway(&["run", "--", "no-such-program"]).fails_with("cannot run `no-such-program`");
    cluster
        .gangway(&["run", "--workdir", "/no/such", "--", "true"])
        .fails_with("this executor has no folder /no/such");
    cluster.run("stages: [{name: a, run: kill -9 $$}]").fails_with("was killed by signal 9");
    let job = cluster.submit_script("-n 3", "echo why $GANGWAY_TASK >&2; exit $((GANGWAY_TASK * 7))");
    cluster.gangway(&["wait", &job]).fails_with("task 1 of stage `bash` exited with code 7 (executor e1)");
    let failed = cluster.json(&["status", &job, "--failed"]);
    assert_eq!((&failed["tasks"][0]["exit_code"], failed["tasks"].as_array().unwrap().len()), (&7.into(), 1));
    assert_eq!(cluster.gangway(&["logs", &job, "--failed"]).ok(), "[bash 1] why 1\n");
    cluster.gangway(&["status", "99"]).fails_with("there is no job 99");
    cluster.gangway(&["logs", &job, "--stage", "x"]).fails_with("has no stage `x`");
}

#[test]
fn a_bad_job_is_refused_by_name_and_no_job_is_made() {
    let cluster = Cluster::new(&[], &[]);
    for (stages, cause) in [
        (
            "- {name: a, from: b, run: cat}\n- {name: b, from: a, run: cat}",
            "job.yaml:2: the stages form a cycle: `a` waits for `b`",
        ),
        ("- {name: a, from: a, run: cat}", "job.yaml:2: stage `a` cannot read itself"),
        (
            "- {name: words, run: cat}\n- {name: b, from: wrods, run: cat}",
            "job.yaml:3: unknown stage `wrods`; did you mean `words`?",
        ),
    ] {
        cluster.run(&format!("stages:\n{stages}")).fails_with(cause);
    }
    assert_eq!(cluster.json(&["jobs"]), serde_json::json!([]));
}

#[test]
fn listings_are_json_on_request_and_never_show_env_values() {
    let cluster = Cluster::new(&[1], &[]);
    let job = cluster.submit_script("-n 1000000 --name sweep --env TOKEN=hunter2", &gate("never"));
    until("it runs", || cluster.state(&job) == "running");
    let status = cluster.json(&["status", &job]);
    assert_eq!([&status["id"], &status["name"], &status["mode"]], ["1", "sweep", "blocking"]);
    assert_eq!([&status["num_executors"], &status["stages"][0]["tasks"]], [1, 1_000_000]);
    assert!(status["queued_at"].as_str().unwrap().ends_with('Z'));
    assert_eq!(cluster.json(&["jobs"])[0], status);
    for listing in [&["jobs"][..], &["status", "1", "--tasks"], &["why", "1"], &["executors"]] {
        assert!(!(cluster.gangway(listing).ok() + &cluster.json(listing).to_string()).contains("hunter2"));
    }
}

#[test]
fn a_repeated_key_makes_one_job() {
    let cluster = Cluster::new(&[], &[]);
    assert_eq!(cluster.submit_script("--key k", "true"), cluster.submit_script("--key k", "true"));
    cluster.gangway(&["submit", "--key", "k", "--", "false"]).fails_with("a different job");
    cluster.submit_script("--key j --input january", "cat");
    cluster.run_script("--key j --input february", "cat").fails_with("a different job");
}

#[test]
fn a_long_log_keeps_its_start_and_end_and_says_where_it_was_cut() {
    let cluster = Cluster::new(&[1], &[]);
    let job = cluster.submit_script("", "seq 3000000 >&2");
    cluster.wait(&job);
    let log = cluster.gangway(&["logs", &job]).ok();
    assert!(log.starts_with("1\n2\n") && log.ends_with("\n3000000\n") && log.len() < 10 << 20);
    assert!(log.contains("of this log were cut here]"));
}

#[test]
fn ctrl_c_cancels_the_job() {
    for cluster in [Cluster::new(&[1], &[]), Cluster::none()] {
        let mut run = cluster.background(&["run", "--", "bash", "-c", "echo $$ > pid; sleep 600"], "out");
        cluster.until_lines("pid", 1);
        run.signal(Signal::INT);
        assert_eq!((run.exit_code(), process_state(&cluster.read("pid"))), (Some(130), None));
    }
}

#[test]
fn a_hangup_leaves_nothing_of_a_private_cluster() {
    let user = Cluster::none();
    user.write("tmp/other", "");
    let mut command = user.command("env");
    command.args(["--default-signal=HUP", GANGWAY, "run", "--", "bash", "-c", "echo > started; sleep 600"]);
    let mut run = Process::start(command.env("TMPDIR", user.path("tmp")));
    user.until_lines("started", 1);
    run.signal(Signal::HUP);
    assert_eq!((run.exit_code(), user.names("tmp")), (Some(130), vec!["other".into()]));
}

#[test]
fn commands_find_a_running_up_and_only_a_running_one() {
    let user = Cluster::none();
    user.gangway(&["jobs"]).fails_with("no cluster is configured");
    let mut up = user.background(&["up", "--listen", "127.0.0.1:0", "--vcores", "1", "--name", "mine"], "up");
    until("it says how to join", || user.read("up.log").contains("gangway-executor --access"));
    assert_eq!(user.run("stages: [{name: a, run: echo $GANGWAY_EXECUTOR}]").ok(), "mine\n");
    up.signal(Signal::INT);
    assert_eq!(up.exit_code(), Some(0));
    assert_eq!(user.run("stages: [{name: a, run: echo $GANGWAY_EXECUTOR}]").ok(), "local\n");
}

#[test]
fn a_configured_cluster_that_does_not_answer_is_an_error() {
    let mut cluster = Cluster::new(&[], &[]);
    let scheduler = cluster.scheduler.as_mut().unwrap();
    scheduler.signal(Signal::TERM);
    assert_eq!(scheduler.exit_code(), Some(0));
    cluster.gangway(&["run", "--", "true"]).fails_with("cannot reach the scheduler at 127.");
    cluster.gangway(&["run", "--local", "--", "true"]).ok();
}
