//! The journal: all that a restarted scheduler starts from, in one redb file.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use gangway_common::{ExecutorId, JobId};
use gangway_lifecycle::{Change, Record, StoredExecutor, StoredLaunch, format_1};
use redb::backends::InMemoryBackend;
use redb::{Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition, TableError};
use serde::{Deserialize, Serialize};

use crate::output::Chunk;

/// Raised by any change that an earlier version could not read.
const FORMAT: u64 = 2;
const CACHE_BYTES: usize = 4 << 20;

/// `format`, `epoch`, `commits`, `last_job` and `cluster`.
const COUNTERS: TableDefinition<&str, u64> = TableDefinition::new("counters");
/// By job and commit: that commit's entries for that job.
const JOBS: TableDefinition<(u64, u64), &[u8]> = TableDefinition::new("jobs");
/// In JSON, so that they can gain fields.
const EXECUTORS: TableDefinition<u64, &[u8]> = TableDefinition::new("executors");
/// In JSON, by the name of the executor.
const LAUNCHES: TableDefinition<&str, &[u8]> = TableDefinition::new("launches");
/// By executor: how many of its reports are applied.
const REPORTS: TableDefinition<u64, u64> = TableDefinition::new("reports");

/// A stored format, like the types that it holds.
#[derive(Serialize, Deserialize)]
pub enum Entry {
    Record(Record),
    Chunk(Chunk),
}

/// Edits that are committed together or not at all.
#[derive(Default)]
pub struct Edits {
    pub entries: BTreeMap<JobId, Vec<Entry>>,
    pub removed_jobs: Vec<JobId>,
    /// `None` removes one.
    pub executors: BTreeMap<ExecutorId, Option<StoredExecutor>>,
    pub reports: BTreeMap<ExecutorId, u64>,
    pub launches: BTreeMap<String, Option<StoredLaunch>>,
}

impl Edits {
    pub fn add(&mut self, change: Change) {
        match change {
            Change::Job(job, record) => self.entries.entry(job).or_default().push(Entry::Record(record)),
            Change::JobRemoved(job) => self.removed_jobs.push(job),
            Change::Executor(id, stored) => _ = self.executors.insert(id, Some(stored)),
            Change::Launch(name, stored) => _ = self.launches.insert(name, stored),
            Change::ExecutorRemoved(id) => _ = self.executors.insert(id, None),
        }
    }
}

pub struct Journal {
    database: Database,
    /// One more than that of the scheduler before.
    pub epoch: u32,
    pub last_job: JobId,
    /// A random number that tells this cluster from others.
    pub cluster: u64,
    commits: u64,
    /// As it was found.
    format: u64,
}

impl Journal {
    /// Changes nothing in a journal that it refuses.
    pub fn open(path: &Path) -> anyhow::Result<Journal> {
        // Opening a database writes to it, and can repair it. So a copy in memory is tried first.
        if path.try_exists()? {
            let bytes = std::fs::read(path)?;
            let checked =
                std::panic::catch_unwind(|| checked_copy(bytes)).unwrap_or(Err(anyhow!("it cannot be read")));
            Journal::read(
                checked.context("it is damaged; restore the state folder from a backup, or move it away")?,
            )?;
        }
        Journal::read(Database::builder().set_cache_size(CACHE_BYTES).create(path)?)
    }

    fn read(database: Database) -> anyhow::Result<Journal> {
        let mut journal = Journal {
            database,
            cluster: getrandom::u32()?.into(),
            epoch: 1,
            last_job: JobId(0),
            commits: 0,
            format: FORMAT,
        };
        let counters = match journal.database.begin_read()?.open_table(COUNTERS) {
            Err(TableError::TableDoesNotExist(_)) => return Ok(journal),
            opened => opened?,
        };
        let counter =
            |name| anyhow::Ok(counters.get(name)?.ok_or_else(|| anyhow!("it has no `{name}`"))?.value());
        let format = counter("format")?;
        if format > FORMAT {
            bail!("a newer Gangway wrote it, in format {format}; this version reads formats up to {FORMAT}");
        }
        journal.format = format;
        journal.epoch = u32::try_from(counter("epoch")? + 1)?;
        journal.last_job = JobId(counter("last_job")?);
        journal.commits = counter("commits")?;
        journal.cluster = counter("cluster").unwrap_or(journal.cluster);
        Ok(journal)
    }

