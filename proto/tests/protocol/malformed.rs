//! Messages that are damaged, incomplete or of a later version.

use gangway_common::plan::{Plan, Stage};
use gangway_common::protocol::{Failure, Outcome, Report};
use gangway_common::{JobId, StageId};
use gangway_proto::executor::{self as wire, down, order, report, up};
use gangway_proto::frames::Decode;
use gangway_proto::session::{Down, Up};
use prost::Message;

use crate::random::Random;

#[test]
fn damaged_messages_are_read_or_refused_without_a_panic() {
    let mut refused = 0;
    for seed in 0..100 {
        let mut random = Random::new(seed);
        let mut messages: Vec<_> = random.every_up().into_iter().map(Up::encode).collect();
        messages.extend(random.every_down().iter().map(|down| down.to_frame().payload.to_vec()));
        for mut bytes in messages {
            for _ in 0..4 {
                let position = random.below(bytes.len());
                bytes[position] = random.byte();
                for part in [&bytes[..], &bytes[..position]] {
                    refused += usize::from(Up::decode(part).is_err() & Vec::<Down>::decode(part).is_err());
                }
            }
        }
    }
    assert!(refused > 1000);
}

/// Why the order is unreadable. The message after it must be read all the same.
fn cause(job: u64, kind: Option<order::Kind>) -> String {
    let kinds = [down::Kind::Order(wire::Order { job, kind }), down::Kind::Committed(5)];
    let list = wire::DownList { messages: kinds.map(|kind| wire::Down { kind: Some(kind) }).into() };
    match &Vec::<Down>::decode(&list.encode_to_vec()).unwrap()[..] {
        [Down::Unreadable(order), Down::Committed(5)] => {
            assert_eq!(order.job, (job != 0).then_some(JobId(job)));
            order.cause.to_string()
        }
        other => panic!("it was read as {other:?}"),
    }
}

fn plan_with(change: impl FnOnce(&mut wire::Stage)) -> order::Kind {
    let mut plan = wire::Plan::from(&Plan { stages: vec![Stage::default()], ..Plan::default() });
    change(&mut plan.stages[0]);
    order::Kind::Plan(plan)
}

#[test]
fn a_bad_order_says_what_is_wrong_with_it() {
    use order::Kind::*;
    let gang = |stages| Prepare(wire::Prepare { stages, ..Default::default() });
    let placed = |stage, tasks| wire::prepare::Placed { stage, executors: vec![1], tasks: vec![tasks] };
    let short_digest = wire::RemoteFile {
        place: Some(wire::remote_file::Place::Uri("x".into())),
        sha256: Some("abc".into()),
    };
    let artifact = wire::Artifact { remote: Some(short_digest), ..Default::default() };
    for (kind, expected) in [
        (plan_with(|stage| stage.run = None), "a stage's `run` is missing, or unknown to Gangway"),
        (plan_with(|stage| stage.records = 99), "a stage's `records` is missing, or unknown"),
        (plan_with(|stage| stage.resources = None), "a stage's `resources` is missing"),
        (plan_with(|stage| stage.separator = Some(256)), "a separator cannot be 256"),
        (plan_with(|stage| stage.after = vec![1]), "a stage or an edge that its plan does not have"),
        (plan_with(|stage| stage.readers = vec![Default::default()]), "a stage or an edge that its plan"),
        (plan_with(|stage| stage.artifacts = vec![artifact]), "a SHA-256 cannot have 3 bytes"),
        (Prefetch(wire::Prefetch { attempts: vec![1], ..Default::default() }), "differ in length"),
        (Outputs(wire::Outputs { executors: vec![1], ..Default::default() }), "differ in length"),
        (gang(vec![placed(0, u32::MAX)]), "a gang cannot have 4294967295 tasks"),
        (gang(vec![placed(1, 1), placed(0, 1)]), "out of order"),
        (
            Start(wire::Start { attempt: 1, ports: vec![wire::Port { stage: 0, port: 70_000 }] }),
            "cannot be 70000",
        ),
        (Tell(wire::Tell::default()), "an answer is missing"),
        (Ask(wire::Ask { stage: 0, question: 99 }), "a question is missing, or unknown"),
    ] {
        let cause = cause(7, Some(kind));
        assert!(cause.contains(expected), "expected {expected:?} in {cause:?}");
    }
    assert!(cause(7, None).starts_with("an order's kind is missing, or unknown"));
    assert_eq!(cause(0, Some(Dispatch(Default::default()))), "an order's job is missing");
}

#[test]
fn a_bad_report_keeps_its_number_and_an_unknown_result_is_a_failure() {
    let kinds = [
        None,
        Some(report::Kind::Ended(Default::default())),
        Some(report::Kind::Answered(wire::Answered { job: 1, stage: 2, result: None })),
        Some(report::Kind::Dropped(3)),
    ];
    let reports = wire::Reports { first: 1, reports: kinds.map(|kind| wire::Report { kind }).into() };
    let read = Up::decode(&wire::Up { kind: Some(up::Kind::Reports(reports)) }.encode_to_vec()).unwrap();
    let Up::Reports { reports, .. } = read else { panic!("it was read as {read:?}") };
    assert!(matches!(
        &reports[..],
        [
            Report::Unreadable(_),
            Report::Ended { outcome: Outcome::Failed(Failure::Other(_)), .. },
            Report::Answered { stage: StageId(2), answer: Err(_), .. },
            Report::Dropped(JobId(3))
        ]
    ));
}

#[test]
fn a_session_does_not_begin_with_half_a_greeting() {
    let hello = wire::Up { kind: Some(up::Kind::Hello(Default::default())) };
    assert_eq!(
        Up::decode(&hello.encode_to_vec()).unwrap_err().to_string(),
        "a hello's registration is missing"
    );
    let welcome = wire::Down { kind: Some(down::Kind::Welcome(Default::default())) };
    let list = wire::DownList { messages: vec![welcome] }.encode_to_vec();
    assert_eq!(Vec::<Down>::decode(&list).unwrap_err().to_string(), "a welcome's timeout is missing");
}
