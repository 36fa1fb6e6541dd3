use super::*;
use crate::testing::Floor;

fn state(floor: &Floor, id: ExecutorId) -> ExecutorState {
    floor.fleet.state(id, &floor.admission, || false)
}

/// Goes on to the executor's next check.
fn stay_silent(floor: &mut Floor, id: ExecutorId) -> Option<Parting> {
    let due = floor.agenda.next_timer(true).unwrap();
    floor.agenda.advance_to(due);
    floor.fleet.check_silence(id, due, &mut floor.agenda)
}

#[test]
fn a_silent_executor_gets_no_work_after_a_third_of_its_timeout_and_is_given_up_after_all() {
    let mut floor = Floor::new();
    let id = floor.executor("a");
    assert!(stay_silent(&mut floor, id).is_none());
    assert_eq!((floor.agenda.now().seconds(), state(&floor, id)), (10.0, ExecutorState::Disconnected));
    floor.fleet.hear(id, &mut floor.agenda);
    assert_eq!(state(&floor, id), ExecutorState::Ready);
    assert!(stay_silent(&mut floor, id).is_none());
    assert_eq!(stay_silent(&mut floor, id).unwrap().how(), "was silent for 30s");
}

#[test]
fn a_refused_executor_is_given_up_only_once_it_stops_calling() {
    let mut floor = Floor::new();
    let id = floor.executor("a");
    floor.fleet.disconnect(id, &mut floor.agenda);
    floor.pass(5);
    floor.fleet.note_refusal(id, "too old".into(), floor.agenda.now());
    assert_eq!(floor.fleet.fault(id), Some(Fault::Refused("too old".into())));
    while stay_silent(&mut floor, id).is_none() {}
    assert_eq!(floor.agenda.now().seconds(), 35.0);
}

#[test]
fn a_scheduler_that_was_held_up_blames_no_executor_for_it() {
    let mut floor = Floor::new();
    let id = floor.executor("a");
    let due = floor.agenda.next_timer(true).unwrap();
    floor.pass(600);
    assert!(floor.fleet.check_silence(id, due, &mut floor.agenda).is_none());
    assert_eq!(state(&floor, id), ExecutorState::Ready);
}

#[test]
fn a_cordon_goes_with_the_name() {
    let mut floor = Floor::new();
    let first = floor.executor("a");
    floor.fleet.set_cordoned(first, true, &mut floor.agenda);
    floor.fleet.remove(first, &Parting::Left, &mut floor.admission, &mut floor.agenda);
    assert_eq!((floor.fleet.listed(), state(&floor, first)), (vec![first], ExecutorState::Down));
    let second = floor.executor("a");
    assert_eq!((floor.fleet.listed(), state(&floor, second)), (vec![second], ExecutorState::Emptied));
}

#[test]
fn no_more_than_half_of_the_executors_are_set_aside() {
    let mut floor = Floor::new();
    let ids = [floor.executor("a"), floor.executor("b")];
    for (id, job) in ids.into_iter().flat_map(|id| [(id, JobId(1)), (id, JobId(2))]) {
        floor.fleet.convict(id, job, STREAK, "it broke".into(), &mut floor.agenda);
    }
    assert_eq!(ids.map(|id| state(&floor, id)), [ExecutorState::SetAside, ExecutorState::Ready]);
}
