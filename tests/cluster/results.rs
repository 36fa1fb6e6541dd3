//! A stage's `output` folder.

use crate::harness::{Cluster, gate, until};

const WHOLE: [&str; 3] = ["_manifest.json", "part-00000", "part-00001"];

#[test]
fn a_file_shows_once_its_task_has_succeeded_and_the_manifest_once_all_have() {
    let cluster = Cluster::new(&[1, 1], &[]);
    let script = format!(
        "echo $GANGWAY_TASK $GANGWAY_ATTEMPT; [ $GANGWAY_TASK = 0 ] || {{ touch began; {}; [ $GANGWAY_ATTEMPT = 2 ]; }}",
        gate("go")
    );
    let job = cluster.submit(&format!(
        "stages: [{{name: a, tasks: 2, retries: 1, output: out/x, run: '{script}'}}, {{name: b, after: a, run: ls -A out/x}}]"
    ));
    until("one has ended and one begun", || {
        cluster.path("began").exists() && cluster.path("out/x/part-00000").exists()
    });
    assert_eq!(cluster.names("out/x").iter().filter(|name| !name.starts_with('.')).count(), 1);
    cluster.write("go", "");
    assert_eq!(cluster.gangway(&["output", &job]).ok().lines().collect::<Vec<_>>(), WHOLE);
    assert_eq!([cluster.read("out/x/part-00000"), cluster.read("out/x/part-00001")], ["0 1\n", "1 2\n"]);
    let manifest: serde_json::Value = serde_json::from_str(&cluster.read("out/x/_manifest.json")).unwrap();
    assert_eq!(manifest["files"][1], serde_json::json!({"name": "part-00001", "bytes": 4}));
}

#[test]
fn a_failed_job_has_no_manifest_and_a_retry_completes_it() {
    let cluster = Cluster::new(&[1], &[]);
    cluster
        .run_script("-n 2 --output out", "echo x; [ $GANGWAY_TASK$GANGWAY_ATTEMPT != 11 ]")
        .fails_with("code 1");
    assert_eq!(cluster.names("out"), [".gangway-claim", "part-00000"]);
    cluster.gangway(&["retry", "1"]).ok();
    cluster.wait("1");
    assert_eq!(cluster.names("out"), WHOLE);
}

#[test]
fn overwrite_replaces_an_earlier_result_and_nothing_else() {
    let cluster = Cluster::none();
    cluster.run_script("-n 3 --output out", "echo old").ok();
    cluster.run_script("--output out", "touch ran").fails_with("it is not empty");
    cluster
        .run_script("--input out/part-* --output out --overwrite", "touch ran")
        .fails_with("the job reads it");
    assert!(!cluster.path("ran").exists() && cluster.names("out").len() == 4);
    cluster.write("out/zz-notes", "mine");
    cluster.run_script("-n 2 --output out --overwrite", "echo new").ok();
    assert_eq!(
        (cluster.names("out"), cluster.read("out/part-00001")),
        ([&WHOLE[..], &["zz-notes"]].concat().iter().map(|&name| name.to_owned()).collect(), "new\n".into())
    );
}

#[test]
fn output_is_whole_even_if_a_reader_stops_early() {
    let cluster = Cluster::none();
    let job = "mode: pipelined\nstages: [{name: a, output: out, run: seq 2000000}, {name: b, from: a, run: head -1}]";
    assert_eq!((cluster.run(job).ok(), cluster.lines("out/part-00000").len()), ("1\n".into(), 2_000_000));
}

#[test]
fn a_late_retry_leaves_a_newer_jobs_result_alone_and_a_glob_passes_over_the_manifest() {
    let cluster = Cluster::new(&[1], &[]);
    cluster
        .run_script("-n 2 --output out", "echo old; [ $GANGWAY_TASK$GANGWAY_ATTEMPT != 11 ]")
        .fails_with("code 1");
    cluster.run_script("-n 2 --output out --overwrite", "echo new").ok();
    cluster.gangway(&["retry", "1"]).ok();
    cluster.gangway(&["wait", "1"]).fails_with("another job has taken it");
    assert_eq!(cluster.run_script("--input out/*", "cat").ok(), "new\nnew\n");
}
