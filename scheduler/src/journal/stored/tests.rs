//! Pins the bytes of every variant of every stored type.
//!
//! A line of `golden.txt` stands for what users have stored, so never change or remove one. For a new variant, add a
//! sample here, and the line that the failing test then prints. For a new JSON field, give it
//! `#[serde(default, skip_serializing_if = ...)]`, leave it at its default in the samples that are here, and add another.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use gangway_common::placement::{Effect, Operator, Requirement, Rules, Taint, Term, Toleration, Traits};
use gangway_common::plan::{
    Artifact, Destination, Each, Edge, Mode, OnFailure, Partition, Plan, Reader, Records, RemoteFile, Run,
    Stage,
};
use gangway_common::protocol::{Failure, GangLayout, Outcome, Registration, Stream, Usage};
use gangway_common::questions::{Answer, Compression, Input, InputFile, ObjectVersion, Origin};
use gangway_common::{Amounts, AttemptId, Digest, ExecutorId, JobId, StageId, TaskId, Time};
use gangway_lifecycle::{Cause, Departure, Dispatched, End, Ending, Raise, Verdict};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::*;
use crate::output::{Block, Extent, Page, Row, Write, Writer};

const STAGE: StageId = StageId(2);
const TASK: TaskId = TaskId { stage: STAGE, index: 300 };
const ATTEMPT: AttemptId = AttemptId(1 << 40 | 4);
const EXECUTOR: ExecutorId = ExecutorId(5);
const AT: Time = Time(1_700_000_000_000_006);
const RAN: Duration = Duration::new(7, 8);
const DIGEST: Digest = Digest([0xab; 32]);
const WRITER: Writer = Writer { task: TASK, attempt: ATTEMPT, number: 9 };
const EXTENT: Extent = Extent { segment: 10, offset: 11, len: 12 };

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    /// `golden.txt` has it in hexadecimal.
    Postcard,
    Json,
}
use Encoding::{Json, Postcard};

/// The lines of one type, in order.
fn golden(name: &str) -> Vec<&'static str> {
    include_str!("golden.txt").lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).collect()
}

fn golden_bytes(name: &str) -> Vec<u8> {
    hex::decode(golden(name)[0]).unwrap()
}

#[track_caller]
fn assert_same(one: &impl Debug, other: &impl Debug) {
    assert_eq!(format!("{one:?}"), format!("{other:?}"));
}

/// Each sample must be written as its line, and be read back from it.
#[track_caller]
fn pin<Stored, Core>(name: &str, encoding: Encoding, samples: &[Core])
where
    Stored: Stores<Core> + Serialize + DeserializeOwned,
    Core: Debug,
{
    for (number, sample) in samples.iter().enumerate() {
        let written = match encoding {
            Postcard => hex::encode(postcard::to_stdvec(&Stored::store(sample)).unwrap()),
            Json => serde_json::to_string(&Stored::store(sample)).unwrap(),
        };
        assert_eq!(golden(name).get(number), Some(&&*written), "it is now written as:\n{name} {written}\n");
        let read: Stored = match encoding {
            Postcard => postcard::from_bytes(&hex::decode(written).unwrap()).unwrap(),
            Json => serde_json::from_str(&written).unwrap(),
        };
        assert_same(&read.load(), sample);
    }
    assert_eq!(golden(name).len(), samples.len(), "a line of {name} has no sample");
}

/// As [`pin`], and every variant must have a sample, but for `retired` ones that are only read.
#[track_caller]
fn pin_enum<Stored, Core>(name: &str, encoding: Encoding, retired: usize, samples: &[Core])
where
    Stored: Stores<Core> + Serialize + DeserializeOwned,
    Core: Debug,
{
    pin::<Stored, Core>(name, encoding, samples);
    // Postcard starts an enum with the number of its variant, and only an unknown one gives this error.
    let is_known = |&number: &u8| {
        postcard::from_bytes::<Stored>(&[number]).err() != Some(postcard::Error::SerdeDeCustom)
    };
    let sampled: BTreeSet<_> =
        samples.iter().map(std::mem::discriminant).map(|it| format!("{it:?}")).collect();
    assert_eq!(
        sampled.len() + retired,
        (0..128).take_while(is_known).count(),
        "a variant of {name} has no sample"
    );
}

fn amounts() -> Amounts {
    Amounts { vcores: 3, memory: 1 << 33, named: [("gpu".into(), 2)].into() }
}

