//! One checksum of the whole journal, kept up with each commit.
//!
//! It is the sum of a hash of each row with its key. So a row that is missing, or stale, or not in its place
//! is noticed just as one that has changed.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Rows;

/// A migration changes the others, and `format` says whether there is a checksum at all.
const COUNTERS: [&str; 4] = ["epoch", "commits", "last_job", "cluster"];

/// What is replaced or removed as one. A stored format, through its hash.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
enum Key {
    Entries(u64),
    Tape(u64, u64),
    Executor(u64),
    Reports(u64),
    Launch(Box<str>),
    Counter(&'static str),
}

#[derive(Default)]
pub struct Tally {
    hashes: BTreeMap<Key, u64>,
    sum: u64,
}

fn hash(key: &Key, value: &[u8]) -> u64 {
    xxh3_64_with_seed(value, xxh3_64(&postcard::to_stdvec(key).expect("a key can be encoded")))
}

impl Tally {
    pub fn sum(&self) -> u64 {
        self.sum
    }

    /// Does to the sum what writing `rows` does to a store.
    pub fn apply(&mut self, rows: &Rows) {
        for (job, commit, entries) in &rows.entries {
            let (key, row) = (Key::Entries(*job), xxh3_64_with_seed(entries, *commit));
            let hash = hash(&key, &row.to_le_bytes());
            let of_job = self.hashes.entry(key).or_default();
            (*of_job, self.sum) = (of_job.wrapping_add(hash), self.sum.wrapping_add(hash));
        }
        for (&(job, key), row) in &rows.tapes {
            self.set(Key::Tape(job, key), row.as_deref());
        }
        for &job in &rows.removed_jobs {
            let tapes = self.hashes.range(Key::Tape(job, 0)..=Key::Tape(job, u64::MAX));
            let keys: Vec<_> = tapes.map(|(key, _)| key.clone()).chain([Key::Entries(job)]).collect();
            keys.into_iter().for_each(|key| self.set(key, None));
        }
        for (&id, applied) in &rows.reports {
            self.set(Key::Reports(id), Some(&applied.to_le_bytes()));
        }
        for (&id, stored) in &rows.executors {
            self.set(Key::Executor(id), stored.as_deref());
            if stored.is_none() {
                self.set(Key::Reports(id), None);
            }
        }
        for (name, stored) in &rows.launches {
            self.set(Key::Launch(name.as_str().into()), stored.as_deref());
        }
        for name in COUNTERS {
            if let Some(value) = rows.counters.get(name) {
                self.set(Key::Counter(name), Some(&value.to_le_bytes()));
            }
        }
    }

    fn set(&mut self, key: Key, value: Option<&[u8]>) {
        let new = value.map(|value| hash(&key, value));
        let old = match new {
            Some(new) => self.hashes.insert(key, new),
            None => self.hashes.remove(&key),
        };
        self.sum = self.sum.wrapping_sub(old.unwrap_or(0)).wrapping_add(new.unwrap_or(0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' journals hold such sums, so this one may never change.
    #[test]
    fn a_row_of_each_kind_keeps_its_checksum() {
        let (mut tally, row) = (Tally::default(), || Some(b"row".to_vec()));
        tally.apply(&Rows {
            counters: COUNTERS.map(|name| (name.into(), 1)).into(),
            entries: vec![(2, 3, b"entries".into())],
            tapes: [((2, 4), row())].into(),
            executors: [(5, row())].into(),
            reports: [(5, 6)].into(),
            launches: [("name".into(), row())].into(),
            ..Rows::default()
        });
        assert_eq!(tally.sum(), 10974123260993854342);
    }
}
