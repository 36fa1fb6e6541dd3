//! A folder on a disk or in an object store, in which files appear whole.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use gangway_common::plan::is_object_uri;
use gangway_common::{AttemptId, Digest};
use gangway_objects::{Listed, Place, UNFINISHED, Upload, UploadProgress, wait};
use tempfile::{NamedTempFile, TempPath};

use crate::off_loop::off_loop;
use crate::saved::{self, Packer, Unpacker};

/// Its methods block.
pub enum Folder {
    Disk(PathBuf),
    Objects(Place),
}

impl Folder {
    pub fn at(name: &str) -> io::Result<Folder> {
        Ok(if is_object_uri(name) { Folder::Objects(Place::parse(name)?) } else { Folder::Disk(name.into()) })
    }

    pub fn create(name: &str) -> io::Result<Folder> {
        match Folder::at(name)? {
            Folder::Disk(path) => {
                fs::create_dir_all(&path).and_then(|()| path.canonicalize()).map(Folder::Disk)
            }
            objects => Ok(objects),
        }
    }

    /// As `input` would find it.
    pub fn path_of(&self, name: &str) -> PathBuf {
        match self {
            Folder::Disk(path) => path.join(name),
            Folder::Objects(place) => place.join(name).to_string().into(),
        }
    }

    /// By name.
    pub fn sizes(&self) -> io::Result<BTreeMap<String, u64>> {
        match self {
            Folder::Disk(path) => {
                // Another task's unfinished file can go at any moment.
                let size = |entry: &fs::DirEntry| entry.metadata().map_or(0, |metadata| metadata.len());
                fs::read_dir(path)?
                    .map(|entry| {
                        entry.map(|entry| (entry.file_name().to_string_lossy().into_owned(), size(&entry)))
                    })
                    .collect()
            }
            Folder::Objects(place) => {
                let entry = |Listed { place, size }| (place.name().to_owned(), size.unwrap_or(0));
                Ok(wait(place.children())?.into_iter().map(entry).collect())
            }
        }
    }

    pub fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let read = match self {
            Folder::Disk(path) => fs::read(path.join(name)),
            Folder::Objects(place) => wait(place.join(name).read()).map(Vec::from),
        };
        match read {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some),
        }
    }

    pub fn write(&self, name: &str, text: &str) -> io::Result<()> {
        match self {
            Folder::Disk(path) => {
                let mut file = unfinished_in(path)?;
                file.write_all(text.as_bytes())?;
                file.as_file().sync_all()?;
                publish(file, &path.join(name))
            }
            Folder::Objects(place) => wait(place.join(name).write(text.to_owned().into())),
        }
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        match self {
            Folder::Disk(path) => fs::remove_file(path.join(name)),
            Folder::Objects(place) => wait(gangway_objects::discard(&place.join(name))),
        }
    }

    pub fn begin(&self, name: &str, attempt: AttemptId) -> io::Result<Unfinished> {
        Ok(match self {
            Folder::Disk(path) => Unfinished::File(Arc::new(unfinished_in(path)?), path.join(name)),
            Folder::Objects(place) => {
                Unfinished::Object(Box::new(Upload::attempt(place.clone(), name, attempt.0)))
            }
        })
    }

    /// Goes on with what [`Self::begin`] began before a restart.
    pub fn restore(
        &self,
        name: &str,
        attempt: AttemptId,
        saved: saved::Part,
        unpacker: &Unpacker,
    ) -> io::Result<Unfinished> {
        match (self, saved) {
            (Folder::Disk(folder), saved::Part { file: Some(saved::PartFile { path, open }), upload: _ }) => {
                let path = TempPath::try_from_path(unpacker.path(path)?)?;
                let file = NamedTempFile::from_parts(unpacker.file(open)?.into(), path);
                Ok(Unfinished::File(Arc::new(file), folder.join(name)))
            }
            (
                Folder::Objects(place),
                saved::Part { upload: Some(saved::Upload { unsent, id, marker, parts }), file: _ },
            ) => {
                let mut upload = Upload::attempt(place.clone(), name, attempt.0);
                upload.go_on_from(UploadProgress { unsent, multipart: id.map(|id| (id, marker)), parts });
                Ok(Unfinished::Object(Box::new(upload)))
            }
            _ => Err(io::Error::other("a task's saved `output` is not of its folder's kind")),
        }
    }
}

pub enum Unfinished {
    File(Arc<NamedTempFile>, PathBuf),
    Object(Box<Upload>),
}

impl Unfinished {
    pub async fn write(&mut self, chunk: Bytes) -> io::Result<()> {
        match self {
            Unfinished::File(file, _) => {
                let file = file.clone();
                off_loop(move || file.as_file().write_all(&chunk)).await
            }
            Unfinished::Object(upload) => upload.write(&chunk).await,
        }
    }

    /// Does the slow part of publishing.
    pub async fn flush(&mut self) -> io::Result<()> {
        match self {
            Unfinished::File(file, _) => {
                let file = file.clone();
                off_loop(move || file.as_file().sync_all()).await
            }
            Unfinished::Object(upload) => upload.flush().await,
        }
    }

    pub async fn publish(self) -> io::Result<()> {
        match self {
            Unfinished::File(file, path) => {
                off_loop(move || publish(Arc::into_inner(file).ok_or(io::ErrorKind::ResourceBusy)?, &path))
                    .await
            }
            Unfinished::Object(upload) => upload.finish().await,
        }
    }

    /// Waits for what is being sent, as [`Self::save`] needs.
    pub async fn settle(&mut self) -> io::Result<()> {
        match self {
            Unfinished::File(..) => Ok(()),
            Unfinished::Object(upload) => upload.settle(0).await,
        }
    }

    pub fn save(&mut self, packer: &Packer) -> saved::Part {
        match self {
            Unfinished::File(file, _) => {
                let file =
                    saved::PartFile { path: packer.path(file.path()), open: packer.file(file.as_file()) };
                saved::Part { file: Some(file), upload: None }
            }
            Unfinished::Object(upload) => {
                let UploadProgress { unsent, multipart, parts } = upload.progress();
                let (id, marker) = multipart.unzip();
                let upload = saved::Upload { unsent, id, marker: marker.unwrap_or_default(), parts };
                saved::Part { file: None, upload: Some(upload) }
            }
        }
    }
}

fn unfinished_in(folder: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().prefix(UNFINISHED).permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
}

fn publish(file: NamedTempFile, path: &Path) -> io::Result<()> {
    // A task that ran again for the sake of another reader must not seem to have changed the `input` of later ones.
    if !are_alike(file.path(), path).unwrap_or(false) {
        file.persist(path)?;
    }
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

fn are_alike(new: &Path, old: &Path) -> io::Result<bool> {
    let digest = |path| File::open(path).and_then(Digest::of_all);
    Ok(old.metadata()?.len() == new.metadata()?.len() && digest(old)? == digest(new)?)
}
