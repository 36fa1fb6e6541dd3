use super::*;
use crate::fixtures::{at, gang, task, work};
use crate::request::TaskRequest;

/// Executors with these vcores and 100 bytes of memory, numbered from 0.
pub fn executors(vcores: &[u32]) -> Inventory {
    let mut inventory = Inventory::default();
    for (id, &vcores) in (0..).zip(vcores) {
        inventory.add_executor(
            ExecutorId(id),
            Amounts { memory: 100, ..Amounts::vcores(vcores) },
            Traits::default(),
        );
    }
    inventory
}

/// Starts a task of job 0 at time 0.
pub fn run(inventory: &mut Inventory, executor: u64, request: TaskRequest) -> GrantId {
    inventory.add_grant(Grant::task(work(0), ExecutorId(executor), request, at(0)))
}

fn changes(inventory: &mut Inventory) -> Vec<Change> {
    std::iter::from_fn(|| inventory.next_change()).collect()
}

#[test]
fn every_edit_of_a_grant_is_reported() {
    let mut inventory = executors(&[4]);
    changes(&mut inventory);
    let used = |may_have_more_room| Change::Used { executor: ExecutorId(0), kind: 0, may_have_more_room };
    let grant = run(&mut inventory, 0, task(3));
    assert_eq!(changes(&mut inventory), [Change::TaskStarted(grant), used(false)]);

    inventory.edit_grant(grant, Edit::Pause { now: at(1), review_at: at(9) });
    let paused = Change::Paused { grant, review_at: at(9) };
    assert_eq!(
        changes(&mut inventory),
        [paused, Change::TaskReweighed { work: work(0), from: 3, to: 0 }, used(false)]
    );
    assert!(inventory.executors().resumable().contains(&ExecutorId(0)));

    inventory.release(grant);
    let ended = Change::TaskEnded { work: work(0), weight: 0 };
    assert_eq!(changes(&mut inventory), [Change::NoLongerPaused(grant), ended, used(true)]);
    inventory.assert_invariants();
}

#[test]
fn only_usable_executors_count() {
    let mut inventory = executors(&[4, 4]);
    run(&mut inventory, 0, task(1));
    let (wide, version) = (gang(8, 1).slots, inventory.executors().version());
    assert!(inventory.could_fit(&wide) && inventory.executors().free_vcores() == 7);
    inventory.avoid(ExecutorId(1), at(5));
    assert!(!inventory.could_fit(&wide) && inventory.could_fit_on(&wide, |_| true));
    assert_eq!(inventory.executors().free_vcores(), 3);
    assert_ne!(inventory.executors().version(), version);
}

#[test]
fn executors_are_told_apart_only_by_what_some_rules_look_at() {
    let mut inventory = executors(&[1, 1, 1]);
    let zone = || [("zone".to_owned(), "a".to_owned())].into();
    inventory.set_traits(ExecutorId(0), Traits { labels: zone(), ..Traits::default() });
    assert_eq!(inventory.kinds().count(), 1);
    changes(&mut inventory);

    let in_zone = Rules { node_selector: zone(), ..Rules::default() };
    let in_zone = inventory.hold_rules([(&in_zone, &Amounts::default())]).unwrap()[0];
    assert_eq!(changes(&mut inventory), [Change::Regrouped]);
    let not_last = inventory.hold_rules_without(RulesId::default(), &[ExecutorId(2)].into());
    let eligible = |rules| [0, 1, 2].map(|id| inventory.is_eligible(ExecutorId(id), rules));
    assert_eq!([eligible(in_zone), eligible(not_last)], [[true, false, false], [true, true, false]]);
    assert_eq!(inventory.kinds().count(), 3);
}