fn taint() -> Taint {
    Taint { key: "spot".into(), value: "yes".into(), effect: Effect::NoExecute }
}

fn traits() -> Traits {
    Traits { labels: [("zone".into(), "b".into())].into(), taints: vec![taint()] }
}

/// No field of it has its default.
fn stage() -> Stage {
    let term =
        Term(vec![Requirement { key: "rack".into(), operator: Operator::In, values: vec!["r1".into()] }]);
    let rules = Rules {
        node_selector: [("zone".into(), "a".into())].into(),
        required: vec![term.clone()],
        preferred: vec![(50, term)],
        tolerations: vec![Toleration {
            key: Some("spot".into()),
            value: Some("yes".into()),
            effect: Some(Effect::NoExecute),
            seconds: Some(60),
        }],
    };
    let edge = Edge {
        writer: StageId(1),
        partition: Partition::Hash,
        records: Records::Jsonl,
        materialize: true,
        key: Some("id".into()),
        separator: Some(b';'),
        name: Some("LEFT".into()),
    };
    let artifact =
        Artifact { remote: RemoteFile::Upload("a.tar".into(), DIGEST), path: "a".into(), unpack: true };
    Stage {
        name: "train".into(),
        run: Run::Script("true".into()),
        tasks: 4,
        each: Some(Each::Lines("items".into())),
        follows: Some(STAGE),
        max_parallel: Some(5),
        input: vec!["*.csv".into()],
        records: Records::Csv,
        separator: Some(b'|'),
        from: vec![edge],
        readers: vec![Reader { stage: StageId(6), edge: 7 }],
        after: vec![StageId(8)],
        after_each: vec![StageId(9)],
        output: Some(Destination { folder: "out".into(), overwrite: true }),
        gang: true,
        tasks_per_executor: Some(10),
        exclusive: true,
        resources: amounts(),
        rules: rules.into(),
        pausable: true,
        restartable: true,
        rerun: false,
        retries: 11,
        time_limit: Some(RAN),
        success: Some(vec![0, 12]),
        env: [("A".into(), "b".into())].into(),
        secrets: vec!["TOKEN".into()],
        artifacts: vec![artifact],
        subfolder: "sub".into(),
        workdir: "/work".into(),
    }
}

fn plan() -> Plan {
    Plan {
        name: "job".into(),
        mode: Mode::Pipelined,
        priority: -1,
        fallback_after: Some(RAN),
        on_failure: OnFailure::Continue,
        stages: Vec::new(),
        stdin: Some(DIGEST),
    }
}

#[test]
fn plans_keep_their_bytes() {
    pin::<plan::Plan, _>("Plan", Json, &[Plan { stages: vec![stage()], ..plan() }]);
    pin_enum::<plan::Mode, _>("Mode", Json, 0, &[Mode::Blocking, Mode::Pipelined]);
    pin_enum::<plan::OnFailure, _>("OnFailure", Json, 0, &[OnFailure::Stop, OnFailure::Continue]);
    pin_enum::<plan::Run, _>("Run", Json, 0, &[Run::Script("a".into()), Run::Arguments(vec!["b".into()])]);
    let each = [Each::List(vec!["a".into()]), Each::Glob(vec!["*".into()]), Each::Lines("b".into())];
    pin_enum::<plan::Each, _>("Each", Json, 0, &each);
    let records = [Records::Lines, Records::Nul, Records::Bytes, Records::Jsonl, Records::Csv];
    pin_enum::<plan::Records, _>("Records", Json, 0, &records);
    let partitions = [Partition::Hash, Partition::Spread, Partition::Broadcast, Partition::Forward];
    pin_enum::<plan::Partition, _>("Partition", Json, 0, &partitions);
    let files = [RemoteFile::Uri("http://a".into(), Some(DIGEST)), RemoteFile::Upload("b".into(), DIGEST)];
    pin_enum::<plan::RemoteFile, _>("RemoteFileInPlan", Json, 0, &files);
    pin_enum::<plan::RemoteFile, _>("RemoteFileInAnswer", Postcard, 0, &files);
    let effects = [Effect::NoSchedule, Effect::PreferNoSchedule, Effect::NoExecute];
    pin_enum::<placement::Effect, _>("Effect", Json, 0, &effects);
    let operators =
        [Operator::In, Operator::NotIn, Operator::Exists, Operator::DoesNotExist, Operator::Gt, Operator::Lt];
    pin_enum::<placement::Operator, _>("Operator", Json, 0, &operators);
}

