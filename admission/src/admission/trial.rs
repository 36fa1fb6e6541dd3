//! A seeded caller that tells an `Admission` all manner of things, and carries out its decisions.

use std::collections::BTreeMap;
use std::time::Duration;

use gangway_common::placement::{Rules, Traits, parse_label};
use gangway_common::{Amounts, ExecutorId, JobId, Time};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{
    Admission, Decision, GangRequest, GrantId, Policy, Resources, Settings, Slots, TaskRequest, WorkId,
};

pub struct Trial {
    pub admission: Admission,
    rng: ChaCha8Rng,
    now: Time,
    executors: Vec<ExecutorId>,
    last_executor: u64,
    /// All that was ever queued, with the request for its tasks.
    works: Vec<(WorkId, TaskRequest)>,
    grants: BTreeMap<GrantId, (WorkId, ExecutorId)>,
    evicted: Vec<GrantId>,
}

impl Trial {
    pub fn new(seed: u64) -> Trial {
        let policy = match seed % 8 {
            0 => Policy::Greedy,
            1 => Policy::Drain,
            2 => Policy::Easy,
            _ => Policy::Fair,
        };
        let mut trial = Trial {
            admission: Admission::new(Settings { policy, starvation_threshold: Duration::from_secs(1) }),
            rng: ChaCha8Rng::seed_from_u64(seed),
            now: Time::ZERO,
            executors: Vec::new(),
            last_executor: 0,
            works: Vec::new(),
            grants: BTreeMap::new(),
            evicted: Vec::new(),
        };
        (0..=seed % 5).for_each(|_| trial.add_executor());
        trial
    }

    /// Makes one thing happen, or lets some time pass.
    pub fn step(&mut self) {
        match self.rng.random_range(0..100) {
            0..12 => self.queue_gang(),
            12..22 => self.queue_tasks(),
            22..24 if !self.works.is_empty() => {
                let (work, _) = self.works[self.rng.random_range(0..self.works.len())];
                self.admission.withdraw(work);
            }
            24..26 => self.add_executor(),
            26..31 => self.disturb_executor(),
            31..75 if !self.grants.is_empty() => self.disturb_grant(),
            75..85 if !self.evicted.is_empty() => self.release(self.evicted[0]),
            85..92 => self.now = self.admission.next_deadline().unwrap_or(self.now).max(self.now),
            _ => self.now = self.now + Duration::from_millis(self.rng.random_range(0..3000)),
        }
    }

