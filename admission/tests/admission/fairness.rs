//! Lending, pausing, even shares, turns, stalls and fallback.

use gangway_admission::Wait;

use crate::harness::{Cluster, FOR_EVER, Spec, THRESHOLD, blocking, gang, seconds};

#[test]
fn reserved_vcores_are_lent_to_work_that_ends_in_time() {
    let mut cluster = Cluster::new().executors(2, 2);
    cluster.submit(blocking(1).seconds(100).limit(100));
    let wide = cluster.submit(gang(4));
    cluster.advance(THRESHOLD);
    let too_long = [blocking(1).limit(96), blocking(1), gang(2).limit(96)].map(|spec| cluster.submit(spec));
    let short = [blocking(1).limit(95), gang(2).limit(95)].map(|spec| cluster.submit(spec.seconds(95)));
    assert!(
        short.iter().all(|&work| cluster.is_running(work))
            && !too_long.iter().any(|&work| cluster.is_running(work))
    );
    cluster.advance(seconds(100));
    assert_eq!(cluster.started(wide), Some(100));
}

#[test]
fn nothing_is_lent_by_time_limit_while_the_gang_could_start_at_any_moment() {
    let mut cluster = Cluster::new().executors(1, 4);
    cluster.submit(blocking(2).seconds(1000).limit(1000));
    (6..=7).for_each(|run| _ = cluster.submit(blocking(1).seconds(run)));
    let pair = cluster.submit(gang(2));
    cluster.submit(blocking(100).seconds(500).limit(500));
    cluster.advance(seconds(10));
    assert_eq!(cluster.started(pair), Some(7));
}

#[test]
fn pausable_tasks_borrow_reserved_vcores_and_are_paused_when_the_gang_is_covered() {
    let mut cluster = Cluster::new().executors(2, 2);
    cluster.submit(blocking(1).seconds(20));
    let wide = cluster.submit(gang(4).seconds(10));
    cluster.advance(THRESHOLD);
    let sweep = cluster.submit(blocking(3).seconds(100).pausable());
    assert_eq!(cluster.running(sweep), 3);
    cluster.advance(seconds(15));
    assert!(cluster.is_running(wide) && !cluster.is_running(sweep));
    let newcomer = cluster.submit(blocking(4).seconds(100));
    cluster.advance(seconds(10));
    assert_eq!((cluster.running(sweep), cluster.running(newcomer)), (3, 1));
}

#[test]
fn a_gang_must_fit_beside_the_memory_that_paused_tasks_keep() {
    let mut cluster = Cluster::new().executors(1, 2);
    let sweep = cluster.submit(blocking(100).seconds(20).memory(30).pausable());
    let wide = cluster.submit(gang(2).memory(30));
    cluster.advance(THRESHOLD);
    assert!(cluster.running(sweep) == 2 && !cluster.is_running(wide));
    cluster.advance(seconds(15));
    assert_eq!(cluster.started(wide), Some(20));
}

#[test]
fn memory_that_tasks_did_not_declare_counts_once_it_is_seen() {
    let mut cluster = Cluster::new().executors(1, 2);
    let sweep = cluster.submit(blocking(2).seconds(50).pausable());
    cluster.grants(sweep).into_iter().for_each(|grant| cluster.admission.observe_memory(grant, 40));
    let [wide, narrow] = [2, 1].map(|width| cluster.submit(gang(width)));
    cluster.advance(seconds(10));
    assert_eq!(cluster.why(wide), Wait::Draining { missing: 1 });
    cluster.cancel(wide);
    assert!(cluster.is_running(narrow));
}

#[test]
fn tasks_are_restarted_only_where_pausing_cannot_help() {
    for (memory, evictions) in [(10, 0), (40, 2)] {
        let mut cluster = Cluster::new().executors(1, 2);
        let sweep = cluster.submit(blocking(2).seconds(100).memory(40).pausable().restartable());
        let wide = cluster.submit(gang(2).memory(memory));
        cluster.advance(THRESHOLD);
        assert_eq!((cluster.is_running(wide), cluster.jobs[&sweep].evictions), (true, evictions));
    }
}

#[test]
fn a_task_of_a_higher_priority_neither_makes_way_nor_waits_for_a_drain() {
    let mut cluster = Cluster::new().executors(1, 2);
    cluster.submit(blocking(1).seconds(50).pausable().priority(1));
    let wide = cluster.submit(gang(2));
    cluster.advance(THRESHOLD);
    let urgent = cluster.submit(blocking(1).priority(1));
    assert!(cluster.is_running(urgent) && !cluster.is_running(wide));
}

#[test]
fn a_restartable_task_that_is_paused_for_very_long_starts_again_elsewhere() {
    let mut cluster = Cluster::new().executors(1, 1);
    let task = cluster.submit(blocking(1).seconds(100).pausable().restartable());
    cluster.submit(gang(1).seconds(FOR_EVER));
    cluster.advance(seconds(60));
    cluster.add_executor(1);
    cluster.advance(seconds(700));
    assert!(cluster.is_finished(task) && cluster.jobs[&task].evictions == 1);
}

