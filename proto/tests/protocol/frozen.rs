//! What builds of protocol 1 send and expect. Never make the files of `protocol-1` again.

use std::collections::BTreeSet;
use std::time::Duration;

use gangway_common::protocol::{Dispatch, Order, Outcome, Report, Usage};
use gangway_common::{AttemptId, JobId, StageId, TaskAttempt, TaskId};
use gangway_proto::frames::Decode;
use gangway_proto::session::{Down, Up};
use prost_types::DescriptorProto;

/// A line for each method, field and value of an enum, with all about it that is on the wire.
fn definitions() -> BTreeSet<String> {
    let roots = ["gangway/executor/v1/control.proto", "gangway/executor/v1/exchange.proto"];
    let mut lines = BTreeSet::new();
    for file in protox::compile(roots, [env!("CARGO_MANIFEST_DIR")]).unwrap().file {
        for service in &file.service {
            lines.extend(service.method.iter().map(|method| {
                format!(
                    "{}.{}({}) {}",
                    service.name(),
                    method.name(),
                    method.input_type(),
                    method.output_type()
                )
            }));
        }
        let top = DescriptorProto {
            nested_type: file.message_type,
            enum_type: file.enum_type,
            ..Default::default()
        };
        describe("", &top, &mut lines);
    }
    lines.iter().map(|line| line.replace(".gangway.executor.v1.", "")).collect()
}

fn describe(path: &str, message: &DescriptorProto, lines: &mut BTreeSet<String>) {
    for field in &message.field {
        let kind = field.type_name.clone().unwrap_or_else(|| format!("{:?}", field.r#type()));
        let oneof = if field.oneof_index.is_some() { " with presence" } else { "" };
        lines.insert(format!(
            "{path}{} = {}: {:?} {kind}{oneof}",
            field.name(),
            field.number(),
            field.label()
        ));
    }
    for value in message.enum_type.iter().flat_map(|choices| &choices.value) {
        lines.insert(format!("{path}{} = {}", value.name(), value.number()));
    }
    for nested in &message.nested_type {
        describe(&format!("{path}{}.", nested.name()), nested, lines);
    }
}

#[test]
fn nothing_of_protocol_1_has_another_number_or_type() {
    let today = definitions();
    let changed: Vec<_> =
        include_str!("protocol-1/definitions.txt").lines().filter(|&line| !today.contains(line)).collect();
    assert!(changed.is_empty(), "builds of protocol 1 rely on {changed:#?}");
}

#[test]
fn messages_of_protocol_1_are_read_whole_and_written_the_same() {
    for line in include_str!("protocol-1/messages.txt").lines() {
        let (direction, sent) = line.split_once(' ').unwrap();
        let bytes = hex::decode(sent).unwrap();
        let again = match direction {
            "up" => Up::decode(&bytes).unwrap().encode(),
            _ => Vec::<Down>::decode(&bytes).unwrap()[0].to_frame().payload.into(),
        };
        assert_eq!(hex::encode(again), sent);
    }
}

/// Worked out from the `.proto` files, so they also catch two fields that are swapped both ways.
#[test]
fn a_task_is_sent_and_reported_in_these_bytes() {
    let id =
        TaskAttempt { job: JobId(7), attempt: AttemptId(9), task: TaskId { stage: StageId(2), index: 3 } };
    let dispatch = Dispatch { id, number: 4, forwarded: Vec::new(), item: None };
    let prefetch = Order::Prefetch { dispatches: vec![dispatch.clone()], within: Duration::from_nanos(5) };
    let sent = |order| hex::encode(Down::Order(order).to_frame().payload);
    let spaced = |text: &str| text.replace(' ', "");
    assert_eq!(
        sent(Order::Dispatch(dispatch)),
        spaced("0a15 1213 0807 1a0f 090900000000000000 1002 1803 2004")
    );
    assert_eq!(sent(prefetch), spaced("0a1b 1219 0807 2215 0a080900000000000000 120102 1a0103 220104 3005"));

    let usage = Some(Usage { peak_memory_kib: 6, cpu_seconds: 1.0, exit_code: Some(0) });
    let ended =
        Report::Ended { id, outcome: Outcome::Succeeded { digest: 8 }, ran: Duration::from_nanos(5), usage };
    assert_eq!(
        hex::encode(Up::Reports { first: 1, reports: vec![ended] }.encode()),
        spaced(
            "122b 0801 1227 0a25 0807 110900000000000000 1802 2003 2805 3209 0806 150000803f 1800 390800000000000000"
        )
    );
}
