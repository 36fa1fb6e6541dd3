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
mod store;
mod stores;

use std::io;
use std::sync::Arc;

use gangway_common::ExecutorId;

pub use fetch::Fetch;
pub use files::{Kept, ScratchFile, disk_failure};
pub use handover::{copy_from_peer, note_move};
pub use inbox::{EdgeWriter, Inbox, InboxRegistration};
pub use meeting::{Meeting, Pooled};
pub use outlets::Outlets;
pub use parked::park;
pub use service::{Identity, serve};

use self::inbox::Inboxes;
use self::meeting::Meetings;
use self::peers::Peers;
use self::stores::Stores;
use crate::saved::{self, Packer, Unpacker};
use crate::work_dir::WorkDir;

pub struct Exchange {
    pub peers: Peers,
    pub inboxes: Inboxes,
    pub meetings: Meetings,
    pub stores: Stores,
}

impl Exchange {
    pub fn new(work_dir: Arc<WorkDir>) -> Self {
        let (peers, inboxes, meetings) = Default::default();
        Exchange { peers, inboxes, meetings, stores: Stores::new(work_dir) }
    }

    pub fn id(&self) -> ExecutorId {
        self.peers.own_id()
    }

    pub fn save(&self, packer: &Packer) -> saved::Exchange {
        // A restart waits for pipelined edges to end, and each meeting is saved with the ranks that host it.
        let Exchange { peers, inboxes: _, meetings: _, stores } = self;
        let (stores, shelf) = stores.save(packer);
        saved::Exchange { peers: peers.save(), stores, shelf }
    }

    /// Fills one that is new.
    pub fn restore(&self, saved: saved::Exchange, unpacker: &Unpacker) -> io::Result<()> {
        let saved::Exchange { peers, stores, shelf } = saved;
        peers.into_iter().for_each(|peer| self.peers.add(ExecutorId(peer.executor), peer.address));
        self.stores.restore(stores, shelf, unpacker)
    }
}
