use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use gangway_simulator::workload::scenario;
use gangway_simulator::{Metrics, Policy, Settings, Workload, simulate};

fn read(name: &str, content: impl AsRef<[u8]>) -> Result<Workload, String> {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join(name), content).unwrap();
    gangway_simulator::workload::read(&dir.path().join(name), None).map_err(|error| format!("{error:#}"))
}

/// Job, submit, run, allocated processors, requested processors and requested time.
fn swf(header: &str, rows: &[[f64; 6]]) -> String {
    let row = |[job, submit, run, allocated, requested, limit]: &[f64; 6]| {
        format!(" {job} {submit} -1 {run} {allocated} -1 -1\t{requested} {limit} -1 5 1 1 -1 -1 -1 -1 -1\n")
    };
    format!("; MaxJobs: 1\n{header}\n{}", rows.iter().map(row).collect::<String>())
}

fn starts(workload: &Workload, policy: Policy) -> Vec<f64> {
    let schedule = simulate(workload, Settings { policy, ..Settings::default() });
    let start = |job| schedule.spans.iter().find(|span| span.job == job).unwrap().start.seconds();
    (0..workload.jobs.len() as u32).map(start).collect()
}

#[test]
fn swf_quirks() {
    let rows = [
        [1., 9., 2.5, -1., 4., 10.],
        [2., 3., 50., 2., -1., 20.],
        [3., 4., -1., 2., 2., 20.],
        [4., 5., 0., 1., 1., -1.],
        [5., 6., 9., -1., -1., 9.],
        [6., 7., 9., 5., 5., 9.],
    ];
    let workload = read("log.swf", swf("; MaxNodes: 2\n;MaxProcs: 4", &rows)).unwrap();
    let jobs: Vec<_> =
        workload.jobs.iter().map(|job| (job.name.as_str(), job.seconds.clone(), job.time_limit)).collect();
    assert_eq!(jobs, [("2", vec![50.; 2], Some(20.)), ("4", vec![0.], None), ("1", vec![2.5; 4], Some(10.))]);
    assert_eq!((workload.capacity(), workload.skipped), (4, 3));
    assert_eq!(starts(&workload, Policy::Easy), [3., 5., 53.]);
    assert_eq!(read("log.swf", swf("; MaxNodes: 8", &rows)).unwrap().capacity(), 8);
    assert!(read("log.swf", "; MaxProcs: 4\n1 2 3\n").unwrap_err().contains("line 2: a row has 18 fields"));
}

#[test]
fn easy_backfills_in_order_of_age_and_fair_shortest_first() {
    let rows = [
        [1., 0., 100., 3., 3., 100.],
        [2., 0., 20., 1., 1., 20.],
        [3., 1., 9., 4., 4., 9.],
        [4., 2., 50., 1., 1., 70.],
        [5., 3., 10., 1., 1., 10.],
    ];
    let workload = read("log.swf", swf("; MaxProcs: 4", &rows)).unwrap();
    assert_eq!(starts(&workload, Policy::Easy), [0., 0., 100., 20., 70.]);
    assert_eq!(starts(&workload, Policy::Fair), [0., 0., 100., 30., 20.]);
}

#[test]
fn json_lines_survive_a_round_trip_gzip_and_windows() {
    let (mut workload, mut text) = (scenario("wide", 1, 0.5).unwrap(), Vec::new());
    workload.jobs.truncate(50);
    gangway_simulator::workload::write_jsonl(&workload, &mut text).unwrap();
    let windows = format!("\u{feff}{}", String::from_utf8(text).unwrap().replace('\n', "\r\n\r\n"));
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(windows.as_bytes()).unwrap();
    assert_eq!(read("W.JSONL.GZ", gzip.finish().unwrap()), Ok(workload));
}

#[test]
fn a_bad_workload_is_refused_with_its_line() {
    for (fields, cause) in [
        (r#""mode": "pipelined", "seconds": [1, 1, 1]"#, "job a can never fit"),
        (r#""mode": "blocking", "seconds": [-1]"#, "-1 is not a time"),
        (r#""mode": "blocking", "seconds": []"#, "a job needs 1 to"),
        (r#""mode": "blocking", "seconds": [1], "pauseable": true"#, "unknown field `pauseable`"),
    ] {
        let text =
            format!("{{\"executors\": 1, \"vcores\": 2}}\n\n{{\"name\": \"a\", \"submit\": 0, {fields}}}");
        assert!(read("w.jsonl", text).unwrap_err().contains(&format!("line 3: {cause}")), "{cause}");
    }
}

#[test]
fn fair_beats_draining_for_blocking_jobs_and_greed_for_gangs() {
    let metrics = |policy, pausable| {
        let mut workload = scenario("wide", 1, pausable).unwrap();
        workload.jobs.truncate(300);
        Metrics::of(&workload, &simulate(&workload, Settings { policy, ..Settings::default() }))
    };
    let [greedy, drain, fair] =
        [Policy::Greedy, Policy::Drain, Policy::Fair].map(|policy| metrics(policy, 0.0));
    assert!(fair.blocking_slowdown() < drain.blocking_slowdown() && fair.gang_p99() < greedy.gang_p99());
    let pausing = metrics(Policy::Fair, 1.0);
    assert!(pausing.gang_p99() < drain.gang_p99() && pausing.held_idle == 0.0 && drain.held_idle > 0.0);
}

#[test]
fn a_gang_whose_members_end_a_moment_apart_hands_its_vcores_to_the_next_whole() {
    let lines = r#"{"executors": 1, "vcores": 2}
{"name": "first", "submit": 0, "mode": "pipelined", "seconds": [3, 3.05]}
{"name": "sweep", "submit": 1, "mode": "blocking", "seconds": [100, 100]}
{"name": "next", "submit": 2, "mode": "pipelined", "seconds": [1, 50]}"#;
    assert_eq!(starts(&read("w.jsonl", lines).unwrap(), Policy::Fair), [0., 4.15, 3.05]);
}

#[test]
fn a_pool_idles_half_as_long_as_sparks_rule_and_its_jobs_take_much_the_same() {
    use gangway_simulator::{Scaling, simulate_scaling};
    let mut workload = gangway_simulator::workload::scenario("bursty", 1, 0.0).unwrap();
    workload.jobs.truncate(150);
    let boot_time = std::time::Duration::from_secs(30);
    let [ours, spark] = [Scaling::Gangway(None), Scaling::Spark]
        .map(|rule| simulate_scaling(&workload, Default::default(), rule, boot_time));
    assert!(
        ours.idle <= spark.idle / 2 && ours.mean_job <= spark.mean_job.mul_f64(1.1),
        "{ours:?} {spark:?}"
    );
}
