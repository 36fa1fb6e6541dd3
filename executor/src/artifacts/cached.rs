//! One artifact in the cache, with a list of what it should hold.
//!
//! Hosts run cleaners over an executor's folders, tasks can reach them, and disks decay. So the list is kept
//! in memory, copies are made by it, and the files are checked against it each time that they are wanted.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use gangway_common::Digest;
use parking_lot::Mutex;
use walkdir::WalkDir;
use xxhash_rust::xxh3::Xxh3Default;

use super::{Tree, download};
use crate::saved::{self, Packer, Unpacker};

/// A file whose stamp is as it was is read again only this often, which is what finds a disk's own faults.
const TRUSTED_FOR: Duration = Duration::from_secs(600);

/// It stays on disk for as long as this is held.
pub struct Cached {
    tree: Tree,
    pub(super) bytes: u64,
    /// Each folder before what is in it.
    entries: Vec<(PathBuf, Entry)>,
    read_at: Mutex<Instant>,
}

enum Entry {
    Folder,
    Link(PathBuf),
    File { mode: u32, modified: SystemTime, stamp: Stamp, checksum: u64 },
}

impl Entry {
    fn save(&self, path: &Path) -> saved::CachedEntry {
        let bytes = |path: &Path| path.as_os_str().as_encoded_bytes().to_vec();
        let (link, file) = match *self {
            Entry::Folder => (None, None),
            Entry::Link(ref target) => (Some(bytes(target)), None),
            Entry::File { mode, modified, stamp: Stamp { inode, len, changed }, checksum } => {
                let (modified, (changed_seconds, changed_nanos)) = (modified.into(), changed);
                (
                    None,
                    Some(saved::CachedFile {
                        mode,
                        modified,
                        inode,
                        len,
                        changed_seconds,
                        changed_nanos,
                        checksum,
                    }),
                )
            }
        };
        saved::CachedEntry { path: bytes(path), link, file }
    }

    fn restore(saved::CachedEntry { path, link, file }: saved::CachedEntry) -> (PathBuf, Entry) {
        let entry = match (link, file) {
            (Some(target), _) => Entry::Link(OsString::from_vec(target).into()),
            (
                _,
                Some(saved::CachedFile {
                    mode,
                    modified,
                    inode,
                    len,
                    changed_seconds,
                    changed_nanos,
                    checksum,
                }),
            ) => {
                let stamp = Stamp { inode, len, changed: (changed_seconds, changed_nanos) };
                Entry::File {
                    mode,
                    modified: modified.try_into().unwrap_or(SystemTime::UNIX_EPOCH),
                    stamp,
                    checksum,
                }
            }
            (None, None) => Entry::Folder,
        };
        (OsString::from_vec(path).into(), entry)
    }
}

/// It changes with any write, and no program can set it back.
#[derive(PartialEq)]
struct Stamp {
    inode: u64,
    len: u64,
    changed: (i64, i64),
}

impl Stamp {
    fn of(file: &Metadata) -> Stamp {
        Stamp { inode: file.ino(), len: file.len(), changed: (file.ctime(), file.ctime_nsec()) }
    }
}

impl Cached {
    pub(super) fn list(tree: Tree, bytes: u64) -> io::Result<Cached> {
        let mut entries = Vec::new();
        for found in WalkDir::new(tree.root()) {
            let found = found?;
            let (path, metadata) = (found.path(), found.metadata()?);
            let entry = if metadata.is_dir() {
                Entry::Folder
            } else if metadata.is_symlink() {
                Entry::Link(fs::read_link(path)?)
            } else {
                let (mode, modified, stamp) = (metadata.mode(), metadata.modified()?, Stamp::of(&metadata));
                Entry::File { mode, modified, stamp, checksum: checksum_of(path)? }
            };
            entries.push((path.strip_prefix(tree.root()).map_err(io::Error::other)?.into(), entry));
        }
        Ok(Cached { tree, bytes, entries, read_at: Mutex::new(Instant::now()) })
    }

    pub(super) fn root(&self) -> &Path {
        self.tree.root()
    }

    /// Of one that is not unpacked.
    pub fn file(&self) -> PathBuf {
        self.root().join(download::FILE)
    }

