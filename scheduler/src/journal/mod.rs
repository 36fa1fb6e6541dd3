//! The journal: all that a restarted scheduler starts from.

mod embedded;
mod store;
mod stored;
mod tally;
mod witness;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use gangway_common::{ExecutorId, JobId};
use gangway_lifecycle::{Change, Record, StoredExecutor, StoredLaunch};

pub use store::{Rows, Store, Visit};
pub use stored::Entry;

use self::embedded::Embedded;
use self::tally::Tally;
use crate::output::{Extent, Row};

pub const FILE: &str = "journal.redb";
/// Raised by any change that an earlier version could not read.
const FORMAT: u64 = 3;
/// The first format with a checksum.
const CHECKED_FORMAT: u64 = 3;
const RESTORE: &str = "restore the state folder from a backup, or move that folder away";

/// Edits that are committed together or not at all.
#[derive(Default)]
pub struct Edits {
    pub records: BTreeMap<JobId, Vec<Record>>,
    pub removed_jobs: Vec<JobId>,
    /// The index of output and logs, by job and key. `None` removes a row.
    pub tapes: BTreeMap<(JobId, u64), Option<Row>>,
    /// `None` removes one.
    pub executors: BTreeMap<ExecutorId, Option<StoredExecutor>>,
    pub reports: BTreeMap<ExecutorId, u64>,
    pub launches: BTreeMap<String, Option<StoredLaunch>>,
    /// Tasks' output, for a store that keeps it.
    pub output: Vec<(Extent, Bytes)>,
}

impl Edits {
    pub fn add(&mut self, change: Change) {
        match change {
            Change::Job(job, record) => self.records.entry(job).or_default().push(record),
            Change::JobRemoved(job) => self.removed_jobs.push(job),
            Change::Executor(id, stored) => _ = self.executors.insert(id, Some(stored)),
            Change::Launch(name, stored) => _ = self.launches.insert(name, stored),
            Change::ExecutorRemoved(id) => _ = self.executors.insert(id, None),
        }
    }
}

pub struct Journal {
    store: Box<dyn Store>,
    /// One more than that of the scheduler before.
    pub epoch: u32,
    pub last_job: JobId,
    /// The last segment of output that the store has been given bytes of.
    pub last_segment: u64,
    cluster: u64,
    commits: u64,
    tally: Tally,
    /// These two are as they were found.
    format: u64,
    found: Rows,
}

impl Journal {
    /// Opens the embedded store. It changes nothing in one that it refuses.
    pub fn open(path: &Path) -> anyhow::Result<Journal> {
        let witnessed = witness::read(path).unwrap_or(0);
        let or_forget = format!("To go on without them, delete {}", witness::path(path).display());
        if !path.try_exists()? {
            ensure!(witnessed == 0, "it is missing, with all its jobs; {RESTORE}. {or_forget}");
            return Journal::read(Box::new(Embedded::open(path, 0)?));
        }
        // Opening a database writes to it, and can repair it. So it is read from a copy in memory.
        let (copy, has_crashed) =
            Embedded::checked_copy(path).with_context(|| format!("it is damaged; {RESTORE}"))?;
        let mut journal = Journal::read(Box::new(copy))?;
        if journal.commits < witnessed {
            let commits = journal.commits;
            // One that was closed in good order cannot have gone back by itself: someone has restored it.
            ensure!(
                !has_crashed,
                "it is damaged: it has {commits} of its {witnessed} commits, so the last changes to jobs are lost; \
                 {RESTORE}. {or_forget}"
            );
            tracing::warn!("{} is a backup, with {commits} of {witnessed} commits", path.display());
        }
        journal.store = Box::new(Embedded::open(path, journal.commits)?);
        Ok(journal)
    }

    /// Reads all of a store, and checks it.
    pub fn read(store: Box<dyn Store>) -> anyhow::Result<Journal> {
        let mut found = store.state()?;
        let counters = found.counters.clone();
        let counter = |name: &str| match counters.get(name) {
            None if counters.is_empty() => Ok(0),
            value => value.copied().ok_or_else(|| anyhow!("it is damaged: it has no `{name}`")),
        };
        let format = counter("format")?;
        if format > FORMAT {
            bail!("a newer Gangway wrote it, in format {format}; this version reads formats up to {FORMAT}");
        }
        let mut entries = Vec::new();
        store.entries(&mut |job, commit, bytes| {
            entries.push((job, commit, bytes.to_vec()));
            Ok(())
        })?;
        found.entries = entries;
        let mut tally = Tally::default();
        tally.apply(&found);
        let checksum = found.counters.get("checksum").copied();
        ensure!(
            checksum.map_or(format < CHECKED_FORMAT, |checksum| checksum == tally.sum()),
            "it is damaged: rows are missing or have changed, so its checksum does not match; restore it from a backup"
        );
        Ok(Journal {
            tally,
            store,
            epoch: u32::try_from(counter("epoch")? + 1)?,
            last_job: JobId(counter("last_job")?),
            last_segment: counter("last_segment").unwrap_or(0),
            cluster: found.counters.get("cluster").copied().unwrap_or(getrandom::u32()?.into()),
            commits: counter("commits")?,
            format,
            found,
        })
    }

