//! `simulate`, `replay` and `export`.

use crate::harness::Cluster;

const WORKLOAD: &str = r#"{"executors": 2, "vcores": 1}
{"name": "sweep", "submit": 0, "mode": "blocking", "seconds": [20, 20], "pausable": true}
{"name": "=<b>", "submit": 1, "mode": "pipelined", "seconds": [3, 3]}
"#;

#[test]
fn simulate_writes_a_table_a_schedule_and_a_page_in_which_names_stay_text() {
    let user = Cluster::none();
    user.write("<i>.jsonl", WORKLOAD);
    let table = user.gangway(&["simulate", "<i>.jsonl", "--report", "page.html"]).ok();
    let waits: Vec<_> = table
        .lines()
        .skip(1)
        .map(|row| row.split_whitespace().take(2).collect::<Vec<_>>().join(" "))
        .collect();
    assert_eq!(waits, ["greedy 19.0", "drain 19.0", "easy 19.0", "fair 5.0"]);
    let page = user.read("page.html");
    assert!(
        page.contains("&lt;i&gt;.jsonl")
            && !page.contains("<i>")
            && !page.contains("http")
            && !page.contains("NaN")
    );
    user.gangway(&["simulate", "<i>.jsonl", "--schedule", "schedule.csv"]).ok();
    let rows = user.lines("schedule.csv");
    assert_eq!((rows[0].as_str(), rows.len()), ("job,task,executor,start,end", 7));
    assert_eq!(
        rows.iter().filter(|row| row.starts_with("'=<b>,") && row.ends_with(",6.000000,9.000000")).count(),
        2
    );
    user.gangway(&["simulate", "missing"]).fails_with("the scenarios are");
}

#[test]
fn a_replay_runs_for_real_and_its_history_can_be_simulated() {
    let cluster = Cluster::new(&[1, 1], &["--starvation-threshold", "500ms"]);
    cluster.write("w.jsonl", WORKLOAD);
    let table = cluster.gangway(&["replay", "w.jsonl", "--speed", "10"]).ok();
    assert!(table.contains("\nlive ") && table.contains("\nsimulated  5.0 s"), "{table}");
    let history = cluster.gangway(&["export"]).ok();
    let lines: Vec<serde_json::Value> =
        history.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        (&lines[0]["executors"], &lines[1]["pausable"], &lines[2]["mode"]),
        (&2.into(), &true.into(), &"pipelined".into())
    );
    assert!(lines[1]["seconds"][1].as_f64() > Some(1.5));
    cluster.write("history.jsonl", history);
    assert!(
        cluster
            .gangway(&["simulate", "history.jsonl", "--starvation-threshold", "100ms"])
            .ok()
            .contains("\nfair    0.1 s")
    );
}
