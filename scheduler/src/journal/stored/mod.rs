//! The journal's own types, which are frozen: users' folders and databases hold their bytes.
//!
//! They hold no type of the core, so the core can rename and rearrange its own. Each conversion names every field and
//! variant, so one that the core gains does not compile until it is stored. `golden.txt` pins the bytes.
//!
//! Entries and tapes are in postcard, which stores positions and no names: an enum may gain variants at its end, and
//! nothing else may change. Plans, executors and launches are in JSON, which stores names: a struct may gain a field
//! that has a default, and no name may change.

mod convert;
mod executor;
mod format_1;
mod ids;
mod placement;
mod plan;
mod questions;
mod record;
mod tape;

use anyhow::Context;
use gangway_lifecycle::{Record, StoredExecutor, StoredLaunch};

use self::convert::{Stores, store};
use crate::output;

/// What a job's row holds a list of.
#[derive(Debug)]
pub enum Entry {
    Record(Record),
    /// Only in formats 1 and 2.
    Chunk(output::format_2::Chunk),
}

#[derive(serde::Serialize, serde::Deserialize)]
enum StoredEntry {
    Record(record::Record),
    Chunk(tape::Chunk),
}

pub fn encode_records(records: &[Record]) -> anyhow::Result<Vec<u8>> {
    let entries: Vec<_> = records.iter().map(|record| StoredEntry::Record(store(record))).collect();
    Ok(postcard::to_stdvec(&entries)?)
}

pub fn decode_entries(bytes: &[u8]) -> anyhow::Result<impl Iterator<Item = Entry> + use<>> {
    let load = |entry| match entry {
        StoredEntry::Record(record) => Entry::Record(record.load()),
        StoredEntry::Chunk(chunk) => Entry::Chunk(chunk.load()),
    };
    Ok(postcard::from_bytes::<Vec<StoredEntry>>(bytes)?.into_iter().map(load))
}

pub fn encode_tape_row(row: &output::Row) -> anyhow::Result<Vec<u8>> {
    Ok(postcard::to_stdvec(&tape::Row::store(row))?)
}

pub fn decode_tape_row(bytes: &[u8]) -> anyhow::Result<output::Row> {
    Ok(postcard::from_bytes::<tape::Row>(bytes).context("a row of the index of output is damaged")?.load())
}

pub fn encode_executor(executor: &StoredExecutor) -> anyhow::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&executor::Executor::store(executor))?)
}

/// `format` is that of the journal.
pub fn decode_executor(bytes: &[u8], format: u64) -> anyhow::Result<StoredExecutor> {
    let executor: executor::Executor = match format {
        1 => postcard::from_bytes::<format_1::Executor>(bytes)?.into(),
        _ => serde_json::from_slice(bytes)?,
    };
    Ok(executor.load())
}

pub fn encode_launch(launch: &StoredLaunch) -> anyhow::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&executor::Launch::store(launch))?)
}

pub fn decode_launch(bytes: &[u8]) -> anyhow::Result<StoredLaunch> {
    Ok(serde_json::from_slice::<executor::Launch>(bytes)?.load())
}

#[cfg(test)]
mod tests;