    /// Tells this cluster from others, where they share a provider or a bucket.
    pub fn cluster_id(&self) -> String {
        format!("{:08x}", self.cluster)
    }

    /// Changes with each commit, and from cluster to cluster.
    pub fn identity(&self) -> u64 {
        (self.cluster << 32) ^ self.commits
    }

    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    pub fn executors(&self) -> anyhow::Result<Vec<(ExecutorId, StoredExecutor, u64)>> {
        let mut all = Vec::new();
        for (&id, stored) in
            self.found.executors.iter().filter_map(|(id, stored)| Some((id, stored.as_ref()?)))
        {
            let stored = stored::decode_executor(stored, self.format)?;
            all.push((ExecutorId(id), stored, self.found.reports.get(&id).copied().unwrap_or(0)));
        }
        Ok(all)
    }

    pub fn launches(&self) -> anyhow::Result<Vec<(String, StoredLaunch)>> {
        let launches = self.found.launches.iter().filter_map(|(name, stored)| Some((name, stored.as_ref()?)));
        launches.map(|(name, stored)| Ok((name.clone(), stored::decode_launch(stored)?))).collect()
    }

    /// Gives each job's entries in the order in which they were made.
    pub fn replay(&mut self, mut apply: impl FnMut(JobId, Entry)) -> anyhow::Result<()> {
        for (job, _, entries) in std::mem::take(&mut self.found.entries) {
            let entries = stored::decode_entries(&entries)
                .with_context(|| format!("a record of job {job} is damaged"))?;
            entries.for_each(|entry| apply(JobId(job), entry));
        }
        Ok(())
    }

    /// In order of job and key.
    pub fn tapes(&self) -> impl Iterator<Item = ((JobId, u64), anyhow::Result<Row>)> {
        self.found.tapes.iter().filter_map(|(&(job, key), row)| {
            Some(((JobId(job), key), stored::decode_tape_row(row.as_deref()?)))
        })
    }

    /// Claims the new epoch, and brings a journal of an earlier format up to date.
    pub fn begin(&mut self) -> anyhow::Result<()> {
        let outdated = if self.format < FORMAT { self.executors()? } else { Vec::new() };
        self.found = Rows::default();
        self.commit(Edits {
            executors: outdated.into_iter().map(|(id, stored, _)| (id, Some(stored))).collect(),
            ..Edits::default()
        })
    }

    /// Returns once the edits would survive a loss of power.
    pub fn commit(&mut self, mut edits: Edits) -> anyhow::Result<()> {
        self.commits += 1;
        self.last_job = edits.records.keys().copied().fold(self.last_job, JobId::max);
        self.last_segment =
            edits.output.iter().map(|(extent, _)| extent.segment).fold(self.last_segment, u64::max);
        let counters = [
            ("format", FORMAT),
            ("epoch", self.epoch.into()),
            ("commits", self.commits),
            ("last_job", self.last_job.0),
            ("last_segment", self.last_segment),
            ("cluster", self.cluster),
        ];
        let mut rows = Rows {
            counters: counters.map(|(name, value)| (name.to_owned(), value)).into(),
            output: edits.output,
            ..Rows::default()
        };
        for job in edits.removed_jobs {
            edits.records.remove(&job);
            edits.tapes.extract_if((job, 0)..=(job, u64::MAX), |_, _| true).for_each(drop);
            rows.removed_jobs.push(job.0);
        }
        for (job, records) in edits.records {
            rows.entries.push((job.0, self.commits, stored::encode_records(&records)?));
        }
        for (id, stored) in edits.executors {
            if stored.is_none() {
                edits.reports.remove(&id);
            }
            rows.executors.insert(id.0, stored.as_ref().map(stored::encode_executor).transpose()?);
        }
        for (name, stored) in edits.launches {
            rows.launches.insert(name, stored.as_ref().map(stored::encode_launch).transpose()?);
        }
        rows.reports.extend(edits.reports.into_iter().map(|(id, applied)| (id.0, applied)));
        for ((job, key), row) in edits.tapes {
            rows.tapes.insert((job.0, key), row.as_ref().map(stored::encode_tape_row).transpose()?);
        }
        self.tally.apply(&rows);
        rows.counters.insert("checksum".into(), self.tally.sum());
        self.store.write(&rows)
    }
}
