//! Moves records between stages, from executor to executor, in bounded memory.
//!
//! A pipelined edge is pushed by its writers into their readers' inboxes. A materialized one is written
//! to one file for each writer, and fetched by its readers.

mod fetch;
mod files;
mod framer;
mod inbox;
mod link;
mod outlets;
mod peers;
mod router;
mod service;
mod store;

use std::sync::Arc;

use dashmap::DashMap;
use gangway_common::{AttemptId, ExecutorId, JobId, StageId};

pub use fetch::Fetch;
pub use inbox::{Inbox, InboxRegistration};
pub use outlets::Outlets;
pub use service::Identity;

use self::inbox::Readers;
use self::peers::Peers;
use self::store::JobStore;
use crate::work_dir::WorkDir;

pub struct Exchange {
    pub peers: Peers,
    work_dir: Arc<WorkDir>,
    /// The tasks here that read pipelined edges, by their gang's attempt and their stage.
    readers: DashMap<(AttemptId, StageId), Readers>,
    stores: DashMap<JobId, Arc<JobStore>>,
}

impl Exchange {
    pub fn new(work_dir: Arc<WorkDir>) -> Self {
        Exchange { peers: Peers::default(), work_dir, readers: DashMap::new(), stores: DashMap::new() }
    }

    pub fn id(&self) -> ExecutorId {
        self.peers.own_id()
    }

    fn store(&self, job: JobId) -> Arc<JobStore> {
        self.stores.entry(job).or_insert_with(|| Arc::new(JobStore::new(self.work_dir.clone()))).clone()
    }

    pub fn release(&self, job: JobId, stage: StageId) {
        if let Some(outputs) = self.stores.get(&job).and_then(|store| store.take_stage(stage)) {
            tokio::task::spawn_blocking(|| drop(outputs));
        }
    }

    pub fn forget(&self, job: JobId) {
        if let Some(store) = self.stores.remove(&job) {
            tokio::task::spawn_blocking(|| drop(store));
        }
    }

    pub fn keeps_files(&self) -> bool {
        self.stores.iter().any(|store| !store.is_empty())
    }
}
