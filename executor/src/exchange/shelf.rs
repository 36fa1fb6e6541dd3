//! Keeps the materialized output of failed jobs for a while, so that a retry need not make it again.

use std::time::{Duration, Instant};

use gangway_common::JobId;

use super::Exchange;

const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
/// All that is shelved may take this part of what one running job may.
const QUOTA_PART: u64 = 4;

impl Exchange {
    pub fn shelve(&self, job: JobId) {
        let mut shelf = self.shelf.lock();
        if self.stores.get(&job).is_none_or(|store| store.is_empty()) {
            self.stores.remove(&job);
        } else if !shelf.iter().any(|&(shelved, _)| shelved == job) {
            shelf.push((job, Instant::now()));
        }
    }

    pub fn unshelve(&self, job: JobId) {
        self.shelf.lock().retain(|&(shelved, _)| shelved != job);
    }

    pub fn shelved(&self) -> Vec<JobId> {
        self.shelf.lock().iter().map(|&(job, _)| job).collect()
    }

    /// Deletes what is too old, and the oldest of what is too much. Returns whose it was.
    pub fn clear_shelf(&self) -> Vec<JobId> {
        let (mut room, mut dropped) = (self.work_dir.disk_quota / QUOTA_PART, Vec::new());
        for (job, since) in self.shelf.lock().iter().rev() {
            let bytes = self.stores.get(job).map_or(0, |store| store.disk.used());
            match room.checked_sub(bytes).filter(|_| since.elapsed() < KEPT_FOR) {
                Some(left) => room = left,
                None => dropped.push(*job),
            }
        }
        dropped.iter().for_each(|&job| self.forget(job));
        dropped
    }
}
