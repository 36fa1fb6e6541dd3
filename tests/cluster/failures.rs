//! Crashes of the scheduler and of executors, with real processes.

use rustix::process::Signal;

use crate::harness::{Cluster, Process, SCHEDULER, gate, process_state, sorted, until};

const SHORT_TIMEOUT: &[&str] = &["--executor-timeout", "2s"];

fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

#[test]
fn a_scheduler_killed_halfway_repeats_no_task_and_keeps_its_queue() {
    let mut cluster = Cluster::new(&[2, 2], &["--starvation-threshold", "1h"]);
    let script =
        format!("echo $GANGWAY_TASK | tee -a runs /dev/stderr; [ $GANGWAY_TASK -lt 20 ] || {}", gate("go"));
    let mut run = cluster.background(&["run", "-n", "40", "--", "bash", "-c", &script], "out");
    cluster.until_lines("runs", 24);
    cluster.until_lines("out", 20);
    let gangs = [0; 3].map(|_| cluster.submit_script("-n 4 --gang", "echo $GANGWAY_JOB >> order"));
    let queued_at = cluster.json(&["status", &gangs[0]])["queued_at"].clone();
    cluster.start_scheduler();
    assert_eq!(cluster.json(&["status", &gangs[0]])["queued_at"], queued_at);
    cluster.write("go", "");
    assert_eq!((run.exit_code(), cluster.read("out")), (Some(0), numbers(0..40)));
    assert_eq!(sorted(&cluster.read("runs")), sorted(&numbers(0..40)));
    assert_eq!(cluster.read("out.log").lines().filter(|line| line.starts_with("[bash")).count(), 40);
    cluster.wait(&gangs[2]);
    assert_eq!(cluster.read("order").replace('\n', ""), "222233334444");
}

#[test]
fn a_running_gang_outlives_a_long_absence_of_the_scheduler() {
    let mut cluster = Cluster::new(&[1, 1], SHORT_TIMEOUT);
    let job = cluster
        .submit_script("-n 2 --gang", &format!("echo $$ >> pids; echo before; {}; echo after", gate("go")));
    cluster.until_lines("pids", 2);
    cluster.scheduler = None;
    until("the members are stopped", || {
        cluster.lines("pids").iter().all(|pid| process_state(pid) == Some('T'))
    });
    cluster.write("go", "");
    cluster.start_scheduler();
    assert_eq!(cluster.gangway(&["output", &job]).ok(), "before\nafter\n".repeat(2));
    assert_eq!(cluster.lines("pids").len(), 2);
}

#[test]
fn output_of_an_attempt_that_was_lost_together_with_the_scheduler_does_not_count() {
    let mut cluster = Cluster::new(&[1], &[]);
    let job = cluster.submit_script("", &format!("echo once; {}", gate("go")));
    let _live = cluster.background(&["output", "--live", &job], "live");
    cluster.until_lines("live", 1);
    cluster.scheduler = None;
    cluster.executors.clear();
    cluster.write("go", "");
    cluster.start_scheduler();
    cluster.start_executor("e1", 1, &[]);
    assert_eq!(cluster.gangway(&["output", &job]).ok(), "once\n");
}

#[test]
fn a_frozen_executors_task_is_stopped_before_it_runs_elsewhere_and_then_ended() {
    let mut cluster = Cluster::new(&[1], SHORT_TIMEOUT);
    let script = "echo $GANGWAY_ATTEMPT; if [ $GANGWAY_ATTEMPT = 1 ]; then echo $$ > pid; sleep 600; fi
                  grep ^State /proc/$(cat pid)/status";
    let job = cluster.submit_script("", script);
    cluster.until_lines("pid", 1);
    cluster.executors["e1"].signal(Signal::STOP);
    cluster.start_executor("e2", 1, &[]);
    assert_eq!(cluster.gangway(&["output", &job]).ok(), "2\nState:\tT (stopped)\n");
    cluster.executors["e1"].signal(Signal::CONT);
    until("e1 is back, without it", || {
        process_state(&cluster.read("pid")).is_none() && cluster.executor("e1")["state"] == "ready"
    });
}

