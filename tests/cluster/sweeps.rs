use crate::harness::{Cluster, GANGWAY, Process, Ran, gate, until};

const ITEM: &str = "printf '%s|' \"$GANGWAY_ITEM\"";

#[test]
fn items_arrive_as_they_were_written() {
    let (cluster, job) =
        (Cluster::none(), |each: &str| format!("stages:\n- name: s\n  each: {each}\n  run: {ITEM}"));
    assert_eq!(
        cluster.run(&job(r#"[0.10, 1e-3, no, 007, "$(touch x); 'a'", ""]"#)).ok(),
        "0.10|1e-3|no|007|$(touch x); 'a'||"
    );
    ["data/b c.txt", "data/a.txt", "data/.hidden.txt", "data/folder.txt/inner"]
        .iter()
        .for_each(|name| cluster.write(name, ""));
    assert_eq!(cluster.run(&job("{glob: data/*.txt}")).ok(), "data/a.txt|data/b c.txt|data/folder.txt|");
    for saved in ["a\nb c\n", "\u{feff}a\r\n\r\n  \r\nb c", "a\rb c\r"] {
        cluster.write("items", saved);
        assert_eq!(cluster.run(&job("{lines: items}")).ok(), "a|b c|");
    }
    let from_stdin = ["run", "--each-lines", "-", "--", "bash", "-c", ITEM];
    assert_eq!(
        Ran::of(
            cluster
                .command(GANGWAY)
                .args(from_stdin)
                .stdin(std::fs::File::open(cluster.path("items")).unwrap())
        )
        .ok(),
        "a|b c|"
    );
    for (content, cause) in [(&b"\xff\xfea\0\n\0"[..], "not UTF-8"), (b"\n", "has no items")] {
        cluster.write("items", content);
        cluster.run(&job("{lines: items}")).fails_with(cause);
    }
    cluster.run(&job("{glob: none/*}")).fails_with("matches no file");
}

#[test]
fn items_that_an_earlier_stage_makes_are_passed_on_and_survive_a_restart() {
    let mut cluster = Cluster::new(&[2, 2], &[]);
    let job = cluster.submit(&format!(
        "stages:
- {{name: list, run: seq 3 > items}}
- {{name: a, after: list, each: {{lines: items}}, run: 'echo >> started; [ $GANGWAY_ITEM != 2 ] || {}'}}
- {{name: b, after: {{stage: a, each: true}}, run: 'echo $GANGWAY_ITEM/$GANGWAY_TASKS | tee -a done'}}
- {{name: c, from: b, partition: forward, gang: true, run: 'echo $GANGWAY_ITEM $(cat)'}}",
        gate("go")
    ));
    cluster.until_lines("done", 2);
    assert!(
        cluster
            .gangway(&["why", &job])
            .ok()
            .contains("b: each task is waiting for its own task of stage `a`")
    );
    cluster.write("items", "other\n");
    cluster.start_scheduler();
    cluster.write("go", "");
    assert_eq!(cluster.gangway(&["output", &job]).ok(), "1 1/3\n2 2/3\n3 3/3\n");
    assert_eq!((cluster.lines("started").len(), cluster.lines("done").len()), (3, 3));
    cluster.gangway(&["status", &job, "--item", "9"]).fails_with("has no item `9`");
}

#[test]
fn items_that_make_a_gang_too_large_for_a_private_cluster_fail_the_job() {
    let cluster = Cluster::none();
    cluster.write("items", "a\nb\n");
    cluster.run_script("--local=1 --gang --each-lines items", "true").fails_with("too many to run at once");
}

#[test]
fn max_parallel_caps_a_stage_and_leaves_the_rest_to_others() {
    let cluster = Cluster::new(&[4], &[]);
    let job = cluster.submit_script("-n 9 --max-parallel 2", &format!("echo >> started; {}", gate("go")));
    cluster.until_lines("started", 2);
    cluster.until_waiting(&job, "max_parallel");
    cluster.run_script("--vcores 2", "true").ok();
    assert_eq!(cluster.lines("started").len(), 2);
    cluster.write("go", "");
    cluster.wait(&job);
}

#[test]
fn success_lists_the_exit_codes_that_count() {
    let cluster = Cluster::new(&[1], &[]);
    assert_eq!(cluster.run_script("--success 0,1", "echo kept; exit 1").ok(), "kept\n");
    assert_eq!(cluster.tasks("1")[0]["exit_code"], 1);
    cluster.run_script("--success 0,1", "exit 2").fails_with("exited with code 2");
}

#[test]
fn secrets_reach_only_the_tasks_that_name_them_and_are_never_stored() {
    let cluster = Cluster::new(&[], &[]);
    cluster.write("secrets/FILED", "hunter-one\r\n");
    let mut command = cluster.executor_command("e1", "e1");
    let _executor = Process::start(
        command
            .arg("--secrets-dir=secrets")
            .env("GANGWAY_SECRET_SET", "hunter-two")
            .stderr(cluster.log("e1")),
    );
    until("it registers", || !cluster.executor("e1").is_null());
    cluster.run_script("--secret FILED --secret SET", "echo $FILED $SET > seen").ok();
    assert_eq!(cluster.read("seen"), "hunter-one hunter-two\n");
    assert!(!cluster.run_script("", "env").ok().contains("hunter"));
    assert!(!cluster.read("state/journal.redb").contains("hunter"));
    cluster.run_script("--secret OTHER", "true").fails_with("has no secret OTHER");
}
