//! Append-only files that all jobs share. One is deleted when no job that is kept has bytes in it.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

const SEGMENT_BYTES: u32 = 64 << 20;

/// A stored format.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Extent {
    pub segment: u32,
    pub offset: u32,
    pub len: u32,
}

impl Extent {
    /// Where `len` bytes go that are written next after this extent.
    pub fn next(self, len: u32) -> Extent {
        match self.offset + self.len {
            offset @ ..SEGMENT_BYTES => Extent { segment: self.segment, offset, len },
            _ => Extent { segment: self.segment + 1, offset: 0, len },
        }
    }

    pub fn is_followed_by(self, next: Extent) -> bool {
        self.segment == next.segment && self.offset + self.len == next.offset
    }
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

    pub fn list(&self) -> io::Result<Vec<u32>> {
        let names =
            fs::read_dir(&self.dir)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        Ok(names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect())
    }

    pub fn remove(&self, segment: u32) -> io::Result<()> {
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

    pub fn path(&self, segment: u32) -> PathBuf {
        self.dir.join(format!("{segment:08}"))
    }
}

pub struct SegmentWriter {
    pub segments: Segments,
    open: Option<(u32, BufWriter<File>)>,
    unsynced: bool,
}

impl SegmentWriter {
    pub fn new(segments: Segments) -> Self {
        SegmentWriter { segments, open: None, unsynced: false }
    }

    /// Each extent must be the [`Extent::next`] of the one before.
    pub fn write(&mut self, extent: Extent, bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.open {
            Some((segment, file)) if *segment == extent.segment => file,
            _ => {
                self.sync()?;
                let path = self.segments.path(extent.segment);
                let mut file =
                    File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
                file.seek(SeekFrom::Start(extent.offset.into()))?;
                File::open(&self.segments.dir)?.sync_all()?;
                &mut self.open.insert((extent.segment, BufWriter::with_capacity(64 << 10, file))).1
            }
        };
        self.unsynced = true;
        file.write_all(bytes)
    }

    pub fn sync(&mut self) -> io::Result<()> {
        let Some((_, file)) = self.open.as_mut().filter(|_| self.unsynced) else { return Ok(()) };
        self.unsynced = false;
        file.flush()?;
        file.get_ref().sync_data()
    }
}