#[test]
fn a_frozen_executor_does_not_ready_an_output_folder_that_is_in_use_by_then() {
    let mut cluster = Cluster::new(&[1], SHORT_TIMEOUT);
    cluster.executors["e1"].signal(Signal::STOP);
    let job =
        cluster.submit(&format!("stages: [{{name: a, output: out, run: 'echo whole; {}'}}]", gate("go")));
    cluster.start_executor("e2", 1, &[]);
    until("the part is being written", || cluster.names("out").len() == 2);
    cluster.executors["e1"].signal(Signal::CONT);
    until("e1 is back", || cluster.executor("e1")["state"] == "ready");
    cluster.write("go", "");
    cluster.wait(&job);
    assert_eq!(
        (cluster.read("out/part-00000"), &cluster.tasks(&job)[0]["attempts"]),
        ("whole\n".into(), &1.into())
    );
}

#[test]
fn two_gangs_that_each_lose_an_executor_let_go_and_the_older_runs_first() {
    let mut cluster = Cluster::new(&[1, 1, 1, 1], SHORT_TIMEOUT);
    let script = "echo $GANGWAY_EXECUTOR >> on$GANGWAY_JOB; [ $GANGWAY_ATTEMPT != 1 ] || sleep 600; echo $GANGWAY_JOB >> order";
    let gangs = [0; 2].map(|_| cluster.submit_script("-n 2 --gang", script));
    ["on1", "on2"].iter().for_each(|file| cluster.until_lines(file, 2));
    // Drained, so that the order does not hang on which loss is noticed first.
    cluster.gangway(&["drain", "e1", "e2", "e3", "e4"]).ok();
    ["on1", "on2"].iter().for_each(|file| _ = cluster.executors.remove(&cluster.lines(file)[0]));
    let survivors: Vec<_> = cluster.executors.keys().map(String::as_str).collect();
    cluster.gangway(&[&["drain", "--wait"], &survivors[..]].concat()).ok();
    cluster.gangway(&[&["drain", "--undo"], &survivors[..]].concat()).ok();
    gangs.iter().for_each(|gang| cluster.wait(gang));
    assert_eq!(cluster.lines("order"), ["1", "1", "2", "2"]);
}

#[test]
fn when_a_holder_dies_mid_read_only_its_producers_run_again() {
    let mut cluster = Cluster::new(&[1, 1], SHORT_TIMEOUT);
    let job = cluster.submit(&format!(
        "stages:
- name: make
  tasks: 2
  run: echo $GANGWAY_TASK $GANGWAY_EXECUTOR >> made; until [ $(wc -l < made) -ge 2 ]; do sleep 0.02; done; seq 3000000
- name: read
  from: make
  run: echo $GANGWAY_EXECUTOR > reader; {}; wc -l | tee -a counts",
        gate("go")
    ));
    cluster.until_lines("reader", 1);
    let holder = if cluster.read("reader") == "e1\n" { "e2" } else { "e1" };
    cluster.executors.remove(holder);
    cluster.write("go", "");
    assert_eq!(cluster.gangway(&["output", &job]).ok(), "6000000\n");
    let made = cluster.lines("made");
    assert!(made.len() == 3 && made.contains(&format!("{} {holder}", &made[2][..1])), "{made:?}");
    assert_eq!(cluster.lines("counts"), ["6000000"]);
}

/// One reader has finished with the producer's first output when that is lost. The rerun's differs.
fn lose_varying_output(last_stage: &str) -> (Cluster, String) {
    let mut cluster = Cluster::new(&[1], &[]);
    let job = cluster.submit(&format!(
        "stages:\n- {{name: make, run: seq 1000 | shuf}}
- name: half
  from: make
  tasks: 2
  partition: spread
  run: '[ $GANGWAY_TASK$GANGWAY_ATTEMPT != 11 ] || {{ echo > reached; sleep 600; }}; cat'\n{last_stage}"
    ));
    cluster.until_lines("reached", 1);
    let reader = cluster.background(&["output", &job], "out");
    if last_stage.is_empty() {
        cluster.until_lines("out", 500);
    }
    cluster.start_executor("e1", 1, &[]);
    drop(reader);
    (cluster, job)
}

#[test]
fn a_producer_whose_rerun_differs_loses_and_doubles_no_record() {
    let (cluster, job) = lose_varying_output("- {name: all, from: half, run: sort -n}");
    assert_eq!(cluster.gangway(&["output", &job]).ok(), numbers(1..1001));
}

