//! Every job's tapes, and the changes to them that the committer has not been given.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use gangway_common::JobId;
use gangway_common::protocol::{Failure, Stream};
use gangway_lifecycle::{Change, Cluster, Record, Verdict};
use rustc_hash::FxHashMap;

use super::format_2::Chunk;
use super::space::{Settling, Space};
use super::tape::{LOST, SMALL_BYTES};
use super::{Row, SegmentEdit, Tape, Writer};

const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

/// A job, and the place of a stream in [`STREAMS`].
type Key = (JobId, usize);

#[derive(Default)]
pub struct Index {
    tapes: FxHashMap<Key, Box<Tape>>,
    space: Space,
    changed: BTreeSet<Key>,
    /// Those that have had more than [`SMALL_BYTES`].
    large: BTreeSet<Key>,
    retried: BTreeSet<JobId>,
    /// Unfinished jobs with a task that failed because there was no room for its output.
    overflowed: BTreeSet<JobId>,
}

/// What must be committed with the records that were made meanwhile.
#[derive(Default)]
pub struct Unsaved {
    pub segments: Vec<SegmentEdit>,
    /// For the journal, by job and key. `None` removes one.
    pub rows: BTreeMap<(JobId, u64), Option<Row>>,
    /// Segments to be deleted after the commit.
    pub unused: Vec<u64>,
    settling: Vec<Settling>,
}

impl Unsaved {
    pub fn append(&mut self, later: Unsaved) {
        self.segments.extend(later.segments);
        self.rows.extend(later.rows);
        self.unused.extend(later.unused);
        self.settling.extend(later.settling);
    }

    pub fn is_empty(&self) -> bool {
        self.segments.is_empty() && self.rows.is_empty() && self.unused.is_empty()
    }
}

fn key(job: JobId, stream: Stream) -> Key {
    (job, usize::from(stream == Stream::Stderr))
}

impl Index {
    pub fn tape(&self, job: JobId, stream: Stream) -> Option<&Tape> {
        self.tapes.get(&key(job, stream)).map(Box::as_ref)
    }

    pub fn is_spoiled(&self, job: JobId) -> bool {
        self.tape(job, Stream::Stdout).is_some_and(Tape::is_spoiled)
    }

    /// Whether its output in task order can have changed.
    pub fn was_retried(&self, job: JobId) -> bool {
        self.retried.contains(&job)
    }

    pub fn note_retry(&mut self, job: JobId, record: &Record) {
        self.retried.extend(matches!(record, Record::Retried { .. }).then_some(job));
    }

    pub(super) fn note_overflow(&mut self, job: JobId) {
        self.overflowed.insert(job);
    }

    pub(super) fn large_tapes(&self) -> impl Iterator<Item = (JobId, Stream, &Tape)> {
        self.large.iter().map(|key| (key.0, STREAMS[key.1], self.tapes[key].as_ref()))
    }

    fn change<T>(&mut self, key: Key, change: impl FnOnce(&mut Tape, &mut Space) -> T) -> T {
        let tape = self.tapes.entry(key).or_insert_with(|| Box::new(Tape::new(STREAMS[key.1])));
        let result = change(tape, &mut self.space);
        self.changed.insert(key);
        if tape.bytes() > SMALL_BYTES {
            self.large.insert(key);
        }
        result
    }

    fn change_both(&mut self, job: JobId, change: impl Fn(&mut Tape, &mut Space)) {
        for key in STREAMS.map(|stream| key(job, stream)) {
            if self.tapes.contains_key(&key) {
                self.change(key, &change);
            }
        }
    }

    pub(super) fn append(&mut self, job: JobId, stream: Stream, writer: Writer, data: Bytes) {
        self.change(key(job, stream), |tape, space| tape.append(writer, data, space));
    }

    /// Ends an attempt's log with a note on what is missing from it.
    pub(super) fn mark_log(&mut self, job: JobId, writer: Writer, note: &str) {
        self.change(key(job, Stream::Stderr), |tape, space| tape.refuse(writer, note, space));
    }

