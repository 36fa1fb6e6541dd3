use gangway_common::Amounts;

use super::*;
use crate::testing::Floor;

fn pool(floor: &mut Floor, min_executors: u32, initial_executors: u32) -> Pools {
    let (name, idle_timeout) = ("p".into(), Some(Duration::from_secs(5)));
    let settings = PoolSettings {
        name,
        min_executors,
        initial_executors,
        max_executors: 4,
        idle_timeout,
        ..Default::default()
    };
    let mut pools = Pools::default();
    pools.add(settings, &mut floor.agenda);
    pools
}

/// Returns the executors that are let go.
fn review(pools: &mut Pools, Floor { agenda, admission, jobs, fleet }: &mut Floor) -> Vec<ExecutorId> {
    let (attempts, questions, briefings, handovers) = &Default::default();
    pools.review(Demand { jobs, attempts, questions, briefings, handovers, admission }, fleet, agenda)
}

fn requested(pools: &Pools) -> Vec<String> {
    pools.all()[0].requests().map(|(name, _)| name.clone()).collect()
}

#[test]
fn idle_executors_go_after_their_timeout_down_to_the_minimum() {
    let mut floor = Floor::new();
    let mut pools = pool(&mut floor, 1, 3);
    review(&mut pools, &mut floor);
    assert_eq!(requested(&pools), ["p-1-1", "p-1-2", "p-1-3"]);
    for name in requested(&pools) {
        let id = floor.executor(&name);
        pools.note_arrival(id, floor.fleet.registration(id), floor.agenda.now());
    }
    for (seconds, released) in [(0, 0), (4, 0), (1, 2), (60, 0)] {
        floor.pass(seconds);
        assert_eq!(review(&mut pools, &mut floor).len(), released);
    }
}

#[test]
fn a_launch_that_fails_is_made_again_after_a_pause_and_in_the_next_slot() {
    let mut floor = Floor::new();
    let mut pools = pool(&mut floor, 1, 0);
    review(&mut pools, &mut floor);
    pools.hear("p-1-1", LaunchNews::Failed("no quota".into()), &mut floor.agenda);
    pools.hear("p-1-1", LaunchNews::Stopped, &mut floor.agenda);
    review(&mut pools, &mut floor);
    assert!(requested(&pools).is_empty());
    floor.pass(1);
    review(&mut pools, &mut floor);
    assert_eq!(pools.all()[0].launches()["p-1-2"].slot, 1);
}

#[test]
fn an_executor_that_is_not_what_its_pool_now_offers_goes_at_once() {
    let mut floor = Floor::new();
    let (mut pools, id) = (pool(&mut floor, 1, 0), floor.executor("p-0-1"));
    let offer = Some((Amounts::vcores(64), Default::default()));
    let stored = StoredLaunch { pool: "p".into(), slot: 0, stopping: false, offer };
    pools.restore("p-0-1".into(), stored, &mut floor.fleet, &mut floor.agenda);
    assert_eq!((review(&mut pools, &mut floor), requested(&pools).len()), (vec![id], 1));
}
