//! What the journal needs of a database.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::output::Extent;

/// No row is both written and removed.
#[derive(Default)]
pub struct Rows {
    pub counters: BTreeMap<String, u64>,
    /// A job, a commit, and that commit's entries for that job.
    pub entries: Vec<(u64, u64, Vec<u8>)>,
    /// The index of output and logs, by job and key. `None` removes one.
    pub tapes: BTreeMap<(u64, u64), Option<Vec<u8>>>,
    /// With their entries and tapes.
    pub removed_jobs: Vec<u64>,
    /// In JSON, so that they can gain fields. `None` removes one, with its count of reports.
    pub executors: BTreeMap<u64, Option<Vec<u8>>>,
    /// By executor: how many of its reports are applied.
    pub reports: BTreeMap<u64, u64>,
    /// In JSON, by the name of the executor.
    pub launches: BTreeMap<String, Option<Vec<u8>>>,
    /// The embedded store is given none, since it has files beside it.
    pub output: Vec<(Extent, Bytes)>,
}

pub type Visit<'a> = &'a mut dyn FnMut(u64, u64, &[u8]) -> anyhow::Result<()>;

/// Its methods block.
pub trait Store: Send {
    /// All but entries and output.
    fn state(&self) -> anyhow::Result<Rows>;

    /// In order of job, and then of commit.
    fn entries(&self, visit: Visit) -> anyhow::Result<()>;

    /// All or nothing, and durably.
    fn write(&mut self, rows: &Rows) -> anyhow::Result<()>;
}
