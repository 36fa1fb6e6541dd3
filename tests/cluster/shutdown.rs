//! A signal to an executor's whole process tree loses its tasks, and fails none.

use std::time::Duration;

use procfs::process::Process;
use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Cluster, gate, until};

/// The processes of an executor, by their distance from it: itself, its keepers, and their tasks' processes.
pub fn generations(executor: u32) -> Vec<Vec<i32>> {
    let children = |&parent: &i32| {
        let threads = Process::new(parent).and_then(|process| process.tasks()).into_iter().flatten();
        threads.flatten().flat_map(|thread| thread.children().unwrap_or_default()).map(|pid| pid as i32)
    };
    let next = |parents: &Vec<i32>| Some(parents.iter().flat_map(children).collect());
    std::iter::successors(Some(vec![executor as i32]), next).take_while(|pids| !pids.is_empty()).collect()
}

pub fn send(pids: &[i32], signal: Signal) {
    pids.iter().for_each(|&pid| _ = kill_process(Pid::from_raw(pid).unwrap(), signal));
}

const EXECUTOR: usize = 0;
const KEEPERS: usize = 1;
const TASKS: usize = 2;

fn signal_in_turn(cluster: &Cluster, name: &str, order: &[usize], signal: Signal) {
    let tree = generations(cluster.executors[name].0.id());
    let groups = [tree[EXECUTOR].clone(), tree[KEEPERS].clone(), tree[TASKS..].concat()];
    for &group in order {
        send(&groups[group], signal);
        std::thread::sleep(Duration::from_millis(30));
    }
}

/// Each task meets the signal in its own way, with half of its output written.
const HALF: &str = "case $GANGWAY_TASK in
      1) trap 'exit 143' TERM INT HUP ;;
      2) trap 'exit 1' TERM INT HUP ;;
      3) trap 'exit 0' TERM INT HUP ;;
    esac
    echo first
    if [ $GANGWAY_ATTEMPT = 1 ]; then sleep 0.2; echo >> runs; while :; do sleep 600 & wait; done; fi
    echo second";

fn tasks_run_again(flags: &str, order: &[usize], signal: Signal) {
    let mut cluster = Cluster::new(&[4], &["--executor-timeout", "5s"]);
    let job = cluster.submit_script(&format!("-n 4 {flags}"), HALF);
    cluster.until_lines("runs", 4);
    signal_in_turn(&cluster, "e1", order, signal);
    cluster.start_executor("e2", 4, &[]);
    assert_eq!(cluster.gangway(&["output", &job]).ok(), "first\nsecond\n".repeat(4), "{order:?}");
}

#[test]
fn sigterm_to_the_whole_tree_loses_its_tasks_in_any_order() {
    for order in [[EXECUTOR, KEEPERS, TASKS], [EXECUTOR, TASKS, KEEPERS], [TASKS, KEEPERS, EXECUTOR]] {
        tasks_run_again("", &order, Signal::TERM);
    }
    tasks_run_again("--gang", &[TASKS, EXECUTOR, KEEPERS], Signal::TERM);
}

#[test]
fn other_signals_to_the_whole_tree_lose_its_tasks_too() {
    for signal in [Signal::INT, Signal::HUP, Signal::KILL] {
        tasks_run_again("", &[TASKS, KEEPERS, EXECUTOR], signal);
    }
}

#[test]
fn tasks_are_lost_with_their_keepers_though_the_executor_stays() {
    tasks_run_again("", &[KEEPERS, TASKS], Signal::TERM);
}

#[test]
fn a_member_that_fails_for_want_of_a_peer_that_was_shut_down_costs_no_retry() {
    // The peer ends by itself, or only once its gang is stopped.
    for on_signal in ["exit 1", "trap exit TERM"] {
        let mut cluster = Cluster::new(&[1, 1], &[]);
        let script = format!(
            "[ $GANGWAY_ATTEMPT = 1 ] || exec echo done
             [ $GANGWAY_EXECUTOR = e1 ] || {{ echo >> runs; {}; exit 1; }}
             trap 'touch gone; {on_signal}' TERM; sleep 0.2; echo >> runs; while :; do sleep 0.02; done",
            gate("gone")
        );
        let job = cluster.submit_script("-n 2 --gang", &script);
        cluster.until_lines("runs", 2);
        signal_in_turn(&cluster, "e1", &[TASKS, KEEPERS], Signal::TERM);
        std::thread::sleep(Duration::from_millis(200));
        cluster.executors["e1"].signal(Signal::TERM);
        cluster.start_executor("e3", 1, &[]);
        assert_eq!(cluster.gangway(&["output", &job]).ok(), "done\ndone\n", "{on_signal}");
    }
}

#[test]
fn a_task_that_is_killed_alone_fails_even_under_a_keeper_that_was_once_signalled() {
    let cluster = Cluster::new(&[1], &[]);
    let keeper = cluster.run_script("", "echo $PPID").ok();
    send(&[keeper.trim().parse().unwrap()], Signal::TERM);
    cluster.run_script("", "echo >> runs; kill $$").fails_with("was killed by signal 15");
    cluster.run_script("", "echo >> runs; trap 'exit 3' TERM; sleep 0.1; kill 0").fails_with("code 3");
    assert_eq!(cluster.lines("runs").len(), 2);
}

#[test]
fn while_an_executor_alone_leaves_its_tasks_own_ends_count() {
    let cluster = Cluster::new(&[2], &[]);
    let scripts = ["trap 'exit 0' TERM", "trap 'exit 7' EXIT"];
    let [good, bad] = scripts
        .map(|trap| cluster.submit_script("", &format!("{trap}; echo >> runs; {}; echo done", gate("go"))));
    cluster.until_lines("runs", 2);
    cluster.executors["e1"].signal(Signal::TERM);
    until("it drains", || cluster.executor("e1")["state"] == "draining");
    cluster.write("go", "");
    assert_eq!(cluster.gangway(&["output", &good]).ok(), "done\n");
    cluster.gangway(&["wait", &bad]).fails_with("code 7");
}