#[test]
fn records_keep_their_bytes() {
    let dispatched = Dispatched { attempt: ATTEMPT, number: 9, executor: EXECUTOR, started: AT };
    let layout =
        GangLayout { job: JobId(1), attempt: ATTEMPT, number: 9, stages: vec![(STAGE, vec![EXECUTOR])] };
    let end = End { cause: Cause::NeverStarted, ran: RAN, at: AT };
    let usage = Usage { peak_memory_kib: 1000, cpu_seconds: 1.5, exit_code: Some(3) };
    let records = [
        Record::Submitted { plan: plan().into(), key: "key".into(), at: AT },
        Record::Started(AT),
        Record::Dispatched { task: TASK, dispatched },
        Record::GangStarted { layout: layout.into(), ports: vec![(STAGE, 29500)], at: AT },
        Record::MemberEnded { attempt: ATTEMPT, task: TASK, end },
        Record::GangEnded(ATTEMPT),
        Record::TaskEnded { task: TASK, dispatched, verdict: Verdict::Stopped, ran: RAN, at: AT },
        Record::Paused { task: TASK, span: AT..AT + RAN },
        Record::FellBack(STAGE),
        Record::OutputGone { stage: STAGE, tasks: vec![3..4, 6..8] },
        Record::Reset { task: TASK, attempts: 3 },
        Record::Delivered(TASK),
        Record::Stopping(Ending::Cancelled),
        Record::Finished(AT),
        Record::Retried { raise: Raise { memory: Some(1 << 33), time_limit: Some(RAN) }, at: AT },
        Record::Answered { stage: STAGE, answer: Answer::Manifest },
        Record::Used { task: TASK, usage },
        Record::Moved { stage: STAGE, tasks: vec![3, 4], to: ExecutorId::OBJECTS },
        Record::Refused { stage: STAGE, cause: "why".into() },
        Record::AnswersOutdated(STAGE),
        Record::Entrusted { stage: STAGE, executor: EXECUTOR, below: 64 },
    ];
    pin_enum::<record::Record, _>("Record", Postcard, 1, &records);
    assert_eq!(encode_records(&records[1..3]).unwrap(), golden_bytes("Entries"));
}

#[test]
fn ends_of_tasks_and_jobs_keep_their_bytes() {
    let (why, executor) = (|| String::from("why"), || String::from("e1"));
    let causes =
        [Cause::Reported(Outcome::Stopped), Cause::Lost(why()), Cause::NeverStarted, Cause::LostAgain(why())];
    pin_enum::<record::Cause, _>("Cause", Postcard, 0, &causes);
    let outcomes = [
        Outcome::Succeeded { digest: u64::MAX },
        Outcome::Failed(Failure::TimeLimit),
        Outcome::Stopped,
        Outcome::InputLost { stage: STAGE, holder: EXECUTOR, cause: why() },
        Outcome::Interrupted(why()),
        Outcome::Returned,
        Outcome::Unstarted(why()),
    ];
    pin_enum::<record::Outcome, _>("Outcome", Postcard, 0, &outcomes);
    let failures = [
        Failure::Exit(-7),
        Failure::Signal(9),
        Failure::TimeLimit,
        Failure::Other(why()),
        Failure::Lost(why()),
        Failure::OutOfMemory(1 << 33),
    ];
    pin_enum::<record::Failure, _>("Failure", Postcard, 0, &failures);
    let verdicts = [
        Verdict::Succeeded { digest: u64::MAX },
        Verdict::Failed { failure: Failure::Exit(1), executor: executor(), last: true },
        Verdict::Lost { cause: why(), executor: executor() },
        Verdict::Stopped,
        Verdict::Unstarted { failure: Failure::Exit(127), executor: executor() },
    ];
    pin_enum::<record::Verdict, _>("Verdict", Postcard, 0, &verdicts);
    pin_enum::<record::Ending, _>(
        "Ending",
        Postcard,
        0,
        &[Ending::Failed(why()), Ending::Cancelled, Ending::SetAside(why())],
    );
}

