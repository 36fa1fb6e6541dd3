//! Random jobs under random faults, with every output checked against a plain local run.
//!
//! A seed fixes the jobs, the faults and the pauses between them, but not how they meet in time, so a failing
//! seed can take a few runs to fail again. `GANGWAY_CHAOS_SEEDS=0..500` makes a long run.

mod faults;
mod jobs;
mod plain;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use self::faults::{Fault, Site};
use self::jobs::Job;
use crate::harness::{Cluster, Process, sorted, until};

/// Fewer than the losses after which a task fails.
const MOST_FAULTS: usize = 8;

struct Submitted {
    id: String,
    job: Job,
    /// Follows its output from the start.
    reader: Option<Process>,
    is_cancelled: bool,
}

struct Round {
    site: Site,
    submitted: Vec<Submitted>,
    story: Vec<String>,
}

impl Round {
    fn play(&mut self, rng: &mut ChaCha8Rng) {
        self.submit(rng);
        for _ in 0..rng.random_range(3..=MOST_FAULTS) {
            if rng.random_ratio(2, 3) {
                self.submit(rng);
            }
            std::thread::sleep(Duration::from_millis(rng.random_range(0..700)));
            if rng.random_ratio(1, 8) {
                self.cancel(rng);
            } else {
                let fault = Fault::random(rng);
                self.story.push(format!("{fault:?}"));
                self.site.suffer(fault);
            }
        }
        // No job needs more than two executors, so one may stay as it is.
        let left = rng.random_range(0..2 * faults::EXECUTORS);
        self.story.push(format!("mend all executors but number {left}"));
        (0..faults::EXECUTORS)
            .filter(|&executor| executor != left)
            .for_each(|executor| self.site.mend(executor));
        for submitted in &mut self.submitted {
            submitted.check(&self.site);
        }
        self.site.check_at_rest();
    }

    fn submit(&mut self, rng: &mut ChaCha8Rng) {
        let cluster = &self.site.cluster;
        let job = Job::random(cluster, self.submitted.len(), rng);
        let id = cluster.submit(&job.file);
        self.story.push(format!("submit job {id}: {}", job.file));
        let reader =
            rng.random_ratio(1, 2).then(|| cluster.background(&["output", &id], &format!("out{id}")));
        self.submitted.push(Submitted { id, job, reader, is_cancelled: false });
    }

    fn cancel(&mut self, rng: &mut ChaCha8Rng) {
        let (index, retry) = (rng.random_range(0..self.submitted.len()), rng.random());
        let Submitted { id, is_cancelled, .. } = &mut self.submitted[index];
        self.story.push(format!("cancel job {id}, and retry it at once: {retry}"));
        self.site.cluster.gangway(&["cancel", id]).ok();
        *is_cancelled = true;
        if retry {
            // It is refused if the job had succeeded, or is still stopping.
            self.site.cluster.gangway(&["retry", id]);
        }
    }

    fn tell(&self) {
        eprintln!("{}", self.story.join("\n"));
        let cluster = &self.site.cluster;
        eprintln!("{}", cluster.gangway(&["executors"]).stdout);
        for Submitted { id, .. } in &self.submitted {
            eprintln!("{}{}", cluster.gangway(&["status", id]).stdout, cluster.gangway(&["why", id]).stdout);
        }
    }
}

impl Submitted {
    fn check(&mut self, site: &Site) {
        let (cluster, id, expected) = (&site.cluster, &self.id, plain::run(&site.cluster, &self.job));
        self.until_succeeded(site);
        assert_same(&cluster.gangway(&["output", id]).ok(), &expected.output, &format!("job {id}"));
        for (folder, expected) in &expected.folders {
            assert_same(&parts_in(cluster, folder), expected, folder);
        }
        // A reader may give up, but not with a part of the output and a code of 0.
        if self.reader.as_mut().is_some_and(|reader| reader.exit_code() == Some(0)) {
            assert_same(&cluster.read(&format!("out{id}")), &expected.output, &format!("the reader of {id}"));
        }
    }

    /// Retries it after the few endings that are no fault of Gangway's.
    fn until_succeeded(&self, site: &Site) {
        let (cluster, id) = (&site.cluster, &self.id);
        for _ in 0..4 {
            until(&format!("job {id} ends"), || !cluster.json(&["status", id])["finished_at"].is_null());
            let ended = cluster.gangway(&["wait", id]);
            if ended.code == Some(0) {
                return;
            }
            let is_excused = self.is_cancelled && cluster.state(id) == "cancelled"
                || self.reader.is_some() && ended.stderr.contains("was already delivered")
                || site.explains(&ended.stderr);
            assert!(is_excused, "{}", ended.stderr);
            site.mend_programs();
            cluster.gangway(&["retry", id]).ok();
        }
        panic!("job {id} does not succeed");
    }
}

fn parts_in(cluster: &Cluster, folder: &str) -> String {
    let names = cluster.names(folder);
    assert!(names.iter().any(|name| name == "_manifest.json"), "{folder} has only {names:?}");
    let parts = names.iter().filter(|name| name.starts_with("part-"));
    parts.map(|name| cluster.read(&format!("{folder}/{name}"))).collect()
}

#[track_caller]
fn assert_same(found: &str, expected: &str, what: &str) {
    let (found, expected) = (sorted(found), sorted(expected));
    let first = found.iter().zip(&expected).find(|(found, expected)| found != expected);
    assert!(found == expected, "{what} has {} records, not {}; {first:?}", found.len(), expected.len());
}

fn survives(seed: u64) -> bool {
    let mut round = Round { site: Site::new(), submitted: Vec::new(), story: Vec::new() };
    // It owns the round, so that a cluster which is dropped by a panic prints its logs.
    let play = move || {
        let played = catch_unwind(AssertUnwindSafe(|| round.play(&mut ChaCha8Rng::seed_from_u64(seed))));
        if let Err(panic) = played {
            round.tell();
            std::panic::resume_unwind(panic);
        }
    };
    let survived = catch_unwind(AssertUnwindSafe(play)).is_ok();
    if !survived {
        eprintln!("To repeat it: GANGWAY_CHAOS_SEEDS={seed}..{} cargo test --test cluster chaos", seed + 1);
    }
    survived
}

#[test]
fn random_jobs_come_out_right_under_random_faults() {
    let seeds = std::env::var("GANGWAY_CHAOS_SEEDS").unwrap_or("0..6".into());
    let (first, end) = seeds.split_once("..").expect("GANGWAY_CHAOS_SEEDS is a range, such as 0..100");
    let failed: Vec<u64> =
        (first.parse().unwrap()..end.parse().unwrap()).filter(|&seed| !survives(seed)).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}
