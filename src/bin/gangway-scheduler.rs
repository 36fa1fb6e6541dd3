use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use gangway_cli::daemon::{self, SchedulerArgs};
use gangway_scheduler::Scheduler;

/// Admits jobs to executors, and keeps their state and output.
#[derive(Parser)]
#[command(name = "gangway-scheduler", version)]
struct Args {
    /// Where the journal, tasks' output and the access files are kept
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    #[command(flatten)]
    scheduler: SchedulerArgs,
}

fn main() -> ExitCode {
    gangway_executor::keeper::run_if_invoked();
    let args = Args::parse();
    daemon::log_to_stderr("info");
    gangway_cli::block_on(true, async {
        let signals = daemon::signals()?;
        Scheduler::start(args.scheduler.config(args.state_dir)?)?.serve(signals.any).await?;
        Ok(ExitCode::SUCCESS)
    })
}
