//! Files that clients have uploaded for their jobs, by digest.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use bytesize::ByteSize;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use gangway_common::limits::UPLOAD_GRACE;
use gangway_common::{Digest, Hashing, JobId};
use gangway_proto::v1::UploadPart;
use parking_lot::Mutex;
use tokio_util::io::ReaderStream;
use tonic::{Status, Streaming};

use crate::core::Core;
use crate::driver::{Handle, stopping};
use crate::postgres::{Files, UPLOADS};

pub const SWEEPS: Duration = Duration::from_secs(600);
const PART_BYTES: usize = 1 << 20;

type Body = BoxStream<'static, Result<Bytes, Status>>;

#[derive(Clone)]
pub struct Uploads {
    dir: Arc<Path>,
    quota: u64,
    /// If schedulers share their files, `dir` holds one only while it arrives.
    shared: Option<Files>,
    /// Those that were found damaged, and have not been sent again.
    damaged: Arc<Mutex<BTreeSet<Digest>>>,
}

impl Uploads {
    pub fn new(dir: PathBuf, quota: u64, shared: Option<Files>) -> Uploads {
        Uploads { dir: dir.into(), quota, shared, damaged: Arc::default() }
    }

    fn path(&self, digest: Digest) -> PathBuf {
        self.dir.join(digest.to_string())
    }

    /// Returns whether the file is there.
    pub async fn renew(&self, digest: Digest) -> Result<bool, Status> {
        if let Some(files) = &self.shared {
            return Ok(files.renew(&shared_name(digest)).await.map_err(passing)?.is_some());
        }
        let path = self.path(digest);
        Ok(on_disk(move || File::open(path)?.set_modified(SystemTime::now())).await.is_ok())
    }

    /// A client that is told no sends the file again, which mends a damaged copy.
    pub async fn has_whole(&self, digest: Digest) -> Result<bool, Status> {
        if self.damaged.lock().contains(&digest) || !self.renew(digest).await? {
            return Ok(false);
        }
        // Reading a shared file would cost as much as sending it again, so that is left to executors' downloads.
        let path = self.path(digest);
        Ok(self.shared.is_some()
            || on_disk(move || Digest::of_all(File::open(path)?)).await.is_ok_and(|found| found == digest))
    }

    pub async fn put(&self, parts: Streaming<UploadPart>, handle: &Handle) -> Result<Digest, Status> {
        self.store(parts, handle).await.inspect(|digest| _ = self.damaged.lock().remove(digest))
    }

