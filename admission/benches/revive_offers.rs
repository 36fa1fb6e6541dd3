//! The cost of one event (a grant ends, and offers are revived) on a full cluster with a deep queue.

use std::collections::VecDeque;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use gangway_admission::{Admission, Decision, GangRequest, GrantId, Settings, Slots, TaskRequest, WorkId};
use gangway_common::{ExecutorId, JobId, Resources, Time};

const VCORES: u32 = 16;

/// Each gang that starts is replaced, so the queues keep their length.
struct Busy {
    admission: Admission,
    now: Time,
    running: VecDeque<GrantId>,
    jobs: u64,
}

impl Busy {
    fn new(executors: u64, blocking_jobs: u64, gangs: u64) -> Busy {
        let mut busy = Busy {
            admission: Admission::new(Settings::default()),
            now: Time::ZERO,
            running: VecDeque::new(),
            jobs: 0,
        };
        (0..executors).for_each(|id| busy.admission.add_executor(ExecutorId(id), Resources::vcores(VCORES)));
        for _ in 0..blocking_jobs {
            let work = busy.next_work();
            busy.admission.queue_tasks(
                work,
                TaskRequest { each: Resources::vcores(1), ..TaskRequest::default() },
                u32::MAX,
            );
        }
        busy.offer();
        (0..gangs).for_each(|_| busy.queue_gang());
        busy.now = busy.now + Settings::default().starvation_threshold;
        busy
    }

    fn next_work(&mut self) -> WorkId {
        self.jobs += 1;
        WorkId { job: JobId(self.jobs), part: 0 }
    }

    fn queue_gang(&mut self) {
        let (work, slots) =
            (self.next_work(), vec![Slots { each: Resources::vcores(1), count: 2 << (self.jobs % 6) }]);
        self.admission.queue_gang(
            work,
            GangRequest { slots, priority: 0, queued_at: self.now, time_limit: None, fall_back_at: None },
        );
    }

    fn offer(&mut self) {
        let mut decisions = Vec::new();
        self.admission.revive_offers(self.now, &mut decisions);
        for decision in decisions {
            match decision {
                Decision::StartTask { grant, .. } => self.running.push_back(grant),
                Decision::StartGang { shares, .. } => {
                    self.running.extend(shares.iter().map(|share| share.grant));
                    self.queue_gang();
                }
                other => unreachable!("{other:?}"),
            }
        }
    }

    fn event(&mut self) {
        self.now = self.now + Duration::from_micros(10);
        self.running.pop_front().inspect(|&grant| self.admission.release(grant));
        self.offer();
    }
}

fn revive_offers(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("revive_offers");
    for (executors, jobs) in [(100, 1_000), (10_000, 100_000)] {
        for (name, gangs) in [("blocking", 0), ("starved_gangs", jobs / 2)] {
            let mut busy = Busy::new(executors, jobs - gangs, gangs);
            let size = format!("{executors} executors, {jobs} jobs");
            group.bench_function(BenchmarkId::new(name, size), |bencher| bencher.iter(|| busy.event()));
        }
    }
}

criterion_group!(benches, revive_offers);
criterion_main!(benches);
