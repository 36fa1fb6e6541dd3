//! The default store: one redb file.

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;

use anyhow::{anyhow, ensure};
use redb::backends::InMemoryBackend;
use redb::{
    Database, Key, ReadTransaction, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition,
    TableError, Value,
};

use super::witness::Witness;
use super::{Rows, Store, Visit};

const CACHE_BYTES: usize = 4 << 20;

const COUNTERS: TableDefinition<&str, u64> = TableDefinition::new("counters");
const JOBS: TableDefinition<(u64, u64), &[u8]> = TableDefinition::new("jobs");
const TAPES: TableDefinition<(u64, u64), &[u8]> = TableDefinition::new("tapes");
const EXECUTORS: TableDefinition<u64, &[u8]> = TableDefinition::new("executors");
const LAUNCHES: TableDefinition<&str, &[u8]> = TableDefinition::new("launches");
const REPORTS: TableDefinition<u64, u64> = TableDefinition::new("reports");

pub struct Embedded {
    database: Database,
    /// A copy has none.
    witness: Option<Witness>,
}

impl Embedded {
    pub fn open(path: &Path, commits: u64) -> anyhow::Result<Embedded> {
        let database = Database::builder().set_cache_size(CACHE_BYTES).create(path)?;
        Ok(Embedded { database, witness: Some(Witness::open(path, commits)?) })
    }

    /// Also says whether its last user ended without closing it.
    pub fn checked_copy(path: &Path) -> anyhow::Result<(Embedded, bool)> {
        let bytes = std::fs::read(path)?;
        let check = || {
            ensure!(!bytes.is_empty(), "it is empty");
            let copy = InMemoryBackend::new();
            copy.set_len(bytes.len() as u64)?;
            copy.write(0, &bytes)?;
            drop(bytes);
            let repaired = Rc::new(Cell::new(false));
            let note = repaired.clone();
            let mut database = Database::builder()
                .set_cache_size(CACHE_BYTES)
                .set_repair_callback(move |_| note.set(true))
                .create_with_backend(copy)?;
            ensure!(database.check_integrity()?, "its checksums do not match");
            Ok((Embedded { database, witness: None }, repaired.get()))
        };
        std::panic::catch_unwind(check).unwrap_or(Err(anyhow!("it cannot be read")))
    }
}

/// A table exists only once it has been written to.
fn each_row<K: Key, V: Value>(
    read: &ReadTransaction,
    table: TableDefinition<K, V>,
    mut visit: impl FnMut(K::SelfType<'_>, V::SelfType<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let table = match read.open_table(table) {
        Err(TableError::TableDoesNotExist(_)) => return Ok(()),
        opened => opened?,
    };
    for row in table.iter()? {
        let (key, value) = row?;
        visit(key.value(), value.value())?;
    }
    Ok(())
}

impl Store for Embedded {
    fn state(&self) -> anyhow::Result<Rows> {
        let (read, mut rows) = (self.database.begin_read()?, Rows::default());
        each_row(&read, COUNTERS, |name, value| {
            rows.counters.insert(name.into(), value);
            Ok(())
        })?;
        each_row(&read, EXECUTORS, |id, stored| {
            rows.executors.insert(id, Some(stored.into()));
            Ok(())
        })?;
        each_row(&read, TAPES, |key, stored| {
            rows.tapes.insert(key, Some(stored.into()));
            Ok(())
        })?;
        each_row(&read, REPORTS, |id, applied| {
            rows.reports.insert(id, applied);
            Ok(())
        })?;
        each_row(&read, LAUNCHES, |name, stored| {
            rows.launches.insert(name.into(), Some(stored.into()));
            Ok(())
        })?;
        Ok(rows)
    }

    fn entries(&self, visit: Visit) -> anyhow::Result<()> {
        each_row(&self.database.begin_read()?, JOBS, |(job, commit), entries| visit(job, commit, entries))
    }

    fn write(&mut self, rows: &Rows) -> anyhow::Result<()> {
        let write = self.database.begin_write()?;
        {
            let mut counters = write.open_table(COUNTERS)?;
            for (name, value) in &rows.counters {
                counters.insert(name.as_str(), value)?;
            }
            let mut jobs = write.open_table(JOBS)?;
            for (job, commit, entries) in &rows.entries {
                jobs.insert((*job, *commit), entries.as_slice())?;
            }
            let mut tapes = write.open_table(TAPES)?;
            for (key, stored) in &rows.tapes {
                match stored {
                    Some(stored) => _ = tapes.insert(key, stored.as_slice())?,
                    None => _ = tapes.remove(key)?,
                }
            }
            for &job in &rows.removed_jobs {
                tapes.retain_in((job, 0)..=(job, u64::MAX), |_, _| false)?;
                jobs.retain_in((job, 0)..=(job, u64::MAX), |_, _| false)?;
            }
            for (name, stored) in &rows.launches {
                let mut launches = write.open_table(LAUNCHES)?;
                match stored {
                    Some(stored) => _ = launches.insert(name.as_str(), stored.as_slice())?,
                    None => _ = launches.remove(name.as_str())?,
                }
            }
            let mut reports = write.open_table(REPORTS)?;
            for (id, applied) in &rows.reports {
                reports.insert(id, applied)?;
            }
            for (id, stored) in &rows.executors {
                let mut executors = write.open_table(EXECUTORS)?;
                match stored {
                    Some(stored) => _ = executors.insert(id, stored.as_slice())?,
                    None => _ = (executors.remove(id)?, reports.remove(id)?),
                }
            }
        }
        write.commit()?;
        if let Some((witness, &commits)) = self.witness.as_ref().zip(rows.counters.get("commits")) {
            witness.note(commits)?;
        }
        Ok(())
    }
}
