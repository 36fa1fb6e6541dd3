//! A stage's `output` folder: a file for each task, visible only once complete, and then a manifest.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use gangway_common::JobId;
use gangway_common::plan::{Destination, Records, Stage};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::off_loop;

/// Tools that read a folder of parts pass over names that start with `_` or `.`.
pub const MANIFEST: &str = "_manifest.json";
/// Until the manifest takes it over, this says which job the folder belongs to.
const CLAIM: &str = ".gangway-claim";
const UNFINISHED: &str = ".gangway-unfinished-";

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

fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

fn unfinished_in(folder: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().prefix(UNFINISHED).permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
}

fn publish(file: NamedTempFile, path: &Path) -> io::Result<()> {
    file.persist(path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

/// With `overwrite` it deletes an earlier result, and nothing else. `inputs` lists what the job reads.
pub fn make_ready(
    destination: &Destination,
    inputs: impl FnOnce() -> BTreeSet<PathBuf>,
) -> io::Result<Arc<str>> {
    fs::create_dir_all(&destination.folder)?;
    let folder = fs::canonicalize(&destination.folder)?;
    let mut names = names_in(&folder)?;
    if !destination.overwrite && names.iter().any(|name| !name.starts_with(UNFINISHED) && name != CLAIM) {
        return Err(io::Error::other("it is not empty; name another folder, or set `overwrite: true`"));
    }
    names.retain(|name| name == MANIFEST || is_part(name));
    let inputs = if names.is_empty() { BTreeSet::new() } else { inputs() };
    if let Some(name) = names.iter().find(|name| inputs.contains(&folder.join(name))) {
        return Err(io::Error::other(format!(
            "{name} would be overwritten, and the job reads it; name another folder"
        )));
    }
    // The manifest sorts first, so what is left half deleted does not pass for a whole result.
    names.sort();
    names.iter().try_for_each(|name| fs::remove_file(folder.join(name)))?;
    let claim = &gangway_proto::access::random_token()[..16];
    write_whole(&folder.join(CLAIM), claim).map(|()| claim.into())
}

fn write_whole(path: &Path, text: &str) -> io::Result<()> {
    let mut file = unfinished_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    publish(file, path)
}

/// A job must not write into what another has made of its folder, as a late retry would.
fn check_claim(folder: &Path, claim: &str) -> io::Result<()> {
    let in_manifest = || {
        serde_json::from_slice::<Value>(&fs::read(folder.join(MANIFEST)).ok()?).ok()?["id"]
            .as_str()
            .map(str::to_owned)
    };
    if fs::read_to_string(folder.join(CLAIM)).ok().or_else(in_manifest).as_deref() == Some(claim) {
        return Ok(());
    }
    Err(io::Error::other(
        "it is not the folder that this job readied: it has been removed, another job has taken it, or this executor does not share it",
    ))
}

pub fn write_manifest(job: JobId, stage: &Stage, destination: &Destination, claim: &str) -> io::Result<()> {
    let folder = Path::new(&destination.folder);
    check_claim(folder, claim)?;
    let describe = |task| {
        let name = part_name(stage, task);
        let missing = |error| {
            io::Error::other(format!(
                "{name} has been removed since it was written ({error}); submit the job again"
            ))
        };
        Ok(json!({ "name": name, "bytes": fs::metadata(folder.join(&name)).map_err(missing)?.len() }))
    };
    let files = (0..stage.tasks).map(describe).collect::<io::Result<Vec<_>>>()?;
    // What executors that died have left.
    for name in names_in(folder)?.into_iter().filter(|name| name.starts_with(UNFINISHED)) {
        _ = fs::remove_file(folder.join(name));
    }
    let manifest = json!({ "id": claim, "job": job.to_string(), "stage": stage.name, "records": stage.records, "files": files });
    write_whole(&folder.join(MANIFEST), &format!("{manifest:#}\n"))?;
    _ = fs::remove_file(folder.join(CLAIM));
    Ok(())
}

/// One task's file. Dropping it leaves nothing.
pub struct Part {
    file: Arc<NamedTempFile>,
    path: PathBuf,
    claim: Arc<str>,
}

impl Part {
    pub async fn create(
        stage: &Stage,
        destination: &Destination,
        task: u32,
        claim: Arc<str>,
    ) -> io::Result<Part> {
        let folder = PathBuf::from(&destination.folder);
        let path = folder.join(part_name(stage, task));
        off_loop(move || {
            check_claim(&folder, &claim)?;
            Ok(Part { file: Arc::new(unfinished_in(&folder)?), path, claim })
        })
        .await
    }

    pub async fn write(&mut self, chunk: Bytes) -> io::Result<()> {
        let file = self.file.clone();
        off_loop(move || file.as_file().write_all(&chunk)).await
    }

    /// `may_publish` is awaited at the last moment.
    pub async fn finish(self, may_publish: impl Future<Output = ()>) -> io::Result<()> {
        let file = off_loop(move || self.file.as_file().sync_all().map(|()| self.file)).await?;
        may_publish.await;
        off_loop(move || {
            check_claim(self.path.parent().unwrap_or(&self.path), &self.claim)?;
            publish(Arc::into_inner(file).ok_or(io::ErrorKind::ResourceBusy)?, &self.path)
        })
        .await
    }
}
