//! A `run` string means just what it means in a file of its own.

use std::process::Command;

use serde_json::json;

use crate::harness::{Cluster, Ran, until};

fn job(script: &str) -> String {
    json!({"stages": [{"name": "s", "run": script}]}).to_string()
}

#[test]
fn a_script_prints_and_ends_as_it_does_in_plain_bash() {
    let cluster = Cluster::new(&[1], &[]);
    cluster.write("step.sh", "echo half; exit 141");
    cluster.write("lenient.sh", "false | true; x=$(false; echo on); false; echo $x $-");
    for (script, code) in [
        ("seq 200000 | tee >(nosuchtool) | wc -l >/dev/null", 141),
        ("sh step.sh | tee log", 141),
        ("yes | head -1; echo next", 141),
        ("if yes | grep -q y; then echo true; else echo false; fi", 0),
        ("{ yes || [ $? = 141 ]; } | head -1; echo next", 0),
        ("sh <<E | head -1\necho a\nE\n( cd /nonexistent; echo carried on )", 1),
        ("cat <<A | cat\n$(cat <<B | cat\nx | y\nB\n)\nA", 0),
        ("x=$(false; echo a); echo b", 1),
        ("(exit 3) | cat; echo b", 3),
        ("bash lenient.sh; env | grep -c -e ^SHELLOPTS -e ^BASHOPTS || true", 0),
        (
            "f() { echo a | cat; }; declare -f f; trap -p ERR EXIT PIPE DEBUG; echo $- $# $LINENO; shopt inherit_errexit",
            0,
        ),
        ("trap 'echo trapped' ERR; f() { false; }; f", 1),
        ("echo a\r\necho b", 0),
        ("\n#!/bin/false\necho a comment", 0),
        ("cat; echo stdin is not the script\necho more", 0),
    ] {
        cluster.write("plain.sh", script);
        let flags = ["-eo", "pipefail", "-O", "inherit_errexit", "plain.sh"];
        let plain = Ran::of(cluster.command("bash").args(flags));
        assert_eq!(plain.code, Some(code), "{script}");
        let id = cluster.submit(&job(script));
        assert_eq!(cluster.gangway(&["output", "--live", &id]).stdout, plain.stdout, "{script}");
        assert_eq!(cluster.tasks(&id)[0]["exit_code"], code, "{script}");
    }
}

#[test]
fn code_141_comes_with_its_likely_cause_and_a_remedy_that_works() {
    let cluster = Cluster::new(&[1], &[]);
    let error =
        cluster.run(&job("yes | head -1")).fails_with("a reader such as `head` cut a writer off").stderr;
    let remedy = error.split('`').find(|part| part.contains("WRITER")).unwrap();
    assert_eq!(cluster.run(&job(&remedy.replace("WRITER", "yes"))).ok(), "y\n".repeat(10));
    cluster.run(&job(&remedy.replace("WRITER", "false"))).fails_with("exited with code 1 ");
}

#[test]
fn a_script_of_any_length_is_run_from_a_file_that_holds_it_unchanged() {
    let cluster = Cluster::new(&[1], &[]);
    let pipes = format!("if false; then\n{}fi\n", "echo a | tr a b | cat\n".repeat(600));
    let script = format!("{pipes}# {}\ncat \"$0\"", "é".repeat(1 << 20));
    assert!(cluster.run(&job(&script)).ok() == script);
}

#[test]
fn the_first_line_decides_how_a_script_runs() {
    let cluster = Cluster::new(&[1], &[]);
    for (script, output) in [
        ("#!/bin/cat\n", "#!/bin/cat\n"),
        ("#!/bin/sh\nfalse; yes | head -1", "y\n"),
        ("#! /usr/bin/env\tbash  \nfalse | true; false; echo $-", "hB\n"),
        ("#!/usr/bin/env -S awk -f\nBEGIN { print 6 * 7 }", "42\n"),
        ("#!/bin/sh\n[ $# = 1 ] || exec sh \"$0\" again; echo $1", "again\n"),
    ] {
        assert_eq!(cluster.run(&job(script)).ok(), output, "{script}");
    }
    assert!(cluster.run(&job("#!/usr/bin/printf <one  argument>%.0s")).ok() == "<one  argument>");
    for (script, cause) in [
        ("#!/bin/sh -e\nfalse; true", "exited with code 1"),
        ("#!/no/such/python\ntrue", "cannot run `/no/such/python`"),
        ("#!/bin/sh\r\ntrue\r\n", "ends in CRLF"),
        ("\u{feff}#!/bin/sh\ntrue", "byte order mark"),
        ("#! \ntrue", "names no program"),
    ] {
        cluster.run(&job(script).replace('\u{feff}', "\\ufeff")).fails_with(cause);
    }
}

#[test]
fn a_stage_has_one_file_which_is_mended_when_it_is_harmed_and_goes_with_the_job() {
    let cluster = Cluster::new(&[4], &[]);
    let stage =
        |fields: &str, script: &str| format!("stages:\n- name: s\n  {fields}\n  run: |\n    {script}");
    let inodes = cluster.run(&stage("tasks: 40", "stat -c %i \"$0\"")).ok();
    assert_eq!(inodes, inodes[..inodes.len() / 40].repeat(40));
    for harm in ["rm -f \"$0\"", "rm -rf e1/gangway-scripts", "chmod +w \"$0\"; echo 'echo harmed' >\"$0\""] {
        let script = format!("#!/bin/sh\n    echo whole; {harm}; exit");
        assert_eq!(cluster.run(&stage("tasks: 3\n  max_parallel: 1", &script)).ok(), "whole\n".repeat(3));
    }
    until("the files have gone", || cluster.names("e1/gangway-scripts").is_empty());
}

#[test]
fn scripts_run_from_a_disk_that_lets_no_program_run() {
    let cluster = Cluster::none();
    let unshare = |command: &mut Command, script: &str| Ran::of(command.args(["-rm", "sh", "-c", script]));
    let mount = "mkdir -p tmp && mount -t tmpfs -o noexec none tmp";
    let mut probe = cluster.command("sh");
    if Ran::of(probe.args(["-c", &format!("unshare -rm sh -c '{mount}'")])).code != Some(0) {
        return eprintln!("skipped, since this host allows no mount namespace");
    }
    cluster.write("job.yaml", job("#!/bin/sh\nfalse; \"$0\" 2>&- || echo $?"));
    let script = format!("{mount} && TMPDIR=$PWD/tmp gangway run job.yaml");
    assert_eq!(unshare(&mut cluster.command("unshare"), &script).ok(), "126\n");
}

#[test]
fn a_stage_that_stops_reading_ends_a_writing_script_with_no_failure() {
    let job = "mode: pipelined\nstages:
- {name: a, tasks: 2, run: 'yes | cat | cat; echo never'}
- {name: b, from: a, run: \"#!/bin/sh\\ncat\"}
- {name: c, from: b, run: head -2}";
    assert_eq!(Cluster::new(&[1, 1], &[]).run(job).ok(), "y\ny\n");
}
