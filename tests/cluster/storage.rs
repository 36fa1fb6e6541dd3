//! The scheduler's state folder.

use std::fs;
use std::io::Read;

use flate2::read::GzDecoder;
use redb::{Database, TableDefinition};
use rustix::process::Signal;

use crate::harness::{Cluster, Process, Ran, SCHEDULER, gate, until};

const JOURNAL: &str = "state/journal.redb";

fn stopped_with_a_job() -> Cluster {
    let mut cluster = Cluster::new(&[1], &[]);
    cluster.gangway(&["run", "--", "echo", "kept"]).ok();
    let mut scheduler = cluster.scheduler.take().unwrap();
    scheduler.signal(Signal::TERM);
    scheduler.exit_code();
    cluster
}

#[test]
fn a_second_scheduler_on_the_same_folder_is_refused() {
    let cluster = Cluster::new(&[], &[]);
    let before = cluster.read("state/client.access");
    let second =
        Ran::of(cluster.command(SCHEDULER).args(["--state-dir", "state", "--listen", "127.0.0.1:0"]));
    second.fails_with("another scheduler is using it");
    assert_eq!(cluster.read("state/client.access"), before);
}

#[test]
fn a_newer_format_is_refused_and_left_whole() {
    let mut cluster = stopped_with_a_job();
    let set_format = |cluster: &Cluster, format: u64| {
        let database = Database::open(cluster.path(JOURNAL)).unwrap();
        let write = database.begin_write().unwrap();
        write
            .open_table(TableDefinition::<&str, u64>::new("counters"))
            .unwrap()
            .insert("format", format)
            .unwrap();
        write.commit().unwrap();
    };
    set_format(&cluster, 99);
    let before = fs::read(cluster.path(JOURNAL)).unwrap();
    Ran::of(&mut cluster.scheduler_command()).fails_with("a newer Gangway wrote it, in format 99");
    assert!(fs::read(cluster.path(JOURNAL)).unwrap() == before);
    set_format(&cluster, 2);
    cluster.start_scheduler();
    assert_eq!(cluster.gangway(&["output", "1"]).ok(), "kept\n");
}

#[test]
fn a_damaged_journal_is_refused_and_not_overwritten() {
    let cluster = stopped_with_a_job();
    let whole = fs::read(cluster.path(JOURNAL)).unwrap();
    let mut flipped = whole.clone();
    for at in 0..whole.len() - 4 {
        if &whole[at..at + 4] == b"kept" {
            flipped[at] = b'w';
        }
    }
    let scrambled = [&whole[..4096], &vec![0xa5; whole.len() - 4096]].concat();
    for damaged in
        [b"not a journal".repeat(500), whole[..whole.len() / 3].to_vec(), scrambled, flipped, Vec::new()]
    {
        cluster.write(JOURNAL, &damaged);
        let mut scheduler = Process::start(
            cluster.scheduler_command().stderr(fs::File::create(cluster.path("refusal")).unwrap()),
        );
        assert_eq!(scheduler.exit_code(), Some(1), "{}", cluster.read("refusal"));
        assert!(cluster.read("refusal").contains("is damaged"), "{}", cluster.read("refusal"));
        assert!(fs::read(cluster.path(JOURNAL)).unwrap() == damaged);
        assert_eq!(fs::read_dir(cluster.path("state/output")).unwrap().count(), 1);
    }
}

#[test]
fn when_the_journal_cannot_grow_submissions_are_refused_and_nothing_acknowledged_is_lost() {
    let mut cluster = Cluster::new(&[], &[]);
    let address = cluster.access("client").address;
    let limited =
        format!("trap '' XFSZ; ulimit -f 3000; exec {SCHEDULER} --state-dir state --listen {address}");
    cluster.scheduler = None;
    cluster.scheduler =
        Some(Process::start(cluster.command("bash").args(["-c", &limited]).stderr(cluster.log("scheduler"))));
    until("the scheduler answers", || cluster.gangway(&["jobs"]).code == Some(0));
    cluster.write("big.yaml", format!("stages: [{{name: a, run: echo {}}}]", "x".repeat(100_000)));
    let mut acknowledged = 0;
    let refusal = loop {
        match cluster.gangway(&["submit", "big.yaml"]) {
            Ran { code: Some(0), .. } => acknowledged += 1,
            refusal => break refusal,
        }
    };
    refusal.fails_with("cannot write to its disk");
    cluster.start_scheduler();
    assert!(acknowledged > 0 && cluster.json(&["jobs"]).as_array().unwrap().len() >= acknowledged);
}

#[test]
fn expired_jobs_go_with_their_output_and_their_ids_are_not_used_again() {
    let mut cluster = Cluster::new(&[1], &["--retention", "1s"]);
    cluster.gangway(&["run", "--", "echo", "x"]).ok();
    until("its output is deleted", || fs::read_dir(cluster.path("state/output")).unwrap().count() == 0);
    cluster.start_scheduler();
    cluster.gangway(&["output", "1"]).fails_with("job 1 is no longer kept");
    assert_eq!(cluster.submit_script("", "true"), "2");
}

#[test]
fn deleting_credentials_rotates_them_and_executors_follow() {
    let mut cluster = Cluster::new(&[1, 1], &[]);
    let old = cluster.read("state/client.access");
    cluster.scheduler = None;
    ["client.access", "executor.access", "ca.key"]
        .iter()
        .for_each(|file| fs::remove_file(cluster.path("state").join(file)).unwrap());
    cluster.start_scheduler();
    cluster.write("old.access", old);
    cluster.gangway(&["--access", "old.access", "jobs"]).fails_with("certificate");
    cluster.start_executor("e2", 1, &[]);
    let across =
        "mode: pipelined\nstages: [{name: a, run: echo hi}, {name: b, from: a, exclusive: true, run: cat}]";
    assert_eq!(cluster.run(across).ok(), "hi\n");
}

