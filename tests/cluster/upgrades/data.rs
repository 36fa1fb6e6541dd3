//! Data that is on its way into, out of and between tasks while their executors restart.

use super::{assert_first_attempts, cluster, restart_all};
use crate::harness::{Cluster, gate, gzip, until};

/// Copies stdin to stdout. At each of the given distances it stops, in the middle of some record, until every
/// executor has restarted. With no file `restarts` it never stops.
const HALTING_CAT: &str = r#"
for bytes in "$@"; do
    head -c $bytes
    [ -e restarts ] || continue
    enough=$(( $(wc -l < restarts) + 2 ))
    until [ $(wc -l < restarts) -ge $enough ]; do sleep 0.03; done
done
cat
"#;

/// Runs the job in peace, and then while every executor restarts again and again. Both must give the same.
fn is_undisturbed(cluster: &Cluster, job_file: &str) -> String {
    cluster.write("halting", HALTING_CAT);
    let expected = cluster.run(job_file).ok();
    cluster.write("restarts", "");
    let job = cluster.submit(job_file);
    until("the job ends", || {
        restart_all(cluster);
        cluster.write("restarts", cluster.read("restarts") + "\n");
        !cluster.json(&["status", &job])["finished_at"].is_null()
    });
    let output = cluster.gangway(&["output", &job]).ok();
    assert!(output == expected, "{} bytes, not {}: {output:.300}", output.len(), expected.len());
    assert_first_attempts(cluster, &job);
    until("no file is left", || cluster.exchange_files() == 0);
    job
}

