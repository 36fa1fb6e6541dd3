//! One stream of one job: what all its attempts have written, in order of arrival.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use gangway_common::limits::LOG_TAIL_BYTES;
use gangway_common::protocol::{Stream, log_note};
use gangway_common::{AttemptId, TaskId};
use gangway_lifecycle::{Job, TaskState};

use super::draft::{Draft, Write};
use super::page::{Block, Page};
use super::space::Space;
use super::tails::Tail;
use super::{Extent, Part, Piece, Writer};

/// Up to this position a tape is in shared segments. The rest leaves the disk as soon as its job does.
const SHARED_BYTES: u64 = 64 << 10;
const OUTPUT_SEGMENT_BYTES: u32 = 64 << 20;
/// Smaller, since logs are cut from their start.
const LOG_SEGMENT_BYTES: u32 = 4 << 20;
const JOB_LOG_BYTES: u64 = 1 << 30;
const OLD_PAGE_BYTES: u64 = 1 << 20;
/// A job that keeps no more than this is never to blame for a full disk.
pub const SMALL_BYTES: u64 = 1 << 20;
pub const LOST: &str = "its executor was lost, so this log may be cut here";

/// What the journal has at a position.
#[derive(Clone, Debug)]
pub enum Row {
    Page(Page),
    Draft(Vec<Write>),
    /// It takes the place of all that was written up to its end.
    Discarded {
        page: Page,
        spoiled: bool,
    },
}

pub struct Tape {
    stream: Stream,
    /// In order. One that has nothing left is taken out, but never the last.
    pages: Vec<Page>,
    draft: Draft,
    /// The position of every block.
    by_writer: BTreeSet<(TaskId, AttemptId, u64)>,
    /// Of all its blocks.
    stored_bytes: u64,
    /// Of the logs of running attempts.
    tails: BTreeMap<Writer, Tail>,
    segment: Option<u64>,
    /// Formats 1 and 2 stored the tape up to here. That is never cut, as the journal has no rows to change.
    old_end: u64,
    /// Where the oldest block is looked for.
    cut_up_to: u64,
    /// Whether its first page is a discarded one, and whether that held any of the job's result.
    discarded: Option<bool>,
    /// The positions whose rows must be written again, or removed.
    changed: BTreeSet<u64>,
}

impl Tape {
    pub fn new(stream: Stream) -> Tape {
        Tape {
            stream,
            pages: Vec::new(),
            draft: Draft::default(),
            by_writer: BTreeSet::new(),
            stored_bytes: 0,
            tails: BTreeMap::new(),
            segment: None,
            old_end: 0,
            cut_up_to: 0,
            discarded: None,
            changed: BTreeSet::new(),
        }
    }

    pub fn end(&self) -> u64 {
        self.draft.end().unwrap_or(self.pages_end())
    }

    fn pages_end(&self) -> u64 {
        self.pages.last().map_or(0, |page| page.end)
    }

    /// How much is kept.
    pub fn bytes(&self) -> u64 {
        self.stored_bytes + self.draft.bytes()
    }

    pub(super) fn cuttable_bytes(&self) -> u64 {
        self.stored_bytes - self.old_end
    }

    /// Whether some of the job's result has been discarded.
    pub fn is_spoiled(&self) -> bool {
        self.discarded == Some(true)
    }

    /// Whether it is large, and has nothing from an attempt that has succeeded.
    pub(super) fn is_worthless(&self, job: &Job) -> bool {
        let counts = |Writer { task, attempt, .. }| {
            let task = job[task.stage].task(task.index);
            task.state == TaskState::Succeeded && task.attempt == attempt
        };
        self.bytes() > SMALL_BYTES && !self.parts().any(|part| counts(part.writer()))
    }

    /// The parts of the first page that reaches past `position`, or else of the draft, and where they end.
    pub fn next_parts(&self, position: u64) -> (Vec<Part>, u64) {
        match self.pages.get(self.page_after(position)) {
            Some(page) => (page.blocks.iter().copied().map(Part::Stored).collect(), page.end),
            None => (self.draft.pieces_from(position).map(Part::Held).collect(), self.end().max(position)),
        }
    }

    pub fn parts_of(&self, task: TaskId, attempt: AttemptId) -> impl DoubleEndedIterator<Item = Part> {
        let positions = self.by_writer.range((task, attempt, 0)..=(task, attempt, u64::MAX));
        let stored = positions.map(|&(.., at)| Part::Stored(self.block(at)));
        stored.chain(self.draft.pieces_of(task, attempt).map(Part::Held))
    }

    pub fn parts(&self) -> impl DoubleEndedIterator<Item = Part> {
        let stored = self.pages.iter().flat_map(|page| page.blocks.iter().copied().map(Part::Stored));
        stored.chain(self.draft.pieces_from(0).map(Part::Held))
    }

