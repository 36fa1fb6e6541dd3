//! Schedulers and executors of different versions.

mod relay;

use gangway_common::ExecutorId;
use gangway_proto::executor::exchange_client::ExchangeClient;
use gangway_proto::executor::{self as wire, FetchRequest, order, report};
use gangway_proto::transport::{connect, executor_name};
use gangway_proto::version::{PROTOCOL, Version};
use serde_json::json;

use self::relay::{Disguise, Relay};
use crate::harness::{Cluster, Ran, gate, sorted, until};

const FAR: &str = "9.0.0 protocol=900 oldest=899";

fn next_version() -> String {
    format!("8.0.0 protocol={} oldest={PROTOCOL}", PROTOCOL + 1)
}

/// A scheduler, and one executor `e1` that reaches it through a relay.
fn cluster_with(disguise: Disguise, scheduler_flags: &[&str]) -> (Cluster, Relay) {
    let mut cluster = Cluster::new(&[], scheduler_flags);
    let relay = Relay::start(&cluster, disguise);
    relay.start_executor(&mut cluster, "e1");
    (cluster, relay)
}

fn in_plans(mut order: wire::Order, change: fn(&mut wire::Stage)) -> Vec<wire::Order> {
    if let Some(order::Kind::Plan(plan)) = &mut order.kind {
        plan.stages.iter_mut().for_each(change);
    }
    vec![order]
}

#[test]
fn adjacent_versions_work_together_whichever_is_newer() {
    let disguise = Disguise {
        executor: Some(next_version()),
        scheduler: Some(next_version()),
        added_field: true,
        ..Disguise::default()
    };
    let (mut cluster, relay) = cluster_with(disguise, &[]);
    relay.start_executor(&mut cluster, "e2");
    let job = "stages:\n\
        - {name: a, run: 'seq 3', tasks: 4}\n\
        - {name: b, run: 'sort -u', tasks: 2, from: a, partition: hash}";
    for mode in ["--mode=blocking", "--mode=pipelined"] {
        assert_eq!(sorted(&cluster.run_with(mode, job).ok()), ["1", "2", "3"]);
    }
    assert_eq!(cluster.run_script("--tasks 100", "echo x").ok().lines().count(), 100);
    assert!(!cluster.read("scheduler.log").contains("WARN"));
}

#[test]
fn versions_too_far_apart_are_refused_with_both_named() {
    let (cluster, own) = (Cluster::new(&[], &[]), Version::own());
    let relay = Relay::start(&cluster, Disguise::default());
    let too_new = format!(
        "the executor runs Gangway 9.0.0 (protocol 900) and the scheduler {own}, which are too far apart; upgrade the scheduler"
    );
    let released = format!(
        "the scheduler runs {own} and the executor Gangway 0.1.0 (protocol 0), which are too far apart; upgrade the executor"
    );
    for (version, refusal) in [(FAR, too_new), ("0.1.0", released)] {
        relay.change(Disguise { executor: Some(version.into()), ..Disguise::default() });
        for _ in 0..2 {
            Ran::of(&mut relay.executor_command(&cluster, "e1")).fails_with(&refusal);
        }
        assert_eq!(cluster.read("scheduler.log").matches(&refusal).count(), 1);
    }
    assert_eq!(cluster.json(&["executors"]), json!([]));

    relay.change(Disguise { scheduler: Some(FAR.into()), ..Disguise::default() });
    Ran::of(&mut relay.executor_command(&cluster, "e1"))
        .fails_with(&format!("the scheduler runs Gangway 9.0.0 (protocol 900) and the executor {own}"));
}

#[test]
fn a_rollback_mends_an_upgrade_that_went_too_far() {
    let (mut cluster, relay) = cluster_with(Disguise::default(), &["--executor-timeout", "4s"]);
    let job = cluster.submit_script("", &format!("echo $GANGWAY_ATTEMPT >>attempts; {}", gate("go")));
    cluster.until_lines("attempts", 1);
    cluster.start_executor("clock", 1, &[]);
    relay.change(Disguise { executor: Some("0.1.0".into()), ..Disguise::default() });
    cluster.start_scheduler();
    until("the executor is refused", || cluster.read("e1.log").contains("too far apart"));

    // One that falls silent later is given up, so the timeout has passed.
    until("the other executor is back", || cluster.executor("clock")["state"] == "ready");
    cluster.executors.remove("clock");
    until("the other executor is given up", || cluster.executor("clock")["state"] == "down");
    assert_eq!(cluster.executor("e1")["state"], "disconnected");
    assert!(cluster.executor("e1")["reason"].as_str().unwrap().contains("too far apart"));
    assert_eq!(cluster.background(&["restart", "--all"], "restart").exit_code(), Some(1));
    assert!(cluster.read("restart.log").contains("too far apart"));

    relay.change(Disguise::default());
    cluster.write("go", "");
    cluster.wait(&job);
    assert_eq!(cluster.lines("attempts"), ["1"]);
    assert!(cluster.executor("e1")["reason"].is_null());
}