    async fn store(&self, mut parts: Streaming<UploadPart>, handle: &Handle) -> Result<Digest, Status> {
        let dir = self.dir.clone();
        let create = move || fs::create_dir_all(&dir).and_then(|()| tempfile::NamedTempFile::new_in(&dir));
        let (mut file, mut bytes, mut stated) = (Hashing::new(on_disk(create).await?), 0, String::new());
        while let Some(UploadPart { sha256, data }) = parts.message().await? {
            let len = data.len() as u64;
            (bytes, stated) = (bytes + len, if stated.is_empty() { sha256 } else { stated });
            if bytes > self.quota {
                let most = ByteSize(self.quota);
                return Err(Status::resource_exhausted(format!(
                    "an upload may be at most {most} (--upload-quota)"
                )));
            }
            let full =
                |cause| Status::resource_exhausted(format!("there is no room for the upload: {cause}"));
            handle.ask(move |core| core.take_disk(len, bytes).map_err(full)).await?;
            file = on_disk(move || file.write_all(&data).map(|()| file)).await?;
        }
        let (file, digest) = file.finish();
        if digest != stated.parse().map_err(Status::invalid_argument)? {
            return Err(Status::data_loss(
                "the upload does not have its stated SHA-256; was the file being written to?",
            ));
        }
        if let Some(files) = &self.shared {
            return match files.put(&shared_name(digest), file.path()).await {
                Err(error) if files.term.is_held() => {
                    Err(Status::resource_exhausted(format!("the scheduler cannot keep uploads: {error:#}")))
                }
                put => put.map(|()| digest).map_err(passing),
            };
        }
        let (dir, path) = (self.dir.clone(), self.path(digest));
        let keep = move || {
            file.as_file().sync_all()?;
            file.persist(path)?;
            dir.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())
        };
        on_disk(keep).await.map(|()| digest)
    }

    /// It ends with an error unless the bytes have the digest.
    pub async fn read(&self, digest: Digest) -> Result<Body, Status> {
        let check = move |(mut body, mut hashing): (Body, Hashing<io::Sink>)| async move {
            match body.try_next().await? {
                Some(part) => Ok(Some((hashing.write_all(&part).map(|()| part)?, (body, hashing)))),
                None if hashing.finish().1 == digest => Ok(None),
                None => Err(lost(io::Error::other("it is damaged"))),
            }
        };
        let damaged = self.damaged.clone();
        let note = move |status: &Status| {
            if status.code() == tonic::Code::DataLoss {
                damaged.lock().insert(digest);
            }
        };
        let start = (self.read_unchecked(digest).await?, Hashing::new(io::sink()));
        Ok(futures::stream::try_unfold(start, check).inspect_err(note).boxed())
    }

    /// Deletes a file that no client has asked for in the last `unasked`.
    pub async fn remove(&self, digest: Digest, unasked: Duration) {
        let path = self.path(digest);
        let remove = move || match fs::metadata(&path) {
            Ok(file) if file.modified()?.elapsed().unwrap_or_default() >= unasked => fs::remove_file(path),
            _ => Ok(()),
        };
        let removed = match &self.shared {
            Some(files) => files.remove_upload(&shared_name(digest), unasked).await.map_err(passing),
            None => on_disk(remove).await,
        };
        _ = removed.inspect_err(|status| tracing::warn!("{}", status.message()));
    }

    async fn read_unchecked(&self, digest: Digest) -> Result<Body, Status> {
        if let Some(files) = &self.shared {
            let bytes = files.renew(&shared_name(digest)).await.map_err(passing)?;
            let bytes = bytes.ok_or_else(|| {
                if files.term.is_held() { lost(io::ErrorKind::NotFound.into()) } else { stopping() }
            })?;
            let describe = move |error: anyhow::Error| match error.downcast::<io::Error>() {
                Ok(error) if error.kind() != io::ErrorKind::Other => lost(error),
                Ok(error) => passing(error.into()),
                Err(error) => passing(error),
            };
            return Ok(files.read(shared_name(digest), bytes).map_err(describe).boxed());
        }
        let file = tokio::fs::File::open(self.path(digest)).await.map_err(lost)?;
        Ok(ReaderStream::with_capacity(file, PART_BYTES).map_err(lost).boxed())
    }

    /// Deletes, now and then, what no job that is kept refers to.
    pub async fn sweep(self, handle: Handle) {
        loop {
            if self.dir.exists()
                && let Ok(used) = handle.read(|core| Ok(in_use(core))).await
            {
                let uploads = self.clone();
                _ = on_disk(move || uploads.delete_unused(&used))
                    .await
                    .inspect_err(|status| tracing::warn!("{}", status.message()));
            }
            tokio::time::sleep(SWEEPS).await;
        }
    }

    fn delete_unused(&self, used: &BTreeSet<Digest>) -> io::Result<()> {
        for entry in fs::read_dir(&self.dir)?.flatten() {
            let is_used =
                entry.file_name().to_string_lossy().parse().is_ok_and(|digest| used.contains(&digest));
            if !is_used && entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > UPLOAD_GRACE) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}

fn shared_name(digest: Digest) -> String {
    format!("{UPLOADS}{digest}")
}

fn lost(error: io::Error) -> Status {
    Status::data_loss(format!(
        "the scheduler cannot read its copy: {error}; submit the job again, which sends another"
    ))
}

fn passing(error: anyhow::Error) -> Status {
    Status::unavailable(format!("the scheduler cannot reach its uploads: {error:#}"))
}

pub fn in_use(core: &Core) -> BTreeSet<Digest> {
    core.cluster.jobs(JobId(0)).flat_map(|job| job.plan().uploads()).collect()
}

async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Status> {
    let done = tokio::task::spawn_blocking(work).await.map_err(io::Error::other).flatten();
    done.map_err(|error| Status::resource_exhausted(format!("the scheduler cannot keep uploads: {error}")))
}
