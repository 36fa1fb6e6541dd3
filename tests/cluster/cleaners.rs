//! Hosts delete and damage files under executors and schedulers that are running.

use std::fs::{self, File};
use std::time::{Duration, UNIX_EPOCH};

use crate::harness::{Cluster, GANGWAY, Ran, gate, until};

const OLD: u64 = 1_500_000_000;
const SHOW: &str = "cat data/*; stat -c '%n %a %Y' data/old; find data | sort";

fn with_data(vcores: u32) -> Cluster {
    let cluster = Cluster::new(&[vcores], &[]);
    for (name, age) in [("data/old", OLD), ("data/older", OLD - 1)] {
        cluster.write(name, format!("{name}\n"));
        File::open(cluster.path(name)).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(age)).unwrap();
    }
    cluster.write("data/young", "young\n");
    std::os::unix::fs::symlink("young", cluster.path("data/link")).unwrap();
    cluster
}

fn on_host(cluster: &Cluster, script: &str) {
    Ran::of(cluster.command("bash").args(["-ec", script])).ok();
}

#[test]
fn a_cached_artifact_is_whole_whatever_has_happened_to_its_files() {
    let cluster = with_data(1);
    let whole = Ran::of(cluster.command("bash").args(["-c", SHOW])).ok();
    assert_eq!(cluster.run_script("--artifact data", SHOW).ok(), whole);
    for harm in [
        "find e1/gangway-cache -mtime +30 -delete",
        "f=$(echo e1/gangway-cache/*/old); printf DATA | dd of=$f conv=notrunc; touch -r data/old $f",
        "truncate -s 0 e1/gangway-cache/*/young",
        "cd e1/gangway-cache/*; touch extra old; chmod 700 old; rm link",
        "cd e1/gangway-cache/*; rm old; mkdir old",
        "rm -r e1/gangway-cache",
        "rm -r e1",
    ] {
        until("only the cached copy is left", || {
            cluster.names("e1/gangway-cache").len() == 1 && cluster.names("e1/gangway-tasks").is_empty()
        });
        on_host(&cluster, harm);
        assert_eq!(cluster.run_script("--artifact data", SHOW).ok(), whole, "{harm}");
    }
}

#[test]
fn cached_input_and_plain_files_are_fetched_again_too() {
    let cluster = with_data(1);
    let run = || {
        let mut command = cluster.command(GANGWAY);
        command.args(["run", "--input=-", "--artifact=data/young", "--", "cat", "-", "data/young"]);
        Ran::of(command.stdin(File::open(cluster.path("data/old")).unwrap())).ok()
    };
    for harm in ["true", "sed -i y/ou/uo/ e1/gangway-cache/*/file", "rm e1/gangway-cache/*/file"] {
        on_host(&cluster, harm);
        assert_eq!(run(), "data/old\nyoung\n", "{harm}");
    }
}

#[test]
fn a_task_whose_files_are_cleaned_runs_again_and_then_keeps_them() {
    for ends_at_once in [true, false] {
        let cluster = with_data(1);
        let (started, go) = (cluster.path("started"), cluster.path("go"));
        let script = format!(
            "echo >> {}; {}; cat data/*; [ data/older -ot data/old ] && echo in order; true",
            started.display(),
            gate(go.to_str().unwrap())
        );
        let job = cluster.submit_script("--artifact data", &script);
        cluster.until_lines("started", 1);
        // The executor may be deleting the same files by then.
        let clean = || on_host(&cluster, "find e1 -mtime +30 -delete || true");
        clean();
        if !ends_at_once {
            cluster.until_lines("started", 2);
            clean();
        }
        cluster.write("go", "");
        assert_eq!(cluster.gangway(&["output", &job]).ok(), "young\ndata/old\ndata/older\nyoung\nin order\n");
        assert_eq!(cluster.lines("started").len(), 2);
    }
}

