//! Gathers what saved messages refer to.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message;
use rustc_hash::FxHashMap;

use super::messages::{self, Executor, Parcel};

#[derive(Default)]
pub struct Packer(Mutex<Packed>);

#[derive(Default)]
struct Packed {
    files: Vec<OwnedFd>,
    paths: Vec<Vec<u8>>,
    shared: Vec<Vec<u8>>,
    /// By the address of each shared value.
    positions: FxHashMap<usize, messages::Shared>,
    /// It is told once, by [`Packer::finish`], so that no `save` can fail.
    failure: Option<io::Error>,
}

fn push<T>(list: &mut Vec<T>, item: T) -> u32 {
    list.push(item);
    list.len() as u32 - 1
}

impl Packer {
    pub fn file(&self, file: impl AsFd) -> messages::File {
        let mut packed = self.0.lock();
        match file.as_fd().try_clone_to_owned() {
            Ok(copy) => push(&mut packed.files, copy),
            Err(error) => {
                packed.failure = Some(error);
                u32::MAX
            }
        }
    }

    pub fn path(&self, path: &Path) -> messages::Path {
        push(&mut self.0.lock().paths, path.as_os_str().as_encoded_bytes().into())
    }

    /// Saves `value` only the first time. It must live for as long as the packer is used.
    pub fn share<T: ?Sized, M: Message>(&self, value: &Arc<T>, save: impl FnOnce() -> M) -> messages::Shared {
        let address = Arc::as_ptr(value).addr();
        if let Some(&position) = self.0.lock().positions.get(&address) {
            return position;
        }
        // Not under the lock, since `save` can use this packer. If two tasks both get here, the first one's counts.
        let encoded = save().encode_to_vec();
        let Packed { positions, shared, .. } = &mut *self.0.lock();
        *positions.entry(address).or_insert_with(|| push(shared, encoded))
    }

    /// The files must stay open until the `exec`.
    pub fn finish(&self, executor: Executor) -> io::Result<(Parcel, Vec<OwnedFd>)> {
        let Packed { files, paths, shared, positions: _, failure } = std::mem::take(&mut *self.0.lock());
        let descriptors = files.iter().map(AsRawFd::as_raw_fd).collect();
        failure.map_or(Ok((Parcel { executor, descriptors, paths, shared }, files)), Err)
    }

    /// A copy of a task's pipe that stayed open would keep the task from seeing the end of its input.
    pub fn discard(&self) {
        *self.0.lock() = Packed::default();
    }
}
