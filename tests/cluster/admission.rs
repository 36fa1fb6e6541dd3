//! Gangs and blocking work on real executors.

use rustix::process::Signal;

use crate::harness::{Cluster, gate, process_state, sorted, until};

const QUICK: &[&str] = &["--starvation-threshold", "200ms"];

#[test]
fn a_wide_gang_gets_through_an_endless_backlog_and_runs_all_at_once() {
    let cluster = Cluster::new(&[4, 4], QUICK);
    let backlog = cluster.submit_script("-n 1000000", "echo >> busy; sleep 0.$((RANDOM % 5))");
    cluster.until_lines("busy", 8);
    let barrier = "echo $RANK $WORLD_SIZE $NODE_RANK $LOCAL_RANK $LOCAL_WORLD_SIZE | tee -a ranks
                   until [ $(wc -l < ranks) = 8 ]; do sleep 0.02; done";
    let gang = cluster.submit_script("-n 8 --gang", barrier);
    cluster.wait(&gang);
    let expected: String = (0..8).map(|rank| format!("{rank} 8 {} {} 4\n", rank / 4, rank % 4)).collect();
    assert_eq!(cluster.gangway(&["output", &gang]).ok(), expected);
    assert_eq!(cluster.state(&backlog), "running");
}

#[test]
fn gangs_start_in_the_order_of_their_submission() {
    let cluster = Cluster::new(&[2], &[]);
    cluster.submit_script("-n 2", &gate("go"));
    let gangs = [0; 3].map(|_| cluster.submit_script("-n 2 --gang", "echo $GANGWAY_JOB >> order"));
    cluster.write("go", "");
    gangs.iter().for_each(|gang| cluster.wait(gang));
    assert_eq!(cluster.lines("order"), ["2", "2", "3", "3", "4", "4"]);
}

#[test]
fn a_retry_does_not_take_a_vcore_that_was_drained_for_a_gang() {
    let cluster = Cluster::new(&[4], QUICK);
    let script = format!("echo try$GANGWAY_ATTEMPT >> order; {}; [ $GANGWAY_ATTEMPT = 2 ]", gate("fail"));
    let flaky = cluster.submit_script("--retries 1", &script);
    cluster.submit_script("-n 3", &gate("go"));
    cluster.until_lines("order", 1);
    let gang = cluster.submit_script("-n 4 --gang", &format!("echo gang >> order; {}", gate("end")));
    cluster.until_waiting(&gang, "draining");
    cluster.write("fail", "");
    cluster.until_waiting(&flaky, "reserved");
    cluster.write("go", "");
    cluster.until_lines("order", 5);
    cluster.write("end", "");
    cluster.wait(&flaky);
    assert_eq!(cluster.lines("order"), ["try1", "gang", "gang", "gang", "gang", "try2"]);
}

#[test]
fn executors_name_the_gang_that_holds_them_until_it_is_cancelled() {
    let cluster = Cluster::new(&[2, 2], QUICK);
    cluster.submit_script("--vcores 2 --name busy", &gate("never"));
    let gang = cluster.submit_script("-n 4 --gang --name wide", "true");
    cluster.until_waiting(&gang, "draining");
    assert_eq!(cluster.executor("e2")["reserved_for"]["job"], gang);
    assert!(cluster.gangway(&["executors"]).ok().contains("2 vcores for job 2 (wide)"));
    let why = cluster.gangway(&["why", &gang]).ok();
    assert!(
        why.contains("2 vcores or devices are still busy") && why.contains("job 1 (busy) holds 2 vcores"),
        "{why}"
    );
    let small = cluster.submit_script("", "true");
    cluster.until_waiting(&small, "reserved");
    cluster.gangway(&["cancel", &gang]).ok();
    cluster.wait(&small);
    assert!(cluster.executor("e2")["reserved_for"].is_null());
}

