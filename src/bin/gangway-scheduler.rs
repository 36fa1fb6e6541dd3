use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use gangway_cli::daemon::{self, SchedulerArgs};
use gangway_scheduler::{Database, Scheduler, lead_or_stand_by};

/// Admits jobs to executors, and keeps their state and output.
#[derive(Parser)]
#[command(name = "gangway-scheduler", version)]
struct Args {
    /// Where the journal, tasks' output and the access files are kept
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// Keep the cluster in PostgreSQL, where other schedulers can stand by for it: postgres://USER@HOST/DATABASE
    #[arg(long, value_name = "URL", env = "GANGWAY_STORE", hide_env_values = true)]
    store: Option<String>,
    #[command(flatten)]
    scheduler: SchedulerArgs,
    #[command(flatten)]
    log: daemon::LogArgs,
}

fn main() -> ExitCode {
    gangway_executor::run_keeper_if_invoked();
    let args = Args::parse();
    args.log.start("info");
    gangway_cli::block_on(true, async {
        let signals = daemon::signals()?;
        let config = args.scheduler.config(args.state_dir)?;
        match args.store {
            Some(url) => lead_or_stand_by(config, Database::new(&url)?, signals.any).await?,
            None => Scheduler::start(config)?.serve(signals.any).await?,
        }
        Ok(ExitCode::SUCCESS)
    })
}
