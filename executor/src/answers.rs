//! Answers the scheduler's questions about a stage.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gangway_common::job_file::check_items;
use gangway_common::plan::{Artifact, Each, Plan, RemoteFile, STDIN, is_object_uri, is_uri};
use gangway_common::questions::{Answer, Origin, Question};
use gangway_common::{Digest, JobId, StageId, limits};

use crate::artifacts::{Cache, Cached, PrivateFolder};
use crate::input::{self, Folders, Found};
use crate::off_loop::off_loop;
use crate::output;
use crate::program::Program;

pub struct Inquiry<'a> {
    pub cache: &'a Cache,
    /// The cluster's CA, which tells it from others.
    pub ca: String,
    pub job: JobId,
    pub program: Arc<Program>,
    pub stage: StageId,
    /// With the digests that have been settled on.
    pub artifacts: Vec<Artifact>,
}

/// The files that some patterns name, with what keeps them on disk.
struct Files {
    found: Vec<Found>,
    _kept: (Vec<Arc<Cached>>, Option<PrivateFolder>),
}

impl Inquiry<'_> {
    pub async fn answer(self, question: Question) -> Result<Answer, String> {
        let (plan, id, job) = (self.program.plan.clone(), self.stage, self.job);
        match (question, plan[id].output.clone()) {
            (Question::Artifacts, _) => {
                let mut digests = Vec::new();
                for artifact in &plan[id].artifacts {
                    digests.push(self.pin(&artifact.remote, artifact.unpack).await?);
                }
                Ok(Answer::Artifacts(digests.into()))
            }
            (Question::Items, _) => {
                let items = self.items().await.map_err(|cause| format!("`each`: {cause}"))?;
                check_items(&items).map(|()| Answer::Items(items.into()))
            }
            (Question::Input, _) => {
                let files = self.files(&plan[id].input).await.map_err(|cause| format!("`input` {cause}"))?;
                let survey = move || {
                    let Files { found, _kept } = files;
                    input::survey(found, plan[id].format(), plan[id].tasks)
                };
                let answer = Answer::Input(Arc::new(blocking(survey).await?));
                if answer.list_bytes() > limits::INPUT_LIST_BYTES {
                    let most = limits::INPUT_LIST_BYTES >> 20;
                    return Err(format!("the names of the files of `input` may total at most {most} MiB"));
                }
                Ok(answer)
            }
            (Question::Output | Question::Manifest, None) => Err("it has no `output`".into()),
            (Question::Output | Question::Manifest, Some(destination)) => {
                let (folder, claim) = (destination.folder.clone(), self.program.claim(id));
                // The same on every executor, since a scheduler that restarts can ask two.
                let owner = format!("{} {job} {id}", self.ca);
                let act = move || match question {
                    Question::Output => {
                        output::make_ready(&destination, &owner, || files_read(plan.uncounted(), id))
                            .map(Answer::Output)
                    }
                    _ => output::write_manifest(job, &plan[id], &destination, &claim)
                        .map(|()| Answer::Manifest),
                };
                off_loop(act).await.map_err(|error| format!("`output` {folder}: {error}"))
            }
        }
    }

    /// What a remote file holds, which this executor settles once for each job.
    async fn pin(&self, remote: &RemoteFile, unpack: bool) -> Result<Digest, String> {
        let fetch = || async { Ok(self.cache.get(remote, unpack).await?.0) };
        match remote.digest() {
            Some(digest) => Ok(digest),
            None => self.program.pin_of(remote).get_or_try_init(fetch).await.copied(),
        }
    }

    async fn items(&self) -> Result<Vec<String>, String> {
        match self.program.plan[self.stage].each.clone() {
            Some(Each::Glob(patterns)) => {
                let (folders, tree) = self.folders().await?;
                let items = blocking(move || input::from_globs(&folders, &patterns)).await;
                tree.iter().try_for_each(PrivateFolder::check).and(items)
            }
            Some(Each::Lines(file)) => {
                let Files { found, _kept } = self.files(&[file]).await?;
                blocking(move || input::from_lines(found)).await
            }
            Some(Each::List(items)) => Ok(items),
            None => Ok(Vec::new()),
        }
    }

    async fn folders(&self) -> Result<(Arc<Folders>, Option<PrivateFolder>), String> {
        let stage = &self.program.plan[self.stage];
        let tree = if self.artifacts.is_empty() {
            None
        } else {
            Some(self.cache.assemble(self.artifacts.clone()).await?)
        };
        let artifacts = tree.as_ref().map(|tree| tree.root().join(&stage.subfolder));
        Ok((Arc::new(Folders { artifacts, job: job_folder(&stage.workdir) }), tree))
    }

    async fn files(&self, patterns: &[String]) -> Result<Files, String> {
        let ((folders, tree), mut found, mut kept) = (self.folders().await?, Vec::new(), Vec::new());
        for pattern in patterns.iter().cloned() {
            let remote = match self.program.plan.uncounted().stdin {
                Some(digest) if pattern == STDIN => RemoteFile::Upload("stdin".into(), digest),
                _ if is_uri(&pattern) && !is_object_uri(&pattern) => RemoteFile::Uri(pattern, None),
                _ => {
                    let folders = folders.clone();
                    found.extend(blocking(move || folders.find(&pattern)).await?);
                    continue;
                }
            };
            let remote = remote.pinned(self.pin(&remote, false).await?);
            let (_, cached) = self.cache.get(&remote, false).await?;
            found.push(Found { origin: Origin::Fetched(remote), path: cached.file() });
            kept.push(cached);
        }
        tree.iter().try_for_each(PrivateFolder::check)?;
        Ok(Files { found, _kept: (kept, tree) })
    }
}

fn job_folder(workdir: &str) -> PathBuf {
    std::path::absolute(Path::new(".").join(workdir)).unwrap_or_default()
}

/// The files that the job reads, but for the stages that wait for `writer`.
fn files_read(plan: &Plan, writer: StageId) -> io::Result<BTreeSet<PathBuf>> {
    let (later, mut files) = (plan.all_after(writer), BTreeSet::new());
    for stage in plan.stage_ids().filter(|id| !later.contains(id)).map(|id| &plan[id]) {
        let items = match &stage.each {
            Some(Each::Glob(globs)) => &globs[..],
            Some(Each::Lines(file)) => std::slice::from_ref(file),
            _ => &[],
        };
        for pattern in stage.input.iter().chain(items) {
            files.extend(input::real_paths(&job_folder(&stage.workdir), pattern).map_err(io::Error::other)?);
        }
    }
    Ok(files)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())?
}
