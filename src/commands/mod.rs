//! The `gangway` command, with a file for each of its subcommands.

mod cancel;
mod dashboard;
mod delete;
mod drain;
mod executors;
mod export;
mod jobs;
mod logs;
mod migrate;
mod output;
mod pools;
mod replay;
mod restart;
mod retry;
mod run;
mod simulate;
mod status;
mod submit;
mod taint;
mod up;
mod validate;
mod wait;
mod why;

use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::discovery::ClusterArgs;
use crate::job_args::COMMAND_HINT;
use crate::{block_on, print};

/// Runs commands on a cluster: gangs that start together, and blocking work that goes task by task.
#[derive(clap::Parser)]
#[command(name = "gangway", version)]
pub struct Gangway {
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Run(run::Args),
    Submit(submit::Args),
    Wait(wait::Args),
    Status(status::Args),
    Why(why::Args),
    Logs(logs::Args),
    Output(output::Args),
    Cancel(cancel::Args),
    Retry(retry::Args),
    Delete(delete::Args),
    Jobs(jobs::Args),
    Executors(executors::Args),
    Pools(pools::Args),
    Drain(drain::Args),
    Restart(restart::Args),
    Taint(taint::Args),
    Dashboard(dashboard::Args),
    Validate(validate::Args),
    Up(up::Args),
    Migrate(migrate::Args),
    Simulate(simulate::Args),
    Replay(replay::Args),
    Export(export::Args),
    /// Print the JSON Schema of job files, for an editor
    Schema,
    /// Print a script that completes `gangway` commands in a shell
    Completions {
        shell: clap_complete::Shell,
    },
}

impl Gangway {
    /// Exits if they are wrong.
    pub fn from_arguments() -> Gangway {
        <Gangway as clap::Parser>::try_parse().unwrap_or_else(|mut error| {
            // In `run python -u train.py`, the library would advise a `--` before `-u`.
            let takes_a_command = std::env::args_os().any(|word| word == "run" || word == "submit");
            if takes_a_command && error.kind() == ErrorKind::UnknownArgument {
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![COMMAND_HINT.into()]));
            }
            error.exit()
        })
    }

    pub fn run(self) -> ExitCode {
        let Gangway { cluster, command } = self;
        let hosts_a_cluster = match &command {
            Command::Run(args) => args.is_private(&cluster),
            Command::Replay(args) => args.is_private(&cluster),
            command => matches!(command, Command::Up(_)),
        };
        block_on(hosts_a_cluster, async {
            match command {
                Command::Run(args) => args.run(&cluster, hosts_a_cluster).await,
                Command::Submit(args) => args.run(cluster.client()?).await,
                Command::Wait(args) => args.run(cluster.client()?).await,
                Command::Status(args) => args.run(cluster.client()?).await,
                Command::Why(args) => args.run(cluster.client()?).await,
                Command::Logs(args) => args.run(cluster.client()?).await,
                Command::Output(args) => args.run(cluster.client()?).await,
                Command::Cancel(args) => args.run(cluster.client()?).await,
                Command::Retry(args) => args.run(cluster.client()?).await,
                Command::Delete(args) => args.run(cluster.client()?).await,
                Command::Jobs(args) => args.run(cluster.client()?).await,
                Command::Executors(args) => args.run(cluster.client()?).await,
                Command::Pools(args) => args.run(cluster.client()?).await,
                Command::Drain(args) => args.run(cluster.client()?).await,
                Command::Restart(args) => args.run(cluster.client()?).await,
                Command::Taint(args) => args.run(cluster.client()?).await,
                Command::Up(args) => args.run().await,
                Command::Dashboard(args) => args.run(&cluster).await,
                Command::Validate(args) => args.run(),
                Command::Schema => schema(),
                Command::Completions { shell } => completions(shell),
                Command::Migrate(args) => args.run().await,
                Command::Simulate(args) => args.run(),
                Command::Replay(args) => args.run(&cluster, hosts_a_cluster).await,
                Command::Export(args) => args.run(cluster.client()?).await,
            }
        })
    }
}

fn schema() -> anyhow::Result<ExitCode> {
    print::result(format!("{:#}", gangway_common::job_file::schema()))?;
    Ok(ExitCode::SUCCESS)
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut <Gangway as clap::CommandFactory>::command(), "gangway", &mut script);
    print::result(String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}
