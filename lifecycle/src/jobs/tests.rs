use gangway_common::protocol::{Failure, Outcome};

use super::*;
use crate::testing::{Floor, SHUFFLE, task};

const HERE: ExecutorId = ExecutorId(1);

#[test]
fn only_the_success_that_settles_a_stage_marks_it_and_holds_orders() {
    let mut floor = Floor::new();
    let job = floor.submit(SHUFFLE);
    assert_eq!((floor.changed(), floor.agenda.take_effects().commit_first), (vec![0, 1], true));
    floor.succeed(job, task(0, 0), HERE);
    assert_eq!((floor.changed(), floor.agenda.take_effects().commit_first), (vec![], false));
    floor.succeed(job, task(0, 1), HERE);
    assert_eq!((floor.changed(), floor.agenda.take_effects().commit_first), (vec![0], true));
}

#[test]
fn the_last_failure_of_a_task_stops_its_job_and_a_retry_starts_it_afresh() {
    let mut floor = Floor::new();
    let job = floor.submit("{name: a, retries: 1, run: a}");
    floor.run(job, task(0, 0), HERE, Outcome::Failed(Failure::Exit(3)));
    assert!(floor.jobs[job].is_active());
    floor.run(job, task(0, 0), HERE, Outcome::Failed(Failure::Exit(3)));
    assert!(floor.consequences().contains(&Consequence::JobStopping(job)));
    let Floor { agenda, admission, jobs, .. } = &mut floor;
    assert_eq!(jobs.retry(job, Raise::default(), admission, agenda), Err(RetryError::Unfinished));
    jobs.finish(job, admission, agenda);
    assert_eq!((jobs[job].state(), failed_task(&jobs[job])), (JobState::Failed, Some(task(0, 0))));
    jobs.retry(job, Raise::default(), admission, agenda).unwrap();
    assert_eq!((jobs[job].state(), jobs[job][StageId(0)].waiting()), (JobState::Queued, 1));
}

#[test]
fn lost_output_is_made_again_and_undoes_its_readers_only_if_it_comes_out_otherwise() {
    for (digest, reader) in [(1, TaskState::Succeeded), (2, TaskState::Pending)] {
        let mut floor = Floor::new();
        let job = floor.submit("{name: a, run: a}, {name: b, tasks: 2, from: a, partition: spread, run: b}");
        floor.succeed(job, task(0, 0), HERE);
        floor.succeed(job, task(1, 0), HERE);
        floor.jobs.lose_outputs(job, HERE, &mut floor.agenda);
        floor.jobs.remake_lost_inputs(RegionId { job, leader: StageId(1) }, &mut floor.agenda);
        assert_eq!(floor.jobs[job][StageId(0)].waiting(), 1);
        floor.run(job, task(0, 0), HERE, Outcome::Succeeded { digest });
        assert_eq!(floor.jobs[job][StageId(1)].task(0).state, reader);
    }
}

#[test]
fn replaying_the_records_gives_the_same_job() {
    let mut floor = Floor::new();
    let job = floor.submit(SHUFFLE);
    floor.succeed(job, task(0, 1), HERE);
    floor.run(job, task(0, 0), HERE, Outcome::Interrupted("cut".into()));
    let mut restored = Jobs::default();
    for change in floor.agenda.take_effects().changes {
        let Change::Job(id, record) = change else { panic!("{change:?}") };
        restored.restore(id, record);
    }
    let history = |jobs: &Jobs| format!("{:?}", Vec::from_iter(jobs[job][StageId(0)].tasks()));
    assert_eq!(history(&restored), history(&floor.jobs));
    assert_eq!(Vec::from_iter(restored[job][StageId(0)].waiting_from(0)), [0]);
}
