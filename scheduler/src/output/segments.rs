//! The files that hold blocks. Each is only appended to, and is deleted when it has no block left.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

const OPEN_FILES: usize = 64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    pub segment: u64,
    pub offset: u32,
    pub len: u32,
}

impl Extent {
    pub fn is_followed_by(self, next: Extent) -> bool {
        self.segment == next.segment && self.offset + self.len == next.offset
    }
}

pub enum SegmentEdit {
    Write(Extent, Bytes),
    /// Ahead of the commit, since later writes need the room.
    RemoveNow(u64),
}

#[derive(Clone)]
pub struct Segments {
    dir: Arc<Path>,
}

impl Segments {
    pub fn open(dir: PathBuf) -> io::Result<Segments> {
        fs::create_dir_all(&dir)?;
        Ok(Segments { dir: dir.into() })
    }

    pub fn list(&self) -> io::Result<Vec<u64>> {
        let names =
            fs::read_dir(&self.dir)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        Ok(names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect())
    }

    pub fn remove(&self, segment: u64) -> io::Result<()> {
        fs::remove_file(self.path(segment))
    }

    /// Reads extents that lie next to each other with one call.
    pub fn read(&self, extents: &[Extent]) -> io::Result<Vec<Bytes>> {
        let mut pieces = Vec::with_capacity(extents.len());
        for in_segment in extents.chunk_by(|one, next| one.segment == next.segment) {
            let path = self.path(in_segment[0].segment);
            let named = |error: io::Error| io::Error::other(format!("{}: {error}", path.display()));
            let file = File::open(&path).map_err(named)?;
            for run in in_segment.chunk_by(|&one, &next| one.is_followed_by(next)) {
                let mut buffer = vec![0; run.iter().map(|extent| extent.len as usize).sum()];
                file.read_exact_at(&mut buffer, run[0].offset.into()).map_err(named)?;
                let mut buffer = Bytes::from(buffer);
                pieces.extend(run.iter().map(|extent| buffer.split_to(extent.len as usize)));
            }
        }
        Ok(pieces)
    }

    pub fn path(&self, segment: u64) -> PathBuf {
        self.dir.join(format!("{segment:08}"))
    }
}

pub struct SegmentWriter {
    segments: Segments,
    /// Those that have been written to since the last sync.
    open: BTreeMap<u64, BufWriter<File>>,
    has_made_files: bool,
}

impl SegmentWriter {
    pub fn new(segments: Segments) -> Self {
        SegmentWriter { segments, open: BTreeMap::new(), has_made_files: false }
    }

    /// Each extent must follow the one before in its segment.
    pub fn apply(&mut self, edit: &SegmentEdit) -> io::Result<()> {
        match *edit {
            SegmentEdit::Write(extent, ref bytes) => self.file_at(extent)?.write_all(bytes)?,
            SegmentEdit::RemoveNow(segment) => self.remove(segment),
        }
        if self.open.len() >= OPEN_FILES { self.sync() } else { Ok(()) }
    }

    fn file_at(&mut self, Extent { segment, offset, .. }: Extent) -> io::Result<&mut BufWriter<File>> {
        let vacant = match self.open.entry(segment) {
            Entry::Occupied(open) => return Ok(open.into_mut()),
            Entry::Vacant(vacant) => vacant,
        };
        self.has_made_files |= offset == 0;
        let path = self.segments.path(segment);
        let open = || File::options().write(true).create(true).truncate(false).mode(0o600).open(&path);
        // If the folder has been taken away, only what was in it is lost.
        let mut file = open().or_else(|_| fs::create_dir_all(&self.segments.dir).and_then(|()| open()))?;
        file.seek(SeekFrom::Start(offset.into()))?;
        Ok(vacant.insert(BufWriter::with_capacity(64 << 10, file)))
    }

    pub fn remove(&mut self, segment: u64) {
        self.open.remove(&segment);
        if let Err(error) = self.segments.remove(segment) {
            tracing::warn!(segment, %error, "cannot delete an output file");
        }
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.open.values_mut().try_for_each(Write::flush)?;
        std::mem::take(&mut self.open).values().try_for_each(|file| file.get_ref().sync_data())?;
        if std::mem::take(&mut self.has_made_files) {
            File::open(&self.segments.dir)?.sync_all()?;
        }
        Ok(())
    }
}
