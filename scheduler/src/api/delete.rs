//! Deletes a finished job ahead of its time, with all that it keeps.

use std::collections::BTreeSet;
use std::time::Duration;

use gangway_common::JobId;
use tonic::Status;

use super::{Api, find};
use crate::core::Core;
use crate::uploads;

/// A file's time and a job's are not by the same clock.
const CLOCKS_DIFFER: Duration = Duration::from_secs(1);

pub async fn delete(api: &Api, id: JobId) -> Result<(), Status> {
    let delete = move |core: &mut Core| {
        // So that a call whose answer was lost can be made again.
        if core.cluster.job(id).is_none() && (JobId(1)..=core.cluster.last_job()).contains(&id) {
            return Ok(Default::default());
        }
        let job = find(core, id)?;
        let (mut unused, age) =
            (job.plan().uploads().collect::<BTreeSet<_>>(), core.cluster.now() - job.queued_at());
        if !core.cluster.delete(id) {
            return Err(Status::failed_precondition(format!(
                "cannot delete job {id}: it has not finished; wait for it or cancel it first"
            )));
        }
        if !unused.is_empty() {
            unused = &unused - &uploads::in_use(core);
        }
        Ok((unused, age))
    };
    let (unused, age): (BTreeSet<_>, Duration) = api.handle.change(delete).await?;
    // A client that has asked for one since the job was queued is about to submit another job with it.
    for digest in unused {
        api.uploads.remove(digest, age.saturating_sub(CLOCKS_DIFFER)).await;
    }
    Ok(())
}
