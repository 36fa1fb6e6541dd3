//! A temporary folder that can be filled from what others wrote, and that nothing can write out of.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use crate::work_dir::remove_tree;

/// It is deleted when it is dropped.
pub struct Tree(PathBuf);

impl Tree {
    pub fn new_in(parent: &Path) -> io::Result<Tree> {
        Ok(Tree(tempfile::Builder::new().prefix("").rand_bytes(10).tempdir_in(parent)?.keep()))
    }

    /// Takes charge of a folder that is already there.
    pub fn at(root: PathBuf) -> Tree {
        Tree(root)
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    /// Makes each folder on the way, and goes through no link.
    pub fn folder(&self, inner: &Path) -> io::Result<PathBuf> {
        let mut path = self.0.clone();
        for part in inner.components().filter(|part| *part != Component::CurDir) {
            let Component::Normal(name) = part else { return Err(outside(inner)) };
            path.push(name);
            match path.symlink_metadata() {
                Ok(existing) if existing.is_dir() => {}
                Ok(existing) if existing.is_symlink() => return Err(outside(inner)),
                Ok(_) => return Err(taken(inner)),
                Err(_) => fs::create_dir(&path)?,
            }
        }
        Ok(path)
    }

    /// The place for something that is not a folder.
    pub fn place(&self, inner: &Path) -> io::Result<PathBuf> {
        let (Some(parent), Some(name)) = (inner.parent(), inner.file_name()) else {
            return Err(outside(inner));
        };
        let escapes = |error: io::Error| {
            if error.kind() == io::ErrorKind::InvalidData { outside(inner) } else { error }
        };
        Ok(self.folder(parent).map_err(escapes)?.join(name))
    }

    pub fn file(
        &self,
        inner: &Path,
        mode: u32,
        modified: Option<SystemTime>,
        mut content: impl Read,
    ) -> io::Result<u64> {
        let created =
            File::options().write(true).create_new(true).mode(mode & 0o777 | 0o600).open(self.place(inner)?);
        let mut file = created.map_err(|error| {
            if error.kind() == io::ErrorKind::AlreadyExists { taken(inner) } else { error }
        })?;
        let bytes = io::copy(&mut content, &mut file)?;
        modified.map(|time| file.set_modified(time)).transpose()?;
        Ok(bytes)
    }
}

fn outside(inner: &Path) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{inner:?} would be written outside its folder"))
}

fn taken(inner: &Path) -> io::Error {
    io::Error::other(format!("{inner:?} is there twice; give one artifact another place with `as`"))
}

impl Drop for Tree {
    fn drop(&mut self) {
        let root = std::mem::take(&mut self.0);
        tokio::task::spawn_blocking(move || remove_tree(&root));
    }
}
