//! What outlasts the restart of a scheduler or an executor, and what need not wait for one.

use rustix::process::Signal;

use crate::harness::{Cluster, gate, process_state, until};

#[test]
fn a_dead_executor_holds_up_only_what_it_may_be_running_after_a_restart() {
    let mut cluster = Cluster::new(&[1, 2], &["--executor-timeout", "1h"]);
    let doubted = cluster.submit_script("", &format!("echo $GANGWAY_EXECUTOR >> on; {}", gate("never")));
    cluster.until_lines("on", 1);
    let [ending, cancelled] =
        ["go", "never"].map(|name| cluster.submit_script("", &format!("echo >> others; {}", gate(name))));
    cluster.until_lines("others", 2);
    cluster.scheduler = None;
    cluster.executors.remove("e1");
    cluster.start_scheduler();
    cluster.write("go", "");
    cluster.wait(&ending);
    cluster.gangway(&["cancel", &cancelled]).ok();
    cluster.wait(&cluster.submit_script("-n 5", "true"));
    cluster.until_waiting(&doubted, "recovering");
    assert_eq!(cluster.lines("on"), ["e1"]);
    cluster.start_executor("e1", 1, &[]);
    cluster.until_lines("on", 2);
}

#[test]
fn a_lease_is_honoured_by_a_scheduler_with_a_shorter_timeout() {
    let mut cluster = Cluster::new(&[1, 1], &["--executor-timeout", "8s"]);
    let script = format!(
        "if [ -e first ]; then cut -d' ' -f3 /proc/$(cat first)/stat; else echo $$ > first; {}; fi",
        gate("never")
    );
    let job = cluster.submit_script("", &script);
    cluster.until_lines("first", 1);
    cluster.executors["e1"].signal(Signal::STOP);
    cluster.scheduler_flags = vec!["--executor-timeout=2s".into()];
    cluster.start_scheduler();
    assert_eq!(cluster.gangway(&["output", &job]).ok(), "T\n");
}

#[test]
fn tasks_that_were_paused_continue_on_an_executor_that_is_drained_meanwhile() {
    let cluster = Cluster::new(&[2], &["--starvation-threshold", "200ms"]);
    let sweep = cluster.submit_script("-n 2 --pausable", &format!("echo $$ >> pids; {}", gate("done")));
    cluster.until_lines("pids", 2);
    cluster.submit_script("-n 2 --gang", &format!("echo >> ranks; {}", gate("done")));
    cluster.until_lines("ranks", 2);
    until("both are stopped", || cluster.lines("pids").iter().all(|pid| process_state(pid) == Some('T')));
    cluster.gangway(&["drain", "e1"]).ok();
    cluster.write("done", "");
    cluster.wait(&sweep);
    assert_eq!(cluster.executor("e1")["state"], "drained");
}

#[test]
fn a_drain_and_a_taint_last_until_they_are_undone() {
    let mut cluster = Cluster::new(&[1], &[]);
    cluster.gangway(&["drain", "e1"]).ok();
    cluster.gangway(&["taint", "e1", "fan=broken:NoSchedule"]).ok();
    let stop = |cluster: &mut Cluster| {
        cluster.executors["e1"].signal(Signal::TERM);
        cluster.executors.remove("e1").unwrap().exit_code();
    };
    stop(&mut cluster);
    cluster.start_scheduler();
    assert_eq!(cluster.executor("e1")["state"], "down");
    cluster.gangway(&["drain", "--wait", "e1"]).ok();
    std::fs::remove_dir_all(cluster.path("e1")).unwrap();
    cluster.start_executor("e1", 1, &[]);
    let executor = cluster.executor("e1");
    assert!(executor["state"] == "drained" && executor["taints"][0] == "fan=broken:NoSchedule", "{executor}");

    stop(&mut cluster);
    cluster.gangway(&["drain", "--undo", "e1"]).ok();
    cluster.gangway(&["taint", "e1", "fan-"]).ok();
    cluster.start_executor("e1", 1, &[]);
    cluster.run_script("", "true").ok();
    stop(&mut cluster);
    assert_eq!(cluster.json(&["executors"]), serde_json::json!([]));
}

#[test]
fn a_lost_executor_is_listed_as_down_until_it_returns() {
    let mut cluster = Cluster::new(&[1], &["--executor-timeout", "2s"]);
    cluster.executors.remove("e1");
    until("it is given up", || {
        cluster.executor("e1")["state"] != "disconnected" && cluster.executor("e1")["state"] != "ready"
    });
    cluster.start_scheduler();
    let listed = cluster.gangway(&["executors"]).ok();
    assert!(listed.contains("down") && listed.contains("it was silent for 2"), "{listed}");
    cluster.start_executor("e1", 1, &[]);
    assert_eq!(cluster.json(&["executors"]).as_array().unwrap().len(), 1);
    assert_eq!(cluster.executor("e1")["state"], "ready");
}

#[test]
fn twelve_holders_that_die_together_cost_their_reader_one_loss() {
    let mut cluster = Cluster::new(&[1; 12], &["--executor-timeout", "1h"]);
    let job = cluster.submit(
        "stages:
         - {name: a, tasks: 12, run: 'echo >> made; until [ $(wc -l < made) -ge 12 ]; do sleep 0.05; done; echo $GANGWAY_TASK'}
         - {name: b, from: a, vcores: 2, run: cat}",
    );
    until("all is made", || cluster.json(&["status", &job])["stages"][0]["succeeded"] == 12);
    cluster.executors.clear();
    cluster.start_executor("reader", 2, &[]);
    let expected: String = (0..12).map(|task| format!("{task}\n")).collect();
    assert_eq!(cluster.gangway(&["output", &job]).ok(), expected);
}
