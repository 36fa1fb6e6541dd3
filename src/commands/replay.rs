use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use gangway_client::{Client, v1};
use gangway_common::Time;
use gangway_common::units::brief;
use gangway_proto::time::{Timestamp, from_timestamp};
use gangway_simulator::workload::Job;
use gangway_simulator::{Outcome, Schedule, Settings, Span, Workload, simulate};
use serde_json::json;
use tokio::time::Instant;

use crate::daemon;
use crate::discovery::ClusterArgs;
use crate::print;
use crate::private::{Private, with_private_cluster};
use crate::workload_args::WorkloadArgs;

/// One variable holds at most 128 KiB.
const TASKS_PER_VARIABLE: usize = 5000;
/// A task's own start and end take this long, at most, on top of its sleep.
const LIMIT_MARGIN: Duration = Duration::from_millis(250);

const FIND_LENGTH: &str =
    "list=MICROS_$((GANGWAY_TASK / PER_LIST)); all=(${!list}); left=${all[GANGWAY_TASK % PER_LIST]}";
const SLEEP: &str = "exec sleep ${left}e-6";
/// `sleep` would go on counting while paused, so this sleeps in slices and counts none as much longer.
const WORK: &str = r#"exec 3<> <(:); before=${EPOCHREALTIME/[.,]/}
while ((left > 0)); do
  printf -v slice 0.%06d $((left < 50000 ? left : 50000)); read -rt $slice -u 3
  now=${EPOCHREALTIME/[.,]/}; left=$((left - (now - before < 60000 ? now - before : 25000))); before=$now
done"#;

/// Run a workload as sleeping tasks on a real cluster, beside its simulation
///
/// With no cluster configured it uses a private one with the workload's vcores.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    workload: WorkloadArgs,
    /// How many times faster than the workload's own clock to go
    #[arg(long, value_name = "TIMES", default_value_t = 1.0)]
    speed: f64,
    /// Use a private cluster even if one is configured
    #[arg(long)]
    local: bool,
}

impl Args {
    pub fn is_private(&self, cluster: &ClusterArgs) -> bool {
        self.local || cluster.find().is_none()
    }

    pub async fn run(self, cluster: &ClusterArgs, private: bool) -> anyhow::Result<ExitCode> {
        ensure!((0.001..=1e6).contains(&self.speed), "--speed must be from 0.001 to 1000000");
        let (workload, signals) = (self.workload.load()?, daemon::signals()?);
        let replay = async |client: Client| {
            let mut ids = Vec::new();
            let replayed = signals.any.run_until_cancelled(self.replay(&client, &workload, &mut ids)).await;
            if !matches!(replayed, Some(Ok(()))) {
                signals
                    .second
                    .run_until_cancelled(futures::future::join_all(ids.iter().map(|id| client.cancel(id))))
                    .await;
            }
            replayed.context("interrupted; its jobs are cancelled")?.map(|()| ExitCode::SUCCESS)
        };
        if !private {
            return replay(cluster.client()?).await;
        }
        let threshold = self.workload.starvation_threshold.div_f64(self.speed);
        let private = Private {
            vcores: Some(workload.capacity().try_into()?),
            gpus: false,
            starvation_threshold: Some(threshold),
        };
        with_private_cluster(private, &signals, replay).await
    }

