//! Data between stages.

use crate::harness::{Cluster, Process, gate, process_state, sorted, until};

const MODES: [&str; 2] = ["pipelined", "blocking"];

#[test]
fn a_line_of_50_mb_arrives_whole_in_bounded_memory() {
    let cluster = Cluster::new(&[1, 1], &[]);
    let idle = cluster.executors.values().map(Process::peak_memory).min().unwrap();
    for mode in MODES {
        for (partition, copies) in [("hash", 1), ("spread", 1), ("broadcast", 2)] {
            let job = format!(
                "mode: {mode}\nstages:
- name: long
  tasks: 2
  run: echo short; head -c 50000000 /dev/zero | tr '\\0' $GANGWAY_TASK
- {{name: squeeze, from: long, tasks: 2, partition: {partition}, run: tee >(wc -c >&2) | tr -s 01}}"
            );
            let ran = cluster.run(&job);
            let counted =
                ran.stderr.lines().filter_map(|line| line.split("] ").nth(1)?.parse::<usize>().ok());
            assert_eq!(counted.sum::<usize>(), copies * 2 * 50_000_007, "{mode} {partition}");
            assert_eq!(
                sorted(&ran.ok()),
                sorted(&"0\n1\nshort\nshort\n".repeat(copies)),
                "{mode} {partition}"
            );
        }
    }
    let growth = cluster.executors.values().map(|executor| executor.peak_memory() - idle).max().unwrap();
    assert!(growth < 50_000_000, "{growth} bytes");
}

#[test]
fn a_slow_reader_holds_its_writer_back() {
    let cluster = Cluster::new(&[1, 1], &[]);
    let job = cluster.submit(&format!(
        "mode: pipelined\nstages:
- {{name: write, run: 'for i in $(seq 200); do head -c 1000000 <(yes); echo >> written; done'}}
- name: read
  from: write
  exclusive: true
  run: sleep 1; wc -l < written; {}; wc -c",
        gate("written")
    ));
    let output = cluster.gangway(&["output", &job]).ok();
    let [ahead, total] = output.lines().map(|line| line.parse().unwrap()).collect::<Vec<u32>>()[..] else {
        panic!()
    };
    assert!(ahead < 20, "{ahead} MB were buffered");
    assert_eq!(total, 200_000_000);
}

#[test]
fn a_pipelined_record_arrives_while_its_writer_still_runs() {
    let job = format!(
        "mode: pipelined\nstages:\n- name: a\n  run: echo ping; {}\n- {{name: b, from: a, exclusive: true, run: read x; touch seen; echo $x}}",
        gate("seen")
    );
    assert_eq!(Cluster::new(&[1, 1], &[]).run(&job).ok(), "ping\n");
}

#[test]
fn a_reader_never_takes_a_failed_writer_for_the_end() {
    let cluster = Cluster::new(&[1, 1], &[]);
    for (mode, exclusive) in [("pipelined", true), ("pipelined", false), ("blocking", false)] {
        let job = format!(
            "mode: {mode}\nstages:\n- {{name: a, run: echo x; exec >&-; sleep 0.2; exit 3}}
- {{name: b, from: a, exclusive: {exclusive}, run: cat; touch saw-the-end}}"
        );
        cluster.run(&job).fails_with("task 0 of stage `a` exited with code 3");
        assert!(!cluster.path("saw-the-end").exists());
    }
}

#[test]
fn a_reader_never_takes_its_executors_death_for_the_end() {
    let mut cluster = Cluster::new(&[1], &[]);
    cluster.submit(
        "mode: pipelined\nstages:\n- {name: a, run: echo x; sleep 600}
- {name: b, from: a, run: 'read x; echo $$ > pid; read y || echo > saw-the-end'}",
    );
    cluster.until_lines("pid", 1);
    cluster.executors.clear();
    until("the reader is gone", || process_state(&cluster.read("pid")).is_none());
    assert!(!cluster.path("saw-the-end").exists());
}

#[test]
fn a_reader_that_finishes_early_ends_its_writers() {
    let cluster = Cluster::new(&[2, 2], &[]);
    for writer in ["yes", "'while :; do echo y; sleep 0.05; done'", "\"trap '' PIPE; yes || exit 9\""] {
        let job = format!(
            "mode: pipelined\nstages:\n- {{name: a, tasks: 3, run: {writer}}}
- {{name: b, tasks: 3, from: a, partition: spread, run: cat}}\n- {{name: c, from: b, exclusive: true, run: head -2}}"
        );
        assert_eq!(cluster.run(&job).ok(), "y\ny\n");
    }
}