    pub fn executors(&self) -> anyhow::Result<Vec<(ExecutorId, StoredExecutor, u64)>> {
        if self.commits == 0 {
            return Ok(Vec::new());
        }
        let read = self.database.begin_read()?;
        let (executors, reports) = (read.open_table(EXECUTORS)?, read.open_table(REPORTS)?);
        let mut all = Vec::new();
        for row in executors.iter()? {
            let (id, stored) = row?;
            let reports = reports.get(id.value())?.map_or(0, |reports| reports.value());
            let stored = match self.format {
                1 => postcard::from_bytes::<format_1::Executor>(stored.value())?.into(),
                _ => serde_json::from_slice(stored.value())?,
            };
            all.push((ExecutorId(id.value()), stored, reports));
        }
        Ok(all)
    }

    pub fn launches(&self) -> anyhow::Result<Vec<(String, StoredLaunch)>> {
        if self.commits == 0 || self.format == 1 {
            return Ok(Vec::new());
        }
        let launches = self.database.begin_read()?.open_table(LAUNCHES)?;
        launches
            .iter()?
            .map(|row| {
                let (name, stored) = row?;
                Ok((name.value().to_owned(), serde_json::from_slice(stored.value())?))
            })
            .collect()
    }

    /// Gives each job's entries in the order in which they were made.
    pub fn replay(&self, mut apply: impl FnMut(JobId, Entry)) -> anyhow::Result<()> {
        if self.commits == 0 {
            return Ok(());
        }
        for row in self.database.begin_read()?.open_table(JOBS)?.iter()? {
            let (key, entries) = row?;
            let job = JobId(key.value().0);
            let entries: Vec<Entry> = postcard::from_bytes(entries.value())
                .with_context(|| format!("a record of job {job} is damaged"))?;
            entries.into_iter().for_each(|entry| apply(job, entry));
        }
        Ok(())
    }

    /// Claims the new epoch, and brings a journal of an earlier format up to date.
    pub fn begin(&mut self) -> anyhow::Result<()> {
        let outdated = if self.format < FORMAT { self.executors()? } else { Vec::new() };
        self.format = FORMAT;
        self.commit(&Edits {
            executors: outdated.into_iter().map(|(id, stored, _)| (id, Some(stored))).collect(),
            ..Edits::default()
        })
    }

    /// Returns once the edits would survive a loss of power.
    pub fn commit(&mut self, edits: &Edits) -> anyhow::Result<()> {
        self.commits += 1;
        self.last_job = edits.entries.keys().copied().fold(self.last_job, JobId::max);
        let write = self.database.begin_write()?;
        {
            let mut counters = write.open_table(COUNTERS)?;
            let values = [
                ("format", FORMAT),
                ("epoch", self.epoch.into()),
                ("commits", self.commits),
                ("last_job", self.last_job.0),
                ("cluster", self.cluster),
            ];
            for (name, value) in values {
                counters.insert(name, value)?;
            }
            let mut jobs = write.open_table(JOBS)?;
            for (job, entries) in &edits.entries {
                jobs.insert((job.0, self.commits), postcard::to_stdvec(entries)?.as_slice())?;
            }
            for job in &edits.removed_jobs {
                jobs.retain_in((job.0, 0)..=(job.0, u64::MAX), |_, _| false)?;
            }
            let (mut executors, mut reports) = (write.open_table(EXECUTORS)?, write.open_table(REPORTS)?);
            let mut launches = write.open_table(LAUNCHES)?;
            for (name, stored) in &edits.launches {
                match stored {
                    Some(stored) => {
                        _ = launches.insert(name.as_str(), serde_json::to_vec(stored)?.as_slice())?
                    }
                    None => _ = launches.remove(name.as_str())?,
                }
            }
            for (id, applied) in &edits.reports {
                reports.insert(id.0, applied)?;
            }
            for (id, stored) in &edits.executors {
                match stored {
                    Some(stored) => _ = executors.insert(id.0, serde_json::to_vec(stored)?.as_slice())?,
                    None => _ = (executors.remove(id.0)?, reports.remove(id.0)?),
                }
            }
        }
        Ok(write.commit()?)
    }
}

fn checked_copy(bytes: Vec<u8>) -> anyhow::Result<Database> {
    ensure!(!bytes.is_empty(), "it is empty");
    let copy = InMemoryBackend::new();
    copy.set_len(bytes.len() as u64)?;
    copy.write(0, &bytes)?;
    drop(bytes);
    let mut database = Database::builder().set_cache_size(CACHE_BYTES).create_with_backend(copy)?;
    ensure!(database.check_integrity()?, "its checksums do not match");
    Ok(database)
}
