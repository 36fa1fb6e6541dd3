//! Logs of tasks that write much, or long, or fail.

use std::fs;

use crate::harness::{Cluster, gate, until};

const CUT: &str = "of this log were cut here]";

fn stored_bytes(cluster: &Cluster) -> u64 {
    let files = fs::read_dir(cluster.path("state/output")).unwrap().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

#[test]
fn a_long_log_stays_live_and_bounded_through_a_restart_and_its_end_is_marked_when_the_executor_dies() {
    let mut cluster = Cluster::new(&[1], &[]);
    let script = format!(
        "[ $GANGWAY_ATTEMPT = 1 ] || exit 0; seq 1300000 >&2
        for round in 1 2 3 4 5; do seq 130000 >&2; echo round $round >&2; {}; done; sleep 1000",
        gate("go$round")
    );
    let job = cluster.submit_script("", &script);
    let mut follower = cluster.background(&["logs", "-f", &job], "followed");
    for round in 1..=5 {
        let newest = format!("round {round}\n");
        until("the newest line is followed", || cluster.read("followed").ends_with(&newest));
        let log = cluster.gangway(&["logs", &job]).ok();
        assert!(log.starts_with("1\n2\n") && log.ends_with(&newest) && log.len() < 11 << 20);
        assert!(round < 3 || log.matches(CUT).count() == 1, "{round}");
        if round == 3 {
            cluster.start_scheduler();
        }
        cluster.write(&format!("go{round}"), "");
    }
    assert!(stored_bytes(&cluster) < 12 << 20);
    cluster.start_executor("e1", 1, &[]);
    assert_eq!(follower.exit_code(), Some(0));
    let lost = "round 5\n\n[gangway: its executor was lost, so this log may be cut here]\n";
    assert!(cluster.gangway(&["logs", &job]).ok().ends_with(lost));
    let followed = cluster.read("followed");
    assert!(followed.ends_with(lost) && followed.matches("\n129999\n").count() == 6);
}

#[test]
fn the_end_of_a_log_is_marked_when_its_executor_and_the_scheduler_are_lost_together() {
    let mut cluster = Cluster::new(&[1], &[]);
    let job = cluster.submit_script("", "[ -e go ] || { echo first >&2; sleep 1000; }; echo second >&2");
    until("it has logged", || cluster.gangway(&["logs", &job]).ok() == "first\n");
    cluster.scheduler = None;
    cluster.executors.clear();
    cluster.write("go", "");
    cluster.start_scheduler();
    cluster.start_executor("e1", 1, &[]);
    cluster.wait(&job);
    let marked = "first\n\n[gangway: its executor was lost, so this log may be cut here]\nsecond\n";
    assert_eq!(cluster.gangway(&["logs", &job]).ok(), marked);
}

#[test]
fn output_that_passed_its_quota_and_is_no_result_leaves_the_disk_with_its_job() {
    let cluster = Cluster::new(&[1], &["--output-quota=8MiB"]);
    cluster.run_script("", "[ -e go ] || yes; echo well").fails_with("passed its quota");
    assert!(stored_bytes(&cluster) < 1 << 20);
    cluster.write("go", "");
    cluster.gangway(&["retry", "1"]).ok();
    assert_eq!(cluster.gangway(&["output", "1"]).ok(), "well\n");
}

#[test]
fn progress_bars_of_several_tasks_show_while_they_run() {
    let cluster = Cluster::new(&[2], &[]);
    // One kind of bar ends each state with `\r`, and the other begins it so.
    let script = format!(
        "[ $GANGWAY_TASK = 0 ] && printf '10%%\\r20%%\\r' >&2 || printf '\\r10%%\\r20%%' >&2; {}; printf '\\ndone\\r\\n' >&2",
        gate("go")
    );
    let job = cluster.submit_script("-n 2", &script);
    let mut follower = cluster.background(&["logs", "-f", &job], "followed");
    cluster.until_lines("followed", 4);
    cluster.write("go", "");
    assert_eq!(follower.exit_code(), Some(0));
    for task in ["[bash 0] ", "[bash 1] "] {
        let lines = cluster.lines("followed");
        let own: Vec<_> = lines.iter().filter_map(|line| line.strip_prefix(task)).collect();
        assert_eq!(own, ["10%", "20%", "done"]);
    }
}

#[test]
fn a_failure_shows_the_end_of_both_streams_as_text_and_how_to_see_the_rest() {
    let cluster = Cluster::new(&[2], &[]);
    let script =
        "[ $GANGWAY_TASK = 1 ] || exit 0; seq 5000; printf 'no \\033[2Jfile\\n'; echo why >&2; exit 3";
    let run = cluster.run_script("-n 2", script);
    let [waited, output] = ["wait", "output"].map(|command| cluster.gangway(&[command, "1"]));
    for said in [run.stderr, waited.stderr, output.stderr, cluster.gangway(&["status", "1"]).ok()] {
        assert!(
            said.contains("  | 5000\n  | no \\u{1b}[2Jfile\nits stderr ended with:\n  | why\n"),
            "{said}"
        );
        assert!(!said.contains("| 4000") && said.contains("`gangway output 1 --live`"), "{said}");
        assert!(said.contains("`gangway logs 1 --stage=bash --task=1`"), "{said}");
    }
    assert_eq!(cluster.gangway(&["logs", "1", "--stage=bash", "--task=1"]).ok(), "why\n");
    assert!(cluster.gangway(&["output", "1", "--live"]).stdout.starts_with("1\n2\n"));
}

#[test]
fn a_failure_shows_stdout_that_was_meant_for_a_reader_or_a_folder() {
    let cluster = Cluster::new(&[2], &[]);
    let failing = "name: a, run: 'seq 30000; echo no such file; exit 3'";
    let jobs = [
        format!("stages: [{{{failing}}}, {{name: b, from: a, run: cat}}]"),
        format!("mode: pipelined\nstages: [{{{failing}}}, {{name: b, from: a, run: sleep 1000}}]"),
        format!("stages: [{{{failing}, output: out}}]"),
    ];
    for job in jobs {
        assert_eq!(cluster.run_with("--live", &job).fails_with("  | 30000\n  | no such file\n").stdout, "");
    }
}

#[test]
fn many_small_writes_leave_the_journal_small_and_come_back_in_order() {
    let mut cluster = Cluster::new(&[2], &[]);
    // Each write waits for a process, so that it is read by itself.
    let script = "for n in $(seq 1500); do echo $n; echo $n >&2; (:); done";
    let job = cluster.submit_script("-n 2", script);
    cluster.wait(&job);
    cluster.start_scheduler();
    let numbers: String = (1..=1500).map(|number| format!("{number}\n")).collect();
    assert!(cluster.gangway(&["output", &job]).ok() == numbers.repeat(2));
    assert!(cluster.gangway(&["logs", &job, "--task", "1"]).ok() == numbers);
    cluster.scheduler = None;
    let journal = redb::Database::open(cluster.path("state/journal.redb")).unwrap();
    let stored = journal.begin_write().unwrap().stats().unwrap().stored_bytes();
    assert!(stored < 10_000, "{stored}");
}