#[test]
fn a_shuffle_of_csv_files_into_an_output_folder_loses_and_doubles_nothing() {
    let cluster = cluster(&[2, 2], &[]);
    let rows = |file| (0..30_000).map(|row| format!("{},\"{file}\n{row}\"\n", row % 977)).collect::<String>();
    for file in 0..5 {
        let text = format!("id,text\n{}", rows(file));
        cluster.write(&format!("in/{file}.csv"), if file % 2 == 1 { gzip(text) } else { text.into() });
    }
    is_undisturbed(
        &cluster,
        "mode: blocking
defaults: {records: csv}
stages:
- {name: map, tasks: 2, input: in/*, run: bash halting 3 400001}
- {name: reduce, tasks: 2, from: map, partition: hash, key: id, run: bash halting 5 300001, output: out, overwrite: true}
- {name: all, from: reduce, run: bash halting 1100001 | sha256sum, records: lines}
- {name: stored, after: reduce, input: out/*, run: sha256sum, records: lines}",
    );
    let stored: usize =
        ["out/part-00000.csv", "out/part-00001.csv"].map(|part| cluster.read(part).len()).iter().sum();
    assert_eq!(stored, 2 * "id,text\n".len() + (0..5).map(|file| rows(file).len()).sum::<usize>());
}

#[test]
fn long_records_named_inputs_and_fetches_that_are_under_way_go_on() {
    is_undisturbed(
        &cluster(&[2, 2], &[]),
        r"mode: blocking
stages:
- name: write
  tasks: 3
  run: (seq 1000; head -c 3000000 /dev/zero | tr '\0' $GANGWAY_TASK; echo; seq 1500000) | bash halting 1001 2000000 1500000
- {name: hashed, tasks: 3, from: write, partition: hash, run: bash halting 7 4000000 | sha256sum}
- {name: spread, tasks: 2, from: write, partition: spread, run: bash halting 4000000 | sha256sum}
- {name: named, from: [{stage: write, as: ALL}], run: bash halting 1 < /dev/null; sha256sum < $GANGWAY_INPUT_ALL}",
    );
}

#[test]
fn output_that_is_made_again_counts_as_the_same_as_what_crossed_a_restart() {
    let mut cluster = cluster(&[1], &[]);
    let job = cluster.submit(&format!(
        "mode: blocking\nstages:
- {{name: write, run: 'seq 50000; echo >> wrote; {}; seq 50000'}}
- {{name: early, from: write, run: 'wc -l; echo >> early'}}
- {{name: late, from: write, after: early, vcores: 2, run: wc -l}}",
        gate("go")
    ));
    cluster.until_lines("wrote", 1);
    restart_all(&cluster);
    cluster.write("go", "");
    until("one has read it", || cluster.json(&["status", &job])["stages"][1]["succeeded"] == 1);
    cluster.start_executor("e1", 2, &[]);
    assert_eq!(cluster.gangway(&["output", &job]).ok(), "100000\n100000\n");
    assert_eq!((cluster.lines("wrote").len(), cluster.lines("early").len()), (2, 1));
}

#[test]
fn a_task_reads_on_in_a_file_that_was_deleted_before_the_restart() {
    let cluster = cluster(&[1], &[]);
    cluster.write("lines", "line\n".repeat(1_000_000));
    let script = format!("read -r first; rm lines; echo >> started; {}; wc -l", gate("go"));
    let job = cluster.submit(&format!("stages: [{{name: count, input: lines, run: '{script}'}}]"));
    cluster.until_lines("started", 1);
    restart_all(&cluster);
    cluster.write("go", "");
    assert_eq!(cluster.gangway(&["output", &job]).ok(), "999999\n");
    assert_first_attempts(&cluster, &job);
}

#[test]
fn a_pipeline_gets_its_manifest_from_an_executor_that_waits_to_restart() {
    let cluster = cluster(&[4], &[]);
    let [short, long] = ["short", "long"].map(|name| {
        cluster.submit(&format!(
            "mode: pipelined\nstages:
- {{name: write, run: 'echo >> started; {}; seq 3'}}
- {{name: read, from: write, output: {name}-parts, run: cat}}",
            gate(name)
        ))
    });
    cluster.until_lines("started", 2);
    let mut restart = cluster.background(&["restart", "e1"], "restart");
    until("it waits", || cluster.read("restart.log").contains("whose pipelined edge"));
    for (name, job) in [("short", short), ("long", long)] {
        cluster.write(name, "");
        cluster.wait(&job);
    }
    assert_eq!(restart.exit_code(), Some(0));
}

#[test]
fn a_restart_waits_for_a_pipeline_and_meanwhile_takes_all_work_but_more_pipelines() {
    let cluster = cluster(&[4], &[]);
    let pipeline = |until: &str| {
        cluster.submit(&format!(
            "mode: pipelined\nstages:
- {{name: write, run: 'seq 100000; echo >> started; {}; seq 100000'}}
- {{name: read, from: write, run: wc -l}}",
            gate(until)
        ))
    };
    let first = pipeline("go");
    cluster.until_lines("started", 1);
    let mut restart = cluster.background(&["restart", "e1"], "restart");
    let waits = format!("waits for job {first}, whose pipelined edge");
    until("it says why it waits", || cluster.read("restart.log").contains(&waits));
    assert!(cluster.executor("e1")["reason"].as_str().unwrap().contains(&waits));
    let second = pipeline("later");
    until("the second is told why", || cluster.gangway(&["why", &second]).ok().contains("restart"));
    cluster.run_script("-n 2 --gang", "true").ok();
    cluster.write("go", "");
    assert_eq!(restart.exit_code(), Some(0));
    cluster.write("later", "");
    for job in [first, second] {
        assert_eq!(cluster.gangway(&["output", &job]).ok(), "200000\n");
        assert_first_attempts(&cluster, &job);
    }
}

#[test]
fn pipelines_across_executors_come_out_whole_under_repeated_restarts() {
    let cluster = cluster(&[3, 3, 3], &[]);
    let job_file = "mode: pipelined\nstages:
- {name: write, tasks: 3, exclusive: true, run: seq 200000}
- {name: read, tasks: 3, from: write, partition: hash, run: wc -l}
- {name: add, from: read, run: \"awk '{all += $1} END {print all}'\"}";
    let jobs: Vec<_> = (0..8).map(|_| cluster.submit(job_file)).collect();
    until("all have ended", || {
        restart_all(&cluster);
        jobs.iter().all(|job| !cluster.json(&["status", job])["finished_at"].is_null())
    });
    for job in &jobs {
        assert_eq!(cluster.gangway(&["output", job]).ok(), "600000\n");
        assert_first_attempts(&cluster, job);
    }
}