    async fn replay(
        &self,
        client: &Client,
        workload: &Workload,
        ids: &mut Vec<String>,
    ) -> anyhow::Result<()> {
        let starvation_threshold = self.check_cluster(client, workload).await?;
        let (began, first) = (Instant::now(), workload.jobs[0].submit);
        for job in &workload.jobs {
            tokio::time::sleep_until(began + self.real(job.submit - first)).await;
            ids.push(client.submit(self.request(job)).await?.id);
        }
        let (mut schedule, mut executors, mut zero) = (Schedule::default(), BTreeMap::new(), None);
        for (job, id) in (0..).zip(ids.iter()) {
            let ended = client.wait(id).await?;
            ensure!(
                ended.state() == v1::JobState::Succeeded,
                "job {id} {}: {}",
                ended.state(),
                ended.error()
            );
            let zero = *zero.get_or_insert(from_timestamp(ended.queued_at.unwrap_or_default()));
            let on_clock = |time: Option<Timestamp>| -> Time {
                workload.jobs[0].submitted()
                    + (from_timestamp(time.unwrap_or_default()) - zero).mul_f64(self.speed)
            };
            for task in client.tasks(v1::TaskFilter { job: id.clone(), ..Default::default() }).await? {
                let known = executors.len() as u32;
                let executor = *executors.entry(task.executor).or_insert(known);
                let pauses = task
                    .pauses
                    .iter()
                    .filter(|pause| on_clock(pause.started_at) >= on_clock(task.started_at));
                let breaks = pauses.flat_map(|pause| [pause.started_at, pause.finished_at]);
                let edges: Vec<_> = [task.started_at]
                    .into_iter()
                    .chain(breaks)
                    .chain([task.finished_at])
                    .map(on_clock)
                    .collect();
                let span = |(index, edge): (usize, &[Time])| Span {
                    job,
                    executor,
                    task: task.task,
                    start: edge[0],
                    end: edge[1],
                    first: index == 0,
                };
                schedule.spans.extend(edges.chunks_exact(2).enumerate().map(span));
            }
        }
        let simulated = simulate(workload, Settings { starvation_threshold, ..Settings::default() });
        self.workload.present(
            workload,
            &[Outcome::new("live", workload, schedule), Outcome::new("simulated", workload, simulated)],
        )
    }

    /// Returns the cluster's threshold on the workload's clock.
    async fn check_cluster(&self, client: &Client, workload: &Workload) -> anyhow::Result<Duration> {
        let cluster = client.executors().await?;
        let ready = cluster.executors.iter().filter(|executor| executor.state() == v1::ExecutorState::Ready);
        let live =
            Workload { executors: ready.map(|executor| executor.vcores).collect(), ..Workload::default() };
        workload.jobs.iter().try_for_each(|job| live.check(job))?;
        if live.capacity() != workload.capacity() {
            print::note(format_args!(
                "note: the cluster has {} vcores, and the table assumes {}",
                live.capacity(),
                workload.capacity()
            ));
        }
        let (wanted, actual) =
            (self.workload.starvation_threshold, cluster.starvation_threshold_seconds * self.speed);
        let actual = Duration::try_from_secs_f64(actual)?;
        if actual.abs_diff(wanted) > wanted / 100 {
            print::note(format_args!(
                "note: at this speed the cluster's threshold is {} of the workload's time, and both rows use that; \
                 for {}, start the scheduler with --starvation-threshold {}",
                brief(actual),
                brief(wanted),
                humantime::format_duration(wanted.div_f64(self.speed)),
            ));
        }
        Ok(actual)
    }

    fn real(&self, seconds: f64) -> Duration {
        Duration::from_secs_f64(seconds / self.speed)
    }

    fn request(&self, job: &Job) -> v1::SubmitJobRequest {
        let micros = |list: &[f64]| {
            list.iter().map(|&seconds| format!("{} ", self.real(seconds).as_micros())).collect()
        };
        let lists = job
            .seconds
            .chunks(TASKS_PER_VARIABLE)
            .enumerate()
            .map(|(index, list)| (format!("MICROS_{index}"), micros(list)));
        let env: BTreeMap<String, String> =
            lists.chain([("PER_LIST".into(), TASKS_PER_VARIABLE.to_string())]).collect();
        // A log's job can have run past its request, and here it must not be ended for that.
        let limit = job
            .time_limit
            .map(|limit| self.real(job.seconds.iter().copied().fold(limit, f64::max)) + LIMIT_MARGIN);
        let stage = json!({
            "name": "sleep",
            "run": ["bash", "-c", format!("{FIND_LENGTH}; {}", if job.pausable { WORK } else { SLEEP })],
            "tasks": job.seconds.len(),
            "vcores": job.vcores(),
            "pausable": job.pausable,
            "restartable": job.restartable,
            "time_limit": limit.map(|limit| format!("{}us", limit.as_micros())),
            "env": env,
        });
        v1::SubmitJobRequest {
            definition: json!({ "mode": job.mode, "priority": job.priority, "stages": [stage] }).to_string(),
            name: Some(format!("replay {:.40}", job.name.escape_default().to_string())),
            fallback_after_seconds: job.fallback_after.map(|after| after / self.speed),
            ..Default::default()
        }
    }
}