#[test]
fn a_differing_rerun_that_reaches_delivered_output_fails_the_job() {
    let (cluster, job) = lose_varying_output("");
    cluster.gangway(&["wait", &job]).fails_with("was already delivered");
}

/// `make` is lost, and needed again, while the second task of `files` is reading its `output`.
fn lose_a_stage_with_output(make: &str, files: &str) -> (Cluster, String) {
    let mut cluster = Cluster::new(&[1, 1], &[]);
    let files = files.replace("HERE", cluster.path("").to_str().unwrap());
    let job = cluster.submit(&format!(
        "defaults: {{node_selector: {{kubernetes.io/hostname: e1}}}}\nstages:
- {{name: make, output: out, run: {make}}}
- name: files
  after: make
  {files}
  node_selector: {{kubernetes.io/hostname: e2}}
  run: 'cd {}; [ $GANGWAY_TASK != 1 ] || {{ echo > reached; {}; }}; echo ${{GANGWAY_ITEM-$(cat)}}'
- {{name: hold, after: make, run: '{}'}}
- {{name: edge, from: make, after: hold, run: cat > edge; echo > read}}
- {{name: last, from: files, after: edge, run: xargs}}",
        cluster.path("").display(),
        gate("read"),
        gate("go")
    ));
    cluster.until_lines("reached", 1);
    cluster.start_executor("e1", 1, &[]);
    cluster.write("go", "");
    (cluster, job)
}

#[test]
fn what_reads_an_output_folder_agrees_with_the_attempt_that_counts() {
    let (same, varying) = ("seq 100 103", "seq ${GANGWAY_ATTEMPT}00 ${GANGWAY_ATTEMPT}03");
    let artifact = "input: part-00000\n  tasks: 4\n  artifacts: file://HERE/out/part-00000";
    let (input, items) = ("input: out/*\n  tasks: 4", "each: {lines: out/part-00000}");
    for (make, files) in [(same, input), (same, items), (varying, input), (varying, artifact)] {
        let (cluster, job) = lose_a_stage_with_output(&format!("'{make}'"), files);
        assert_eq!(cluster.gangway(&["output", &job]).ok(), cluster.lines("edge").join(" ") + "\n");
        assert_eq!(cluster.read("edge"), cluster.read("out/part-00000"));
    }
    let (cluster, job) = lose_a_stage_with_output(&format!("'{varying}'"), items);
    cluster.gangway(&["wait", &job]).fails_with("has other items now");
    cluster.gangway(&["retry", &job]).ok();
    cluster.gangway(&["wait", &job]).fails_with("has other items now");
}

#[test]
fn a_job_goes_on_when_an_executor_returns_after_all_have_died() {
    let mut cluster = Cluster::new(&[2], SHORT_TIMEOUT);
    let job = cluster.submit_script("-n 4", &format!("echo >> runs; {}; echo $GANGWAY_TASK", gate("go")));
    cluster.until_lines("runs", 2);
    cluster.executors.clear();
    cluster.until_waiting(&job, "no_executors");
    cluster.write("go", "");
    cluster.start_executor("new", 1, &[]);
    assert_eq!(cluster.gangway(&["output", &job]).ok(), numbers(0..4));
}

#[test]
fn a_task_that_may_not_run_again_fails_its_job_when_it_is_lost() {
    let mut cluster = Cluster::new(&[1], &[]);
    let job = cluster.submit_script("--rerun false --retries 3", "echo >> runs; sleep 600");
    cluster.until_lines("runs", 1);
    cluster.scheduler = None;
    cluster.executors.clear();
    cluster.start_scheduler();
    cluster.start_executor("e1", 1, &[]);
    cluster.gangway(&["wait", &job]).fails_with("executor e1 restarted, and stage `bash` has `rerun: false`");
    assert_eq!(cluster.lines("runs").len(), 1);
}

