//! Random clusters and workloads. The harness checks at every step that nothing is overcommitted, that no
//! gang starts in part, and that every reservation is for a whole gang that can fit.

use gangway_admission::{Resources, Slots, TaskRequest};
use gangway_common::ExecutorId;
use gangway_common::placement::Traits;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::harness::{Cluster, Spec, seconds};

#[derive(Clone, Debug)]
enum Step {
    /// With the fields of its tasks, or of each group of its slots.
    Submit(Spec, [&'static str; 2]),
    Advance(u64),
    AddExecutor(u32, &'static str),
    Taint(bool),
    SetAvailable(bool),
    Avoid(u64),
    Cancel(prop::sample::Index),
    ObserveMemory(prop::sample::Index, u64),
}

fn resources() -> impl Strategy<Value = Resources> {
    let (vcores, memory) =
        (prop_oneof![3 => Just(1), 1 => 1..6u32], prop_oneof![3 => Just(0), 1 => 0..70u64]);
    (vcores, memory).prop_map(|(vcores, memory)| Resources { memory, ..Resources::vcores(vcores) })
}

prop_compose! {
    fn spec()(
        slots in prop::collection::vec((resources(), 1..7u32, prop::bool::weighted(0.1)), 0..3),
        (each, tasks, run) in (resources(), 1..30u32, prop_oneof![4 => 0..20u64, 1 => 0..2000u64]),
        (pausable, restartable) in (prop::bool::weighted(0.3), prop::bool::weighted(0.2)),
        (priority, slack) in (prop_oneof![5 => Just(0), 1 => -1..2], prop::option::of(0..100u64)),
    ) -> Spec {
        let time_limit = slack.map(|slack| seconds(run + slack + 1));
        Spec {
            slots: slots.into_iter().map(|(each, count, apart)| Slots { apart, ..Slots::new(each, count) }).collect(),
            tasks,
            request: TaskRequest { priority, each, time_limit, pausable, restartable, ..TaskRequest::default() }, run: seconds(run),
            fallback_after: None,
        }
    }
}

fn fields() -> impl Strategy<Value = &'static str> {
    prop::sample::select(&[
        "",
        "",
        "",
        "node_selector: {zone: a}",
        "resources: {gpu: 1}",
        "tolerations: [{operator: Exists}]",
    ])
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => (spec(), [fields(), fields()]).prop_map(|(spec, fields)| Step::Submit(spec, fields)),
        5 => (0..30u64).prop_map(Step::Advance),
        3 => (1..7u32, prop::sample::select(&["", "zone=a", "zone=b gpu gpu", "zone=a spot:NoSchedule", "gpu old:PreferNoSchedule"])).prop_map(|(vcores, words)| Step::AddExecutor(vcores, words)),
        1 => any::<bool>().prop_map(Step::Taint),
        1 => any::<bool>().prop_map(Step::SetAvailable),
        1 => (0..20u64).prop_map(Step::Avoid),
        1 => any::<prop::sample::Index>().prop_map(Step::Cancel),
        1 => (any::<prop::sample::Index>(), 0..120u64).prop_map(|(job, bytes)| Step::ObserveMemory(job, bytes)),
    ]
}

fn could_fit(cluster: &Cluster, spec: &Spec) -> bool {
    let one_task = [spec.request.one_slot()];
    cluster.admission.could_fit(if spec.slots.is_empty() { &one_task } else { &spec.slots })
}

fn take(cluster: &mut Cluster, step: Step) {
    let works: Vec<_> = cluster.jobs.keys().copied().collect();
    match step {
        Step::Submit(mut spec, fields) => {
            let ruled = fields.map(|fields| cluster.with_fields(spec.clone(), fields).request);
            for (slots, ruled) in spec.slots.iter_mut().zip(ruled) {
                (slots.rules, slots.each.named) = (ruled.rules, ruled.each.named);
            }
            cluster.submit(Spec { request: ruled[0], ..spec });
        }
        Step::Taint(tainted) => cluster.admission.set_traits(
            ExecutorId(0),
            Traits {
                taints: Vec::from_iter("k:NoSchedule".parse().ok().filter(|_| tainted)),
                ..Traits::default()
            },
        ),
        Step::Advance(time) => cluster.advance(seconds(time)),
        Step::AddExecutor(vcores, words) => cluster.add_described(vcores, words),
        Step::SetAvailable(available) => cluster.admission.set_available(ExecutorId(0), available),
        Step::Avoid(time) => cluster.admission.avoid(ExecutorId(0), cluster.now + seconds(time)),
        _ if works.is_empty() => {}
        Step::Cancel(job) => cluster.cancel(*job.get(&works)),
        Step::ObserveMemory(job, bytes) if cluster.jobs[job.get(&works)].spec.slots.is_empty() => {
            cluster
                .grants(*job.get(&works))
                .first()
                .inspect(|&&grant| cluster.admission.observe_memory(grant, bytes));
        }
        Step::ObserveMemory(..) => {}
    }
    cluster.offer();
    for holder in cluster.holders().into_iter().flatten() {
        assert!(could_fit(cluster, &cluster.jobs[&holder].spec));
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_global_rejects: u32::MAX, ..Config::default() })]

    /// `PROPTEST_CASES=100000`, in a release build, is worth a run after any change to the rules.
    #[test]
    fn every_job_that_can_fit_finishes(sizes in prop::collection::vec(1..7u32, 1..5), steps in prop::collection::vec(step(), 1..60)) {
        let mut cluster = Cluster::new();
        sizes.into_iter().for_each(|vcores| cluster.add_executor(vcores));
        steps.into_iter().for_each(|step| take(&mut cluster, step));
        take(&mut cluster, Step::SetAvailable(true));
        cluster.advance(seconds(3_000_000));
        for (&work, job) in &cluster.jobs {
            let fits = could_fit(&cluster, &job.spec);
            prop_assert!(cluster.is_finished(work) || !fits, "{:?}: {:?}", job.spec, cluster.admission.why(work));
        }
    }

    #[test]
    fn an_endless_backlog_starves_no_gang(sizes in prop::collection::vec(1..7u32, 1..4), backlogs in prop::collection::vec(spec(), 1..4), gang in spec()) {
        let mut cluster = Cluster::new();
        sizes.into_iter().for_each(|vcores| cluster.add_executor(vcores));
        prop_assume!(!gang.slots.is_empty() && cluster.admission.could_fit(&gang.slots));
        for backlog in backlogs {
            let run = seconds(backlog.run.as_secs() % 20 + 1);
            cluster.submit(Spec { slots: Vec::new(), tasks: 1 << 30, run, ..backlog }.priority(0));
        }
        let gang = cluster.submit(Spec { request: TaskRequest { priority: 0, ..gang.request }, ..gang });
        cluster.advance(seconds(300));
        prop_assert!(cluster.started(gang).is_some(), "{:?}", cluster.admission.why(gang));
    }
}