#[test]
fn answers_keep_their_bytes() {
    let version = ObjectVersion { size: 3, e_tag: Some("tag".into()), id: Some("v1".into()) };
    let origins = [
        Origin::Path { path: b"/a\xff".into(), modified_nanos: -5 },
        Origin::Artifact(b"b".into()),
        Origin::Fetched(RemoteFile::Uri("http://c".into(), None)),
        Origin::Object("s3://d/e".into(), version),
    ];
    pin_enum::<questions::Origin, _>("Origin", Postcard, 0, &origins);
    let compressions = [Compression::Gzip, Compression::Zstd, Compression::Xz, Compression::Bzip2];
    pin_enum::<questions::Compression, _>("Compression", Postcard, 0, &compressions);
    let file = InputFile { origin: origins[1].clone(), size: 300, compression: Some(Compression::Xz) };
    let input = Input { files: vec![file], starts: BTreeMap::from([(1, 200)]), header: b"k,v\n".into() };
    let answers = [
        Answer::Artifacts(Arc::new([DIGEST])),
        Answer::Items(Arc::new(["x".into(), "y".into()])),
        Answer::Input(input.into()),
        Answer::Output("claim".into()),
        Answer::Manifest,
    ];
    pin_enum::<questions::Answer, _>("Answer", Postcard, 0, &answers);
}

#[test]
fn executors_and_launches_keep_their_bytes() {
    let registration = Registration {
        name: "e1".into(),
        home: "home".into(),
        life: 4,
        address: "host:1".into(),
        capacity: amounts(),
        traits: traits(),
        pooled: true,
        ..Registration::default()
    };
    let executor = StoredExecutor {
        registration,
        cordoned: true,
        added_taints: vec![(taint(), AT)],
        timeout: Some(RAN),
        departure: Some(Departure { at: AT, how: "restarted".into() }),
    };
    let registration = Registration { version: "0.2.0".into(), protocol: 1, ..Registration::default() };
    let with_version = StoredExecutor { registration, ..StoredExecutor::default() };
    pin::<executor::Executor, _>("Executor", Json, &[executor, with_version]);
    let launch =
        StoredLaunch { pool: "gpu".into(), slot: 3, stopping: true, offer: Some((amounts(), traits())) };
    pin::<executor::Launch, _>("Launch", Json, &[launch]);
}

#[test]
fn the_index_of_output_keeps_its_bytes() {
    let block =
        Block { writer: WRITER, at: 13, extent: EXTENT, order_bytes: 14, checksum: Some(15), in_tail: true };
    let page = || Page { start: 16, end: 17, blocks: vec![block] };
    let write = Write { writer: WRITER, at: 18, data: "out\n".into() };
    let rows = [Row::Page(page()), Row::Draft(vec![write]), Row::Discarded { page: page(), spoiled: true }];
    pin_enum::<tape::Row, _>("Row", Postcard, 0, &rows);
    pin_enum::<tape::Stream, _>("Stream", Postcard, 0, &[Stream::Stdout, Stream::Stderr]);
}

#[test]
fn what_only_earlier_formats_wrote_is_still_read() {
    let origin = Origin::Path { path: b"/a".into(), modified_nanos: -5 };
    let input = Input { files: vec![InputFile { origin, size: 300, compression: None }], ..Input::default() };
    let entries = [
        Entry::Record(Record::Answered { stage: STAGE, answer: Answer::Input(input.into()) }),
        Entry::Chunk(output::format_2::Chunk { writer: WRITER, stream: Stream::Stderr, extent: EXTENT }),
    ];
    assert_same(&decode_entries(&golden_bytes("EntriesOfFormat1")).unwrap().collect::<Vec<_>>(), &entries);

    let (name, home, address) = ("e1".into(), "h".into(), "a:1".into());
    let capacity = Amounts { memory: 300, ..Amounts::vcores(3) };
    let registration = Registration { name, home, address, capacity, ..Registration::default() };
    let executor = StoredExecutor { registration, cordoned: true, ..StoredExecutor::default() };
    assert_same(&decode_executor(&golden_bytes("ExecutorOfFormat1"), 1).unwrap(), &executor);
}

#[test]
fn a_field_that_was_not_stored_keeps_its_meaning() {
    let stage: plan::Stage = serde_json::from_str("{}").unwrap();
    assert_eq!([&*serde_json::to_string(&stage).unwrap()], golden("StageWithNoFields")[..]);
    assert_same(&decode_executor(b"{}", 2).unwrap(), &StoredExecutor::default());
    assert!(decode_launch(br#"{"pool":"a","slot":0,"stopping":false}"#).unwrap().offer.is_none());
}
