//! What a running task is promised, it is still promised after a restart.

use std::process::Command;

use rustix::process::Signal;

use super::{assert_first_attempts, binary_of, cluster, install, restart_all, start};
use crate::harness::{Cluster, EXECUTOR, Ran, gate, process_state, sorted, until};
use crate::shutdown::generations;

/// Rank 0 sends numbers over one connection until `done` is there, and rank 1 returns each. Both print them.
const PING_PONG: &str = r#"
use IO::Socket::INET;
$| = 1;
my $peer;
if ($ENV{RANK} == 0) {
    $peer = IO::Socket::INET->new(LocalPort => $ENV{MASTER_PORT}, Listen => 1, ReuseAddr => 1)->accept;
} else {
    select undef, undef, undef, 0.05 until $peer = IO::Socket::INET->new("$ENV{MASTER_ADDR}:$ENV{MASTER_PORT}");
}
open my $started, ">>", "started"; print $started "rank\n"; close $started;
my $count = 0;
while ($ENV{RANK} == 1 || !-e "done") {
    print $peer "$count\n" if $ENV{RANK} == 0;
    defined(my $line = <$peer>) or last;
    print $peer $line if $ENV{RANK} == 1;
    print $line; print STDERR $line;
    $count++;
    select undef, undef, undef, 0.002;
}
open my $total, ">", "total-$ENV{RANK}"; print $total $count;
"#;

fn numbers(count: &str) -> String {
    (0..count.trim().parse().unwrap()).map(|number: u32| format!("{number}\n")).collect()
}

/// Without what marks each line with its task.
fn log_of(cluster: &Cluster, job: &str, task: usize) -> String {
    let log = cluster.gangway(&["logs", job, "--task", &task.to_string()]).ok();
    log.lines().map(|line| format!("{}\n", line.rsplit("] ").next().unwrap())).collect()
}

#[test]
fn a_gang_over_tcp_and_a_sweep_live_through_an_upgrade_of_the_whole_cluster() {
    let mut cluster = cluster(&[2, 2], &[]);
    cluster.write("ping.pl", PING_PONG);
    let gang = cluster.submit_script("-n 2 --gang --tasks-per-executor 1", "perl ping.pl");
    cluster.until_lines("started", 2);
    cluster.write("given/data", "an artifact\n");
    let sweep = cluster.submit(&format!(
        "stages:
- name: sweep
  each: [a, b, c, d, e]
  artifacts: [given]
  time_limit: 1h
  memory: 200MiB
  env: {{HERE: {}}}
  run: |
    echo $GANGWAY_ITEM >> $HERE/started
    n=0; until [ -e $HERE/done ]; do echo $n; echo $n >&2; n=$((n + 1)); sleep 0.01; done
    echo $n > $HERE/total-$GANGWAY_ITEM; cat given/data; test -f $0",
        cluster.path("").display()
    ));
    cluster.until_lines("started", 4);

    // By another process, since a file that this one had open for writing could not be run while it forks.
    let newer = cluster.path("newer");
    Ran::of(Command::new("cp").arg(EXECUTOR).arg(&newer)).ok();
    install(&cluster, &newer);
    cluster.start_scheduler();
    restart_all(&cluster);
    for executor in cluster.executors.values() {
        assert_eq!(binary_of(executor.0.id()), newer);
    }
    // With the old keepers still there, and with no scheduler to take their output.
    install(&cluster, EXECUTOR.as_ref());
    cluster.scheduler = None;
    for executor in cluster.executors.values() {
        executor.signal(Signal::USR2);
        until("it has restarted again", || binary_of(executor.0.id()) != newer);
    }
    cluster.start_scheduler();
    cluster.write("done", "");

    let counted = |name: &str| numbers(&cluster.read(&format!("total-{name}")));
    assert_eq!(cluster.gangway(&["output", &gang]).ok(), counted("0") + &counted("1"));
    let (output, items) = (cluster.gangway(&["output", &sweep]).ok(), ["a", "b", "c", "d", "e"]);
    assert_eq!(output, items.map(|item| counted(item) + "an artifact\n").concat());
    for (job, names) in [(&gang, &["0", "1"][..]), (&sweep, &items[..2])] {
        assert_first_attempts(&cluster, job);
        for (task, name) in names.iter().enumerate() {
            assert!(!counted(name).is_empty());
            assert_eq!(log_of(&cluster, job, task), counted(name));
        }
    }
    assert_eq!(cluster.lines("started").len(), 7);
    for name in ["e1", "e2"] {
        let folders = ["tasks", "scripts"].map(|folder| format!("{name}/gangway-{folder}"));
        until("nothing is left", || folders.iter().all(|folder| cluster.names(folder).is_empty()));
    }
}

