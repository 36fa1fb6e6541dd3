//! The cost of one event (a grant ends, and offers are revived) on a full cluster with a deep queue.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use gangway_admission::{
    Admission, Decision, GangRequest, GrantId, Resources, RulesId, Settings, Slots, TaskRequest, WorkId,
};
use gangway_common::placement::{Rules, Traits};
use gangway_common::{Amounts, ExecutorId, JobId, Time};

const VCORES: u32 = 16;
const EVENTS: usize = 100_000;

#[derive(Clone, Copy)]
enum Layout {
    Uniform,
    /// Each job selects one of 50 sets of labels and taints.
    Disjoint,
    /// Each job tolerates the taints of 10 of the 50 sets, and no two groups of jobs the same 10.
    Overlapping,
}

const SETS: u64 = 50;

impl Layout {
    fn traits(self, executor: u64) -> Traits {
        let set = executor % SETS;
        match self {
            Layout::Uniform => Traits::default(),
            _ => Traits {
                labels: [("team".into(), set.to_string()), ("zone".into(), (set % 3).to_string())].into(),
                taints: vec![format!("team={set}:NoSchedule").parse().unwrap()],
            },
        }
    }

    fn rules(self, set: u64) -> Rules {
        let tolerate =
            |sets| (set..set + sets).map(|set| format!("team={}", set % SETS).parse().unwrap()).collect();
        match self {
            Layout::Uniform => Rules::default(),
            Layout::Disjoint => Rules {
                node_selector: [("team".into(), set.to_string())].into(),
                tolerations: tolerate(1),
                ..Rules::default()
            },
            Layout::Overlapping => Rules { tolerations: tolerate(10), ..Rules::default() },
        }
    }
}

/// Each gang that starts is replaced, so the queues keep their length.
struct Busy {
    admission: Admission,
    rules: Vec<RulesId>,
    now: Time,
    running: VecDeque<GrantId>,
    jobs: u64,
}

impl Busy {
    fn new(
        layout: Layout,
        time_limit: Option<Duration>,
        executors: u64,
        blocking_jobs: u64,
        gangs: u64,
    ) -> Busy {
        let mut admission = Admission::new(Settings::default());
        (0..executors).for_each(|id| {
            admission.add_executor(ExecutorId(id), Amounts::vcores(VCORES), layout.traits(id))
        });
        let rules = (0..SETS)
            .map(|set| admission.hold_rules(&layout.rules(set), &Amounts::default()).unwrap())
            .collect();
        let mut busy = Busy { admission, rules, now: Time::ZERO, running: VecDeque::new(), jobs: 0 };
        for _ in 0..blocking_jobs {
            let (work, rules) = busy.next_work();
            let request =
                TaskRequest { each: Resources::vcores(1), rules, time_limit, ..TaskRequest::default() };
            busy.admission.queue_tasks(work, request, u32::MAX);
        }
        busy.offer();
        (0..gangs).for_each(|_| busy.queue_gang());
        busy.now = busy.now + Settings::default().starvation_threshold;
        busy
    }

    fn next_work(&mut self) -> (WorkId, RulesId) {
        self.jobs += 1;
        (WorkId { job: JobId(self.jobs), part: 0 }, self.rules[(self.jobs % SETS) as usize])
    }

    fn queue_gang(&mut self) {
        let (work, rules) = self.next_work();
        let slots = vec![Slots { rules, ..Slots::new(Resources::vcores(1), 2 << (self.jobs % 7 % 6)) }];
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

fn main() {
    println!(
        "{:>9} {:>8} {:12} {:28} {:>9} {:>9} {:>9}",
        "executors", "jobs", "labels", "waiting", "mean µs", "p99 µs", "p99.9 µs"
    );
    let layouts = [
        ("uniform", Layout::Uniform, 100),
        ("uniform", Layout::Uniform, 10_000),
        ("disjoint", Layout::Disjoint, 10_000),
        ("overlapping", Layout::Overlapping, 10_000),
    ];
    for (name, layout, executors) in layouts {
        let (jobs, hour) = (10 * executors, Some(Duration::from_secs(3600)));
        for (work, gangs, time_limit) in [
            ("blocking", 0, None),
            ("half starved gangs", jobs / 2, None),
            ("the same, with time limits", jobs / 2, hour),
        ] {
            let mut busy = Busy::new(layout, time_limit, executors, jobs - gangs, gangs);
            let mut times: Vec<_> = (0..EVENTS)
                .map(|_| {
                    let began = Instant::now();
                    busy.event();
                    began.elapsed().as_secs_f64() * 1e6
                })
                .collect();
            times.sort_by(f64::total_cmp);
            let (mean, p99, p999) = (
                times.iter().sum::<f64>() / EVENTS as f64,
                times[EVENTS * 99 / 100],
                times[EVENTS * 999 / 1000],
            );
            println!("{executors:9} {jobs:8} {name:12} {work:28} {mean:9.1} {p99:9.1} {p999:9.1}");
        }
    }
}
