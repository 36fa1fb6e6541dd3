//! Reading a job that is retried, deleted or due to expire meanwhile.

use std::io::Read;
use std::process::Stdio;

use futures::TryStreamExt;
use gangway_client::{Client, Error};

use crate::harness::{Cluster, GANGWAY, Process, until};

/// More than the buffers between the scheduler and a reader hold.
const MUCH: usize = 100_000_000;

/// A command whose reader has taken one byte, and takes no more until it is told to.
struct Slow(Process);

impl Slow {
    fn start(cluster: &Cluster, args: &[&str]) -> Slow {
        let mut command = cluster.command(GANGWAY);
        let mut process =
            Process::start(command.args(args).stdout(Stdio::piped()).stderr(cluster.log("slow")));
        process.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        Slow(process)
    }

    /// Its exit code, and how many bytes it gave.
    fn finish(mut self) -> (Option<i32>, usize) {
        let rest = std::io::copy(self.0.0.stdout.as_mut().unwrap(), &mut std::io::sink()).unwrap();
        (self.0.exit_code(), 1 + rest as usize)
    }
}

/// Task 0 fails the first time, and task 1 writes `bytes`.
fn failed_job(cluster: &Cluster, bytes: usize) -> String {
    let job = cluster.submit(&format!(
        "on_failure: continue\nstages: [{{name: a, tasks: 2, run: 'if [ $GANGWAY_TASK = 1 ]; then head -c {bytes} /dev/zero; \
         else [ $GANGWAY_ATTEMPT = 2 ]; echo first; fi'}}]"
    ));
    cluster.gangway(&["wait", &job]).fails_with("code 1");
    job
}

#[test]
fn output_that_lacks_a_task_does_not_exit_0_because_the_job_is_retried_meanwhile() {
    let mut cluster = Cluster::new(&[2], &[]);
    // The scheduler has sent all, or is still sending, or is asked to go on after a restart.
    for (bytes, restart) in [(200_000, false), (MUCH, false), (MUCH, true)] {
        let job = failed_job(&cluster, bytes);
        let slow = Slow::start(&cluster, &["output", &job]);
        cluster.gangway(&["retry", &job]).ok();
        cluster.wait(&job);
        if restart {
            cluster.start_scheduler();
        }
        assert_eq!(slow.finish().0, Some(1), "{bytes} {restart}");
        assert_eq!(Slow::start(&cluster, &["output", &job]).finish(), (Some(0), bytes + "first\n".len()));
    }
    assert!(cluster.read("slow.log").contains("was retried while its output was being read"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_rust_client_ends_the_output_of_a_failed_job_with_an_error() {
    let cluster = Cluster::new(&[2], &[]);
    let job = failed_job(&cluster, 5);
    let mut output = Client::new(&cluster.access("client")).unwrap().output(&job, false);
    assert_eq!(output.try_next().await.unwrap().unwrap()[0].data.len(), 5);
    assert!(matches!(output.try_next().await, Err(Error::JobFailed(job)) if job.error().contains("code 1")));
}

#[test]
fn a_job_does_not_expire_under_its_reader_and_does_afterwards() {
    for flag in ["--keep-jobs=1", "--retention=500ms"] {
        let cluster = Cluster::new(&[1], &[flag]);
        let slow = Slow::start(&cluster, &["run", "--", "head", "-c", &MUCH.to_string(), "/dev/zero"]);
        cluster.run_script("", "true").ok();
        cluster.run_script("", "true").ok();
        until("a later job has expired", || cluster.gangway(&["status", "2"]).code != Some(0));
        assert_eq!(slow.finish(), (Some(0), MUCH), "{}", cluster.read("slow.log"));
        until("the job has expired", || cluster.gangway(&["status", "1"]).code != Some(0));
    }
}

#[test]
fn runs_that_push_each_other_out_all_get_their_output() {
    let cluster = Cluster::new(&[4], &["--keep-jobs=1"]);
    std::thread::scope(|threads| {
        for _ in 0..8 {
            threads.spawn(|| {
                (0..8).for_each(|_| assert_eq!(cluster.gangway(&["run", "--", "echo", "x"]).ok(), "x\n"))
            });
        }
    });
}

#[test]
fn delete_frees_output_logs_and_uploads_for_good_and_fails_a_reader() {
    let mut cluster = Cluster::new(&[2], &[]);
    cluster.run_script("", "echo small").ok();
    let small = cluster.names("state/output");
    cluster.write("own", "1");
    cluster.write("shared", "2");
    let script = format!("seq 100000 >&2; head -c {MUCH} /dev/zero");
    let large = cluster.submit_script("--artifact own --artifact shared", &script);
    let running = cluster.submit_script("--artifact shared", "sleep 1000");
    cluster.wait(&large);
    let slow = Slow::start(&cluster, &["output", &large]);
    let deleted = cluster.gangway(&["delete", &running, "99", &large]);
    deleted.fails_with("has not finished").fails_with("no job 99").fails_with("job 2 is deleted");
    assert_eq!((cluster.names("state/output"), cluster.names("state/uploads").len()), (small, 1));
    assert_eq!(slow.finish().0, Some(1));
    assert!(cluster.read("slow.log").contains("job 2 is no longer kept"), "{}", cluster.read("slow.log"));
    cluster.start_scheduler();
    cluster.gangway(&["status", &large]).fails_with("no longer kept");
    assert_eq!(cluster.gangway(&["output", "1"]).ok(), "small\n");
}

#[test]
fn delete_frees_the_shuffle_files_that_were_kept_for_a_retry() {
    let cluster = Cluster::new(&[1], &[]);
    cluster.run("stages: [{name: a, run: seq 9}, {name: b, from: a, run: exit 1}]").fails_with("code 1");
    assert_eq!(cluster.exchange_files(), 1);
    cluster.gangway(&["delete", "1"]).ok();
    until("the file is deleted", || cluster.exchange_files() == 0);
}