    /// Fails, with the file's name, unless every file is as it was listed.
    pub(super) fn check(&self) -> io::Result<()> {
        let reads_all = {
            let mut read_at = self.read_at.lock();
            let is_due = read_at.elapsed() > TRUSTED_FOR;
            *read_at = if is_due { Instant::now() } else { *read_at };
            is_due
        };
        for (inner, entry) in &self.entries {
            let Entry::File { stamp, checksum, .. } = entry else { continue };
            let path = self.root().join(inner);
            let is_same = |now: Metadata| {
                let is_untouched = Stamp::of(&now) == *stamp && !reads_all;
                is_untouched || now.is_file() && checksum_of(&path).is_ok_and(|now| now == *checksum)
            };
            if !path.symlink_metadata().is_ok_and(is_same) {
                return Err(io::Error::other(format!("{inner:?} is missing or has changed")));
            }
        }
        Ok(())
    }

    pub(super) fn oldest(&self) -> Option<SystemTime> {
        let modified = |(_, entry): &(_, Entry)| match entry {
            Entry::File { modified, .. } => Some(*modified),
            _ => None,
        };
        self.entries.iter().filter_map(modified).min()
    }

    /// Copies all that was unpacked into the folder `place`, or else the one file to `place`. On filesystems
    /// that can share blocks this copies no data.
    pub(super) fn copy(
        &self,
        to: &Tree,
        place: &Path,
        unpacked: bool,
        time: impl Fn(SystemTime) -> SystemTime,
    ) -> io::Result<()> {
        for (inner, entry) in &self.entries {
            let place: PathBuf = place.iter().chain(inner.iter().filter(|_| unpacked)).collect();
            match entry {
                Entry::Folder if unpacked => _ = to.folder(&place)?,
                Entry::Folder => {}
                Entry::Link(target) => symlink(target, to.place(&place)?)?,
                Entry::File { mode, modified, .. } => {
                    to.file(&place, *mode, Some(time(*modified)), File::open(self.root().join(inner))?)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn save(&self, digest: Digest, unpacked: bool, packer: &Packer) -> saved::Cached {
        let Cached { tree, bytes, entries, read_at: _ } = self;
        let entries = entries.iter().map(|(path, entry)| entry.save(path)).collect();
        saved::Cached {
            sha256: digest.to_string(),
            unpacked,
            root: packer.path(tree.root()),
            bytes: *bytes,
            entries,
        }
    }

    pub(super) fn restore(saved: saved::Cached, unpacker: &Unpacker) -> io::Result<(Digest, bool, Cached)> {
        let saved::Cached { sha256, unpacked, root, bytes, entries } = saved;
        let (tree, entries) =
            (Tree::at(unpacker.path(root)?), entries.into_iter().map(Entry::restore).collect());
        let cached = Cached { tree, bytes, entries, read_at: Mutex::new(Instant::now()) };
        Ok((sha256.parse().map_err(io::Error::other)?, unpacked, cached))
    }
}

fn checksum_of(path: &Path) -> io::Result<u64> {
    let (mut file, mut hash) = (BufReader::with_capacity(128 << 10, File::open(path)?), Xxh3Default::new());
    while let block @ [_, ..] = file.fill_buf()? {
        hash.update(block);
        let len = block.len();
        file.consume(len);
    }
    Ok(hash.digest())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn damage_that_leaves_no_trace_is_found_once_trust_has_run_out() {
        let dir = tempfile::tempdir().unwrap();
        let tree = Tree::new_in(dir.path()).unwrap();
        tree.file("a".as_ref(), 0o644, None, &b"right"[..]).unwrap();
        let mut cached = Cached::list(tree, 5).unwrap();
        let path = cached.root().join("a");
        fs::write(&path, "wrong").unwrap();
        let (_, Entry::File { stamp, .. }) = &mut cached.entries[1] else { panic!() };
        *stamp = Stamp::of(&path.metadata().unwrap());
        cached.check().unwrap();
        *cached.read_at.lock() -= TRUSTED_FOR * 2;
        assert_eq!(cached.check().unwrap_err().to_string(), "\"a\" is missing or has changed");
    }
}
