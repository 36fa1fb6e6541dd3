use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::Parser;
use gangway_cli::daemon::{self, ExecutorArgs};
use gangway_common::units::parse_duration;

/// Offers this machine's vcores to a scheduler, and runs its tasks.
///
/// SIGTERM lets running tasks finish within the drain grace. Ctrl-C, or a second signal, ends them now.
/// SIGUSR2 restarts it on the binary that is now installed, and its tasks go on.
#[derive(Parser)]
#[command(name = "gangway-executor", version, args_override_self = true)]
struct Args {
    /// The scheduler's executor.access file
    #[arg(long, value_name = "FILE")]
    access: PathBuf,
    /// Where data between stages is kept [default: gangway/executors/NAME in the user's state folder]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
    /// Where to listen for other executors [default: any port of the address that reaches the scheduler]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// What other executors dial, if not the address listened on
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<String>,
    /// Begin to leave, as on SIGTERM, this long after starting
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    leave_after: Option<Duration>,
    /// Set by the pool that launches it
    #[arg(long, hide = true)]
    pooled: bool,
    /// Set by an executor that is about to restart on this binary
    #[arg(long, hide = true)]
    can_take_over: Option<String>,
    #[command(flatten)]
    executor: ExecutorArgs,
    #[command(flatten)]
    log: daemon::LogArgs,
}

fn main() -> ExitCode {
    gangway_executor::run_keeper_if_invoked();
    let args = Args::parse();
    if let Some(needs) = &args.can_take_over {
        println!("{}", gangway_executor::answer_restart_check(needs));
        return ExitCode::SUCCESS;
    }
    args.log.start("info");
    let startup = gangway_executor::Startup::take();
    gangway_cli::block_on(true, async {
        let startup = startup.context("cannot take over from the binary before")?;
        let work_dir = match args.work_dir {
            Some(dir) => dir,
            None => daemon::user_state_dir()?.join("executors").join(args.executor.name().replace('/', "_")),
        };
        let mut config = args.executor.config(args.access, work_dir, startup.offer())?;
        (config.listen, config.advertise) = (args.listen, args.advertise);
        (config.leave_after, config.pooled) = (args.leave_after, args.pooled);
        // On a worker thread, where its tasks are too.
        tokio::spawn(gangway_executor::run(config, daemon::signals()?.controls()?, Some(startup))).await??;
        Ok(ExitCode::SUCCESS)
    })
}
