//! The real core under faults that a seed picks: crashes, partitions, delays and duplicates, restarts with
//! other settings or another time of day, cordons, taints, pools and broken executors.
//!
//! At every step, safety is checked, and so is that a full rescan finds nothing to do.
//! Then the passing faults end, the lasting ones stay, and every job must finish.
//! `GANGWAY_SEEDS=FIRST..END` picks other seeds; a failing seed is a complete bug report.

mod executor;
mod jobs;
mod ledger;
mod machine;
mod provider;
mod scheduler;
mod stories;
mod world;

use world::World;

#[test]
fn nothing_is_lost_doubled_or_left_waiting() {
    let range = std::env::var("GANGWAY_SEEDS").unwrap_or("0..1000".into());
    let (first, end) = range.split_once("..").expect("GANGWAY_SEEDS is FIRST..END");
    let (mut jobs, mut succeeded, mut failing) = (0, 0, Vec::new());
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        match std::panic::catch_unwind(|| World::new(seed).run()) {
            Ok(totals) => (jobs, succeeded) = (jobs + totals.0, succeeded + totals.1),
            Err(_) => {
                println!("failed with GANGWAY_SEEDS={seed}..{}", seed + 1);
                failing.push(seed);
            }
        }
    }
    println!("{succeeded} of {jobs} jobs succeeded");
    assert_eq!(failing, [0; 0], "these seeds failed");
    assert!(succeeded * 2 >= jobs || jobs < 100, "the faults are too harsh to show anything");
}
