use crate::harness::{Cluster, gate, sorted, until};

const WHERE: &str = "echo $GANGWAY_EXECUTOR";

fn plain_and_spot() -> Cluster {
    let mut cluster = Cluster::new(&[1], &[]);
    cluster.start_executor("spot", 1, &["--label=pool=spot", "--taint=pool=spot:NoSchedule"]);
    cluster
}

#[test]
fn a_jobs_rules_hold_for_each_stage_unless_it_has_its_own() {
    let job = "
tolerations: [{key: pool, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
      - matchExpressions:
        - {key: kubernetes.io/os, operator: In, values: [linux]}
        matchFields:
        - {key: metadata.name, operator: In, values: [spot]}
defaults: {run: 'cat; echo $GANGWAY_EXECUTOR'}
stages:
- {name: a}
- {name: b, from: a, affinity: {}, tolerations: []}
- {name: c, from: b}";
    let cluster = plain_and_spot();
    for mode in ["--mode=blocking", "--mode=pipelined"] {
        assert_eq!(cluster.run_with(mode, job).ok(), "spot\ne1\nspot\n");
    }
}

#[test]
fn why_names_what_excludes_each_executor_and_taint_changes_it() {
    let cluster = plain_and_spot();
    cluster.write("data", "x\n");
    let job = cluster.submit_script("--node-selector pool=spot --input data", WHERE);
    cluster.until_waiting(&job, "impossible");
    let why = cluster.gangway(&["why", &job]).ok();
    assert!(why.contains("not on e1: `node_selector` asks for the label pool=spot"), "{why}");
    assert!(why.contains("not on spot: the taint pool=spot:NoSchedule is not tolerated"), "{why}");
    assert_eq!(cluster.run_script("--node-selector pool=spot --toleration pool", WHERE).ok(), "spot\n");
    cluster.gangway(&["taint", "spot", "pool:NoExecute-"]).fails_with("has no taint");
    cluster.gangway(&["taint", "spot", "pool"]).fails_with("has no effect");
    cluster.gangway(&["taint", "spot", "pool-"]).ok();
    assert_eq!(cluster.gangway(&["output", &job]).ok(), "spot\n");
}

#[test]
fn a_taint_outlasts_restarts_of_the_scheduler_and_of_the_executor() {
    let mut cluster = Cluster::new(&[1], &[]);
    cluster.gangway(&["taint", "e1", "a=1:NoSchedule", "a=2:NoSchedule", "b:PreferNoSchedule"]).ok();
    cluster.start_scheduler();
    cluster.start_executor("e1", 1, &[]);
    assert_eq!(cluster.executor("e1")["taints"], serde_json::json!(["a=2:NoSchedule", "b:PreferNoSchedule"]));
}

#[test]
fn no_execute_evicts_each_task_when_its_toleration_runs_out() {
    let mut cluster = Cluster::new(&[5], &[]);
    let submit = |name: &str, fields: &str| {
        let run = format!("echo $GANGWAY_EXECUTOR >> {name}; {}", gate("go"));
        let job = cluster.submit(&format!("stages: [{{name: s, run: '{run}', {fields}}}]"));
        cluster.until_lines(name, 1);
        job
    };
    let seconds =
        |seconds| format!("tolerations: [{{key: k, effect: NoExecute, tolerationSeconds: {seconds}}}]");
    let jobs = [
        submit("now", "gang: true"),
        submit("soon", &seconds(1)),
        submit("late", &seconds(9999)),
        submit("never", "tolerations: [{key: k}]"),
    ];
    let once = submit("once", "rerun: false");
    cluster.start_executor("e2", 5, &[]);
    cluster.gangway(&["taint", "e1", "k:NoExecute"]).ok();
    cluster.gangway(&["wait", &once]).fails_with("the taint k:NoExecute evicted it from executor e1");
    cluster.until_lines("soon", 2);
    cluster.until_lines("now", 2);
    cluster.write("go", "");
    jobs.iter().for_each(|job| cluster.wait(job));
    assert_eq!(
        ["now", "soon", "late", "never"].map(|name| cluster.lines(name).join(" ")),
        ["e1 e2", "e1 e2", "e1", "e1"]
    );
}

#[test]
fn taking_a_taint_off_in_time_cancels_the_eviction() {
    let cluster = Cluster::new(&[2], &[]);
    let submit = |key: &str, seconds: u32| {
        let tolerations = format!(
            "[{{key: {key}, effect: NoExecute, tolerationSeconds: {seconds}}}, {{operator: Exists}}]"
        );
        cluster.submit(&format!(
            "stages: [{{name: s, rerun: false, run: 'echo >> started; {}', tolerations: {tolerations}}}]",
            gate("go")
        ))
    };
    let (spared, clock) = (submit("gone", 3), submit("stays", 4));
    cluster.until_lines("started", 2);
    cluster.gangway(&["taint", "e1", "gone:NoExecute", "stays:NoExecute"]).ok();
    cluster.gangway(&["taint", "e1", "gone-"]).ok();
    until("the other is evicted", || cluster.state(&clock) == "failed");
    cluster.write("go", "");
    cluster.wait(&spared);
}

#[test]
fn both_tasks_of_a_gang_prefer_one_executor_and_one_starts_on_each() {
    let preference = "{weight: 100, preference: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [e2]}]}}";
    let job = format!(
        "affinity: {{nodeAffinity: {{preferredDuringSchedulingIgnoredDuringExecution: [{preference}]}}}}
stages: [{{name: s, gang: true, tasks: 2, run: {WHERE}}}]"
    );
    assert_eq!(sorted(&Cluster::new(&[1, 1], &[]).run(&job).ok()), ["e1", "e2"]);
}

#[test]
fn a_private_cluster_refuses_rules_that_it_cannot_meet() {
    Cluster::none().run_script("--node-selector a=b", "true").fails_with("asks for the label a=b");
}
