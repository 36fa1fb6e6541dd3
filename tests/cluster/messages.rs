//! What commands say, and that it stays text.

use serde_json::json;

use crate::harness::{Cluster, Ran, gate, until};

const ESCAPES: &str = "\u{1b}]0;title\u{7}\u{9b}2J\r\u{202e}";

#[track_caller]
fn assert_is_text(Ran { stdout, stderr, .. }: Ran) {
    let all = stdout + &stderr;
    assert!(all.contains("title"), "{all}");
    assert!(!all.contains(['\u{1b}', '\u{7}', '\u{9b}', '\r', '\u{202e}']), "{all:?}");
}

#[test]
fn no_text_from_a_user_steers_a_terminal() {
    let cluster = Cluster::new(&[1], &[]);
    let submit = |flags: &[&str]| cluster.gangway(&[&["submit"], flags].concat()).ok().trim().to_owned();
    for flags in [
        &["--", ESCAPES][..],
        &["--workdir", ESCAPES, "--", "true"],
        &["--input", ESCAPES, "--", "true"],
        &["--each", ESCAPES, "--", "false"],
    ] {
        let job = submit(flags);
        assert_is_text(cluster.gangway(&["wait", &job]));
        for command in
            [&["status"][..], &["status", "--tasks"], &["status", "--tasks", "--json"], &["why"], &["output"]]
        {
            assert_is_text(cluster.gangway(&[command, &[&job]].concat()));
        }
    }
    assert_eq!(cluster.tasks("4")[0]["item"], ESCAPES);
    let selector =
        json!({"stages": [{"name": "a", "run": "true", "node_selector": {"k": "\u{1b}]0;title\u{7}"}}]});
    cluster.write("job.yaml", selector.to_string());
    let submitted = cluster.gangway(&["submit", "job.yaml"]);
    assert_is_text(cluster.gangway(&["why", submitted.ok().trim()]));
    for command in ["status", "drain", "cancel", "validate"] {
        assert_is_text(cluster.gangway(&[command, ESCAPES]));
    }
    cluster.write("job.yaml", "stages: [{name: \"title\\u202e\", tasks: 2, run: echo a >&2}]");
    assert_is_text(cluster.gangway(&["run", "job.yaml", "--name=title\u{202e}"]));
    assert_is_text(cluster.gangway(&["jobs"]));
    for log in ["scheduler.log", "e1.log"] {
        assert!(!cluster.read(log).contains(['\u{1b}', '\u{7}', '\u{9b}', '\r']), "{log}");
    }
}

#[test]
fn a_command_with_no_dashes_before_it_is_told_of_them() {
    let user = Cluster::none();
    user.write("train.sh", "#!/bin/sh\necho hello\n");
    for words in
        ["python train.py", "python -u train.py", "python train.py --lr 3", "-n 4 hostname", "./train.sh"]
    {
        let words: Vec<_> = ["run"].into_iter().chain(words.split(' ')).collect();
        let error = user.gangway(&words).fails_with("to run a command, put `--` before it").stderr;
        assert!(!error.contains("--local"), "{error}");
    }
    user.gangway(&["run", "--local", "2", "--", "true"]).fails_with("--local=2");
}

#[test]
fn a_flag_that_is_refused_with_a_job_file_is_named_as_it_was_given() {
    let user = Cluster::none();
    for flag in [
        "gpus=1",
        "resource=a=1",
        "each-glob=a",
        "each-lines=a",
        "artifact=a",
        "secret=A",
        "toleration=a",
        "time-limit=1s",
    ] {
        let name = flag.split('=').next().unwrap();
        user.run_with(&format!("--{flag}"), "stages: [{name: a, run: x}]")
            .fails_with(&format!("--{name} is for a command"));
    }
}

#[test]
fn cancel_reports_on_every_job_and_status_counts_their_tasks() {
    let cluster = Cluster::new(&[1], &[]);
    let first =
        cluster.submit_script("-n 4", &format!("echo >> ran; [ $GANGWAY_TASK = 0 ] || {}", gate("never")));
    cluster.until_lines("ran", 2);
    until("the first task is done", || cluster.json(&["status", &first])["stages"][0]["succeeded"] == 1);
    let second = cluster.submit_script("--vcores 9", "true");
    let said = cluster.gangway(&["cancel", &first, "99999", &second]).fails_with("no job 99999").stderr;
    assert!([&first, &second].iter().all(|job| said.contains(&format!("job {job} is cancelled"))), "{said}");
    assert_eq!(cluster.json(&["status", &first])["stages"][0]["cancelled"], 3);
    assert!(cluster.gangway(&["status", &first]).ok().contains("CANCELLED"));
    cluster.gangway(&["wait", "99999", &second]).fails_with("no job 99999").fails_with("was cancelled");
}

#[test]
fn drain_says_what_it_waits_for() {
    let cluster = Cluster::new(&[2], &[]);
    cluster.submit_script("--vcores 2", &format!("echo > started; {}", gate("go")));
    cluster.until_lines("started", 1);
    let mut drain = cluster.background(&["drain", "nowhere", "e1", "--wait"], "drain");
    cluster.until_lines("drain.log", 2);
    assert_eq!(cluster.lines("drain.log")[1], "waiting for executor e1: tasks still run on 2 vcores");
    cluster.write("go", "");
    assert_eq!(drain.exit_code(), Some(1));
    assert!(cluster.read("drain.log").ends_with("executor e1 is drained\n"));
}
