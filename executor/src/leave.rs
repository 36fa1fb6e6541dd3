//! Leaving the cluster in good order.

use std::time::Duration;

use gangway_common::protocol::Report;
use tokio::time::timeout;

use crate::Controls;
use crate::worker::Worker;

/// How long to wait for a scheduler that may not be there.
const ANSWER: Duration = Duration::from_secs(1);

pub async fn when_asked(worker: &Worker, controls: &Controls, grace: Duration) {
    controls.stop.run_until_cancelled(controls.drain.cancelled()).await;
    if !*controls.registered.borrow() {
        return;
    }
    tracing::info!("leaving the cluster");
    let report = worker.outbox.push(Report::Leaving);
    worker.leaving.cancel();
    // Every launch that was on its way arrives before this answer.
    _ = timeout(ANSWER, worker.outbox.until_committed(report)).await;
    controls.stop.run_until_cancelled(timeout(grace, worker.until_unneeded())).await;
    worker.stop_all().await;
    worker.outbox.push(Report::Left);
    // The scheduler answers by closing the session, which ends this wait from outside.
    tokio::time::sleep(ANSWER).await;
}
