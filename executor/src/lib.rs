//! The executor: it registers its vcores, pulls tasks over one stream, and runs them as processes.

mod address;
mod answers;
mod artifacts;
mod capacity;
mod compression;
mod config;
mod counted_plan;
mod exchange;
mod gpus;
mod health;
mod input;
mod job;
mod leave;
mod life;
mod nvidia;
mod off_loop;
mod outbox;
mod output;
mod program;
mod records;
mod refusals;
mod restart;
mod sandbox;
mod saved;
mod secrets;
mod services;
mod session;
mod shares;
mod task;
mod threads;
mod work_dir;
mod worker;

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use gangway_common::job_file::check_name;
use gangway_proto::access::Access;
use gangway_proto::time::uptime;

pub use capacity::{machine_memory, machine_vcores};
pub use config::{Config, Controls};
pub use health::HealthCheck;
pub use nvidia::machine_gpus;
pub use restart::{Startup, answer_restart_check};
pub use sandbox::run_keeper_if_invoked;

use self::life::{Home, Life};
use self::restart::Process;
use self::sandbox::Sandbox;
use self::saved::Unpacker;
use self::session::Ended;
use self::work_dir::WorkDir;

/// Runs until told to leave. It needs a program that calls [`run_keeper_if_invoked`] first thing.
///
/// `startup` is for a program that is nothing but this executor. Only such a one can restart.
pub async fn run(config: Config, controls: Controls, startup: Option<Startup>) -> anyhow::Result<()> {
    let (process, inherited) = startup.map(|startup| startup.finish(&controls)).transpose()?.unzip();
    let (home, inherited) = match inherited.flatten() {
        None => (open_home(config, controls, process).await?, None),
        Some((saved, unpacker)) => {
            let (home, life) = restore_home(config, controls, process, saved, &unpacker)?;
            (home, Some((life, unpacker)))
        }
    };
    let live = async {
        let mut life = match inherited {
            Some((saved, unpacker)) => Life::restore(&home, saved, &unpacker)?,
            None => Life::new(&home)?,
        };
        while let Ended::GivenUp = life.run().await?
            && !home.config.pooled
        {
            tracing::warn!("the scheduler gave this executor up, so it starts afresh");
            life = Life::new(&home)?;
        }
        Ok(())
    };
    let leave_in_time = async {
        if let Some(time) = home.leave_at {
            tokio::time::sleep(time.saturating_sub(uptime())).await;
            home.controls.leave.cancel();
        }
        std::future::pending().await
    };
    let result = tokio::select! {
        result = live => result,
        never = leave_in_time => never,
        never = home.work_dir.clone().keep_whole() => match never {},
    };
    gangway_objects::finish_aborts().await;
    if home.config.pooled {
        home.work_dir.remove(&home.config.access);
    }
    result
}

async fn open_home(config: Config, controls: Controls, process: Option<Process>) -> anyhow::Result<Home> {
    check_name(&config.name).map_err(anyhow::Error::msg)?;
    Access::load(&config.access)?;
    let work_dir = Arc::new(WorkDir::open(&config).await?);
    let sandbox = Arc::new(Sandbox::new(work_dir.lock.try_clone()?, sandbox_settings(&config)));
    let leave_at = config.leave_after.map(|after| uptime().saturating_add(after));
    Ok(Home { config: Arc::new(config), controls, work_dir, sandbox, process, leave_at })
}

fn restore_home(
    config: Config,
    controls: Controls,
    process: Option<Process>,
    saved: saved::Executor,
    unpacker: &Unpacker,
) -> anyhow::Result<(Home, saved::Life)> {
    // `Startup` has dealt with the program, the offer and the signals. The name counts even if the host has been renamed.
    let saved::Executor {
        program: _,
        capacity: _,
        gpus: _,
        name,
        leave_at_nanos,
        work_dir,
        sandbox,
        life,
        terminated: _,
        interrupted: _,
    } = saved;
    let (config, work_dir) =
        (Arc::new(Config { name, ..config }), Arc::new(WorkDir::restore(work_dir, unpacker)?));
    let sandbox = Arc::new(Sandbox::restore(work_dir.lock.try_clone()?, sandbox_settings(&config), sandbox)?);
    let leave_at = leave_at_nanos.map(Duration::from_nanos);
    Ok((Home { config, controls, work_dir, sandbox, process, leave_at }, life))
}

fn sandbox_settings(config: &Config) -> sandbox::Settings {
    let is_secret = |name: &OsString| name.as_encoded_bytes().starts_with(secrets::PREFIX.as_bytes());
    let mut withheld: Vec<_> = std::env::vars_os().map(|(name, _)| name).filter(is_secret).collect();
    withheld.extend(["GANGWAY_ACCESS", "GANGWAY_STORE", restart::STATE_VARIABLE].map(OsString::from));
    // A pool's script leaves only these of Slurm's variables, and only for the executor's sake.
    if std::env::var_os("SLURM_JOB_ID").is_none() {
        withheld.extend(capacity::SLURM_ALLOCATION.map(OsString::from));
    }
    sandbox::Settings { vcores: config.capacity.vcores, kill_grace: config.kill_grace, withheld }
}
