//! The operator's command that says whether this machine is fit for work.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use gangway_common::protocol::Report;
use gangway_common::units::brief;

use crate::outbox::Outbox;
use crate::sandbox::run_chore;

const TIME_LIMIT: Duration = Duration::from_secs(60);
/// So that a machine which is well again is soon back.
const WHILE_UNHEALTHY: Duration = Duration::from_secs(5);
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
        let run = run_chore(command, ("GANGWAY_EXECUTOR", &self.executor), &mut output);
        match tokio::time::timeout(TIME_LIMIT, run).await {
            Ok(Ok(status)) if status.success() => Ok(()),
            Ok(Ok(status)) => Err(last_line(&output)
                .unwrap_or_else(|| format!("the health check failed and printed nothing ({status})"))),
            Ok(Err(error)) => Err(format!("cannot run the health check: {error}")),
            Err(_) => Err(format!("the health check did not end within {}", brief(TIME_LIMIT))),
        }
    }

    pub fn is_checking(&self) -> bool {
        self.began.try_lock().is_err()
    }

    pub fn save(&self) -> Option<String> {
        let Health { check: _, executor: _, began: _, unhealthy } = self;
        unhealthy.borrow().clone()
    }

    pub fn restore(&mut self, unhealthy: Option<String>) {
        *self.began.get_mut() = Some(Instant::now());
        self.unhealthy.send_replace(unhealthy);
    }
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