/// Never make these files again: they stand for what users have stored.
/// A folder of `tests/stored`, in place for a scheduler.
fn stored(name: &str) -> Cluster {
    let (mut cluster, mut journal) = (Cluster::none(), Vec::new());
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored").join(name);
    GzDecoder::new(fs::File::open(folder.join("journal.redb.gz")).unwrap())
        .read_to_end(&mut journal)
        .unwrap();
    cluster.write(JOURNAL, journal);
    cluster.write("state/output/00000000", fs::read(folder.join("00000000")).unwrap());
    cluster.scheduler_flags = vec!["--retention=99y".into()];
    cluster
}

#[test]
fn a_crashed_scheduler_of_format_1_keeps_its_executor_and_its_resolved_input() {
    let mut cluster = stored("format-1-crashed");
    for _ in 0..2 {
        cluster.start_scheduler();
        let old = cluster.executor("old");
        assert_eq!([&old["vcores"], &old["memory_bytes"]], [3, 1 << 30]);
        assert_eq!(old["state"], "disconnected");
    }
    assert_eq!(cluster.gangway(&["output", "1"]).ok(), "a\nb\n");
}

#[test]
fn a_state_folder_of_format_1_opens_whole() {
    let mut cluster = stored("format-1");
    cluster.start_scheduler();
    assert_eq!(
        [cluster.gangway(&["output", "1"]).ok(), cluster.gangway(&["logs", "1"]).ok()],
        ["3\n", "[b 0] note\n"]
    );
    cluster.gangway(&["wait", "2"]).fails_with("exited with code 7 (executor e1, attempt 2)");
    cluster.start_executor("e1", 2, &[]);
    assert_eq!(cluster.gangway(&["output", "3"]).ok(), "later\nlater\n");
}

#[test]
fn a_state_folder_of_format_2_opens_whole() {
    let mut cluster = stored("format-2");
    cluster.start_scheduler();
    assert_eq!(cluster.executor("old")["taints"], serde_json::json!(["spot=yes:NoSchedule"]));
    assert_eq!(cluster.gangway(&["output", "1"]).ok(), "k,v\n1,a\n");
    assert_eq!(cluster.gangway(&["logs", "2", "--item", "y"]).ok(), "y\n");
    cluster.gangway(&["wait", "2"]).fails_with("(item y) of stage `sweep` exited with code 1");
    // Nothing starts until the stored executor has been given up.
    cluster.scheduler_flags.push("--executor-timeout=3s".into());
    cluster.start_scheduler();
    cluster.start_executor("e1", 2, &["--label", "zone=b"]);
    assert_eq!(cluster.gangway(&["output", "3"]).ok(), "later\n");
}

#[test]
fn a_crashed_scheduler_of_format_3_opens_whole() {
    let mut cluster = Cluster::none();
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/format-3/state.tar.gz");
    tar::Archive::new(GzDecoder::new(fs::File::open(archive).unwrap()))
        .unpack(cluster.path("state"))
        .unwrap();
    cluster.scheduler_flags = vec!["--retention=99y".into()];
    cluster.start_scheduler();
    assert_eq!(cluster.gangway(&["output", "1"]).ok(), "one\ntwo\none\ntwo\n");
    assert_eq!(cluster.gangway(&["logs", "1"]).ok(), "[sh 0] one\n[sh 1] one\n[sh 0] two\n[sh 1] two\n");
    cluster.gangway(&["wait", "2"]).fails_with("code 7").fails_with("| oops");
    let long = cluster.gangway(&["logs", "2"]).ok();
    assert!(long.contains("[gangway: lines of this log were cut here]") && long.ends_with("\0why\n"));
    assert!(
        cluster.gangway(&["output", "3", "--live"]).fails_with("quota").stdout.contains("was deleted here")
    );
    assert_eq!(cluster.gangway(&["logs", "4"]).ok(), "running\n");
}

#[test]
fn output_whose_file_has_gone_stays_an_error() {
    let mut cluster = stopped_with_a_job();
    fs::remove_dir_all(cluster.path("state/output")).unwrap();
    cluster.start_scheduler();
    assert_eq!(cluster.run_script("", "echo second").ok(), "second\n");
    cluster.start_scheduler();
    cluster.gangway(&["output", "1"]).fails_with("output/00000000");
}

#[test]
fn after_a_restore_a_task_from_the_lost_time_does_not_pass_for_a_new_jobs() {
    let mut cluster = stopped_with_a_job();
    let backup = fs::read(cluster.path(JOURNAL)).unwrap();
    cluster.start_scheduler();
    let old = cluster.submit_script("", &format!("echo > started; {}; echo old", gate("go")));
    cluster.until_lines("started", 1);
    cluster.executors["e1"].signal(Signal::STOP);
    cluster.scheduler = None;
    cluster.write(JOURNAL, backup);
    cluster.start_scheduler();
    assert_eq!(cluster.submit_script("", "echo new"), old);
    cluster.write("go", "");
    cluster.executors["e1"].signal(Signal::CONT);
    assert_eq!(cluster.gangway(&["output", &old]).ok(), "new\n");
}
