use gangway_admission::{NAMES, Slots, TooManyNames, Wait};
use gangway_common::Amounts;
use gangway_common::placement::Rules;

use crate::harness::{Cluster, FOR_EVER, THRESHOLD, blocking, gang, seconds};

/// Both what is placed and what `why` says are checked.
#[track_caller]
fn is_admitted(executor: &str, fields: &str) -> bool {
    let mut cluster = Cluster::new().described(2, &[executor]);
    let [task, gang] = [blocking(1), gang(1)].map(|spec| cluster.submit_with(spec, fields));
    assert_eq!(cluster.is_running(task), cluster.is_running(gang));
    if let Some(explanation) = cluster.admission.why(task) {
        assert!(matches!(explanation.wait, Wait::Impossible(_)) && explanation.excluded.len() == 1);
    }
    cluster.is_running(task)
}

#[test]
fn tolerations_match_taints_as_in_kubernetes() {
    for (taints, tolerations, admitted) in [
        ("k=v:NoSchedule", "", false),
        ("k=v:NoExecute", "", false),
        ("k=v:PreferNoSchedule", "", true),
        ("k=v:NoSchedule", "{key: k, value: v}", true),
        ("k=v:NoSchedule", "{key: k, value: v, operator: '', effect: ''}", true),
        ("k=v:NoSchedule", "{key: k, value: V}", false),
        ("k=v:NoSchedule", "{key: K, value: v}", false),
        ("k=v:NoSchedule", "{key: k}", false),
        ("k:NoSchedule", "{key: k}", true),
        ("k:NoSchedule", "{key: k, value: v}", false),
        ("k=v:NoSchedule", "{key: k, operator: Exists}", true),
        ("k=v:NoSchedule", "{key: k, operator: Exists, effect: NoExecute}", false),
        ("k=v:NoExecute", "{key: k, operator: Exists, effect: NoSchedule}", false),
        ("k=v:NoSchedule j:NoExecute", "{key: '', operator: Exists}", true),
        ("k=v:NoSchedule j:NoExecute", "{operator: Exists, effect: NoSchedule}", false),
        ("k=v:NoSchedule j:NoSchedule", "{key: k, value: v}", false),
        ("k=true:NoSchedule", "{key: k, value: true}", true),
        ("k:NoExecute", "{key: k, effect: NoExecute, tolerationSeconds: 9}", true),
        ("k:NoExecute", "{key: k, effect: NoExecute, tolerationSeconds: -1}, {operator: Exists}", false),
    ] {
        assert_eq!(
            is_admitted(taints, &format!("tolerations: [{tolerations}]")),
            admitted,
            "{taints} {tolerations}"
        );
    }
}

#[test]
fn affinity_terms_are_ored_and_their_expressions_anded() {
    for (terms, admitted) in [
        ("zone In [a, b]", true),
        ("zone In [A]", false),
        ("zone NotIn [a]", false),
        ("rack NotIn [a]", true),
        ("zone Exists []", true),
        ("zone DoesNotExist []", false),
        ("cores Gt [9]", true),
        ("cores Gt [16]", false),
        ("cores Lt [100]", true),
        ("zone Lt [100]", false),
        ("rack Lt [100]", false),
        ("zone In [a] & cores Lt [2]", false),
        ("zone In [b] | cores Gt [2]", true),
        ("", false),
    ] {
        let expression = |text: &str| {
            let [key, operator, values] = text.splitn(3, ' ').collect::<Vec<_>>()[..] else {
                return String::new();
            };
            format!("{{key: {key}, operator: {operator}, values: {values}}}")
        };
        let term = |text: &str| {
            format!(
                "{{matchExpressions: [{}]}}",
                text.split(" & ").map(expression).collect::<Vec<_>>().join(",")
            )
        };
        let terms = terms.split(" | ").map(term).collect::<Vec<_>>().join(",");
        let fields = format!(
            "affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{terms}]}}}}}}"
        );
        assert_eq!(is_admitted("zone=a cores=16", &fields), admitted, "{terms}");
    }
}

const PREFERS_FAST: &str = "affinity: {nodeAffinity: {preferred: [{weight: 1, preference: {matchExpressions: [{key: fast, operator: Exists}]}}]}}";

#[test]
fn preferences_order_executors_and_exclude_none() {
    let mut cluster = Cluster::new().described(1, &["fast old:PreferNoSchedule", "", "fast"]);
    for used in [[0, 0, 1], [0, 1, 1], [1, 1, 1]] {
        cluster.submit_with(blocking(1), PREFERS_FAST);
        assert_eq!(cluster.used(), used);
    }
}

#[test]
fn a_gang_that_prefers_one_executor_takes_others_too() {
    let mut cluster = Cluster::new().described(1, &["", "fast"]);
    cluster.submit_with(gang(2), PREFERS_FAST);
    assert_eq!(cluster.used(), [1, 1]);
}

