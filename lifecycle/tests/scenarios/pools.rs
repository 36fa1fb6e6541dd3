use std::time::Duration;

use gangway_common::Amounts;
use gangway_common::placement::Traits;
use gangway_lifecycle::{JobState, PoolSettings};

use crate::world::{World, pool};

#[test]
fn a_backlog_doubles_the_requests_up_to_the_maximum_and_idleness_takes_them_to_the_minimum() {
    let mut world = World::new([PoolSettings { min_executors: 1, initial_executors: 2, ..pool(12, 1) }]);
    world.advance(0.5);
    world.submit("{name: s, tasks: 100, run: 10}");
    world.advance(0.5);
    for size in [2, 3, 5, 9, 12, 12] {
        assert_eq!(world.sizes(), [size]);
        world.advance(1.0);
    }
    world.advance(100.0);
    assert_eq!(world.sizes(), [1]);
}

#[test]
fn a_gang_asks_for_all_at_once_and_what_has_arrived_does_not_idle_out() {
    for input in ["null", "data"] {
        let mut world = World::new([pool(8, 1)]);
        world.boot = |launch| Duration::from_secs(3 + 3 * launch);
        let gang = world.submit(&format!("{{name: s, gang: true, tasks: 4, input: {input}, run: 1}}"));
        world.advance(1.5);
        assert!(world.sizes() == [4] && world.awaits_growth(gang));
        world.advance(20.0);
        assert_eq!(
            (world.state(gang), world.launches.len(), world.sizes()),
            (JobState::Succeeded, 4, vec![0])
        );
    }
}

#[test]
fn a_gang_beyond_the_maximum_launches_nothing_and_hides_nobody() {
    let mut world = World::new([pool(2, 2)]);
    let wide = world.submit("{name: s, gang: true, tasks: 6, run: 1}");
    world.advance(10.0);
    assert!(world.launches.is_empty() && !world.awaits_growth(wide));
    let fits = world.submit("{name: s, gang: true, tasks: 4, run: 1}");
    world.advance(10.0);
    assert_eq!((world.state(fits), world.sizes()), (JobState::Succeeded, vec![0]));
}

#[test]
fn only_ready_work_that_a_pool_could_run_is_demand() {
    let spot = Traits {
        labels: [("zone".into(), "a".into())].into(),
        taints: vec!["spot=yes:NoSchedule".parse().unwrap()],
    };
    let gpus = Amounts { named: [("gpu".into(), 2)].into(), ..Amounts::vcores(8) };
    for (stages, sizes) in [
        ("{name: s, tasks: 9, run: 99}", [0, 2]),
        ("{name: s, tasks: 3, run: 99, tolerations: [{key: spot, value: yes}]}", [2, 0]),
        ("{name: s, tasks: 3, run: 99, tolerations: [{key: spot}]}", [0, 1]),
        ("{name: s, tasks: 99, run: 99, tolerations: [{operator: Exists}]}", [4, 4]),
        ("{name: s, tasks: 9, run: 99, node_selector: {zone: a}}", [0, 0]),
        ("{name: s, tasks: 5, run: 99, resources: {gpu: 1}, tolerations: [{operator: Exists}]}", [0, 3]),
        ("{name: s, tasks: 9, run: 99, vcores: 9}", [0, 0]),
        ("{name: s, tasks: 99, run: 99, max_parallel: 8}", [0, 1]),
        ("{name: s, run: 99}, {name: t, after: s, tasks: 99, run: 1}", [0, 1]),
        ("{name: s, tasks: 3, gang: true, tasks_per_executor: 1, run: 99}", [0, 3]),
    ] {
        let mut world = World::new([
            PoolSettings { name: "spot".into(), traits: spot.clone(), ..pool(4, 2) },
            PoolSettings { capacity: gpus.clone(), ..pool(4, 8) },
        ]);
        world.submit(stages);
        world.advance(20.0);
        assert_eq!(world.sizes(), sizes, "{stages}");
    }
}

#[test]
fn a_request_that_never_reports_expires_and_is_made_again_with_backoff() {
    let mut world = World::new([PoolSettings { launch_timeout: Duration::from_secs(5), ..pool(1, 1) }]);
    world.boot = |launch| if launch < 4 { Duration::MAX } else { Duration::ZERO };
    let job = world.submit("{name: s, run: 1}");
    world.advance(60.0);
    let pauses: Vec<_> =
        world.launches.windows(2).map(|pair| (pair[1].1 - pair[0].1).as_secs() - 5).collect();
    assert_eq!((world.state(job), pauses), (JobState::Succeeded, vec![1, 2, 4, 8]));
}

#[test]
fn requests_are_cancelled_with_their_job() {
    let mut world = World::new([pool(4, 1)]);
    world.boot = |_| Duration::MAX;
    let job = world.submit("{name: s, tasks: 9, run: 1}");
    world.advance(9.0);
    world.cluster.cancel(job);
    world.advance(2.0);
    assert_eq!((world.launches.len(), world.sizes()), (4, vec![0]));
}

const SLOW_REDUCE: &str = "{name: map, tasks: 4, run: 6}, {name: reduce, from: map, run: 100}";

#[test]
fn executors_that_only_hold_output_hand_it_over_and_go() {
    let mut world = World::new([pool(4, 1)]);
    let job = world.submit(&format!("{SLOW_REDUCE}, {{name: late, from: map, after: reduce, run: 1}}"));
    world.advance(30.0);
    assert_eq!((world.launches.len(), world.sizes()), (4, vec![1]));
    world.advance(100.0);
    assert_eq!((world.state(job), world.runs, world.sizes()), (JobState::Succeeded, 6, vec![0]));
}

#[test]
fn holders_that_no_peer_can_relieve_stay_until_the_job_ends_or_the_tracking_timeout() {
    for (shuffle_tracking_timeout, size) in [(None, 4), (Some(Duration::from_secs(9)), 1)] {
        let mut world = World::new([PoolSettings { shuffle_tracking_timeout, ..pool(4, 1) }]);
        world.can_copy = false;
        let job = world.submit(SLOW_REDUCE);
        world.advance(30.0);
        assert_eq!(world.sizes(), [size]);
        world.cluster.cancel(job);
        world.advance(4.0);
        assert_eq!(world.sizes(), [0]);
    }
}

#[test]
fn an_executor_goes_when_the_job_that_it_was_asked_about_has_ended() {
    let mut world = World::new([pool(1, 1)]);
    world.answers = false;
    let job = world.submit("{name: s, input: data, run: 1}");
    world.advance(9.0);
    assert_eq!(world.sizes(), [1]);
    world.cluster.cancel(job);
    world.advance(9.0);
    assert_eq!(world.sizes(), [0]);
}
