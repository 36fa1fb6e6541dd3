//! What the scheduler, the executor and `gangway up` share: their flags, their log and their signals.

mod executor_args;
mod offer_args;
mod scheduler_args;

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::Context;
use gangway_executor::Controls;
use gangway_objects::Place;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

pub use executor_args::ExecutorArgs;
pub use scheduler_args::SchedulerArgs;

#[derive(clap::Args, Default)]
pub struct LogArgs {
    /// Log one JSON object for each line
    #[arg(long, env = "GANGWAY_LOG_JSON", value_parser = clap::builder::FalseyValueParser::new())]
    log_json: bool,
}

impl LogArgs {
    /// Logs to stderr. `GANGWAY_LOG` takes the place of `level`, with tracing's filter syntax.
    pub fn start(&self, level: &str) {
        // AWS's library logs the ids of keys, and whole answers that can quote credentials.
        let usual = |_| EnvFilter::new(format!("{level},aws_=off"));
        let filter = EnvFilter::try_from_env("GANGWAY_LOG").unwrap_or_else(usual);
        let colour = std::io::stderr().is_terminal()
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let log = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(std::io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        if self.log_json { log.json().flatten_event(true).init() } else { log.with_ansi(colour).init() }
    }
}

pub fn objects(uri: Option<String>) -> anyhow::Result<Option<Place>> {
    uri.as_deref()
        .filter(|uri| !uri.is_empty())
        .map(Place::parse)
        .transpose()
        .context("cannot use --objects or GANGWAY_OBJECTS")
}

pub fn user_state_dir() -> anyhow::Result<PathBuf> {
    Ok(dirs::state_dir()
        .context("this user has no home folder; name a folder to use instead")?
        .join("gangway"))
}

pub struct Signals {
    /// SIGTERM or SIGINT.
    pub any: CancellationToken,
    /// SIGINT, or any second signal.
    pub urgent: CancellationToken,
    pub second: CancellationToken,
}

pub fn signals() -> std::io::Result<Signals> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let [any, urgent, second] = [(); 3].map(|()| CancellationToken::new());
    let signals = Signals { any: any.clone(), urgent: urgent.clone(), second: second.clone() };
    tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => urgent.cancel(),
            _ = terminate.recv() => {}
        }
        any.cancel();
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        urgent.cancel();
        second.cancel();
    });
    Ok(signals)
}

impl Signals {
    /// With SIGUSR2, which asks for a restart.
    pub fn controls(&self) -> std::io::Result<Controls> {
        let controls = Controls { leave: self.any.clone(), stop: self.urgent.clone(), ..Controls::default() };
        let (mut asked, restart) = (signal(SignalKind::user_defined2())?, controls.restart.clone());
        tokio::spawn(async move {
            while asked.recv().await.is_some() {
                restart.notify_one();
            }
        });
        Ok(controls)
    }
}
