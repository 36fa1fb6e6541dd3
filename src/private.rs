//! A scheduler and one executor inside this process, for `gangway up` and for the private cluster.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Parser;
use gangway_client::Client;
use gangway_common::units::count;
use gangway_executor::Controls;
use gangway_scheduler::{CLIENT_ACCESS, EXECUTOR_ACCESS, Scheduler};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::daemon::{self, ExecutorArgs, SchedulerArgs, Signals};
use crate::discovery::client_from;
use crate::print;

pub struct InProcess {
    pub address: String,
    pub client_access: PathBuf,
    pub vcores: u32,
    scheduler: JoinHandle<anyhow::Result<()>>,
    executor: JoinHandle<anyhow::Result<()>>,
    stop_scheduler: CancellationToken,
}

impl InProcess {
    /// Returns once the executor has registered.
    pub async fn start(
        config: gangway_scheduler::Config,
        executor: &ExecutorArgs,
        controls: Controls,
    ) -> anyhow::Result<Self> {
        let dir = std::path::absolute(&config.state_dir)?;
        let scheduler = Scheduler::start(config)?;
        let (address, stop_scheduler) = (scheduler.address().to_owned(), CancellationToken::new());
        let scheduler = tokio::spawn(scheduler.serve(stop_scheduler.clone()));
        let config = executor.config(dir.join(EXECUTOR_ACCESS), dir.join("work"), None)?;
        let (vcores, mut registered) = (config.capacity.vcores, controls.registered.subscribe());
        let mut executor = tokio::spawn(gangway_executor::run(config, controls, None));
        tokio::select! {
            Ok(_) = registered.wait_for(|&registered| registered) => {}
            left = &mut executor => return Err(left?.err().unwrap_or_else(|| anyhow!("stopped while starting"))),
        }
        Ok(InProcess {
            address,
            client_access: dir.join(CLIENT_ACCESS),
            vcores,
            scheduler,
            executor,
            stop_scheduler,
        })
    }

    /// Waits for the executor to leave, and then stops the scheduler.
    pub async fn join(self) -> anyhow::Result<()> {
        let left = self.executor.await;
        self.stop_scheduler.cancel();
        self.scheduler.await??;
        left?
    }
}

pub struct Private {
    pub vcores: Option<u32>,
    /// Whether to offer the machine's.
    pub gpus: bool,
    pub starvation_threshold: Option<Duration>,
}

/// Does `work` on a cluster that lives only for that, and that refuses a job which cannot fit.
pub async fn with_private_cluster<T>(
    Private { vcores, gpus, starvation_threshold }: Private,
    signals: &Signals,
    work: impl AsyncFnOnce(Client) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    daemon::LogArgs::default().start("error");
    // Closing the terminal must not leave the folder behind. Under `nohup` the signal stays ignored.
    let ignored = procfs::process::Process::myself()?.status()?.sigign;
    if ignored & (1 << (SignalKind::hangup().as_raw_value() - 1)) == 0 {
        let (mut hangup, any) = (signal(SignalKind::hangup())?, signals.any.clone());
        tokio::spawn(async move { hangup.recv().await.map(|()| any.cancel()) });
    }
    let (dir, controls) = (tempfile::Builder::new().prefix("gangway-").tempdir()?, Controls::default());
    // systemd-tmpfiles leaves a locked folder alone, however long the job takes.
    let _locked = std::fs::File::open(dir.path()).inspect(|folder| _ = folder.try_lock())?;
    let (mut scheduler, mut executor) = (SchedulerArgs::parse_from([""]), ExecutorArgs::parse_from([""]));
    (scheduler.listen, scheduler.output_quota, scheduler.upload_quota) =
        ("127.0.0.1:0".into(), u64::MAX, u64::MAX);
    if !gpus {
        executor.offer.resource.push((gangway_common::GPU.into(), 0));
    }
    (executor.name, executor.offer.vcores) = (Some("local".into()), vcores);
    let mut config = scheduler.config(dir.path().into())?;
    let settings = &mut config.settings;
    settings.fixed_size = true;
    settings.admission.starvation_threshold =
        starvation_threshold.unwrap_or(settings.admission.starvation_threshold);
    // Both ends stop together, as on Ctrl-Z, and there is nowhere else to run a task.
    settings.executor_timeout *= 100_000;
    settings.accept_timeout *= 100_000;
    let cluster = InProcess::start(config, &executor, controls.clone())
        .await
        .context("cannot start a private cluster")?;
    print::note(format_args!("running on a private cluster of {}", count(cluster.vcores, "vcore")));
    let result = work(client_from(&cluster.client_access)?).await;
    controls.stop.cancel();
    signals.second.run_until_cancelled(cluster.join()).await.transpose()?;
    result
}