#[test]
fn continue_runs_what_does_not_depend_on_the_failure_and_retry_runs_the_rest() {
    let cluster = Cluster::new(&[2], &[]);
    let job = "on_failure: continue\ndefaults: {tasks: 3}\nstages:
- {name: a, run: 'echo $GANGWAY_TASK >> runs; [ $GANGWAY_TASK != 1 -o -e mended ]; echo $GANGWAY_TASK'}
- {name: b, from: a, partition: forward, run: cat}\n- {name: merge, tasks: 1, after: b, run: echo merged}";
    assert_eq!(cluster.run(job).fails_with("task 1 of stage `a`").stdout, "0\n2\n");
    assert_eq!(cluster.json(&["status", "1"])["stages"][2]["skipped"], 1);
    cluster.write("mended", "");
    cluster.gangway(&["retry", "1"]).ok();
    assert_eq!(cluster.gangway(&["output", "1"]).ok(), "0\n1\n2\nmerged\n");
    assert_eq!(sorted(&cluster.read("runs")), ["0", "1", "1", "2"]);
    cluster.gangway(&["retry", "1"]).fails_with("it succeeded");
}

#[test]
fn retry_can_give_more_time() {
    let cluster = Cluster::new(&[1], &[]);
    cluster.gangway(&["run", "--time-limit", "50ms", "--", "sleep", "0.5"]).fails_with("time limit");
    cluster.gangway(&["retry", "1", "--time-limit", "1h"]).ok();
    cluster.wait("1");
}

#[test]
fn continue_goes_past_a_stage_whose_input_is_missing() {
    let mut cluster = Cluster::new(&[1], &[]);
    let job =
        "on_failure: continue\nstages:\n- {name: a, input: data, run: cat}\n- {name: b, from: a, run: cat}
- {name: first, run: 'true'}\n- {name: other, after: first, run: echo other}";
    assert_eq!(cluster.run(job).fails_with("matches no file").stdout, "other\n");
    cluster.start_scheduler();
    cluster.write("data", "found\n");
    cluster.gangway(&["retry", "1"]).ok();
    assert_eq!(cluster.gangway(&["output", "1"]).ok(), "found\nother\n");
}

#[test]
fn sigterm_lets_an_executor_finish_within_its_grace_and_hands_back_the_rest() {
    let mut cluster = Cluster::new(&[], &[]);
    cluster.start_executor("spot", 2, &["--drain-grace", "2s"]);
    let script = format!(
        "echo >> runs; {}; [ $GANGWAY_TASK$GANGWAY_ATTEMPT != 11 ] || sleep 600; echo $GANGWAY_EXECUTOR",
        gate("go")
    );
    let job = cluster.submit_script("-n 3", &script);
    cluster.until_lines("runs", 2);
    cluster.executors["spot"].signal(Signal::TERM);
    until("it drains", || cluster.executor("spot")["state"] == "draining");
    cluster.write("go", "");
    assert_eq!(cluster.executors.get_mut("spot").unwrap().exit_code(), Some(0));
    assert!(cluster.executor("spot").is_null());
    cluster.start_executor("next", 1, &[]);
    assert_eq!(cluster.gangway(&["output", &job]).ok(), "spot\nnext\nnext\n");
}

#[test]
fn a_client_that_reads_nothing_holds_up_no_job() {
    let cluster = Cluster::new(&[2], &[]);
    let stuck = cluster.background(
        &["run", "-n", "20", "--", "bash", "-c", &format!("echo >> runs; {}; seq 300000", gate("go"))],
        "out",
    );
    cluster.until_lines("runs", 1);
    stuck.signal(Signal::STOP);
    cluster.write("go", "");
    cluster.wait("1");
}

#[test]
fn thousands_of_failures_under_a_low_descriptor_limit_leave_the_scheduler_up() {
    let mut cluster = Cluster::new(&[], &[]);
    let limited = format!(
        "ulimit -n 40; exec {SCHEDULER} --state-dir state --listen {}",
        cluster.access("client").address
    );
    cluster.scheduler = None;
    cluster.scheduler =
        Some(Process::start(cluster.command("bash").args(["-c", &limited]).stderr(cluster.log("scheduler"))));
    cluster.start_executor("e1", 4, &[]);
    let ran = cluster.gangway(&["run", "-n", "2000", "--on-failure", "continue", "--", "ls", "/no/such"]);
    assert_eq!(ran.fails_with("1999 other tasks failed too").stderr.matches("[ls ").count(), 2000);
    let address = cluster.access("client").address;
    drop((0..80).map(|_| std::net::TcpStream::connect(&address).unwrap()).collect::<Vec<_>>());
    assert_eq!(cluster.gangway(&["run", "--", "echo", "up"]).ok(), "up\n");
}