fn reading_a_named_input(script: &str) -> String {
    format!(
        "stages: [{{name: a, run: echo whole}}, {{name: b, from: [{{stage: a, as: a}}], run: '{script}'}}]"
    )
}

#[test]
fn a_named_input_is_kept_young_and_a_task_that_loses_it_all_the_same_runs_again() {
    let cluster = Cluster::new(&[1], &[]);
    let script = format!("echo $GANGWAY_INPUT_A >> started; {}; cat $GANGWAY_INPUT_A || true", gate("go"));
    let job = cluster.submit(&reading_a_named_input(&script));
    cluster.until_lines("started", 1);
    let (input, old) =
        (File::open(&cluster.lines("started")[0]).unwrap(), UNIX_EPOCH + Duration::from_secs(OLD));
    input.set_modified(old).unwrap();
    until("it is young again", || input.metadata().unwrap().modified().unwrap() > old);
    on_host(&cluster, "rm e1/gangway-exchange/.tmp*; touch go");
    assert_eq!(cluster.gangway(&["output", &job]).ok(), "whole\n");
}

#[test]
fn a_task_may_move_its_named_input() {
    let job = reading_a_named_input("mv $GANGWAY_INPUT_A mine; echo $GANGWAY_ATTEMPT $(cat mine)");
    assert_eq!(Cluster::new(&[1], &[]).run(&job).ok(), "1 whole\n");
}

#[test]
fn a_task_may_delete_its_own_files() {
    let output = with_data(1).run_script("--artifact data", "rm -r \"$PWD\"; echo $GANGWAY_ATTEMPT").ok();
    assert_eq!(output, "1\n");
}

#[test]
fn an_executor_whose_folder_is_emptied_works_on_and_stays_its_only_user() {
    let cluster = with_data(1);
    let id = cluster.read("e1/executor.id");
    on_host(&cluster, "find e1 -mindepth 1 -delete");
    let job = "stages: [{name: a, artifacts: [data], run: cat data/old}, {name: b, from: a, run: cat}]";
    assert_eq!(cluster.run(job).ok(), "data/old\n");
    Ran::of(&mut cluster.executor_command("e2", "e1")).fails_with("another executor is using");
    assert_eq!(cluster.read("e1/executor.id"), id);
}

#[test]
fn an_executor_whose_access_file_is_deleted_still_reconnects() {
    let mut cluster = Cluster::new(&[], &[]);
    fs::copy(cluster.path("state/executor.access"), cluster.path("copy.access")).unwrap();
    cluster.start_executor("e1", 1, &["--access=copy.access"]);
    fs::remove_file(cluster.path("copy.access")).unwrap();
    cluster.start_scheduler();
    until("it is back", || cluster.executor("e1")["state"] == "ready");
    assert_eq!(cluster.run_script("", "echo back").ok(), "back\n");
}

#[test]
fn a_damaged_upload_is_an_error_and_the_next_submission_mends_it() {
    let mut cluster = Cluster::new(&[], &[]);
    cluster.write("tool", "right\n");
    let damage = |cluster: &Cluster| match cluster.names("state/uploads").pop() {
        Some(name) => cluster.write(&format!("state/uploads/{name}"), "wrong\n"),
        None => panic!("there is no upload"),
    };
    let first = cluster.submit_script("--artifact tool", "cat tool");
    damage(&cluster);
    cluster.start_executor("e1", 1, &[]);
    cluster.gangway(&["wait", &first]).fails_with("the scheduler cannot read its copy: it is damaged");
    assert_eq!(cluster.run_script("--artifact tool", "cat tool").ok(), "right\n");
    cluster.gangway(&["retry", &first]).ok();
    assert_eq!(cluster.gangway(&["output", &first]).ok(), "right\n");

    damage(&cluster);
    cluster.start_executor("e1", 1, &[]);
    assert_eq!(cluster.run_script("--artifact tool", "cat tool").ok(), "right\n");
}
