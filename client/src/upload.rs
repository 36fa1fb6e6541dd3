//! Sends local files to the scheduler, for jobs that name them.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gangway_common::{Digest, Hashing};
use gangway_proto::{transport, v1};

use crate::caller::{Caller, Rpc};
use crate::error::{Error, Result};

const PART_BYTES: usize = 1 << 20;

pub async fn path(caller: &Caller, name: &str, base: PathBuf) -> Result<v1::Upload> {
    let path = base.join(name);
    let folder = path.is_dir();
    let prepare = move || if folder { spool(|to| pack(&path, &base, to)) } else { hash(File::open(path)?) };
    Ok(v1::Upload { folder, ..send(caller, name, prepare).await? })
}

pub async fn stream(
    caller: &Caller,
    name: &str,
    mut reader: impl Read + Send + 'static,
) -> Result<v1::Upload> {
    send(caller, name, move || spool(|to| io::copy(&mut reader, to).map(drop))).await
}

/// Sends what `prepare` gives, unless the scheduler has it already.
async fn send(
    caller: &Caller,
    name: &str,
    prepare: impl FnOnce() -> io::Result<(File, Digest)> + Send + 'static,
) -> Result<v1::Upload> {
    let prepared = tokio::task::spawn_blocking(prepare).await.map_err(io::Error::other).flatten();
    let (file, digest) =
        prepared.map_err(|cause| Error::Unreadable { name: name.to_owned(), cause: cause.to_string() })?;
    let wanted = v1::UploadRef { sha256: digest.to_string() };
    let find = |mut rpc: Rpc, request| async move { rpc.find_upload(request).await };
    if !caller.call(wanted.clone(), find).await?.found {
        let connection = transport::connect_for_uploads(caller.access()).map_err(Error::BadAccess)?;
        let put = |_, file| {
            let mut rpc = Rpc::new(connection.clone());
            async move { rpc.put_upload(parts(file, digest)).await }
        };
        caller.call(Arc::new(file), put).await?;
    }
    Ok(v1::Upload { path: name.to_owned(), sha256: wanted.sha256, folder: false })
}

/// A read that fails ends it early, and the scheduler then finds the digest wrong.
fn parts(file: Arc<File>, digest: Digest) -> impl futures::Stream<Item = v1::UploadPart> {
    futures::stream::unfold(Some(0), move |offset: Option<u64>| {
        let file = file.clone();
        let read = move || {
            let (offset, mut data) = (offset?, vec![0; PART_BYTES]);
            let len = file.read_at(&mut data, offset).ok()?;
            data.truncate(len);
            Some((
                v1::UploadPart { sha256: digest.to_string(), data: data.into() },
                (len > 0).then_some(offset + len as u64),
            ))
        };
        async { tokio::task::spawn_blocking(read).await.ok()? }
    })
}

fn hash(mut file: File) -> io::Result<(File, Digest)> {
    if file.stream_position().is_err() {
        return spool(|to| io::copy(&mut file, to).map(drop));
    }
    Digest::of_all(&file).map(|digest| (file, digest))
}

/// Keeps a copy, so that the upload can begin again after a restart of the scheduler.
fn spool(write: impl FnOnce(&mut BufWriter<Hashing<File>>) -> io::Result<()>) -> io::Result<(File, Digest)> {
    let mut writer = BufWriter::with_capacity(PART_BYTES, Hashing::new(tempfile::tempfile()?));
    write(&mut writer)?;
    Ok(writer.into_inner().map_err(io::IntoInnerError::into_error)?.finish())
}

/// An unchanged folder gives the same bytes, so it is neither sent nor fetched again.
fn pack(folder: &Path, base: &Path, to: impl io::Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(zstd::Encoder::new(to, 1)?);
    archive.follow_symlinks(false);
    let folder = folder.canonicalize()?;
    for entry in crate::folder::walk(&folder, &Path::new(".").join(base).canonicalize()?) {
        let entry = entry?;
        let kind = entry.file_type();
        if entry.depth() > 0 && (kind.is_file() || kind.is_dir() || kind.is_symlink()) {
            let name = entry.path().strip_prefix(&folder).map_err(io::Error::other)?;
            // A file keeps its time, which `make` goes by. A folder's changes with what is left out.
            archive.mode(if kind.is_dir() {
                tar::HeaderMode::Deterministic
            } else {
                tar::HeaderMode::Complete
            });
            let added = archive.append_path_with_name(entry.path(), name);
            added.map_err(|error| io::Error::other(format!("{}: {error}", name.display())))?;
        }
    }
    archive.into_inner()?.finish().map(drop)
}