#[test]
fn work_goes_only_where_its_capability_is_and_a_reconnection_can_change_that() {
    let (mut cluster, relay) = cluster_with(Disguise::default(), &[]);
    cluster.start_executor("old", 8, &[]);
    let (own, before) = (Version::own(), cluster.executor("e1"));
    assert_eq!((&before["version"], &before["protocol"]), (&json!(own.release), &json!(own.protocol)));
    let needs = "--node-selector capability.gangway/teleport=true";
    let until_excluded = |cluster: &Cluster, job: &str| {
        until("both executors are said to lack it", || {
            let excluded = &cluster.json(&["why", job])["waits"][0]["excluded"][0];
            excluded["count"] == 2
                && excluded["cause"].as_str().unwrap().contains("capability `teleport` is missing")
        })
    };
    let job = cluster.submit_script(&format!("{needs} --tasks 6"), "true");
    until_excluded(&cluster, &job);

    relay.change(Disguise {
        registration: Some(|registration| {
            (registration.version, registration.protocol) = ("8.0.0".into(), PROTOCOL + 1);
            registration.capabilities.push("teleport".into());
        }),
        // The real executor would refuse the work.
        order: Some(|order| in_plans(order, |stage| stage.needs.clear())),
        ..Disguise::default()
    });
    cluster.wait(&job);
    assert!(cluster.tasks(&job).iter().all(|task| task["executor"] == "e1"));
    let table = cluster.gangway(&["executors"]).ok();
    assert!(
        table.lines().any(|line| ["e1", "8.0.0", "teleport"].iter().all(|word| line.contains(word))),
        "{table}"
    );
    assert_eq!(cluster.executor("e1")["labels"], before["labels"]);

    relay.change(Disguise::default());
    until("it is rolled back", || cluster.executor("e1")["version"] == before["version"]);
    assert_eq!(cluster.executor("e1")["capabilities"], before["capabilities"]);
    until_excluded(&cluster, &cluster.submit_script(needs, "true"));
    Ran::of(cluster.executor_command("e3", "e3").args(["--label", "capability.gangway/teleport=true"]))
        .fails_with("only Gangway itself can set");
}

#[tokio::test]
async fn the_exchange_serves_adjacent_versions_and_refuses_far_ones() {
    let cluster = Cluster::new(&[1], &[]);
    let (address, first) = (cluster.executor("e1")["address"].clone(), ExecutorId((1 << 40) + 1));
    let connection =
        connect(&cluster.access("executor"), address.as_str().unwrap(), &executor_name(first)).unwrap();
    let fetch = async |version: &str| {
        let mut request = tonic::Request::new(FetchRequest::default());
        request.metadata_mut().insert("gangway-version", version.parse().unwrap());
        ExchangeClient::new(connection.clone()).fetch(request).await.map(drop)
    };
    fetch(&next_version()).await.unwrap();
    let refusal = fetch(FAR).await.unwrap_err();
    let both = format!("Gangway 9.0.0 (protocol 900) and the called executor {}", Version::own());
    assert!(refusal.message().contains(&both), "{refusal}");
}

#[test]
fn unknown_reports_are_skipped_and_an_unknown_outcome_is_a_failure() {
    let hide_output: fn(&mut Vec<wire::Report>) = |reports| {
        reports
            .iter_mut()
            .for_each(|report| _ = report.kind.take_if(|kind| matches!(kind, report::Kind::Output(_))))
    };
    let (cluster, relay) =
        cluster_with(Disguise { reports: Some(hide_output), added_field: true, ..Disguise::default() }, &[]);
    assert_eq!(cluster.run_script("--tasks 5", "echo hidden").ok(), "");
    assert_eq!(cluster.read("scheduler.log").matches("a report is skipped: a report's kind is").count(), 1);

    let hide_outcome: fn(&mut Vec<wire::Report>) = |reports| {
        for report in reports {
            if let Some(report::Kind::Ended(ended)) = &mut report.kind {
                ended.outcome = None;
            }
        }
    };
    relay.change(Disguise { reports: Some(hide_outcome), added_field: true, ..Disguise::default() });
    cluster.run_script("", "true").fails_with("a task's outcome is missing, or unknown to Gangway");
}

#[test]
fn an_executor_refuses_work_that_it_does_not_understand() {
    type Change = fn(wire::Order) -> Vec<wire::Order>;
    let changes: [(Change, &str); 4] = [
        (
            |order| in_plans(order, |stage| stage.needs.push("teleport".into())),
            "lacks the capability `teleport`",
        ),
        (|order| in_plans(order, |stage| stage.records = 99), "a stage's `records` is missing, or unknown"),
        (
            |order| match order.kind {
                Some(order::Kind::Plan(_)) => vec![order.clone(), wire::Order { kind: None, ..order }],
                _ => vec![order],
            },
            "an order's kind is missing, or unknown",
        ),
        (
            |mut order| {
                if let Some(order::Kind::Plan(plan)) = &mut order.kind {
                    plan.stages.clear();
                }
                vec![order]
            },
            "names stage 0, which the job does not have",
        ),
    ];
    let (cluster, relay) = cluster_with(Disguise::default(), &[]);
    cluster.write("items", "a\n");
    for (change, cause) in changes {
        relay.change(Disguise { order: Some(change), added_field: true, ..Disguise::default() });
        for shape in ["tasks: 2", "tasks: 2, gang: true", "each: {lines: items}"] {
            cluster.run(&format!("stages: [{{name: a, run: touch ran, {shape}}}]")).fails_with(cause);
        }
        until("the scheduler logs the refusal", || cluster.read("scheduler.log").contains(cause));
    }
    assert!(!cluster.path("ran").exists());
    relay.change(Disguise::default());
    assert_eq!(cluster.run_script("", "echo well").ok(), "well\n");
}