    fn page_after(&self, position: u64) -> usize {
        self.pages.partition_point(|page| page.end <= position)
    }

    /// The page of the block at `at`, and its place there.
    fn locate(&self, at: u64) -> (usize, usize) {
        let page = self.page_after(at);
        (page, self.pages[page].blocks.partition_point(|block| block.at < at))
    }

    fn block(&self, at: u64) -> Block {
        let (page, block) = self.locate(at);
        self.pages[page].blocks[block]
    }

    pub(super) fn append(&mut self, writer: Writer, data: Bytes, space: &mut Space) {
        if self.stream == Stream::Stderr {
            if !self.tails.contains_key(&writer) {
                self.mark_vanished(Some(writer), space);
            }
            self.tails.entry(writer).or_default().is_refused = false;
        }
        self.draft.push(writer, self.end(), data);
        if self.draft.is_full() {
            self.seal(space);
        }
    }

    /// Marks that lines of a log are left out, unless the log ends with that mark already.
    pub(super) fn refuse(&mut self, writer: Writer, note: &str, space: &mut Space) {
        if !self.tails.get(&writer).is_some_and(|tail| tail.is_refused) {
            self.append(writer, log_note(note).into(), space);
            self.tails.entry(writer).or_default().is_refused = true;
        }
    }

    pub(super) fn end_writer(&mut self, writer: Writer, space: &mut Space) {
        self.mark_vanished(Some(writer), space);
        self.draft.note_end(writer);
        if self.tails.get(&writer).is_some_and(Tail::has_begun) {
            self.seal(space);
        }
        space.close(self.tails.remove(&writer).and_then(|tail| tail.segment));
    }

    /// An attempt that is lost along with the scheduler has no recorded end. That shows only when a `successor`
    /// runs its task, or when the job has finished.
    fn mark_vanished(&mut self, successor: Option<Writer>, space: &mut Space) {
        let earlier = match successor {
            Some(writer) => self
                .tails
                .range(Writer { attempt: AttemptId(0), number: 0, ..writer }..Writer { number: 0, ..writer }),
            None => self.tails.range(..),
        };
        let vanished: Vec<_> =
            earlier.filter(|(_, tail)| tail.is_restored).map(|(&writer, _)| writer).collect();
        for writer in vanished {
            self.tails.entry(writer).or_default().is_restored = false;
            self.refuse(writer, LOST, space);
        }
    }

    /// For a job that has finished. It can still be written to, after a retry.
    pub(super) fn close(&mut self, space: &mut Space) {
        self.mark_vanished(None, space);
        self.seal(space);
        std::mem::take(&mut self.tails).into_values().for_each(|tail| space.close(tail.segment));
        space.close(self.segment.take());
        self.pages.shrink_to_fit();
    }

    /// Makes a page of the draft.
    fn seal(&mut self, space: &mut Space) {
        let (start, Some(end)) = (self.pages_end(), self.draft.end()) else { return };
        self.changed.extend(self.draft.saved_rows().chain([start]));
        let most = if self.stream == Stream::Stdout { OUTPUT_SEGMENT_BYTES } else { LOG_SEGMENT_BYTES };
        let store = |pieces: Vec<Piece>| {
            let tail = self.tails.get_mut(&pieces[0].writer).filter(|tail| tail.has_begun());
            Block::of(pieces, tail.is_some(), |bytes| match tail {
                Some(tail) => space.put(&mut tail.segment, LOG_TAIL_BYTES as u32, bytes),
                None if end <= SHARED_BYTES => space.put_shared(bytes),
                None => space.put(&mut self.segment, most, bytes),
            })
        };
        let blocks: Vec<_> = std::mem::take(&mut self.draft).into_writers().into_iter().map(store).collect();
        self.pages.push(Page { start, end, blocks: blocks.clone() });
        blocks.iter().for_each(|block| self.count(block));
        for Block { writer, .. } in blocks {
            while let Some(at) = self.tails.get(&writer).and_then(Tail::surplus) {
                self.cut(at, space);
            }
        }
        if self.stream == Stream::Stderr {
            self.cut_down_to(JOB_LOG_BYTES, space);
        }
    }

    fn count(&mut self, block: &Block) {
        self.by_writer.insert((block.writer.task, block.writer.attempt, block.at));
        self.stored_bytes += u64::from(block.extent.len);
        if let Some(tail) = self.tails.get_mut(&block.writer) {
            tail.add(block);
        }
    }

