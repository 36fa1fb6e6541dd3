//! A file of `input`, on a disk or in an object store.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use gangway_common::questions::{CHANGED, Compression, InputFile, Origin};
use gangway_objects::{Pinned, Place};

use super::find::modified_nanos;
use crate::compression;

pub enum Opened {
    File(Arc<File>),
    Object(Pinned),
}

impl Opened {
    /// `path` is where this executor has it, unless it is an object.
    pub fn new(origin: &Origin, path: &Path) -> io::Result<Opened> {
        Ok(match origin {
            Origin::Object(uri, version) => {
                Opened::Object(Pinned { place: Place::parse(uri)?, version: version.clone() })
            }
            _ => Opened::File(Arc::new(File::open(path)?)),
        })
    }

    pub fn file(&self) -> Option<Arc<File>> {
        if let Opened::File(file) = self { Some(file.clone()) } else { None }
    }

    pub fn size(&self) -> io::Result<u64> {
        match self {
            Opened::File(file) => Ok(file.metadata()?.len()),
            Opened::Object(pinned) => Ok(pinned.version.size),
        }
    }

    /// Any earlier reader must not be used again.
    pub fn read_from(&self, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        match self {
            Opened::File(file) => {
                let mut file = file.try_clone()?;
                file.seek(SeekFrom::Start(offset))?;
                Ok(Box::new(file))
            }
            Opened::Object(pinned) => Ok(Box::new(pinned.read_from(offset))),
        }
    }

    pub fn head(&self) -> io::Result<Vec<u8>> {
        compression::head(self.read_from(0)?)
    }

    pub fn decompress(&self, compression: Option<Compression>) -> io::Result<Box<dyn Read + Send>> {
        compression::open(self.read_from(0)?, compression)
    }

    /// An object's store makes this check at each read.
    pub fn check_unchanged(&self, expected: &InputFile) -> io::Result<()> {
        let Opened::File(file) = self else { return Ok(()) };
        let metadata = file.metadata()?;
        let touched = matches!(expected.origin, Origin::Path { modified_nanos: then, .. } if then != modified_nanos(&metadata));
        if touched || metadata.len() != expected.size {
            return Err(io::Error::other(CHANGED));
        }
        Ok(())
    }
}
