//! Jobs near the limits, beside which the cluster must go on.

use rustix::process::Signal;

use crate::harness::{Cluster, gate, until};

#[test]
fn long_lists_of_items_get_through_across_a_restart() {
    let mut cluster = Cluster::new(&[1], &[]);
    cluster.write("items", format!("{}\n", "x".repeat(60_000)).repeat(1600));
    let stage =
        |name| format!("- {{name: {name}, each: {{lines: items}}, run: 'echo >> ran; {}'}}\n", gate("never"));
    // The executor is asked, and then finds all three answers while there is nobody to take them.
    cluster.executors["e1"].signal(Signal::STOP);
    let job = cluster.submit(&format!("stages:\n{}", ["a", "b", "c"].map(stage).concat()));
    cluster.until_waiting(&job, "resolving_input");
    cluster.scheduler.as_ref().unwrap().signal(Signal::STOP);
    cluster.executors["e1"].signal(Signal::CONT);
    let executor = procfs::process::Process::new(cluster.executors["e1"].0.id() as i32).unwrap();
    let is_working = || {
        executor.tasks().unwrap().flatten().any(|thread| thread.stat().is_ok_and(|stat| stat.state == 'R'))
    };
    until("it has the answers", || executor.io().unwrap().rchar > 3 * 1600 * 60_000 && !is_working());
    cluster.start_scheduler();
    until("all are counted", || {
        (0..3).all(|stage| cluster.json(&["status", &job])["stages"][stage]["tasks"] == 1600)
    });
    cluster.until_lines("ran", 1);
    cluster.gangway(&["cancel", &job]).ok();
    cluster.run_script("", "true").ok();
}

#[test]
fn thousands_of_stages_find_their_items_while_another_job_gets_through() {
    let cluster = Cluster::new(&[2], &[]);
    (0..2).for_each(|file| cluster.write(&format!("data/{file}"), ""));
    let stages: String = (0..10_000).map(|stage| format!("- {{name: s{stage}}}\n")).collect();
    let job = cluster
        .submit(&format!("defaults: {{each: {{glob: data/*}}, run: '{}'}}\nstages:\n{stages}", gate("go")));
    until("the last is counted", || cluster.json(&["status", &job])["stages"][9999]["tasks"] == 2);
    let other = cluster.submit_script("", "true");
    cluster.write("go", "");
    cluster.wait(&other);
    cluster.gangway(&["cancel", &job]).ok();
}

#[test]
fn whatever_defaults_copy_into_each_stage_counts_towards_the_limit() {
    let cluster = Cluster::none();
    let (long, many) = ("x".repeat(50_000), |entry: &str| vec![entry; 25_000].join(","));
    let stages: String = (0..4000).map(|stage| format!("- {{name: s{stage}}}\n")).collect();
    for default in [
        format!("success: [{}]", many("0")),
        format!("after: [{}]", many("first")),
        format!("from: first, partition: hash, key: {long}"),
        format!("artifacts: 'http://127.0.0.1/{long}/a'"),
    ] {
        let first = "- {name: first, after: [], from: []}\n";
        cluster.write("job.yaml", format!("defaults: {{run: x, {default}}}\nstages:\n{first}{stages}"));
        cluster.gangway(&["validate", "job.yaml"]).fails_with("may total at most 64");
    }
}
