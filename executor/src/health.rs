//! The operator's command that says whether this machine is fit for work.

use std::convert::Infallible;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use gangway_common::protocol::Report;
use gangway_common::units::brief;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use crate::outbox::Outbox;

const TIME_LIMIT: Duration = Duration::from_secs(60);
/// So that a machine which is well again is soon back.
const WHILE_UNHEALTHY: Duration = Duration::from_secs(5);
/// How long what it has left behind may keep its output open.
const LAST_OUTPUT: Duration = Duration::from_millis(200);
const KEPT_BYTES: usize = 8 << 10;
const REASON_LETTERS: usize = 300;

#[derive(Clone, Debug)]
pub struct HealthCheck {
    pub command: String,
    pub interval: Duration,
}

pub struct Health {
    check: Option<HealthCheck>,
    executor: String,
    /// When the last run began. It is locked while one is under way.
    began: tokio::sync::Mutex<Option<Instant>>,
    unhealthy: tokio::sync::watch::Sender<Option<String>>,
}

impl Health {
    pub fn new(check: Option<HealthCheck>, executor: String) -> Health {
        Health { check, executor, began: Default::default(), unhealthy: Default::default() }
    }

    pub fn unhealthy(&self) -> Option<String> {
        self.unhealthy.borrow().clone()
    }

    /// Returns once a run that began after this call has ended, and any news is in the outbox.
    pub async fn check(&self, outbox: &Outbox) {
        let (Some(check), asked) = (&self.check, Instant::now()) else { return };
        let mut began = self.began.lock().await;
        if *began >= Some(asked) {
            return;
        }
        let beginning = Instant::now();
        if began.is_none() {
            tracing::info!("running the health check, before joining the cluster");
        }
        let result = self.run(&check.command).await;
        *began = Some(beginning);
        if self.unhealthy() != result.clone().err() {
            match &result {
                Ok(()) => tracing::info!("the health check passes again"),
                Err(reason) => {
                    tracing::warn!("the health check fails, so this executor takes no work: {reason}")
                }
            }
            self.unhealthy.send_replace(result.clone().err());
            outbox.push(Report::Health(result));
        }
    }

    pub async fn keep_checking(&self, outbox: &Outbox) -> Infallible {
        let Some(HealthCheck { interval, .. }) = self.check else { return std::future::pending().await };
        let mut changes = self.unhealthy.subscribe();
        loop {
            let pause =
                if changes.borrow_and_update().is_some() { interval.min(WHILE_UNHEALTHY) } else { interval };
            if tokio::time::timeout(pause, changes.changed()).await.is_err() {
                self.check(outbox).await;
            }
        }
    }

    async fn run(&self, command: &str) -> Result<(), String> {
        let mut output = Vec::new();
        match tokio::time::timeout(TIME_LIMIT, self.run_to_its_end(command, &mut output)).await {
            Ok(Ok(status)) if status.success() => Ok(()),
            Ok(Ok(status)) => Err(last_line(&output)
                .unwrap_or_else(|| format!("the health check failed and printed nothing ({status})"))),
            Ok(Err(error)) => Err(format!("cannot run the health check: {error}")),
            Err(_) => Err(format!("the health check did not end within {}", brief(TIME_LIMIT))),
        }
    }

    async fn run_to_its_end(&self, command: &str, output: &mut Vec<u8>) -> io::Result<ExitStatus> {
        let (reader, writer) = io::pipe()?;
        let mut child = tokio::process::Command::new("/bin/sh")
            .args(["-c", command])
            .env("GANGWAY_EXECUTOR", &self.executor)
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .process_group(0)
            .spawn()?;
        let group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
        let mut reading = std::pin::pin!(keep_the_end(Receiver::from_owned_fd(reader.into())?, output));
        tokio::select! {
            status = child.wait() => {
                drop(group);
                _ = tokio::time::timeout(LAST_OUTPUT, reading).await;
                status
            }
            _ = &mut reading => child.wait().await,
        }
    }
}

/// Dropping it ends all that a check has started.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}

async fn keep_the_end(mut pipe: Receiver, output: &mut Vec<u8>) -> io::Result<()> {
    while pipe.read_buf(output).await? > 0 {
        output.drain(..output.len().saturating_sub(KEPT_BYTES));
    }
    Ok(())
}

fn last_line(output: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(output);
    let line = text.rsplit(['\n', '\r']).map(str::trim).find(|line| !line.is_empty())?;
    Some(
        line.chars()
            .map(|letter| if letter.is_control() { ' ' } else { letter })
            .take(REASON_LETTERS)
            .collect(),
    )
}
