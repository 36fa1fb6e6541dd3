//! Runs jobs of known length through an `Admission`, which never sees those lengths.

use std::collections::BTreeMap;
use std::time::Duration;

use gangway_admission::{
    Admission, Decision, GangRequest, GrantId, Resources, Settings, Slots, TaskRequest, Wait, WorkId,
};
use gangway_common::job_file::JobFile;
use gangway_common::placement::{Traits, parse_label};
use gangway_common::{Amounts, ExecutorId, JobId, Time};

pub const THRESHOLD: Duration = Duration::from_secs(5);
pub const FOR_EVER: u64 = 1 << 30;

pub fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[derive(Clone, Debug)]
pub struct Spec {
    /// Empty for blocking tasks.
    pub slots: Vec<Slots>,
    pub tasks: u32,
    pub request: TaskRequest,
    pub run: Duration,
    pub fallback_after: Option<Duration>,
}

pub fn blocking(tasks: u32) -> Spec {
    let request = TaskRequest { each: Resources::vcores(1), ..TaskRequest::default() };
    Spec { slots: Vec::new(), tasks, request, run: seconds(1), fallback_after: None }
}

pub fn gang(width: u32) -> Spec {
    Spec { slots: vec![Slots::new(Resources::vcores(1), width)], ..blocking(width) }
}

impl Spec {
    pub fn seconds(self, run: u64) -> Spec {
        Spec { run: seconds(run), ..self }
    }

    pub fn with(mut self, edit: impl FnOnce(&mut TaskRequest)) -> Spec {
        edit(&mut self.request);
        self.slots
            .iter_mut()
            .for_each(|slots| (slots.each, slots.rules) = (self.request.each, self.request.rules));
        self
    }

    pub fn vcores(self, vcores: u32) -> Spec {
        self.with(|request| request.each.vcores = vcores)
    }

    pub fn memory(self, bytes: u64) -> Spec {
        self.with(|request| request.each.memory = bytes)
    }

    pub fn pausable(self) -> Spec {
        self.with(|request| request.pausable = true)
    }

    pub fn restartable(self) -> Spec {
        self.with(|request| request.restartable = true)
    }

    pub fn limit(self, limit: u64) -> Spec {
        self.with(|request| request.time_limit = Some(seconds(limit)))
    }

    pub fn priority(self, priority: i32) -> Spec {
        self.with(|request| request.priority = priority)
    }
}

pub struct Job {
    pub spec: Spec,
    pub waiting: u32,
    pub started: Option<Time>,
    pub evictions: u32,
}

struct Running {
    work: WorkId,
    /// When it ends, or how much of it is left while it is paused.
    end: Result<Time, Duration>,
}

pub struct Cluster {
    pub admission: Admission,
    pub now: Time,
    pub jobs: BTreeMap<WorkId, Job>,
    running: BTreeMap<GrantId, Running>,
    executors: u64,
}

impl Cluster {
    pub fn new() -> Cluster {
        let admission = Admission::new(Settings::default());
        Cluster { admission, now: Time::ZERO, jobs: BTreeMap::new(), running: BTreeMap::new(), executors: 0 }
    }

    /// Each has 100 bytes of memory.
    pub fn executors(mut self, count: u32, vcores: u32) -> Cluster {
        (0..count).for_each(|_| self.add_executor(vcores));
        self
    }

    pub fn add_executor(&mut self, vcores: u32) {
        self.add_described(vcores, "");
    }

    /// Each word is a taint, a label, or `gpu` for one GPU more.
    pub fn add_described(&mut self, vcores: u32, words: &str) {
        let (mut capacity, mut traits) =
            (Amounts { memory: 100, ..Amounts::vcores(vcores) }, Traits::default());
        for word in words.split_whitespace() {
            match word.parse() {
                _ if word == "gpu" => *capacity.named.entry(word.into()).or_default() += 1,
                Ok(taint) => traits.taints.push(taint),
                Err(_) => traits.labels.extend(parse_label(word)),
            }
        }
        self.admission.add_executor(ExecutorId(self.executors), capacity, traits);
        self.executors += 1;
        self.offer();
    }

    pub fn described(mut self, vcores: u32, executors: &[&str]) -> Cluster {
        executors.iter().for_each(|words| self.add_described(vcores, words));
        self
    }

    /// Gives `spec` the placement rules and named resources of a stage with these fields.
    pub fn with_fields(&mut self, spec: Spec, fields: &str) -> Spec {
        let text = format!("stages: [{{name: s, run: x, {fields}}}]");
        let stage = JobFile { text: &text, ..JobFile::default() }.compile().unwrap().stages.remove(0);
        let rules = self.admission.hold_rules(&stage.rules, &stage.resources).unwrap();
        let named = self.admission.resources(&stage.resources).named;
        spec.with(|request| (request.rules, request.each.named) = (rules, named))
    }

    pub fn submit_with(&mut self, spec: Spec, fields: &str) -> WorkId {
        let spec = self.with_fields(spec, fields);
        self.submit(spec)
    }

    pub fn used(&self) -> Vec<u32> {
        (0..self.executors).map(|id| self.admission.usage(ExecutorId(id)).used.vcores).collect()
    }