#[test]
fn an_impossible_gang_hides_nobody_and_runs_once_it_can_fit() {
    let mut cluster = Cluster::new(&[2], &["--starvation-threshold", "0s"]);
    let gang = cluster.submit_script("-n 3 --gang", "true");
    cluster.wait(&cluster.submit_script("-n 2 --gang", "true"));
    assert!(
        cluster
            .gangway(&["why", &gang])
            .ok()
            .contains("needs 3 vcores at once, and the executors that it may use have 2")
    );
    cluster.start_executor("e2", 1, &[]);
    cluster.wait(&gang);
}

#[test]
fn no_member_runs_while_one_executor_is_silent_and_the_gang_keeps_its_place() {
    let cluster = Cluster::new(&[1, 1], &[]);
    cluster.executors["e2"].signal(Signal::STOP);
    let gangs =
        [0; 2].map(|_| cluster.submit_script("-n 2 --gang", "echo $GANGWAY_JOB $GANGWAY_ATTEMPT >> order"));
    until("e2 is avoided", || cluster.executor("e2")["state"] == "avoided");
    assert_eq!((cluster.read("order"), cluster.state(&gangs[0])), (String::new(), "queued".into()));
    assert_eq!(cluster.executor("e1")["used_vcores"], 0);
    cluster.executors["e2"].signal(Signal::CONT);
    cluster.wait(&gangs[1]);
    assert_eq!(cluster.lines("order"), ["1 1", "1 1", "2 1", "2 1"]);
}

#[test]
fn a_region_needs_its_widest_stage_unless_a_stage_is_exclusive() {
    let job = |exclusive: bool| {
        format!(
            "mode: pipelined\nstages:\n- {{name: a, tasks: 2, run: echo $GANGWAY_TASK}}\n\
             - {{name: b, from: a, tasks: 2, partition: forward, run: cat, exclusive: {exclusive}}}\n"
        )
    };
    let cluster = Cluster::new(&[2], &[]);
    assert_eq!(cluster.run(&job(false)).ok(), "0\n1\n");
    cluster.until_waiting(&cluster.submit(&job(true)), "impossible");
}

#[test]
fn a_gang_that_cannot_fit_the_private_cluster_fails_at_once_and_says_what_would_work() {
    let ran = Cluster::none().gangway(&["run", "--local=2", "-n", "8", "--gang", "--", "true"]);
    ran.fails_with("needs 8 vcores at once").fails_with("--local=8");
}

#[test]
fn whole_process_trees_are_paused_for_a_gang_and_lose_no_step() {
    let cluster = Cluster::new(&[2], QUICK);
    // The counting is done by a grandchild in a session of its own.
    let count = "echo $$ >> pids; n=0; until [ -e done ]; do echo $((++n)); sleep 0.02; done";
    let sweep = cluster
        .submit_script("-n 2 --pausable", &format!("setsid -w bash -c '{count}' > steps$GANGWAY_TASK; true"));
    cluster.until_lines("pids", 2);
    let gang = cluster.submit_script("-n 2 --gang", &gate("go"));
    until("both are stopped", || cluster.lines("pids").iter().all(|pid| process_state(pid) == Some('T')));
    cluster.until_waiting(&sweep, "paused");
    let before = cluster.lines("steps0").len();
    cluster.write("go", "");
    cluster.wait(&gang);
    cluster.until_lines("steps0", before + 3);
    cluster.write("done", "");
    cluster.wait(&sweep);
    for steps in [cluster.lines("steps0"), cluster.lines("steps1")] {
        assert_eq!(steps, (1..=steps.len()).map(|step| step.to_string()).collect::<Vec<_>>());
    }
}

#[test]
fn time_spent_paused_does_not_count_against_a_time_limit() {
    let cluster = Cluster::new(&[1], &["--starvation-threshold", "0s"]);
    let task =
        cluster.submit_script("--pausable --time-limit 3s", &format!("echo > started; {}", gate("go")));
    cluster.until_lines("started", 1);
    cluster.wait(&cluster.submit_script("--gang", "sleep 3.2; touch go"));
    cluster.wait(&task);
}

