//! All or nothing, in order, reserve and drain, and impossible gangs.

use gangway_admission::Wait;
use gangway_common::ExecutorId;

use crate::harness::{Cluster, FOR_EVER, Spec, THRESHOLD, blocking, gang, seconds};

#[test]
fn a_starved_gang_drains_the_cluster() {
    let mut cluster = Cluster::new().executors(2, 4);
    let sweep = cluster.submit(blocking(100).seconds(8));
    let wide = cluster.submit(gang(8).seconds(9));
    assert!(matches!(cluster.why(wide), Wait::Queued { missing: 8, .. }));
    cluster.advance(THRESHOLD);
    assert_eq!(cluster.why(wide), Wait::Draining { missing: 8 });
    cluster.advance(seconds(3));
    assert!(cluster.is_running(wide) && !cluster.is_running(sweep));
}

#[test]
fn a_gang_starts_when_the_tasks_that_ran_at_its_threshold_end_however_many_small_jobs_starve() {
    let mut cluster = Cluster::new().executors(1, 8);
    (1..=8).for_each(|run| _ = cluster.submit(blocking(1).seconds(run)));
    let wide = cluster.submit(gang(8));
    (0..200)
        .for_each(|index| _ = cluster.submit(if index % 2 == 0 { gang(1) } else { blocking(1) }.seconds(7)));
    cluster.advance(seconds(60));
    assert_eq!(cluster.started(wide), Some(4 + 7));
}

#[test]
fn gangs_start_oldest_first_and_higher_priorities_before_them() {
    let mut cluster = Cluster::new().executors(1, 2);
    let gangs = [0, 0, 0, 1].map(|priority| cluster.submit(gang(2).seconds(10).priority(priority)));
    cluster.advance(seconds(60));
    assert_eq!(gangs.map(|gang| cluster.started(gang).unwrap()), [0, 20, 30, 10]);
}

#[test]
fn work_that_fits_passes_a_gang_only_until_it_is_starved() {
    let mut cluster = Cluster::new().executors(1, 4);
    cluster.submit(blocking(1).seconds(20));
    let wide = cluster.submit(gang(4));
    let early = cluster.submit(gang(2));
    cluster.advance(THRESHOLD);
    let (late, task) = (cluster.submit(gang(2)), cluster.submit(blocking(1)));
    cluster.advance(THRESHOLD);
    assert_eq!(cluster.started(early), Some(0));
    assert_eq!(
        [cluster.why(late), cluster.why(task)],
        [Wait::Behind { holder: wide }, Wait::Reserved { holder: wide }]
    );
}

#[test]
fn the_rest_of_the_cluster_works_on_and_a_younger_gang_reserves_what_is_left() {
    let mut cluster = Cluster::new().executors(3, 4);
    (0..3)
        .for_each(|_| _ = [cluster.submit(blocking(1).seconds(50)), cluster.submit(blocking(3).seconds(2))]);
    let sweep = cluster.submit(blocking(1000).seconds(2));
    let gangs = [0; 2].map(|_| cluster.submit(gang(1).vcores(4)));
    cluster.advance(seconds(10));
    assert_eq!(cluster.holders().iter().flatten().count(), 2);
    assert!(gangs.iter().all(|&gang| cluster.why(gang) == Wait::Draining { missing: 1 }));
    assert_eq!(cluster.running(sweep), 3);
}

#[test]
fn a_reservation_moves_to_where_room_appears() {
    let mut cluster = Cluster::new();
    for run in [100, 8, 100] {
        cluster.add_executor(2);
        cluster.submit(blocking(2).seconds(run));
    }
    let pair = cluster.submit(gang(1).vcores(2));
    cluster.submit(blocking(100).seconds(100));
    cluster.advance(seconds(10));
    assert_eq!(cluster.started(pair), Some(8));
}

#[test]
fn what_a_gang_held_until_it_fell_back_goes_to_every_younger_one_that_can_use_it() {
    let mut cluster = Cluster::new();
    for running in [1, 1, 4, 4] {
        let at = cluster.used().len();
        cluster.add_described(4, &format!("at={at}"));
        cluster.submit_with(blocking(running).seconds(50), &format!("node_selector: {{at: '{at}'}}"));
    }
    cluster.submit(Spec { fallback_after: Some(seconds(10)), ..gang(2).vcores(4) });
    cluster.advance(THRESHOLD);
    let [_, small] = [4, 3].map(|vcores| cluster.submit(gang(1).vcores(vcores)));
    cluster.submit(blocking(100).seconds(50));
    cluster.advance(seconds(9));
    assert_eq!(cluster.started(small), Some(10));
}

#[test]
fn a_reservation_ends_when_its_gang_is_cancelled_or_can_no_longer_fit() {
    let mut cluster = Cluster::new().executors(2, 2);
    cluster.submit(blocking(2).seconds(FOR_EVER));
    let [first, second] = [0; 2].map(|_| cluster.submit(gang(4)));
    cluster.advance(THRESHOLD);
    assert_eq!(cluster.holders(), [Some(first); 2]);
    cluster.cancel(first);
    assert_eq!(cluster.holders(), [Some(second); 2]);
    cluster.admission.set_available(ExecutorId(0), false);
    let task = cluster.submit(blocking(1));
    assert!(cluster.is_running(task) && cluster.holders() == [None; 2]);
}

#[test]
fn impossible_gangs_hold_nothing_and_hide_nobody() {
    let mut cluster = Cluster::new().executors(1, 4);
    let hopeless: Vec<_> = (0..1000).map(|index| cluster.submit(gang(5 + index % 40))).collect();
    cluster.advance(THRESHOLD * 2);
    let (small, wide) = (cluster.submit(blocking(100).seconds(6)), cluster.submit(gang(4)));
    assert!(cluster.is_running(small) && matches!(cluster.why(hopeless[0]), Wait::Impossible(_)));
    assert_eq!(cluster.admission.why(wide).unwrap().ahead, 0);
    cluster.advance(seconds(10));
    assert_eq!(cluster.started(wide), Some(16));
}