#[test]
fn gangs_in_different_parts_of_the_cluster_drain_at_the_same_time() {
    let zones: Vec<_> = (0..20).map(|zone| format!("zone={zone}")).collect();
    let mut cluster = Cluster::new().described(2, &zones.iter().map(String::as_str).collect::<Vec<_>>());
    cluster.submit(blocking(1000).seconds(7));
    let gangs: Vec<_> = (0..20)
        .map(|zone| cluster.submit_with(gang(2), &format!("node_selector: {{zone: {zone}}}")))
        .collect();
    cluster.advance(THRESHOLD);
    assert_eq!(cluster.holders(), gangs.iter().copied().map(Some).collect::<Vec<_>>());
    cluster.advance(seconds(2));
    assert!(gangs.iter().all(|&gang| cluster.is_running(gang)));
}

#[test]
fn what_is_reserved_is_lent_only_to_work_that_may_run_there() {
    let tolerant = "tolerations: [{key: spot}]";
    let mut cluster = Cluster::new().described(2, &["spot:NoSchedule"]);
    cluster.submit_with(blocking(1).seconds(30), tolerant);
    cluster.submit_with(gang(2), tolerant);
    cluster.advance(THRESHOLD);
    let (barred, allowed) =
        (cluster.submit(blocking(1).pausable()), cluster.submit_with(blocking(1).pausable(), tolerant));
    assert!(!cluster.is_running(barred) && cluster.is_running(allowed));
}

#[test]
fn gangs_do_not_starve_tasks_that_only_a_few_executors_can_run() {
    let mut cluster = Cluster::new().executors(9, 2).described(2, &["zone=a"]);
    cluster.submit_with(blocking(18).seconds(FOR_EVER), "affinity: {nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: DoesNotExist}]}]}}}");
    cluster.submit_with(gang(2).seconds(3), "node_selector: {zone: a}");
    let task = cluster.submit_with(blocking(1), "node_selector: {zone: a}");
    for _ in 0..10 {
        cluster.submit_with(gang(2).seconds(3), "node_selector: {zone: a}");
        cluster.advance(seconds(3));
    }
    assert!(cluster.is_finished(task));
}

#[test]
fn a_gang_drains_gpus_while_the_other_vcores_work_on() {
    let mut cluster = Cluster::new().described(8, &["gpu gpu"]);
    let sweep = cluster.submit_with(blocking(1).seconds(7), "resources: {gpu: 1}");
    cluster.submit_with(blocking(100).seconds(2), "resources: {gpu: 1}");
    let (plain, training) =
        (cluster.submit(blocking(1000)), cluster.submit_with(gang(2), "resources: {gpu: 1}"));
    cluster.advance(seconds(6));
    assert!(cluster.is_running(sweep) && cluster.running(plain) >= 5);
    cluster.advance(seconds(1));
    assert!(cluster.is_running(training));
}

#[test]
fn a_paused_task_keeps_its_gpu_so_only_a_restartable_one_gives_it_up() {
    for (holder, starts) in [(blocking(1).pausable(), false), (blocking(1).restartable(), true)] {
        let mut cluster = Cluster::new().described(4, &["gpu"]);
        let holder = cluster.submit_with(holder.seconds(100), "resources: {gpu: 1}");
        let training = cluster.submit_with(gang(1), "resources: {gpu: 1}");
        cluster.advance(THRESHOLD);
        assert_eq!((cluster.is_running(training), cluster.is_running(holder)), (starts, !starts));
    }
}

#[test]
fn jobs_share_by_the_resource_that_each_takes_most_of() {
    let mut cluster = Cluster::new().executors(1, 20);
    let (heavy, light) = (cluster.submit(blocking(9000).memory(15)), cluster.submit(blocking(9000)));
    cluster.advance(seconds(3));
    assert_eq!((cluster.running(heavy), cluster.running(light)), (5, 15));
}

#[test]
fn slots_with_the_least_choice_are_placed_first() {
    let mut cluster = Cluster::new().described(100, &["", "zone=a"]);
    let confined = cluster.with_fields(gang(100), "node_selector: {zone: a}").slots;
    let mut both = gang(100);
    both.slots.extend(confined);
    let both = cluster.submit(both);
    assert!(cluster.is_running(both));
}

#[test]
fn slots_that_are_kept_apart_need_an_executor_each() {
    let (mut cluster, mut spread) = (Cluster::new().executors(2, 8), gang(3));
    spread.slots[0] = Slots { apart: true, ..spread.slots[0] };
    let spread = cluster.submit(spread);
    assert!(matches!(cluster.why(spread), Wait::Impossible(_)));
    cluster.add_executor(1);
    assert_eq!(cluster.used(), [1, 1, 1]);
}

#[test]
fn a_name_that_nothing_asks_for_any_more_makes_room_for_another() {
    let mut admission = Cluster::new().admission;
    let needs = |name: usize| Amounts { named: [(name.to_string(), 1)].into(), ..Amounts::vcores(1) };
    let held: Vec<_> =
        (0..NAMES).map(|name| admission.hold_rules(&Rules::default(), &needs(name)).unwrap()).collect();
    assert_eq!(admission.hold_rules(&Rules::default(), &needs(NAMES)), Err(TooManyNames));
    admission.release_rules(held[3]);
    assert!(admission.hold_rules(&Rules::default(), &needs(NAMES)).is_ok());
}
