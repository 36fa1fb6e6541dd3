//! Deletes the files in PostgreSQL that no job refers to, and moves whole ones to the object store.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::core::Core;
use crate::driver::Handle;
use crate::postgres::{Files, UPLOADS};
use crate::uploads;

const TIDYING: Duration = Duration::from_secs(2);

pub async fn keep_tidy(files: Files, handle: Handle) {
    files.discard_unfinished().await;
    let rounds_between_sweeps = uploads::SWEEPS.div_duration_f64(TIDYING) as u64;
    for round in 0u64.. {
        if let Err(error) = tidy(&files, &handle, round % rounds_between_sweeps == 0).await
            && files.term.is_held()
        {
            tracing::warn!("cannot tidy output and uploads: {error:#}");
        }
        tokio::time::sleep(TIDYING).await;
    }
}

async fn tidy(files: &Files, handle: &Handle, uploads_too: bool) -> anyhow::Result<()> {
    // Before the core is asked, so that it knows of every file that is listed.
    let listed = files.list(uploads_too).await?;
    let in_use = move |core: &Core| {
        let uploads = if uploads_too { uploads::in_use(core) } else { BTreeSet::new() };
        Ok((core.output.segments().collect::<Vec<_>>(), uploads))
    };
    let (segments, uploads) = handle.read(in_use).await?;
    let segments = segments.into_iter().map(|(segment, growing)| (Files::segment_name(segment), growing));
    let is_growing: BTreeMap<_, _> =
        segments.chain(uploads.iter().map(|digest| (format!("{UPLOADS}{digest}"), false))).collect();
    for file in listed {
        match is_growing.get(&file.name) {
            None => files.remove(&file.name, file.uri.as_deref()).await?,
            Some(false) => files.move_to_objects(&file).await?,
            Some(true) => {}
        }
    }
    Ok(())
}