    /// Keeps up with a change of the cluster.
    pub fn follow(&mut self, cluster: &Cluster, change: &Change) {
        match *change {
            Change::Job(job, Record::TaskEnded { task, dispatched, ref verdict, .. }) => {
                let writer = Writer { task, attempt: dispatched.attempt, number: dispatched.number };
                let was_reported = match verdict {
                    Verdict::Failed { failure, .. } => !matches!(failure, Failure::Lost(_)),
                    verdict => matches!(verdict, Verdict::Succeeded { .. }),
                };
                if !was_reported && !cluster.fleet().has(dispatched.executor) {
                    self.mark_log(job, writer, LOST);
                }
                self.change_both(job, |tape, space| tape.end_writer(writer, space));
            }
            Change::Job(job, Record::Finished(_)) => {
                self.close(job);
                let output = self
                    .overflowed
                    .take(&job)
                    .and_then(|job| cluster.job(job).zip(self.tape(job, Stream::Stdout)));
                if output.is_some_and(|(job, tape)| job.is_finished() && tape.is_worthless(job)) {
                    self.discard_output(job, false);
                }
            }
            Change::JobRemoved(job) => self.remove(job),
            Change::Job(job, ref record) => self.note_retry(job, record),
            _ => {}
        }
    }

    fn close(&mut self, job: JobId) {
        self.change_both(job, Tape::close);
    }

    pub(super) fn discard_output(&mut self, job: JobId, spoiled: bool) {
        self.change(key(job, Stream::Stdout), |tape, space| {
            space.in_haste(|space| tape.discard(spoiled, space))
        });
    }

    pub(super) fn halve_logs(&mut self, job: JobId) {
        let halve = |tape: &mut Tape, space: &mut Space| {
            space.in_haste(|space| tape.cut_down_to(tape.cuttable_bytes() / 2, space))
        };
        self.change(key(job, Stream::Stderr), halve);
    }

    /// The journal removes its rows along with the job.
    fn remove(&mut self, job: JobId) {
        self.retried.remove(&job);
        for key in STREAMS.map(|stream| key(job, stream)) {
            self.tapes.remove(&key).inspect(|tape| tape.release(&mut self.space));
            self.changed.remove(&key);
            self.large.remove(&key);
        }
    }

    pub fn take_unsaved(&mut self) -> Unsaved {
        let mut unsaved = Unsaved::default();
        for key @ (job, stream) in std::mem::take(&mut self.changed) {
            let rows = self.tapes.get_mut(&key).map(|tape| tape.take_unsaved()).unwrap_or_default();
            unsaved.rows.extend(rows.into_iter().map(|(at, row)| ((job, at * 2 + stream as u64), row)));
        }
        if let Some((edits, settling)) = self.space.take_edits() {
            unsaved.segments.extend(edits);
            unsaved.settling.push(settling);
        }
        unsaved.unused.extend(self.space.take_unused());
        unsaved
    }

    /// Each job's rows must come in order of their keys, and after its chunks.
    pub fn restore(&mut self, (job, row_key): (JobId, u64), row: Row, is_running: impl Fn(Writer) -> bool) {
        self.change((job, (row_key % 2) as usize), |tape, space| tape.restore(row, is_running, space))
    }

    pub fn restore_old(&mut self, job: JobId, Chunk { writer, stream, extent }: Chunk) {
        self.change(key(job, stream), |tape, space| tape.restore_old(writer, extent, space));
    }

    /// What was restored is saved already, and segments that it does not use are found by listing them.
    pub fn end_restoring(&mut self) {
        self.changed.clear();
        self.space.take_unused().for_each(drop);
    }

    pub fn start_after(&mut self, segment: u64) {
        self.space.start_after(segment);
    }

    pub fn uses(&self, segment: u64) -> bool {
        self.space.uses(segment)
    }

    /// Each with whether it may still grow.
    pub fn segments(&self) -> impl Iterator<Item = (u64, bool)> {
        self.space.segments()
    }

    /// By how much the edits that the committer has yet to make will change what the disk holds.
    pub(super) fn unsettled_bytes(&self) -> i64 {
        self.space.unsettled()
    }
}

#[cfg(test)]
mod tests;
