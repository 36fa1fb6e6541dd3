use super::*;
use crate::testing::{Floor, SHUFFLE, task};

fn offer(queues: &mut Queues, floor: &mut Floor, job: JobId) {
    let Floor { agenda, admission, jobs, fleet } = floor;
    queues.offer(&jobs[job], StageId(0), fleet, &mut Blame::default(), admission, agenda);
}

#[test]
fn a_stage_is_ready_once_all_that_it_reads_has_succeeded() {
    let mut floor = Floor::new();
    let (executor, job) = (floor.executor("a"), floor.submit(SHUFFLE));
    for (index, is_ready) in [(0, false), (1, true)] {
        floor.succeed(job, task(0, index), executor);
        let (reader, Floor { agenda, jobs, fleet, .. }) = (RegionId { job, leader: StageId(1) }, &mut floor);
        assert_eq!(get_ready(reader, jobs, &mut Questions::default(), fleet.recovery(), agenda), is_ready);
    }
}

#[test]
fn work_is_queued_once_and_within_its_limit_until_its_job_is_forgotten() {
    let (mut floor, mut queues) = (Floor::new(), Queues::default());
    let sweep = floor.submit("{name: a, tasks: 9, max_parallel: 4, run: a}");
    let gang = floor.submit("{name: a, tasks: 2, gang: true, run: a}");
    [sweep, gang, sweep, gang].into_iter().for_each(|job| offer(&mut queues, &mut floor, job));
    let waiting = |floor: &Floor| {
        (floor.admission.waiting_tasks().map(|(_, tasks)| tasks).sum(), floor.admission.waiting_gang_count())
    };
    assert_eq!(waiting(&floor), (4, 1));
    [sweep, gang].into_iter().for_each(|job| queues.forget_job(job, &mut floor.admission));
    assert_eq!(waiting(&floor), (0u32, 0));
}