    pub fn submit(&mut self, spec: Spec) -> WorkId {
        let work = WorkId { job: JobId(self.jobs.len() as u64), part: 0 };
        let TaskRequest { priority, time_limit, .. } = spec.request;
        if spec.slots.is_empty() {
            self.admission.queue_tasks(work, spec.request, spec.tasks);
        } else {
            let (slots, fall_back_at) =
                (spec.slots.clone(), spec.fallback_after.map(|after| self.now + after));
            self.admission.queue_gang(
                work,
                GangRequest { slots, priority, queued_at: self.now, time_limit, fall_back_at },
            );
        }
        self.jobs.insert(work, Job { waiting: spec.tasks, spec, started: None, evictions: 0 });
        self.offer();
        work
    }

    pub fn cancel(&mut self, work: WorkId) {
        self.admission.withdraw(work);
        self.jobs.get_mut(&work).unwrap().waiting = 0;
        self.running
            .extract_if(.., |_, running| running.work == work)
            .for_each(|(grant, _)| self.admission.release(grant));
        self.offer();
    }

    pub fn advance(&mut self, by: Duration) {
        let until = self.now + by;
        let next = |cluster: &Cluster| {
            cluster
                .running
                .values()
                .filter_map(|running| running.end.ok())
                .chain(cluster.admission.next_deadline())
                .min()
        };
        let mut steps = 0;
        while let Some(time) = next(self).filter(|&time| time <= until) {
            steps += 1;
            assert!(steps < 50_000, "it goes round in circles");
            self.now = self.now.max(time);
            for (grant, running) in
                self.running.extract_if(.., |_, running| running.end.is_ok_and(|end| end <= time))
            {
                self.admission.observe_run(running.work, self.jobs[&running.work].spec.run);
                self.admission.release(grant);
            }
            self.offer();
            assert!(self.admission.next_deadline().is_none_or(|deadline| deadline > self.now));
        }
        self.now = until;
        self.offer();
    }

    pub fn offer(&mut self) {
        for _ in 0..100 {
            let mut decisions = Vec::new();
            self.admission.revive_offers(self.now, &mut decisions);
            self.admission.assert_invariants();
            let requeued: Vec<_> =
                decisions.into_iter().filter_map(|decision| self.carry_out(decision)).collect();
            for work in &requeued {
                self.admission.queue_tasks(*work, self.jobs[work].spec.request, self.jobs[work].waiting);
            }
            if requeued.is_empty() {
                return;
            }
        }
        panic!("offers do not settle");
    }

    /// Returns work that has tasks to queue again.
    fn carry_out(&mut self, decision: Decision) -> Option<WorkId> {
        let now = self.now;
        match decision {
            Decision::StartTask { work, grant, executor } => {
                assert!(self.admission.is_eligible(executor, self.jobs[&work].spec.request.rules));
                self.start(work, &[grant], 1)
            }
            Decision::StartGang { work, shares } => {
                let spec = &self.jobs[&work].spec;
                for (group, slots) in spec.slots.iter().enumerate() {
                    assert_eq!(
                        shares.iter().map(|share| share.counts[group]).sum::<u32>(),
                        slots.count,
                        "part of a gang"
                    );
                    for share in shares.iter().filter(|share| share.counts[group] > 0) {
                        assert!(
                            self.admission.is_eligible(share.executor, slots.rules)
                                && (!slots.apart || share.counts[group] == 1)
                        );
                    }
                }
                self.start(work, &shares.iter().map(|share| share.grant).collect::<Vec<_>>(), spec.tasks);
            }
            Decision::Pause(grant) => {
                let running = self.running.get_mut(&grant).unwrap();
                assert!(self.jobs[&running.work].spec.request.pausable);
                running.end = Err(running.end.unwrap() - now);
            }
            Decision::Resume(grant) => {
                _ = self
                    .running
                    .entry(grant)
                    .and_modify(|running| running.end = Ok(now + running.end.unwrap_err()))
            }
            Decision::Evict(grant) => {
                let work = self.running.remove(&grant).unwrap().work;
                let job = self.jobs.get_mut(&work).unwrap();
                assert!(job.spec.request.restartable);
                (job.waiting, job.evictions) = (job.waiting + 1, job.evictions + 1);
                self.admission.release(grant);
                return Some(work);
            }
            Decision::FallBack(work) => return Some(work),
        }
        None
    }

    fn start(&mut self, work: WorkId, grants: &[GrantId], tasks: u32) {
        let job = self.jobs.get_mut(&work).unwrap();
        job.waiting -= tasks;
        job.started.get_or_insert(self.now);
        self.running
            .extend(grants.iter().map(|&grant| (grant, Running { work, end: Ok(self.now + job.spec.run) })));
    }

    pub fn why(&self, work: WorkId) -> Wait {
        self.admission.why(work).expect("it is waiting").wait
    }

    pub fn grants(&self, work: WorkId) -> Vec<GrantId> {
        self.running
            .iter()
            .filter(|(_, running)| running.work == work && running.end.is_ok())
            .map(|(&grant, _)| grant)
            .collect()
    }

    pub fn running(&self, work: WorkId) -> usize {
        self.grants(work).len()
    }

    pub fn is_running(&self, work: WorkId) -> bool {
        self.running(work) > 0
    }

    pub fn is_finished(&self, work: WorkId) -> bool {
        self.jobs[&work].waiting == 0 && self.running.values().all(|running| running.work != work)
    }

    /// In seconds.
    pub fn started(&self, work: WorkId) -> Option<u64> {
        self.jobs[&work].started.map(|time| time.seconds() as u64)
    }

    pub fn holders(&self) -> Vec<Option<WorkId>> {
        (0..self.executors)
            .map(|id| self.admission.usage(ExecutorId(id)).reserved.map(|(work, _)| work))
            .collect()
    }
}