#[test]
fn a_small_job_does_not_wait_for_a_million_task_sweep() {
    for vcores in [1, 8] {
        let mut cluster = Cluster::new().executors(1, vcores);
        cluster.submit(blocking(1_000_000));
        let small = cluster.submit(blocking(4 * vcores));
        cluster.advance(seconds(9));
        assert!(cluster.is_finished(small));
    }
}

#[test]
fn large_jobs_share_evenly_whatever_their_sizes_and_task_lengths() {
    let mut cluster = Cluster::new().executors(3, 4);
    let jobs = [(1_000_000, 1), (500, 7), (3000, 3)]
        .map(|(tasks, run)| cluster.submit(blocking(tasks).seconds(run)));
    cluster.advance(seconds(30));
    assert_eq!(jobs.map(|job| cluster.running(job)), [4; 3]);
}

#[test]
fn a_large_task_is_not_starved_by_small_ones() {
    let mut cluster = Cluster::new().executors(1, 4);
    (1..=4).for_each(|run| _ = cluster.submit(blocking(1).seconds(run)));
    cluster.submit(blocking(1_000_000).seconds(4));
    let large = cluster.submit(blocking(1).vcores(4));
    cluster.advance(seconds(15));
    assert!(cluster.is_finished(large));
}

#[test]
fn blocking_work_gets_a_turn_behind_an_endless_line_of_gangs_and_gangs_get_back_in() {
    // The narrower gangs run on little more than half of the cluster, and reserve the rest.
    for width in [100, 55] {
        let mut cluster = Cluster::new().executors(1, 100);
        let gangs: Vec<_> = (0..300).map(|_| cluster.submit(gang(width).seconds(30))).collect();
        cluster.advance(THRESHOLD);
        let sweep = cluster.submit(blocking(10_000_000).seconds(10));
        cluster.advance(seconds(3000));
        assert!(cluster.jobs[&sweep].waiting < 10_000_000 - 500, "{width}");
        assert!(cluster.is_finished(gangs[50]), "{width}");
    }
}

#[test]
fn a_stalled_drain_lets_go_until_the_task_in_its_way_ends() {
    let mut cluster = Cluster::new().executors(2, 2);
    let endless = cluster.submit(blocking(1).seconds(FOR_EVER));
    let wide = cluster.submit(gang(4));
    let sweep = cluster.submit(blocking(1_000_000).seconds(2));
    cluster.advance(seconds(600));
    assert_eq!((cluster.why(wide), cluster.running(sweep)), (Wait::Stalled, 3));
    let younger = cluster.submit(gang(3));
    cluster.advance(seconds(10));
    assert!(cluster.is_finished(younger));
    cluster.cancel(endless);
    cluster.advance(seconds(3));
    assert!(cluster.is_finished(wide));
}

#[test]
fn patience_doubles_so_that_a_gang_gets_past_tasks_of_any_length() {
    let mut cluster = Cluster::new().executors(1, 2);
    cluster.submit(blocking(1).seconds(1500));
    (0..100).for_each(|_| _ = cluster.submit(blocking(1).seconds(3000)));
    let wide = cluster.submit(gang(2));
    cluster.advance(seconds(30_000));
    assert!(cluster.is_finished(wide));
}

#[test]
fn a_gang_that_falls_back_gives_up_its_reservation() {
    let mut cluster = Cluster::new().executors(1, 4);
    cluster.submit(blocking(1).seconds(100));
    let wide = cluster.submit(Spec { fallback_after: Some(seconds(30)), ..gang(4) });
    cluster.advance(seconds(30));
    assert_eq!((cluster.running(wide), cluster.holders()), (3, vec![None]));
}

#[test]
fn the_estimate_follows_time_limits_through_the_gangs_ahead() {
    let mut cluster = Cluster::new().executors(1, 4);
    let [first, _, third] = [100, 50, 10].map(|limit| cluster.submit(gang(4).seconds(limit).limit(limit)));
    let explanation = cluster.admission.why(third).unwrap();
    assert_eq!((explanation.ahead, explanation.holders), (1, vec![(first.job, 4)]));
    assert_eq!(explanation.estimated_start.unwrap().seconds(), 150.0);
}

#[test]
fn nothing_is_prefetched_that_could_delay_a_starved_gang() {
    let (mut cluster, within) = (Cluster::new().executors(1, 2), std::time::Duration::from_millis(20));
    cluster.submit(blocking(1).seconds(60));
    let sweep = cluster.submit(crate::harness::Spec { run: within / 20, ..blocking(1_000_000) });
    cluster.submit(gang(2));
    cluster.advance(THRESHOLD - 2 * within);
    assert_eq!(cluster.admission.prefetch(sweep, within), 10);
    for _ in 0..3 {
        cluster.advance(within);
        assert_eq!(cluster.admission.prefetch(sweep, within), 0);
    }
}

#[test]
fn large_restartable_tasks_do_not_end_each_other_for_ever() {
    let mut cluster = Cluster::new().executors(1, 4);
    cluster.submit(blocking(1000).seconds(6).restartable());
    let large = cluster.submit(blocking(2).vcores(3).seconds(7).restartable());
    cluster.advance(seconds(60));
    assert!(cluster.is_finished(large) && cluster.jobs[&large].evictions == 0);
}