    /// Cuts the oldest blocks, whoever wrote them.
    pub(super) fn cut_down_to(&mut self, bytes: u64, space: &mut Space) {
        while self.cuttable_bytes() > bytes {
            let from = self.cut_up_to.max(self.old_end);
            let (page, block) = self.locate(from);
            let mut later = self.pages[page..].iter().flat_map(|page| &page.blocks).skip(block);
            let Some(at) = later.find(|block| !block.is_cut()).map(|block| block.at) else { return };
            self.cut(at, space);
            self.cut_up_to = at;
        }
    }

    fn cut(&mut self, at: u64, space: &mut Space) {
        let ((page, place), block) = (self.locate(at), self.block(at));
        self.pages[page].blocks[place] = block.cut();
        self.changed.insert(self.pages[page].start);
        self.stored_bytes -= u64::from(block.extent.len);
        space.release(block.extent);
        if let Some(tail) = self.tails.get_mut(&block.writer) {
            tail.note_cut(at);
        }
        // One mark serves for cuts in a row. It is the later, which a reader between the two will still meet.
        let Writer { task, attempt, .. } = block.writer;
        let earlier = self.by_writer.range((task, attempt, 0)..(task, attempt, at)).next_back().copied();
        if let Some(earlier @ (.., at)) = earlier.filter(|&(.., at)| self.block(at).is_cut()) {
            let (page, place) = self.locate(at);
            self.by_writer.remove(&earlier);
            self.changed.insert(self.pages[page].start);
            self.pages[page].blocks.remove(place);
            if self.pages[page].blocks.is_empty() {
                self.pages.remove(page);
            }
        }
    }

    /// Gives up all that it has, and leaves one mark.
    pub(super) fn discard(&mut self, spoiled: bool, space: &mut Space) {
        self.seal(space);
        let Some(&first) = self.pages.iter().flat_map(|page| &page.blocks).next() else { return };
        let page = Page { start: 0, end: self.end(), blocks: vec![first.cut()] };
        self.changed.extend(self.pages.iter().map(|page| page.start).chain([0]));
        self.replace_with(page, spoiled, space);
    }

    fn replace_with(&mut self, page: Page, spoiled: bool, space: &mut Space) {
        self.release(space);
        let changed = std::mem::take(&mut self.changed);
        *self = Tape { changed, discarded: Some(spoiled), ..Tape::new(self.stream) };
        page.blocks.iter().for_each(|block| self.count(block));
        self.pages.push(page);
    }

    /// For a tape that is to be dropped.
    pub(super) fn release(&self, space: &mut Space) {
        self.pages.iter().flat_map(|page| &page.blocks).for_each(|block| space.release(block.extent));
    }

    /// The rows to write, and with `None` to remove, by position.
    pub(super) fn take_unsaved(&mut self) -> Vec<(u64, Option<Row>)> {
        let page_row = |start: u64| {
            let page = self.pages.get(self.pages.partition_point(|page| page.start < start));
            let row = page.filter(|page| page.start == start).cloned().map(|page| match self.discarded {
                Some(spoiled) if start == 0 => Row::Discarded { page, spoiled },
                _ => Row::Page(page),
            });
            (start, row)
        };
        let mut rows: Vec<_> = std::mem::take(&mut self.changed).into_iter().map(page_row).collect();
        let draft = self.draft.take_unsaved().into_iter();
        rows.extend(draft.map(|(at, writes)| (at, Some(Row::Draft(writes.to_vec())))));
        rows
    }

    /// Rows must come in order of position, and after all that [`Self::restore_old`] is given.
    pub(super) fn restore(&mut self, row: Row, is_running: impl Fn(Writer) -> bool, space: &mut Space) {
        let is_log = self.stream == Stream::Stderr;
        let expect = |tails: &mut BTreeMap<Writer, Tail>, writer| {
            if is_log && is_running(writer) {
                tails.entry(writer).or_default().is_restored = true;
            }
        };
        match row {
            Row::Draft(writes) => {
                writes.iter().for_each(|write| expect(&mut self.tails, write.writer));
                self.draft.restore_row(writes);
            }
            Row::Discarded { page, spoiled } => self.replace_with(page, spoiled, space),
            Row::Page(page) => {
                for block in &page.blocks {
                    expect(&mut self.tails, block.writer);
                    self.count(block);
                    space.restore(block.extent);
                }
                self.pages.push(page);
            }
        }
    }

    pub(super) fn restore_old(&mut self, writer: Writer, extent: Extent, space: &mut Space) {
        let at = self.old_end;
        let block = Block { writer, at, extent, order_bytes: 0, checksum: None, in_tail: false };
        self.old_end += u64::from(extent.len);
        self.count(&block);
        space.restore(extent);
        match self.pages.last_mut().filter(|page| at - page.start < OLD_PAGE_BYTES) {
            Some(page) => {
                page.blocks.push(block);
                page.end = self.old_end;
            }
            None => self.pages.push(Page { start: at, end: self.old_end, blocks: vec![block] }),
        }
    }
}
