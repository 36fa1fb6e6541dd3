//! Checks the agenda and the indexes against rescans, which take nothing on trust.
//!
//! Two things that the agenda says are rules and not shortcuts, so a rescan that ignored them would decide
//! otherwise. A reservation moves only to an executor that has just gained room. And a starved gang that could
//! not reserve waits with the other gangs until its kinds are reopened.

use std::collections::BTreeMap;
use std::ops::Range;

use gangway_common::Time;

use super::Admission;
use super::trial::Trial;
use crate::fit::Placement;
use crate::order::Rank;
use crate::request::Decision;
use crate::{inventory, order, reserve};

/// `GANGWAY_SEEDS=0..400` is worth a run after a change to the agenda.
fn seeds() -> Range<u64> {
    let seeds = std::env::var("GANGWAY_SEEDS").unwrap_or("0..48".into());
    let (first, end) = seeds.split_once("..").expect("GANGWAY_SEEDS is a range, such as 0..100");
    first.parse().unwrap()..end.parse().unwrap()
}

const STEPS: usize = 300;

/// Works out every outlook and opening afresh, and has the next offers try all work on all executors.
fn forget_what_is_known(admission: &mut Admission) {
    let Admission { inventory, queues, reservations, agenda, .. } = admission;
    queues.forget_impossible();
    reservations.follow_inventory(inventory::Change::Regrouped, inventory);
    for kind in 0..inventory.kinds().count() {
        agenda.follow_reservations(&reserve::Change::Share { kind }, inventory.kinds());
    }
    admission.hand_down_from_reservations();
}

/// All that some offers have decided.
#[derive(Debug, PartialEq)]
struct Outcome {
    decisions: Vec<Decision>,
    reservations: BTreeMap<Rank, Placement>,
    next_deadline: Option<Time>,
}

fn offer(trial: &mut Trial) -> Outcome {
    let decisions = trial.offer();
    let reservations =
        trial.admission.reservations.iter().map(|held| (held.rank(), held.placement())).collect();
    Outcome { decisions, reservations, next_deadline: trial.admission.next_deadline() }
}

/// Runs each seed twice side by side, once as usual and once with a `rescan` before the offers. A run is cut short
/// at a difference that `is_known`, given the usual outcome, the rescan's, and the state after the rescan.
fn compare(
    offers_before: usize,
    rescan: fn(&mut Admission),
    is_known: fn(&Outcome, &Outcome, &Admission) -> bool,
) {
    let mut cut_short = 0;
    for seed in seeds() {
        let (mut usual, mut rescanned) = (Trial::new(seed), Trial::new(seed));
        for step in 0..STEPS {
            usual.step();
            rescanned.step();
            for _ in 0..offers_before {
                assert_eq!(offer(&mut usual), offer(&mut rescanned), "seed {seed}, step {step}");
            }
            rescan(&mut rescanned.admission);
            let (decided, expected) = (offer(&mut usual), offer(&mut rescanned));
            if decided != expected && is_known(&decided, &expected, &rescanned.admission) {
                cut_short += 1;
                break;
            }
            assert_eq!(decided, expected, "seed {seed}, step {step}");
        }
    }
    assert!(cut_short * 10 <= seeds().count(), "{cut_short} runs were cut short");
}

/// A task that has just begun to wait as a gang of one may start beside paused tasks, as it could not before.
/// Nothing is marked for that, so a rescan starts it sooner.
fn starts_beside_paused(decided: &Outcome, expected: &Outcome, admission: &Admission) -> bool {
    let alike =
        decided.decisions.iter().zip(&expected.decisions).take_while(|(one, other)| one == other).count();
    match expected.decisions.get(alike) {
        Some(&Decision::StartTask { executor, .. }) => admission.inventory[executor].has_paused(),
        _ => false,
    }
}

/// A second try at reserving can succeed though nothing was reopened: unlike slots are packed by a heuristic,
/// and what a stuck task holds can shrink.
fn reserves_at_a_second_try(decided: &Outcome, expected: &Outcome, admission: &Admission) -> bool {
    let new = expected.reservations.keys().find(|rank| !decided.reservations.contains_key(rank));
    new.is_some_and(|&rank| {
        admission.reservations[rank].slots().len() > 1 || admission.inventory.grants().any_stuck()
    })
}

#[test]
fn offers_decide_as_they_would_if_they_tried_everything_every_time() {
    compare(0, forget_what_is_known, starts_beside_paused);
}

#[test]
fn offers_leave_nothing_to_find_by_reopening_every_kind() {
    let rescan = |admission: &mut Admission| {
        forget_what_is_known(admission);
        admission.agenda.follow_queues(&order::Change::TurnChanged, admission.inventory.kinds());
    };
    compare(1, rescan, |decided, expected, admission| {
        starts_beside_paused(decided, expected, admission)
            || reserves_at_a_second_try(decided, expected, admission)
    });
}
