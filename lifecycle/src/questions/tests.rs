use super::*;
use crate::testing::Floor;

const STAGE: StageId = StageId(0);

/// Returns who has been asked.
fn ask(questions: &mut Questions, floor: &mut Floor) -> Vec<ExecutorId> {
    while let Some(due) = questions.next_due() {
        questions.ask(
            due,
            &floor.jobs,
            &floor.fleet,
            &mut Briefings::default(),
            &floor.admission,
            &mut floor.agenda,
        );
    }
    floor
        .orders()
        .into_iter()
        .filter(|(_, order)| matches!(order, Order::Ask { .. }))
        .map(|(to, _)| to)
        .collect()
}

fn job_with_a_question(floor: &mut Floor, questions: &mut Questions) -> JobId {
    let job = floor.submit("{name: a, each: {glob: '/data/*'}, run: a}");
    assert!(questions.raise(&floor.jobs[job], STAGE));
    job
}

#[test]
fn a_question_waits_for_an_executor_and_goes_to_another_if_that_one_is_lost() {
    let (mut floor, mut questions) = (Floor::new(), Questions::default());
    let job = job_with_a_question(&mut floor, &mut questions);
    assert_eq!((ask(&mut questions, &mut floor), questions.waiting_regions(&floor.jobs).len()), (vec![], 1));
    let first = floor.executor("a");
    questions.executors_have_changed();
    assert_eq!(ask(&mut questions, &mut floor), [first]);
    let second = floor.executor("b");
    floor.fleet.disconnect(first, &mut floor.agenda);
    questions.forget_executor(first, &floor.jobs, &mut floor.agenda);
    assert!(questions.raise(&floor.jobs[job], STAGE));
    assert_eq!(ask(&mut questions, &mut floor), [second]);
    assert!(!questions.close(first, &floor.jobs[job], STAGE, &mut floor.agenda));
    assert!(questions.close(second, &floor.jobs[job], STAGE, &mut floor.agenda));
}

#[test]
fn an_error_counts_once_three_executors_have_given_one() {
    let (mut floor, mut questions) = (Floor::new(), Questions::default());
    let job = job_with_a_question(&mut floor, &mut questions);
    _ = ["a", "b", "c", "d"].map(|name| floor.executor(name));
    let mut asked = BTreeSet::new();
    for counts in [false, false, true] {
        let executor = ask(&mut questions, &mut floor)[0];
        let job = &floor.jobs[job];
        assert!(asked.insert(executor) && questions.close(executor, job, STAGE, &mut floor.agenda));
        let answer =
            questions.weigh(executor, (job, STAGE), Err("no".into()), &floor.fleet, &floor.admission);
        assert_eq!(answer.is_some(), counts);
    }
}
