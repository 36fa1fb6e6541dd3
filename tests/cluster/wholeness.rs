//! A job that succeeds has read all of its input, and has written all of its results.

use crate::harness::{Cluster, gate, until};

/// It goes on for longer than what is left behind is given.
const SLOW: &str = "seq 5 | tee >(sleep 2; wc -l) >/dev/null";

#[test]
fn a_task_waits_for_what_is_finishing_its_input_and_for_nothing_else() {
    let cluster = Cluster::new(&[4], &[]);
    cluster.write("in.txt", "a\n");
    let jobs = [
        ("", format!("sleep 600 & {SLOW}"), "5\n"),
        ("", "exec > >(sleep 2; tr a b); echo a".into(), "b\n"),
        ("", "echo | sleep 600 & exec 3> >(sleep 600); sleep 600 & echo a".into(), "a\n"),
        ("--input in.txt", "cat; setsid -f sleep 600".into(), "a\n"),
    ];
    for (job, output) in jobs.map(|(flags, script, output)| (cluster.submit_script(flags, &script), output)) {
        assert_eq!(cluster.gangway(&["output", &job]).ok(), output);
    }
}

#[test]
fn a_task_whose_consumer_is_cut_short_has_not_succeeded() {
    let cluster = Cluster::new(&[1], &[]);
    cluster.run_script("--time-limit 500ms", "echo > >(sleep 600)").fails_with("time limit");

    let consumer = format!("while kill -0 $$; do sleep 0.05; done; touch alone; {}; cat", gate("go"));
    let job = cluster.submit_script("", &format!("echo $GANGWAY_ATTEMPT > >({consumer})"));
    until("the command has exited", || cluster.path("alone").exists());
    cluster.gangway(&["taint", "e1", "x:NoExecute"]).ok();
    until("it is evicted", || cluster.tasks(&job)[0]["state"] != "running");
    cluster.write("go", "");
    cluster.gangway(&["taint", "e1", "x-"]).ok();
    assert_eq!(cluster.gangway(&["output", &job]).ok(), "2\n");
}

#[test]
fn a_glob_refuses_an_output_folder_that_is_unfinished_or_has_lost_something() {
    let cluster = Cluster::new(&[1], &[]);
    let read = |pattern: &str| cluster.gangway(&["run", "--input", pattern, "--", "cat"]);
    let script = "[ $GANGWAY_TASK != 1 -o -e ok ] && echo $GANGWAY_TASK";
    cluster.run_script("-n 3 --on-failure continue --output out", script).fails_with("code 1");
    read("out/*").fails_with("has not succeeded");
    cluster.run_script("--each-glob */part-*", "true").fails_with("has not succeeded");
    assert_eq!(read("out/part-00002").ok(), "2\n");

    cluster.write("ok", "");
    cluster.gangway(&["retry", "1"]).ok();
    cluster.wait("1");
    assert_eq!(read("out/*").ok(), "0\n1\n2\n");

    cluster.write("out/part-00001", "");
    read("out/*").fails_with("wrote part-00001 with 2 bytes, and it has 0");
    std::fs::remove_file(cluster.path("out/part-00001")).unwrap();
    read("out/**").fails_with("it is missing");
    assert_eq!(read("out/part-*[02]").ok(), "0\n2\n");
    cluster.write("out/_manifest.json", "[\"another program's\"]");
    assert_eq!(read("out/*").ok(), "0\n2\n");
}

#[test]
fn a_file_with_no_true_size_is_not_read_as_empty() {
    let cluster = Cluster::new(&[1], &[]);
    cluster.run_script("--input /proc/version", "cat").fails_with("its size is given as 0");
}

#[test]
fn a_task_that_finds_no_room_on_one_executor_goes_to_another() {
    let mut cluster = Cluster::new(&[], &[]);
    cluster.start_executor("full", 2, &["--disk-quota", "1KiB"]);
    cluster.start_executor("e1", 1, &[]);
    let job = |rerun| {
        format!(
            "stages:\n- {{name: a, tasks: 6, rerun: {rerun}, run: seq 10000}}\n- {{name: b, from: a, run: wc -l}}"
        )
    };
    cluster.run(&job(false)).fails_with("quota of 1.0 KiB");
    assert_eq!(cluster.run(&job(true)).ok(), "60000\n");
}
