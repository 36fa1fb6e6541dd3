//! No process outlives its task.

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Cluster, GANGWAY, Ran, gate, process_state, until};

/// Leaves a child and a daemon that both ignore SIGTERM, and writes the three ids to `pids`.
const STUBBORN: &str =
    "trap '' TERM; sleep 600 & echo $! >> pids; (setsid sleep 600 & echo $! >> pids); echo $$ >> pids";

fn with_stubborn_tree(flags: &str, then: &str) -> (Cluster, String) {
    let mut cluster = Cluster::new(&[], &[]);
    cluster.start_executor("e1", 1, &["--kill-grace", "200ms"]);
    let job = cluster.submit_script(flags, &format!("{STUBBORN}; {then}"));
    cluster.until_lines("pids", 3);
    (cluster, job)
}

fn all_gone(cluster: &Cluster) -> bool {
    cluster.lines("pids").iter().all(|pid| process_state(pid).is_none())
}

#[test]
fn cancel_ends_the_whole_tree() {
    let (cluster, job) = with_stubborn_tree("", "wait");
    cluster.gangway(&["cancel", &job]).ok();
    cluster.gangway(&["wait", &job]).fails_with("cancelled");
    assert!(all_gone(&cluster));
}

#[test]
fn a_time_limit_ends_the_whole_tree() {
    let (cluster, job) = with_stubborn_tree("--time-limit 2s", "wait");
    cluster.gangway(&["wait", &job]).fails_with("ran past its time limit");
    assert!(all_gone(&cluster));
}

#[test]
fn the_executors_death_ends_the_whole_tree() {
    let (cluster, _) = with_stubborn_tree("", "wait");
    cluster.executors["e1"].signal(Signal::KILL);
    until("no descendant remains", || all_gone(&cluster));
}

#[test]
fn what_a_finished_command_leaves_behind_is_ended_and_noted() {
    let (cluster, job) = with_stubborn_tree("", "true");
    cluster.wait(&job);
    assert!(all_gone(&cluster));
    assert!(cluster.gangway(&["logs", &job]).ok().contains("ended 2 of them"));
}

#[test]
fn a_task_whose_keeper_is_killed_is_ended_with_its_daemons_and_runs_again() {
    let cluster = Cluster::new(&[1], &[]);
    let job = cluster.submit_script(
        "",
        "[ $GANGWAY_ATTEMPT = 2 ] && exit; echo $$ > pids; echo $PPID > keeper
         setsid --fork sh -c 'echo $$ >> pids; exec sleep 600'; sleep 600",
    );
    cluster.until_lines("pids", 2);
    kill_process(Pid::from_raw(cluster.read("keeper").trim().parse().unwrap()).unwrap(), Signal::KILL)
        .unwrap();
    cluster.wait(&job);
    until("the first attempt is gone", || all_gone(&cluster));
}

#[test]
fn a_member_that_ignores_sigterm_keeps_its_vcore_and_stays_out_of_the_next_attempt() {
    let mut cluster = Cluster::new(&[], &[]);
    cluster.start_executor("e1", 2, &["--kill-grace", "10m"]);
    let script = format!(
        "echo attempt $GANGWAY_ATTEMPT
         case $GANGWAY_ATTEMPT,$RANK in
           1,0) {}; exit 1 ;;
           1,1) trap 'echo > termed' TERM; touch ready; {}; echo late; echo gone >> order ;;
           *) echo second >> order ;;
         esac",
        gate("ready"),
        gate("go")
    );
    let job = cluster.submit_script("-n 2 --gang --retries 1", &script);
    cluster.until_lines("termed", 1);
    assert_eq!(cluster.executor("e1")["used_vcores"], 1);
    cluster.write("go", "");
    assert_eq!(cluster.gangway(&["output", &job]).ok(), "attempt 2\nattempt 2\n");
    assert_eq!(cluster.lines("order"), ["gone", "second", "second"]);
}

#[test]
fn a_task_that_outlasts_the_executor_timeout_runs_once() {
    let cluster = Cluster::new(&[1], &["--executor-timeout", "2s"]);
    cluster.wait(&cluster.submit_script("", "echo >> runs; sleep 10"));
    assert_eq!(cluster.lines("runs").len(), 1);
}

#[test]
fn a_task_inherits_no_file_signal_mask_or_access_from_gangway() {
    let cluster = Cluster::new(&[1], &[]);
    let probe = "ls /proc/$$/fd; grep SigBlk /proc/self/status; ulimit -n";
    let plain = Ran::of(cluster.command("bash").args(["-c", probe])).ok();
    assert_eq!(cluster.gangway(&["run", "--", "bash", "-c", probe]).ok(), plain);
    let script = "echo ${GANGWAY_ACCESS-unset} ${MINE-unset} $GIVEN";
    let mut command = cluster.command(GANGWAY);
    command.env("MINE", "secret").args(["run", "--env", "GIVEN=a=b", "--", "bash", "-c", script]);
    assert_eq!(Ran::of(&mut command).ok(), "unset unset a=b\n");
}
