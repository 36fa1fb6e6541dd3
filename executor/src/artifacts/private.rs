//! A task's own copy of its artifacts, and whether a host's cleaner has been through it.
//!
//! A task may delete its own files, so a missing one proves nothing. Beside the folder lies an empty file that
//! is as old as the oldest in it. A cleaner that takes any of them takes that too.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use gangway_common::plan::Artifact;
use tempfile::TempPath;

use super::{Cached, Tree};
use crate::saved::{self, Packer, Unpacker};
use crate::work_dir::WorkDir;

const LOOKS: Duration = Duration::from_secs(1);
/// Fifty years become half an hour, and files that were a second apart stay in order.
const AGE_DIVISOR: u32 = 1_000_000;

pub struct PrivateFolder {
    tree: Tree,
    bait: TempPath,
    has_cleaner: Arc<AtomicBool>,
}

impl PrivateFolder {
    /// Once `has_cleaner` is set, files are made young, or the next attempt would lose them too.
    pub(super) fn fill(
        work_dir: &WorkDir,
        artifacts: &[(Arc<Cached>, Artifact)],
        has_cleaner: Arc<AtomicBool>,
    ) -> io::Result<PrivateFolder> {
        let (now, makes_young) = (SystemTime::now(), has_cleaner.load(Ordering::Relaxed));
        let time = |modified| match now.duration_since(modified) {
            Ok(age) if makes_young => now - age / AGE_DIVISOR,
            _ => modified,
        };
        let bait = work_dir.make(|| tempfile::NamedTempFile::new_in(&work_dir.tasks))?;
        let oldest = artifacts.iter().filter_map(|(cached, _)| cached.oldest()).min();
        bait.as_file().set_modified(oldest.map_or(now, time))?;
        let tree = work_dir.make(|| Tree::new_in(&work_dir.tasks))?;
        for (cached, Artifact { remote, path, unpack }) in artifacts {
            let copied = cached.copy(&tree, path.as_ref(), *unpack, time);
            copied.map_err(|error| {
                io::Error::new(error.kind(), format!("cannot put {remote} in place: {error}"))
            })?;
        }
        Ok(PrivateFolder { tree, bait: bait.into_temp_path(), has_cleaner })
    }

    pub fn root(&self) -> &std::path::Path {
        self.tree.root()
    }

    /// After an error, nothing that was read from the folder can be trusted.
    pub fn check(&self) -> Result<(), String> {
        if !matches!(self.bait.try_exists(), Ok(false)) {
            return Ok(());
        }
        if !self.has_cleaner.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "a cleaner deletes files of running tasks, so artifacts get recent times from now on"
            );
        }
        Err("a cleaner on its executor deleted files among its artifacts".into())
    }

    pub async fn until_cleaned(&self) -> String {
        loop {
            tokio::time::sleep(LOOKS).await;
            if let Err(cause) = self.check() {
                return cause;
            }
        }
    }

    pub fn save(&self, packer: &Packer) -> saved::PrivateFolder {
        let PrivateFolder { tree, bait, has_cleaner: _ } = self;
        saved::PrivateFolder { root: packer.path(tree.root()), bait: packer.path(bait) }
    }

    pub(super) fn restore(
        saved::PrivateFolder { root, bait }: saved::PrivateFolder,
        has_cleaner: Arc<AtomicBool>,
        unpacker: &Unpacker,
    ) -> io::Result<PrivateFolder> {
        let (tree, bait) = (Tree::at(unpacker.path(root)?), TempPath::try_from_path(unpacker.path(bait)?)?);
        Ok(PrivateFolder { tree, bait, has_cleaner })
    }
}
