//! What each job keeps on this executor's disk.
//!
//! The materialized output of a failed job is shelved: kept for a while, so that a retry need not make it again.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use gangway_common::{AttemptId, JobId, StageId};
use gangway_proto::executor::Producer;
use gangway_proto::time::uptime;
use parking_lot::Mutex;
use tonic::Status;

use super::files::ScratchFile;
use super::store::{JobStore, Stored};
use crate::saved::{self, Packer, Unpacker};
use crate::work_dir::WorkDir;

const SHELVED_FOR: Duration = Duration::from_secs(24 * 3600);
/// All that is shelved may take this part of what one running job may.
const QUOTA_PART: u64 = 4;

pub struct Stores {
    work_dir: Arc<WorkDir>,
    by_job: DashMap<JobId, Arc<JobStore>>,
    /// Oldest first, each with the machine's uptime when it was shelved.
    shelf: Mutex<Vec<(JobId, Duration)>>,
}

impl Stores {
    pub(super) fn new(work_dir: Arc<WorkDir>) -> Stores {
        Stores { work_dir, by_job: DashMap::new(), shelf: Mutex::default() }
    }

    pub(super) fn of(&self, job: JobId) -> Arc<JobStore> {
        self.by_job.entry(job).or_insert_with(|| Arc::new(JobStore::new(self.work_dir.clone()))).clone()
    }

    pub fn jobs(&self) -> Vec<JobId> {
        self.by_job.iter().map(|store| *store.key()).collect()
    }

    pub fn scratch_file(&self, job: JobId) -> ScratchFile {
        ScratchFile::new(self.of(job).disk.clone())
    }

    pub fn restore_scratch_file(
        &self,
        job: JobId,
        saved: saved::ScratchFile,
        unpacker: &Unpacker,
    ) -> io::Result<ScratchFile> {
        ScratchFile::restore(saved, self.of(job).disk.clone(), unpacker)
    }

    pub(super) fn find(
        &self,
        job: u64,
        stage: u32,
        producers: &[Producer],
    ) -> Result<VecDeque<Arc<Stored>>, Status> {
        let store = self.by_job.get(&JobId(job)).map(|store| store.clone());
        let find = |producer: &Producer| {
            let stored = store
                .as_ref()
                .and_then(|store| store.get(StageId(stage), producer.task, AttemptId(producer.attempt)));
            stored.ok_or_else(|| {
                Status::not_found(format!("the output of task {} is not there", producer.task))
            })
        };
        producers.iter().map(find).collect()
    }

    pub fn release(&self, job: JobId, stage: StageId) {
        if let Some(outputs) = self.by_job.get(&job).and_then(|store| store.take_stage(stage)) {
            tokio::task::spawn_blocking(|| drop(outputs));
        }
    }

    pub fn forget(&self, job: JobId) {
        self.unshelve(job);
        if let Some(store) = self.by_job.remove(&job) {
            tokio::task::spawn_blocking(|| drop(store));
        }
    }

    /// Whether a job that has not finished has files here.
    pub fn are_needed(&self) -> bool {
        let shelved: Vec<_> = self.shelf.lock().iter().map(|&(job, _)| job).collect();
        self.by_job.iter().any(|store| !store.is_empty() && !shelved.contains(store.key()))
    }

    pub fn shelve(&self, job: JobId) {
        let mut shelf = self.shelf.lock();
        if self.by_job.get(&job).is_none_or(|store| store.is_empty()) {
            self.by_job.remove(&job);
        } else if !shelf.iter().any(|&(shelved, _)| shelved == job) {
            shelf.push((job, uptime()));
        }
    }

    pub fn unshelve(&self, job: JobId) {
        self.shelf.lock().retain(|&(shelved, _)| shelved != job);
    }

    /// Deletes what is too old, and the oldest of what is too much. Returns whose it was.
    pub fn clear_shelf(&self) -> Vec<JobId> {
        let (mut room, mut dropped) = (self.work_dir.disk_quota / QUOTA_PART, Vec::new());
        for &(job, since) in self.shelf.lock().iter().rev() {
            let bytes = self.by_job.get(&job).map_or(0, |store| store.disk.used());
            match room.checked_sub(bytes).filter(|_| uptime() < since + SHELVED_FOR) {
                Some(left) => room = left,
                None => dropped.push(job),
            }
        }
        dropped.iter().for_each(|&job| self.forget(job));
        dropped
    }

    pub(super) fn save(&self, packer: &Packer) -> (Vec<saved::Store>, Vec<saved::Shelved>) {
        let Stores { work_dir: _, by_job, shelf } = self;
        let shelved = |&(JobId(job), since): &_| saved::Shelved { job, since_nanos: saved::nanos(since) };
        let stores = by_job.iter().map(|store| store.save(*store.key(), packer)).collect();
        (stores, shelf.lock().iter().map(shelved).collect())
    }

    pub(super) fn restore(
        &self,
        stores: Vec<saved::Store>,
        shelf: Vec<saved::Shelved>,
        unpacker: &Unpacker,
    ) -> io::Result<()> {
        let shelved = |saved::Shelved { job, since_nanos }| (JobId(job), Duration::from_nanos(since_nanos));
        *self.shelf.lock() = shelf.into_iter().map(shelved).collect();
        stores.into_iter().try_for_each(|store| self.of(JobId(store.job)).restore(store, unpacker))
    }
}
