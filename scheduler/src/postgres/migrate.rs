//! Moves a cluster from a state folder to PostgreSQL.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use gangway_common::Digest;
use gangway_objects::Place;

use super::{Database, Files, MARKER, RUNTIME, Shared, Term, UPLOADS, files::OUTPUT, secrets};
use crate::journal::{self, Journal, Rows, Store};
use crate::output::Segments;
use crate::secrets::Secrets;
use crate::state_dir;

/// A counter that holds the identity of the journal as it was moved.
const MOVED_FROM: &str = "moved_from";
const BATCH_BYTES: usize = 8 << 20;

/// Returns how many jobs it moved. It blocks. Until it has finished, the folder is still the cluster.
pub fn migrate(dir: &Path, database: &Database, objects: Option<Place>) -> anyhow::Result<u64> {
    let path = dir.join(journal::FILE);
    ensure!(
        path.try_exists()? || !dir.join(MARKER).exists(),
        "the cluster of {} is in PostgreSQL already",
        dir.display()
    );
    ensure!(path.try_exists()?, "{} has no {}, so there is nothing to move", dir.display(), journal::FILE);
    let _lock = state_dir::claim(dir)?;
    let mut journal = Journal::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
    let identity = journal.identity();
    let jobs = match RUNTIME.block_on(take_empty(database, identity)).context("cannot use PostgreSQL")? {
        None => 0,
        Some(term) => {
            journal.begin()?;
            let objects = objects.map(|objects| objects.join(&journal.cluster_id()));
            let copied = copy(dir, &journal, Files { term: term.clone(), objects });
            RUNTIME.block_on(term.give_up());
            copied?
        }
    };
    fs::write(dir.join(MARKER), "")?;
    drop(journal);
    fs::rename(&path, dir.join("journal.migrated"))?;
    fs::File::open(dir)?.sync_all()?;
    Ok(jobs)
}

/// `None` if an earlier try has moved all of this very journal.
async fn take_empty(database: &Database, identity: u64) -> anyhow::Result<Option<Arc<Term>>> {
    let client = database.connect_and_create_tables().await?;
    let is_moved = "SELECT FROM gangway_counters WHERE name = $1 AND value = $2";
    if client.query_opt(is_moved, &[&MOVED_FROM, &identity.cast_signed()]).await?.is_some() {
        return Ok(None);
    }
    let term = Term::take(database, &client, "", -1)
        .await?
        .context("a scheduler or a migration is using the database")?;
    if client.query_opt("SELECT FROM gangway_counters LIMIT 1", &[]).await?.is_some() {
        term.give_up().await;
        anyhow::bail!("the database holds a cluster already; name an empty one");
    }
    // What an earlier try has left.
    client.batch_execute("TRUNCATE gangway_jobs, gangway_files, gangway_pieces").await?;
    Ok(Some(term))
}

fn copy(dir: &Path, journal: &Journal, files: Files) -> anyhow::Result<u64> {
    let mut shared = Shared::open(files.term.clone())?;
    let (mut batch, mut bytes, mut last_job, mut jobs) = (Rows::default(), 0, 0, 0);
    journal.store().entries(&mut |job, commit, entries| {
        (jobs, last_job, bytes) = (jobs + u64::from(job != last_job), job, bytes + entries.len());
        batch.entries.push((job, commit, entries.into()));
        if bytes >= BATCH_BYTES {
            bytes = 0;
            shared.write(&std::mem::take(&mut batch))?;
        }
        Ok(())
    })?;
    let (segments, mut last_segment) = (Segments::open(dir.join("output"))?, 0);
    for segment in segments.list()? {
        RUNTIME.block_on(files.put(&format!("{OUTPUT}{segment}"), &segments.path(segment)))?;
        last_segment = last_segment.max(segment);
    }
    for upload in fs::read_dir(dir.join("uploads")).into_iter().flatten() {
        let upload = upload?;
        if let Ok(digest) = upload.file_name().to_string_lossy().parse::<Digest>() {
            RUNTIME.block_on(files.put(&format!("{UPLOADS}{digest}"), &upload.path()))?;
        }
    }
    RUNTIME.block_on(secrets::replace(&files.term.files, Secrets::open(dir)?))?;
    // The counters come last, since they mark the database as whole.
    let mut state = Rows { entries: batch.entries, ..journal.store().state()? };
    state.counters.insert("last_segment".into(), last_segment);
    state.counters.insert(MOVED_FROM.into(), journal.identity());
    shared.write(&state).map(|()| jobs)
}
