//! The real core under crashes, restarts, partitions, delays and duplicates that a seed picks.
//!
//! Safety is checked at every step. Then everything heals, and every job must finish.
//! `GANGWAY_SEEDS=FIRST..END` picks other seeds; a failing seed is a complete bug report.

mod executor;
mod jobs;
mod scheduler;
mod world;

use world::World;

#[test]
fn nothing_is_lost_doubled_or_left_waiting() {
    let range = std::env::var("GANGWAY_SEEDS").unwrap_or("0..1000".into());
    let (first, end) = range.split_once("..").expect("GANGWAY_SEEDS is FIRST..END");
    let (mut jobs, mut succeeded) = (0, 0);
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let Ok(totals) = std::panic::catch_unwind(|| World::new(seed).run()) else {
            panic!("failed with GANGWAY_SEEDS={seed}..{}", seed + 1);
        };
        (jobs, succeeded) = (jobs + totals.0, succeeded + totals.1);
    }
    println!("{succeeded} of {jobs} jobs succeeded");
    assert!(succeeded * 2 >= jobs, "the faults are too harsh to show anything");
}

/// A producer's rerun ends after a restart, before the executor of its reader has reconnected.
#[test]
fn a_reader_that_is_adopted_late_does_not_keep_stale_input() {
    for seed in [202, 768, 2834, 17310] {
        World::new(seed).run();
    }
}

/// The scheduler crashes just after a stale attempt has ended and the next has been launched.
#[test]
fn a_restart_never_finds_two_attempts_of_one_task() {
    World::new(85045).run();
}

/// The scheduler crashes between ordering an eviction and hearing of its end.
#[test]
fn an_evicted_task_that_may_not_run_again_does_not() {
    World::new(11851).run();
}