#[test]
fn short_tasks_and_gangs_all_run_once_however_often_their_executors_restart() {
    let cluster = cluster(&[2, 2], &["--starvation-threshold=100ms"]);
    let mut jobs = vec![cluster.submit_script("-n 1500", "echo $GANGWAY_TASK | tee -a ran")];
    while cluster.state(&jobs[0]) != "succeeded" {
        jobs.push(cluster.submit_script("-n 3 --gang", "true"));
        restart_all(&cluster);
    }
    assert_eq!(cluster.gangway(&["output", &jobs[0]]).ok(), numbers("1500"));
    assert_eq!(sorted(&cluster.read("ran")), sorted(&numbers("1500")));
    for job in &jobs {
        cluster.wait(job);
        assert_first_attempts(&cluster, job);
    }
}

#[test]
fn a_paused_task_stays_paused_and_then_continues() {
    let cluster = cluster(&[2], &["--starvation-threshold=200ms"]);
    let sweep = cluster.submit_script("-n 2 --pausable", &format!("echo $$ >> pids; {}", gate("done")));
    cluster.until_lines("pids", 2);
    cluster.submit_script("-n 2 --gang", &format!("echo >> ranks; {}", gate("done")));
    cluster.until_lines("ranks", 2);
    let are_paused = || cluster.lines("pids").iter().all(|pid| process_state(pid) == Some('T'));
    until("both are paused", are_paused);
    restart_all(&cluster);
    assert!(are_paused() && cluster.executor("e1")["paused_tasks"] == 2);
    cluster.write("done", "");
    cluster.wait(&sweep);
    assert_first_attempts(&cluster, &sweep);
}

#[test]
fn gpus_limits_and_cancelling_hold_for_tasks_from_before() {
    let mut cluster = cluster(&[], &[]);
    start(&mut cluster, "e1", &["--vcores=4", "--resource=gpu=2"]);
    let note = "echo $CUDA_VISIBLE_DEVICES >> gpus";
    let holder = cluster.submit_script("--gpus 1", &format!("{note}; {}", gate("never")));
    let hog = format!("echo >> hogs; {}; head -c 100000000 /dev/zero | tail > /dev/null", gate("go"));
    let hog = cluster.submit_script("--memory 40MiB", &hog);
    let late = cluster.submit_script("--time-limit 3s", &format!("echo >> hogs; {}", gate("never")));
    cluster.until_lines("gpus", 1);
    cluster.until_lines("hogs", 2);
    restart_all(&cluster);
    cluster.run_script("--gpus 1", note).ok();
    assert_eq!(cluster.lines("gpus"), ["0", "1"]);
    cluster.gangway(&["wait", &late]).fails_with("ran past its time limit");
    cluster.write("go", "");
    if !cluster.read("e1.log").contains("not enforced") {
        cluster.gangway(&["wait", &hog]).fails_with("raise `memory`");
        let new_hog = "head -c 100000000 /dev/zero | tail > /dev/null";
        cluster.run_script("--memory 40MiB", new_hog).fails_with("raise `memory`");
    }
    cluster.gangway(&["cancel", &holder]).ok();
    assert_eq!(cluster.run_script("--gpus 2", "echo $CUDA_VISIBLE_DEVICES").ok(), "0,1\n");
}

