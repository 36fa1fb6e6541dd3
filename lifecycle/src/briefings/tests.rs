use super::*;
use crate::testing::{Floor, SHUFFLE, task};

fn send(briefings: &mut Briefings, floor: &mut Floor, to: ExecutorId, job: JobId) -> Vec<Order> {
    briefings.send_stage(to, &floor.jobs[job], StageId(1), &floor.fleet, &mut floor.agenda);
    floor.orders().into_iter().map(|(_, order)| order).collect()
}

#[test]
fn an_executor_is_told_each_thing_once_for_each_connection_and_again_when_it_changes() {
    let (mut floor, mut briefings) = (Floor::new(), Briefings::default());
    let (writer, reader, job) = (floor.executor("a"), floor.executor("b"), floor.submit(SHUFFLE));
    (0..2).for_each(|index| floor.succeed(job, task(0, index), writer));
    for _ in 0..2 {
        briefings.begin(reader, &[], &floor.jobs, &mut floor.agenda);
        let orders = send(&mut briefings, &mut floor, reader, job);
        assert!(
            matches!(orders[..], [Order::Job { .. }, Order::Peer { .. }, Order::Outputs { .. }]),
            "{orders:?}"
        );
        assert!(send(&mut briefings, &mut floor, reader, job).is_empty());
    }
    floor.succeed(job, task(0, 0), reader);
    assert!(matches!(send(&mut briefings, &mut floor, reader, job)[..], [Order::Outputs { .. }]));
    briefings.end_executor(writer, &mut floor.agenda);
    assert!(matches!(floor.orders()[..], [(to, Order::PeerGone(gone))] if (to, gone) == (reader, writer)));
}

#[test]
fn an_executor_that_returns_hosts_the_jobs_that_go_on_and_forgets_the_rest() {
    let (mut floor, mut briefings) = (Floor::new(), Briefings::default());
    let (executor, job) = (floor.executor("a"), floor.submit(SHUFFLE));
    briefings.begin(executor, &[job, JobId(99)], &floor.jobs, &mut floor.agenda);
    assert_eq!(Vec::from_iter(briefings.hosted(executor)), [job]);
    assert!(matches!(floor.orders()[..], [(_, Order::Forget { job: JobId(99) })]));
}
