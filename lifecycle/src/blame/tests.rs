use super::*;
use crate::jobs::verdicts::judge_task;
use crate::testing::{Floor, task};

fn fail(blame: &mut Blame, floor: &mut Floor, job: JobId, executor: ExecutorId, code: i32) -> Verdict {
    let ended = floor.ended(job, task(0, 0), executor, Outcome::Failed(Failure::Exit(code)));
    let verdict = judge_task(&floor.jobs[job], &ended, |id| floor.fleet.name(id)).unwrap();
    blame.weigh_failure(&floor.jobs[job], &ended, verdict, &floor.fleet, &floor.admission, floor.agenda.now())
}

#[test]
fn a_missing_command_costs_a_retry_only_once_every_executor_has_been_tried() {
    let (mut floor, mut blame) = (Floor::new(), Blame::default());
    let (first, second, job) = (floor.executor("a"), floor.executor("b"), floor.submit("{name: a, run: a}"));
    assert!(matches!(fail(&mut blame, &mut floor, job, first, 127), Verdict::Unstarted { .. }));
    assert!(matches!(fail(&mut blame, &mut floor, job, second, 127), Verdict::Failed { last: true, .. }));
}

#[test]
fn a_retry_keeps_off_the_executor_where_it_failed_unless_there_is_no_other() {
    let (mut floor, mut blame) = (Floor::new(), Blame::default());
    let (first, second) = (floor.executor("a"), floor.executor("b"));
    let job = floor.submit("{name: a, retries: 1, run: a}");
    fail(&mut blame, &mut floor, job, first, 1);
    let Floor { agenda, admission, jobs, fleet } = &mut floor;
    let shunned = blame.reconsider(&jobs[job], StageId(0), fleet, admission, agenda).unwrap();
    assert_eq!(shunned, [first].into());
    blame.shun(&jobs[job], StageId(0), shunned, admission);
    assert_eq!(blame.reconsider(&jobs[job], StageId(0), fleet, admission, agenda), None);
    fleet.set_cordoned(second, true, agenda);
    assert_eq!(blame.reconsider(&jobs[job], StageId(0), fleet, admission, agenda), Some(BTreeSet::new()));
}