#[test]
fn an_early_reader_neither_starves_another_nor_hides_a_failure() {
    let cluster = Cluster::new(&[2], &[]);
    let readers = "- {name: first, from: a, run: head -1}\n- {name: all, from: a, run: wc -l}";
    let job = format!("mode: pipelined\nstages:\n- {{name: a, run: seq 2000000}}\n{readers}");
    assert_eq!(cluster.run(&job).ok(), "1\n2000000\n");
    let job = "mode: pipelined\nstages:\n- {name: a, run: echo x; exit 3}\n- {name: b, from: a, run: 'true'}";
    cluster.run(job).fails_with("exited with code 3");
}

#[test]
fn a_diamond_whose_reader_takes_one_input_after_another_does_not_deadlock() {
    let job = "mode: pipelined\ndefaults: {records: bytes}\nstages:
- {name: source, run: head -c 30000000 /dev/zero}
- {name: left, from: source, run: tr '\\0' a}
- {name: right, from: source, exclusive: true, run: tr '\\0' b}
- {name: join, from: [left, right], run: tee >(wc -c >&2) | tr -s ab}";
    let cluster = Cluster::new(&[1, 1], &[]);
    let ran = cluster.run(job);
    assert!(ran.stderr.contains("60000000"));
    assert!(["ab", "ba"].contains(&ran.ok().as_str()));
    until("the spill is removed", || cluster.exchange_files() == 0);
}

#[test]
fn a_diamond_with_materialized_edges_completes_or_is_refused() {
    let job = |right_reads: bool| {
        format!(
            "mode: pipelined\nstages:\n- {{name: a, run: seq 500000}}\n- {{name: b, from: a, run: cat}}
- {{name: c, from: a, materialize: true, run: cat}}\n- {{name: d, from: [{{stage: b, materialize: {right_reads}}}, c], run: wc -l}}"
        )
    };
    let cluster = Cluster::new(&[1], &[]);
    assert_eq!(cluster.run(&job(true)).ok(), "1000000\n");
    cluster.run(&job(false)).fails_with("`c` waits for `a` to finish, but pipelined edges join them");
}

#[test]
fn blocking_edges_keep_task_order_and_their_files_go_when_nothing_needs_them() {
    let cluster = Cluster::new(&[2, 2], &[]);
    let job = cluster.submit(&format!(
        "stages:\n- {{name: a, tasks: 30, run: echo $GANGWAY_TASK}}\n- {{name: b, from: a, run: cat}}
- {{name: c, from: b, run: cat}}\n- name: d\n  from: c\n  run: echo > reached; {}; cat",
        gate("go")
    ));
    cluster.until_lines("reached", 1);
    until("only the last two stages' files are kept", || cluster.exchange_files() == 2);
    cluster.write("go", "");
    assert_eq!(
        cluster.gangway(&["output", &job]).ok(),
        (0..30).map(|task| format!("{task}\n")).collect::<String>()
    );

    until("no file is kept", || cluster.exchange_files() == 0);
}

#[test]
fn quotas_fail_the_task_that_passes_them() {
    let mut cluster = Cluster::new(&[], &["--output-quota", "1MiB"]);
    cluster.start_executor("e1", 1, &["--disk-quota", "10MiB"]);
    cluster
        .run("stages:\n- {name: a, run: yes}\n- {name: b, from: a, run: head}")
        .fails_with("quota of 10.0 MiB");
    assert_eq!(cluster.run("stages: [{name: a, run: yes}]").fails_with("quota of 1.0 MiB").stdout, "");
}

#[test]
fn input_that_is_missing_or_changes_is_an_error() {
    let cluster = Cluster::new(&[1], &[]);
    cluster.run("stages: [{name: a, input: '*.txt', run: cat}]").fails_with("*.txt matches no file");
    cluster.write("data.txt", "a\nb\n");
    let job = "stages: [{name: a, input: data.txt, tasks: 2, run: cat; echo c >> data.txt}]";
    cluster.run(job).fails_with("data.txt: it has changed");
}

#[test]
fn a_failed_jobs_files_are_kept_for_a_retry_only_while_they_are_small() {
    let mut cluster = Cluster::new(&[], &[]);
    cluster.start_executor("e1", 1, &["--disk-quota", "4MiB"]);
    for (job, bytes, runs) in [("1", 1000, 1), ("2", 2_000_000, 2)] {
        let stages = format!(
            "stages:\n- {{name: a, run: echo >> runs{job}; head -c {bytes} /dev/zero}}\n- {{name: b, from: a, run: 'wc -c; [ $GANGWAY_ATTEMPT -gt 1 ]'}}"
        );
        cluster.run(&stages).fails_with("code 1");
        until("too much has gone", || cluster.exchange_files() == 2 - runs);
        cluster.gangway(&["retry", job]).ok();
        assert_eq!(
            (cluster.gangway(&["output", job]).ok(), cluster.lines(&format!("runs{job}")).len()),
            (format!("{}\n", bytes + 1), runs)
        );
    }
}
