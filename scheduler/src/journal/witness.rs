//! A small file beside the embedded journal, which says how many commits that has had.
//!
//! After a crash, redb takes a damaged page of its last commit for a write that was cut off, and silently goes
//! back to the commit before. Only a witness can tell that the commit had ended, and had been acknowledged.
//! It is not synced, so it costs a commit nothing. It can be behind the journal, but never ahead of it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub struct Witness(File);

pub fn path(journal: &Path) -> PathBuf {
    journal.with_extension("commits")
}

/// The number is there twice, so that a damaged witness says nothing.
fn text(commits: u64) -> String {
    format!("{commits:020}\n").repeat(2)
}

pub fn read(journal: &Path) -> Option<u64> {
    let found = std::fs::read_to_string(path(journal)).ok()?;
    found.lines().next()?.parse().ok().filter(|&commits| found == text(commits))
}

impl Witness {
    pub fn open(journal: &Path, commits: u64) -> io::Result<Witness> {
        let witness = Witness(File::options().write(true).create(true).truncate(false).open(path(journal))?);
        witness.note(commits)?;
        witness.0.set_len(text(commits).len() as u64)?;
        Ok(witness)
    }

    pub fn note(&self, commits: u64) -> io::Result<()> {
        self.0.write_all_at(text(commits).as_bytes(), 0)
    }
}
