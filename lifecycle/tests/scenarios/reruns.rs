use std::time::Duration;

use gangway_common::StageId;
use gangway_common::protocol::{Failure, Outcome, Report};
use gangway_lifecycle::{JobState, Raise};

use crate::world::{World, pool};

fn failure() -> Outcome {
    Outcome::Failed(Failure::Other("it broke".into()))
}

fn end_last_task(world: &mut World, outcome: Outcome) {
    let (_, executor, id) = world.running.pop().unwrap();
    world.report(executor, Report::Ended { id, outcome, ran: Duration::ZERO, usage: None });
}

/// The second member fails for want of the first, before the first is reported.
fn shut_down_first_member(world: &mut World) {
    world.report(world.running[0].1, Report::Leaving);
    end_last_task(world, failure());
    end_last_task(world, Outcome::Stopped);
}

#[test]
fn a_gang_runs_again_when_a_member_notices_a_shutdown_first() {
    let mut world = World::new([pool(3, 1)]);
    let job = world.submit("{name: s, gang: true, tasks: 2, run: 10}");
    world.advance(5.0);
    shut_down_first_member(&mut world);
    world.advance(20.0);
    assert_eq!((world.state(job), world.runs), (JobState::Succeeded, 4));
}

#[test]
fn the_time_that_a_region_ran_does_not_count_towards_its_fallback() {
    let mut world = World::new([pool(3, 1)]);
    let job =
        world.submit_file("mode: pipelined\nfallback_after: 20s\nstages: [{name: s, tasks: 2, run: 60}]");
    world.advance(50.0);
    shut_down_first_member(&mut world);
    world.advance(70.0);
    assert_eq!(world.state(job), JobState::Succeeded);
    assert!(!world.cluster.job(job).unwrap().has_fallen_back(StageId(0)));
}

#[test]
fn a_retry_lowers_no_limit_of_a_stage_that_did_not_fail() {
    let mut world = World::new([pool(1, 1)]);
    let job = world.submit(
        "{name: a, run: 9}, {name: large, after: a, run: 1, memory: 9KB, time_limit: 9h},
         {name: small, after: a, run: 1, memory: 1KB, time_limit: 1m}, {name: free, after: a, run: 1}",
    );
    world.advance(5.0);
    end_last_task(&mut world, failure());
    world.advance(1.0);
    world
        .cluster
        .retry(job, Raise { memory: Some(2000), time_limit: Some(Duration::from_secs(3600)) })
        .unwrap();
    let stages = &world.cluster.job(job).unwrap().plan().stages;
    let limits = stages
        .iter()
        .map(|stage| (stage.resources.memory, stage.time_limit.map(|limit| limit.as_secs() / 3600)));
    assert_eq!(limits.collect::<Vec<_>>(), [(2000, Some(1)), (9000, Some(9)), (2000, Some(1)), (0, None)]);
}
