//! Files in the work folder, each counted against its job's quota and deleted when it is dropped.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use bytesize::ByteSize;
use gangway_common::protocol::Outcome;
use tempfile::{NamedTempFile, TempPath};
use xxhash_rust::xxh3::xxh3_64;

use crate::off_loop::off_loop;
use crate::saved::{self, Packer, Unpacker};
use crate::work_dir::WorkDir;

/// What one job has on this executor's disk.
pub struct Disk {
    work_dir: Arc<WorkDir>,
    used: AtomicU64,
}

impl Disk {
    pub fn new(work_dir: Arc<WorkDir>) -> Self {
        Disk { work_dir, used: AtomicU64::new(0) }
    }

    pub fn used(&self) -> u64 {
        self.used.load(Ordering::Relaxed)
    }
}

pub fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it is damaged: a checksum does not match")
}

/// Whether a read has failed because the file is no longer what was written.
pub fn is_damage(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof | io::ErrorKind::NotFound
    )
}

pub fn disk_failure(error: io::Error) -> Outcome {
    if is_damage(&error) {
        return Outcome::Interrupted(format!(
            "data between stages was lost from the executor's disk: {error}"
        ));
    }
    // Another executor may have room.
    Outcome::Unstarted(format!("cannot keep data between stages on the executor's disk: {error}"))
}

/// Where some bytes are in a [`ScratchFile`], and what they must be when they are read.
#[derive(Clone)]
pub struct Kept {
    range: Range<u64>,
    checksum: u64,
}

impl Kept {
    pub(super) fn save(&self) -> saved::Kept {
        let &Kept { range: Range { start, end }, checksum } = self;
        saved::Kept { start, end, checksum }
    }

    pub(super) fn restore(saved::Kept { start, end, checksum }: saved::Kept) -> Kept {
        Kept { range: start..end, checksum }
    }
}

/// It exists on disk only once something is written.
pub struct ScratchFile {
    disk: Arc<Disk>,
    path: Option<TempPath>,
    file: Option<Arc<File>>,
    len: u64,
}

impl ScratchFile {
    pub fn new(disk: Arc<Disk>) -> Self {
        ScratchFile { disk, path: None, file: None, len: 0 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub async fn append(&mut self, data: Bytes) -> io::Result<Range<u64>> {
        let (start, bytes, quota) = (self.len, data.len() as u64, self.disk.work_dir.disk_quota);
        self.len += bytes;
        if self.disk.used.fetch_add(bytes, Ordering::Relaxed) + bytes > quota {
            return Err(io::Error::other(format!(
                "the job passed its quota of {} (--disk-quota)",
                ByteSize(quota)
            )));
        }
        let file = match self.file.clone() {
            Some(file) => file,
            None => {
                let work_dir = self.disk.work_dir.clone();
                let created = off_loop(move || work_dir.make(|| NamedTempFile::new_in(&work_dir.exchange)));
                let (file, path) = created.await?.into_parts();
                self.path = Some(path);
                self.file.insert(Arc::new(file)).clone()
            }
        };
        off_loop(move || file.write_all_at(&data, start)).await?;
        Ok(start..self.len)
    }

    /// Gives up the descriptor, since an executor can keep very many finished files. Nothing may be
    /// appended afterwards.
    pub fn close(&mut self) {
        self.file = None;
    }

    /// Appends what is to be read back with [`Self::read`].
    pub async fn keep(&mut self, data: Bytes) -> io::Result<Kept> {
        Ok(Kept { checksum: xxh3_64(&data), range: self.append(data).await? })
    }

    /// Only before it is closed.
    pub async fn read(&self, Kept { range, checksum }: Kept) -> io::Result<Bytes> {
        let file = self.file.clone().ok_or(io::ErrorKind::NotFound)?;
        let read = move || {
            Some(read_range(&file, range)?).filter(|data| xxh3_64(data) == checksum).ok_or_else(damaged)
        };
        off_loop(read)
            .await
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", self.name())))
    }

    /// For messages.
    pub fn name(&self) -> String {
        self.path.as_ref().map_or("its file".into(), |path| path.display().to_string())
    }

    pub fn path(&self) -> io::Result<&std::path::Path> {
        Ok(self.path.as_ref().ok_or(io::ErrorKind::NotFound)?)
    }

    pub fn open(&self) -> io::Result<File> {
        File::open(self.path()?)
    }

    pub fn save(&self, packer: &Packer) -> saved::ScratchFile {
        let ScratchFile { disk: _, path, file, len } = self;
        let (path, open) =
            (path.as_ref().map(|path| packer.path(path)), file.as_ref().map(|file| packer.file(file)));
        saved::ScratchFile { path, open, len: *len }
    }

    pub(super) fn restore(
        saved: saved::ScratchFile,
        disk: Arc<Disk>,
        unpacker: &Unpacker,
    ) -> io::Result<Self> {
        let saved::ScratchFile { path, open, len } = saved;
        let path = path.map(|path| TempPath::try_from_path(unpacker.path(path)?)).transpose()?;
        let file = open.map(|file| unpacker.file(file)).transpose()?.map(|file| Arc::new(file.into()));
        disk.used.fetch_add(len, Ordering::Relaxed);
        Ok(ScratchFile { disk, path, file, len })
    }
}

pub fn read_range(file: &File, range: Range<u64>) -> io::Result<Bytes> {
    let mut data = vec![0; range.end.saturating_sub(range.start) as usize];
    file.read_exact_at(&mut data, range.start)?;
    Ok(data.into())
}

impl Drop for ScratchFile {
    fn drop(&mut self) {
        self.disk.used.fetch_sub(self.len, Ordering::Relaxed);
    }
}
