//! Artifacts: fetched once into a bounded cache, and copied from there for each task.

mod cached;
mod download;
mod private;
mod tree;
mod unpack;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use gangway_common::Digest;
use gangway_common::plan::{Artifact, RemoteFile};
use itertools::Itertools;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::OnceCell;

pub use cached::Cached;
pub use download::Downloader;
pub use private::PrivateFolder;

use self::download::Download;
use self::tree::Tree;
use crate::off_loop::off_loop;
use crate::saved::{self, Packer, Unpacker};
use crate::work_dir::WorkDir;

/// How often an artifact is fetched or copied, when files keep vanishing under it.
const TRIES: u32 = 3;

/// A digest, and whether the file is unpacked.
type Key = (Digest, bool);
type Slot = Arc<OnceCell<Arc<Cached>>>;

pub struct Cache {
    pub downloader: Downloader,
    work_dir: Arc<WorkDir>,
    /// Each with when it was last wanted.
    slots: Mutex<FxHashMap<Key, (Slot, Instant)>>,
    /// Whether files have been deleted under a running task.
    has_cleaner: Arc<AtomicBool>,
}

impl Cache {
    pub fn new(work_dir: Arc<WorkDir>) -> Cache {
        let (slots, has_cleaner) = Default::default();
        Cache { downloader: Downloader::new(work_dir.clone()), work_dir, slots, has_cleaner }
    }

    /// What it gives has just been checked.
    pub async fn get(&self, remote: &RemoteFile, unpack: bool) -> Result<(Digest, Arc<Cached>), String> {
        let mut tries = 0;
        loop {
            tries += 1;
            let damage = match self.get_unchecked(remote, unpack).await {
                Ok((digest, cached)) => match self.check((digest, unpack), cached.clone()).await {
                    Ok(()) => return Ok((digest, cached)),
                    Err(damage) => damage,
                },
                Err(error) => match error.downcast::<Vanished>() {
                    Ok(vanished) => io::Error::other(vanished),
                    Err(error) => return Err(format!("cannot fetch {remote}: {error}")),
                },
            };
            if tries == TRIES {
                return Err(format!("cannot keep {remote} in the executor's cache: {damage}"));
            }
            tracing::warn!("fetching {remote} again, since in the cache {damage}");
        }
    }

    /// Only a digest can find a file in the cache, so what a URI holds now is never mistaken for what it held.
    async fn get_unchecked(&self, remote: &RemoteFile, unpack: bool) -> io::Result<(Digest, Arc<Cached>)> {
        let (digest, fresh) = match remote.digest() {
            Some(digest) => (digest, None),
            None => self.downloader.fetch(remote).await.map(|download| (download.digest, Some(download)))?,
        };
        let slot = self.slot((digest, unpack));
        let fill = || async move {
            let download = match fresh {
                Some(download) => download,
                None => self.downloader.fetch(remote).await?,
            };
            self.keep(download, unpack).await.map(Arc::new)
        };
        let cached = slot.get_or_try_init(fill).await?.clone();
        self.evict();
        Ok((digest, cached))
    }

    /// Drops it from the cache if it is damaged, unless another task has already replaced it.
    async fn check(&self, key: Key, cached: Arc<Cached>) -> io::Result<()> {
        let checked = cached.clone();
        off_loop(move || checked.check()).await.inspect_err(|_| {
            let mut slots = self.slots.lock();
            if slots.get(&key).and_then(|(slot, _)| slot.get()).is_some_and(|kept| Arc::ptr_eq(kept, &cached))
            {
                slots.remove(&key);
            }
        })
    }

    fn slot(&self, key: Key) -> Slot {
        let mut slots = self.slots.lock();
        let (slot, wanted) = slots.entry(key).or_insert_with(|| (Slot::default(), Instant::now()));
        *wanted = Instant::now();
        slot.clone()
    }

    async fn keep(&self, Download { tree, bytes, .. }: Download, unpack: bool) -> io::Result<Cached> {
        let work_dir = self.work_dir.clone();
        let keep = move || {
            let (cached, written) = if unpack {
                let unpacked = work_dir.make(|| Tree::new_in(&work_dir.cache))?;
                let (bytes, files) =
                    unpack::unpack(&tree.root().join(download::FILE), &unpacked, work_dir.cache_size)?;
                (Cached::list(unpacked, bytes)?, files)
            } else {
                (Cached::list(tree, bytes)?, vec![download::FILE.into()])
            };
            // Unpacked files are as old as the archive says, so a cleaner can take one before it is listed.
            written.iter().try_for_each(|file| cached.root().join(file).symlink_metadata().map(drop))?;
            Ok(cached)
        };
        off_loop(keep).await.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => io::Error::other(Vanished),
            _ => error,
        })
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
    pub async fn assemble(&self, artifacts: Vec<Artifact>) -> Result<PrivateFolder, String> {
        let mut tries = 0;
        loop {
            tries += 1;
            let mut all = Vec::new();
            for artifact in &artifacts {
                all.push((self.get(&artifact.remote, artifact.unpack).await?.1, artifact.clone()));
            }
            let (work_dir, has_cleaner) = (self.work_dir.clone(), self.has_cleaner.clone());
            match off_loop(move || PrivateFolder::fill(&work_dir, &all, has_cleaner)).await {
                // A cleaner came between the check and the copy.
                Err(error) if error.kind() == io::ErrorKind::NotFound && tries < TRIES => {}
                filled => return filled.map_err(|error| error.to_string()),
            }
        }
    }

    /// A URI can hold something else by now, so a job that is under way may not be able to fetch these again.
    pub fn save(&self, packer: &Packer) -> saved::Cache {
        let Cache { downloader: _, work_dir: _, slots, has_cleaner } = self;
        let slots = slots.lock();
        let by_age = slots.iter().sorted_by_key(|(_, (_, wanted))| *wanted);
        let artifacts = by_age
            .filter_map(|(&(digest, unpacked), (slot, _))| Some(slot.get()?.save(digest, unpacked, packer)))
            .collect();
        saved::Cache { artifacts, has_cleaner: has_cleaner.load(Ordering::Relaxed) }
    }

    /// Fills one that is new.
    pub fn restore(
        &self,
        saved::Cache { artifacts, has_cleaner }: saved::Cache,
        unpacker: &Unpacker,
    ) -> io::Result<()> {
        self.has_cleaner.store(has_cleaner, Ordering::Relaxed);
        for saved in artifacts {
            let (digest, unpacked, cached) = Cached::restore(saved, unpacker)?;
            _ = self.slot((digest, unpacked)).set(Arc::new(cached));
        }
        Ok(())
    }

    pub fn restore_folder(
        &self,
        saved: saved::PrivateFolder,
        unpacker: &Unpacker,
    ) -> io::Result<PrivateFolder> {
        PrivateFolder::restore(saved, self.has_cleaner.clone(), unpacker)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a file was deleted as soon as it was written")]
struct Vanished;