#[test]
fn new_tasks_start_as_before_and_no_old_keeper_is_left() {
    let cluster = cluster(&[3], &[]);
    let surroundings =
        "ls /proc/self/fd; grep '^Sig[BI]' /proc/self/status; ulimit -n; env | cut -d= -f1 | sort";
    let before = cluster.run_script("-n 3 --gang", surroundings).ok();
    let job = cluster.submit_script("", &format!("echo >> started; {}", gate("done")));
    cluster.until_lines("started", 1);
    let executor = cluster.executors["e1"].0.id();
    let old_keepers = generations(executor).swap_remove(1);
    restart_all(&cluster);
    cluster.write("done", "");
    cluster.wait(&job);
    until("they have been reaped", || {
        generations(executor).concat().iter().all(|pid| !old_keepers.contains(pid))
    });
    assert_eq!(cluster.run_script("-n 3 --gang", surroundings).ok(), before);
}

#[test]
fn a_restarted_executor_still_leaves_on_sigterm_and_its_death_still_ends_its_tasks() {
    let mut cluster = cluster(&[1, 1], &[]);
    cluster.submit_script(
        "-n 2",
        &format!("echo $$ > $GANGWAY_EXECUTOR.pid; echo >> started; {}", gate("done")),
    );
    cluster.until_lines("started", 2);
    restart_all(&cluster);
    Ran::of(&mut cluster.executor_command("intruder", "e1")).fails_with("another executor is using");
    cluster.executors.remove("e1");
    until("its task has ended", || process_state(&cluster.read("e1.pid")).is_none());
    cluster.executors["e2"].signal(Signal::TERM);
    until("it is leaving", || cluster.executor("e2")["state"] == "draining");
    cluster.gangway(&["restart", "e2"]).fails_with("it is leaving");
    cluster.write("done", "");
    assert_eq!(cluster.executors.remove("e2").unwrap().exit_code(), Some(0));
}

#[test]
fn mpi_ranks_keep_what_they_have_put_and_meet_at_a_host_that_has_restarted() {
    let cluster = cluster(&[2, 2], &[]);
    let script = r#"ask() { echo "cmd=$1" >&$PMI_FD; read -r answer <&$PMI_FD; }
        ask init; ask "put kvsname=x key=a$PMI_RANK value=early $PMI_RANK"; ask barrier_in
        ask "put kvsname=x key=b$PMI_RANK value=late $PMI_RANK"; echo $GANGWAY_EXECUTOR > on-$PMI_RANK; echo >> started
        until [ -e go-$NODE_RANK ]; do sleep 0.03; done; echo >> waiting; ask barrier_in; ask barrier_in
        for key in a b; do ask "get kvsname=x key=$key$(( (PMI_RANK + 2) % 4 ))"; echo "${answer#*value=}"; done"#;
    let job = cluster.submit_script("-n 4 --gang", script);
    cluster.until_lines("started", 4);
    restart_all(&cluster);
    let [host, guest] = ["on-0", "on-2"].map(|file| cluster.read(file).trim().to_owned());
    cluster.write("go-1", "");
    cluster.until_lines("waiting", 2);
    for _ in 0..5 {
        cluster.gangway(&["restart", &host]).ok();
    }
    let mut restart = cluster.background(&["restart", &guest], "restart");
    until("it says why it waits", || cluster.read("restart.log").contains("to pass a barrier"));
    cluster.write("go-0", "");
    assert_eq!(restart.exit_code(), Some(0));
    let expected = [2, 3, 0, 1].map(|rank| format!("early {rank}\nlate {rank}\n")).concat();
    assert_eq!(cluster.gangway(&["output", &job]).ok(), expected);
    assert_first_attempts(&cluster, &job);
}

#[test]
fn an_unhealthy_executor_stays_so() {
    let mut cluster = cluster(&[], &[]);
    start(&mut cluster, "e1", &["--health-check=echo bad fan; test -e mended"]);
    restart_all(&cluster);
    assert_eq!(cluster.executor("e1")["state"], "unhealthy");
    cluster.write("mended", "");
    cluster.run_script("", "true").ok();
}
