//! Artifacts: fetched once into a bounded cache, and copied from there for each task.

mod download;
mod tree;
mod unpack;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use gangway_common::Digest;
use gangway_common::plan::{Artifact, Source};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::OnceCell;

pub use download::Downloader;
pub use tree::{Tree, remove};

use self::download::Download;
use crate::off_loop;
use crate::work_dir::WorkDir;

/// A digest, and whether the file is unpacked.
type Key = (Digest, bool);
type Slot = Arc<OnceCell<Arc<Cached>>>;

pub struct Cache {
    pub downloader: Downloader,
    work_dir: Arc<WorkDir>,
    /// Each with when it was last wanted.
    slots: Mutex<FxHashMap<Key, (Slot, Instant)>>,
}

/// It stays on disk for as long as this is held.
pub struct Cached {
    tree: Tree,
    bytes: u64,
}

impl Cached {
    /// Of one that is not unpacked.
    pub fn file(&self) -> PathBuf {
        self.tree.root().join(download::FILE)
    }
}

impl Cache {
    pub fn new(work_dir: Arc<WorkDir>) -> Cache {
        Cache { downloader: Downloader::new(work_dir.clone()), work_dir, slots: Mutex::default() }
    }

    /// Only a digest can find a file in the cache, so what a URI holds now is never mistaken for what it held.
    pub async fn get(&self, source: &Source, unpack: bool) -> Result<(Digest, Arc<Cached>), String> {
        let get = async {
            let (digest, fresh) = match source.digest() {
                Some(digest) => (digest, None),
                None => {
                    self.downloader.fetch(source).await.map(|download| (download.digest, Some(download)))?
                }
            };
            let slot = self.slot((digest, unpack));
            let fill = || async move {
                let download = match fresh {
                    Some(download) => download,
                    None => self.downloader.fetch(source).await?,
                };
                self.keep(download, unpack).await.map(Arc::new)
            };
            let cached = slot.get_or_try_init(fill).await?.clone();
            self.evict();
            io::Result::Ok((digest, cached))
        };
        get.await.map_err(|error| format!("cannot fetch {source}: {error}"))
    }

    fn slot(&self, key: Key) -> Slot {
        let mut slots = self.slots.lock();
        let (slot, wanted) = slots.entry(key).or_insert_with(|| (Slot::default(), Instant::now()));
        *wanted = Instant::now();
        slot.clone()
    }

    async fn keep(&self, Download { tree, bytes, .. }: Download, unpack: bool) -> io::Result<Cached> {
        let archive = Cached { tree, bytes };
        if !unpack {
            return Ok(archive);
        }
        let work_dir = self.work_dir.clone();
        off_loop(move || {
            let tree = Tree::new_in(&work_dir.cache)?;
            let bytes = unpack::unpack(&archive.file(), &tree, work_dir.cache_size)?;
            Ok(Cached { tree, bytes })
        })
        .await
    }

    /// Drops what was wanted longest ago, of what is not in use, until the rest fits.
    fn evict(&self) {
        let mut slots = self.slots.lock();
        slots.retain(|_, (slot, _)| slot.initialized() || Arc::strong_count(slot) > 1);
        let filled = || slots.iter().filter_map(|(&key, (slot, wanted))| Some((*wanted, key, slot.get()?)));
        let mut excess =
            filled().map(|(.., cached)| cached.bytes).sum::<u64>().saturating_sub(self.work_dir.cache_size);
        let unused = filled().filter(|(.., cached)| excess > 0 && Arc::strong_count(cached) == 1);
        let mut unused: Vec<_> = unused.map(|(wanted, key, cached)| (wanted, key, cached.bytes)).collect();
        unused.sort_unstable();
        for (_, key, bytes) in unused {
            if excess > 0 {
                slots.remove(&key);
                excess = excess.saturating_sub(bytes);
            }
        }
    }

    /// A private folder with copies of the artifacts, which the caller may do anything to.
    pub async fn assemble(&self, artifacts: Vec<Artifact>) -> Result<Tree, String> {
        let mut all = Vec::new();
        for artifact in artifacts {
            all.push((self.get(&artifact.source, artifact.unpack).await?.1, artifact));
        }
        let work_dir = self.work_dir.clone();
        let copy = move || {
            let tree = Tree::new_in(&work_dir.tasks)?;
            for (cached, Artifact { source, path, unpack }) in all {
                let from = if unpack { cached.tree.root().into() } else { cached.file() };
                let copied = tree.copy(&from, path.as_ref());
                copied.map_err(|error| io::Error::other(format!("cannot put {source} in place: {error}")))?;
            }
            Ok(tree)
        };
        off_loop(copy).await.map_err(|error| error.to_string())
    }
}
