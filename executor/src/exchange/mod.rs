//! Moves records between stages, from executor to executor, in bounded memory.
//!
//! A pipelined edge is pushed by its writers into their readers' inboxes. A materialized one is written
//! to one file for each writer, and fetched by its readers.

mod buckets;
mod fetch;
mod files;
mod framer;
mod handover;
mod inbox;
mod link;
mod meeting;
mod outlets;
mod parked;
mod peers;
mod router;
mod run;
mod service;
mod shelf;
mod store;

use std::sync::{Arc, Weak};
use std::time::Instant;

use dashmap::DashMap;
use gangway_common::plan::Reader;
use gangway_common::{AttemptId, ExecutorId, JobId, StageId};
use parking_lot::Mutex;

pub use fetch::Fetch;
pub use files::{Kept, ScratchFile, disk_failure};
pub use inbox::{EdgeWriter, Inbox, InboxRegistration};
pub use meeting::{Meeting, Pooled};
pub use outlets::Outlets;
pub use service::Identity;

use self::inbox::Readers;
use self::peers::Peers;
use self::store::JobStore;
use crate::work_dir::WorkDir;

pub struct Exchange {
    pub peers: Peers,
    work_dir: Arc<WorkDir>,
    /// The tasks here that read pipelined edges, by their gang's attempt and the edge.
    readers: DashMap<(AttemptId, Reader), Readers>,
    meetings: DashMap<(AttemptId, StageId), Weak<Meeting>>,
    /// Oldest first.
    shelf: Mutex<Vec<(JobId, Instant)>>,
    stores: DashMap<JobId, Arc<JobStore>>,
}

impl Exchange {
    pub fn new(work_dir: Arc<WorkDir>) -> Self {
        Exchange {
            peers: Peers::default(),
            work_dir,
            readers: DashMap::new(),
            meetings: DashMap::new(),
            shelf: Mutex::default(),
            stores: DashMap::new(),
        }
    }

    pub fn id(&self) -> ExecutorId {
        self.peers.own_id()
    }

    fn store(&self, job: JobId) -> Arc<JobStore> {
        self.stores.entry(job).or_insert_with(|| Arc::new(JobStore::new(self.work_dir.clone()))).clone()
    }

    pub fn scratch_file(&self, job: JobId) -> ScratchFile {
        ScratchFile::new(self.store(job).disk.clone())
    }

    pub fn release(&self, job: JobId, stage: StageId) {
        if let Some(outputs) = self.stores.get(&job).and_then(|store| store.take_stage(stage)) {
            tokio::task::spawn_blocking(|| drop(outputs));
        }
    }

    pub fn forget(&self, job: JobId) {
        self.unshelve(job);
        if let Some(store) = self.stores.remove(&job) {
            tokio::task::spawn_blocking(|| drop(store));
        }
    }

    pub fn keeps_files(&self) -> bool {
        let shelved = self.shelved();
        self.stores.iter().any(|store| !store.is_empty() && !shelved.contains(store.key()))
    }
}
