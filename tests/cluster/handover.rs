//! Executors that go in the middle of a shuffle.

use rustix::process::Signal;

use crate::harness::{Cluster, gate, until};

/// The reader stops after its first line, in the middle of the first writer's output.
fn shuffle(reader: &str) -> String {
    format!(
        "stages:
- {{name: map, gang: true, tasks: 3, run: 'echo >> runs; seq $((GANGWAY_TASK * 2000000 + 1)) $((GANGWAY_TASK * 2000000 + 2000000))'}}
- name: reduce
  from: map
  node_selector: {{kubernetes.io/hostname: {reader}}}
  run: echo >> runs; read first; touch reading; {}; cmp - <(seq 2 6000000) && echo whole",
        gate("go")
    )
}

#[test]
fn a_drained_or_evicted_executor_hands_over_and_a_reader_goes_on_where_it_was() {
    for (reader, drained, evicted) in [("e1", "e2", "e3"), ("e2", "e3", "e1"), ("e3", "e1", "e2")] {
        let mut cluster = Cluster::new(&[1, 1, 1], &[]);
        let job = cluster.submit(&shuffle(reader));
        until("the reader has begun", || cluster.path("reading").exists());
        cluster.gangway(&["drain", "--wait", drained]).ok();
        cluster.executors.remove(drained);
        cluster.executors[evicted].signal(Signal::TERM);
        assert_eq!(cluster.executors.remove(evicted).unwrap().exit_code(), Some(0));
        assert_eq!(cluster.exchange_files(), 3);
        cluster.write("go", "");
        assert_eq!(
            (cluster.gangway(&["output", &job]).ok(), cluster.lines("runs").len()),
            ("whole\n".into(), 4)
        );
    }
}

#[test]
fn where_output_has_moved_to_survives_a_restart() {
    let mut cluster = Cluster::new(&[1], &[]);
    let job = cluster.submit("stages: [{name: a, tasks: 3, run: 'echo >> runs; seq $GANGWAY_TASK'}, {name: b, from: a, vcores: 2, run: cat}]");
    cluster.until_waiting(&job, "impossible");
    assert!(cluster.gangway(&["drain", "e1"]).stderr.contains("is draining"));
    cluster.start_executor("e2", 1, &[]);
    cluster.gangway(&["drain", "--wait", "e1"]).ok();
    cluster.start_scheduler();
    cluster.start_executor("e3", 2, &[]);
    assert_eq!(
        (cluster.gangway(&["output", &job]).ok(), cluster.lines("runs").len()),
        ("1\n1\n2\n".into(), 3)
    );
}

#[test]
fn output_that_has_moved_away_and_back_is_found() {
    let mut cluster = Cluster::new(&[1, 1], &[]);
    let job = cluster.submit(
        "defaults: {node_selector: {kubernetes.io/hostname: e1}}\nstages:
- {name: a, run: 'echo >> runs; seq 3'}
- {name: wait, after: a, node_selector: {kubernetes.io/hostname: e3}, run: 'true'}
- {name: b, from: a, after: wait, run: wc -l}",
    );
    cluster.until_waiting(&job, "impossible");
    for executor in ["e1", "e2"] {
        cluster.gangway(&["drain", "--wait", executor]).ok();
        cluster.gangway(&["drain", "--undo", executor]).ok();
    }
    cluster.start_executor("e3", 1, &[]);
    assert_eq!((cluster.gangway(&["output", &job]).ok(), cluster.lines("runs").len()), ("3\n".into(), 1));
}