#[test]
fn a_task_that_holds_most_of_the_memory_is_not_paused() {
    let mut cluster = Cluster::new(&[], QUICK);
    cluster.start_executor("e1", 1, &["--memory", "64MiB"]);
    let hog = cluster.submit_script(
        "--pausable",
        &format!("held=$(head -c 50000000 /dev/zero | tr '\\0' x); {}", gate("go")),
    );
    until("its memory is seen", || cluster.executor("e1")["used_memory_bytes"].as_u64() > Some(40 << 20));
    let gang = cluster.submit_script("--gang", "[ -e go ]");
    cluster.until_waiting(&gang, "draining");
    cluster.write("go", "");
    [hog, gang].iter().for_each(|job| cluster.wait(job));
}

#[test]
fn a_restartable_task_gets_sigterm_and_runs_again_at_no_cost() {
    let cluster = Cluster::new(&[1], QUICK);
    let script = format!(
        "trap 'echo saved >> order; exit 0' TERM; echo try$GANGWAY_ATTEMPT >> order; {}; echo out",
        gate("go")
    );
    let task = cluster.submit_script("--restartable", &script);
    cluster.until_lines("order", 1);
    cluster.submit_script("--gang", "echo gang >> order; touch go");
    assert_eq!(cluster.gangway(&["output", &task]).ok(), "out\n");
    assert_eq!(cluster.lines("order"), ["try1", "saved", "gang", "try2"]);
}

#[test]
fn one_endless_task_does_not_idle_the_cluster_for_ever() {
    let cluster = Cluster::new(&[2], &["--starvation-threshold", "100ms"]);
    cluster.submit_script("", &gate("go"));
    let gang = cluster.submit_script("-n 2 --gang", "true");
    cluster.until_waiting(&gang, "draining");
    cluster.wait(&cluster.submit_script("-n 5", "true"));
    assert_eq!(cluster.state(&gang), "queued");
    cluster.write("go", "");
    cluster.wait(&gang);
}

#[test]
fn a_pipeline_too_wide_for_the_cluster_falls_back_and_gives_the_same_result() {
    let job = "mode: pipelined\nfallback_after: 300ms\nstages:
- {name: a, tasks: 4, run: seq $GANGWAY_TASK 40}
- {name: b, tasks: 4, from: a, partition: hash, run: sort | uniq -c}";
    let (narrow, wide) = (Cluster::new(&[1], &[]), Cluster::new(&[4], &[]));
    let output = narrow.run(job).ok();
    assert_eq!((sorted(&output).len(), &output), (41, &wide.run(job).ok()));
    assert_eq!(narrow.json(&["status", "1"])["stages"][1]["fell_back"], true);
    assert_eq!(wide.json(&["status", "1"])["stages"][1]["fell_back"], false);
}

#[test]
fn prefetched_tasks_do_not_sit_behind_a_long_one_or_outlast_a_failure() {
    let cluster = Cluster::new(&[2], &[]);
    cluster.write(
        "task.sh",
        format!("[ $GANGWAY_TASK != 200 ] || {}; echo $GANGWAY_TASK $GANGWAY_ATTEMPT", gate("go")),
    );
    let job = cluster.gangway(&["submit", "-n", "600", "--", "sh", "task.sh"]).ok().trim().to_owned();
    until("all others have ended", || cluster.json(&["status", &job])["stages"][0]["succeeded"] == 599);
    cluster.write("go", "");
    assert_eq!(
        cluster.gangway(&["output", &job]).ok(),
        (0..600).map(|task| format!("{task} 1\n")).collect::<String>()
    );
    let failing =
        ["run", "-n", "600", "--vcores", "2", "--", "sh", "-c", "echo >> runs; [ $GANGWAY_TASK != 100 ]"];
    cluster.gangway(&failing).fails_with("task 100 of");
    assert_eq!(cluster.lines("runs").len(), 101);
}
