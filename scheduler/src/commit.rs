//! The thread that converts batches to their stored form and makes them durable, many at a time.

use std::sync::mpsc::{self, Receiver};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use gangway_lifecycle::Batch;
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::UnboundedSender;

use crate::journal::{Edits, Journal};
use crate::output::{SegmentEdit, SegmentWriter, Unsaved};

/// Bounds one commit, so that a steady flow of batches cannot put it off.
const LONGEST_GROUP: Duration = Duration::from_millis(50);
const BULKY_BLOCKS: usize = 4096;

/// Tasks' output, which is committed with the gate's next batch.
#[derive(Default)]
pub struct OutputBatch {
    pub output: Unsaved,
    /// Bounds the memory that `output` takes until it is written.
    pub permits: Vec<OwnedSemaphorePermit>,
}

impl OutputBatch {
    pub fn is_empty(&self) -> bool {
        self.permits.is_empty() && self.output.is_empty()
    }

    /// Executors stop sending output when too much of it is not yet committed.
    pub fn is_bulky(&self) -> bool {
        !self.permits.is_empty() || self.output.segments.len() >= BULKY_BLOCKS
    }
}

/// All batches up to `number` are durable.
pub struct Committed {
    pub number: u64,
    pub took: Duration,
}

pub struct Committer {
    batches: mpsc::Sender<(Batch, OutputBatch)>,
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

    pub fn send(&self, batch: Batch, output: OutputBatch) {
        // If the thread has stopped, its error is already on the way.
        _ = self.batches.send((batch, output));
    }

    /// Commits what has been sent, and closes the journal.
    pub fn finish(self) {
        drop(self.batches);
        _ = self.thread.join();
    }
}

fn commit_group(
    first: (Batch, OutputBatch),
    batches: &Receiver<(Batch, OutputBatch)>,
    journal: &mut Journal,
    writer: &mut Option<SegmentWriter>,
) -> anyhow::Result<Committed> {
    let began = Instant::now();
    let (mut edits, mut unused_segments) = (Edits::default(), Vec::new());
    let mut number = 0;
    let mut next = Some(first);
    while let Some((batch, OutputBatch { output, permits: _until_written })) = next.take() {
        for edit in output.segments {
            match (&mut *writer, edit) {
                (Some(writer), edit) => writer.apply(&edit)?,
                (None, SegmentEdit::Write(extent, bytes)) => edits.output.push((extent, bytes)),
                (None, SegmentEdit::RemoveNow(_)) => {}
            }
        }
        edits.tapes.extend(output.rows);
        batch.changes.into_iter().for_each(|change| edits.add(change));
        edits.reports.extend(batch.reports);
        unused_segments.extend(output.unused);
        number = batch.number;
        if began.elapsed() < LONGEST_GROUP {
            next = batches.try_recv().ok();
        }
    }
    // Bytes first: the journal must never point at what is not there.
    writer.as_mut().map(SegmentWriter::sync).transpose()?;
    journal.commit(edits)?;
    if let Some(writer) = writer {
        unused_segments.into_iter().for_each(|segment| writer.remove(segment));
    }
    Ok(Committed { number, took: began.elapsed() })
}
