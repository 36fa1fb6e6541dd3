//! The thread that makes batches durable, many at a time.

use std::sync::mpsc::{self, Receiver};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use gangway_common::ExecutorId;
use gangway_lifecycle::Change;
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::UnboundedSender;

use crate::journal::{Edits, Journal};
use crate::output::{SegmentEdit, SegmentWriter, Unsaved};

/// Bounds one commit, so that a steady flow of batches cannot put it off.
const LONGEST_GROUP: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Batch {
    pub number: u64,
    pub output: Unsaved,
    pub changes: Vec<Change>,
    pub reports: Vec<(ExecutorId, u64)>,
    /// Bounds the memory that `output` takes until it is written.
    pub permits: Vec<OwnedSemaphorePermit>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
            && self.reports.is_empty()
            && self.permits.is_empty()
            && self.output.is_empty()
    }
}

/// All batches up to `number` are durable.
pub struct Committed {
    pub number: u64,
    pub took: Duration,
    pub reports: Vec<(ExecutorId, u64)>,
}

pub struct Committer {
    batches: mpsc::Sender<Batch>,
    thread: JoinHandle<()>,
}

impl Committer {
    /// It stops after its first error. With no `writer`, output goes into the journal's store.
    pub fn start(
        mut journal: Journal,
        mut writer: Option<SegmentWriter>,
        results: UnboundedSender<anyhow::Result<Committed>>,
    ) -> std::io::Result<Committer> {
        let (batches, receiver) = mpsc::channel();
        let thread = std::thread::Builder::new().name("commit".into()).spawn(move || {
            while let Ok(first) = receiver.recv() {
                let result = commit_group(first, &receiver, &mut journal, &mut writer);
                let failed = result.is_err();
                if results.send(result).is_err() || failed {
                    return;
                }
            }
        })?;
        Ok(Committer { batches, thread })
    }

    pub fn send(&self, batch: Batch) {
        // If the thread has stopped, its error is already on the way.
        _ = self.batches.send(batch);
    }

    /// Commits what has been sent, and closes the journal.
    pub fn finish(self) {
        drop(self.batches);
        _ = self.thread.join();
    }
}

fn commit_group(
    first: Batch,
    batches: &Receiver<Batch>,
    journal: &mut Journal,
    writer: &mut Option<SegmentWriter>,
) -> anyhow::Result<Committed> {
    let began = Instant::now();
    let (mut edits, mut unused_segments) = (Edits::default(), Vec::new());
    let mut number = 0;
    let mut next = Some(first);
    while let Some(batch) = next.take() {
        for edit in batch.output.segments {
            match (&mut *writer, edit) {
                (Some(writer), edit) => writer.apply(&edit)?,
                (None, SegmentEdit::Write(extent, bytes)) => edits.output.push((extent, bytes)),
                (None, SegmentEdit::RemoveNow(_)) => {}
            }
        }
        edits.tapes.extend(batch.output.rows);
        batch.changes.into_iter().for_each(|change| edits.add(change));
        edits.reports.extend(batch.reports);
        unused_segments.extend(batch.output.unused);
        number = batch.number;
        if began.elapsed() < LONGEST_GROUP {
            next = batches.try_recv().ok();
        }
    }
    // Bytes first: the journal must never point at what is not there.
    writer.as_mut().map(SegmentWriter::sync).transpose()?;
    let reports = edits.reports.clone().into_iter().collect();
    journal.commit(edits)?;
    if let Some(writer) = writer {
        unused_segments.into_iter().for_each(|segment| writer.remove(segment));
    }
    Ok(Committed { number, took: began.elapsed(), reports })
}