    pub fn offer(&mut self) -> Vec<Decision> {
        let mut decisions = Vec::new();
        self.admission.revive_offers(self.now, &mut decisions);
        self.admission.assert_invariants();
        for decision in &decisions {
            match *decision {
                Decision::StartTask { work, executor, grant } => {
                    _ = self.grants.insert(grant, (work, executor))
                }
                Decision::StartGang { work, ref shares } => {
                    self.grants.extend(shares.iter().map(|share| (share.grant, (work, share.executor))));
                }
                Decision::Evict(grant) => self.evicted.push(grant),
                Decision::Pause(_) | Decision::Resume(_) | Decision::FallBack(_) => {}
            }
        }
        decisions
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())]
    }

    fn traits(&mut self) -> Traits {
        let (label, taint) = (
            self.pick(&["", "zone=a", "zone=b"]),
            self.pick(&["", "", "", "spot:NoSchedule", "old:PreferNoSchedule"]),
        );
        Traits {
            labels: parse_label(label).into_iter().collect(),
            taints: taint.parse().into_iter().collect(),
        }
    }

    fn with_gpus(&mut self, mut amounts: Amounts, gpus: &[u32]) -> Amounts {
        let gpus = self.pick(gpus);
        if gpus > 0 {
            amounts.named.insert("gpu".into(), gpus);
        }
        amounts
    }

    fn add_executor(&mut self) {
        let capacity = Amounts { memory: 100, ..Amounts::vcores(self.rng.random_range(1..9)) };
        let (capacity, traits) = (self.with_gpus(capacity, &[0, 0, 2]), self.traits());
        self.last_executor += 1;
        self.executors.push(ExecutorId(self.last_executor));
        self.admission.add_executor(ExecutorId(self.last_executor), capacity, traits);
    }

    fn disturb_executor(&mut self) {
        let position = self.rng.random_range(0..self.executors.len());
        let (id, traits) = (self.executors[position], self.traits());
        match self.rng.random_range(0..6) {
            0 if self.executors.len() > 1 => {
                self.admission.remove_executor(self.executors.remove(position));
                self.grants.retain(|_, &mut (_, executor)| executor != id);
                self.evicted.retain(|grant| self.grants.contains_key(grant));
            }
            1 => self.admission.set_traits(id, traits),
            2 => self.admission.avoid(id, self.now + Duration::from_secs(6)),
            other => self.admission.set_available(id, other != 3),
        }
    }

    fn request(&mut self) -> TaskRequest {
        let needs =
            Amounts { memory: self.pick(&[0, 0, 0, 10, 45]), ..Amounts::vcores(self.pick(&[1, 1, 1, 2, 3])) };
        let (needs, mut rules) = (self.with_gpus(needs, &[0, 0, 0, 0, 0, 1]), Rules::default());
        rules.node_selector.extend(parse_label(self.pick(&["", "", "", "", "zone=a"])));
        if self.rng.random_bool(0.2) {
            rules.tolerations.push("spot".parse().unwrap());
        }
        let mut rules = self.admission.hold_rules(&rules, &needs).unwrap();
        if self.rng.random_bool(0.05) {
            rules = self.admission.hold_rules_without(rules, &[self.executors[0]].into());
        }
        TaskRequest {
            priority: self.pick(&[0, 0, 0, 0, 0, 1, -1]),
            each: self.admission.resources(&needs),
            rules,
            time_limit: self.pick(&[None, None, None, Some(5), Some(20), Some(200)]).map(Duration::from_secs),
            pausable: self.rng.random_bool(0.3),
            restartable: self.rng.random_bool(0.2),
        }
    }

    /// A new part of one of a few jobs. Some ask for just what earlier work did.
    fn new_work(&mut self) -> (WorkId, TaskRequest) {
        let work = WorkId { job: JobId(self.rng.random_range(0..6)), part: self.works.len() as u32 };
        let earlier = self.rng.random_range(0..3 * self.works.len() + 1);
        let request = match self.works.get(earlier) {
            Some(&(_, request)) => request,
            None => self.request(),
        };
        self.works.push((work, request));
        (work, request)
    }

    fn queue_tasks(&mut self) {
        let (work, request) = self.new_work();
        self.admission.queue_tasks(work, request, self.rng.random_range(1..12));
    }

    fn queue_gang(&mut self) {
        let (work, request) = self.new_work();
        let (count, apart) = (self.rng.random_range(1..7), self.rng.random_bool(0.1));
        let mut slots = vec![Slots { count, apart, ..request.one_slot() }];
        if self.rng.random_bool(0.2) {
            slots.push(self.request().one_slot());
        }
        let TaskRequest { priority, time_limit, .. } = request;
        let fall_back_at = self.rng.random_bool(0.1).then(|| self.now + Duration::from_secs(10));
        self.admission
            .queue_gang(work, GangRequest { slots, priority, queued_at: self.now, time_limit, fall_back_at });
    }

    fn disturb_grant(&mut self) {
        let grant = self.pick(&Vec::from_iter(self.grants.keys().copied()));
        match self.rng.random_range(0..20) {
            0 => self.admission.mark_ending(grant),
            1 => self.admission.shrink(grant, Resources::vcores(1)),
            2 => self.admission.observe_memory(grant, self.rng.random_range(0..120)),
            _ => self.release(grant),
        }
    }

    fn release(&mut self, grant: GrantId) {
        let (work, _) = self.grants.remove(&grant).unwrap();
        self.evicted.retain(|&evicted| evicted != grant);
        self.admission.observe_run(work, Duration::from_millis(self.rng.random_range(0..3000)));
        self.admission.release(grant);
    }
}
