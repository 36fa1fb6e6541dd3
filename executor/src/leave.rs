//! Leaving the cluster in good order.

use std::time::Duration;

use gangway_common::protocol::Report;
use tokio::time::timeout;

use crate::Controls;
use crate::services::Services;
use crate::worker::Worker;

/// How long to wait for a scheduler that may not be there.
const ANSWER: Duration = Duration::from_secs(1);

pub async fn when_asked(worker: &Worker, controls: &Controls, grace: Duration) {
    controls.stop.run_until_cancelled(controls.leave.cancelled()).await;
    if !*controls.registered.borrow() {
        return;
    }
    let Services { outbox, leaving, .. } = &*worker.services;
    tracing::info!("leaving the cluster");
    let report = outbox.push(Report::Leaving);
    leaving.cancel();
    // Every dispatch that was on its way arrives before this answer.
    _ = timeout(ANSWER, outbox.until_committed(report)).await;
    controls.stop.run_until_cancelled(timeout(grace, worker.until_unneeded())).await;
    worker.stop_all().await;
    outbox.push(Report::Left);
    // The scheduler answers by closing the session, which ends this wait from outside.
    tokio::time::sleep(ANSWER).await;
}
