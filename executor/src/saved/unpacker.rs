//! Gives out what saved messages refer to.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use prost::Message;
use rustc_hash::FxHashMap;

use super::messages;

/// Dropping it closes the files that nothing has asked for, as when a later version has saved more.
pub struct Unpacker {
    files: RefCell<Vec<Option<OwnedFd>>>,
    paths: Vec<PathBuf>,
    shared: Vec<Vec<u8>>,
    restored: RefCell<FxHashMap<messages::Shared, Box<dyn Any + Send>>>,
}

fn missing(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the saved state names {what} that it does not have"))
}

impl Unpacker {
    pub fn new(files: Vec<OwnedFd>, paths: Vec<Vec<u8>>, shared: Vec<Vec<u8>>) -> Unpacker {
        Unpacker {
            files: RefCell::new(files.into_iter().map(Some).collect()),
            paths: paths.into_iter().map(|path| OsString::from_vec(path).into()).collect(),
            shared,
            restored: RefCell::default(),
        }
    }

    pub fn file(&self, file: messages::File) -> io::Result<OwnedFd> {
        self.files.borrow_mut().get_mut(file as usize).and_then(Option::take).ok_or_else(|| missing("a file"))
    }

    pub fn path(&self, path: messages::Path) -> io::Result<PathBuf> {
        self.paths.get(path as usize).cloned().ok_or_else(|| missing("a path"))
    }

    pub fn all_paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// Restores the value only the first time, and then gives clones of it.
    pub fn shared<M: Message + Default, T: Clone + Send + 'static>(
        &self,
        position: messages::Shared,
        restore: impl FnOnce(M) -> io::Result<T>,
    ) -> io::Result<T> {
        if let Some(value) = self.restored.borrow().get(&position).and_then(|value| value.downcast_ref::<T>())
        {
            return Ok(value.clone());
        }
        let encoded = self.shared.get(position as usize).ok_or_else(|| missing("a shared value"))?;
        let value = restore(M::decode(&**encoded)?)?;
        self.restored.borrow_mut().insert(position, Box::new(value.clone()));
        Ok(value)
    }
}
