//! Deletes the materialized output that executors have left in the object store, once its job has ended.

use std::time::Duration;

use gangway_common::JobId;
use gangway_objects::Place;

use crate::core::Core;
use crate::driver::Handle;

const SWEEPS: Duration = Duration::from_secs(10);

pub async fn keep_tidy(parking: Place, handle: Handle) {
    loop {
        if let Err(error) = sweep(&parking, &handle).await {
            tracing::warn!("cannot tidy {parking}: {error:#}");
        }
        tokio::time::sleep(SWEEPS).await;
    }
}

async fn sweep(parking: &Place, handle: &Handle) -> anyhow::Result<()> {
    for folder in parking.children().await? {
        let Ok(id) = folder.place.name().parse().map(JobId) else { continue };
        let has_ended = move |core: &Core| Ok(core.cluster.job(id).is_none_or(|job| job.is_finished()));
        if handle.read(has_ended).await.unwrap_or(false) {
            gangway_objects::discard_all_below(&folder.place).await?;
        }
    }
    Ok(())
}
