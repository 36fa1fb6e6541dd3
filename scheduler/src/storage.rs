//! Where the journal and tasks' output are: on this host's disk, or in PostgreSQL.

use std::path::Path;
use std::sync::Arc;

use gangway_common::Time;

use crate::journal::{self, Journal};
use crate::output::{Index, SegmentWriter, Segments};
use crate::postgres::{Shared, Term};

#[derive(Clone)]
pub enum Storage {
    Embedded(Segments),
    Shared(Arc<Term>),
}

impl Storage {
    pub fn may_lead(&self) -> bool {
        !matches!(self, Storage::Shared(term) if !term.is_held())
    }

    /// Whether another scheduler can take over, so that this one need not ride out a failed commit.
    pub fn is_shared(&self) -> bool {
        matches!(self, Storage::Shared(_))
    }

    /// Schedulers that share a database go by its clock.
    pub fn now(&self) -> Time {
        match self {
            Storage::Embedded(_) => gangway_proto::time::now(),
            Storage::Shared(term) => term.clock.1 + term.clock.0.elapsed(),
        }
    }

    pub fn journal_name(&self, state_dir: &Path) -> String {
        match self {
            Storage::Embedded(_) => state_dir.join(journal::FILE).display().to_string(),
            Storage::Shared(_) => "the journal in PostgreSQL".into(),
        }
    }

    pub fn open_journal(&self, state_dir: &Path) -> anyhow::Result<Journal> {
        match self {
            Storage::Embedded(_) => Journal::open(&state_dir.join(journal::FILE)),
            Storage::Shared(term) => Journal::read(Box::new(Shared::open(term.clone())?)),
        }
    }

    /// To be called once the journal has been read into `output`, and its epoch claimed.
    pub fn begin(&self, state_dir: &Path, journal: &Journal, output: &mut Index) -> anyhow::Result<()> {
        match self {
            Storage::Embedded(segments) => {
                std::fs::File::open(state_dir)?.sync_all()?;
                for segment in segments.list()?.into_iter().filter(|&segment| !output.uses(segment)) {
                    segments.remove(segment)?;
                }
            }
            // The last leader may be moving or deleting any segment that it knew.
            Storage::Shared(_) => output.start_after(journal.last_segment),
        }
        Ok(())
    }

    /// With none, output is committed with the journal.
    pub fn output_writer(&self) -> Option<SegmentWriter> {
        match self {
            Storage::Embedded(segments) => Some(SegmentWriter::new(segments.clone())),
            Storage::Shared(_) => None,
        }
    }
}
