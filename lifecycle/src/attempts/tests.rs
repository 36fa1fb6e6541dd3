use gangway_admission::Decision;
use gangway_common::protocol::Failure;

use super::*;
use crate::blame::Blame;
use crate::queues::Queues;
use crate::testing::{Floor, end, task};

/// Submits a job of one stage to two executors, and returns the first thing that admission does about it.
fn place(floor: &mut Floor, stage: &str) -> (JobId, [ExecutorId; 2], Decision) {
    let (executors, job) = ([floor.executor("a"), floor.executor("b")], floor.submit(stage));
    let (Floor { agenda, admission, jobs, fleet }, mut decisions) = (floor, Vec::new());
    Queues::default().offer(&jobs[job], StageId(0), fleet, &mut Blame::default(), admission, agenda);
    admission.revive_offers(agenda.now(), &mut decisions);
    (job, executors, decisions.remove(0))
}

fn prepare_gang(floor: &mut Floor, attempts: &mut Attempts) -> (AttemptId, [ExecutorId; 2]) {
    let (_, executors, decision) = place(floor, "{name: a, tasks: 2, gang: true, run: a}");
    let Decision::StartGang { work, shares } = decision else { panic!("the gang was not placed") };
    let Floor { agenda, admission, jobs, fleet } = floor;
    (attempts.prepare_gang(work.into(), &shares, jobs, fleet, admission, agenda).attempt, executors)
}

fn used(floor: &Floor) -> u32 {
    floor.fleet.ids().map(|id| floor.admission.usage(id).used.vcores).sum()
}

#[test]
fn a_gang_starts_when_all_have_accepted_and_one_failure_stops_the_rest() {
    let (mut floor, mut attempts) = (Floor::new(), Attempts::default());
    let (id, executors) = prepare_gang(&mut floor, &mut attempts);
    for (executor, starts) in executors.into_iter().zip([0, 2]) {
        attempts.accept_share(id, executor, Accepted::default(), &mut floor.jobs, &mut floor.agenda);
        assert_eq!(
            floor.orders().iter().filter(|(_, order)| matches!(order, Order::Start { .. })).count(),
            starts
        );
    }
    let mut end_member = |floor: &mut Floor, index, outcome| {
        attempts.end(
            id,
            task(0, index),
            end(outcome),
            &mut floor.jobs,
            &mut floor.admission,
            &mut floor.agenda,
        )
    };
    assert!(end_member(&mut floor, 0, Outcome::Failed(Failure::Exit(1))).is_none());
    assert!(matches!(floor.orders()[..], [(_, Order::Stop { .. })]));
    assert_eq!(used(&floor), 1);
    assert!(matches!(end_member(&mut floor, 1, Outcome::Stopped), Some(Over::Gang(_))));
    assert_eq!(used(&floor), 0);
}

#[test]
fn a_gang_that_one_executor_does_not_answer_lets_go_and_has_that_one_avoided() {
    let (mut floor, mut attempts) = (Floor::new(), Attempts::default());
    let (id, executors) = prepare_gang(&mut floor, &mut attempts);
    attempts.hear_from_share(id, executors[0], &mut floor.agenda);
    attempts.give_up_preparing(id, &mut floor.jobs, &mut floor.admission, &mut floor.agenda);
    assert_eq!(executors.map(|id| floor.admission.usage(id).avoided), [false, true]);
    assert_eq!((used(&floor), floor.jobs[JobId(1)][StageId(0)].waiting()), (0, 2));
}

#[test]
fn prefetched_tasks_hold_one_vcore_until_the_last_has_ended() {
    let (mut floor, mut attempts) = (Floor::new(), Attempts::default());
    let (job, _, decision) = place(&mut floor, "{name: a, tasks: 3, run: a}");
    let Decision::StartTask { executor, grant, .. } = decision else { panic!("no task was placed") };
    let Floor { agenda, admission, jobs, fleet } = &mut floor;
    let ids = [0, 1]
        .map(|index| attempts.dispatch((job, task(0, index)), (executor, grant), jobs, fleet, agenda).id);
    assert_eq!(attempts.live_tasks(&jobs[job], StageId(0)), 1);
    for (id, still_used) in ids.into_iter().zip([1, 0]) {
        assert!(attempts.end(id.attempt, id.task, end(Outcome::Returned), jobs, admission, agenda).is_some());
        assert_eq!(admission.usage(executor).used.vcores, still_used);
    }
}
