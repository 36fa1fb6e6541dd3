//! A stage's `output` folder: a file for each task, visible only once complete, and then a manifest.

mod folder;
mod whole;

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use gangway_common::plan::{Destination, Records, Stage};
use gangway_common::{Digest, JobId, TaskAttempt};
use gangway_objects::UNFINISHED;
use serde_json::{Value, json};

use self::folder::{Folder, Unfinished};
pub use self::whole::check_whole;
use crate::off_loop::off_loop;
use crate::saved::{self, Packer, Unpacker};

/// Tools that read a folder of parts pass over names that start with `_` or `.`.
pub const MANIFEST: &str = "_manifest.json";
/// Until the manifest takes it over, this says which job the folder belongs to.
const CLAIM: &str = ".gangway-claim";

fn part_name(stage: &Stage, task: u32) -> String {
    let suffix = match stage.records {
        Records::Csv => ".csv",
        Records::Jsonl => ".jsonl",
        Records::Lines | Records::Nul | Records::Bytes => "",
    };
    // As wide as need be for the names to sort in task order.
    let width = (stage.tasks - 1).to_string().len().max(5);
    format!("part-{task:0width$}{suffix}")
}

fn is_part(name: &str) -> bool {
    let number =
        name.strip_prefix("part-").map(|rest| rest.trim_end_matches(".csv").trim_end_matches(".jsonl"));
    number.is_some_and(|number| number.parse::<u32>().is_ok())
}

/// With `overwrite` it deletes an earlier result, and nothing else. `inputs` lists what the job reads.
pub fn make_ready(
    destination: &Destination,
    owner: &str,
    inputs: impl FnOnce() -> io::Result<BTreeSet<PathBuf>>,
) -> io::Result<Arc<str>> {
    let folder = Folder::create(&destination.folder)?;
    let (unfinished, mut names): (Vec<_>, Vec<_>) =
        folder.sizes()?.into_keys().partition(|name| name.starts_with(UNFINISHED));
    if !destination.overwrite && names.iter().any(|name| name != CLAIM) {
        return Err(io::Error::other("it is not empty; name another folder, or set `overwrite: true`"));
    }
    names.retain(|name| name == MANIFEST || is_part(name));
    let inputs = if names.is_empty() { BTreeSet::new() } else { inputs()? };
    if let Some(name) = names.iter().find(|name| inputs.contains(&folder.path_of(name))) {
        return Err(io::Error::other(format!(
            "{name} would be overwritten, and the job reads it; name another folder"
        )));
    }
    // The manifest sorts first, so what is left half deleted does not pass for a whole result.
    names.iter().try_for_each(|name| folder.remove(name))?;
    unfinished.iter().for_each(|name| _ = folder.remove(name));
    let claim = &*Digest::of_all(owner.as_bytes())?.to_string();
    folder.write(CLAIM, claim).map(|()| claim.into())
}

/// A job must not write into what another has made of its folder, as a late retry would.
fn check_claim(folder: &Folder, claim: &str) -> io::Result<()> {
    let found = match folder.read(CLAIM)? {
        Some(found) => String::from_utf8(found).ok(),
        None => folder.read(MANIFEST)?.and_then(|manifest| {
            Some(serde_json::from_slice::<Value>(&manifest).ok()?["id"].as_str()?.to_owned())
        }),
    };
    if found.as_deref() == Some(claim) {
        return Ok(());
    }
    Err(io::Error::other(
        "it is not the folder that this job readied: it has been removed, another job has taken it, or this executor does not share it",
    ))
}

pub fn write_manifest(job: JobId, stage: &Stage, destination: &Destination, claim: &str) -> io::Result<()> {
    let folder = Folder::at(&destination.folder)?;
    check_claim(&folder, claim)?;
    let sizes = folder.sizes()?;
    let describe = |task| {
        let name = part_name(stage, task);
        let missing = || {
            io::Error::other(format!("{name} has been removed since it was written; submit the job again"))
        };
        Ok(json!({ "name": name, "bytes": sizes.get(&name).ok_or_else(missing)? }))
    };
    let files = (0..stage.tasks).map(describe).collect::<io::Result<Vec<_>>>()?;
    // What executors that died have left.
    sizes.keys().filter(|name| name.starts_with(UNFINISHED)).for_each(|name| _ = folder.remove(name));
    let manifest = json!({ "id": claim, "job": job.to_string(), "stage": stage.name, "records": stage.records, "files": files });
    folder.write(MANIFEST, &format!("{manifest:#}\n"))?;
    _ = folder.remove(CLAIM);
    Ok(())
}

/// One task's file. Dropping it leaves nothing.
pub struct Part {
    folder: Folder,
    file: Unfinished,
    claim: Arc<str>,
}

impl Part {
    pub async fn create(
        stage: &Stage,
        destination: &Destination,
        id: TaskAttempt,
        claim: Arc<str>,
    ) -> io::Result<Part> {
        let (folder, name) = (destination.folder.clone(), part_name(stage, id.task.index));
        off_loop(move || {
            let folder = Folder::at(&folder)?;
            check_claim(&folder, &claim)?;
            Ok(Part { file: folder.begin(&name, id.attempt)?, folder, claim })
        })
        .await
    }

    pub async fn abandon_earlier(&self) -> io::Result<()> {
        match &self.file {
            Unfinished::Object(upload) => upload.abandon_earlier().await,
            Unfinished::File(..) => Ok(()),
        }
    }

    pub async fn write(&mut self, chunk: Bytes) -> io::Result<()> {
        self.file.write(chunk).await
    }

    /// `may_publish` is awaited at the last moment.
    pub async fn finish(self, may_publish: impl Future<Output = ()>) -> io::Result<()> {
        let Part { folder, mut file, claim } = self;
        file.flush().await?;
        off_loop(move || check_claim(&folder, &claim)).await?;
        may_publish.await;
        file.publish().await
    }

    /// Waits for what is being sent, as [`Self::save`] needs.
    pub async fn settle(&mut self) -> io::Result<()> {
        self.file.settle().await
    }

    pub fn save(&mut self, packer: &Packer) -> saved::Part {
        let Part { folder: _, file, claim: _ } = self;
        file.save(packer)
    }

    pub fn restore(
        stage: &Stage,
        destination: &Destination,
        id: TaskAttempt,
        claim: Arc<str>,
        saved: saved::Part,
        unpacker: &Unpacker,
    ) -> io::Result<Part> {
        let folder = Folder::at(&destination.folder)?;
        let file = folder.restore(&part_name(stage, id.task.index), id.attempt, saved, unpacker)?;
        Ok(Part { folder, file, claim })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_is_readied_twice_for_one_stage_stays_that_stages() {
        let dir = tempfile::tempdir().unwrap();
        let destination = Destination { folder: dir.path().to_str().unwrap().into(), overwrite: false };
        let ready = |owner| make_ready(&destination, owner, || Ok(BTreeSet::new())).unwrap();
        let (claim, folder) = (ready("mine"), Folder::at(&destination.folder).unwrap());
        ready("mine");
        check_claim(&folder, &claim).unwrap();
        ready("another's");
        assert!(check_claim(&folder, &claim).is_err());
    }
}
