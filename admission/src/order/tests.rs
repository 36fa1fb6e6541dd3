use gangway_common::ExecutorId;

use super::*;
use crate::fixtures::{at, fair, gang, task, work};
use crate::inventory::Grant;
use crate::inventory::tests::executors;
use crate::request::Decision;
use crate::settings::{Policy, Settings};

/// The gang of this job, as it would wait in the queue.
pub fn waiting(job: u64, request: GangRequest) -> Gang {
    GangQueue::default().insert(work(job), request, false, fair().patience_of_gangs)
}

/// Fills one executor with waiting tasks, as the offers do.
fn fill(queues: &mut Queues, inventory: &mut Inventory) -> (TaskWalk, Vec<Decision>) {
    let (executor, everywhere) = (ExecutorId(0), inventory.kinds().eligible(RulesId::default()).clone());
    let (mut walk, mut decisions) = (TaskWalk::new(0), Vec::new());
    while let Some((work, request)) = walk.next(queues.blocking(), inventory, &everywhere) {
        if !inventory[executor].free().covers(request.each) {
            walk.found_no_room(work, request);
            continue;
        }
        let grant = inventory.add_grant(Grant::task(work, executor, request, at(0)));
        while let Some(change) = inventory.next_change() {
            queues.follow(change, inventory);
        }
        queues.take_task(work);
        walk.started(queues.blocking());
        decisions.push(Decision::StartTask { work, executor, grant });
    }
    (walk, decisions)
}

#[test]
fn jobs_share_evenly_but_under_a_baseline_the_oldest_takes_all() {
    for (policy, shares) in [(Policy::Fair, [3, 3]), (Policy::Greedy, [6, 0])] {
        let mut queues = Queues::new(Strategy::new(Settings { policy, ..Settings::default() }));
        (1..=2).for_each(|job| queues.queue_tasks(work(job), task(1), 1000));
        fill(&mut queues, &mut executors(&[6]));
        assert_eq!([1, 2].map(|job| queues.blocking().running_weight(work(job).job)), shares);
    }
}

#[test]
fn a_large_task_is_passed_over_only_when_smaller_work_starts() {
    let (mut queues, mut inventory) = (Queues::new(fair()), executors(&[2]));
    queues.queue_tasks(work(1), task(3), 1);
    let (walk, decisions) = fill(&mut queues, &mut inventory);
    assert_eq!(walk.passed_over(&decisions, queues.blocking(), &inventory), []);
    queues.queue_tasks(work(2), task(1), 1);
    let (walk, decisions) = fill(&mut queues, &mut inventory);
    assert_eq!(walk.passed_over(&decisions, queues.blocking(), &inventory), [(work(1), task(3))]);
}

#[test]
fn a_gang_that_is_queued_again_leaves_first() {
    let mut queues = Queues::new(fair());
    queues.queue_gang(work(1), gang(2, 1));
    queues.queue_gang(work(1), gang(3, 1));
    let changes: Vec<_> = std::iter::from_fn(|| queues.next_change()).collect();
    let [old, new] = [2, 3].map(|count| waiting(1, gang(count, 1)));
    assert_eq!(changes, [Change::GangQueued(old.clone()), Change::GangLeft(old), Change::GangQueued(new)]);
}

#[test]
fn a_turn_holds_back_no_higher_priority_and_ends_when_no_task_waits() {
    let (mut queues, inventory) = (Queues::new(fair()), executors(&[4]));
    queues.queue_tasks(work(1), task(1), 1);
    queues.owe_turn();
    queues.begin_turn_if_owed();
    let yields = |priority| queues.yields_to_turn(&Shape { priority, ..Shape::default() });
    assert!(yields(0) && !yields(1));
    assert!(!queues.review_debt(&inventory));
    queues.withdraw(work(1));
    assert!(queues.review_debt(&inventory) && !queues.is_turn());
}
