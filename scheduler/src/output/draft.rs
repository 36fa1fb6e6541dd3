//! The newest writes of a tape, until there are enough of them for a page.
//!
//! The journal has them in short rows. Only the last row is written again as it grows.

use std::collections::BTreeMap;

use bytes::{Bytes, BytesMut};
use gangway_common::{AttemptId, TaskId};

use super::{Piece, Writer};

/// What a write takes in memory, besides its bytes.
const WRITE_COST: u64 = 64;
const ROW_COST: u64 = 2 << 10;
/// A draft is full when it has this much for each attempt that still writes, so that blocks are not small.
const WRITER_COST: u64 = 32 << 10;
const MOST_COST: u64 = 4 << 20;

#[derive(Clone, Debug)]
pub struct Write {
    pub writer: Writer,
    pub at: u64,
    pub data: BytesMut,
}

#[derive(Default)]
pub struct Draft {
    writes: Vec<Write>,
    /// Which of `writes` each attempt made.
    by_writer: BTreeMap<(TaskId, AttemptId), Vec<usize>>,
    /// How many of those attempts have ended.
    ended: usize,
    cost: u64,
    /// The first write of each row.
    rows: Vec<usize>,
    last_row_cost: u64,
    /// The journal has been given this many rows, and the last of them may have grown since.
    saved_rows: usize,
    changed: bool,
}

impl Write {
    fn end(&self) -> u64 {
        self.at + self.data.len() as u64
    }

    /// What it has from `position` on.
    fn piece(&self, position: u64) -> Piece {
        let at = self.at.max(position);
        Piece { writer: self.writer, at, data: Bytes::copy_from_slice(&self.data[(at - self.at) as usize..]) }
    }
}

impl Draft {
    pub fn end(&self) -> Option<u64> {
        self.writes.last().map(Write::end)
    }

    pub fn bytes(&self) -> u64 {
        self.writes.first().zip(self.end()).map_or(0, |(first, end)| end - first.at)
    }

    pub fn push(&mut self, writer: Writer, at: u64, data: Bytes) {
        self.changed = true;
        if self.rows.is_empty() || self.last_row_cost >= ROW_COST {
            self.start_row();
        } else if let Some(last) = self.writes.last_mut().filter(|last| last.writer == writer) {
            last.data.extend_from_slice(&data);
            return self.count(data.len() as u64);
        }
        self.add(Write { writer, at, data: data.into() });
    }

    pub fn restore_row(&mut self, writes: Vec<Write>) {
        self.start_row();
        self.saved_rows += 1;
        writes.into_iter().for_each(|write| self.add(write));
    }

    fn start_row(&mut self) {
        self.rows.push(self.writes.len());
        self.last_row_cost = 0;
    }

    fn add(&mut self, write: Write) {
        self.count(WRITE_COST + write.data.len() as u64);
        self.by_writer.entry((write.writer.task, write.writer.attempt)).or_default().push(self.writes.len());
        self.writes.push(write);
    }

    fn count(&mut self, cost: u64) {
        self.cost += cost;
        self.last_row_cost += cost;
    }

    pub fn note_end(&mut self, writer: Writer) {
        self.ended += usize::from(self.by_writer.contains_key(&(writer.task, writer.attempt)));
    }

    pub fn is_full(&self) -> bool {
        let writing = self.by_writer.len().saturating_sub(self.ended).max(1) as u64;
        self.cost >= MOST_COST.min(writing * WRITER_COST)
    }

    pub fn pieces_from(&self, position: u64) -> impl DoubleEndedIterator<Item = Piece> {
        let first = self.writes.partition_point(|write| write.end() <= position);
        self.writes[first..].iter().map(move |write| write.piece(position))
    }

    pub fn pieces_of(&self, task: TaskId, attempt: AttemptId) -> impl DoubleEndedIterator<Item = Piece> {
        self.by_writer.get(&(task, attempt)).into_iter().flatten().map(|&write| self.writes[write].piece(0))
    }

    /// The rows that the journal lacks, each with its position.
    pub fn take_unsaved(&mut self) -> Vec<(u64, &[Write])> {
        if !std::mem::take(&mut self.changed) {
            return Vec::new();
        }
        let first = std::mem::replace(&mut self.saved_rows, self.rows.len()).saturating_sub(1);
        let row = |row: usize| {
            let writes = &self.writes[self.rows[row]..*self.rows.get(row + 1).unwrap_or(&self.writes.len())];
            (writes[0].at, writes)
        };
        (first..self.rows.len()).map(row).collect()
    }

    /// The positions of the rows that the journal has.
    pub fn saved_rows(&self) -> impl Iterator<Item = u64> {
        self.rows[..self.saved_rows].iter().map(|&write| self.writes[write].at)
    }

    /// Each attempt's pieces, in order of their first.
    pub fn into_writers(self) -> Vec<Vec<Piece>> {
        let mut writers: BTreeMap<usize, Vec<Piece>> = BTreeMap::new();
        for Write { writer, at, data } in self.writes {
            let first = self.by_writer[&(writer.task, writer.attempt)][0];
            writers.entry(first).or_default().push(Piece { writer, at, data: data.freeze() });
        }
        writers.into_values().collect()
    }
}
