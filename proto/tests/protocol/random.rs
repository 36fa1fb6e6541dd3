//! Messages of every kind, with every field drawn from a seed.

use std::sync::Arc;
use std::time::Duration;

use gangway_common::placement::{Effect, Rules, Taint, Traits, capabilities};
use gangway_common::plan::*;
use gangway_common::protocol::*;
use gangway_common::questions::*;
use gangway_common::{Amounts, AttemptId, Digest, ExecutorId, JobId, StageId, TaskAttempt, TaskId};
use gangway_proto::session::{Down, Up};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const STAGES: u32 = 3;

pub struct Random(ChaCha8Rng);

impl Random {
    pub fn new(seed: u64) -> Random {
        Random(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.next_u32() as usize % bound
    }

    /// Of any length, since protobuf's integers vary in theirs.
    fn u64(&mut self) -> u64 {
        self.0.next_u64() >> self.below(64)
    }

    fn u32(&mut self) -> u32 {
        self.u64() as u32
    }

    pub fn byte(&mut self) -> u8 {
        self.0.next_u32() as u8
    }

    fn flag(&mut self) -> bool {
        self.below(2) == 1
    }

    fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices.into_iter().nth(self.below(N)).unwrap()
    }

    fn maybe<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.flag().then(|| make(self))
    }

    fn list<T, L: FromIterator<T>>(&mut self, mut make: impl FnMut(&mut Self) -> T) -> L {
        (0..self.below(4)).map(|_| make(self)).collect()
    }

    fn text(&mut self) -> String {
        self.list(|r| r.pick(['a', 'b', 'z', '\0', '\n', 'é']))
    }

    fn duration(&mut self) -> Duration {
        Duration::from_nanos(self.u64())
    }

    fn digest(&mut self) -> Digest {
        Digest(std::array::from_fn(|_| self.byte()))
    }

    fn job(&mut self) -> JobId {
        JobId(self.u64().max(1))
    }

    fn stage(&mut self) -> StageId {
        StageId(self.u32() % STAGES)
    }

    fn executor(&mut self) -> ExecutorId {
        ExecutorId(self.u64())
    }

    fn attempt(&mut self) -> AttemptId {
        AttemptId(self.u64())
    }

    fn task(&mut self) -> TaskId {
        TaskId { stage: self.stage(), index: self.u32() }
    }

    fn id(&mut self) -> TaskAttempt {
        TaskAttempt { job: self.job(), attempt: self.attempt(), task: self.task() }
    }

    fn location(&mut self) -> Location {
        Location { executor: self.executor(), attempt: self.attempt() }
    }

    fn ports(&mut self) -> Vec<(StageId, u16)> {
        self.list(|r| (r.stage(), r.u32() as u16))
    }

    fn amounts(&mut self) -> Amounts {
        Amounts { vcores: self.u32(), memory: self.u64(), named: self.list(|r| (r.text(), r.u32().max(1))) }
    }

    fn handover(&mut self) -> Handover {
        let outputs = self.list(|r| (r.u32(), r.attempt()));
        Handover { job: self.job(), stage: self.stage(), from: self.executor(), outputs }
    }

    fn result(&mut self) -> Result<(), String> {
        self.maybe(Self::text).map_or(Ok(()), Err)
    }

    fn remote(&mut self) -> RemoteFile {
        match self.flag() {
            true => RemoteFile::Uri(self.text(), self.maybe(Self::digest)),
            false => RemoteFile::Upload(self.text(), self.digest()),
        }
    }

    fn records(&mut self) -> Records {
        self.pick([Records::Lines, Records::Nul, Records::Bytes, Records::Jsonl, Records::Csv])
    }

    fn edge(&mut self) -> Edge {
        Edge {
            writer: self.stage(),
            partition: self.pick([
                Partition::Hash,
                Partition::Spread,
                Partition::Broadcast,
                Partition::Forward,
            ]),
            records: self.records(),
            materialize: self.flag(),
            key: self.maybe(Self::text),
            separator: self.maybe(Self::byte),
            name: self.maybe(Self::text),
        }
    }

    fn planned_stage(&mut self) -> Stage {
        let runs = [Run::Script(self.text()), Run::Arguments(self.list(Self::text))];
        let each =
            [Each::List(self.list(Self::text)), Each::Glob(self.list(Self::text)), Each::Lines(self.text())];
        let mut rules = Rules::default();
        self.list::<_, ()>(|r| rules.need(&r.text()));
        Stage {
            name: self.text(),
            run: self.pick(runs),
            tasks: self.u32(),
            each: self.maybe(|r| r.pick(each)),
            follows: self.maybe(Self::stage),
            max_parallel: self.maybe(Self::u32),
            input: self.list(Self::text),
            records: self.records(),
            separator: self.maybe(Self::byte),
            from: vec![self.edge(), self.edge()],
            readers: self.list(|r| Reader { stage: r.stage(), edge: r.u32() % 2 }),
            after: self.list(Self::stage),
            after_each: self.list(Self::stage),
            output: self.maybe(|r| Destination { folder: r.text(), overwrite: r.flag() }),
            gang: self.flag(),
            tasks_per_executor: self.maybe(Self::u32),
            exclusive: self.flag(),
            resources: self.amounts(),
            rules: Arc::new(rules),
            pausable: self.flag(),
            restartable: self.flag(),
            rerun: self.flag(),
            retries: self.u32(),
            time_limit: self.maybe(Self::duration),
            success: self.maybe(|r| r.list(Self::byte)),
            env: self.list(|r| (r.text(), r.text())),
            secrets: self.list(Self::text),
            artifacts: self.list(|r| Artifact { remote: r.remote(), path: r.text(), unpack: r.flag() }),
            subfolder: self.text(),
            workdir: self.text(),
        }
    }

    fn plan(&mut self) -> Plan {
        Plan {
            name: self.text(),
            mode: self.pick([Mode::Blocking, Mode::Pipelined]),
            priority: self.u32() as i32,
            fallback_after: self.maybe(Self::duration),
            on_failure: self.pick([OnFailure::Stop, OnFailure::Continue]),
            stages: (0..STAGES).map(|_| self.planned_stage()).collect(),
            stdin: self.maybe(Self::digest),
        }
    }

    fn every_answer(&mut self) -> [Answer; 5] {
        let version =
            ObjectVersion { size: self.u64(), e_tag: self.maybe(Self::text), id: self.maybe(Self::text) };
        let origins = [
            Origin::Path { path: self.list(Self::byte), modified_nanos: self.u64() as i64 },
            Origin::Artifact(self.list(Self::byte)),
            Origin::Fetched(self.remote()),
            Origin::Object(self.text(), version),
        ];
        let compressions = [Compression::Gzip, Compression::Zstd, Compression::Xz, Compression::Bzip2];
        let file = |origin| InputFile {
            origin,
            size: self.u64(),
            compression: self.maybe(|r| r.pick(compressions)),
        };
        let files = origins.map(file).into();
        let input = Input { files, starts: self.list(|r| (r.u32(), r.u64())), header: self.list(Self::byte) };
        [
            Answer::Artifacts(self.list(Self::digest)),
            Answer::Items(self.list(Self::text)),
            Answer::Input(Arc::new(input)),
            Answer::Output(self.text().into()),
            Answer::Manifest,
        ]
    }

    fn dispatch(&mut self, job: JobId) -> Dispatch {
        let forwarded = self.maybe(|r| r.list(|r| (r.stage(), r.location()))).unwrap_or_default();
        Dispatch {
            id: TaskAttempt { job, ..self.id() },
            number: self.u32(),
            forwarded,
            item: self.maybe(Self::text),
        }
    }

    fn every_order(&mut self) -> Vec<Order> {
        let (job, stage, attempt) = (self.job(), self.stage(), self.attempt());
        let executors = [self.executor(), self.executor()];
        let stages = (0..STAGES).map(|stage| (StageId(stage), self.list(|r| r.pick(executors)))).collect();
        let layout = Arc::new(GangLayout { job, attempt, number: self.u32(), stages });
        let mut orders = vec![
            Order::Job { job, plan: Arc::new(self.plan()) },
            Order::Counts { job, counts: self.list(|r| (r.stage(), r.u32())) },
            Order::Peer { id: self.executor(), address: self.text() },
            Order::PeerGone(self.executor()),
            Order::Outputs { job, stage, locations: self.list(Self::location) },
            Order::Dispatch(self.dispatch(job)),
            Order::Prefetch { dispatches: self.list(|r| r.dispatch(job)), within: self.duration() },
            Order::Prepare { layout, items: self.list(|r| (r.task(), r.text())) },
            Order::Start { job, attempt, ports: self.ports() },
            Order::Stop { attempt },
            Order::Pause { attempt },
            Order::Resume { attempt },
            Order::Copy(self.handover()),
            Order::Park(self.handover()),
            Order::Moved(self.handover(), self.executor()),
            Order::Release { job, stage },
            Order::Forget { job },
            Order::Shelve { job },
            Order::Restart { number: self.u32() },
        ];
        let questions =
            [Question::Artifacts, Question::Items, Question::Input, Question::Output, Question::Manifest];
        orders.extend(questions.map(|question| Order::Ask { job, stage, question }));
        orders.extend(self.every_answer().map(|answer| Order::Tell { job, stage, answer }));
        orders
    }

    pub fn every_down(&mut self) -> Vec<Down> {
        let timeout = self.duration().max(Duration::from_nanos(1));
        let mut all = vec![
            Down::Welcome { id: self.executor(), reports: self.u64(), certificate: self.text(), timeout },
            Down::Committed(self.u64()),
            Down::Heard(self.duration()),
            Down::Schedulers(self.list(Self::text)),
        ];
        all.extend(self.every_order().into_iter().map(Down::Order));
        all
    }

    fn every_report(&mut self) -> Vec<Report> {
        let (job, stage, attempt) = (self.job(), self.stage(), self.attempt());
        let stream = self.pick([Stream::Stdout, Stream::Stderr]);
        let mut reports = vec![
            Report::Answered { job, stage, answer: Err(self.text()) },
            Report::Fetching { attempt },
            Report::Accepted { attempt, ports: self.ports(), doomed: self.flag() },
            Report::Output(Output { id: self.id(), stream, bytes: self.list(Self::byte) }),
            Report::Copied(self.handover(), self.result()),
            Report::Dropped(job),
            Report::Memory(self.list(|r| (r.id(), r.u64()))),
            Report::Health(self.result()),
            Report::Unreachable { peer: self.executor(), cause: self.text() },
            Report::Leaving,
            Report::Left,
            Report::Restart(self.restart()),
        ];
        reports.extend(self.every_answer().map(|answer| Report::Answered { job, stage, answer: Ok(answer) }));
        let outcomes = [
            Outcome::Succeeded { digest: self.u64() },
            Outcome::Failed(Failure::Exit(self.u32() as i32)),
            Outcome::Failed(Failure::Signal(self.u32() as i32)),
            Outcome::Failed(Failure::TimeLimit),
            Outcome::Failed(Failure::Other(self.text())),
            Outcome::Failed(Failure::Lost(self.text())),
            Outcome::Failed(Failure::OutOfMemory(self.u64())),
            Outcome::Stopped,
            Outcome::InputLost { stage, holder: self.executor(), cause: self.text() },
            Outcome::Interrupted(self.text()),
            Outcome::Returned,
            Outcome::Unstarted(self.text()),
        ];
        let usage = |r: &mut Self| Usage {
            peak_memory_kib: r.u32(),
            cpu_seconds: r.u32() as f32 / 7.0,
            exit_code: r.maybe(Self::byte),
        };
        let end = |outcome| Report::Ended {
            id: self.id(),
            outcome,
            ran: self.duration(),
            usage: self.maybe(usage),
        };
        reports.extend(outcomes.map(end));
        reports
    }

    fn restart(&mut self) -> RestartStatus {
        let (refusal, waits_for) = (self.maybe(Self::text), self.maybe(Self::text));
        RestartStatus { finished: self.u32(), refusal, waits_for, takes_no_work: self.flag() }
    }

    fn hello(&mut self) -> Hello {
        let effects = [Effect::NoSchedule, Effect::PreferNoSchedule, Effect::NoExecute];
        let traits = Traits {
            labels: self
                .list(|r| if r.flag() { (r.text(), r.text()) } else { capabilities::label(&r.text()) }),
            taints: effects.map(|effect| Taint { key: self.text(), value: self.text(), effect }).into(),
        };
        let registration = Registration {
            name: self.text(),
            home: self.text(),
            life: self.u64(),
            address: self.text(),
            capacity: self.amounts(),
            traits,
            pooled: self.flag(),
            version: self.text(),
            protocol: self.u32(),
        };
        let states =
            [HeldState::Prepared, HeldState::Running, HeldState::Paused, HeldState::Ended(self.u64())];
        let held = |state| HeldAttempt {
            id: self.id(),
            number: self.u32(),
            gang: self.flag(),
            ran: self.duration(),
            state,
        };
        Hello {
            registration,
            attempts: states.map(held).into(),
            id: self.maybe(Self::executor),
            jobs: self.list(Self::job),
            leaving: self.flag(),
            unhealthy: self.maybe(Self::text),
            restart: self.restart(),
        }
    }

    pub fn every_up(&mut self) -> Vec<Up> {
        vec![
            Up::Hello { hello: Box::new(self.hello()), public_key: self.list(Self::byte) },
            Up::Reports { first: self.u64(), reports: self.every_report() },
            Up::Heartbeat(self.duration()),
            Up::Refused(self.text()),
        ]
    }
}
