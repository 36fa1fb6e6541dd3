use super::*;
use crate::fixtures::{at, fair, gang, task, work};
use crate::inventory::tests::{executors, run};
use crate::order::tests::waiting;

/// The reservations of these gangs, made in this order.
pub fn reserved(inventory: &mut Inventory, gangs: &[&Gang]) -> Reservations {
    let mut reservations = Reservations::new(fair());
    follow(&mut reservations, inventory);
    gangs.iter().for_each(|gang| reserve(&mut reservations, gang, inventory).unwrap());
    reservations
}

fn reserve(reservations: &mut Reservations, gang: &Gang, inventory: &Inventory) -> Result<(), Refusal> {
    reservations.reserve(gang, inventory.kinds().eligible_for(&gang.shape.slots), inventory, at(5))
}

fn follow(reservations: &mut Reservations, inventory: &mut Inventory) {
    while let Some(change) = inventory.next_change() {
        reservations.follow_inventory(change, inventory);
    }
}

#[test]
fn a_gang_reserves_where_least_is_missing_and_moves_to_where_room_appears() {
    let (mut inventory, gang) = (executors(&[4, 4]), waiting(1, gang(1, 4)));
    let large = run(&mut inventory, 0, task(3));
    run(&mut inventory, 1, task(1));
    let mut reservations = reserved(&mut inventory, &[&gang]);
    assert_eq!(reservations[gang.rank].placement(), [(ExecutorId(1), vec![1])]);
    assert_eq!((reservations[gang.rank].missing(), reservations.openings().vcores_in(0)), (1, 1));

    inventory.release(large);
    follow(&mut reservations, &mut inventory);
    reservations.move_to(&[ExecutorId(0)], &inventory.kinds().eligible_for(&gang.shape.slots), &inventory);
    assert!(reservations[gang.rank].is_covered() && reservations.holder(ExecutorId(1)).is_none());
    assert_eq!(reservations.openings().vcores_in(0), 3);
}

#[test]
fn an_older_gang_takes_from_a_younger_one_and_never_the_other_way() {
    let (mut inventory, [older, younger]) = (executors(&[4]), [1, 2].map(|job| waiting(job, gang(1, 2))));
    let mut reservations = reserved(&mut inventory, &[&younger, &older]);
    assert!(
        reservations.get(younger.rank).is_none() && reservations.holder(ExecutorId(0)) == Some(older.rank)
    );
    assert_eq!(reserve(&mut reservations, &younger, &inventory), Err(Refusal::TooLittleLeft));
    assert_eq!(reserve(&mut reservations, &waiting(0, gang(1, 5)), &inventory), Err(Refusal::Impossible));
}

#[test]
fn a_reservation_goes_whole_when_one_of_its_executors_does() {
    let mut inventory = executors(&[2, 2]);
    let mut reservations = reserved(&mut inventory, &[&waiting(1, gang(4, 1))]);
    inventory.set_available(ExecutorId(0), false);
    follow(&mut reservations, &mut inventory);
    assert!(reservations.is_empty() && reservations.openings().vcores_in(0) == 2);
}

#[test]
fn a_drain_that_keeps_tasks_waiting_stalls_and_its_gang_gives_up_on_what_is_stuck() {
    let (mut inventory, mut queues, gang) = (executors(&[2]), Queues::new(fair()), waiting(1, gang(2, 1)));
    let endless = run(&mut inventory, 0, task(1));
    let mut reservations = reserved(&mut inventory, &[&gang]);
    reservations.changes.clear();
    reservations.watch_drains(&queues, at(5));
    assert_eq!(reservations.next_change(), None);

    queues.queue_tasks(work(2), task(1), 1);
    reservations.watch_drains(&queues, at(10));
    assert_eq!(reservations.next_change(), Some(Change::StallsAt(gang.rank, Some(at(70)))));
    assert_eq!(reservations.give_up(gang.rank, &inventory, &queues, at(70)), [endless]);
    inventory.edit_grant(endless, inventory::Edit::FoundStuck { now: at(70) });
    assert_eq!(reserve(&mut reservations, &gang, &inventory), Err(Refusal::TooLittleLeft));
}
