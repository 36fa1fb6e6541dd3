use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use gangway_cli::daemon::{self, ExecutorArgs};

/// Offers this machine's vcores to a scheduler, and runs its tasks.
///
/// SIGTERM lets running tasks finish within the drain grace. Ctrl-C, or a second signal, ends them now.
#[derive(Parser)]
#[command(name = "gangway-executor", version)]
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
    #[command(flatten)]
    executor: ExecutorArgs,
}

fn main() -> ExitCode {
    gangway_executor::keeper::run_if_invoked();
    let args = Args::parse();
    daemon::log_to_stderr("info");
    gangway_cli::block_on(true, async {
        let work_dir = match args.work_dir {
            Some(dir) => dir,
            None => daemon::user_state_dir()?.join("executors").join(args.executor.name().replace('/', "_")),
        };
        let mut config = args.executor.config(args.access, work_dir)?;
        (config.listen, config.advertise) = (args.listen, args.advertise);
        // On a worker thread, where its tasks are too.
        tokio::spawn(gangway_executor::run(config, daemon::signals()?.controls())).await??;
        Ok(ExitCode::SUCCESS)
    })
}
